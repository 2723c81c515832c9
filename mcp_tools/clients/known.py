"""The clients that we know: where each lists its servers, and how it starts the gateway."""

import json
import os
import re
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Literal

import tomlkit

from mcp_tools.clients.files import SettingsFile
from mcp_tools.config.file import is_gateway
from mcp_tools.config.home import Home, claude_desktop_copies
from mcp_tools.tool import READ_ONLY_META_TOOLS as _READ_ONLY
from mcp_tools.tool import Json

NAME = "mcp-tools"

# -P: the client's working folder, which may be anyone's project, stays off the import path.
_SERVE = ["-P", "-m", "mcp_tools", "serve"]


@dataclass(frozen=True, eq=False)
class Client:
    name: str
    locate: Callable[[], Path]
    section: str = "mcpServers"
    variables: Literal["none", "shell", "bare", "editor"] = "none"
    """Which it fills in. shell: `${X}` and `${X:-default}`. bare: also `$X`. editor: `${env:X}`."""
    starts_in_project: bool = True
    starting: Json = field(default_factory=dict)
    """The settings of an entry that make the client start the gateway, and wait for it."""
    loading: Json = field(default_factory=dict)
    """Those that show its tools to the model at once, and not behind the client's own search."""

    @property
    def file(self) -> Path:
        return self.locate()

    @property
    def shares_environment(self) -> bool:
        """Whether its servers inherit every variable, and not only a short list."""
        return self.variables != "none"


def _folder(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).absolute()


def application_data() -> Path:
    if sys.platform == "win32":
        return _folder("APPDATA", Path.home() / "AppData/Roaming")
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support"
    return _folder("XDG_CONFIG_HOME", Path.home() / ".config")


def _claude_desktop() -> Path:
    file = "Claude/claude_desktop_config.json"
    # A Store app opens its private copy, or else the real file. With neither, it makes the copy.
    files = [copy / "Roaming" / file for copy in claude_desktop_copies()]
    files.append(application_data() / file)
    return next(filter(Path.exists, files), files[0])


def _claude_code() -> Path:
    return _folder("CLAUDE_CONFIG_DIR", Path.home()) / ".claude.json"


def claude_code_settings() -> Path:
    return _folder("CLAUDE_CONFIG_DIR", Path.home() / ".claude") / "settings.json"


def _codex() -> Path:
    return _folder("CODEX_HOME", Path.home() / ".codex") / "config.toml"


def _gemini() -> Path:
    return _folder("GEMINI_CLI_HOME", Path.home()) / ".gemini/settings.json"


_STDIO = {"type": "stdio"}

CLIENTS = {
    client.name: client
    for client in (
        Client("claude-desktop", _claude_desktop, starts_in_project=False),
        Client(
            "claude-code",
            _claude_code,
            variables="shell",
            starting=_STDIO,
            loading={"alwaysLoad": True},
        ),
        Client(
            "cursor", lambda: Path.home() / ".cursor/mcp.json", variables="editor", starting=_STDIO
        ),
        Client(
            "vscode",
            lambda: application_data() / "Code/User/mcp.json",
            section="servers",
            variables="editor",
            starting=_STDIO,
        ),
        Client(
            "codex",
            _codex,
            section="mcp_servers",
            starting={"startup_timeout_sec": 60, "required": True},
            loading={"omit_tools_from": ["deferred"]},
        ),
        Client("gemini", _gemini, variables="bare"),
    )
}


def entry_name(settings: SettingsFile) -> str | None:
    """The name under which the client starts the gateway, if it does."""
    return next((name for name, entry in settings.servers.items() if is_gateway(entry)), None)


def is_written_by_hand(entry: Json) -> bool:
    return bool(entry["args"][: len(_SERVE)] != _SERVE)


