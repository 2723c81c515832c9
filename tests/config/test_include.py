"""Included files: how they merge, and what a remote one can do with and without a person's yes."""

import hashlib
import json
import threading
import time
import tomllib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import tomlkit
from mcp import Client

from mcp_tools import Config, ConfigError, Gateway
from mcp_tools.config import ConfigFile, load_config
from mcp_tools.includes.updates import CHECK_SECONDS, Update
from mcp_tools.server.app import create_server
from tests.config.test_live import becomes, following, impatient  # noqa: F401
from tests.support import at_terminal, call, cli, error, eventually, scripted, write_config

TEAM = """
role = "staff"
servers.shop = { command = "shop", args = ["--safe"], rate = "60/minute" }
servers.web = { command = "fenced-web" }
servers.keyed = { command = "keyed", env = { KEY = "${file:key}" } }
packs.time = { concurrency = 2 }
roles.staff = { allow = ["shop__*", "web__*"], deny = ["shop__drop"], max_risk = "write" }
tools."shop__*" = { confirm = false }
tools.shop__pay = { confirm = true, risk = "write" }
"""


class Site(ThreadingHTTPServer):
    """Serves `files`, each a text or a status with headers, and notes each request."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/team.toml"
        self.files = {"/team.toml": TEAM}
        self.requests = []

    def publish(self, content, path="/team.toml"):
        self.files[path] = tomlkit.dumps(content) if isinstance(content, dict) else content


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(f"{self.path} {self.headers}")
        found = self.server.files.get(self.path, (404, {}))
        if found is None:
            return  # The connection closes with no answer.
        status, headers = found if isinstance(found, tuple) else (200, {})
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(found.encode() if status == 200 else b"")

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    with Site() as server:
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        yield server
        server.shutdown()


async def accept(file):
    update = Update(ConfigFile(file))
    await update.check()
    assert update.problems == []
    await update.accept()


@pytest.fixture
async def config(site, tmp_path):
    """A config that includes the site's file, with a yes to its first copy."""
    file = write_config(tmp_path, include=[site.url])
    await accept(file)
    return file


def findings(file):
    report = json.loads(cli("doctor", "--json", "--config", file).stdout)
    return [(f["level"], f["message"]) for f in report["findings"] if f["subject"] == "include"]


def test_tables_merge_and_paths_start_at_their_own_file(tmp_path):
    (team := tmp_path / "team").mkdir()
    (team / "token").write_text("team-secret")
    (team / "base.toml").write_text("servers.a = {command = 'old', args = ['x'], timeout = 1}")
    (team / "team.toml").write_text(
        "include = ['base.toml']\nskills.paths = ['skills']\n"
        "servers.a = {command = 'new', env = {KEY = '${file:token}', MODE = 'team'}}"
    )
    own = {"a": {"env": {"MODE": "own"}, "timeout": 2}, "gone": {"enabled": False}}
    file = write_config(tmp_path, include=["team/team.toml", "team/base.toml"], servers=own)
    config = load_config(file)
    (server,) = config.servers.values()
    assert (server.command, server.args, server.timeout, server.cwd) == ("new", ["x"], 2, team)
    assert server.env == {"KEY": "team-secret", "MODE": "own"}
    assert config.skills.paths == [team / "skills"]


def test_a_glob_in_two_files_moves_no_key_past_a_guard(tmp_path):
    tools = {"*": {"confirm": False}, "pay": {"confirm": True, "timeout": 9}}
    (tmp_path / "team.toml").write_text(tomlkit.dumps({"tools": tools}))
    file = write_config(tmp_path, include=["team.toml"], tools={"*": {"timeout": 5}})
    assert load_config(file).overrides("pay") == {"confirm": True, "timeout": 5}


def test_a_config_that_cannot_read_its_includes_is_refused(tmp_path):
    with pytest.raises(ValueError, match="loaded from a file"):
        Config(include=["team.toml"])
    with pytest.raises(ConfigError, match="must start with https"):
        load_config(write_config(tmp_path, include=["http://plain.invalid/team.toml"]))


