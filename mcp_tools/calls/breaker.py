"""A source that keeps failing in transit, or hanging, is left alone for a while."""

import math
import time

import anyio
from mcp.types import CallToolResult

from mcp_tools.call import Call
from mcp_tools.calls.stage import Proceed
from mcp_tools.errors import Code, ToolError

FAILURES_TO_OPEN = 5
_CLOCK_RESOLUTION = time.get_clock_info("monotonic").resolution
"""A timer may fire this much early."""


async def breaker(call: Call, proceed: Proceed) -> CallToolResult:
    circuit = call.mount.circuit
    if circuit.failures >= FAILURES_TO_OPEN:
        _admit_one_probe(call)
    failures_before = circuit.failures
    try:
        result = await proceed(call)
    except ToolError as error:
        if error.code == Code.SOURCE_UNAVAILABLE and error.executed != "yes":
            _count_failure(call, failures_before)
        else:
            circuit.failures = 0
        raise
    except anyio.get_cancelled_exc_class():
        if anyio.current_time() >= call.deadline - _CLOCK_RESOLUTION:
            _count_failure(call, failures_before)
        raise
    circuit.failures = 0
    return result


def _count_failure(call: Call, failures_before: int) -> None:
    # One crash under ten calls is one failure, and a nested call's failure is its own source's.
    if call.mount.circuit.failures == failures_before and not call.has_nested:
        call.mount.circuit.failures += 1
        _pause(call)


def _admit_one_probe(call: Call) -> None:
    circuit = call.mount.circuit
    if (wait := math.ceil(circuit.open_until - anyio.current_time())) > 0:
        raise ToolError(
            Code.CIRCUIT_OPEN,
            f"{call.tool.pack} failed {circuit.failures} times in a row, so its calls are paused.",
            next=f"Try again in {wait} s, or tell the user that it is down.",
            retryable=True,
            details={"retry_after": wait},
        )
    _pause(call)


def _pause(call: Call) -> None:
    call.mount.circuit.open_until = anyio.current_time() + call.snapshot.config.limits.breaker_pause
