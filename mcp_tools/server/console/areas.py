"""The two folders of pages, and addresses within them.

Every link is relative, so any mount or proxy may add a prefix.
"""

import re
from dataclasses import dataclass
from urllib.parse import quote

from starlette.requests import Request

_PAGE = re.compile(r"(callback/)?[\w%~.-]*(\?[!-~]*)?", re.ASCII)
_LONGEST_PAGE = 1_000
"""Characters. A page's address travels in the login's `state`, which issuers limit."""


@dataclass(frozen=True)
class Area:
    name: str
    home: str
    """What its first page is called."""
    login: str = "login"
    logout: str = "logout"
    connections: str = ""
    """The way from here to the member's own connections."""


CONSOLE = Area("console", "the overview", connections="../connect/")
# Here a plain word could be a source's name.
CONNECT = Area("connect", "your connections", "_login", "_logout")


def page_of(request: Request) -> str:
    """The relative address of a request's page, from its area's folder."""
    page = quote(_own_path(request)[1:])
    if query := request.scope["query_string"].decode("latin-1"):
        page += f"?{query}"
    return page_or_home(page)


def page_or_home(page: str) -> str:
    """A page that a request names, unless it could be anything but one of the area's own."""
    return page if len(page) <= _LONGEST_PAGE and _PAGE.fullmatch(page) else ""


def way_up(request: Request) -> str:
    """The relative address of the folder at which the request's app is mounted."""
    return "../" * (_own_path(request).count("/") - 1) or "./"


def mounted_at(request: Request) -> str:
    """The full address of that folder, as the request names it."""
    return f"{request.url.scheme}://{request.url.netloc}{request.scope.get('root_path', '')}"


def _own_path(request: Request) -> str:
    return str(request.scope["path"].removeprefix(request.scope.get("root_path", "")))
