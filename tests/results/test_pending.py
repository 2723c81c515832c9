"""Fitting and querying count against `pending_after`. A gate stands for a result that is large."""

import json
import threading
from contextlib import contextmanager

import anyio
import pytest
from mcp import Client
from mcp.types import AudioContent, CallToolResult, ImageContent

from mcp_tools import ToolPack
from mcp_tools.errors import ToolError
from mcp_tools.results import views
from mcp_tools.server.app import create_server
from tests.results.reading import ORDERS, split
from tests.support import call, connected, error, gateway, text, value

SOON = {"pending_after": 0.2}
pack = ToolPack("shop", "Orders.")


@pack.tool(risk="read")
def orders() -> list[dict[str, int | str]]:
    return ORDERS


@pack.tool(risk="read")
def ping() -> str:
    return "pong"


@contextmanager
def held_up(name):
    """Until the block ends, this function of `views` does not return."""
    gate, function = threading.Event(), getattr(views, name)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(views, name, lambda *given: gate.wait(20) and function(*given))
        try:
            yield
        finally:
            gate.set()


async def awaited(client, reply, **query):
    while not reply.is_error and '"pending":true' in reply.content[0].text:
        reply = await client.call_tool("read_result", {"handle": value(reply)["handle"], **query})
    return reply


async def test_a_call_goes_pending_while_its_result_is_fitted():
    async with connected(pack, limits=SOON) as client:
        with held_up("lay_out"):
            reply = await call(client, "shop__orders")
            assert value(reply)["pending"] is True
            assert text(await client.call_tool("shop__ping")) == "pong"
        header, data = split(await awaited(client, reply))
    assert (header["handle"], header["total"]) == (value(reply)["handle"], len(ORDERS))
    assert json.loads(data)[0] == ORDERS[0]


async def test_a_slow_select_goes_pending_and_its_handle_gives_its_answer():
    async with connected(pack, limits=SOON) as client:
        handle = value(await client.call_tool("shop__orders"))["handle"]
        with held_up("select_from"):
            reply = await client.call_tool(
                "read_result", {"handle": handle, "select": "[].[id, city]"}
            )
            assert value(reply)["pending"] is True
            assert text(await client.call_tool("shop__ping")) == "pong"
        header, first = split(await awaited(client, reply))
        _, second = split(await awaited(client, reply, page=2))
        _, other = split(await awaited(client, reply, select="length(@)"))
    assert header["handle"] == handle
    rows = json.loads(first) + json.loads(second)
    assert [row[0] for row in rows] == list(range(1, len(rows) + 1))
    assert other == "3200"


async def test_a_slow_select_that_fails_says_why():
    async with connected(pack, limits=SOON) as client:
        handle = value(await client.call_tool("shop__orders"))["handle"]
        with held_up("select_from"):
            reply = await client.call_tool("read_result", {"handle": handle, "select": "abs(@)"})
        assert "abs() takes number" in error(await awaited(client, reply))["message"]


async def test_the_whole_value_of_a_pending_call_is_waited_for():
    async with gateway(pack, limits=SOON) as opened:
        may_end = anyio.Event()

        async def pending(name):
            async def work():
                await may_end.wait()
                return await opened.call(name)

            return value(await opened.pending.run(work, opened.caller))["handle"]

        good, bad = await pending("shop__ping"), await pending("shop__missing")
        may_end.set()
        assert await opened.pending.value(good, opened.caller) == "pong"
        with pytest.raises(ToolError, match="TOOL_NOT_FOUND"):
            await opened.pending.value(bad, opened.caller)


PICTURE = ImageContent(data="R0lGODlhAQABAAAAACw=", mime_type="image/gif")
SOUND = AudioContent(data="UklGRg==", mime_type="audio/wav")


@pytest.mark.parametrize("blocks", [[PICTURE], [SOUND], [PICTURE, SOUND]])
async def test_a_script_gets_a_pending_calls_media_as_it_would_from_the_call(blocks):
    studio, gate = ToolPack("studio", "Media."), anyio.Event()

    @studio.tool(risk="read")
    async def record() -> CallToolResult:
        await gate.wait()
        return CallToolResult(content=blocks)

    async with gateway(studio, limits=SOON) as opened, Client(create_server(opened)) as client:
        await opened.ready()
        handle = value(await call(client, "studio__record"))["handle"]
        gate.set()
        stored = await opened.run_script(f"repr(await result({handle!r}))")
        direct = await opened.run_script("repr(await call('studio__record'))")
    assert not direct.is_error
    assert stored.content[0].text == direct.content[0].text
