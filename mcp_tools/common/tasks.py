"""Work that runs beside other work."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Generic, TypeVar

import anyio
import anyio.to_thread
from anyio.abc import TaskGroup

from mcp_tools.errors import StoreError

logger = logging.getLogger(__name__)

T = TypeVar("T")
Work = Callable[..., Awaitable[object]]

QUICK_BYTES = 20_000
"""Work on more data than this belongs in a thread."""
_FIRST_RESTART_SECONDS = 0.5
_LONGEST_RESTART_SECONDS = 60
_FLUSH_SECONDS = 10
FRESH_SECONDS = 2.0
"""For this long after a chore was done, a request does not have it done again."""


@asynccontextmanager
async def task_group() -> AsyncIterator[TaskGroup]:
    """Tasks that are awaited on exit, even if the body fails. Its exception is not wrapped."""
    error = None
    async with anyio.create_task_group() as tasks:
        try:
            yield tasks
        except Exception as raised:
            error = raised
    if error:
        raise error


@asynccontextmanager
async def background() -> AsyncIterator[TaskGroup]:
    """Tasks that are cancelled on exit. The body's own exception is not wrapped in a group."""
    async with task_group() as tasks:
        try:
            yield tasks
        finally:
            tasks.cancel_scope.cancel()


async def in_thread_if(is_heavy: bool, work: Callable[[], T]) -> T:
    """Heavy work would hold up every other call, and light work costs less than a thread does."""
    return await anyio.to_thread.run_sync(work) if is_heavy else work()


class Supervisor:
    """Runs background tasks. One that fails is logged, and ends nothing but itself."""

    def __init__(self, tasks: TaskGroup) -> None:
        self._tasks = tasks

    def start_soon(self, work: Work, *arguments: object) -> None:
        self._tasks.start_soon(_has_succeeded, work, arguments)

    def keep_running(self, work: Work, *arguments: object) -> None:
        """Like `start_soon`, for work that is needed for good: a failure starts it again."""

        async def restarting() -> None:
            pause = _FIRST_RESTART_SECONDS
            while not await _has_succeeded(work, arguments):
                await anyio.sleep(pause)
                pause = min(2 * pause, _LONGEST_RESTART_SECONDS)

        self._tasks.start_soon(restarting)


@asynccontextmanager
async def supervised() -> AsyncIterator[Supervisor]:
    """A supervisor whose tasks are cancelled on exit."""
    async with background() as tasks:
        yield Supervisor(tasks)


async def _has_succeeded(work: Work, arguments: Sequence[object] = ()) -> bool:
    try:
        await work(*arguments)
    except Exception:
        logger.exception("The background task %s failed", getattr(work, "__qualname__", work))
        return False
    return True


class WriteBehind(Generic[T]):
    """Gathers items and writes them in batches, so that no request waits for the store.

    A batch is tried again after a `StoreError`. Past `limit` unwritten items, the oldest are lost.
    `then` is upkeep, which a plain `flush` leaves for later.
    """

    def __init__(
        self,
        write: Callable[[list[T]], Awaitable[None]],
        *,
        delay: float,
        limit: int = 10_000,
        then: Work | None = None,
    ) -> None:
        self._then = then
        self._write = write
        self._delay = delay
        self._unwritten: deque[T] = deque(maxlen=limit)
        self._has_items = anyio.Event()
        self._writing = asyncio.Lock()

    def add(self, item: T) -> None:
        self._unwritten.append(item)
        self._has_items.set()

    async def run(self) -> None:
        while True:
            await self._has_items.wait()
            await anyio.sleep(self._delay)
            self._has_items = anyio.Event()
            await self.catch_up()

    async def catch_up(self) -> None:
        """Flush, and then do the upkeep. It never raises."""
        await self.flush()
        if self._then:
            with anyio.move_on_after(_FLUSH_SECONDS, shield=True):
                await _has_succeeded(self._then)

    async def flush(self, seconds: float = _FLUSH_SECONDS) -> None:
        """Write what has been gathered, now, if the store takes it in time. It never raises."""
        with anyio.move_on_after(seconds, shield=True):
            async with self._writing:
                await _has_succeeded(self._write_batch)

    async def _write_batch(self) -> None:
        batch = list(self._unwritten)
        self._unwritten.clear()
        try:
            if batch:
                await self._write(batch)
        except StoreError as error:
            logger.debug("A batch is not written yet: %s", error)
            self._put_back(batch)
        except anyio.get_cancelled_exc_class():
            self._put_back(batch)
            raise

    def _put_back(self, batch: list[T]) -> None:
        self._unwritten = deque([*batch, *self._unwritten], self._unwritten.maxlen)
        self._has_items.set()


