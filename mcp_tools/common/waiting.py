"""A call's time. Neither a wait for a person nor the machine's sleep counts against it."""

import asyncio
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import Context
from weakref import WeakKeyDictionary

import anyio

_TICK_SECONDS = 1
_SLEEP_SECONDS = 4
"""A tick that is this late means that the machine slept, or that the process was stopped."""
_WAKING_SECONDS = 3

_sleep_listeners = WeakKeyDictionary[asyncio.AbstractEventLoop, set[Callable[[float], None]]]()
_woke_at = -math.inf
_wall_clock_lead = time.time() - time.monotonic()


class Waiting:
    """Enter it around each wait. Waits that overlap count once, and count for `outer` too."""

    def __init__(self, outer: "Waiting | None" = None) -> None:
        self.outlasts_request = False
        """Set where a question replaces the reply. The request with the answer is then the call."""
        self.on_change: Callable[[], None] = _do_nothing
        """Called as a wait begins or ends."""
        self.until = math.inf
        """When the call's deadline ends the wait, on the event loop's clock."""
        self._outer = outer
        self._open = 0
        self._since = 0.0
        self._ended_seconds = 0.0

    @property
    def is_under_way(self) -> bool:
        return self._open > 0

    @property
    def seconds(self) -> float:
        return self._ended_seconds + (time.perf_counter() - self._since if self._open else 0)

    def __enter__(self) -> None:
        if not self._open:
            self._since = time.perf_counter()
        self._open += 1
        self.on_change()
        if self._outer:
            self._outer.__enter__()

    def __exit__(self, *_: object) -> None:
        if self._open == 1:
            self._ended_seconds = self.seconds
        self._open -= 1
        self.on_change()
        if self._outer:
            self._outer.__exit__()


class Deadline:
    """A number of seconds for all the steps of some work together."""

    def __init__(self, seconds: float, waiting: Waiting | None = None) -> None:
        self.seconds = seconds
        self._waiting = waiting or Waiting()
        self._start = anyio.current_time() - self._waiting.seconds
        self._most_waiting = math.inf

    @property
    def at(self) -> float:
        """On the event loop's clock. It moves while a person is being asked."""
        waited = math.inf if self._waiting.is_under_way else self._waiting.seconds
        return self._start + self.seconds + min(waited, self._most_waiting)

    @property
    def lacks_an_answer(self) -> bool:
        """Whether it is a person, and not the work, that has used up the time."""
        return self._waiting.is_under_way or self._waiting.seconds >= self._most_waiting

    def limit_waiting(self, seconds: float) -> None:
        """From now on, leave out no more than this much of a person's time."""
        self._most_waiting = self._waiting.seconds + seconds

    def allow(self, seconds: float) -> None:
        self.seconds = seconds
        self._waiting.on_change()

    @contextmanager
    def scope(self) -> Iterator[anyio.CancelScope]:
        """One step, which is cancelled at the deadline."""

        def follow() -> None:
            scope.deadline = self._waiting.until = self.at

        def leave_out(slept: float) -> None:
            # A step may begin after a sleep, and before the tick that notices the sleep.
            self._start += min(slept, time.monotonic() - began)
            follow()

        listeners, began = _watch_for_sleep(), time.monotonic()
        with anyio.CancelScope(deadline=self.at) as scope:
            listeners.add(leave_out)
            self._waiting.on_change = follow
            try:
                yield scope
            finally:
                listeners.remove(leave_out)
                self._waiting.on_change = _do_nothing


def _do_nothing() -> None:
    pass


def _watch_for_sleep() -> set[Callable[[float], None]]:
    """The functions that are told how long this event loop has slept. It ticks while it has any."""
    loop = asyncio.get_running_loop()
    if loop not in _sleep_listeners:
        _sleep_listeners[loop] = set()
        _tick_soon(loop)
    return _sleep_listeners[loop]


def _tick_soon(loop: asyncio.AbstractEventLoop) -> None:
    due = loop.time() + _TICK_SECONDS
    loop.call_at(due, _tick, loop, due, context=Context())  # It outlives the call that began it.


def _tick(loop: asyncio.AbstractEventLoop, due: float) -> None:
    late = loop.time() - due
    if late > _SLEEP_SECONDS:
        _note_waking()
        for tell in _sleep_listeners[loop]:
            tell(late)
    if _sleep_listeners[loop]:
        _tick_soon(loop)
    else:
        del _sleep_listeners[loop]


def has_just_woken() -> bool:
    """Whether the machine has slept until a moment ago, so that no process has caught up yet.

    On Linux and macOS the monotonic clock stops in sleep, and the wall clock gains on it.
    """
    global _wall_clock_lead
    lead = time.time() - time.monotonic()
    if lead > _wall_clock_lead + _SLEEP_SECONDS:
        _note_waking()
    _wall_clock_lead = lead
    return time.monotonic() < _woke_at + _WAKING_SECONDS


def _note_waking() -> None:
    global _woke_at
    _woke_at = time.monotonic()
