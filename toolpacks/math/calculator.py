from typing import Any, Literal

from toolpacks.math._pack import pack
from toolpacks.math.numbers import Variable


@pack.tool(
    risk="read",
    examples=[
        "what is 17.5% of 2,340",
        "multiply, divide, add or subtract numbers",
        "square root of 2",
        "how many ways to choose 5 from 52",
    ],
    errors={
        "INVALID_EXPRESSION": "The expression cannot be read, or uses an unknown name.",
        "UNDEFINED": "It has no real value, as with division by zero.",
        "TOO_LARGE": "A number in it is too large or too small to work with.",
    },
)
def calculate(
    expression: str,
    variables: dict[str, Variable] | None = None,
    angles: Literal["radians", "degrees"] = "radians",
) -> dict[str, Any]:
    """Evaluate an arithmetic expression exactly, with decimals, fractions and big integers.

    Use it for any sum, percentage, power or formula. For quantities with units use convert_units;
    to summarise a list of numbers, statistics. The result is a string, so no digit is lost. Where
    it is not exact it has 20 significant digits or more.

    Args:
        expression: Such as "(1 + 0.05/12)^36 * 2500", in at most 2,000 characters. Operators:
            + - * / ^ // and % (remainder). Constants: pi, e, tau. Functions: sqrt, cbrt, exp, ln,
            log10, log2, log(x, base), sin, cos, tan, asin, acos, atan, atan2, sinh, cosh, tanh,
            abs, floor, ceil, round(x, places) (halves away from zero), min, max, sum, factorial,
            comb, perm, gcd, lcm. No thousands separators.
        variables: Values for names in the expression, such as {"r": 2.5}. Give a decimal of over
            15 digits as a string.
        angles: The unit that trigonometric functions take and their inverses give.
    """
    from toolpacks.math.expression import Evaluator
    from toolpacks.math.reals import to_digits

    evaluator = Evaluator(variables or {}, degrees=angles == "degrees")
    value = evaluator.evaluate(expression)
    digits, is_complete = to_digits(value, exact=evaluator.exact)
    answer = {"result": digits, "exact": is_complete and evaluator.exact}
    if evaluator.exact and not is_complete and max(abs(value.numerator), value.denominator) < 1e30:
        answer["fraction"] = str(value)
    return answer
