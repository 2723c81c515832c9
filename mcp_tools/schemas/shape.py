"""Reading a schema through its references and alternatives, and showing it in one line."""

import json
from collections.abc import Collection, Sequence
from decimal import Decimal
from functools import cached_property
from itertools import chain
from typing import Any, Self

from mcp_tools.errors import Code, ToolError
from mcp_tools.schemas.walk import resolve
from mcp_tools.tool import Json

ANY_TYPE = frozenset({"string", "integer", "number", "boolean", "array", "object", "null"})
TYPE_NAMES = {
    str: "string",
    int: "integer",
    float: "number",
    Decimal: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
    type(None): "null",
}

_MAX_CHOICES_LENGTH = 48
_MAX_DEFAULT_LENGTH = 20
_MAX_NESTED_LENGTH = 60


def json_type(value: Any) -> str:
    return TYPE_NAMES.get(type(value), "object")


class Shape:
    """What a schema allows at one place in a value, read generously.

    It guides repair and display. Whether a value is valid is the validator's decision.
    """

    def __init__(self, schemas: Sequence[Any], root: Json) -> None:
        self._schemas = schemas
        self._root = root

    @classmethod
    def of(cls, schema: Json) -> Self:
        return cls([schema], schema)

    @cached_property
    def types(self) -> frozenset[str]:
        known: dict[int, frozenset[str]] = {}
        types = frozenset().union(*(self._types(schema, known) for schema in self._schemas))
        return types if self._schemas else ANY_TYPE

    @cached_property
    def properties(self) -> dict[str, "Shape"]:
        schemas: dict[str, list[Any]] = {}
        for part in self._parts:
            for name, schema in part.get("properties", {}).items():
                schemas.setdefault(name, []).append(schema)
        for name in self.required:
            schemas.setdefault(name, [])
        return {name: Shape(found, self._root) for name, found in schemas.items()}

    @cached_property
    def required(self) -> Collection[str]:
        """The fields that are needed whichever alternative applies."""
        parts = self._reach(("allOf",))
        return dict.fromkeys(name for part in parts for name in part.get("required", ())).keys()

    @cached_property
    def allows_extras(self) -> bool:
        """Whether the schema says, in so many words, that it takes fields it does not name."""
        return any(
            part.get("patternProperties")
            or part.get("additionalProperties", False) is not False
            or part.get("unevaluatedProperties", False) is not False
            for part in self._parts
        )

    @cached_property
    def is_free_form(self) -> bool:
        """Whether it is, or may be, an object that names no fields."""
        branches = [*self._schemas, *chain(*self._values("anyOf"), *self._values("oneOf"))]
        return not any(self._values("properties")) or any(
            isinstance(branch, dict)
            and branch.get("type") == "object"
            and not any(Shape([branch], self._root)._values("properties"))
            for branch in branches
        )

    def field(self, name: str) -> "Shape":
        return self.properties.get(name) or self._extras

    def item(self, index: int) -> "Shape":
        placed = [items[index] for items in self._tuples if index < len(items)]
        return Shape([*placed, *self._values("items")], self._root) if placed else self._items

    def keyword(self, name: str, missing: Any = None) -> Any:
        return next(iter(self._values(name)), missing)

    @cached_property
    def choices(self) -> list[Any]:
        listed = [value for values in self._values("enum") for value in values]
        return listed + self._values("const")

    @cached_property
    def _extras(self) -> "Shape":
        if self._values("patternProperties"):
            return Shape([], self._root)
        return Shape([s for s in self._values("additionalProperties") if s], self._root)

    @cached_property
    def _items(self) -> "Shape":
        return Shape(self._values("items"), self._root)

    @cached_property
    def _tuples(self) -> list[list[Any]]:
        return self._values("prefixItems")

    @cached_property
    def _parts(self) -> list[Json]:
        return self._reach(("allOf", "anyOf", "oneOf", "then", "else", "dependentSchemas"))

    def _values(self, keyword: str) -> list[Any]:
        return [part[keyword] for part in self._parts if keyword in part]

    def _reach(self, keywords: Sequence[str]) -> list[Json]:
        """The schemas themselves, and all that `$ref` and `keywords` lead to, each once."""
        found: dict[int, Json] = {}
        waiting = list(self._schemas)
        for schema in waiting:
            if not isinstance(schema, dict) or id(schema) in found:
                continue
            found[id(schema)] = schema
            waiting.append(resolve(self._root, schema.get("$ref", "")))
            for keyword in keywords:
                value = schema.get(keyword, [])
                if keyword == "dependentSchemas" and value:
                    value = list(value.values())
                waiting += value if isinstance(value, list) else [value]
        return list(found.values())

    def _types(self, schema: Any, known: dict[int, frozenset[str]]) -> frozenset[str]:
        if not isinstance(schema, dict):
            return ANY_TYPE
        if id(schema) in known:
            return known[id(schema)]
        known[id(schema)] = ANY_TYPE  # A reference cycle adds nothing.
        types = _declared_types(schema)
        for part in (resolve(self._root, schema.get("$ref", "")), *schema.get("allOf", ())):
            types &= self._types(part, known)
        for branches in filter(None, (schema.get("anyOf"), schema.get("oneOf"))):
            types &= frozenset().union(*(self._types(branch, known) for branch in branches))
        known[id(schema)] = types
        return types


