"""A result, taken apart for a page, and the pages of one that is large or is a file."""

import base64
import json
import mimetypes
import re
import textwrap
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple, Self

from anyio import to_thread
from mcp.types import CallToolResult, TextContent
from starlette.responses import Response

from mcp_tools.common.exact_json import dump, loads, parse
from mcp_tools.gateway import settled
from mcp_tools.replies import note, text_of
from mcp_tools.results.blocks import decoded, encoded, origin_of, shown_text
from mcp_tools.results.storage import repeats
from mcp_tools.results.views import Outline
from mcp_tools.server.console.visit import Visit, attachment, indented
from mcp_tools.tool import Json

_BESIDE = ("remark", "summary", "uri", "structured", "rest")
"""The parts of a value that travel in the header of its first page."""
_SHORTEST_COPY = 64
"""Base64 that is shorter could be in a text by chance."""


class _Medium(NamedTuple):
    is_picture: bool
    url: str


class Text(NamedTuple):
    """A text, of which one row or line may be marked."""

    before: str
    marked: str = ""
    after: str = ""


@dataclass
class Output:
    """The parts of a result that the templates show."""

    error: Json | None = None
    header: Json = field(default_factory=dict)
    """What the gateway says of a result that is paged or replayed."""
    outline: Outline | None = None
    """Only a page has one."""
    media: list[_Medium] = field(default_factory=list)
    files: list[Json] = field(default_factory=list)
    """The descriptions of binary data that was stored in place of being shown."""
    texts: list[Text] = field(default_factory=list)
    matches: list[Json] = field(default_factory=list)

    @classmethod
    def of(cls, result: CallToolResult, marked: str = "") -> Self:
        """`marked` is the number of a row or line in the whole result."""
        structured = result.structured_content
        if result.is_error and isinstance(structured, dict) and "error" in structured:
            return cls(error=structured["error"])
        output = cls()
        texts: list[str] = []
        copies: list[str] = []
        blocks = list(result.content)
        match blocks:
            case [TextContent() as head, TextContent() as page, *_] if Outline.of(head):
                output.header = json.loads(head.text, parse_float=Decimal)
                output.outline = Outline.of(head)
                output._add_page(page.text, marked)
                del blocks[:2]
            case [TextContent() as head, *_] if header := _replay_header(head):
                output.header = header
                del blocks[0]
        for block in blocks:
            if found := encoded(block):
                media_type, data = found
                output.media.append(_medium(media_type, data))
                if len(data) >= _SHORTEST_COPY:
                    copies.append(data)
            else:
                texts += filter(None, [origin_of(block), shown_text(block)])
        if structured is not None and not repeats(structured, text_of(result)):
            texts.append(dump(structured))
        for text in texts:
            output._add(_without(copies, text))
        return output

    @property
    def beside(self) -> list[str]:
        """What the value holds apart from the rows or lines that are paged, such as a warning."""
        parts = filter(None, map(self.header.get, _BESIDE))
        return [part if isinstance(part, str) else indented(part) for part in parts]

    @property
    def extent(self) -> tuple[int, int] | None:
        """The numbers of the page's first and last row, line or match."""
        outline = self.outline
        return (outline.first, outline.last) if outline and self.header["total"] else None

    @property
    def nothing_selected(self) -> str | None:
        return self.outline.remark if self.outline and self.outline.is_empty_selection else None

    def _add_page(self, text: str, marked: str) -> None:
        unit, value = self.header["unit"], _exact_json(text)
        first, last = self.extent or (1, 0)
        numbers = [str(number) for number in range(first, last + 1)]
        index = numbers.index(marked) if marked in numbers else None
        if unit == "matches" and isinstance(value, list):
            self.matches = value
        elif unit == "rows" and isinstance(value, list) and index is not None:
            rows = [textwrap.indent(indented(row), "  ") for row in value]
            before = "".join(f"{row},\n" for row in rows[:index])
            after = "".join(f",\n{row}" for row in rows[index + 1 :])
            self.texts.append(Text(f"[\n{before}", rows[index], f"{after}\n]"))
        elif unit == "lines" and index is not None:
            lines = re.split(r"(?<=\n)", text)
            before, after = "".join(lines[:index]), "".join(lines[index + 1 :])
            self.texts.append(Text(before, lines[index], after))
        elif unit != "bytes" and not self.nothing_selected:
            self._add(text)

    def _add(self, text: str) -> None:
        match value := _exact_json(text):
            case {"binary": True, "handle": str(), "type": str(), "bytes": int()}:
                self.files.append(value)
            case dict() | list():
                self.texts.append(Text(indented(value)))
            case _:
                self.texts.append(Text(text))


def _medium(media_type: str, text: str) -> _Medium:
    media_type = media_type.partition(";")[0].strip().lower()
    data = base64.b64encode(decoded(media_type, text)[1]).decode()
    return _Medium(media_type.startswith("image/"), f"data:{media_type};base64,{data}")


def _without(copies: list[str], text: str) -> str:
    """The text without the base64 of its pictures, which some servers repeat there."""
    for copy in copies:
        text = text.replace(copy, "[shown above]")
    return text


def _replay_header(block: TextContent) -> Json | None:
    """The header of a replayed result. Only a note counts: a tool's text may look the same."""
    header = _exact_json(block.text) if block == note(block.text) else None
    return header if isinstance(header, dict) and header.get("replayed") else None


def _exact_json(text: str) -> Any:
    """The text as JSON, if printing that again would change nothing but spaces."""
    readings = (parse(text, fraction) for fraction in (Decimal, float))
    return next((read.value for read in readings if read and dump(read.value) == text), None)


async def show(visit: Visit) -> Response:
    reading = visit.gateway.read_result(
        visit.query("handle"),
        page=visit.page,
        find=visit.query("find"),
        select=visit.query("select"),
        caller=visit.caller,
    )
    reply = await settled(reading)
    output = Output.of(reply, visit.query("at"))
    # What is neither a page nor an error is the handle of work that goes on.
    pending = None if output.outline or output.error else loads(text_of(reply))["handle"]
    return visit.render("result", output=output, pending=pending)


async def download(visit: Visit) -> Response:
    match await visit.gateway.pending.value(visit.query("handle"), visit.caller):
        case bytes(data):
            suffix = mimetypes.guess_extension(visit.query("type")) or ".bin"
            return attachment(data, f"result{suffix}")
        case str(text):
            return attachment(text.encode(errors="backslashreplace"), "result.txt")
        case value:
            return attachment((await to_thread.run_sync(dump, value)).encode(), "result.json")
