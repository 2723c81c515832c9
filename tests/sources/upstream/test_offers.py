"""Lists of resources that are slow, flaky or partly broken."""

import threading

import anyio
import pytest

from tests.mocks.wayward import ProtocolError, wayward
from tests.support import call, connected, eventually, text

NOTES = {"resources": [{"uri": "note:1", "name": "one"}]}


@pytest.fixture
def server():
    with wayward() as server:
        server.capabilities["resources"] = {}
        yield server


async def uris(client):
    return [resource.uri for resource in (await client.list_resources()).resources]


async def test_a_slow_list_holds_up_no_tool_and_is_delivered(server):
    ready = threading.Event()
    server.handlers["resources/list"] = lambda _: ready.wait(60) and NOTES
    async with connected(servers={"up": {"url": server.url}}) as client:
        assert text(await call(client, "up__read")) == "ok"
        threading.Timer(0.3, ready.set).start()
        assert await uris(client) == ["note:1"]
        await anyio.sleep(0.3)
    assert server.count("resources/list") == 1


async def test_a_list_that_fails_is_reported_and_asked_for_again(server, caplog):
    def flaky(_):
        if server.count("resources/list") == 1:
            raise ProtocolError({"code": -32603, "message": "Warming up"})
        return NOTES

    server.handlers["resources/list"] = flaky
    async with connected(servers={"up": {"url": server.url}}) as client:
        await eventually(lambda: uris(client))
    assert "up did not list its resources: Warming up" in caplog.text


async def test_a_broken_item_costs_only_itself(server, caplog):
    listed = [{"name": "no address"}, {"uri": "note:2", "size": None}, *NOTES["resources"]]
    server.handlers["resources/list"] = lambda _: {"resources": listed}
    async with connected(servers={"up": {"url": server.url}}) as client:
        await call(client, "up__read")
        assert await uris(client) == ["note:2", "note:1"]
    assert "no address" in caplog.text
