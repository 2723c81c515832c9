"""A stored result as the model reads it: whole, or narrowed by `select` and then `find`."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, chain, islice, zip_longest
from typing import Any, NamedTuple, Self

from mcp.types import CallToolResult, ContentBlock, TextContent

from mcp_tools.common.exact_json import dump
from mcp_tools.errors import Code, ToolError
from mcp_tools.results.blocks import as_text
from mcp_tools.results.paging import (
    Layout,
    abridge,
    lay_out,
    lay_out_bytes,
    lay_out_lines,
    pack_rows,
    size,
)
from mcp_tools.results.select import select_from
from mcp_tools.results.storage import Record, Stored

_MAX_MATCHES = 250_000
_MAX_MATCHES_WITH_CONTEXT = 1_000
_WINDOW = 400
_LONG_LINE = 2_000
_LABELS = 100  # Bytes kept for a match's line, column and page.
_WIDEST_CHARACTER = len(r"\u0000")

_MAX_QUERY_CHARACTERS = 2_000
_HEADER_BYTES = 450
"""Kept on every page for the header's counts and its longest note."""
_OUTLINE = "mcp-tools/page"


class Outline(NamedTuple):
    """What a header's note says in words, for a program. It is in the header block's `_meta`."""

    first: int
    last: int
    remark: str
    is_empty_selection: bool
    has_other_data: bool
    """Whether the result has structured data that its pages do not repeat."""

    @classmethod
    def of(cls, block: ContentBlock) -> "Outline | None":
        """None for any block but a page's header."""
        try:
            return cls(**(block.meta or {})[_OUTLINE])
        except (KeyError, TypeError):
            return None


@dataclass(frozen=True, slots=True)
class Query:
    find: str | None = None
    select: str | None = None
    context: int = 0
    """The lines or rows to show on each side of a match."""

    def __post_init__(self) -> None:
        for name in ("find", "select"):
            if len(getattr(self, name) or "") > _MAX_QUERY_CHARACTERS:
                raise ToolError(
                    Code.INVALID_ARGUMENTS,
                    f"{name} is longer than {_MAX_QUERY_CHARACTERS} characters.",
                    next=f"Call again with a shorter {name}.",
                )

    def __bool__(self) -> bool:
        return bool(self.find or self.select)

    def __str__(self) -> str:
        """The arguments that are set, as in `find and select`."""
        return " and ".join(name for name in ("find", "select") if getattr(self, name))


@dataclass(frozen=True, slots=True)
class View:
    """The pages of one stored result under one query."""

    query: Query
    layout: Layout
    remark: str
    expires: float
    is_empty_selection: bool = False
    has_other_data: bool = False

    @classmethod
    def of(cls, stored: Stored, query: Query, page_bytes: int) -> Self:
        room = page_bytes - _HEADER_BYTES
        if isinstance(stored, Record):
            return cls._of_text(stored, query, room)
        front = {"type": stored.media_type}
        text = as_text(stored.data)
        if text is not None:
            if query.select:
                return cls._of_text(Record(stored.expires, text), query, room)
            layout = lay_out_lines(text, room, front)  # Rows would not join to the same bytes.
            if query.find:
                layout = _find_in(layout, query.find, query.context, room)
            return cls(query, layout, "", stored.expires)
        if query:
            raise ToolError(
                Code.INVALID_ARGUMENTS,
                f"{query} cannot be used: this is {stored.media_type} data, and not UTF-8 text.",
                next="Ask the tool for a text format, or read the pages for the bytes in base64.",
            )
        layout = lay_out_bytes(stored.data, room, front)
        return cls(query, layout, "The data is base64.", stored.expires)

    @classmethod
    def _of_text(cls, record: Record, query: Query, room: int) -> Self:
        if query.select:
            text, remark = select_from(record.json, query.select)
            layout = lay_out(text, room, {})
        else:
            text = record.text
            layout = lay_out(text, room, record.front)
            differs = 'The result also has structured data, which select reads ("@" for all).'
            remark = differs if record.differs else ""
        if query.find:
            layout = _find_in(layout, query.find, query.context, room)
        return cls(
            query,
            layout,
            remark,
            record.expires,
            is_empty_selection=bool(query.select) and text in ("null", "[]"),
            has_other_data=record.differs and not query.select,
        )

    def page(self, handle: str, number: int) -> CallToolResult:
        """The header, then the data."""
        layout = self.layout
        count = len(layout.pages)
        if not 1 <= number <= count:
            raise ToolError(
                Code.INVALID_ARGUMENTS,
                f"There is no page {number}: the last page is {count}.",
                next=f"Call read_result with a page from 1 to {count}.",
                details={"pages": count},
            )
        header: dict[str, Any] = {
            "truncated": count > 1 or not self.query,
            "handle": handle,
            "page": number,
            "pages": count,
            "total": layout.pages[-1].last,
            "unit": layout.unit,
            "note": f"{self._note(number)} {self.remark}".strip(),
        }
        if layout.path:
            header["path"] = layout.path
        if number == 1:
            header |= layout.front
        text, first, last = layout.pages[number - 1]
        outline = Outline(first, last, self.remark, self.is_empty_selection, self.has_other_data)
        head = TextContent(text=dump(header), _meta={_OUTLINE: outline._asdict()})
        return CallToolResult(content=[head, TextContent(text=text)])

    def _note(self, number: int) -> str:
        pages, unit = self.layout.pages, self.layout.unit
        page, total = pages[number - 1], pages[-1].last
        if unit == "matches" and not total:
            return (
                "No match. find is literal text, not a pattern: try a shorter one, in lower case."
            )
        extent = f"{unit} {page.first}-{page.last} of {total}" if total else f"no {unit}"
        if unit == "matches" and total == _most_matches(self.query.context):
            extent += ", where find stops"
        if number == len(pages):
            return f"{'Last page' if number > 1 else 'Complete'}: {extent}."
        if pages[number].first == page.last:
            extent += "; the last line goes on"
        then = ""
        if self.query:
            then = f" and the same {self.query}"
        elif unit != "bytes":
            then = (
                ", or narrow with find or select. A script gets it whole with await result(handle)"
            )
        return f"Truncated: {extent}. Call read_result with page={number + 1}{then}."


