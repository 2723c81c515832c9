"""A generator and a function as the pair of streams that the SDK takes for a transport.

The SDK's own transports pass each message through a memory stream and a task, which costs a
small call about a tenth of its time.
"""

from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable

import anyio
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.shared.message import SessionMessage
from mcp.types import JSONRPCMessage, JSONRPCRequest

_MOST_READ_AHEAD = 10
"""Of the notifications before the first request, only the last few are kept."""


class Incoming(ObjectReceiveStream[SessionMessage]):
    def __init__(self, messages: AsyncGenerator[JSONRPCMessage]) -> None:
        self._messages = messages
        self._read_ahead: deque[JSONRPCMessage] = deque(maxlen=_MOST_READ_AHEAD)

    async def first_request(self) -> JSONRPCRequest | None:
        """Look ahead to the first request, which `receive` still gives. None if none comes."""
        async for message in self._messages:
            self._read_ahead.append(message)
            if isinstance(message, JSONRPCRequest):
                return message
        return None

    async def receive(self) -> SessionMessage:
        if self._read_ahead:
            return SessionMessage(self._read_ahead.popleft())
        try:
            return SessionMessage(await anext(self._messages))
        except StopAsyncIteration:
            raise anyio.EndOfStream from None

    async def aclose(self) -> None:
        """Whoever opened the transport closes it."""


class Outgoing(ObjectSendStream[SessionMessage]):
    def __init__(self, write: Callable[[JSONRPCMessage], Awaitable[None]]) -> None:
        self._write = write

    async def send(self, item: SessionMessage) -> None:
        await self._write(item.message)

    async def aclose(self) -> None:
        """Whoever opened the transport closes it."""


def as_line(message: JSONRPCMessage) -> str:
    return message.model_dump_json(by_alias=True, exclude_unset=True) + "\n"
