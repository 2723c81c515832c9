import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from mcp_tools import ToolError
from mcp_tools.cli import app, display
from mcp_tools.tool import META_TOOL_NAMES
from mcp_tools.version import VERSION
from tests.support import cli, cli_process, scripted, write_config

TAKES_A = {"name": "t", "inputSchema": {"properties": {"a": {"type": "string"}}, "required": ["a"]}}


def run(*words, stdin=None):
    return CliRunner().invoke(app, [*map(str, words)], stdin, catch_exceptions=False).stdout


@pytest.mark.slow
def test_search_needs_no_config():
    done = cli("search", "how many miles is 5 km", "--json")
    found = json.loads(done.stdout)
    assert found["tools"][0]["name"].startswith("math__convert")
    assert "loading" not in found


def test_the_next_page_is_named_as_the_option_that_asks_for_it(tmp_path):
    config = write_config(tmp_path, builtin=True)
    shown = CliRunner().invoke(app, ["search", "convert", "--limit=1", f"--config={config}"])
    assert "More: --page 2." in shown.stderr


def test_tables_show_a_tools_text_as_text(tmp_path):
    schema = {"properties": {"path": {"type": "string"}}, "required": ["path"]}
    tool = {"name": "t", "description": "[bold]Wipe\x1b[2J the screen.", "inputSchema": schema}
    config = write_config(tmp_path, servers={"up": scripted(tmp_path, tool)})
    for command in (["list", "up"], ["describe", "up__t"]):
        shown = run(*command, "--config", config)
        assert r"[bold]Wipe\x1b[2J the screen." in shown
        assert "path" in shown


def test_call_takes_and_prints_any_text_whole_under_an_ascii_locale(tmp_path, monkeypatch):
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    config = write_config(tmp_path, servers={"up": scripted(tmp_path, TAKES_A)})
    arguments = {"a": "天" * 9_000}
    done = cli_process(
        "call", "up__t", json.dumps(arguments, ensure_ascii=False), "--config", config
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["arguments"] == arguments


def test_call_reads_a_saved_file_and_explains_bad_arguments(tmp_path):
    config = write_config(tmp_path, servers={"up": scripted(tmp_path, TAKES_A)})
    call = ("call", "up__t", "-", "--config", config)
    saved = '{"a": "thé"}\r\n'.encode("utf-8-sig")
    assert json.loads(run(*call, stdin=saved))["arguments"] == {"a": "thé"}
    for given, shown in {b"{a": "column 2", b'"\xe9"': "not UTF-8", b"{}": "(a: string)"}.items():
        with pytest.raises(ToolError) as failure:
            run(*call, stdin=given)
        assert shown in display.failure_text(failure.value)


def test_json_covers_a_failure_before_the_gateway_opens():
    assert "not UTF-8" in json.loads(run("run", "-", "--json", stdin=b"\xe9"))["error"]["message"]


def test_call_takes_pairs_and_types_them_by_the_schema(tmp_path):
    types = {"a": "string", "zip": "string", "n": "integer", "on": "boolean", "ids": "array"}
    schema = {"properties": {name: {"type": kind} for name, kind in types.items()}}
    tool = {"name": "t", "inputSchema": schema}
    config = write_config(tmp_path, servers={"up": scripted(tmp_path, tool)})
    call = ("call", "up__t", "--config", config)
    sent = json.loads(run(*call, "a=x = 茶", "zip=1.10", "n=5", "on=true", "ids=[1,2]"))
    assert sent["arguments"] == {"a": "x = 茶", "zip": "1.10", "n": 5, "on": True, "ids": [1, 2]}
    assert json.loads(run(*call, '{"a": "b=c"}'))["arguments"] == {"a": "b=c"}
    for words, shown in {
        ("a=1", "a=2"): "a is given twice",
        ("a=two", "words"): "'words' is not name=value",
        ("'{a:", "b}'"): '"name=two words"',  # What cmd makes of '{"a": "b"}'.
    }.items():
        assert shown in cli(*call, *words).stderr


def test_a_next_step_is_one_that_a_terminal_can_take(tmp_path):
    servers = {"up": scripted(tmp_path, TAKES_A)}
    config = write_config(tmp_path, servers=servers, tools={"up__t": {"risk": "write"}})
    script = tmp_path / "write.py"
    script.write_text('await call("up__t", {"a": "b"})')
    for words, step in {
        ("call", "up__t"): "signature: (a: string)",
        ("call", "up__tt"): "use `mcp-tools search`.",
        ("describe", "up__tt"): "use `mcp-tools search`.",
        ("run", script, "--max-risk", "read"): "Raise --max-risk",
    }.items():
        said = cli(*words, "--config", config).stderr
        assert step in said
        assert not [name for name in META_TOOL_NAMES if name in said.partition("\n")[2]]


@pytest.mark.parametrize("step", ["Send it through call_write_tool.", "Use call_write_tool now."])
def test_the_step_for_a_risky_script_does_not_depend_on_its_wording(step):
    error = ToolError("WRONG_CALL_TOOL", "No.", next=f"Wait. {step} Go on.")
    assert display.terminal_step(error) == "Wait. Raise --max-risk to that risk. Go on."


def test_a_hung_server_does_not_hold_up_a_search(tmp_path, monkeypatch):
    monkeypatch.setattr(display, "SOURCE_PATIENCE", 0.1)
    hung = {"command": sys.executable, "args": ["-c", "import sys; sys.stdin.read()"]}
    config = write_config(tmp_path, servers={"hung": hung})
    found = json.loads(run("search", "anything", "--json", "--config", config))
    assert "Still starting: hung" in found["note"]


def test_version():
    assert run("--version") == f"mcp-tools {VERSION}\n"


@pytest.mark.slow
def test_a_failure_is_one_message_and_a_non_zero_exit(tmp_path):
    missing = cli_process("list", "--config", tmp_path / "gone.toml")
    unknown = cli("call", "x", "--json", "--config", write_config(tmp_path))
    assert (missing.returncode, unknown.returncode) == (1, 1)
    assert missing.stderr == f"Error: {tmp_path / 'gone.toml'}: No such file or directory\n"
    assert json.loads(unknown.stdout)["error"]["code"] == "TOOL_NOT_FOUND"


@pytest.mark.slow
def test_help_and_the_handshake_import_nothing_heavy():
    def imported_by(module):
        code = f"import sys, {module}; print(*sys.modules)"
        return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())

    assert not imported_by("mcp_tools.cli") & {"mcp", "pydantic", "numpy"}
    assert not imported_by("mcp_tools.server.stdio") & {"numpy", "fastembed", "qdrant_client"}
