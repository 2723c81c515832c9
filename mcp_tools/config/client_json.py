"""A client's own JSON, read as a config."""

import glob
import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from mcp_tools.config.variables import literal
from mcp_tools.schemas.walk import TOO_DEEP
from mcp_tools.tool import Json

TRANSPORTS = {"sse": "sse", "http": "http", "streamable-http": "http", "streamableHttp": "http"}

_SHARED_KEYS = ("command", "args", "env", "cwd", "url", "headers")
_SERVE = re.compile(r"""(?<![\w.@-])mcp[-_]tools(\.exe)?["']?\s+serve(?![\w-])""")
# A string or comment that is never closed matches too, or it would be tried again at each step.
_STRING = r'("[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"?)'
_COMMENT = re.compile(_STRING + r"|//[^\r\n]*|/\*[\s\S]*?\*/|\A\ufeff|(/\*[\s\S]*)")
_TRAILING_COMMA = re.compile(_STRING + r"|,(?=\s*[\]}])")


@lru_cache(maxsize=1)  # One edit reads a text several times, and Claude Code's runs to megabytes.
def without_comments(text: str) -> str:
    """Every other character keeps its line and its offset."""
    return _COMMENT.sub(_blank, text)


@lru_cache(maxsize=1)
def plain_json(text: str) -> str:
    """JSON as editors allow it, made fit for the standard parser, with offsets kept."""
    return _TRAILING_COMMA.sub(_blank, without_comments(text))


def _blank(match: re.Match[str]) -> str:
    return match[0] if match.lastindex else re.sub(r"[^\r\n]", " ", match[0])


def parse_json(text: str) -> Any:
    plain = plain_json(text)
    try:
        return json.loads(plain) if plain.strip() else {}
    except RecursionError:
        raise ValueError(TOO_DEEP) from None


def is_gateway(entry: Any) -> bool:
    """Whether a client's entry starts this program, under whatever name."""
    if not isinstance(entry, dict) or not isinstance(arguments := entry.get("args"), list):
        return False
    return bool(_SERVE.search(" ".join(map(str, (entry.get("command"), *arguments)))))


def as_text(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, bool | int | float) else value


def fills_in_itself(entry: Json, text: Any) -> bool:
    """Whether `text` is left to the server: mcp-remote reads `${X}` in a flag from its own env."""
    names = re.findall(r"\$\{([^{}]+)\}", str(text))
    env = entry.get("env") or {}
    if not names or not isinstance(text, str):
        return False
    return all(name in env and f"${{{name}" not in str(env[name]) for name in names)


def from_client_json(document: Any) -> Json:
    """The servers that the client would start. Its other settings are not ours to judge."""
    servers = None
    if isinstance(document, dict):
        servers = document.get("mcpServers", document.get("servers"))
    if not isinstance(servers, dict):
        raise ValueError('found no "mcpServers" or "servers" object')
    others = {name: entry for name, entry in servers.items() if not is_gateway(entry)}
    tools = dict(pair for name, entry in others.items() for pair in _tool_switches(name, entry))
    return {"servers": {name: _server(entry) for name, entry in others.items()}, "tools": tools}


def _tool_switches(server: str, entry: Any) -> Iterator[tuple[str, Json]]:
    """A tool that the file turns off stays off. A later pair wins."""
    for key, is_on in (("includeTools", True), ("excludeTools", False), ("disabledTools", False)):
        if isinstance(entry, dict) and isinstance(tools := entry.get(key), list):
            if is_on:
                yield f"{glob.escape(server)}__*", {"enabled": False}
            yield from ((glob.escape(f"{server}__{tool}"), {"enabled": is_on}) for tool in tools)


def _server(entry: Any) -> Any:
    if not isinstance(entry, dict):
        return entry
    table = {key: entry[key] for key in _SHARED_KEYS if entry.get(key) is not None}
    if isinstance(env := table.get("env"), dict):
        table["env"] = {name: as_text(value) for name, value in env.items() if value is not None}
        if isinstance(words := table.get("args"), list):
            table["args"] = [literal(w) if fills_in_itself(entry, w) else w for w in words]
    if transport := TRANSPORTS.get(str(entry.get("type"))):
        table["transport"] = transport
    if entry.get("disabled"):
        table["enabled"] = False
    if entry.get("envFile"):
        table["envFile"] = entry["envFile"]
    return table
