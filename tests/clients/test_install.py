import os
import shutil
import sys
from pathlib import Path

import pytest

from mcp_tools import ConfigError, Gateway
from mcp_tools.config import load_config
from mcp_tools.doctor.clients import check_clients
from tests.clients.machine import SERVERS, TOKEN, Settings, files_in, run
from tests.support import scripted, write_config

WAITS = {"startup_timeout_sec": 60, "required": True}


@pytest.fixture
def cursor():
    return Settings("cursor").holding(SERVERS)


def test_install_twice_then_uninstall(client, home):
    before = client.holding(SERVERS).document
    client.run("install")
    installed = client.text
    assert client.run("install")["changed"] == []
    assert client.text == installed

    assert client.document | {client.section: SERVERS} == before
    (entry,) = client.servers.values()
    assert entry["command"] == sys.executable
    assert entry["args"][-3:] == ["serve", "--config", str(home / "config.toml")]
    servers = load_config().servers
    assert list(servers) == list(SERVERS)
    assert servers["github"].command == shutil.which("npx")
    assert servers["github"].env["GITHUB_TOKEN"] == TOKEN
    assert servers["my notes.v2"].args == SERVERS["my notes.v2"]["args"]

    assert client.run("uninstall")["restored"] == list(SERVERS)
    assert client.document == before
    assert load_config().servers == {}
    assert client.run("uninstall")["changed"] == []


def test_a_client_without_a_file_gets_one(client):
    client.run("install")
    assert list(client.servers) == ["mcp-tools"]
    assert [(f.subject, f.level) for f in check_clients(None)] == [(f"client {client.name}", "ok")]
    client.run("uninstall")
    assert not client.file.exists()


@pytest.mark.parametrize(
    ("name", "expose", "settings"),
    [
        ("claude-code", "", {"type": "stdio", "alwaysLoad": True}),
        ("claude-code", 'expose = "all"', {"type": "stdio"}),
        ("codex", "", WAITS | {"omit_tools_from": ["deferred"]}),
        ("codex", 'expose = "all"', WAITS),
    ],
)
def test_a_client_loads_the_tools_at_once_unless_all_are_listed(home, name, expose, settings):
    (home / "config.toml").write_text(expose)
    (client := Settings(name)).run("install")
    entry = client.servers["mcp-tools"]
    assert {key: entry[key] for key in entry.keys() - {"command", "args", "env"}} == settings


def test_import_copies_once_and_leaves_the_client_alone(client, user, monkeypatch):
    before = client.holding(SERVERS).text
    client.run("import")
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{user}")
    assert client.run("import")["changed"] == []
    assert list(load_config().servers) == list(SERVERS)
    assert client.text == before


@pytest.mark.parametrize("command", ["install", "import", "uninstall"])
def test_a_dry_run_shows_the_change_without_secrets_and_writes_nothing(client, tmp_path, command):
    client.holding(SERVERS)
    if command == "uninstall":
        client.run("install")
    before = files_in(tmp_path)
    shown = run(command, client.name, "--dry-run")
    assert files_in(tmp_path) == before
    assert "github" in shown
    assert "Would write" in shown
    assert TOKEN not in shown + run(command, client.name, "--dry-run", "--json")


@pytest.mark.parametrize(
    "words",
    [
        ["/usr/bin/uv", "run", "--project", "/clone", "mcp-tools", "serve"],
        ["C:\\Program Files\\mcp-tools.exe", "serve"],
        ["python", "-m", "mcp_tools", "serve"],
        ["sh", "-c", "exec mcp-tools serve"],
    ],
)
def test_the_gateway_never_imports_itself(words):
    mine = {"command": words[0], "args": words[1:]}
    other = {"command": "npx", "args": ["acme-mcp-tools", "serve"]}
    report = Settings("cursor").holding({"mine": mine, "other": other}).run("import")
    assert (report["moved"], report["left"]) == ({"other": "other"}, {})


def test_an_entry_whose_env_is_null_is_reported(monkeypatch):
    for variable in ("MCP_TOOLS_HOME", "XDG_STATE_HOME"):
        monkeypatch.delenv(variable, raising=False)
    entry = {"command": "mcp-tools", "args": ["serve"], "env": None}
    cursor = Settings("cursor").holding({"gateway": entry})
    assert cursor.run("install", "--dry-run")["entry"]["command"] == sys.executable


