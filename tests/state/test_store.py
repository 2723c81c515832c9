import asyncio
import os
import sqlite3
from contextlib import aclosing, closing
from functools import partial

import pytest
from redis import Redis

from mcp_tools import Config, Gateway
from mcp_tools.errors import StoreError
from mcp_tools.state import SqliteStore
from mcp_tools.state.redis import RedisStore
from mcp_tools.state.store import syncing_later
from tests.support import QUICK, eventually, free_port, redis_server


@pytest.fixture
async def redis_url(tmp_path):
    async with redis_server(port := free_port(), tmp_path):
        yield f"redis://127.0.0.1:{port}"


@pytest.fixture(params=["sqlite", "redis"])
def connect(request, tmp_path):
    if request.param == "redis":
        return partial(RedisStore, request.getfixturevalue("redis_url"), max_blob_bytes=100)
    return partial(SqliteStore, tmp_path / "state" / "state.db", max_blob_bytes=100)


@pytest.fixture
async def store(connect):
    async with aclosing(connect()) as opened:
        yield opened


async def test_a_blob_is_kept_until_it_expires(store):
    await store.put_blob("kept", b"a", ttl=60)
    await store.put_blob("gone", b"b", ttl=0)
    await asyncio.sleep(0.01)
    assert [await store.get_blob(key) for key in ("kept", "gone", "never")] == [b"a", None, None]


async def test_a_write_that_may_sync_later_reaches_the_file_by_itself(tmp_path, monkeypatch):
    monkeypatch.setattr("mcp_tools.state.sqlite._SWEEP_SECONDS", 0)

    def in_the_file_without_its_log(key):
        return key.encode() in (tmp_path / "state.db").read_bytes()

    async with aclosing(SqliteStore(tmp_path / "state.db")) as store:
        for key in ("first-key", "second-key"):
            for _ in range(5):  # For longer than one wait, each is synced by the write after it.
                await store.update("synced", lambda count: (count or 0) + 1)
                with syncing_later():
                    await store.update("unsynced", lambda count: (count or 0) + 1)
                await asyncio.sleep(0.05)
            with syncing_later():
                await store.update(key, lambda _: True)
                await store.update("expired", lambda _: True, ttl=0)
            await store.update("unchanged", lambda _: None)  # These two sync nothing.
            with pytest.raises(TypeError):
                await store.update("undone", lambda _: {"a set is no JSON"})
            assert await eventually(partial(in_the_file_without_its_log, key), timeout=10)


async def test_the_oldest_blobs_leave_first(store):
    for key in "abc":
        await store.put_blob(key, bytes(40), ttl=60)
    assert [await store.get_blob(key) is not None for key in "abc"] == [False, True, True]
    with pytest.raises(StoreError, match="past the cap"):
        await store.put_blob("huge", bytes(101), ttl=60)


async def test_one_owners_blobs_do_not_push_out_a_lighter_owners(store):
    await store.put_blob("expired", bytes(35), 0, "cy")
    await store.put_blob("light", bytes(20), 60, "bob")
    await asyncio.sleep(0.01)
    for key in "abcdd":
        await store.put_blob(key, bytes(30), 60, "ann")
    assert [key for key in ("light", *"abcd") if await store.get_blob(key)] == ["light", "c", "d"]


@pytest.mark.skipif(os.name == "nt", reason="Windows has no mode bits")
async def test_state_files_are_private(tmp_path):
    folder = tmp_path / "state"
    async with aclosing(SqliteStore(folder / "state.db")) as store:
        await store.put_blob("a", b"a", ttl=60)
        assert {path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir())} == {0}


async def test_a_file_of_a_newer_format_is_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "state.db")) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(StoreError, match="format 99"):
        await SqliteStore(tmp_path / "state.db").get_blob("a")


