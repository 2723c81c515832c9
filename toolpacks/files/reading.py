import base64
import hashlib
import re
import stat
from pathlib import Path
from typing import Annotated, Any

from mcp.types import ImageContent
from pydantic import Field

from mcp_tools import Code, Context, ToolError
from toolpacks._limits import Limit, limit_for, take
from toolpacks._roots import Roots
from toolpacks._versions import forget, reading
from toolpacks.files import disk, walking
from toolpacks.files.disk import FileEncoding, pack
from toolpacks.files.walking import WALK_ERRORS, Entry, SkipUnreadable, Unread

_MAX_IMAGE_BYTES = 3_750_000  # 5 MB as base64, which is what models' APIs take.
_IMAGE_SIGNATURES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}


@pack.tool(
    risk="read",
    examples=["open README.md and show what it says", "show the last 50 lines of the log file"],
    errors=disk.TEXT_ERRORS,
)
def read_file(
    ctx: Context,
    path: str,
    start_line: int = 1,
    line_count: Annotated[int, Field(ge=1)] | None = None,
    encoding: FileEncoding = None,
) -> str:
    """Read the contents of a text file, whole or a range of its lines.

    Use it when you know the path. To learn which files mention something, use search_text.

    Args:
        path: The file: absolute, or relative to the first root.
        start_line: The first line to read, from 1. A negative one counts from the end: -50
            reads the last 50 lines.
        line_count: How many lines to read. Leave it out for all the rest.
    """
    with disk.explained(path), reading(ctx, file := Roots(ctx).readable(path)):
        try:
            lines = disk.Document.read(ctx, file, encoding).lines()
        except ToolError as error:
            if error.code == Code.TOO_LARGE or disk.is_never_text(error):
                forget(ctx, file)  # Or else it could never be deleted.
            raise
        if start_line > max(len(lines), 1):
            raise ToolError(Code.INVALID_ARGUMENTS, f"{path} has only {len(lines)} lines.")
    return "".join(lines[start_line - 1 if start_line > 0 else start_line :][:line_count])


@pack.tool(
    risk="read",
    examples=["look at the screenshot on my desktop", "what is in this photo.jpg"],
    errors=disk.PATH_ERRORS
    | {"NOT_IMAGE": "It is not PNG, JPEG, GIF or WebP.", "TOO_LARGE": "It is over 3.75 MB."},
)
def view_image(ctx: Context, path: str) -> ImageContent:
    """Look at a picture: a PNG, JPEG, GIF or WebP file.

    Use it for screenshots, photos and charts. For text, SVG included, use read_file.

    Args:
        path: The image file: absolute, or relative to the first root.
    """
    with disk.explained(path):
        data = disk.read_bytes(Roots(ctx).readable(path), _MAX_IMAGE_BYTES)
    for media_type, signature in _IMAGE_SIGNATURES.items():
        if re.match(signature, data):
            return ImageContent(data=base64.b64encode(data).decode(), mime_type=media_type)
    raise ToolError("NOT_IMAGE", f"{path} is not a PNG, JPEG, GIF or WebP image.")


@pack.tool(
    risk="read",
    examples=["what is in this directory", "show the project's folder tree"],
    errors=WALK_ERRORS,
)
def list_folder(
    ctx: Context,
    path: str = ".",
    depth: Annotated[int, Field(ge=1, le=20)] = 1,
    limit: Limit | None = None,
    skip_unreadable: SkipUnreadable = False,
) -> dict[str, Any]:
    """List the files and subfolders of a directory, with sizes and dates, or its whole tree.

    Use it to look around; it also names the roots that can be reached. To look for a name at
    any depth, use find_files.

    Args:
        path: The folder: absolute, or relative to the first root.
        depth: How many levels to list. It does not enter .git, node_modules, .venv or __pycache__.
        limit: The most entries to list. If left out, 1,000, or all in a script. The shallowest
            are kept.
    """
    roots = Roots(ctx)
    unread = Unread(ctx, skip_unreadable)
    with disk.explained(path):
        top = roots.readable(path)
        entries = walking.walk(roots, top, unread, depth=depth, closed=walking.GENERATED)
        described = (entry.describe(roots) for entry in entries)
        found, more = take(ctx, described, limit_for(ctx, limit, default=1_000))
    return {
        "roots": roots.folders,
        "entries": sorted(found, key=lambda entry: Path(entry["path"])),
        "more": more,
        **unread.report(),
    }


@pack.tool(
    risk="read",
    examples=["how much disk space does this folder take", "sha256 checksum of a downloaded file"],
    errors=WALK_ERRORS | {"TIMEOUT": walking.PATTERN_ERRORS["TIMEOUT"]},
)
def file_info(
    ctx: Context, path: str, checksum: bool = False, skip_unreadable: SkipUnreadable = False
) -> dict[str, Any]:
    """Get a file's size, modification time, permissions and checksum, or a folder's total size.

    Use it to check one path without reading it. For each entry of a folder, use list_folder.

    Args:
        path: The file or folder: absolute, or relative to the first root.
        checksum: Also compute a file's SHA-256.
    """
    roots = Roots(ctx)
    unread = Unread(ctx, skip_unreadable)
    with disk.explained(path), walking.time_limit() as deadline:
        target = roots.readable(path)
        entry = Entry(target, target.lstat())
        info = entry.describe(roots)
        info["permissions"] = stat.filemode(entry.status.st_mode)
        if checksum:
            disk.expect(target, "file")
            with target.open("rb") as file:
                info["sha256"] = hashlib.file_digest(file, "sha256").hexdigest()
        if entry.kind == "folder":
            info |= {"files": 0, "bytes": 0}
            for inner in walking.walk(roots, target, unread):
                deadline.remaining()
                if inner.kind == "file":
                    info["files"] += 1
                    info["bytes"] += inner.status.st_size
    return info | unread.report()
