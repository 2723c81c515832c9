"""From changes in a moved server's table back to the client's entry: the reverse of `translate`."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

from mcp_tools.clients.known import Client
from mcp_tools.clients.translate import TIMEOUTS
from mcp_tools.config.client_json import as_text
from mcp_tools.tool import Json

_VARIABLE = re.compile(r"(?P<dollars>\$+)\{(env:)?(?P<name>[^{}]+?)(:-(?P<default>[^{}]*))?\}")
_ONLY_A_VARIABLE = re.compile(r"(?P<bearer>Bearer )?\$\{(env:)?(?P<name>\w+)(:-)?\}")
_ADDRESS = ("command", "args", "url", "transport")


class _UnsayableError(Exception):
    """The client's format has no way to say this."""


def carry_back(
    client: Client, entry: Json, before: Json, now: Json, config: Path
) -> tuple[Json, list[str]]:
    """The entry with each change from `before` to `now`, and the keys that it cannot take."""
    changed = [key for key in before | now if before.get(key) != now.get(key)]
    revision = _Revision(client, deepcopy(entry), before, now, config.parent)
    for key in changed:
        with revision.attempt(key):
            revision.carry(key)
    if set(revision.left_behind) & set(_ADDRESS):
        return entry, changed  # A new server's token must not be sent to the old address.
    return revision.entry, revision.left_behind


class _Revision:
    def __init__(self, client: Client, entry: Json, before: Json, now: Json, folder: Path) -> None:
        self.entry = entry
        self.left_behind: list[str] = []
        self._client, self._before, self._now, self._folder = client, before, now, folder
        self._is_codex = client.name == "codex"

    @contextmanager
    def attempt(self, key: str) -> Iterator[None]:
        try:
            yield
        except _UnsayableError:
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
                self._set(next(theirs for theirs, ours in TIMEOUTS.items() if ours == key), value)
                if key == "startup_timeout":
                    self._set("startup_timeout_ms", None)
            case _:
                raise _UnsayableError

    def _set(self, key: str, value: Any) -> None:
        if value is None:
            self.entry.pop(key, None)
        else:
            self.entry[key] = value

    def _arguments(self, arguments: list[Any]) -> list[Any]:
        """One that has not changed is spelt as the person spelt it."""
        old, written = self._before.get("args", []), self.entry.get("args") or []
        spellings = dict(zip(old, written, strict=False))
        return [spellings[word] if word in old else self._text(word) for word in arguments]

    def _working_folder(self, value: Any) -> str | None:
        if value in (None, "${cwd}"):
            return None
        if self._client.name.startswith("claude") and "cwd" not in self.entry:
            raise _UnsayableError
        folder = self._text(value)
        return folder if folder.startswith("${") else str(self._folder / Path(folder).expanduser())

    def _carry_url(self) -> None:
        url, transport = self._now.get("url"), self._now.get("transport", "auto")
        if url != self._before.get("url"):
            self._set("url", url and self._text(url))
        if transport == "auto":
            transport = "sse" if re.search(r"/sse/?($|\?)", url or "") else "http"
        if self._client.variables == "none" and "type" not in self.entry:
            is_new = "url" not in self._before
            if url and (transport == "sse" if self._is_codex else is_new):
                raise _UnsayableError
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
        """Codex fills in nothing, and has keys that name a variable. Whether one took the value."""
        found = _ONLY_A_VARIABLE.fullmatch(str(value))
        is_authorization = key != "env" and name.lower() == "authorization"
        if found is None:
            self._text(value)
        elif (found["bearer"] and not is_authorization) or (key == "env" and found["name"] != name):
            raise _UnsayableError
        if key == "env":
            others = [other for other in self.entry.get("env_vars", []) if other != name]
            self._set("env_vars", others + ([name] if found else []) or None)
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
        elif name != "cwd" and syntax == "shell":
            return f"${{{name}}}" if default is None else f"${{{name}:-{default}}}"
        elif name != "cwd" and syntax == "editor" and not default:
            return f"${{env:{name}}}"
        raise _UnsayableError
