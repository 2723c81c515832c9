"""Plans `install` and `import`. Nothing here writes a file.

Throughout, `theirs` is a server's name in the client, and `ours` is its name in the config.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import chain, count, dropwhile
from pathlib import Path

from mcp_tools.clients.claims import Claim, find_claims
from mcp_tools.clients.files import CONFIG_HEADING, SettingsFile, mapping
from mcp_tools.clients.known import (
    NAME,
    Client,
    allow_rule,
    build_entry,
    config_of,
    entry_name,
    is_written_by_hand,
)
from mcp_tools.clients.places import project_servers
from mcp_tools.clients.plan import Moved, Plan, configs_of_others
from mcp_tools.clients.returns import give_back, same_servers, table_name, translated
from mcp_tools.clients.rules import Stake
from mcp_tools.clients.translate import Translation
from mcp_tools.common.text import did_you_mean, enumerate_within
from mcp_tools.config import Config, ConfigFile, load_config
from mcp_tools.config.base import validate
from mcp_tools.config.file import is_gateway
from mcp_tools.config.home import Home
from mcp_tools.config.sources import SOURCE_SECTIONS
from mcp_tools.config.variables import UnresolvedError, expand
from mcp_tools.errors import ConfigError
from mcp_tools.sources.python import installed_packs
from mcp_tools.tool import Json

_UNREADABLE_SWITCHES = {"claude-desktop": "server or tool", "cursor": "single tool"}
_FILESYSTEM_SERVER = re.compile(r"server-filesystem|mcp-filesystem|filesystem-mcp|mcp/filesystem")
_IS_INCLUDED = "a file that the config includes has a source of that name"
_TWINS = {
    "files": _FILESYSTEM_SERVER,
    "git": re.compile(r"(server[-_]git|mcp/git|git-mcp-server)\b"),
}
"""The well-known servers that do what a built-in pack does."""


def plan_install(
    client: Client,
    config: Path | None = None,
    *,
    remote: bool = False,
    force: Collection[str] = (),
    failed: Mapping[str, str] | None = None,
) -> Plan:
    """Plan to add the gateway to a client, and to move the client's servers into the config.

    `failed` names the servers that stay because they failed a trial, each with the cause.
    """
    plan = Plan.start(client)
    plan.left.update(failed or {})
    settings, record = plan.settings, plan.record
    name, previous = _gateway_entry(settings)
    if config is None:
        config = config_of(previous) if previous else _default_config(plan)
    target = _open_config(config)
    for theirs, moved in record.moved.items():
        if moved.config.resolve() != target.path.resolve():
            raise ConfigError(f"{theirs} was moved to {moved.config}. Uninstall first.")
        moved.is_forced |= theirs in force
    target.text = target.text or CONFIG_HEADING
    is_shared = target.path.resolve() in configs_of_others(client)

    claims = _claims(plan, force)
    _reclaim(plan, claims, target, is_shared=is_shared)
    settings.edits.clear()  # What has come back is the client's again, and not for us to undo.
    variables = _copy_servers(plan, target, claims, {} if is_shared else record.moved, remote)

    plan.entry = build_entry(client, target, variables, previous)
    if previous:
        settings.revise(name, plan.entry)
        if is_written_by_hand(previous) and not record.edits:
            record.own_entry = {name: previous}
    else:
        settings.add(name, plan.entry)
    _take_from_client(plan, target, force)
    record.edits += settings.edits
    record.config_edits += target.edits
    record.created_file |= not settings.path.exists()
    record.left = set(plan.left)
    if failed:
        plan.notes.append("To move servers without trying them: --no-start.")
    plan.notes += [*_advice(plan, target), allow_rule(client, name)]
    return plan


def plan_import(
    client: Client, config: Path | None = None, *, remote: bool = False, force: Collection[str] = ()
) -> Plan:
    """Plan to copy a client's servers into the config, and to leave the client as it is."""
    plan = Plan.start(client)
    if not plan.settings.path.exists():
        raise ConfigError(f"{plan.settings.path}: there is no such file.")
    target = _open_config(config or Home.default().config_file)
    if variables := _copy_servers(plan, target, _claims(plan, force), {}, remote):
        plan.notes.append(f"The gateway needs in its environment: {', '.join(sorted(variables))}.")
    if plan.moved:
        plan.record.imported_into.add(target.path.resolve())
    return plan


def _gateway_entry(settings: SettingsFile) -> tuple[str, Json]:
    """The name for the gateway's entry, and the entry that is there now, if any."""
    name = entry_name(settings) or NAME
    entry = settings.servers.get(name, {})
    if name in settings.servers and not is_gateway(entry):
        raise ConfigError(f"{settings.path}: another server is named {NAME}. Rename it first.")
    if entry and "serve" not in entry["args"]:
        raise ConfigError(
            f"{settings.path}: {name} starts the gateway in a shell. Remove it first."
        )
    return name, entry


