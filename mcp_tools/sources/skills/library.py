"""Folders of skills as a source, which follows what is on disk."""

import hashlib
import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import anyio.to_thread
from mcp.types import CallToolResult

from mcp_tools.call import Call
from mcp_tools.common.text import encodable
from mcp_tools.config import Stamps, stamps
from mcp_tools.errors import Code, ToolError
from mcp_tools.pack.roots import Places, leads_out
from mcp_tools.sources.reserved import private_paths
from mcp_tools.sources.skills.manual import SkillError, read_manual
from mcp_tools.sources.skills.tool import MANUAL, answer, root_of, skill_tool, uri_of
from mcp_tools.sources.source import Host, Listing
from mcp_tools.sources.watching import Files
from mcp_tools.tool import Json, Tool

_MAX_ENTRIES = 2_000
"""Files and folders in one skill."""
MAX_BYTES = 32 * 2**20

_UNSERVABLE_NAME = re.compile(r"[\x00-\x1f\\\ud800-\udfff]")
_COLLECTIONS = (".curated", ".experimental", ".system")
"""Hidden folders in which skills are published. In others, people put skills away."""
_CODEX_SETTINGS = "agents/openai.yaml"

SUMMARY = "Agent Skills: instructions for particular tasks. Read one before you start its task."
_MAX_FOLDERS = 10_000
"""How many are searched for skills, below each path."""
_HIDDEN = "it is a hidden folder, and those are not searched; add its skills folder to the paths"
_LEADS_OUT = "it is a link that leads out of the skills' folders; add its target to their paths"


class _SkillFolder:
    """A folder that holds a SKILL.md, as it is when `walk` is called.

    Args:
        private: Files that are never served, such as a config that lies beside the SKILL.md.
    """

    def __init__(self, path: Path, private: Places) -> None:
        self.path = path
        self.files: dict[str, Path] = {}
        """The real file behind each of the skill's paths."""
        self.left_out: dict[str, str] = {}
        """The paths that are not served, and why."""
        self.outcome: Tool | str = ""
        """After `load`, the skill's tool, or why it is skipped."""
        self.faults: list[str] = []
        """After `load`, what had to be repaired in its SKILL.md."""
        self.stamps: Stamps = {}
        """Of all that the walk has met, even if it failed."""
        self._real = Path(os.path.realpath(path))
        self._private = private

    def walk(self) -> None:
        """Find the files, without reading them. Raises `SkillError` or `OSError`."""
        size = 0
        for path, real in self._entries(self.path, [self._real]):
            if len(self.stamps) > _MAX_ENTRIES:
                raise SkillError(f"it has more than {_MAX_ENTRIES:,} files and folders")
            name = path.relative_to(self.path).as_posix()
            if reason := self._why_left_out(path, real):
                self.left_out[encodable(name)] = reason
            elif real.is_file():
                self.files[name] = real
                size += real.stat().st_size
        if size > MAX_BYTES:
            raise SkillError(f"its files come to more than {MAX_BYTES // 2**20} MiB")
        if MANUAL not in self.files:
            cause = self.left_out.get(MANUAL, "it must be a file, named in exactly this case")
            raise SkillError(f"its {MANUAL} cannot be used: {cause}")

    def read(self, path: str) -> bytes:
        data = self.files[path].read_bytes()
        return read_manual(data, self.path.name).data if path == MANUAL else data

    def load(self) -> None:
        try:
            self.walk()
            self.outcome = self._tool()
        except (SkillError, OSError) as error:
            self.outcome = _cause(error)

    def _tool(self) -> Tool:
        manual = read_manual(self.files[MANUAL].read_bytes(), self.path.name)
        frontmatter, self.faults = manual.frontmatter, manual.faults
        root = f"skill://{frontmatter['name']}"

        def described(path: str) -> Json:
            data = manual.data if path == MANUAL else self.read(path)
            digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
            return {"uri": uri_of(root, path), "digest": digest, "size": len(data)}

        resources = list(map(described, self.files))
        entry = {"uri": uri_of(root, MANUAL), "frontmatter": frontmatter, "resources": resources}
        tool = skill_tool(frontmatter["name"], entry)
        return replace(tool, is_helper=True) if self._forbids_implicit_use() else tool

    def _forbids_implicit_use(self) -> bool:
        """Whether it has Codex's form of `disable-model-invocation`."""
        if _CODEX_SETTINGS not in self.files:
            return False
        settings = self.read(_CODEX_SETTINGS)
        return bool(re.search(rb"(?im)^[^#\n]*allow_implicit_invocation:\s*\W?false", settings))

    def _entries(self, folder: Path, above: list[Path]) -> Iterator[tuple[Path, Path]]:
        """All that is below a folder, each with its real path."""
        self.stamps |= stamps([folder])
        for path in sorted(path for path in folder.iterdir() if not _is_ignored(path.name)):
            self.stamps |= stamps([path])
            real = Path(os.path.realpath(path))
            yield path, real
            if real not in above and not self._why_left_out(path, real) and real.is_dir():
                yield from self._entries(path, [*above, real])

    def _why_left_out(self, path: Path, real: Path) -> str | None:
        if not real.is_relative_to(self._real):
            return "it is a link that leads out of the skill's folder"
        # Kubernetes mounts each file as a link into a folder whose name starts with two dots.
        if any(re.match(r"\.(?!\.)", part) for part in real.relative_to(self._real).parts):
            return "it is a link to a hidden file"
        if self._private.hold(real):
            return "it is the config or state of the gateway or of a client"
        if _UNSERVABLE_NAME.search(path.name):
            return "its name has a backslash or a control character, or is not Unicode"
        if not (os.path.isfile(real) or os.path.isdir(real)):  # noqa: PTH112, PTH113
            return "it is neither a file nor a folder"
        return None


