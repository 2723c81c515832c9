"""Compiling a caller's regular expression. Matching takes a timeout, but compiling has none."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from mcp_tools import ToolError

if TYPE_CHECKING:
    import regex

_MAX_UNROLLED = 200_000

_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*+\]|\{(\d+)(?:,\d*)?\}|.", re.DOTALL)
_COMMENTS_OR_NESTED_SETS = re.compile(r"\(\?(#|[\w-]*[xV])|\[:")


def compile_pattern(pattern: str, flags: int = 0) -> "regex.Pattern[str]":
    import regex

    with pattern_errors():
        if _unrolled_size(pattern) > _MAX_UNROLLED:
            raise ToolError(
                "TOO_LARGE",
                f"The pattern's repeat counts multiply to more than {_MAX_UNROLLED:,}.",
                next="Use smaller counts, or *.",
            )
        return regex.compile(pattern, flags)


def ending_before_returns(pattern: str) -> str:
    """Make $ match before the \\r\\n of a Windows line too, and not between the two."""
    end = r"(?:(?=\r\n)|$(?!(?<=\r)\n))"
    return _TOKEN.sub(lambda token: end if token[0] == "$" else token[0], pattern)


@contextmanager
def pattern_errors() -> Iterator[None]:
    import regex

    try:
        yield
    except (regex.error, IndexError, ValueError, RecursionError) as error:
        raise ToolError(
            "INVALID_PATTERN",
            f"The pattern or replacement cannot be read: {error}.",
            next="Fix it, or search for plain text.",
        ) from None


def _unrolled_size(pattern: str) -> int:
    """Estimate a pattern's compiled size.

    The compiler copies x{n} n times, so (x{9999}){9999} would fill the memory.
    """
    if _COMMENTS_OR_NESTED_SETS.search(pattern):  # These hide the groups, so assume the worst.
        repeats = re.findall(r"\{(\d+)|\)\+", "".join(pattern.split()))
        return math.prod(int(count or 1) + 1 for count in repeats)
    groups = [[0]]
    for token in _TOKEN.finditer(pattern):
        if token[0] == "(":
            groups.append([0])
        elif token[0] == ")" and len(groups) > 1:
            size = sum(groups.pop())
            groups[-1].append(size)
        elif token[1] or token[0] == "+":
            groups[-1][-1] *= int(token[1] or 1) + 1
        else:
            groups[-1].append(1)
    return sum(map(sum, groups))