def _open_config(path: Path) -> SettingsFile:
    path = path.expanduser().absolute()
    if path.suffix.lower() != ".toml":
        raise ConfigError(f"{path}: servers can only be added to a .toml config. Use --config.")
    if path.exists():
        load_config(path)
    return SettingsFile(path, "servers")


def _default_config(plan: Plan) -> Path:
    """The config that took this client's servers before, or else one that no other client uses."""
    for moved in plan.record.moved.values():
        return moved.config
    default = Home.default().config_file
    if default.resolve() not in configs_of_others(plan.client):
        return default
    own = default.with_name(f"{plan.client.name}.toml")
    plan.notes.append(
        f"{default} holds or serves another client's servers, so {plan.client.name} has a config "
        f"of its own, without that one's settings: {own}. To share one, name it with --config."
    )
    return own


def _claims(plan: Plan, force: Collection[str]) -> dict[str, Claim]:
    for name in force:
        if name not in plan.all_entries:
            near = did_you_mean(name, plan.all_entries)
            raise ConfigError(f"{plan.client.name} has no server named {name}.{near}")
    return {name: claim for name, claim in find_claims(plan).items() if name not in force}


def _copy_servers(
    plan: Plan,
    target: SettingsFile,
    claims: dict[str, Claim],
    replaceable: dict[str, Moved],
    remote: bool,
) -> set[str]:
    """Add the client's servers to the config, and return the variables that they need."""
    plan.configs.append(target)
    variables: set[str] = set()
    included = ConfigFile(target.path).included_sources(target.text)
    plan.left |= {name: _IS_INCLUDED for name in plan.settings.servers if name in included}
    for theirs, entry in plan.settings.servers.items():
        if is_gateway(entry) or theirs in plan.left:
            continue
        if theirs in claims:
            plan.left[theirs] = claims[theirs].reason
            continue
        translation = Translation(plan.client, remote)
        try:
            table = translation.table(theirs, entry)
        except ValueError as reason:
            plan.left[theirs] = str(reason)
            continue
        variables |= translation.variables
        earlier = replaceable.get(theirs)
        if earlier and earlier.table and target.servers.get(earlier.name) == earlier.table:
            # Added to the client again, say with a new token. Rules may refer to its name.
            ours = earlier.name
            target.remove(ours)
        else:
            ours = _name_for(theirs, table, plan.client, target)
        plan.moved[theirs] = ours
        if ours not in target.servers:
            target.add(ours, table)
            plan.added[ours] = table
            if ours in installed_packs() and target.document.get("builtin", True):
                plan.notes.append(f"{ours} takes the place of the built-in pack of that name.")
        if ours != theirs and target.document.keys() & {"tools", "roles"}:
            plan.notes.append(f"In [tools] and in roles, write {ours}__ for the tools of {theirs}.")
    if claims.keys() & plan.left.keys():
        plan.notes.append("To move a server although the client's settings name it: --force NAME.")
    return variables


def _take_from_client(plan: Plan, target: SettingsFile, force: Collection[str]) -> None:
    entries = plan.settings.servers
    # Remove the last first, so that undoing the edits in reverse restores the order.
    sources = {theirs: plan.settings.remove(theirs) for theirs in reversed(plan.moved)}
    for theirs, ours in plan.moved.items():
        earlier = plan.record.moved.get(theirs)
        table = target.servers[ours]
        is_ours = ours in plan.added or (earlier is not None and earlier.table == table)
        plan.record.moved[theirs] = Moved(
            entry=entries[theirs],
            source=sources[theirs],
            config=target.path,
            name=ours,
            table=table if is_ours else None,
            found=None if is_ours else table,
            is_forced=theirs in force,
        )


def _name_for(name: str, table: Json, client: Client, target: SettingsFile) -> str:
    """The name that already means this very server, or else the first that no table has."""
    suffixed = f"{name}-{client.name}"
    for ours, other in target.servers.items():
        if (ours == name or ours.startswith(suffixed)) and _essence(other) == _essence(table):
            return ours
    taken = _source_names(target)
    numbered = (f"{suffixed}-{number}" for number in count(2))
    return next(ours for ours in chain([name, suffixed], numbered) if ours not in taken)


def _source_names(config: SettingsFile) -> set[str]:
    return {name for section in SOURCE_SECTIONS for name in config.document.get(section, {})}


def _essence(table: Json) -> list[object]:
    """The parts of a table that identify a server. PATH and timeouts are not among them."""
    env = {name: value for name, value in table.get("env", {}).items() if name != "PATH"}
    keys = ("command", "args", "cwd", "url", "headers")
    return [env, table.get("enabled", True), *(table.get(key) or None for key in keys)]


