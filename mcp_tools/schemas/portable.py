"""Schemas as every client takes them: no references, no root combinators, and plain names."""

import re
from collections.abc import Iterable
from typing import Any

from mcp_tools.common.text import digest
from mcp_tools.schemas.walk import inline_references, map_subschemas
from mcp_tools.tool import Json

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_MAX_NAME_LENGTH = 64


def portable(schema: Json) -> Json:
    """No `$ref`, no combinator at the root, and `items` on every array.

    The result may accept more than the original does, so calls are still checked against that.
    """
    return _flatten(_with_items(inline_references(schema, _overlaid, _type_only)))


def _overlaid(target: Any, siblings: Json) -> Json:
    return target | siblings if isinstance(target, dict) else siblings


def _type_only(reason: str, target: Any) -> Json:
    return {"type": target["type"]} if isinstance(target, dict) and "type" in target else {}


def _with_items(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    schema = map_subschemas(schema, _with_items)
    if "array" in schema.get("type", ()):
        schema.setdefault("items", {})
    return schema


def _flatten(schema: Json) -> Json:
    """One object with the fields of all the root's branches, requiring what they all require."""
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
    """A flat schema, with an alias for each name that Anthropic's API refuses, as `filter[name]`.

    One such name in `tools/list` would fail every request of a Claude client.
    """
    aliased = schema | {"properties": {_alias(k): v for k, v in schema["properties"].items()}}
    if "required" in schema:
        aliased["required"] = [_alias(name) for name in schema["required"]]
    return aliased


def own_names(parameters: Iterable[str]) -> dict[str, str]:
    """For each alias, the parameter's real name."""
    aliases = {name: _alias(name) for name in parameters}
    return {alias: name for name, alias in aliases.items() if alias != name}


def without_aliases(arguments: Any, own: dict[str, str]) -> Any:
    """The arguments under their real names. An alias beside its real name stays, to be refused."""
    if not (own and isinstance(arguments, dict)):
        return arguments
    return {
        own[name] if name in own and own[name] not in arguments else name: value
        for name, value in arguments.items()
    }


def _alias(name: str) -> str:
    safe = re.sub(r"[^A-Za-z0-9_.-]", "_", name)
    if safe == name and 0 < len(name) <= _MAX_NAME_LENGTH:
        return name
    suffix = f"_{digest(name)[:8]}"
    return safe[: _MAX_NAME_LENGTH - len(suffix)] + suffix
