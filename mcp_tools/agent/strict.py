"""Schemas for the vendors' strict modes, in which a model can write only what the schema allows.

`strict_schemas` rewrites each schema in the vendor's dialect, unless that would change its meaning
or pass a limit. OpenAI's dialect has no optional fields, so a model writes null for those, and
`without_added_nulls` takes the nulls out again.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, permutations
from typing import Any, NoReturn

from mcp_tools.agent.formats.base import Vendor
from mcp_tools.schemas import compile_schema
from mcp_tools.schemas.shape import json_type
from mcp_tools.schemas.walk import COMBINATORS, MAX_DEPTH, TOO_DEEP, inline_references, is_too_deep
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
_INEXPRESSIBLE = ("not", "if", "$dynamicRef")
_ASSERTIONS = {"type", "enum", "const", *COMBINATORS}.union(*_KEYWORDS.values())
# These depend on their neighbours, so moving keywords in or out changes what they say.
_READ_TOGETHER = {"additionalProperties", "unevaluatedProperties", "unevaluatedItems"}
_NOTHING: tuple[Any, ...] = (False, {"not": {}})  # The second is how Zod writes `undefined`.

_STRUCTURE = {
    *("type", "description", "enum", "format"),
    *("items", "properties", "required", "additionalProperties"),
}
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
# Lookaround, flags, backreferences, word boundaries, Unicode classes, and repeats in the hundreds.
_BEYOND_A_GRAMMAR = re.compile(r"\(\?[^:]|\\[1-9bBkpP]|\d{3},?\d*}")

_OPENAI_PER_SCHEMA = {
    "levels of nesting": 10,
    "properties": 5_000,
    "enum values": 1_000,
    "characters in names and enums": 120_000,
    "characters in a long enum": 15_000,
}
_LONG_ENUM = 250
_ANTHROPIC_PER_REQUEST = {"strict tools": 20, "optional parameters": 24, "unions": 16}


class NotStrict(Exception):
    """Says what a schema has that keeps it from being strict."""


def strict_schemas(schemas: Sequence[Json], vendor: Vendor) -> list[Json | None]:
    """Each schema's strict form, or None where it has to stay as it is.

    Give it a tool's own schema: the listed one may take arguments that the tool does not.
    """
    return [each if isinstance(each, dict) else None for each in strict_outcomes(schemas, vendor)]


def strict_outcomes(schemas: Sequence[Json], vendor: Vendor) -> Iterator[Json | NotStrict]:
    """Each schema's strict form, or why it has none. Earlier schemas use up the limits first."""
    used: Counter[str] = Counter()
    for schema in schemas:
        try:
            strict = _DIALECTS[vendor].rewrite(_as_tree(schema))
            if vendor == "openai":
                _check_literals(strict)
                _check(_size(strict), _OPENAI_PER_SCHEMA, "schema")
            else:
                total = used + _complexity(strict)
                _check(total, _ANTHROPIC_PER_REQUEST, "request")
                used = total
        except NotStrict as reason:
            yield reason
        else:
            yield strict


def adds_nulls(vendor: Vendor) -> bool:
    return _DIALECTS[vendor].adds_nulls


def without_added_nulls(arguments: Json, schema: Json) -> Json:
    """The arguments without each null that stands for "left out". `schema` is the tool's own."""
    if strict_schemas([schema], "openai") == [None]:
        return arguments  # The model saw the schema as it is, so it meant every null.
    cleaned: Json = _cleaned(arguments, _as_tree(schema))
    return cleaned


