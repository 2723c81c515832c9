"""Scripts that stop in each state that a journal can be left in, and the tools that they call.

A release's folder keeps the texts that it ran, so these may change from one release to the next.
The tools may not.
"""

from types import SimpleNamespace
from typing import Any

import anyio
from mcp.types import CallToolResult, TextContent

from mcp_tools import ToolError, ToolPack

BUG = '{}["no such key"]\n'
ENDING = 'await call("bank__post", {"entry": "closing", "value": 0})\n"finished"\n'
"""What takes the bug's place in a mended script: one new write."""

_READ_AND_POST = """\
balance = (await call("bank__balance"))["balance"]
await call("bank__post", {"entry": "debit", "value": balance - 10})
"""


def _passing_on(tool):
    return f'await call("bank__post", {{"entry": "copy", "value": await call("bank__{tool}")}})\n'


FAILING = {
    "two_writes": _READ_AND_POST
    + 'await call("bank__post", {"entry": "credit", "value": balance + 10})\n',
    "large_read": """\
lines = await call("bank__statement")
await call("bank__post", {"entry": "total", "value": [len(lines), lines[-1]]})
""",
    "gathered_writes": """\
import asyncio
await asyncio.gather(*[call("bank__post", {"entry": f"fee {n}", "value": n}) for n in range(3)])
""",
    "unknown_outcome": _READ_AND_POST
    + 'await call("bank__post", {"entry": "wire", "value": 1, "then": "vanish"})\n',
    "clock_and_chance": """\
import random
import time
from datetime import datetime
await call("bank__post", {"entry": "time", "value": time.time()})
await call("bank__post", {"entry": "random", "value": random.random()})
await call("bank__post", {"entry": "now", "value": datetime.now().isoformat()})
""",
    "empty_list": _passing_on("debts"),
    "wrapped_empty_list": _passing_on("wrapped_debts"),
    "numeric_string": _passing_on("account"),
    "numeric_text": _passing_on("account_as_text"),
    "wrapped_numeric_string": _passing_on("wrapped_account"),
}
"""Each is sent with `BUG` after it."""
FINISHED = _READ_AND_POST + '{"was": balance}\n'
CANCELLED = _READ_AND_POST + 'await call("bank__wait")\n' + ENDING
KILLED = (
    _READ_AND_POST
    + 'await call("bank__post", {"entry": "wire", "value": 2, "then": "hang"})\n'
    + ENDING
)


def send(client, script, key=None):
    request = {"script": script} | ({"idempotency_key": key} if key else {})
    return client.call_tool("call_destructive_tool", request)


def bank(*, stalls=False):
    """A `pack`, the entries that it has `posted`, and the `balance` that all its reads follow."""
    pack = ToolPack("bank", "A ledger.")
    world = SimpleNamespace(pack=pack, posted=[], balance=100, is_stalled=False)

    async def stall():
        if stalls:
            world.is_stalled = True
            await anyio.sleep_forever()

    @pack.tool(risk="read")
    def balance() -> dict[str, int]:
        return {"balance": world.balance}

    @pack.tool(risk="read")
    def statement() -> list[str]:
        return [f"{n}: Zoë 李 has {world.balance}. " + "." * 200 for n in range(160)]

    @pack.tool(risk="read")
    async def wait() -> str:
        await stall()
        return "waited"

    @pack.tool()
    async def post(entry: str, value: Any, then: str = "answer") -> str:
        world.posted.append(entry)
        if then == "vanish":
            raise ToolError("NO_ANSWER", "The bank hung up.", executed="unknown")
        if then == "hang":
            await stall()
        return f"posted {entry}"

    _add_ambiguous_reads(pack, world)
    return world


def _add_ambiguous_reads(pack, world):
    """Results that two versions may turn into different values. The SDK's servers wrap theirs."""

    @pack.tool(risk="read")
    def debts() -> list[int]:
        return [] if world.balance == 100 else [world.balance]

    @pack.tool(risk="read")
    def wrapped_debts() -> CallToolResult:
        content = [TextContent(text=str(debt)) for debt in debts()]
        return CallToolResult(content=content, structured_content={"result": debts()})

    @pack.tool(risk="read")
    def account() -> str:
        return f"{world.balance}.50"

    @pack.tool(risk="read")
    def account_as_text() -> CallToolResult:
        return CallToolResult(content=[TextContent(text=account())])

    @pack.tool(risk="read")
    def wrapped_account() -> CallToolResult:
        content = [TextContent(text=account())]
        return CallToolResult(content=content, structured_content={"result": account()})
