"""What was taken from a client, so that it can be given back."""

from contextlib import suppress
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from mcp_tools.clients.entry import config_of
from mcp_tools.clients.files import Edit, SettingsFile, write
from mcp_tools.clients.known import CLIENTS, Client
from mcp_tools.config.client_json import is_gateway
from mcp_tools.config.home import Home
from mcp_tools.errors import ConfigError
from mcp_tools.tool import Json


class Moved(BaseModel):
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
        file = _file(client)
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
            write(_file(client), self.model_dump_json(indent=2), private=True)
        else:
            _file(client).unlink(missing_ok=True)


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


def _file(client: Client) -> Path:
    return Home.default().state / "clients" / f"{client.name}.json"
