"""A source that keeps failing in transit, or hanging, is left alone for a while."""

import math
import time

import anyio
from mcp.types import CallToolResult

from mcp_tools.call import Call
from mcp_tools.calls.stage import Proceed
from mcp_tools.catalog.mount import Circuit
from mcp_tools.errors import Code, ToolError, passing_failure
from mcp_tools.secrets import Secrets

FAILURES_TO_OPEN = 5
_REFUSED_BY_US = (Code.PERMISSION_DENIED, Code.TOOL_CHANGED, Code.TOOL_NOT_FOUND)
"""Before a call is sent, these say nothing of its source."""
_CLOCK_RESOLUTION = time.get_clock_info("monotonic").resolution
"""A timer may fire this much early."""


async def breaker(call: Call, proceed: Proceed) -> CallToolResult:
    circuit = call.mount.circuit_of(call.caller)
    if circuit.failures >= FAILURES_TO_OPEN:
        _admit_one_probe(call, circuit)
    failures_before = circuit.failures
    try:
        result = await proceed(call)
    except ToolError as error:
        if error.code == Code.SOURCE_UNAVAILABLE and error.executed != "yes":
            _count_failure(call, circuit, failures_before, error)
        elif call.sent or error.code not in _REFUSED_BY_US:
            _count_answer(call, circuit)
        raise
    except anyio.get_cancelled_exc_class():
        has_timed_out = anyio.current_time() >= call.deadline - _CLOCK_RESOLUTION
        if has_timed_out and not call.lacks_an_answer:
            hung = passing_failure(f"Calls to {call.tool.pack} keep timing out.")
            _count_failure(call, circuit, failures_before, hung)
        raise
    _count_answer(call, circuit)
    return result


def _count_answer(call: Call, circuit: Circuit) -> None:
    circuit.failures = 0
    call.mount.health.note_answer()


def _count_failure(call: Call, circuit: Circuit, failures_before: int, cause: ToolError) -> None:
    if call.has_nested:
        return  # A nested call's failure is its own source's.
    cause = Secrets(call.own_secrets).mask_error(call.credentials.mask_error(cause))
    call.mount.note_failed_call(cause.but(executed="no"))
    # One crash under ten calls is one failure.
    if circuit.failures == failures_before:
        circuit.failures += 1
        _pause(call, circuit)


def _admit_one_probe(call: Call, circuit: Circuit) -> None:
    if (wait := math.ceil(circuit.open_until - anyio.current_time())) > 0:
        raise ToolError(
            Code.CIRCUIT_OPEN,
            f"{call.tool.pack} failed {circuit.failures} times in a row, so its calls are paused.",
            next=f"Try again in {wait} s, or tell the user that it is down.",
            retryable=True,
            details={"retry_after": wait},
        )
    _pause(call, circuit)


def _pause(call: Call, circuit: Circuit) -> None:
    circuit.open_until = anyio.current_time() + call.snapshot.config.limits.breaker_pause
