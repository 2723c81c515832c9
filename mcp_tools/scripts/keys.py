"""A script's idempotency key: one run has it at a time, and an unfinished text leads to it."""

import secrets
import time
from typing import Self

import anyio

from mcp_tools.call import Request
from mcp_tools.calls.once import HOLD_SECONDS, KEY_SECONDS, REPEAT_SECONDS
from mcp_tools.common.text import digest
from mcp_tools.scripts.failures import forgotten
from mcp_tools.state.claim import SETTLING_SECONDS, Claim, Claims, has_lapsed
from mcp_tools.tool import Json

_PREFIX = "script-"
_LIFETIME = KEY_SECONDS - 3_600
"""It ends before the keys of its writes do, so that no rerun outlasts them."""
_HOLD_RENEWAL_SECONDS = 60
_HOLD_LIFETIME = HOLD_SECONDS + 2 * _HOLD_RENEWAL_SECONDS
_HELD_KEYS = 16


class ScriptKey(Claim):
    """Its record holds the seed, the time it `ends`, and the `run` that has the `lease`.

    A hold is a second record, which leads from a script's text to the keys that it runs under.
    """

    def __init__(self, claims: Claims, script: Request, name: str | None) -> None:
        self.name = name or _PREFIX + secrets.token_hex(8)
        record = f"script:{digest(script.caller.id, self.name)}"
        super().__init__(claims, record, KEY_SECONDS, script.attempt.id, holder_field="run")
        self.seed = secrets.randbits(128)
        self.is_claimed = False
        self.is_in_use = False
        """Whether another run had the lease when `unfinished` found it."""
        self._store = claims.store
        self._script = script
        self._must_exist = bool(name and name.startswith(_PREFIX))
        self._hold = f"script-text:{digest(script.caller.id, script.given['script'])}"
        self._held_at: float | None = None

    def part(self, name: object) -> str:
        """Where something of this key's is stored."""
        # With the seed in it, a key that is used again after its day finds nothing of before.
        return f"{self.key}:{self.seed}:{name}"

    async def unfinished(self) -> list[Self]:
        """The keys under which this same text was started and not finished, the latest first."""
        found = []
        for name in await self._store.get(self._hold) or []:
            other = type(self)(self._claims, self._script, name)
            if record := await self._store.get(other.key):
                other.seed, other.is_in_use = record["seed"], not has_lapsed(record["lease"])
                found.append(other)
        return found

    async def claim(self) -> None:
        """Wait for any other run under this key, and take the key's seed."""

        def opening(record: Json) -> Json:
            if record and (record["ends"] > time.time() or not has_lapsed(record["lease"])):
                return record
            if self._must_exist:
                raise forgotten("This key has expired, or is not one that you were given.")
            return {"seed": self.seed, "ends": time.time() + _LIFETIME}

        if not self.is_claimed:
            self.seed = (await self.take(opening))["seed"]
            self.is_claimed = True

    async def hold(self) -> None:
        """From now on, the same text without a key is refused."""
        if self._held_at is None or time.time() > self._held_at + _HOLD_RENEWAL_SECONDS:
            await self._store.update(
                self._hold, lambda names: [self.name, *self._others(names)], _HOLD_LIFETIME
            )
            self._held_at = time.time()

    async def end_hold(self) -> None:
        """Only its own: the same text may be under way, or cut short, under another key."""
        self._held_at = None
        await self._store.update(
            self._hold, lambda names: self._others(names) or None, _HOLD_LIFETIME
        )

    async def note_finished(self) -> float | None:
        """Record that this text has run to its end. Returns when it last did, if just before."""
        key = f"{self._hold}:finished"
        earlier: float | None = await self._store.get(key)
        with anyio.move_on_after(SETTLING_SECONDS):
            await self._store.update(key, lambda _: time.time(), REPEAT_SECONDS)
        return earlier

    async def renew(self) -> None:
        await super().renew()
        if self._held_at is not None:
            await self.hold()

    async def release(self) -> None:
        await self.settle(lambda record: record | {"lease": 0})

    def _others(self, names: list[str] | None) -> list[str]:
        return [name for name in names or [] if name != self.name][:_HELD_KEYS]
