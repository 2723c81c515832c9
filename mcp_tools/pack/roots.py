"""The folders that a pack may use, and the places in them that it must not touch.

A place is protected because it holds secrets, or because something is run from it.
"""

import os
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from mcp_tools.common.surroundings import working_folder
from mcp_tools.common.text import encodable
from mcp_tools.errors import Code, ToolError

if TYPE_CHECKING:
    from mcp_tools.pack.context import Context, Reserved


_MODULE_ENDINGS = (".py", ".pyw", ".pyc", ".pyd", ".so")
_PROJECT_CLIENT_FILES = {
    ".claude": ("settings.json", "settings.local.json"),
    ".codex": ("config.toml",),
    ".cursor": ("mcp.json",),
    ".gemini": ("settings.json",),
    ".vscode": ("mcp.json",),
}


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
        self._modules = Modules(ctx.reserved, self.folders)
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
        if self.in_git_dir(path):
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

    @staticmethod
    def is_git_dir(path: Path) -> bool:
        """Whether this is a git directory. A bare or separate one can have any name."""
        if _plain(path.name) in (".git", "git~1"):
            return True
        return all(os.path.lexists(path / name) for name in ("HEAD", "objects", "refs"))

    @classmethod
    def in_git_dir(cls, path: Path) -> bool:
        return any(map(cls.is_git_dir, (path, *path.parents)))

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
            encodable(f"{given} {cause}."),
            next=f"Use another path, inside {', '.join(map(str, self.folders))}.",
        )


def leads_out(path: Path, folders: Iterable[Path]) -> bool:
    """Whether the path, once its links are followed, is in none of the folders."""
    real = Path(os.path.realpath(path))
    return not any(real.is_relative_to(os.path.realpath(folder)) for folder in folders)


def _real(path: Path) -> Path:
    real = os.path.realpath(path)
    # At a loop realpath gives up, and leaves any link after it as it is.
    if os.path.realpath(real) != real:
        raise ValueError("it passes through a loop of links")
    return Path(real)


class Places:
    """A set of files and folders, including everything inside them.

    Paths are compared without case, as macOS and Windows do, and by inode, which hard links share.
    """

    def __init__(self, paths: Iterable[Path]) -> None:
        # Every spelling, since a link on the way to a place must not be replaced either.
        real = cache(os.path.realpath)
        self._paths = {
            Path(real(start), *path.parts[len(start.parts) :])
            for path in paths
            for start in (path, *path.parents)
        }
        self._prefixes = tuple(map(_prefix, self._paths))
        self._inodes = {_inode(path) for path in self._paths} - {None}

    def hold(self, path: Path) -> bool:
        return _prefix(path).startswith(self._prefixes) or _inode(path) in self._inodes

    def under(self, folder: Path) -> list[Path]:
        """The places in a folder, relative to it."""
        return [Path(*parts) for path in self._paths if (parts := _below(folder, path)) is not None]


class HomeSettings:
    """The home folder's dotfiles, Library and AppData, which hold keys and start-up scripts.

    A tool may reach one only if a root names it, or a folder inside it.
    """

    def __init__(self, roots: Iterable[Path]) -> None:
        self._home = _home().resolve()
        self._opened = [root for root in roots if _below(self._home, root)]

    def hold(self, path: Path) -> bool:
        if not (parts := _below(self._home, path)):
            return False
        is_settings = parts[0].startswith(".") or parts[0].casefold() in ("library", "appdata")
        return is_settings and not any(map(path.is_relative_to, self._opened))


class Modules:
    """What Python would import, whether it exists yet or not."""

    def __init__(self, reserved: "Reserved", roots: list[Path]) -> None:
        beside_packs = (path.parent for path in reserved.read_only if path.suffix == ".py")
        folders = {*map(Path, sys.path), *reserved.import_path, *beside_packs}
        self._folders = {folder.resolve() for folder in folders}
        self._roots = roots

    def hold(self, path: Path) -> bool:
        return any(self._imports(folder, _below(folder, path)) for folder in self._folders)

    def _imports(self, folder: Path, parts: tuple[str, ...] | None) -> bool:
        if not parts:
            return parts is not None  # The folder itself, or a zip file in its place.
        top = folder / parts[0]
        if top.name not in sys.modules and any(root.is_relative_to(top) for root in self._roots):
            return False  # As with ~/pack.py and a root of ~/projects.
        *packages, name = map(_plain, parts)
        if _plain(top.name).endswith((".dist-info", ".egg-info")):  # These declare packs.
            return True
        names = [*packages, name.partition(".")[0]]
        return name.endswith(_MODULE_ENDINGS) and all(map(str.isidentifier, names))


def client_files() -> Iterator[Path]:
    """The files in which MCP clients keep a user's servers and logins, on any platform."""
    home = _home()
    data_folders = [
        *_folders("XDG_CONFIG_HOME", home / ".config", home / "Library/Application Support"),
        *_folders("APPDATA", home / "AppData/Roaming"),
    ]
    for folder in _folders("LOCALAPPDATA", home / "AppData/Local"):
        data_folders += folder.glob("Packages/Claude_*/LocalCache/Roaming")
    for folder in data_folders:
        yield folder / "Claude/claude_desktop_config.json"
        yield folder / "Code/User/mcp.json"
    yield from (folder / ".claude.json" for folder in _folders("CLAUDE_CONFIG_DIR", home))
    for folder in _folders("CLAUDE_CONFIG_DIR", home / ".claude"):
        yield from (folder / "settings.json", folder / ".credentials.json")
    for folder in _folders("CODEX_HOME", home / ".codex"):
        yield from (folder / "config.toml", folder / "auth.json")
    for folder in _folders("GEMINI_CLI_HOME", home):
        for name in ("settings.json", "oauth_creds.json", "mcp-oauth-tokens.json", ".env"):
            yield folder / ".gemini" / name
    yield home / ".cursor/mcp.json"


def _folders(variable: str, *defaults: Path) -> list[Path]:
    """The default folders, and the one that an environment variable names."""
    given = os.getenv(variable)
    return [*defaults, working_folder() / given] if given else list(defaults)


def is_project_client_file(path: Path) -> bool:
    """Whether a client runs the servers that this file in a project lists.

    Such a file's folder counts too, since it could be moved into place whole.
    """
    name, folder = _plain(path.name), _plain(path.parent.name)
    return name in (".mcp.json", *_PROJECT_CLIENT_FILES, *_PROJECT_CLIENT_FILES.get(folder, ()))


def _home() -> Path:
    # Path.home raises for a user who has none, as in many containers.
    return Path(os.path.expanduser("~")).absolute()  # noqa: PTH111


def _plain(name: str) -> str:
    """A name as Windows reads it: without case, a `:stream`, or dots and spaces at its end."""
    return name.casefold().partition(":")[0].rstrip(". ")


def _below(folder: Path, path: Path) -> tuple[str, ...] | None:
    """The path's parts below the folder, or None if it is not in the folder."""
    return path.parts[len(folder.parts) :] if _prefix(path).startswith(_prefix(folder)) else None


def _prefix(path: Path) -> str:
    return unicodedata.normalize("NFC", str(path)).casefold().rstrip(os.sep) + os.sep


def _inode(path: Path) -> tuple[int, int] | None:
    try:
        status = path.lstat()
    except OSError:
        return None
    return (status.st_dev, status.st_ino) if status.st_ino else None
