"""Folders of skills as a source, which follows what is on disk."""

import os
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import anyio
import anyio.to_thread
from mcp.types import CallToolResult

from mcp_tools.call import Call
from mcp_tools.config import Stamps, stamps
from mcp_tools.errors import Code, ToolError
from mcp_tools.pack.places import Places
from mcp_tools.sources.reserved import private_paths
from mcp_tools.sources.skills.folder import SkillError, SkillFolder, is_ignored
from mcp_tools.sources.skills.tool import MANUAL, answer, root_of, skill_tool
from mcp_tools.sources.source import Host, Listing
from mcp_tools.tool import Json, Tool

SUMMARY = "Agent Skills: instructions for particular tasks. Read one before you start its task."
MAX_FOLDERS = 10_000
"""How many are searched for skills, below each path."""
LOOK_SECONDS = 1.0
_REST_FOR_EACH_SECOND = 50
"""After a look at the files, so that following a large library takes little of a processor."""
_LEADS_OUT = "it is a link that leads out of the skills' folders; add its target to their paths"


@dataclass(frozen=True)
class _Loaded:
    folder: SkillFolder
    outcome: Json | str
    """The skill's entry, or why it is skipped."""


class SkillLibrary:
    """Every skill at or below some paths. Of two with one name, the first is served."""

    def __init__(self, paths: Sequence[Path], host: Host) -> None:
        self._paths = paths
        self._host = host
        self._loaded: dict[Path, _Loaded] = {}
        self._folders: dict[str, Path] = {}
        """By the root of the skill's URIs."""
        self._stamps: Stamps | None = None

    async def list(self) -> Listing:
        is_first = self._stamps is None
        scan = _Scan(self._paths, self._loaded, self._private())
        await anyio.to_thread.run_sync(scan.run, abandon_on_cancel=True)
        self._loaded, self._folders, self._stamps = scan.loaded, scan.folders, scan.stamps
        if is_first:
            self._host.start_soon(self._follow)
        return Listing(scan.tools, SUMMARY, skipped=scan.skipped)

    async def call(self, call: Call) -> CallToolResult:
        assert call.tool.skill is not None
        try:
            if not (path := self._folders.get(root_of(call.tool.skill))):
                raise SkillError("it has been removed")
            # Walked afresh, since a file may have become a link since it was listed.
            folder = await anyio.to_thread.run_sync(self._walk, path)
            return await answer(
                call, folder.files, lambda file: anyio.to_thread.run_sync(folder.read, file)
            )
        except (SkillError, OSError) as error:
            message = f"The skill cannot be read: {_cause(error)}."
            raise ToolError(Code.NOT_FOUND, message, next="Tell the user.") from None

    def _walk(self, path: Path) -> SkillFolder:
        if not _is_below(self._paths, path):
            raise SkillError(_LEADS_OUT)
        folder = SkillFolder(path, self._private())
        folder.walk()
        return folder

    def _private(self) -> Places:
        return Places(private_paths(self._host.config, self._host.home))

    async def _follow(self) -> None:
        """List again once the files have changed and are left alone, so none is half saved.

        They are looked at and not watched, since network disks send no events.
        """
        before, rest = None, 0.0
        while True:
            await anyio.sleep(max(LOOK_SECONDS, rest))
            listed = self._stamps or {}
            now, seconds = await anyio.to_thread.run_sync(_look, listed, abandon_on_cancel=True)
            if now != listed and now == before:
                self._host.changed()
            before, rest = now, (seconds * _REST_FOR_EACH_SECOND if now == listed else 0)


class _Scan:
    """One pass over the paths. A skill whose files are as they were is not read again."""

    def __init__(
        self, paths: Sequence[Path], earlier: dict[Path, _Loaded], private: Places
    ) -> None:
        self.tools: list[Tool] = []
        self.skipped: dict[str, str] = {}
        self.folders: dict[str, Path] = {}
        self.loaded: dict[Path, _Loaded] = {}
        self.stamps: Stamps = {}
        self._paths = paths
        self._earlier = earlier
        self._private = private
        self._seen: set[str] = set()

    def run(self) -> None:
        faults: list[tuple[Path, str]] = []
        for path in self._paths:
            for folder, fault in self._search(path):
                if fault := fault or self._add(folder):
                    faults.append((folder, fault))
        served = {tool.name for tool in self.tools}
        for folder, fault in faults:
            is_taken = folder.name in served or folder.name in self.skipped
            name = f"{folder.parent.name}/{folder.name}" if is_taken else folder.name
            self.skipped[name.encode(errors="replace").decode()] = fault

    def _search(self, top: Path) -> Iterator[tuple[Path, str | None]]:
        """The skills' folders, nearest first, and any that cannot be searched, with the reason."""
        waiting = deque([top])
        for _ in range(MAX_FOLDERS):
            if not waiting:
                return
            folder = waiting.popleft()
            self.stamps |= stamps([folder])
            if not _is_below(self._paths, folder):
                yield folder, _LEADS_OUT
            elif (real := os.path.realpath(folder)) not in self._seen:
                self._seen.add(real)
                try:
                    inside = sorted(p for p in folder.iterdir() if not is_ignored(p.name))
                    if any(p.name.casefold() == MANUAL.casefold() for p in inside):
                        yield folder, None
                    else:
                        waiting += filter(Path.is_dir, inside)
                except OSError as error:
                    yield folder, f"the folder cannot be read: {_cause(error)}"
        if waiting:
            yield top, f"only the first {MAX_FOLDERS:,} folders in it were searched for skills"

    def _add(self, path: Path) -> str | None:
        """Serve a skill, or say why not."""
        loaded = self.loaded[path] = self._load(path)
        self.stamps |= loaded.folder.stamps
        if isinstance(entry := loaded.outcome, str):
            return entry
        name = entry["frontmatter"]["name"]
        if self.folders.setdefault(root_of(entry), path) != path:
            return f"an earlier skill is also named {name}"
        self.tools.append(skill_tool(name, entry))
        self.skipped |= {f"{name}/{file}": why for file, why in loaded.folder.left_out.items()}
        return None

    def _load(self, path: Path) -> _Loaded:
        earlier = self._earlier.get(path)
        if earlier and stamps(earlier.folder.stamps) == earlier.folder.stamps:
            return earlier
        folder = SkillFolder(path, self._private)
        try:
            folder.walk()
            return _Loaded(folder, folder.entry())
        except (SkillError, OSError) as error:
            return _Loaded(folder, _cause(error))


def _is_below(paths: Sequence[Path], folder: Path) -> bool:
    real = Path(os.path.realpath(folder))
    return any(real.is_relative_to(os.path.realpath(path)) for path in paths)


def _look(listed: Stamps) -> tuple[Stamps, float]:
    """The stamps as they are now, and the processor's seconds that it took to get them."""
    began = time.thread_time()
    return stamps(listed), time.thread_time() - began


def _cause(error: Exception) -> str:
    """Without the path that an `OSError` would name."""
    return (error.strerror or "").lower() if isinstance(error, OSError) else str(error)
