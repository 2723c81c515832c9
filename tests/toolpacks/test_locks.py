"""Gateways that share nothing but the folders that they change."""

from contextlib import asynccontextmanager

import anyio
import pytest

from tests.support import call, error, over_stdio, value, write_config
from tests.toolpacks.rooted import commit, fill, git, isolate_git, posix_only, rooted
from toolpacks import _roots, files


@asynccontextmanager
async def gateway_process(home, root):
    tables = {name: {"roots": [str(root)]} for name in ("files", "git")}
    config = write_config(fill(home, {}), packs=tables)
    async with over_stdio(config, env={"MCP_TOOLS_HOME": str(home)}) as client:
        yield client


async def at_once(*calls):
    results = []

    async def make(pending):
        results.append(await pending)

    async with anyio.create_task_group() as group:
        for pending in calls:
            group.start_soon(make, pending)
    return results


@pytest.mark.slow
async def test_two_gateways_lose_none_of_each_others_changes(tmp_path, monkeypatch):
    isolate_git(monkeypatch)
    repo = tmp_path / "root" / "repo"
    commit(repo, "Start", {"list": "".join(f"<{n}>\n" for n in range(60))})
    file = str(repo / "list")

    def change(client, n):
        if n >= 60:
            return call(client, "files__append_to_file", path=file, content=f"{n}\n")
        edits = [{"old_text": f"<{n}>", "new_text": str(n)}]
        return call(client, "files__edit_file", path=file, edits=edits)

    async with (
        gateway_process(tmp_path / "one", repo) as one,
        gateway_process(tmp_path / "two", repo.parent) as two,
    ):
        results = await at_once(*(change((one, two)[n % 2], n) for n in range(80)))
        assert not any(result.is_error for result in results)
        assert sorted((repo / "list").read_text().split()) == sorted(map(str, range(80)))

        def git_calls(tool, **arguments):
            return (call(c, f"git__{tool}", repo=str(repo), **arguments) for c in (one, two))

        for n in range(3):
            fill(repo, {"list": str(n)})
            staged = await at_once(*git_calls("stage", paths=["list"]))
            assert sorted(value(result)["staged"] for result in staged) == [[], ["list"]]
            commits = await at_once(*git_calls("commit", message=f"Change {n}"))
            assert [error(r)["code"] for r in commits if r.is_error] == ["NOTHING_STAGED"]
    assert git(repo, "rev-list", "--count", "HEAD") == "4"


async def test_a_change_that_waits_too_long_is_not_made(tmp_path, monkeypatch):
    monkeypatch.setattr(_roots, "MAX_WAIT_SECONDS", 0.05)
    root = fill(tmp_path / "root", {"a": "a"})
    async with rooted(files.pack, root) as tools:
        with _roots.locked([root / "not made yet"]):
            assert await tools.code("delete", path="a") == "BUSY"
            assert await tools.text("read_file", path="a") == "a"
        await tools.json("delete", path="a")


@posix_only
async def test_roots_that_do_not_overlap_do_not_wait(tmp_path):
    root, other = fill(tmp_path / "root", {"inner/a": "a"}), fill(tmp_path / "other", {})
    async with rooted(files.pack, root / "inner", root) as tools:
        with _roots.locked([other]):
            assert await tools.json("delete", path="a") == {"deleted": "a"}
