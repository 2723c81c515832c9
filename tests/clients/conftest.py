import os
import sys

import pytest

from mcp_tools.clients.known import CLIENTS
from tests.clients.machine import Settings, move_home


@pytest.fixture(autouse=True)
def user(tmp_path, monkeypatch):
    """A home folder without clients, and `npx` and `uvx` where only a shell's PATH leads."""
    folder = move_home(tmp_path / "Zoë Doe", monkeypatch)
    (programs := folder / "bin").mkdir()
    for name in ("npx", "uvx", "docker"):
        (programs / (f"{name}.exe" if sys.platform == "win32" else name)).touch(0o755)
    monkeypatch.setenv("PATH", f"{programs}{os.pathsep}{os.defpath}")
    for name in [name for name in os.environ if name.startswith("GITHUB_")]:
        monkeypatch.delenv(name)  # CI sets these, and they would follow a server named github.
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mcp_tools.clients.places.SYSTEM_ROOT", folder / "system")
    for name in ("PROGRAMFILES", "PROGRAMDATA", "CLAUDE_CODE_PLUGIN_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture(params=CLIENTS)
def client(request):
    return Settings(request.param)
