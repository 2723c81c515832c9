"""What a script has been given and a write may rest on: answers, and readings of the clock."""

from dataclasses import dataclass
from typing import NamedTuple

from mcp.types import CallToolResult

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
        """For an answer that is stored already: a write's, or one that was replayed."""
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