def _find_in(layout: Layout, needle: str, context: int, room: int) -> Layout:
    """The rows or lines that hold a literal text, as pages of matches.

    Each match names the page of `layout` that holds it.
    """
    search = _in_rows if layout.unit == "rows" else _in_lines
    pattern = _spellings(needle)
    found = search(layout, pattern, context, room - _LABELS)
    matches = list(islice(chain(_in_front(layout.front, pattern), found), _most_matches(context)))
    return Layout(pack_rows(matches, room), "matches")


def _most_matches(context: int) -> int:
    return _MAX_MATCHES_WITH_CONTEXT if context else _MAX_MATCHES


def _spellings(needle: str) -> re.Pattern[str]:
    """The text as it is and as JSON escapes it, so that a backslash or 北京 is found in JSON.

    Case matters only if the text holds a capital.
    """
    has_capital = needle != needle.lower()
    forms = [needle] if has_capital else [needle, needle.capitalize(), needle.upper()]
    spellings = {needle, dump(needle)[1:-1], *(json.dumps(form)[1:-1] for form in forms)}
    return re.compile("|".join(map(re.escape, sorted(spellings))), 0 if has_capital else re.I)


def _in_rows(layout: Layout, pattern: re.Pattern[str], context: int, room: int) -> Iterator[str]:
    rows = layout.rows
    for page_number, page in enumerate(layout.pages, 1):
        for number, row in enumerate(rows[page.first - 1 : page.last], page.first):
            match = pattern.search(row)
            if not match:
                continue
            label = f'"row":{number},"page":{page_number}'
            if size(row) <= room:
                before = reversed(rows[max(0, number - 1 - context) : number - 1])
                around = _around(before, rows[number : number + context], room - size(row))
                yield f'{{{label},"value":{row}{around}}}'
            else:
                start, end = _window(match.start(), 0, len(row), room)
                yield f'{{{label},"cut":true,"text":{dump(row[start:end])}}}'


def _in_lines(layout: Layout, pattern: re.Pattern[str], context: int, room: int) -> Iterator[str]:
    text = "".join(page.text for page in layout.pages)
    page_ends = list(accumulate(len(page.text) for page in layout.pages))
    lines = text.removesuffix("\n").split("\n") if context else []
    line, line_start, line_end, position = 1, 0, -1, 0
    while match := pattern.search(text, position):
        at = match.start()
        if at > line_end:
            line += text.count("\n", line_start, at)
            line_start = text.rfind("\n", 0, at) + 1
            line_end = text.find("\n", at)
            if line_end < 0:
                line_end = len(text)
        label = f'"line":{line},"page":{bisect_right(page_ends, at) + 1}'
        if line_end - line_start <= _LONG_LINE:
            whole = dump(text[line_start:line_end].removesuffix("\r"))
            if size(whole) <= room:
                before = map(_shown, reversed(lines[max(0, line - 1 - context) : line - 1]))
                after = map(_shown, lines[line : line + context])
                around = _around(before, after, room - size(whole))
                yield f'{{{label},"text":{whole}{around}}}'
                position = line_end + 1
                continue
        start, end = _window(at, line_start, line_end, room)
        column = at - line_start + 1
        yield f'{{{label},"column":{column},"cut":true,"text":{dump(text[start:end])}}}'
        position = max(at, end - len(match[0])) + 1  # Past the matches this window shows whole.


def _shown(line: str) -> str:
    return dump(abridge(line.removesuffix("\r"), _WINDOW))


def _around(before: Iterable[str], after: Iterable[str], room: int) -> str:
    """A match's neighbours as JSON fields: the nearest first, as many as fit."""
    kept: tuple[list[str], list[str]] = [], []
    room -= len(',"before":[],"after":[]')
    for pair in zip_longest(before, after):
        for side, item in zip(kept, pair, strict=True):
            if item:
                room -= size(item) + 1
                if room >= 0:
                    side.append(item)
    fields = {"before": kept[0][::-1], "after": kept[1]}
    return "".join(f',"{name}":[{",".join(items)}]' for name, items in fields.items() if items)


def _in_front(front: dict[str, Any], pattern: re.Pattern[str]) -> Iterator[str]:
    """Matches in the parts of the result that travel in the header of page 1."""
    for name, value in front.items():
        if pattern.search(dump(value)):
            yield dump({"header": name, "page": 1})


def _window(at: int, start: int, end: int, room: int) -> tuple[int, int]:
    """The part of a long row or line to show around a match."""
    width = min(_WINDOW, room // _WIDEST_CHARACTER)
    start = max(start, at - width // 3)
    return start, min(end, start + width)
