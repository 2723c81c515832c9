"""The calls of a script's earlier runs, in the order in which the script got their answers.

A rerun follows the trail. The writes divide it into stretches, and an answer is replayed only in
its own stretch, since a read made before a write says nothing of the state after it.
"""

from collections import Counter, deque
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from mcp_tools.calls.once import Ending, retry_key
from mcp_tools.scripts.inputs import Answer
from mcp_tools.tool import Json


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
        """A write that failed may be changed or left out."""
        return self.ending != "failed" or self.source is None

    def shown(self) -> Json:
        fields = {"tool": self.tool, "arguments": self.arguments}
        if self.ending == "unknown":
            return fields | {"executed": "unknown", "key": retry_key(self.attempt)}
        return fields | {"executed": "yes"} | ({"failed": True} if self.ending == "failed" else {})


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

    def writes(self) -> list[Write]:
        """Those that a rerun must come to."""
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
        """A new write to their source has come before them, so they must be made again."""
        for entry in list(self._entries):
            if isinstance(entry.outcome, Answer) and source and entry.outcome.read_from == source:
                self.take(entry.id)

    def take(self, id: str) -> Entry | None:
        """Remove an entry. With a write goes what the script has skipped of its stretch."""
        place = next((n for n, entry in enumerate(self._entries) if entry.id == id), None)
        if place is None:
            return None
        taken = self._entries[place]
        for n in reversed(range(0 if taken.ends_a_stretch else place, place + 1)):
            self._digests[self._entries[n].digest] -= 1
            del self._entries[n]
        return taken
