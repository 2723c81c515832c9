"""What a script has done, recorded so that it can be mended and sent again without repeating it.

Before each write, a step is stored: the write, and the inputs that the script had been given when
it asked for it. Whether the write then ran is in the write's own idempotency key.
"""

import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import anyio
import anyio.to_thread
from mcp.types import CallToolResult

from mcp_tools.call import Call
from mcp_tools.calls.idempotency import KEY_SECONDS, Ending, ending_of
from mcp_tools.common.text import digest
from mcp_tools.errors import Code, StoreError, ToolError
from mcp_tools.replies import dump_result, load_result
from mcp_tools.scripts.inputs import INLINE_BYTES, Answer, Inputs, load_answers
from mcp_tools.scripts.keys import ScriptKey, forgotten
from mcp_tools.state import Store
from mcp_tools.state.lease import renewing
from mcp_tools.tool import Json, Risk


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


class Journal:
    """Calls are known by an id, made of the tool, the arguments and the occurrence."""

    def __init__(self, store: Store, script: Call) -> None:
        self.key = ScriptKey(store, script, script.idempotency_key)
        self.inputs = Inputs()
        self.writes: dict[str, Write] = {}
        """Those of every run under this key, in order."""
        self.earlier_answers: dict[str, Answer] = {}
        """Of reads, and of writes that were refused, where a write that ran may rest on them."""
        self.earlier_result: CallToolResult | None = None
        """If this very text has run to its end under this key."""
        self.knows_all_writes = not script.idempotency_key
        """False until those of earlier runs have been loaded."""
        self._store = store
        self._script = script
        self._earlier_clock: deque[float] = deque()
        self._steps = 0
        self._turn = anyio.Lock()

    @property
    def sent(self) -> list[Write]:
        return [write for write in self.writes.values() if write.ending]

    def sent_as(self, id: str) -> Write | None:
        write = self.writes.get(id)
        return write if write and write.ending else None

    def not_repeated(self, tool: str) -> list[Write]:
        """Earlier writes to a tool that took effect, or may have, and that this run has skipped."""
        found = (write for write in self.writes.values() if write.tool == tool)
        return [w for w in found if not w.is_repeated and w.ending in ("succeeded", "unknown")]

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """A script without a key leaves no trace in the store until its first write."""
        try:
            async with renewing(self.key.renew):
                if self._script.idempotency_key:
                    await self._resume()
                elif self._script.max_risk is not Risk.READ:
                    await self._refuse_a_blind_repeat()
                yield
        finally:
            await self.key.release()

    def now(self) -> float:
        if self._earlier_clock:
            return self._earlier_clock.popleft()
        self.inputs.add_reading(now := time.time())
        return now

    async def before_write(self, id: str, write: Write, inputs_seen: int) -> None:
        """Store the step of a write that the script asked for after this many inputs."""
        async with self._turn:
            await self.key.claim()
            await self.key.hold()
            batch = self.inputs.unstored_among_first(inputs_seen)
            step: Json = {"run": self._script.attempt, "id": id, "clock": batch.clock}
            step |= {"tool": write.tool, "arguments": write.arguments}
            if batch.is_whole and batch.size <= INLINE_BYTES:
                step["answers"] = batch.dump_answers()
            elif batch.is_whole:
                step["blob"] = f"answers:{self._steps}"
                await self._put(step["blob"], await anyio.to_thread.run_sync(batch.dump_answers))
            await self._append(step)
            self.inputs.mark_stored(batch)
            self.writes.pop(id, None)
            self.writes[id] = write

    async def finish(self, result: CallToolResult) -> None:
        if self.key.is_claimed:
            with suppress(StoreError):
                await self.key.end_hold()
                if self._script.idempotency_key:
                    data = await anyio.to_thread.run_sync(dump_result, result)
                    await self._put(self._result_name, data)

    async def _append(self, step: Json) -> None:
        # A run that stalled may have lost the key to another, whose steps it must not overwrite.
        def unless_taken(old: Json | None) -> Json:
            if old and old["run"] != step["run"]:
                raise StoreError("Another run of this script has taken over its key.")
            return step

        await self._store.update(self.key.part(self._steps), unless_taken, KEY_SECONDS)
        self._steps += 1

    async def _refuse_a_blind_repeat(self) -> None:
        for key in await self.key.unfinished():
            _, writes = await self._load(key)
            if key.is_in_use or any(write.ending for write in writes.values()):
                self.key, self.writes = key, writes  # The error reports both.
                raise ToolError(
                    Code.OUTCOME_UNKNOWN,
                    "Not run: this same script was sent a short while ago, and has not finished.",
                    next="Starting it afresh would repeat its writes.",
                    details={"held": True},
                )

    async def _resume(self) -> None:
        await self.key.claim()
        steps, self.writes = await self._load(self.key)
        self._steps, self.knows_all_writes = len(steps), True
        if data := await self._store.get_blob(self.key.part(self._result_name)):
            self.earlier_result = load_result(data)
            return
        if self.sent:
            await self.key.hold()
        self._earlier_clock.extend(reading for step in steps for reading in step["clock"])
        for step in self._steps_to_replay(steps):
            self.earlier_answers |= await self._answers_of(step)

    def _steps_to_replay(self, steps: list[Json]) -> list[Json]:
        """Of each run, those up to its last write that ran. Later calls are made afresh."""
        # A write that several runs tried can have run only in the last of them.
        last_try = {step["id"]: n for n, step in enumerate(steps)}
        sent = sorted(n for id, n in last_try.items() if self.sent_as(id))
        last_sent = {steps[n]["run"]: n for n in sent}
        return [step for n, step in enumerate(steps) if n <= last_sent.get(step["run"], -1)]

    async def _answers_of(self, step: Json) -> dict[str, Answer]:
        data = step.get("answers")
        if "blob" in step:
            data = await self._store.get_blob(self.key.part(step["blob"]))
        if data is None:
            raise forgotten("What this script read before its writes is no longer stored.")
        return load_answers(data)

    async def _load(self, key: ScriptKey) -> tuple[list[Json], dict[str, Write]]:
        steps: list[Json] = []
        writes: dict[str, Write] = {}
        while step := await self._store.get(key.part(len(steps))):
            ending = await ending_of(self._store, self._script.caller, key.part(step["id"]))
            writes[step["id"]] = Write(step["tool"], step["arguments"], ending)
            steps.append(step)
        return steps, writes

    async def _put(self, name: str, data: str) -> None:
        owner = self._script.caller.id
        await self._store.put_blob(self.key.part(name), data.encode(), KEY_SECONDS, owner)

    @property
    def _result_name(self) -> str:
        return digest(self._script.given["script"])
