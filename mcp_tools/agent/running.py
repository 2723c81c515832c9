"""Runs one turn's calls through the gateway. Each gets a result, even if it is not run."""

import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from itertools import groupby

import anyio
from mcp.types import CallToolResult

from mcp_tools.agent.formats.base import Vendor
from mcp_tools.agent.strict import adds_nulls, without_added_nulls
from mcp_tools.agent.turn import Answer, CallStep, Stop, ToolCall, Turn
from mcp_tools.call import Call, Unattended
from mcp_tools.common.exact_json import loads
from mcp_tools.errors import Code, ToolError
from mcp_tools.gateway import Gateway
from mcp_tools.meta.definitions import SCHEMAS
from mcp_tools.meta.run import CALL_TOOLS, run_meta_tool
from mcp_tools.replies import failure
from mcp_tools.tool import META_TOOL_NAMES, Caller, Json, Risk

Confirm = Callable[[str], Awaitable[bool | None]]

_UNFINISHED = {
    Stop.REFUSAL: "Not run: the response was a refusal.",
    Stop.OUTPUT_LIMIT: "Not run: the response reached the output limit before it was complete.",
    Stop.CUT: "Not run: the response was cut off before it was complete.",
}


@dataclass(frozen=True)
class _PersonChannel(Unattended):
    """Asks a person before each destructive call, since no MCP client is there to do so."""

    ask_person: Confirm | None
    asking: anyio.Lock = field(default_factory=anyio.Lock)
    """One question at a time, so that an answer cannot be taken for another call's."""

    def insists_on_confirming(self, call: Call) -> bool:
        return call.tool.risk.exceeds(Risk.WRITE) and call.request.is_chosen_by_caller

    async def confirm(self, call: Call, question: str, token: str) -> bool | None:
        async with self.asking:
            return await self.ask_person(question) if self.ask_person else None


class Runner:
    """Sends a model's calls through the gateway, as one caller."""

    def __init__(
        self, gateway: Gateway, caller: Caller, confirm: Confirm | None, *, strict: bool
    ) -> None:
        self._gateway = gateway
        self._caller = caller
        self._channel = _PersonChannel(confirm)
        self._strict = strict

    async def run(
        self,
        turn: Turn,
        *,
        vendor: Vendor,
        deadline: float = math.inf,
        on_step: Callable[[CallStep], object] | None = None,
    ) -> list[Answer]:
        """Run the calls in order. Neighbouring reads run together, and anything else runs alone."""

        async def run_one(call: ToolCall) -> Answer:
            began = time.perf_counter()
            result = await self._result(call, turn.stop, vendor, deadline)
            if on_step:
                on_step(CallStep(call, result, time.perf_counter() - began))
            return Answer(call, result)

        answers: list[Answer] = []
        for are_reads, calls in groupby(turn.calls, self._is_read):
            if are_reads:
                answers += await anyio.amap(run_one, calls)
            else:
                answers += [await run_one(call) for call in calls]
        return answers

    async def _result(
        self, call: ToolCall, stop: Stop, vendor: Vendor, deadline: float
    ) -> CallToolResult:
        try:
            if stop is not Stop.COMPLETE:
                raise _malformed(_UNFINISHED[stop])
            arguments = parsed_arguments(call)
        except ToolError as error:
            return failure(error)
        if anyio.current_time() >= deadline:
            return failure(budget_exceeded("time"))
        with anyio.CancelScope(deadline=deadline):
            return await self._call(call.name, self._as_meant(call.name, arguments, vendor))
        return failure(budget_exceeded("time", was_running=not self._is_read(call)))

    def _as_meant(self, name: str, arguments: Json, vendor: Vendor) -> Json:
        """The arguments without the nulls that a strict schema made the model write."""
        tool = self._gateway.catalog.current(self._caller).tool(name)
        schema = tool.input_schema if tool else SCHEMAS.get(name)
        has_nulls = self._strict and adds_nulls(vendor)
        return without_added_nulls(arguments, schema) if schema and has_nulls else arguments

    async def _call(self, name: str, arguments: Json) -> CallToolResult:
        gateway, caller, channel = self._gateway, self._caller, self._channel
        if name in META_TOOL_NAMES:
            # Wait for the result. No client times out here, and a pending write would let later
            # calls overtake it.
            return await run_meta_tool(gateway, name, arguments, caller, channel, may_pend=False)
        return await gateway.call(name, arguments, caller=caller, channel=channel)

    def _is_read(self, call: ToolCall) -> bool:
        if call.name in META_TOOL_NAMES:
            return CALL_TOOLS.get(call.name, Risk.READ) is Risk.READ
        tool = self._gateway.catalog.current(self._caller).tool(call.name)
        return tool is not None and tool.risk is Risk.READ


def parsed_arguments(call: ToolCall) -> Json:
    """A call's arguments as an object. Raises `INVALID_ARGUMENTS` if it is malformed."""
    if call.problem:
        raise _malformed(call.problem)
    arguments = call.arguments
    if isinstance(arguments, str):
        try:
            arguments = loads(arguments.strip() or "{}")
        except (ValueError, ArithmeticError, RecursionError) as error:
            raise _malformed(f"The arguments are not valid JSON: {error}.") from None
    if not isinstance(arguments, dict | None):
        raise _malformed("The arguments must be one JSON object.")
    return arguments or {}


def _malformed(message: str) -> ToolError:
    return ToolError(Code.INVALID_ARGUMENTS, message, next="Write the call again, whole.")


def budget_exceeded(what: str, *, was_running: bool = False) -> ToolError:
    outcome = "The call was stopped, and may have taken effect." if was_running else "Not run."
    return ToolError(
        Code.BUDGET_EXCEEDED,
        f"The budget for {what} is spent. {outcome}",
        next="Call no more tools. Answer with what you have, and say what is left undone.",
        executed="unknown" if was_running else "no",
    )
