"""Every wait ends by its call's deadline, and a known outcome outlasts an outage or a sleep.

Whatever is waited for here never comes, so a test that ends at all has seen the deadline work.
"""

import asyncio
import sqlite3
import sys
import time
from contextlib import closing, contextmanager

import anyio
import psutil
import pytest

from mcp_tools import ToolPack
from mcp_tools.common.waiting import Deadline
from mcp_tools.errors import StoreError
from mcp_tools.scripts.journal import ScriptKey
from tests.calls.kinds import calling, every_kind, say_yes
from tests.support import (
    call,
    connected,
    error,
    eventually,
    gateway,
    over_stdio,
    text,
    value,
    write_config,
)

QUICKLY = {"tools": {"shop__*": {"timeout": 0.3}}}
FAR_LESS_THAN_THE_STORES_OWN_PATIENCE = 20


@pytest.fixture
def pack():
    pack = ToolPack("shop", "Orders.")
    pack.reached, pack.let_go, pack.runs = asyncio.Event(), asyncio.Event(), 0

    @pack.tool()
    async def order() -> str:
        pack.runs += 1
        pack.reached.set()
        await pack.let_go.wait()
        return "ordered"

    return pack


@pytest.fixture
def lock(home):
    """Hold the state file's lock, as a process does that was stopped in a write."""

    @contextmanager
    def lock():
        [file] = (home / "state").glob("*.db")
        with closing(sqlite3.connect(file, isolation_level=None)) as stopped:
            stopped.execute("BEGIN IMMEDIATE")
            yield

    return lock


async def ends(waiting):
    with anyio.fail_after(FAR_LESS_THAN_THE_STORES_OWN_PATIENCE):
        return error(await waiting)


@every_kind
async def test_a_source_that_hangs(kind, pack):
    async with calling(kind, "shop__order", pack, **QUICKLY) as (_, make):
        for _ in range(20):  # On a busy machine, the time may be up before the call is sent.
            failed = await ends(make())
            if pack.runs:
                break
    assert (failed["code"], pack.runs) == ("OUTCOME_UNKNOWN", 1)


@every_kind
@pytest.mark.parametrize("held", ["the same write", "the only slot"])
async def test_what_another_call_holds(kind, held, pack):
    pack.tool(name="wait", timeout=60)(pack.declarations["order"].function)
    config = {"tools": {"shop__order": {"timeout": 0.3}}, "packs": {"shop": {"concurrency": 1}}}
    async with (
        calling(kind, "shop__order", pack, **config) as (opened, make),
        gateway(pack) as other,
    ):
        holding = (
            other.call("shop__order") if held == "the same write" else opened.call("shop__wait")
        )
        holder = asyncio.ensure_future(holding)
        await pack.reached.wait()
        failure = await ends(make())
        pack.let_go.set()
        await holder
    assert (failure["code"], pack.runs) == ("TIMEOUT", 1)


async def test_a_key_whose_holder_is_asking_a_person(pack):
    asked, answered = asyncio.Event(), asyncio.Event()

    async def think(*_):
        asked.set()
        await answered.wait()
        return await say_yes()

    config = {"tools": {"shop__order": {"timeout": 0.5, "confirm": True}}}
    asking = {"mode": "legacy", "elicitation_callback": think}
    pack.let_go.set()
    async with connected(pack, client=asking, **config) as one, connected(pack, **config) as two:
        first = asyncio.ensure_future(call(one, "shop__order", key="k"))
        await asked.wait()
        failure = await ends(call(two, "shop__order", key="k"))
        answered.set()
        assert text(await first) == "ordered"
        assert (await call(two, "shop__order", key="k")).content[1].text == "ordered"
    assert (failure["code"], "same key" in failure["next"], pack.runs) == ("TIMEOUT", True, 1)


@pytest.mark.parametrize("kind", ["direct", "scripted", "replayed", "confirmed"])
async def test_a_store_that_a_stopped_process_has_locked(kind, pack, lock):
    pack.let_go.set()
    async with calling(kind, "shop__order", pack, **QUICKLY) as (opened, make):
        await opened.ready()
        await opened.run_script("1")
        with lock():
            assert (await ends(make()))["code"] == "TIMEOUT"
        assert pack.runs == 0
        assert not (await make()).is_error
    assert pack.runs == 1


@pytest.mark.parametrize("step", ["decide", "spend"])
async def test_a_store_that_is_locked_as_a_yes_is_used(step, pack, lock, monkeypatch):
    async with calling("confirmed", "shop__order", pack, **QUICKLY) as (opened, make):
        unlocked = getattr(opened.approvals, step)

        async def locked(*arguments):
            with lock():
                return await unlocked(*arguments)

        monkeypatch.setattr(opened.approvals, step, locked)
        assert ((await ends(make()))["code"], pack.runs) == ("TIMEOUT", 0)


async def test_a_store_that_is_locked_as_a_reads_ids_are_kept(pack, lock):
    pack.tool(name="find", risk="read")(lambda: "SO12")
    pack.tool(name="cancel", ids_from={"id": ["find"]})(lambda id: "cancelled")
    async with gateway(pack, **QUICKLY) as opened:
        await opened.call("shop__find")
        with lock(), anyio.fail_after(FAR_LESS_THAN_THE_STORES_OWN_PATIENCE):
            assert text(await opened.call("shop__find")) == "SO12"


