"""The Searches page: what callers searched for and then called, and how often that was hit 1."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from starlette.responses import Response

from mcp_tools.search.log import LoggedSearch, Outcome, first_hit_rate
from mcp_tools.server.console.filters import matching
from mcp_tools.server.console.traffic import Timeline, Window
from mcp_tools.server.console.visit import Pager, Visit

_WINDOWS = {
    "24h": Window("Last 24 hours", 24, 3_600, 4, "%H:%M"),
    "30d": Window("Last 30 days", 30, 86_400, 5, "%d %b"),
    "90d": Window("Last 90 days", 30, 3 * 86_400, 5, "%d %b"),
}
_OUTCOME_FILTERS: dict[str, Callable[[LoggedSearch], bool]] = {
    "": lambda search: True,
    "called": lambda search: search.outcome is Outcome.CALLED,
    "failed": lambda search: search.outcome is Outcome.FAILED,
    "unlisted": lambda search: search.outcome is Outcome.UNLISTED,
    "missed": lambda search: search.outcome is Outcome.NONE,
    "weak": lambda search: search.weak,
}


class _Point(NamedTuple):
    """One step of the chart."""

    start: datetime
    is_labelled: bool
    searches: list[LoggedSearch]

    @property
    def rate(self) -> float | None:
        return first_hit_rate(self.searches)

    @property
    def answered(self) -> int:
        return sum(search.outcome is not Outcome.NONE for search in self.searches)


class _Miss(NamedTuple):
    latest: LoggedSearch
    times: int


async def searches(visit: Visit) -> Response:
    searcher = visit.gateway.searcher
    await searcher.pairing.flush()
    view = await visit.gateway.catalog.view(visit.caller)
    is_admin = visit.may_see_everything  # A query may tell of anything that its caller works on.
    logged = [s for s in await searcher.log.read() if is_admin or s.caller == visit.caller.id]
    window = visit.query("window") if visit.query("window") in _WINDOWS else "30d"
    points = _over_time(logged, Timeline(_WINDOWS[window], time.time()))
    within = [search for point in reversed(points) for search in point.searches]
    called = {tool for search in within for tool in search.tools}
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
        outcomes=Counter(search.outcome for search in within),
        misses=_worst_misses(within),
        searches=listed[pager.rows],
        usable=view.visible,
        pager=pager,
    )


def _worst_misses(searches: Sequence[LoggedSearch]) -> list[_Miss]:
    """The five commonest misses. Those where another tool was called come first: it was there."""
    groups: dict[tuple[str, Outcome], list[LoggedSearch]] = defaultdict(list)
    for search in searches:
        if search.is_miss:
            groups[search.query, search.outcome].append(search)
    misses = [_Miss(group[0], len(group)) for group in groups.values()]
    return sorted(misses, key=lambda miss: (not miss.latest.unlisted, -miss.times))[:5]


def _filtered(
    searches: Sequence[LoggedSearch], visit: Visit, choices: Mapping[str, Collection[str]]
) -> list[LoggedSearch]:
    callers = matching(visit.query("caller"), choices["caller"])
    tools = matching(visit.query("tool"), choices["tool"])
    words = visit.query("query").strip().casefold()
    has_outcome = _OUTCOME_FILTERS.get(visit.query("outcome"), lambda search: False)
    is_any_tool = not visit.query("tool").strip()
    return [
        search
        for search in searches
        if search.caller in callers and words in search.query.casefold() and has_outcome(search)
        if is_any_tool or any(tool in tools for tool in search.tools)
    ]


def _over_time(logged: Sequence[LoggedSearch], timeline: Timeline) -> list[_Point]:
    points = {number: _Point(*step, []) for number, step in timeline.steps.items()}
    for search in logged:
        if step := timeline.step_of(search.at):
            points[step].searches.append(search)
    return list(points.values())
