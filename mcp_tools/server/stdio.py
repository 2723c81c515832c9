"""Serving one client over standard input and output."""

import io
import logging
import os
import select
import sys
import threading
from collections.abc import Callable
from typing import IO, Any

import anyio
import anyio.to_thread
from mcp.server.stdio import stdio_server

from mcp_tools.common.exact_json import dump, unmark
from mcp_tools.common.sdk_internals import rebind_std_handle_to_fd
from mcp_tools.gateway import Gateway
from mcp_tools.server.app import create_server
from mcp_tools.server.digits import marking_numbers, sealing_arguments
from mcp_tools.server.unreadable import refusal_of
from mcp_tools.state import require_durable

logger = logging.getLogger(__name__)

MAX_LINE_CHARACTERS = 64 * 2**20
_SHORT_CHARACTERS = getattr(select, "PIPE_BUF", 0) // 4
_HEAD_START = 0.25
"""Seconds that the handshake has the processor to itself, before sources start."""


class _Input(io.TextIOWrapper):
    """The client's messages: limited in length, with exact numbers, and readable by the SDK.

    Args:
        reply: Writes a line to the client. It is called in the thread that reads.
    """

    def __init__(self, stream: IO[bytes], reply: Callable[[str], object]) -> None:
        super().__init__(stream, encoding="utf-8", errors="replace")
        self._reply = reply

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        while True:
            line = super().readline(MAX_LINE_CHARACTERS + 1)
            if len(line) > MAX_LINE_CHARACTERS:
                limit = f"{MAX_LINE_CHARACTERS:,}"
                logger.error("Closing: a message is over %s characters.", limit)
                return ""
            refusal = refusal_of(line)
            if refusal is None:
                return sealing_arguments(line)
            if not refusal.is_for_client:
                return dump(refusal.reply)
            self._reply(dump(refusal.reply) + "\n")


class _Output(anyio.AsyncFile[str]):
    """Writes and flushes in one step, and in a thread only where that could block."""

    def __init__(self, stream: IO[str]) -> None:
        super().__init__(stream)
        self._writing = threading.Lock()

    async def write(self, text: Any) -> int:
        is_short = len(text) <= _SHORT_CHARACTERS
        if is_short and not self._writing.locked() and _has_room(self.wrapped):
            return self.write_whole(text)
        return await anyio.to_thread.run_sync(self.write_whole, text)

    async def flush(self) -> None:
        pass

    def write_whole(self, text: str) -> int:
        with self._writing:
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
    output = _Output(replies)
    return anyio.wrap_file(_Input(requests, output.write_whole)), output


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
