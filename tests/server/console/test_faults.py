"""What an operator sees of a source that is down, and what a member is told."""

import json
import socket
import subprocess
import sys

import pytest

from mcp_tools.tool import Caller
from tests.mocks.personal import key_of, notes_over_http
from tests.server.console.chromium import operator_in, said, shares_chromium, signed_in
from tests.support import (
    MOCKS,
    error,
    eventually,
    free_port,
    gateway,
    listening,
    require,
    write_config,
)

pytestmark = shares_chromium

MEMBER = Caller("token:ann", "user")


@pytest.fixture
def closed_port():
    """It is ours, so nothing else can be listening on it."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@pytest.mark.parametrize(
    ("table", "shown"),
    [
        ({"command": "npxx"}, ["cannot start", "Check its command, args and env"]),
        ({"url": "http://127.0.0.1:PORT/mcp"}, ["cannot be reached", "Check its url"]),
        ({"command": "node", "args": ["gone.js"]}, ["Cannot find module", "Check its command"]),
    ],
    ids=["misspelt command", "wrong url", "missing script"],
)
async def test_a_source_that_is_down_is_explained_wherever_it_appears(
    chromium, closed_port, table, shown
):
    require("node")
    table = json.loads(json.dumps(table).replace("PORT", str(closed_port)))
    async with operator_in(chromium, servers={"wiki": table}) as (page, team):
        await team.gateway.catalog.wait()
        for path in ("./", "packs", "pack?name=wiki", "search?q=page", "tool?name=wiki__page"):
            await page.goto(path)
            notice = " ".join((await page.locator(".fault").text_content()).split())
            assert [words for words in shown if words not in notice] == [], path

        told = json.dumps(
            [
                error(await team.gateway.call("wiki__page", caller=MEMBER)),
                await team.gateway.search("page", caller=MEMBER),
            ]
        )
        assert "wiki" in told
        assert [word for word in ("config", "gone.js", "npxx", "Check its") if word in told] == []


async def test_a_role_that_may_use_only_some_tools_is_not_shown_stderr(chromium):
    table = {"command": sys.executable, "args": ["-c", "exit('about a private tool')"]}
    roles = {"lead": {"console": True, "allow": ["wiki__*"], "deny": ["wiki__private"]}}
    async with operator_in(chromium, servers={"wiki": table}, roles=roles) as (page, team):
        await team.gateway.catalog.wait()
        await page.goto("pack?name=wiki")
        assert "about a private tool" in await said(page)
        async with signed_in(chromium, team, "lead", "lead") as narrow:
            await narrow.goto("pack?name=wiki")
            assert "exited with status 1" in await said(narrow)
            assert "a private tool" not in await narrow.content()


async def test_a_server_that_dies_shows_as_down_until_it_is_back(chromium):
    port = free_port()

    def server():
        command = [sys.executable, MOCKS / "upstream.py", port]
        return listening(command, port, stderr=subprocess.DEVNULL)

    async def state():
        await page.goto("./")
        return await said(page, "tr:has(a[href='pack?name=wiki']) .badge")

    async def is_ready():
        return await state() == "ready"

    servers = {"wiki": {"url": f"http://127.0.0.1:{port}/mcp"}}
    async with server() as process, operator_in(chromium, servers=servers) as (page, team):
        await eventually(is_ready)
        process.kill()
        process.wait()
        for number in range(6):
            assert (await team.gateway.call("wiki__echo", {"text": f"{number}"})).is_error
        assert await state() == "down"
        await page.goto("tool?name=wiki__echo")
        assert "cannot be reached" in await said(page, ".fault")
        async with server():
            await eventually(is_ready, timeout=60)


@pytest.mark.parametrize("is_personal", [False, True], ids=["shared", "personal"])
@pytest.mark.parametrize("tool", ["notes__whoami", "notes__add"], ids=["read", "write"])
async def test_a_source_is_down_when_another_gateways_calls_keep_failing(
    chromium, is_personal, tool
):
    async def state(path="./"):
        await page.goto(path)
        return await said(page, "main .badge")

    async def has_state(expected):
        return await state() == expected

    with notes_over_http() as notes:
        key = key_of("ann")
        header = "Bearer ${caller.secret}" if is_personal else f"Bearer {key}"
        servers = {"notes": {"url": f"{notes.url}/mcp", "headers": {"Authorization": header}}}
        config = {"servers": servers, "limits": {"breaker_pause": 0.01}}
        async with operator_in(chromium, **config) as (page, team), gateway(**config) as other:
            if is_personal:
                await other.accounts.store_secret(MEMBER.id, "notes", key)
            await team.gateway.catalog.wait()
            assert not (await other.call(tool, caller=MEMBER)).is_error
            usual = await state()
            notes.statuses[key] = 502
            for number in range(7):
                assert (await other.call(tool, {"seconds": number}, caller=MEMBER)).is_error
                if number == 3:
                    assert await state() == usual
            await eventually(lambda: has_state("down"))
            for path in ("./", "packs", "pack?name=notes"):
                assert await state(path) == "down"
                assert "HTTP 502" in await said(page, ".fault")

            async def is_back():
                return not (await other.call("notes__whoami", caller=MEMBER)).is_error

            notes.statuses.clear()
            await eventually(is_back)
            await eventually(lambda: has_state(usual))


async def test_every_page_says_that_the_config_was_not_applied(chromium, tmp_path):
    roles = {"lead": {"console": True, "allow": ["wiki__*"]}}
    config = write_config(tmp_path, roles=roles)
    async with (
        operator_in(chromium, file=config) as (page, team),
        signed_in(chromium, team, "lead", "lead") as narrow,
    ):
        write_config(tmp_path, roles=roles, page_bytse=9)
        await eventually(lambda: team.gateway.reloader.problems)
        for path in ("./", "packs", "search", "searches", "calls", "approvals", "tool?name=none"):
            await page.goto(path)
            assert (await said(page)).count("page_bytse") == 1, path
        await narrow.goto("calls")
        assert "config is not in force" in await said(narrow)
        assert "page_bytse" not in await narrow.content()
