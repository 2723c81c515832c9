"""A request that the SDK cannot parse is refused under its id, so that its client stops waiting."""

import json
import subprocess

import anyio
import httpx2
import pytest
from anyio.streams.buffered import BufferedByteReceiveStream

from tests.support import COMMAND, team_server, write_config

HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "a", "version": "1"},
}


def calling(arguments, before='"id":7,', after=""):
    params = f'{{"name":"call_read_tool","arguments":{{"id":1,"a":{arguments}}}}}'
    return f'{{"jsonrpc":"2.0",{before}"method":"tools/call","params":{params}{after}}}'


DEEP = "[" * 1_500 + r'"]\"}"' + "]" * 1_500
REQUESTS = {
    "deep": (calling(DEEP), "nested too deeply"),
    "deep, with the id last": (calling(DEEP, "", ', "id" : 7'), "nested too deeply"),
    "less deep": (calling("[" * 300 + "]" * 300), "nested too deeply"),
    "a very long integer": (calling("9" * 5_000), "cannot be read"),
    "cut short": (calling("1")[:-2], "cannot be read"),
    "a bad escape": (calling(r'"C:\users"'), "cannot be read"),
    "no method": ('{"jsonrpc":"2.0","id":7,"params":{}}', "no method"),
    "a batch": (f"[{calling(1)}]", "batch"),
}


def check(reply, words):
    (refusal,) = reply if isinstance(reply, list) else [reply]
    assert refusal["id"] == 7
    assert words in refusal["error"]["message"]


async def test_on_stdio(tmp_path):
    command = [*COMMAND, "serve", "--config", str(write_config(tmp_path))]
    async with await anyio.open_process(command, stderr=subprocess.DEVNULL) as server:
        lines = BufferedByteReceiveStream(server.stdout)

        async def ask(*messages):
            await server.stdin.send("".join(f"{message}\n" for message in messages).encode())
            with anyio.fail_after(60):
                return json.loads(await lines.receive_until(b"\n", 2**20))

        await ask(json.dumps({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": HELLO}))
        for request, words in REQUESTS.values():
            check(await ask(request), words)
        # The id of an answer is ours, and a refusal under it would fail a request of the client's.
        answer = f'{{"jsonrpc":"2.0","id":7,"result":{{"method":{DEEP}}}}}'
        assert (await ask(answer, "noise", '{"jsonrpc":"2.0","id":8,"method":"ping"}'))["id"] == 8


@pytest.mark.parametrize("version", ["2025-06-18", "2026-07-28"])
async def test_over_http(version):
    async with team_server() as team, httpx2.AsyncClient(trust_env=False) as client:
        headers = {
            "authorization": f"Bearer {await team.token('ann')}",
            "accept": "application/json, text/event-stream",
            "content-type": "application/json",
            "mcp-protocol-version": version,
        }
        for request, words in REQUESTS.values():
            response = await client.post(f"{team.url}/mcp", content=request, headers=headers)
            assert response.status_code == 400
            check(response.json(), words)
