"""Whole jobs, each starting from a search in plain words, with real servers behind the gateway."""

import subprocess

import anyio
import pytest
from mcp import Client, StdioServerParameters

from tests.support import over_stdio, require, text, value, write_config

pytestmark = pytest.mark.slow

CULPRIT = "2026-03-01T12:00:00Z ERROR payment 4711 failed: card declined"


class Model:
    """Does what a model would: searches, looks inside a pack if the hits are weak, and calls."""

    def __init__(self, client):
        self.client = client
        self.replies = []

    async def ask(self, name, /, **arguments):
        self.replies.append(await self.client.call_tool(name, arguments))
        return self.replies[-1]

    async def use(self, need, name, **arguments):
        found = value(await self.ask("search_tools", query=need))
        pack = name.partition("__")[0]
        if found.get("weak") and pack in found["note"]:
            found = value(await self.ask("search_tools", query=need, pack=pack, limit=10))
        hits = {hit["name"]: hit for hit in found["tools"]}
        assert name in hits, f"{need!r} found {list(hits)}"
        assert all(argument in hits[name]["signature"] for argument in arguments)
        return await self.ask(f"call_{hits[name]['risk']}_tool", name=name, arguments=arguments)


async def find_the_error_in_a_large_log(model, folder):
    lines = [f"2026-03-01T12:00:00Z INFO request {n} served in 12 ms" for n in range(100_000)]
    lines[50_000] = CULPRIT
    log = folder / "app.log"
    log.write_text("\n".join(lines))
    assert log.stat().st_size > 5_000_000

    first = await model.use("read a log file", "filesystem__read_text_file", path=str(log))
    found = await model.ask("read_result", handle=value(first)["handle"], find="ERROR")

    assert CULPRIT in found.content[1].text
    assert "50001" in found.content[1].text
    assert len(model.replies) <= 4
    assert sum(len(reply.model_dump_json(exclude_none=True)) for reply in model.replies) <= 40_000


async def save_and_recall_a_note(model):
    note = {"name": "dentist", "entityType": "note", "observations": ["Tuesday at nine"]}
    text(await model.use("save a note to memory", "memory__create_entities", entities=[note]))
    recalled = await model.use("search my saved notes", "memory__search_nodes", query="dentist")
    assert "Tuesday at nine" in text(recalled)


async def read_a_git_log(model, folder):
    git = [require("git"), "-C", folder, "-c", "user.name=Test", "-c", "user.email=t@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "Plant a tree"], check=True)
    log = await model.use("show recent commits", "git__git_log", repo_path=str(folder))
    assert "Plant a tree" in text(log)


async def get_an_image_intact(model, everything):
    relayed = await model.use("get a small test image", "everything__get-tiny-image")
    async with Client(StdioServerParameters(**everything)) as direct:
        original = await direct.call_tool("get-tiny-image", {})
    assert "image" in [block.type for block in relayed.content]
    assert relayed.content == original.content


async def test_four_jobs_through_four_real_servers(tmp_path, npm_server, git_server):
    servers = {
        "filesystem": npm_server("filesystem", tmp_path),
        "memory": npm_server("memory", env={"MEMORY_FILE_PATH": str(tmp_path / "memory.jsonl")}),
        "everything": npm_server("everything"),
        "git": git_server,
    }
    config = write_config(tmp_path, builtin=True, search={}, servers=servers)
    async with over_stdio(config) as client:
        while value(await client.call_tool("search_tools", {"query": "file"})).get("loading"):
            await anyio.sleep(0.2)
        await find_the_error_in_a_large_log(Model(client), tmp_path)
        await save_and_recall_a_note(Model(client))
        await read_a_git_log(Model(client), tmp_path)
        await get_an_image_intact(Model(client), servers["everything"])


async def test_a_hundred_gathered_writes_all_reach_the_memory_server(tmp_path, npm_server):
    memory = npm_server("memory", env={"MEMORY_FILE_PATH": str(tmp_path / "memory.jsonl")})
    script = """
notes = [{"name": str(n), "entityType": "note", "observations": []} for n in range(100)]
await asyncio.gather(*[call("memory__create_entities", {"entities": [note]}) for note in notes])
len((await call("memory__read_graph"))["entities"])
"""
    async with over_stdio(write_config(tmp_path, servers={"memory": memory})) as client:
        assert text(await client.call_tool("call_destructive_tool", {"script": script})) == "100"
