"""Finds the servers that a client must keep.

Behind the gateway a server's tools have other names, so whatever in the client's settings refers to
the server would no longer reach it.
"""

import json
import plistlib
import re
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from mcp_tools.clients.files import SettingsFile, mapping
from mcp_tools.clients.known import NAME, Client
from mcp_tools.clients.places import Place, editor_databases, places_of, registry_policies
from mcp_tools.clients.plan import Plan
from mcp_tools.clients.rules import Rule, Stake, by_mention, by_name, rules_in
from mcp_tools.config.file import is_gateway, parse_json, parse_toml
from mcp_tools.tool import Json

_SWITCH_KEYS = (
    "cursor/disabledMcpServers",
    "cursor/disabledGlobalMcpServers",
    "mcp.enablement",
    "chat/selectedTools",
)
_USER_SERVER = "mcp.config.usrlocal."
_LONGEST_NAME_IN_A_TOOL_ID = 13

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---", re.DOTALL)
_CODEX_OWN_NAMES = {"node_repl", "cua_repl", "computer-use"}
_OWN_PROGRAMS = {
    "claude-desktop": r"/Claude\.app/|/AnthropicClaude/|/Claude Extensions/",
    "claude-code": r"/Claude\.app/|/\.claude/plugins/",
    "codex": r"/(Codex|ChatGPT)\.app/|/OpenAI[./]Codex|/\.codex/(plugins|\.tmp|computer-use)/",
    "gemini": r"/\.gemini/extensions/",
    "cursor": r"/Cursor\.app/|/\.cursor/extensions/|/Cursor/User/globalStorage/",
    "vscode": r"/Visual Studio Code\.app/|/\.vscode/extensions/|/Code/User/globalStorage/",
}


@dataclass(frozen=True)
class Claim:
    """Why a client must keep a server."""

    reason: str
    stake: Stake


def find_claims(plan: Plan) -> dict[str, Claim]:
    """The strongest claim on each server, whether it is in the client or has been moved."""
    client, settings, servers = plan.client, plan.settings, _servers(plan)
    found = [
        (name, Claim("the client writes this entry itself, and looks for it by name", Stake.USE))
        for name, entry in servers.items()
        if _is_generated(client, name, entry)
    ]
    for rule, where in find_rules(plan):
        applies = "may apply" if rule.stake is Stake.UNKNOWN else "applies"
        claim = Claim(f"{rule.what} in {where} {applies} to it", rule.stake)
        found += [(name, claim) for name in rule.servers]
    forced = {name for name, moved in plan.record.moved.items() if moved.is_forced}
    claims: dict[str, Claim] = {}
    for name, claim in sorted(found, key=lambda pair: -pair[1].stake):
        if name in settings.servers or name not in forced:
            claims.setdefault(name, claim)
    return claims


def find_rules(plan: Plan) -> Iterator[tuple[Rule, str]]:
    """Every rule in the client's settings, with its place."""
    client, settings, servers = plan.client, plan.settings, _servers(plan)
    own = Place(settings.path, settings.path.parent)
    for where, part in _parts(settings):
        yield from ((rule, where) for rule in rules_in(part, own, servers))
    for place in places_of(client, settings.document):
        yield from ((rule, str(place.file)) for rule in _rules_of_file(place, servers))
    for text, key in registry_policies(client):
        try:
            yield from ((rule, key) for rule in rules_in(mapping(parse_json(text)), own, servers))
        except ValueError as error:
            yield _unreadable(error, servers), key
    for file in editor_databases(client):
        yield from ((rule, str(file)) for rule in _switches_in(file, servers))


def _servers(plan: Plan) -> Json:
    entries = plan.all_entries.items()
    return {name: mapping(entry) for name, entry in entries if not is_gateway(entry)}


