"""Walking a folder, and matching what is in it against globs and regular expressions.

A walk follows no link and skips private files. Matching has a time limit.
"""

import os
import re
import time
import unicodedata
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from mcp_tools import Code, Context, ToolError
from toolpacks._limits import limit_for
from toolpacks._regex import compile_pattern
from toolpacks._roots import Roots
from toolpacks.files.disk import PATH_ERRORS, Kind, expect, kind_of

GENERATED = frozenset({".git", "node_modules", ".venv", "__pycache__"})
WALK_ERRORS = PATH_ERRORS | {"INCOMPLETE": "In a script, a file or folder could not be read."}
_EPOCH = datetime.fromtimestamp(0, UTC)

SkipUnreadable = Annotated[
    bool, Field(description="In a script, list what cannot be read in not_searched, and go on.")
]

SEARCH_SECONDS = 20.0
PATTERN_ERRORS = {
    "INVALID_PATTERN": "The glob or regular expression is malformed.",
    "TOO_LARGE": "The pattern's repeat counts are too large.",
    "TIMEOUT": "The search took over 20 seconds.",
}
_GLOB_TOKEN = re.compile(r"\*\*/|\*\*|\[[^]]+]|\{[^{}]*}|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class Entry(NamedTuple):
    path: Path
    status: os.stat_result

    @property
    def kind(self) -> Kind:
        return kind_of(self.status)

    def describe(self, roots: Roots) -> dict[str, Any]:
        modified = _EPOCH + timedelta(seconds=int(self.status.st_mtime))
        size = {"bytes": self.status.st_size} if self.kind == "file" else {}
        name = roots.name(self.path)
        return {"path": name, "kind": self.kind, **size, "modified": modified.isoformat()}


class Unread:
    """The paths that a call could not read. In a script one is an error, unless `may_skip`."""

    def __init__(self, ctx: Context, may_skip: bool) -> None:
        self._ctx = ctx
        self._may_skip = may_skip or not ctx.wants_all
        self._codes: dict[str, str] = {}

    def add(self, name: str, code: str, *, may_matter: bool = True) -> None:
        if may_matter and not self._may_skip:
            raise ToolError(
                "INCOMPLETE",
                f"{name} cannot be read ({code}), so the result would be incomplete.",
                next="Narrow the request, give a text file's encoding, or set skip_unreadable.",
            )
        self._codes[name] = code

    def report(self) -> dict[str, Any]:
        """The part of a reply that says what it leaves out."""
        if not self._codes and not self._ctx.wants_all:
            return {}
        first = dict(islice(self._codes.items(), limit_for(self._ctx, default=5)))
        return {"not_searched": {"total": len(self._codes), "first": first}}


def walk(
    roots: Roots,
    top: Path,
    unread: Unread,
    *,
    depth: int | None = None,
    closed: Collection[str] = (),
) -> Iterator[Entry]:
    """Shallow entries first. A folder with a `closed` name is given, but not entered.

    What the system does not let it look at is added to `unread`, with an error code.
    """
    expect(top, "folder")
    waiting = deque((path, 1) for path in sorted(top.iterdir()))
    while waiting:
        path, level = waiting.popleft()
        if roots.hides(path):
            continue
        try:
            entry = Entry(path, path.lstat())
            yield entry
            if entry.kind == "folder" and level != depth and path.name not in closed:
                waiting.extend((child, level + 1) for child in sorted(path.iterdir()))
        except FileNotFoundError:
            continue
        except PermissionError:
            unread.add(roots.name(path), Code.PERMISSION_DENIED)


class Deadline:
    def __init__(self) -> None:
        self._end = time.monotonic() + SEARCH_SECONDS

    def remaining(self) -> float:
        seconds = self._end - time.monotonic()
        if seconds <= 0:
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
