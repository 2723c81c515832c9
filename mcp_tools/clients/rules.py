"""What one file of a client's settings says about its servers.

The clients borrow each other's formats, so one reader knows the keys of them all.
"""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from mcp_tools.clients.patterns import (
    GATEWAY_TOOL,
    by_matcher,
    by_mention,
    by_name,
    by_rule,
    matches,
)
from mcp_tools.clients.places import Place
from mcp_tools.tool import Json

_DECIDING_EVENTS = {"pretooluse", "permissionrequest", "beforemcpexecution"}
_TOOL_EVENTS = _DECIDING_EVENTS | {"posttooluse", "posttoolusefailure", "permissiondenied"}
_ROOT_VARIABLE = re.compile(r"\$\{?\w*(PROJECT_DIR|PLUGIN_ROOT)\}?")
_SCRIPT_BYTES = 2**20


class Stake(IntEnum):
    """What would be lost if the server moved."""

    UNKNOWN = 1
    USE = 2
    """Something allows or needs the server."""
    GUARD = 3
    """Something restricts or watches it."""


class Rule(NamedTuple):
    servers: set[str]
    what: str
    stake: Stake = Stake.GUARD


def rules_in(document: Json, place: Place, servers: Json) -> Iterator[Rule]:
    yield from _hooks(document, place, servers)
    if not place.only_hooks:
        yield from _permissions(document, servers)
        yield from _server_lists(document, place, servers)
        yield from _tool_lists(document, servers)


def mapping(value: Any) -> Json:
    """Other people's files may hold anything under a key."""
    return value if isinstance(value, dict) else {}


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _permissions(document: Json, servers: Json) -> Iterator[Rule]:
    permissions = mapping(document.get("permissions"))
    for kind, stake in (("deny", Stake.GUARD), ("ask", Stake.GUARD), ("allow", Stake.USE)):
        for rule in _items(permissions.get(kind)):
            yield Rule(by_rule(str(rule), servers), f"the {kind} rule {rule}", stake)
    for rule in map(str, _items(document.get("mcpAllowlist"))):
        yield Rule(by_rule(f"Mcp({rule})", servers), f"the allow rule {rule}", Stake.USE)
    for tool, is_eligible in mapping(document.get("chat.tools.eligibleForAutoApproval")).items():
        server, slash, _ = str(tool).rpartition("/")
        # A bare name could be any server's tool. VS Code's own are in camel case.
        if is_eligible is False and (slash or re.search("[_-]", tool)):
            yield Rule(by_name(server or "*", servers), f"the approval rule for {tool}")


def _server_lists(document: Json, place: Place, servers: Json) -> Iterator[Rule]:
    is_exclusive = place.file.name == "managed-mcp.json" or (
        place.file.name == "requirements.toml" and "mcp_servers" in document
    )
    has_allowlist = any(
        document.get(key) is not None for key in ("allowedMcpServers", "chat.mcp.allowedServers")
    )
    if is_exclusive or has_allowlist or document.get("chat.mcp.access") in ("none", "registry"):
        yield Rule(set(servers), "the list of permitted servers")
    for key in ("disabledMcpServers", "deniedMcpServers", "chat.mcp.deniedServers"):
        for denied in _items(document.get(key)):
            yield Rule({name for name in servers if _is_listed(name, servers[name], denied)}, key)
    for key in ("mcpServers", "mcp_servers", "servers"):
        for listed in _items(document.get(key)):
            names = set(listed) if isinstance(listed, dict) else {str(listed)}
            yield Rule(
                names & servers.keys(), key, Stake.GUARD if isinstance(listed, dict) else Stake.USE
            )


def _is_listed(name: str, entry: Json, listed: Any) -> bool:
    if not isinstance(listed, dict):
        return bool(by_name(str(listed), [name]))
    return (
        listed.get("serverName") == name
        or listed.get("serverCommand") == [entry.get("command"), *_items(entry.get("args"))]
        or ("url" in entry and fnmatchcase(str(entry["url"]), str(listed.get("serverUrl"))))
    )


def _tool_lists(document: Json, servers: Json) -> Iterator[Rule]:
    """The tools of a subagent, a skill, a command or a tool set."""
    for key in ("disallowedTools", "disallowed-tools", "tools", "allowedTools", "allowed-tools"):
        for tools in map(str, _items(document.get(key))):
            named = by_mention(tools, servers)
            for tool in map(str.strip, tools.split(",")):  # VS Code's are `server/tool`.
                named |= {name for name in servers if f"{tool}/".startswith(f"{name}/")}
            yield Rule(named, key, Stake.GUARD if key.startswith("dis") else Stake.USE)
    for needed in map(mapping, _items(mapping(document.get("dependencies")).get("tools"))):
        yield Rule(by_name(str(needed.get("value")), servers), "a dependency", Stake.USE)


def _hooks(document: Json, place: Place, servers: Json) -> Iterator[Rule]:
    for event, groups in mapping(document.get("hooks")).items():
        for group in map(mapping, _items(groups)):
            for hook in map(mapping, _items(group.get("hooks", group))):
                matcher = str(group.get("matcher") or "")
                named = _hooked(str(event).lower(), matcher, hook, place, servers)
                yield Rule(named, f"the {event} hook {hook.get('if') or matcher}".strip())


def _hooked(event: str, matcher: str, hook: Json, place: Place, servers: Json) -> set[str]:
    """The servers that a hook calls, or for which it would no longer do what it does."""
    called = {str(hook.get("server"))} & servers.keys()
    if event.startswith("elicitation") and not matches(matcher, "mcp-tools"):
        return called | {name for name in servers if matches(matcher, name)}
    if event == "beforemcpexecution":
        return set(servers)
    if event not in _TOOL_EVENTS:
        return called
    if condition := hook.get("if"):
        return called | by_rule(str(condition), servers) | by_mention(str(condition), servers)
    if not matches(matcher, GATEWAY_TOOL):
        return called | by_matcher(matcher, servers)
    # It still runs for every call, but sees the gateway's tools. That misleads a hook that is there
    # to judge MCP calls, and one whose script looks for a server.
    only_watches = event not in _DECIDING_EVENTS and matches(matcher, "mcp__any__tool")
    judged = set() if only_watches else by_matcher(matcher, servers)
    return called | judged | by_mention(_text_of(hook, place), servers)


def _text_of(hook: Json, place: Place) -> str:
    """A hook's command or prompt, and the scripts that the command names."""
    texts = [str(value) for value in hook.values()]
    words = list(map(str, _items(hook.get("args"))))
    for key in ("command", "bash", "powershell"):
        with suppress(ValueError):
            words += shlex.split(str(hook.get(key, "")).replace("\\", "/"))
    for word in words:
        path = re.sub(r"^\$\{?HOME\}?", "~", _ROOT_VARIABLE.sub(".", word))
        with suppress(OSError, RuntimeError, ValueError):
            script = place.root / Path(path).expanduser()
            if script.is_file() and script.stat().st_size <= _SCRIPT_BYTES:
                texts.append(script.read_text(encoding="utf-8", errors="replace"))
    return "\n".join(texts)
