"""Folders of saved scripts, listed as tools and followed as they change."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import anyio.to_thread

from mcp_tools.common.text import encodable
from mcp_tools.config import Stamps, stamps
from mcp_tools.pack.roots import leads_out
from mcp_tools.sources.scripts.definition import (
    MAX_CHARACTERS,
    DefinitionError,
    UnrelatedError,
    script_tool,
)
from mcp_tools.sources.source import Host, Listing
from mcp_tools.sources.watching import Files
from mcp_tools.tool import Tool


@dataclass
class Scan:
    """What some folders held at one moment, by name."""

    stamps: Stamps
    tools: dict[str, Tool] = field(default_factory=dict)
    files: dict[str, Path] = field(default_factory=dict)
    """Those that are served, and those that are not."""
    faults: dict[str, DefinitionError] = field(default_factory=dict)


@dataclass(eq=False)
class ScriptFolders:
    """The `*.py` files directly in some folders. Of two with one name, the first is served."""

    folders: Sequence[Path]
    host: Host
    from_model: Path | None = None
    """The one among the folders in which a model saves."""
    may_be_unrelated: bool = False
    """Whether the folders are defaults, so that other code in them is not reported."""
    _listed: Stamps | None = field(default=None, init=False)

    async def list(self) -> Listing:
        found = await anyio.to_thread.run_sync(scan, self.folders, self.from_model)
        if self._listed is None:
            self.host.tasks.keep_running(self._follow)
        self._listed = found.stamps
        skipped = {
            name: self.host.config.secrets.mask(str(fault))
            for name, fault in found.faults.items()
            if not (self.may_be_unrelated and isinstance(fault, UnrelatedError))
        }
        return Listing([*found.tools.values()], skipped=skipped)

    async def _follow(self) -> None:
        files = Files(
            folders=lambda: self.folders,
            look=lambda: look(self.folders),
            known=lambda: self._listed,
            changed=self.host.changed,
            holds_requests=False,
        )
        await self.host.chores.run(files.follow)


def look(folders: Sequence[Path]) -> Stamps:
    """A stamp for each script's file. Editors' copies and `_helper.py` are left out."""
    files: list[Path] = []
    for folder in folders:
        try:
            files += sorted(folder.iterdir())
        except OSError:
            continue
    return stamps(file for file in files if file.suffix == ".py" and file.name[0].isalnum())


def scan(folders: Sequence[Path], from_model: Path | None = None) -> Scan:
    found = Scan(look(folders))
    for file in found.stamps:
        name = encodable(file.stem)
        earlier = found.faults.get(name)
        # A typo in a script must not make another of its name run in its place.
        if name in found.tools or (earlier and not isinstance(earlier, UnrelatedError)):
            continue
        try:
            tool = script_tool(name, _read(file, folders), is_from_model=file.parent == from_model)
        except DefinitionError as fault:
            found.faults.setdefault(name, fault)
            found.files.setdefault(name, file)
        else:
            found.tools[name], found.files[name] = tool, file
            found.faults.pop(name, None)
    return found


def with_scripts(listing: Listing, scripts: Listing) -> Listing:
    """The listing with the scripts added. One that is named like a tool is skipped."""
    tools, skipped = list(listing.tools), {**scripts.skipped, **listing.skipped}
    taken = {tool.name for tool in tools} | listing.skipped.keys()
    for tool in scripts.tools:
        if tool.name in taken:
            skipped[f"{tool.name}.py"] = "another tool has its name. Rename the file"
        else:
            tools.append(tool)
    return replace(listing, tools=tools, skipped=skipped)


def _read(file: Path, folders: Sequence[Path]) -> str:
    real = Path(os.path.realpath(file))
    if leads_out(real, folders):  # Only these folders are protected from tools that write files.
        raise UnrelatedError("it is a link that leads out of the scripts' folders")
    try:
        if not real.is_file():
            raise UnrelatedError("it is not a file")
        with real.open(encoding="utf-8-sig") as opened:
            return opened.read(MAX_CHARACTERS + 1)
    except UnicodeDecodeError:
        raise DefinitionError("it is not UTF-8. Save it in that encoding") from None
    except OSError as error:
        raise DefinitionError(f"it cannot be read: {error.strerror}") from None
