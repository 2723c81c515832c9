"""A passing failure is tried again, where a repeat is safe."""

import random

import anyio
from mcp.types import CallToolResult

from mcp_tools.call import Call
from mcp_tools.calls.stage import Proceed
from mcp_tools.errors import Code, ToolError
from mcp_tools.tool import Risk
from toolindex.backoff import back_off

_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 15.0
"""A longer Retry-After is the model's to decide on."""


async def retry(call: Call, proceed: Proceed) -> CallToolResult:
    retries = call.snapshot.config.limits.retries
    attempt, may_have_run = 0, False
    while True:
        try:
            return await proceed(call)
        except ToolError as error:
            if may_have_run and error.executed == "no":
                error.executed = "unknown"
            call.sent = may_have_run = error.executed != "no"
            pause = _pause(error, attempt)
            if attempt == retries or not _is_safe(call, error) or not _has_time(pause):
                raise
        attempt += 1
        await anyio.sleep(pause)


def _is_safe(call: Call, error: ToolError) -> bool:
    passing = error.retryable and error.code in (Code.SOURCE_UNAVAILABLE, Code.RATE_LIMITED)
    # Nested calls have had their own attempts, which another round would multiply.
    return (
        passing and not call.has_nested and (error.executed == "no" or call.tool.risk is Risk.READ)
    )


def _pause(error: ToolError, attempt: int) -> float:
    pause = back_off(attempt + 1, _FIRST_PAUSE, _LONGEST_PAUSE) * random.uniform(1, 1.5)
    asked = error.details.get("retry_after")
    return max(pause, asked) if isinstance(asked, int | float) else pause


def _has_time(pause: float) -> bool:
    return pause < min(_LONGEST_PAUSE, anyio.current_effective_deadline() - anyio.current_time())
