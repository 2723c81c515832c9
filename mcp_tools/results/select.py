"""`select`: JMESPath, with limits on what an expression may build and how long it may take."""

import decimal
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

from anyio import from_thread

from mcp_tools.common.exact_json import dump, parse
from mcp_tools.errors import Code, ToolError
from mcp_tools.results.jmespath_engine import AVERAGE_DIGITS, SUM_DIGITS, Expression
from mcp_tools.results.paging import abridge
from mcp_tools.results.shapes import shape_of

BASE_SECONDS = 10
_SECONDS_PER_MEGABYTE = 2
_CHECK_EVERY = 0.1
_SURROGATE = re.compile("[\\ud800-\\udfff]")  # Can be sent only as a JSON escape.
_EXAMPLE = "rows[?status=='failed'].{id: id, total: total}"
_REPEATED = "Where an object repeats a key, select sees the last; the pages hold all."
_ROUNDED = f"avg is rounded to {AVERAGE_DIGITS} digits."


def compile_select(expression: str) -> Expression:
    """Parse an expression. Raises `ToolError`, so a malformed one is refused before any work."""
    with _explaining():
        return Expression(expression)


def select_from(json: str, expression: str) -> tuple[str, str]:
    """The selected part of a JSON text, and a remark for the model, which may be empty.

    It must run in a worker thread, and stops when the task that waits for it is cancelled.
    """
    compiled = compile_select(expression)
    parsed = parse(json, decimal.Decimal)
    if parsed is None:
        raise ToolError(
            Code.INVALID_ARGUMENTS,
            "select needs JSON, and this result is plain text.",
            next="Use find to search it, or page to read it.",
        )
    with _explaining():
        value, has_rounded = compiled.search(parsed.value, _Meter(len(json)).charge)
        text = dump(value)
    if value is None or value == []:
        return text, f"Nothing was selected from {shape_of(parsed.value, 150)}."
    if isinstance(value, str) and "\n" in value and not _SURROGATE.search(value):
        text = value  # As text, it can be paged and searched by line.
    remarks = {_REPEATED: parsed.has_repeated_keys, _ROUNDED: has_rounded}
    return text, " ".join(remark for remark, applies in remarks.items() if applies)


@contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except decimal.DecimalException:
        raise ToolError(
            Code.INVALID_ARGUMENTS,
            f"select met NaN, or a number whose exact value has over {SUM_DIGITS:,} digits.",
            next="Filter those rows out first.",
        ) from None
    except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
        raise ToolError(
            Code.INVALID_ARGUMENTS,
            f"select failed: {abridge(str(error), 200)}",
            next=f"Write JMESPath, such as {_EXAMPLE}. Numbers go in backticks: [?total > `5`].",
        ) from None


class _Meter:
    """Limits an expression's output and time, both in proportion to the result's length.

    It counts this thread's own time, so that a busy server does not count against the expression.
    """

    def __init__(self, length: int) -> None:
        self._characters_left = 4 * length + 4_000_000
        self._seconds = BASE_SECONDS + _SECONDS_PER_MEGABYTE * (length // 1_000_000)
        self._thread_deadline = time.thread_time() + self._seconds
        self._next_check = 0.0

    def charge(self, characters: int) -> None:
        self._characters_left -= characters
        if self._characters_left < 0:
            raise _runaway("builds far more than the result holds")
        if time.monotonic() > self._next_check:  # Much cheaper to read than the thread's clock.
            from_thread.check_cancelled()
            if time.thread_time() > self._thread_deadline:
                raise _runaway(f"takes over {self._seconds} s of computing")
            self._next_check = time.monotonic() + _CHECK_EVERY


def _runaway(cause: str) -> ToolError:
    return ToolError(
        Code.INVALID_ARGUMENTS,
        f"select {cause}.",
        next="Use a simpler expression that filters rows or picks fields.",
    )
