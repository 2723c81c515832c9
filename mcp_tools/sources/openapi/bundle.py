"""One operation's schema, with what it refers to, standing alone and at a bounded size."""

import re
from collections import Counter
from typing import Any, NamedTuple

from mcp_tools.schemas import Shape
from mcp_tools.schemas.walk import map_subschemas
from mcp_tools.sources.openapi.document import Document
from mcp_tools.sources.openapi.parsing import short_name
from mcp_tools.tool import Json

_MAX_REFERENCED_BYTES = 16_000
"""Past this, the schemas furthest from the arguments are left for the service to check."""

_NOT_FOR_A_MODEL = re.compile(
    r"x-.*|xml|externalDocs|discriminator|\$id|\$anchor|definitions|\$defs"
)
_LONGEST_INLINED_CHAIN = 8
_SAME_VALUE = ("$ref", "allOf", "anyOf", "oneOf")


class _Piece(NamedTuple):
    schema: Any
    references: list[str]
    size: int


class Bundler:
    """Makes an operation's schema stand alone. Converted pieces are kept for the next one."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._pieces: dict[str, _Piece] = {}

    def __call__(self, schema: Json) -> Json:
        root = self._piece(schema)
        kept, uses = self._nearest(root)
        names: dict[str, str] = {}
        waiting: list[str] = []

        def link(part: Any, chain: int) -> Any:
            if not isinstance(part, dict):
                return part
            part = map_subschemas(part, lambda child: link(child, chain))
            if (reference := part.pop("$ref", None)) is None:
                return part
            if reference not in kept:
                return _open(self._referenced(reference).schema) | part
            piece = kept[reference]
            is_trivial = not piece.references and piece.size < 300
            if is_trivial or (uses[reference] == 1 and chain < _LONGEST_INLINED_CHAIN):
                return _joined(link(piece.schema, chain + 1), part)
            if reference not in names:
                names[reference] = _free_name(reference, set(names.values()))
                waiting.append(reference)
            return {"$ref": f"#/$defs/{names[reference]}", **part}

        bundled: Json = link(root.schema, 0)
        definitions: Json = {}
        for reference in waiting:
            definitions[names[reference]] = link(kept[reference].schema, 0)
        return bundled | ({"$defs": definitions} if definitions else {})

    def _nearest(self, root: _Piece) -> tuple[dict[str, _Piece], Counter[str]]:
        """The pieces that fit, breadth first, and how often each is referred to."""
        kept: dict[str, _Piece] = {}
        met, room = list(root.references), _MAX_REFERENCED_BYTES
        for reference in met:
            if reference not in kept and (piece := self._referenced(reference)).size <= room:
                kept[reference] = piece
                room -= piece.size
                met += piece.references
        return kept, Counter(met)

    def _referenced(self, reference: str) -> _Piece:
        if reference not in self._pieces:
            self._pieces[reference] = self._piece(self._document.target(reference))
        return self._pieces[reference]

    def _piece(self, schema: Any) -> _Piece:
        references: list[str] = []

        def convert(part: Any, read_only: frozenset[str] = frozenset()) -> Any:
            """`read_only` has the fields that other schemas for the same value mark so."""
            if not isinstance(part, dict):
                return part
            if part.keys() & {"required", *_SAME_VALUE}:
                read_only |= read_only_fields(part, self._document)
            part = _for_a_request(self._unshared(part, read_only), read_only)
            if "$ref" in part:
                references.append(part["$ref"])
            alongside = {key: value for key, value in part.items() if key in _SAME_VALUE}
            within = {key: value for key, value in part.items() if key not in _SAME_VALUE}
            return (
                part
                | map_subschemas(within, convert)
                | map_subschemas(alongside, lambda other: convert(other, read_only))
            )

        converted = convert(schema)
        return _Piece(converted, references, len(str(converted)))

    def _unshared(self, schema: Json, read_only: frozenset[str]) -> Json:
        """With its reference spelt out, if the target requires a field that is read-only here."""
        if "$ref" not in schema or not read_only:
            return schema
        target = self._document.target(schema["$ref"])
        required = {name for part in self._document.all_of(target) for name in _required(part)}
        if not (required & read_only) - read_only_fields(target, self._document):
            return schema
        siblings = {key: value for key, value in schema.items() if key != "$ref"}
        return siblings | {"allOf": [target, *schema.get("allOf", ())]}


def read_only_fields(schema: Json, document: Document) -> set[str]:
    """The fields that only the service sets. Any part of an `allOf` may say so."""
    return {
        name
        for part in document.all_of(schema)
        for name, field in (part.get("properties") or {}).items()
        if Shape([field], document.root).keyword("readOnly")
    }


def _required(schema: Json) -> list[str]:
    required = schema.get("required")
    return required if isinstance(required, list) else []


def has_unlisted_subtypes(schema: Json) -> bool:
    """Whether a value may be of any schema that extends this one, and so have more fields."""
    return "discriminator" in schema and not {"oneOf", "anyOf"} & schema.keys()


def _for_a_request(original: Json, read_only: frozenset[str]) -> Json:
    schema = {key: value for key, value in original.items() if not _NOT_FOR_A_MODEL.fullmatch(key)}
    if original.get("x-nullable"):
        schema["nullable"] = True
    if "example" in schema:
        schema.setdefault("examples", [schema.pop("example")])
    if isinstance(schema.get("required"), list):
        schema["required"] = [name for name in schema["required"] if name not in read_only]
    if has_unlisted_subtypes(original):
        schema.setdefault("additionalProperties", True)
    # A reference that is cut accepts anything, which would make these refuse valid arguments.
    if "oneOf" in schema and "anyOf" not in schema:
        schema["anyOf"] = schema.pop("oneOf")
    for keyword in ("oneOf", "not", "if"):
        if "$ref" in str(schema.get(keyword)):
            del schema[keyword]
    return schema


def _joined(target: Any, siblings: Json) -> Any:
    if isinstance(target, dict) and not {"properties", "required"} & siblings.keys():
        return target | siblings
    return {"allOf": [target], **siblings} if siblings else target


def _open(schema: Any) -> Json:
    """What stands for a schema that is left out: any value of its type."""
    known = schema if isinstance(schema, dict) else {}
    outline = {key: known[key] for key in ("type", "nullable") if key in known}
    if isinstance(description := known.get("description"), str):
        outline["description"] = description[:200]
    if known.get("type", "object") == "object":
        outline["additionalProperties"] = True
    return outline


def _free_name(reference: str, taken: set[str]) -> str:
    name = re.sub(r"[^\w.-]", "_", short_name(reference), flags=re.ASCII)
    while name in taken:
        name += "_"
    return name
