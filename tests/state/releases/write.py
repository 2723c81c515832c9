"""Have a release write one of everything that it stores, and keep that in a folder beside this.

In a checkout of the release, with redis-server installed:

    uv run python PATH/TO/tests/state/releases/write.py

Run it once for each release. A test that fails on a folder has found state that users would lose,
so mend the code and leave the folder as it is.
"""

import asyncio
import json
import os
import sys
import tempfile
import time
from functools import partial
from importlib.metadata import version
from pathlib import Path

import httpx2
from bs4 import BeautifulSoup

sys.path.append(str(Path.cwd()))  # The release's own mocks and test support suit its code.

import installation
import snapshots
from installation import LOCAL, REMOTE, SEND

from tests.support import (
    COMMAND,
    at_terminal,
    call,
    cli,
    connected,
    error,
    eventually,
    free_port,
    over_http,
    redis_server,
    team_server,
    text,
    value,
    write_config,
)

TARGET = Path(__file__).with_name(version("mcp-tools-catalog"))


def command(*words):
    ended = cli(*words)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout.strip()


async def review_definitions(folder, config):
    """The mail server is seen once, and then rewords a tool."""
    for draft in ({"name": "draft", "description": "Draft a letter."}, installation.REWORDED_DRAFT):
        installation.list_mail_tools(folder, SEND, draft)
        async with connected(**config) as client:
            text(await call(client, "mail__send", key="letter"))
            await call(client, "mail__draft")


async def call_tools(config, file):
    limits = {"pending_after": 0.25}
    async with connected(installation.shop()[0], **config, limits=limits) as client:
        pending = value(await call(client, "shop__export"))["handle"]
        while "exported" not in str(await client.call_tool("read_result", {"handle": pending})):
            pass
    async with connected(installation.shop()[0], **config) as client:
        handle = value(await call(client, "shop__orders", count=150))["handle"]
        text(await call(client, "shop__latest"))
        text(await call(client, "shop__order", key="tea", item="thé"))
        error(await call(client, "shop__order", key="jam", item="jam", then="fail"))
        held = error(await call(client, "shop__order", item="rice", then="vanish"))
        approvals = {}
        for state, typing in {"waiting": None, "approved": "yes", "declined": "no"}.items():
            asked = error(await call(client, "shop__refund", id=state))
            approvals[state] = asked["details"]["approval"]
            if typing:
                at_terminal("approve", approvals[state], "--config", file, typing=typing)
    return {
        "handle": handle,
        "pending_handle": pending,
        "retry_key": held["details"]["idempotency_key"],
        "approvals": approvals,
    }


async def serve_a_team(config, file):
    token = command("token", "create", "ann", "--role", "admin", "--config", file)
    async with team_server(installation.shop()[0], **config) as team:
        async with over_http(team.url, token) as client:
            text(await call(client, "shop__order", key="tea", item="ann's tea"))
        async with httpx2.AsyncClient(base_url=f"{team.url}/console/") as browser:
            form = BeautifulSoup((await browser.get("login")).text, "lxml")
            csrf = form.select_one("[name=csrf]")["value"]
            entered = await browser.post("login", data={"csrf": csrf, "token": token})
    return {"token": token, "cookies": dict(entered.cookies)}


async def log_in(config, file):
    with installation.remote_services() as server:
        arguments = [*COMMAND, "login", "crm", "--no-browser", "--config", file]
        login = await asyncio.create_subprocess_exec(*arguments, stderr=asyncio.subprocess.PIPE)
        async with httpx2.AsyncClient(follow_redirects=True, trust_env=False) as browser:
            await browser.get((await login.stderr.readline()).decode().split()[-1])
        assert await login.wait() == 0
        async with connected(**config) as client:
            text(await call(client, "crm__write", key="contact", size=3))
            text(await call(client, "billing__invoice", key="invoice"))
    return {"issuer": {name: getattr(server, name) for name in ("clients", "access", "refresh")}}


async def write_store(folder, state, dump, name):
    """Returns what the user, their browser and the issuer were given."""
    os.environ.update(installation.environment(folder))
    given = await log_in(REMOTE | state, write_config(folder, **REMOTE | state))
    config = LOCAL | state
    file = write_config(folder, **config)
    await review_definitions(folder, config)
    given |= await call_tools(config, file) | await serve_a_team(config, file)
    # What is stored in the middle of a write is what a killed process leaves.
    pack, done = installation.shop()
    async with connected(pack, **config) as client:
        hung = asyncio.create_task(call(client, "shop__order", key="oil", item="oil", then="hang"))
        await eventually(lambda: done)
        (TARGET / name).write_text(dump(), "utf-8")
        hung.cancel()
    return given | {"written": int(time.time())}


def install(folder):
    os.environ.update(installation.environment(folder))
    for name, content in installation.CLIENT_FILES.items():
        (folder / name).parent.mkdir()
        (folder / name).write_text(content, "utf-8")
    for client in ("cursor", "codex"):
        command("install", client)
    ours = [*folder.glob("home/*.toml"), *folder.glob("home/state/clients/*.json")]
    names = [*installation.CLIENT_FILES, *sorted(str(file.relative_to(folder)) for file in ours)]
    return snapshots.dump_files(folder, names)


def save(name, document):
    (TARGET / name).write_text(json.dumps(document, indent=2, ensure_ascii=False) + "\n", "utf-8")


async def main(scratch):
    TARGET.mkdir(exist_ok=True)
    sqlite, redis, clients = (Path(tempfile.mkdtemp(dir=scratch)) for _ in range(3))
    async with redis_server(port := free_port(), redis):
        url = f"redis://127.0.0.1:{port}"
        dump = partial(snapshots.dump_redis, url)
        given = {"redis": await write_store(redis, {"state": {"url": url}}, dump, "redis.jsonl")}
    dump = partial(snapshots.dump_sqlite, sqlite / "home/state/state.db")
    given["sqlite"] = await write_store(sqlite, {}, dump, "sqlite.sql")
    save("given.json", given)
    save("install.json", install(clients))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(scratch))
