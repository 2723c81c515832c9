"""The source `scripts`: the scripts that everyone has, and on a team server each caller's own."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import anyio.to_thread
from mcp.types import CallToolResult

from mcp_tools.call import Call
from mcp_tools.catalog import Catalog
from mcp_tools.config import Config, Stamps
from mcp_tools.config.home import Home
from mcp_tools.config.sources import ScriptsConfig
from mcp_tools.errors import StoreError, transient_error
from mcp_tools.scripts.saved.shelves import (
    EVERYONE,
    SAVED_FOLDER,
    FolderShelf,
    Index,
    Shelf,
    StoreShelf,
)
from mcp_tools.scripts.saved.tools import TOOLS, Edit
from mcp_tools.sources import Host, Listing, Recipe, Source
from mcp_tools.sources.scripts.definition import DefinitionError, script_tool
from mcp_tools.sources.scripts.folders import ScriptFolders, look, with_scripts
from mcp_tools.tool import SCRIPTS_PACK, Caller, Tool

SUMMARY = "Saved scripts, each of which does a whole job in one call."


def with_saved_scripts(
    recipes: Mapping[str, Recipe], config: Config, home: Home, catalog: Catalog
) -> dict[str, Recipe]:
    """The recipes, and that of `scripts` unless it is off or would take another source's prefix."""
    folders = config.script_folders(home)
    if not folders or any(f"{name}__".startswith(f"{SCRIPTS_PACK}__") for name in recipes):
        return dict(recipes)
    settings = config.scripts or ScriptsConfig()
    make = partial(SavedScripts, folders, settings, catalog)
    return {**recipes, SCRIPTS_PACK: Recipe(make, settings, variant=folders)}


class _StoredScripts:
    """One owner's scripts in the store, as they were last read."""

    def __init__(self, shelf: StoreShelf) -> None:
        self._shelf = shelf
        self._index: Index = {}
        self._read: dict[str, Tool | str] = {}
        """By id, each one's tool, or why it is skipped."""

    async def has_changed(self) -> bool:
        return await self._shelf.index() != self._index

    async def list(self) -> Listing:
        """The scripts, or the last list if the store fails. Each call checks it again first."""
        with suppress(StoreError):
            await self._read_again()
        found = {name: self._read[id] for name, id in self._index.items()}
        return Listing(
            [tool for tool in found.values() if isinstance(tool, Tool)],
            skipped={name: cause for name, cause in found.items() if isinstance(cause, str)},
        )

    async def _read_again(self) -> None:
        index, read = await self._shelf.index(), {}
        for name, id in index.items():
            if id in self._read:
                read[id] = self._read[id]
            elif text := await self._shelf.text(id):
                read[id] = await anyio.to_thread.run_sync(_tool_or_cause, name, text)
        self._index = {name: id for name, id in index.items() if id in read}
        self._read = read


def _tool_or_cause(name: str, text: str) -> Tool | str:
    try:
        return script_tool(name, text, is_from_model=True)
    except DefinitionError as error:
        return str(error)


class SavedScripts:
    """The tools that save, the scripts in the folders, and those that an operator has shared.

    What a model saved on this machine is its user's own, so a team server does not serve it.
    """

    def __init__(
        self, folders: Sequence[Path], settings: ScriptsConfig, catalog: Catalog, host: Host
    ) -> None:
        self.listing = Listing()
        self._catalog = catalog
        self._host = host
        self._saved_folder = folders[0] / SAVED_FOLDER
        self._saved_stamps: Stamps = {}
        self._shared = _StoredScripts(StoreShelf(host.store, EVERYONE))
        self._folders = ScriptFolders(
            folders if host.is_shared else [*folders, self._saved_folder],
            host,
            from_model=self._saved_folder,
            may_be_unrelated=settings.paths is None,
        )

    async def list(self) -> Listing:
        self._saved_stamps = await self._look()
        listing = with_scripts(Listing(TOOLS, SUMMARY), await self._folders.list())
        self.listing = with_scripts(listing, await self._shared.list())
        return self.listing

    async def call(self, call: Call) -> CallToolResult:
        if call.tool.script:
            return await self._host.run_saved(call)
        shelf: Shelf = FolderShelf(self._saved_folder)
        if self._host.is_shared:
            shelf = StoreShelf(self._host.store, call.caller.id)
        try:
            return await Edit(call, shelf, self._catalog).run()
        except StoreError as error:
            raise transient_error(str(error), "unknown" if call.sent else "no") from None

    async def has_changed(self) -> bool:
        return await self._look() != self._saved_stamps or await self._shared.has_changed()

    async def has_own(self, caller: Caller) -> bool:
        return self._host.is_shared and bool(await StoreShelf(self._host.store, caller.id).index())

    def for_owner(self, host: Host) -> Source:
        assert host.account is not None
        return _OwnScripts(self, _StoredScripts(StoreShelf(host.store, host.account.caller)))

    async def _look(self) -> Stamps:
        if self._host.is_shared:
            return {}
        return await anyio.to_thread.run_sync(look, [self._saved_folder])


class _OwnScripts:
    """What one caller has: everyone's scripts, and their own.

    Their own comes first, so that one which is shared later does not change what their name runs.
    """

    def __init__(self, common: SavedScripts, own: _StoredScripts) -> None:
        self.call = common.call
        self.has_own = common.has_own
        self.for_owner = common.for_owner
        self._common = common
        self._own = own
        self._common_listing: Listing | None = None

    async def list(self) -> Listing:
        common = self._common_listing = self._common.listing
        own = await self._own.list()
        tools = {tool.name: tool for tool in (*common.tools, *own.tools)}
        return replace(common, tools=[*tools.values()], skipped={**common.skipped, **own.skipped})

    async def has_changed(self) -> bool:
        return self._common.listing is not self._common_listing or await self._own.has_changed()
