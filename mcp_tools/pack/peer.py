"""Requests in both directions between the gateway and a pack's own process, as lines of JSON.

This is not MCP, which cannot carry a tool's call back to the gateway. Both ends run the gateway's
own copy of this code, so the format needs no version.
"""

import asyncio
import itertools
import logging
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from functools import cache, partial
from typing import Any, TypeVar

import anyio
from anyio.abc import TaskGroup
from mcp_types import CallToolResult
from pydantic import TypeAdapter

from mcp_tools.common.exact_json import dump, least_size, loads
from mcp_tools.common.tasks import QUICK_BYTES, background, in_thread_if
from mcp_tools.errors import Code, ToolError
from mcp_tools.replies import failure, json_values, result_fields
from mcp_tools.tool import Json

logger = logging.getLogger(__name__)

T = TypeVar("T")
Send = Callable[[bytes], Awaitable[None]]
Methods = Mapping[str, Callable[..., Awaitable[Any]]]

_START = b'{"id":'


class PeerGoneError(Exception):
    """The other process ended before it replied."""


class Peer:
    """One end. Requests run side by side, and one that is cancelled is cancelled there too."""

    def __init__(self, send: Send, methods: Methods, tasks: TaskGroup) -> None:
        self.closed = anyio.Event()
        self._write = send
        self._methods = methods
        self._tasks = tasks
        self._ids = itertools.count()
        self._asked: dict[int, asyncio.Future[Json | None]] = {}
        self._answering: dict[int, anyio.CancelScope] = {}

    async def request(self, method: str, **params: Any) -> Any:
        """The method's result. Raises its `ToolError`, or `PeerGoneError`."""
        if self.closed.is_set():
            raise PeerGoneError
        id = next(self._ids)
        future = self._asked[id] = asyncio.get_running_loop().create_future()
        try:
            await self._send({"id": id, "method": method, "params": params})
            reply = await future
        except anyio.get_cancelled_exc_class():
            if not self.closed.is_set():
                self._tasks.start_soon(self._send, {"id": id, "cancel": True})
            raise
        finally:
            del self._asked[id]
        if reply is None:
            raise PeerGoneError
        if "error" in reply:
            raise _error_from(reply["error"])
        return reply["result"]

    async def read(self, chunks: AsyncIterable[bytes]) -> None:
        try:
            async for line in _lines(chunks):
                # A dependency's start-up hook may print, before the pack's process can stop that.
                if (start := line.find(_START)) >= 0:
                    read = partial(loads, line[start:])
                    self._take(await in_thread_if(len(line) > QUICK_BYTES, read))
        finally:
            self.close()

    def close(self) -> None:
        self.closed.set()
        for id in self._asked:
            self._settle(id, None)

    def _take(self, message: Json) -> None:
        id = message["id"]
        if "method" in message:
            self._answering[id] = anyio.CancelScope()
            self._tasks.start_soon(self._answer, id, message["method"], message["params"])
        elif "cancel" not in message:
            self._settle(id, message)
        elif id in self._answering:
            self._answering[id].cancel()

    def _settle(self, id: int, reply: Json | None) -> None:
        future = self._asked.get(id)
        if future and not future.done():
            future.set_result(reply)

    async def _answer(self, id: int, method: str, params: Json) -> None:
        try:
            with self._answering[id]:
                try:
                    reply = {"result": await self._methods[method](**params)}
                except ToolError as error:
                    reply = {"error": _error_as_json(error)}
                await self._send({"id": id, **reply})
        except Exception as error:
            logger.exception("A request failed unexpectedly")
            text = f"The call failed with {type(error).__name__}; the gateway's log has the cause."
            internal = ToolError(Code.INTERNAL, text, next="Tell the user.", executed="unknown")
            await self._send({"id": id, "error": _error_as_json(internal)})
        finally:
            del self._answering[id]

    async def _send(self, message: Json) -> None:
        is_large = least_size(message, QUICK_BYTES) > QUICK_BYTES
        await self._write(await in_thread_if(is_large, lambda: dump(message).encode() + b"\n"))


@asynccontextmanager
async def connected(
    chunks: AsyncIterable[bytes], send: Send, methods: Methods
) -> AsyncIterator[Peer]:
    async with background() as tasks:
        peer = Peer(send, methods, tasks)
        tasks.start_soon(peer.read, chunks)
        try:
            yield peer
        finally:
            peer.close()


async def _lines(chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    parts: list[bytes] = []
    async for chunk in chunks:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield b"".join([*parts, end])
            parts.clear()
        parts.append(rest)


def as_json(value: object) -> Any:
    """A result or a dataclass as JSON values, for a `Peer` to send."""
    if isinstance(value, CallToolResult):
        return result_fields(value)
    return json_values(_adapter(type(value)).dump_python(value, warnings=False))


def from_json(kind: type[T], value: Any) -> T:
    read: T = _adapter(kind).validate_python(value)
    return read


_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


def _error_as_json(error: ToolError) -> Json:
    fields: Json = failure(error).structured_content["error"]
    return fields | {"attached": error.attached and as_json(error.attached)}


def _error_from(fields: Json) -> ToolError:
    attached = fields.pop("attached")
    error = ToolError(**fields)
    error.attached = attached and from_json(CallToolResult, attached)
    return error
