"""An operation's bodies: the arguments that fill its request, and the types of its answer."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from mcp_tools.schemas import Shape
from mcp_tools.sources.openapi.bundle import has_unlisted_subtypes, read_only_fields
from mcp_tools.sources.openapi.document import Document, Route, is_true
from mcp_tools.sources.openapi.operation import Body, Encoding, Parameter, Place
from mcp_tools.sources.openapi.parsing import DocumentError
from mcp_tools.tool import Json

_FILE: Json = {
    "type": "object",
    "description": "A file. Give its content as either text or base64.",
    "properties": {
        name: {"type": "string"} for name in ("text", "base64", "filename", "content_type")
    },
    "anyOf": [{"required": ["text"]}, {"required": ["base64"]}],
}
_JSON_PATCH: Json = {
    "type": "array",
    "description": "A JSON Patch: changes, each with op, path and mostly value.",
    "items": {"type": "object"},
}

_ANY_ANSWER = "application/json, */*;q=0.8"

_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+( *;[ -~]*)?", re.ASCII)
_PLAIN_JSON = re.compile(r"application/json( *; *charset=[^;]*)?", re.IGNORECASE)
_ANY_JSON = re.compile(r"[^;]*[/+]json *(;.*)?", re.IGNORECASE)


def read_body(declared: Json, document: Document) -> tuple[Body | None, list[Parameter]]:
    if not (content := declared.get("content")):
        return None, []
    found = {name: encoding_of(name, media or {}, document) for name, media in content.items()}
    encodings = {name: encoding for name, encoding in found.items() if encoding}
    if not encodings:
        raise DocumentError(f"its body is {next(iter(content))}, which cannot be sent")
    media_type = min(
        encodings,
        key=lambda name: (
            list(Encoding).index(encodings[name]),
            _is_json_patch(name) and not _is_list(content[name], document),
        ),
    )
    encoding, media = encodings[media_type], content[media_type] or {}
    schema, is_required = media.get("schema") or {}, is_true(declared.get("required") or False)

    fields = _Fields()
    is_form = encoding in (Encoding.FORM, Encoding.MULTIPART)
    outline = document.follow(schema)
    is_plain = fields.gather(schema, document) and not has_unlisted_subtypes(outline)
    fields.required -= read_only_fields({"properties": fields.schemas}, document)
    if fields.schemas and (is_form or (encoding is Encoding.JSON and is_plain)):
        body = Body(media_type, encoding, is_sent_empty=is_required or not fields.required)
        # Required fields first, even in an optional body: a short signature shows only a few.
        names = sorted(fields.schemas, key=lambda name: name not in fields.required)
        takes_files = Encoding.MULTIPART in encodings.values()
        return body, [
            _field(name, fields, is_required, takes_files, media, document) for name in names
        ]
    if is_form and is_plain and outline.get("additionalProperties") is False:
        return None, []  # A form that can hold nothing.
    if encoding is Encoding.MULTIPART:
        raise DocumentError(f"its {media_type} body names no parts")

    plain: dict[Encoding, Json] = {
        Encoding.FORM: {"type": "object"},
        Encoding.TEXT: {"type": "string", "description": f"The body, as {media_type}."},
        Encoding.BINARY: _FILE,
    }
    whole = plain.get(encoding, schema)
    json_patch = next(filter(_is_json_patch, content), None)
    if json_patch and encoding is Encoding.JSON and not _is_list(media, document):
        whole = {"anyOf": [whole, _JSON_PATCH]}
    else:
        json_patch = None
    if declared.get("description") and encoding is Encoding.JSON:
        whole = whole | {"description": declared["description"]}
    parameter = Parameter("body", Place.WHOLE_BODY, whole, is_required)
    return Body(media_type, encoding, list_media_type=json_patch), [parameter]


def _is_json_patch(media_type: str) -> bool:
    """Whether the body is a list of changes. Many documents declare this type for objects too."""
    return media_type.lower().startswith("application/json-patch+json")


def _is_list(media: Json | None, document: Document) -> bool:
    parts = document.all_of((media or {}).get("schema"))
    return any(part.get("type") == "array" for part in parts)


def encoding_of(media_type: str, media: Json, document: Document) -> Encoding | None:
    kind = media_type.partition(";")[0].strip().lower()
    if _is_file(Shape([media.get("schema")], document.root)):
        return Encoding.BINARY
    if kind.endswith(("/json", "+json")) or (kind == "*/*" and media.get("schema")):
        return Encoding.JSON
    if kind == "application/x-www-form-urlencoded":
        return Encoding.FORM
    if kind == "multipart/form-data":
        return Encoding.MULTIPART
    if kind.startswith("multipart/"):
        return None
    is_text = kind.startswith("text/") or kind.endswith(("xml", "yaml", "ndjson", "jsonl"))
    return Encoding.TEXT if is_text else Encoding.BINARY


@dataclass
class _Fields:
    schemas: dict[str, Json] = field(default_factory=dict)
    required: set[str] = field(default_factory=set)
    _seen: set[str] = field(default_factory=set)

    def gather(self, schema: Any, document: Document) -> bool:
        """Collect an object's fields. Returns False if the schema says more than they do."""
        if not isinstance(schema, dict):
            return True
        choices = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
        choices = [choice for choice in choices if choice.get("type") != "null"]
        parts = [*schema.get("allOf", ()), *(choices if len(choices) == 1 else ())]
        if (reference := schema.get("$ref")) and reference not in self._seen:
            self._seen.add(reference)
            parts.insert(0, document.target(reference))
        are_plain = [self.gather(part, document) for part in parts]
        for name, own in (schema.get("properties") or {}).items():
            own = own if isinstance(own, dict) else {}
            self.schemas[name] = (
                {"allOf": [self.schemas[name], own]} if name in self.schemas else own
            )
        if isinstance(required := schema.get("required"), list):
            self.required.update(required)
        takes_more = schema.get("additionalProperties", False) is not False
        return (
            all(are_plain)
            and len(choices) < 2
            and not (takes_more or "patternProperties" in schema)
        )