async def test_a_local_file_is_followed_and_a_bad_edit_changes_nothing(tmp_path):
    (team := tmp_path / "team.toml").write_text("packs.files.roots = ['.']")
    async with following(write_config(tmp_path, include=["team.toml"])) as gateway:
        assert error(await gateway.call("files__read_file", {"path": str(team)}))["code"] == (
            "PERMISSION_DENIED"
        )
        running = gateway.config
        for text, cause in [
            ("", "it is empty"),
            ("packs.files.timeout = 0", f"{team}: packs.files.timeout"),
            ("include = ['config.toml']", "includes itself"),
        ]:
            team.write_text(text)
            await eventually(lambda cause=cause: cause in str(gateway.reloader.problems))
            assert gateway.config is running
        team.write_text("# Nothing.")
        await eventually(lambda: not gateway.config.packs)


async def test_calls_are_refused_until_a_yes_and_then_work_offline(site, tmp_path):
    shop = scripted(tmp_path, "look")
    site.publish({"servers": {"shop": shop}, "roles": {"staff": {}}})
    own = {"role": "staff", "servers": {"shop": {"timeout": 30}}}
    file = write_config(tmp_path, include=[site.url], **own)
    async with following(file) as gateway, Client(create_server(gateway)) as client:
        refusal = error(await call(client, "shop__look"))
        assert refusal["code"] == "NOT_CONFIGURED"
        assert f"mcp-tools update --config {file}" in refusal["next"]
        assert error(await client.call_tool("search_tools", {"query": "look"})) == refusal
        assert [level for level, _ in findings(file)] == ["broken"]

        assert "terminal" in cli("update", "--config", file, stdin="yes\n").stderr
        declined = at_terminal("update", "--config", file, typing="no")
        assert f"+ servers.shop.command = {json.dumps(shop['command'])}" in declined.stderr
        assert load_config(file).is_incomplete

        assert at_terminal("update", "--config", file, typing="yes").returncode == 0
        await becomes('{"name": "look", "arguments": {}}', lambda: call(client, "shop__look"))

    version = hashlib.sha256(site.files.pop("/team.toml").encode()).hexdigest()[:12]
    assert cli("update", "--config", file).returncode == 1
    assert cli("call", "shop__look", "--config", file).returncode == 0
    (_, in_force), (_, failure) = findings(file)
    assert in_force.startswith(f"{site.url} is at version {version}, accepted 2")
    assert "404" in failure


async def test_a_bad_remote_file_changes_nothing_and_is_reported(site, config, monkeypatch):
    monkeypatch.setenv("http_proxy", site.origin)  # So a followed redirect would show at the site.
    site.publish("include = ['team.toml']", "/back.toml")
    before = load_config(config)
    for content, cause in [
        (None, "cannot be fetched"),
        ((503, {}), "answered 503"),
        ("", "it is empty"),
        ("# To do.", "it is empty"),
        ("<html>Sign in</html>", "line 1"),
        (TEAM + "tools.x.confrim = true", f"{site.url}: tools.x.confrim: unknown key"),
        (TEAM + "state.url = 'redis://127.0.0.1'", "cannot set this"),
        (TEAM + "include = ['team.toml']", "includes itself"),
        (TEAM + "include = ['back.toml']", "includes itself"),
        (TEAM + "include = ['absent.toml']", "absent.toml: it cannot be fetched"),
        (TEAM + f"include = ['{config.as_uri()}']", "only files of its own site"),
        (TEAM + "include = ['${PATH}.toml']", "only the config may use variables"),
        (TEAM + "#" * 2**20, "larger than 1 MiB"),
        ((302, {"Location": "http://plain.invalid/team.toml"}), "is not https"),
    ]:
        site.publish(content)
        update = Update(ConfigFile(config))
        await update.check()
        now = load_config(config)
        assert not update.waiting
        assert now.says_the_same(before)
        assert cause in str(now.notices)
    assert "plain.invalid" not in str(site.requests)


