"""Reading and writing that never hangs, never leaves half a file, and fails in plain words."""

import os
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from mcp_tools import Code, Roots, ToolError
from toolpacks._atomic import is_link, rename_new, staged, sync
from toolpacks._locks import LOCK_ERRORS, locked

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


def kind_of(status: os.stat_result) -> Kind:
    if is_link(status):
        return "link"
    if stat.S_ISDIR(status.st_mode):
        return "folder"
    return "file" if stat.S_ISREG(status.st_mode) else "special"


def expect(path: Path, *kinds: Kind) -> os.stat_result:
    status = path.lstat()
    if (kind := kind_of(status)) not in kinds:
        found = "pipe, socket or device" if kind == "special" else kind
        raise ToolError(
            "WRONG_KIND",
            f"{path.name!r} is a {found}, not a {kinds[0]}.",
            next="Check the path with list_folder.",
        )
    return status


def read_bytes(path: Path, limit: int = MAX_BYTES) -> bytes:
    if (size := expect(path, "file").st_size) > limit:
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
def changing(roots: Roots, given: str) -> Iterator[None]:
    """Lock the roots.

    Check paths inside this, so that no other call can move a link in afterwards.
    """
    with explained(given), locked(roots.folders):
        yield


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
