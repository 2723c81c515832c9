"""Binary data is no use to a model as base64, so it is stored, and described in its place."""

import base64
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from mcp.types import (
    AudioContent,
    BlobResourceContents,
    CallToolResult,
    ContentBlock,
    EmbeddedResource,
    ImageContent,
    TextContent,
)

from mcp_tools.exact import dump, map_scalars
from mcp_tools.replies import BYTES_META, INLINE_BYTES
from mcp_tools.text import digest, shorten
from mcp_tools.tool import Json

FORMAT_VERSION = 1
MEDIA_CHARACTERS = 5 * 2**20
"""Of one image or sound, in base64. Past this, Anthropic refuses the whole request."""
ALL_MEDIA_CHARACTERS = 8 * 2**20

_MEDIA_TYPES = re.compile(
    r"image/(png|jpeg|gif|webp)|audio/(x-)?(wav|wave|mpeg|mp3|mp4|m4a|aac|ogg|flac|webm)"
)
_UNKNOWN_TYPE = "application/octet-stream"
_BASE64_STRING = re.compile(r'"([A-Za-z0-9_-]+={0,2})"')
_NOTE = "Stored, not shown. read_result gives it in pages, as base64 unless it is UTF-8 text."


@dataclass(frozen=True, slots=True)
class Binary:
    expires: float
    media_type: str
    data: bytes

    @property
    def length(self) -> int:
        return len(self.data)

    def whole_value(self) -> bytes:
        return self.data

    def to_bytes(self) -> bytes:
        header = {"version": FORMAT_VERSION, "expires": self.expires, "media_type": self.media_type}
        return json.dumps(header).encode() + b"\n" + self.data

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self | None:
        """None for another format, which is as good as expired."""
        header, _, data = stored.partition(b"\n")
        fields = json.loads(header)
        return cls(**fields, data=data) if fields.pop("version") == FORMAT_VERSION else None


def encoded(block: ContentBlock) -> tuple[str, str] | None:
    """The media type and the base64 of a block that is binary."""
    match block:
        case (
            ImageContent(mime_type=media_type, data=data)
            | AudioContent(mime_type=media_type, data=data)
            | EmbeddedResource(resource=BlobResourceContents(mime_type=media_type, blob=data))
        ):
            return shorten(media_type or _UNKNOWN_TYPE, 100), data
    return None


def has_binary(result: CallToolResult) -> bool:
    return any(encoded(block) or _bytes_in(block) for block in result.content)


def decoded(media_type: str, text: str) -> tuple[str, bytes]:
    """Either alphabet, with or without line breaks and padding. What is not base64 stays text."""
    plain = "".join(text.split()).rstrip("=")
    try:
        return media_type, base64.b64decode(plain + "=" * (-len(plain) % 4), "-_", validate=True)
    except ValueError:
        return "text/plain", text.encode(errors="replace")


def set_aside(result: CallToolResult, keep: Callable[[str, bytes], str]) -> CallToolResult:
    """The result with no binary data, but for the images and audio that clients take.

    `keep` is given the type and the bytes of each piece, and returns its handle.
    """

    def describe(media_type: str, text: str) -> Json:
        media_type, data = decoded(media_type, text)
        handle = keep(media_type, data)
        return {"binary": True, "handle": handle, "type": media_type, "bytes": len(data)}

    content: list[ContentBlock] = []
    copies: dict[str, Any] = {}
    room = ALL_MEDIA_CHARACTERS
    for block in result.content:
        if found := encoded(block):
            media_type, text = found
            if _is_media(media_type) and len(text) <= min(room, MEDIA_CHARACTERS):
                room -= len(text)
                copies[text] = f"[The {media_type} in this result's content.]"
            else:
                copies[text] = described = describe(media_type, text)
                block = TextContent(text=dump(described | _origin(block) | {"note": _NOTE}))
        elif digests := _bytes_in(block):
            assert isinstance(block, TextContent)
            block = TextContent(text=_without_bytes(block.text, digests, describe))
        content.append(block)
    structured = _without_copies(result.structured_content, copies)
    if content == result.content and structured == result.structured_content:
        return result
    return result.model_copy(update={"content": content, "structured_content": structured})


def _is_media(media_type: str) -> bool:
    return bool(_MEDIA_TYPES.fullmatch(media_type.partition(";")[0].strip().lower()))


def _origin(block: ContentBlock) -> Json:
    return {"uri": shorten(block.resource.uri, 300)} if isinstance(block, EmbeddedResource) else {}


def _bytes_in(block: ContentBlock) -> list[Any]:
    """The digests of those strings of a pack's JSON that were bytes."""
    digests = (block.meta or {}).get(BYTES_META) if isinstance(block, TextContent) else None
    return digests if isinstance(digests, list) else []


def _without_bytes(text: str, digests: list[Any], describe: Callable[[str, str], Json]) -> str:
    wanted = set(map(str, digests))

    def replace(string: re.Match[str]) -> str:
        is_all = len(string[0]) == len(text)
        if (is_all or len(string[1]) > INLINE_BYTES) and digest(string[1]) in wanted:
            return dump(describe(_UNKNOWN_TYPE, string[1]) | ({"note": _NOTE} if is_all else {}))
        return string[0]

    return _BASE64_STRING.sub(replace, text)


def _without_copies(structured: Any, copies: dict[str, Any]) -> Any:
    """Some servers repeat a block's base64 in structured content."""

    def replace(value: Any) -> Any:
        is_long = isinstance(value, str) and len(value) > INLINE_BYTES
        return copies.get(value, value) if is_long else value

    return map_scalars(structured, replace) if copies else structured
