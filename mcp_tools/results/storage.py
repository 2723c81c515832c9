"""Stores a large result, as text or as bytes, under a handle that only its caller can use."""

import re
import secrets
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

from anyio import to_thread
from mcp.types import CallToolResult

from mcp_tools.common.exact_json import compact, dump, loads, number, parse
from mcp_tools.common.text import shorten
from mcp_tools.errors import Code, StoreError, ToolError
from mcp_tools.replies import NOTE_CHARACTERS, split_note
from mcp_tools.results.blocks import origin_of, shown_text
from mcp_tools.results.paging import decode, encode, size
from mcp_tools.results.value import WRAPPER_KEYS, Unparsed, media_value, texts_of, value_in
from mcp_tools.tool import Caller

FORMAT_VERSION = 1
KEPT_SECONDS = 24 * 3600

HANDLE = re.compile(r"r_[0-9a-f]{32}")


@dataclass(frozen=True, slots=True)
class Record:
    """A stored result that is text, JSON or both."""

    expires: float
    text: str
    """What is paged."""
    value: str | None = None
    """The JSON that `select` reads, where that is not the text."""
    differs: bool = False
    """Whether the value says something that neither the text nor `front` does."""
    front: dict[str, Any] = field(default_factory=dict)
    """Small things that go in the header of page 1."""
    is_string: bool = False
    """Whether a program gets the text itself, even if it reads as JSON."""
    media: list[dict[str, Any]] = field(default_factory=list)
    """The images and audio of a result that has no text. A program gets these, and no page does."""

    @classmethod
    def of(cls, result: CallToolResult, *, expires: float, page_bytes: int) -> Self:
        """Choose what to page and what `select` reads, so that nothing is stored twice."""
        small = page_bytes // 4
        result, remark = split_note(result)
        texts, front = _texts(result, small)
        if remark:
            front["remark"] = shorten(remark, max(small, NOTE_CHARACTERS))
        text = "\n".join(texts)
        structured = result.structured_content
        value = value_in(result, texts)
        if isinstance(value, Unparsed):
            is_list = len(texts) > 1 or not result.content
            return cls(expires, text, value.text if is_list else None, front=front)
        if isinstance(value, str) and (value is not structured or value == text):
            # `select` reads inside a string that holds an object or an array.
            dumped = None if structured is None or _is_document(text) else dump(structured)
            return cls(expires, value, dumped, front=front, is_string=True)
        if len(texts) == 1 and repeats(value, text):
            return cls(expires, text, None if parse(text) else dump(value), front=front)
        dumped = dump(value)
        if not text or value is not structured:
            return cls(expires, dumped, front=front)
        # The text and the value differ. If one is small, it goes in the header.
        with_text = front | {"summary": text}
        if size(dump(with_text)) <= small:
            return cls(expires, dumped, front=with_text)
        with_value = front | {"structured": structured}
        if size(dump(with_value)) <= small:
            return cls(expires, text, None if parse(text) else dumped, front=with_value)
        return cls(expires, text, dumped, differs=True, front=front)

    @property
    def json(self) -> str:
        """What `select` and programs read. It is plain text where the result holds no JSON."""
        return self.value or self.text

    @property
    def length(self) -> int:
        return max(len(self.text), len(self.json))

    def whole_value(self) -> Any:
        """The JSON value, or the text if that is a string or is not JSON. Or else the media."""
        if self.media:
            return media_value(self.media)
        parsed = None if self.is_string else parse(self.json)
        return parsed.value if parsed else self.text

    def to_bytes(self) -> bytes:
        fields = {name: getattr(self, name) for name in self.__slots__}
        return encode(compact({"version": FORMAT_VERSION, **fields}))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self | None:
        """None for a record in another format, which is as good as expired."""
        fields = loads(decode(data))
        if fields.pop("version") != FORMAT_VERSION:
            return None
        if "is_string" not in fields:  # In 0.2.0, a string's value was the wrapper around it.
            wrapper = parse(fields["value"] or "")
            fields["is_string"] = wrapper is not None and repeats(wrapper.value, fields["text"])
        return cls(**fields)


