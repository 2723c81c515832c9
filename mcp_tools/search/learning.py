"""Learning from use.

`Pairing` logs each search with the calls that it led to. `Learner` turns that log into the pairs
behind the ranking's `used` signal. Both work in the background. A search waits a moment at most.
"""

import logging
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakSet

import anyio
import anyio.to_thread
from cachetools import FIFOCache

from mcp_tools.catalog.catalog import Catalog
from mcp_tools.common.tasks import Chore, Supervisor, WriteBehind
from mcp_tools.common.text import encodable, shorten
from mcp_tools.errors import StoreError
from mcp_tools.search.log import LoggedSearch, SearchLog, for_each, newest_first, open_searches_key
from mcp_tools.secrets import MASK, Secrets, secrets_in_arguments
from mcp_tools.state import Store
from mcp_tools.state.store import syncing_later
from mcp_tools.tool import Caller, Json, Tool
from toolindex import Pair, Ranking, ToolIndex

if TYPE_CHECKING:
    from toolindex.usage import Usage
    from toolindex.vectors import Embedder

logger = logging.getLogger(__name__)

_OPEN_SEARCHES = 16
"""Room for two requests of eight queries."""
_OPEN_SECONDS = 600
"""How long a caller's last searches are kept at hand, for calls that are slow or tried again."""
_CALL_SECONDS = 90
"""A call that starts later than this after a search is taken to be for another need."""
_SAME_STEP_SECONDS = 10
"""Calls this close together were chosen together."""
_REWORDING_SECONDS = 120

_MAX_QUERY_BYTES = 500
_MAX_SHOWN = 50
_SECRET_IN_PROSE = re.compile(
    # What follows its label and is no plain word, or any long run of letters and digits.
    r"(\b(?:pass(?:word|phrase|wd)|secret|token|key|pin)(?: is|:|=)? +)(?=\S*[\d!@#$%^&*+])\S{4,}"
    r"|\b(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{20,}\b",
    re.IGNORECASE | re.ASCII,
)

_PATIENCE = 0.1
"""How long a search waits for what other processes have logged to be learned."""
_REST_FOR_EACH_SEARCH = 0.0005
"""Seconds. Learning goes through the whole log, so a longer one is learned less often."""
_EXPIRY_SECONDS = 3600
"""Nothing announces that a search has expired, so an unchanged log is learned again this often."""
_SKETCHES_AT_ONCE = 64


class _Searched(NamedTuple):
    search: LoggedSearch
    is_later_page: bool
    is_one_of_several: bool
    """Queries that were sent together are separate needs, so none rewords another."""


class _Called(NamedTuple):
    at: float
    tool: str
    has_failed: bool


_Event = _Searched | _Called


class Pairing:
    """Logs searches, and credits each call to the search that led to it, or to none.

    Events are paired within a moment, through the store, since a search and its call may reach
    different replicas. The log is written less often, so one write can hold both.
    """

    def __init__(
        self,
        catalog: Catalog,
        store: Store,
        log: SearchLog,
        on_write: Callable[[], None],
        *,
        is_on: bool,
    ) -> None:
        async def write(searches: list[LoggedSearch]) -> None:
            await log.write(searches)
            on_write()

        self._catalog = catalog
        self._store = store
        self._is_on = is_on
        self._events = WriteBehind(self._pair, delay=0.2)
        self._changes = WriteBehind(write, delay=1)
        self._sketches = FIFOCache[str, Mapping[str, str]](2_000)
        """Recent queries' vectors, as ranking made them, so that learning need not embed again."""

    def note_search(
        self,
        caller: Caller,
        search: LoggedSearch,
        ranking: Ranking,
        *,
        is_later_page: bool,
        is_one_of_several: bool = False,
    ) -> None:
        if not self._is_on:
            return
        # The caller may disconnect an account before the rest of the masking is done.
        accounts = self._catalog.current(caller).accounts.values()
        query = Secrets(account.secret for account in accounts if account.secret).mask(search.query)
        if query != search.query:
            search = replace(search, query=query)
        elif len(query) <= _MAX_QUERY_BYTES:
            # By the exact query, so the vector of one that is then masked is never stored.
            self._sketches[query] = ranking.sketches
        self._events.add((caller.id, _Searched(search, is_later_page, is_one_of_several)))

    def note_call(
        self, caller: Caller, tool: Tool, *, has_failed: bool = False, duration: float = 0
    ) -> None:
        """Note a call that a model chose, and that started `duration` seconds ago."""
        if self._is_on:
            self._events.add((caller.id, _Called(time.time() - duration, tool.name, has_failed)))

    async def keep_writing(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._events.run)
            tasks.start_soon(self._changes.run)

    async def flush(self) -> None:
        """Log what has been noted, now. It never raises."""
        await self._events.flush()
        await self._changes.flush()

    async def _pair(self, batch: list[tuple[str, _Event]]) -> None:
        credentials = (mount.credentials for mount in self._catalog.mounts.values())
        secrets = [self._catalog.config.secrets, *(held for held in credentials if held.names)]
        events = defaultdict(list)
        for caller, event in batch:
            events[caller].append(event)

        async def pair_for(caller: str) -> None:
            try:
                masked = [_masked(event, secrets) for event in events[caller]]
                for search in await self._update_open_searches(caller, masked):
                    self._changes.add(self._with_sketches(replace(search, more=())))
            except Exception:  # The other callers' searches are still logged.
                logger.exception("A caller's searches could not be logged")

        with syncing_later():
            await for_each(events, pair_for)

    async def _update_open_searches(
        self, caller: str, events: Sequence[_Event]
    ) -> list[LoggedSearch]:
        """Apply events to a caller's last searches, and return the searches that changed."""
        key = open_searches_key(caller)
        changed: list[LoggedSearch] = []

        def apply(stored: list[Json] | None) -> list[Json] | None:
            searches, records = {}, {}
            for record in stored or ():
                with suppress(TypeError):  # A damaged one is dropped.
                    search = LoggedSearch(**record)
                    searches[search.id], records[search.id] = search, record
            changed[:] = _apply(events, searches)
            if not changed:
                return stored
            records |= {search.id: search.to_record() for search in changed}
            return list(records.values())[-_OPEN_SEARCHES:]

        try:
            await self._store.update(key, apply, _OPEN_SECONDS)
        except StoreError as error:
            logger.debug("Searches are paired without the store: %s", error)
            apply(None)
        return changed

    def _with_sketches(self, search: LoggedSearch) -> LoggedSearch:
        if search.called and search.query in self._sketches:
            return replace(search, sketches=self._sketches[search.query])
        return search


