"""What a caller sees of the catalog: one moment, which an operator sees with others' outages."""

from contextlib import ExitStack

import pytest

from mcp_tools.catalog import State
from mcp_tools.tool import OWNER, Caller
from tests.catalog.test_health import NO_PAUSES, bring_down, payroll
from tests.mocks.personal import key_of, notes_over_http
from tests.mocks.wayward import wayward
from tests.support import eventually, gateway, scripted

ANN = Caller("token:ann", "user")


async def test_a_view_stays_as_it_was_and_the_next_one_has_the_change():
    async with gateway(payroll, limits=NO_PAUSES) as opened:
        before = await opened.catalog.view(ANN)
        assert await opened.catalog.view(ANN) is before
        await bring_down(opened)
        after = await opened.catalog.view(ANN)
    assert [view.sources["payroll"].state for view in (before, after)] == ["ready", "down"]
    assert before.sources["payroll"].error is None


async def test_a_view_waits_only_as_long_and_for_as_much_as_it_is_told(tmp_path):
    servers = {"up": scripted(tmp_path, "read", wait=True)}
    async with gateway(payroll, servers=servers) as opened:
        view = opened.catalog.view
        assert (await view(ANN, patience=0)).tools == {}
        quick = await view(ANN, patience=None, only=lambda source: source.name == "payroll")
        assert "payroll__salary" in quick.visible
        assert (await view(ANN, patience=0.05)).sources["up"].state is State.STARTING
        scripted(tmp_path, "read")
        assert "up__read" in (await view(ANN, patience=None)).visible


@pytest.mark.parametrize("is_personal", [False, True], ids=["shared", "personal"])
async def test_another_process_sees_that_a_server_is_down_and_that_it_is_back(is_personal):
    async def as_the_console_sees_it():
        return (await console.catalog.view(OWNER, outages=True)).sources["notes"]

    async def is_down():
        return (await as_the_console_sees_it()).state is State.DOWN

    async def is_back():
        await opened.call("notes__whoami", caller=ANN)
        return not await is_down()

    with notes_over_http() as server:
        secret = "${caller.secret}" if is_personal else key_of("ann")
        servers = {"notes": {"url": server.url, "headers": {"Authorization": f"Bearer {secret}"}}}
        async with (
            gateway(servers=servers, limits=NO_PAUSES) as opened,
            gateway(servers=servers) as console,
        ):
            if is_personal:
                await opened.accounts.store_secret(ANN.id, "notes", key_of("ann"))
            await console.ready()
            assert not (await opened.call("notes__whoami", caller=ANN)).is_error
            server.statuses[key_of("ann")] = 503
            for number in range(7):
                await opened.call("notes__whoami", {"seconds": number}, caller=ANN)
            await eventually(is_down, timeout=10)
            source = await as_the_console_sees_it()
            assert source.is_broken
            assert "503" in console.catalog.diagnose(source, OWNER).cause
            assert (await console.catalog.view(OWNER)).sources["notes"].state is not State.DOWN
            server.statuses.clear()
            await eventually(is_back)


async def test_another_process_sees_that_a_server_has_died():
    async def cause():
        return (await console.catalog.view(OWNER, outages=True)).sources["up"].error

    with ExitStack() as running:
        servers = {"up": {"url": running.enter_context(wayward()).url}}
        async with gateway(servers=servers) as opened, gateway(servers=servers) as console:
            await console.ready()
            assert not (await opened.call("up__read")).is_error
            running.close()
            for number in range(7):
                await opened.call("up__write", {"number": number})
            assert (await eventually(cause, timeout=10)).message.startswith("The server up")
