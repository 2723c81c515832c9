"""A config and a secret file, edited in the ways that people and Kubernetes edit them."""

import sys
import time
from collections.abc import Awaitable, Callable
from itertools import count
from pathlib import Path

import anyio
import tomlkit

from mcp_tools.tool import Json

CHANGES = ("add", "change", "rotate", "narrow", "remove", "widen")
WAYS = ("in place", "by rename", "swapped symlink")
WRITE, READ = "tool0", "tool1"

Ask = Callable[[str], Awaitable[str]]
"""Calls a tool, and gives the text of its result or of its error."""


class Edits:
    """`steady` is never touched, `edited` is changed and has the secret, `extra` comes and goes."""

    def __init__(self, home: Path, way: str) -> None:
        self.home = home
        self.ledger = home / "ledger"
        self._way = way
        self._numbers = count()
        self._edition, self._token = "first", "first-token"
        self._has_extra = self._is_narrow = False
        self.ledger.touch()
        self._save("token", self._token)
        self._save("config.toml", tomlkit.dumps(self.config))

    async def seconds_to_effect(self, change: str, ask: Ask) -> float:
        """Make one change, and call until it shows."""
        tool, sign = self._make(change)
        began = time.perf_counter()
        with anyio.fail_after(60):
            while sign not in await ask(tool):
                await anyio.sleep(0.05)
        return time.perf_counter() - began

    def _make(self, change: str) -> tuple[str, str]:
        """The tool that will show the change, and what it will then say."""
        new = f"value-{next(self._numbers):06}"
        match change:
            case "rotate":
                self._token = new
                self._save("token", new)
                return f"edited__{READ}", new[::-1]
            case "change":
                self._edition = new
                effect = f"edited__{READ}", new[::-1]
            case "add" | "remove":
                self._has_extra = change == "add"
                effect = f"extra__{READ}", "extra"[::-1] if self._has_extra else "TOOL_NOT_FOUND"
            case _:
                self._is_narrow = change == "narrow"
                sign = "PERMISSION_DENIED" if self._is_narrow else "steady"[::-1]
                effect = f"steady__{WRITE}", sign
        self._save("config.toml", tomlkit.dumps(self.config))
        return effect

    @property
    def config(self) -> Json:
        servers = {
            "steady": self._server("steady"),
            "edited": self._server(self._edition, "${file:token}"),
        }
        denied = [f"steady__{WRITE}"] if self._is_narrow else []
        return {
            "builtin": False,
            "search": {"strategy": "keyword"},
            "role": "clerk",
            "roles": {"clerk": {"max_risk": "write", "deny": denied}},
            "tools": {f"*__{READ}": {"risk": "read"}},
            "servers": servers | ({"extra": self._server("extra")} if self._has_extra else {}),
        }

    def _server(self, edition: str, token: str = "") -> Json:
        script = str(Path(__file__).with_name("upstream.py"))
        return {
            "command": sys.executable,
            "args": ["-S", script, "2", str(self.ledger)],
            "env": {"EDITION": edition, "TOKEN": token},
            "mode": "legacy",
        }

    def _save(self, name: str, text: str) -> None:
        file, draft = self.home / name, self.home / "..draft"
        if self._way == "in place":
            file.write_text(text, encoding="utf-8")
        elif self._way == "by rename":
            draft.write_text(text, encoding="utf-8")
            draft.replace(file)
        else:
            # The file is a link through a link to a folder, and only the middle one changes.
            (folder := self.home / f"..{next(self._numbers)}").mkdir()
            (folder / name).write_text(text, encoding="utf-8")
            draft.symlink_to(folder.name)
            draft.replace(self.home / f"..{name}")
            if not file.is_symlink():
                file.symlink_to(f"..{name}/{name}")
