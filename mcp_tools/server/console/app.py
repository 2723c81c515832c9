"""The routes of the console and of the members' pages, and the checks on every request."""

import hmac
import logging
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import BaseRoute, Mount, Route, Router
from starlette.types import ASGIApp

from mcp_tools.access.identities import Identities
from mcp_tools.access.openid import RETURN_PATH, OpenIdClient
from mcp_tools.errors import AccessError, Code, StoreError, ToolError, VaultError
from mcp_tools.gateway import Gateway
from mcp_tools.server.console.login import Identify, LapsedError, Login, Sessions
from mcp_tools.server.console.pages import (
    activity,
    approvals,
    connect,
    result,
    run,
    search,
)
from mcp_tools.server.console.visit import CONNECT, CONSOLE, Area, Visit, redirect, render, way_up
from mcp_tools.sources.accounts import reached_at
from mcp_tools.tool import Caller

logger = logging.getLogger(__name__)

_Page = Callable[[Visit], Awaitable[Response]]
_Endpoint = Callable[[Request], Awaitable[Response]]

_STATUS: dict[str, int] = {Code.TOOL_NOT_FOUND: 404, Code.PERMISSION_DENIED: 403}

_STYLE = Path(__file__).with_name("console.css")


@dataclass(frozen=True)
class Access:
    """Wraps one area's pages in the checks of the session, the rate limit and the CSRF token.

    Args:
        throttle: Counts someone's request, and returns how many seconds they must wait.
    """

    gateway: Gateway
    area: Area
    login: Login
    throttle: Callable[[str], float]

    def private(self, page: _Page) -> _Endpoint:
        return partial(self._respond, page=page, is_private=True)

    def public(self, page: _Page) -> _Endpoint:
        return partial(self._respond, page=page, is_private=False)

    async def _respond(self, request: Request, page: _Page, is_private: bool) -> Response:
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

    async def _serve(self, visit: Visit, page: _Page, is_private: bool) -> Response:
        try:
            visit.member, visit.name = await self.login.sessions.member(visit.cookie)
        except AccessError as error:
            # While the issuer is down, one can still log out, or in with a token.
            if error.status == 503 and is_private:
                raise
            visit.refusal = error
        if refusal := self._too_many(visit):
            return refusal
        if is_private and not visit.member:
            return await self._ask_to_log_in(visit)
        return await self._read_form(visit) or await page(visit)

    async def _ask_to_log_in(self, visit: Visit) -> Response:
        if visit.request.method == "POST":
            return visit.go_to(self.area.login, next=visit.here, unsent="1")
        if isinstance(visit.refusal, LapsedError) and (openid := self.login.sessions.openid):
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


def console_app(access: Access) -> ASGIApp:
    routes = [
        Route("/", access.private(activity.overview)),
        Route("/calls", access.private(activity.calls)),
        Route("/packs", access.private(activity.packs)),
        Route("/pack", access.private(activity.pack)),
        Route("/search", access.private(search.search)),
        Route("/searches", access.private(search.searches)),
        Route("/tool", access.private(run.show)),
        Route("/tool", access.private(run.run), methods=["POST"]),
        Route("/answer", access.private(run.show)),
        Route("/answer", access.private(run.answer), methods=["POST"]),
        Route("/result", access.private(result.show)),
        Route("/download", access.private(result.download)),
        Route("/changes", access.private(approvals.show_changes)),
        Route("/changes", access.private(approvals.approve_changes), methods=["POST"]),
        Route("/approvals", access.private(approvals.waiting)),
        Route("/approvals", access.private(approvals.decide), methods=["POST"]),
    ]
    return _area_app(access, routes)


def connect_app(access: Access) -> ASGIApp:
    routes = [
        Route("/", access.private(connect.listing)),
        Route("/callback/{issuer}", access.private(connect.come_back)),
        Route("/{name}", access.private(connect.show)),
        Route("/{name}", access.private(connect.change), methods=["POST"]),
    ]
    return _area_app(access, routes)


def _area_app(access: Access, pages: list[Route]) -> ASGIApp:
    area, login = access.area, access.login
    routes = [
        Route(f"/{area.login}", access.public(login.show)),
        Route(f"/{area.login}", access.public(login.log_in), methods=["POST"]),
        Route(f"/{area.logout}", access.public(login.log_out), methods=["POST"]),
        Route("/console.css", _style),
        *pages,
        Route("/{rest:path}", access.public(_no_such_page), methods=["GET", "POST"]),
    ]
    return Router(routes, max_body_size=access.gateway.config.http.max_body_bytes)


def page_routes(
    gateway: Gateway,
    identities: Identities,
    throttle: Callable[[str], float],
    guard: Callable[[ASGIApp], ASGIApp],
) -> list[BaseRoute]:
    """A team server's pages: the connections for every member, and the console for some roles."""
    issuer, url = identities.issuer(), gateway.config.http.url
    openid = OpenIdClient(issuer, url) if issuer and issuer.config.client_id and url else None

    async def identify_operator(token: str) -> Caller:
        caller = await identities.identify(token)
        if not gateway.config.role_of(caller).console:
            raise AccessError(f"The role {caller.role} may not use the console.", status=403)
        return caller

    def access(area: Area, identify: Identify) -> Access:
        sessions = Sessions(gateway.store, identify, openid)
        return Access(gateway, area, Login(sessions), throttle)

    return [
        Route("/console", partial(_to_the_folder, CONSOLE)),
        Route("/connect", partial(_to_the_folder, CONNECT)),
        Route(RETURN_PATH, _to_the_login_that_began),
        Mount("/console", guard(console_app(access(CONSOLE, identify_operator)))),
        Mount("/connect", guard(connect_app(access(CONNECT, identities.identify)))),
    ]


async def unknown_address(request: Request, _: Exception) -> Response:
    """The 404 outside both areas. Only a browser gets a page, since programs probe addresses."""
    if "text/html" not in request.headers.get("accept", ""):
        return PlainTextResponse("Not Found", 404)
    return render("unknown", 404, root=way_up(request))


async def _to_the_folder(area: Area, _: Request) -> Response:
    return redirect(f"{area.name}/")


async def _to_the_login_that_began(request: Request) -> Response:
    """Redirect to the login page that `state` names. The issuer has one address for both."""
    began_in, _, _ = request.query_params.get("state", "").partition(".")
    area = CONSOLE if began_in == CONSOLE.name else CONNECT
    return redirect(f"{area.name}/{area.login}?{request.query_params}")


async def _no_such_page(visit: Visit) -> Response:
    return visit.problem(404, "There is no page at this address.")


async def _style(_: Request) -> Response:
    return FileResponse(_STYLE, media_type="text/css", headers={"cache-control": "max-age=300"})