async def test_a_redis_of_a_newer_format_is_left_alone(redis_url):
    with Redis.from_url(redis_url) as redis:
        redis.set("mcp-tools:format", 99)
    async with aclosing(RedisStore(redis_url)) as store:
        with pytest.raises(StoreError, match="format 99"):
            await store.get("a")


async def test_updates_are_atomic_across_connections(store, connect):
    async with aclosing(connect()) as other:
        stores = [store, other] * 25
        await asyncio.gather(*(each.update("n", lambda n: (n or 0) + 1) for each in stores))
    assert await store.get("n") == 50


async def test_a_read_does_not_wait_for_another_writer_and_sees_its_commit_at_once(tmp_path):
    async with aclosing(SqliteStore(tmp_path / "state.db")) as store:
        await store.update("token", lambda _: "good")
        with closing(sqlite3.connect(tmp_path / "state.db")) as other, other:
            other.execute("BEGIN EXCLUSIVE")
            other.execute("DELETE FROM records")
            assert await store.get("token") == "good"
        assert await store.get("token") is None


async def test_a_prefix_is_not_a_pattern(store):
    for key in ("a*[b]:1", "axb:2"):
        await store.update(key, lambda _: 1)
    assert await store.scan("a*[b]") == {"a*[b]:1": 1}


async def test_a_value_can_be_removed_or_expire_and_a_refused_change_writes_nothing(store):
    for key, ttl in (("a:kept", None), ("a:gone", 60), ("a:old", 0.001), ("b:other", 60)):
        await store.update(key, lambda _: {"天": [1]}, ttl)
    await store.update("a:gone", lambda _: None)
    with pytest.raises(ZeroDivisionError):
        await store.update("a:kept", lambda _: 1 / 0)
    await asyncio.sleep(0.01)
    assert await store.scan("a:") == {"a:kept": {"天": [1]}}


async def test_a_stream_is_bounded_and_read_from_its_end(store, monkeypatch):
    monkeypatch.setattr(f"{type(store).__module__}.MAX_STREAM_ENTRIES", 500)
    await store.append("s", range(500))
    await store.append("s", ["x", "y"])
    entries = await store.read("s", last=5_000)
    assert (len(entries), entries[0][1]) == (500, 2)
    assert await store.read("s", last=1) == await store.read("s", after=entries[-2][0], last=9)
    assert await store.read("other", last=1) == []


async def test_a_gateway_uses_the_store_that_it_is_given(tmp_path):
    own = SqliteStore(tmp_path / "own.db")
    async with Gateway(Config(**QUICK), store=own) as opened:
        await opened.call("nothing")
    async with aclosing(own):
        assert [entry["tool"] for _, entry in await own.read("calls", last=9)] == ["nothing"]


async def test_blobs_that_fill_the_cap_exactly_all_stay(store):
    for key, size in {"a": 50, "b": 30, "c": 20}.items():
        await store.put_blob(key, bytes(size), ttl=60)
    assert await store.get_blob("a") == bytes(50)
    await store.put_blob("d", bytes(51), ttl=60)
    assert [await store.get_blob(key) is not None for key in "abcd"] == [False, False, True, True]


async def test_a_refused_change_costs_the_writes_beside_it_nothing(store):
    updates = (store.update(f"n:{n}", lambda _, n=n: 6 // (n - 2)) for n in range(5))
    outcomes = await asyncio.gather(*updates, return_exceptions=True)
    assert isinstance(outcomes.pop(2), ZeroDivisionError)
    assert outcomes == list((await store.scan("n:")).values()) == [-3, -6, 6, 3]


async def test_every_write_of_a_failed_commit_is_told(tmp_path):
    (tmp_path / "state.db").write_text("This is no database, though it is long enough for one.")
    updates = (store.update("n", lambda _: 1) for store in [SqliteStore(tmp_path / "state.db")] * 3)
    outcomes = await asyncio.gather(*updates, return_exceptions=True)
    assert list(map(type, outcomes)) == [StoreError] * 3
