"""A `ToolPack` as a source, with its skills and scripts."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Protocol

import anyio.to_thread
from mcp.types import CallToolResult

from mcp_tools.call import Call
from mcp_tools.config import Config, PackConfig
from mcp_tools.config.examples import read_examples
from mcp_tools.errors import ConfigError, ToolError
from mcp_tools.pack.context import Link, Reserved
from mcp_tools.pack.loaded import Description, Setup
from mcp_tools.pack.loading import installed_pack_folders
from mcp_tools.pack.roots import Places
from mcp_tools.sources.python.link import GatewayLink
from mcp_tools.sources.reserved import PACK_FOLDERS, PACK_SCRIPTS, PACK_SKILLS, reserved_paths
from mcp_tools.sources.scripts.folders import ScriptFolders, scan, with_scripts
from mcp_tools.sources.skills.library import SkillLibrary, skills_in
from mcp_tools.sources.skills.tool import with_skills
from mcp_tools.sources.source import Host, Listing
from mcp_tools.tool import Json, Tool

_MISPLACED = (
    "they must be in a folder named {} beside the pack's module, where no tool can change them"
)


class Functions(Protocol):
    """A pack's code, in this process or in its own."""

    credentials: dict[str, str]

    async def open(self, setup: Setup) -> Description: ...

    async def run(self, name: str, arguments: Json, link: Link) -> CallToolResult: ...

    def preview(self) -> Sequence[Tool]: ...


class PythonSource:
    """A pack's tools, skills and scripts, wherever its functions run.

    `given_folders` hold the skills and scripts of the packs that a program gave the gateway.
    """

    def __init__(
        self,
        name: str,
        functions: Functions,
        table: PackConfig,
        given_folders: Sequence[Path],
        host: Host,
    ) -> None:
        self._name = name
        self._functions = functions
        self._table = table
        self._given_folders = given_folders
        self._host = host
        self._reserved: tuple[Config, Reserved] | None = None
        self._with_context: frozenset[str] = frozenset()
        self._skills: SkillLibrary | None = None
        self._scripts: ScriptFolders | None = None

    async def list(self) -> Listing:
        config = self._host.config
        may_reach_host = not self._host.is_shared or self._name in config.packs
        setup = Setup(self._name, self._table.settings, config.file, may_reach_host)
        return await self._listing(await self._functions.open(setup))

    async def call(self, call: Call) -> CallToolResult:
        if call.tool.script:
            return await self._host.run_saved(call)
        if self._skills and call.tool.skill:
            return await self._skills.call(call)
        name, link = call.tool.own_name, GatewayLink(call, self._host.run, self._reserved_now)
        try:
            async with link.allowing_calls() if name in self._with_context else nullcontext():
                return await self._functions.run(name, call.arguments, link)
        except ToolError as error:
            if "unknown" in link.writes.values():
                error.executed = "unknown"
            elif link.writes and error.executed == "no":
                error.executed = "yes"
            raise

    def preview(self) -> Sequence[Tool]:
        return self._functions.preview()

    def credentials(self) -> Mapping[str, str]:
        return self._functions.credentials

    async def _listing(self, description: Description) -> Listing:
        self._with_context = description.with_context
        listing = await anyio.to_thread.run_sync(self._read_files, description)
        if self._scripts:
            listing = with_scripts(listing, await self._scripts.list())
        if self._skills:
            listing = with_skills(listing, await self._skills.list())
        return listing

    def _read_files(self, pack: Description) -> Listing:
        """The pack's own tools, with its examples. Its skills and scripts are opened."""
        skipped = {}
        if pack.skills and Places(self._reserved_now().read_only).hold(pack.skills):
            self._skills = self._skills or SkillLibrary([pack.skills], self._host)
        elif pack.skills:
            skipped["(its skills)"] = _MISPLACED.format(PACK_SKILLS)
        if pack.scripts and Places(self._reserved_now().read_only).hold(pack.scripts):
            self._scripts = self._scripts or ScriptFolders([pack.scripts], self._host)
        elif pack.scripts:
            skipped["(its scripts)"] = _MISPLACED.format(PACK_SCRIPTS)
        return _functions_of(pack, skipped)

    def _reserved_now(self) -> Reserved:
        """The reserved paths of the present config, which may name new secret files."""
        config = self._host.config
        if self._reserved is None or self._reserved[0] is not config:
            installed = (top / name for top in installed_pack_folders() for name in PACK_FOLDERS)
            folders = [*installed, *self._given_folders]
            self._reserved = config, reserved_paths(config, self._host.home, folders)
        return self._reserved[1]


def listing_of(pack: Description) -> Listing:
    """All that a pack serves, read once and with no gateway."""
    listing = _functions_of(pack, {})
    if pack.scripts:
        found = scan([pack.scripts])
        faults = {name: str(fault) for name, fault in found.faults.items()}
        listing = with_scripts(listing, Listing([*found.tools.values()], skipped=faults))
    return with_skills(listing, skills_in(pack.skills)) if pack.skills else listing


def _functions_of(pack: Description, skipped: dict[str, str]) -> Listing:
    skipped, examples = pack.skipped | skipped, {}
    try:
        if pack.examples:
            examples = read_examples(pack.examples).examples
    except ConfigError as error:
        skipped["(its examples)"] = str(error).rstrip(".")
    return Listing(pack.tools, pack.summary, skipped=skipped, examples=examples)
