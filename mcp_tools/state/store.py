"""The protocol of a store of shared state, and the check that a store is set up to be durable.

If a store forgets a record, a write may run twice, or a revoked token may work again.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from mcp_tools.errors import StoreError

Change = Callable[[Any], Any]

MAX_BLOB_BYTES = 512 * 2**20
MAX_STREAM_ENTRIES = 50_000

may_sync_later: ContextVar[bool] = ContextVar("may_sync_later", default=False)

logger = logging.getLogger(__name__)


@contextmanager
def syncing_later() -> Iterator[None]:
    """Writes in here outlive a kill, but need not outlive a power cut in the next moment."""
    token = may_sync_later.set(True)
    try:
        yield
    finally:
        may_sync_later.reset(token)


class Store(Protocol):
    """Shared, durable state. Every method is atomic, and raises `StoreError` when it fails.

    Values and entries are JSON values. A `ttl` is in seconds.
    """

    async def get(self, key: str) -> Any:
        """The value, or None."""

    async def update(self, key: str, change: Change, ttl: float | None = None) -> Any:
        """Replace the value by `change(value)`, and return the new one. None means no value.

        `change` may be called more than once. If it raises, or returns an equal value, nothing
        is written and the old expiry stands.
        """

    async def scan(self, prefix: str) -> dict[str, Any]:
        """Every value whose key starts with `prefix`. Not for hot paths."""

    async def put_blob(self, key: str, data: bytes, ttl: float, owner: str = "") -> None:
        """Keep a large value. Past a shared size cap, whoever stores most loses their oldest."""

    async def get_blob(self, key: str) -> bytes | None: ...

    async def append(self, stream: str, entries: Sequence[Any]) -> None:
        """Add to a stream, which keeps its last `MAX_STREAM_ENTRIES`."""

    async def read(self, stream: str, *, after: int = 0, last: int) -> list[tuple[int, Any]]:
        """The last entries numbered above `after`, oldest first, each with its number."""

    async def extend(self, stream: str, entries: Sequence[Any]) -> int:
        """Add at least one entry and drop none. Returns the last one's number; the first is 1."""

    async def pick(self, stream: str, numbers: Sequence[int]) -> dict[int, Any]:
        """The entries with these numbers, of those that are still there."""

    async def remove(self, stream: str, numbers: Sequence[int]) -> None:
        """Drop these entries. The newest must stay, since numbering goes on from it."""

    async def aclose(self) -> None: ...


@dataclass(frozen=True)
class Flaw:
    """Something in how a store is set up, and what to do about it."""

    cause: str
    mend: str
    is_fatal: bool = False

    def __str__(self) -> str:
        return f"{self.cause} {self.mend}"


@runtime_checkable
class Inspectable(Protocol):
    """A store that someone else sets up, and that can tell what is wrong with its settings."""

    async def flaws(self) -> list[Flaw]: ...


async def flaws_of(store: Store) -> list[Flaw]:
    """Raises `StoreError` if the store cannot be reached."""
    return await store.flaws() if isinstance(store, Inspectable) else []


def refuse_fatal(flaws: Iterable[Flaw]) -> None:
    if fatal := [str(flaw) for flaw in flaws if flaw.is_fatal]:
        raise StoreError(" ".join(fatal))


async def require_durable(store: Store) -> None:
    """Refuse a store with a fatal flaw, and warn of others. One that is down is checked later."""
    try:
        flaws = await flaws_of(store)
    except StoreError:
        return
    refuse_fatal(flaws)
    for flaw in flaws:
        logger.warning("%s", flaw)
