"""The routes of the console, and of the members' pages."""

from collections.abc import Callable
from pathlib import Path

from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import BaseRoute, Mount, Route, Router
from starlette.types import ASGIApp

from mcp_tools.access.identities import Identities
from mcp_tools.access.openid import RETURN_PATH, OpenIdClient
from mcp_tools.errors import AccessError
from mcp_tools.gateway import Gateway
from mcp_tools.server.console import connect
from mcp_tools.server.console.access import Access, Endpoint
from mcp_tools.server.console.areas import CONNECT, CONSOLE, Area, way_up
from mcp_tools.server.console.login import Login
from mcp_tools.server.console.pages import (
    activity,
    approvals,
    catalog,
    changes,
    result,
    run,
    search,
    searches,
)
from mcp_tools.server.console.rendering import redirect, render
from mcp_tools.server.console.sessions import Identify, Sessions
from mcp_tools.server.console.visit import Visit
from mcp_tools.tool import Caller

_STYLE = Path(__file__).with_name("console.css")


def console_app(access: Access) -> ASGIApp:
    routes = [
        Route("/", access.private(activity.overview)),
        Route("/calls", access.private(activity.calls)),
        Route("/packs", access.private(catalog.packs)),
        Route("/pack", access.private(catalog.pack)),
        Route("/search", access.private(search.search)),
        Route("/searches", access.private(searches.searches)),
        Route("/tool", access.private(run.show)),
        Route("/tool", access.private(run.run), methods=["POST"]),
        Route("/answer", access.private(run.show)),
        Route("/answer", access.private(run.answer), methods=["POST"]),
        Route("/result", access.private(result.show)),
        Route("/download", access.private(result.download)),
        Route("/changes", access.private(changes.show)),
        Route("/changes", access.private(changes.approve), methods=["POST"]),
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
        Route("/console", _to_the_folder(CONSOLE)),
        Route("/connect", _to_the_folder(CONNECT)),
        Route(RETURN_PATH, _to_the_login_that_began),
        Mount("/console", guard(console_app(access(CONSOLE, identify_operator)))),
        Mount("/connect", guard(connect_app(access(CONNECT, identities.identify)))),
    ]


async def unknown_address(request: Request, _: Exception) -> Response:
    """The answer outside both areas. Programs probe for addresses, and need no page."""
    if "text/html" not in request.headers.get("accept", ""):
        return PlainTextResponse("Not Found", 404)
    return render("unknown", 404, root=way_up(request))


def _to_the_folder(area: Area) -> Endpoint:
    async def endpoint(_: Request) -> Response:
        return redirect(f"{area.name}/")

    return endpoint


async def _to_the_login_that_began(request: Request) -> Response:
    """The issuer knows one address for both areas, and `state` says which is meant."""
    began_in, _, _ = request.query_params.get("state", "").partition(".")
    area = CONSOLE if began_in == CONSOLE.name else CONNECT
    return redirect(f"{area.name}/{area.login}?{request.query_params}")


async def _no_such_page(visit: Visit) -> Response:
    return visit.problem(404, "There is no page at this address.")


async def _style(_: Request) -> Response:
    return FileResponse(_STYLE, media_type="text/css", headers={"cache-control": "max-age=300"})
