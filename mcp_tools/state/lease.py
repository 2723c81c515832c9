"""A lease tells other processes that work is still going on. If its owner dies, it lapses."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import anyio

from mcp_tools.errors import StoreError

LEASE_SECONDS = 5.0
POLL_SECONDS = 0.05
"""How often one who waits on another process looks again."""


def new_lease() -> float:
    return time.time() + LEASE_SECONDS


def has_lapsed(lease: float) -> bool:
    return lease <= time.time()


@asynccontextmanager
async def renewing(renew: Callable[[], Awaitable[object]]) -> AsyncIterator[None]:
    """Most work ends before the first renewal, so until then there is a timer and no task."""
    loop = asyncio.get_running_loop()
    has_ended = asyncio.Event()
    renewers: list[asyncio.Task[None]] = []

    async def keep_renewing() -> None:
        while not has_ended.is_set():
            with suppress(StoreError):
                await renew()
            with anyio.move_on_after(LEASE_SECONDS / 5):
                await has_ended.wait()

    timer = loop.call_later(
        LEASE_SECONDS / 5, lambda: renewers.append(loop.create_task(keep_renewing()))
    )
    try:
        yield
    finally:
        timer.cancel()
        has_ended.set()
        if renewers:
            with anyio.CancelScope(shield=True):
                await asyncio.wait(renewers, timeout=LEASE_SECONDS)
