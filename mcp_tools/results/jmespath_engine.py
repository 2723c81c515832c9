"""JMESPath with exact numbers and metered work. Only this file touches the library's inner parts.

Numbers are `int` or `Decimal`, in the data and in the expression alike.
"""

import decimal
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from jmespath.exceptions import JMESPathTypeError
from jmespath.functions import Functions, signature
from jmespath.lexer import Lexer
from jmespath.parser import Parser
from jmespath.visitor import Options, TreeInterpreter

from mcp_tools.common.exact_json import compact, parse

SUM_DIGITS = 1_000
AVERAGE_DIGITS = 34

_Node = dict[str, Any]
_Charge = Callable[[int], None]
"""Told how many characters a step has built. It raises to stop the work."""

_SHORT_LITERAL = 100


class Expression:
    """A parsed expression. Making one raises `ValueError` if it is malformed."""

    def __init__(self, text: str) -> None:
        self._tree = _parse(text)

    def search(self, value: Any, charge: _Charge) -> tuple[Any, bool]:
        """What it selects, and whether an average in it had to be rounded."""
        functions = _Functions(charge)
        exact = decimal.Context(SUM_DIGITS, traps=[decimal.Inexact, decimal.InvalidOperation])
        with decimal.localcontext(exact):
            return _Interpreter(functions, charge).visit(self._tree, value), functions.has_rounded


def _parse(text: str) -> _Node:
    """Parse with exact numbers. The library reads literals as floats, so each is read again."""
    tree: _Node = Parser()._do_parse(text).parsed  # type: ignore[attr-defined]
    tokens: Any = Lexer().tokenize(text)
    starts = [token["start"] for token in tokens if token["type"] == "literal"]
    for node, start in zip(_literals(tree), starts, strict=True):
        if text[start] == "`" and not isinstance(node["value"], str):
            lexer: Any = Lexer()
            lexer._initialize_for_expression(text[start:])
            if parsed := parse(lexer._consume_until("`").replace("\\`", "`"), Decimal):
                node["value"] = parsed.value
        # A short one is nearly always being compared, which copies nothing.
        node["weight"] = max(0, _weight(node["value"]) - _SHORT_LITERAL)
    return tree


def _literals(node: _Node) -> list[_Node]:
    """The literal nodes, in the order of the text."""
    if node["type"] == "literal":
        return [node]
    children = [child for child in node["children"] if isinstance(child, dict)]
    if node["type"] == "filter_projection":
        rows, projection, condition = children
        children = [rows, condition, projection]
    return [literal for child in children for literal in _literals(child)]


def _weight(value: Any) -> int:
    return len(compact(value) if isinstance(value, list | dict) else str(value)) + 2


class _Functions(Functions):
    """The library's functions, changed to take a `Decimal` and to charge for what they build."""

    def __init__(self, charge: _Charge) -> None:
        self._charge = charge
        self.has_rounded = False

    def _convert_to_jmespath_type(self, pyobject: str) -> str:
        if pyobject == "Decimal":
            return "number"
        return super()._convert_to_jmespath_type(pyobject)  # type: ignore[misc,no-any-return]

    def _get_allowed_pytypes(self, types: list[str]) -> tuple[list[str], list[tuple[str, ...]]]:
        def with_decimal(names: Any) -> Any:
            return (*names, "Decimal") if "float" in names else names

        allowed, of_items = super()._get_allowed_pytypes(types)  # type: ignore[misc]
        return with_decimal(allowed), [with_decimal(names) for names in of_items]

    @signature({"types": []})
    def _func_type(self, value: Any) -> str:
        return self._convert_to_jmespath_type(type(value).__name__)

    @signature({"types": []})
    def _func_to_number(self, value: Any) -> Any:
        if not isinstance(value, str):
            return value if self._func_type(value) == "number" else None
        try:
            number = Decimal(value)
        except decimal.InvalidOperation:
            return None
        return number if number.is_finite() else None

    @signature({"types": []})
    def _func_to_string(self, value: Any) -> str:
        if not isinstance(value, str):
            value = compact(value)
            self._charge(len(value))
        return str(value)

    @signature({"types": ["string"]}, {"types": ["array-string"]})
    def _func_join(self, separator: str, items: list[str]) -> str:
        self._charge(len(separator) * len(items))
        return separator.join(items)

    @signature({"types": ["array-number"]})
    def _func_avg(self, numbers: list[Any]) -> Decimal | None:
        if not numbers:
            return None
        total = Decimal(sum(numbers))
        context = decimal.Context(len(total.as_tuple().digits) + AVERAGE_DIGITS)
        average = context.divide(total, len(numbers))
        if not context.flags[decimal.Inexact]:
            return average
        self.has_rounded = True
        return decimal.Context(AVERAGE_DIGITS).plus(average)

    # Not `math.ceil` and `math.floor`, which would write out every digit of 1e999999.
    @signature({"types": ["number"]})
    def _func_ceil(self, number: Any) -> Decimal:
        return Decimal(number).to_integral_value(decimal.ROUND_CEILING) or Decimal(0)

    @signature({"types": ["number"]})
    def _func_floor(self, number: Any) -> Decimal:
        return Decimal(number).to_integral_value(decimal.ROUND_FLOOR) or Decimal(0)

    def call_function(self, function_name: str, resolved_args: Any) -> Any:
        try:
            return super().call_function(function_name, resolved_args)
        except JMESPathTypeError as error:
            # The library's message quotes the value, which may be the whole result.
            got = self._convert_to_jmespath_type(str(error.actual_type))
            got = str(error.actual_type) if got == "unknown" else got
            wanted = " or ".join(error.expected_types)
            raise ValueError(f"{error.function_name}() takes {wanted}, and got {got}") from None


class _Interpreter(TreeInterpreter):
    """Charges for each copy of a value, since only copies can outgrow the input."""

    def __init__(self, functions: _Functions, charge: _Charge) -> None:
        super().__init__(Options(custom_functions=functions))
        self._charge = charge
        self._visitors = {
            name.removeprefix("visit_"): getattr(self, name)
            for name in dir(self)
            if name.startswith("visit_")
        }

    def visit(self, node: Any, value: Any) -> Any:
        if node["children"]:
            self._charge(0)
        return self._visitors[node["type"]](node, value)

    def visit_literal(self, node: Any, value: Any) -> Any:
        if node["weight"]:
            self._charge(node["weight"])
        return node["value"]

    def visit_comparator(self, node: Any, value: Any) -> Any:
        try:
            return super().visit_comparator(node, value)
        except (TypeError, decimal.InvalidOperation):
            return None  # Ordering a number against a string, or against NaN, is null.

    def visit_key_val_pair(self, node: Any, value: Any) -> Any:
        item = self.visit(node["children"][0], value)
        self._charge(len(node["value"]) + _weight(item))
        return item

    def visit_multi_select_list(self, node: Any, value: Any) -> Any:
        if value is None:
            return None
        items = []
        for child in node["children"]:
            items.append(self.visit(child, value))
            self._charge(_weight(items[-1]))
        return items
