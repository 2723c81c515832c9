"""Checks of each client: the gateway's entry, the servers that it took, and the client's rules."""

import glob
import json
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import tomlkit

from mcp_tools.clients.claims import Claim, find_claims, find_rules
from mcp_tools.clients.files import SettingsFile
from mcp_tools.clients.known import (
    CLIENTS,
    Client,
    config_of,
    entry_name,
    lists_every_tool,
    missing_settings,
)
from mcp_tools.clients.moves import wrongly_served
from mcp_tools.clients.plan import Plan
from mcp_tools.clients.returns import translated
from mcp_tools.clients.rules import Stake, name_starts, rules_of_entry
from mcp_tools.common.text import enumerate_within
from mcp_tools.config import load_config
from mcp_tools.config.file import is_gateway
from mcp_tools.config.home import Home
from mcp_tools.doctor.report import Finding, Level
from mcp_tools.errors import ConfigError
from mcp_tools.meta.listing import alias
from mcp_tools.meta.run import CALL_TOOLS
from mcp_tools.tool import Json, Tool


def check_clients(config_file: Path | None, tools: Collection[Tool] = ()) -> list[Finding]:
    """Check each client that has an entry for the gateway. `tools` are those of the config."""
    examined = (config_file or Home.default().config_file).expanduser().resolve()
    findings = [found for client in CLIENTS.values() for found in _check(client, examined, tools)]
    message = "No client's config has an entry for the gateway."
    return findings or [Finding(Level.WARNING, "clients", message, "Run: mcp-tools install CLIENT")]


def _check(client: Client, examined: Path, tools: Collection[Tool]) -> Iterator[Finding]:
    try:
        plan = Plan.start(client)
    except ConfigError as error:
        yield _about(client, Level.WARNING, str(error), "Correct that file.")
        return
    name = entry_name(plan.settings)
    if name is None:
        return
    entry = plan.settings.servers[name]
    yield _check_entry(client, entry, examined)
    with suppress(ConfigError):  # The check of the config itself reports this.
        config = SettingsFile(config_of(entry), "servers")
        if config.path.exists():
            load_config(config.path)
        claims = find_claims(plan)
        misplaced = wrongly_served(plan, claims, config.servers)
        yield from _check_loading(client, entry, config)
        yield from (_lost_guard(client, theirs, claims[theirs]) for theirs in misplaced)
        yield from _added_since_install(plan, claims)
        if config.path.resolve() == examined:
            others = [tool for tool in tools if tool.pack not in misplaced.values()]
            yield from _check_rules(plan, name, others, config.path)


def _check_entry(client: Client, entry: Json, examined: Path) -> Finding:
    finding = partial(_about, client)
    command, served = str(entry.get("command")), config_of(entry)
    if not shutil.which(command):
        fix = f"To write the entry again, run: mcp-tools install {client.name}"
        return finding(Level.BROKEN, f"Its command {command} does not exist.", fix)
    if not served.exists() and str(served) in " ".join(map(str, entry["args"])):
        fix = f"Restore that file, or run: mcp-tools uninstall {client.name}"
        return finding(Level.BROKEN, f"Its config {served} does not exist.", fix)
    if served.resolve() != examined:
        fix = f'To check that one, run: mcp-tools doctor --config "{served}"'
        return finding(Level.WARNING, "It starts the gateway with another config.", fix)
    return finding(Level.OK, f"{client.file} starts the gateway.")


def _check_loading(client: Client, entry: Json, config: SettingsFile) -> Iterator[Finding]:
    """Whether the entry makes the client wait for the gateway, and load the right tools at once."""
    missing = missing_settings(client, entry, config)
    missing.pop("type", None)  # Every client takes an entry with a command for stdio.
    if missing:
        settings = ", ".join(f"{key} = {json.dumps(value)}" for key, value in missing.items())
        message = f"The model may not get the gateway's tools at once. Its entry lacks {settings}."
        fix = f"To upgrade the entry, run: mcp-tools install {client.name}"
        yield _about(client, Level.WARNING, message, fix)
    for key, value in client.loading.items():
        if lists_every_tool(config) and entry.get(key) == value:
            message = f'With expose = "all", its {key} puts every tool in the model\'s context.'
            fix = f"Remove {key} from the gateway's entry in {client.file}."
            yield _about(client, Level.WARNING, message, fix)


