"""What a script has done, recorded so that it can be fixed and sent again without repeating it.

Before each write, a step is stored: the write, and the inputs that the script had been given when
it asked for it. Whether the write then ran is in the write's own idempotency key.
"""

import secrets
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cached_property, partial
from itertools import groupby
from typing import Self

import anyio
import anyio.to_thread
from mcp.types import CallToolResult

from mcp_tools.call import Request
from mcp_tools.calls.once import HOLD_SECONDS, KEY_SECONDS, REPEAT_SECONDS, ending_of
from mcp_tools.common.tasks import in_thread_if
from mcp_tools.common.text import digest
from mcp_tools.common.waiting import Deadline
from mcp_tools.errors import Code, StoreError, ToolError
from mcp_tools.replies import dump_result, load_result
from mcp_tools.scripts.failures import forgotten, is_end_of_key
from mcp_tools.scripts.trail import INLINE_BYTES, Answer, Entry, Inputs, Trail, Write, load_answers
from mcp_tools.state.claim import SETTLING_SECONDS, Claim, Claims, has_lapsed, renewing
from mcp_tools.state.sealing import Sealer
from mcp_tools.tool import Json, Risk

_PREFIX = "script-"
_LIFETIME = KEY_SECONDS - 3_600
"""How long a key lasts: less than the keys of its writes, so that no rerun outlasts them."""
_HOLD_RENEWAL_SECONDS = 60
_HOLD_LIFETIME = HOLD_SECONDS + 2 * _HOLD_RENEWAL_SECONDS
_HELD_KEYS = 16


def _identity_of(script: Request) -> list[object]:
    """What makes two runs the same: the text, and a saved script's arguments."""
    if script.is_saved_script:
        return [script.given["script"], script.given["arguments"]]
    return [script.given["script"]]


class ScriptKey(Claim):
    """A script's idempotency key, which one run has at a time.

    Its record holds the seed, the time it `ends`, and the `run` that has the `lease`.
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
        self._hold = f"script-text:{digest(script.caller.id, *_identity_of(script))}"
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
        """Record that this text is unfinished, so that it is refused if it comes without a key."""
        if self._held_at is None or time.time() > self._held_at + _HOLD_RENEWAL_SECONDS:
            await self._store.update(
                self._hold, lambda names: [self.name, *self._others(names)], _HOLD_LIFETIME
            )
            self._held_at = time.time()

    async def end_hold(self) -> None:
        """End this key's hold only: the text may be running, or cut short, under another key."""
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


