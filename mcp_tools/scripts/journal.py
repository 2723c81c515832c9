"""What a script has done, recorded so that it can be mended and sent again without repeating it.

Before each write, a step is stored: the write, and the reads and clock readings that the script
has been given since the last step. Whether the write then ran is in its own idempotency key.
"""

import secrets
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

import anyio
import anyio.to_thread
from mcp.types import CallToolResult

from mcp_tools.call import Call
from mcp_tools.calls.idempotency import KEY_SECONDS, Ending, ending_of
from mcp_tools.calls.outcome import HOLD_SECONDS
from mcp_tools.common.exact_json import dump, loads
from mcp_tools.common.text import digest
from mcp_tools.errors import Code, StoreError, ToolError
from mcp_tools.replies import MAX_RESULT_BYTES, dump_result, load_result
from mcp_tools.results.blocks import weight
from mcp_tools.state import Store
from mcp_tools.state.lease import POLL_SECONDS, has_lapsed, new_lease, renewing
from mcp_tools.tool import Json, Risk

KEY_PREFIX = "script-"
_JOURNAL_SECONDS = KEY_SECONDS - 3_600
"""It ends before the keys of its writes do, so that no rerun outlasts them."""
_INLINE_BYTES = 32_000


class Answer(NamedTuple):
    """What a call gave."""

    outcome: CallToolResult | ToolError
    headers: dict[str, str]


@dataclass
class Write:
    tool: str
    arguments: str
    """In short, and without secrets."""
    ending: Ending | None = None
    """None if it has not run."""
    is_repeated: bool = False
    """Whether this run has come to it."""

    def shown(self) -> Json:
        how = {"failed": True} if self.ending == "failed" else {}
        executed = "unknown" if self.ending == "unknown" else "yes"
        return {"tool": self.tool, "arguments": self.arguments, "executed": executed, **how}


@dataclass
class _Inputs:
    """What the script has been given since the last step."""

    reads: dict[str, Answer] = field(default_factory=dict)
    clock: list[float] = field(default_factory=list)
    size: int = 0

    def as_json(self) -> str:
        return dump({id: _stored(answer) for id, answer in self.reads.items()})


