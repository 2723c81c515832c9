"""Cuts a text into pages: whole rows where it is JSON, else whole lines. Sizes are UTF-8 bytes."""

import base64
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from itertools import islice, pairwise
from typing import Any, Literal, NamedTuple

from mcp_tools.common.exact_json import dump, parse

_DEEPEST_ROWS = 16
_MANY_PAGES = 4
_SHORT_ROOM = 3_500
"""The first of many pages is a sample, since a model will narrow such a result and not read on."""


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


def size(text: str) -> int:
    return len(text) if text.isascii() else len(encode(text))


def abridge(text: str, length: int) -> str:
    """Keep both ends of a long text: the cause of an error is as often last as first."""
    if len(text) <= length:
        return text
    half = length // 2
    return f"{text[:half]} … {text[len(text) - half :]}"


class Page(NamedTuple):
    text: str
    first: int
    """The number of its first row, line or byte, from 1."""
    last: int


@dataclass(frozen=True, slots=True)
class Layout:
    """A text's pages, and what their headers say of them."""

    pages: list[Page]
    unit: Literal["rows", "lines", "matches", "bytes"]
    front: dict[str, Any] = field(default_factory=dict)
    """Header fields of page 1."""
    path: str | None = None
    """Where the rows are in the whole value, in JMESPath."""
    rows: list[str] = field(default_factory=list)


def lay_out(text: str, room: int, front: dict[str, Any]) -> Layout:
    """Page a text, so that a page and what the layout adds to its header fit in `room` bytes."""
    try:
        return _by_rows(text, room, front) or lay_out_lines(text, room, front)
    except RecursionError:
        return lay_out_lines(text, room, front)


def lay_out_lines(text: str, room: int, front: dict[str, Any]) -> Layout:
    pages = _with_short_first(partial(_lines, encode(text), room), room, size(dump(front)))
    return Layout(pages or [Page("", 1, 0)], "lines", front)


def lay_out_bytes(data: bytes, room: int, front: dict[str, Any]) -> Layout:
    """Page bytes as base64, padded only at the end, so that pages decode singly or joined."""
    taken = size(dump(front))
    first = step = (room - taken) // 4 * 3
    if len(data) > _MANY_PAGES * step:
        first = (min(room, _SHORT_ROOM) - taken) // 4 * 3
    ends = [*range(first, len(data), step), len(data)]
    pages = [
        Page(base64.b64encode(data[start:end]).decode(), start + 1, end)
        for start, end in pairwise([0, *ends])
    ]
    return Layout(pages, "bytes", front)


def pack_rows(rows: list[str], room: int, taken: int = 0) -> list[Page]:
    """Fill pages with JSON rows. `taken` bytes of the first page are already in use."""
    return _with_short_first(partial(_packed, rows, room), room, taken)


def _with_short_first(paged: Callable[[int], Iterator[Page]], room: int, taken: int) -> list[Page]:
    """The pages, with a short first one if they are many. `paged` takes the first page's room."""
    pages = list(islice(paged(room - taken), _MANY_PAGES + 1))
    if len(pages) <= _MANY_PAGES:
        return pages
    return list(paged(min(room - taken, max(_SHORT_ROOM - taken, _SHORT_ROOM // 10))))


def _packed(rows: list[str], room: int, first_room: int) -> Iterator[Page]:
    start, left = 0, first_room - 1
    for index, row in enumerate(rows):
        cost = size(row) + 1
        if cost > left and index > start:
            yield Page(f"[{','.join(rows[start:index])}]", start + 1, index)
            start, left = index, room - 1
        left -= cost
    yield Page(f"[{','.join(rows[start:])}]", start + 1, len(rows))


def _by_rows(text: str, room: int, front: dict[str, Any]) -> Layout | None:
    """Page the largest array in a JSON text. None if there is none, or its rows do not fit."""
    parsed = parse(text, Decimal)
    if parsed is None or parsed.has_repeated_keys:
        return None
    if isinstance(parsed.value, dict) and size(text) + size(dump(front)) <= room:
        return None  # An object that fits is clearer in one piece.
    arrays = list(_arrays(parsed.value))
    if not arrays:
        return None
    keys, array = arrays[0] if len(arrays) == 1 else max(arrays, key=lambda a: size(dump(a[1])))
    path = ".".join(map(_identifier, keys)) or "@"
    if keys:
        front = front | {"rest": _without(parsed.value, keys)}
    rows = [dump(row) for row in array]
    room -= size(dump({"path": path}))
    taken = size(dump(front))
    sizes = [size(row) + len("[]") for row in rows] or [len("[]")]
    if taken + sizes[0] > room or max(sizes) > room:
        return None
    pages = pack_rows(rows, room, taken)
    if len(pages) > _MANY_PAGES and taken + sizes[0] > _SHORT_ROOM:
        return None
    return Layout(pages, "rows", front, path, rows)


def _arrays(value: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], list[Any]]]:
    """The arrays that are not inside another, each with the keys that lead to it."""
    if isinstance(value, list):
        yield keys, value
    elif isinstance(value, dict) and len(keys) < _DEEPEST_ROWS:
        for key, child in value.items():
            yield from _arrays(child, (*keys, key))


def _without(value: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    if len(keys) > 1:
        return value | {keys[0]: _without(value[keys[0]], keys[1:])}
    return {key: child for key, child in value.items() if key != keys[0]}


def _identifier(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", key) else dump(key)


def _lines(data: bytes, room: int, first_room: int) -> Iterator[Page]:
    start, line, limit = 0, 1, first_room
    while start < len(data):
        end = _cut(data, start, limit)
        yield Page(decode(data[start:end]), line, line + data.count(b"\n", start, end - 1))
        line += data.count(b"\n", start, end)
        start, limit = end, end + room


def _cut(data: bytes, start: int, limit: int) -> int:
    """The last good place to end a page: a line's end, or else between two characters."""
    if limit >= len(data):
        return len(data)
    if line_end := data.rfind(b"\n", start, limit) + 1:
        return line_end
    while data[limit] & 0xC0 == 0x80 or data[limit - 1 : limit + 1] == b"\r\n":
        limit -= 1
    return limit
