"""The packs, one pack's tools, and which sources the call log shows to be down."""

import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import anyio
from starlette.responses import Response

from mcp_tools.catalog.faults import Diagnosis, advice
from mcp_tools.catalog.mount import Mount
from mcp_tools.config import ServerConfig
from mcp_tools.errors import Code, StoreError, ToolError
from mcp_tools.history import Row
from mcp_tools.server.console.visit import Pager, Visit
from mcp_tools.sources import Relaying
from mcp_tools.tool import Tool

_FAILURES_FOR_OUTAGE = 5
_OUTAGE_SECONDS = 300
"""How long a failure is believed, since a source that is down may never be called again."""
_PROBE_SECONDS = 2
_TRANSIT_ERRORS = (Code.SOURCE_UNAVAILABLE, Code.TIMEOUT, Code.OUTCOME_UNKNOWN, Code.CIRCUIT_OPEN)


async def packs(visit: Visit) -> Response:
    rows = await packs_of(visit)
    pager = Pager(visit.page, 60, len(rows))
    return visit.render("packs", packs=rows[pager.rows], pager=pager)


async def pack(visit: Visit) -> Response:
    for found, tools in await packs_of(visit):
        if found.name == visit.query("name"):
            pager = Pager(visit.page, 50, len(tools))
            # A skipped tool has no risk to check, so it shows only to those who see all the rest.
            skipped = found.listing.skipped if len(tools) == len(found.listing.tools) else {}
            return visit.render(
                "pack", pack=found, tools=tools[pager.rows], skipped=skipped, pager=pager
            )
    return visit.problem(404, "There is no such pack.")


async def packs_of(visit: Visit) -> list[tuple[Mount, list[Tool]]]:
    """The packs that the visitor may see, each with the tools that they may use."""
    catalog = visit.gateway.catalog
    await catalog.settle_for(visit.caller)
    await find_outages(visit)
    visible = catalog.visible(visit.caller)
    return [
        (pack, [tool for tool in pack.listing.tools if tool.name in visible])
        for pack in catalog.visible_packs(visit.caller)
    ]


async def find_outages(visit: Visit) -> None:
    """Fill in `visit.outages`, from the calls of every process and every caller.

    A mount knows only of this process's calls, and of a personal source only the visitor's own.
    """
    with suppress(StoreError):
        await visit.gateway.log.flush()
        failures = _failures_in_a_row(await visit.gateway.log.history.rows())
        for mount in visit.gateway.catalog.visible_packs(visit.caller):
            rows = failures.get(mount.name, [])
            if mount.error or len(rows) < _FAILURES_FOR_OUTAGE:
                continue
            is_recent = rows[0].ended > time.time() - _OUTAGE_SECONDS
            # An open circuit only repeats what the failures before it have shown.
            cause = next((row for row in rows if row.kind.outcome != Code.CIRCUIT_OPEN), rows[0])
            if is_recent and not await _is_back(mount, cause):
                visit.outages[mount.name] = await _diagnosis(visit, mount, cause, len(rows))


def _failures_in_a_row(rows: Sequence[Row]) -> dict[str | None, list[Row]]:
    """For each source, the calls that have failed in transit since it answered, newest first."""
    failures = defaultdict(list)
    has_answered = set()
    for row in reversed(rows):
        kind = row.kind
        if kind.pack in has_answered or kind.is_replayed:
            continue
        if kind.outcome == "ok" or kind.executed == "yes":
            has_answered.add(kind.pack)
        elif kind.outcome in _TRANSIT_ERRORS and not row.id:  # A parent passes on others' errors.
            failures[kind.pack].append(row)
    return failures


async def _is_back(mount: Mount, failure: Row) -> bool:
    """Whether a remote server that could not be reached answers now.

    That would prove nothing of calls that fail once sent, or of another process's copy of a
    local server.
    """
    is_remote = isinstance(mount.settings, ServerConfig) and mount.settings.url
    if is_remote and failure.kind.executed == "no" and isinstance(mount.source, Relaying):
        with anyio.move_on_after(_PROBE_SECONDS), suppress(ToolError):
            await mount.source.list()
            return True
    return False


async def _diagnosis(visit: Visit, mount: Mount, failure: Row, count: int) -> Diagnosis:
    cause = f"Its last {count:,} calls have failed."
    kind = failure.kind
    if visit.may_see(kind.tool, kind.risk, kind.pack):
        entries = await visit.gateway.log.history.entries([failure.number])
        message = entries.get(failure.number, {}).get("message", "")
        cause += f" For {kind.caller}: {message}"
    return Diagnosis(cause, advice(mount, visit.gateway.config), stderr=())
