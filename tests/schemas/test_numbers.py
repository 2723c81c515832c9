"""A number in arguments reaches its tool exactly, or the call is refused."""

from decimal import Decimal
from typing import Any

import pytest

from mcp_tools import ToolPack
from mcp_tools.agent.formats import find_format
from tests.agent.support import codes, each_api, scene, streamed_and_not
from tests.mocks.model_apis import calls
from tests.server.console.browsing import logged_in
from tests.support import cli, error, gateway, scripted, write_config

LONG = "1.000000000000000001"


def bank():
    """The pack, and a list of the amounts that it was given."""
    pack, paid = ToolPack("bank", "Payments."), []

    @pack.tool(risk="write")
    def pay(amount: float = 0, exact: Decimal | None = None, extra: Any = None) -> None:
        """Pay."""
        paid.append(exact or extra or amount)

    return pack, paid


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"amount": Decimal("0.10")}, 0.1),
        ({"amount": 10**22}, 1e22),
        ({"exact": LONG}, Decimal(LONG)),
        ({"exact": 2**53 + 1}, 2**53 + 1),
        ({"extra": [Decimal("9007199254740993.0")]}, [2**53 + 1]),
    ],
)
async def test_a_number_that_can_be_exact_arrives(arguments, expected):
    pack, paid = bank()
    async with gateway(pack) as opened:
        await opened.call("bank__pay", arguments)
    assert paid == [expected]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"amount": Decimal(LONG)}, "amount would lose digits"),
        ({"amount": LONG}, "amount would lose digits"),
        ({"amount": 2**53 + 1}, "amount would lose digits"),
        ({"extra": {"rows": [1, Decimal(LONG)]}}, "extra.rows[1] would lose digits"),
        ({"amount": Decimal("NaN")}, "not valid JSON"),
    ],
)
async def test_any_other_is_refused(arguments, cause):
    pack, paid = bank()
    async with gateway(pack) as opened:
        refusal = error(await opened.call("bank__pay", arguments))
    assert cause in refusal["message"]
    assert (refusal["code"], refusal["executed"], paid) == ("INVALID_ARGUMENTS", "no", [])


async def test_the_same_digits_as_a_string_are_not_taken_for_a_repeat():
    pack, paid = bank()
    async with gateway(pack) as opened:
        for _ in range(5):
            await opened.call("bank__pay", {"exact": Decimal(LONG)})
        await opened.call("bank__pay", {"exact": LONG})
    assert paid == [Decimal(LONG)]


@pytest.mark.parametrize("words", [f"n={LONG}", f'{{"n": {LONG}}}'])
def test_the_command_line_says_why(tmp_path, words):
    echo = {"name": "echo", "inputSchema": {"properties": {"n": {"type": "number"}}}}
    config = write_config(tmp_path, servers={"up": scripted(tmp_path, echo)})
    assert "would lose digits" in cli("call", "up__echo", words, "--config", config).stderr


async def test_the_console_says_why():
    pack, paid = bank()
    async with logged_in(pack) as visitor:
        assert "would lose digits" in (await visitor.run("bank__pay", amount=LONG)).text
    assert not paid


@each_api
@streamed_and_not
async def test_a_models_number_is_not_rounded(api, stream):
    pack, paid = bank()
    turn = calls(("bank__pay", {"amount": Decimal(LONG)}))
    async with scene(api, turn, "No.", stream=stream, packs=[pack], pinned=["bank__pay"]) as s:
        run = await s.run(strict=True)
    assert (codes(run), paid) == (["INVALID_ARGUMENTS"], [])


@pytest.mark.parametrize("format", ["hermes", "json", "react", "glm"])
async def test_nor_is_one_that_a_model_writes_as_text(format):
    pack, paid = bank()
    written = f'<tool_call>{{"name": "bank__pay", "arguments": {{"amount": {LONG}}}}}</tool_call>'
    async with scene(format, written, "No.", packs=[pack]) as s:
        run = await s.run()
    assert (codes(run), paid) == (["INVALID_ARGUMENTS"], [])
    assert LONG in find_format(format).assistant("", [run.steps[1].call])[0]["content"]