def _is_ignored(name: str) -> bool:
    """Whether it is hidden, as `.env` is, or is left behind by running a skill's scripts."""
    return name.startswith(".") or name in ("__pycache__", "__MACOSX", "node_modules")


def _may_hold_skills(path: Path) -> bool:
    return path.name in _COLLECTIONS or not _is_ignored(path.name)


class SkillLibrary:
    """Every skill at or below some paths. Of two with one name, the first is served."""

    def __init__(self, paths: Sequence[Path], host: Host) -> None:
        self._paths = paths
        self._host = host
        self._loaded: dict[Path, _SkillFolder] = {}
        self._folders: dict[str, Path] = {}
        """By the root of the skill's URIs."""
        self._stamps: Stamps | None = None

    async def list(self) -> Listing:
        is_first = self._stamps is None
        scan = _Scan(self._paths, self._loaded, self._private())
        listing = await anyio.to_thread.run_sync(scan.run, abandon_on_cancel=True)
        self._loaded, self._folders, self._stamps = scan.loaded, scan.folders, scan.stamps
        if is_first:
            self._host.tasks.keep_running(self._follow)
        return listing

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

    def _walk(self, path: Path) -> _SkillFolder:
        if leads_out(path, self._paths):
            raise SkillError(_LEADS_OUT)
        folder = _SkillFolder(path, self._private())
        folder.walk()
        return folder

    def _private(self) -> Places:
        return Places(private_paths(self._host.config, self._host.home))

    async def _follow(self) -> None:
        files = Files(
            folders=lambda: self._paths,
            look=lambda: stamps(self._stamps or {}),
            known=lambda: self._stamps,
            changed=self._host.changed,
            holds_requests=False,
            is_recursive=True,
        )
        await self._host.chores.run(files.follow)


def skills_in(folder: Path) -> Listing:
    """What a library of this folder would list now."""
    return _Scan([folder], {}, Places(())).run()


class _Scan:
    """One pass over the paths. A skill whose files are as they were is not read again."""

    def __init__(
        self, paths: Sequence[Path], earlier: dict[Path, _SkillFolder], private: Places
    ) -> None:
        self.tools: list[Tool] = []
        self.skipped: dict[str, str] = {}
        self.warnings: dict[str, str] = {}
        self.folders: dict[str, Path] = {}
        self.loaded: dict[Path, _SkillFolder] = {}
        self.stamps: Stamps = {}
        self._paths = paths
        self._earlier = earlier
        self._private = private
        self._seen: set[str] = set()

    def run(self) -> Listing:
        faults: list[tuple[Path, str]] = []
        for path in self._paths:
            for folder, unsearchable in self._search(path):
                if fault := unsearchable or self._add(folder):
                    faults.append((folder, fault))
        if not (self.loaded or faults):
            hidden = (folder for path in self._paths for folder in path.glob(".*/skills"))
            faults = [(folder.parent, _HIDDEN) for folder in hidden]
        served = {tool.name for tool in self.tools}
        for folder, fault in faults:
            is_taken = folder.name in served or folder.name in self.skipped
            name = f"{folder.parent.name}/{folder.name}" if is_taken else folder.name
            self.skipped[encodable(name)] = fault
        return Listing(self.tools, SUMMARY, skipped=self.skipped, warnings=self.warnings)

    def _search(self, top: Path) -> Iterator[tuple[Path, str | None]]:
        """The skills' folders, nearest first, and any that cannot be searched, with the reason."""
        waiting = deque([top])
        for _ in range(_MAX_FOLDERS):
            if not waiting:
                return
            folder = waiting.popleft()
            self.stamps |= stamps([folder])
            if leads_out(folder, self._paths):
                yield folder, _LEADS_OUT
            elif (real := os.path.realpath(folder)) not in self._seen:
                self._seen.add(real)
                try:
                    inside = sorted(filter(_may_hold_skills, folder.iterdir()))
                    if any(p.name.casefold() == MANUAL.casefold() for p in inside):
                        yield folder, None
                    else:
                        waiting += filter(Path.is_dir, inside)
                except OSError as error:
                    yield folder, f"the folder cannot be read: {_cause(error)}"
        if waiting:
            yield top, f"only the first {_MAX_FOLDERS:,} folders in it were searched for skills"

    def _add(self, path: Path) -> str | None:
        """Serve a skill, or say why not."""
        folder = self._earlier.get(path)
        if folder is None or stamps(folder.stamps) != folder.stamps:
            folder = _SkillFolder(path, self._private)
            folder.load()
        self.loaded[path] = folder
        self.stamps |= folder.stamps
        if isinstance(folder.outcome, str):
            return folder.outcome
        name = folder.outcome.name
        if self.folders.setdefault(f"skill://{name}", path) != path:
            return f"an earlier skill is also named {name}"
        self.tools.append(folder.outcome)
        if folder.faults:
            self.warnings[name] = "; ".join(folder.faults)
        self.skipped |= {f"{name}/{file}": why for file, why in folder.left_out.items()}
        return None


def _cause(error: Exception) -> str:
    """The error's text, without the path that an `OSError` would name."""
    return (error.strerror or "").lower() if isinstance(error, OSError) else str(error)
