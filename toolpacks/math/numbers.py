"""The pack, and the numbers in its arguments and replies.

They are fractions in between, so that no float rounds them.
"""

import json
from decimal import Context, Decimal, Inexact
from fractions import Fraction
from typing import Annotated, Any

from mcp.types import TextContent
from pydantic import PlainValidator, WithJsonSchema

from mcp_tools import ToolError, ToolPack

pack = ToolPack("math", "Exact arithmetic, unit conversion, statistics, equations and loans.")

RANGE_ERRORS = {"TOO_LARGE": "The result is past 1e300."}
ROUNDED_DIGITS = 15
_EXACT_DIGITS = 1_000


def as_written(number: float | str) -> Fraction:
    """A number as its digits say: 0.1 is one tenth, and not the nearest float."""
    return Fraction(str(number))


def _bounded(number: float | str) -> Fraction:
    value = as_written(number)
    if abs(value) > 10**100:
        raise ValueError("it is past 1e100")
    return value


# JSON parsers round a long decimal before it gets here, so it may also be given as a string.
_SCHEMA = WithJsonSchema(
    {
        "type": ["number", "string"],
        "pattern": r"^[-+]?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?$",
        "maxLength": 200,
    }
)
Variable = Annotated[Fraction, PlainValidator(as_written), _SCHEMA]
Number = Annotated[Fraction, PlainValidator(_bounded), _SCHEMA]


def to_decimal(number: Fraction | int, exact_digits: int = _EXACT_DIGITS) -> Decimal:
    """Every digit, if the decimals end. If not, 15 digits, or the whole part and three decimals."""
    if not -(10**300) < number < 10**300:
        raise ToolError("TOO_LARGE", "The result is past 1e300.", next="Scale the numbers down.")
    whole_digits = len(str(abs(int(number))))
    context = Context(prec=whole_digits + exact_digits)
    value = context.divide(number.numerator, number.denominator)
    if context.flags[Inexact]:
        context.prec = max(ROUNDED_DIGITS, whole_digits + 3)
        value = context.plus(value)
    return context.normalize(value)


def square_root(number: Fraction) -> Fraction:
    """Exact, or with so many digits that `to_decimal` sees that they do not end."""
    context = Context(prec=2 * _EXACT_DIGITS)
    return Fraction(context.sqrt(context.divide(number.numerator, number.denominator)))


def reply(value: dict[str, Any]) -> TextContent:
    """JSON in which a Fraction or a Decimal is a number with all its digits."""
    return TextContent(text=as_json(value))


def as_json(value: Any) -> str:
    match value:
        case Fraction():
            return as_json(to_decimal(value))
        case Decimal():
            return f"{value:f}" if value.adjusted() > -7 else f"{value:e}"
        case dict():
            return "{" + ",".join(f"{as_json(k)}:{as_json(v)}" for k, v in value.items()) + "}"
        case list():
            return f"[{','.join(map(as_json, value))}]"
    return json.dumps(value, ensure_ascii=False)
