"""A result's content blocks: their text, their size, and their binary data.

Base64 is of no use to a model, so binary data is stored and a description takes its place.
"""

import base64
import re
from collections.abc import Callable
from functools import partial
from typing import Any, TypeGuard

from mcp.types import (
    AudioContent,
    BlobResourceContents,
    CallToolResult,
    ContentBlock,
    EmbeddedResource,
    ImageContent,
    ResourceLink,
    TextContent,
    TextResourceContents,
)

from mcp_tools.common.exact_json import dump, least_size, map_scalars
from mcp_tools.common.text import digest, shorten
from mcp_tools.replies import BYTES_META, INLINE_BYTES
from mcp_tools.results.paging import size
from mcp_tools.tool import Json

MEDIA_CHARACTERS = 5 * 2**20
"""The longest image or sound, in base64. Anthropic refuses a whole request with a longer one."""
_ALL_MEDIA_CHARACTERS = 8 * 2**20

IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
"""Those that models can see."""
_AUDIO_TYPES = r"audio/(x-)?(wav|wave|mpeg|mp3|mp4|m4a|aac|ogg|flac|webm)"
_MEDIA_TYPES = re.compile("|".join([*IMAGE_TYPES, _AUDIO_TYPES]))
_UNKNOWN_TYPE = "application/octet-stream"
_BASE64_STRING = re.compile(r'"([A-Za-z0-9_-]+={0,2})"')
_NOTE = "Stored, not shown. read_result gives it in pages, as base64 unless it is UTF-8 text."


def shown_text(block: ContentBlock) -> str | None:
    """What a block puts in the model's context. None for images, audio and binary resources."""
    match block:
        case TextContent(text=text) | EmbeddedResource(resource=TextResourceContents(text=text)):
            return text
        case ResourceLink():
            return dump(block.model_dump(by_alias=True, exclude_none=True))
    return None


def origin_of(block: ContentBlock) -> str | None:
    """The URI of an embedded resource."""
    return block.resource.uri if isinstance(block, EmbeddedResource) else None


def fits(result: CallToolResult, budget: int) -> bool:
    """Whether each of the two channels, text and structured, is within the budget."""
    room = budget
    for block in result.content:
        if text := shown_text(block):
            if len(text) > room:
                return False
            room -= size(text)
    structured = result.structured_content
    if room < 0 or least_size(structured, budget) > budget:
        return False
    return structured is None or size(dump(structured)) <= budget


def weight(result: CallToolResult, enough: int) -> int:
    """Roughly the bytes of its larger channel. Structured content is counted up to `enough`."""
    texts = sum(len(shown_text(block) or "") for block in result.content)
    binary = sum(len(found[1]) for block in result.content if (found := encoded(block)))
    return max(texts + binary * 3 // 4, least_size(result.structured_content, enough))


def replace_text(original: CallToolResult, shorter: CallToolResult) -> CallToolResult:
    """The shorter reply, followed by the original's media, and with its `_meta`."""
    media = [block for block in original.content if shown_text(block) is None]
    return original.model_copy(
        update={
            "content": [*shorter.content, *media],
            "structured_content": shorter.structured_content,
            "is_error": original.is_error or shorter.is_error,
        }
    )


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
    return any(encoded(block) or _has_files(block) for block in result.content)


def decoded(media_type: str, text: str) -> tuple[str, bytes]:
    """The media type and the bytes. Text that is not base64 is returned as `text/plain`.

    Either alphabet is read, with or without line breaks and padding.
    """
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

    def describe_file(block: TextContent, text: str) -> Json:
        note = {"note": _NOTE} if block.text == f'"{text}"' else {}
        return describe(_UNKNOWN_TYPE, text) | note

    content: list[ContentBlock] = []
    copies: dict[str, Any] = {}
    room = _ALL_MEDIA_CHARACTERS
    for block in result.content:
        if found := encoded(block):
            media_type, text = found
            is_media = _MEDIA_TYPES.fullmatch(media_type.partition(";")[0].strip().lower())
            if is_media and len(text) <= min(room, MEDIA_CHARACTERS):
                room -= len(text)
                copies[text] = f"[The {media_type} in this result's content.]"
            else:
                copies[text] = described = describe(media_type, text)
                uri = origin_of(block)
                origin = {} if uri is None else {"uri": shorten(uri, 300)}
                block = TextContent(text=dump(described | origin | {"note": _NOTE}))
        elif _has_files(block):
            block = TextContent(text=_replace_files(block, partial(describe_file, block)))
        content.append(block)
    structured = _without_copies(result.structured_content, copies)
    if content == result.content and structured == result.structured_content:
        return result
    return result.model_copy(update={"content": content, "structured_content": structured})


def as_text(data: bytes) -> str | None:
    """The data as text, if it is UTF-8 and holds no null byte."""
    try:
        return None if b"\0" in data else data.decode()
    except UnicodeDecodeError:
        return None


def change_encoded_text(result: CallToolResult, change: Callable[[str], str]) -> CallToolResult:
    """Apply `change` to binary data that is UTF-8, since `read_result` shows that as text."""

    def changed(encoded_text: str, encode: Callable[[bytes], bytes]) -> str:
        text = as_text(decoded(_UNKNOWN_TYPE, encoded_text)[1])
        if text is None or (new := change(text)) == text:
            return encoded_text
        return encode(new.encode()).decode()

    def in_json(block: TextContent) -> TextContent:
        digests = _digests_of_files(block)

        def changed_file(encoded_text: str) -> str:
            new = changed(encoded_text, base64.urlsafe_b64encode)
            digests.add(digest(new))
            return new

        text = _replace_files(block, changed_file)
        return block.model_copy(update={"text": text, "meta": {BYTES_META: sorted(digests)}})

    blobs = {found[1] for block in result.content if (found := encoded(block))}
    new = {blob: text for blob in blobs if (text := changed(blob, base64.b64encode)) != blob}
    if new:
        fields = result.model_dump(by_alias=True)
        swapped = map_scalars(fields, lambda x: new.get(x, x) if isinstance(x, str) else x)
        result = CallToolResult.model_validate(swapped)
    content = [in_json(block) if _has_files(block) else block for block in result.content]
    return result.model_copy(update={"content": content})


def _has_files(block: ContentBlock) -> TypeGuard[TextContent]:
    """Whether it is a pack's JSON, in which some strings are bytes in base64."""
    return isinstance(block, TextContent) and bool(_digests_of_files(block))


def _digests_of_files(block: TextContent) -> set[str]:
    digests = (block.meta or {}).get(BYTES_META)
    return set(map(str, digests)) if isinstance(digests, list) else set()


def _replace_files(block: TextContent, change: Callable[[str], Any]) -> str:
    """A pack's JSON, with each file's base64 replaced by the value that `change` makes of it."""
    digests = _digests_of_files(block)

    def replace(string: re.Match[str]) -> str:
        may_be_a_file = len(string[1]) > INLINE_BYTES or string[0] == block.text
        if may_be_a_file and digest(string[1]) in digests:
            return dump(change(string[1]))
        return string[0]

    return _BASE64_STRING.sub(replace, block.text)


def _without_copies(structured: Any, copies: dict[str, Any]) -> Any:
    """Structured content without the base64 that some servers repeat there from a block."""

    def replace(value: Any) -> Any:
        is_long = isinstance(value, str) and len(value) > INLINE_BYTES
        return copies.get(value, value) if is_long else value

    return map_scalars(structured, replace) if copies else structured
