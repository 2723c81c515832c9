"""The unpublished parts of other libraries. A failure here says that a new version moved one."""

import asyncio
import inspect
import os
import re
import signal
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import httpx2
import pytest
import uvicorn
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.server import Server
from mcp.types import ListToolsResult, Tool
from starlette.responses import PlainTextResponse

from mcp_tools.common import sdk_internals
from mcp_tools.common.anyio_internals import open_process_in_group, write_to
from mcp_tools.common.streams import Incoming, Outgoing
from mcp_tools.common.tasks import background
from mcp_tools.server.http.run import address_of, listen
from tests.support import both_eras, eventually

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("pattern", "owner"),
    [
        (r"\bmcp(\.\w+)*\._|\bmcp\.os\b", "mcp_tools/common/sdk_internals.py"),
        (r"\banyio(\.\w+)*\._|backend_class", "mcp_tools/common/anyio_internals.py"),
        (r"(import|from) uvicorn", "mcp_tools/server/http/run.py"),
        (r"from jmespath\.(functions|lexer|parser)", "mcp_tools/results/jmespath_engine.py"),
    ],
    ids=["mcp", "anyio", "uvicorn", "jmespath"],
)
def test_one_file_touches_a_librarys_internals(pattern, owner):
    files = [f for top in ("mcp_tools", "index", "toolpacks") for f in (ROOT / top).rglob("*.py")]
    assert [f for f in files if re.search(pattern, f.read_text("utf-8"))] == [ROOT / owner]


async def test_the_sdk_hands_a_per_request_error_to_its_caller():
    class RefusedError(sdk_internals.PerRequestError):
        pass

    def refuse(request):
        raise RefusedError

    async with httpx2.AsyncClient(transport=httpx2.MockTransport(refuse)) as http:
        with pytest.raises(RefusedError):
            async with Client(streamable_http_client("http://127.0.0.1/mcp", http_client=http)):
                pass


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("create_windows_process", ["command", "args", "env", "errlog", "cwd"]),
        ("close_process_job", ["process"]),
        ("check_request_id", ["message", "raw"]),
        ("error_reply", ["raw", "exc"]),
        ("rebind_std_handle_to_fd", ["fd"]),
    ],
)
def test_the_sdks_windows_helpers_take_the_same_arguments(name, parameters):
    assert list(inspect.signature(getattr(sdk_internals, name)).parameters) == parameters


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no process groups.")
async def test_anyio_starts_a_process_in_a_given_group():
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    async with (
        await open_process_in_group(["cat"], 0, **streams) as leader,
        await open_process_in_group(["cat"], leader.pid, **streams) as member,
    ):
        assert os.getpgid(member.pid) == leader.pid != os.getpgrp()


@pytest.mark.skipif(sys.platform == "win32", reason="There, anyio's own send is used.")
async def test_anyio_keeps_a_processs_input_in_an_asyncio_writer():
    async with await anyio.open_process(["cat"]) as process:
        await write_to(process, b"hello")
        assert await process.stdout.receive() == b"hello"


@both_eras
async def test_the_sdk_serves_and_calls_through_our_short_cuts(mode):
    seen = []

    async def middleware(message, send):
        seen.append(message.method)
        return await send(message)

    async def list_tools(*_):
        return ListToolsResult(tools=[Tool(name="only", input_schema={"type": "object"})])

    @asynccontextmanager
    async def transport():
        to_server, to_client = asyncio.Queue(), asyncio.Queue()

        async def drain(queue):
            while True:
                yield await queue.get()

        server = Server("test", on_list_tools=list_tools)
        async with background() as tasks:
            ends = Incoming(drain(to_server)), Outgoing(to_client.put)
            tasks.start_soon(sdk_internals.serve_streams, server, *ends)
            yield Incoming(drain(to_client)), Outgoing(to_server.put)

    client = sdk_internals.DirectClient(transport(), mode=mode, middleware=[middleware])
    async with client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["only"]
    assert seen[-1] == "tools/list"


async def test_uvicorn_has_the_hooks_that_draining_needs():
    hooks = []

    class Hooked(uvicorn.Server):
        def handle_exit(self, sig, frame):
            hooks.append("handle_exit")

        async def main_loop(self):
            hooks.append("main_loop")
            await super().main_loop()

    config = uvicorn.Config(PlainTextResponse("ok"), lifespan="off", ws="none", log_config=None)
    server, listener = Hooked(config), listen("127.0.0.1", 0)
    async with anyio.create_task_group() as tasks, httpx2.AsyncClient(trust_env=False) as http:
        tasks.start_soon(server.serve, [listener])
        await http.get(address_of(listener))
        signal.getsignal(signal.SIGTERM)(signal.SIGTERM, None)
        [connection] = server.server_state.connections
        connection.shutdown()
        await eventually(lambda: not server.server_state.connections)
        assert [each.is_serving() for each in server.servers] == [True]
        server.should_exit = True
    assert sorted(hooks) == ["handle_exit", "main_loop"]
