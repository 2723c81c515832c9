"""Schemas as every client takes them: no references, no root combinators, and plain names."""

import re
from collections.abc import Iterable
from typing import Any

from mcp_tools.common.text import digest
from mcp_tools.schemas.walk import MAX_DEPTH, map_subschemas, resolve
from mcp_tools.tool import Json

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_MAX_INLINED = 200
_MAX_SUBSCHEMAS = 10_000


_MAX_LENGTH = 64


def portable(schema: Json) -> Json:
    """No `$ref`, no combinator at the root, and `items` on every array.

    The result may accept more than the original does, so calls are still checked against that.
    """
    inlined = subschemas = 0

    def inline(node: Any, open_references: frozenset[str], depth: int) -> Any:
        nonlocal inlined, subschemas
        if not isinstance(node, dict):
            return node
        subschemas += 1
        node = {k: v for k, v in node.items() if k not in ("$defs", "definitions", "$id")}
        if reference := node.pop("$ref", None):
            target = resolve(schema, reference)
            target = target if isinstance(target, dict) else {}
            inlined += 1
            is_full = inlined > _MAX_INLINED or subschemas > _MAX_SUBSCHEMAS or depth > MAX_DEPTH
            if reference in open_references or is_full:
                target = {"type": target["type"]} if "type" in target else {}
            return inline({**target, **node}, open_references | {reference}, depth + 1)
        if "array" in node.get("type", ()):
            node.setdefault("items", {})
        return map_subschemas(node, lambda child: inline(child, open_references, depth + 1))

    return _flatten(inline(schema, frozenset("#"), 0))


def _flatten(schema: Json) -> Json:
    flat = {k: v for k, v in schema.items() if k not in (*_COMBINATORS, "not", "enum")}
    variants = {name: [field] for name, field in schema.get("properties", {}).items()}
    required = list(schema.get("required", ()))
    for keyword in _COMBINATORS:
        branches = [_flatten(b) for b in schema.get(keyword, ()) if isinstance(b, dict)]
        for branch in branches:
            for name, field in branch["properties"].items():
                if field not in variants.setdefault(name, []):
                    variants[name].append(field)
            required += [
                name
                for name in branch.get("required", ())
                if keyword == "allOf" or all(name in b.get("required", ()) for b in branches)
            ]
    flat["type"] = "object"
    flat["properties"] = {
        name: fields[0] if len(fields) == 1 else {"anyOf": fields}
        for name, fields in variants.items()
    }
    if required:
        flat["required"] = list(dict.fromkeys(required))
    return flat


def with_aliases(schema: Json) -> Json:
    """A flat schema, with a stand-in for each name that Anthropic's API refuses, as `filter[name]`.

    One such name in `tools/list` would fail every request of a Claude client.
    """
    aliased = schema | {"properties": {_alias(k): v for k, v in schema["properties"].items()}}
    if "required" in schema:
        aliased["required"] = [_alias(name) for name in schema["required"]]
    return aliased


def own_names(parameters: Iterable[str]) -> dict[str, str]:
    """For each stand-in, the name that it stands for."""
    return {alias: name for name in parameters if (alias := _alias(name)) != name}


def without_aliases(arguments: Any, own: dict[str, str]) -> Any:
    """A stand-in beside its own name is left, to be refused as an unknown field."""
    if not (own and isinstance(arguments, dict)):
        return arguments
    return {
        own[name] if name in own and own[name] not in arguments else name: value
        for name, value in arguments.items()
    }


def _alias(name: str) -> str:
    safe = re.sub(r"[^A-Za-z0-9_.-]", "_", name)
    if safe == name and 0 < len(name) <= _MAX_LENGTH:
        return name
    suffix = f"_{digest(name)[:8]}"
    return safe[: _MAX_LENGTH - len(suffix)] + suffix
