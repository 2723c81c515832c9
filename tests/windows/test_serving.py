"""A real server process, with the official client."""

import json
import subprocess
import sys

import anyio
import psutil
import pytest
from mcp import Client, StdioServerParameters

from tests.clients.machine import Settings, move_home
from tests.support import (
    COMMAND,
    call,
    eventually,
    over_stdio,
    text,
    value,
    write_config,
)
from tests.windows.patience import LIMITS, PATIENCE, TIMEOUTS


def table(launcher, *arguments):
    return {"command": str(launcher), "args": list(arguments), **TIMEOUTS}


async def test_calls_a_script_and_a_reload(tmp_path, launcher):
    config = write_config(tmp_path, limits=LIMITS, builtin=True)
    (root := tmp_path / "Zoë's files").mkdir()
    script = """
await call("files__create_file", {"path": "茶.csv", "content": "n\\n1\\n2\\n"})
await call("files__read_file", {"path": "茶.csv"})
"""
    async with over_stdio(config, "--root", str(root)) as client:
        assert "0.3" in text(await call(client, "math__calculate", expression="0.1 + 0.2"))
        assert "2" in text(await client.call_tool("call_write_tool", {"script": script}))
        assert (root / "茶.csv").read_bytes() == b"n\n1\n2\n"

        async def is_added():
            return not (await call(client, "up__started")).is_error

        write_config(tmp_path, limits=LIMITS, builtin=True, servers={"up": table(launcher, "new")})
        await eventually(is_added, PATIENCE)
        assert value(await call(client, "up__started"))["arguments"] == ["new"]


async def test_search_downloads_the_model_and_finds_by_meaning(tmp_path):
    config = write_config(tmp_path, limits=LIMITS, builtin=True, search={})
    async with over_stdio(config) as client:

        async def by_meaning():
            await anyio.sleep(1)
            found = value(await client.call_tool("search_tools", {"query": "miles in 5 km"}))
            return "keywords only" not in found.get("note", "") and "loading" not in found and found

        found = await eventually(by_meaning, PATIENCE)
    assert found["tools"][0]["name"].startswith("math__convert")


@pytest.mark.parametrize("is_killed", [False, True], ids=["closed", "killed"])
async def test_no_process_outlives_the_gateway(is_killed, tmp_path, launcher):
    config = write_config(tmp_path, limits=LIMITS, servers={"up": table(launcher, "--stubborn")})
    request = {"name": "call_read_tool", "arguments": {"name": "up__started"}}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    hello["clientInfo"] = {"name": "test", "version": "1"}
    # Not the official client, whose own job object would end the whole tree for us.
    command = [*COMMAND, "serve", "--config", config]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:

        def ask(method, params):
            message = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
            server.stdin.write(json.dumps(message).encode() + b"\n")
            server.stdin.flush()
            return next(r for r in map(json.loads, server.stdout) if r.get("id") == method)

        ask("initialize", hello)
        pids = json.loads(ask("tools/call", request)["result"]["content"][0]["text"])["pids"]
        assert len({*pids} & {*psutil.pids()}) == 2
        server.kill() if is_killed else server.stdin.close()
    await eventually(lambda: not {*pids} & {*psutil.pids()}, PATIENCE)


async def test_install_into_the_store_app_and_back(tmp_path, launcher, monkeypatch):
    user = move_home(tmp_path / "Zoë Doe", monkeypatch)
    monkeypatch.delenv("MCP_TOOLS_HOME")
    (user / ".mcp-tools").mkdir()
    write_config(user / ".mcp-tools", limits=LIMITS)
    (package := user / "AppData/Local/Packages/Claude_pzs8sxrjxfjjc").mkdir(parents=True)
    url = "postgresql://h/db?a=1&b=2"
    server = {"command": "echo-server", "args": [url], "env": {"Path": str(launcher.parent)}}
    desktop = Settings("claude-desktop").holding({"up": server})
    assert desktop.file.is_relative_to(package)
    before = desktop.text

    assert desktop.run("install")["moved"] == {"up": "up"}
    (entry,) = desktop.servers.values()
    assert entry["command"] == sys.executable
    async with Client(StdioServerParameters(**entry)) as client:
        assert value(await call(client, "up__started"))["arguments"] == [url]
    assert (user / ".mcp-tools/state/state.db").exists()
    assert not (user / "AppData/Local/mcp-tools").exists()

    desktop.run("uninstall")
    assert desktop.text == before


def test_arguments_typed_in_cmd(tmp_path, monkeypatch):
    def typed(arguments):
        line = f'"{sys.executable}" -m mcp_tools call {arguments}'
        return subprocess.run(line, shell=True, input="", capture_output=True, encoding="utf-8")

    assert "0.3" in typed('math__calculate "expression=0.1 + 0.2"').stdout
    stripped = typed("""math__calculate '{"expression": "0.1 + 0.2"}'""")
    assert '"name=two words"' in stripped.stderr

    monkeypatch.setenv("N", "2")
    assert "Cannot read '$'" in typed('math__calculate "expression=$N"').stderr