def wrongly_served(plan: Plan, claims: dict[str, Claim], tables: Json) -> dict[str, str]:
    """The servers that the gateway serves although the client has a claim on them.

    Each was moved before the claim was known, or is a copy of one that the client guards. The
    result maps its name in the client to its name in the config.
    """
    client = plan.client
    found: dict[str, str] = {}
    for theirs, claim in claims.items():
        names: list[str | None] = []
        if theirs in plan.record.moved and claim.stake is not Stake.UNKNOWN:
            names.append(table_name(client, plan.record, theirs, tables))
        elif theirs in plan.settings.servers and claim.stake is Stake.GUARD:
            copies = same_servers(translated(client, theirs, plan.settings.servers[theirs]), tables)
            names += [ours for ours in copies if ours in (theirs, f"{theirs}-{client.name}")]
        for ours in filter(None, names):
            if tables[ours].get("enabled", True):
                found[theirs] = ours
    return found


def _reclaim(
    plan: Plan, claims: dict[str, Claim], config: SettingsFile, *, is_shared: bool
) -> None:
    """Give back each server that is wrongly served, and turn off any copy that evades a guard."""
    for theirs, ours in wrongly_served(plan, claims, config.servers).items():
        if theirs in plan.record.moved:
            give_back(plan, theirs, config)
        if ours not in config.servers or claims[theirs].stake is not Stake.GUARD:
            continue
        if is_shared:
            raise ConfigError(
                f"{config.path} serves {theirs} to another client, and {claims[theirs].reason}. "
                f"Give {plan.client.name} a config of its own with --config (uninstall first, if "
                f"it is installed), or add --force {theirs}."
            )
        config.revise(ours, config.servers[ours] | {"enabled": False})
        plan.notes.append(f"{ours} is turned off in {config.path}: it would get around a guard.")


def _advice(plan: Plan, config: SettingsFile) -> Iterator[str]:
    """What a person should know once `install` has moved their servers."""
    # The commands are typed in this same shell, which finds the default config by itself.
    blank = validate(Config, {}, None if config.path == Home.default().config_file else config.path)
    if plan.moved:
        yield from _what_changes(plan, config.path)
        yield (
            "A tool that declares no risk counts as destructive. To find such tools and set "
            f"their risks, run: {blank.command('risks')}"
        )
    if any(plan.record.moved[theirs].is_forced for theirs in plan.moved):
        yield (
            f"{plan.client.name}'s rules no longer reach a server that was moved with --force. "
            f"For the [tools] tables that take their place, run: {blank.command('doctor')}"
        )
    if plan.settings.changed:
        yield from _packs_that_are_off(plan, config, blank)
    for project, names in project_servers(plan.client, plan.settings.document).items():
        yield f"The project {project} keeps its own servers: {enumerate_within(names, 400)}."


def _what_changes(plan: Plan, config: Path) -> Iterator[str]:
    client = plan.client.name
    if plan.client.shares_environment:
        yield (
            f"Servers no longer inherit {client}'s environment variables. If a server needs one, "
            f'add NAME = "${{NAME}}" to its env in {config}.'
        )
    if switched := _UNREADABLE_SWITCHES.get(client):
        yield (
            f"If you turned off a {switched} in {client}'s window, which cannot be read from "
            f"here, set enabled = false on it in {config}."
        )


def _packs_that_are_off(plan: Plan, config: SettingsFile, blank: Config) -> Iterator[str]:
    """How to turn on the packs that need a folder, except those whose job a server does."""
    servers = [*config.servers.values(), *map(mapping, plan.all_entries.values())]
    commands = " ".join(f"{server.get('command')} {server.get('args')}" for server in servers)
    covered = {pack for pack, twin in _TWINS.items() if twin.search(commands)}
    covered |= _source_names(config) | plan.all_entries.keys()
    off = [name for name in blank.with_roots([Path()]).packs if name not in covered]
    if off and config.document.get("builtin", True):
        tables = (config.servers[name] for name in plan.moved.values())
        folders = dict.fromkeys(folder for table in tables for folder in _folders_of(table))
        roots = [word for folder in folders or ["DIR"] for word in ("--root", folder)]
        yield (
            f"These built-in packs are off until they have a folder: {', '.join(off)}. "
            f"To turn them on, run: {blank.command('add', *off, *roots)}"
        )


def _folders_of(table: Json) -> Iterator[str]:
    """The folders that a filesystem server was given, unless it runs in a container."""
    words = [table.get("command", ""), *table.get("args", [])]
    if Path(words[0]).stem in ("docker", "podman"):
        return
    for word in list(dropwhile(lambda word: not _FILESYSTEM_SERVER.search(word), words))[1:]:
        with suppress(UnresolvedError, RuntimeError, OSError):
            folder = Path(expand(word)).expanduser()
            if folder.is_absolute() and folder.is_dir():
                yield str(folder)