class Journal:
    """Calls are known by an id, made of the tool, the arguments and the occurrence."""

    def __init__(self, store: Store, script: Call, text: str) -> None:
        self.key = script.idempotency_key or KEY_PREFIX + secrets.token_hex(8)
        self.seed = secrets.randbits(63)
        self.writes: dict[str, Write] = {}
        """Those of every run under this key, in order."""
        self.earlier_reads: dict[str, Answer] = {}
        self.earlier_result: CallToolResult | None = None
        """If this very text has run to its end under this key."""
        self._store = store
        self._script = script
        self._text = digest(text)
        self._hold_key = f"script-text:{digest(script.caller.id, text)}"
        self._earlier_clock: deque[float] = deque()
        self._inputs = _Inputs()
        self._steps = 0
        self._turn = anyio.Lock()
        self._is_claimed = False
        self._is_held = False

    @property
    def sent(self) -> list[Write]:
        return [write for write in self.writes.values() if write.ending]

    def not_repeated(self, tool: str) -> list[Write]:
        """Earlier writes to a tool that took effect, or may have, and that this run has skipped."""
        found = (write for write in self.writes.values() if write.tool == tool)
        return [w for w in found if not w.is_repeated and w.ending in ("succeeded", "unknown")]

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """A script without a key leaves no trace in the store until its first write."""
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._release)
            await stack.enter_async_context(renewing(self._renew))
            if self._script.idempotency_key:
                await self._claim()
                await self._load()
            elif self._script.max_risk is not Risk.READ:
                await self._refuse_a_blind_repeat()
            yield

    def now(self) -> float:
        if self._earlier_clock:
            return self._earlier_clock.popleft()
        self._inputs.clock.append(now := time.time())
        return now

    def note_read(self, id: str, answer: Answer) -> None:
        inputs, outcome = self._inputs, answer.outcome
        inputs.size += weight(outcome, _INLINE_BYTES) if isinstance(outcome, CallToolResult) else 0
        if inputs.size <= MAX_RESULT_BYTES:
            inputs.reads[id] = answer

    async def before_write(self, id: str, write: Write) -> str:
        """Record it, and return the idempotency key that it must be sent with."""
        async with self._turn:
            if not (id in self.writes and self.writes[id].ending):
                await self._add_step(id, write)
                self.writes.pop(id, None)
                self.writes[id] = write
        return self._part(id)

    async def finish(self, result: CallToolResult) -> None:
        if self._is_claimed:
            with suppress(StoreError):
                await self._store.update(self._hold_key, lambda _: None)
                if self._script.idempotency_key:
                    data = (await anyio.to_thread.run_sync(dump_result, result)).encode()
                    await self._put(self._part(self._text), data)

    async def _refuse_a_blind_repeat(self) -> None:
        if (key := await self._store.get(self._hold_key)) is None:
            return
        own, self.key = (self.key, self.seed), key
        if header := await self._store.get(self._header_key):
            self.seed = header["seed"]
            await self._load_writes()
            if self.sent or not has_lapsed(header["lease"]):
                raise ToolError(
                    Code.OUTCOME_UNKNOWN,
                    "Not run: this same script was sent a short while ago, and has not finished.",
                    next="Starting it afresh would repeat its writes.",
                    details={"held": True},
                )
        (self.key, self.seed), self.writes = own, {}

    async def _claim(self) -> None:
        """Wait for any other run under this key, and take the key's seed."""
        attempt = self._script.attempt
        must_exist = bool(self._script.idempotency_key) and self.key.startswith(KEY_PREFIX)

        def take(old: Json | None) -> Json | None:
            if old is None:
                if must_exist:
                    raise _forgotten("This key has expired, or is not one that you were given.")
                old = {"seed": self.seed, "ends": time.time() + _JOURNAL_SECONDS, "lease": 0}
            elif old["ends"] < time.time() and has_lapsed(old["lease"]):
                return take(None)
            return old | {"run": attempt, "lease": new_lease()} if has_lapsed(old["lease"]) else old

        while (header := await self._store.update(self._header_key, take, KEY_SECONDS))[
            "run"
        ] != attempt:
            await anyio.sleep(POLL_SECONDS)
        self.seed, self._is_claimed = header["seed"], True

    async def _renew(self) -> None:
        if self._is_claimed:
            await self._set_lease(new_lease())

    async def _release(self) -> None:
        if self._is_claimed:
            with anyio.CancelScope(shield=True), suppress(StoreError):
                await self._set_lease(0)

    async def _set_lease(self, lease: float) -> None:
        def change(old: Json | None) -> Json | None:
            return old | {"lease": lease} if old and old["run"] == self._script.attempt else old

        await self._store.update(self._header_key, change, KEY_SECONDS)

    async def _add_step(self, id: str, write: Write) -> None:
        if not self._is_claimed:
            await self._claim()
        if not self._is_held:
            ttl = HOLD_SECONDS + self._script.snapshot.config.limits.script_timeout
            await self._store.update(self._hold_key, lambda _: self.key, ttl)
            self._is_held = True
        inputs, key = self._inputs, self._part(self._steps)
        self._inputs = _Inputs()
        step: Json = {"run": self._script.attempt, "id": id, "clock": inputs.clock}
        step |= {"tool": write.tool, "arguments": write.arguments}
        try:
            if inputs.size <= _INLINE_BYTES:
                step["reads"] = inputs.as_json()
            elif inputs.size <= MAX_RESULT_BYTES:
                await self._put(key, (await anyio.to_thread.run_sync(inputs.as_json)).encode())
            await self._store.update(key, lambda _: step, KEY_SECONDS)
        except StoreError:
            self._inputs = inputs
            raise
        self._steps += 1

    async def _load(self) -> None:
        steps = await self._load_writes()
        if data := await self._store.get_blob(self._part(self._text)):
            self.earlier_result = load_result(data)
            return
        self._earlier_clock.extend(reading for step in steps for reading in step["clock"])
        # A read is replayed only if a write that ran may rest on it. Later ones are made afresh.
        last_sent = {s["run"]: n for n, s in enumerate(steps) if self.writes[s["id"]].ending}
        for number, step in enumerate(steps):
            if number <= last_sent.get(step["run"], -1):
                reads = step.get("reads") or await self._store.get_blob(self._part(number))
                if reads is None:
                    raise _forgotten("What this script read before its writes is no longer stored.")
                self.earlier_reads |= {id: _restored(read) for id, read in loads(reads).items()}

    async def _load_writes(self) -> list[Json]:
        steps: list[Json] = []
        for number in count():
            if (step := await self._store.get(self._part(number))) is None:
                break
            ending = await ending_of(self._store, self._script.caller, self._part(step["id"]))
            self.writes[step["id"]] = Write(step["tool"], step["arguments"], ending)
            steps.append(step)
        self._steps = len(steps)
        return steps

    async def _put(self, key: str, data: bytes) -> None:
        await self._store.put_blob(key, data, KEY_SECONDS, self._script.caller.id)

    @property
    def _header_key(self) -> str:
        return f"script:{digest(self._script.caller.id, self.key)}"

    def _part(self, name: object) -> str:
        # With the seed in it, a key that is used again after its day finds nothing of before.
        return f"{self._header_key}:{self.seed}:{name}"


def _forgotten(message: str) -> ToolError:
    step = (
        "Check which of its writes took effect, and send a new script, without a key, for the rest."
    )
    return ToolError(Code.RESULT_EXPIRED, message, next=step, executed="unknown")


def _stored(answer: Answer) -> Json:
    if isinstance(answer.outcome, ToolError):
        return {"error": {"code": answer.outcome.code, "message": answer.outcome.message}}
    return {"result": dump_result(answer.outcome), "headers": answer.headers}


def _restored(stored: dict[str, Any]) -> Answer:
    if "error" in stored:
        return Answer(ToolError(**stored["error"]), {})
    return Answer(load_result(stored["result"]), stored["headers"])
