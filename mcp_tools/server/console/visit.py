"""One request as a page sees it, and the responses that a page can give.

Every link is relative, so any mount or proxy may add a prefix.
"""

import base64
import math
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from cryptography.fernet import Fernet
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from mcp_tools.catalog import View
from mcp_tools.catalog.admission import MAX_LENGTH
from mcp_tools.catalog.describe import summarize
from mcp_tools.common.exact_json import spaced
from mcp_tools.common.text import digest, spelt
from mcp_tools.errors import AccessError
from mcp_tools.gateway import Gateway
from mcp_tools.schemas import signature
from mcp_tools.tool import Caller, Risk

_PAGE = re.compile(r"(callback/)?[\w%~.-]*(\?[!-~]*)?", re.ASCII)
_LONGEST_PAGE = 1_000
"""Characters. A page's address travels in the login's `state`, which issuers limit."""

_HEADERS = {
    "content-security-policy": "default-src 'none'; style-src 'self'; img-src data:; "
    "media-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",  # With no-referrer, a form's Origin would be "null".
    "cross-origin-opener-policy": "same-origin",
    "cache-control": "no-store",
}


@dataclass(frozen=True)
class Area:
    """A folder of pages with its own login: `/console` or `/connect`."""

    name: str
    home: str
    """What its first page is called."""
    login: str = "login"
    logout: str = "logout"
    connections: str = ""
    """The relative address of the member's own connections."""


CONSOLE = Area("console", "the overview", connections="../connect/")
# The underscores are there because a plain word could be a source's name.
CONNECT = Area("connect", "your connections", "_login", "_logout")


def page_or_home(page: str) -> str:
    """The address if it surely stays within the area, or else that of the area's first page."""
    return page if len(page) <= _LONGEST_PAGE and _PAGE.fullmatch(page) else ""


def way_up(request: Request) -> str:
    """The relative address of the folder at which the request's app is mounted."""
    return "../" * (_own_path(request).count("/") - 1) or "./"


def mounted_at(request: Request) -> str:
    """The full address of that folder, as the request names it."""
    return f"{request.url.scheme}://{request.url.netloc}{request.scope.get('root_path', '')}"


def _own_path(request: Request) -> str:
    return str(request.scope["path"].removeprefix(request.scope.get("root_path", "")))


@dataclass(frozen=True)
class Pager:
    number: int
    size: int
    total: int

    @property
    def last(self) -> int:
        return max(1, math.ceil(self.total / self.size))

    @property
    def rows(self) -> slice:
        return slice((self.number - 1) * self.size, self.number * self.size)