def _declared_types(schema: Json) -> frozenset[str]:
    declared = schema.get("type", ANY_TYPE)
    types = frozenset([declared] if isinstance(declared, str) else declared)
    if "number" in types:
        types |= {"integer"}
    values = [schema["const"]] if "const" in schema else schema.get("enum")
    return types & {json_type(value) for value in values} if values else types


def signature(schema: Json, limit: int = 110, keep: Collection[str] = ()) -> str:
    """A schema in one line, such as `(repo: string, limit?: integer = 20)`."""
    return fields(Shape.of(schema), limit, keep)


def invalid_arguments(message: str, schema: Json) -> ToolError:
    return ToolError(
        Code.INVALID_ARGUMENTS,
        message,
        next="Call again with arguments that fit details.signature.",
        details={"signature": signature(schema, limit=1_000)},
    )


def fields(shape: Shape, limit: int, keep: Collection[str] = ()) -> str:
    """Every required field, optional ones while they fit, and those to `keep`. … is the rest."""
    shown = [f"{name}: {type_name(shape.field(name))}" for name in shape.required]
    length = len(", ".join(shown))
    for name, field in shape.properties.items():
        if name in shape.required or (length > limit and name not in keep):
            continue
        parameter = f"{name}?: {type_name(field, optional=True)}{_default(field)}"
        length += len(parameter) + 2
        if length <= limit or name in keep:
            shown.append(parameter)
    if shape.allows_extras or len(shown) < len(shape.properties):
        shown.append("…")
    return f"({', '.join(shown)})"


def type_name(shape: Shape, *, optional: bool = False, depth: int = 0) -> str:
    """A shape's type in short, such as `string[]` or `'asc'|'desc'`."""
    if shape.types == ANY_TYPE:
        return "any"
    choices = "|".join(_literal(choice) for choice in shape.choices)
    if choices and len(choices) <= _MAX_CHOICES_LENGTH and len(shape.types - {"null"}) == 1:
        return choices
    hidden = {"null"} if optional else set()
    if "number" in shape.types:
        hidden.add("integer")
    names = sorted(shape.types - hidden, key=lambda name: (name == "null", name))
    return "|".join(_spelled_out(name, shape, depth) for name in names) or "null"


def _spelled_out(name: str, shape: Shape, depth: int) -> str:
    if name == "array" and depth < 2:
        item = type_name(shape.item(0), depth=depth + 1)
        return f"({item})[]" if "|" in item else f"{item}[]"
    if name == "object" and shape.properties:
        fields = (f if f in shape.required else f"{f}?" for f in shape.properties)
        text = f"{{{', '.join(fields)}}}"
        return text if len(text) <= _MAX_NESTED_LENGTH else "{…}"
    return name


def _default(shape: Shape) -> str:
    default = shape.keyword("default")
    text = _literal(default)
    return "" if default is None or len(text) > _MAX_DEFAULT_LENGTH else f" = {text}"


def _literal(value: Any) -> str:
    # Single quotes need no escaping inside the JSON reply.
    return repr(value) if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
