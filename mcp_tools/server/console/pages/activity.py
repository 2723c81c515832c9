"""The pages that show the gateway's state: the overview, the call log, and the sources."""

import time
from collections.abc import Collection

from anyio import to_thread
from starlette.responses import Response

from mcp_tools.catalog import SourceView, State, View
from mcp_tools.history import Kind, Tree
from mcp_tools.server.console.logs import (
    NO_SOURCE,
    SCRIPTS,
    WINDOWS,
    SeenLog,
    Traffic,
    keep_start,
    matching,
    start_of,
)
from mcp_tools.server.console.pages.approvals import waiting_for
from mcp_tools.server.console.runs import runs_under_way
from mcp_tools.server.console.visit import Pager, Visit
from mcp_tools.tool import Tool

_NOT_MOUNTED = {
    SCRIPTS: "Scripts as a whole. Each call in one counts for its own source.",
    NO_SOURCE: "Names that belong to no source.",
}


async def overview(visit: Visit) -> Response:
    log = await SeenLog.of(visit)
    window = visit.query("window") if visit.query("window") in WINDOWS else "1h"
    traffic = await to_thread.run_sync(
        Traffic, log.rows, log.sources.__getitem__, WINDOWS[window], time.time()
    )
    keep_start(visit, traffic.start)
    called = set(traffic.packs)
    packs = _sources(await visit.view(), called)
    packs.sort(key=lambda pair: -traffic.packs[pair[0].name].calls)
    packs.sort(key=lambda pair: pair[0].state is not State.DOWN)
    others = sorted(called - {pack.name for pack, _ in packs}, reverse=True)
    return visit.render(
        "overview",
        traffic=traffic,
        window=window,
        windows=WINDOWS,
        partial_before=log.partial_before(traffic.start),
        packs=packs,
        others={name: _NOT_MOUNTED.get(name, "Not in this server's config.") for name in others},
        waiting=len(await waiting_for(visit)),
        entries=await log.entries(Tree.roots(log.rows[:2_000])[:8]),
    )


async def calls(visit: Visit) -> Response:
    log = await SeenLog.of(visit)
    window = WINDOWS.get(visit.query("window"))
    start = start_of(visit, window.start(time.time()) if window else None)
    choices = {
        "caller": {kind.caller for kind in log.sources},
        "tool": {kind.tool for kind in log.sources},
        "source": set(log.sources.values()),
    }
    callers, tools, sources = (matching(visit.query(name), choices[name]) for name in choices)
    outcome = visit.query("outcome")
    kinds = {
        kind
        for kind, source in log.sources.items()
        if kind.caller in callers and kind.tool in tools and source in sources
        if outcome in _outcome_names(kind)
    }
    oldest = start.timestamp() if start else 0
    rows = [row for row in log.rows if row.at >= oldest and row.kind in kinds]
    # Whoever asks for errors wants to see each, and not to find some folded under a script.
    roots = rows if outcome else Tree.roots(rows)
    pager = Pager(visit.page, 50, len(roots))
    decisions = sum(not row.kind.is_call for row in rows)
    return visit.render(
        "calls",
        calls=len(rows) - decisions,
        decisions=decisions,
        windows=WINDOWS,
        start=start,
        partial_before=log.partial_before(start),
        choices=choices,
        outcomes={kind.outcome for kind in log.sources} | {outcome},
        entries=await log.entries(roots[pager.rows]),
        running=await runs_under_way(visit),
        pager=pager,
    )


def _outcome_names(kind: Kind) -> set[str]:
    """The values of the outcome filter that let this kind through."""
    if kind.is_error:
        return {"", kind.outcome, "errors"}
    return {"", kind.outcome} if kind.is_call else {"", kind.outcome, "decisions"}


def _sources(view: View, called: Collection[str]) -> list[tuple[SourceView, list[Tool]]]:
    """The visitor's sources that are set up, and any other that has calls for them to see."""
    usable = {source.name: tools for source, tools in sources_in(view)}
    return [
        (source, usable.get(name, []))
        for name, source in view.sources.items()
        if name in called or (name in usable and source.state is not State.NOT_CONFIGURED)
    ]


async def packs(visit: Visit) -> Response:
    rows = sources_in(await visit.view())
    pager = Pager(visit.page, 60, len(rows))
    return visit.render("packs", packs=rows[pager.rows], pager=pager)


async def pack(visit: Visit) -> Response:
    for found, tools in sources_in(await visit.view()):
        if found.name == visit.query("name"):
            pager = Pager(visit.page, 50, len(tools))
            # A skipped tool has no risk to check, so it shows only to those who see all the rest.
            skipped = found.listing.skipped if len(tools) == len(found.listing.tools) else {}
            return visit.render(
                "pack", pack=found, tools=tools[pager.rows], skipped=skipped, pager=pager
            )
    return visit.problem(404, "There is no such pack.")


def sources_in(view: View) -> list[tuple[SourceView, list[Tool]]]:
    """The sources that the visitor may see, each with the tools that they may use."""
    return [
        (source, [tool for tool in source.listing.tools if tool.name in view.visible])
        for source in view.visible_sources
    ]
