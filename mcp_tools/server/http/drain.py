"""While the server shuts down, running requests finish and new ones go elsewhere."""

from contextlib import nullcontext

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from mcp_tools.common.tasks import Activity
from mcp_tools.server.http.replies import refusal


class Drain:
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
