"""A result, taken apart for a page."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from mcp.types import CallToolResult, ImageContent, TextContent

from mcp_tools.common.text import shorten
from mcp_tools.replies import compact, text_of
from mcp_tools.results.record import repeats
from mcp_tools.server.console.rendering import indented
from mcp_tools.tool import Json

_PICTURES = {"image/png", "image/jpeg", "image/gif", "image/webp"}


@dataclass
class Output:
    error: Json | None = None
    header: Json = field(default_factory=dict)
    """What the gateway says of a result that is paged, pending or replayed."""
    texts: list[str] = field(default_factory=list)
    pictures: list[ImageContent] = field(default_factory=list)

    @classmethod
    def of(cls, result: CallToolResult) -> Self:
        structured = result.structured_content
        if result.is_error and isinstance(structured, dict) and "error" in structured:
            return cls(error=structured["error"])
        output = cls()
        for block in result.content:
            if isinstance(block, TextContent):
                output._add(block.text)
            elif isinstance(block, ImageContent) and block.mime_type in _PICTURES:
                output.pictures.append(block)
            else:
                described = block.model_dump_json(by_alias=True, exclude_none=True, indent=2)
                output.texts.append(shorten(described, 24_000))
        if structured is not None and not repeats(structured, text_of(result)):
            output.texts.append(indented(structured))
        return output

    def _add(self, text: str) -> None:
        value = _exact_json(text)
        if not (self.texts or self.header) and _is_header(value):
            self.header = value
        self.texts.append(indented(value) if isinstance(value, dict | list) else text)


def _is_header(value: Any) -> bool:
    match value:
        case {"handle": str(), "note": _, "pages": int()} | {"handle": str(), "pending": True}:
            return True
        case {"replayed": True, "at": _, "note": _}:
            return True
    return False


def _exact_json(text: str) -> Any:
    """The text as JSON, if printing that again would change nothing but spaces."""
    with suppress(ValueError, RecursionError):
        if compact(value := json.loads(text)) == text:
            return value
    return None
