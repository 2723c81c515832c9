"""Planning the way back: `uninstall`, and the return of one server. Nothing here writes a file.

From changes in a moved server's table back to the client's entry: the reverse of `translate`.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from pathlib import Path, PurePath
from typing import Any

from mcp_tools.clients.files import SettingsFile
from mcp_tools.clients.known import Client, config_of, entry_name
from mcp_tools.clients.plan import Moved, Plan, Record, configs_of_others
from mcp_tools.clients.translate import TIMEOUTS, CannotMoveError, Translator
from mcp_tools.config import load_config
from mcp_tools.config.client_json import as_text, is_gateway
from mcp_tools.errors import ConfigError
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


def plan_uninstall(client: Client) -> Plan:
    plan = Plan.start(client)
    settings, record = plan.settings, plan.record
    if (name := entry_name(settings)) and not (record.moved or record.edits):
        served = config_of(settings.servers[name])
        plan.notes.append(f"No server is on record as moved. Any that {served} has stay there.")
    config = _readable_config(plan)
    returning = {
        name: entry
        for name in record.moved
        if (entry := _entry_to_return(plan, name, config)) is not None
    }
    for edit in reversed(record.edits):
        if edit.name in returning or edit.name not in record.moved:
            settings.undo(edit)
    for name, entry in returning.items():
        _put_back(plan, name, entry)
    _take_out_gateway(plan)
    settings.is_disposable = record.created_file
    if config:
        _take_out_tables(plan, config, list(record.moved))
    held = {name: moved for name, moved in record.moved.items() if name not in settings.servers}
    plan.record = Record(imported_into=record.imported_into, moved=held)
    return plan


def give_back(plan: Plan, name: str, config: SettingsFile) -> None:
    """Return one moved server to the client, and leave the gateway's entry in place."""
    if (entry := _entry_to_return(plan, name, config)) is not None:
        for edit in reversed(plan.record.edits):
            if edit.name == name:
                plan.settings.undo(edit)
        _put_back(plan, name, entry)
    if name in plan.settings.servers:
        _take_out_tables(plan, config, [name])
        del plan.record.moved[name]
        plan.record.edits = [edit for edit in plan.record.edits if edit.name != name]


def table_name(client: Client, record: Record, name: str, tables: Json) -> str | None:
    """What a moved server is called in the config now: a person may have renamed its table."""
    moved = record.moved[name]
    if moved.name in tables:
        return moved.name
    taken = {other.name for other in record.moved.values()}
    free = {ours: table for ours, table in tables.items() if ours not in taken}
    twins = same_servers(moved.table or moved.found or translated(client, name, moved.entry), free)
    return twins[0] if len(twins) == 1 else None


def translated(client: Client, name: str, entry: Json, *, remote: bool = True) -> Json:
    """The table that an entry would become today, or an empty one if it cannot move."""
    with suppress(CannotMoveError, ValueError):
        return Translator(client, remote=remote).translate(name, entry)[0]
    return {}


def same_servers(table: Json, tables: Json) -> list[str]:
    """The names of the tables that start the same program or reach the same address."""
    return [name for name, other in tables.items() if table and _address(other) == _address(table)]


def _address(table: Json) -> tuple[object, ...]:
    return PurePath(table.get("command", "")).name, table.get("args") or None, table.get("url")


def _readable_config(plan: Plan) -> SettingsFile | None:
    """The config that took the servers. A broken one must not keep them from coming back."""
    path: Path | None = next((moved.config for moved in plan.record.moved.values()), None)
    if path is None:
        return None
    try:
        config = SettingsFile(path, "servers")
        load_config(path)
    except ConfigError as error:
        plan.notes.append(f"The config is left as it is, and no change in it came back. {error}")
        return None
    plan.configs.append(config)
    return config


def _revised(plan: Plan, name: str, table: Json) -> tuple[Json, list[str]]:
    moved = plan.record.moved[name]
    before = moved.table or moved.found or _presumed_table(plan.client, name, moved, table)
    return carry_back(plan.client, moved.entry, before, table, moved.config)


def _presumed_table(client: Client, name: str, moved: Moved, now: Json) -> Json:
    """The table at the time of the move, if the record lacks it. Today's PATH is no change."""
    table = translated(client, name, moved.entry) or now
    if "command" in table and _address(table)[0] == _address(now)[0]:
        path = {key: value for key, value in now.get("env", {}).items() if key == "PATH"}
        return table | {"command": now["command"], "env": table.get("env", {}) | path}
    return table


def _entry_to_return(plan: Plan, name: str, config: SettingsFile | None) -> Json | None:
    """The entry with the changes made in the config since, or None if it is not to come back."""
    moved, client = plan.record.moved[name], plan.client.name
    if name in plan.settings.servers:
        if plan.settings.servers[name] != moved.entry:
            plan.notes.append(f"{name} was added to {client} again; the newer one is kept.")
        return None
    if config is None:
        return moved.entry
    if (ours := table_name(plan.client, plan.record, name, config.servers)) is None:
        plan.notes.append(f"{name} is no longer in {config.path}, and comes back as it was moved.")
        return moved.entry
    entry, left_behind = _revised(plan, name, config.servers[ours])
    if "enabled" in left_behind and config.servers[ours].get("enabled") is False:
        plan.notes.append(
            f"{name} is turned off in {config.path}, and would run in {client}. To get it back, "
            "turn it on there and run this again."
        )
        return None
    if entry != moved.entry:
        plan.notes.append(f"{name} comes back with the changes made in {config.path}.")
    return entry


def _put_back(plan: Plan, name: str, entry: Json) -> None:
    moved = plan.record.moved[name]
    if name not in plan.settings.servers:
        plan.settings.add(name, moved.entry, moved.source)
    plan.settings.revise(name, entry)
    plan.restored.append(name)


def _take_out_gateway(plan: Plan) -> None:
    settings, own = plan.settings, plan.record.own_entry
    for name, entry in list(settings.servers.items()):
        if is_gateway(entry) and name not in own:
            settings.remove(name)
    for name in own.keys() & settings.servers.keys():
        settings.revise(name, own[name])
        plan.notes.append(f"{name} is back as you wrote it. To remove it too, run this again.")


def _take_out_tables(plan: Plan, config: SettingsFile, names: list[str]) -> None:
    """Remove each table that `install` added, unless it holds something that the client lacks."""
    is_shared = config.path.resolve() in configs_of_others(plan.client)
    spent = []
    for name in names:
        moved = plan.record.moved[name]
        ours = table_name(plan.client, plan.record, name, config.servers)
        if ours is None or name not in plan.settings.servers:
            continue
        table = config.servers[ours]
        entry, left_behind = _revised(plan, name, table)
        stays = f"{ours} also stays in {config.path}"
        if left_behind:
            plan.notes.append(f"{stays}: {plan.client.name} cannot take {', '.join(left_behind)}.")
        elif is_shared:
            plan.notes.append(f"{stays}, which another client uses.")
        elif moved.table and (table == moved.table or plan.settings.servers[name] == entry):
            spent.append(ours)
    for edit in reversed(plan.record.config_edits):
        if edit.name in spent and edit.old is None:
            config.undo(edit)
    for ours in config.servers.keys() & spent:
        config.remove(ours)
    if plan.restored and config.document.keys() & {"tools", "roles", "role"}:
        plan.notes.append(
            f"The [tools] tables and roles in {config.path} do not apply to a restored server."
        )
