"""What differs between two versions of an included file, and whether it only narrows access.

Only the changes that are listed here narrow, so a key that is added to the config later waits.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from mcp_tools.common.text import spelt
from mcp_tools.config.include import Included, Part, merged
from mcp_tools.config.limits import BUILT_IN_ROLES, Rate, Role
from mcp_tools.config.sources import SOURCE_SECTIONS
from mcp_tools.config.variables import caller_variables, named_files
from mcp_tools.sources.python import installed_packs
from mcp_tools.tool import Json, Risk

Key = tuple[str, ...]

_ORDERED = ("tools", *SOURCE_SECTIONS)
"""The later of two such tables wins, or loses a clash of names."""


class Change(NamedTuple):
    key: Key
    old: Any
    new: Any
    """None where the key is not set."""

    @property
    def name(self) -> str:
        return ".".join(p if re.fullmatch(r"[\w-]+", p, re.ASCII) else _shown(p) for p in self.key)

    def lines(self) -> Iterator[str]:
        """As in a diff. Variables are not filled in, and no character can hide another."""
        for sign, value in (("-", self.old), ("+", self.new)):
            if value is not None:
                yield f"{sign} {self.name} = {_shown(value)}"


def changes(old: Json, new: Json) -> list[Change]:
    before, after = dict(_values(old)), dict(_values(new))
    found = [Change(key, before.get(key), after.get(key)) for key in before | after]
    for section in _ORDERED:
        tables = old.get(section, {}), new.get(section, {})
        orders = ([name for name in one if name in other] for one, other in (tables, tables[::-1]))
        found.append(Change((f"order of {section}",), *orders))
    return [change for change in found if repr(change.old) != repr(change.new)]  # As 1 == True.


def only_narrows(old: Part, new: Part, before: Included, after: Included) -> bool:
    """Whether a file's new version allows nothing that the old one did not.

    A key that a later file overrides counts all the same, since that override may be removed.
    """
    earlier = merged(before.parts[: before.parts.index(old) + 1])
    whole = merged([*after.parts, after.own])
    gone = _removed_sources(earlier, whole)
    found = changes(old.document, new.document)
    return all(change.key[:2] in gone or _narrows(change, earlier, whole) for change in found)


def _removed_sources(earlier: Json, after: Json) -> set[Key]:
    """The removed sources that leave no table, uncover no pack and unguard no secret file."""
    return {
        (section, name)
        for section in SOURCE_SECTIONS
        for name, table in earlier.get(section, {}).items()
        if name not in after.get(section, {})
        and table.keys() & {"command", "url", "spec", "package"}
        and not _hides_a_pack(name)
        and not any(named_files(table))
    }


def _hides_a_pack(name: str) -> bool:
    return name in ("skills", "scripts") or name in installed_packs()


def _is_personal(server: str, document: Json) -> bool:
    """Whether each caller has their own. Read as written, since a variable may be unset here."""
    servers = document.get("servers")
    table = servers.get(server) if isinstance(servers, dict) else None
    if not isinstance(table, dict):  # The config's own file has not been validated yet.
        return False
    return bool(table.get("per_caller") or caller_variables([str(table)]))


def _narrows(change: Change, earlier: Json, whole: Json) -> bool:
    """Whether one change only narrows access.

    Args:
        earlier: The file's old version, merged over the files before it.
        whole: All the config's files, with the new version.
    """
    new = change.new
    if "${" in str(change):
        return False
    match change.key:
        case ("tools" | "packs", _, "enabled") | ("skills" | "scripts", "enabled"):
            return new is False
        case ("servers" | "apis", name, "enabled"):
            return new is False and not _hides_a_pack(name)
        case ("tools", _, "confirm"):
            return new is True
        case ("servers", name, "review_changes"):  # It is invalid on a personal server.
            return new is True and not (_is_personal(name, earlier) or _is_personal(name, whole))
        case ("tools", _, "concurrency" | "rate" as key):
            return _is_lower(key, change.old, new)  # A new one may override a lower one.
        case ("packs" | "servers" | "apis" as section, name, "concurrency" | "rate" as key):
            table = earlier.get(section, {}).get(name)  # A new table may turn a pack on.
            # A first rate narrows. A first concurrency lets a script's writes overlap.
            unset = new if key == "rate" else None
            return table is not None and _is_lower(key, table.get(key, unset), new)
        case ("roles", name, key) if name in BUILT_IN_ROLES or name in earlier.get("roles", {}):
            role = BUILT_IN_ROLES.get(name, Role()).model_dump(mode="json")
            role |= earlier.get("roles", {}).get(name, {})
            return _narrows_role(key, role.get(key), new)
    return False


def _narrows_role(key: str, old: Any, new: Any) -> bool:
    match key, old, new:
        case "deny", list(), list():
            return all(glob in new for glob in old)
        case "allow", list(), list():
            return "*" in old or all(glob in old for glob in new)
        case "max_risk", str(), str() if {old, new} <= set(Risk):
            return not Risk(new).exceeds(Risk(old))
        case "console" | "metrics" | "scripts", _, False:
            return True
    return key in ("concurrency", "rate") and _is_lower(key, old, new)


def _is_lower(key: str, old: Any, new: Any) -> bool:
    """Whether a `concurrency` or a `rate` is valid, and no higher than before.

    Validating the config does not show that, where the key is overridden or its source is off.
    """
    if key == "concurrency":
        return type(old) is int and type(new) is int and 0 < new <= old
    try:
        return not Rate.parse(str(new)).exceeds(Rate.parse(str(old)))
    except ValueError:
        return False


def _values(table: Json, at: Key = ()) -> Iterator[tuple[Key, Any]]:
    """Each value with its whole key. An empty table counts, since it can turn a pack on."""
    for name, value in table.items():
        if isinstance(value, dict) and value:
            yield from _values(value, (*at, name))
        else:
            yield (*at, name), value


def _shown(value: object) -> str:
    return spelt(json.dumps(value, ensure_ascii=False, default=str))
