"""Lossless repair of the slips that models and clients make in arguments."""

import json
from decimal import Decimal
from typing import Any

from mcp_tools.common.exact_json import number
from mcp_tools.errors import Code, ToolError
from mcp_tools.schemas.shape import Shape, json_type
from mcp_tools.schemas.walk import MAX_DEPTH, TOO_DEEP

_LARGEST_EXACT_FLOAT = 2**53
_MAX_WHOLE_DIGITS = 100

Path = tuple[str | int, ...]


class LostDigitsError(ValueError):
    """A number that a float would round."""


def repair(value: Any, shape: Shape, depth: int = 0) -> Any:
    """Decode JSON strings where the schema takes no string, and make 5.0 a 5.

    A `Decimal` becomes an int or a float where one is equal to it.
    """
    if depth > MAX_DEPTH:
        raise too_deep()
    if isinstance(value, str) and "string" not in shape.types:
        value = _decoded(value, shape)
    if isinstance(value, Decimal):
        value = _plain_number(value)
    if isinstance(value, float) and "number" not in shape.types and value.is_integer():
        if _is_whole(value):
            return int(value)
        if "integer" in shape.types:
            message = f"{value!r} has lost digits. Write a whole number with no point or exponent."
            raise ToolError(Code.INVALID_ARGUMENTS, message, next="Call again with every digit.")
    if isinstance(value, list | tuple):
        return [repair(item, shape.item(index), depth + 1) for index, item in enumerate(value)]
    if isinstance(value, dict):
        return {name: repair(item, shape.field(name), depth + 1) for name, item in value.items()}
    return value


def without_stray_nulls(
    value: Any, shape: Shape, found: list[tuple[Path, Shape]], path: Path = ()
) -> Any:
    """A copy without nulls in optional fields that take none. Each of those is added to `found`."""
    if isinstance(value, list):
        return [
            without_stray_nulls(v, shape.item(i), found, (*path, i)) for i, v in enumerate(value)
        ]
    if not isinstance(value, dict):
        return value
    kept = {}
    for name, item in value.items():
        if item is None and _is_optional_but_not_nullable(shape, name):
            found.append(((*path, name), shape.field(name)))
        else:
            kept[name] = without_stray_nulls(item, shape.field(name), found, (*path, name))
    return kept


def too_deep() -> ToolError:
    return ToolError(
        Code.TOO_LARGE,
        f"The arguments are {TOO_DEEP}.",
        next="Send flatter arguments.",
    )


def _is_optional_but_not_nullable(shape: Shape, name: str) -> bool:
    field = shape.properties.get(name)
    return field is not None and name not in shape.required and "null" not in field.types


def _plain_number(value: Decimal) -> int | float | Decimal:
    if value.adjusted() < _MAX_WHOLE_DIGITS and value == value.to_integral_value():
        return int(value)
    return number(str(value))


def _is_whole(value: float) -> bool:
    return value.is_integer() and abs(value) < _LARGEST_EXACT_FLOAT


def exact_json(text: str) -> Any:
    """Raises `ValueError` where decoding would lose a digit or a key."""
    return json.loads(
        text, parse_float=_exact_float, parse_constant=_refuse, object_pairs_hook=_distinct
    )


def _decoded(text: str, shape: Shape) -> Any:
    try:
        value = exact_json(text)
    except (ValueError, ArithmeticError):
        return text
    except RecursionError:
        raise too_deep() from None
    wanted = json_type(value) in shape.types or (
        isinstance(value, float) and _is_whole(value) and "integer" in shape.types
    )
    return value if wanted else text


def _exact_float(text: str) -> float:
    value = number(text)
    if isinstance(value, Decimal):
        raise LostDigitsError(f"{text} would lose digits")
    return value


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("a repeated key would be lost")
    return fields
