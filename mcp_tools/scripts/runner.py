"""One script from start to reply, within its limits."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

import anyio
import anyio.to_thread
from mcp.types import CallToolResult, InputResponses

from mcp_tools.call import Call, Channel, Request
from mcp_tools.calls.flow import Flow
from mcp_tools.calls.once import retry_key
from mcp_tools.common.waiting import Deadline
from mcp_tools.config import Config
from mcp_tools.errors import Code, StoreError, ToolError, transient_error
from mcp_tools.results import Results
from mcp_tools.results.pending import Pending
from mcp_tools.scripts.calls import ScriptCalls
from mcp_tools.scripts.failures import over_budget, scripts_are_off
from mcp_tools.scripts.image import Image
from mcp_tools.scripts.journal import Journal
from mcp_tools.scripts.rechecks import Rechecks
from mcp_tools.scripts.report import Report
from mcp_tools.scripts.sending import Dispatcher, may_run
from mcp_tools.state.claim import Claims
from mcp_tools.state.sealing import Sealer
from mcp_tools.tool import Risk

if TYPE_CHECKING:
    from mcp_tools.scripts.sandbox import Sandbox

MAX_CHARACTERS = 1_000_000
AT_ONCE_FOR_A_CALLER = 4
_PROGRESS_SECONDS = 0.25
PREPARING = "Preparing the sandbox for scripts. This is done once."


@dataclass(eq=False)
class Scripts:
    """Runs scripts. The first one loads the sandbox."""

    image: Image
    flow: Flow
    claims: Claims
    sealer: Sealer
    results: Results
    pending: Pending

    def __post_init__(self) -> None:
        self._sandbox: Sandbox | None = None
        self._turns: WeakValueDictionary[tuple[str, int], asyncio.Semaphore] = WeakValueDictionary()

    async def run_saved(self, call: Call) -> CallToolResult:
        """Run the saved script that a call was admitted for, whatever has replaced it since."""
        key = call.request.idempotency_key
        # A read has nothing to replay, and a retry key would repeat every write to retry one.
        if call.tool.risk is Risk.READ or (key and key.startswith(retry_key(""))):
            key = None
        seconds = self.flow.catalog.config.limits.script_timeout
        call.raise_default_timeout(seconds)
        seconds = min(seconds, call.deadline.seconds)
        # The script keeps its own time, so that its error can name its writes and its key.
        call.deadline.allow(math.inf)
        call.deadline.limit_waiting(math.inf)
        async with call.attempt.slots.lent():
            result = await self.run(call.as_script(key), seconds)
        call.sent = True
        return result

    async def run(self, script: Request, seconds: float | None = None) -> CallToolResult:
        """Run a script, within `seconds` or else the config's limit. Raises `ToolError`."""
        _require_allowed(script, self.flow.catalog.config)
        channel = _ScriptChannel(script.channel)
        journal = Journal(self.claims, self.sealer, script)
        dispatcher = Dispatcher(script, journal, channel, self.flow)
        rechecks = Rechecks(script, journal, dispatcher, self.claims.store, self.flow.log)
        report = Report(script, journal, dispatcher, self.results)
        calls = ScriptCalls(script, journal, dispatcher, rechecks, report, self.pending)
        limits = dispatcher.limits
        try:
            sandbox = await self._loaded(channel)
            deadline = Deadline(seconds or limits.script_timeout, script.attempt.waiting)
            async with journal.opened(deadline):
                if journal.earlier_result:
                    script.attempt.replayed = True
                    script.attempt.notes.append("Not run again: this is its result from before.")
                    return journal.earlier_result
                await rechecks.load()
                try:
                    async with self._turn_of(script, deadline), calls.serving():
                        ending = await sandbox.run(script, calls, limits, deadline, report.printed)
                    result = await report.result(ending)
                except ToolError as error:
                    raise await rechecks.after_failure(error) from None
                await journal.finish(result, deadline)
                return result
        except ToolError as error:
            raise await report.error(error) from None
        except StoreError as cause:
            failure = transient_error(f"The script's record cannot be read. {cause}")
            raise await report.error(failure) from None

    async def aclose(self) -> None:
        if self._sandbox:
            await self._sandbox.aclose()

    @asynccontextmanager
    async def _turn_of(self, script: Request, deadline: Deadline) -> AsyncIterator[None]:
        """Limit a caller's scripts at once. Each depth has its own limit, to avoid a deadlock."""
        depth = sum(ancestor.is_script for ancestor in script.ancestors)
        turns = self._turns.setdefault(
            (script.caller.id, depth), asyncio.Semaphore(AT_ONCE_FOR_A_CALLER)
        )
        with deadline.scope() as waiting:
            await turns.acquire()
        if waiting.cancelled_caught:
            raise over_budget(f"{deadline.seconds:g} s, while your other scripts ran")
        try:
            yield
        finally:
            turns.release()

    async def _loaded(self, channel: Channel) -> "Sandbox":
        if self._sandbox is None:
            await self.image.file(partial(channel.progress, 0, message=PREPARING))
            sandbox = await anyio.to_thread.run_sync(_load_sandbox, self.image)
            self._sandbox = self._sandbox or sandbox
        return self._sandbox


def _load_sandbox(image: Image) -> "Sandbox":
    from mcp_tools.scripts.sandbox import Sandbox

    return Sandbox(image)


def _require_allowed(script: Request, config: Config) -> None:
    if not may_run(script, config):
        raise scripts_are_off()
    length = len(script.given["script"])
    if length > MAX_CHARACTERS:
        message = f"The script has {length:,} characters; the limit is {MAX_CHARACTERS:,}."
        raise ToolError(Code.TOO_LARGE, message, next="Let it fetch its data with calls.")


class _ScriptChannel:
    """The caller's channel, as a script's calls use it. Their progress becomes one rising count."""

    def __init__(self, caller: Channel) -> None:
        self.early_answers: InputResponses | None = None
        self.meta = caller.meta
        self.wants_progress = caller.wants_progress
        # Questions go to the caller as they are.
        self.can_answer = caller.can_answer
        self.ask = caller.ask
        self.answered = caller.answered
        self.invite = caller.invite
        self.link_completed = caller.link_completed
        self.insists_on_confirming = caller.insists_on_confirming
        self.carries_a_no = caller.carries_a_no
        self.confirm = caller.confirm
        self._caller = caller
        self._steps = 0
        self._reported_at = 0.0

    async def progress(
        self, progress: float, total: float | None = None, message: str | None = None
    ) -> None:
        self._steps += 1
        if time.monotonic() > self._reported_at + _PROGRESS_SECONDS:
            self._reported_at = time.monotonic()
            await self._caller.progress(self._steps, None, message)
