"""Regular expressions. The matcher has a timeout; compiling has none, so the tools are isolated."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from mcp_tools import ToolError
from toolpacks._limits import Limit, check_size
from toolpacks._regex import compile_pattern, ending_before_returns, pattern_errors
from toolpacks.text._pack import isolated_tool

if TYPE_CHECKING:
    import regex

MATCH_SECONDS = 2
_FIELD_CHARACTERS = 16  # What a match or a group adds to a result, even an empty one.

Pattern = Annotated[str, Field(min_length=1, max_length=5_000)]
Flag = Literal["ignore_case", "multiline", "dot_all", "literal"]

_ERRORS = {
    "INVALID_PATTERN": "The pattern or the replacement cannot be read.",
    "PATTERN_TIMEOUT": f"Matching took more than {MATCH_SECONDS} seconds.",
    "TOO_LARGE": "The pattern's repeat counts, or the result, are too large.",
}


@isolated_tool(
    examples=[
        "extract all email addresses from this text",
        "test whether a regular expression matches",
        "find every occurrence of a phrase, with its line number",
    ],
    errors=_ERRORS,
)
def regex_find(
    text: str,
    pattern: Pattern,
    flags: list[Flag] | None = None,
    limit: Limit | None = None,
) -> dict[str, Any]:
    r"""Find, count and extract the matches of a regular expression, with their lines and groups.

    It leaves the text as it is. To change what matches, use regex_replace.

    Args:
        text: The text to search.
        pattern: In Python's syntax, with Unicode classes such as \p{L}.
        flags: "multiline" makes ^ and $ match at each line, "dot_all" lets . match a line break,
            and "literal" takes the pattern as plain text.
        limit: List only the first so many matches. All are counted.
    """
    matches: list[dict[str, Any]] = []
    total, size, line, position = 0, 0, 1, 0
    with _failures():
        for match in _compile(pattern, flags or []).finditer(text, timeout=MATCH_SECONDS):
            total += 1
            if limit is not None and total > limit:
                continue
            line += text.count("\n", position, match.start())
            position = match.start()
            names = {number: name for name, number in match.re.groupindex.items()}
            groups = {}
            for number in range(match.re.groups + 1):
                size += _FIELD_CHARACTERS + len(match[number] or "")
                check_size(size)
                groups[names.get(number, str(number))] = match[number]
            found = {"text": groups.pop("0"), "line": line, "offset": position}
            matches.append(found | ({"groups": groups} if groups else {}))
    return {"total": total, "matches": matches}


@isolated_tool(
    examples=["find and replace in this text", "rewrite the dates using capture groups"],
    errors=_ERRORS,
)
def regex_replace(
    text: str,
    pattern: Pattern,
    replacement: Annotated[str, Field(max_length=100_000)],
    flags: list[Flag] | None = None,
    limit: Annotated[int, Field(ge=1, le=10**9)] | None = None,
) -> dict[str, Any]:
    r"""Replace or delete what a regular expression or a plain phrase matches in a text.

    It returns the new text and changes no file. To see the matches first, use regex_find.

    Args:
        text: The text to change.
        pattern: In Python's syntax, with Unicode classes such as \p{L}.
        replacement: What to put in. \1 and \g<name> stand for groups.
        flags: "multiline" makes ^ and $ match at each line, "dot_all" lets . match a line break,
            and "literal" takes both the pattern and the replacement as plain text.
        limit: Replace only the first so many matches.
    """
    flags = flags or []
    size, backslashes = 0, replacement.count("\\")

    def replace(match: "regex.Match[str]") -> str:
        nonlocal size
        check_size(backslashes * len(match[0]))
        new = replacement if "literal" in flags or not backslashes else match.expand(replacement)
        size += len(new)
        check_size(size)
        return new

    with _failures():
        compiled = _compile(pattern, flags)
        dollar = re.search(r"\$\{?([1-9])(?![\d.,]?\d)", replacement)
        if dollar and not backslashes and int(dollar[1]) <= compiled.groups:
            raise ValueError(rf"write \{dollar[1]} for the group, or \x24 for a dollar sign")
        changed, replaced = compiled.subn(replace, text, limit or 0, timeout=MATCH_SECONDS)
    return {"replaced": replaced, "text": changed}


def _compile(pattern: str, flags: list[Flag]) -> "regex.Pattern[str]":
    import regex

    if "literal" in flags:
        pattern = regex.escape(pattern)
    bits = {"ignore_case": regex.I, "multiline": regex.M, "dot_all": regex.S, "literal": 0}
    if "multiline" in flags:
        pattern = ending_before_returns(pattern)
    return compile_pattern(pattern, sum(bits[flag] for flag in set(flags)))


@contextmanager
def _failures() -> Iterator[None]:
    try:
        with pattern_errors():
            yield
    except TimeoutError:
        raise ToolError(
            "PATTERN_TIMEOUT",
            f"Matching was stopped after {MATCH_SECONDS} seconds.",
            next="Rewrite repeats that overlap, such as (a|aa)+, or search less text.",
        ) from None
