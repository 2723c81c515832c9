"""A text file, with what it takes to save it again as it was found."""

import io
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from mcp_tools import Context, ToolError
from toolpacks._encoding import codec_of, decode
from toolpacks.files.disk import PATH_ERRORS, read_bytes

LINE_END = r"(?:\r\n|\r(?!\n)|(?<!\r)\n)"
TEXT_ERRORS = PATH_ERRORS | {
    "NOT_TEXT": "The file is binary, or the text does not fit its encoding.",
    "TOO_LARGE": "The file is over 50 MB.",
}
# These have two codes for some characters, and Python does not write the one that Windows does.
_WITH_TWIN_CODES = ("cp932", "cp950", "big5hkscs")


@dataclass(frozen=True)
class Document:
    text: str
    codec: str
    bom: bytes
    data: bytes
    """The whole file, as it was read."""

    @classmethod
    def read(cls, ctx: Context, path: Path, encoding: str | None, errors: str = "strict") -> Self:
        data = read_bytes(path)
        name, setting = repr(path.name), ctx.settings.encoding
        decoded = decode(data, encoding, setting=setting, name=name, code="NOT_TEXT", errors=errors)
        return cls(decoded.text, decoded.codec, decoded.bom, data)

    @classmethod
    def empty(cls, encoding: str) -> Self:
        bom = b""
        with suppress(LookupError):  # Python lacks some of the names that browsers know.
            bom = "".encode(encoding)  # A mark, for utf-8-sig, utf-16 and utf-32.
        return cls("", codec_of(encoding), bom, bom)

    def lines(self) -> list[str]:
        return _lines(self.text)

    def with_own_line_ends(self, text: str, position: int = 0) -> str:
        """The text, with its lines ended as this file's line at `position` is."""
        if "\n" not in text or not self._line_ends:
            return text
        if len(self._line_ends) == 1:
            [end] = self._line_ends
        elif "\r" in text:  # The file mixes them, as a spreadsheet's CSV does, so they are meant.
            return text
        else:
            start = min(position, self._last_line_end)
            end = next(re.compile(LINE_END).finditer(self.text, start))[0]
        return re.sub(r"\r?\n", end, text)

    def saved_with(self, text: str) -> bytes:
        """The whole file, with this text in place of its own."""
        body = self.data[len(self.bom) :]
        if self.codec not in _WITH_TWIN_CODES:
            return self.bom + self.encode(text)
        as_found = dict(zip(_lines(body.decode(self.codec)), body.splitlines(True), strict=True))
        return b"".join(as_found.get(line) or self.encode(line) for line in _lines(text))

    def encode(self, text: str) -> bytes:
        """Encode a part of the file, and so with no byte order mark."""
        try:
            return text.encode(self.codec).removeprefix("".encode(self.codec))
        except UnicodeEncodeError as error:
            message = f"{text[error.start]!r} cannot be written in {self.codec}."
            raise ToolError("NOT_TEXT", message, next="Leave it out, or spell it out.") from None

    @cached_property
    def _line_ends(self) -> set[str]:
        both = self.text.count("\r\n")
        counts = {"\r\n": both} | {end: self.text.count(end) - both for end in "\r\n"}
        return {end for end, count in counts.items() if count}

    @cached_property
    def _last_line_end(self) -> int:
        last = max(map(self.text.rfind, "\r\n"))
        return last - 1 if self.text.endswith("\r\n", 0, last + 1) else last


def is_never_text(error: ToolError) -> bool:
    """Whether a file was refused as binary, rather than for its encoding."""
    return error.code == "NOT_TEXT" and "readings" not in error.details


def _lines(text: str) -> list[str]:
    """The lines as an editor counts them. `str.splitlines` would also split at a form feed."""
    return io.StringIO(text, newline="").readlines()
