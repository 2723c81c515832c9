"""One operation's schema, with what it refers to, standing alone and at a bounded size."""

import re
from collections import Counter
from functools import lru_cache
from typing import Any, NamedTuple

from mcp_tools.schemas import SchemaError, Shape, compile_schema
from mcp_tools.schemas.walk import map_subschemas
from mcp_tools.sources.openapi.document import Document
from mcp_tools.tool import Json

MAX_REFERENCED_BYTES = 16_000
"""Past this, the schemas furthest from the arguments are left for the service to check."""

_NOT_FOR_A_MODEL = re.compile(
    r"x-.*|xml|externalDocs|discriminator|\$id|\$anchor|definitions|\$defs"
)
_LONGEST_INLINED_CHAIN = 8


class _Piece(NamedTuple):
    schema: Any
    references: list[str]
    size: int


class Bundler:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._pieces: dict[str, _Piece] = {}

    def __call__(self, schema: Json) -> Json:
        root = self._piece(schema)
        kept, uses = self._nearest(root)
        names: dict[str, str] = {}
        definitions: Json = {}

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

        waiting: list[str] = []
        bundled: Json = link(root.schema, 0)
        for reference in waiting:
            definitions[names[reference]] = link(kept[reference].schema, 0)
        return bundled | ({"$defs": definitions} if definitions else {})

    def _nearest(self, root: _Piece) -> tuple[dict[str, _Piece], Counter[str]]:
        """The pieces that fit, breadth first, and how often each is referred to."""
        kept: dict[str, _Piece] = {}
        met, room = list(root.references), MAX_REFERENCED_BYTES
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

        def convert(part: Any) -> Any:
            if not isinstance(part, dict):
                return part
            if "$ref" in part:
                references.append(part["$ref"])
            return map_subschemas(_for_a_request(part, self._document), convert)

        converted = convert(schema)
        return _Piece(converted, references, len(str(converted)))


def required_in_a_request(schema: Json, document: Document) -> list[str]:
    """The required fields, less those that only the service sets."""
    fields, required = schema.get("properties") or {}, schema.get("required")
    return [
        name
        for name in (required if isinstance(required, list) else ())
        if not Shape([fields.get(name)], document.root).keyword("readOnly")
    ]


def has_unlisted_subtypes(schema: Json) -> bool:
    """Whether a value may be of any schema that extends this one, and so have more fields."""
    return "discriminator" in schema and not {"oneOf", "anyOf"} & schema.keys()


def _for_a_request(original: Json, document: Document) -> Json:
    schema = {key: value for key, value in original.items() if not _NOT_FOR_A_MODEL.fullmatch(key)}
    if original.get("x-nullable"):
        schema["nullable"] = True
    if "example" in schema:
        schema.setdefault("examples", [schema.pop("example")])
    if isinstance(schema.get("required"), list):
        schema["required"] = required_in_a_request(schema, document)
    if has_unlisted_subtypes(original):
        schema.setdefault("additionalProperties", True)
    if "pattern" in schema and not _is_checkable(str(schema["pattern"])):
        del schema["pattern"]
    # A reference that is cut accepts anything, which would make these refuse valid arguments.
    if "oneOf" in schema and "anyOf" not in schema:
        schema["anyOf"] = schema.pop("oneOf")
    for keyword in ("oneOf", "not", "if"):
        if "$ref" in str(schema.get(keyword)):
            del schema[keyword]
    return schema


@lru_cache(maxsize=1_024)
def _is_checkable(pattern: str) -> bool:
    """Whether we can compile a pattern.

    Frameworks copy patterns from Java or Python code, and the service checks those itself.
    """
    try:
        compile_schema({"pattern": pattern})
    except SchemaError:
        return False
    return True


def _joined(target: Any, siblings: Json) -> Any:
    if isinstance(target, dict) and not {"properties", "required"} & siblings.keys():
        return target | siblings
    return {"allOf": [target], **siblings} if siblings else target


def _open(schema: Any) -> Json:
    known = schema if isinstance(schema, dict) else {}
    outline = {key: known[key] for key in ("type", "nullable") if key in known}
    if isinstance(description := known.get("description"), str):
        outline["description"] = description[:200]
    return outline | (
        {"additionalProperties": True} if known.get("type", "object") == "object" else {}
    )


def _free_name(reference: str, taken: set[str]) -> str:
    name = re.sub(r"[^\w.-]", "_", reference.rpartition("/")[2], flags=re.ASCII)
    while name in taken:
        name += "_"
    return name
