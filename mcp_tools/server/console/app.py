"""The routes. All are on one level and link relatively, so any mount or proxy may add a prefix."""

from collections.abc import Callable
from pathlib import Path

from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import BaseRoute, Mount, Route, Router
from starlette.types import ASGIApp

from mcp_tools.access.identities import Identities
from mcp_tools.errors import AccessError
from mcp_tools.gateway import Gateway
from mcp_tools.server.console.access import Access
from mcp_tools.server.console.pages import activity, approvals, catalog, run, search, searches
from mcp_tools.server.console.rendering import redirect
from mcp_tools.server.console.sessions import Identify, Sessions
from mcp_tools.tool import Caller

_STYLE = Path(__file__).with_name("console.css")


def console_app(
    gateway: Gateway,
    identify: Identify,
    throttle: Callable[[str], float],
    redeem: Callable[[str], str] | None = None,
) -> ASGIApp:
    """The console of an open gateway.

    Args:
        identify: Who a token stands for. It is asked again on every request.
        throttle: Counts someone's request, and returns how many seconds they must wait.
        redeem: Trades a login link's code for a token. With it, there is no login form.
    """
    access = Access(gateway, Sessions(gateway.store, identify), throttle, redeem)
    routes = [
        Route("/", access.private(activity.overview)),
        Route("/calls", access.private(activity.calls)),
        Route("/packs", access.private(catalog.packs)),
        Route("/pack", access.private(catalog.pack)),
        Route("/search", access.private(search.search)),
        Route("/searches", access.private(searches.searches)),
        Route("/tool", access.private(run.show)),
        Route("/tool", access.private(run.run), methods=["POST"]),
        Route("/result", access.private(run.result)),
        Route("/approvals", access.private(approvals.waiting)),
        Route("/approvals", access.private(approvals.decide), methods=["POST"]),
        Route("/login", access.public(access.show_login)),
        Route("/login", access.public(access.log_in), methods=["POST"]),
        Route("/logout", access.public(access.log_out), methods=["POST"]),
        Route("/console.css", _style),
    ]
    return Router(routes, max_body_size=gateway.config.http.max_body_bytes)


async def _style(_: Request) -> Response:
    return FileResponse(_STYLE, media_type="text/css", headers={"cache-control": "max-age=300"})


def console_routes(
    gateway: Gateway,
    identities: Identities,
    throttle: Callable[[str], float],
    guard: Callable[[ASGIApp], ASGIApp],
) -> list[BaseRoute]:
    """The console of a team's server, for tokens whose role allows it."""

    async def identify(token: str) -> Caller:
        caller = await identities.identify(token)
        if not gateway.config.role_of(caller).console:
            raise AccessError(f"The role {caller.role} may not use the console.", status=403)
        return caller

    async def to_the_folder(_: Request) -> Response:
        return redirect("console/")

    return [
        Route("/console", to_the_folder),
        Mount("/console", guard(console_app(gateway, identify, throttle))),
    ]
