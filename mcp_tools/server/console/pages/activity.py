"""What is going on: the charts, the sources' health and the log."""

import time

from anyio import to_thread
from starlette.responses import Response

from mcp_tools.calls.log import STREAM, with_children
from mcp_tools.catalog import State
from mcp_tools.server.console.pages.approvals import waiting_for
from mcp_tools.server.console.pages.catalog import packs_of
from mcp_tools.server.console.traffic import WINDOWS, Traffic, time_of
from mcp_tools.server.console.visit import Pager, Visit
from mcp_tools.state.store import MAX_STREAM_ENTRIES
from mcp_tools.tool import Json


async def overview(visit: Visit) -> Response:
    packs = [row for row in await packs_of(visit) if row[0].state is not State.NOT_CONFIGURED]
    log = await _log(visit)
    entries = [entry for entry in log if visit.may_see(entry["tool"])]
    window = WINDOWS.get(visit.query("window"), WINDOWS["1h"])
    traffic = await to_thread.run_sync(Traffic, entries, window, time.time())
    packs.sort(key=lambda row: (row[0].state is not State.DOWN, -traffic.packs[row[0].name].calls))
    is_cut = len(log) == MAX_STREAM_ENTRIES and time_of(log[-1]) > traffic.bars[0].start
    return visit.render(
        "overview",
        traffic=traffic,
        windows=WINDOWS,
        log_starts=time_of(log[-1]) if is_cut else None,
        packs=packs,
        config_problems=_config_problems(visit),
        waiting=len(await waiting_for(visit)),
        entries=with_children(entries[:2_000])[:8],
    )


async def calls(visit: Visit) -> Response:
    text, only_errors = visit.query("q").strip().casefold(), visit.query("errors")
    entries = [
        entry
        for entry in await _log(visit)
        if visit.may_see(entry["tool"])
        and text in f"{entry['tool']} {entry['caller']} {entry['outcome']}".casefold()
        and not (only_errors and entry["outcome"] == "ok")
    ]
    entries = with_children(entries)
    pager = Pager(visit.page, 50, len(entries))
    return visit.render("calls", entries=entries[pager.rows], pager=pager)


def _config_problems(visit: Visit) -> list[str]:
    """The config's problems, only for those who may use every source: they may name any."""
    reloader = visit.gateway.reloader
    return reloader.problems if reloader and visit.may_see_everything else []


async def _log(visit: Visit) -> list[Json]:
    """The log's entries, newest first."""
    gateway = visit.gateway
    await gateway.catalog.settle()
    await gateway.log.flush()
    numbered = await gateway.store.read(STREAM, last=MAX_STREAM_ENTRIES)
    return [entry for _, entry in reversed(numbered)]
