"""What every request passes: the session, the rate limit and the check against forgery."""

import hmac
import logging
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from starlette.requests import Request
from starlette.responses import Response

from mcp_tools.errors import AccessError, Code, StoreError, ToolError, VaultError
from mcp_tools.gateway import Gateway
from mcp_tools.server.console.areas import Area
from mcp_tools.server.console.login import Login
from mcp_tools.server.console.sessions import LapsedError
from mcp_tools.server.console.visit import Visit
from mcp_tools.sources.accounts import reached_at

logger = logging.getLogger(__name__)

Page = Callable[[Visit], Awaitable[Response]]
Endpoint = Callable[[Request], Awaitable[Response]]

_STATUS: dict[str, int] = {Code.TOOL_NOT_FOUND: 404, Code.PERMISSION_DENIED: 403}


@dataclass(frozen=True)
class Access:
    """Wraps one area's pages in those checks.

    Args:
        throttle: Counts someone's request, and returns how many seconds they must wait.
    """

    gateway: Gateway
    area: Area
    login: Login
    throttle: Callable[[str], float]

    def private(self, page: Page) -> Endpoint:
        return self._endpoint(page, is_private=True)

    def public(self, page: Page) -> Endpoint:
        return self._endpoint(page, is_private=False)

    def _endpoint(self, page: Page, *, is_private: bool) -> Endpoint:
        async def endpoint(request: Request) -> Response:
            cookie = request.cookies.get(self.login.cookie, "")
            visit = Visit(self.gateway, request, self.area, cookie)
            reached_at.set(visit.site)
            try:
                return await self._serve(visit, page, is_private)
            except ToolError as error:
                return visit.problem(_STATUS.get(error.code, 400), error.message)
            except AccessError as error:
                return visit.problem(error.status, str(error))
            except VaultError as error:
                return visit.problem(503, self.gateway.accounts.advice.locked(error).message)
            except StoreError as error:
                logger.warning("The pages cannot use the state. %s", error)
                return visit.problem(503, "The gateway's state cannot be reached just now.")

        return endpoint

    async def _serve(self, visit: Visit, page: Page, is_private: bool) -> Response:
        has_lapsed = False
        try:
            visit.member, visit.name = await self.login.sessions.member(visit.cookie)
        except AccessError as error:
            # While the issuer is down, one can still log out, or in with a token.
            if error.status == 503 and is_private:
                raise
            has_lapsed = isinstance(error, LapsedError)
        if refusal := self._too_many(visit):
            return refusal
        if is_private and not visit.member:
            return await self._ask_to_log_in(visit, has_lapsed)
        return await self._read_form(visit) or await page(visit)

    async def _ask_to_log_in(self, visit: Visit, has_lapsed: bool) -> Response:
        if visit.request.method == "POST":
            return visit.go_to(self.area.login, next=visit.here, unsent="1")
        if has_lapsed and (openid := self.login.sessions.openid):
            # An issuer that still knows them sends them straight back.
            return await self.login.go_to_issuer(visit, openid, visit.here)
        # A source's answer to a login is of use only in the session that asked for it.
        return visit.go_to(self.area.login, next="" if visit.query("state") else visit.here)

    def _too_many(self, visit: Visit) -> Response | None:
        address = visit.request.client.host if visit.request.client else ""
        if not (wait := math.ceil(self.throttle(visit.member.id if visit.member else address))):
            return None
        response = visit.problem(429, f"Too many requests. Try again in {wait} s.")
        response.headers["retry-after"] = str(wait)
        return response

    async def _read_form(self, visit: Visit) -> Response | None:
        """Fill in `visit.form`. Returns the refusal of a form that is not this session's."""
        if visit.request.method != "POST":
            return None
        limit = self.gateway.config.http.max_body_bytes
        form = await visit.request.form(max_files=0, max_part_size=limit)
        visit.form = {name: str(value) for name, value in form.items()}
        csrf = self.login.csrf_of(visit)
        if csrf and hmac.compare_digest(visit.form.get("csrf", "").encode(), csrf.encode()):
            return None
        if not visit.cookie and visit.here == self.area.logout:
            return visit.go_to(self.area.login, afresh="1")  # Another tab has logged out.
        message = "This form is not from your session. Nothing was done."
        is_a_page = visit.here != self.area.logout
        return visit.render("problem", 403, message=message, may_reopen=is_a_page)
