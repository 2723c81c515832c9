"""What crosses the sandbox's edge: a script's values as JSON, and its last one as a result."""

import base64
import math
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import PurePath
from typing import Any

from mcp.types import (
    BlobResourceContents,
    CallToolResult,
    ContentBlock,
    EmbeddedResource,
    ImageContent,
    TextContent,
)

from mcp_tools.common.exact_json import dump, number
from mcp_tools.replies import MAX_RESULT_BYTES
from mcp_tools.schemas.checker import MAX_BYTES
from mcp_tools.schemas.walk import MAX_DEPTH, TOO_DEEP
from mcp_tools.tool import Json

_COST_OF_AN_ITEM = 8
_UNAWAITED = "<coroutine "


class _Converter:
    """Counts as it goes, since a small value that refers to itself twice can double for ever."""

    def __init__(self, limit: int, *, keeps_decimals: bool) -> None:
        self._limit = self._left = limit
        self._keeps_decimals = keeps_decimals

    def json(self, value: Any, depth: int = 0) -> Any:
        """Raises `ValueError`, whose text completes "The value …"."""
        self._left -= len(value) if isinstance(value, str | bytes) else _COST_OF_AN_ITEM
        if self._left < 0:
            raise ValueError(f"is larger than {self._limit // 2**20} MiB")
        if depth > MAX_DEPTH:
            raise ValueError(f"is {TOO_DEEP}")
        value = getattr(value, "attributes", value)  # An instance of the script's own class.
        if isinstance(value, dict):
            fields = {self._key(key): self.json(item, depth + 1) for key, item in value.items()}
            if len(fields) < len(value):
                raise ValueError("has keys that are the same as text, such as 1 and '1'")
            return fields
        if isinstance(value, list | tuple | set | frozenset):
            return [self.json(item, depth + 1) for item in value]
        return self._scalar(value)

    def _key(self, key: Any) -> str:
        plain = self.json(key, MAX_DEPTH - 2)
        return plain if isinstance(plain, str) else dump(plain)

    def _scalar(self, value: Any) -> Any:
        match value:
            case str() if _UNAWAITED in value and value.rstrip().endswith(">"):
                raise ValueError("holds a coroutine")
            case float() | Decimal() if not math.isfinite(value):
                raise ValueError(f"holds {value}, which JSON cannot")
            case Decimal() if not self._keeps_decimals:
                return _as_argument(value)
            case None | str() | int() | float() | Decimal():
                return value
            case bytes():
                return base64.b64encode(value).decode()
            case date() | time():
                return value.isoformat()
            case timedelta() | PurePath() | Exception():
                return str(value)
        raise ValueError(f"holds a {type(value).__name__}, which is not JSON")


def _as_argument(value: Decimal) -> int | float:
    nearest = int(value) if value == value.to_integral_value() else number(str(value))
    if isinstance(nearest, Decimal):
        raise ValueError(f"holds the Decimal {value}, which would lose digits")
    return nearest


def as_arguments(value: Any) -> Any:
    return _Converter(2 * MAX_BYTES, keeps_decimals=False).json(value)


def as_result(value: Any) -> CallToolResult:
    """Text stays text, an image from a call stays an image, and the rest is JSON."""
    items = value if isinstance(value, list | tuple) else [value]
    if images := [block for item in items if (block := _image(item))]:
        rest = [item for item in items if not _image(item)]
        text = as_result(rest[0] if len(rest) == 1 else rest).content if rest else []
        return CallToolResult(content=[*text, *images])
    if isinstance(value, bytes):
        blob = BlobResourceContents(uri="script:result", blob=base64.b64encode(value).decode())
        return CallToolResult(content=[EmbeddedResource(resource=blob)])
    plain = _Converter(MAX_RESULT_BYTES, keeps_decimals=True).json(value)
    return CallToolResult(
        content=[TextContent(text=plain if isinstance(plain, str) else dump(plain))]
    )


def images_in(result: CallToolResult) -> list[Json]:
    blocks = (block for block in result.content if isinstance(block, ImageContent))
    return [{"type": "image", "mimeType": block.mime_type, "data": block.data} for block in blocks]


def _image(value: Any) -> ContentBlock | None:
    match value:
        case {"type": "image", "mimeType": str(media_type), "data": str(data)} if len(value) == 3:
            return ImageContent(data=data, mime_type=media_type)
    return None
