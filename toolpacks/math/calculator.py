"""The `calculate` tool. It walks an expression's syntax tree, and compiles or runs nothing.

It works on fractions, and turns to 1,000-digit approximations only where it must.
"""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from decimal import Context, Decimal, Inexact
from fractions import Fraction
from functools import partial, reduce
from typing import Any, Literal

from mcp_tools import ToolError
from toolpacks.math.numbers import Variable, pack

_Function = Callable[..., Fraction | int]

_MAX_CHARACTERS = 2_000
_SYMBOLS = str.maketrans({"^": "**", "×": "*", "·": "*", "÷": "/", "−": "-", "π": "pi"})
_OPERATORS: dict[type[ast.operator], Callable[[Fraction, Fraction], Fraction]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
# Python would read these, but not as meant: "10% - 5" as a remainder, "1,000" as a pair.
_MISREAD = re.compile(r"[^A-Za-z0-9_ .,+*/%()-]|% ?[-+]|\b(?<!\.)\d\d?\d?,\d{3}\b")
_SYNTAX = (
    "Write it like 2*(3+4)^2 or max(1, 250), with 1000 for 1,000, 0.15 for 15% "
    "and factorial(5) for 5!."
)
_MAX_DIGITS = 10_000
_SHOWN_DIGITS = 20
_LARGEST = 10**_MAX_DIGITS

# Approximations stay between 1e-300 and 1e300, so their error is under 1e-700. What is closer
# than 1e-650 to a whole number is therefore taken for one: sin(pi) is 0 and sqrt(2)^2 is 2.
_RANGE = 300
_NOISE = Fraction(1, 10**650)
_PRECISION = 1_000
_APPROXIMATE = 10**600  # Approximations have longer denominators than this.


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
    reals = _Reals()
    evaluator = _Evaluator(reals, variables or {}, degrees=angles == "degrees")
    value = evaluator.evaluate(expression)
    digits, is_complete = _to_digits(value, exact=reals.exact)
    answer = {"result": digits, "exact": is_complete and reals.exact}
    if reals.exact and not is_complete and max(abs(value.numerator), value.denominator) < 1e30:
        answer["fraction"] = str(value)
    return answer


class _Reals:
    """Arithmetic on fractions, which is `exact` until a step has to be approximated.

    Raises OverflowError past the limits, and ValueError or ZeroDivisionError where undefined.
    """

    def __init__(self) -> None:
        import mpmath  # type: ignore[import-untyped]

        self.exact = True
        self.mp = mpmath.MPContext()
        self.mp.dps = _PRECISION

    def settle(self, value: Fraction) -> Fraction:
        """The result of a step, with its size checked and rounding noise removed."""
        if max(abs(value.numerator), value.denominator) >= _LARGEST:
            return self.approximate(lambda x: x, value)
        if self.exact or value.denominator < _APPROXIMATE:
            return value
        whole = round(value)
        if abs(whole) <= 10**_RANGE and abs(value - whole) < _NOISE:
            return Fraction(whole)
        return _check_range(value)

    def product(self, value: Fraction, *factors: Fraction) -> Fraction:
        """Keep a product of approximations in range, or it would pass for noise or for exact."""
        if not self.exact and any(factor.denominator >= _APPROXIMATE for factor in factors):
            _check_range(value)
        return value

    def approximate(
        self, function: Callable[..., Any], *arguments: Fraction, any_size: bool = False
    ) -> Fraction:
        if not any_size:
            for argument in arguments:
                _check_range(argument)
        self.exact = False
        result = function(*(self.mp.mpf(x.numerator) / x.denominator for x in arguments))
        if not isinstance(result, self.mp.mpf) or not self.mp.isfinite(result):
            raise ValueError("an argument is outside the function's domain")
        if abs(result) > 10**_RANGE:
            raise OverflowError
        if abs(result) < self.mp.mpf(10) ** -650:
            return Fraction(0)
        mantissa, exponent = abs(result).man_exp
        value = Fraction(int(self.mp.sign(result)) * int(mantissa)) * Fraction(2) ** int(exponent)
        return _check_range(self.settle(value))

    def power(self, base: Fraction, exponent: Fraction) -> Fraction:
        if base == 0 and exponent < 0:
            raise ZeroDivisionError
        if base in (0, 1) or exponent == 0:
            return base if exponent else Fraction(1)
        if base < 0:
            if exponent.denominator % 2 == 0:
                raise ValueError("a negative number has no real power or root of that kind")
            return self.power(-base, exponent) * (-1 if exponent.numerator % 2 else 1)
        if exponent.denominator == 2 and (root := _exact_root(base)):
            base, exponent = root, exponent * 2
        digits = math.log10(max(base.numerator, base.denominator))
        if exponent.denominator == 1 and abs(exponent) * digits < _MAX_DIGITS:
            return self.product(base**exponent.numerator, base)
        return self.exp(exponent * self.approximate(self.mp.ln, base, any_size=True))

    def exp(self, value: Fraction) -> Fraction:
        if abs(value) > _RANGE * math.log(10):
            raise OverflowError
        return self.approximate(self.mp.exp, value)


class _Evaluator:
    def __init__(self, reals: _Reals, variables: Mapping[str, Fraction], *, degrees: bool) -> None:
        self._variables = variables
        self._reals = reals
        self._functions = _functions(reals, degrees=degrees)
        self._source = ""

    def evaluate(self, expression: str) -> Fraction:
        if len(expression) > _MAX_CHARACTERS:
            raise _invalid(f"It is longer than {_MAX_CHARACTERS} characters.", "Do it in parts.")
        self._source = " ".join(expression.translate(_SYMBOLS).split())
        if odd := _MISREAD.search(self._source):
            raise _invalid(f"Cannot read {odd[0]!r}.")
        try:
            return self._value(ast.parse(self._source, mode="eval").body)
        except SyntaxError as error:
            raise _invalid(f"Cannot read the expression: {error.msg}.") from None
        except (RecursionError, MemoryError):
            raise _invalid("It is nested too deeply.", "Do it in parts, or use sum().") from None
        except (ZeroDivisionError, ValueError) as error:
            cause = "it divides by zero" if isinstance(error, ZeroDivisionError) else error
            raise ToolError(
                "UNDEFINED", f"The expression is undefined: {cause}.", next="Check its numbers."
            ) from None
        except ArithmeticError:
            raise ToolError(
                "TOO_LARGE",
                f"A number in it is out of range. Exact numbers may have {_MAX_DIGITS} digits; "
                "others lie between 1e-300 and 1e300.",
                next="Work with logarithms, such as b*log10(a) for a^b.",
            ) from None

    def _value(self, node: ast.expr) -> Fraction:
        match node:
            case ast.Constant(value=number) if type(number) is int:
                value = Fraction(number)
            case ast.Constant(value=float()):
                value = _decimal(self._source[node.col_offset : node.end_col_offset])
            case ast.Name(id=name):
                value = self._named(name)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                value = self._value(operand) * (-1 if isinstance(sign, ast.USub) else 1)
            case ast.BinOp(left=left, op=ast.Pow(), right=right):
                value = self._reals.power(self._value(left), self._value(right))
            case ast.BinOp(left=left, op=op, right=right):
                value = self._operate(op, self._value(left), self._value(right))
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                value = self._call(name, [self._value(argument) for argument in arguments])
            case _:
                raise _invalid(f"Cannot read {ast.unparse(node)[:80]!r} as arithmetic.")
        return self._reals.settle(value)

    def _operate(self, op: ast.operator, left: Fraction, right: Fraction) -> Fraction:
        if isinstance(op, ast.FloorDiv | ast.Mod):
            quotient = Fraction(self._reals.settle(self._operate(ast.Div(), left, right)) // 1)
            return quotient if isinstance(op, ast.FloorDiv) else left - quotient * right
        value = _OPERATORS[type(op)](left, right)
        is_product = isinstance(op, ast.Mult | ast.Div)
        return self._reals.product(value, left, right) if is_product else value

    def _named(self, name: str) -> Fraction:
        if name in self._variables:
            return self._variables[name]
        mp = self._reals.mp
        constants = {"pi": lambda: +mp.pi, "tau": lambda: 2 * mp.pi, "e": lambda: +mp.e}
        if name not in constants:
            raise _invalid(f"Unknown name {name!r}.", "Give it in variables, or use pi, e or tau.")
        return self._reals.approximate(constants[name])

    def _call(self, name: str, arguments: list[Fraction]) -> Fraction:
        if name not in self._functions:
            raise _invalid(f"Unknown function {name!r}.", f"Use {', '.join(self._functions)}.")
        if name == "log" and len(arguments) == 1:
            raise _invalid("log(x) may mean base e or 10.", "Use ln(x), log10(x) or log(x, base).")
        try:
            return Fraction(self._functions[name](*arguments))
        except TypeError:
            raise _invalid(f"{name} does not take {len(arguments)} arguments.") from None


def _decimal(digits: str) -> Fraction:
    number = Decimal(digits)
    if abs(number.adjusted()) > _MAX_DIGITS:
        raise OverflowError
    return Fraction(number)


def _invalid(message: str, next: str = _SYNTAX) -> ToolError:
    return ToolError("INVALID_EXPRESSION", message, next=next)


def _functions(reals: _Reals, *, degrees: bool) -> dict[str, _Function]:
    mp, approximate = reals.mp, reals.approximate
    angle = mp.pi / 180 if degrees else 1

    def sin(x: Fraction) -> Fraction:
        return approximate(lambda x: mp.sin(x * angle), x)

    def cos(x: Fraction) -> Fraction:
        return approximate(lambda x: mp.cos(x * angle), x)

    def log(x: Fraction, base: Fraction) -> Fraction:
        return ln(x) / ln(base)

    def ln(x: Fraction) -> Fraction:
        return approximate(mp.ln, x, any_size=True)

    def lcm(a: Fraction, b: Fraction) -> Fraction:
        return reals.settle(Fraction(math.lcm(_whole(a), _whole(b))))

    return {
        "sqrt": lambda x: reals.power(x, Fraction(1, 2)),
        "cbrt": lambda x: reals.power(x, Fraction(1, 3)),
        "pow": reals.power,
        "exp": reals.exp,
        "ln": ln,
        "log": log,
        "log10": partial(log, base=Fraction(10)),
        "log2": partial(log, base=Fraction(2)),
        "sin": sin,
        "cos": cos,
        "tan": lambda x: sin(x) / cos(x),
        "asin": lambda x: approximate(lambda x: mp.asin(x) / angle, x),
        "acos": lambda x: approximate(lambda x: mp.acos(x) / angle, x),
        "atan": lambda x: approximate(lambda x: mp.atan(x) / angle, x),
        "atan2": lambda y, x: approximate(lambda y, x: mp.atan2(y, x) / angle, y, x),
        "sinh": lambda x: (reals.exp(x) - reals.exp(-x)) / 2,
        "cosh": lambda x: (reals.exp(x) + reals.exp(-x)) / 2,
        "tanh": lambda x: approximate(mp.tanh, x),
        "abs": abs,
        "floor": math.floor,
        "ceil": math.ceil,
        "round": _round,
        "min": lambda first, *others: min((first, *others)),
        "max": lambda first, *others: max((first, *others)),
        "sum": lambda *terms: reduce(lambda a, b: reals.settle(a + b), terms),
        "factorial": lambda n: _permutations(n, n),
        "perm": _permutations,
        "comb": _combinations,
        "gcd": lambda *numbers: math.gcd(*map(_whole, numbers)),
        "lcm": lambda *numbers: reduce(lcm, numbers, Fraction(1)),
    }


def _whole(number: Fraction) -> int:
    if number.denominator != 1:
        raise ValueError("a function that counts was given a number that is not whole")
    return number.numerator


def _round(number: Fraction, places: Fraction = Fraction(0)) -> Fraction:
    if abs(places) > _MAX_DIGITS:
        raise OverflowError
    scale = Fraction(10) ** _whole(places)
    return math.floor(abs(number) * scale + Fraction(1, 2)) / scale * (-1 if number < 0 else 1)


def _permutations(n: Fraction, k: Fraction) -> int:
    _check_product(n, k)
    return math.perm(_whole(n), _whole(k))


def _combinations(n: Fraction, k: Fraction) -> int:
    _check_product(n, min(k, n - k))
    return math.comb(_whole(n), _whole(k))


def _check_product(largest: Fraction, factors: Fraction) -> None:
    """Refuse before multiplying. The bound is loose: the result's own size is checked later."""
    if factors <= largest and factors * largest.numerator.bit_length() > 30 * _MAX_DIGITS:
        raise OverflowError


def _check_range(value: Fraction) -> Fraction:
    if value and not Fraction(1, 10**_RANGE) <= abs(value) <= 10**_RANGE:
        raise OverflowError
    return value


def _to_digits(value: Fraction, *, exact: bool) -> tuple[str, bool]:
    """The value in decimal digits, and whether those are all of them."""
    top, bottom = Decimal(value.numerator), Decimal(value.denominator)
    if bottom == 1 and (exact or abs(value) < 10**_RANGE):
        return str(top), True
    context = Context(prec=max(top.adjusted() - bottom.adjusted(), 0) + 100)
    number = context.divide(top, bottom)
    is_complete = not context.flags[Inexact]
    if not is_complete:
        # An exact value keeps its whole part: 10^30 + 1/3 is not 1e+30.
        context.prec = max(_SHOWN_DIGITS, number.adjusted() + 4 if exact else 0)
        number = context.divide(top, bottom)
    number = context.normalize(number)
    return f"{number:f}" if -10 < number.adjusted() < context.prec else f"{number:e}", is_complete


def _exact_root(value: Fraction) -> Fraction | None:
    root = Fraction(math.isqrt(value.numerator), math.isqrt(value.denominator))
    return root if root * root == value else None
