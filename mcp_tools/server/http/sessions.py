"""Each caller has a share of sessions, so that nobody can use up another's."""

from collections import defaultdict

from mcp.server.streamable_http import MCP_SESSION_ID_HEADER
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mcp_tools.server.http.guards import caller_of

MAX_SESSIONS = 200


class SessionShares:
    """Limits each caller's sessions.

    Many clients never end one, so past the limit the new session is served and the idlest is ended.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._requests: defaultdict[str, dict[str, int]] = defaultdict(dict)
        """For each caller, the requests under way in each session. The last one used is last."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        own = self._requests[caller_of(request).id]
        session = request.headers.get(MCP_SESSION_ID_HEADER, "")

        async def watch(message: Message) -> None:
            if message.get("status") == 200:
                if request.method == "DELETE":
                    own.pop(session, None)
                elif not session and (new := Headers(scope=message).get(MCP_SESSION_ID_HEADER)):
                    own[new] = 0
            await send(message)

        _count(own, session, +1)
        try:
            await self._app(scope, receive, watch)
        finally:
            _count(own, session, -1)
        while len(own) > MAX_SESSIONS:
            idlest = min(own, key=own.__getitem__)
            del own[idlest]
            await self._end(idlest, scope)

    async def _end(self, session: str, scope: Scope) -> None:
        """End a session with a DELETE, as its client would. The SDK offers no other way."""

        async def no_body() -> Message:
            return {"type": "http.request"}

        async def ignore(_: Message) -> None: ...

        headers = [(MCP_SESSION_ID_HEADER.encode(), session.encode())]
        await self._app({**scope, "method": "DELETE", "headers": headers}, no_body, ignore)


def _count(own: dict[str, int], session: str, change: int) -> None:
    if session in own:
        own[session] = own.pop(session) + change
