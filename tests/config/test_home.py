"""The folders on Windows, where a Store app's children get a private copy of AppData."""

import sqlite3
import sys
from contextlib import closing

import pytest

from mcp_tools.config.home import Home
from tests.clients.machine import files_in, move_home, save

PRIVATE = "AppData/Local/Packages/Claude_pzs8sxrjxfjjc/LocalCache/Local/mcp-tools"
REAL = "AppData/Local/mcp-tools"


@pytest.fixture
def user(tmp_path, monkeypatch):
    monkeypatch.delenv("MCP_TOOLS_HOME")
    return move_home(tmp_path / "user", monkeypatch)


def on_windows():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        return Home.default()


def test_nothing_is_kept_in_appdata(user):
    assert on_windows() == Home.under(user / ".mcp-tools")
    assert list(user.iterdir()) == []


def test_a_config_and_state_in_appdata_are_kept_as_the_app_saw_them(user):
    save(user / REAL / "config.toml", "")
    save(user / REAL / "state/clients/claude-desktop.json", "record")
    save(user / REAL / "state/state.db", "the terminal's")
    save(user / REAL / "state/state.db-wal", "the terminal's log")
    save(user / PRIVATE / "state/state.db", "the app's")
    before = files_in(user / "AppData")

    home = on_windows()
    assert home.config_file == user / REAL / "config.toml"
    assert files_in(user / ".mcp-tools") == {
        home.state / "clients/claude-desktop.json": b"record",
        home.state / "state.db": b"the app's",
    }
    assert files_in(user / "AppData") == before

    save(home.state / "state.db", "newer")
    assert (on_windows().state / "state.db").read_text() == "newer"


def test_what_a_killed_gateway_left_in_its_log_is_kept(user):
    (state := user / REAL / "state").mkdir(parents=True)
    with closing(sqlite3.connect(state / "state.db")) as old:
        old.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t AS SELECT 'key'")
        home = on_windows()
    with closing(sqlite3.connect(home.state / "state.db")) as new:
        assert new.execute("SELECT * FROM t").fetchall() == [("key",)]