def _added_since_install(plan: Plan, claims: dict[str, Claim]) -> Iterator[Finding]:
    client, record = plan.client, plan.record
    if not (record.moved or record.edits):
        return
    servers = {name: e for name, e in plan.settings.servers.items() if not is_gateway(e)}
    left = record.left
    if left is None:  # An older record. Assume that install left what it would leave now.
        left = {
            n for n in servers if n in claims or not translated(client, n, servers[n], remote=False)
        }
    if added := [name for name in servers if name not in left]:
        message = f"Added since install, and not behind the gateway: {', '.join(added)}."
        fix = f"To move what can be moved, run: mcp-tools install {client.name}"
        yield _about(client, Level.WARNING, message, fix)


def _lost_guard(client: Client, name: str, claim: Claim) -> Finding:
    level = Level.BROKEN if claim.stake is Stake.GUARD else Level.WARNING
    message = f"The gateway serves {name}, which belongs in the client: {claim.reason}."
    return _about(client, level, message, f"To give it back, run: mcp-tools install {client.name}")


def _about(client: Client, level: Level, message: str, fix: str = "") -> Finding:
    return Finding(level, f"client {client.name}", message, fix)


def _check_rules(
    plan: Plan, gateway: str, tools: Collection[Tool], config: Path
) -> Iterator[Finding]:
    """The client's rules that `tools` get around. `gateway` is the name of its entry there.

    The client sees only the name of a call tool, so a rule on a single tool holds only once the
    config repeats it.
    """
    own = rules_of_entry(gateway, plan.settings.servers[gateway])
    rules = [*find_rules(plan), *((rule, str(plan.settings.path)) for rule in own)]
    former_names = {moved.name: theirs for theirs, moved in plan.record.moved.items()}
    for rule, where in rules:
        pattern = rule.denies or rule.asks_about
        if not pattern.startswith(("mcp", "*")) or _covers_call_tools(pattern, gateway):
            continue
        keys = {
            tool.name: _table_key(pattern, tool, gateway, former_names.get(tool.pack, tool.pack))
            for tool in tools
            if rule.denies or not tool.confirm
        }
        passing = {name: key for name, key in keys.items() if key}
        if not passing:
            continue
        setting = {"enabled": False} if rule.denies else {"confirm": True}
        tables = tomlkit.dumps({"tools": dict.fromkeys(passing.values(), setting)})
        names = enumerate_within(list(passing), 400)
        yield _about(
            plan.client,
            Level.BROKEN if rule.denies else Level.WARNING,
            f"The gateway's call tools get around {rule.what} in {where}, for: {names}.",
            f"To enforce it, set this at the end of {config}:\n{tables.strip()}",
        )


def _covers_call_tools(pattern: str, gateway: str) -> bool:
    """Whether the rule applies to every call tool, so that none gets around it."""
    return any(
        all(fnmatchcase(start + name, pattern) for name in CALL_TOOLS)
        for start in name_starts(gateway)
    )


def _table_key(pattern: str, tool: Tool, gateway: str, server: str) -> str | None:
    """A `[tools]` key for a tool that a client's glob matches, behind the gateway or before it.

    The key is a glob too where it can be, so that it covers the tools that come later.
    """
    namings = [(start, name, "") for start in name_starts(gateway) for name in tool.names]
    if any(pattern == start + alias(name) for start, name, _ in namings):
        return glob.escape(tool.name)
    prefix = glob.escape(f"{tool.pack}__")
    namings += [(start, own, prefix) for start in name_starts(server) for own in tool.own_names]
    for start, name, prefix in namings:
        if fnmatchcase(start + name, pattern):
            if pattern.startswith(start):
                return prefix + pattern.removeprefix(start)
            return glob.escape(f"{tool.pack}__{tool.own_name}")
    return None
