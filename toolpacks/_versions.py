"""Which version of a file each client has read, so that it cannot destroy changes unseen.

Only a read starts a record. The client's own changes keep a record current, but never bring a stale
one up to date: an append does not show what somebody else has written above it.
"""

import hashlib
import os
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cachetools import LRUCache

from mcp_tools import Code, Context, ToolError

_MAX_RECORDS = 20_000
_MAX_HASHED_BYTES = 64 * 2**20

_records: LRUCache[tuple[tuple[str, str], str], str] = LRUCache(_MAX_RECORDS)
_lock = threading.Lock()


@contextmanager
def reading(ctx: Context, file: Path) -> Iterator[None]:
    """Record the file as read, if the block succeeds.

    The version is taken first, so that a change during the read counts as unseen.
    """
    version = _version(file)
    yield
    _record_read(ctx, file, version)


def forget(ctx: Context, file: Path) -> None:
    """Treat a file as never read, since the client has found that it cannot read it."""
    _record_read(ctx, file, None)


def require_unchanged(ctx: Context, top: Path) -> None:
    """Refuse if this file, or one in this folder, has changed since the client read it."""
    for file, known in _records_under(ctx, top).items():
        if _version(file) not in (known, None):
            raise ToolError(
                Code.CONFLICT,
                f"{str(file)!r} has changed since you read it. It was left as it is.",
                next="Read it again, then repeat the call with its new contents in mind.",
                executed="no",
            )


@contextmanager
def own_change(ctx: Context, top: Path) -> Iterator[None]:
    """Count what the block does to this file or folder as known to the client."""
    records = _records_under(ctx, top)
    current = [file for file, known in records.items() if _version(file) in (known, None)]
    yield
    for file in current:
        _record(ctx, file, _version(file))


@contextmanager
def own_move(ctx: Context, source: Path, target: Path) -> Iterator[None]:
    """Move the records of what the block moves to their new paths."""
    records = _records_under(ctx, source)
    with own_change(ctx, target):
        yield
    for file, known in records.items():
        _record(ctx, file, None)
        _record(ctx, target / file.relative_to(source), known)


def _records_under(ctx: Context, top: Path) -> dict[Path, str]:
    client, name = ctx.caller.seat, str(top)
    inside = name.rstrip(os.sep) + os.sep
    with _lock:
        return {
            Path(path): _records[owner, path]
            for owner, path in _records
            if owner == client and (path == name or path.startswith(inside))
        }


def _record_read(ctx: Context, file: Path, version: str | None) -> None:
    if not ctx.is_recheck:
        _record(ctx, file, version)


def _record(ctx: Context, file: Path, version: str | None) -> None:
    key = ctx.caller.seat, str(file)
    with _lock:
        if version is None:
            _records.pop(key, None)
        else:
            _records[key] = version


def _version(file: Path) -> str | None:
    """A digest of the contents, or a large file's size and time. None if no file can be read."""
    try:
        status = file.lstat()
        if not stat.S_ISREG(status.st_mode):
            return None
        if status.st_size > _MAX_HASHED_BYTES:
            return f"{status.st_size} {status.st_mtime_ns}"
        with file.open("rb") as contents:
            return hashlib.file_digest(contents, "sha256").hexdigest()
    except OSError:
        return None
