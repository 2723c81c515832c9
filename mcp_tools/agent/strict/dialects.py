"""What each vendor's strict mode takes, and a schema rewritten to fit."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations
from typing import Any, NoReturn

from mcp_tools.agent.formats.base import Vendor
from mcp_tools.agent.strict.alternatives import (
    COMBINATORS,
    NotStrict,
    alternatives,
    excludes,
    merged,
    takes_null,
)
from mcp_tools.schemas.walk import MAX_DEPTH, TOO_DEEP, inline_references, is_too_deep
from mcp_tools.tool import Json

_STRUCTURE = {
    *("type", "description", "enum", "format"),
    *("items", "properties", "required", "additionalProperties"),
}
_FORMATS = frozenset(
    {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
)
# Lookaround, flags, backreferences, word boundaries, Unicode classes, and repeats in the hundreds.
_BEYOND_A_GRAMMAR = re.compile(r"\(\?[^:]|\\[1-9bBkpP]|\d{3},?\d*}")


@dataclass(frozen=True)
class Dialect:
    constraints: frozenset[str]
    formats: frozenset[str]
    largest_min_items: float
    adds_nulls: bool
    """Whether null stands for an optional field that is left out."""
    requires_all: bool

    def rewrite(self, schema: Json) -> Json:
        """A schema that takes only what `schema` does, once added nulls are removed."""
        return self._value(as_tree(schema))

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
            strict["items"] = self._value(schema.get("items", True))
        return strict | self._object(schema) if schema["type"] == "object" else strict

    def _value(self, schema: Any, *, or_null: bool = False) -> Json:
        found = alternatives(schema)
        options = [self.rewrite_alternative(each) for each in found]
        if self.adds_nulls and any(_confusable(*pair) for pair in permutations(found, 2)):
            raise NotStrict("a union in which null could mean two things")
        if or_null and not takes_null(schema):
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
            if or_null and takes_null(field) and field.get("default", ...) is not None:
                raise NotStrict("an optional field where null may differ from absent")
            properties[name] = self._value(field, or_null=or_null)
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
        if keyword not in self.constraints or (
            keyword == "minItems" and value > self.largest_min_items
        ):
            raise NotStrict(f"the keyword {keyword}")
        return True


DIALECTS: dict[Vendor, Dialect] = {
    "openai": Dialect(
        constraints=frozenset(
            {
                *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
                *("minLength", "maxLength", "pattern", "minItems", "maxItems"),
            }
        ),
        formats=_FORMATS,
        largest_min_items=float("inf"),
        adds_nulls=True,
        requires_all=True,
    ),
    "anthropic": Dialect(
        constraints=frozenset({"pattern", "minItems"}),
        formats=_FORMATS | {"uri"},
        largest_min_items=1,
        adds_nulls=False,
        requires_all=False,
    ),
}


def _noted(schema: Json, note: str | None) -> Json:
    notes = dict.fromkeys(filter(None, [schema.get("description"), note]))
    return schema | {"description": "\n".join(notes)} if notes else schema


def _confusable(one: Json, other: Json) -> bool:
    """Whether a value could fit both, with a null that is added in one and meant in the other."""
    return (
        not (excludes(one, other) or excludes(other, one))
        and any(not is_required for _, is_required in _fields(one))
        and any(is_required and takes_null(field) for field, is_required in _fields(other))
    )


def _fields(schema: Json) -> Iterator[tuple[Json, bool]]:
    """Every field at any depth, and whether it is required."""
    for each in alternatives(schema):
        if "items" in each:
            yield from _fields(each["items"])
        for name, field in each.get("properties", {}).items():
            yield field, name in each.get("required", ())
            yield from _fields(field)


def as_tree(schema: Json) -> Json:
    """A tool's schema without references. Where `portable` would loosen it, this refuses."""

    def refuse(reason: str, target: Any) -> NoReturn:
        raise NotStrict(reason)

    root = inline_references(schema, merged, refuse)
    if is_too_deep(root, 2 * MAX_DEPTH):  # A subschema may be two levels of JSON down.
        raise NotStrict(f"a schema {TOO_DEEP}")
    if not isinstance(root, dict) or any(keyword in root for keyword in COMBINATORS):
        raise NotStrict("a combinator at the root")
    # The gateway refuses unnamed arguments, so only an inner object is open by default.
    return {"additionalProperties": False, **root}
