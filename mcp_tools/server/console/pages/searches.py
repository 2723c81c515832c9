"""What callers sought and then called, and how often the first hit was the one."""

import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from starlette.responses import Response

from mcp_tools.search.log import Sought, first_hit_rate
from mcp_tools.server.console.filters import matching
from mcp_tools.server.console.traffic import Timeline, Window
from mcp_tools.server.console.visit import Pager, Visit

_WINDOWS = {
    "24h": Window("Last 24 hours", 24, 3_600, 4, "%H:%M"),
    "30d": Window("Last 30 days", 30, 86_400, 5, "%d %b"),
    "90d": Window("Last 90 days", 30, 3 * 86_400, 5, "%d %b"),
}


class _Point(NamedTuple):
    start: datetime
    is_labelled: bool
    searches: list[Sought]

    @property
    def rate(self) -> float | None:
        return first_hit_rate(self.searches)

    @property
    def answered(self) -> int:
        return sum(bool(search.called) for search in self.searches)


async def searches(visit: Visit) -> Response:
    searcher = visit.gateway.searcher
    await searcher.pairing.flush()
    seen = await visit.gateway.catalog.settle_for(visit.caller)
    is_admin = visit.may_see_everything  # A query may tell of anything that its caller works on.
    logged = [s for s in await searcher.log.read() if is_admin or s.caller == visit.caller.id]
    window = visit.query("window") if visit.query("window") in _WINDOWS else "30d"
    points = _over_time(logged, Timeline(_WINDOWS[window], time.time()))
    within = [search for point in reversed(points) for search in point.searches]
    missed = Counter(search.query for search in within if not search.called)
    called = {tool for search in within for tool in search.called}
    choices = {
        "caller": {search.caller for search in within},
        "tool": set(filter(visit.may_see, called)),
    }
    listed = _filtered(within, visit, choices)
    pager = Pager(visit.page, 50, len(listed))
    return visit.render(
        "searches",
        learns=searcher.learns,
        window=window,
        windows=_WINDOWS,
        choices=choices,
        points=points,
        total=len(within),
        rate=first_hit_rate(within),
        weak=sum(search.weak for search in within),
        missed=missed,
        searches=listed[pager.rows],
        usable=seen.visible(visit.caller),
        pager=pager,
    )


def _filtered(
    searches: Sequence[Sought], visit: Visit, choices: Mapping[str, Collection[str]]
) -> list[Sought]:
    callers, tools = (matching(visit.query(name), choices[name]) for name in ("caller", "tool"))
    words, outcome = visit.query("query").strip().casefold(), visit.query("outcome")
    is_any_tool = not visit.query("tool").strip()
    return [
        search
        for search in searches
        if search.caller in callers and words in search.query.casefold()
        if is_any_tool or any(tool in tools for tool in search.called)
        if outcome in ("", "called" if search.called else "missed", search.weak and "weak")
    ]


def _over_time(logged: Sequence[Sought], timeline: Timeline) -> list[_Point]:
    points = {number: _Point(*step, []) for number, step in timeline.steps.items()}
    for search in logged:
        if step := timeline.step_of(search.at):
            points[step].searches.append(search)
    return list(points.values())
