"""From a client's entry to a `[servers.NAME]` table that behaves the same, or a reason why not."""

import os
import re
import sys
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from mcp_tools.clients.known import Client
from mcp_tools.common.programs import find_program, path_in
from mcp_tools.config.client_json import TRANSPORTS, as_text, fills_in_itself
from mcp_tools.config.variables import literal
from mcp_tools.secrets import find_secrets, is_secret_name
from mcp_tools.tool import Json

_PLACEHOLDER = re.compile(r"(\$\{[^{}]+\})")
TIMEOUTS = {"startup_timeout_sec": "startup_timeout", "tool_timeout_sec": "timeout"}
_TYPES: dict[str, Any] = {
    **dict.fromkeys(("type", "command", "cwd", "url", "bearer_token_env_var"), str),
    **dict.fromkeys(("args", "env_vars"), list),
    **dict.fromkeys(("env", "headers", "http_headers", "env_http_headers"), dict),
    **dict.fromkeys((*TIMEOUTS, "startup_timeout_ms"), int | float),
    **dict.fromkeys(("enabled", "disabled"), bool),
    # These take nothing away when dropped.
    **dict.fromkeys(("description", "gallery", "version", "autoApprove", "alwaysAllow"), object),
}
_REASONS = {
    "envFile": "the client reads its envFile at each start, and a copy would go stale",
    "enabled_tools": "the client limits its tools with enabled_tools",
    "disabled_tools": "the client limits its tools with disabled_tools",
}


class CannotMoveError(Exception):
    """Why a server is better left in its client."""


class Translator:
    def __init__(self, client: Client, *, remote: bool) -> None:
        self._client, self._remote = client, remote
        self._variables: set[str] = set()

    def translate(self, name: str, written: Any) -> tuple[Json, set[str]]:
        """The table, and the variables that the gateway needs for it."""
        self._variables = set()
        entry = _checked(written)
        table = self._local(name, entry) if "command" in entry else self._hosted(entry)
        if milliseconds := entry.get("startup_timeout_ms"):
            table["startup_timeout"] = milliseconds / 1000
        table |= {ours: entry[theirs] for theirs, ours in TIMEOUTS.items() if theirs in entry}
        return {key: value for key, value in table.items() if value}, self._variables

    def _local(self, server: str, entry: Json) -> Json:
        arguments = [
            literal(argument) if fills_in_itself(entry, argument) else self._text(argument)
            for argument in entry.get("args", [])
        ]
        inherited = list(entry.get("env_vars", []))
        if self._client.shares_environment:
            inherited += _relied_on(server, entry)
        env = {name: self._inherited(name) for name in inherited}
        env |= self._texts(entry.get("env", {}))
        if "PATH" not in map(str.upper, env):
            env["PATH"] = literal(_search_path())
        cwd = "${cwd}" if self._client.starts_in_project else None
        if "cwd" in entry:
            cwd = _anchored(self._text(entry["cwd"]), "${cwd}")
        command = self._text(entry["command"])
        if "/" in command or os.sep in command:
            command = _anchored(command, cwd or "${cwd}")
        elif "${" not in command + (path := path_in(env, _search_path())):
            if not (found := find_program(command, path, _known_folder(cwd))):
                raise CannotMoveError(f"its command {command.split(' ')[0]} is not on the PATH")
            command = literal(str(found))
        return {"command": command, "args": arguments, "cwd": cwd, "env": env}

    def _hosted(self, entry: Json) -> Json:
        url = self._text(entry["url"])
        if not url.startswith(("http://", "https://", "${")):
            raise CannotMoveError("its url is not http or https")
        headers = self._texts(entry.get("headers", {}) | entry.get("http_headers", {}))
        for header, variable in entry.get("env_http_headers", {}).items():
            headers[header] = self._variable(variable)
        if variable := entry.get("bearer_token_env_var"):
            headers["Authorization"] = f"Bearer {self._variable(variable)}"
        has_key = any(re.search("auth|key|token|secret", name, re.I) for name in headers)
        is_local = urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1")
        if not (has_key or is_local or self._remote):
            raise CannotMoveError(
                "the client may hold a sign-in for it. To move it, add --remote; "
                "then run `mcp-tools login` if it asks for one"
            )
        return {"url": url, "transport": TRANSPORTS.get(entry.get("type", "")), "headers": headers}

    def _texts(self, values: Json) -> dict[str, str]:
        return {name: self._text(value) for name, value in values.items() if value is not None}

    def _text(self, value: Any) -> str:
        if isinstance(value, dict | list | None):
            raise CannotMoveError("a value in it is not text")
        text = str(as_text(value))
        if self._client.variables == "none":
            return literal(text)
        if "$${" in text:
            raise CannotMoveError("it has a $ just before a variable")
        return _PLACEHOLDER.sub(lambda match: self._placeholder(match[0]), text)

    def _placeholder(self, text: str) -> str:
        name = text[2:-1]
        if self._client.variables == "shell":
            return text if name.partition(":-")[0].isidentifier() else literal(text)
        if name.startswith("env:"):
            return self._inherited(name.removeprefix("env:"))
        if name in ("pathSeparator", "/"):
            return os.sep
        if name == "userHome":
            return text
        raise CannotMoveError(f"only the client can fill in {text}")

    def _variable(self, name: Any, default: str = "") -> str:
        if not isinstance(name, str):
            raise CannotMoveError("it takes a variable from somewhere other than the environment")
        self._variables.add(name)
        return f"${{{name}{default}}}"

    def _inherited(self, name: Any) -> str:
        return self._variable(name, ":-")


