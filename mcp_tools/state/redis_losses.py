"""Noticing that Redis has lost the records that keep a write from running twice.

Each process remembers those that it has read or written, and puts them back if they go. Nothing
else can look like a loss: a deleted record leaves a tombstone, and Redis's own clock says whether
one has expired. Each update makes such a record expire later, so its expiry is also its version.
"""

import asyncio
import logging
from datetime import UTC, datetime
from typing import Any

from cachetools import LRUCache, TLRUCache

from mcp_tools.errors import StoreError
from mcp_tools.state.store import Flaw

logger = logging.getLogger(__name__)

PROTECTED = ("key:", "script:", "script-text:", "write:")
"""How the keys of the protected records start."""
TOMBSTONE = b"null"

_MAX_RECORDS = 50_000
_MAX_VALUE_BYTES = 32 * 2**20
_ENTRY_BYTES = 256
"""About what Python needs to hold a value under its name."""
_BATCH = 200
_REPORT = "mcp-tools:loss"
_REPORT_SECONDS = 24 * 3600
_LOST = b"lost"
"""Stands in for a lost record whose value was not kept, so that every replica refuses its key."""

# Returns the time, the value of the first key, and when each key expires.
_READ = """
local time = redis.call('TIME')
local found = {time[1] * 1000 + math.floor(time[2] / 1000), redis.call('GET', KEYS[1])}
for i, key in ipairs(KEYS) do found[i + 2] = redis.call('PEXPIRETIME', key) end
return found
"""
# Takes a value and its expiry, and stores them unless Redis has this version or a later one.
_RESTORE = """
local expiry = redis.call('PEXPIRETIME', KEYS[1])
if expiry == -1 or expiry >= tonumber(ARGV[2]) then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'PXAT', ARGV[2])
return 1
"""
_NEVER = -1
"""PEXPIRETIME of a key that does not expire. That of a missing key is -2."""


class ProtectedRecords:
    """The protected records that this process has used, by their names in Redis.

    Memory is bounded. The least recently used values go first, and later their names.
    """

    def __init__(self, redis: Any) -> None:
        self._redis = redis
        self._read = redis.register_script(_READ)
        self._now = 0
        """Redis's clock as last seen, in milliseconds, as every expiry here is."""
        self._expiries: TLRUCache[bytes, int] = TLRUCache(
            _MAX_RECORDS, ttu=lambda _name, expiry, _now: expiry, timer=lambda: self._now
        )
        self._values: LRUCache[bytes, bytes] = LRUCache(_MAX_VALUE_BYTES, getsizeof=_size)
        self._restoring = asyncio.Lock()
        self._latest: dict[bytes, bytes] = {}
        """The last record of each kind. Every read looks for them, to notice a loss early."""

    async def read(self, name: bytes) -> bytes | None:
        """A record's value, which is restored first if it was lost."""
        value, expiry, has_lost = await self._look_up(name)
        if has_lost:
            await self._repair(name)
            value, expiry, _ = await self._look_up(name)
        if value == _LOST:
            raise StoreError(
                "Redis has lost the record of this call, which may have run already. "
                "Check whether it did before you make it again under another key."
            )
        # A slow read must not replace what a later write has left.
        if value and expiry > self._expiries.get(name, 0):
            self.remember(name, value, expiry)
        return value

    def remember(self, name: bytes, value: bytes, expiry: int) -> None:
        if expiry <= self._now:
            return
        self._expiries[name] = expiry
        self._values.pop(name, None)
        if _size(value) <= self._values.maxsize:
            self._values[name] = value
        self._latest[name.split(b":")[2]] = name

    async def check(self) -> None:
        """Restore what was lost, though no request asks for it here: one may at another replica."""
        if self._latest:
            await self._repair(next(iter(self._latest.values())))

    async def _repair(self, name: bytes) -> None:
        """Restore everything if a look at this record shows a loss. Many may notice it at once."""
        async with self._restoring:
            *_, has_lost = await self._look_up(name)
            if has_lost:
                await self._restore()

    async def _look_up(self, name: bytes) -> tuple[bytes | None, int, bool]:
        """A record's value and expiry, and whether it or one of the latest was lost."""
        names = [name, *self._latest.values()]
        # Noted first, since a record that is written meanwhile may rightly be missing.
        expected = [self._expiries.get(each, 0) for each in names]
        self._now, value, *expiries = await self._read(names)
        has_lost = any(
            known > self._now and found < known and found != _NEVER
            for found, known in zip(expiries, expected, strict=True)
        )
        return value, expiries[0], has_lost

    async def _restore(self) -> None:
        self._expiries.expire()
        records = [
            (name, self._values.get(name, _LOST), self._expiries[name])
            for name in list(self._expiries)
        ]
        # The latest come last, so that a loss is noticed again if this is cut short.
        records.sort(key=lambda record: record[0] in self._latest.values())
        restored = 0
        for start in range(0, len(records), _BATCH):
            async with self._redis.pipeline(transaction=False) as requests:
                for record in records[start : start + _BATCH]:
                    requests.eval(_RESTORE, 1, *record)
                restored += sum(await requests.execute())
        if restored:
            logger.error(
                "Redis has lost records. This gateway has put back the %d that it had used, so "
                "that their writes do not run twice. Tokens, logins and approvals may be gone.",
                restored,
            )
            now = datetime.now(UTC).isoformat(timespec="seconds")
            await self._redis.set(_REPORT, now, ex=_REPORT_SECONDS)


def _size(value: bytes) -> int:
    return len(value) + _ENTRY_BYTES


def is_live(value: bytes | None) -> bool:
    return bool(value) and value not in (TOMBSTONE, _LOST)


async def reported_losses(redis: Any) -> list[Flaw]:
    """The loss that any gateway has noticed within the last day."""
    noticed = await redis.get(_REPORT)
    if not noticed:
        return []
    cause = (
        f"Redis lost records at {noticed.decode()}. Running gateways put back the idempotency keys "
        "that they had used, but a write under any other key can run twice."
    )
    return [Flaw(cause, "Find the cause in Redis's log, and check that tokens and logins work.")]