def config_of(entry: Json) -> Path:
    """The config that an entry serves."""
    for flag, value in pairwise([*map(str, entry["args"]), ""]):
        if flag.partition("=")[0] == "--config":
            return Path(flag.partition("=")[2] or value).expanduser()
    if folder := (entry.get("env") or {}).get("MCP_TOOLS_HOME"):
        return Home.under(Path(folder).expanduser()).config_file
    return Home.default().config_file


def missing_settings(client: Client, entry: Json, config: SettingsFile) -> Json:
    """The settings that the gateway's entry should have, and that it does not mention.

    A config that lists every tool is left to the client's search, or it would fill the context.
    """
    wanted = client.starting | ({} if lists_every_tool(config) else client.loading)
    return {key: value for key, value in wanted.items() if key not in entry}


def lists_every_tool(config: SettingsFile) -> bool:
    return config.document.get("expose") == "all"


def build_entry(
    client: Client, config: SettingsFile, variables: Collection[str], previous: Json
) -> Json:
    """What starts the gateway. Whatever a person added to the previous entry is kept."""
    arguments = [*_SERVE, "--config", str(config.path)]
    entry = previous | {"command": sys.executable, "args": arguments + _other_options(previous)}
    entry |= missing_settings(client, entry, config)
    for switch in ("disabled", "enabled"):  # The servers must not move behind an entry that is off.
        entry.pop(switch, None)
    env = dict(previous.get("env") or {})
    if os.environ.get("MCP_TOOLS_HOME"):
        env["MCP_TOOLS_HOME"] = str(Home.default().config_file.parent)
    elif state := os.environ.get("XDG_STATE_HOME"):
        env["XDG_STATE_HOME"] = state
    if client.variables == "editor":
        env = {name: f"${{env:{name}}}" for name in sorted(variables)} | env
    if client.name == "gemini":  # It withholds the variables that look secret, unless named.
        env = {name: f"${{{name}}}" for name in sorted(variables)} | env
    if client.name == "codex":
        known = previous.get("env_vars", [])
        if missing := [name for name in sorted(variables) if name not in known]:
            entry["env_vars"] = [*known, *missing]
    if env:
        entry["env"] = env
    return entry


def _other_options(entry: Json) -> list[str]:
    """The words after `serve`, without `--config` and its value."""
    words = [*map(str, entry.get("args", ["serve"]))]
    return [
        word
        for before, word in pairwise(words[words.index("serve") :])
        if "--config" not in (before, word.partition("=")[0])
    ]


def allow_rule(client: Client, server: str) -> str:
    """The rule that lets a client run the read-only meta-tools without asking, and where it goes.

    It is printed and never written, since what runs unasked is the person's to decide. `server` is
    the name of the gateway's entry.
    """
    goal = "To let the read-only tools run without asking"
    match client.name:
        case "claude-code":
            file = claude_code_settings()
            names = [f"mcp__{re.sub('[^A-Za-z0-9_-]', '_', server)}__{tool}" for tool in _READ_ONLY]
            rule = json.dumps({"permissions": {"allow": names}})
        case "cursor":
            file = client.file.with_name("permissions.json")
            goal += " (this list replaces the one in Cursor's settings)"
            rule = json.dumps({"mcpAllowlist": [f"{server}:{tool}" for tool in _READ_ONLY]})
        case "codex":
            file = client.file
            tools = {tool: {"approval_mode": "approve"} for tool in _READ_ONLY}
            rule = tomlkit.dumps({client.section: {server: {"tools": tools}}})
        case "gemini":
            file = client.file.parent / "policies/mcp-tools.toml"
            matching = {"mcpName": server, "toolName": _READ_ONLY}
            rule = tomlkit.dumps({"rule": [matching | {"decision": "allow", "priority": 100}]})
        case _:
            return f"{goal}, always allow these when {client.name} asks: {', '.join(_READ_ONLY)}."
    lines = [f"  {line}" for line in rule.splitlines() if line]
    return "\n".join([f"{goal}, add this to {file}:", *lines])
