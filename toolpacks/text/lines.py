"""Text as lines and words."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from decimal import Decimal
from difflib import SequenceMatcher, unified_diff
from io import StringIO
from typing import Annotated, Any, Literal

from pydantic import Field

from mcp_tools import ToolError
from toolpacks.text._pack import isolated_tool, pack

# A number that goes on, as in 1,234 or 1.2.3, is not taken for its first digits.
_LEADING_NUMBER = re.compile(
    r"\s*([-+]?(?:\d++(?:\.\d++)?|\.\d++)(?:[eE][-+]?\d{1,4}+)?+)(?![.,]?\d)"
)
_WORD = (
    r"[\p{Han}\p{Hiragana}]"
    r"|[\p{L}\p{N}](?:[\w--[\p{Han}\p{Hiragana}]]|['’.-](?=\w)|(?<=\d),(?=\d))*"
)


@isolated_tool(
    examples=["what changed between these two versions", "compare two drafts word by word"],
    errors={"TIMEOUT": "The texts are too long and too different."},
)
def diff(
    old: str,
    new: str,
    by: Literal["line", "word"] = "line",
    context: Annotated[int, Field(ge=0, le=1_000)] = 3,
) -> str:
    """Compare two texts and show the differences, as a unified diff or word by word.

    Use it on text that you hold. To compare JSON or YAML whatever its layout, first pass both
    sides through convert_format with sort_keys.

    Args:
        old: The earlier text.
        new: The later text.
        by: "line" gives a patch. "word" suits prose: it marks [-removed-] and {+added+} in place.
        context: Unchanged lines to show around each change, when comparing by line.
    """
    if old == new:
        return "The texts are identical."
    if by == "line":
        lines = unified_diff(list(StringIO(old)), list(StringIO(new)), "old", "new", n=context)
        unended = "\n\\ No newline at end of file\n"
        return "".join(line if line.endswith("\n") else line + unended for line in lines)
    before, after = (re.findall(r"\w+|\s+|.", text) for text in (old, new))
    parts = []
    for change, i, j, k, m in SequenceMatcher(None, before, after).get_opcodes():
        removed, added = "".join(before[i:j]), "".join(after[k:m])
        if change == "equal":
            parts.append(removed)
        else:
            parts += [removed and f"[-{removed}-]", added and f"{{+{added}+}}"]
    return "".join(parts)


@pack.tool(
    risk="read",
    examples=[
        "how many words are in this essay",
        "is this under 280 characters",
        "most frequent words in a text",
    ],
)
def count(text: str, top_words: Annotated[int, Field(ge=0, le=1_000)] = 0) -> dict[str, Any]:
    """Count the words, characters, lines and bytes of a text, and its most frequent words.

    Characters are as a reader sees them, so an emoji is one. Each Chinese character is a word.
    To count one letter, phrase or pattern, use regex_find.

    Args:
        text: The text to measure.
        top_words: How many of the most frequent words to list, ignoring case.
    """
    import regex

    words = regex.findall(_WORD, text, regex.VERSION1)
    answer: dict[str, Any] = {
        "words": len(words),
        "characters": sum(1 for _ in regex.finditer(r"\X", text)),
        "code_points": len(text),
        "utf8_bytes": len(text.encode()),
        "lines": len(_lines(text)),
    }
    if top_words:
        answer["top_words"] = dict(Counter(map(str.lower, words)).most_common(top_words))
    return answer


@pack.tool(
    risk="read",
    examples=["put this list in alphabetical order", "remove duplicate lines"],
    errors={"NOT_A_NUMBER": "In numeric order, a line does not start with a plain number."},
)
def sort_lines(
    text: str,
    order: Literal["natural", "alphabetical", "numeric", "length", "original"] = "natural",
    reverse: bool = False,
    unique: bool = False,
) -> str:
    """Sort the lines of a list, reverse them, or remove duplicates.

    To pick out only some lines, use regex_find.

    Args:
        text: One item a line.
        order: "alphabetical" ignores case and accents. "natural" does too, and puts file2 before
            file10. "numeric" goes by the number that starts each line, such as -1.5. "original"
            keeps the order, for use with unique or reverse.
        reverse: Last first.
        unique: Keep only the first of lines that are exactly alike.
    """
    lines = _lines(text)
    if unique:
        lines = list(dict.fromkeys(lines))
    if order != "original":
        lines.sort(key=_ORDERS[order])
    return "\n".join(reversed(lines) if reverse else lines)


def _lines(text: str) -> list[str]:
    """The text's lines. `str.splitlines` would also split at a form feed or a separator."""
    return [line.removesuffix("\n") for line in StringIO(text.removeprefix("\ufeff"), newline=None)]


def _plain(line: str) -> str:
    letters = unicodedata.normalize("NFKD", line.casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def _natural(line: str) -> list[str | Decimal]:
    parts = re.split(r"(\d+)", _plain(line))
    return [Decimal(part) if index % 2 else part for index, part in enumerate(parts)]


def _number(line: str) -> Decimal:
    if not line.strip():
        return Decimal("Infinity")
    if not (match := _LEADING_NUMBER.match(line)):
        raise ToolError(
            "NOT_A_NUMBER",
            f"The line {line[:80]!r} does not start with a plain number.",
            next='Write numbers as -1234.5, or use order="natural".',
        )
    return Decimal(match[1])


_ORDERS: dict[str, Callable[[str], Any]] = {
    "natural": _natural,
    "alphabetical": _plain,
    "numeric": _number,
    "length": len,
}
