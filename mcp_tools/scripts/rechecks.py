"""Whether the reads that a rerun replays still hold, so that no new write rests on an old one.

A script's own writes change what its reads would give. So when it stops, the reads are made once
more, and a later difference from those results is someone else's doing.
"""

import hashlib
import time
from contextlib import suppress
from typing import NamedTuple

import anyio
import anyio.to_thread

from mcp_tools.call import Request
from mcp_tools.calls.log import CallLog
from mcp_tools.calls.once import KEY_SECONDS
from mcp_tools.common.tasks import task_group
from mcp_tools.errors import Code, StoreError, ToolError
from mcp_tools.results.value import json_of
from mcp_tools.scripts.failures import StopError, conflict, is_end_of_key
from mcp_tools.scripts.journal import Journal
from mcp_tools.scripts.sending import Dispatcher, Planned
from mcp_tools.scripts.trail import Answer
from mcp_tools.state import Store
from mcp_tools.tool import Json, Risk, Tool

TRUST_SECONDS = 120
_SECONDS_AFTER_A_FAILURE = 5
"""How long the error may be held up by reading again."""
_AT_ONCE = 16
_TRANSIENT_CODES = {
    Code.AUTH_REQUIRED,
    Code.CIRCUIT_OPEN,
    Code.CONFIRMATION_REQUIRED,
    Code.TOOL_CHANGED,
}


class _Read(NamedTuple):
    planned: Planned
    tool: Tool
    position: int
    """Among the script's inputs."""
    replayed: Answer | None


