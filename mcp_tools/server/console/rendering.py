"""Templates, and the headers that every page carries."""

from datetime import UTC, datetime
from typing import Any

import jinja2
from starlette.responses import HTMLResponse, RedirectResponse, Response

from mcp_tools.catalog.describe import summarize
from mcp_tools.common.exact_json import spaced
from mcp_tools.common.text import spelt
from mcp_tools.schemas import signature

_HEADERS = {
    "content-security-policy": "default-src 'none'; style-src 'self'; img-src data:; "
    "media-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",  # With no-referrer, a form's Origin would be "null".
    "cross-origin-opener-policy": "same-origin",
    "cache-control": "no-store",
}


def indented(value: Any) -> str:
    return spaced(value, indent=2)


def milliseconds(ms: float | None) -> str:
    if ms is None:
        return "—"
    return f"{ms / 1_000:,.1f} s" if ms >= 1_000 else f"{ms:.{int(ms < 10)}f} ms"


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
    "ms": milliseconds,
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
