"""The store that replicas share, on Redis."""

import asyncio
import json
import logging
import math
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import Context
from functools import partial
from itertools import chain
from typing import Any
from weakref import WeakValueDictionary

import anyio
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError, ResponseError

from mcp_tools.common.tasks import supervised
from mcp_tools.errors import StoreError
from mcp_tools.state.redis_losses import (
    PROTECTED,
    TOMBSTONE,
    ProtectedRecords,
    is_live,
    reported_losses,
)
from mcp_tools.state.redis_settings import find_flaws
from mcp_tools.state.store import MAX_BLOB_BYTES, MAX_STREAM_ENTRIES, Change, Flaw, refuse_fatal

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
CHECK_SECONDS = 10.0
"""How long a check of Redis's settings holds, since they can change while it runs."""

_PREFIX = "mcp-tools:"
_BATCH = 200
_WATCH_SECONDS = 2.0
_REWRITE_SECONDS = 60
_TIMEOUT = 3.0
"""Shorter than a lease, so that a stalled renewal ends before the lease does."""

# Takes the value that was read, the new one, and milliseconds. An empty text stands for none.
# With a fourth argument, the record expires later than it did, whatever the clock says.
# Returns when the record expires, or nothing if it is no longer the one that was read.
_SWAP = """
if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return false end
local expiry = redis.call('PEXPIRETIME', KEYS[1])
if ARGV[2] == '' then redis.call('DEL', KEYS[1])
elseif ARGV[2] == 'null' then redis.call('SET', KEYS[1], ARGV[2], 'KEEPTTL')
elseif ARGV[3] == '' then redis.call('SET', KEYS[1], ARGV[2])
else redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3]) end
if ARGV[4] and expiry > 0 then redis.call('PEXPIREAT', KEYS[1], expiry + 1, 'GT') end
return redis.call('PEXPIRETIME', KEYS[1])
"""
# Indexes: when each blob ends; its "size owner"; each owner's bytes; each owner's blobs by age.
_PUT_BLOB = """
local blob, ends, facts, held, ages = unpack(KEYS)
local data, lifetime, cap, owner = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4]
local function drop(key)
    local size, whose = string.match(redis.call('HGET', facts, key) or '', '^(%d+) (.*)$')
    if not size then return end
    redis.call('DEL', key)
    redis.call('HDEL', facts, key)
    redis.call('ZREM', ends, key)
    redis.call('ZREM', ages .. whose, key)
    redis.call('ZINCRBY', held, -size, whose)
    if redis.call('EXISTS', ages .. whose) == 0 then redis.call('ZREM', held, whose) end
end
local function victim()
    local owners, used, most, found = redis.call('ZRANGE', held, 0, -1, 'WITHSCORES'), #data, -1
    for i = 1, #owners, 2 do
        local bytes = owners[i + 1] + (owners[i] == owner and #data or 0)
        used = used + owners[i + 1]
        if bytes > most then most, found = bytes, owners[i] end
    end
    if used > cap then return redis.call('ZRANGE', ages .. found, 0, 0)[1] end
end
local time = redis.call('TIME')
local now = time[1] * 1000 + time[2] / 1000
for _, key in ipairs(redis.call('ZRANGEBYSCORE', ends, 0, now)) do drop(key) end
drop(blob)
for key in victim do drop(key) end
redis.call('SET', blob, data, 'PX', lifetime)
redis.call('HSET', facts, blob, #data .. ' ' .. owner)
redis.call('ZADD', ends, now + lifetime, blob)
redis.call('ZADD', ages .. owner, now, blob)
redis.call('ZINCRBY', held, #data, owner)
"""


