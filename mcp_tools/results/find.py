"""`find`: the rows or lines that hold a literal text."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate, chain, islice
from typing import Any

from mcp_tools.common.exact_json import dump
from mcp_tools.results.paging import Layout, pack_rows
from mcp_tools.results.text import size

MAX_MATCHES = 250_000
WINDOW = 400
LONG_LINE = 2_000
_LABELS = 100  # Bytes kept for a match's line, column and page.
_WIDEST_CHARACTER = len(r"\u0000")


def find_in(layout: Layout, needle: str, room: int) -> Layout:
    """The matches as pages of JSON rows. Each names the page of `layout` that holds it."""
    search = _in_rows if layout.unit == "rows" else _in_lines
    pattern = _spellings(needle)
    found = chain(_in_front(layout.front, pattern), search(layout, pattern, room - _LABELS))
    matches = list(islice(found, MAX_MATCHES))
    return Layout(pack_rows(matches, room), "matches")


def _spellings(needle: str) -> re.Pattern[str]:
    """The text as it is and as JSON escapes it, so that a backslash or 北京 is found in JSON."""
    spellings = {needle, dump(needle)[1:-1], json.dumps(needle)[1:-1]}
    return re.compile("|".join(map(re.escape, sorted(spellings))))


def _in_rows(layout: Layout, pattern: re.Pattern[str], room: int) -> Iterator[str]:
    for page_number, page in enumerate(layout.pages, 1):
        for number, row in enumerate(layout.rows[page.first - 1 : page.last], page.first):
            if not (match := pattern.search(row)):
                continue
            label = f'"row":{number},"page":{page_number}'
            if size(row) <= room:
                yield f'{{{label},"value":{row}}}'
            else:
                start, end = _window(match.start(), 0, len(row), room)
                yield f'{{{label},"cut":true,"text":{dump(row[start:end])}}}'


def _in_lines(layout: Layout, pattern: re.Pattern[str], room: int) -> Iterator[str]:
    text = "".join(page.text for page in layout.pages)
    page_ends = list(accumulate(len(page.text) for page in layout.pages))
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
                yield f'{{{label},"text":{whole}}}'
                position = line_end + 1
                continue
        start, end = _window(at, line_start, line_end, room)
        column = at - line_start + 1
        yield f'{{{label},"column":{column},"cut":true,"text":{dump(text[start:end])}}}'
        position = max(at, end - len(match[0])) + 1  # Past the matches this window shows whole.


def _in_front(front: dict[str, Any], pattern: re.Pattern[str]) -> Iterator[str]:
    """Matches in the parts of the result that travel in the header of page 1."""
    for name, value in front.items():
        if pattern.search(dump(value)):
            yield dump({"header": name, "page": 1})


def _window(at: int, start: int, end: int, room: int) -> tuple[int, int]:
    width = min(WINDOW, room // _WIDEST_CHARACTER)
    start = max(start, at - width // 3)
    return start, min(end, start + width)
