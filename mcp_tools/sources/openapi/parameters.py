"""Reading an operation: every parameter and field of the body becomes a top-level argument."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from mcp_tools.schemas import Shape
from mcp_tools.sources.openapi import styles
from mcp_tools.sources.openapi.bodies import (
    accepted_type,
    declared_headers,
    encoding_of,
    is_json,
    read_body,
    text_answers,
)
from mcp_tools.sources.openapi.document import Document, Route, is_true
from mcp_tools.sources.openapi.operation import Body, Encoding, Operation, Parameter, Place
from mcp_tools.sources.openapi.parsing import DocumentError
from mcp_tools.tool import Json

_NEGOTIATED = ("accept", "content-type")

_CREDENTIAL_HEADERS = ("authorization", "proxy-authorization", "cookie")
_TRANSPORT_HEADERS = ("host", "content-length", "transfer-encoding")
_NOT_THE_CALLERS = {("header", name) for name in _CREDENTIAL_HEADERS + _TRANSPORT_HEADERS}
# A variable of several segments, as RFC 6570, Google, AWS and routers write one: {+name},
# {name=shelves/*}, {name+}, {*name}, {name*} and {name:path}.
_SEGMENTS = re.compile(r"{(?:[+*]+([^{}]+)|([^{}=]+)(?:[+*]|:path|=[^{}]*(?:/|\*\*)[^{}]*))}")
_SLASH_FLAGS = ("allowReserved", "x-ms-skip-url-encoding", "x-multi-segment")
_SWAGGER_STYLES = {"ssv": "spaceDelimited", "pipes": "pipeDelimited", "tsv": "tabDelimited"}
_NOT_SCHEMA = ("name", "in", "required", "collectionFormat", "allowEmptyValue", "schema")


def read_operation(
    route: Route, document: Document, withheld: Collection[tuple[str, str]]
) -> Operation:
    """Read one operation.

    `withheld` has the place and lower-case name of each parameter that the config supplies.
    """
    listed = [*(route.item.get("parameters") or ()), *(route.declared.get("parameters") or ())]
    declared = list({(p["in"], p["name"]): p for p in map(document.follow, listed)}.values())
    request_body = route.declared.get("requestBody")
    if document.is_swagger:
        consumes = route.declared.get("consumes") or document.root.get("consumes") or []
        declared, request_body = _from_swagger(declared, consumes)

    path, fixed = _template(route.path, {p["name"] for p in declared if p["in"] == "query"})
    hidden = _NOT_THE_CALLERS.union(withheld, (("query", name.lower()) for name in fixed))
    several = {first or second for first, second in _SEGMENTS.findall(path)}
    path = _SEGMENTS.sub(r"{\1\2}", path)
    outside = [_parameter(p) for p in declared if (p["in"], str(p["name"]).lower()) not in hidden]
    negotiated = [p for p in outside if p.place is Place.HEADER and p.name.lower() in _NEGOTIATED]
    outside = [p for p in outside if p not in negotiated]
    body, fields = read_body(document.follow(request_body), document)
    arguments = _named([*_with_whole_path(outside, path, several), *fields])
    operation = Operation(
        route.method,
        path,
        _description(route),
        arguments,
        body,
        headers={"accept": accepted_type(route, document, body)},
        answer_headers=declared_headers(route, document),
        text_answers=text_answers(route, document),
    )
    return _with_declared_headers(operation, negotiated, document)


def _template(path: str, in_query: Collection[str]) -> tuple[str, list[str]]:
    """The path to fill in, and the query parameters that it sets itself.

    A document may tell operations apart by a query or a fragment in their path, and may repeat
    its query parameters there, as `{?a,b}` or `?a={a}`.
    """
    path, _, query = re.sub(r"{[?&].*?}|#.*", "", path).partition("?")
    fixed = {
        name: pair
        for pair in query.split("&")
        if (name := pair.partition("=")[0]) and not (name in in_query and "{" in pair)
    }
    return f"{path}?{'&'.join(fixed.values())}".removesuffix("?"), list(fixed)


def _parameter(declared: Json) -> Parameter:
    place = Place(declared["in"])
    if place in (Place.FIELD, Place.WHOLE_BODY):
        raise DocumentError(f"its parameter {declared['name']} belongs in requestBody")
    style = declared.get("style", "simple" if place in (Place.PATH, Place.HEADER) else "form")
    schema = declared.get("schema") or {}
    for media_type, media in (declared.get("content") or {}).items():
        schema, style = media.get("schema") or {}, "json" if "json" in media_type else style
    if style not in styles.STYLES:
        raise DocumentError(f"its parameter {declared['name']} has the unknown style {style}")
    if str(declared["name"]).lower() in _NEGOTIATED and "example" in declared:
        schema = {"example": declared["example"]} | schema
    return Parameter(
        str(declared["name"]),
        place,
        schema | {key: declared[key] for key in ("description", "deprecated") if declared.get(key)},
        required=place is Place.PATH or is_true(declared.get("required") or False),
        style=style,
        explode=is_true(declared.get("explode", style == "form")),
        keeps_slashes=any(is_true(declared.get(flag) or False) for flag in _SLASH_FLAGS)
        or (place is Place.PATH and _spans_segments(str(schema.get("pattern")))),
    )


def _spans_segments(pattern: str) -> bool:
    """Whether a pattern has a slash outside brackets, as `projects/[^/]+` does."""
    return "/" in re.sub(r"\[.*?\]|\(\?<?!.*?\)", "", pattern)


def _with_whole_path(
    parameters: list[Parameter], path: str, several: Collection[str]
) -> list[Parameter]:
    """The parameters, made to match the path, in which `several` take more than one segment.

    Documents leave out some that the path has, and declare some that it lacks.
    """
    declared = {p.name.strip("+*"): p for p in parameters if p.place is Place.PATH}
    in_path = []
    for name in dict.fromkeys(re.findall(r"{([^{}]+)}", path)):
        undeclared = Parameter(name, Place.PATH, {"type": "string"}, required=True, style="simple")
        parameter = declared.get(name, undeclared)
        if name in several:
            parameter = replace(parameter, name=name, keeps_slashes=True)
        in_path.append(parameter)
    return [*in_path, *(p for p in parameters if p.place is not Place.PATH)]


def _named(parameters: Iterable[Parameter]) -> dict[str, Parameter]:
    ordered = sorted(parameters, key=lambda parameter: list(Place).index(parameter.place))
    taken = {parameter.name for parameter in ordered}
    named: dict[str, Parameter] = {}
    for parameter in ordered:
        name = parameter.name
        while name in named or (name != parameter.name and name in taken):
            name = f"{parameter.place}_{name}"
        named[name] = parameter
    return named


def _description(route: Route) -> str:
    texts = [str(route.declared.get(key) or "").strip() for key in ("summary", "description")]
    texts = [f"{text}." if text[-1:].isalnum() else text for text in texts]
    where = f"{route} (deprecated)" if route.declared.get("deprecated") else str(route)
    return "\n\n".join(filter(None, [*dict.fromkeys(texts), where]))


def _with_declared_headers(
    operation: Operation, negotiated: list[Parameter], document: Document
) -> Operation:
    """The operation with the headers whose value the document gives, so that a caller need not.

    `negotiated` are its Accept and Content-Type. OpenAPI says to ignore such parameters, but
    services that declare one refuse requests without it.
    """
    arguments, headers, body = dict(operation.arguments), dict(operation.headers), operation.body
    for name, parameter in operation.arguments.items():
        if parameter.place is Place.HEADER and parameter.required:
            default, choices = _declared_values(parameter, document)
            if default or len(choices) == 1:
                headers[parameter.name.lower()] = default or choices[0]
                arguments[name] = replace(parameter, required=False)
    for parameter in negotiated:
        default, choices = _declared_values(parameter, document, or_example=True)
        values = [default, *choices] if default else choices
        if parameter.name.lower() == "accept":
            headers["accept"] = _accept(parameter, default, choices) or headers["accept"]
            if len(set(values)) != 1 and parameter.name not in arguments:
                arguments[parameter.name] = replace(parameter, required=False)
        elif body:
            body = _labelled(body, default, choices, document)
        elif values and parameter.required:
            headers["content-type"] = values[0]
    return replace(operation, arguments=arguments, headers=headers, body=body)


def _declared_values(
    parameter: Parameter, document: Document, *, or_example: bool = False
) -> tuple[str | None, list[str]]:
    """A header's default and its choices, as they would be sent."""

    def sendable(value: Any) -> str | None:
        text = styles.joined(parameter, value, str).strip()
        return text if text and text.isascii() and text.isprintable() else None

    shape = Shape([parameter.schema], document.root)
    default = sendable(shape.keyword("default"))
    choices = list(filter(None, map(sendable, shape.choices)))
    if or_example and parameter.required and not (default or choices):
        default = sendable(shape.keyword("example"))
    return default, choices


