"""A record that a store forgets is a write that may run twice, or a revoked token that returns."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from mcp_tools.errors import StoreError
from mcp_tools.state.store import Store

logger = logging.getLogger(__name__)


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
    """For a server's start. A store that is down may come up later, and is checked then."""
    try:
        flaws = await flaws_of(store)
    except StoreError:
        return
    refuse_fatal(flaws)
    for flaw in flaws:
        logger.warning("%s", flaw)
