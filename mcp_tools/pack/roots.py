"""Checks a path that a model gave against the folders that a pack may use."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from mcp_tools.errors import Code, ToolError
from mcp_tools.pack.places import (
    HomeSettings,
    Modules,
    Places,
    in_git_dir,
    is_git_dir,
    is_project_client_file,
)

if TYPE_CHECKING:
    from mcp_tools.pack.toolpack import Context


class Roots:
    """The folders that a tool may reach, less the protected places in them. Make one in each call.

    A relative path starts at the first folder. A path that is returned has no symlink in it. With
    `follow=False` its last part may be one: the link itself is meant, as when it is deleted.
    """

    def __init__(self, ctx: "Context", folders: Sequence[Path]) -> None:
        if not folders:
            raise ValueError("Roots needs at least one folder")
        self.folders = [folder.resolve() for folder in folders]
        self._private = Places(ctx.reserved.private)
        self._read_only = Places(ctx.reserved.read_only)
        self._home_settings = HomeSettings(self.folders)
        self._modules = Modules(ctx.reserved.read_only, self.folders)
        self._drives = {folder.drive.casefold() for folder in (*folders, *self.folders)}

    def readable(self, given: str | Path, *, follow: bool = True) -> Path:
        """The real path, or `PERMISSION_DENIED` if it may not be read."""
        path = self._resolve(given, follow)
        if not any(path.is_relative_to(root) for root in self.folders):
            raise self._denied(given, "is outside the roots")
        if self._private.hold(path):
            raise self._denied(given, "is the config or state of the gateway or of a client")
        if self._home_settings.hold(path):
            raise self._denied(given, "is among the home folder's settings, and no root names it")
        return path

    def writable(self, given: str | Path, *, follow: bool = True) -> Path:
        """The real path, or `PERMISSION_DENIED` if it may not be written, moved or deleted.

        For a folder, what is in it must be checked too.
        """
        path = self.readable(given, follow=follow)
        if in_git_dir(path):
            raise self._denied(given, "is inside .git")
        if self._read_only.hold(path) or self._modules.hold(path):
            raise self._denied(given, "is where the gateway loads code, a document or a skill from")
        if is_project_client_file(path):
            raise self._denied(given, "is where a client reads which programs to run")
        if self._private.under(path) or self._read_only.under(path):
            raise self._denied(given, "holds the gateway's own files")
        return path

    def hides(self, path: Path) -> bool:
        """Whether a listing or a search must leave this path out."""
        return self._private.hold(path) or self._home_settings.hold(path)

    def private_under(self, folder: Path) -> list[Path]:
        """The gateway's and the clients' private files in a folder, relative to it."""
        return self._private.under(folder)

    def is_importable(self, path: Path) -> bool:
        """Whether the gateway could import a file at this path."""
        return self._modules.hold(path)

    is_git_dir = staticmethod(is_git_dir)
    in_git_dir = staticmethod(in_git_dir)

    def _resolve(self, given: str | Path, follow: bool) -> Path:
        try:
            # Path.expanduser would reject a name such as ~$report.docx.
            path = self.folders[0] / os.path.expanduser(given)  # noqa: PTH111
            if path.drive.casefold() not in self._drives:
                # Merely resolving \\host\share would make Windows log in to that host.
                raise self._denied(given, "is outside the roots")
            if b"\0" in bytes(path):
                raise ValueError("it holds a null character")
            if follow or path.name == "..":
                return _real(path)
            return _real(path.parent) / path.name
        except (OSError, ValueError) as error:
            message = f"{str(given)[:200]!r} is not a usable path: {error}"
            raise ToolError(Code.INVALID_ARGUMENTS, message) from None

    def _denied(self, given: str | Path, cause: str) -> ToolError:
        return ToolError(
            Code.PERMISSION_DENIED,
            f"{given} {cause}.".encode(errors="replace").decode(),  # A name may not be Unicode.
            next=f"Use another path, inside {', '.join(map(str, self.folders))}.",
        )


def _real(path: Path) -> Path:
    real = os.path.realpath(path)
    # At a loop realpath gives up, and leaves any link after it as it is.
    if os.path.realpath(real) != real:
        raise ValueError("it passes through a loop of links")
    return Path(real)
