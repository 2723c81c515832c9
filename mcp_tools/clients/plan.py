"""A change to a client's settings and our config, to be shown or carried out."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from mcp_tools.clients.files import SettingsFile
from mcp_tools.clients.known import Client
from mcp_tools.clients.record import Record
from mcp_tools.secrets import MASK, Secrets, find_secrets
from mcp_tools.tool import Json

_OPAQUE = re.compile(r"(?<![\w-])(?=[\w-]*\d)[\w-]{24,}")
_ONLY_A_VARIABLE = re.compile(r"(Bearer )?\$\{(env:)?\w+(:-)?\}")


@dataclass
class Plan:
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
    """A secret may go by any name, so all of env and headers is hidden, and whatever is opaque."""

    def hide(name: str, value: Any) -> Any:
        is_plain = name in ("PATH", "MCP_TOOLS_HOME") or _ONLY_A_VARIABLE.fullmatch(str(value))
        return value if is_plain else MASK

    shown: Json = Secrets(find_secrets(table)).mask(table)
    for key in {"env", "headers"} & table.keys():
        shown[key] = {name: hide(name, value) for name, value in table[key].items()}
    if "url" in shown:
        shown["url"] = _OPAQUE.sub(MASK, shown["url"])
    if "args" in shown:
        shown["args"] = [_OPAQUE.sub(MASK, argument) for argument in shown["args"]]
    return shown
