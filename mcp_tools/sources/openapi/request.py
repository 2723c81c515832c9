"""Building the request for a call, and sending it without leaving its host."""

import base64
import mimetypes
import re
from collections.abc import Iterable, Iterator
from contextlib import aclosing
from dataclasses import replace
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlencode

import httpx2

from mcp_tools.common.exact_json import compact
from mcp_tools.common.http import origin_of
from mcp_tools.config import ApiConfig
from mcp_tools.errors import Code, ToolError
from mcp_tools.sources.openapi import styles
from mcp_tools.sources.openapi.operation import Body, Encoding, Operation, Parameter, Place
from mcp_tools.sources.responses import read_body
from mcp_tools.tool import Account, Json, Risk
from mcp_tools.version import VERSION

Given = list[tuple[Parameter, Any]]

_MAX_REDIRECTS = 5


def build_request(
    operation: Operation,
    arguments: Json,
    base_url: str,
    settings: ApiConfig,
    account: Account | None,
) -> httpx2.Request:
    def given(place: Place, *, nulls: bool = False) -> Given:
        found = ((operation.arguments[name], value) for name, value in arguments.items())
        return [
            (p, value) for p, value in found if p.place is place and (nulls or value is not None)
        ]

    _require_expressible(given(Place.QUERY) + given(Place.COOKIE))
    path, _, fixed_query = _path(operation.path, given(Place.PATH, nulls=True)).partition("?")
    base, _, base_query = base_url.partition("?")
    url = base.rstrip("/") + path
    queries = [base_query, fixed_query, urlencode(settings.query, quote_via=quote)]
    configured = "&".join(filter(None, queries))
    if query := "&".join(filter(None, [_query(given(Place.QUERY), configured), configured])):
        url += f"?{query}"

    headers = httpx2.Headers({"user-agent": f"mcp-tools/{VERSION}", **operation.headers})
    headers.update({p.name: _header(p, value) for p, value in given(Place.HEADER)})
    headers.update(settings.headers_for(account))
    if cookies := _form(given(Place.COOKIE), "; "):
        headers["cookie"] = "; ".join(filter(None, [headers.get("cookie"), cookies]))

    body: Json = {}
    if form := operation.body:
        if any(parameter.is_file for parameter, _ in given(Place.FIELD)):
            form = replace(form, encoding=Encoding.MULTIPART)  # JSON cannot carry a file.
        fields = given(Place.FIELD, nulls=form.encoding is Encoding.JSON)
        whole = given(Place.WHOLE_BODY)
        if form.encoding in (Encoding.FORM, Encoding.MULTIPART):
            _require_expressible(given(Place.FIELD, nulls=operation.risk is not Risk.READ))
        if fields or whole or (form.is_sent_empty and operation.method != "GET"):
            body = _body(form, fields, whole, headers)
    try:
        return httpx2.Request(operation.method, url, headers=headers, **body)
    except httpx2.InvalidURL as error:
        raise _refusal(f"The arguments do not make a URL: {error}.") from None


def _require_expressible(given: Given) -> None:
    """Refuse a value that would vanish from the request.

    Sent as nothing, `ids=[]` would turn "none of them" into "all of them".
    """
    for parameter, value in given:
        if styles.vanishes(parameter, value):
            raise ToolError(
                Code.INVALID_ARGUMENTS,
                f"{parameter.name} is or holds a null, an empty list or an empty object, which "
                "cannot be sent: the service would take it as left out.",
                next="Leave it out if that is what you mean. To clear a value, send an empty "
                "string, or what the tool's description says.",
            )


def _path(template: str, given: Given) -> str:
    values = {parameter.name: styles.in_path(parameter, value) for parameter, value in given}
    for name, value in values.items():
        # Some servers decode an escaped slash before they resolve the dots.
        if not value or {".", ".."} & set(re.split(r"[/\\]", unquote(value))):
            raise _refusal(f"{name} is part of the path, so it cannot be empty, or hold . or ..")
    return re.sub(r"{([^{}]+)}", lambda match: values[match[1]], template)


