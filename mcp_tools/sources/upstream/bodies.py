"""The body of an upstream's HTTP response, passed through the checks of `messages`."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

import httpx2

from mcp_tools.sources.body import read_body
from mcp_tools.sources.upstream.messages import prepare, split

_OUTDATED_HEADERS = (b"content-encoding", b"content-length")


async def checked(response: httpx2.Response) -> httpx2.Response:
    """A response to use in its place. Raises `ToolError` for a plain body that is too large."""
    if response.headers.get("content-type", "").lower().startswith("text/event-stream"):
        stream: httpx2.AsyncByteStream = _CheckedEvents(response)
    else:
        async with aclosing(response):
            stream = httpx2.ByteStream(await prepare(await read_body(response)))
    headers = [pair for pair in response.headers.raw if pair[0].lower() not in _OUTDATED_HEADERS]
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


class _CheckedEvents(httpx2.AsyncByteStream):
    def __init__(self, response: httpx2.Response) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async with (
            aclosing(self._with_plain_line_ends()) as chunks,
            aclosing(split(chunks, b"\n\n", prefix=b"data: ")) as events,
        ):
            async for event in events:
                yield await _prepared(event) + b"\n\n"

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


async def _prepared(event: bytes) -> bytes:
    lines = event.split(b"\n")
    data = b"\n".join(line.removeprefix(b"data:") for line in lines if line.startswith(b"data:"))
    if (prepared := await prepare(data)) is data:
        return event
    others = [line for line in lines if not line.startswith(b"data:")]
    return b"\n".join([*others, b"data: " + prepared])
