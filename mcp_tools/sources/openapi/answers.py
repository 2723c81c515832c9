"""Reading what an operation answers with: the type to ask for, and the headers that it declares."""

import re
from contextlib import suppress

from mcp_tools.sources.openapi.document import Document
from mcp_tools.sources.openapi.operation import Body
from mcp_tools.sources.openapi.parsing import DocumentError
from mcp_tools.sources.openapi.routes import Route
from mcp_tools.tool import Json

ANY_ANSWER = "application/json, */*;q=0.8"

_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+( *;[ -~]*)?", re.ASCII)
_PLAIN_JSON = re.compile(r"application/json( *; *charset=[^;]*)?", re.IGNORECASE)
_ANY_JSON = re.compile(r"[^;]*[/+]json *(;.*)?", re.IGNORECASE)


def accepted_type(route: Route, document: Document, body: Body | None) -> str:
    """The Accept header."""
    if document.is_swagger:
        declared = route.declared.get("produces") or document.root.get("produces") or []
    else:
        declared = [
            name for each in _successes(route, document) for name in each.get("content") or ()
        ]
    offered = [name for name in dict.fromkeys(declared) if _MEDIA_TYPE.fullmatch(name)]
    if not offered or any(map(_PLAIN_JSON.fullmatch, offered)):
        return ANY_ANSWER
    if own_json := [name for name in offered if is_json(name)]:
        # Such a type names a version of the API, so no other will do, and it must be the body's.
        return body.media_type if body and body.media_type in own_json else str(own_json[0])
    return ", ".join([*offered, "*/*;q=0.8"])


def is_json(media_type: str) -> bool:
    return _ANY_JSON.fullmatch(media_type) is not None


def text_answers(route: Route, document: Document) -> frozenset[str]:
    """The media types, other than JSON, whose schema is a string."""
    produces = route.declared.get("produces") or document.root.get("produces") or []
    found = set()
    for answer in _successes(route, document):
        content = dict.fromkeys(produces, answer) if document.is_swagger else answer.get("content")
        for name, media in content.items() if isinstance(content, dict) else ():
            with suppress(DocumentError):
                schema = document.follow(document.follow(media).get("schema"))
                if schema.get("type") == "string" and not is_json(name):
                    found.add(name.partition(";")[0].strip().lower())
    return frozenset(found)


def declared_headers(route: Route, document: Document) -> frozenset[str]:
    answers = _successes(route, document)
    return frozenset(str(name).lower() for each in answers for name in each.get("headers") or ())


def _successes(route: Route, document: Document) -> list[Json]:
    found = []
    with suppress(DocumentError):  # A call can be sent without knowing its answer.
        answers = document.follow(route.declared.get("responses"))
        for status in [status for status in answers if status.startswith("2")] or ["default"]:
            found.append(document.follow(answers.get(status)))
    return found