def _field(
    name: str, fields: _Fields, is_needed: bool, takes_files: bool, media: Json, document: Document
) -> Parameter:
    schema, is_file = fields.schemas[name], False
    if takes_files:
        shape = Shape([schema], document.root)
        if is_file := _is_file(shape) or _is_file(shape.item(0)):
            schema = _FILE if _is_file(shape) else {"type": "array", "items": _FILE}
            schema = schema | ({"nullable": True} if shape.keyword("nullable") else {})
    if name in fields.required and not is_needed:
        advice = f"Required if the body is sent. {schema.get('description', '')}"
        schema = schema | {"description": advice.strip()}
    how = (media.get("encoding") or {}).get(name, {})
    style = how.get("style", "form" if "explode" in how else "unstyled")
    return Parameter(
        name,
        Place.FIELD,
        schema,
        required=is_needed and name in fields.required,
        style="json" if "json" in how.get("contentType", "") else style,
        explode=is_true(how.get("explode", style in ("form", "unstyled"))),
        is_file=is_file,
    )


def _is_file(shape: Shape) -> bool:
    is_raw = shape.keyword("contentMediaType") == "application/octet-stream"
    return (
        shape.keyword("format") == "binary"
        or shape.keyword("type") == "file"
        or (is_raw and not shape.keyword("contentEncoding"))
    )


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
        return _ANY_ANSWER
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


def answer_schema(route: Route, document: Document) -> Json | None:
    """The schema of a success in JSON, if the document has just one."""
    found = []
    for answer in _successes(route, document):
        content = {"application/json": answer} if document.is_swagger else answer.get("content")
        found += [media.get("schema") for name, media in (content or {}).items() if is_json(name)]
    return found[0] if found and all(schema == found[0] for schema in found) else None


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
