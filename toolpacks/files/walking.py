"""Walking a folder without following a link or meeting a private file."""

import os
from collections import deque
from collections.abc import Collection, Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from mcp_tools import Code
from toolpacks._roots import Roots
from toolpacks.files.disk import Kind, expect, kind_of

GENERATED = frozenset({".git", "node_modules", ".venv", "__pycache__"})
_EPOCH = datetime.fromtimestamp(0, UTC)


class Entry(NamedTuple):
    path: Path
    status: os.stat_result

    @property
    def kind(self) -> Kind:
        return kind_of(self.status)

    def describe(self, roots: Roots) -> dict[str, Any]:
        modified = _EPOCH + timedelta(seconds=int(self.status.st_mtime))
        size = {"bytes": self.status.st_size} if self.kind == "file" else {}
        name = roots.name(self.path)
        return {"path": name, "kind": self.kind, **size, "modified": modified.isoformat()}


def walk(
    roots: Roots,
    top: Path,
    unread: dict[str, str],
    *,
    depth: int | None = None,
    closed: Collection[str] = (),
) -> Iterator[Entry]:
    """Shallow entries first. A folder with a `closed` name is given, but not entered.

    What the system does not let it look at is added to `unread`, with an error code.
    """
    expect(top, "folder")
    waiting = deque((path, 1) for path in sorted(top.iterdir()))
    while waiting:
        path, level = waiting.popleft()
        if roots.hides(path):
            continue
        try:
            yield (entry := Entry(path, path.lstat()))
            if entry.kind == "folder" and level != depth and path.name not in closed:
                waiting.extend((child, level + 1) for child in sorted(path.iterdir()))
        except FileNotFoundError:
            continue
        except PermissionError:
            unread[roots.name(path)] = Code.PERMISSION_DENIED


def not_searched(unread: dict[str, str]) -> dict[str, Any]:
    """The part of a reply that says what it leaves out, if anything."""
    first = dict(islice(unread.items(), 5))
    return {"not_searched": {"total": len(unread), "first": first}} if unread else {}
