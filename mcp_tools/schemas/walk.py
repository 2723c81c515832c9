"""Walking a schema's subschemas and references, and the limits on its size.

The limits are needed because, through references, a few lines can stand for billions of checks.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

from mcp_tools.tool import Json

MAX_DEPTH = 64
TOO_DEEP = f"nested past {MAX_DEPTH} levels"
COMBINATORS = ("anyOf", "oneOf", "allOf")

_MAX_BYTES = 2**20
_MAX_APPLIED = 100_000
_MAX_REFERENCES = 200
_MAX_SUBSCHEMAS = 10_000

# Keywords whose value is one subschema, a list of them, or a map of them.
_SINGLE = {
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("items", "unevaluatedItems", "contains"),
    *("not", "if", "then", "else"),
}
_LISTS = {*COMBINATORS, "prefixItems"}
_MAPS = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}

_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas")


def map_subschemas(schema: Json, change: Callable[[Any], Any]) -> Json:
    """A copy with `change` applied to each direct subschema, and never to data like `default`."""
    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in _SINGLE:
            copy[keyword] = change(value)
        elif keyword in _LISTS and isinstance(value, list):
            copy[keyword] = [change(item) for item in value]
        elif keyword in _MAPS and isinstance(value, dict):
            copy[keyword] = {name: change(item) for name, item in value.items()}
    return copy


def all_schemas(root: Json) -> Iterator[Json]:
    """The schema and every subschema within it, breadth first. References are not followed."""
    waiting = [root]
    for schema in waiting:
        yield schema
        waiting += _subschemas(schema)


def is_too_deep(value: Any, levels: int = MAX_DEPTH) -> bool:
    """Whether a JSON value has lists and objects within each other past this many levels."""
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return not levels or any(is_too_deep(item, levels - 1) for item in items)


def resolve(root: Json, reference: str) -> Any:
    """What a local `$ref` points at, or None."""
    if reference != "#" and not reference.startswith("#/"):
        return None
    target: Any = root
    for part in reference.split("/")[1:]:
        step = unquote(part).replace("~1", "/").replace("~0", "~")
        try:
            target = target[int(step) if isinstance(target, list) else step]
        except (LookupError, ValueError, TypeError):
            return None
    return target


def inline_references(
    root: Json, merge: Callable[[Any, Json], Any], stand_in: Callable[[str, Any], Any]
) -> Any:
    """The schema as one tree, with each `$ref` replaced by its target.

    Args:
        merge: Joins a target with the keywords that stood beside its `$ref`.
        stand_in: Replaces a target that cannot be inlined, given the reason and the target.
            It may raise instead.
    """
    references = subschemas = 0

    def obstacle(target: Any, is_recursive: bool, depth: int) -> str | None:
        obstacles = {
            "a recursive $ref": is_recursive,
            f"over {_MAX_REFERENCES} references": references > _MAX_REFERENCES,
            f"over {_MAX_SUBSCHEMAS:,} subschemas": subschemas > _MAX_SUBSCHEMAS,
            f"a schema {TOO_DEEP}": depth > MAX_DEPTH,
            "a $ref to an anchor": target is None,
        }
        return next((reason for reason, holds in obstacles.items() if holds), None)

    def inline(node: Any, enclosing: frozenset[str], depth: int) -> Any:
        nonlocal references, subschemas
        if not isinstance(node, dict):
            return node
        subschemas += 1
        node = {k: v for k, v in node.items() if k not in ("$defs", "definitions", "$id")}
        reference = node.pop("$ref", None)
        if reference is None:
            return map_subschemas(node, lambda child: inline(child, enclosing, depth + 1))
        references += 1
        target = resolve(root, reference)
        if reason := obstacle(target, reference in enclosing, depth):
            target = stand_in(reason, target)
        else:
            target = inline(target, enclosing | {reference}, depth + 1)
        return merge(target, inline(node, enclosing, depth))

    return inline(root, frozenset({"#"}), 0)


def excess(root: Json) -> str | None:
    """The limit that a schema is past, if any."""
    if is_too_deep(root, 3 * MAX_DEPTH):  # A subschema may be two levels of JSON down.
        return f"is {TOO_DEEP}"
    text = json.dumps(root, default=str)
    if len(text) > _MAX_BYTES:
        return f"is larger than {_MAX_BYTES // 2**20} MiB"
    if '"$ref"' not in text:
        return None
    known: dict[int, tuple[int, int]] = {}

    def applied(schema: Json, depth: int) -> tuple[int, int]:
        """How many schemas this one applies to the same value, and their longest chain."""
        if id(schema) not in known:
            known[id(schema)] = 0, 0  # A cycle adds nothing.
            parts = [applied(part, depth - 1) for part in _in_place(schema, root) if depth]
            chain = max((length for _, length in parts), default=0)
            known[id(schema)] = 1 + sum(count for count, _ in parts), 1 + chain
        return known[id(schema)]

    for schema in all_schemas(root):
        count, chain = applied(schema, MAX_DEPTH)
        if chain > MAX_DEPTH:
            return f"has references {TOO_DEEP}"
        if count > _MAX_APPLIED:
            return f"applies over {_MAX_APPLIED:,} schemas to one value"
    return None


def multiplies(root: Json, value: Any) -> bool:
    """Whether checking `value` against every alternative would take exponential time.

    A recursive union of three branches visits each level of a value three times as often as the
    level above.
    """
    met: set[tuple[int, int]] = set()
    waiting, steps = [(root, value)], 0
    while waiting:
        schema, part = waiting.pop()
        if not isinstance(schema, dict) or not isinstance(part, dict | list):
            continue
        met.add((id(schema), id(part)))
        steps += 1
        if steps > 10_000 + 5 * len(met):
            return True
        waiting += ((other, part) for other in _in_place(schema, root))
        waiting += _within(schema, part)
    return False


def _in_place(schema: Json, root: Json) -> Iterator[Json]:
    """The schemas that apply to the same value as this one does."""
    if isinstance(target := resolve(root, str(schema.get("$ref"))), dict):
        yield target
    yield from _subschemas({keyword: schema[keyword] for keyword in _IN_PLACE if keyword in schema})


def _within(schema: Json, value: Json | list[Any]) -> Iterator[tuple[Any, Any]]:
    """Each item or field, with the schemas that may apply to it."""
    if isinstance(value, list):
        yield from zip(schema.get("prefixItems", ()), value, strict=False)
        yield from ((schema.get("items"), item) for item in value)
        return
    for name, item in value.items():
        yield schema.get("properties", {}).get(name, schema.get("additionalProperties")), item
        yield from ((other, item) for other in schema.get("patternProperties", {}).values())


def _subschemas(schema: Json) -> list[Json]:
    found: list[Any] = []
    map_subschemas(schema, found.append)
    return [child for child in found if isinstance(child, dict)]
