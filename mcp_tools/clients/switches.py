"""What a person has turned off in the window of VS Code or Cursor, which keep that in SQLite."""

import json
import re
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from mcp_tools.clients.entry import NAME
from mcp_tools.clients.patterns import by_name
from mcp_tools.clients.rules import Rule, Stake

_KEYS = (
    "cursor/disabledMcpServers",
    "cursor/disabledGlobalMcpServers",
    "mcp.enablement",
    "chat/selectedTools",
)
_USER_SERVER = "mcp.config.usrlocal."
_LONGEST_NAME_IN_A_TOOL_ID = 13


def state_files(folder: Path) -> list[Path]:
    patterns = ("globalStorage/state.vscdb", "workspaceStorage/*/state.vscdb")
    return [file for pattern in patterns for file in sorted(folder.glob(pattern))]


def switches_in(file: Path, servers: Collection[str]) -> list[Rule]:
    """A rule for each server and each tool that is turned off."""
    with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as database:
        query = "SELECT value FROM ItemTable WHERE key IN (?, ?, ?, ?)"
        stored = [json.loads(value) for (value,) in database.execute(query, _KEYS)]
    return [_rule(identifier, servers) for identifier in _ids_that_are_off(stored)]


def _ids_that_are_off(stored: Any) -> Iterator[str]:
    """The editors store either lists of what is off, or pairs of an id and whether it is on."""
    match stored:
        case [str(name), bool(is_on)]:
            yield from () if is_on else [name]
        case str():
            yield stored
        case list() | dict():
            for item in stored.values() if isinstance(stored, dict) else stored:
                yield from _ids_that_are_off(item)


def _rule(identifier: str, servers: Collection[str]) -> Rule:
    what = f"the switch for {identifier}"
    if identifier.startswith((_USER_SERVER, "user-")):
        return Rule(by_name(identifier.removeprefix(_USER_SERVER), servers), what)
    owners = {name for name in servers if identifier.startswith(_tool_start(name))}
    if owners or not identifier.startswith("mcp_") or identifier.startswith(_tool_start(NAME)):
        return Rule(owners, what)
    # A tool's id may start with the title that its server announces, so it could be anyone's.
    return Rule(set(servers), what, Stake.UNKNOWN)


def _tool_start(server: str) -> str:
    return "mcp_" + re.sub(r"[^a-z0-9_.-]+", "_", server.lower())[:_LONGEST_NAME_IN_A_TOOL_ID]
