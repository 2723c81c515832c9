"""The pack, and how its tools read and write files without hanging or leaving half a file.

A `Document` is a text file that can be saved again with the encoding and line ends that it had.
"""

import io
import os
import re
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field

from mcp_tools import Code, Context, ToolError, ToolPack
from toolpacks._atomic import is_link, rename_new, staged, sync
from toolpacks._encoding import Encoding, codec_of, decode
from toolpacks._roots import LOCK_ERRORS, Roots, RootSettings, locked


class Settings(RootSettings):
    encoding: Encoding = Field("utf-8", description="The encoding where a call names none.")


pack = ToolPack(
    "files",
    "Read, search, create, edit, copy, move and delete local files and folders.",
    settings=Settings,
    reaches_host=True,
)

FileEncoding = Annotated[
    Encoding | None,
    Field(
        description='For a file with no byte order mark, such as "cp1252" or "shift_jis". '
        "If left out, UTF-8 or what the user has set."
    ),
]

Kind = Literal["file", "folder", "link", "special"]

MAX_BYTES = 50_000_000
PATH_ERRORS = {
    "PERMISSION_DENIED": "The path is outside the roots, is reserved, or the system forbids it.",
    "NOT_FOUND": "Nothing is at the path.",
    "WRONG_KIND": "The path is a folder, file, pipe or device where another kind is needed.",
    "FILE_ERROR": "The system failed, as on a full disk.",
}
EXISTS_ERRORS = PATH_ERRORS | LOCK_ERRORS | {"CONFLICT": "Something is already at the new path."}

_TRIES_ON_WINDOWS = 25

LINE_END = r"(?:\r\n|\r(?!\n)|(?<!\r)\n)"
TEXT_ERRORS = PATH_ERRORS | {
    "NOT_TEXT": "The file is binary, or the text does not fit its encoding.",
    "TOO_LARGE": "The file is over 50 MB.",
}
# These have two codes for some characters, and Python does not write the one that Windows does.
_WITH_TWIN_CODES = ("cp932", "cp950", "big5hkscs")


def kind_of(status: os.stat_result) -> Kind:
    if is_link(status):
        return "link"
    if stat.S_ISDIR(status.st_mode):
        return "folder"
    return "file" if stat.S_ISREG(status.st_mode) else "special"


def expect(path: Path, *kinds: Kind) -> os.stat_result:
    status = path.lstat()
    kind = kind_of(status)
    if kind not in kinds:
        found = "pipe, socket or device" if kind == "special" else kind
        raise ToolError(
            "WRONG_KIND",
            f"{path.name!r} is a {found}, not a {kinds[0]}.",
            next="Check the path with list_folder.",
        )
    return status


def read_bytes(path: Path, limit: int = MAX_BYTES) -> bytes:
    size = expect(path, "file").st_size
    if size > limit:
        raise ToolError(
            Code.TOO_LARGE,
            f"{path.name!r} has {size:,} bytes, and the limit is {limit:,}.",
            next="Ask the user for a smaller file, or a part of this one.",
        )
    return path.read_bytes()


@contextmanager
def explained(given: str) -> Iterator[None]:
    """Turn the system's errors into ones that a model can act on."""
    try:
        yield
    except FileNotFoundError:
        advice = "Look for it with find_files. A relative path starts at the first root."
        raise ToolError(Code.NOT_FOUND, f"{given} does not exist.", next=advice) from None
    except NotADirectoryError:
        raise ToolError("WRONG_KIND", f"A part of {given} is a file, not a folder.") from None
    except FileExistsError:
        advice = "Choose another path. Only overwrite_file and delete remove what is there."
        raise ToolError(Code.CONFLICT, f"{given} already exists.", next=advice) from None
    except OSError as error:
        code = Code.PERMISSION_DENIED if isinstance(error, PermissionError) else "FILE_ERROR"
        raise ToolError(code, f"{given}: {error.strerror or error}.") from None


@contextmanager
def changing(ctx: Context, given: str) -> Iterator[Roots]:
    """The roots, locked. The system's errors in the block are explained.

    Check paths inside the block, so that no other call can swap in a link after the check.
    """
    roots = Roots(ctx)
    with explained(given), locked(roots.folders):
        yield roots


def require_vacant(path: Path) -> None:
    if os.path.lexists(path):
        raise FileExistsError


def create(path: Path, data: bytes) -> None:
    require_vacant(path)
    with staged(path) as scratch:
        scratch.write_bytes(data)
        sync(scratch)
        rename_new(scratch, path)


def replace(path: Path, data: bytes, *, was: bytes) -> None:
    """Save new contents, unless the file no longer holds what they were made from."""
    status = expect(path, "file")
    if not os.access(path, os.W_OK):  # The rename below would ignore this.
        raise PermissionError("The file is read-only")
    with staged(path) as scratch:
        scratch.write_bytes(data)
        sync(scratch)
        if hasattr(os, "chown"):
            with suppress(PermissionError):
                os.chown(scratch, status.st_uid, status.st_gid)
        shutil.copystat(path, scratch)
        os.utime(scratch)
        # Windows refuses while anybody has the file open, as a reader or a virus scanner may.
        for _ in range(_TRIES_ON_WINDOWS - 1 if os.name == "nt" else 0):
            with suppress(PermissionError):
                return _replace_if_same(path, scratch, was)
            time.sleep(0.02)
        return _replace_if_same(path, scratch, was)


def _replace_if_same(path: Path, scratch: Path, was: bytes) -> None:
    if read_bytes(path) != was:  # An editor takes no lock of ours.
        raise ToolError(
            Code.CONFLICT,
            f"Another program changed {path.name!r} during the call. Its version was kept.",
            next="Read the file again, then repeat the change.",
            executed="no",
        )
    scratch.replace(path)


def append(path: Path, data: bytes) -> None:
    """Append in place, since a new copy would lose what another program is appending."""
    with path.open("ab", buffering=0) as file:
        end = file.tell()
        if file.write(data) < len(data):
            file.truncate(end)
            raise OSError("The disk is full")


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
