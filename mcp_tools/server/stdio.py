"""Serving one client over standard input and output."""

import io
import logging
import os
import select
import sys
from typing import IO, Any

import anyio
import anyio.to_thread
from mcp.server.stdio import stdio_server

from mcp_tools.common.exact_json import unmark
from mcp_tools.common.sdk_internals import rebind_std_handle_to_fd
from mcp_tools.gateway import Gateway
from mcp_tools.server.app import create_server
from mcp_tools.server.digits import marking_numbers, sealing_arguments
from mcp_tools.state import require_durable

logger = logging.getLogger(__name__)

MAX_LINE_CHARACTERS = 64 * 2**20
_SHORT_CHARACTERS = getattr(select, "PIPE_BUF", 0) // 4
_HEAD_START = 0.25
"""Seconds that the handshake has the processor to itself, before sources start."""


class _Input(io.TextIOWrapper):
    """The SDK's own would read a line of any length, and round the numbers in it."""

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        if len(line := super().readline(MAX_LINE_CHARACTERS + 1)) > MAX_LINE_CHARACTERS:
            logger.error("Closing: a message is over %s characters.", f"{MAX_LINE_CHARACTERS:,}")
            return ""
        return sealing_arguments(line)


class _Output(anyio.AsyncFile[str]):
    """The SDK writes and then flushes, and each would be a trip to a thread."""

    async def write(self, text: Any) -> int:
        if len(text) <= _SHORT_CHARACTERS and _has_room(self.wrapped):
            return self._write_whole(text)
        return await anyio.to_thread.run_sync(self._write_whole, text)

    async def flush(self) -> None:
        pass

    def _write_whole(self, text: str) -> int:
        count = self.wrapped.write(unmark(text))
        self.wrapped.flush()
        return count


def _has_room(stream: IO[str]) -> bool:
    """Whether a short write cannot block. Windows has no way to ask that of a pipe."""
    return os.name != "nt" and bool(select.select([], [stream], [], 0)[1])


def _take(descriptor: int, stand_in: int) -> int:
    """A private copy of a standard stream. Packs and their children get the stand-in."""
    private = os.dup(descriptor)
    os.dup2(stand_in, descriptor)
    rebind_std_handle_to_fd(descriptor)
    return private


def _take_wire() -> tuple[anyio.AsyncFile[str], anyio.AsyncFile[str]]:
    """From here on, nothing else can eat a request, and whatever is printed goes to stderr."""
    with io.FileIO(os.devnull) as empty:
        requests = os.fdopen(_take(0, empty.fileno()), "rb", closefd=False)
    replies = os.fdopen(_take(1, 2), "w", encoding="utf-8", newline="\n", closefd=False)
    sys.stdout = sys.stderr
    return anyio.wrap_file(_Input(requests, encoding="utf-8", errors="replace")), _Output(replies)


async def serve_stdio(gateway: Gateway) -> None:
    async def start_soon() -> None:
        await anyio.sleep(_HEAD_START)
        gateway.start()
        gateway.follow_config()

    async with gateway, stdio_server(*_take_wire()) as (incoming, outgoing):
        await require_durable(gateway.store)
        gateway.tasks.start_soon(start_soon)
        server = marking_numbers(create_server(gateway))
        options = server.create_initialization_options()
        await server.run(incoming, outgoing, options)
