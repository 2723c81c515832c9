"""Serving one client over standard input and output."""

import asyncio
import io
import logging
import os
import select
import stat
import sys
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Protocol

import anyio
from mcp.types import JSONRPCMessage, jsonrpc_message_adapter
from pydantic import ValidationError

from mcp_tools.common.exact_json import dump, unmark
from mcp_tools.common.sdk_internals import (
    check_request_id,
    error_reply,
    rebind_std_handle_to_fd,
    serve_streams,
)
from mcp_tools.common.streams import Incoming, Outgoing, as_line
from mcp_tools.common.tasks import QUICK_BYTES, in_thread_if
from mcp_tools.gateway import Gateway
from mcp_tools.server import MAX_LINE_BYTES
from mcp_tools.server.app import create_server
from mcp_tools.server.digits import keep_digits, marking_numbers
from mcp_tools.server.unreadable import refusal_of
from mcp_tools.state import require_durable

logger = logging.getLogger(__name__)

_HEAD_START = 0.25
"""Seconds that the handshake has the processor to itself, before sources start."""


class Wire(Protocol):
    """Lines from and to one client."""

    async def readline(self) -> bytes:
        """The next line, or nothing at the end. Raises `ValueError` for one that is too long."""

    async def write_line(self, line: str) -> None: ...


class _Stdio:
    """Standard input and output, for the client alone. A thread is used only where one could block.

    From here on, nothing else can eat a request, and whatever is printed goes to stderr.
    """

    def __init__(self) -> None:
        with io.FileIO(os.devnull) as empty:
            self._input = _take(0, empty.fileno())
        self._output = os.fdopen(_take(1, 2), "wb", closefd=False)
        sys.stdout = sys.stderr
        self._writing = asyncio.Lock()
        self._loop = asyncio.get_running_loop()
        self._lines = asyncio.StreamReader(MAX_LINE_BYTES)
        mode = os.fstat(self._input).st_mode
        if os.name != "nt" and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):
            self._loop.add_reader(self._input, self._read_what_is_ready)
        else:
            threading.Thread(target=self._keep_reading, daemon=True).start()

    async def readline(self) -> bytes:
        return await self._lines.readline()

    async def write_line(self, line: str) -> None:
        data = unmark(line).encode()
        try:
            async with self._writing:
                await in_thread_if(not self._has_room(len(data)), partial(self._write, data))
        except OSError as error:  # Nothing can be answered any more, so the input ends too.
            self._lines.set_exception(error)

    def _read_what_is_ready(self) -> None:
        if data := self._read():
            self._lines.feed_data(data)
        else:
            self._loop.remove_reader(self._input)
            self._lines.feed_eof()

    def _keep_reading(self) -> None:
        with suppress(RuntimeError):  # The event loop has closed.
            while data := self._read():
                self._loop.call_soon_threadsafe(self._lines.feed_data, data)
            self._loop.call_soon_threadsafe(self._lines.feed_eof)

    def _read(self) -> bytes:
        try:
            return os.read(self._input, 65_536)
        except OSError:  # The client has gone.
            return b""

    def _write(self, data: bytes) -> None:
        self._output.write(data)
        self._output.flush()

    def _has_room(self, size: int) -> bool:
        """Whether a write cannot block. Windows has no way to ask that of a pipe."""
        is_short = size <= getattr(select, "PIPE_BUF", 0)
        return is_short and bool(select.select([], [self._output], [], 0)[1])


def _take(descriptor: int, stand_in: int) -> int:
    """A private copy of a standard stream. Packs and their children get the stand-in."""
    private = os.dup(descriptor)
    os.dup2(stand_in, descriptor)
    rebind_std_handle_to_fd(descriptor)
    return private


async def read_messages(wire: Wire) -> AsyncGenerator[JSONRPCMessage]:
    """The client's messages. A request that cannot be read is refused here."""
    while True:
        try:
            line = await wire.readline()
        except ValueError:
            logger.error("Closing: a message is over %s bytes.", f"{MAX_LINE_BYTES:,}")
            return
        except OSError as error:
            logger.info("Closing: the client cannot be written to: %s", error)
            return
        if not line:
            return
        message = await in_thread_if(len(line) > QUICK_BYTES, partial(_parsed, line))
        if isinstance(message, str):
            await wire.write_line(message)
        elif message:
            yield message


def _parsed(line: bytes) -> JSONRPCMessage | str | None:
    """The message with its exact numbers, or the line that refuses it, or None for noise."""
    text = line.decode(errors="replace")
    try:
        message = jsonrpc_message_adapter.validate_json(text, by_name=False)
        check_request_id(message, text)
    except ValidationError as error:
        refusal = refusal_of(text)
        if refusal is None:
            reply = error_reply(text, error)
            return reply and as_line(reply)
        if refusal.is_for_client:
            return dump(refusal.reply) + "\n"
        return jsonrpc_message_adapter.validate_python(refusal.reply)
    keep_digits(message, text)
    return message


async def serve_stdio(gateway: Gateway) -> None:
    async with gateway:
        wire = _Stdio()
        await require_durable(gateway.store)
        await serve_messages(
            gateway, read_messages(wire), lambda message: wire.write_line(as_line(message))
        )


async def serve_messages(
    gateway: Gateway,
    messages: AsyncGenerator[JSONRPCMessage],
    send: Callable[[JSONRPCMessage], Awaitable[None]],
) -> None:
    """Serve one client from a gateway that is open, until its messages end."""

    async def start_soon() -> None:
        await anyio.sleep(_HEAD_START)
        gateway.start()
        gateway.follow_config()

    gateway.tasks.start_soon(start_soon)
    server = marking_numbers(create_server(gateway))
    await serve_streams(server, Incoming(messages), Outgoing(send))
