"""The catalog at one moment: a `Snapshot` for all callers, and the `View` that one has of it."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple
from weakref import WeakValueDictionary

from mcp_tools.catalog.admission import may_own
from mcp_tools.catalog.apps import Apps, may_have_app
from mcp_tools.catalog.mount import Mount, SourceView, State
from mcp_tools.common.text import shorten
from mcp_tools.config import Config, Role
from mcp_tools.errors import Code, ToolError
from mcp_tools.tool import Account, Caller, Tool


class _Visible(NamedTuple):
    tools: Collection[str]
    for_models: Collection[str]
    sources: Collection[str]


class Toolset:
    """The tools of some sources, and which of them each role may use.

    It is most of a snapshot's cost, so callers whose own servers list the same tools share one.
    """

    def __init__(self, config: Config, sources: Iterable[SourceView]) -> None:
        served = [source for source in sources if _is_served(source)]
        self._listings = [source.listing for source in served]
        self._app_listings = [s.listing for s in served if config.apps and may_have_app(s)]
        self.withheld = {pair for source in served for pair in _withheld(source)}
        self._visible: dict[str, _Visible] = {}

    @cached_property
    def tools(self) -> Mapping[str, Tool]:
        return {tool.name: tool for listing in self._listings for tool in listing.tools}

    @cached_property
    def by_any_name(self) -> Mapping[str, Tool]:
        """The tools by their names, and by their earlier ones."""
        former = {name: tool for tool in self.tools.values() for name in tool.former_names}
        return {**former, **self.tools} if former else self.tools

    @cached_property
    def apps(self) -> Apps:
        return Apps(self._app_listings, self.tools)

    @cached_property
    def id_origins(self) -> Collection[str]:
        """The tools whose results vouch for ids."""
        rules = (tool.ids_from for tool in self.tools.values())
        return {name for rule in rules for names in rule.values() for name in names}

    def visible_to(self, role_name: str, role: Role) -> _Visible:
        if role_name not in self._visible:
            tools = [
                tool
                for tool in self.tools.values()
                if role.permits(tool) and (role_name, tool.name) not in self.withheld
            ]
            self._visible[role_name] = _Visible(
                tools={tool.name for tool in tools},
                for_models={tool.name for tool in tools if not tool.is_helper},
                sources={tool.pack for tool in tools},
            )
        return self._visible[role_name]


@dataclass(frozen=True, eq=False, kw_only=True)
class View:
    """What one caller sees of the catalog at one moment.

    It never changes. A caller gets the same object until the catalog does, so it can key a cache.
    """

    config: Config
    generation: int
    """Counts the changes to the config, and to the files that it names."""
    role_name: str
    role: Role
    sources: Mapping[str, SourceView]
    """Every source, even those that the role hides. A personal one is the caller's own."""
    accounts: Mapping[str, Account]
    """The caller's accounts, by source."""
    toolset: Toolset

    @property
    def tools(self) -> Mapping[str, Tool]:
        """Every tool, even those that the role hides."""
        return self.toolset.tools

    @property
    def apps(self) -> Apps:
        return self.toolset.apps

    @property
    def visible(self) -> Collection[str]:
        """The names of the tools that the caller may use."""
        return self._visible.tools

    @property
    def for_models(self) -> Collection[str]:
        """The same without the helpers of apps' pages, and the skills that people start."""
        return self._visible.for_models

    @cached_property
    def visible_sources(self) -> Sequence[SourceView]:
        return [source for source in self.sources.values() if self.shows(source)]

    def tool(self, name: str) -> Tool | None:
        """The tool that has this name or once had it, even if the role hides it."""
        return self.toolset.by_any_name.get(name)

    def withholds(self, name: str) -> bool:
        """Whether this tool is hidden since it may replace one that the role could not use."""
        return (self.role_name, name) in self.toolset.withheld

    def present_name(self, name: str) -> str:
        """What the tool that had this name is called now. Any other name stays as it is."""
        tool = self.tool(name)
        return tool.name if tool else name

    def usable(self, names: Iterable[str]) -> list[str]:
        """The present names of those of these tools that the caller may use."""
        return [name for name in map(self.present_name, names) if name in self.visible]

    def owners(self, name: str) -> list[SourceView]:
        """The sources that may have a tool of this name."""
        return [source for source in self.sources.values() if may_own(source.prefix, name)]

    def shows(self, source: SourceView) -> bool:
        """Whether the caller may know of a source."""
        if not source.listing.tools and source.settings.is_personal:
            # Otherwise a narrow role would never learn to connect.
            return self.role.reaches_pack(source.name)
        if not source.listing.tools or not _is_served(source):
            return self.role.lets_in_pack(source.name)
        return source.name in self._visible.sources

    @property
    def _visible(self) -> _Visible:
        return self.toolset.visible_to(self.role_name, self.role)


class Snapshot:
    """The sources at one moment, from which the views of all roles are made."""

    def __init__(self, config: Config, sources: Mapping[str, SourceView], generation: int) -> None:
        self.config = config
        self.sources = sources
        self.generation = generation
        self.shared: Snapshot | None = None
        """In one caller's snapshot, that of everyone, from which it was made."""
        self.accounts: Mapping[str, Account] = {}
        """In one caller's snapshot, their accounts by source."""
        self.toolset = Toolset(config, sources.values())
        self._views: dict[str, View] = {}
        self._toolsets = WeakValueDictionary[Hashable, Toolset]()

    @property
    def tools(self) -> Mapping[str, Tool]:
        return self.toolset.tools

    def tool(self, name: str) -> Tool | None:
        return self.toolset.by_any_name.get(name)

    def with_own(self, mounts: Mapping[str, Mount], accounts: Mapping[str, Account]) -> "Snapshot":
        """One caller's snapshot, with their own mounts in place of those that stand in for them."""
        own = {name: mounts[name].view() for name in sorted(mounts)}
        seen = Snapshot(self.config, {**self.sources, **own}, self.generation)
        seen.shared, seen.accounts = self, accounts
        key = tuple(
            (s.name, _is_served(s), s.listing.fingerprint, _withheld(s)) for s in own.values()
        )
        seen.toolset = self._toolsets.setdefault(key, seen.toolset) if own else self.toolset
        return seen

    def view(self, caller: Caller) -> View:
        if caller.role not in self._views:
            self._views[caller.role] = View(
                config=self.config,
                generation=self.generation,
                role_name=caller.role,
                role=self.config.role_of(caller),
                sources=self.sources,
                accounts=self.accounts,
                toolset=self.toolset,
            )
        return self._views[caller.role]


def _is_served(source: SourceView) -> bool:
    return source.state is not State.NOT_CONFIGURED


def _withheld(source: SourceView) -> frozenset[tuple[str, str]]:
    """Each role and tool, by name, where the tool may replace one that the role could not use."""
    return frozenset((role, each.tool.name) for each in source.renames for role in each.hidden_from)


def denied(name: str, caller: Caller) -> ToolError:
    return ToolError(
        Code.PERMISSION_DENIED,
        f"The role {caller.role} may not use {shorten(name, 100)}.",
        next="Tell the user. Only whoever runs this server can allow it.",
    )


def only_for_pages(name: str) -> ToolError:
    return ToolError(
        Code.PERMISSION_DENIED,
        f"{name} is a helper of its server's interface, or a skill that only a person may start. "
        "A model may not call it.",
        next="Find another tool with search_tools.",
    )
