"""Some clients add fields of their own beside a meta-tool's arguments."""

import pytest

from mcp_tools import ToolPack
from tests.support import connected, error, text, value

ADDED = {"toolCallId": "call_1", "sessionId": "s1", "action": "sendMessage", "chatInput": "Hello"}

pack = ToolPack("shop", "A shop.")


@pack.tool(risk="read")
def orders(count: int = 1, dry_run: bool = False) -> str:
    """List orders."""
    return "\n".join(f"order {number}" for number in range(count))


async def test_every_meta_tool_ignores_what_a_client_adds():
    async with connected(pack) as client:

        async def ask(tool, **arguments):
            return await client.call_tool(tool, arguments | ADDED | {"context": 0})

        assert "shop__orders" in text(await ask("search_tools", query="orders"))
        assert "shop__orders" in text(await ask("describe_tools", names=["shop__orders"]))
        assert text(await ask("call_read_tool", name="shop__orders")) == "order 0"
        assert text(await ask("call_write_tool", script="6 * 7")) == "42"
        long = await ask("call_read_tool", name="shop__orders", arguments={"count": 9_000})
        found = await ask("read_result", handle=value(long)["handle"], find="order 8999")
        assert "order 8999" in found.content[1].text


@pytest.mark.parametrize(
    ("tool", "sent", "named"),
    [
        ("search_tools", {"querry": "orders"}, "Did you mean query?"),
        ("search_tools", {"q": "orders"}, "q is not"),
        ("search_tools", {"params": {"query": "orders"}}, "params is not"),
        ("read_result", {"handle": "h", "Page": 2}, "Did you mean page?"),
        ("call_read_tool", {"args": {"count": 2}}, "Did you mean arguments?"),
        ("call_write_tool", {"idempotencyKey": "k"}, "Did you mean idempotency_key?"),
        ("call_write_tool", {"key": "k"}, "Did you mean idempotency_key?"),
        ("call_read_tool", {"count": 2}, "Found: count."),
        ("call_read_tool", {"arguments": {"count": 2}, "dryRun": True}, "Found: dryRun."),
        ("call_read_tool", {"input": {"count": 2}}, "Found: input.count."),
        ("call_read_tool", {"input": '{"count": 2}'}, "Found: input.count."),
    ],
)
async def test_a_near_miss_or_one_of_the_tools_own_parameters_is_refused(tool, sent, named):
    name = {"name": "shop__orders"} if tool.startswith("call_") else {}
    async with connected(pack) as client:
        refusal = error(await client.call_tool(tool, name | sent | ADDED))
    assert (refusal["code"], refusal["executed"]) == ("INVALID_ARGUMENTS", "no")
    assert named in refusal["message"]
    assert "toolCallId" not in refusal["message"]
