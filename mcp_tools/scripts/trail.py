"""What a script was given, in order: as a run gathers it, and as a rerun gets it again.

A rerun follows the trail. The writes divide it into stretches, and an answer is replayed only in
its own stretch, since a read made before a write says nothing of the state after it.
"""

from collections import Counter, deque
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mcp.types import CallToolResult

from mcp_tools.calls.once import Ending, retry_key
from mcp_tools.common.exact_json import dump, loads
from mcp_tools.errors import ToolError
from mcp_tools.replies import MAX_RESULT_BYTES, dump_result, load_result
from mcp_tools.results.blocks import weight
from mcp_tools.tool import Json

INLINE_BYTES = 32_000
"""More than this is stored as a blob."""


class Answer(NamedTuple):
    """What a call gave."""

    outcome: CallToolResult | ToolError
    headers: dict[str, str]
    read_from: str | None = None
    """In the journal, the source of a read."""


class _Given(NamedTuple):
    id: str
    answer: Answer | None = None
    """None if it is stored elsewhere, or was too much to keep."""
    size: int = 0


@dataclass(frozen=True)
class Batch:
    """The inputs that are stored with one write."""

    items: list[_Given | float]

    @property
    def clock(self) -> list[float]:
        return [item for item in self.items if isinstance(item, float)]

    @property
    def ids(self) -> list[str]:
        return [given.id for given in self._given]

    @property
    def size(self) -> int:
        return sum(given.size for given in self._given)

    @property
    def is_whole(self) -> bool:
        return all(given.answer or not given.size for given in self._given)

    def dump_answers(self) -> str:
        return dump({id: _stored(answer) for id, answer, _ in self._given if answer})

    @property
    def _given(self) -> list[_Given]:
        return [item for item in self.items if isinstance(item, _Given)]


class Inputs:
    """Keeps inputs in order, until they have been stored."""

    def __init__(self) -> None:
        self._unstored: list[_Given | float] = []
        self._unstored_size = 0
        self.stored = 0

    @property
    def count(self) -> int:
        return self.stored + len(self._unstored)

    def add_reading(self, now: float) -> None:
        self._unstored.append(now)

    def add_recorded(self, id: str) -> None:
        """Add an answer that is stored already: a write's, or one that was replayed."""
        self._unstored.append(_Given(id))

    def add_answer(self, id: str, answer: Answer) -> None:
        outcome = answer.outcome
        size = weight(outcome, INLINE_BYTES) if isinstance(outcome, CallToolResult) else 0
        self._unstored_size += size
        has_room = self._unstored_size <= MAX_RESULT_BYTES
        self._unstored.append(_Given(id, answer if has_room else None, size))

    def unstored_among_first(self, count: int) -> Batch:
        return Batch(self._unstored[: max(count - self.stored, 0)])

    def mark_stored(self, batch: Batch) -> None:
        del self._unstored[: len(batch.items)]
        self._unstored_size -= batch.size
        self.stored += len(batch.items)


def load_answers(data: str | bytes) -> dict[str, Answer]:
    return {id: _restored(stored) for id, stored in loads(data).items()}


def _stored(answer: Answer) -> Json:
    outcome = answer.outcome
    fields = {"headers": answer.headers, "read_from": answer.read_from}
    if isinstance(outcome, ToolError):
        return fields | {"error": {"code": outcome.code, "message": outcome.message}}
    return fields | {"result": dump_result(outcome)}


def _restored(stored: Json) -> Answer:
    outcome = ToolError(**stored["error"]) if "error" in stored else load_result(stored["result"])
    return Answer(outcome, stored.get("headers", {}), stored.get("read_from"))


@dataclass
class Write:
    tool: str
    source: str | None
    """None in a journal of 0.2.0. Its sandbox drew other random numbers, so the same write may
    now look like another. Nothing new is therefore sent before all such writes are replayed."""
    arguments: str
    """In short, and without secrets."""
    key: str
    ending: Ending | None = None
    """None if it has not run."""
    attempt: str = ""

    @property
    def must_be_replayed(self) -> bool:
        """Whether a rerun must repeat it. One that failed may be changed or left out."""
        return self.ending != "failed" or self.source is None

    def shown(self) -> Json:
        fields = {"tool": self.tool, "arguments": self.arguments}
        if self.ending == "unknown":
            return fields | {"executed": "unknown", "key": retry_key(self.attempt)}
        if self.ending == "failed":
            return fields | {"executed": "yes", "failed": True}
        return fields | {"executed": "yes"}


class Entry(NamedTuple):
    id: str
    """The call's digest, a dot, and a number that tells equal calls apart."""
    outcome: Answer | Write
    """A write that was sent has its answer under its own idempotency key."""

    @property
    def digest(self) -> str:
        return self.id.partition(".")[0]

    @property
    def ends_a_stretch(self) -> bool:
        return isinstance(self.outcome, Write) and self.outcome.must_be_replayed


class Trail:
    """What is left to replay."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self._entries = deque(entries)
        self._digests = Counter(entry.digest for entry in self._entries)

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._entries)

    def has(self, digest: str) -> bool:
        return self._digests[digest] > 0

    def first_of(self, digests: Sequence[str]) -> str:
        """The one that comes first on the trail. If none is on it, the first that is given."""
        if not any(map(self.has, digests[1:])):
            return digests[0]
        return next(entry.digest for entry in self._entries if entry.digest in digests)

    def writes(self) -> list[Write]:
        """The writes that a rerun must still replay."""
        found = (entry.outcome for entry in self._entries if entry.ends_a_stretch)
        return [write for write in found if isinstance(write, Write)]

    def next_among(self, digests: Container[str], *, may_skip: bool) -> Entry | None:
        """The first entry, if it is among these. Skipping goes no further than the next write."""
        for entry in self._entries:
            if entry.digest in digests:
                return entry
            if entry.ends_a_stretch or not may_skip:
                break
        return None

    def drop_reads_from(self, source: str | None) -> None:
        """Drop a source's reads. A new write to it has come first, so they must be made again."""
        for entry in list(self._entries):
            if isinstance(entry.outcome, Answer) and source and entry.outcome.read_from == source:
                self.take(entry.id)

    def take(self, id: str) -> Entry | None:
        """Remove an entry. Taking a write also removes the skipped entries before it."""
        place = next((n for n, entry in enumerate(self._entries) if entry.id == id), None)
        if place is None:
            return None
        taken = self._entries[place]
        for n in reversed(range(0 if taken.ends_a_stretch else place, place + 1)):
            self._digests[self._entries[n].digest] -= 1
            del self._entries[n]
        return taken