@dataclass(frozen=True)
class _Dialect:
    """What one vendor's strict mode takes, and how to rewrite a schema to fit it."""

    constraints: set[str]
    formats: set[str]
    largest_min_items: float
    adds_nulls: bool
    """Whether null stands for an optional field that is left out."""
    requires_all: bool

    def rewrite_alternative(self, schema: Json) -> Json:
        strict = {k: v for k, v in schema.items() if k in _STRUCTURE or self._enforces(k, v)}
        if r"\w" in strict.get("pattern", ""):
            # A grammar that reads \w as ASCII would have the model write Zurich for Zürich.
            pattern = strict.pop("pattern")
            strict = _noted(strict, f"Pattern: {pattern}")
        if "format" in strict and strict["format"] not in self.formats:
            unenforced = strict.pop("format")
            strict = _noted(strict, f"Format: {unenforced}.")
        if schema["type"] == "array":
            strict["items"] = self.rewrite(schema.get("items", True))
        if schema["type"] == "object":
            strict |= self._object(schema)
        return strict

    def rewrite(self, schema: Any, *, or_null: bool = False) -> Json:
        """A schema that takes only what this one does, once added nulls are removed."""
        found = _alternatives(schema)
        options = [self.rewrite_alternative(each) for each in found]
        if self.adds_nulls and any(_confusable(*pair) for pair in permutations(found, 2)):
            raise NotStrict("a union in which null could mean two things")
        if or_null and not _takes_null(schema):
            options.append({"type": "null"})
        strict = options[0] if len(options) == 1 else {"anyOf": options}
        strict = _noted(strict, schema.get("description") or schema.get("title"))
        if schema.get("default") is None:
            return strict
        return _noted(strict, f"Default: {json.dumps(schema['default'], ensure_ascii=False)}.")

    def _object(self, schema: Json) -> Json:
        fields, required = schema.get("properties", {}), schema.get("required", [])
        if schema.get("additionalProperties", not fields) is not False:
            raise NotStrict("a free-form object")
        if not fields.keys() >= set(required):
            raise NotStrict("a value of any type")
        properties = {}
        for name, field in fields.items():
            or_null = self.adds_nulls and name not in required
            # A tool may read null as "clear" and absence as "keep", unless null is the default.
            if or_null and _takes_null(field) and field.get("default", ...) is not None:
                raise NotStrict("an optional field where null may differ from absent")
            properties[name] = self.rewrite(field, or_null=or_null)
        return {
            "properties": properties,
            "required": list(fields if self.requires_all else required),
            "additionalProperties": False,
        }

    def _enforces(self, keyword: str, value: Any) -> bool:
        """Whether to keep a constraint. Raises `NotStrict` if the vendor cannot enforce it."""
        if (keyword, value) in (("uniqueItems", False), ("minLength", 0)):
            return False
        if keyword == "pattern" and _BEYOND_A_GRAMMAR.search(value):
            raise NotStrict("a pattern that no grammar can follow")
        is_too_large = keyword == "minItems" and value > self.largest_min_items
        if keyword not in self.constraints or is_too_large:
            raise NotStrict(f"the keyword {keyword}")
        return True


_DIALECTS: dict[Vendor, _Dialect] = {
    "openai": _Dialect(
        constraints={*_BOUNDS, "minLength", "maxLength", "pattern", "minItems", "maxItems"},
        formats=_FORMATS,
        largest_min_items=float("inf"),
        adds_nulls=True,
        requires_all=True,
    ),
    "anthropic": _Dialect(
        constraints={"pattern", "minItems"},
        formats=_FORMATS | {"uri"},
        largest_min_items=1,
        adds_nulls=False,
        requires_all=False,
    ),
}
# A compatible server may not enforce the schema, and its model may leave optional fields out.
_AS_WRITTEN = replace(_DIALECTS["openai"], requires_all=False)


def _as_tree(schema: Json) -> Json:
    """A tool's schema without references. Where `portable` would loosen it, this refuses."""

    def refuse(reason: str, target: Any) -> NoReturn:
        raise NotStrict(reason)

    root = inline_references(schema, _merged, refuse)
    if is_too_deep(root, 2 * MAX_DEPTH):  # A subschema may be two levels of JSON down.
        raise NotStrict(f"a schema {TOO_DEEP}")
    if not isinstance(root, dict) or any(keyword in root for keyword in COMBINATORS):
        raise NotStrict("a combinator at the root")
    # The gateway refuses unnamed arguments, so only an inner object is open by default.
    return {"additionalProperties": False, **root}


def _noted(schema: Json, note: str | None) -> Json:
    """The schema with a line added to its description."""
    notes = dict.fromkeys(filter(None, [schema.get("description"), note]))
    return schema | {"description": "\n".join(notes)} if notes else schema


def _confusable(one: Json, other: Json) -> bool:
    """Whether a value could fit both, with a null that is added in one and meant in the other."""
    return (
        not (_excludes(one, other) or _excludes(other, one))
        and any(not is_required for _, is_required in _fields(one))
        and any(is_required and _takes_null(field) for field, is_required in _fields(other))
    )


