"""Removing a source: its table, whatever else names it, and its stored credentials."""

from contextlib import aclosing
from dataclasses import dataclass, field
from pathlib import Path

from mcp_tools.catalog.admission import prefixes
from mcp_tools.clients.known import CLIENTS, Client
from mcp_tools.clients.plan import Record
from mcp_tools.clients.returns import table_name
from mcp_tools.common.text import counted, did_you_mean
from mcp_tools.config import Config, ConfigFile
from mcp_tools.config.home import Home
from mcp_tools.editing.editor import ConfigEditor, editing
from mcp_tools.errors import ConfigError, McpToolsError
from mcp_tools.sources.accounts import Accounts
from mcp_tools.sources.python import installed_packs
from mcp_tools.state import Vault, open_store


@dataclass
class Removal:
    config: str
    removed: list[str] = field(default_factory=list)
    turned_off: bool = False
    """Whether it got `enabled = false`, as an installed pack or an included source must."""
    notes: list[str] = field(default_factory=list)
    backup: str | None = None


def remove_source(file: Path | None, name: str) -> Removal:
    with editing(file) as config:
        removal = Removal(str(config.path))
        built_in = set(installed_packs() if config.document.get("builtin", True) else ())
        included = {name: section for name, (section, _) in config.included_sources().items()}
        sources = dict.fromkeys(built_in, "packs") | included | config.sources()
        if name not in sources:
            near = did_you_mean(name, sources)
            raise ConfigError(f"{config.path} has no source named {name}.{near}")
        records = _records_without(config, name, removal) if sources[name] == "servers" else {}
        section = sources[name]
        if included.get(name) == section:
            config.put(section, name, config.tables(section).get(name, {}) | {"enabled": False})
            removal.turned_off = True
            removal.notes.append(
                "An included file sets it up. To turn it on again, delete enabled = false "
                f"under [{section}.{name}] in {config.path}."
            )
        else:
            _drop_table(config, section, name, name in built_in, removal)
        _drop_mentions(config, name, set(sources), removal)
        if backup := config.back_up():
            removal.backup = str(backup)
    for client, record in records.items():
        record.save(client)
    return removal


def _drop_table(
    config: ConfigEditor, section: str, name: str, is_built_in: bool, removal: Removal
) -> None:
    table = config.tables(section).get(name, {})
    if section == "packs" and is_built_in and "path" not in table:
        config.put(section, name, {"enabled": False})
        removal.turned_off = True
        return
    config.drop(section, name)
    removal.removed.append(f"{section}.{name}")
    if is_built_in and name not in config.sources():
        removal.notes.append(
            f"The pack {name} is no longer hidden. To turn it off, run this again."
        )
    if table.get("prefix") is False:
        removal.notes.append("Settings that name its tools without a prefix stay; see `doctor`.")


def _drop_mentions(config: ConfigEditor, name: str, sources: set[str], removal: Removal) -> None:
    """Drop the pins and `[tools]` tables that start with its name. Others may match more."""
    own = (f"{name}__", prefixes(sources)[name])
    longer = tuple(f"{other}__" for other in sources - {name} if f"{other}__".startswith(own))

    def its_own(patterns: object) -> list[str]:
        texts = map(str, patterns) if isinstance(patterns, list | dict) else ()
        return [text for text in texts if text.startswith(own) and not text.startswith(longer)]

    for pattern in its_own(config.tables("tools")):
        config.drop("tools", pattern)
        removal.removed.append(f'tools."{pattern}"')
    pins = its_own(config.document.get("pinned"))
    config.unpin(pins)
    removal.removed += [f"the pin {pin}" for pin in pins]

    # These guard other things than the source, so they are the person's to change.
    for role, table in config.tables("roles").items():
        if its_own(table.get("allow")) or its_own(table.get("deny")):
            removal.notes.append(f"roles.{role} still names its tools.")
    for pattern, table in config.tables("tools").items():
        origins = table.get("ids_from")
        if isinstance(origins, dict) and any(map(its_own, origins.values())):
            removal.notes.append(f'tools."{pattern}" still takes ids from its tools.')


def _records_without(config: ConfigEditor, name: str, removal: Removal) -> dict[Client, Record]:
    """The install records that must forget the server, or `uninstall` would bring it back."""
    changed = {}
    for client in CLIENTS.values():
        record = Record.load(client)
        for theirs, moved in list(record.moved.items()):
            is_here = moved.config.resolve() == config.path.resolve()
            if is_here and table_name(client, record, theirs, config.tables("servers")) == name:
                record.forget(theirs)
                changed[client] = record
                removal.notes.append(f"`uninstall` will not give it back to {client.name}.")
    return changed


def loaded(file: Path | None) -> Config | None:
    """The config, or None if it does not load. Removing a source may be meant to fix that."""
    try:
        return ConfigFile(file).load()
    except ConfigError:
        return None


async def delete_credentials(config: Config, name: str) -> list[str]:
    """Delete a source's credentials, and return notes. `config` still has the source's table."""
    home = Home.default()
    try:
        async with aclosing(open_store(config.state.url, home.state)) as store:
            accounts = Accounts(Vault(store, config.state, home), lambda: config, is_shared=False)
            deleted, kept = await accounts.forget_source(name)
    except McpToolsError as error:
        return [f"Its stored credentials, if it has any, were not deleted. {error}"]
    notes = [f"Deleted {counted(deleted, 'stored credential')}."] if deleted else []
    if kept:
        notes.append(
            f"Kept {counted(kept, 'stored credential')} of that name, which another config may use."
        )
    return notes
