"""Header parameters whose value the document gives, so that a caller need not.

OpenAPI says to ignore a parameter named Accept or Content-Type, but services that declare one
refuse requests without it.
"""

from dataclasses import replace
from typing import Any

from mcp_tools.schemas import Shape
from mcp_tools.sources.openapi import styles
from mcp_tools.sources.openapi.answers import is_json
from mcp_tools.sources.openapi.bodies import encoding_of
from mcp_tools.sources.openapi.document import Document
from mcp_tools.sources.openapi.operation import Body, Encoding, Operation, Parameter, Place

NEGOTIATED = ("accept", "content-type")


def with_declared_headers(
    operation: Operation, negotiated: list[Parameter], document: Document
) -> Operation:
    """The operation with those values filled in. `negotiated` are its Accept and Content-Type."""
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