def _query(given: Given, configured: str) -> str:
    query = _form(given)
    # The keys of an exploded object are the caller's own, and could shadow a credential.
    if taken := httpx2.QueryParams(query).keys() & httpx2.QueryParams(configured).keys():
        raise _refusal(f"The query parameter {min(taken)} is fixed, and cannot be set.")
    return query


def _header(parameter: Parameter, value: Any) -> str:
    text = styles.joined(parameter, value, str).strip(" ")
    if not (text.isascii() and text.isprintable()):
        raise _refusal(f"{parameter.name} is a header, so it takes one line of plain ASCII.")
    return text


def _form(given: Iterable[tuple[Parameter, Any]], separator: str = "&") -> str:
    pairs = (pair for parameter, value in given for pair in styles.pairs(parameter, value))
    return separator.join(map("=".join, pairs))


def _body(body: Body, fields: Given, whole: Given, headers: httpx2.Headers) -> Json:
    """The request's keyword arguments. Sets its content type."""
    value: Any = whole[0][1] if whole else {parameter.name: item for parameter, item in fields}
    media_type = body.media_type
    match body.encoding:
        case Encoding.MULTIPART:
            headers.pop("content-type", None)  # The client adds one with the boundary.
            return {"files": [part for field in fields for part in _parts(*field)]}
        case Encoding.JSON:
            content = compact(value).encode()
            if isinstance(value, list):
                media_type = body.list_media_type or media_type
            media_type = "application/json" if "*" in media_type else media_type
        case Encoding.FORM:
            content = _form(fields or whole).encode()
        case Encoding.TEXT:
            content = value.encode()
        case Encoding.BINARY:
            _, content, guessed = _file("body", value)
            is_open = "*" in media_type or "content_type" in value
            media_type = guessed if is_open else media_type
    headers["content-type"] = media_type
    return {"content": content}


def _parts(parameter: Parameter, value: Any) -> Iterator[tuple[str, tuple[Any, ...]]]:
    name = parameter.name
    if parameter.style == "deepObject" and not parameter.is_file:
        for key, item in styles.bracketed(name, value):
            yield key, (None, styles.text(item).encode())
        return
    for item in [value] if parameter.style == "json" else styles.each(value):
        if parameter.is_file:
            yield name, _file(name, item)
        elif isinstance(item, dict) or parameter.style == "json":
            yield name, (None, compact(item).encode(), "application/json")
        elif parameter.explode:
            yield name, (None, styles.text(item).encode())
        else:
            yield name, (None, styles.joined(parameter, value, str).encode())
            return


def _file(name: str, file: Json) -> tuple[str, bytes, str]:
    if "text" in file and "base64" in file:
        raise _refusal(f"Give {name} either text or base64, not both.")
    filename = file.get("filename") or name
    media_type = file.get("content_type") or mimetypes.guess_type(filename)[0]
    if media_type and not (media_type.isascii() and media_type.isprintable()):
        raise _refusal(f"The content_type of {name} must be one line of plain ASCII.")
    try:
        if "text" in file:
            content = file["text"].encode()
        else:
            content = base64.b64decode("".join(file["base64"].split()), b"-_", validate=True)
    except ValueError as error:
        raise _refusal(f"The base64 of {name} is not valid: {error}.") from None
    return filename, content, media_type or "application/octet-stream"


def _refusal(message: str) -> ToolError:
    return ToolError(Code.INVALID_ARGUMENTS, message, next="Call again with another value.")


class Answer(NamedTuple):
    response: httpx2.Response
    content: bytes


async def exchange(client: httpx2.AsyncClient, request: httpx2.Request) -> Answer:
    request.read()  # So that a redirect can send the body again.
    redirects = 0
    while True:
        async with aclosing(await client.send(request, stream=True)) as response:
            following = response.next_request
            if redirects == _MAX_REDIRECTS or not (following and _may_follow(request, following)):
                return Answer(response, await read_body(response))
        if "cookie" in request.headers:
            following.headers["cookie"] = request.headers["cookie"]
        request, redirects = following, redirects + 1


def _may_follow(request: httpx2.Request, following: httpx2.Request) -> bool:
    """Whether a redirect keeps the origin and the method.

    A write that is turned into a GET would look as if it had been done.
    """
    return following.method == request.method and origin_of(following.url) == origin_of(request.url)
