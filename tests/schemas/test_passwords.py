"""A password is found in every form of the arguments that the checker repairs."""

import json
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, SecretStr

from mcp_tools import ToolError, ToolPack
from tests.support import cli, connected, error, gateway

CODE = "90817263"
door = ToolPack("door", "The front door.")


class Card(BaseModel):
    holder: str
    digits: SecretStr


@door.tool(risk="read")
def check(cards: Annotated[list[Card], Field(max_length=1)]) -> str:
    """Check the cards' codes."""
    raise ToolError("WRONG_CODE", f"{cards[0].digits.get_secret_value()} is wrong.")


@pytest.mark.parametrize(
    "cards",
    [[f'{{"holder": "bo", "digits": "{CODE}"}}'], ({"holder": "bo", "digits": CODE},)],
    ids=["an item as JSON text", "a tuple"],
)
async def test_neither_an_error_nor_the_log_shows_it(cards):
    async with gateway(door) as opened:
        failure = error(await opened.call("door__check", {"cards": cards}))
    logged = cli("log", "--json").stdout
    assert "holder" in logged
    assert (failure["message"], CODE in logged) == ("*** is wrong.", False)


@pytest.mark.parametrize(
    "cards",
    [
        f'[{{"digits": "{CODE}"',
        f'[{{"digits": "{CODE}", "holder": "{"x" * 100}',
        {"holder": "bo", "digits": CODE},
        [[{"holder": "bo", "digits": CODE}]],
        [{"holder": "bo", "digit": CODE}],
        [{"card": {"holder": "bo", "digits": CODE}}],
        [{"holder": {"digits": CODE}}],
        [CODE],
        [{"digit": CODE}, {"digit": "0000"}],
        json.dumps(json.dumps([{"holder": "bo", "digits": CODE}])),
    ],
    ids=[
        "broken JSON",
        "long broken JSON",
        "one item in place of the list",
        "a list in place of an item",
        "a misspelled field",
        "a wrapped item",
        "an object in place of a string",
        "a bare password in place of an item",
        "too many items",
        "JSON text inside JSON text",
    ],
)
async def test_the_log_of_a_refused_call_does_not_show_it(cards):
    async with gateway(door) as opened:
        failure = error(await opened.call("door__check", {"cards": cards}))
    assert (failure["code"], CODE in str(failure)) == ("INVALID_ARGUMENTS", False)
    logged = cli("log", "--json").stdout
    assert ("door__check" in logged, CODE in logged) == (True, False)


async def test_nor_does_the_error_or_the_log_of_the_script_that_made_it():
    script = f'await call("door__check", {{"cards": [{{"holder": "bo", "digit": "{CODE}"}}]}})'
    async with connected(door) as client:
        failure = error(await client.call_tool("call_read_tool", {"script": script}))
    assert (failure["code"], CODE in str(failure)) == ("INVALID_ARGUMENTS", False)
    logged = cli("log", "--json").stdout
    assert ("await call" in logged, CODE in logged) == (True, False)


@door.tool(risk="read")
def note(body: str, digits: SecretStr) -> str:
    """Leave a note."""
    raise ToolError("NO_ROOM", f"The hall has no room, even with {digits.get_secret_value()}.")


@door.tool(risk="read")
def enter(name: str, method: Literal["password", "card"]) -> str:
    """Go in."""
    return name


async def test_what_is_no_password_stays_in_the_error_and_the_log():
    async with gateway(door) as opened:
        arguments = {"body": '{"place": "hall"}', "digits": CODE}
        failure = error(await opened.call("door__note", arguments))
        assert failure["message"] == "The hall has no room, even with ***."
        failure = error(await opened.call("door__enter", {"nme": "name", "method": "card"}))
        assert "name is required" in failure["message"]
    logged = cli("log", "--json").stdout
    assert (logged.count("hall"), "card" in logged, CODE in logged) == (2, True, False)


async def test_it_stays_in_those_of_a_script_too():
    script = f"""await call("door__note", {{"body": '{{"place": "hall"}}', "digits": "{CODE}"}})"""
    async with connected(door) as client:
        failure = error(await client.call_tool("call_read_tool", {"script": script}))
    assert ("hall" in failure["details"]["arguments"], CODE in str(failure)) == (True, False)
    entries = map(json.loads, cli("log", "--json").stdout.splitlines())
    [logged] = [entry["script"] for entry in entries if "script" in entry]
    assert logged == script.replace(CODE, "***")
