"""Learning from use: the search log, turned into the pairs behind the `used` signal.

Which search a call came from. Both are only noted as they happen, and paired a moment later.
"""

import logging
import re
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import anyio
import anyio.to_thread

from mcp_tools.catalog.catalog import Catalog
from mcp_tools.common.text import shorten
from mcp_tools.errors import StoreError
from mcp_tools.search.log import OPEN_SECONDS, SearchLog, Sought, open_searches_key
from mcp_tools.secrets import MASK, Secrets, secrets_in_arguments
from mcp_tools.state import Store
from mcp_tools.state.store import syncing_later
from mcp_tools.tool import Caller, Json, Tool
from toolindex import Pair, ToolIndex

if TYPE_CHECKING:
    from toolindex.usage import Usage
    from toolindex.vectors import Embedder

logger = logging.getLogger(__name__)

_REST_SECONDS = 2.0
_REST_FOR_EACH_SEARCH = 0.0005
"""Seconds. Learning goes through the whole log, so a longer one is learned less often."""
_EXPIRY_SECONDS = 3600
"""Nothing announces that a search has expired, so an unchanged log is learned again this often."""
_BATCH = 64

_OPEN_SEARCHES = 8
_REWORDING_SECONDS = 120
_MAX_UNWRITTEN = 10_000
_MAX_QUERY_BYTES = 500
_MAX_SHOWN = 50
_SECRET_IN_PROSE = re.compile(
    # What follows its label and is no plain word, or any long run of letters and digits.
    r"(\b(?:pass(?:word|phrase|wd)|secret|token|key|pin)(?: is|:|=)? +)(?=\S*[\d!@#$%^&*+])\S{4,}"
    r"|\b(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{20,}\b",
    re.IGNORECASE | re.ASCII,
)


class Learner:
    def __init__(self, log: SearchLog, index: ToolIndex) -> None:
        self.usage: Usage | None = None
        self._log = log
        self._index = index
        self._learned_from: object = None
        """The `_state` that was learned last."""
        self._is_behind = False
        self._count = 0
        self._learning = anyio.Lock()

    async def keep_learning(self) -> None:
        while True:
            await self.learn()
            # Until the model is there, look often: a session's first searches matter most.
            has_settled = self._index.progress.stage in ("ready", "failed")
            is_loading = not (has_settled or self._learned_from)
            rest = _REST_SECONDS + _REST_FOR_EACH_SEARCH * self._count
            await anyio.sleep(0.25 if is_loading else rest)

    async def learn(self) -> None:
        """Take in what every process has logged. If that fails, what was learned before stands."""
        async with self._learning:
            try:
                await self._log.catch_up()
                model = self._index.model
                if model and (self._is_behind or self._learned_from != self._state(model)):
                    await self._learn(model)
            except StoreError as error:
                logger.debug("Searches cannot be learned from now: %s", error)
            except Exception:  # Whatever the model does, search must go on.
                logger.exception("Learning from searches failed")

    def _state(self, model: "Embedder") -> object:
        return model, self._log.version, time.time() // _EXPIRY_SECONDS

    async def _learn(self, model: "Embedder") -> None:
        from toolindex.usage import Usage, sketch

        unsketched = partial(anyio.to_thread.run_sync, partial(_unsketched, model=model.identity))
        waiting = await unsketched(self._log.known())
        for start in range(0, len(waiting), _BATCH):
            sketches = await anyio.to_thread.run_sync(
                lambda batch: [(search, sketch(model, search.query)) for search in batch],
                waiting[start : start + _BATCH],
            )
            await self._log.add_sketches(model.identity, sketches)

        searches = await self._log.read()
        self._count = len(searches)
        # What arrived since the sketches were made needs another round.
        self._is_behind = bool(await unsketched(searches))
        self._learned_from = self._state(model)
        pairs = _pairs(searches, model.identity)
        self.usage = await anyio.to_thread.run_sync(Usage, model, pairs) if searches else None


def _outcomes(searches: Sequence[Sought]) -> Iterator[tuple[Sought, Sought]]:
    """Each search to learn from, with the one that led to the call: itself, or the next."""
    missed = {search.id: search for search in searches if not search.called}
    for search in searches:
        if search.called:
            yield search, search
            if search.follows in missed:
                yield missed[search.follows], search


def _unsketched(searches: Sequence[Sought], model: str) -> list[Sought]:
    useful = (search for both in _outcomes(searches) for search in both)
    return list({search.id: search for search in useful if model not in search.sketches}.values())


def _pairs(searches: Sequence[Sought], model: str) -> Iterator[Pair]:
    for search, outcome in _outcomes(searches):
        if model in search.sketches and model in outcome.sketches:
            reworded = None if outcome is search else outcome.sketches[model]
            for tool in outcome.called:
                yield Pair(search.caller, tool, search.sketches[model], reworded)


class _Searched(NamedTuple):
    search: Sought
    is_later_page: bool