class Rechecks:
    """Makes replayed reads again, and stops the script if one has changed.

    The `stop` record has the time `at` which a run stopped, and a digest of each read then.
    """

    def __init__(
        self, script: Request, journal: Journal, dispatcher: Dispatcher, store: Store, log: CallLog
    ) -> None:
        self._script = script
        self._journal = journal
        self._dispatcher = dispatcher
        self._store = store
        self._log = log
        self._reads: dict[str, _Read] = {}
        self._unchecked: dict[str, _Read] = {}
        self._stop: Json = {"at": 0, "reads": {}}
        self._written_before: set[str | None] = set()
        self._turn = anyio.Lock()

    async def load(self) -> None:
        """Load the `stop` record. A cancelled or killed run left none, so its last step is used."""
        if sent := self._journal.sent:
            self._written_before = {write.source for write in sent}
            self._stop["at"] = self._journal.earlier_steps[-1].get("at", 0)  # 0.2.0 kept none.
            record = await self._store.get(self._journal.key.part("stop"))
            if record and record["writes"] == len(sent):
                self._stop = record

    def note_given(self, planned: Planned, answer: Answer) -> None:
        tool = planned.tool
        if self._script.max_risk is Risk.READ or planned.is_write or not isinstance(tool, Tool):
            return
        read = _Read(planned, tool, self._journal.inputs.count, None)
        if planned.is_replayed:
            self._reads[planned.digest] = read._replace(replayed=answer)
            self._unchecked[planned.digest] = self._reads[planned.digest]
        else:
            self._reads.setdefault(planned.digest, read)

    async def before(self, planned: Planned) -> None:
        """Raises `StopError` if a new call would rest on a read that has changed.

        A write may rest on any. A read rests on the state that the script left its source in, as
        the reading of a browser's page does.
        """
        if planned.is_write and self._unchecked:
            async with self._turn:
                reads = list(self._unchecked.values())
                await self._require_unchanged(reads)
                for read in reads:  # More may have been replayed meanwhile.
                    del self._unchecked[read.planned.digest]
                self._written_before.discard(planned.source)
        elif not planned.is_write and planned.source in self._written_before:
            async with self._turn:
                await self._require_same_state(planned.source)

    async def after_failure(self, error: ToolError) -> ToolError:
        """Prepare the next run's checks, or find whether this run failed on an old read."""
        if is_end_of_key(error) or self._journal.in_doubt:
            return error
        with suppress(StoreError, StopError):
            if self._dispatcher.writes_sent:
                await self._record_stop()
            elif not (_is_transient(error) or error.code == Code.BUDGET_EXCEEDED):
                with anyio.move_on_after(_SECONDS_AFTER_A_FAILURE):
                    return await self._explained(error)
        return error

    async def _record_stop(self) -> None:
        journal = self._journal
        stop = {"at": time.time(), "text": journal.text_digest, "writes": len(journal.sent)}
        reads = [read for read in self._unattended() if read.position < journal.inputs.stored]
        found = await self._read_again(reads, _SECONDS_AFTER_A_FAILURE)
        digests = {call: digest for call, digest in found.items() if isinstance(digest, str)}
        stop["reads"] = self._stop["reads"] | digests
        await self._store.update(journal.key.part("stop"), lambda _: stop, KEY_SECONDS)

    async def _explained(self, error: ToolError) -> ToolError:
        changed = await self._changed([read for read in self._unattended() if read.replayed])
        if not changed:
            return error
        if self._journal.text_digest == self._stop.get("text"):  # Only the data was fixed.
            return _conflict(changed, cause=str(error), line=error.details.get("line"))
        return error.but(
            message=f"{error.message} ({_old_result(changed)})",
            details=error.details | {"changed": _listed(changed)},
        )

    def _unattended(self) -> list[_Read]:
        """The reads that need no person's approval."""
        return [read for read in self._reads.values() if not read.tool.confirm]

    async def _require_same_state(self, source: str) -> None:
        if source not in self._written_before:  # Another read has just had it checked.
            return
        reads = [read for read in self._unchecked.values() if read.tool.pack == source]
        await self._require_unchanged(reads)
        has_proof = any(
            read.tool.pack == source and call in self._stop["reads"]
            for call, read in self._reads.items()
        )
        if not has_proof and any(
            entry["pack"] == source and entry["risk"] != Risk.READ and self._is_callers(entry)
            for entry in await self._other_calls() or []
        ):
            message = f"You have written to {source} since the script stopped, so a read of it may "
            raise StopError(conflict(message + "not meet the state that the script left."))
        self._written_before.remove(source)

    async def _require_unchanged(self, reads: list[_Read]) -> None:
        if changed := await self._changed(await self._doubted(reads)):
            raise StopError(_conflict(changed))

    async def _doubted(self, reads: list[_Read]) -> list[_Read]:
        """Those that are too old to trust, or that a call since the stop has put in doubt."""
        if not reads or time.time() > self._stop["at"] + TRUST_SECONDS:
            return reads
        others = await self._other_calls()
        if others is None or any(entry["risk"] != Risk.READ for entry in others):
            return reads
        # A source may take a caller's own read as a sign that they have seen a change.
        visited = {entry["pack"] for entry in others if self._is_callers(entry)}
        return [read for read in reads if read.tool.pack in visited]

    async def _other_calls(self) -> list[Json] | None:
        """The log's entries since the stop, but for this script's. None if they are too many."""
        entries = await self._log.since(self._stop["at"])
        if entries is None:
            return None
        runs = {self._script.attempt.id, *(step["run"] for step in self._journal.earlier_steps)}
        return [
            entry
            for entry in entries
            if _ran(entry) and runs.isdisjoint({entry.get("id"), entry.get("parent")})
        ]

    def _is_callers(self, entry: Json) -> bool:
        return bool(entry["caller"] == self._script.caller.id)

    async def _changed(self, reads: list[_Read]) -> list[_Read]:
        found = await self._read_again(reads)
        changed = []
        for read in reads:
            assert read.replayed is not None
            call = read.planned.digest
            now = found[call]
            if isinstance(now, ToolError):
                raise StopError(now)
            expected = self._stop["reads"].get(call) or await _digest(read.replayed, read.tool)
            if now != expected:
                changed.append(read)
        return changed

    async def _read_again(
        self, reads: list[_Read], seconds: float | None = None
    ) -> dict[str, str | ToolError]:
        """For each read that ends in time, the digest of its result, or a transient error."""
        found: dict[str, str | ToolError] = {}
        waiting = iter(reads)

        async def work() -> None:
            for read in waiting:
                answer = await self._dispatcher.read_again(read.planned)
                if isinstance(answer.outcome, ToolError) and _is_transient(answer.outcome):
                    found[read.planned.digest] = answer.outcome
                else:
                    found[read.planned.digest] = await _digest(answer, read.tool)

        with anyio.move_on_after(seconds):
            async with task_group() as tasks:
                for _ in reads[:_AT_ONCE]:
                    tasks.start_soon(work)
        return found


def _is_transient(error: ToolError) -> bool:
    """Whether time or a person will end the error, so that it says nothing of the data."""
    return error.retryable or error.code in _TRANSIENT_CODES


def _ran(entry: Json) -> bool:
    """Whether a log entry is of a call that reached its source."""
    return bool(entry["pack"]) and entry.get("executed") != "no" and not entry.get("replayed")


async def _digest(answer: Answer, tool: Tool) -> str:
    outcome = answer.outcome
    if isinstance(outcome, ToolError):
        return outcome.code

    def of_value() -> str:
        value = json_of(outcome, tool)
        data = value if isinstance(value, bytes) else value.encode(errors="backslashreplace")
        return hashlib.sha256(data).hexdigest()[:32]

    return await anyio.to_thread.run_sync(of_value)


def _conflict(changed: list[_Read], **details: object) -> ToolError:
    return conflict(_old_result(changed), changed=_listed(changed), **details)


def _old_result(changed: list[_Read]) -> str:
    return f"The script was given an old result of {changed[0].tool.name}, which has changed since."


def _listed(changed: list[_Read]) -> list[Json]:
    return [
        {"tool": read.tool.name, "arguments": read.planned.arguments_in_short}
        for read in changed[:10]
    ]
