"""From the service's answer to a result, or to the error that matches it."""

import base64
import re
from contextlib import suppress

import httpx2
import webencodings
from mcp import types

from mcp_tools.common.exact_json import compact
from mcp_tools.common.http import proxy_note
from mcp_tools.common.text import shorten
from mcp_tools.errors import TRY_AGAIN, Code, Executed, ToolError
from mcp_tools.replies import IS_JSON_META, note
from mcp_tools.sources.openapi.operation import Operation, Place
from mcp_tools.sources.openapi.request import Answer
from mcp_tools.sources.responses import retry_after
from mcp_tools.tool import Risk

_FIX_ARGUMENTS = (Code.INVALID_ARGUMENTS, "Fix the arguments as the message says, and call again.")
_MISSING = (Code.NOT_FOUND, "Check the ids and names, with a tool that lists them.")
_CONFLICT = (Code.CONFLICT, "Read the present state, then decide what to do.")
_LATER = (Code.SOURCE_UNAVAILABLE, TRY_AGAIN)
_OTHER = (Code.TOOL_ERROR, "Act on the message, or tell the user what failed.")
_CUT_OFF = (408, 502, 503, 504)
"""Some services answer 408 when their own work takes too long, and go on with it."""
_BY_STATUS = {
    **dict.fromkeys((400, 422), _FIX_ARGUMENTS),
    401: (Code.AUTH_REQUIRED, "Tell the user that the service refused the credentials."),
    403: (Code.PERMISSION_DENIED, "Tell the user that the service does not allow it."),
    **dict.fromkeys((404, 410), _MISSING),
    **dict.fromkeys((409, 412), _CONFLICT),
    413: (Code.TOO_LARGE, "Send less in one call."),
    429: (Code.RATE_LIMITED, "Wait, then call again."),
    **dict.fromkeys(_CUT_OFF, _LATER),
}
_NEVER_TEXT = re.compile(r"audio/(?!.*mpegurl)|video/|application/pdf")
"""A file of these types may happen to be valid UTF-8."""
_WORTH_SHOWING = ("location", "etag", "last-modified", "content-type", "content-length")
_WHERE_IT_IS = ("location", "operation-location", "azure-asyncoperation", "retry-after")
"""Where to find what a 201 made or a 202 began. Few documents declare these."""
_NOT_SHOWN = re.compile(
    r"set-cookie|link|date|server|vary|connection|cache-control|(content|transfer)-encoding"
    r"|content-(type|length)|access-control-.*|(x-)?rate-?limit.*"
)
"""Declared headers that are about the transfer, or that may hold a credential."""


def to_result(answer: Answer, operation: Operation) -> types.CallToolResult:
    response = answer.response
    is_done_elsewhere = response.status_code == 303 and operation.risk is not Risk.READ
    if not (response.is_success or response.status_code == 304 or is_done_elsewhere):
        raise failure(answer, may_write=operation.risk is not Risk.READ)
    headers = _telling_headers(response, operation)
    if answer.content and response.status_code != 303:
        content = [_block(answer, operation)]
        if headers:
            content.append(note(f"Headers: {compact(headers)}"))
    else:
        content = [_status(response, headers)]
    if link := _next_link(response):
        content.append(note(_next_page(link, response.url, operation)))
    return types.CallToolResult(content=content)


def failure(answer: Answer, *, may_write: bool) -> ToolError:
    response, status = answer.response, answer.response.status_code
    wait = retry_after(response)
    code, step = _BY_STATUS.get(429 if status == 403 and wait else status, _OTHER)
    said = shorten(_text(answer, errors="replace") or "", 8_000).strip()
    if response.has_redirect_location:
        said = f"It points to {response.headers['location']}, which was not followed."
    said = f"{proxy_note(response)} {said}"
    executed: Executed
    if status in _CUT_OFF:
        executed = "unknown"
    elif response.is_client_error:
        executed = "no"
    else:
        executed = "unknown" if may_write else "yes"
    return ToolError(
        code,
        f"The service answered {status} {response.reason_phrase}.{said}".strip(),
        next=step,
        retryable=code in (Code.RATE_LIMITED, Code.SOURCE_UNAVAILABLE),
        executed=executed,
        details={"status": status, **wait},
    )


def _telling_headers(response: httpx2.Response, operation: Operation) -> dict[str, str]:
    """The headers that are part of the result, such as a version or a cursor."""
    names = operation.answer_headers
    if response.status_code in (201, 202):
        names = names.union(_WHERE_IT_IS)
    return {
        name: value
        for name, value in response.headers.items()
        if name in names and not _NOT_SHOWN.fullmatch(name)
    }


def _status(response: httpx2.Response, telling: dict[str, str]) -> types.TextContent:
    """What stands for an answer that has no body."""
    shown = _WORTH_SHOWING if response.request.method == "HEAD" else _WORTH_SHOWING[:2]
    headers = {name: response.headers[name] for name in shown if name in response.headers}
    return types.TextContent(text=compact({"status": response.status_code} | telling | headers))


def _block(answer: Answer, operation: Operation) -> types.ContentBlock:
    response = answer.response
    named = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    media_type = named or "application/octet-stream"
    if not _NEVER_TEXT.match(media_type) and (text := _text(answer)) is not None:
        meta = {IS_JSON_META: False} if media_type in operation.text_answers else None
        return types.TextContent(text=text, _meta=meta)
    data = base64.b64encode(answer.content).decode()
    if media_type.startswith("image/"):
        return types.ImageContent(data=data, mime_type=media_type)
    if media_type.startswith("audio/"):
        return types.AudioContent(data=data, mime_type=media_type)
    uri = str(response.url.copy_with(query=None, userinfo=b""))
    return types.EmbeddedResource(
        resource=types.BlobResourceContents(uri=uri, blob=data, mime_type=media_type)
    )


def _text(answer: Answer, errors: str = "strict") -> str | None:
    """The body, read as a browser would. None for bytes that are not text."""
    charset = webencodings.lookup(answer.response.charset_encoding or "") or webencodings.UTF8
    try:
        text: str = webencodings.decode(answer.content, charset, errors)[0]
    except UnicodeDecodeError:
        return None
    return None if "\0" in text else text


def _next_link(response: httpx2.Response) -> str | None:
    """The link to a next page, unless it is marked empty, as by Sentry, or leads to this one."""
    link = response.links.get("next", {})
    if not link.get("url") or link.get("results", "").lower() == "false":
        return None
    with suppress(httpx2.InvalidURL, ValueError):
        following, asked = response.url.join(link["url"]), response.url
        if (following.path, following.params) == (asked.path, asked.params):
            return None
    return link["url"]


def _next_page(link: str, asked: httpx2.URL, operation: Operation) -> str:
    """The arguments for the next page, from the answer's link.

    Only the operation's own are shown, since the link may also hold a credential.
    """
    changed = {}
    with suppress(httpx2.InvalidURL):
        following = httpx2.URL(link).params
        for name, parameter in operation.arguments.items():
            values = following.get_list(parameter.name) if parameter.place is Place.QUERY else []
            if values and values != asked.params.get_list(parameter.name):
                changed[name] = values if len(values) > 1 else values[0]
    if not changed:
        return "There is a next page, but this operation has no argument that reaches it."
    return f"There is a next page. Repeat the call, changing only {compact(changed)}."