def _is_generated(client: Client, name: str, entry: Json) -> bool:
    """Whether the client, or one of its extensions, wrote the entry and ships its program."""
    if client.name == "codex" and name in _CODEX_OWN_NAMES:
        return True
    arguments = entry.get("args")
    words = [entry.get("command"), *(arguments[:1] if isinstance(arguments, list) else ())]
    paths = " ".join(map(str, words)).replace("\\", "/")
    return re.search(_OWN_PROGRAMS[client.name], paths) is not None


def _parts(settings: SettingsFile) -> Iterator[tuple[str, Json]]:
    """The parts of a client's own file that may hold rules, each after its name."""
    yield str(settings.path), settings.document | {settings.section: None}
    for key, kind in (("projects", "project"), ("profiles", "profile")):
        for name, part in mapping(settings.document.get(key)).items():
            yield f"the {kind} {name} of {settings.path}", mapping(part)


def _rules_of_file(place: Place, servers: Json) -> Iterator[Rule]:
    try:
        data = place.file.read_bytes()
        text = data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
        documents = _documents(place, data, text)
    except PermissionError:
        return  # The client runs as the same user, and cannot read it either.
    except (OSError, ValueError, yaml.YAMLError) as error:
        yield _unreadable(error, servers)
        return
    for document in documents:
        yield from rules_in(mapping(document), place, servers)
    if place.file.suffix == ".md":
        # Clients also take front matter that is not quite YAML.
        yield Rule(by_mention(_front_matter(text), servers), "the front matter", Stake.USE)
        yield Rule(by_mention(text, servers, globs=False), "a tool's name", Stake.USE)


def _documents(place: Place, data: bytes, text: str) -> list[Any]:
    match place.file.suffix:
        case ".toml":
            return [parse_toml(text)]
        case ".plist":
            return [plistlib.loads(data)]
        case ".yaml":
            return [yaml.safe_load(text)]
        case ".md":
            return list(_fields(_front_matter(text)))
        case ".jsonc":  # VS Code's tool sets, by name.
            return list(mapping(parse_json(text)).values())
    document = parse_json(text)
    if place.file.name == "mcp-disabled.json":
        return [{"disabledMcpServers": document}]
    if place.file.name == "mcp-server-enablement.json":
        states = mapping(document).items()
        off = [name for name, state in states if mapping(state).get("enabled") is False]
        return [{"disabledMcpServers": off}]
    return [document]


def _front_matter(text: str) -> str:
    found = _FRONT_MATTER.match(text)
    return found[1] if found else ""


def _fields(front_matter: str) -> Iterator[Any]:
    """Each field by itself, so that a colon in a description does not hide the others."""
    for field in re.split(r"\n(?=\w)", front_matter):
        with suppress(yaml.YAMLError, ValueError):
            yield yaml.safe_load(field)


def _unreadable(error: Exception, servers: Json) -> Rule:
    cause = str(error).partition("\n")[0]
    return Rule(set(servers), f"a setting that cannot be read ({cause})", Stake.UNKNOWN)


def _switches_in(file: Path, servers: Json) -> list[Rule]:
    """A rule for each server or tool that a person turned off in VS Code's or Cursor's window."""
    try:
        with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as database:
            query = "SELECT value FROM ItemTable WHERE key IN (?, ?, ?, ?)"
            stored = [json.loads(value) for (value,) in database.execute(query, _SWITCH_KEYS)]
    except (sqlite3.Error, ValueError) as error:
        return [_unreadable(error, servers)]
    return [_rule_of_switch(identifier, servers) for identifier in _ids_that_are_off(stored)]


def _ids_that_are_off(stored: Any) -> Iterator[str]:
    """The ids that are off. Editors store lists of those, or pairs of an id and its state."""
    match stored:
        case [str(name), bool(is_on)]:
            if not is_on:
                yield name
        case str():
            yield stored
        case dict():
            for item in stored.values():
                yield from _ids_that_are_off(item)
        case list():
            for item in stored:
                yield from _ids_that_are_off(item)


def _rule_of_switch(identifier: str, servers: Collection[str]) -> Rule:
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
