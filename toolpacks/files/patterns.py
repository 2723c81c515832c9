"""Globs and regular expressions that cannot run away."""

import os
import re
import time
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager

from mcp_tools import Code, ToolError
from toolpacks._regex import compile_pattern

SEARCH_SECONDS = 20.0
PATTERN_ERRORS = {
    "INVALID_PATTERN": "The glob or regular expression is malformed.",
    "TOO_LARGE": "The pattern's repeat counts are too large.",
    "TIMEOUT": "The search took over 20 seconds.",
}
_GLOB_TOKEN = re.compile(r"\*\*/|\*\*|\[[^]]+]|\{[^{}]*}|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class Deadline:
    def __init__(self) -> None:
        self._end = time.monotonic() + SEARCH_SECONDS

    def remaining(self) -> float:
        if (seconds := self._end - time.monotonic()) <= 0:
            raise TimeoutError
        return seconds


@contextmanager
def time_limit() -> Iterator[Deadline]:
    try:
        yield Deadline()
    except TimeoutError:
        raise ToolError(
            Code.TIMEOUT,
            f"The search took over {SEARCH_SECONDS:g} seconds.",
            next="Search a smaller folder, or simplify the pattern.",
        ) from None


class Pattern:
    def __init__(self, expression: str, deadline: Deadline, *, ignore_case: bool) -> None:
        self._compiled = compile_pattern(_composed(expression), re.I if ignore_case else 0)
        self._deadline = deadline

    @classmethod
    def glob(cls, glob: str, deadline: Deadline) -> "Pattern":
        """A test of relative paths. A glob without a slash matches a name at any depth."""
        glob = glob.replace(os.sep, "/")
        whole = glob.removeprefix("./") if "/" in glob else f"**/{glob}"
        return cls(rf"(?s)\A{_translate(whole)}\Z", deadline, ignore_case=True)

    def find(self, text: str) -> int | None:
        """Where the first match starts."""
        seconds = self._deadline.remaining()
        found = self._compiled.search(_composed(text), timeout=seconds, concurrent=True)
        return found.start() if found else None

    def matches(self, text: str) -> bool:
        return self.find(text) is not None


def _composed(text: str) -> str:
    """The text in composed form, since macOS often stores é as an e and an accent."""
    return unicodedata.normalize("NFC", text)


def _translate(glob: str) -> str:
    return "".join(map(_translate_token, _GLOB_TOKEN.findall(glob)))


def _translate_token(token: str) -> str:
    if token in _WILDCARDS or len(token) == 1:
        return _WILDCARDS.get(token, re.escape(token))
    if token.startswith("{"):
        return f"(?:{'|'.join(map(_translate, token[1:-1].split(',')))})"
    return token.replace("[!", "[^", 1)