class RedisStore:
    def __init__(self, url: str, *, max_blob_bytes: int = MAX_BLOB_BYTES) -> None:
        pool = BlockingConnectionPool.from_url(
            url,
            max_connections=64,
            timeout=_TIMEOUT,
            socket_timeout=_TIMEOUT,
            socket_connect_timeout=_TIMEOUT,
            retry=Retry(NoBackoff(), 0),  # A command whose reply was lost may have been applied.
        )
        self._redis: Any = Redis.from_pool(pool)
        self._swap = self._redis.register_script(_SWAP)
        self._put_blob = self._redis.register_script(_PUT_BLOB)
        self._max_blob_bytes = max_blob_bytes
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._checked_until = -math.inf
        self._failure: str | None = None
        self._protected = ProtectedRecords(self._redis)
        self._watcher: asyncio.Task[None] | None = None

    async def get(self, key: str) -> Any:
        async with self._session():
            return _decode(await self._fetch(key))

    async def update(self, key: str, change: Change, ttl: float | None = None) -> Any:
        # Updates of one key queue here, so that only other replicas can make one start again.
        async with self._turns.setdefault(key, asyncio.Lock()), self._session():
            while True:
                stored = await self._fetch(key)
                new = change(_decode(stored))
                if new == _decode(stored) or await self._replace(key, stored, new, ttl):
                    return new

    async def scan(self, prefix: str) -> dict[str, Any]:
        pattern = re.sub(rb"([*?\[\]\\])", rb"\\\1", _name("record", prefix)) + b"*"
        start = len(_name("record", ""))
        async with self._session():
            names = sorted({name async for name in self._redis.scan_iter(pattern, count=5_000)})
            values = await self._redis.mget(names) if names else []
        found = zip(names, values, strict=True)
        return {name[start:].decode(): _decode(value) for name, value in found if is_live(value)}

    async def put_blob(self, key: str, data: bytes, ttl: float, owner: str = "") -> None:
        if len(data) > self._max_blob_bytes:
            raise StoreError(f"{len(data):,} bytes is past the cap of {self._max_blob_bytes:,}.")
        indexes = (_name("blobs", index) for index in ("ends", "facts", "held", "ages:"))
        values: list[Any] = [data, _milliseconds(ttl), self._max_blob_bytes, _name("owner", owner)]
        async with self._session():
            await self._put_blob([_name("blob", key), *indexes], values)

    async def get_blob(self, key: str) -> bytes | None:
        async with self._session():
            data: bytes | None = await self._redis.get(_name("blob", key))
        return data

    async def append(self, stream: str, entries: Sequence[Any]) -> None:
        name = _name("stream", stream)
        async with self._session(), self._redis.pipeline() as transaction:
            _add_to(transaction, name, entries)
            transaction.xtrim(name, MAX_STREAM_ENTRIES, approximate=False)
            await transaction.execute()

    async def read(self, stream: str, *, after: int = 0, last: int) -> list[tuple[int, Any]]:
        # In batches, since the timeout is for one reply, and other work needs the event loop.
        found: list[tuple[int, Any]] = []
        while len(found) < last:
            wanted = min(last - len(found), _BATCH)
            before = f"(0-{found[-1][0]}" if found else "+"
            async with self._session():
                batch = await self._redis.xrevrange(
                    _name("stream", stream), before, f"(0-{after}", wanted
                )
            found += map(_numbered, batch)
            if len(batch) < wanted:
                break
        return found[::-1]

    async def extend(self, stream: str, entries: Sequence[Any]) -> int:
        async with self._session(), self._redis.pipeline() as transaction:
            _add_to(transaction, _name("stream", stream), entries)
            *_, last = await transaction.execute()
        return int(last[2:])

    async def pick(self, stream: str, numbers: Sequence[int]) -> dict[int, Any]:
        found: dict[int, Any] = {}
        for start in range(0, len(numbers), _BATCH):
            async with self._session(), self._redis.pipeline(transaction=False) as requests:
                for first, last in _runs(numbers[start : start + _BATCH]):
                    requests.xrange(_name("stream", stream), f"0-{first}", f"0-{last}")
                found |= dict(map(_numbered, chain.from_iterable(await requests.execute())))
        return found

    async def remove(self, stream: str, numbers: Sequence[int]) -> None:
        if numbers:
            async with self._session():
                await self._redis.xdel(_name("stream", stream), *(f"0-{n}" for n in numbers))

    async def seconds_left(self, key: str) -> float | None:
        """None for a record that does not expire, or is not there."""
        async with self._session():
            milliseconds: int = await self._redis.pttl(_name("record", key))
        return milliseconds / 1_000 if milliseconds >= 0 else None

    async def scrub(self) -> None:
        """Leave no replaced or deleted value in Redis's files."""
        with self._as_store_error():
            await _rewrite_files(self._redis)

    async def flaws(self) -> list[Flaw]:
        with self._as_store_error():
            flaws = await find_flaws(self._redis)
            if not any(flaw.is_fatal for flaw in flaws):
                flaws += await reported_losses(self._redis)
            return flaws

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            if self._watcher:
                self._watcher.cancel()
                await asyncio.wait([self._watcher], timeout=_TIMEOUT)
            await self._redis.aclose()

    async def _fetch(self, key: str) -> bytes | None:
        if not key.startswith(PROTECTED):
            stored: bytes | None = await self._redis.get(_name("record", key))
            return stored
        if self._watcher is None:
            self._watcher = asyncio.create_task(self._watch_for_losses(), context=Context())
        return await self._protected.read(_name("record", key))

    async def _replace(self, key: str, stored: bytes | None, new: Any, ttl: float | None) -> bool:
        """Write a record, unless it is no longer as `stored`."""
        name, is_protected = _name("record", key), key.startswith(PROTECTED)
        deleted = TOMBSTONE if is_protected else b""
        encoded = deleted if new is None else json.dumps(new).encode()
        lifetime = "" if ttl is None else _milliseconds(ttl)
        later = ["later"] if is_protected else []
        expiry = await self._swap([name], [stored or "", encoded, lifetime, *later])
        if expiry and is_protected:
            self._protected.remember(name, encoded, expiry)
        return bool(expiry)

    async def _watch_for_losses(self) -> None:
        """Check until the store closes. It has its own supervisor, being in no task group."""

        async def watch() -> None:
            while True:
                await anyio.sleep(_WATCH_SECONDS)
                with suppress(StoreError), self._as_store_error():
                    await self._protected.check()

        async with supervised() as tasks:
            tasks.keep_running(watch)
            await anyio.sleep_forever()

    @asynccontextmanager
    async def _session(self) -> AsyncIterator[None]:
        """Use Redis, once its settings and format are checked.

        It is never cancelled half-way, since a caller that leaves must know what it has written.
        """
        with self._as_store_error(), anyio.CancelScope(shield=True):
            if time.monotonic() >= self._checked_until:
                refuse_fatal(await find_flaws(self._redis))
                await self._check_format()
                self._checked_until = time.monotonic() + CHECK_SECONDS
            yield

    @contextmanager
    def _as_store_error(self) -> Iterator[None]:
        try:
            yield
        except (RedisError, OSError) as error:
            # Its message names the address, which is for the log and not for callers.
            if str(error) != self._failure:
                logger.warning("Redis failed: %s", error)
            self._failure = str(error)
            self._checked_until = -math.inf  # It may come back with other settings.
            raise StoreError(f"Cannot use Redis: {type(error).__name__}.") from error
        self._failure = None

    async def _check_format(self) -> None:
        name = f"{_PREFIX}format"
        # Reading comes first, since a Redis that is full refuses SET and can still be read.
        found = await self._redis.get(name) or await self._redis.set(
            name, FORMAT_VERSION, nx=True, get=True
        )
        if found and int(found) > FORMAT_VERSION:
            raise StoreError(
                f"Redis holds format {int(found)}, and this version reads up to {FORMAT_VERSION}. "
                "Upgrade mcp-tools."
            )


