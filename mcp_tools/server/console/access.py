"""What every request passes: the session, the rate limit and the check against forgery."""

import hmac
import logging
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from starlette.requests import Request
from starlette.responses import Response

from mcp_tools.errors import AccessError, Code, StoreError, ToolError
from mcp_tools.gateway import Gateway
from mcp_tools.server.console.rendering import redirect
from mcp_tools.server.console.sessions import Sessions, new_cookie
from mcp_tools.server.console.visit import Visit
from mcp_tools.tool import Caller

logger = logging.getLogger(__name__)

Page = Callable[[Visit], Awaitable[Response]]
Endpoint = Callable[[Request], Awaitable[Response]]

_COOKIE = "mcp_tools_console"
_STATUS: dict[str, int] = {Code.TOOL_NOT_FOUND: 404, Code.PERMISSION_DENIED: 403}


@dataclass(frozen=True)
class Access:
    """Wraps pages in those checks, and serves the pages that log in and out."""

    gateway: Gateway
    sessions: Sessions
    throttle: Callable[[str], float]
    redeem: Callable[[str], str] | None

    def private(self, page: Page) -> Endpoint:
        async def for_members(visit: Visit) -> Response:
            return await page(visit) if visit.member else redirect("login")

        return self.public(for_members)

    def public(self, page: Page) -> Endpoint:
        async def endpoint(request: Request) -> Response:
            visit = Visit(self.gateway, request, request.cookies.get(_COOKIE) or new_cookie())
            try:
                visit.member = await self._member(visit.cookie)
                return await self._refusal(visit) or await page(visit)
            except ToolError as error:
                return visit.problem(_STATUS.get(error.code, 400), error.message)
            except AccessError as error:
                return visit.problem(error.status, str(error))
            except StoreError as error:
                logger.warning("The console cannot reach the state. %s", error)
                return visit.problem(503, "The gateway's state cannot be reached just now.")

        return endpoint

    async def show_login(self, visit: Visit) -> Response:
        if visit.member:
            return redirect("./")
        if self.redeem and (code := visit.query("code")):
            return await self._enter(visit, self.redeem(code))
        return _with_cookie(self._login_page(visit), visit.cookie, visit.request)

    async def log_in(self, visit: Visit) -> Response:
        return await self._enter(visit, visit.form.get("token", "").strip())

    async def log_out(self, visit: Visit) -> Response:
        await self.sessions.close(visit.cookie)
        return redirect("login")

    async def _enter(self, visit: Visit, token: str) -> Response:
        try:
            cookie = await self.sessions.open(token)
        except AccessError as error:
            return self._login_page(visit, str(error), status=403)
        return _with_cookie(redirect("./"), cookie, visit.request)

    def _login_page(self, visit: Visit, refusal: str = "", status: int = 200) -> Response:
        return visit.render("login", status, refusal=refusal, by_link=bool(self.redeem))

    async def _member(self, cookie: str) -> Caller | None:
        try:
            return await self.sessions.caller(cookie)
        except AccessError as error:
            if error.status == 503:
                raise
            return None

    async def _refusal(self, visit: Visit) -> Response | None:
        request = visit.request
        address = request.client.host if request.client else ""
        if wait := math.ceil(self.throttle(visit.member.id if visit.member else address)):
            response = visit.problem(429, f"Too many requests. Try again in {wait} s.")
            response.headers["retry-after"] = str(wait)
            return response
        if request.method == "POST":
            limit = self.gateway.config.http.max_body_bytes
            form = await request.form(max_files=0, max_part_size=limit)
            visit.form = {name: str(value) for name, value in form.items()}
            if not hmac.compare_digest(visit.form.get("csrf", "").encode(), visit.csrf.encode()):
                if visit.member and request.url.path.endswith("/login"):
                    return redirect("./")  # A double click, whose first click changed the cookie.
                return visit.problem(403, "This form is not from your session. Nothing was done.")
        return None


def _with_cookie(response: Response, cookie: str, request: Request) -> Response:
    # Behind a proxy that ends TLS, only the Origin says what the browser used.
    is_secure = request.headers.get("origin", request.url.scheme).startswith("https")
    # With no path, the browser keeps the cookie to the console's folder, whatever its prefix.
    response.set_cookie(_COOKIE, cookie, path=None, secure=is_secure, httponly=True, samesite="lax")
    return response
