"""Walking a schema: its subschemas, its references, and its depth."""

from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from mcp_tools.tool import Json

MAX_DEPTH = 64
TOO_DEEP = f"nested past {MAX_DEPTH} levels"

_MAX_REFERENCES = 200
_MAX_SUBSCHEMAS = 10_000
_SINGLE = {
    "additionalProperties",
    "unevaluatedProperties",
    "propertyNames",
    "items",
    "unevaluatedItems",
    "contains",
    "not",
    "if",
    "then",
    "else",
}
_LISTS = {"allOf", "anyOf", "oneOf", "prefixItems"}
_MAPS = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}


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
        if (reference := node.pop("$ref", None)) is None:
            return map_subschemas(node, lambda child: inline(child, enclosing, depth + 1))
        references += 1
        target = resolve(root, reference)
        if reason := obstacle(target, reference in enclosing, depth):
            target = stand_in(reason, target)
        else:
            target = inline(target, enclosing | {reference}, depth + 1)
        return merge(target, inline(node, enclosing, depth))

    return inline(root, frozenset({"#"}), 0)
