"""Whether the server takes work: what a load balancer asks, and draining at shutdown."""

from contextlib import nullcontext
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from mcp_tools.common.tasks import Activity
from mcp_tools.errors import StoreError
from mcp_tools.gateway import Gateway
from mcp_tools.server.http.replies import refusal

_WAIT_FOR_SOURCES = 10
"""Seconds after the start at which the server is ready, even if an upstream still hangs."""


class Drain:
    """While the server shuts down, running requests finish and new ones go elsewhere."""

    def __init__(self, activity: Activity) -> None:
        self.has_begun = False
        self._activity = activity

    def guard(self, app: ASGIApp) -> ASGIApp:
        async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
            headers = Headers(scope=scope)
            # A session's request may be the answer for which a running call is waiting.
            if self.has_begun and "mcp-session-id" not in headers:
                response = refusal(503, "The server is stopping. Nothing ran.", retry_after=1)
                response.headers["connection"] = "close"
                await response(scope, receive, send)
                return
            is_endless = (
                scope["method"] == "GET" or headers.get("mcp-method") == "subscriptions/listen"
            )
            with nullcontext() if is_endless else self._activity:
                await app(scope, receive, send)

        return guarded


@dataclass(frozen=True)
class Health:
    """The health checks. They need no token, so they give no details."""

    gateway: Gateway
    drain: Drain

    async def live(self, _: Request) -> Response:
        return PlainTextResponse("ok")

    async def ready(self, _: Request) -> Response:
        if self.drain.has_begun:
            return PlainTextResponse("stopping", 503)
        await self.gateway.catalog.settle(patience=_WAIT_FOR_SOURCES)
        try:
            await self.gateway.store.get("ready")
        except StoreError:
            return PlainTextResponse("no store", 503)
        return PlainTextResponse("ok")
