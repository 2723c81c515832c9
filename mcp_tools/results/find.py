"""`find`: the rows or lines that hold a literal text."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain, islice, zip_longest
from typing import Any

from mcp_tools.common.exact_json import dump
from mcp_tools.results.paging import Layout, pack_rows
from mcp_tools.results.text import abridge, size

MAX_MATCHES = 250_000
MAX_MATCHES_WITH_CONTEXT = 1_000
WINDOW = 400
LONG_LINE = 2_000
_LABELS = 100  # Bytes kept for a match's line, column and page.
_WIDEST_CHARACTER = len(r"\u0000")


def most_matches(context: int) -> int:
    return MAX_MATCHES_WITH_CONTEXT if context else MAX_MATCHES


def find_in(layout: Layout, needle: str, context: int, room: int) -> Layout:
    """The matches as pages of JSON rows. Each names the page of `layout` that holds it."""
    search = _in_rows if layout.unit == "rows" else _in_lines
    pattern = _spellings(needle)
    found = search(layout, pattern, context, room - _LABELS)
    matches = list(islice(chain(_in_front(layout.front, pattern), found), most_matches(context)))
    return Layout(pack_rows(matches, room), "matches")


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
            if not (match := pattern.search(row)):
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
            line_end = end if (end := text.find("\n", at)) >= 0 else len(text)
        label = f'"line":{line},"page":{bisect_right(page_ends, at) + 1}'
        if line_end - line_start <= LONG_LINE:
            whole = dump(text[line_start:line_end].removesuffix("\r"))
            if size(whole) <= room:
                before = map(_shown, reversed(lines[max(0, line - 1 - context) : line - 1]))
                around = _around(
                    before, map(_shown, lines[line : line + context]), room - size(whole)
                )
                yield f'{{{label},"text":{whole}{around}}}'
                position = line_end + 1
                continue
        start, end = _window(at, line_start, line_end, room)
        column = at - line_start + 1
        yield f'{{{label},"column":{column},"cut":true,"text":{dump(text[start:end])}}}'
        position = max(at, end - len(match[0])) + 1  # Past the matches this window shows whole.


def _shown(line: str) -> str:
    return dump(abridge(line.removesuffix("\r"), WINDOW))


def _around(before: Iterable[str], after: Iterable[str], room: int) -> str:
    """A match's neighbours as JSON fields: the nearest first, as many as fit."""
    kept: tuple[list[str], list[str]] = [], []
    room -= len(',"before":[],"after":[]')
    for pair in zip_longest(before, after):
        for side, item in zip(kept, pair, strict=True):
            if item and (room := room - size(item) - 1) >= 0:
                side.append(item)
    fields = {"before": kept[0][::-1], "after": kept[1]}
    return "".join(f',"{name}":[{",".join(items)}]' for name, items in fields.items() if items)


def _in_front(front: dict[str, Any], pattern: re.Pattern[str]) -> Iterator[str]:
    """Matches in the parts of the result that travel in the header of page 1."""
    for name, value in front.items():
        if pattern.search(dump(value)):
            yield dump({"header": name, "page": 1})


def _window(at: int, start: int, end: int, room: int) -> tuple[int, int]:
    width = min(WINDOW, room // _WIDEST_CHARACTER)
    start = max(start, at - width // 3)
    return start, min(end, start + width)
