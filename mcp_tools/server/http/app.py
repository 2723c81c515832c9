"""The routes, and the guards in front of them."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial

import anyio
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from mcp_tools.access.identities import Identities
from mcp_tools.config.team import HttpConfig
from mcp_tools.gateway import Gateway
from mcp_tools.server.app import create_server
from mcp_tools.server.console import page_routes, unknown_address
from mcp_tools.server.console.visit import mounted_at
from mcp_tools.server.digits import UnmarkingApp, marking_numbers
from mcp_tools.server.http.guards import (
    METADATA_PATH,
    Bearer,
    KnownHosts,
    SessionShares,
    Throttle,
    caller_of,
    refusal,
    resource_metadata,
)
from mcp_tools.server.http.monitoring import Drain, Health, Metrics
from mcp_tools.server.unreadable import RefusingApp
from mcp_tools.sources.accounts import reached_at
from mcp_tools.sources.oauth.login import NATIVE_CLIENT_PATH, WEB_CLIENT_PATH, client_document
from mcp_tools.state import require_durable


class HttpApp:
    """An ASGI app for a gateway that is not open yet.

    An app that mounts it must enter `lifespan`.
    """

    def __init__(self, gateway: Gateway) -> None:
        gateway.is_shared = True
        self.gateway = gateway
        # A session of the older protocol lives in one process, and replicas may not be sticky.
        wanted = gateway.config.http.sessions
        self.has_sessions = not gateway.config.state.url if wanted is None else wanted
        self._drain = Drain(gateway.activity)
        self._app: ASGIApp = refusal(503, "The gateway's lifespan has not been entered.")
        self._build: Callable[[], ASGIApp] | None = None
        self._built_for: HttpConfig | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = Router(lifespan=self.lifespan) if scope["type"] == "lifespan" else self._current_app()
        await app(scope, receive, send)

    def _current_app(self) -> ASGIApp:
        """The routes and guards, built anew whenever `[http]` has changed."""
        http = self.gateway.config.http
        if self._build and http is not self._built_for:
            if http != self._built_for:
                self._app = self._build()
            self._built_for = http
        return self._app

    @asynccontextmanager
    async def lifespan(self, _: object = None) -> AsyncIterator[None]:
        async with self.gateway as gateway:
            await require_durable(gateway.store)
            async with _transport(gateway, has_sessions=self.has_sessions) as mcp:
                identities = Identities(lambda: gateway.config, gateway.store)
                self._build = partial(self._wire, mcp, identities, Metrics(gateway))
                gateway.start()
                gateway.follow_config()
                yield
                await self.drain()

    async def drain(self) -> None:
        """Take no new work, and wait for the calls that are running."""
        if not self._drain.has_begun:
            self._drain.has_begun = True
            with anyio.move_on_after(self.gateway.config.http.drain_timeout):
                await self.gateway.activity.ended()

    def _wire(self, mcp: ASGIApp, identities: Identities, metrics: Metrics) -> Starlette:
        gateway, http = self.gateway, self.gateway.config.http
        health = Health(gateway, self._drain)
        throttle = Throttle(http.rate)
        bearer = Middleware(Bearer, identities, http, throttle)
        admission = [bearer, Middleware(self._drain.guard), Middleware(_noting_address)]
        routes = [
            Route("/mcp", mcp, middleware=admission),
            Route("/mcp/", mcp, middleware=admission),  # Many clients follow no redirect of a POST.
            Route("/metrics", metrics.show, middleware=[bearer]),
            Route("/healthz", health.live),
            Route("/readyz", health.ready),
            Route(METADATA_PATH + "{resource:path}", partial(resource_metadata, http)),
            *_client_documents(gateway.accounts.public_site),
            *page_routes(gateway, identities, throttle.wait, self._drain.guard),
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
        return Starlette(
            routes=routes, middleware=guards, exception_handlers={404: unknown_address}
        )


@asynccontextmanager
async def _transport(gateway: Gateway, *, has_sessions: bool) -> AsyncIterator[ASGIApp]:
    """MCP over HTTP, for requests that have passed the guards."""
    manager = partial(
        StreamableHTTPSessionManager,
        marking_numbers(create_server(gateway, lambda context: caller_of(context.request))),
        max_request_body_size=gateway.config.http.max_body_bytes,
        max_sessions=None,  # The limit is for each caller.
    )
    streaming = manager(stateless=not has_sessions)
    plain = manager(stateless=True, json_response=True)

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        chosen = plain if _is_search(Headers(scope=scope)) else streaming
        await chosen.handle_request(scope, receive, send)

    async with streaming.run(), plain.run():
        yield SessionShares(RefusingApp(UnmarkingApp(answer)))


def _is_search(headers: Headers) -> bool:
    """Whether a request is a search that belongs to no session.

    A search sends no progress and waits a few seconds at most, so it needs no stream. The SDK
    refuses a request whose body differs from these headers.
    """
    return (
        headers.get("mcp-protocol-version") in MODERN_PROTOCOL_VERSIONS
        and headers.get("mcp-method") == "tools/call"
        and headers.get("mcp-name") == "search_tools"
    )


def _client_documents(site: str) -> list[Route]:
    """What an issuer fetches to know the gateway as a client, in place of a registration."""
    paths = (WEB_CLIENT_PATH, NATIVE_CLIENT_PATH) if site else ()
    return [
        Route(path, JSONResponse(client_document(site, path)), methods=["GET"]) for path in paths
    ]


def _noting_address(app: ASGIApp) -> ASGIApp:
    async def noting(scope: Scope, receive: Receive, send: Send) -> None:
        reached_at.set(mounted_at(Request(scope)))
        await app(scope, receive, send)

    return noting
