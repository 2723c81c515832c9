"""The search log: what each caller sought, and which of the hits they then called.

A search is a record that expires. A stream holds only the ids of those that have changed, so
that other processes can follow, and so that a search that is forgotten leaves no text behind.
"""

import secrets
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from heapq import heapify, heappop, heappush

import anyio

from mcp_tools.common.text import digest
from mcp_tools.state import Store
from mcp_tools.state.store import syncing_later
from mcp_tools.tool import Json

MAX_SEARCHES = 50_000
KEPT_SECONDS = 90 * 24 * 3600
OPEN_SECONDS = 600
"""How long after a search a call may still be its outcome."""

_STREAM = "searches"
_MOST_CHANGES = 5_000
"""A process that is further behind reads every search again."""


@dataclass(frozen=True, slots=True)
class Sought:
    """One search, with its query masked."""

    at: float
    caller: str
    query: str
    shown: Sequence[str]
    weak: bool = False
    called: Mapping[str, float] = field(default_factory=dict)
    """The hits that were then called, each with the time of its first call."""
    follows: str | None = None
    """The id of the caller's search just before, which this one may have put in other words."""
    sketches: Mapping[str, str] = field(default_factory=dict)
    """The query's vector, by the model that made it. Processes may differ in their model."""
    id: str = field(default_factory=lambda: secrets.token_hex(8))

    @property
    def time(self) -> datetime:
        return datetime.fromtimestamp(self.at, UTC)

    @property
    def is_first_hit(self) -> bool:
        return bool(self.called) and self.shown[0] in self.called

    def place_of(self, tool: str) -> int:
        return 1 + self.shown.index(tool)


def first_hit_rate(searches: Iterable[Sought]) -> float | None:
    """Of the searches that led to a call, the share whose first hit was called."""
    firsts = [search.is_first_hit for search in searches if search.called]
    return sum(firsts) / len(firsts) if firsts else None


def open_searches_key(caller: str) -> str:
    """Where a caller's last searches wait for a call, which may reach another replica."""
    return f"searching:{digest(caller)}"


class SearchLog:
    """The stored searches, and this process's copy of them. Methods raise `StoreError`."""

    def __init__(self, store: Store) -> None:
        self.version = 0
        """Rises whenever the copy changes."""
        self._store = store
        self._known: dict[str, Sought] = {}
        self._seen: int | None = None
        self._reading = anyio.Lock()

    async def read(self) -> list[Sought]:
        """Every search, newest first."""
        await self.catch_up()
        return self.known()

    def known(self) -> list[Sought]:
        """The same, as of the last catching up."""
        oldest = time.time() - KEPT_SECONDS
        self._known = {id: search for id, search in self._known.items() if search.at > oldest}
        return sorted(self._known.values(), key=lambda search: -search.at)

    async def catch_up(self) -> None:
        async with self._reading:
            is_new = self._seen is None
            most = 1 if is_new else _MOST_CHANGES
            changes = await self._store.read(_STREAM, after=self._seen or 0, last=most)
            if is_new or len(changes) == most:
                self._known = await self._read_all() if changes else {}
            elif changes:
                await self._read_again({id for _, id in changes})
            else:
                return
            self._seen = changes[-1][0] if changes else 0
            self.version += 1
        if excess := _excess(self._known):
            await self._delete(excess)

    async def write(self, searches: Sequence[Sought]) -> None:
        """Add these searches, or replace them. Their stored sketches are kept."""
        with syncing_later():
            for search in searches:

                def merged(old: Json | None, search: Sought = search) -> Json:
                    return asdict(replace(search, sketches=old["sketches"]) if old else search)

                await self._store.update(_key(search.id), merged, _lifetime(search))
            await self._announce([search.id for search in searches])

    async def add_sketches(self, model: str, sketches: Sequence[tuple[Sought, str]]) -> None:
        """A search that has been forgotten meanwhile stays so."""
        with syncing_later():
            for search, sketch in sketches:

                def sketched(old: Json | None, sketch: str = sketch) -> Json | None:
                    return old and old | {"sketches": old["sketches"] | {model: sketch}}

                await self._store.update(_key(search.id), sketched, _lifetime(search))
            await self._announce([search.id for search, _ in sketches])

    async def forget(self, searches: Sequence[Sought]) -> None:
        for caller in {search.caller for search in searches}:
            await self._store.update(open_searches_key(caller), lambda _: None)
        await self._delete([search.id for search in searches])

    async def _delete(self, ids: Sequence[str]) -> None:
        with syncing_later():
            for id in ids:
                await self._store.update(_key(id), lambda _: None)
                self._known.pop(id, None)
            await self._announce(ids)

    async def _announce(self, ids: Sequence[str]) -> None:
        if ids:
            await self._store.append(_STREAM, ids[-_MOST_CHANGES:])

    async def _read_all(self) -> dict[str, Sought]:
        """In sixteen parts, so that no reply is huge and other work gets its turn."""
        found: dict[str, Sought] = {}
        for digit in "0123456789abcdef":
            records = await self._store.scan(_key(digit))
            found |= {record["id"]: Sought(**record) for record in records.values()}
        return found

    async def _read_again(self, ids: Iterable[str]) -> None:
        for id in ids:
            if record := await self._store.get(_key(id)):
                self._known[id] = Sought(**record)
            else:
                self._known.pop(id, None)


def _excess(searches: Mapping[str, Sought]) -> list[str]:
    """Past the limit, whoever holds most loses their oldest. A fiftieth goes at a time."""
    if len(searches) <= MAX_SEARCHES:
        return []
    held: dict[str, list[str]] = defaultdict(list)
    for search in sorted(searches.values(), key=lambda search: -search.at):
        held[search.caller].append(search.id)
    heaviest = [(-len(ids), caller) for caller, ids in held.items()]
    heapify(heaviest)
    excess = []
    for _ in range(len(searches) - MAX_SEARCHES + MAX_SEARCHES // 50):
        _, caller = heappop(heaviest)
        excess.append(held[caller].pop())
        heappush(heaviest, (-len(held[caller]), caller))
    return excess


def _key(id: str) -> str:
    return f"search:{id}"


def _lifetime(search: Sought) -> float:
    return search.at + KEPT_SECONDS - time.time()
