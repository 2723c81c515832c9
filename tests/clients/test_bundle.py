"""The bundle, as Anthropic's own tool judges it and as its manifest starts it."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from zipfile import ZipFile

import pytest
from mcp import Client, StdioServerParameters

from tests.support import call, cli, error, require, text, write_config

ENVIRONMENT = dict(os.environ)
"""With the real PATH and caches, which these tests' fixtures replace."""

# The code with which the app turns a manifest and its settings into a command.
COMMAND_OF = """
import { getMcpConfigForManifest } from "@anthropic-ai/mcpb";
console.log(JSON.stringify(await getMcpConfigForManifest(JSON.parse(process.argv[1]))));
"""


def test_a_bundle_is_the_same_for_everyone(tmp_path, home):
    assert cli("bundle").returncode == 0
    write_config(home, servers={"own": {"command": "x", "env": {"TOKEN": "hunter2-xyz"}}})
    assert cli("bundle", "other.mcpb").returncode == 0
    assert Path("mcp-tools.mcpb").read_bytes() == Path("other.mcpb").read_bytes()
    with ZipFile("other.mcpb") as archive:
        assert {"mcp_tools/gateway.py", "toolindex/index.py"} <= set(archive.namelist())
        assert b"Permission is hereby granted" in archive.read("LICENSE")
        assert not [name for name in archive.namelist() if name.endswith(".pyc")]


def test_another_kind_of_file_is_not_overwritten():
    Path("notes.txt").write_text("mine")
    assert ".mcpb" in cli("bundle", "notes.txt").stderr
    assert Path("notes.txt").read_text() == "mine"


@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_the_bundle_is_valid_and_serves_the_chosen_folders(tmp_path, home, monkeypatch):
    monkeypatch.setenv("PATH", ENVIRONMENT["PATH"])
    node, npm = require("node"), require("npm")
    require("uv")
    environment = ENVIRONMENT | {"MCP_TOOLS_HOME": str(home)}
    environment.pop("VIRTUAL_ENV", None)

    def run(*words):
        return subprocess.check_output(words, cwd=tools, env=environment, text=True)

    tools = shutil.copytree(Path(__file__).parent / "mcpb", tmp_path / "tools")
    run(npm, "ci", "--ignore-scripts", "--no-audit", "--prefer-offline")
    mcpb, unpacked = tools / "node_modules/@anthropic-ai/mcpb/dist/cli/cli.js", tmp_path / "My Apps"
    assert cli("bundle").returncode == 0
    run(node, mcpb, "unpack", tmp_path / "mcp-tools.mcpb", unpacked)
    assert "passes" in run(node, mcpb, "validate", unpacked / "manifest.json")

    def started(**settings):
        manifest = json.loads((unpacked / "manifest.json").read_text())
        options = {"manifest": manifest, "extensionPath": str(unpacked), "userConfig": settings}
        entry = json.loads(run(node, "--input-type=module", "-e", COMMAND_OF, json.dumps(options)))
        return Client(StdioServerParameters(**entry, env=environment, cwd=tools), mode="legacy")

    write_config(home, builtin=True)
    folders = [tmp_path / "Zoë's notes", tmp_path / "R&D"]
    for folder in folders:
        folder.mkdir()
        (folder / "a.txt").write_text(f"in {folder.name}", encoding="utf-8")
    async with started(folders=list(map(str, folders))) as client:
        for folder in folders:
            read = await call(client, "files__read_file", path=str(folder / "a.txt"))
            assert f"in {folder.name}" in text(read)
        outside = await call(client, "files__read_file", path=str(unpacked / "server.py"))
        assert error(outside)["code"] == "PERMISSION_DENIED"
    async with started() as client:
        assert "0.3" in text(await call(client, "math__calculate", expression="0.1 + 0.2"))
        assert error(await call(client, "files__read_file", path="a"))["code"] == "NOT_CONFIGURED"
