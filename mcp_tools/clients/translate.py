"""Translates between a client's entry for a server and a `[servers.NAME]` table.

`Translation` makes a table that behaves as the entry does, or says why there is none. `carry_back`
goes the other way, and applies later changes in the table to the entry.
"""

import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from mcp_tools.clients.known import Client
from mcp_tools.common.programs import find_program, path_in
from mcp_tools.config.entries import (
    anchored,
    as_text,
    braced,
    fills_in_itself,
    with_split_command,
    with_url,
)
from mcp_tools.config.file import is_gateway
from mcp_tools.config.variables import literal
from mcp_tools.secrets import find_secrets, is_secret_name
from mcp_tools.tool import Json

ONLY_A_VARIABLE = re.compile(r"(?P<bearer>Bearer )?\$\{(env:)?(?P<name>\w+)(:-)?\}")
_VARIABLE = re.compile(r"(?P<dollars>\$+)\{(env:)?(?P<name>[^{}]+?)(:-(?P<default>[^{}]*))?\}")
_PLACEHOLDER = re.compile(r"(\$\{[^{}]+\})")
_ADDRESS = ("command", "args", "url", "transport")
_TRANSPORTS = {"sse": "sse", "http": "http", "streamable-http": "http", "streamableHttp": "http"}
_TIMEOUTS = {"startup_timeout_sec": "startup_timeout", "tool_timeout_sec": "timeout"}
_TYPES: dict[str, Any] = {
    **dict.fromkeys(("type", "command", "cwd", "url", "bearer_token_env_var"), str),
    **dict.fromkeys(("args", "env_vars"), list),
    **dict.fromkeys(("env", "headers", "http_headers", "env_http_headers"), dict),
    **dict.fromkeys((*_TIMEOUTS, "startup_timeout_ms", "timeout"), int | float),
    **dict.fromkeys(("enabled", "disabled"), bool),
    # These take nothing away when dropped.
    **dict.fromkeys(("description", "gallery", "version", "autoApprove", "alwaysAllow"), object),
    "trust": object,
}
_REASONS = {
    "envFile": "the client reads its envFile at each start, and a copy would go stale",
    "enabled_tools": "the client limits its tools with enabled_tools",
    "disabled_tools": "the client limits its tools with disabled_tools",
    "includeTools": "the client limits its tools with includeTools",
    "excludeTools": "the client limits its tools with excludeTools",
}


class CannotMoveError(ValueError):
    """Why a server is better left in its client."""


@dataclass
class Translation:
    """Makes the table for one of a client's entries."""

    client: Client
    remote: bool
    """Whether to take a remote server for which the client may hold a sign-in."""
    variables: set[str] = field(default_factory=set)
    """The variables that the gateway needs for the table."""

    def table(self, name: str, written: Any) -> Json:
        entry = _checked(written)
        if self.client.name == "cursor":
            entry = with_split_command(entry)
        if is_gateway(entry):
            raise CannotMoveError("it starts a gateway itself")
        table = self._local(name, entry) if "command" in entry else self._hosted(entry)
        if milliseconds := entry.get("startup_timeout_ms"):
            table["startup_timeout"] = milliseconds / 1000
        if milliseconds := entry.get("timeout"):
            if self.client.name != "gemini":
                raise CannotMoveError("the gateway has no match for its key timeout")
            table["timeout"] = milliseconds / 1000
        table |= {ours: entry[theirs] for theirs, ours in _TIMEOUTS.items() if theirs in entry}
        return {key: value for key, value in table.items() if value}

    def _local(self, server: str, entry: Json) -> Json:
        arguments = [
            literal(argument) if fills_in_itself(entry, argument) else self._text(argument)
            for argument in entry.get("args", [])
        ]
        inherited = list(entry.get("env_vars", []))
        if self.client.shares_environment:
            inherited += _relied_on(server, entry)
        env = {name: self._inherited(name) for name in inherited}
        env |= self._texts(entry.get("env", {}))
        if "PATH" not in map(str.upper, env):
            env["PATH"] = literal(_search_path())
        cwd = "${cwd}" if self.client.starts_in_project else None
        if "cwd" in entry:
            cwd = anchored(self._text(entry["cwd"]), "${cwd}")
        command = self._text(entry["command"])
        path = path_in(env, _search_path())
        if "/" in command or os.sep in command:
            command = anchored(command, cwd or "${cwd}")
        elif "${" not in command + path:
            found = find_program(command, path, _known_folder(cwd))
            if not found:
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
        if not (has_key or is_local or self.remote):
            raise CannotMoveError(
                "the client may hold a sign-in for it. To move it, add --remote; "
                "then run `mcp-tools login` if it asks for one"
            )
        transport = _TRANSPORTS.get(entry.get("type", ""))
        if self.client.variables == "editor":
            transport = None  # They try both, whatever the type says, as the gateway does.
        return {"url": url, "transport": transport, "headers": headers}

    def _texts(self, values: Json) -> dict[str, str]:
        given = {name: value for name, value in values.items() if value is not None}
        return {name: self._text(value, keeps_unset=False) for name, value in given.items()}

    def _text(self, value: Any, *, keeps_unset: bool = True) -> str:
        if isinstance(value, dict | list | None):
            raise CannotMoveError("a value in it is not text")
        text = str(as_text(value))
        if self.client.variables == "none":
            return literal(text)
        if self.client.variables == "bare":
            text = braced(text, keeps_unset=keeps_unset)
        if "$${" in text:
            raise CannotMoveError("it has a $ just before a variable")
        return _PLACEHOLDER.sub(lambda match: self._placeholder(match[0]), text)

    def _placeholder(self, text: str) -> str:
        name = text[2:-1]
        if self.client.variables != "editor":
            variable = name.partition(":-")[0]
            if not variable.isidentifier():
                return literal(text)
            if self.client.variables == "bare":
                self.variables.add(variable)
            return text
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
        self.variables.add(name)
        return f"${{{name}{default}}}"

    def _inherited(self, name: Any) -> str:
        return self._variable(name, ":-")


