"""Calls that a running call makes. They belong to it, and end before it does."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

import anyio
from anyio.abc import TaskGroup

from mcp_tools.call import Call, Request
from mcp_tools.common.tasks import task_group
from mcp_tools.errors import Code, Executed, ToolError
from mcp_tools.tool import Risk

if TYPE_CHECKING:
    from mcp.types import CallToolResult

Run = Callable[[Request], Awaitable["CallToolResult"]]
"""Sends a request through every guard."""


class NestedCalls:
    """Makes calls for a parent: as its caller, at no more than its risk, and within its time."""

    def __init__(self, parent: Call, run: Run) -> None:
        self.writes: dict[Request, Executed] = {}
        """The writes that were sent, and whether each is known to have run."""
        self._parent = parent
        self._run = run
        self._tasks: TaskGroup | None = None

    @asynccontextmanager
    async def allowed(self) -> AsyncIterator[None]:
        """Leaving waits for calls that the parent left behind, as a failed `gather` does."""
        async with task_group() as self._tasks:
            try:
                yield
            finally:
                self._tasks = None

    def new_request(self, name: str, arguments: Mapping[str, Any] | None) -> Request:
        parent, given = self._parent, dict(arguments or {})
        risk = parent.tool.risk
        return Request(
            name, given, parent.caller, risk, channel=parent.channel, parent=parent.request
        )

    async def run(self, request: Request) -> "CallToolResult":
        """The call gets a task of ours, since asyncio's own cancellation breaks through shields."""
        if self._tasks is None:
            raise ToolError(Code.INTERNAL, f"{self._parent.name} has ended, and can call no tool.")
        self._parent.attempt.has_nested = True
        outcome: asyncio.Future[CallToolResult] = asyncio.get_running_loop().create_future()
        scope = anyio.CancelScope()
        self._tasks.start_soon(self._deliver, request, scope, outcome)
        try:
            return await outcome
        finally:
            scope.cancel()

    async def _deliver(
        self, request: Request, scope: anyio.CancelScope, outcome: "asyncio.Future[CallToolResult]"
    ) -> None:
        try:
            async with self._parent.attempt.slots.lent():
                with scope:
                    result = await self._run_noting_writes(request)
            if not outcome.done():
                outcome.set_result(result)
        except Exception as error:
            if not outcome.done():
                outcome.set_exception(error)
        finally:
            outcome.cancel()

    async def _run_noting_writes(self, request: Request) -> "CallToolResult":
        executed: Executed = "unknown"
        try:
            result = await self._run(request)
            executed = "yes"
            return result
        except ToolError as error:
            executed = error.executed
            raise
        finally:
            if request.attempt.sent and request.risk is not Risk.READ:
                self.writes[request] = executed
