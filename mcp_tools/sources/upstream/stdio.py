"""The stdio transport. The SDK's own hides the process, and with it how and when it ended."""

from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream, Process
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.shared.message import SessionMessage

from mcp_tools.config import ServerConfig
from mcp_tools.sources.upstream.matching import SharedReplies
from mcp_tools.sources.upstream.messages import EndlessMessageError, split
from mcp_tools.sources.upstream.process import exited, running

_CLOSED = (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)


@asynccontextmanager
async def stdio_transport(
    settings: ServerConfig, on_stderr: Callable[[str], None], on_end: Callable[[str], None]
) -> AsyncIterator[Any]:
    to_session, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, from_session = anyio.create_memory_object_stream[SessionMessage]()
    replies = SharedReplies()

    async def receive(process: Process) -> None:
        assert process.stdout is not None
        with to_session:
            try:
                with suppress(*_CLOSED):
                    await _receive(process.stdout, to_session, replies)
            except EndlessMessageError as error:
                on_end(str(error))
            else:
                with anyio.move_on_after(0.5):
                    await process.wait()
                on_end(_how_it_ended(process))

    async def watch(process: Process) -> None:
        await exited(process)
        await anyio.sleep(0.2)  # Its last reply may still be in the pipe.
        on_end(_how_it_ended(process))

    with to_session, incoming, outgoing, from_session:
        async with running(settings, on_stderr) as process, anyio.create_task_group() as tasks:
            assert process.stdin is not None
            tasks.start_soon(receive, process)
            tasks.start_soon(watch, process)
            tasks.start_soon(_send, from_session, process.stdin, replies)
            yield incoming, outgoing
            tasks.cancel_scope.cancel()


def _how_it_ended(process: Process) -> str:
    code = process.returncode
    return "closed its output" if code is None else f"exited with status {code}"


async def _receive(
    stdout: ByteReceiveStream,
    to_session: MemoryObjectSendStream[SessionMessage | Exception],
    replies: SharedReplies,
) -> None:
    async with aclosing(split(stdout, b"\n")) as lines:
        async for line in lines:
            for message in await replies.read(line):
                await to_session.send(SessionMessage(message.parsed))


async def _send(
    from_session: MemoryObjectReceiveStream[SessionMessage],
    stdin: ByteSendStream,
    replies: SharedReplies,
) -> None:
    async for item in from_session:
        replies.expect(item.message)
        line = item.message.model_dump_json(by_alias=True, exclude_unset=True) + "\n"
        with suppress(*_CLOSED):  # The receiving side reports the end.
            await stdin.send(line.encode())
