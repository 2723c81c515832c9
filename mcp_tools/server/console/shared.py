"""The console of a team's server, for tokens whose role allows it."""

from collections.abc import Callable

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.types import ASGIApp

from mcp_tools.access.identities import Identities
from mcp_tools.errors import AccessError
from mcp_tools.gateway import Gateway
from mcp_tools.server.console.app import console_app
from mcp_tools.server.console.rendering import redirect
from mcp_tools.tool import Caller


def console_routes(
    gateway: Gateway,
    identities: Identities,
    throttle: Callable[[str], float],
    guard: Callable[[ASGIApp], ASGIApp],
) -> list[BaseRoute]:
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
