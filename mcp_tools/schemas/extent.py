"""Limits on a schema's size. Through references, a few lines can stand for billions of checks."""

import json
from collections.abc import Iterator
from typing import Any

from mcp_tools.schemas.walk import MAX_DEPTH, TOO_DEEP, is_too_deep, map_subschemas, resolve
from mcp_tools.tool import Json

MAX_BYTES = 2**20
MAX_APPLIED = 100_000
_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas")


def excess(root: Json) -> str | None:
    """The limit that a schema is past, if any."""
    if is_too_deep(root, 3 * MAX_DEPTH):  # A subschema may be two levels of JSON down.
        return f"is {TOO_DEEP}"
    text = json.dumps(root, default=str)
    if len(text) > MAX_BYTES:
        return f"is larger than {MAX_BYTES // 2**20} MiB"
    known: dict[int, tuple[int, int]] = {}

    def applied(schema: Json, depth: int) -> tuple[int, int]:
        """How many schemas this one applies to the same value, and their longest chain."""
        if id(schema) not in known:
            known[id(schema)] = 0, 0  # A cycle adds nothing.
            parts = [applied(part, depth - 1) for part in _in_place(schema, root) if depth]
            chain = max((length for _, length in parts), default=0)
            known[id(schema)] = 1 + sum(count for count, _ in parts), 1 + chain
        return known[id(schema)]

    waiting = [root] if '"$ref"' in text else []
    for schema in waiting:
        count, chain = applied(schema, MAX_DEPTH)
        if chain > MAX_DEPTH:
            return f"has references {TOO_DEEP}"
        if count > MAX_APPLIED:
            return f"applies over {MAX_APPLIED:,} schemas to one value"
        waiting += _subschemas(schema)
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
        if (steps := steps + 1) > 10_000 + 5 * len(met):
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
