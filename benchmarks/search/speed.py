"""Warm search beside the peers, with and without a filter."""

import glob
from collections import Counter
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import replace

from benchmarks.datasets import load
from benchmarks.harness import Options, Table, median_ms
from benchmarks.search import peers
from benchmarks.search.engines import connect, open_gateway
from mcp_tools.config import Role
from mcp_tools.tool import Caller
from toolindex import Document

_FILTERS = ("none", "pack", "permission")
_RESTRICTED = Caller("restricted", role="restricted")


async def run(options: Options) -> list[Table]:
    queries = [query.text for query in load("livemcp", options.data).queries]
    rows = []
    for name in ("livemcp", "mcp-zero"):
        rows += await _rows(load(name, options.data).documents, queries, options)
    header = ["Tools", "Filter", "mcp-tools", "FastMCP", "Ratel BM25", "÷ FastMCP"]
    return [Table("Warm search, median ms", header, rows)]


async def _rows(
    documents: list[Document], queries: Sequence[str], options: Options
) -> list[list[str]]:
    [(largest, _)] = Counter(document.pack for document in documents).most_common(1)
    hidden = {document.id for document in documents[::2]}
    roles = {_RESTRICTED.role: Role(deny=[glob.escape(name) for name in sorted(hidden)])}
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        gateway = await enter(open_gateway(documents, options.cache, roles))
        whole = await enter(connect(gateway))
        if len(gateway.catalog.current(_RESTRICTED).visible) > len(documents) - len(hidden):
            raise RuntimeError("The role sees tools that it should not.")
        engines = {
            ("ours", "none"): whole,
            ("fastmcp", "none"): await enter(peers.fastmcp(documents)),
            ("ours", "pack"): replace(whole, arguments={"pack": largest}),
            ("ratel", "none"): await enter(peers.ratel(documents)),
            ("ours", "permission"): await enter(connect(gateway, _RESTRICTED)),
            ("fastmcp", "permission"): await enter(peers.fastmcp(documents, hidden)),
        }
        for engine in engines.values():
            await engine.call("warm up")
        ms = await median_ms({key: engine.call for key, engine in engines.items()}, queries)

    def row(kind: str) -> list[str]:
        own, peer = ms["ours", kind], ms.get(("fastmcp", kind), ms["fastmcp", "none"])
        ratel = f"{ms['ratel', kind]:.1f}" if ("ratel", kind) in ms else ""
        figures = [f"{own:.1f}", f"{peer:.1f}", ratel, f"{own / peer:.2f}"]
        return [f"{len(documents):,}", kind, *figures]

    return [row(kind) for kind in _FILTERS]
