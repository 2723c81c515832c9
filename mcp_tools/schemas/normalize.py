"""Brings every tool's schema to one dialect, JSON Schema 2020-12.

Older drafts and OpenAPI's forms are upgraded. A schema that is not valid, but can mean only one
thing, is fixed, since clients take such schemas too.
"""

import json
import re
from typing import TYPE_CHECKING, Any

from mcp_tools.common.text import shorten
from mcp_tools.schemas.patterns import set_aside_foreign_patterns
from mcp_tools.schemas.shape import ANY_TYPE
from mcp_tools.schemas.walk import MAX_DEPTH, TOO_DEEP, all_schemas, excess, map_subschemas, resolve
from mcp_tools.tool import Json

if TYPE_CHECKING:
    from jsonschema_rs import Validator

_TYPE_ALIASES = {
    "str": "string",
    "int": "integer",
    "long": "integer",
    "float": "number",
    "double": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}
_NUMBERS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
)
_FLAGS = ("additionalProperties", "uniqueItems", "nullable", "readOnly", "writeOnly", "required")
_OBJECTS = ("properties", "patternProperties", "additionalProperties", "$defs", "definitions")
_QUOTED_VALUE = re.compile(r"true|false|-?(0|[1-9][0-9]{0,20})(\.[0-9]+)?")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_DEFINITION = re.compile(r"#/(\$defs|definitions)/([^/]+)")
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
    if _gather_stray_definitions(root) and (problem := excess(root)):
        raise SchemaError(f"its input schema {problem}")
    return root


def compile_schema(schema: Json, mask: str | None = None) -> "Validator":
    """A validator. A `$ref` to a URL or a file is an error: nothing is ever fetched.

    Its messages quote the value that fails, or else have `mask` in its place.
    """
    import jsonschema_rs  # A pack's own process lacks it.

    try:
        return jsonschema_rs.validator_for(schema, offline=True, validate_formats=False, mask=mask)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        cause = shorten(str(error).partition("\n")[0], 300)
        raise SchemaError(f"its input schema is not valid: {cause}") from None


def _normalize(schema: Any, depth: int) -> Any:
    schema = _as_schema(schema)
    if not isinstance(schema, dict):
        return schema
    if depth > MAX_DEPTH:
        raise SchemaError(f"its input schema is {TOO_DEEP}")
    # Serialisers write null for a keyword that was not set.
    schema = {k: v for k, v in schema.items() if v is not None or k in ("default", "const")}
    schema.pop("$schema", None)

    _fix_quoted_values(schema)
    _fix_empty_values(schema)
    _fix_types(schema)
    _fix_required(schema)
    _fix_annotations(schema)
    _fix_enum_of_items(schema)
    _fix_mistyped_values(schema)
    _fix_fragment_id(schema)
    set_aside_foreign_patterns(schema)

    _upgrade_bounds(schema)
    _upgrade_tuples(schema)
    _upgrade_required(schema)
    _upgrade_dependencies(schema)
    return _upgrade_nullable(map_subschemas(schema, lambda child: _normalize(child, depth + 1)))


def _as_schema(value: Any) -> Any:
    """Read a type's bare name, or an empty value, as the subschema that it stands for."""
    if isinstance(value, str) and _type_name(value) in ANY_TYPE:
        return {"type": value}
    return {} if value is None or value == [] else value


def _gather_stray_definitions(root: Json) -> bool:
    """Copy to the root the definitions that references look for there. Returns whether any was.

    A model's schema that is pasted into a parameter brings its `$defs` along, out of their reach.
    """
    references: list[str] = []
    defined: dict[str, list[Any]] = {}
    for schema in all_schemas(root):
        references.append(str(schema.get("$ref")))
        for table in (schema.get("$defs"), schema.get("definitions")):
            if isinstance(table, dict):
                for name, definition in table.items():
                    defined.setdefault(name, []).append(definition)
    before = dict(root)
    for reference in references:
        match = _DEFINITION.fullmatch(reference)
        if match and resolve(root, reference) is None:
            keyword, name = match.groups()
            found, table = defined.get(name), root.get(keyword, {})
            if found and all(other == found[0] for other in found) and isinstance(table, dict):
                root[keyword] = table | {name: found[0]}
    return root != before


def _fix_quoted_values(schema: Json) -> None:
    for keyword in (*_NUMBERS, *_FLAGS):
        text = schema.get(keyword)
        if isinstance(text, str) and _QUOTED_VALUE.fullmatch(text):
            schema[keyword] = json.loads(text)


def _fix_empty_values(schema: Json) -> None:
    """Fix empty objects and lists, which PHP and Lua cannot tell apart."""
    for keyword in _OBJECTS:
        if schema.get(keyword) == []:
            schema[keyword] = {}
    for keyword in ("allOf", "anyOf", "oneOf", "prefixItems", "type"):
        if schema.get(keyword) in ([], {}, ""):
            del schema[keyword]
    if schema.get("required") == {}:
        del schema["required"]


