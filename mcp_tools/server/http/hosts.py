"""Checks Host and Origin, so that no web page reaches the server by DNS rebinding or CORS."""

from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from mcp_tools.config.team import HttpConfig
from mcp_tools.server.http.replies import refusal

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class KnownHosts:
    def __init__(self, app: ASGIApp, config: HttpConfig) -> None:
        self._app = app
        self._public = public = urlsplit((config.url or "").lower())
        self._hosts = {*_LOOPBACK, *config.allowed_hosts, public.hostname} - {None}
        self._origins = {*config.allowed_origins}
        if config.url:
            self._origins.add(f"{public.scheme}://{public.netloc}")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if ("https", Headers(scope=scope).get("host", "").lower()) == self._public[:2]:
            # A proxy has ended TLS, and a redirect must not lead the client out of it.
            scope["scheme"] = "https"
        await (self._refusal(scope) or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        host = ",".join(headers.getlist("host")).lower()
        # The address that was connected to is safe: only a name can be rebound.
        own_address, _ = scope.get("server") or ("", 0)
        if (name := _without_port(host)) not in self._hosts and name != own_address:
            return refusal(
                421, "This Host is not the server's. See url and allowed_hosts in [http]."
            )
        own_origins = (f"http://{host}", f"https://{host}")
        for origin in map(str.lower, headers.getlist("origin")):
            if origin not in own_origins and origin not in self._origins:
                return refusal(403, "This Origin is not allowed. See allowed_origins in [http].")
        return None


def _without_port(host: str) -> str:
    name, colon, port = host.rpartition(":")
    return (name if colon and port.isdecimal() else host).removeprefix("[").removesuffix("]")
