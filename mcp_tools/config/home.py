"""The user's folders."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from platformdirs import PlatformDirs


@dataclass(frozen=True)
class Home:
    config_file: Path
    state: Path
    cache: Path

    @classmethod
    def under(cls, folder: Path) -> Self:
        return cls(folder / "config.toml", folder / "state", folder / "cache")

    @classmethod
    def default(cls) -> Self:
        if folder := os.environ.get("MCP_TOOLS_HOME"):
            return cls.under(Path(folder).expanduser().absolute())
        user = PlatformDirs("mcp-tools", appauthor=False)
        # On macOS and Windows the config and state folders are one and the same.
        return cls(
            user.user_config_path / "config.toml",
            user.user_state_path / "state",
            user.user_cache_path,
        )
