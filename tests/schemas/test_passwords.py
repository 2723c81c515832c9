"""A password is found in every form of the arguments that the checker repairs."""

import pytest
from pydantic import BaseModel, SecretStr

from mcp_tools import ToolError, ToolPack
from tests.support import cli, error, gateway

CODE = "90817263"
door = ToolPack("door", "The front door.")


class Card(BaseModel):
    holder: str
    digits: SecretStr


@door.tool(risk="read")
def check(cards: list[Card]) -> str:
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
    ],
    ids=[
        "broken JSON",
        "long broken JSON",
        "one item in place of the list",
        "a list in place of an item",
        "a misspelled field",
        "a wrapped item",
    ],
)
async def test_the_log_of_a_refused_call_does_not_show_it(cards):
    async with gateway(door) as opened:
        failure = error(await opened.call("door__check", {"cards": cards}))
    assert (failure["code"], CODE in str(failure)) == ("INVALID_ARGUMENTS", False)
    logged = cli("log", "--json").stdout
    assert ("door__check" in logged, CODE in logged) == (True, False)
