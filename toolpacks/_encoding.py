"""Bytes as text, in the encoding that the caller names.

Nothing is detected: most bytes are valid in several code pages, and only a reader of the language
can tell which is meant. So the error shows one line in each, and a single retry settles it.
"""

import codecs
import re
from contextlib import suppress
from typing import Annotated, NamedTuple

from pydantic import AfterValidator

from mcp_tools import ToolError

_WINDOWS_CODE_PAGES = (
    *("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp1258"),
    *("cp874", "gbk", "big5", "shift_jis", "euc-kr"),
)
# Browsers read GBK as its superset. The byte-order mark is kept apart from the text.
_SUBSTITUTES = {"gbk": "gb18030", "utf-8-sig": "utf-8"}


def codec_of(name: str) -> str:
    """Python's codec for a name. A name that browsers know means what it does there."""
    import webencodings

    known = webencodings.lookup(name) or webencodings.lookup(name.replace("_", "-"))
    try:
        is_usable = known and known.name not in ("replacement", "x-user-defined")
        codec = known.codec_info.name if known and is_usable else codecs.lookup(name).name
        "".encode(codec)  # Refuses codecs that are not for text, such as base64.
    except LookupError:
        raise ValueError(f"{name!r} is not an encoding, such as cp1252 or shift_jis") from None
    return _SUBSTITUTES.get(codec, codec)


def _checked(name: str) -> str:
    codec_of(name)
    return name


Encoding = Annotated[str, AfterValidator(_checked)]
"""The type of an `encoding` argument or setting."""


class Decoded(NamedTuple):
    text: str
    codec: str
    """With `bom`, what it takes to save the text as it was found."""
    bom: bytes


def decode(
    data: bytes,
    encoding: str | None,
    *,
    name: str,
    code: str,
    setting: str = "utf-8",
    errors: str = "strict",
) -> Decoded:
    """The text of the file `name`, or a ToolError with `code`.

    A byte-order mark wins, then the call's `encoding`, then the pack's `setting`. A setting covers
    many files, so a legacy one is not applied to a file that is valid UTF-8 too.
    """
    from bs4.dammit import EncodingDetector

    body, marked = EncodingDetector.strip_byte_order_mark(data)
    codec = marked or codec_of(encoding or setting)
    if not (marked or encoding) and codec != "utf-8" and _is_utf8_beyond_ascii(body):
        if errors == "strict":
            position = len(body) - len(body.lstrip(bytes(range(128))))
            raise ToolError(
                code,
                f"{name} is valid UTF-8, but the pack's encoding is set to {setting}.",
                next=f"Give encoding utf-8, or {setting} if details.readings shows that it fits.",
                details={"readings": _readings(body, position)},
            )
        codec = "ascii"  # The rest is then marked as unknown, rather than misread.
    try:
        text = body.decode(codec, errors)
    except UnicodeDecodeError as error:
        if marked:
            message = f"{name} is marked as {marked}, but is damaged at byte {error.start}."
            raise ToolError(code, message, next="Have it saved again.") from None
        if b"\0" in body:
            raise _binary(name, code) from None
        line = len(re.findall(rb"\r\n?|\n", body[: error.start])) + 1
        raise ToolError(
            code,
            f"{name} is not {encoding or setting} text: see line {line}.",
            next="Give as encoding the one in details.readings that spells real words.",
            details={"readings": _readings(body, error.start)},
        ) from None
    if "\0" in text:
        raise _binary(name, code)
    return Decoded(text, codec, data[: len(data) - len(body)])


def _is_utf8_beyond_ascii(data: bytes) -> bool:
    try:
        return b"\0" not in data and not data.decode().isascii()
    except UnicodeDecodeError:
        return False


def _binary(name: str, code: str) -> ToolError:
    return ToolError(
        code,
        f"{name} is not text: it holds zero bytes.",
        next="If it is UTF-16 with no byte-order mark, give encoding utf-16le or utf-16be.",
    )


def _readings(data: bytes, position: int) -> dict[str, str]:
    """The line around `position`, in each code page that can read it."""
    start = max(data.rfind(end, 0, position) for end in (b"\r", b"\n")) + 1
    line = data[start : position + 200].splitlines()[0]
    readings = {}
    for name in ("utf-8", *_WINDOWS_CODE_PAGES):
        with suppress(UnicodeDecodeError):
            # An incremental decoder lets a long line be cut in the middle of a character.
            text = codecs.getincrementaldecoder(codec_of(name))().decode(line)
            if not text.isascii():
                readings[name] = text[-240:]
    return readings
