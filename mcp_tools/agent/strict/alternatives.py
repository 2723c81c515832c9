"""A schema as a flat list of alternatives, each of one type."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

from mcp_tools.schemas.shape import json_type
from mcp_tools.tool import Json

_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_KEYWORDS: dict[str, set[str]] = {
    "null": set(),
    "boolean": set(),
    "integer": _BOUNDS,
    "number": _BOUNDS,
    "string": {"minLength", "maxLength", "pattern", "format"},
    "array": {
        *("items", "prefixItems", "unevaluatedItems", "contains"),
        *("minItems", "maxItems", "uniqueItems"),
    },
    "object": {
        *("properties", "required", "additionalProperties", "unevaluatedProperties"),
        *("patternProperties", "propertyNames", "minProperties", "maxProperties"),
        *("dependentRequired", "dependentSchemas"),
    },
}
COMBINATORS = ("anyOf", "oneOf", "allOf")
_INEXPRESSIBLE = ("not", "if", "$dynamicRef")
_ASSERTIONS = {"type", "enum", "const", *COMBINATORS}.union(*_KEYWORDS.values())
# These depend on their neighbours, so moving keywords in or out changes what they say.
_READ_TOGETHER = {"additionalProperties", "unevaluatedProperties", "unevaluatedItems"}
_NOTHING: tuple[Any, ...] = (False, {"not": {}})  # The second is how Zod writes `undefined`.


class NotStrict(Exception):
    """Says what a schema has that keeps it from being strict."""


def alternatives(schema: Any) -> list[Json]:
    """The schema's alternatives, each with one `type` and only the keywords for that type."""
    if not isinstance(schema, dict):
        raise NotStrict("a value of any type" if schema else "a field that takes no value")
    for keyword in _INEXPRESSIBLE:
        if keyword in schema:
            raise NotStrict(f"the keyword {keyword}")
    combinator = next((keyword for keyword in COMBINATORS if keyword in schema), None)
    found = _branches(schema, combinator) if combinator else list(_by_type(schema))
    if not found:
        raise NotStrict("a field that takes no value")
    return found


def takes_null(schema: Any) -> bool:
    return any(each["type"] == "null" for each in alternatives(schema))


def excludes(written: Json, other: Json) -> bool:
    """Whether a value written for one alternative, with no unnamed field, never fits the other."""
    kinds = {written["type"], other["type"]}
    if len(kinds) > 1 and kinds != {"integer", "number"}:
        return True
    if "enum" in written and "enum" in other:
        return not any(value in other["enum"] for value in written["enum"])
    fields, other_fields = written.get("properties", {}), other.get("properties", {})
    return any(
        name not in fields
        or (
            name in written.get("required", ())
            and _all_exclude(alternatives(fields[name]), alternatives(other_fields.get(name, {})))
        )
        for name in other.get("required", ())
    )


def merged(schema: Any, siblings: Json) -> Any:
    """A union's branch or a reference's target, with the keywords that stood beside it."""
    if not isinstance(schema, dict):
        return schema
    rules = siblings.keys() & {*_ASSERTIONS, *_INEXPRESSIBLE}
    clashes = any(schema.get(rule, siblings[rule]) != siblings[rule] for rule in rules)
    if clashes or (rules - {"type"} and _READ_TOGETHER & {*schema, *siblings}):
        raise NotStrict("rules beside a union or $ref")
    return schema | siblings


def _all_exclude(written: list[Json], others: list[Json]) -> bool:
    return all(excludes(one, other) for one in written for other in others)


def _branches(schema: Json, combinator: str) -> list[Json]:
    if combinator == "allOf" and len(schema[combinator]) > 1:
        raise NotStrict("the keyword allOf")
    shared = {k: v for k, v in schema.items() if k in _ASSERTIONS and k != combinator}
    branches = [
        _described(alternatives(merged(branch, shared)), branch)
        for branch in schema[combinator]
        if branch not in _NOTHING
    ]
    if combinator == "oneOf" and not all(
        _all_exclude(one, other) and _all_exclude(other, one)
        for one, other in combinations(branches, 2)
    ):
        raise NotStrict("a oneOf whose branches overlap")
    return [each for branch in branches for each in branch]


def _described(found: list[Json], branch: Json) -> list[Json]:
    description = {"description": branch["description"]} if "description" in branch else {}
    return [each if each["type"] == "null" else description | each for each in found]


def _by_type(schema: Json) -> Iterator[Json]:
    choices = schema.get("enum")
    if "const" in schema:
        choices = [schema["const"]] if choices is None or schema["const"] in choices else []
    if choices is None and "type" not in schema:
        raise NotStrict("a value of any type")
    if any(isinstance(choice, dict | list) for choice in choices or ()):
        raise NotStrict("an enum of objects or arrays")
    declared = schema.get("type") or [json_type(choice) for choice in choices or ()]
    for kind in dict.fromkeys([declared] if isinstance(declared, str) else declared):
        typed = {"type": kind} | {k: v for k, v in schema.items() if k in _KEYWORDS[kind]}
        if choices is None:
            yield typed
        elif fitting := [choice for choice in choices if _is_a(kind, choice)]:
            yield typed if kind == "null" else typed | {"enum": fitting}


def _is_a(kind: str, value: Any) -> bool:
    if json_type(value) in ("integer", "number"):
        return kind == "number" or (kind == "integer" and value % 1 == 0)
    return json_type(value) == kind
