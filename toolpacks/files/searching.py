import heapq
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from mcp_tools import Context, ToolError
from toolpacks._limits import Limit, limit_for, take
from toolpacks._roots import Roots
from toolpacks.files import disk, walking
from toolpacks.files.disk import FileEncoding, pack
from toolpacks.files.walking import Entry, Pattern, SkipUnreadable, Unread

Expression = Annotated[str, Field(min_length=1, max_length=1_000)]

_ERRORS = walking.WALK_ERRORS | walking.PATTERN_ERRORS
_LINE_WIDTH = 400
_ORDERS: dict[str, Callable[[Entry], Any]] = {
    "name": lambda entry: entry.path,
    "newest": lambda entry: -entry.status.st_mtime,
    "largest": lambda entry: -entry.status.st_size if entry.kind == "file" else 1,
}


@pack.tool(
    risk="read",
    examples=["find all PDFs in my documents", "which files are largest or were modified last"],
    errors=_ERRORS,
)
def find_files(
    ctx: Context,
    glob: Expression = "*",
    path: str = ".",
    order: Literal["name", "newest", "largest"] = "name",
    limit: Limit | None = None,
    include_generated: bool = False,
    skip_unreadable: SkipUnreadable = False,
) -> dict[str, Any]:
    """Find files and folders by name or glob pattern, at any depth.

    Use it to locate a file, or the newest or largest ones. To look inside files, use search_text.

    Args:
        glob: Such as "*.pdf", "*report*" or "src/**/*.{ts,tsx}". Case is ignored. Without a slash
            it is matched against names; with one, against paths from the folder.
        path: The folder to search: absolute, or relative to the first root.
        order: Which come first.
        limit: The most entries to return. If left out, 200, or all in a script.
        include_generated: Also look in .git, node_modules, .venv and __pycache__.
    """
    roots = Roots(ctx)
    unread = Unread(ctx, skip_unreadable)
    with disk.explained(path), walking.time_limit() as deadline:
        names = Pattern.glob(glob, deadline)
        found = list(_named(roots, roots.readable(path), names, include_generated, unread))
    first = heapq.nsmallest(limit_for(ctx, limit, default=200), found, key=_ORDERS[order])
    entries = [entry.describe(roots) for entry in first]
    return {"entries": entries, "total": len(found), **unread.report()}


@pack.tool(
    risk="read",
    examples=[
        "grep the project for TODO",
        "which files mention this function",
        "where is this word or name mentioned",
    ],
    errors=_ERRORS,
)
def search_text(
    ctx: Context,
    query: Expression,
    path: str = ".",
    glob: Expression = "*",
    is_regex: bool = False,
    ignore_case: bool = True,
    context_lines: Annotated[int, Field(ge=0, le=20)] = 0,
    limit: Limit | None = None,
    include_generated: bool = False,
    encoding: FileEncoding = None,
    skip_unreadable: SkipUnreadable = False,
) -> dict[str, Any]:
    """Search inside files for text or a regular expression, like grep, and list matching lines.

    Use it to learn where something is written. To search by file name, use find_files.

    Args:
        query: What to look for, within one line.
        path: A folder or one file: absolute, or relative to the first root.
        glob: Search only files like this, such as "*.py" or "docs/**/*.md".
        is_regex: Read the query as a regular expression, in Python's syntax.
        ignore_case: Treat upper and lower case alike.
        context_lines: How many lines to show before and after each match.
        limit: The most lines to return. If left out, 100, or all in a script.
        include_generated: Also look in .git, node_modules, .venv and __pycache__.
    """
    roots = Roots(ctx)
    unread = Unread(ctx, skip_unreadable)
    # ASCII is found whatever a file's encoding is. Other text would be missed in silence.
    errors = "replace" if query.isascii() else "strict"
    width = limit_for(ctx, default=_LINE_WIDTH)

    def matches(files: Iterable[Path], pattern: Pattern) -> Iterator[dict[str, Any]]:
        for file in files:
            try:
                with disk.explained(roots.name(file)):
                    lines = disk.Document.read(ctx, file, encoding, errors).lines()
            except ToolError as error:
                unread.add(roots.name(file), error.code, may_matter=not disk.is_never_text(error))
                continue
            for match in _matching_lines(lines, pattern, context_lines, width):
                yield {"path": roots.name(file), **match}

    with disk.explained(path), walking.time_limit() as deadline:
        expression = query if is_regex else re.escape(query)
        pattern = Pattern(expression, deadline, ignore_case=ignore_case)
        top = roots.readable(path)
        files: Iterable[Path] = [top]
        if disk.kind_of(disk.expect(top, "file", "folder")) == "folder":
            entries = _named(roots, top, Pattern.glob(glob, deadline), include_generated, unread)
            files = (entry.path for entry in entries if entry.kind == "file")
        found, more = take(ctx, matches(files, pattern), limit_for(ctx, limit, default=100))
    return {"matches": found, "more": more, **unread.report()}


def _named(
    roots: Roots, top: Path, glob: Pattern, include_generated: bool, unread: Unread
) -> Iterator[Entry]:
    closed = () if include_generated else walking.GENERATED
    for entry in walking.walk(roots, top, unread, closed=closed):
        if glob.find("/".join(entry.path.parts[len(top.parts) :])) is not None:
            yield entry


def _matching_lines(
    lines: list[str], pattern: Pattern, context: int, width: int
) -> Iterator[dict[str, Any]]:
    for index, line in enumerate(lines):
        if (column := pattern.find(line.rstrip("\r\n"))) is None:
            continue
        match: dict[str, Any] = {"line": index + 1, "text": _excerpt(line, width, column)}
        if context:
            before = lines[max(index - context, 0) : index]
            after = lines[index + 1 : index + 1 + context]
            match["before"] = [_excerpt(near, width) for near in before]
            match["after"] = [_excerpt(near, width) for near in after]
        yield match


def _excerpt(line: str, width: int, column: int = 0) -> str:
    """The part of a long line around a column: one minified file must not fill the reply."""
    line = line.rstrip("\r\n")
    start = max(0, min(column - width // 4, len(line) - width))
    end = start + width
    return f"{'…' if start else ''}{line[start:end]}{'…' if end < len(line) else ''}"
