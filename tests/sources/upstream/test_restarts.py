"""A caller hears that a server has been restarted, since it may have lost their state."""

import anyio
import psutil
import pytest

from mcp_tools.tool import Caller
from tests.support import error, eventually, gateway, mock, value

ANN, BOB, EVE = (Caller(f"token:{name}", "admin") for name in ("ann", "bob", "eve"))
NOTE = "may be lost"


async def is_told(opened, caller):
    result = await opened.call("up__environment", caller=caller)
    assert value(result)["pid"]
    return NOTE in result.content[-1].text


async def test_after_a_crash_each_caller_who_had_used_it_is_told_once():
    async with gateway(servers={"up": mock("inbox", mode="legacy")}) as opened:
        assert [await is_told(opened, caller) for caller in (ANN, BOB)] == [False, False]
        error(await opened.call("up__crash", caller=ANN))
        told = [await is_told(opened, caller) for caller in (ANN, ANN, BOB, BOB, EVE)]
    assert told == [True, False, True, False, False]


async def test_a_tools_own_failure_says_so_too():
    async with gateway(servers={"up": mock("inbox", mode="legacy")}) as opened:
        error(await opened.call("up__crash"))
        assert NOTE in error(await opened.call("up__fail"))["next"]


async def test_after_an_idle_stop():
    table = mock("inbox", mode="legacy", per_caller=True, idle_timeout=0.5)
    async with gateway(servers={"up": table}) as opened:
        pid = value(await opened.call("up__environment", caller=ANN))["pid"]
        await eventually(lambda: not psutil.pid_exists(pid))
        assert await is_told(opened, ANN)
        assert not await is_told(opened, BOB)


@pytest.mark.slow
async def test_after_so_long_an_absence_that_the_callers_source_is_gone(monkeypatch):
    monkeypatch.setattr("mcp_tools.catalog.personal._WATCH_SECONDS", 0.05)
    table = mock("inbox", mode="legacy", per_caller=True, idle_timeout=0.2, startup_timeout=2)
    async with gateway(servers={"up": table}) as opened:
        assert not await is_told(opened, ANN)
        await anyio.sleep(2.6)
        assert await is_told(opened, ANN)