def _checked(written: Any) -> Json:
    """The entry without its nulls. Raises `CannotMoveError` for what a table cannot express."""
    if not isinstance(written, dict):
        raise CannotMoveError("it is not a server's definition")
    entry = {key: value for key, value in with_url(written).items() if value is not None}
    if entry.get("disabled") or entry.get("enabled") is False:
        raise CannotMoveError("it is turned off")
    for key, value in entry.items():
        if key not in _TYPES:
            raise CannotMoveError(_REASONS.get(key, f"the gateway has no match for its key {key}"))
        if not isinstance(value, _TYPES[key]) or ("timeout" in key and not 0 < value < math.inf):
            raise CannotMoveError(f"its {key} has the wrong kind of value")
    if entry.get("type", "stdio") not in ("stdio", *_TRANSPORTS):
        raise CannotMoveError(f"the gateway has no {entry['type']} transport")
    if ("command" in entry) == ("url" in entry) or not entry.get("command", entry.get("url")):
        raise CannotMoveError("it needs either a command or a url")
    return entry


def _relied_on(server: str, entry: Json) -> list[str]:
    """The variables that a server seems to inherit from its client.

    They are those that it passes to a container, or that are named after it. A secret is never
    passed on a guess, so a server that may need one cannot move.
    """
    own = set(entry.get("env", {}))
    if Path(entry["command"]).stem in ("docker", "podman"):
        pairs = pairwise(map(str, entry.get("args", [])))
        passed = {name for flag, name in pairs if flag in ("-e", "--env") and name.isidentifier()}
        return sorted(passed - own)
    words = set(re.findall("[A-Z0-9]+", server.upper())) - {"MCP", "SERVER"}
    named = {n: v for n, v in os.environ.items() if n.partition("_")[0] in words and "_" in n}
    secrets = {name for name, value in named.items() if any(find_secrets(value, name))}
    unlisted = secrets - own
    if unlisted and not any(map(is_secret_name, own)):
        raise CannotMoveError(
            f"it may rely on {min(unlisted)}, and the gateway passes on no secret unasked. To move "
            "it, name that variable in its env"
        )
    return sorted(named.keys() - secrets - own)


def _known_folder(cwd: str | None) -> Path:
    """Where Windows may find a bare command. A project's folder is not known until it runs."""
    return Path(cwd).expanduser() if cwd and "${" not in cwd else Path.home()


def _search_path() -> str:
    """The user's PATH, less our own virtual environment, whose `python` is not theirs."""
    ours = Path(sys.executable).parent if sys.prefix != sys.base_prefix else None
    folders = (_lasting(name) for name in os.get_exec_path() if Path(name).is_absolute())
    return os.pathsep.join(dict.fromkeys(name for name in folders if Path(name) != ours))


def _lasting(folder: str) -> str:
    """A folder by a name that outlives this shell. fnm gives each shell its own link to Node."""
    return str(Path(folder).resolve()) if "fnm_multishells" in Path(folder).parts else folder


class _InexpressibleError(Exception):
    """The client's format cannot express this."""


def carry_back(
    client: Client, entry: Json, before: Json, now: Json, config: Path
) -> tuple[Json, list[str]]:
    """The entry with each change from `before` to `now`, and the keys that it cannot take."""
    changed = [key for key in before | now if before.get(key) != now.get(key)]
    revision = _Revision(client, deepcopy(entry), before, now, config.parent)
    if client.name == "cursor" and {"command", "args"} & set(changed):
        revision.entry = with_split_command(revision.entry)
    for key in changed:
        with revision.attempt(key):
            revision.carry(key)
    if set(revision.left_behind) & set(_ADDRESS):
        return entry, changed  # A new server's token must not be sent to the old address.
    return revision.entry, revision.left_behind