def _checked(written: Any) -> Json:
    if not isinstance(written, dict):
        raise CannotMoveError("it is not a server's definition")
    entry = {key: value for key, value in written.items() if value is not None}
    if entry.get("disabled") or entry.get("enabled") is False:
        raise CannotMoveError("it is turned off")
    for key, value in entry.items():
        if key not in _TYPES:
            raise CannotMoveError(_REASONS.get(key, f"the gateway has no match for its key {key}"))
        if not isinstance(value, _TYPES[key]) or (key in TIMEOUTS and value <= 0):
            raise CannotMoveError(f"its {key} has the wrong kind of value")
    if entry.get("type", "stdio") not in ("stdio", *TRANSPORTS):
        raise CannotMoveError(f"the gateway has no {entry['type']} transport")
    if ("command" in entry) == ("url" in entry) or not entry.get("command", entry.get("url")):
        raise CannotMoveError("it needs either a command or a url")
    return entry


def _relied_on(server: str, entry: Json) -> list[str]:
    """The variables that a server seems to inherit: what it hands to a container, and what is named
    after it. A secret is never passed on a guess, so then the server stays where it works."""
    own = set(entry.get("env", {}))
    if Path(entry["command"]).stem in ("docker", "podman"):
        pairs = pairwise(map(str, entry.get("args", [])))
        passed = {name for flag, name in pairs if flag in ("-e", "--env") and name.isidentifier()}
        return sorted(passed - own)
    words = set(re.findall("[A-Z0-9]+", server.upper())) - {"MCP", "SERVER"}
    named = {n: v for n, v in os.environ.items() if n.partition("_")[0] in words and "_" in n}
    secrets = {name for name, value in named.items() if any(find_secrets(value, name))}
    if (unlisted := secrets - own) and not any(map(is_secret_name, own)):
        raise CannotMoveError(
            f"it may rely on {min(unlisted)}, and the gateway passes on no secret unasked. To move "
            "it, name that variable in its env"
        )
    return sorted(named.keys() - secrets - own)


def _anchored(path: str, folder: str) -> str:
    return path if Path(path).is_absolute() or path.startswith(("${", "~")) else f"{folder}/{path}"


def _known_folder(cwd: str | None) -> Path:
    """Where Windows may find a bare command. A project's folder is not known until it runs."""
    return Path(cwd).expanduser() if cwd and "${" not in cwd else Path.home()


def _search_path() -> str:
    """The user's PATH, less our own virtual environment, whose `python` is not theirs."""
    ours = Path(sys.executable).parent if sys.prefix != sys.base_prefix else None
    folders = (name for name in os.get_exec_path() if Path(name).is_absolute())
    return os.pathsep.join(dict.fromkeys(name for name in folders if Path(name) != ours))
