"""One guarded call, beside a bare relay and FastMCP's proxy."""

from collections.abc import Awaitable, Callable
from functools import partial

from mcp import Client
from mcp.types import CallToolResult

from benchmarks.calls.processes import start, start_gateway
from benchmarks.harness import Options, Table, median_ms
from mcp_tools.replies import text_of
from mcp_tools.tool import Json

_WARM_UP = 20
_CALLS = 1_000
_CASES: dict[str, tuple[str, Json]] = {
    "read": ("read", {}),
    "write": ("write", {}),
    "read of 100 rows": ("read", {"rows": 100}),
}
"""The tool, and what it is given beside a text."""


async def run(options: Options) -> list[Table]:
    rows = []
    for mode in ("auto", "legacy"):
        async with (
            start_gateway(options.cache, mode) as ours,
            start_gateway(options.cache, mode, options=["--alone"]) as alone,
            start("benchmarks.calls.relay", mode, mode=mode) as relay,
            start("benchmarks.calls.proxy", "mounted", "echo", mode=mode) as proxy,
            start("benchmarks.calls.upstream", mode=mode) as direct,
        ):
            for case in _CASES:
                rows.append(await _row(case, ours, alone, relay, proxy, direct))
    contenders = ["mcp-tools", "`--alone`", "Bare relay", "FastMCP", "No gateway"]
    header = ["Protocol", "Call", *contenders, "`--alone` ÷ relay", "÷ relay", "÷ FastMCP"]
    return [Table("One call over stdio, median ms", header, rows)]


async def _row(
    case: str, ours: Client, alone: Client, relay: Client, proxy: Client, direct: Client
) -> list[str]:
    tool, more = _CASES[case]
    clients = (ours, alone, relay, proxy, direct)
    [protocol] = {client.protocol_version for client in clients}
    for client in clients:
        await client.list_tools()

    def through(gateway: Client, text: str) -> Awaitable[CallToolResult]:
        request = {"name": f"echo__{tool}", "arguments": {"text": text, **more}}
        return gateway.call_tool(f"call_{tool}_tool", request)

    calls: dict[str, Callable[[str], Awaitable[CallToolResult]]] = {
        "ours": partial(through, ours),
        "alone": partial(through, alone),
        "relay": lambda text: relay.call_tool(tool, {"text": text, **more}),
        "proxy": lambda text: proxy.call_tool(f"echo_{tool}", {"text": text, **more}),
        "direct": lambda text: direct.call_tool(tool, {"text": text, **more}),
    }
    checked = {name: partial(echo, call) for name, call in calls.items()}
    await median_ms(checked, (f"warm-up {n}" for n in range(_WARM_UP)))
    ms = await median_ms(checked, (f"call {n}" for n in range(_CALLS)))
    ratios = [ms["alone"] / ms["relay"], ms["ours"] / ms["relay"], ms["ours"] / ms["proxy"]]
    return [protocol, case, *(f"{figure:.2f}" for figure in (*ms.values(), *ratios))]


async def echo(call: Callable[[str], Awaitable[CallToolResult]], text: str) -> None:
    """A refusal is quick, and must not pass for a call."""
    result = await call(text)
    echoed = (result.structured_content or {}).get("text") or text_of(result)
    if result.is_error or echoed != text:
        raise RuntimeError(f"Sent {text!r}, but got back: {text_of(result)}")