class Chore:
    """Lets a loop sleep until its work is wanted, where it would otherwise poll.

    The loop does its work, and then calls `rest`.

    Args:
        patience: How long requests wait for the work that they have asked for.
    """

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._wanted = anyio.Event()
        self._done = anyio.Event()
        self._fresh_until = math.inf
        self._awaited_until = 0.0

    def ask(self) -> None:
        """Have the work done, as soon as the loop has rested."""
        self._wanted.set()

    async def rest(self, seconds: float = 0) -> None:
        """Sleep for at least this long, and until the work is wanted."""
        self._done.set()
        self._done, self._awaited_until = anyio.Event(), 0
        self._fresh_until = time.monotonic() + max(seconds, FRESH_SECONDS)
        await anyio.sleep(seconds)
        await self._wanted.wait()
        self._wanted, self._fresh_until = anyio.Event(), math.inf

    def hold_requests(self) -> None:
        """Have requests wait until the loop next rests, or their patience runs out."""
        self._fresh_until = math.inf
        self._awaited_until = time.monotonic() + self._patience

    async def catch_up(self) -> None:
        """For a request: have the work done and wait for it, unless it was done a moment ago."""
        if time.monotonic() > self._fresh_until:
            self.hold_requests()
            self.ask()
        if time.monotonic() < self._awaited_until:
            with anyio.move_on_after(self._awaited_until - time.monotonic()):
                await self._done.wait()


class Chores:
    """The chores with which each request to one catalog catches up."""

    def __init__(self) -> None:
        self._chores: list[Chore] = []

    async def run(self, loop: Callable[[Chore], Awaitable[None]], patience: float = 3) -> None:
        """Run a loop, with a chore of its own."""
        chore = Chore(patience)
        self._chores.append(chore)
        try:
            await loop(chore)
        finally:
            self._chores.remove(chore)

    async def catch_up(self) -> None:
        for chore in self._chores.copy():
            await chore.catch_up()


class Slots:
    """A call's places under its concurrency limits. All calls take theirs in the same order."""

    def __init__(self) -> None:
        self._limits: Sequence[asyncio.Semaphore] = ()
        self._held: list[asyncio.Semaphore] = []
        self._borrowers = 0
        self._turn = asyncio.Lock()

    async def take(self, limits: Sequence[asyncio.Semaphore]) -> None:
        self._limits = limits
        for limit in limits[len(self._held) :]:
            await limit.acquire()
            self._held.append(limit)

    def release(self) -> None:
        while self._held:
            self._held.pop().release()

    @asynccontextmanager
    async def lent(self) -> AsyncIterator[None]:
        """A call holds no slot while it waits for nested ones, or it could wait for itself."""
        self._borrowers += 1
        try:
            async with self._turn:
                self.release()
            yield
        finally:
            self._borrowers -= 1
            async with self._turn:
                if not self._borrowers:
                    await self.take(self._limits)


class Activity:
    """Counts the `with` blocks that are under way, so that a shutdown can wait for them."""

    def __init__(self) -> None:
        self._count = 0
        self._last_ended = time.monotonic()
        self._all_ended: anyio.Event | None = None

    def __enter__(self) -> None:
        self._count += 1

    def __exit__(self, *_: object) -> None:
        self._count -= 1
        self._last_ended = time.monotonic()
        if self._all_ended and not self._count:
            self._all_ended.set()
            self._all_ended = None

    @property
    def is_idle(self) -> bool:
        return not self._count

    @property
    def idle_seconds(self) -> float:
        return 0 if self._count else time.monotonic() - self._last_ended

    async def ended(self) -> None:
        while self._count:
            self._all_ended = self._all_ended or anyio.Event()
            await self._all_ended.wait()
