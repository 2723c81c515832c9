"""Long numbers, from each source to the bytes that a client is sent."""

import json
import subprocess
from contextlib import asynccontextmanager
from decimal import Decimal

import anyio
import httpx2
import pytest
from anyio.streams.buffered import BufferedByteReceiveStream
from mcp.types import CallToolResult

from mcp_tools import Context, ToolPack
from mcp_tools.common.exact_json import dump
from mcp_tools.results.value import value_of
from tests.results.reading import ADA, LOG, result_of
from tests.support import (
    COMMAND,
    MOCKS,
    cli,
    connected,
    error,
    gateway,
    mock,
    scripted,
    team_server,
    text,
    write_config,
)

LONG = "1.123456789012345678"
NUMBERS = f'{{"x":{LONG},"id":123456789012345678901234567890,"vast":1e999,"plain":0.5}}'
SMALL = f'{{"content":[],"structuredContent":{NUMBERS}}}'
LARGE = f'{{"content":[],"structuredContent":{{"rows":[{",".join([NUMBERS] * 1_000)}]}}}}'
INFINITE = '{"content":[],"structuredContent":{"x":[-Infinity,NaN]}}'
WRAPPED_BLOCKS = {"content": f"{LOG}\nb"}
MODERN = "2026-07-28"
HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "raw", "version": "1"},
}
STAMP = {
    "io.modelcontextprotocol/protocolVersion": MODERN,
    "io.modelcontextprotocol/clientCapabilities": {},
}


def exactly(sent):
    return json.loads(sent, parse_float=Decimal)


@asynccontextmanager
async def raw_stdio(folder, is_modern, **config):
    command = [*COMMAND, "serve", "--config", str(write_config(folder, **config))]
    async with await anyio.open_process(command, stderr=subprocess.DEVNULL) as process:
        lines = BufferedByteReceiveStream(process.stdout)

        async def send(message):
            await process.stdin.send(dump(message).encode() + b"\n")
            while "id" in message:
                if "id" in (reply := exactly(await lines.receive_until(b"\n", 1_000_000))):
                    return reply
            return None

        yield send


@asynccontextmanager
async def raw_http(folder, is_modern, **config):
    async with team_server(**config) as team, httpx2.AsyncClient(timeout=60) as client:
        client.headers["authorization"] = f"Bearer {await team.token('ann')}"
        client.headers["content-type"] = "application/json"
        client.headers["accept"] = "application/json, text/event-stream"

        async def send(message):
            if is_modern:
                client.headers["mcp-protocol-version"] = MODERN
                client.headers["mcp-method"] = message["method"]
                client.headers["mcp-name"] = message["params"]["name"]
            response = await client.post(f"{team.url}/mcp", content=dump(message))
            if session := response.headers.get("mcp-session-id"):
                client.headers["mcp-session-id"] = session
            return exactly(response.text.rpartition("data: ")[2] or "null")

        yield send