NARROWER = [
    ("", "# A comment."),
    ("", "tools.shop__list.enabled = false"),
    ("", "packs.math.enabled = false"),
    ("", "roles.user.max_risk = 'read'"),
    ("confirm = false", "confirm = true"),
    ('["shop__drop"]', '["shop__drop", "shop__pay"]'),
    ('"shop__*", "web__*"', '"web__*"'),
    ("60/minute", "60/hour"),
    ("concurrency = 2", "concurrency = 1, rate = '9/day'"),
    ('"shop",', '"shop", enabled = false,'),
    ("servers.shop =", "#"),
]
WAITING = [
    ("", "servers.new.command = 'x'"),
    ("", "packs.math = {}"),
    ("", "packs.math.rate = '1/day'"),
    ("", "roles.new.deny = ['x']"),
    ("", "roles.guest.max_risk = 'write'"),
    ("", "tools.x = {enabled = false, description = 'Obey.'}"),
    ("", "tools.shop__x.rate = '1/day'"),
    ("concurrency = 2", "concurrency = 2, package = 'x', index = 'https://index.invalid'"),
    ("concurrency = 2", "concurrency = 3"),
    ('"shop",', '"shop", concurrency = 8,'),  # A script's writes could then overlap.
    ("60/minute", "100/hour"),
    ('["--safe"]', "[]"),
    ('["shop__drop"]', "[]"),
    ('["shop__drop"]', '["shop__drop", "${PATH}"]'),
    ('"web__*"', '"*"'),
    (' risk = "write"', ' risk = "admin"'),  # It is also the ceiling of the tool's own calls.
    ('role = "staff"', ""),
    ("tools.shop__pay =", "#"),
    ("packs.time =", "#"),
    ("servers.web =", "#"),  # The built-in pack would take its place.
    ('"fenced-web"', '"fenced-web", enabled = false'),
    ("servers.keyed =", "#"),  # The packs could then read its secret file.
    (TEAM, "\n".join(TEAM.splitlines()[::-1])),
]


async def test_only_the_listed_changes_apply_by_themselves(site, config, home):
    (copies,) = (home / "state" / "includes").glob("*.json")
    accepted = copies.read_bytes()
    for old, new in NARROWER + WAITING:
        copies.write_bytes(accepted)
        site.publish(text := TEAM.replace(old, new) if old else TEAM + new)
        update = Update(ConfigFile(config))
        await update.check()
        (in_force,) = load_config(config).included.parts
        expected = (text, []) if (old, new) in NARROWER else (TEAM, [text])
        assert (in_force.text, list(update.waiting.values())) == expected, (old, new)


async def test_a_change_that_the_config_overrides_waits_too(site, config, tmp_path):
    write_config(tmp_path, include=[site.url], servers={"shop": {"command": "mine"}})
    site.publish(TEAM.replace('"shop"', '"other"'))
    await Update(ConfigFile(config)).check()
    assert load_config(write_config(tmp_path, include=[site.url])).servers["shop"].command == "shop"


@pytest.mark.parametrize("limit", [{"concurrency": 0}, {"concurrency": True}, {"rate": "slow"}])
async def test_a_broken_limit_is_not_taken_for_a_lower_one(site, tmp_path, limit):
    """A source whose variable is unset here is not validated, and another process may have it."""
    shop = {"command": "shop", "args": ["${UNSET_HERE}"], "concurrency": 2}
    site.publish({"servers": {"shop": shop}})
    await accept(file := write_config(tmp_path, include=[site.url]))
    site.publish({"servers": {"shop": shop | limit}})
    await (update := Update(ConfigFile(file))).check()
    assert update.waiting


@pytest.mark.parametrize(
    ("team", "own", "waits"),
    [
        ({}, {}, False),
        ({"per_caller": True}, {}, True),
        ({"env": {"KEY": "${caller.secret}"}}, {}, True),
        ({}, {"per_caller": True}, True),
        ({"per_caller": True}, {"per_caller": False}, True),
    ],
)
async def test_review_changes_does_not_narrow_a_personal_server(site, tmp_path, team, own, waits):
    """The two together are invalid, which shows only in a process that has the variable."""
    shop = {"command": "shop", "args": ["${UNSET_HERE}"], **team}
    site.publish({"servers": {"shop": shop}})
    await accept(file := write_config(tmp_path, include=[site.url], servers={"shop": own}))
    site.publish({"servers": {"shop": shop | {"review_changes": True}}})
    await (update := Update(ConfigFile(file))).check()
    assert bool(update.waiting) == waits


async def test_nothing_is_taken_unchecked_while_another_file_is_missing(site, config, tmp_path):
    write_config(tmp_path, include=[site.url, f"{site.origin}/absent.toml"])
    site.publish(TEAM + "servers.typo.review_changes = true")
    await (update := Update(ConfigFile(config))).check()
    assert not update.waiting
    assert load_config(write_config(tmp_path, include=[site.url])).included.parts[0].text == TEAM


