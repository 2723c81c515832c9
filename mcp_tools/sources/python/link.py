"""The gateway's end of a tool's `Context`: the facts of its call, and the calls that it makes."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import anyio
from anyio.abc import TaskGroup
from mcp.types import CallToolResult

from mcp_tools.call import Call, Request
from mcp_tools.common.tasks import task_group
from mcp_tools.errors import Executed, ToolError
from mcp_tools.pack.context import CallInfo, Reserved, has_ended
from mcp_tools.replies import split_note, text_of
from mcp_tools.results.value import left_out, value_of
from mcp_tools.tool import Json, Risk


class GatewayLink:
    """The `Link` of one call. `run` sends a request through every guard."""

    def __init__(
        self,
        parent: Call,
        run: Callable[[Request], Awaitable[CallToolResult]],
        reserved: Callable[[], Reserved],
    ) -> None:
        self.writes: dict[Request, Executed] = {}
        """The writes that the tool sent, and whether each is known to have run."""
        self._parent = parent
        self._run = run
        self._reserved = reserved
        self._tasks: TaskGroup | None = None

    @cached_property
    def info(self) -> CallInfo:
        call, request = self._parent, self._parent.request
        return CallInfo(
            pack=call.tool.pack,
            caller=replace(call.caller, check=None),
            secret=call.account.secret if call.account else None,
            wants_all=request.parent is not None,
            is_recheck=any(each.is_recheck for each in (request, *request.ancestors)),
        )

    @property
    def reserved(self) -> Reserved:
        return self._reserved()

    def note_start(self) -> None:
        self._parent.sent = True

    async def progress(self, progress: float, total: float | None, message: str | None) -> None:
        masked = self._parent.attempt.scrubber.credentials.hide(message)
        await self._parent.channel.progress(progress, total, masked)

    @asynccontextmanager
    async def allowing_calls(self) -> AsyncIterator[None]:
        """Allow calls in the block. Its end waits for any left running, as by a failed `gather`."""
        async with task_group() as self._tasks:
            try:
                yield
            finally:
                self._tasks = None

    async def call(self, name: str, arguments: Json, raw: bool) -> Any:
        """Make a call as the parent's caller, at no more than its risk, and within its time."""
        parent = self._parent
        risk = parent.tool.risk
        inner = Request(
            name, arguments, parent.caller, risk, channel=parent.channel, parent=parent.request
        )
        result, _ = split_note(await self._run_in_task(inner))
        if raw:
            return result
        for item in left_out(result):
            note = f"{name} also gave {item['mimeType']}, which this tool did not read."
            parent.attempt.add_note(note)
        if result.structured_content is not None:
            return result.structured_content
        if len(result.content) > 1 and all(block.type == "text" for block in result.content):
            joined = result.content[0].model_copy(update={"text": text_of(result)})
            result = result.model_copy(update={"content": [joined]})
        return value_of(result, inner.attempt.tool)

    async def _run_in_task(self, request: Request) -> CallToolResult:
        """Run a call in a task of ours, since asyncio's own cancellation breaks through shields."""
        if self._tasks is None:
            raise has_ended(self._parent.name)
        self._parent.attempt.has_nested = True
        outcome: asyncio.Future[CallToolResult] = asyncio.get_running_loop().create_future()
        scope = anyio.CancelScope()
        self._tasks.start_soon(self._deliver, request, scope, outcome)
        try:
            return await outcome
        finally:
            scope.cancel()

    async def _deliver(
        self, request: Request, scope: anyio.CancelScope, outcome: asyncio.Future[CallToolResult]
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

    async def _run_noting_writes(self, request: Request) -> CallToolResult:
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
