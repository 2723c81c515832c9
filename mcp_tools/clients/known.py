"""Where each client keeps a user's servers, and how it reads them."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mcp_tools.config.home import claude_desktop_copies


@dataclass(frozen=True)
class Client:
    name: str
    locate: Callable[[], Path]
    section: str = "mcpServers"
    variables: Literal["none", "shell", "editor"] = "none"
    """What it fills in: nothing, `${X}` and `${X:-default}`, or `${env:X}` and its kin."""
    starts_in_project: bool = True

    @property
    def file(self) -> Path:
        return self.locate()

    @property
    def shares_environment(self) -> bool:
        """Whether its servers inherit every variable, and not only a short list."""
        return self.variables != "none"


def _folder(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).absolute()


def application_data() -> Path:
    if sys.platform == "win32":
        return _folder("APPDATA", Path.home() / "AppData/Roaming")
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support"
    return _folder("XDG_CONFIG_HOME", Path.home() / ".config")


def _claude_desktop() -> Path:
    file = "Claude/claude_desktop_config.json"
    # A Store app opens its private copy, or else the real file. With neither, it makes the copy.
    files = [copy / "Roaming" / file for copy in claude_desktop_copies()]
    files.append(application_data() / file)
    return next(filter(Path.exists, files), files[0])


def _claude_code() -> Path:
    return _folder("CLAUDE_CONFIG_DIR", Path.home()) / ".claude.json"


def claude_code_settings() -> Path:
    return _folder("CLAUDE_CONFIG_DIR", Path.home() / ".claude") / "settings.json"


def _codex() -> Path:
    return _folder("CODEX_HOME", Path.home() / ".codex") / "config.toml"


CLIENTS = {
    client.name: client
    for client in (
        Client("claude-desktop", _claude_desktop, starts_in_project=False),
        Client("claude-code", _claude_code, variables="shell"),
        Client("cursor", lambda: Path.home() / ".cursor/mcp.json", variables="editor"),
        Client("vscode", lambda: application_data() / "Code/User/mcp.json", "servers", "editor"),
        Client("codex", _codex, "mcp_servers"),
    )
}
