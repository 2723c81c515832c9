"""The stdio transport, and the server's process, which leaves no child behind.

The SDK's own transport hides the process, and with it how and when it ended.
"""

import asyncio
import errno
import os
import signal
import subprocess
import sys
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from contextvars import copy_context
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import anyio
from anyio.abc import Process
from mcp.types import JSONRPCMessage

from mcp_tools.common import sdk_internals
from mcp_tools.common.programs import find_program, windows_command
from mcp_tools.common.streams import Incoming, Outgoing, as_line
from mcp_tools.common.tasks import background
from mcp_tools.config import ServerConfig
from mcp_tools.sources.upstream.matching import SharedReplies
from mcp_tools.sources.upstream.messages import EndlessMessageError, split

_GRACE = 1.0
_MAX_STDERR_LINE = 2_000
_CLOSED = (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)


class ProcessEvents(NamedTuple):
    on_stderr: Callable[[str], None]
    on_start: Callable[[int], None]
    """Is told the process's id."""
    on_end: Callable[[str], None]
    """Is told how it ended."""


@asynccontextmanager
async def stdio_transport(
    settings: ServerConfig, environment: dict[str, str], events: ProcessEvents
) -> AsyncIterator[Any]:
    """Run the server, and give its pipes the form that the SDK takes."""
    replies = SharedReplies()

    async def receive() -> AsyncGenerator[JSONRPCMessage]:
        try:
            async for line in split(output, b"\n"):
                for message in await replies.read(line):
                    yield message.parsed
        except EndlessMessageError as error:
            events.on_end(str(error))

    async def send(message: JSONRPCMessage) -> None:
        replies.expect(message)
        await write(as_line(message).encode())

    async with (
        pipes(settings, environment, events) as (output, write),
        aclosing(receive()) as messages,
    ):
        yield Incoming(messages), Outgoing(send)


@asynccontextmanager
async def pipes(
    settings: ServerConfig, environment: dict[str, str], events: ProcessEvents
) -> AsyncIterator[tuple[AsyncIterator[bytes], Callable[[bytes], Awaitable[None]]]]:
    """Run a program. Gives its output in chunks, and a function that writes to its input."""
    writing = asyncio.Lock()

    async def read() -> AsyncGenerator[bytes]:
        assert process.stdout is not None
        with suppress(*_CLOSED):
            async for chunk in process.stdout:
                yield chunk
        with anyio.move_on_after(0.5):
            await process.wait()
        events.on_end(_how_it_ended(process))

    async def write(data: bytes) -> None:
        with suppress(*_CLOSED):  # The reading side reports the end.
            async with writing:
                await write_to(process, data)

    async def watch() -> None:
        await process.wait()
        await anyio.sleep(0.2)  # Its last reply may still be in the pipe.
        events.on_end(_how_it_ended(process))

    async with (
        _running(settings, environment, events.on_stderr) as process,
        aclosing(read()) as output,
        background() as tasks,
    ):
        events.on_start(process.pid)
        tasks.start_soon(watch)
        yield output, write


def _how_it_ended(process: Process) -> str:
    code = process.returncode
    return "closed its output" if code is None else f"exited with status {code}"


@asynccontextmanager
async def _running(
    settings: ServerConfig, environment: dict[str, str], on_stderr: Callable[[str], None]
) -> AsyncIterator[Process]:
    stderr, child_stderr = os.pipe()
    read = partial(copy_context().run, _read_lines, stderr, on_stderr)  # For the window's log.
    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    cleanup = AsyncExitStack()
    try:
        with anyio.CancelScope(shield=True):
            try:
                process = await _start(settings, environment, child_stderr, cleanup)
            finally:
                os.close(child_stderr)
        yield process
    finally:
        with anyio.CancelScope(shield=True):
            await cleanup.aclose()
            await anyio.to_thread.run_sync(reader.join, _GRACE)  # For the end of its stderr.


def _read_lines(descriptor: int, on_line: Callable[[str], None]) -> None:
    with open(descriptor, encoding="utf-8", errors="replace") as stream:
        while line := stream.readline(_MAX_STDERR_LINE):
            if line.strip():
                on_line(line.rstrip())


async def _ask_to_exit(process: Process) -> None:
    assert process.stdin is not None
    with anyio.move_on_after(_GRACE), suppress(OSError, anyio.BrokenResourceError):
        await process.stdin.aclose()
        await process.wait()


if sys.platform == "win32":

    async def _start(
        settings: ServerConfig, environment: dict[str, str], stderr: int, cleanup: AsyncExitStack
    ) -> Process:
        """The SDK puts the process in a job object, which ends its whole tree when closed."""
        # Names have no case here: a table's `Path` must replace the `PATH` that it inherits.
        environment = {name.upper(): value for name, value in environment.items()}
        program = _locate(settings, environment.get("PATH", ""))
        (command, *arguments), variables = windows_command(program, settings.args)
        try:
            process = await sdk_internals.create_windows_process(
                command, arguments, environment | variables, stderr, settings.cwd
            )
        except OSError as error:
            error.filename = str(program)  # Windows' own errors name no file.
            raise
        cleanup.callback(sdk_internals.close_process_job, process)
        cleanup.push_async_callback(_ask_to_exit, process)
        return process

    async def write_to(process: Process, data: bytes) -> None:
        assert process.stdin is not None
        await process.stdin.send(data)

    def _locate(settings: ServerConfig, search_path: str) -> Path:
        """Left to itself, Windows would search our PATH and folder, and not the server's."""
        if not settings.cwd.is_dir():
            raise OSError(errno.ENOENT, "No such folder", str(settings.cwd))
        if program := find_program(settings.command or "", search_path, settings.cwd):
            return program
        raise OSError(errno.ENOENT, "No such program on its PATH or in its cwd", settings.command)

else:
    from mcp_tools.common.anyio_internals import open_process_in_group, write_to
    from mcp_tools.sources.upstream.process_groups import new_group, signal_group, watchdog

    async def _start(
        settings: ServerConfig, environment: dict[str, str], stderr: int, cleanup: AsyncExitStack
    ) -> Process:
        """Its group is guarded first, so that the server is never for a moment unguarded."""

        def guard(group: int) -> None:
            cleanup.callback(watchdog.release, group)
            watchdog.guard(group)

        with new_group() as group:
            guard(group)
            process = await open_process_in_group(
                [os.path.expanduser(settings.command or ""), *settings.args],  # noqa: PTH111 (keeps "./")
                env=environment,
                cwd=settings.cwd,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                group=group,
            )
        guard(process.pid)  # It may start a group of its own.
        cleanup.push_async_callback(_end, process, [group, process.pid])
        return process

    async def _end(process: Process, groups: list[int]) -> None:
        await _ask_to_exit(process)
        if process.returncode is None:
            for group in groups:
                signal_group(group, signal.SIGTERM)
            await anyio.sleep(_GRACE)
        for group in groups:
            signal_group(group, signal.SIGKILL)
        with anyio.move_on_after(_GRACE), suppress(OSError, anyio.BrokenResourceError):
            await process.aclose()
