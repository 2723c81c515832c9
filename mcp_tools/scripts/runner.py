"""One script from start to reply: its limits, its way back to the caller, and its report."""

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import anyio
import anyio.to_thread
from mcp.types import CallToolResult, InputRequest, InputResponse, TextContent

from mcp_tools.call import Call, Channel
from mcp_tools.catalog import Catalog
from mcp_tools.common.tasks import task_group
from mcp_tools.common.text import shorten
from mcp_tools.errors import Code, Executed, StoreError, ToolError, passing_failure
from mcp_tools.replies import note, printed, reply
from mcp_tools.results import Results
from mcp_tools.results.pending import Pending
from mcp_tools.results.shapes import shape_of
from mcp_tools.results.storage import new_handle
from mcp_tools.results.text import abridge
from mcp_tools.scripts.calls import ScriptCalls
from mcp_tools.scripts.failures import is_about_data, over_budget, script_error
from mcp_tools.scripts.journal import Journal
from mcp_tools.scripts.sending import Sender, scripts_are_off
from mcp_tools.scripts.values import as_result
from mcp_tools.sources.nesting import Run
from mcp_tools.state import Store
from mcp_tools.tool import Json

if TYPE_CHECKING:
    from mcp_tools.scripts.sandbox import Pool, Sandbox

MAX_CHARACTERS = 1_000_000
AT_ONCE_FOR_A_CALLER = 4
_SHOWN_CHARACTERS = 3_000
_SHOWN_WRITES = 10
_PROGRESS_SECONDS = 0.25


class Scripts:
    """The sandbox is loaded and started by the first script."""

    def __init__(
        self, catalog: Catalog, store: Store, results: Results, pending: Pending, run: Run
    ) -> None:
        self._catalog = catalog
        self._store = store
        self._results = results
        self._pending = pending
        self._run = run
        self._pool: Pool | None = None
        self._turns: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def __call__(self, script: Call) -> CallToolResult:
        text: str = script.given["script"]
        if not script.snapshot.config.allows_scripts(script.caller):
            raise scripts_are_off()
        if len(text) > MAX_CHARACTERS:
            message = f"The script has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}."
            raise ToolError(Code.TOO_LARGE, message, next="Let it fetch its data with calls.")
        journal = Journal(self._store, script)
        channel = _ScriptChannel(script.channel)
        sender = Sender(script, journal, channel, self._catalog, self._run)
        calls = ScriptCalls(sender, self._pending, script.caller)
        sandbox = self._sandbox(calls, script)
        try:
            async with journal.opened():
                if earlier := journal.earlier_result:
                    script.replayed = True
                    script.notes.append("Not run again: this is its result from before.")
                    return earlier
                value = await self._within_time(script, sandbox, calls, channel.clock)
                result = await self._result(script, value, "".join(sandbox.printed))
                result.content.append(note(_report(calls, journal)))
                await journal.finish(result)
                return result
        except ToolError as error:
            raise await self._with_report(error, script, calls, journal, sandbox) from None
        except StoreError as cause:
            failure = passing_failure(f"The script's record cannot be read. {cause}")
            raise await self._with_report(failure, script, calls, journal, sandbox) from None

    async def aclose(self) -> None:
        if self._pool:
            await self._pool.aclose()

    def _sandbox(self, calls: ScriptCalls, script: Call) -> "Sandbox":
        try:
            from mcp_tools.scripts.sandbox import Pool, Sandbox
        except ImportError:
            raise ToolError(
                Code.NOT_CONFIGURED,
                "Scripts are unavailable: their sandbox, pydantic-monty, is not installed here.",
                next="Make the calls one by one, with name and arguments.",
            ) from None
        self._pool = self._pool or Pool()
        return Sandbox(calls, script.snapshot.config.limits)

    async def _within_time(
        self, script: Call, sandbox: "Sandbox", calls: ScriptCalls, clock: anyio.CancelScope
    ) -> Any:
        """Calls that have started are settled before it returns, and the others never start."""
        assert self._pool is not None
        seconds = script.snapshot.config.limits.script_timeout
        turn = self._turns.setdefault(script.caller.id, asyncio.Semaphore(AT_ONCE_FOR_A_CALLER))
        clock.deadline = anyio.current_time() + seconds
        with clock:
            async with turn, task_group() as calls.tasks:
                try:
                    return await sandbox.run(self._pool, script.given["script"])
                finally:
                    calls.stop_waiting()
        raise over_budget(f"{seconds:g} s")

    async def _result(self, script: Call, value: Any, output: str) -> CallToolResult:
        if value is None and output:
            value, output = output, ""
        try:
            result = await anyio.to_thread.run_sync(as_result, value)
        except ValueError as error:
            last_line = script.given["script"].rstrip().count("\n") + 1
            raise script_error(f"The script's result {error}.", last_line) from None
        if output:
            result.content.append(printed(await self._in_short(output, script)))
        return result

    async def _in_short(self, output: str, script: Call) -> str:
        if len(output) <= _SHOWN_CHARACTERS:
            return output
        handle = await self._keep(CallToolResult(content=[TextContent(text=output)]), script)
        return f"{abridge(output, _SHOWN_CHARACTERS)}\n(Shortened. read_result {handle} has all.)"

    async def _keep(self, result: CallToolResult, script: Call) -> str:
        handle = new_handle()
        with suppress(StoreError):  # What is shown is worth more than what the handle would add.
            await self._results.keep(result, script.caller, handle)
        return handle

    async def _with_report(
        self,
        error: ToolError,
        script: Call,
        calls: ScriptCalls,
        journal: Journal,
        sandbox: "Sandbox",
    ) -> ToolError:
        """The error, with what has been written and how to go on."""
        writes = [write.shown() for write in journal.sent]
        details: Json = {"line": None, **error.details, "writes": writes[-_SHOWN_WRITES:]}
        if len(writes) > _SHOWN_WRITES:
            handle = await self._keep(reply(writes), script)
            details["all_writes"] = {"count": len(writes), "handle": handle}
        if is_about_data(error):
            latest = list(calls.last_values.items())[-3:]
            details["returns"] = {tool: shape_of(value) for tool, value in latest}
        if output := "".join(sandbox.printed):
            details["printed"] = await self._in_short(output, script)
        if retry_key := details.pop("idempotency_key", None):
            details["key_of_that_call"] = retry_key
        step = _next_step(error, journal)
        if journal.key.name in step:
            details["idempotency_key"] = journal.key.name
        return error.but(next=step, executed=_executed(error, journal), details=details)


