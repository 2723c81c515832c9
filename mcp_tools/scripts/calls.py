"""What a script waits for, and when each request starts.

Reads run side by side. The writes to one source run one at a time, in the order asked. A rerun gets
its recorded answers one by one, in their old order, and a new call waits until its source has no
write left to replay.
"""

from collections import defaultdict, deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple

import anyio
import anyio.lowlevel
import anyio.to_thread
from anyio.abc import TaskGroup

from mcp_tools.call import Request
from mcp_tools.common.tasks import QUICK_BYTES, in_thread_if, task_group
from mcp_tools.errors import StoreError, ToolError, transient_error
from mcp_tools.results.blocks import fits
from mcp_tools.results.pending import Pending
from mcp_tools.scripts.failures import StopError, conflict, over_budget, script_error
from mcp_tools.scripts.journal import Journal
from mcp_tools.scripts.rechecks import Rechecks
from mcp_tools.scripts.report import Report
from mcp_tools.scripts.sending import Dispatcher, Planned
from mcp_tools.scripts.trail import Answer, Entry
from mcp_tools.scripts.values import (
    Ask,
    Wait,
    arguments_of,
    error_message,
    result_message,
    value_message,
)
from mcp_tools.tool import Tool

AT_ONCE = 32
"""How many requests run at once. The rest use none of their timeout, and a failure drops them."""

_PLANS_PER_TURN = 100
_PATIENCE_SECONDS = 10
"""How long a rerun's sleeps may hold back its calls. A task that polls would do so for ever."""


class _Done(NamedTuple):
    request: Ask
    message: list[str]
    call: tuple[Planned, Answer] | None = None


