"""Removing the nulls that a strict schema made a model write for the fields it left out."""

from dataclasses import replace
from typing import Any

from mcp_tools.agent.formats.base import Vendor
from mcp_tools.agent.strict.alternatives import alternatives
from mcp_tools.agent.strict.dialects import DIALECTS, as_tree
from mcp_tools.agent.strict.limits import strict_schemas
from mcp_tools.schemas import compile_schema
from mcp_tools.schemas.shape import json_type
from mcp_tools.tool import Json

# A compatible server may not enforce the schema, and its model may leave optional fields out.
_AS_WRITTEN = replace(DIALECTS["openai"], requires_all=False)


def adds_nulls(vendor: Vendor) -> bool:
    return DIALECTS[vendor].adds_nulls


def without_added_nulls(arguments: Json, schema: Json) -> Json:
    """The arguments without each null that stands for "left out". `schema` is the tool's own."""
    if strict_schemas([schema], "openai") == [None]:
        return arguments  # The model saw the schema as it is, so it meant every null.
    cleaned: Json = _cleaned(arguments, as_tree(schema))
    return cleaned


def _cleaned(value: Any, schema: Json | None) -> Any:
    if schema is None or not isinstance(value, dict | list):
        return value
    if not (chosen := _written_for(value, schema)):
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
    candidates = [each for each in alternatives(schema) if each["type"] == json_type(value)]
    if len(candidates) == 1:
        return candidates[0]
    for each in candidates:
        if compile_schema(_AS_WRITTEN.rewrite_alternative(each)).is_valid(value):
            return each
    return None