def _next_step(error: ToolError, journal: Journal) -> str:
    again = f'again with idempotency_key="{journal.key.name}": writes that ran are not repeated.'
    if error.details.get("held"):
        return f"{error.next} To go on from where it stopped, send it {again}"
    if error.code == Code.OUTCOME_UNKNOWN:
        return (
            "Check whether that call took effect. Then send a new script, without a key, for the "
            f'work that is left; idempotency_key="{journal.key.name}" would stop at the same place.'
        )
    if error.code == Code.RESULT_EXPIRED and error.executed == "unknown":
        return error.next
    needs_approval = journal.writes and error.code == Code.CONFIRMATION_REQUIRED
    if journal.sent or needs_approval or not journal.knows_all_writes:
        so_far = f"Writes sent before it stopped: {len(journal.sent)}."
        steps = [
            error.next,
            so_far if journal.sent else "",
            f"Send the script, mended if need be, {again}",
        ]
        return " ".join(filter(None, steps))
    return error.next


def _executed(error: ToolError, journal: Journal) -> Executed:
    is_in_doubt = error.code == Code.RESULT_EXPIRED and error.executed == "unknown"
    if is_in_doubt or error.code == Code.OUTCOME_UNKNOWN:
        return "unknown"
    if not journal.knows_all_writes or any(write.ending == "unknown" for write in journal.sent):
        return "unknown"
    return "yes" if journal.sent else "no"


def _report(calls: ScriptCalls, journal: Journal) -> str:
    """What a script that ended well may have passed over."""
    in_doubt = sum(write.ending == "unknown" for write in journal.sent)
    counts = {
        "writes that ran" + " in all runs" * bool(calls.sender.replayed): len(journal.sent)
        - in_doubt,
        "writes that may have run": in_doubt,
        "calls that had run before, and were not repeated": calls.sender.replayed,
        "not started": len(calls.queued),
        **{f"failed with {code}": count for code, count in calls.failures.most_common(3)},
    }
    parts = [f"Calls: {calls.sender.made}", *(f"{label}: {n}" for label, n in counts.items() if n)]
    notes = (f"Last {tool}: {text}" for tool, text in calls.unread_notes.items())
    return shorten(" ".join([f"{'; '.join(parts)}.", *notes]), 340)


class _ScriptChannel(Channel):
    """The caller's channel, as a script's calls use it.

    Their progress becomes one rising count, and the script's clock stops while a person is asked.
    """

    def __init__(self, caller: Channel) -> None:
        self.meta = caller.meta
        self.clock = anyio.CancelScope()
        self._caller = caller
        self._steps = 0
        self._reported_at = 0.0
        self._questions = 0
        self._seconds_left = math.inf

    async def progress(
        self, progress: float, total: float | None = None, message: str | None = None
    ) -> None:
        self._steps += 1
        if time.monotonic() > self._reported_at + _PROGRESS_SECONDS:
            self._reported_at = time.monotonic()
            await self._caller.progress(self._steps, None, message)

    def can_answer(self, question: InputRequest) -> bool:
        return self._caller.can_answer(question)

    def insists_on_confirming(self, call: Call) -> bool:
        return self._caller.insists_on_confirming(call)

    async def ask(self, key: str, question: InputRequest) -> InputResponse | None:
        with self._clock_stopped():
            return await self._caller.ask(key, question)

    async def confirm(self, call: Call, question: str, token: str) -> bool | None:
        with self._clock_stopped():
            return await self._caller.confirm(call, question, token)

    @contextmanager
    def _clock_stopped(self) -> Iterator[None]:
        if not self._questions:
            self._seconds_left = self.clock.deadline - anyio.current_time()
            self.clock.deadline = math.inf
        self._questions += 1
        try:
            yield
        finally:
            self._questions -= 1
            if not self._questions:
                self.clock.deadline = anyio.current_time() + self._seconds_left
