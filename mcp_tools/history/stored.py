"""The log's entries in a stream, and their rows in records beside it.

Each full thousand of entry numbers has its rows in one record, a part. The contents record says
how many rows each part has. A part only ever shrinks, so that count tells a process whether its
copy is current. Entries after the last part are read from the stream.
"""

import logging
import sys
from collections.abc import Sequence
from itertools import chain, groupby, starmap

import anyio
import anyio.lowlevel
import anyio.to_thread

from mcp_tools.errors import StoreError
from mcp_tools.history.rows import Row, packed, surplus, unpacked
from mcp_tools.state.store import MAX_STREAM_ENTRIES, Prunable, Store, syncing_later
from mcp_tools.tool import Json

logger = logging.getLogger(__name__)

STREAM = "calls"
PART_SIZE = 1_000
_CONTENTS = "log:contents"
_NO_CONTENTS: Json = {"through": 0, "sizes": {}}


class History:
    """Methods raise `StoreError`. On a store that is not `Prunable`, the oldest entries leave."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._prunable = store if isinstance(store, Prunable) else None
        self._parts: dict[str, list[Row]] = {}
        self._recent: list[Row] = []
        self._indexed_through = 0
        self._has_filled_a_part = False
        self._reading = anyio.Lock()

    async def add(self, entries: Sequence[Json]) -> None:
        if not self._prunable:
            await self._store.append(STREAM, entries)
            return
        last = await self._prunable.extend(STREAM, entries)
        self._has_filled_a_part |= last % PART_SIZE < len(entries)
        # Entries that follow straight on from the known ones need not be read back.
        if last - len(entries) == self._last and not self._reading.locked():
            self._recent += list(starmap(Row.of, enumerate(entries, self._last + 1)))

    async def tidy(self) -> None:
        """Index and prune, if this process wrote the entry that made it due."""
        if self._has_filled_a_part:
            await self._refresh()
            self._has_filled_a_part = False

    async def rows(self) -> list[Row]:
        """Every row, oldest first. Reads only what has changed since the last time."""
        await self._refresh()
        return [*chain.from_iterable(self._parts.values()), *self._recent]

    async def latest(self, count: int) -> list[Json]:
        return [entry for _, entry in await self._store.read(STREAM, last=count)]

    async def entries(self, numbers: Sequence[int]) -> dict[int, Json]:
        """The whole entries, by number. One that has left meanwhile is missing."""
        if not numbers:
            return {}
        if self._prunable:
            return await self._prunable.pick(STREAM, numbers)
        return dict(await self._store.read(STREAM, after=min(numbers) - 1, last=MAX_STREAM_ENTRIES))

    @property
    def _last(self) -> int:
        return self._recent[-1].number if self._recent else self._indexed_through

    @property
    def _full_through(self) -> int:
        return self._last - self._last % PART_SIZE

    async def _refresh(self) -> None:
        async with self._reading:
            await self._forget_if_replaced()
            await self._catch_up()
            if self._prunable and self._full_through > self._indexed_through:
                try:
                    with syncing_later():
                        await self._index_and_prune(self._prunable)
                except StoreError as error:  # A store that is full can still be read.
                    logger.debug("The call log is not indexed yet: %s", error)

    async def _forget_if_replaced(self) -> None:
        """A store that was emptied or restored gives the same numbers to other entries."""
        for row in (self._recent or next(reversed(self._parts.values()), []))[-1:]:
            entry = (await self.entries([row.number])).get(row.number)
            if not entry or Row.of(row.number, entry) != row:
                self._parts, self._recent = {}, []

    async def _catch_up(self) -> None:
        contents = await self._store.get(_CONTENTS) or _NO_CONTENTS
        parts = {}
        for name in sorted(contents["sizes"], key=int):
            if len(self._parts.get(name, ())) == contents["sizes"][name]:
                parts[name] = self._parts[name]
            elif stored := await self._store.get(_key(name)):
                parts[name] = unpacked(stored)
        self._adopt(parts, contents["through"])
        most = sys.maxsize if self._prunable else MAX_STREAM_ENTRIES
        new = await self._store.read(STREAM, after=self._last, last=most)
        self._recent += (Row.of(number, entry) for number, entry in new)
        if not self._prunable:
            del self._recent[:-MAX_STREAM_ENTRIES]

    async def _index_and_prune(self, stream: Prunable) -> None:
        """The contents are written last, so whoever reads next finishes work that was cut short."""
        through = self._full_through
        full = (row for row in self._recent if row.number <= through)
        new = {name: list(part) for name, part in groupby(full, lambda row: _part_of(row.number))}
        parts = self._parts | new
        indexed = list(chain.from_iterable(parts.values()))
        leaving = set(await anyio.to_thread.run_sync(surplus, indexed, MAX_STREAM_ENTRIES))
        await stream.remove(STREAM, sorted(leaving))
        for name in new.keys() | set(map(_part_of, leaving)):
            parts[name] = [row for row in parts[name] if row.number not in leaving]
            await self._write_part(name, parts[name])
            await anyio.lowlevel.checkpoint()  # A store may write without giving way.
        parts = {name: part for name, part in parts.items() if part}
        await self._write_contents(through, {name: len(part) for name, part in parts.items()})
        self._adopt(parts, through)

    async def _write_contents(self, through: int, sizes: dict[str, int]) -> None:
        """Of two processes, the one that got further wins. Parts that only the other has go."""
        listed = set(sizes)

        def furthest(old: Json | None) -> Json:
            listed.update(old["sizes"] if old else ())
            return (
                old if old and old["through"] >= through else {"through": through, "sizes": sizes}
            )

        contents = await self._store.update(_CONTENTS, furthest)
        for name in listed - contents["sizes"].keys():
            await self._write_part(name, [])

    async def _write_part(self, name: str, rows: list[Row]) -> None:
        def shrunk(old: Json | None) -> Json | None:
            """Another process may have pruned it further, or deleted it."""
            is_ahead = len(old["numbers"]) <= len(rows) if old else name in self._parts
            return old if is_ahead else packed(rows) if rows else None

        await self._store.update(_key(name), shrunk)

    def _adopt(self, parts: dict[str, list[Row]], through: int) -> None:
        self._parts, self._indexed_through = parts, through
        self._recent = [row for row in self._recent if row.number > through]


def _part_of(number: int) -> str:
    return str((number - 1) // PART_SIZE)


def _key(part: str) -> str:
    return f"log:part:{part}"
