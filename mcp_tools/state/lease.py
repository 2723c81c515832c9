"""A lease tells other processes that work is still going on. If its owner dies, it lapses."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import anyio

from mcp_tools.common.tasks import background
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
    async def keep_renewing() -> None:
        while True:
            await anyio.sleep(LEASE_SECONDS / 5)
            with suppress(StoreError):
                await renew()

    async with background() as tasks:
        tasks.start_soon(keep_renewing)
        yield
