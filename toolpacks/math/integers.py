import string
from itertools import chain, count
from typing import Annotated, Any

from pydantic import Field

from mcp_tools import ToolError
from toolpacks.math.numbers import pack

Base = Annotated[int, Field(ge=2, le=36)]
_DIGITS = string.digits + string.ascii_lowercase


@pack.tool(
    risk="read",
    examples=["255 in binary", "hex ff to decimal", "convert an octal number"],
    errors={"INVALID_NUMBER": "The number has a digit that its base does not."},
)
def convert_base(
    number: Annotated[str, Field(max_length=2_000)], to_base: Base, from_base: Base | None = None
) -> dict[str, Any]:
    """Write a whole number in another base, such as binary, octal, decimal or hexadecimal.

    This is for numerals. For measurements, use convert_units.

    Args:
        number: Its digits, such as "255", "-ff" or "0b1010".
        to_base: The base wanted.
        from_base: The base it is in. If left out, 10, or what a 0x, 0o or 0b prefix says.
    """
    prefixed = number.strip().lstrip("+-").lower().startswith(("0x", "0o", "0b"))
    try:
        value = int(number, from_base or (0 if prefixed else 10))
    except ValueError:
        raise ToolError(
            "INVALID_NUMBER",
            f"{number[:80]!r} is not a whole number in that base.",
            next="Check its digits, and give from_base.",
        ) from None
    digits, rest = "", abs(value)
    while rest:
        rest, digit = divmod(rest, to_base)
        digits = _DIGITS[digit] + digits
    return {"result": "-" * (value < 0) + (digits or "0"), "base": to_base}


@pack.tool(risk="read", examples=["is 7919 a prime number", "prime factors of 360"])
def factorize(number: Annotated[int, Field(ge=2, le=10**14)]) -> dict[str, Any]:
    """Split a whole number into its prime factors, and say whether it is prime.

    For a greatest common divisor or least common multiple, use calculate with gcd or lcm.

    Args:
        number: The number to split.
    """
    factors = []
    for divisor in chain([2], count(3, 2)):
        if divisor * divisor > number:
            break
        while number % divisor == 0:
            factors.append(divisor)
            number //= divisor
    if number > 1:
        factors.append(number)
    return {"factors": factors, "is_prime": len(factors) == 1}
