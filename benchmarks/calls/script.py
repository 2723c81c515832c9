"""Many reads in one script, beside FastMCP's code mode."""

import json
from functools import partial
from pathlib import Path

from mcp import Client

from benchmarks.calls.processes import fresh_home, start, upstream, wait_for_index
from benchmarks.harness import Options, Table, median_ms
from mcp_tools.replies import text_of
from mcp_tools.tool import Json

_READS = 500
_ROUNDS = 5
_SINGLES = 300
_WAYS = {
    "one after another": "[await {call} for text in texts]",
    "gathered": "await asyncio.gather(*[{call} for text in texts])",
}


async def run(options: Options) -> list[Table]:
    local = {"local": {"path": str(Path(__file__).with_name("echo.py"))}}
    echo = {"echo": upstream("auto")}
    rows, fixed_costs = [], []
    for place, pack, servers, packs in [
        ("An upstream on stdio", "echo", echo, {}),
        ("The same process", "local", {}, local),
    ]:
        config = json.dumps({"servers": servers, "packs": packs})
        async with (
            fresh_home(options.cache, servers, packs=packs) as env,
            start("mcp_tools", "serve", mode="auto", env=env) as ours,
            start("benchmarks.calls.code_mode", config, mode="auto") as peer,
        ):
            await wait_for_index(ours)
            rows += [[place, way, *await _times(way, pack, ours, peer)] for way in _WAYS]
            fixed_costs.append([place, *await _fixed_cost(pack, ours)])
    header = ["The tool is in", "Reads", "mcp-tools", "FastMCP", "÷ FastMCP"]
    fixed = ["The tool is in", "A script with no calls", "One plain call", "÷ call"]
    return [
        Table(f"{_READS} reads in one script, median ms", header, rows),
        Table("What a script costs by itself, median ms", fixed, fixed_costs),
    ]


async def _fixed_cost(pack: str, ours: Client) -> list[str]:
    async def send(request: Json, expected: int) -> None:
        result = await ours.call_tool("call_read_tool", request)
        if text_of(result).split()[0] != str(expected):
            raise RuntimeError(f"The call went wrong: {text_of(result)[:500]}")

    contenders = {
        "script": lambda n: send({"script": f"{n} + 0"}, n),
        "call": lambda n: send({"name": f"{pack}__read", "arguments": {"text": str(n)}}, n),
    }
    ms = await median_ms(contenders, range(_SINGLES))
    return [*(f"{time:.2f}" for time in ms.values()), f"{ms['script'] / ms['call']:.2f}"]


async def _times(way: str, pack: str, ours: Client, peer: Client) -> list[str]:
    our_reads = _WAYS[way].format(call=f"call('{pack}__read', {{'text': text}})")
    peer_reads = _WAYS[way].format(call=f"call_tool('{pack}_read', {{'text': text}})")
    contenders = {
        "ours": partial(_read_all, ours, "call_read_tool", "script", our_reads),
        "peer": partial(_read_all, peer, "execute", "code", peer_reads),
    }
    await median_ms(contenders, [(f"{way}, warm-up", 20)])
    ms = await median_ms(contenders, ((f"{way}, round {n}", _READS) for n in range(_ROUNDS)))
    return [*(f"{time:,.0f}" for time in ms.values()), f"{ms['ours'] / ms['peer']:.2f}"]


async def _read_all(
    client: Client, tool: str, field: str, reads: str, batch: tuple[str, int]
) -> None:
    label, count = batch
    script = f"""
import asyncio
texts = ['{label}: ' + str(n) for n in range({count})]
got = {reads}
'same' if got == texts else got"""
    result = await client.call_tool(tool, {field: script})
    if result.is_error or not text_of(result).startswith("same"):
        raise RuntimeError(f"The reads went wrong: {text_of(result)[:500]}")
