import errno
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mcp_tools import Code, Context, ToolError
from toolpacks import _atomic
from toolpacks._roots import LOCK_ERRORS, Roots
from toolpacks._versions import own_change, own_move, require_unchanged
from toolpacks.files import disk
from toolpacks.files.disk import pack


@pack.tool(
    risk="write",
    examples=["make a directory called invoices", "mkdir for the new project"],
    errors=disk.EXISTS_ERRORS,
)
def create_folder(ctx: Context, path: str) -> dict[str, Any]:
    """Make an empty folder, with any parents that it needs. One that exists is left as it is.

    There is no need to call it before create_file, copy or move, which make their own folders.

    Args:
        path: The new folder: absolute, or relative to the first root.
    """
    with disk.changing(ctx, path) as roots:
        folder = roots.writable(path)
        existed = folder.is_dir()
        folder.mkdir(parents=True, exist_ok=True)
    return {"path": roots.name(folder), "created": not existed}


@pack.tool(
    risk="write",
    examples=["make a backup copy of this file", "duplicate the template folder"],
    errors=disk.EXISTS_ERRORS,
)
def copy(ctx: Context, source: str, destination: str) -> dict[str, Any]:
    """Copy a file, or a folder with all that is in it, to a new path.

    It refuses a destination that exists. To keep no original, use move.

    Args:
        source: What to copy: absolute, or relative to the first root.
        destination: The whole path of the copy, its own name included.
    """
    with disk.changing(ctx, source) as roots:
        original, target = roots.readable(source), roots.writable(destination)
        disk.expect(original, "file", "folder")
        _check_contents(roots, original)
        with disk.explained(destination), own_change(ctx, target):
            _check_target(roots, original, target)
            _copy(original, target)
    return {"copied": roots.name(original), "to": roots.name(target)}


@pack.tool(
    risk="write",
    examples=["rename draft.txt to final.txt", "move these photos into the archive folder"],
    errors=disk.EXISTS_ERRORS,
)
def move(ctx: Context, source: str, destination: str) -> dict[str, Any]:
    """Move or rename a file or folder.

    It refuses a destination that exists. To keep the original too, use copy.

    Args:
        source: What to move: absolute, or relative to the first root. A link is moved itself.
        destination: Its whole new path, its own name included.
    """
    with disk.changing(ctx, source) as roots:
        original, target = _removable(roots, source), roots.writable(destination, follow=False)
        if _is_respelling(original, target):
            with own_move(ctx, original, target):
                _atomic.respell(original, target)
            return {"moved": roots.name(original), "to": roots.name(target)}
        target = roots.writable(destination)
        with disk.explained(destination), own_move(ctx, original, target):
            _check_target(roots, original, target)
            _atomic.make_parents(target)
            try:
                _atomic.rename_new(original, target)
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
                _copy(original, target)
                _atomic.remove(original)
    return {"moved": roots.name(original), "to": roots.name(target)}


@pack.tool(
    risk="destructive",
    examples=["remove the old log file", "delete the build directory and everything in it"],
    errors=disk.PATH_ERRORS
    | LOCK_ERRORS
    | {
        "CONFLICT": "A file has changed since you read it.",
        "NOT_EMPTY": "The folder has contents, and recursive is false.",
    },
)
def delete(ctx: Context, path: str, recursive: bool = False) -> dict[str, Any]:
    """Delete a file or folder for good. It does not go to the trash.

    To put something aside and be able to get it back, use move.

    Args:
        path: What to delete: absolute, or relative to the first root. A link is deleted itself,
            and what it points at is kept.
        recursive: Delete a folder even if it has contents.
    """
    with disk.changing(ctx, path) as roots:
        target = _removable(roots, path)
        if not recursive and any(_contents(target)):
            advice = "Set recursive to delete it with all that is in it."
            raise ToolError("NOT_EMPTY", f"{path} is not empty.", next=advice)
        require_unchanged(ctx, target)
        with own_change(ctx, target):
            # Unlike rmtree, rmdir fails if another program has just put something there.
            if _is_folder(target) and not recursive:
                target.rmdir()
            else:
                _atomic.remove(target)
    return {"deleted": roots.name(target)}


def _removable(roots: Roots, given: str) -> Path:
    path = roots.writable(given, follow=False)
    if any(root.is_relative_to(path) or _is_same(root, path) for root in roots.folders):
        raise ToolError(Code.PERMISSION_DENIED, f"{given} is a root, or holds one.")
    _check_contents(roots, path)
    _check_modules(roots, path, path)
    return path


def _is_same(root: Path, path: Path) -> bool:
    """Whether two paths are one file, as two spellings are on a disk that ignores case."""
    return _is_folder(path) and root.exists() and root.samefile(path)


def _is_respelling(original: Path, target: Path) -> bool:
    """Whether `target` is taken only by `original` itself, on a disk that ignores case."""
    return (
        target.parent == original.parent
        and os.path.lexists(target)
        and os.path.samestat(target.lstat(), original.lstat())
        and all(entry.name != target.name for entry in target.parent.iterdir())  # A hard link.
    )


def _check_contents(roots: Roots, top: Path) -> None:
    for path in _contents(top):
        if roots.hides(path):
            raise ToolError(Code.PERMISSION_DENIED, f"{top.name!r} holds private settings.")
        if roots.is_git_dir(path):
            raise ToolError(
                Code.PERMISSION_DENIED,
                f"{top.name!r} holds {roots.name(path)}, and no tool changes or makes a .git.",
                next="Work on the other entries one by one, or ask the user to do it.",
            )


def _check_target(roots: Roots, original: Path, target: Path) -> None:
    disk.require_vacant(target)
    if target.is_relative_to(original):
        raise ToolError(Code.INVALID_ARGUMENTS, "The destination is inside the source.")
    _check_modules(roots, original, target)


def _check_modules(roots: Roots, original: Path, place: Path) -> None:
    """Refuse to put `original` at `place` if the gateway could then import it as code."""
    for path in (original, *_contents(original)):
        there = place / path.relative_to(original)
        is_linked_folder = path.is_dir() and not _is_folder(path)
        if roots.is_importable(there / "__init__.py" if is_linked_folder else there):
            message = f"{roots.name(there)} is where the gateway loads code from."
            raise ToolError(Code.PERMISSION_DENIED, message)


def _contents(top: Path) -> Iterator[Path]:
    """Everything under a path. Unlike a search, it fails where it cannot look."""
    waiting = [top]
    while waiting:
        path = waiting.pop()
        if _is_folder(path):
            children = list(path.iterdir())
            yield from children
            waiting += children


def _copy(original: Path, target: Path) -> None:
    with _atomic.staged(target) as scratch:
        pairs = [(path, scratch / path.relative_to(original)) for path in _contents(original)]
        pairs.insert(0, (original, scratch))
        for old, new in pairs:
            kind = disk.kind_of(disk.expect(old, "file", "folder", "link"))
            if kind == "link":
                new.symlink_to(old.readlink(), target_is_directory=old.is_dir())
            elif kind == "folder":
                new.mkdir(mode=old.stat().st_mode | 0o700)
            else:
                shutil.copy2(old, new)
        _atomic.rename_new(scratch, target)


def _is_folder(path: Path) -> bool:
    return disk.kind_of(path.lstat()) == "folder"
