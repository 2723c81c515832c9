import json

import pytest
from typer.testing import CliRunner

from mcp_tools.cli import app
from mcp_tools.errors import ConfigError
from tests.mocks.model_apis import APIS, ModelApi, Reply, calls
from tests.support import at_terminal, write_config

PACK = '''
from pathlib import Path
from mcp_tools import ToolPack

pack = ToolPack("notes", "Notes.")
NOTE = Path(__file__).with_name("note.txt")

@pack.tool(risk="read")
def show() -> str:
    """Show the note."""
    return NOTE.read_text()

@pack.tool(risk="destructive")
def delete() -> str:
    """Delete the note."""
    NOTE.unlink()
    return "deleted"
'''
SHOW = calls(("call_read_tool", {"name": "notes__show"}), text="I will look.")
DELETE = calls(("call_destructive_tool", {"name": "notes__delete"}))


@pytest.fixture
def config(tmp_path):
    (tmp_path / "notes.py").write_text(PACK)
    (tmp_path / "note.txt").write_text("Buy tea.\x1b[2J")
    return write_config(tmp_path, packs={"notes": {"path": "notes.py"}})


@pytest.fixture
def vendor(monkeypatch):
    """Where the SDKs go by default, with the keys that they would take there."""
    with ModelApi() as mock:
        for variable, value in mock.environment.items():
            monkeypatch.setenv(variable, value)
        yield mock


@pytest.fixture
def ask(config, vendor):
    def run(model, *options):
        words = ["ask", "my", "note?", "--config", str(config), "--model", model, *options]
        return CliRunner().invoke(app, words, catch_exceptions=False)

    return run


@pytest.mark.parametrize("api", APIS)
def test_steps_go_to_stderr_and_the_answer_to_stdout(ask, vendor, api):
    vendor.script += [SHOW, "Buy thé."]
    done = ask(f"{api}:model")
    assert (done.exit_code, done.stdout) == (0, "Buy thé.\n")
    said, called, result = done.stderr.splitlines()
    assert (said, result) == ("I will look.", r"  Buy tea.\x1b[2J")
    assert called == '> call_read_tool {"name": "notes__show"}'
    assert "-test-key" in str(vendor.requests[0].headers)
    assert "my note?" in str(vendor.requests[0].body)


def test_a_run_out_of_budget_gives_its_trace_and_status_3(ask, vendor):
    vendor.script += [SHOW, "Partly."]
    done = ask("anthropic:model", "--max-calls", "0", "--json")
    run = json.loads(done.stdout)
    assert (done.exit_code, run["answer"], run["reason"]) == (3, "Partly.", "calls")
    assert run["steps"][1]["error"]["code"] == "BUDGET_EXCEEDED"


def test_a_failed_model_gives_its_cause_and_status_1_unless_another_takes_over(ask, vendor):
    vendor.then = Reply("No such model.", status=404)
    done = ask("openai-chat:model")
    assert (done.exit_code, done.stdout) == (1, "")
    assert "No such model." in done.stderr
    with ModelApi("Here.") as local:
        spare = "--fallback", "anthropic:spare", "--fallback-url", local.url("anthropic")
        assert ask("openai-chat:model", *spare).stdout == "Here.\n"
    assert "-test-key" not in str(local.requests)


@pytest.mark.parametrize("api", APIS)
def test_nothing_of_a_vendors_account_goes_to_another_url(ask, vendor, api, monkeypatch):
    headers = "authorization: Bearer a-test-key\nX-Api-Key: b-test-key\nProxy-Auth: c-test-key"
    for variable in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(variable, headers)
    for variable in ("ANTHROPIC_AUTH_TOKEN", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID"):
        monkeypatch.setenv(variable, "d-test-key")
    monkeypatch.setenv("LOCAL_KEY", "for-the-local-server\r\n")
    with ModelApi(then="Here.") as local:
        for options in ([], ["--key-env", "LOCAL_KEY"]):
            assert ask(f"{api}:model", "--url", local.url(api), *options).stdout == "Here.\n"
    assert "-test-key" not in str(local.requests)
    assert "for-the-local-server" in str(local.requests[1].headers)
    assert vendor.requests == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gpt"], "FORMAT:NAME"),
        (["openai:gpt"], "Choose from openai-chat"),
        (["anthropic:model", "--key-env", "NOT_SET"], "needs a key in NOT_SET"),
        (["openai-chat:model", "--url", ""], "URL in full"),
        (["openai-chat:model", "--url", "localhost:8080"], "URL in full"),
        (["openai-chat:model", "--url", "http://localhost:port"], "URL in full"),
    ],
)
def test_a_bad_model_is_named_before_anything_is_sent(ask, vendor, arguments, message):
    with pytest.raises(ConfigError, match=message):
        ask(*arguments)
    assert vendor.requests == []


def test_without_a_terminal_a_destructive_tool_waits(ask, vendor, tmp_path):
    vendor.script += [DELETE, "Please approve."]
    assert "CONFIRMATION_REQUIRED" in ask("openai-chat:model").stderr
    assert (tmp_path / "note.txt").exists()


@pytest.mark.parametrize(("answer", "outcome"), [("yes", "deleted"), ("no", "DECLINED")])
def test_at_a_terminal_a_destructive_tool_runs_only_on_a_yes(
    config, vendor, tmp_path, answer, outcome
):
    vendor.script += [DELETE, "Done."]
    options = "--config", config, "--model", "anthropic:model"
    done = at_terminal("ask", "delete it", *options, typing=answer)
    assert (done.returncode, done.stderr.count("Type yes to approve")) == (0, 1)
    assert outcome in vendor.requests[-1].results[0]
    assert (tmp_path / "note.txt").exists() is (answer == "no")
