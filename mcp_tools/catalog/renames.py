"""Keeping a guard when a source renames the tool that it names.

Unless a tool declares its earlier names, nothing says which one replaces one that has gone. So when
a guarded tool goes, every tool that has come since needs confirmation, unless the config already
covers it. It is also hidden from each role that the guard kept out, since callers confirm their own
calls.

The history goes by the source's name alone, since a new version has another command or file.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from mcp_tools.catalog.admission import names_in, tool_names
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


class _Guarded(NamedTuple):
    """A tool that has gone, and that the config restricts."""

    name: str
    seen: _Seen
    guards: Mapping[str, set[str]]


class Rename(NamedTuple):
    """A tool that may replace a guarded one."""

    tool: Tool
    gone: str
    needs_confirmation: bool
    hidden_from: frozenset[str]
    """The names of roles."""

    def __str__(self) -> str:
        text = f"{self.tool.name} may replace {self.gone}, which a rule guards and which has gone."
        if self.hidden_from:
            text += f" It is hidden from these roles: {', '.join(sorted(self.hidden_from))}."
        if self.needs_confirmation:
            text += " Each call of it needs confirmation."
        return text

    @property
    def advice(self) -> str:
        return (
            "If the rule has the old name in full, give it the new one or remove it. To exempt "
            f"{self.tool.name} alone, set confirm = false in its [tools] table."
        )


@dataclass(frozen=True)
class History:
    """What a listing lacks of its source's earlier tools, and what came after them."""

    gone: Mapping[str, _Seen] = field(default_factory=dict)
    editions: Mapping[str, int] = field(default_factory=dict)
    """For each tool that came after one of those, the edition that brought it."""

    def renames(self, tools: Sequence[Tool], prefix: str, config: Config) -> list[Rename]:
        """Which of these tools, under their catalog names, escape the guard of one that went."""
        candidates = [tool for tool in tools if tool.own_name in self.editions]
        if not candidates:
            return []
        guarded = []
        for own, name in tool_names(prefix, self.gone).items():
            seen = self.gone[own]
            if guards := _guards(config, (name, f"{candidates[0].pack}__{own}"), Risk(seen.risk)):
                guarded.append(_Guarded(name, seen, guards))
        found = []
        for tool in candidates:
            earlier = [gone for gone in guarded if gone.seen.last < self.editions[tool.own_name]]
            if earlier and (rename := _rename(tool, earlier, config)):
                found.append(rename)
        return found


def _rename(tool: Tool, earlier: Sequence[_Guarded], config: Config) -> Rename | None:
    """What must restrict a tool that came after these had gone. None if nothing must."""
    # Only a rule with the tool's full name shows that an operator has seen the tool.
    settled: Json = {}
    for pattern, values in config.tool_rules:
        if pattern in tool.spellings:
            settled |= values
    if settled.get("confirm") is False:
        return None
    roles = {
        name
        for name, role in config.all_roles.items()
        if role.permits(tool) and set(role.allow).isdisjoint(tool.spellings)
    }
    own_guards = _guards(config, tool.spellings, Risk.READ)
    may_need_confirmation = not tool.confirm and "confirm" not in config.rules_for(tool)

    hiding, unconfirmed = [], []
    hidden_from: set[str] = set()
    for gone in earlier:
        for label, kept_out in gone.guards.items():
            if label not in settled and kept_out & roles:
                hidden_from |= kept_out & roles
                hiding.append(gone.name)
        escaped = gone.guards.keys() - own_guards.keys()
        if tool.risk is Risk.READ and gone.seen.risk != Risk.READ:
            escaped -= _AGAINST_EFFECTS
        if escaped and may_need_confirmation:
            unconfirmed.append(gone.name)
    causes = hiding or unconfirmed
    return Rename(tool, causes[0], bool(unconfirmed), frozenset(hidden_from)) if causes else None


def confirming(listing: Listing, renames: Sequence[Rename]) -> Listing:
    """The listing, with confirmation required of the tools that may be renamed ones."""
    suspects = {rename.tool for rename in renames if rename.needs_confirmation}
    tools = [replace(tool, confirm=True) if tool in suspects else tool for tool in listing.tools]
    return replace(listing, tools=tools)


def may_lack_a_guarded_tool(listing: Listing, pack: str, prefix: str, config: Config) -> bool:
    """Whether a guard could have matched a tool that this source no longer lists.

    This is all that can be told without the history.
    """
    names = names_in(listing, prefix)
    listed = {*names.values(), *(f"{pack}__{own}" for own in names)}
    # A role that is denied every name of the source is denied a new one too.
    patterns = {glob for role in config.roles.values() for glob in role.deny}
    patterns -= {"*", f"{prefix}*", f"{pack}__*"}
    patterns |= {glob for glob, rule in config.tool_rules if _restricts(rule)}
    others = Globs(patterns - listed)
    return others.may_match(prefix) or others.may_match(f"{pack}__")


def _restricts(rule: Json) -> bool:
    is_riskier = rule.get("risk", Risk.READ) is not Risk.READ
    return is_riskier or not rule.get("enabled", True) or any(map(rule.get, _AGAINST_EFFECTS))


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
    key = f"rename:{digest(tool.name, rename.gone, *sorted(rename.hidden_from))}"
    if not await store.get(key):
        text = f"{rename}\n{rename.advice}"
        change = "hidden" if rename.hidden_from else "needs confirmation"
        entry = change_entry(tool.pack, tool.own_name, change, text)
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


def _guards(config: Config, spellings: Sequence[str], own_risk: Risk) -> dict[str, set[str]]:
    """Each way in which the config restricts the tool of this name, and the roles it keeps out.

    A setting of a `[tools]` table goes by its key.
    """
    rules, roles = config.overrides(*spellings), config.all_roles
    guards: dict[str, set[str]] = {key: set() for key in _AGAINST_EFFECTS if rules.get(key)}
    if not rules.get("enabled", True):
        guards["enabled"] = set(roles)
    risk = rules.get("risk", own_risk)
    if risk.exceeds(own_risk):
        guards["risk"] = {name for name, role in roles.items() if risk.exceeds(role.max_risk)}
    for name, role in config.roles.items():
        if Globs(role.deny).matching(*spellings):
            guards[f"denied to {name}"] = {name}
    return guards