@pytest.mark.parametrize("is_modern", [True, False], ids=["modern", "legacy"])
@pytest.mark.parametrize("wire", [raw_stdio, raw_http])
async def test_a_client_is_sent_every_digit(tmp_path, wire, is_modern):
    async with wire(tmp_path, is_modern, servers={"up": mock("verbatim")}) as send:

        async def call(tool, **arguments):
            params = {"name": tool, "arguments": arguments, "_meta": STAMP if is_modern else {}}
            request = {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": params}
            return (await send(request))["result"]

        if not is_modern:
            await send({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HELLO})
            await send({"jsonrpc": "2.0", "method": "notifications/initialized"})
        small = await call("call_read_tool", name="up__say", arguments={"result": SMALL})
        large = await call("call_read_tool", name="up__say", arguments={"result": LARGE})
        infinite = await call("call_read_tool", name="up__say", arguments={"result": INFINITE})
        header, rows = (exactly(block["text"]) for block in large["content"])
        total = await call("read_result", handle=header["handle"], select="sum(rows[].x)")
    assert small["structuredContent"] == rows[0] == exactly(NUMBERS)
    assert infinite["structuredContent"] == {"x": ["-Infinity", "NaN"]}
    assert total["content"][1]["text"] == "1123.456789012345678000"


@pytest.mark.parametrize("is_modern", [True, False], ids=["modern", "legacy"])
@pytest.mark.parametrize("wire", [raw_stdio, raw_http])
async def test_a_clients_number_arrives_exactly_or_is_refused(tmp_path, wire, is_modern):
    echo = {"name": "echo", "inputSchema": {"properties": {"n": {"type": "number"}}}}
    async with wire(tmp_path, is_modern, servers={"up": scripted(tmp_path, echo)}) as send:

        async def call(tool, arguments):
            params = {"name": tool, "arguments": arguments, "_meta": STAMP if is_modern else {}}
            request = {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": params}
            return exactly((await send(request))["result"]["content"][0]["text"])

        if not is_modern:
            await send({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HELLO})
            await send({"jsonrpc": "2.0", "method": "notifications/initialized"})
        for number in [Decimal("0.1"), 10**30 + 1, Decimal("9007199254740993.0")]:
            assert (await call("up__echo", {"n": number}))["arguments"] == {"n": number}
        for digits in ["1.000000000000000001", "1e-400", "1e999"]:
            given = {"n": Decimal(digits)}
            for reply in [
                await call("up__echo", given),
                await call("call_read_tool", {"name": "up__echo", "arguments": given}),
                await call("call_read_tool", {"name": "up__echo", "arguments": dump(given)}),
            ]:
                assert "would lose digits" in reply["error"]["message"]
                assert reply["error"]["executed"] == "no"


async def test_a_client_is_sent_a_packs_infinity_and_lone_surrogate_as_text(tmp_path):
    table = {"path": str(MOCKS / "sample_pack" / "__init__.py"), "root": str(tmp_path)}
    params = {"name": "sample__extremes", "arguments": {}, "_meta": STAMP}
    async with raw_stdio(tmp_path, True, packs={"sample": table}) as send:
        reply = await send({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": params})
    numbers = ["Infinity", "-Infinity", "NaN"]
    assert reply["result"]["structuredContent"] == {"name": "caf?", "numbers": numbers}


async def test_a_client_and_a_command_get_them_as_text_in_keys_and_in_meta_too(tmp_path):
    packs = {"sample": {"path": str(MOCKS / "sample_pack" / "__init__.py"), "root": str(tmp_path)}}
    done = cli(
        "call", "sample__odd_places", "--json", "--config", write_config(tmp_path, packs=packs)
    )
    printed = json.loads(done.stdout)
    params = {"name": "sample__odd_places", "arguments": {}, "_meta": STAMP}
    async with raw_stdio(tmp_path, True, packs=packs) as send:
        reply = await send({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": params})
    odd = {"caf?": "Infinity", "caf??": [0, "Infinity"]}
    for sent in (printed, reply["result"]):
        for place in (sent["structuredContent"], sent["_meta"], sent["content"][0]["_meta"]):
            assert place.items() >= odd.items()


async def test_an_upstreams_digits_are_kept_on_every_transport(upstream):
    failed = f'{{"isError":true,{SMALL[1:]}'
    refused = f'{{"code":1,"message":"No.","data":{{"x":{LONG}}}}}'
    noted = f'{{"content":[],"_meta":{{"x":{LONG}}}}}'
    async with gateway(servers=upstream) as opened:
        result = await opened.call("up__say", {"result": SMALL})
        assert result.structured_content == exactly(NUMBERS)
        # Outside a result's own data, they are strings.
        assert (await opened.call("up__say", {"result": noted})).meta == {"x": LONG}
        for told in ({"result": failed}, {"error": refused}):
            assert error(await opened.call("up__say", told))["details"]["data"]["x"] == LONG


async def test_half_an_emoji_loses_neither_the_reply_nor_its_digits(upstream):
    sent = SMALL.replace("[]", r'[{"type":"text","text":"\ud83d\ude00 \ud83d"}]')
    async with gateway(servers=upstream) as opened:
        result = await opened.call("up__say", {"result": sent})
    assert (text(result), result.structured_content) == ("😀 ?", exactly(NUMBERS))


async def test_a_replay_keeps_the_digits():
    async with gateway(servers={"up": mock("verbatim")}) as opened:
        for _ in range(2):
            result = await opened.call("up__write", {"result": SMALL}, idempotency_key="k")
    assert exactly(result.content[-1].text) == exactly(NUMBERS)


async def test_a_client_in_the_same_process_gets_the_digits_as_a_string():
    async with connected(servers={"up": mock("verbatim")}) as client:
        result = await client.call_tool("up__say", {"result": SMALL})
    assert (result.structured_content["x"], result.structured_content["plain"]) == (LONG, 0.5)


async def test_a_pack_reads_and_returns_every_digit(api):
    pack = ToolPack("p", "Numbers.")

    @pack.tool(risk="read")
    async def relay(ctx: Context) -> CallToolResult:
        return CallToolResult(content=[], structured_content=await ctx.call("api__file"))

    async with gateway(pack, apis=api(NUMBERS.encode())) as opened:
        assert text(await opened.call("api__file")) == NUMBERS
        assert (await opened.call("p__relay")).structured_content == exactly(NUMBERS)


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (result_of(NUMBERS), exactly(NUMBERS)),
        (result_of("Done.", structured_content={"x": Decimal(LONG)}), {"x": Decimal(LONG)}),
        (result_of("a", "[1]"), ["a", [1]]),
        (result_of(LOG), LOG),
        (result_of("null"), None),
        (result_of(LOG, "b", structured_content=WRAPPED_BLOCKS), WRAPPED_BLOCKS),
    ],
    ids=["JSON", "structured", "blocks", "text", "null", "wrapped blocks"],
)
async def test_the_whole_value_is_the_same_stored_or_not(results, result, expected):
    await results.keep(result, ADA, handle := "r_" + "1" * 32)
    assert value_of(result, None) == await results.value(handle, ADA) == expected