def _fields(schema: Json) -> Iterator[tuple[Json, bool]]:
    """Every field at any depth, and whether it is required."""
    for each in _alternatives(schema):
        if "items" in each:
            yield from _fields(each["items"])
        for name, field in each.get("properties", {}).items():
            yield field, name in each.get("required", ())
            yield from _fields(field)


def _alternatives(schema: Any) -> list[Json]:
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


def _takes_null(schema: Any) -> bool:
    return any(each["type"] == "null" for each in _alternatives(schema))


def _excludes(written: Json, other: Json) -> bool:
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
            and _all_exclude(_alternatives(fields[name]), _alternatives(other_fields.get(name, {})))
        )
        for name in other.get("required", ())
    )


def _merged(schema: Any, siblings: Json) -> Any:
    """A union's branch or a reference's target, with the keywords that stood beside it."""
    if not isinstance(schema, dict):
        return schema
    rules = siblings.keys() & {*_ASSERTIONS, *_INEXPRESSIBLE}
    clashes = any(schema.get(rule, siblings[rule]) != siblings[rule] for rule in rules)
    if clashes or (rules - {"type"} and _READ_TOGETHER & {*schema, *siblings}):
        raise NotStrict("rules beside a union or $ref")
    return schema | siblings


def _all_exclude(written: list[Json], others: list[Json]) -> bool:
    return all(_excludes(one, other) for one in written for other in others)


def _branches(schema: Json, combinator: str) -> list[Json]:
    if combinator == "allOf" and len(schema[combinator]) > 1:
        raise NotStrict("the keyword allOf")
    shared = {k: v for k, v in schema.items() if k in _ASSERTIONS and k != combinator}
    branches = [
        _described(_alternatives(_merged(branch, shared)), branch)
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


def _check(counts: Counter[str], limits: dict[str, int], scope: str) -> None:
    for name, limit in limits.items():
        if counts[name] > limit:
            raise NotStrict(f"over {limit:,} {name} in the {scope}")


def _check_literals(schema: Json) -> None:
    if any('"' in text or "\n" in text for node, _ in _nodes(schema) for text in _literals(node)):
        raise NotStrict("a quote or line break in a name or enum")


def _size(schema: Json) -> Counter[str]:
    size: Counter[str] = Counter()
    for node, level in _nodes(schema):
        characters, choices = sum(map(len, _literals(node))), len(node.get("enum", ()))
        size["properties"] += len(node.get("properties", ()))
        size["enum values"] += choices
        size["characters in names and enums"] += characters
        size |= Counter({"levels of nesting": level})
        if choices > _LONG_ENUM:
            size |= Counter({"characters in a long enum": characters})
    return size


def _complexity(schema: Json) -> Counter[str]:
    counts = Counter({"strict tools": 1})
    for node, _ in _nodes(schema):
        optional = node.get("properties", {}).keys() - node.get("required", ())
        counts["optional parameters"] += len(optional)
        counts["unions"] += "anyOf" in node
    return counts


def _literals(node: Json) -> list[str]:
    return [*node.get("properties", ()), *map(str, node.get("enum", ()))]


def _nodes(schema: Json, level: int = 0) -> Iterator[tuple[Json, int]]:
    """Every subschema, and how many objects and arrays deep it is."""
    level += schema.get("type") in ("object", "array")
    yield schema, level
    items = [schema["items"]] if "items" in schema else []
    for child in (*schema.get("properties", {}).values(), *schema.get("anyOf", ()), *items):
        yield from _nodes(child, level)


def _cleaned(value: Any, schema: Json | None) -> Any:
    if schema is None or not isinstance(value, dict | list):
        return value
    chosen = _written_for(value, schema)
    if not chosen:
        return value
    if isinstance(value, list):
        return [_cleaned(item, chosen["items"]) for item in value]
    fields, required = chosen.get("properties", {}), chosen.get("required", ())
    return {
        name: _cleaned(item, fields.get(name))
        for name, item in value.items()
        if item is not None or name in required or name not in fields
    }


def _written_for(value: Json | list[Any], schema: Json) -> Json | None:
    """Which of the schema's alternatives the model wrote this value for."""
    candidates = [each for each in _alternatives(schema) if each["type"] == json_type(value)]
    if len(candidates) == 1:
        return candidates[0]
    for each in candidates:
        if compile_schema(_AS_WRITTEN.rewrite_alternative(each)).is_valid(value):
            return each
    return None
