"""The HTTP transports: Streamable HTTP, and the older SSE."""

import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import httpx2
from mcp.client.oauth import AuthorizationRequiredError, OAuthError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client

from mcp_tools.config import ServerConfig
from mcp_tools.errors import ToolError
from mcp_tools.sources.source import Host
from mcp_tools.sources.upstream.bodies import checked
from mcp_tools.sources.upstream.failures import RequestError, SessionLostError, explain, refusal
from mcp_tools.sources.upstream.messages import EndlessMessageError
from mcp_tools.sources.upstream.oauth import Login, can_log_in

_TIMEOUT = httpx2.Timeout(None, connect=15)  # Each call has a deadline of its own.
_GOODBYE_TIMEOUT = httpx2.Timeout(2)
_FLATTENED_BY_THE_SDK = (401, 403, 429, 502, 503, 504)
# The protocol says 404, but many servers answer an unknown session with 400 and these words.
_NO_SESSION = re.compile(rb"session[ _-]?id|(invalid|unknown) session|not initialized", re.I)


@asynccontextmanager
async def http_transport(
    name: str, settings: ServerConfig, host: Host, on_end: Callable[[str], None]
) -> AsyncIterator[Any]:
    """`on_end` hears when the connection is dead, and has to be opened again."""
    assert settings.url is not None
    if settings.uses_sse:
        client = _SseClient(name, settings, host, on_end)
        transport = sse_client(
            settings.url,
            httpx_client_factory=lambda *_, **__: client,
            max_sse_event_size=None,  # The client limits each message.
        )
        async with transport as streams:
            try:
                yield streams
            finally:
                client.on_end = lambda _: None  # From here on, it is we who end the stream.
        return
    async with (
        _Client(name, settings, host) as http_client,
        streamable_http_client(
            settings.url,
            http_client=http_client,
            max_sse_event_size=None,  # The client limits each message.
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams


class _Client(httpx2.AsyncClient):
    """Explains a failed request here, where it is known how far that one request got."""

    def __init__(self, name: str, settings: ServerConfig, host: Host) -> None:
        self._name = name
        self._host = host
        self._login = (
            Login(name, settings, host.config, host.store, is_shared=host.is_shared)
            if can_log_in(settings)
            else None
        )
        auth = self._login.auth if self._login else None
        super().__init__(headers=settings.headers, timeout=_TIMEOUT, auth=auth)

    async def send(
        self, request: httpx2.Request, *, stream: bool = False, **options: Any
    ) -> httpx2.Response:
        if request.method == "DELETE":
            request.extensions["timeout"] = _GOODBYE_TIMEOUT.as_dict()
        try:
            response = await checked(await super().send(request, stream=True, **options))
            await self._check(response)
            if not stream:
                await response.aread()
        except ToolError as error:
            raise RequestError(error) from None
        except OAuthError as error:
            assert self._login is not None
            if isinstance(error, AuthorizationRequiredError):
                await self._login.expect(error, self._host)
            raise RequestError(self._login.explain(error)) from None
        except httpx2.RequestError as error:
            raise RequestError(explain(self._name, error)) from None
        return response

    async def _check(self, response: httpx2.Response) -> None:
        if response.request.method != "POST":
            return
        if response.status_code in _FLATTENED_BY_THE_SDK:
            await response.aclose()
            raise RequestError(refusal(self._name, response))
        if MCP_SESSION_ID in response.request.headers and await _has_no_session(response):
            raise SessionLostError


class _SseClient(_Client):
    """The SDK's SSE transport stops sending for good after an error that it does not expect."""

    def __init__(
        self, name: str, settings: ServerConfig, host: Host, on_end: Callable[[str], None]
    ) -> None:
        super().__init__(name, settings, host)
        self.on_end = on_end

    async def _check(self, response: httpx2.Response) -> None:
        is_stream = response.request.method == "GET"
        if not is_stream and await _has_no_session(response):
            raise SessionLostError
        if response.is_error:
            await response.aclose()
            raise RequestError(refusal(self._name, response))
        if is_stream and response.is_success:
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            response.stream = _Events(response.stream, self)


class _Events(httpx2.AsyncByteStream):
    """The stream that is an SSE session: when it ends, so has the session."""

    def __init__(self, stream: httpx2.AsyncByteStream, client: _SseClient) -> None:
        self._stream = stream
        self._client = client

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            with suppress(httpx2.TransportError, EndlessMessageError):
                async for chunk in self._stream:
                    yield chunk
        finally:
            self._client.on_end("closed its event stream")

    async def aclose(self) -> None:
        await self._stream.aclose()


async def _has_no_session(response: httpx2.Response) -> bool:
    if response.status_code not in (400, 404):
        return False
    body = await response.aread()
    return response.status_code == 404 or bool(_NO_SESSION.search(body))
