"""A schema in one line, such as `(repo: string, limit?: integer = 20)`."""

import json
from typing import Any

from mcp_tools.schemas.shape import ANY_TYPE, Shape
from mcp_tools.tool import Json

_MAX_CHOICES_LENGTH = 48
_MAX_DEFAULT_LENGTH = 20
_MAX_NESTED_LENGTH = 60


def signature(schema: Json, limit: int = 110) -> str:
    return fields(Shape.of(schema), limit)


def fields(shape: Shape, limit: int) -> str:
    """Every required field, then optional ones while they fit; … stands for the rest."""
    shown = [f"{name}: {type_name(shape.field(name))}" for name in shape.required]
    length = len(", ".join(shown))
    for name, field in shape.properties.items():
        if name in shape.required:
            continue
        parameter = f"{name}?: {type_name(field, optional=True)}{_default(field)}"
        length += len(parameter) + 2
        if length > limit:
            return f"({', '.join([*shown, '…'])})"
        shown.append(parameter)
    return f"({', '.join([*shown, '…'] if shape.allows_extras else shown)})"


def type_name(shape: Shape, *, optional: bool = False, depth: int = 0) -> str:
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
