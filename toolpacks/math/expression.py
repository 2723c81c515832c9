"""Evaluates an expression by walking its syntax tree. Nothing is compiled or run."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from fractions import Fraction

from mcp_tools import ToolError
from toolpacks.math.functions import functions
from toolpacks.math.reals import MAX_DIGITS, Reals

MAX_CHARACTERS = 2_000
_SYMBOLS = str.maketrans({"^": "**", "×": "*", "·": "*", "÷": "/", "−": "-", "π": "pi"})
_OPERATORS: dict[type[ast.operator], Callable[[Fraction, Fraction], Fraction]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
_SYNTAX = (
    "Write it like 2*(3+4)^2 or max(1, 250), with 1000 for 1,000, 0.15 for 15% "
    "and factorial(5) for 5!."
)


class Evaluator:
    def __init__(self, variables: Mapping[str, Fraction], *, degrees: bool) -> None:
        self._variables = variables
        self._reals = Reals()
        self._functions = functions(self._reals, degrees=degrees)
        self._source = ""

    @property
    def exact(self) -> bool:
        """Whether nothing has been approximated."""
        return self._reals.exact

    def evaluate(self, expression: str) -> Fraction:
        if len(expression) > MAX_CHARACTERS:
            raise _invalid(f"It is longer than {MAX_CHARACTERS} characters.", "Do it in parts.")
        self._source = " ".join(expression.translate(_SYMBOLS).split())
        # Python would read these, but not as meant: "10% - 5" as a remainder, "1,000" as a pair.
        if odd := re.search(
            r"[^A-Za-z0-9_ .,+*/%()-]|% ?[-+]|\b(?<!\.)\d\d?\d?,\d{3}\b", self._source
        ):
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
                f"A number in it is out of range. Exact numbers may have {MAX_DIGITS} digits; "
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
    if abs(number.adjusted()) > MAX_DIGITS:
        raise OverflowError
    return Fraction(number)


def _invalid(message: str, next: str = _SYNTAX) -> ToolError:
    return ToolError("INVALID_EXPRESSION", message, next=next)
