"""A source that keeps failing in transit, or hanging, is left alone for a while."""

import math
import time
from collections import defaultdict
from dataclasses import dataclass

import anyio
from mcp.types import CallToolResult

from mcp_tools.call import Call
from mcp_tools.calls.stage import Proceed
from mcp_tools.errors import Code, ToolError

FAILURES_TO_OPEN = 5
_CLOCK_RESOLUTION = time.get_clock_info("monotonic").resolution
"""A timer may fire this much early."""


@dataclass
class _Circuit:
    failures: int = 0
    open_until: float = 0


class Breaker:
    def __init__(self, pause: float) -> None:
        self._pause = pause
        self._circuits: defaultdict[str, _Circuit] = defaultdict(_Circuit)

    async def __call__(self, call: Call, proceed: Proceed) -> CallToolResult:
        circuit = self._circuits[call.tool.pack]
        if circuit.failures >= FAILURES_TO_OPEN:
            self._admit_one_probe(circuit, call.tool.pack)
        failures_before = circuit.failures
        try:
            result = await proceed(call)
        except ToolError as error:
            if error.code == Code.SOURCE_UNAVAILABLE and error.executed != "yes":
                self._count(call, circuit, failures_before)
            else:
                circuit.failures = 0
            raise
        except anyio.get_cancelled_exc_class():
            if anyio.current_time() >= call.deadline - _CLOCK_RESOLUTION:
                self._count(call, circuit, failures_before)
            raise
        circuit.failures = 0
        return result

    def _count(self, call: Call, circuit: _Circuit, failures_before: int) -> None:
        # One crash under ten calls is one failure, and a nested call's failure is its own source's.
        if circuit.failures == failures_before and not call.has_nested:
            circuit.failures += 1
            circuit.open_until = anyio.current_time() + self._pause

    def _admit_one_probe(self, circuit: _Circuit, pack: str) -> None:
        if (wait := circuit.open_until - anyio.current_time()) > 0:
            raise ToolError(
                Code.CIRCUIT_OPEN,
                f"{pack} failed {circuit.failures} times in a row, so calls to it are paused.",
                next=f"Try again in {math.ceil(wait)} s, or tell the user that it is down.",
                retryable=True,
                details={"retry_after": math.ceil(wait)},
            )
        circuit.open_until = anyio.current_time() + self._pause