class Journal:
    """The record of every run under one key."""

    def __init__(self, claims: Claims, sealer: Sealer, script: Request) -> None:
        self.key = ScriptKey(claims, script, script.idempotency_key)
        self.inputs = Inputs()
        self.writes: dict[str, Write] = {}
        """Those of every run, in order, by id."""
        self.trail = Trail()
        self.earlier_steps: list[Json] = []
        self.earlier_result: CallToolResult | None = None
        """The result from before, if this very text has run to its end under this key."""
        self.knows_all_writes = not script.idempotency_key
        """False until those of earlier runs have been loaded."""
        self._store = claims.store
        self._sealer = sealer
        self._script = script
        self._earlier_clock: deque[float] = deque()
        self._steps = 0
        self._turn = anyio.Lock()

    @cached_property
    def text_digest(self) -> str:
        """The same for runs of the same text, with the same arguments."""
        return digest(*_identity_of(self._script))

    @property
    def sent(self) -> list[Write]:
        return [write for write in self.writes.values() if write.ending]

    @property
    def in_doubt(self) -> list[Write]:
        return [write for write in self.writes.values() if write.ending == "unknown"]

    def sent_as(self, id: str) -> Write | None:
        write = self.writes.get(id)
        return write if write and write.ending else None

    @asynccontextmanager
    async def opened(self, deadline: Deadline) -> AsyncIterator[None]:
        """Load earlier runs, and hold the key. Without one, nothing is stored before a write."""
        try:
            async with renewing(self.key.renew):
                if self._script.idempotency_key:
                    await self._resume(deadline)
                elif self._script.max_risk is not Risk.READ:
                    await self._refuse_a_blind_repeat()
                yield
        except ToolError as error:
            # The caller is told to go on without a key, and this very text may be what is left.
            is_rerun = self.earlier_steps and self.key.is_claimed
            if is_rerun and is_end_of_key(error) and error.code != Code.OUTCOME_UNKNOWN:
                with suppress(StoreError):
                    await self.key.end_hold()
            raise
        finally:
            await self.key.release()

    def now(self) -> float:
        """The script's clock, which a rerun reads as before. Called in the script's thread."""
        if self._earlier_clock:
            return self._earlier_clock.popleft()
        now = time.time()
        if self._script.max_risk is not Risk.READ:
            self.inputs.add_reading(now)
        return now

    async def before_write(self, id: str, write: Write, inputs_seen: int) -> None:
        """Store the step of a write that the script asked for after this many inputs."""
        async with self._turn:
            await self.key.hold()
            batch = self.inputs.unstored_among_first(inputs_seen)
            step: Json = {"run": self._script.attempt.id, "at": time.time(), "id": id}
            step |= {"tool": write.tool, "source": write.source, "arguments": write.arguments}
            step |= {"key": write.key, "clock": batch.clock, "given": batch.ids}
            if write.key != self.key.part(id):  # The script chose it, and so may another call.
                step["attempt"] = write.attempt
            if batch.is_whole and batch.size <= INLINE_BYTES:
                step["answers"] = await self._sealed(batch.dump_answers())
            elif batch.is_whole:
                step["blob"] = f"answers:{self._steps}"
                await self._put(step["blob"], await anyio.to_thread.run_sync(batch.dump_answers))
            await self._append(step)
            self.inputs.mark_stored(batch)
            self.writes.pop(id, None)
            self.writes[id] = write

    async def finish(self, result: CallToolResult, deadline: Deadline) -> None:
        if self.key.is_claimed:
            with deadline.scope(), suppress(StoreError):
                await self.key.end_hold()
                if self._script.idempotency_key:
                    data = await anyio.to_thread.run_sync(dump_result, result)
                    await self._put(self.text_digest, data)

    async def _append(self, step: Json) -> None:
        # A run that stalled may have lost the key to another, whose steps it must not overwrite.
        def unless_taken(old: Json | None) -> Json:
            if old and old["run"] != step["run"]:
                raise StoreError("Another run of this script has taken over its key.")
            return step

        await self._store.update(self.key.part(self._steps), unless_taken, KEY_SECONDS)
        self._steps += 1

    async def _refuse_a_blind_repeat(self) -> None:
        """Refuse a script with no key, if the same text is running or stopped after a write."""
        for key in await self.key.unfinished():
            _, writes = await self._load(key)
            if key.is_in_use or any(write.ending for write in writes.values()):
                self.key, self.writes = key, writes  # The error reports both.
                raise ToolError(
                    Code.OUTCOME_UNKNOWN,
                    "Not run: this same script was sent a short while ago, and has not finished.",
                    details={"held": True},
                )

    async def _resume(self, deadline: Deadline) -> None:
        with deadline.scope() as waiting:
            await self.key.claim()
        if waiting.cancelled_caught:
            message = f"Another run under this key did not end within {deadline.seconds:g} s."
            raise ToolError(Code.TIMEOUT, message, next="Wait for it.", retryable=True)
        steps, self.writes = await self._load(self.key)
        self.earlier_steps, self._steps, self.knows_all_writes = steps, len(steps), True
        if data := await self._get(self.text_digest):
            self.earlier_result = load_result(data)
            return
        if self.in_doubt:
            message = f"Not run: an earlier call of {self.in_doubt[0].tool} did not finish."
            raise ToolError(Code.OUTCOME_UNKNOWN, message)
        if self.sent:
            await self.key.hold()
        self._earlier_clock.extend(reading for step in steps for reading in step["clock"])
        for _, run in groupby(self._steps_to_replay(steps), lambda step: step["run"]):
            self.trail = await self._trail_after(list(run))

    def _steps_to_replay(self, steps: list[Json]) -> list[Json]:
        """Of each run, those up to its last write that ran. Later calls are made afresh."""
        # A write that several runs tried can have run only in the last of them.
        last_try = {step["id"]: n for n, step in enumerate(steps)}
        sent = {n for id, n in last_try.items() if self.sent_as(id)}
        last_sent = {steps[n]["run"]: n for n in sorted(sent)}
        return [
            step | {"was_sent": n in sent}
            for n, step in enumerate(steps)
            if n <= last_sent.get(step["run"], -1)
        ]

    async def _trail_after(self, run: list[Json]) -> Trail:
        """What one run was given, then its last writes, then what it left of the trail before."""
        unanswered = {step["id"]: self.writes[step["id"]] for step in run if step["was_sent"]}
        entries: list[Entry] = []
        for step in run:
            answers = await self._answers_of(step)
            if "given" not in step:  # 0.2.0 kept the order only of what was new, and not a write.
                entries += self.trail
                self.trail = Trail()
                step["given"] = [*answers, step["id"]] if step["was_sent"] else list(answers)
            for id in step["given"]:
                if id in answers:
                    entries.append(Entry(id, answers[id]))
                elif id in unanswered:
                    entries.append(Entry(id, unanswered.pop(id)))
                elif replayed := self.trail.take(id):
                    entries.append(replayed)
                elif write := self.sent_as(id):  # It had failed, and came in another stretch.
                    entries.append(Entry(id, write))
                else:
                    raise forgotten("The outcome of one of its writes is no longer stored.")
        for source in {step.get("source") for step in run if step["was_sent"]}:
            self.trail.drop_reads_from(source)
        return Trail([*entries, *map(Entry._make, unanswered.items()), *self.trail])

    async def _answers_of(self, step: Json) -> dict[str, Answer]:
        if "blob" in step:
            data = await self._get(step["blob"])
        else:
            data = await self._sealer.open(self.key.key, step.get("answers"))
        if data is None:
            raise forgotten("What this script read before its writes is no longer stored.")
        return await in_thread_if(len(data) > INLINE_BYTES, partial(load_answers, data))

    async def _load(self, key: ScriptKey) -> tuple[list[Json], dict[str, Write]]:
        steps: list[Json] = []
        writes: dict[str, Write] = {}
        while step := await self._store.get(key.part(len(steps))):
            write_key = step.get("key") or key.part(step["id"])
            ending, attempt = await ending_of(self._store, self._script.caller, write_key)
            if step.get("attempt", attempt) != attempt:
                ending = None
            writes[step["id"]] = Write(
                step["tool"], step.get("source"), step["arguments"], write_key, ending, attempt
            )
            steps.append(step)
        return steps, writes

    async def _put(self, name: str, text: str) -> None:
        if sealed := await self._sealed(text):
            owner = self._script.caller.id
            await self._store.put_blob(self.key.part(name), sealed.encode(), KEY_SECONDS, owner)

    async def _get(self, name: str) -> str | None:
        sealed = await self._store.get_blob(self.key.part(name))
        return await self._sealer.open(self.key.key, sealed)

    async def _sealed(self, text: str) -> str | None:
        """The text, encrypted, since anything that a script has read may be a password."""
        if text == "{}":
            return text
        return await self._sealer.seal(self.key.key, text, self._script.attempt.scrubber)
