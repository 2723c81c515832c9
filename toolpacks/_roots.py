"""The roots of `files`, `git` and `data`: their setting, the names of paths, and their lock.

The lock allows one change at a time under a root. Gateways on one machine may share no config or
state, so it is the system's own lock, taken on the folders themselves. It ends with its process.
"""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

import mcp_tools
from mcp_tools import Context, LocalPath, ToolError

MAX_WAIT_SECONDS = 20.0
LOCK_ERRORS = {"BUSY": "Another call kept the roots for 20 seconds. Nothing was changed."}
_POLL_SECONDS = 0.005


class RootSettings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    roots: list[LocalPath] = Field(
        min_length=1, description="the folders that it may reach; or use serve --root DIR"
    )


class Roots(mcp_tools.Roots):
    """The folders in the pack's `roots` setting."""

    def __init__(self, ctx: Context) -> None:
        super().__init__(ctx, ctx.settings.roots)

    def name(self, path: Path) -> str:
        """How a result names a path, so that it can be given back as an argument."""
        if not path.is_relative_to(self.folders[0]):
            return printable(str(path))
        name = printable(path.relative_to(self.folders[0]).as_posix())
        return f"./{name}" if name.startswith("~") else name


def printable(name: str) -> str:
    """A file's name need not be valid Unicode, but a result must be."""
    return name.encode(errors="replace").decode()


if sys.platform == "win32":

    def _lock(roots: Iterable[Path], held: ExitStack, deadline: float) -> None:
        """Windows cannot lock a folder, so all of a user's gateways share one lock file."""
        from filelock import FileLock

        # Not in AppData, of which the children of a Store app each get a private copy.
        lock = FileLock(Path.home() / ".mcp-tools.lock")
        held.enter_context(lock.acquire(deadline - time.monotonic(), poll_interval=_POLL_SECONDS))

else:
    import fcntl

    def _lock(roots: Iterable[Path], held: ExitStack, deadline: float) -> None:
        """Lock each root exclusively and its parents shared, so only overlapping roots wait."""
        folders: dict[tuple[int, int], tuple[int, int]] = {}
        for root in roots:
            for height, descriptor in enumerate(_open_upwards(root, held)):
                status = os.fstat(descriptor)
                inode = status.st_dev, status.st_ino
                if height == 0:
                    folders[inode] = descriptor, fcntl.LOCK_EX
                else:
                    folders.setdefault(inode, (descriptor, fcntl.LOCK_SH))
        for inode in sorted(folders):  # The same order in every process, so there is no deadlock.
            while not _try_lock(*folders[inode]):
                if time.monotonic() > deadline:
                    raise TimeoutError
                time.sleep(_POLL_SECONDS)

    def _open_upwards(root: Path, held: ExitStack) -> Iterator[int]:
        """A root that cannot be opened, or is yet to be made, is locked by the folder above."""
        for folder in (root, *root.parents):
            try:
                descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                continue
            held.callback(os.close, descriptor)
            yield descriptor

    def _try_lock(descriptor: int, kind: int) -> bool:
        try:
            fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        except OSError as error:
            # Some network drives have no locks. Waiting would not give them any.
            return not isinstance(error, BlockingIOError)
        return True


@contextmanager
def locked(roots: Iterable[Path]) -> Iterator[None]:
    """Check, read and write inside this, so that no other call gets in between."""
    with ExitStack() as held:
        try:
            _lock(roots, held, time.monotonic() + MAX_WAIT_SECONDS)
        except TimeoutError:
            raise ToolError(
                "BUSY",
                "Another call is still changing files under these roots. Nothing was changed.",
                next="Try again.",
                retryable=True,
            ) from None
        yield
