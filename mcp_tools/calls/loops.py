"""A model that repeats a failure is stopped. One that polls is not."""

import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from cachetools import TTLCache

from mcp_tools.call import Request
from mcp_tools.common.text import digest, shorten
from mcp_tools.errors import Code, ToolError
from mcp_tools.tool import Risk

REPEATS_ALLOWED = 3
MEMORY_SECONDS = 60
_LONGEST_POLL_PAUSE = 30

# Time, a person or another call resolves these, and then the same call is the right one.
_WORTH_REPEATING = {
    Code.RATE_LIMITED,
    Code.SOURCE_UNAVAILABLE,
    Code.CONFIRMATION_REQUIRED,
    Code.AUTH_REQUIRED,
    Code.TOOL_CHANGED,
    Code.OUTCOME_UNKNOWN,
    Code.UNVERIFIED_ID,
}

_STAMP = re.compile(r"(?=[\w:.+-]*\d)[\w:.+-]{10,}")
"""A time or a request's id, which a service may put in each of its otherwise equal errors."""


@dataclass
class _Streak:
    code: str
    message: str
    count: int = 0
    resumes_at: float = 0


class Loops:
    def __init__(self) -> None:
        self._callers: TTLCache[str, TTLCache[str, _Streak]] = TTLCache(10_000, MEMORY_SECONDS)

    @contextmanager
    def watching(self, request: Request, generation: int) -> Iterator[None]:
        """Refuse a request that keeps failing, and count how this one ends."""
        if request.parent:
            yield
            return
        streaks = self._callers.get(request.caller.id)
        key = _key(request, generation) if streaks else ""  # Most calls never need it.
        streak = streaks.get(key) if streaks else None
        if streak and streak.resumes_at > time.monotonic():
            raise _loop(streak)
        try:
            yield
        except ToolError as error:
            if not _is_worth_repeating(error):
                self._note(request, key or _key(request, generation), error)
            raise
        if request.risk is not Risk.READ:
            self._callers.pop(request.caller.id, None)  # The world has changed.
        elif streaks:
            streaks.pop(key, None)

    def _note(self, request: Request, key: str, error: ToolError) -> None:
        streaks = self._callers.get(request.caller.id) or TTLCache(100, MEMORY_SECONDS)
        self._callers[request.caller.id] = streaks
        message = _STAMP.sub("…", shorten(error.message, 300))
        streak = streaks.get(key)
        if streak is None or (streak.code, streak.message) != (error.code, message):
            streak = _Streak(error.code, message)
        streak.count += 1
        if streak.count >= REPEATS_ALLOWED:
            streak.resumes_at = time.monotonic() + _pause(request, streak)
        streaks[key] = streak


def _is_worth_repeating(error: ToolError) -> bool:
    return error.code in _WORTH_REPEATING or (error.retryable and error.code != Code.TIMEOUT)


def _pause(request: Request, streak: _Streak) -> float:
    """A read that its source refused may be a poll for a job, so it is only slowed down."""
    may_be_a_poll = request.attempt.reached_source and request.risk is Risk.READ
    if not may_be_a_poll or streak.code == Code.INVALID_ARGUMENTS:
        return MEMORY_SECONDS
    return min(_LONGEST_POLL_PAUSE, streak.count - 1)


def _key(request: Request, generation: int) -> str:
    """After a change of config or of role, the same call may well work."""
    asked = (
        request.name,
        request.given,
        request.max_risk,
        request.misplaced,
        request.idempotency_key,
    )
    return digest(asked, request.caller.role, generation)


def _loop(streak: _Streak) -> ToolError:
    wait = math.ceil(streak.resumes_at - time.monotonic())
    return ToolError(
        Code.LOOP_DETECTED,
        f"This exact call has failed {streak.count} times with {streak.code}: {streak.message}",
        next="Change the arguments, use another tool, or tell the user what is failing. "
        f"If you are waiting for something to finish, call again in {wait} s.",
        details={"cause": streak.code, "retry_after": wait},
    )