def _masked(event: _Event, known: Sequence[Secrets]) -> _Event:
    """The event as it may be stored: a query without secrets, on one line, and short."""
    if isinstance(event, _Called):
        return event
    query = event.search.query
    for secrets in (*known, Secrets(secrets_in_arguments(query))):
        query = secrets.mask(query)
    query = " ".join(query.split())[: 2 * _MAX_QUERY_BYTES]
    query = _SECRET_IN_PROSE.sub(rf"\1{MASK}", query)
    query = shorten(encodable(query), _MAX_QUERY_BYTES)
    search = replace(event.search, query=query, shown=event.search.shown[:_MAX_SHOWN])
    return event._replace(search=search)


def _apply(events: Sequence[_Event], searches: dict[str, LoggedSearch]) -> list[LoggedSearch]:
    """Update one caller's searches, which are oldest first, and return those that changed."""
    changed = {}
    for event in events:
        latest = list(searches.values())[-_OPEN_SEARCHES:][::-1]
        search = _added(event, latest) if isinstance(event, _Searched) else _credited(event, latest)
        if search:
            searches[search.id] = changed[search.id] = search
    return list(changed.values())


def _added(event: _Searched, latest: Sequence[LoggedSearch]) -> LoggedSearch:
    """The new search or, for a later page, the one that it continues."""
    search = event.search
    if event.is_later_page:
        for first in latest:
            if (first.query, first.pack) == (search.query, search.pack):
                shown = list(dict.fromkeys([*first.shown, *search.shown]))
                return replace(first, shown=shown[:_MAX_SHOWN])
    if event.is_one_of_several:
        return search
    if latest and search.at - latest[0].at <= _REWORDING_SECONDS:
        return replace(search, follows=latest[0].id)
    return search


def _credited(call: _Called, latest: Sequence[LoggedSearch]) -> LoggedSearch | None:
    """The search that led to a call, with the call added. None if no search changes."""
    search = _search_behind(call, latest)
    if search is None or call.tool in search.called:
        return None
    if call.tool not in search.shown and call.tool in search.more:
        read = search.more[: search.more.index(call.tool) + 1]
        search = replace(search, shown=list(dict.fromkeys([*search.shown, *read])))
    search = replace(search, more=())  # Only its first call can be credited to one of those.
    if call.tool not in search.shown:
        return None if search.unlisted else replace(search, unlisted={call.tool: call.at})
    if not call.has_failed:
        return replace(search, called={**search.called, call.tool: call.at})
    if call.tool not in search.failed:
        return replace(search, failed={**search.failed, call.tool: call.at})
    return None


def _search_behind(call: _Called, latest: Sequence[LoggedSearch]) -> LoggedSearch | None:
    """The search that led to a call, of a caller's latest, which are newest first."""
    recent = [search for search in latest if 0 <= call.at - search.at <= _CALL_SECONDS]
    last_call = max((at for search in latest for at in _calls_of(search).values()), default=0)
    # Models make several searches at once, so more than one may be waiting for its first call.
    waiting = [search for search in recent if search.at >= last_call and not _calls_of(search)]
    if best := _ranks_highest(call.tool, waiting):
        return best

    for search in latest:
        is_retry = call.tool in search.failed and call.tool not in search.called
        if is_retry and call.at - search.at <= _OPEN_SECONDS:
            return search
    for search in recent:
        if call.tool in _calls_of(search):
            return search

    unanswered = [search for search in recent if not search.called]
    if waiting:
        naming = (search for search in waiting if call.tool in search.more)
        return _ranks_highest(call.tool, unanswered) or next(naming, waiting[0])
    answered = [search for search in recent if search.called and _also_led_to(search, call)]
    return _ranks_highest(call.tool, [*unanswered, *answered])


