"""What operators watch: health checks, metrics, and draining at shutdown."""

from contextlib import nullcontext
from dataclasses import dataclass

import prometheus_client as prometheus
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mcp_tools.catalog import State
from mcp_tools.common.tasks import Activity
from mcp_tools.errors import StoreError
from mcp_tools.gateway import Gateway
from mcp_tools.server.http.guards import caller_of, refusal
from mcp_tools.tool import Json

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
        await self.gateway.catalog.wait(patience=_WAIT_FOR_SOURCES)
        try:
            await self.gateway.store.get("ready")
        except StoreError:
            return PlainTextResponse("no store", 503)
        return PlainTextResponse("ok")


class Metrics:
    """Prometheus metrics. No label takes a value that a caller chooses."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self._registry)
        own: Json = {"namespace": "mcp_tools", "registry": self._registry}
        self._requests = prometheus.Counter("http_requests", "HTTP requests.", ["status"], **own)
        self._calls = prometheus.Counter("calls", "Calls that ended.", ["pack", "outcome"], **own)
        self._seconds = prometheus.Histogram("call_seconds", "Time of a call.", ["pack"], **own)
        self._up = prometheus.Gauge("source_up", "Whether a source is not down.", ["pack"], **own)
        self._tools = prometheus.Gauge("tools", "Tools in the catalog.", ["pack"], **own)
        gateway.log.watchers.append(self._on_call)

    def count(self, app: ASGIApp) -> ASGIApp:
        async def counted(scope: Scope, receive: Receive, send: Send) -> None:
            async def watch(message: Message) -> None:
                if message["type"] == "http.response.start":
                    self._requests.labels(message["status"]).inc()
                await send(message)

            await app(scope, receive, watch)

        return counted

    async def show(self, request: Request) -> Response:
        if not self._gateway.config.role_of(caller_of(request)).metrics:
            return refusal(403, "This needs a role with metrics = true.")
        self._up.clear()  # A source may have been removed.
        self._tools.clear()
        for mount in self._gateway.catalog.mounts.values():
            if mount.state not in (State.NOT_CONFIGURED, State.NOT_CONNECTED):
                self._up.labels(mount.name).set(mount.state is not State.DOWN)
                self._tools.labels(mount.name).set(len(mount.listing.tools))
        text = prometheus.generate_latest(self._registry)
        return Response(text, media_type=prometheus.CONTENT_TYPE_PLAIN_0_0_4)

    def _on_call(self, entry: Json) -> None:
        pack = entry["pack"] or ""
        self._calls.labels(pack, entry["outcome"]).inc()
        self._seconds.labels(pack).observe(entry["ms"] / 1_000)
