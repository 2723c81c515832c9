"""A planned change to a client's settings and our config, and the record that can undo it."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from mcp_tools.clients.files import Edit, SettingsFile, write
from mcp_tools.clients.known import CLIENTS, Client, config_of
from mcp_tools.clients.translate import ONLY_A_VARIABLE
from mcp_tools.config.file import is_gateway
from mcp_tools.config.home import Home
from mcp_tools.errors import ConfigError
from mcp_tools.secrets import MASK, Secrets, find_secrets
from mcp_tools.tool import Json

_OPAQUE = re.compile(r"(?<![\w-])(?=[\w-]*\d)[\w-]{24,}")


class Moved(BaseModel):
    """A server that `install` took from a client."""

    entry: Json
    source: str
    """The entry as the person wrote it, comments included."""
    config: Path
    name: str
    table: Json | None
    """What was added to the config under that name; None if it was there already."""
    found: Json | None = None
    """The table that was there already, to tell later what has been changed in it."""
    is_forced: bool = False
    """Whether the person moved it although the client's settings name it."""


class Record(BaseModel):
    """What was taken from one client, kept in the state folder so that it can be given back."""

    moved: dict[str, Moved] = {}
    imported_into: set[Path] = set()
    edits: list[Edit] = []
    config_edits: list[Edit] = []
    """What `install` did to the client's file and to the config, oldest first."""
    left: set[str] | None = None
    """The servers that the last `install` left in the client, if that is known."""
    created_file: bool = False
    own_entry: Json = {}
    """The entry for the gateway that the person had written, under its name."""

    @classmethod
    def load(cls, client: Client) -> Self:
        file = _record_file(client)
        try:
            return cls.model_validate_json(file.read_bytes()) if file.exists() else cls()
        except ValidationError:
            raise ConfigError(f"{file} is damaged. Delete it, and restore a backup.") from None

    def forget(self, name: str) -> None:
        """Drop all that would bring a moved server back."""
        ours = self.moved.pop(name).name
        self.edits = [edit for edit in self.edits if edit.name != name]
        self.config_edits = [edit for edit in self.config_edits if edit.name != ours]

    def save(self, client: Client) -> None:
        if self.moved or self.imported_into or self.edits:
            write(_record_file(client), self.model_dump_json(indent=2), private=True)
        else:
            _record_file(client).unlink(missing_ok=True)


def configs_of_others(client: Client) -> set[Path]:
    """The configs that hold or serve another client's servers."""
    used: set[Path] = set()
    for other in CLIENTS.values():
        if other is client:
            continue
        record = Record.load(other)
        used |= record.imported_into | {moved.config for moved in record.moved.values()}
        with suppress(ConfigError):
            entries = SettingsFile(other.file, other.section).servers.values()
            used |= {config_of(entry) for entry in entries if is_gateway(entry)}
    return {path.resolve() for path in used}


def _record_file(client: Client) -> Path:
    return Home.default().state / "clients" / f"{client.name}.json"


@dataclass
class Plan:
    """Files edited in memory, and what to tell the person. Nothing is written before `apply`."""

    client: Client
    settings: SettingsFile
    record: Record
    configs: list[SettingsFile] = field(default_factory=list)
    entry: Json | None = None
    added: Json = field(default_factory=dict)
    moved: dict[str, str] = field(default_factory=dict)
    left: dict[str, str] = field(default_factory=dict)
    restored: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def start(cls, client: Client) -> Self:
        return cls(client, SettingsFile(client.file, client.section), Record.load(client))

    @property
    def all_entries(self) -> Json:
        """The client's entries by name, with those that have been moved."""
        moved = {name: moved.entry for name, moved in self.record.moved.items()}
        return moved | self.settings.servers

    def apply(self) -> list[Path]:
        """Write the files and return their backups. A server is in some file at every moment."""
        files = [self.settings, *self.configs]
        for file in files:
            file.check_writable()
        backups = [backup for file in files if (backup := file.back_up())]
        # Whichever file gains servers is written first. If both do, the backups hold them.
        is_client_first = bool(self.restored) and not self.moved
        if is_client_first:
            self.settings.save()
        for config in self.configs:
            config.save_as_config()
        self.record.save(self.client)
        if not is_client_first:
            self.settings.save()
        return backups

    def report(self) -> Json:
        return {
            "client": self.client.name,
            "changed": [str(file.path) for file in (self.settings, *self.configs) if file.changed],
            "entry": self.entry and _masked(self.entry),
            "added": {name: _masked(table) for name, table in self.added.items()},
            "moved": self.moved,
            "left": self.left,
            "restored": self.restored,
            "notes": self.notes,
        }


def _masked(table: Json) -> Json:
    """A table that is safe to show.

    A secret may go by any name, so this hides all of env and headers, and any long opaque word.
    """

    def hide(name: str, value: Any) -> Any:
        is_plain = name in ("PATH", "MCP_TOOLS_HOME") or ONLY_A_VARIABLE.fullmatch(str(value))
        return value if is_plain else MASK

    shown: Json = Secrets(find_secrets(table)).mask(table)
    for key in filter(table.get, ("env", "headers")):
        shown[key] = {name: hide(name, value) for name, value in table[key].items()}
    if "url" in shown:
        shown["url"] = _OPAQUE.sub(MASK, shown["url"])
    if "args" in shown:
        shown["args"] = [_OPAQUE.sub(MASK, argument) for argument in shown["args"]]
    return shown