@dataclass(frozen=True, slots=True)
class Binary:
    """Binary data. It is stored as a line of JSON, and then the bytes."""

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
        return dump(header).encode() + b"\n" + self.data

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self | None:
        """None for another format, which is as good as expired."""
        header, _, data = stored.partition(b"\n")
        fields = loads(header)
        return cls(**fields, data=data) if fields.pop("version") == FORMAT_VERSION else None


Stored = Record | Binary

_KEY_PREFIXES: dict[type[Stored], str] = {Record: "result", Binary: "binary"}


class Blobs(Protocol):
    """The part of a `Store` that holds results."""

    async def put_blob(self, key: str, data: bytes, ttl: float, owner: str) -> None: ...

    async def get_blob(self, key: str) -> bytes | None: ...


async def put(store: Blobs, handle: str, caller: Caller, stored: Stored) -> None:
    data = await to_thread.run_sync(stored.to_bytes)
    await store.put_blob(_key(type(stored), handle, caller), data, KEPT_SECONDS, caller.id)


async def holds(store: Blobs, handle: str, caller: Caller) -> bool:
    keys = (_key(kind, handle, caller) for kind in _KEY_PREFIXES)
    return any([await store.get_blob(key) is not None for key in keys])


async def load(store: Blobs, handle: str, caller: Caller) -> Stored:
    """Raises `RESULT_EXPIRED` if the caller has no such result."""
    if not HANDLE.fullmatch(handle):
        raise result_expired()
    try:
        for kind in _KEY_PREFIXES:
            data = await store.get_blob(_key(kind, handle, caller))
            if data and (stored := await to_thread.run_sync(kind.from_bytes, data)):
                return stored
    except StoreError as cause:
        raise ToolError(
            Code.SOURCE_UNAVAILABLE,
            f"The store of results cannot be read: {cause}",
            next="Call read_result again shortly.",
            retryable=True,
        ) from cause
    raise result_expired()


def new_handle() -> str:
    return f"r_{secrets.token_hex(16)}"


def _key(kind: type[Stored], handle: str, caller: Caller) -> str:
    # With the owner in the key, another caller's handle is simply not there.
    return f"{_KEY_PREFIXES[kind]}:{handle}:{caller.id}"


def result_expired() -> ToolError:
    return ToolError(
        Code.RESULT_EXPIRED,
        "You have no stored result with this handle. It has expired, or the handle is wrong.",
        next="Check the handle. If the call that gave it only reads, make that call again.",
    )


def _texts(result: CallToolResult, small: int) -> tuple[list[str], dict[str, Any]]:
    """The result's texts, and its header. A lone resource's URI goes there, if it fits."""
    texts = texts_of(result)
    if len(texts) == 1:
        [uri] = [origin_of(block) for block in result.content if shown_text(block) is not None]
        if uri and size(dump(uri)) < small:
            return texts, {"uri": uri}
        if uri:
            return [f"{dump({'uri': uri})}\n{texts[0]}"], {}
    return texts, {}


def _is_document(text: str) -> bool:
    """Whether the text is a JSON object or array."""
    return text.lstrip("\ufeff \t\r\n").startswith(("{", "[")) and parse(text) is not None


def repeats(structured: Any, text: str) -> bool:
    """Whether the structured content is just the text, perhaps wrapped as `{"content": …}`."""
    forms = [structured]
    if isinstance(structured, dict) and len(structured) == 1:
        forms += [structured[key] for key in WRAPPER_KEYS if key in structured]
    if text in forms or [{"type": "text", "text": text}] in forms:
        return True
    # Many servers round the numbers in structured content, and keep them whole in the text.
    readings = (parse(text, read) for read in (float, number))
    return any(parsed and parsed.value in forms for parsed in readings)
