"""The catalog at one moment: its config, its sources, their tools, and who may use which."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from mcp_tools.catalog.apps import Apps
from mcp_tools.catalog.mount import Mount, State
from mcp_tools.common.text import shorten
from mcp_tools.config import Config
from mcp_tools.errors import Code, ToolError
from mcp_tools.tool import Caller, Tool


class _Visible(NamedTuple):
    tools: Collection[str]
    for_models: Collection[str]
    packs: Collection[str]


class Snapshot:
    """It never changes. The catalog publishes a new one, and calls under way keep theirs."""

    def __init__(self, config: Config, mounts: Mapping[str, Mount], generation: int) -> None:
        self.config = config
        self.mounts = mounts
        self.generation = generation
        """Counts the changes to the config, and to the files that it names."""
        served = (mount for mount in mounts.values() if mount.state is not State.NOT_CONFIGURED)
        self._listings = {mount: mount.listing for mount in served}
        self._visible: dict[str, _Visible] = {}
        self._packs: dict[str, list[Mount]] = {}

    @cached_property
    def tools(self) -> Mapping[str, Tool]:
        return {tool.name: tool for listing in self._listings.values() for tool in listing.tools}

    @cached_property
    def apps(self) -> Apps:
        return Apps(self._listings if self.config.apps else {}, self.tools)

    @cached_property
    def id_origins(self) -> Collection[str]:
        """The tools whose results vouch for ids."""
        rules = (tool.ids_from for tool in self.tools.values())
        return {name for rule in rules for names in rule.values() for name in names}

    def visible(self, caller: Caller) -> Collection[str]:
        """The names of the tools that the caller may use."""
        return self._visible_to(caller).tools

    def for_models(self, caller: Caller) -> Collection[str]:
        """The same without the helpers of apps' pages."""
        return self._visible_to(caller).for_models

    def visible_packs(self, caller: Caller) -> Sequence[Mount]:
        if caller.role not in self._packs:
            self._packs[caller.role] = [m for m in self.mounts.values() if self.shows(m, caller)]
        return self._packs[caller.role]

    def shows(self, mount: Mount, caller: Caller) -> bool:
        if not mount.listing.tools or mount.state is State.NOT_CONFIGURED:
            return self.config.role_of(caller).lets_in_pack(mount.name)
        return mount.name in self._visible_to(caller).packs

    def _visible_to(self, caller: Caller) -> _Visible:
        if caller.role not in self._visible:
            tools = list(filter(self.config.role_of(caller).permits, self.tools.values()))
            self._visible[caller.role] = _Visible(
                tools={tool.name for tool in tools},
                for_models={tool.name for tool in tools if not tool.is_helper},
                packs={tool.pack for tool in tools},
            )
        return self._visible[caller.role]


def denied(name: str, caller: Caller) -> ToolError:
    return ToolError(
        Code.PERMISSION_DENIED,
        f"The role {caller.role} may not use {shorten(name, 100)}.",
        next="Tell the user. Only whoever runs this server can allow it.",
    )


def only_for_pages(name: str) -> ToolError:
    return ToolError(
        Code.PERMISSION_DENIED,
        f"{name} is a helper of its server's interface, and only that may call it.",
        next="Find another tool with search_tools.",
    )
