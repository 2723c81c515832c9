"""Keeping a guard when a source renames the tool that it names.

Unless a tool declares its earlier names, nothing says which one replaces one that has gone. So when
a guarded tool goes, every tool that has come since needs confirmation, unless the config already
covers it.

The history goes by the source's name alone, since a new version has another command or file.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from mcp_tools.catalog.admission import tool_names
from mcp_tools.common.text import digest
from mcp_tools.config import Config
from mcp_tools.config.limits import Globs
from mcp_tools.sources import Listing
from mcp_tools.sources.upstream.definitions import CHANGES, change_entry
from mcp_tools.state import Store
from mcp_tools.tool import Json, Risk, Tool

_MAX_GONE = 5_000
_AGAINST_EFFECTS = {"confirm", "ids_from"}
"""On a write, these guard what it does, so a read does not need them. The others hide a tool."""


class _Seen(NamedTuple):
    """One tool in the history. A source gets a new edition whenever it lists a new name."""

    first: int
    """The edition that brought it."""
    last: int
    """The latest edition of any tool that it was listed with."""
    risk: str


class Rename(NamedTuple):
    """A tool that may replace a guarded one."""

    tool: Tool
    gone: str

    def __str__(self) -> str:
        return (
            f"{self.tool.name} may replace {self.gone}, which a rule guards and which has gone. "
            "Each call of it needs confirmation."
        )

    @property
    def advice(self) -> str:
        return (
            f"Give the rule the new name, or remove it. To exempt {self.tool.name} alone, set "
            "confirm = false in its [tools] table."
        )


@dataclass(frozen=True)
class History:
    """What a listing lacks of its source's earlier tools, and what came after them."""

    gone: Mapping[str, _Seen] = field(default_factory=dict)
    editions: Mapping[str, int] = field(default_factory=dict)
    """For each tool that came after one of those, the edition that brought it."""

    def renames(self, tools: Sequence[Tool], prefix: str, config: Config) -> list[Rename]:
        """Which of these tools, under their catalog names, escape the guard of one that went."""
        candidates = [
            tool
            for tool in tools
            if tool.own_name in self.editions
            if not tool.confirm and "confirm" not in config.rules_for(tool)
        ]
        if not candidates:
            return []
        found: dict[Tool, str] = {}
        for own, name in tool_names(prefix, self.gone).items():
            seen = self.gone[own]
            guards = _guards(config, (name, f"{candidates[0].pack}__{own}"), Risk(seen.risk))
            for tool in candidates if guards else ():
                if self.editions[tool.own_name] <= seen.last:
                    continue
                escaped = guards - _guards(config, tool.spellings, Risk.READ)
                if tool.risk is Risk.READ and seen.risk != Risk.READ:
                    escaped -= _AGAINST_EFFECTS
                if escaped:
                    found.setdefault(tool, name)
        return [Rename(tool, gone) for tool, gone in found.items()]


def confirming(listing: Listing, renames: Sequence[Rename]) -> Listing:
    """The listing, with confirmation required of the tools that may be renamed ones."""
    suspects = {rename.tool for rename in renames}
    tools = [replace(tool, confirm=True) if tool in suspects else tool for tool in listing.tools]
    return replace(listing, tools=tools)


async def record_listing(store: Store, source: str, listing: Listing) -> History:
    """Add a listing to its source's history. Raises `StoreError`."""
    risks = dict.fromkeys(listing.skipped, Risk.READ.value)
    risks |= {tool.name: tool.risk.value for tool in listing.tools}
    former = {name: tool.risk.value for tool in listing.tools for name in tool.formerly}
    if not risks:
        return History()
    key = f"tool-history:{source}"
    record = await store.get(key)
    if _with_listing(record, risks, former) != record:  # Mostly the same, which takes no lock.
        record = await store.update(key, lambda old: _with_listing(old, risks, former))

    known = {name: _Seen(*entry) for name, entry in record.items()}
    newest = max(known[name].first for name in risks)
    gone = {name: seen for name, seen in known.items() if seen.last < newest and name not in former}
    since = min((seen.last for seen in gone.values()), default=newest)
    return History(gone, {name: known[name].first for name in risks if known[name].first > since})


async def report(store: Store, rename: Rename) -> None:
    """Add it to what `mcp-tools changes` shows, once. Raises `StoreError`."""
    tool = rename.tool
    key = f"rename:{digest(tool.name, rename.gone)}"
    if not await store.get(key):
        text = f"{rename}\n{rename.advice}"
        entry = change_entry(tool.pack, tool.own_name, "needs confirmation", text)
        await store.append(CHANGES, [entry])
        await store.update(key, lambda _: True)


def _with_listing(record: Json | None, risks: Mapping[str, str], former: Mapping[str, str]) -> Json:
    """The history with a listing added. Editions only grow, so replicas may differ in version.

    A `former` name is recorded as gone, for the day when its tool no longer declares it.
    """
    known = {name: _Seen(0, 0, risk) for name, risk in former.items()}
    known |= {name: _Seen(*entry) for name, entry in (record or {}).items()}
    edition = 1 + max((seen.first for seen in known.values()), default=0)
    for name in risks.keys() - known.keys():
        known[name] = _Seen(edition, edition, risks[name])
    newest = max(known[name].first for name in risks)
    for name in risks:
        known[name] = known[name]._replace(last=max(known[name].last, newest))
    gone = sorted(known.keys() - risks.keys(), key=lambda name: known[name].last)
    for name in gone[:-_MAX_GONE]:
        del known[name]
    return {name: list(seen) for name, seen in known.items()}


def _guards(config: Config, spellings: Sequence[str], own_risk: Risk) -> set[str]:
    """A label for each way in which the config restricts the tool of this name."""
    rules = config.overrides(*spellings)
    applies = {
        "confirm": rules.get("confirm"),
        "disabled": not rules.get("enabled", True),
        "ids_from": rules.get("ids_from"),
        "risk": rules.get("risk", own_risk).exceeds(own_risk),
    }
    for name, role in config.roles.items():
        applies[f"denied to {name}"] = Globs(role.deny).matching(*spellings)
    return {label for label, does_apply in applies.items() if does_apply}
