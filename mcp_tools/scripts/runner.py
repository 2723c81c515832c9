"""One script from start to reply, within its limits."""

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

import anyio
import anyio.to_thread
from mcp.types import CallToolResult, InputRequest, InputResponse

from mcp_tools.call import Call, Channel
from mcp_tools.calls.log import CallLog
from mcp_tools.catalog import Catalog
from mcp_tools.common.tasks import task_group
from mcp_tools.errors import Code, StoreError, ToolError, passing_failure
from mcp_tools.results import Results
from mcp_tools.results.pending import Pending
from mcp_tools.scripts.calls import ScriptCalls
from mcp_tools.scripts.failures import scripts_are_off
from mcp_tools.scripts.image import Image
from mcp_tools.scripts.journal import Journal
from mcp_tools.scripts.messages import Ending
from mcp_tools.scripts.rechecks import Rechecks
from mcp_tools.scripts.report import Report
from mcp_tools.scripts.sending import Sender
from mcp_tools.sources.nesting import Run
from mcp_tools.state import Store

if TYPE_CHECKING:
    from mcp_tools.scripts.sandbox import Sandbox

MAX_CHARACTERS = 1_000_000
AT_ONCE_FOR_A_CALLER = 4
_PROGRESS_SECONDS = 0.25
PREPARING = "Preparing the sandbox for scripts. This is done once."


class Scripts:
    """Runs scripts. The first one loads the sandbox."""

    def __init__(
        self,
        image: Image,
        catalog: Catalog,
        store: Store,
        log: CallLog,
        results: Results,
        pending: Pending,
        run: Run,
    ) -> None:
        self._image = image
        self._catalog = catalog
        self._store = store
        self._log = log
        self._results = results
        self._pending = pending
        self._run = run
        self._sandbox: Sandbox | None = None
        self._turns: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def __call__(self, script: Call) -> CallToolResult:
        _require_allowed(script)
        channel = _ScriptChannel(script.channel)
        journal = Journal(self._store, script)
        sender = Sender(script, journal, channel, self._catalog, self._run)
        rechecks = Rechecks(script, journal, sender, self._store, self._log)
        report = Report(script, journal, sender, self._results)
        calls = ScriptCalls(script, journal, sender, rechecks, report, self._pending)
        try:
            async with journal.opened():
                if journal.earlier_result:
                    script.replayed = True
                    script.notes.append("Not run again: this is its result from before.")
                    return journal.earlier_result
                await rechecks.load()
                try:
                    result = await report.result(
                        await self._execute(script, calls, report, channel)
                    )
                except ToolError as error:
                    raise await rechecks.after_failure(error) from None
                await journal.finish(result)
                return result
        except ToolError as error:
            raise await report.error(error) from None
        except StoreError as cause:
            failure = passing_failure(f"The script's record cannot be read. {cause}")
            raise await report.error(failure) from None

    async def aclose(self) -> None:
        if self._sandbox:
            await self._sandbox.aclose()

    async def _execute(
        self, script: Call, calls: ScriptCalls, report: Report, channel: "_ScriptChannel"
    ) -> Ending:
        """Writes that have started are settled before it returns, and the others never start."""
        sandbox = await self._loaded(channel)
        limits = script.snapshot.config.limits
        turn = self._turns.setdefault(script.caller.id, asyncio.Semaphore(AT_ONCE_FOR_A_CALLER))
        async with turn, task_group() as calls.tasks:
            try:
                text = script.given["script"]
                return await sandbox.run(text, calls, limits, channel.clock, report.printed)
            finally:
                calls.end()

    async def _loaded(self, channel: Channel) -> "Sandbox":
        if self._sandbox is None:
            await self._image.file(partial(channel.progress, 0, message=PREPARING))
            sandbox = await anyio.to_thread.run_sync(_load_sandbox, self._image)
            self._sandbox = self._sandbox or sandbox
        return self._sandbox


def _load_sandbox(image: Image) -> "Sandbox":
    from mcp_tools.scripts.sandbox import Sandbox

    return Sandbox(image)


def _require_allowed(script: Call) -> None:
    if not script.snapshot.config.allows_scripts(script.caller):
        raise scripts_are_off()
    length = len(script.given["script"])
    if length > MAX_CHARACTERS:
        message = f"The script has {length:,} characters; the limit is {MAX_CHARACTERS:,}."
        raise ToolError(Code.TOO_LARGE, message, next="Let it fetch its data with calls.")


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
