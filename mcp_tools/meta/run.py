"""What the meta-tools do."""

from collections.abc import Awaitable
from typing import Any

from mcp.types import CallToolResult

from mcp_tools.call import Call, Channel
from mcp_tools.gateway import Gateway, settled
from mcp_tools.meta.definitions import SCHEMAS
from mcp_tools.replies import reply
from mcp_tools.schemas.checker import Checker
from mcp_tools.tool import Caller, Json, Risk

CALL_TOOLS = {
    "call_read_tool": Risk.READ,
    "call_write_tool": Risk.WRITE,
    "call_destructive_tool": Risk.ADMIN,
}
_CALL_FIELDS = ("name", "idempotency_key")

# The three call tools share a checker: a key on a read is harmless, and not worth a failed call.
_CHECKERS = {
    name: Checker(SCHEMAS["call_write_tool" if name in CALL_TOOLS else name]) for name in SCHEMAS
}


async def run_meta_tool(
    gateway: Gateway,
    name: str,
    arguments: Any,
    caller: Caller,
    channel: Channel,
    *,
    may_pend: bool = True,
) -> CallToolResult:
    if name == "read_result":
        # A page fits already, and is never stored again.
        result = await settled(_read_result(gateway, arguments, caller))
        return await gateway.results.fit(result, caller) if result.is_error else result

    def work() -> Awaitable[CallToolResult]:
        return settled(_run(gateway, name, arguments or {}, caller, channel))

    if may_pend:
        return await gateway.pending.run(work, caller)
    return await gateway.results.fit(await work(), caller)


async def _run(
    gateway: Gateway, name: str, arguments: Json, caller: Caller, channel: Channel
) -> CallToolResult:
    checker = _CHECKERS[name]
    if name == "search_tools":
        return reply(await gateway.search(**checker.check(arguments).arguments, caller=caller))
    if name == "describe_tools":
        return reply(await gateway.describe(**checker.check(arguments).arguments, caller=caller))
    # The tool's own arguments are judged later, once the tool and the caller's right to it are.
    own = checker.check({key: arguments[key] for key in _CALL_FIELDS if key in arguments}).arguments
    call = Call(
        own["name"],
        arguments.get("arguments"),
        caller,
        max_risk=CALL_TOOLS[name],
        idempotency_key=own.get("idempotency_key") or None,
        channel=channel,
        misplaced=tuple(key for key in arguments if key not in (*_CALL_FIELDS, "arguments")),
    )
    return await gateway.run(call)


async def _read_result(gateway: Gateway, arguments: Any, caller: Caller) -> CallToolResult:
    return await gateway.read_result(
        **_CHECKERS["read_result"].check(arguments).arguments, caller=caller
    )
