"""The body of an upstream's HTTP response, passed through the checks of `matching`."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

import httpx2
from mcp import types

from mcp_tools.sources.body import read_body
from mcp_tools.sources.upstream.matching import OwnReply, SharedReplies, unusable
from mcp_tools.sources.upstream.messages import prepare, quote, split

_OUTDATED_HEADERS = (b"content-encoding", b"content-length")

Replies = OwnReply | SharedReplies | None
"""What a body is expected to answer."""


async def checked(response: httpx2.Response, replies: Replies) -> httpx2.Response:
    """A response to use in its place. Raises `ToolError` for a plain body that is too large."""
    headers = httpx2.Headers(
        [pair for pair in response.headers.raw if pair[0].lower() not in _OUTDATED_HEADERS]
    )
    if response.is_success and headers.get("content-type", "").lower().startswith(
        "text/event-stream"
    ):
        stream: httpx2.AsyncByteStream = _CheckedEvents(response, replies)
    else:
        async with aclosing(response):
            body = await read_body(response)
        if isinstance(replies, OwnReply) and response.is_success:
            body = await _reply_in(body, response.status_code, replies)
            headers["content-type"] = "application/json"
        stream = httpx2.ByteStream(body if response.is_success else await prepare(body))
    replacement = httpx2.Response(
        response.status_code,
        headers=headers,
        stream=stream,
        request=response.request,
        extensions=response.extensions,
        history=response.history,
    )
    replacement.next_request = response.next_request
    return replacement


async def _reply_in(body: bytes, status: int, expected: OwnReply) -> bytes:
    for message in await expected.read(body):
        if isinstance(message.parsed, types.JSONRPCResponse | types.JSONRPCError):
            return message.data
    said = quote(body.decode(errors="replace")) or "no body"
    return unusable(expected.id, f"it is not MCP, but HTTP {status} with: {said}").data


class _CheckedEvents(httpx2.AsyncByteStream):
    def __init__(self, response: httpx2.Response, replies: Replies) -> None:
        self._replies = replies
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async with (
            aclosing(self._with_plain_line_ends()) as chunks,
            aclosing(split(chunks, b"\n\n", prefix=b"data: ")) as events,
        ):
            async for event in events:
                yield await _checked_event(event, self._replies)

    async def _with_plain_line_ends(self) -> AsyncGenerator[bytes]:
        """An event's lines may end in CR, LF or both."""
        is_after_cr = False
        async with aclosing(self._response.aiter_bytes()) as chunks:
            async for chunk in chunks:
                rest = chunk.removeprefix(b"\n") if is_after_cr else chunk
                is_after_cr = chunk.endswith(b"\r")
                yield rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    async def aclose(self) -> None:
        await self._response.aclose()


async def _checked_event(event: bytes, replies: Replies) -> bytes:
    """An event for each message in this one. With none, its id still counts for resuming."""
    lines = event.split(b"\n")
    others = [line for line in lines if not line.startswith(b"data:")]
    data = b"\n".join(line.removeprefix(b"data:") for line in lines if line.startswith(b"data:"))
    kinds = [line[6:].strip() for line in others if line.startswith(b"event:")]
    if kinds == [b"endpoint"] and isinstance(replies, OwnReply):
        others, messages = [], [unusable(replies.id, "it opens the older SSE transport").data]
    elif not data.strip() or kinds not in ([], [b"message"]):
        return event + b"\n\n"
    elif replies is None:
        messages = [await prepare(data)]
    else:
        messages = [message.data for message in await replies.read(data)] or [b""]
    return b"".join(
        b"\n".join([*others, b"data: " + message.replace(b"\n", b"\ndata: "), b"\n"])
        for message in messages
    )