@dataclass
class Visit:
    """One request: who makes it, what they may see, and the ways to answer it."""

    gateway: Gateway
    request: Request
    area: Area
    cookie: str = field(repr=False)
    """The session's cookie, or empty. Only the browser holds it, so it also serves as a key."""
    member: Caller | None = None
    name: str = ""
    """What the issuer calls the member."""
    refusal: AccessError | None = None
    """Why there is no member."""
    form: dict[str, str] = field(default_factory=dict, repr=False)
    kept: dict[str, str] = field(default_factory=dict)
    """Parameters that this page's links carry, so that they lead to the rows that it counted."""

    @property
    def caller(self) -> Caller:
        assert self.member, "only private pages have a caller"
        return self.member

    @property
    def csrf(self) -> str:
        return digest("csrf", self.cookie)

    @property
    def session_id(self) -> str:
        """Identifies the session in stored records, without giving the cookie away."""
        return digest("session", self.cookie)

    @property
    def site(self) -> str:
        """The address of the folder that holds both areas, as the request names it."""
        return mounted_at(self.request).removesuffix(f"/{self.area.name}")

    @property
    def root(self) -> str:
        """The relative address of the area's folder."""
        return way_up(self.request)

    @property
    def here(self) -> str:
        """The relative address of this page, from the area's folder."""
        page = quote(_own_path(self.request)[1:])
        if query := self.request.scope["query_string"].decode("latin-1"):
            page += f"?{query}"
        return page_or_home(page)

    @property
    def page(self) -> int:
        return self.number("page") or 1

    @property
    def parameters(self) -> dict[str, str]:
        """The query parameters that lead to this same page again."""
        return {**self.request.query_params, **self.kept}

    def query(self, name: str) -> str:
        return self.request.query_params.get(name, "")

    def number(self, name: str) -> int | None:
        text = self.query(name)
        return int(text) if text.isdecimal() and len(text) < 16 else None

    def link(self, **changes: object) -> str:
        """This page, with other parameters. An empty one is left out."""
        given = {**self.parameters, **changes}
        return f"?{urlencode({name: value for name, value in given.items() if value != ''})}"

    async def view(self) -> View:
        """The visitor's catalog. A source is down in it if any process or caller finds it so."""
        return await self.gateway.catalog.view(self.caller, outages=True)

    def may_see(self, tool: str, risk: str | None = None, pack: str | None = None) -> bool:
        """Others' calls are shown only for tools that the visitor's own role allows.

        A tool that this replica does not list now is judged by what was recorded of it.
        """
        view = self.gateway.catalog.current(self.caller)
        role = view.role
        if known := self.gateway.catalog.snapshot.tool(tool):
            return known.name in view.visible
        if risk is None and tool in view.visible:  # A tool of one of the visitor's own accounts.
            return True
        if risk is None:  # A misspelt name could stand for any tool, of any risk.
            return role.max_risk is Risk.ADMIN and not role.deny and role.lets_in(tool)
        has_prefix = tool.startswith(f"{pack}__") if pack else "__" in tool
        spelling = f"{pack}__{tool}" if pack and not has_prefix else tool
        # A deny may be written for a part of the name that is missing here.
        is_whole = bool(pack or has_prefix) and len(tool) < MAX_LENGTH
        return (
            not Risk(risk).exceeds(role.max_risk)
            and role.lets_in(tool, spelling)
            and (is_whole or not role.deny)
        )

    @property
    def may_see_everything(self) -> bool:
        role = self.gateway.config.role_of(self.caller)
        return role.max_risk is Risk.ADMIN and "*" in role.allow and not role.deny

    @property
    def config_problems(self) -> list[str]:
        """Config changes that were not applied. Only admins see details, which name sources."""
        reloader = self.gateway.reloader
        if not reloader or not reloader.problems:
            return []
        if self.may_see_everything:
            return reloader.problems
        return ["A change to the config is not in force. An admin can see why."]

    def render(self, template: str, status: int = 200, **values: Any) -> Response:
        return render(template, status, visit=self, **values)

    def problem(self, status: int, message: str) -> Response:
        return self.render("problem", status, message=message)

    def go_to(self, page: str, **query: str) -> Response:
        """A redirect to a page of this area. An empty parameter is left out."""
        given = urlencode({name: value for name, value in query.items() if value})
        return redirect(self.root + page + (f"?{given}" if given else ""))

    def leave_for(self, url: str) -> Response:
        """A page that goes on to another site.

        Chromium holds every redirect after a form to the policy's `form-action`, and an issuer may
        redirect anywhere.
        """
        return self.render("leaving", url=url)


def cipher_for(purpose: str, cookie: str) -> Fernet:
    """A cipher whose key comes from a cookie, so that only that browser's requests can decrypt."""
    return Fernet(base64.urlsafe_b64encode(bytes.fromhex(digest(purpose, cookie))))


def indented(value: Any) -> str:
    return spaced(value, indent=2)


def _milliseconds(ms: float | None) -> str:
    if ms is None:
        return "—"
    if ms >= 1_000:
        return f"{ms / 1_000:,.1f} s"
    return f"{ms:.1f} ms" if ms < 10 else f"{ms:.0f} ms"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "spelt": spelt,
    "indented": indented,
    "ms": _milliseconds,
    "clock": lambda at: f"{datetime.fromtimestamp(at, UTC):%H:%M:%S} UTC",
    "number": "{:,}".format,
    "percent": lambda share: "—" if share is None else f"{share:.0%}",
    "summary": summarize,
    "signature": signature,
}


def render(template: str, status: int, **values: Any) -> Response:
    html = _templates.get_template(f"{template}.html").render(values)
    return HTMLResponse(html.encode(errors="backslashreplace"), status, _HEADERS)


def redirect(page: str) -> Response:
    return RedirectResponse(page, 303, _HEADERS)


def attachment(data: bytes, name: str) -> Response:
    """A file to save. A browser never opens it as a page of ours, whatever it holds."""
    headers = _HEADERS | {"content-disposition": f'attachment; filename="{name}"'}
    return Response(data, headers=headers, media_type="application/octet-stream")
