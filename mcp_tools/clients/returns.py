"""Plans `uninstall`, and the return of one server to its client. Nothing here writes a file."""

from contextlib import suppress
from pathlib import Path, PurePath

from mcp_tools.clients.files import SettingsFile
from mcp_tools.clients.known import Client, config_of, entry_name
from mcp_tools.clients.plan import Moved, Plan, Record, configs_of_others
from mcp_tools.clients.translate import Translation, carry_back
from mcp_tools.config import load_config
from mcp_tools.config.file import is_gateway
from mcp_tools.errors import ConfigError
from mcp_tools.tool import Json


def plan_uninstall(client: Client) -> Plan:
    """Plan to take the gateway out of a client, and to give back the servers that were moved."""
    plan = Plan.start(client)
    settings, record = plan.settings, plan.record
    gateway = entry_name(settings)
    if gateway and not (record.moved or record.edits):
        served = config_of(settings.servers[gateway])
        plan.notes.append(f"No server is on record as moved. Any that {served} has stay there.")
    config = _readable_config(plan)
    entries = {name: _entry_to_return(plan, name, config) for name in record.moved}
    returning = {name: entry for name, entry in entries.items() if entry is not None}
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
    entry = _entry_to_return(plan, name, config)
    if entry is not None:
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
    with suppress(ValueError):
        return Translation(client, remote).table(name, entry)
    return {}


def same_servers(table: Json, tables: Json) -> list[str]:
    """The names of the tables that start the same program or reach the same address."""
    return [name for name, other in tables.items() if table and _address(other) == _address(table)]


def _address(table: Json) -> tuple[object, ...]:
    return PurePath(table.get("command", "")).name, table.get("args") or None, table.get("url")


def _readable_config(plan: Plan) -> SettingsFile | None:
    """The config that took the servers, or None if it is broken: they must still come back."""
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
    """A moved server's entry with the changes in its table, and the keys that it cannot take."""
    moved = plan.record.moved[name]
    before = moved.table or moved.found or _presumed_table(plan.client, name, moved, table)
    return carry_back(plan.client, moved.entry, before, table, moved.config)


def _presumed_table(client: Client, name: str, moved: Moved, now: Json) -> Json:
    """Guess the table that the move wrote, for a record without it. PATH counts as unchanged."""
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
    ours = table_name(plan.client, plan.record, name, config.servers)
    if ours is None:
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
    removable = []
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
            removable.append(ours)
    for edit in reversed(plan.record.config_edits):
        if edit.name in removable and edit.old is None:
            config.undo(edit)
    for ours in config.servers.keys() & removable:
        config.remove(ours)
    if plan.restored and config.document.keys() & {"tools", "roles", "role"}:
        plan.notes.append(
            f"The [tools] tables and roles in {config.path} do not apply to a restored server."
        )
