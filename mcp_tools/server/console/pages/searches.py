"""What callers sought and then called, and how often the first hit was the one."""

import time
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from starlette.responses import Response

from mcp_tools.catalog.searches import Sought, first_hit_rate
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
    is_admin = visit.may_see_everything  # A query may tell of anything that its caller works on.
    logged = [s for s in await searcher.log.read() if is_admin or s.caller == visit.caller.id]
    window = _WINDOWS.get(visit.query("window"), _WINDOWS["30d"])
    points = _over_time(logged, Timeline(window, time.time()))
    within = [search for point in reversed(points) for search in point.searches]
    missed = Counter(search.query for search in within if not search.called)
    text, only_missed = visit.query("q").strip().casefold(), visit.query("missed")
    listed = [
        search
        for search in within
        if not (only_missed and search.called)
        and text in " ".join([search.query, search.caller, *search.called]).casefold()
    ]
    pager = Pager(visit.page, 50, len(listed))
    return visit.render(
        "searches",
        learns=searcher.learns,
        window=window,
        windows=_WINDOWS,
        points=points,
        total=len(within),
        rate=first_hit_rate(within),
        weak=sum(search.weak for search in within),
        missed=missed,
        searches=listed[pager.rows],
        pager=pager,
    )


def _over_time(logged: Sequence[Sought], timeline: Timeline) -> list[_Point]:
    points = {number: _Point(*step, []) for number, step in timeline.steps.items()}
    for search in logged:
        if point := points.get(timeline.step_of(search.at)):
            point.searches.append(search)
    return list(points.values())