class ScriptCalls:
    """Starts one run's requests and gathers their answers."""

    def __init__(
        self,
        script: Request,
        journal: Journal,
        dispatcher: Dispatcher,
        rechecks: Rechecks,
        report: Report,
        pending: Pending,
    ) -> None:
        self.journal = journal
        self.failures: dict[int, ToolError] = {}
        """By request, the whole of each error that the script was given in short."""
        self._tasks: TaskGroup
        self._script = script
        self._dispatcher = dispatcher
        self._rechecks = rechecks
        self._report = report
        self._pending = pending
        self._open: set[int] = set()
        """The requests that the script still waits for."""
        self._asked: deque[tuple[Ask, int]] = deque()
        self._handles: deque[Ask] = deque()
        self._held: dict[str, deque[Planned]] = {}
        """Calls by digest that are on the trail, or are not yet known to be free to start."""
        self._queues: defaultdict[str | None, deque[Planned]] = defaultdict(deque)
        """The writes to each source, and under None the calls that may overlap."""
        self._running: dict[int, anyio.CancelScope | None] = {}
        """The cancel scope of each running request. A write has none: it is never cancelled."""
        self._busy_sources: set[str] = set()
        self._is_replaying = False
        self._last_step_at = anyio.current_time()
        self._done: list[_Done] = []
        self._stop: ToolError | None = None
        self._changed = anyio.Event()

    async def answer(self, wait: Wait) -> list[str]:
        """Start what the script has asked for, and return the answers that are ready first.

        Calls start only while the script waits, so it sees a failure before the next write. Each
        answer is a header and a value. A `ToolError` ends the script.
        """
        self._accept(wait)
        with anyio.move_on_after(wait.seconds):
            await self._plan_asked()
            while not (self._done or self._stop):
                self._changed = anyio.Event()
                self._start_next(wait)
                await self._changed.wait()
        if self._stop:
            raise self._stop
        done, self._done = self._done, []
        return [text for each in done for text in self._give(each)]

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Run requests during the block. Its end waits for writes, and cancels reads."""
        async with task_group() as self._tasks:
            try:
                yield
            finally:
                answered = {each.request.id for each in self._done}
                self._report.not_started = len(self._open - self._running.keys() - answered)
                self._cancel(list(self._running))

    def _accept(self, wait: Wait) -> None:
        if wait.requests:
            self._last_step_at = anyio.current_time()
        self._cancel(wait.cancelled)
        self._open.update(request.id for request in wait.requests)
        self._asked.extend((request, self.journal.inputs.count) for request in wait.requests)
        if self._open:
            return
        if wait.seconds is None:
            message = "The script waits for something that can never happen."
            raise script_error(message, None, "Look for a lock, queue or event that nothing frees.")
        if anyio.current_time() + wait.seconds > anyio.current_effective_deadline():
            raise over_budget(f"{self._dispatcher.limits.script_timeout:g} s")

    def _cancel(self, ids: list[int]) -> None:
        self._open.difference_update(ids)
        for id in ids:
            if scope := self._running.get(id):
                scope.cancel()

    async def _plan_asked(self) -> None:
        """Find each request's tool, in the order asked, even where its source has yet to start."""
        while self._asked:
            request, inputs_seen = self._asked[0]
            if request.is_handle:
                self._handles.append(request)
            else:
                arguments = await in_thread_if(
                    len(request.arguments) > QUICK_BYTES, partial(arguments_of, request)
                )
                planned = await self._dispatcher.plan(request, arguments, inputs_seen)
                self._held.setdefault(planned.digest, deque()).append(planned)
            self._asked.popleft()
            if len(self._asked) % _PLANS_PER_TURN == _PLANS_PER_TURN - 1:
                await anyio.lowlevel.checkpoint()

    def _start_next(self, wait: Wait) -> None:
        while self._handles and len(self._running) < AT_ONCE:
            request = self._handles.popleft()
            if request.id in self._open:
                self._start(request, partial(self._read_result, request), is_write=False)
        if self._is_replaying or self._replay_next(may_skip=False):
            return
        self._queue_new_calls()
        for source, queue in self._queues.items():
            while queue and len(self._running) < AT_ONCE and source not in self._busy_sources:
                self._start_new(queue.popleft(), source)
        # While anything else goes on, the script may yet ask for what comes next on the trail.
        is_asleep = wait.is_sleep and anyio.current_time() < self._last_step_at + _PATIENCE_SECONDS
        if self._held and not (self._running or is_asleep or self._replay_next(may_skip=True)):
            raise self._conflict()

    def _replay_next(self, *, may_skip: bool) -> bool:
        while entry := self.journal.trail.next_among(self._held, may_skip=may_skip):
            planned = self._held[entry.digest].popleft()
            if not self._held[entry.digest]:
                del self._held[entry.digest]
            if planned.request.id in self._open:
                self.journal.trail.take(entry.id)
                self._is_replaying = True
                self._start(planned.request, partial(self._replay, planned, entry), is_write=True)
                return True
        return False

    def _queue_new_calls(self) -> None:
        if not self._held:
            return
        trail = self.journal.trail
        behind = {write.source for write in trail.writes()}
        held, self._held = self._held_in_order(), {}
        for planned in held:
            reached = behind if planned.is_saved_script else {planned.source, None}
            if trail.has(planned.digest) or not behind.isdisjoint(reached):
                self._held.setdefault(planned.digest, deque()).append(planned)
                continue
            if planned.is_write:
                trail.drop_reads_from(planned.source)
            if self._dispatcher.may_overlap(planned):
                self._queues[None].append(planned)
            else:
                self._queues[planned.source].append(planned)

    def _held_in_order(self) -> list[Planned]:
        held = (planned for same in self._held.values() for planned in same)
        wanted = (planned for planned in held if planned.request.id in self._open)
        return sorted(wanted, key=lambda planned: planned.request.id)

    def _conflict(self) -> ToolError:
        request = self._held_in_order()[0].request
        skipped = self.journal.trail.writes()
        return conflict(
            f"This call of {request.name} is new or has moved, and comes before {len(skipped)} "
            "writes that have already run. It would not meet the state that the script expects.",
            line=request.line,
            not_repeated=[write.shown() for write in skipped[:10]],
        )

    def _start_new(self, planned: Planned, source: str | None) -> None:
        if planned.request.id not in self._open:
            return
        if source is not None:
            self._busy_sources.add(source)
        self._start(planned.request, partial(self._make, planned, source), planned.is_write)

    def _start(self, request: Ask, work: Callable[[], Awaitable[_Done]], is_write: bool) -> None:
        scope = anyio.CancelScope()
        self._running[request.id] = None if is_write else scope
        self._tasks.start_soon(self._work_on, request, work, scope)

    async def _work_on(
        self, request: Ask, work: Callable[[], Awaitable[_Done]], scope: anyio.CancelScope
    ) -> None:
        try:
            with scope:
                done = await work()
                self._done.append(done)
        except StopError as stop:
            self._stop = self._stop or _with_details(stop.error, line=request.line)
        except StoreError as error:
            self._stop = self._stop or _with_details(transient_error(str(error)), line=request.line)
        finally:
            del self._running[request.id]
            self._last_step_at = anyio.current_time()
            self._changed.set()

    async def _make(self, planned: Planned, source: str | None) -> _Done:
        try:
            await self._rechecks.before(planned)
            return await self._answered(planned, await self._dispatcher.make(planned))
        finally:
            self._busy_sources.discard(source or "")

    async def _replay(self, planned: Planned, entry: Entry) -> _Done:
        try:
            return await self._answered(planned, await self._dispatcher.replay(planned, entry))
        finally:
            self._is_replaying = False

    async def _answered(self, planned: Planned, answer: Answer) -> _Done:
        request, outcome = planned.request, answer.outcome
        if isinstance(outcome, ToolError):
            details = {"tool": request.name, "arguments": planned.arguments_in_short}
            return _Done(request, self._fail(request, outcome, **details), (planned, answer))
        assert isinstance(planned.tool, Tool)
        self._report.note_result(planned.tool, outcome, is_full=request.is_full)
        write = partial(result_message, request, outcome, planned.tool, answer.headers)
        message = await in_thread_if(not fits(outcome, QUICK_BYTES), write)
        return _Done(request, message, (planned, answer))

    async def _read_result(self, request: Ask) -> _Done:
        try:
            value = await self._pending.value(request.name, self._script.caller)
        except ToolError as error:
            return _Done(request, self._fail(request, error))
        self._report.note_stored_value(value)
        return _Done(request, await anyio.to_thread.run_sync(value_message, request, value))

    def _fail(self, request: Ask, error: ToolError, **details: object) -> list[str]:
        self._report.failures[error.code] += 1
        self.failures[request.id] = _with_details(error, line=request.line, **details)
        return error_message(request, error)

    def _give(self, done: _Done) -> list[str]:
        if done.request.id not in self._open:
            return []
        self._open.remove(done.request.id)
        if done.call:
            self._rechecks.note_given(*done.call)
            self._dispatcher.note_given(*done.call)
        return done.message


def _with_details(error: ToolError, **details: object) -> ToolError:
    return error.but(details=error.details | details)
