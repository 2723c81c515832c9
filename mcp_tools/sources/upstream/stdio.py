"""The stdio transport. The SDK's own hides the process, and with it how and when it ended."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream, Process
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from mcp_tools.config import ServerConfig
from mcp_tools.sources.upstream.messages import EndlessMessageError, prepare, split
from mcp_tools.sources.upstream.process import exited, running

logger = logging.getLogger(__name__)

_CLOSED = (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)


@asynccontextmanager
async def stdio_transport(
    settings: ServerConfig, on_stderr: Callable[[str], None], on_end: Callable[[str], None]
) -> AsyncIterator[Any]:
    to_session, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, from_session = anyio.create_memory_object_stream[SessionMessage]()

    async def receive(process: Process) -> None:
        assert process.stdout is not None
        with to_session:
            try:
                with suppress(*_CLOSED):
                    await _receive(process.stdout, to_session)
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
            tasks.start_soon(_send, from_session, process.stdin)
            yield incoming, outgoing
            tasks.cancel_scope.cancel()


def _how_it_ended(process: Process) -> str:
    code = process.returncode
    return "closed its output" if code is None else f"exited with status {code}"


async def _receive(
    stdout: ByteReceiveStream, to_session: MemoryObjectSendStream[SessionMessage | Exception]
) -> None:
    async with aclosing(split(stdout, b"\n")) as lines:
        async for line in lines:
            if message := _parse(await prepare(line)):
                await to_session.send(message)


def _parse(line: bytes) -> SessionMessage | None:
    try:
        text = line.decode(errors="replace")
        return SessionMessage(jsonrpc_message_adapter.validate_json(text, by_name=False))
    except ValueError:
        logger.debug("Skipped a line that is not a message: %.200r", line)
        return None


async def _send(
    from_session: MemoryObjectReceiveStream[SessionMessage], stdin: ByteSendStream
) -> None:
    async for item in from_session:
        line = item.message.model_dump_json(by_alias=True, exclude_unset=True) + "\n"
        with suppress(*_CLOSED):  # The receiving side reports the end.
            await stdin.send(line.encode())
