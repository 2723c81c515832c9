"""A stored result as the model reads it: whole, or narrowed by `select` and then `find`."""

from dataclasses import dataclass
from typing import Any, Self

from mcp.types import CallToolResult, TextContent

from mcp_tools.errors import Code, ToolError
from mcp_tools.exact import dump
from mcp_tools.results.find import MAX_MATCHES, find_in
from mcp_tools.results.paging import Layout, lay_out
from mcp_tools.results.record import Record
from mcp_tools.results.select import select_from

HEADER_BYTES = 450
"""Kept on every page for the header's counts and its longest note."""


@dataclass(frozen=True, slots=True)
class Query:
    find: str | None = None
    select: str | None = None

    def __str__(self) -> str:
        return " and ".join(name for name in ("find", "select") if getattr(self, name))


@dataclass(frozen=True, slots=True)
class View:
    query: Query
    layout: Layout
    remark: str
    expires: float

    @classmethod
    def of(cls, record: Record, query: Query, page_bytes: int) -> Self:
        room = page_bytes - HEADER_BYTES
        if query.select:
            text, remark = select_from(record.json, query.select)
            layout = lay_out(text, room, {})
        else:
            layout = lay_out(record.text, room, record.front)
            differs = 'The result also has structured data, which select reads ("@" for all).'
            remark = differs if record.differs else ""
        if query.find:
            layout = find_in(layout, query.find, room)
        return cls(query, layout, remark, record.expires)

    @property
    def characters(self) -> int:
        return sum(len(page.text) for page in self.layout.pages)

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
            "truncated": count > 1 or self.query == Query(),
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
        texts = dump(header), layout.pages[number - 1].text
        return CallToolResult(content=[TextContent(type="text", text=text) for text in texts])

    def _note(self, number: int) -> str:
        pages, unit = self.layout.pages, self.layout.unit
        page, total = pages[number - 1], pages[-1].last
        if unit == "matches" and not total:
            return "No match. find is literal and case-sensitive: try a shorter text."
        extent = f"{unit} {page.first}-{page.last} of {total}" if total else f"no {unit}"
        if unit == "matches" and total == MAX_MATCHES:
            extent += ", where find stops"
        if number == len(pages):
            return f"{'Last page' if number > 1 else 'Complete'}: {extent}."
        if pages[number].first == page.last:
            extent += "; the last line goes on"
        then = (
            f" and the same {self.query}" if str(self.query) else ", or narrow with find or select"
        )
        return f"Truncated: {extent}. Call read_result with page={number + 1}{then}."
