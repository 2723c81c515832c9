import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from mcp_tools.authoring.scaffold import create_project, product_requirement
from mcp_tools.errors import McpToolsError
from tests.support import call, require, value

ROOT = Path(__file__).parents[2]


def test_a_new_project_passes_its_tests_and_the_check(pack_command, tmp_path):
    assert pack_command("new", "acme-crm").exit_code == 0
    assert pack_command("check", "acme-crm").stdout == "acme-crm: 1 tool, no findings\n"
    command = [sys.executable, "-m", "pytest", "-q"]
    done = subprocess.run(command, cwd="acme-crm", capture_output=True, text=True)
    assert "3 passed" in done.stdout, done.stdout


def test_the_gateway_is_never_required_by_a_bare_name(tmp_path):
    create_project("acme", tmp_path / "new")
    project = tomllib.loads((tmp_path / "new" / "pyproject.toml").read_text())
    assert project["project"]["dependencies"] == []
    assert project["dependency-groups"]["dev"] == [f"mcp-tools-catalog @ {ROOT.as_uri()}", "pytest"]

    git = {"url": "https://example.com/a.git", "vcs_info": {"vcs": "git", "commit_id": "c0ffee"}}
    pinned = "mcp-tools-catalog @ git+https://example.com/a.git@c0ffee"
    assert product_requirement(json.dumps(git)) == pinned
    assert product_requirement(None) is None


@pytest.mark.parametrize("name", ["", "../up", "Two Words", "a__b", "9lives", "a" * 31, "math"])
def test_a_bad_or_taken_name_writes_nothing(tmp_path, name):
    with pytest.raises(McpToolsError, match=r"cannot name a pack|already installed"):
        create_project(name, tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(McpToolsError, match="already exists"):
        create_project("acme", tmp_path)
    assert (tmp_path / "README.md").read_text() == "mine"


@pytest.mark.slow
async def test_its_wheel_is_found_and_called_in_a_clean_environment(tmp_path, home):
    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
        assert done.returncode == 0, done.stderr
        return done.stdout

    uv, environment = require("uv"), tmp_path / "environment"
    command = environment / ("Scripts" if os.name == "nt" else "bin") / "mcp-tools"
    run(uv, "venv", "--python", sys.executable, environment)
    install = [uv, "pip", "install", "--python", environment]

    # The locked versions are those that uv has in its cache.
    export = ["export", "--frozen", "--no-dev", "--no-emit-project", "--no-hashes"]
    (tmp_path / "locked.txt").write_text(run(uv, *export, "--project", ROOT))
    run(uv, "build", "--wheel", "--out-dir", "product", ROOT)
    run(*install, "--constraints", "locked.txt", *tmp_path.glob("product/*.whl"))

    run(command, "pack", "new", "acme")
    run(uv, "build", "--wheel", "acme")
    run(*install, *tmp_path.glob("acme/dist/*.whl"))

    assert not (home / "config.toml").exists()
    server = StdioServerParameters(
        command=str(command), args=["serve"], env={"MCP_TOOLS_HOME": str(home)}
    )
    async with Client(server) as client:
        greeting = value(await call(client, "acme__greet", name="Ada", language="es"))
        found = value(await client.call_tool("search_tools", {"query": "welcome a visitor"}))
    assert greeting == {"greeting": "Hola, Ada!"}
    assert found["tools"][0]["name"] == "acme__greet"