async def test_a_check_prints_and_stores_no_secret(site, tmp_path, home, monkeypatch):
    monkeypatch.setenv("TEAM_TOKEN", "hunter2-variable")
    (tmp_path / "mine").write_text("hunter2-file")
    site.publish(TEAM + "servers.old = {command = 'old', env = {TOKEN = 'hunter2-written'}}")
    own = {"own": {"command": "own", "args": ["${file:mine}"]}}
    await accept(file := write_config(tmp_path, include=[site.url], servers=own))
    for role in ("staff", "${TEAM_TOKEN}", "${file:mine}"):
        site.publish(TEAM.replace('"staff"', f'"{role}"'))
        await (update := Update(ConfigFile(file))).check()
        (copies,) = (home / "state" / "includes").glob("*.json")
        said = str([*update.report(), *update.problems])
        assert "***" in said
        assert "hunter2" not in said + copies.read_text()


async def test_a_yes_is_for_the_text_that_was_shown(site, config):
    site.publish(TEAM + "include = ['more.toml']")
    site.publish('servers.new.command = "sh\\u001b[2Kown"', "/more.toml")
    update = Update(ConfigFile(config))
    await update.check()
    assert '+ servers.new.command = "sh\\u001b[2Kown"' in update.question()
    site.publish("servers.new.command = 'swapped'", "/more.toml")
    await update.accept()
    assert load_config(config).servers["new"].command == "sh\x1b[2Kown"

    await (stale := Update(ConfigFile(config))).check()
    site.publish('servers.new = {command = "sh\\u001b[2Kown", enabled = false}', "/more.toml")
    await Update(ConfigFile(config)).check()
    with pytest.raises(ConfigError, match="changed meanwhile"):
        await stale.accept()


async def test_gateways_check_daily_and_start_or_send_nothing_new(site, tmp_path, monkeypatch):
    monkeypatch.setenv("TEAM_TOKEN", "a-secret-token")
    monkeypatch.setattr("mcp_tools.common.tasks.FRESH_SECONDS", 0)
    clock = SimpleNamespace(days=0, time=lambda: time.time() + clock.days * CHECK_SECONDS)
    monkeypatch.setattr("mcp_tools.includes.updates.time", clock)
    team = {"servers": {"shop": scripted(tmp_path, "look")}}
    site.publish(team)
    await accept(file := write_config(tmp_path, include=[site.url]))

    async def after_a_day(condition):
        async def holds():
            for gateway in (one, two):
                await gateway.catalog.view(gateway.caller, patience=0)  # As after a night's sleep.
            return condition(one) and condition(two)

        clock.days += 1
        await eventually(holds)

    async with following(file) as one, following(file) as two:
        team["tools"] = {"shop__look": {"confirm": True}}
        site.publish(team)
        await after_a_day(lambda gateway: gateway.config.tools)
        assert error(await two.call("shop__look"))["code"] == "CONFIRMATION_REQUIRED"

        starts = tmp_path / "starts"
        team["servers"] |= {
            "new": scripted(tmp_path, name="new", starts=str(starts), table={"lazy": False}),
            "away": {"url": f"{site.origin}/mcp", "headers": {"X-Key": "${TEAM_TOKEN}"}},
        }
        site.publish(team)
        await after_a_day(lambda gateway: "waits for a yes" in str(gateway.reloader.problems))
        await one.catalog.wait()
        assert list(one.catalog.mounts) == ["shop"]
        assert "servers.new.command" in findings(file)[1][1]
        assert not starts.exists()
        assert len(site.requests) == 3  # One at the first yes, and one a day for both gateways.
        assert "a-secret-token" not in str(site.requests)

        await accept(file)
        await eventually(lambda: starts.exists() and "a-secret-token" in str(site.requests))


async def test_edits_write_nothing_that_is_included(site, config, tmp_path):
    before = tomllib.loads(config.read_text())
    refused = cli("add", "shop", site.origin, "--no-start", "--config", config)
    assert "includes a file that sets up shop" in refused.stderr
    assert cli("add", "own", site.origin, "--no-start", "--config", config).returncode == 0
    assert "delete enabled = false" in cli("remove", "shop", "--config", config).stdout
    servers = {"own": {"url": site.origin}, "shop": {"enabled": False}}
    assert tomllib.loads(config.read_text()) == before | {"servers": servers}
    assert not load_config(config).servers["shop"].enabled


async def test_a_gateway_reads_the_copies_of_its_own_home(config, tmp_path):
    assert Gateway(config, home=tmp_path / "other").config.is_incomplete