async def test_a_store_that_is_locked_as_a_handle_is_given_holds_back_no_result(pack, lock):
    pack.tool(name="look", risk="read")(pack.declarations["order"].function)
    async with calling("pending", "shop__look", pack) as (opened, make):
        await opened.ready()
        await opened.store.update("opened", lambda _: True)
        with lock(), anyio.fail_after(FAR_LESS_THAN_THE_STORES_OWN_PATIENCE):
            asyncio.get_running_loop().call_later(0.5, pack.let_go.set)
            assert text(await make()) == "ordered"


@pytest.mark.parametrize("step", ["note_finished", "end_hold"])
async def test_a_store_that_is_locked_as_a_script_ends(step, pack, lock, monkeypatch):
    unlocked = getattr(ScriptKey, step)

    async def locked(key):
        with lock():
            return await unlocked(key)

    monkeypatch.setattr(ScriptKey, step, locked)
    pack.let_go.set()
    async with calling("scripted", "shop__order", pack, limits={"script_timeout": 3}) as (on, make):
        await on.run_script("1")
        with anyio.fail_after(FAR_LESS_THAN_THE_STORES_OWN_PATIENCE):
            assert not (await make()).is_error


async def test_a_write_whose_time_the_store_has_used_up_is_not_started(pack, monkeypatch):
    async with gateway(pack, **QUICKLY) as opened:
        update = opened.store.update

        async def slowly(*arguments):
            with anyio.CancelScope(shield=True):  # As Redis's commands are.
                await anyio.sleep(0.4)
                return await update(*arguments)

        await opened.ready()
        monkeypatch.setattr(opened.store, "update", slowly)
        failure = await ends(opened.call("shop__order"))
    assert (failure["code"], failure["executed"], pack.runs) == ("TIMEOUT", "no", 0)


@pytest.mark.parametrize("key", [None, "k"])
async def test_an_outcome_is_recorded_once_the_store_is_back(pack, key, monkeypatch):
    monkeypatch.setattr("mcp_tools.state.claim.LEASE_SECONDS", 0.5)

    async def away(*_):
        raise StoreError("It is away.")

    async with gateway(pack) as opened:
        first = asyncio.ensure_future(opened.call("shop__order", idempotency_key=key))
        await pack.reached.wait()
        with monkeypatch.context() as outage:
            outage.setattr(opened.store, "update", away)
            pack.let_go.set()
            assert text(await first) == "ordered"
            await anyio.sleep(0.6)

        async def is_known():
            return not (await opened.call("shop__order", idempotency_key=key)).is_error

        await eventually(is_known, timeout=10)
    assert pack.runs == (1 if key else 2)


@pytest.mark.parametrize("key", [None, "k"])
async def test_a_write_that_never_reached_the_store_leaves_nothing_to_record(pack, key):
    """Otherwise each would be tried for as long as the outage, and would hold up the exit."""
    tried = []

    async def away(key, *_):
        tried.append(key)
        raise StoreError("It is away.")

    async with gateway(pack) as opened:
        opened.store.update = away
        assert error(await opened.call("shop__order", idempotency_key=key))["executed"] == "no"
    assert len([name for name in tried if name.startswith(("key:", "write:"))]) == 1


async def test_a_reader_outlasts_the_machines_sleep(pack, monkeypatch):
    """The wall clock jumps, and the monotonic one does not."""
    async with connected(pack, limits={"pending_after": 0.5}) as client:
        handle = value(await call(client, "shop__order"))["handle"]
        reading = asyncio.ensure_future(client.call_tool("read_result", {"handle": handle}))
        await anyio.sleep(0.1)
        real = time.time
        monkeypatch.setattr(time, "time", lambda: real() + 60)
        await anyio.sleep(0.2)
        pack.let_go.set()
        assert not (await reading).is_error


async def test_a_sleep_between_two_calls_adds_nothing_to_the_second(monkeypatch):
    monkeypatch.setattr("mcp_tools.common.waiting._TICK_SECONDS", 0.01)
    monkeypatch.setattr("mcp_tools.common.waiting._SLEEP_SECONDS", 0.2)
    monkeypatch.setattr("mcp_tools.common.waiting._note_waking", lambda: None)
    with Deadline(60).scope():
        pass
    time.sleep(0.6)
    deadline = Deadline(60)
    with deadline.scope():
        at_first = deadline.at
        await anyio.sleep(0.001)
        passed = anyio.current_time() - (at_first - 60)
        assert deadline.at - at_first <= passed


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="It needs SIGSTOP")
async def test_a_sleep_in_which_the_clocks_run_counts_against_no_budget(tmp_path):
    started, gate = tmp_path / "started", tmp_path / "gate"
    (file := tmp_path / "slow.py").write_text(f"""
import asyncio, os, pathlib
from mcp_tools import ToolPack
pack = ToolPack("slow", "")

@pack.tool(timeout=6)
async def work() -> str:
    pathlib.Path({str(started)!r}).write_text(str(os.getpid()))
    while not os.path.exists({str(gate)!r}):
        await asyncio.sleep(0.1)
    await asyncio.sleep(0.3)
    return "done"
""")
    limits = {"pending_after": 2, "script_timeout": 7}
    config = write_config(tmp_path, packs={"slow": {"path": str(file)}}, limits=limits)
    async with over_stdio(config) as client:
        result = await client.call_tool("call_write_tool", {"script": "await call('slow__work')"})
        request = {"handle": value(result)["handle"]}
        server = psutil.Process(
            int(await eventually(lambda: started.exists() and started.read_text()))
        )
        reading = asyncio.ensure_future(client.call_tool("read_result", request))
        await anyio.sleep(0.2)
        server.suspend()
        await anyio.sleep(8)
        gate.touch()
        server.resume()
        result = await reading
        while text(result).startswith('{"pending"'):
            result = await client.call_tool("read_result", request)
    assert result.content[1].text == "done"