def _calls_of(search: LoggedSearch) -> dict[str, float]:
    return {**search.unlisted, **search.failed, **search.called}


def _ranks_highest(tool: str, searches: Sequence[LoggedSearch]) -> LoggedSearch | None:
    showing = [search for search in searches if tool in search.shown]
    return min(showing, key=lambda search: search.place_of(tool), default=None)


def _also_led_to(search: LoggedSearch, call: _Called) -> bool:
    """Whether a search that has led to a call also accounts for this one.

    It does if they were made together, or if this hit ranks higher: a model often looks up an id
    before it calls the tool that it searched for.
    """
    if call.at - min(search.called.values()) <= _SAME_STEP_SECONDS:
        return True
    best_place = min(map(search.place_of, search.called))
    return call.tool in search.shown[:best_place]


class Learner:
    """Keeps `usage` up to date with what every process has logged.

    It reads the log when this process has written to it, and when a search comes.
    """

    def __init__(self, log: SearchLog, tasks: Supervisor) -> None:
        self.usage: Usage | None = None
        self.chore = Chore(_PATIENCE)
        self.log = log
        self.indexes = WeakSet[ToolIndex]()
        """Those of the process's windows. Any of them may have the model."""
        self._tasks = tasks
        self._is_started = False
        self._learned_from: object = None
        self._rests_until = 0.0
        self._learning = anyio.Lock()

    def start(self) -> None:
        """Learn in the background from now on. An index is about to be searched."""
        if self._is_started:
            self.chore.ask()
        else:
            self._is_started = True
            self._tasks.keep_running(self._keep_learning)

    async def _keep_learning(self) -> None:
        while True:
            await self.learn()
            if self._learned_from or all(index.wait(0) for index in self.indexes):
                await self.chore.rest(max(0, self._rests_until - time.monotonic()))
            else:
                await anyio.sleep(0.25)  # The model is loading, and the first searches matter most.

    async def learn(self) -> None:
        """Follow the log, and learn from it. If that fails, what was learned before stands."""
        async with self._learning:
            try:
                await self.log.catch_up()
                model = next(filter(None, (index.model for index in self.indexes)), None)
                state = (model, self.log.version, time.time() // _EXPIRY_SECONDS)
                if model and state != self._learned_from:
                    await self._learn(model)
                    self._learned_from = state
            except StoreError as error:
                logger.debug("Searches cannot be learned from now: %s", error)
            except Exception:  # Whatever the model does, search must go on.
                logger.exception("Learning from searches failed")

    async def _learn(self, model: "Embedder") -> None:
        in_thread = anyio.to_thread.run_sync
        searches = self.log.unsorted()
        self._rests_until = time.monotonic() + _REST_FOR_EACH_SEARCH * len(searches)
        unsketched = await in_thread(_unsketched, searches, model.identity)
        for start in range(0, len(unsketched), _SKETCHES_AT_ONCE):
            batch = unsketched[start : start + _SKETCHES_AT_ONCE]
            await self.log.add_sketches(model.identity, await in_thread(_sketched, batch, model))
        if unsketched:
            await self.log.catch_up()
        self.usage = await in_thread(_usage, self.log.unsorted(), model)


def _lessons(searches: Sequence[LoggedSearch]) -> Iterator[tuple[LoggedSearch, LoggedSearch]]:
    """Each search to learn from, with the one that led to the call: itself, or its rewording."""
    unanswered = {search.id: search for search in searches if not search.called}
    for search in searches:
        if search.called:
            yield search, search
            if search.follows in unanswered:
                yield unanswered[search.follows], search


def _unsketched(searches: Sequence[LoggedSearch], model: str) -> list[LoggedSearch]:
    lessons = _lessons(newest_first(searches))
    found = {search.id: search for search, _ in lessons if model not in search.sketches}
    return list(found.values())


def _sketched(
    searches: Sequence[LoggedSearch], model: "Embedder"
) -> list[tuple[LoggedSearch, str]]:
    from toolindex.usage import sketch

    sketches = []
    for search in searches:
        try:
            sketches.append((search, sketch(model, search.query)))
        except Exception as error:  # The other queries are still learned.
            logger.debug("A logged query cannot be embedded: %r", error)
    return sketches


def _usage(searches: Sequence[LoggedSearch], model: "Embedder") -> "Usage | None":
    from toolindex.usage import Usage

    return Usage(model, _pairs(newest_first(searches), model.identity)) if searches else None


def _pairs(searches: Sequence[LoggedSearch], model: str) -> Iterator[Pair]:
    for search, answered in _lessons(searches):
        if model in search.sketches and model in answered.sketches:
            reworded = None if answered is search else answered.sketches[model]
            for tool in answered.called:
                yield Pair(search.caller, tool, search.sketches[model], reworded)
