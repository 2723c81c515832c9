"""One dialect for every tool: older drafts and OpenAPI forms become JSON Schema 2020-12."""

import re
from typing import Any

import jsonschema_rs

from mcp_tools.common.text import shorten
from mcp_tools.schemas.extent import excess
from mcp_tools.schemas.patterns import set_aside_foreign_patterns
from mcp_tools.schemas.slips import as_schema, gather_stray_definitions, mend_slips
from mcp_tools.schemas.walk import MAX_DEPTH, TOO_DEEP, map_subschemas
from mcp_tools.tool import Json

_TUPLE_POINTER = re.compile(r"(?<!/properties)/items/(?=\d+(/|$))")


class SchemaError(ValueError):
    """A schema that no arguments can be checked against."""


def normalize(schema: Any) -> Json:
    """A tool's input schema in the 2020-12 dialect, with the same meaning."""
    if schema is not None and not isinstance(schema, dict):
        raise SchemaError("its input schema is not an object")
    if problem := excess(schema or {}):
        raise SchemaError(f"its input schema {problem}")
    root: Json = {"type": "object", **_normalize(schema or {}, 0)}
    if "object" not in (root["type"] if isinstance(root["type"], list) else [root["type"]]):
        raise SchemaError("its input schema does not describe an object")
    root["type"] = "object"
    if gather_stray_definitions(root) and (problem := excess(root)):
        raise SchemaError(f"its input schema {problem}")
    return root


def compile_schema(schema: Json) -> jsonschema_rs.Validator:
    """A validator. A `$ref` to a URL or a file is an error: nothing is ever fetched."""
    try:
        return jsonschema_rs.validator_for(schema, offline=True, validate_formats=False)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        cause = shorten(str(error).partition("\n")[0], 300)
        raise SchemaError(f"its input schema is not valid: {cause}") from None


def _normalize(schema: Any, depth: int) -> Any:
    if not isinstance(schema := as_schema(schema), dict):
        return schema
    if depth > MAX_DEPTH:
        raise SchemaError(f"its input schema is {TOO_DEEP}")
    # Serialisers write null for a keyword that was not set.
    schema = {k: v for k, v in schema.items() if v is not None or k in ("default", "const")}
    schema.pop("$schema", None)
    mend_slips(schema)
    set_aside_foreign_patterns(schema)
    for upgrade in (_bounds, _tuples, _required, _dependencies):
        upgrade(schema)
    return _nullable(map_subschemas(schema, lambda child: _normalize(child, depth + 1)))


def _bounds(schema: Json) -> None:
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)


def _tuples(schema: Json) -> None:
    if isinstance(schema.get("items"), list):
        if items := schema.pop("items"):
            schema["prefixItems"] = items
        if "additionalItems" in schema:
            schema["items"] = schema.pop("additionalItems")
    if isinstance(schema.get("$ref"), str):
        schema["$ref"] = _TUPLE_POINTER.sub("/prefixItems/", schema["$ref"])


def _required(schema: Json) -> None:
    """Draft 3 wrote `required: true` on the property itself."""
    if isinstance(schema.get("required"), bool):
        del schema["required"]
    properties, required = schema.get("properties"), schema.get("required", [])
    if not isinstance(properties, dict) or not isinstance(required, list):
        return
    marked = [
        name
        for name, field in properties.items()
        if isinstance(field, dict)
        and field.get("required") in (True, "true")
        and name not in required
    ]
    if marked:
        schema["required"] = required + marked


def _dependencies(schema: Json) -> None:
    if isinstance(schema.get("dependencies"), dict):
        for name, needs in schema.pop("dependencies").items():
            keyword = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
            if isinstance(known := schema.get(keyword, {}), dict):
                schema[keyword] = {**known, name: needs}


def _nullable(schema: Json) -> Json:
    if schema.pop("nullable", False) is not True:
        return schema
    if not isinstance(schema.get("type"), str):
        return {"anyOf": [schema, {"type": "null"}]}
    if schema["type"] != "null":
        schema["type"] = [schema["type"], "null"]
    if isinstance(schema.get("enum"), list) and None not in schema["enum"]:
        schema["enum"] = [*schema["enum"], None]
    return schema
