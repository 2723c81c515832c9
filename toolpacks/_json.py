"""JSON in which no digit and no repeated key is lost.

`read`, `query` and `write` work on floats, and refuse a number that a float would round.
`decimals`, `dumps` and `plain` work on decimals, which hold any number.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from io import StringIO
from typing import Annotated, Any, NoReturn

from pydantic import Field

from mcp_tools import ToolError
from toolpacks._limits import check_size, depth_limit

Query = Annotated[str, Field(min_length=1, max_length=2_000)]
QUERY_ERRORS = {"INVALID_QUERY": "The JMESPath expression is malformed or misuses a function."}


def lossy(message: str, next: str) -> ToolError:
    return ToolError("LOSSY", message, next=next)


def unique_keys(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} appears twice")
        found[key] = value
    return found


def exact_float(text: str) -> float:
    """The float that this text spells, in its shortest form or in the 17 digits that C prints."""
    number = float(text)
    with suppress(InvalidOperation):
        if number != number or Decimal(text) in (Decimal(repr(number)), Decimal(f"{number:.17g}")):
            return number
    raise lossy(
        f"The number {text[:80]} would become {number}.",
        "Put it in quotes, or read the document as it is.",
    )


def read(text: str) -> Any:
    try:
        with depth_limit():
            return json.loads(
                text, object_pairs_hook=unique_keys, parse_float=exact_float, parse_constant=_refuse
            )
    except json.JSONDecodeError as error:
        raise ValueError(syntax_problem(error)) from None


def syntax_problem(error: json.JSONDecodeError) -> str:
    """The parser's message, with the common mistake that usually causes it."""
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos : error.pos + 3]
    if after == "```":
        return f"{error}. Remove the code fence."
    if after.startswith(("//", "/*")):
        return f"{error}. JSON has no comments; remove it."
    if before.endswith(",") and after.startswith(("]", "}")):
        return f"{error}. Remove the comma after the last item."
    return str(error)


def query(data: Any, expression: str) -> str:
    import jmespath

    try:
        return write(jmespath.search(expression, data))
    except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
        raise ToolError(
            "INVALID_QUERY",
            str(error)[:500],
            next="Write JMESPath, with no leading $ or dot: items[?price > `10`].name",
        ) from None


def write(data: Any, indent: int = 0) -> str:
    encoder = json.JSONEncoder(
        ensure_ascii=False,
        allow_nan=False,
        indent=indent or None,
        separators=None if indent else (",", ":"),
    )
    output = StringIO()
    for piece in encoder.iterencode(data):
        output.write(piece)
        check_size(output.tell())
    return output.getvalue()


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON value")


decimals = json.JSONDecoder(parse_float=Decimal, object_pairs_hook=unique_keys)


def dumps(value: Any) -> str:
    match value:
        case dict():
            return "{" + ", ".join(f"{dumps(k)}: {dumps(v)}" for k, v in value.items()) + "}"
        case list():
            return "[" + ", ".join(map(dumps, value)) + "]"
        case Decimal():
            return f"{value:f}" if -38 <= value.adjusted() <= 38 else str(value)
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False)
    except ValueError:
        return f'"{json.dumps(value)}"'  # JSON has no NaN or Infinity.


def plain(value: Any) -> Any:
    """A decimal as a float where that prints as the same number, and otherwise as text."""
    match value:
        case dict():
            return {key: plain(item) for key, item in value.items()}
        case list():
            return [plain(item) for item in value]
        case Decimal() if value.as_tuple().exponent == 0:
            return int(value)
        case Decimal():
            return float(value) if Decimal(repr(float(value))) == value else dumps(value)
    return value
