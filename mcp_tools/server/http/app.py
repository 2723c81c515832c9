"""The routes, and the guards in front of them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from mcp.server.streamable_http_manager import StreamableHTTPASGIApp, StreamableHTTPSessionManager
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from mcp_tools.gateway import Gateway
from mcp_tools.identity import Identities
from mcp_tools.server.app import create_server
from mcp_tools.server.console import console_routes
from mcp_tools.server.digits import UnmarkingApp, marking_numbers
from mcp_tools.server.http.bearer import METADATA_PATH, Bearer, caller_of, resource_metadata
from mcp_tools.server.http.drain import Drain
from mcp_tools.server.http.health import Health
from mcp_tools.server.http.hosts import KnownHosts
from mcp_tools.server.http.metrics import Metrics
from mcp_tools.server.http.replies import refusal
from mcp_tools.server.http.sessions import SessionShares
from mcp_tools.server.http.throttle import Throttle
from mcp_tools.state import require_durable


class HttpApp:
    """An ASGI app for a gateway that is not open yet. Mounted in another app, it needs that app
    to enter `lifespan`."""

    def __init__(self, gateway: Gateway) -> None:
        gateway.is_shared = True
        self.gateway = gateway
        # A session of the older protocol lives in one process, and replicas may not be sticky.
        wanted = gateway.config.http.sessions
        self.has_sessions = not gateway.config.state.url if wanted is None else wanted
        self._drain = Drain(gateway.activity)
        self._app: ASGIApp = refusal(503, "The gateway's lifespan has not been entered.")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = Router(lifespan=self.lifespan) if scope["type"] == "lifespan" else self._app
        await app(scope, receive, send)

    @asynccontextmanager
    async def lifespan(self, _: object = None) -> AsyncIterator[None]:
        async with self.gateway as gateway:
            await require_durable(gateway.store)
            sessions = StreamableHTTPSessionManager(
                marking_numbers(create_server(gateway, lambda context: caller_of(context.request))),
                stateless=not self.has_sessions,
                max_request_body_size=gateway.config.http.max_body_bytes,
                max_sessions=None,  # The limit is for each caller.
            )
            async with sessions.run():
                self._app = self._wire(SessionShares(UnmarkingApp(StreamableHTTPASGIApp(sessions))))
                gateway.start()
                yield
                await self.drain()

    async def drain(self) -> None:
        """Take no new work, and wait for the calls that are running."""
        if not self._drain.has_begun:
            self._drain.has_begun = True
            with anyio.move_on_after(self.gateway.config.http.drain_timeout):
                await self.gateway.activity.ended()

    def _wire(self, mcp: ASGIApp) -> Starlette:
        gateway, http = self.gateway, self.gateway.config.http
        identities = Identities(gateway.config, gateway.store)
        health, metrics = Health(gateway, self._drain), Metrics(gateway)
        throttle = Throttle(http.rate)
        bearer = Middleware(Bearer, identities, http, throttle)
        routes = [
            Route("/mcp", mcp, middleware=[bearer, Middleware(self._drain.guard)]),
            Route("/metrics", metrics.show, middleware=[bearer]),
            Route("/healthz", health.live),
            Route("/readyz", health.ready),
            Route(METADATA_PATH + "{resource:path}", resource_metadata(http)),
            *console_routes(gateway, identities, throttle.wait, self._drain.guard),
        ]
        guards = [
            Middleware(metrics.count),
            Middleware(KnownHosts, http),
            Middleware(
                CORSMiddleware,
                allow_origins=http.allowed_origins,
                allow_methods=["GET", "POST", "DELETE"],
                allow_headers=["*"],
                expose_headers=["mcp-session-id", "www-authenticate", "retry-after"],
            ),
        ]
        return Starlette(routes=routes, middleware=guards)