class _Revision:
    """An entry to which changes in its table are applied, one key at a time."""

    def __init__(self, client: Client, entry: Json, before: Json, now: Json, folder: Path) -> None:
        self.entry = entry
        self.left_behind: list[str] = []
        self._client, self._before, self._now, self._folder = client, before, now, folder
        self._is_codex = client.name == "codex"

    @contextmanager
    def attempt(self, key: str) -> Iterator[None]:
        try:
            yield
        except _InexpressibleError:
            self.left_behind.append(key)

    def carry(self, key: str) -> None:
        value = self._now.get(key)
        match key:
            case "env" | "headers":
                self._carry_each(key)
            case "command":
                self._set(key, value and os.path.expanduser(self._text(value)))  # noqa: PTH111
            case "args":
                self._set(key, value and self._arguments(value))
            case "url" | "transport":
                self._carry_url()
            case "cwd":
                self._set(key, self._working_folder(value))
            case "enabled" if self._is_codex or value is not False:
                self._set(key, False if value is False else None)
            case "timeout" | "startup_timeout" if self._is_codex:
                self._set(next(theirs for theirs, ours in _TIMEOUTS.items() if ours == key), value)
                if key == "startup_timeout":
                    self._set("startup_timeout_ms", None)
            case "timeout" if self._client.name == "gemini":
                self._set(key, value and round(value * 1000))
            case _:
                raise _InexpressibleError

    def _set(self, key: str, value: Any) -> None:
        if value is None:
            self.entry.pop(key, None)
        else:
            self.entry[key] = value

    def _arguments(self, arguments: list[Any]) -> list[Any]:
        """The arguments in the client's syntax. An unchanged one keeps its spelling."""
        old, written = self._before.get("args", []), self.entry.get("args") or []
        spellings = dict(zip(old, written, strict=False))
        return [spellings[word] if word in old else self._text(word) for word in arguments]

    def _working_folder(self, value: Any) -> str | None:
        if value in (None, "${cwd}"):
            return None
        if self._client.name.startswith("claude") and "cwd" not in self.entry:
            raise _InexpressibleError
        folder = self._text(value)
        return folder if folder.startswith("${") else str(self._folder / Path(folder).expanduser())

    def _carry_url(self) -> None:
        url, transport = self._now.get("url"), self._now.get("transport", "auto")
        if "httpUrl" in self.entry:
            if url and transport != "sse":
                self._set("httpUrl", self._text(url))
                return
            self._set("url", self.entry.pop("httpUrl"))
        if url != self._before.get("url"):
            self._set("url", url and self._text(url))
        if transport == "auto":
            transport = "sse" if re.search(r"/sse/?($|\?)", url or "") else "http"
        if self._client.variables == "none" and "type" not in self.entry:
            is_new = "url" not in self._before
            if url and (transport == "sse" if self._is_codex else is_new):
                raise _InexpressibleError
        elif "type" in self.entry or self._client.name != "cursor":
            self._set("type", transport if url else "stdio")

    def _carry_each(self, key: str) -> None:
        before, now = self._before.get(key, {}), self._now.get(key, {})
        for name in before | now:
            if before.get(name) != now.get(name):
                with self.attempt(f"{key}.{name}"):
                    self._carry_one(key, name, now.get(name))

    def _carry_one(self, key: str, name: str, value: Any) -> None:
        """Set or remove one variable or header."""
        if self._is_codex:
            key = "http_headers" if key == "headers" else key
            if self._carry_codex_variable(key, name, value):
                value = None
        if value is not None:
            self.entry[key] = (self.entry.get(key) or {}) | {name: self._text(value)}
        else:
            (self.entry.get(key) or {}).pop(name, None)

    def _carry_codex_variable(self, key: str, name: str, value: Any) -> bool:
        """Write a reference to a variable under Codex's key for it. Returns whether it was one.

        Codex expands no variables in values, so it has separate keys that name them.
        """
        found = ONLY_A_VARIABLE.fullmatch(str(value))
        is_authorization = key != "env" and name.lower() == "authorization"
        if found is None:
            self._text(value)  # Raises if it has a variable in it, before the entry is changed.
        elif (found["bearer"] and not is_authorization) or (key == "env" and found["name"] != name):
            raise _InexpressibleError
        if key == "env":
            others = [other for other in self.entry.get("env_vars", []) if other != name]
            names = [*others, name] if found else others
            self._set("env_vars", names or None)
            return found is not None
        self.entry.get("env_http_headers", {}).pop(name, None)
        if is_authorization:
            self._set("bearer_token_env_var", found["name"] if found and found["bearer"] else None)
        if found and not found["bearer"]:
            self.entry.setdefault("env_http_headers", {})[name] = found["name"]
        return found is not None

    def _text(self, value: Any) -> str:
        return _VARIABLE.sub(self._variable, str(as_text(value)))

    def _variable(self, found: re.Match[str]) -> str:
        syntax, name, default = self._client.variables, found["name"], found["default"]
        if found["dollars"] != "$":
            if syntax == "none":
                return found[0][1:]
        elif name == "userHome":
            return found[0] if syntax == "editor" else str(Path.home())
        elif name != "cwd" and syntax in ("shell", "bare"):
            return f"${{{name}}}" if default is None else f"${{{name}:-{default}}}"
        elif name != "cwd" and syntax == "editor" and not default:
            return f"${{env:{name}}}"
        raise _InexpressibleError