def test_an_entry_written_by_hand_keeps_its_name_config_and_options(user):
    config = user / "mine.toml"
    config.write_text("# Mine.\nbuiltin = false\n")
    arguments = ["serve", f"--config={config}", "--root", "/work"]
    mine = {"command": "mcp-tools", "args": arguments, "env": {"A": "b"}, "disabled": True}
    client = Settings("cursor").holding({"gateway": mine} | SERVERS)
    client.run("install")
    entry = client.servers["gateway"]
    assert entry["args"][-5:] == ["serve", "--config", str(config), "--root", "/work"]
    assert entry["env"]["A"] == "b"
    assert "disabled" not in entry
    assert config.read_text().startswith("# Mine.\nbuiltin = false\n")
    assert list(load_config(config).servers) == list(SERVERS)
    client.run("uninstall")
    assert client.servers == {"gateway": mine} | SERVERS
    assert config.read_text() == "# Mine.\nbuiltin = false\n"
    client.run("uninstall")
    assert client.servers == SERVERS


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"command": "npx"}, "another server is named"),
        ({"command": "sh", "args": ["-c", "mcp-tools serve"]}, "in a shell"),
    ],
)
def test_an_entry_that_would_be_lost_is_not_replaced(entry, message):
    client = Settings("cursor").holding({"mcp-tools": entry})
    with pytest.raises(ConfigError, match=message):
        client.run("install")
    assert client.servers == {"mcp-tools": entry}


def test_a_server_added_again_replaces_its_older_self(cursor):
    cursor.run("install")
    renewed = SERVERS["github"] | {"env": {"GITHUB_TOKEN": "renewed"}}
    cursor.holding(cursor.servers | {"github": renewed}).run("install")
    assert set(load_config().servers) == set(SERVERS)
    assert load_config().servers["github"].env["GITHUB_TOKEN"] == "renewed"
    cursor.run("uninstall")
    assert cursor.servers == SERVERS | {"github": renewed}
    assert load_config().servers == {}


def test_a_name_that_the_config_uses_is_not_taken(cursor, home):
    (home / "config.toml").write_text('[servers.github]\ncommand = "other"\n')
    assert cursor.run("install")["moved"]["github"] == "github-cursor"
    cursor.run("uninstall")
    assert {name: s.command for name, s in load_config().servers.items()} == {"github": "other"}


def test_an_edited_server_outlives_uninstall_and_is_not_doubled(cursor, home):
    cursor.run("install")
    config = home / "config.toml"
    edited = config.read_bytes().replace(b"[servers.github]", b"[servers.github]\ntimeout = 7")
    config.write_bytes(edited)
    cursor.run("uninstall")
    assert cursor.servers == SERVERS
    cursor.run("install")
    assert list(load_config().servers) == list(SERVERS)
    assert load_config().servers["github"].timeout == 7


def test_servers_come_back_even_from_a_broken_config(cursor, home):
    cursor.run("install")
    (home / "config.toml").write_text("[servers\n")
    assert "line 1" in cursor.run("uninstall")["notes"][0]
    assert cursor.servers == SERVERS
    assert (home / "config.toml").read_text() == "[servers\n"


def test_two_clients_share_servers_only_when_asked(cursor, home):
    cursor.run("install")
    codex = Settings("codex").holding({"docs": {"command": "npx"}})
    codex.run("install")
    assert list(load_config(Path(codex.servers["mcp-tools"]["args"][-1])).servers) == ["docs"]

    Settings("vscode").run("install", "--config", home / "config.toml")
    cursor.run("uninstall")
    assert list(load_config().servers) == list(SERVERS)


def test_doctor_judges_an_entry_by_the_config_that_it_serves(cursor, user):
    cursor.run("install", "--config", config := user / "mine.toml")
    assert [finding.level for finding in check_clients(config)] == ["ok"]
    [other] = check_clients(None)
    assert other.level == "warning"
    assert str(config) in other.mend
    config.unlink()
    [gone] = check_clients(config)
    assert gone.level == "broken"
    assert gone.mend.endswith("mcp-tools uninstall cursor")


@pytest.mark.parametrize("command", ["install", "import"])
async def test_a_server_named_like_a_pack_keeps_its_name(home, command):
    write_config(home, builtin=True)
    Settings("cursor").holding({"time": scripted(home, "tick")}).run(command)
    async with Gateway(home / "config.toml") as gateway:
        await gateway.catalog.wait()
        assert [name for name in gateway.catalog.tools if name.startswith("time")] == ["time__tick"]


def test_a_server_that_an_earlier_import_renamed_is_not_doubled(home):
    client = Settings("cursor").holding({"git": {"command": "npx"}})
    client.run("import")
    config = home / "config.toml"
    config.write_bytes(config.read_bytes().replace(b"servers.git", b"servers.git-cursor"))
    assert client.run("install")["moved"] == {"git": "git-cursor"}
    assert list(load_config().servers) == ["git-cursor"]


def test_a_table_that_a_person_wrote_keeps_replacing_its_pack(home):
    npx = shutil.which("npx")
    (home / "config.toml").write_text(f"[servers.git]\ncommand = '{npx}'\n")
    client = Settings("claude-desktop").holding({"git": {"command": "npx"}})
    assert client.run("install")["moved"] == {"git": "git"}
    assert [finding.level for finding in check_clients(None)] == ["ok"]


def test_a_server_named_like_an_included_one_stays_in_the_client(cursor, home):
    (home / "team.toml").write_text("servers.github.command = 'team-github'")
    write_config(home, include=["team.toml"])
    assert "includes" in cursor.run("install")["left"]["github"]
    assert "github" in cursor.servers
    assert "github" not in (home / "config.toml").read_text()