class _Called(NamedTuple):
    at: float
    tool: str


_Event = _Searched | _Called


class Pairing:
    def __init__(self, catalog: Catalog, store: Store, log: SearchLog, *, is_on: bool) -> None:
        self._catalog = catalog
        self._store = store
        self._log = log
        self._unwritten: deque[tuple[str, _Event]] = deque(maxlen=_MAX_UNWRITTEN if is_on else 0)
        self._has_events = anyio.Event()
        self._has_searches = anyio.Event()
        self._writing = anyio.Lock()

    def note_search(
        self, caller: Caller, query: str, shown: Sequence[str], *, weak: bool, page: int
    ) -> None:
        accounts = self._catalog.seen_by(caller).accounts.values()
        query = Secrets(account.secret for account in accounts if account.secret).mask(query)
        search = Sought(time.time(), caller.id, query, shown[:_MAX_SHOWN], weak)
        self._unwritten.append((caller.id, _Searched(search, page > 1)))
        self._has_events.set()
        self._has_searches.set()

    def note_call(self, caller: Caller, tool: Tool, *, has_failed: bool = False) -> None:
        if has_failed:
            return
        self._unwritten.append((caller.id, _Called(time.time(), tool.name)))
        self._has_events.set()

    async def write_behind(self) -> None:
        while True:
            await self._has_events.wait()
            # Calls can wait. A search cannot, since its call may soon reach another replica.
            with anyio.move_on_after(1):
                await self._has_searches.wait()
            await anyio.sleep(0.1)
            self._has_events, self._has_searches = anyio.Event(), anyio.Event()
            await self.flush()

    async def flush(self) -> None:
        with anyio.CancelScope(shield=True):
            async with self._writing:
                events = defaultdict(list)
                while self._unwritten:
                    caller, event = self._unwritten.popleft()
                    events[caller].append(event)
                changed: list[Sought] = []
                for caller, own in events.items():
                    with _unless_the_store_fails():
                        changed += await self._apply(caller, own)
                with _unless_the_store_fails():
                    await self._log.write(changed)

    async def _apply(self, caller: str, events: Sequence[_Event]) -> list[Sought]:
        """Bring the caller's open searches up to date, and return those that have changed."""
        key = open_searches_key(caller)
        if all(isinstance(event, _Called) for event in events) and not await self._store.get(key):
            return []
        events = [self._masked(e) if isinstance(e, _Searched) else e for e in events]
        changed: dict[str, Sought] = {}

        def apply(stored: list[Json] | None) -> list[Json] | None:
            changed.clear()
            searches = {record["id"]: Sought(**record) for record in stored or ()}
            for event in events:
                last = list(searches.values())[-_OPEN_SEARCHES:]
                search = _added(last, event) if isinstance(event, _Searched) else _led(last, event)
                if search:
                    searches[search.id] = changed[search.id] = search
            return [*map(asdict, searches.values())][-_OPEN_SEARCHES:] if changed else stored

        with syncing_later():
            await self._store.update(key, apply, OPEN_SECONDS)
        return list(changed.values())

    def _masked(self, event: _Searched) -> _Searched:
        query, catalog = event.search.query, self._catalog
        known = [catalog.config.secrets, *(mount.credentials for mount in catalog.mounts.values())]
        for secrets in (*known, Secrets(secrets_in_arguments(query))):
            query = secrets.mask(query)
        query = _SECRET_IN_PROSE.sub(rf"\1{MASK}", " ".join(query.split())[: 2 * _MAX_QUERY_BYTES])
        query = shorten(query.encode(errors="replace").decode(), _MAX_QUERY_BYTES)
        return event._replace(search=replace(event.search, query=query))


@contextmanager
def _unless_the_store_fails() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        logger.debug("Some searches are not logged: %s", error)


def _added(earlier: Sequence[Sought], event: _Searched) -> Sought:
    """The new search or, for a further page, the one that it continues."""
    search = event.search
    for first in reversed(earlier if event.is_later_page else ()):
        if first.query == search.query:
            return replace(
                first, shown=[*dict.fromkeys([*first.shown, *search.shown])][:_MAX_SHOWN]
            )
    if earlier and search.at - earlier[-1].at <= _REWORDING_SECONDS:
        return replace(search, follows=earlier[-1].id)
    return search


def _led(searches: Sequence[Sought], call: _Called) -> Sought | None:
    """The search that led to a call, with the call added.

    Models make several searches at once, so it is the one that ranked the tool highest, of those
    made since a search last led to it.
    """
    since = max([call.at - OPEN_SECONDS, *(search.called.get(call.tool, 0) for search in searches)])
    candidates = [
        search
        for search in reversed(searches)
        if call.tool in search.shown and call.tool not in search.called
        if since <= search.at <= call.at
    ]
    best = min(candidates, key=lambda search: search.place_of(call.tool), default=None)
    return best and replace(best, called={**best.called, call.tool: call.at})
