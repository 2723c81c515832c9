import asyncio
import json
import subprocess

import pytest
from mcp.types import jsonrpc_message_adapter

from mcp_tools import ToolPack
from mcp_tools.server.stdio import serve_messages
from tests.support import COMMAND, gateway, write_config

HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "test", "version": "1"},
}
OPENING = json.dumps({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": HELLO}).encode()


def serve(folder, **stdin):
    command = [*COMMAND, "serve", "--config", write_config(folder)]
    return subprocess.run(command, capture_output=True, timeout=60, check=True, **stdin)


def test_a_line_past_the_limit_ends_the_input(tmp_path):
    server = serve(tmp_path, input=b" " * (64 * 2**20 + 1) + b"\n" + OPENING + b"\n")
    assert server.stdout == b""
    assert b"a message is over 67,108,864 bytes" in server.stderr


@pytest.mark.parametrize("ending", [b"\r\n", b""])
def test_requests_may_come_from_a_file(tmp_path, ending):
    (tmp_path / "requests").write_bytes(OPENING + ending)
    with (tmp_path / "requests").open("rb") as requests:
        assert json.loads(serve(tmp_path, stdin=requests).stdout)["result"]["serverInfo"]


def test_notifications_before_the_first_request_do_no_harm(tmp_path):
    early = b'{"jsonrpc": "2.0", "method": "notifications/roots/list_changed"}\n'
    reply = json.loads(serve(tmp_path, input=30 * early + OPENING + b"\n").stdout)
    assert reply["result"]["protocolVersion"] == HELLO["protocolVersion"]


async def test_a_write_that_is_cancelled_as_it_arrives_does_not_run():
    pack, ran, replies = ToolPack("p", ""), [], asyncio.Queue()

    @pack.tool()
    async def put(n: int) -> None:
        ran.append(n)

    def message(method, params, **id):
        fields = {"jsonrpc": "2.0", "method": method, "params": params} | id
        return jsonrpc_message_adapter.validate_python(fields)

    def write(n):
        arguments = {"name": "p__put", "arguments": {"n": n}}
        return message("tools/call", {"name": "call_write_tool", "arguments": arguments}, id=n)

    async def messages():
        for answered in (message("initialize", HELLO, id=0), write(1)):
            yield answered
            await replies.get()
        yield write(2)
        yield message("notifications/cancelled", {"requestId": 2})
        yield write(3)
        await replies.get()

    async with gateway(pack) as opened:
        await serve_messages(opened, messages(), replies.put)
    assert ran == [1, 3]


@pytest.mark.parametrize("request_", [OPENING, b'{"id": 1}'], ids=["answered", "refused"])
def test_a_client_that_closes_our_output_has_gone(tmp_path, request_):
    command = [*COMMAND, "serve", "--config", write_config(tmp_path)]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, bufsize=0, **pipes) as server:
        server.stdout.close()
        server.stdin.write(request_ + b"\n")
        status = server.wait(60)
        assert b"Traceback" not in server.stderr.read()
    assert status == 0