def _fix_types(schema: Json) -> None:
    declared = schema.get("type")
    if isinstance(declared, str | list):
        names = [declared] if isinstance(declared, str) else declared
        names = list(dict.fromkeys(map(_type_name, names)))
        schema["type"] = names[0] if isinstance(declared, str) else names
        if "any" in names:
            del schema["type"]


def _type_name(written: Any) -> str:
    name = "null" if written is None else str(written).lower()  # YAML reads a bare null as None.
    return _TYPE_ALIASES.get(name, name)


def _fix_required(schema: Json) -> None:
    required = schema.get("required")
    if isinstance(required, str):
        schema["required"] = [required]
    elif isinstance(required, list) and all(isinstance(name, str | int) for name in required):
        schema["required"] = list(dict.fromkeys(map(str, required)))


def _fix_annotations(schema: Json) -> None:
    for keyword in ("title", "description", "format", "$comment"):
        if not isinstance(schema.get(keyword, ""), str):
            schema[keyword] = json.dumps(schema[keyword], ensure_ascii=False)
    reason = schema.get("deprecated")
    if isinstance(reason, str):
        schema["deprecated"] = reason not in ("", "false")
        if reason not in ("", "false", "true"):
            schema["description"] = f"{schema.get('description', '')} Deprecated: {reason}".strip()
    if not isinstance(schema.get("examples", []), list):
        schema["examples"] = [schema["examples"]]


def _fix_enum_of_items(schema: Json) -> None:
    """An array's `enum` that lists no array is meant for its items."""
    choices, items = schema.get("enum"), schema.get("items", {})
    if schema.get("type") != "array" or not isinstance(choices, list) or not choices:
        return
    if isinstance(items, dict) and not any(isinstance(each, list | None) for each in choices):
        schema["items"] = {"enum": schema.pop("enum"), **items}


def _fix_mistyped_values(schema: Json) -> None:
    """Give values their declared type. No argument could match `type: string, enum: [1, 2]`."""
    for keyword in ("default", "const"):
        if keyword in schema:
            schema[keyword] = _as_declared(schema[keyword], schema)
    for keyword in ("enum", "examples"):
        if isinstance(schema.get(keyword), list):
            schema[keyword] = [_as_declared(value, schema) for value in schema[keyword]]


def _as_declared(value: Any, schema: Json) -> Any:
    declared = schema.get("type")
    types = declared if isinstance(declared, list) else [declared]
    if isinstance(value, list) and isinstance(schema.get("items"), dict):
        return [_as_declared(item, schema["items"]) for item in value]
    if isinstance(value, str) and "string" not in types:
        if "boolean" in types and value.lower() in _BOOLEANS:
            return _BOOLEANS[value.lower()]
        is_number = _QUOTED_VALUE.fullmatch(value) and value not in _BOOLEANS
        if is_number and ("integer" in types or "number" in types):
            return json.loads(value)
    if isinstance(value, bool | int | float) and types in (["string"], ["string", "null"]):
        return json.dumps(value)
    return value


def _fix_fragment_id(schema: Json) -> None:
    """Draft 7 named an anchor in `$id`, and generators write each schema's own pointer there."""
    name = schema.get("$id")
    if isinstance(name, str) and name.startswith("#"):
        del schema["$id"]
        if re.fullmatch(r"#[A-Za-z_][\w.-]*", name, re.ASCII):
            schema.setdefault("$anchor", name[1:])


def _upgrade_bounds(schema: Json) -> None:
    """Draft 4 wrote `exclusiveMinimum: true` beside `minimum`."""
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)


def _upgrade_tuples(schema: Json) -> None:
    """Before 2020-12, a tuple's items were a list under `items`."""
    if isinstance(schema.get("items"), list):
        if items := schema.pop("items"):
            schema["prefixItems"] = items
        if "additionalItems" in schema:
            schema["items"] = schema.pop("additionalItems")
    if isinstance(schema.get("$ref"), str):
        schema["$ref"] = _TUPLE_POINTER.sub("/prefixItems/", schema["$ref"])


def _upgrade_required(schema: Json) -> None:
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


def _upgrade_dependencies(schema: Json) -> None:
    if isinstance(schema.get("dependencies"), dict):
        for name, needs in schema.pop("dependencies").items():
            keyword = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
            if isinstance(known := schema.get(keyword, {}), dict):
                schema[keyword] = {**known, name: needs}


def _upgrade_nullable(schema: Json) -> Json:
    if schema.pop("nullable", False) is not True:
        return schema
    if not isinstance(schema.get("type"), str):
        return {"anyOf": [schema, {"type": "null"}]}
    if schema["type"] != "null":
        schema["type"] = [schema["type"], "null"]
    if isinstance(schema.get("enum"), list) and None not in schema["enum"]:
        schema["enum"] = [*schema["enum"], None]
    return schema
