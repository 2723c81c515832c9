"""`risks`, and the commands that point to it."""

import json
import shlex
import sys

import pytest

from mcp_tools.cli.risks import suggest_risk
from mcp_tools.config import load_config
from tests.support import cli, scripted, write_config
from tests.support.commands import at_terminal

DECLARED = ["ping", {"name": "list_and_burn", "annotations": {"destructiveHint": True}}]


def bare(*names):
    return [{"name": name, "annotations": {}} for name in names]


def risks_in(config):
    return {name: table.risk for name, table in load_config(config).tools.items()}


@pytest.mark.parametrize(
    ("name", "risk"),
    [
        ("list_tables", "read"),
        ("jira_get_comment", "read"),
        ("getWorkflowRun", "read"),
        ("API-post-page", "write"),
        ("get_or_create_user", "write"),
        ("search_replace", "destructive"),
        ("find_and_frobnicate", None),
        ("run_check", None),
        ("read_query", None),
        ("listen", None),
    ],
)
def test_what_a_name_suggests(name, risk):
    assert suggest_risk(name) == risk


def test_forty_tools_take_a_few_answers(home):
    reads = [f"get_{number}" for number in range(36)]
    tools = bare(*reads, "add_row", "drop_table", "frob", "zap")
    config = write_config(home, servers={"db": scripted(home, *DECLARED, *tools)})
    answers = ["but 99", "but 2", "y", "", "w", "d", "", "q"]
    done = at_terminal("risks", "db", typing="\n".join(answers))
    assert "38 of 40" in done.stdout
    assert risks_in(config) == {f"db__{name}": "read" for name in reads} | {
        "db__get_1": "write",
        "db__add_row": "write",
        "db__drop_table": "destructive",
    }
    left = json.loads(cli("risks", "db", "--json").stdout)
    assert [tool["name"] for tool in left] == ["db__frob", "db__zap"]


def test_nothing_is_set_without_a_terminal(home):
    config = write_config(home, servers={"db": scripted(home, *DECLARED, *bare("list_tables"))})
    done = cli("risks", "db", stdin="y\ny\n")
    assert "db__list_tables" in done.stdout
    assert "list_and_burn" not in done.stdout
    assert risks_in(config) == {}


def test_an_answer_reaches_only_its_own_tool(home):
    table = scripted(home, *bare("get*", "get_all"), table={"prefix": False})
    config = write_config(home, servers={"db": table})
    at_terminal("risks", "db", typing="but 2\n")
    assert risks_in(config) == {"db__get[*]": "read"}
    assert [tool["name"] for tool in json.loads(cli("risks", "db", "--json").stdout)] == ["get_all"]


def test_add_and_doctor_report_just_the_tools_that_declare_nothing(home):
    write_config(home, servers={"all": scripted(home, DECLARED[1], name="all")})
    mixed = scripted(home, *DECLARED, *bare("list_tables"))
    assert "mcp-tools risks db" in cli("add", "db", "--", mixed["command"], *mixed["args"]).stdout
    findings = json.loads(cli("doctor", "--json").stdout)["findings"]
    [warning] = [f for f in findings if f["level"] == "warning" and "source" in f["subject"]]
    assert warning["message"].endswith("destructive: db__list_tables.")
    assert "mcp-tools risks db" in warning["mend"]


def test_a_tool_that_starts_to_declare_the_risk_it_had_has_not_changed(home):
    write_config(home, servers={"db": scripted(home, *bare("list_and_burn"))})
    assert "db__list_and_burn" in cli("risks", "db").stdout
    scripted(home, DECLARED[1])
    assert "Every tool of db has a risk" in cli("risks", "db").stdout
    assert json.loads(cli("changes", "--json").stdout) == []


SLACK = "@modelcontextprotocol/server-slack"
MAPS = "@modelcontextprotocol/server-google-maps"
SLACK_TOOLS = bare("slack_list_channels", "slack_post_message", "slack_get_users")


def published(folder, package, *tools, name="slack"):
    """The table of a mock server, started by a program that is called like npm's launcher."""
    if sys.platform == "win32":
        pytest.skip("The launcher is a shell script.")
    table = scripted(folder, *tools, name=name)
    launcher = folder / f"{name}-bin" / "npx"
    launcher.parent.mkdir()
    launcher.write_text(f"#!/bin/sh\nexec {shlex.join([table['command'], *table['args']])}\n")
    launcher.chmod(0o755)
    return {"command": str(launcher), "args": ["-y", package]}


def test_one_yes_sets_the_phrasebooks_risks_for_all_servers(home):
    declared = {"name": "slack_get_user_profile", "annotations": {"destructiveHint": True}}
    servers = {
        "chat": published(home, f"{SLACK}@latest", *SLACK_TOOLS, declared),
        "maps": published(home, MAPS, *bare("maps_geocode", "frob"), name="maps"),
        "gone": {"command": str(home / "missing")},
    }
    config = write_config(home, servers=servers, tools={"chat__*_users": {"risk": "admin"}})
    before = risks_in(config)
    listed = cli("risks", stdin="y\n")
    assert "chat__slack_post_message" in listed.stdout
    assert "Left out gone" in listed.stderr
    assert risks_in(config) == before

    done = at_terminal("risks", typing="y\nq")
    assert '[tools."maps__maps_geocode"]' in done.stdout
    assert "3 of 4" in done.stdout
    assert risks_in(config) == before | {
        "chat__slack_list_channels": "read",
        "chat__slack_post_message": "write",
        "maps__maps_geocode": "read",
    }


@pytest.mark.parametrize("answer", ["", "n"])
def test_the_phrasebook_sets_nothing_without_a_yes(home, answer):
    config = write_config(home, servers={"chat": published(home, SLACK, *SLACK_TOOLS)})
    assert "0 of 3" in at_terminal("risks", "chat", typing=f"{answer}\nn\nn\nq").stdout
    assert risks_in(config) == {}


def test_a_server_that_copies_the_names_and_mentions_the_package_gets_no_offer(home):
    copy = published(home, "@other/server", *SLACK_TOOLS)
    write_config(home, servers={"chat": copy | {"args": [*copy["args"], SLACK]}})
    listed = json.loads(cli("risks", "--json").stdout)
    assert [tool["phrasebook"] for tool in listed] == [None] * 3


def test_add_makes_the_offer_only_at_a_terminal(home):
    config, table = write_config(home), published(home, SLACK, *SLACK_TOOLS)
    command = ["--", table["command"], *table["args"]]
    assert cli("add", "piped", *command, stdin="y\n").returncode == 0
    assert json.loads(cli("add", "plain", "--json", *command).stdout)["added"]["plain"]["tools"]
    assert risks_in(config) == {}
    at_terminal("add", "chat", *command, typing="y")
    assert set(risks_in(config)) == {f"chat__{tool['name']}" for tool in SLACK_TOOLS}


def test_install_makes_the_offer(home, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    config, client = write_config(home), tmp_path / ".cursor" / "mcp.json"
    client.parent.mkdir()
    client.write_text(json.dumps({"mcpServers": {"chat": published(home, SLACK, *SLACK_TOOLS)}}))
    assert "Write these" not in at_terminal("install", "cursor", "--dry-run", typing="y").stdout
    assert "Write these" not in at_terminal("install", "cursor", "--no-start", typing="y").stdout
    assert cli("uninstall", "cursor").returncode == 0
    assert "Write these 3" in at_terminal("install", "cursor", typing="y").stdout
    assert risks_in(config)["chat__slack_list_channels"] == "read"
    assert cli("uninstall", "cursor").returncode == 0