def _accept(parameter: Parameter, default: str | None, choices: list[str]) -> str | None:
    """JSON where the document allows it, unless it requires the header and has another default."""
    if default and (parameter.required or is_json(default)):
        return default
    preferred = [choice for choice in choices if is_json(choice)]
    if parameter.required:
        preferred += choices
    return next(iter(preferred), None)


def _labelled(body: Body, default: str | None, choices: list[str], document: Document) -> Body:
    """The body under its declared type, if that is a name for the encoding that it has."""
    if body.encoding is Encoding.MULTIPART or (not default and body.media_type in choices):
        return body
    for media_type in filter(None, [default, *choices]):
        if encoding_of(media_type, {}, document) is body.encoding:
            return replace(body, media_type=media_type)
    return body


def _from_swagger(parameters: list[Json], consumes: list[str]) -> tuple[list[Json], Json | None]:
    """Swagger 2.0's parameters as OpenAPI 3 has them: those outside the body, and the body."""
    outside = [p for p in parameters if p["in"] not in ("body", "formData")]
    outside = [p | {"schema": _swagger_schema(p)} | _swagger_style(p) for p in outside]
    if fields := [parameter for parameter in parameters if parameter["in"] == "formData"]:
        return outside, _swagger_form(fields, consumes)
    for body in (parameter for parameter in parameters if parameter["in"] == "body"):
        types = consumes or ["application/json"]
        return outside, body | {"content": {name: {"schema": body["schema"]} for name in types}}
    return outside, None


def _swagger_form(fields: list[Json], consumes: list[str]) -> Json:
    is_multipart = any(field.get("type") == "file" for field in fields) or (
        "multipart/form-data" in consumes and "application/x-www-form-urlencoded" not in consumes
    )
    schema = {
        "properties": {field["name"]: _swagger_schema(field) for field in fields},
        "required": [field["name"] for field in fields if is_true(field.get("required") or False)],
    }
    media = {
        "schema": schema,
        "encoding": {field["name"]: _swagger_style(field) for field in fields},
    }
    media_type = "multipart/form-data" if is_multipart else "application/x-www-form-urlencoded"
    return {"required": bool(schema["required"]), "content": {media_type: media}}


def _swagger_schema(parameter: Json) -> Json:
    own = {key: value for key, value in parameter.items() if key not in _NOT_SCHEMA}
    return {**parameter.get("schema", {}), **own}


def _swagger_style(parameter: Json) -> Json:
    form = parameter.get("collectionFormat", "csv")
    if form in _SWAGGER_STYLES:
        return {"explode": False, "style": _SWAGGER_STYLES[form]}
    return {"explode": form == "multi"}
