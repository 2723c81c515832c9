"""Where a function runs: on the event loop, in a thread, or in a process that can be killed."""

import asyncio
import inspect
import logging
import math
import os
import sys
import threading
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import anyio
import anyio.lowlevel
import anyio.to_process
import anyio.to_thread
from mcp_types import CallToolResult

from mcp_tools.common.anyio_internals import isolate_workers
from mcp_tools.errors import Code, ToolError
from mcp_tools.pack.context import Context
from mcp_tools.pack.function import FunctionTool
from mcp_tools.pack.loading import FILE_MODULE_PREFIX, import_file
from mcp_tools.pack.returns import Yielded, is_small
from mcp_tools.pack.toolpack import Declaration
from mcp_tools.tool import Json

logger = logging.getLogger(__name__)

_MAX_WORKERS = 8
_ITEMS_PER_TURN = 1_000

isolate_workers()


class Runner:
    """Runs the tools of one pack."""

    def __init__(self) -> None:
        # Threads of its own: tools that block must not starve the gateway's searches and stores.
        self._threads = anyio.CapacityLimiter(math.inf)
        self._workers = anyio.CapacityLimiter(_MAX_WORKERS)

    async def run(
        self, tool: FunctionTool, given: Json, context: Context, note_start: Callable[[], None]
    ) -> CallToolResult:
        arguments = tool.bind(given, context)
        function = tool.declaration.function
        if tool.declaration.isolated:
            return await self._run_isolated(tool, given, note_start)
        note_start()
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            return await _run_async(tool, arguments)
        return await anyio.to_thread.run_sync(
            _run_plain, tool, arguments, abandon_on_cancel=True, limiter=self._threads
        )

    async def _run_isolated(
        self, tool: FunctionTool, given: Json, note_start: Callable[[], None]
    ) -> CallToolResult:
        function = tool.declaration.function
        place = (function.__module__, inspect.getfile(inspect.unwrap(function)), function.__name__)
        async with self._workers:
            note_start()
            try:
                outcome = await anyio.to_process.run_sync(
                    _run_in_worker, place, given, cancellable=True, limiter=self._threads
                )
            except anyio.BrokenWorkerProcess:
                raise ToolError(
                    Code.INTERNAL, "The tool's process died during the call.", executed="unknown"
                ) from None
        if isinstance(outcome, dict):
            raise ToolError(**outcome)
        return outcome


async def _run_async(tool: FunctionTool, arguments: dict[str, Any]) -> CallToolResult:
    with _tool_failures(asyncio.current_task()):
        value = tool.declaration.function(**arguments)
        value = await (_gather(value) if inspect.isasyncgen(value) else value)
        if is_small(value):
            return tool.returns.result(value)
        # Checking and writing a large value would hold up every other call.
        return await anyio.to_thread.run_sync(tool.returns.result, value, abandon_on_cancel=True)


async def _gather(items: AsyncGenerator[Any, Any]) -> list[Any]:
    yielded = Yielded()
    async with aclosing(items):
        async for item in items:
            yielded.add(item)
            if not len(yielded.items) % _ITEMS_PER_TURN:
                await anyio.lowlevel.checkpoint()  # A generator may never wait for anything.
    return yielded.items


def _run_plain(tool: FunctionTool, arguments: dict[str, Any]) -> CallToolResult:
    with _tool_failures():
        return tool.returns.result(tool.declaration.function(**arguments))


def _run_in_worker(place: tuple[str, str, str], arguments: Json) -> CallToolResult | Json:
    tool = _find_in_worker(*place)
    try:
        bound = tool.bind(arguments, None)
        if inspect.iscoroutinefunction(tool.declaration.function):
            return anyio.run(partial(_run_async, tool, bound))
        return _run_plain(tool, bound)
    except ToolError as error:
        return error.to_dict()


@cache
def _find_in_worker(module_name: str, file: str, name: str) -> FunctionTool:
    threading.Thread(target=_exit_with_parent, args=[os.getppid()], daemon=True).start()
    is_file = module_name.startswith(FILE_MODULE_PREFIX) and module_name not in sys.modules
    module = import_file(Path(file)) if is_file else import_module(module_name)
    return FunctionTool(Declaration(getattr(module, name), name))


def _exit_with_parent(parent: int) -> None:
    """End this worker once the gateway is gone. A busy one would not notice that itself."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


@contextmanager
def _tool_failures(task: asyncio.Task[Any] | None = None) -> Iterator[None]:
    """Turn a tool's exceptions into errors that say it ran. `task` awaits the tool, if any."""
    try:
        yield
    except ToolError as error:
        if error.executed == "no" and not error.states_executed:
            error.executed = "yes"
        raise
    except (KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:  # Also an exit, a panic in Rust, or another task's cancellation.
        is_cancellation = not isinstance(error, Exception | SystemExit)
        if is_cancellation and task and task.cancelling():
            raise
        logger.exception("A tool raised an exception")
        raise ToolError(
            Code.INTERNAL,
            f"The tool failed with {type(error).__name__}: {error}",
            next="Check the arguments. If they are right, tell the user that the tool has a fault.",
            executed="yes",
        ) from None