def _name(kind: str, key: str) -> bytes:
    return f"{_PREFIX}{kind}:{key}".encode(errors="backslashreplace")


def _add_to(transaction: Any, stream: bytes, entries: Sequence[Any]) -> None:
    for entry in entries:
        transaction.xadd(stream, {"json": json.dumps(entry)}, id="0-*")  # 0-1, 0-2 and on.


def _runs(numbers: Sequence[int]) -> list[list[int]]:
    """The first and last of each run of consecutive numbers, which one command can read."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and number == runs[-1][1] + 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return runs


def _numbered(stored: tuple[bytes, dict[bytes, bytes]]) -> tuple[int, Any]:
    id, fields = stored
    return int(id[2:]), json.loads(fields[b"json"])


def _decode(stored: bytes | None) -> Any:
    return json.loads(stored) if stored else None


def _milliseconds(ttl: float) -> int:
    return max(1, math.ceil(1_000 * ttl))


async def _rewrite_files(redis: Any) -> None:
    """Rewrite the append-only file and the snapshot, whichever Redis keeps, and wait for both."""
    try:
        with anyio.fail_after(_REWRITE_SECONDS):
            persistence = await redis.info("persistence")
            if persistence.get("aof_enabled"):
                await _rewrite(redis, redis.bgrewriteaof, "aof_last_bgrewrite_status")
            if persistence.get("rdb_saves") or (await redis.config_get("save")).get("save"):
                await _rewrite(
                    redis, partial(redis.bgsave, schedule=False), "rdb_last_bgsave_status"
                )
    except TimeoutError:
        raise StoreError("Redis is slow to rewrite its files.") from None
    except ResponseError as refusal:  # A hosted Redis forbids these commands.
        logger.warning(
            "Redis's files may still hold logins in clear or under an earlier key, since it "
            "refused to rewrite them (%s). Have BGREWRITEAOF and BGSAVE run on it.",
            refusal,
        )


async def _rewrite(redis: Any, start: Callable[[], Awaitable[object]], status: str) -> None:
    while True:
        await _when_idle(redis)  # A rewrite that is under way began too early to count.
        try:
            await start()
            break
        except ResponseError as error:
            if not re.search("in progress|is active", str(error)):  # Another replica was first.
                raise
    if (await _when_idle(redis)).get(status) != "ok":
        raise StoreError("Redis failed to rewrite its files; its log has the cause.")


async def _when_idle(redis: Any) -> dict[str, Any]:
    work = ("aof_rewrite_in_progress", "aof_rewrite_scheduled", "rdb_bgsave_in_progress")
    while True:
        persistence: dict[str, Any] = await redis.info("persistence")
        if not any(map(persistence.get, work)):
            return persistence
        await anyio.sleep(0.05)
