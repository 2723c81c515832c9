"""One call of a script: it is a call like any other, unless an earlier run has already made it."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import anyio

from mcp_tools.call import Channel, Request
from mcp_tools.calls.deliver import learn_secrets, shown_arguments
from mcp_tools.calls.flow import Flow
from mcp_tools.calls.once import Ending
from mcp_tools.common.text import digest
from mcp_tools.config import Config
from mcp_tools.errors import TRY_AGAIN, Code, Executed, ToolError
from mcp_tools.scripts.failures import THE_REST, StopError, conflict, over_budget, scripts_are_off
from mcp_tools.scripts.journal import Journal
from mcp_tools.scripts.trail import Answer, Entry, Write
from mcp_tools.scripts.values import Ask
from mcp_tools.tool import Risk, Tool

_ENDINGS: dict[Executed, Ending | None] = {"no": None, "yes": "failed", "unknown": "unknown"}


@dataclass(eq=False)
class Planned:
    """A call that the script has asked for."""

    request: Ask
    draft: Request
    """The call, before its ceiling and its key are known."""
    inputs_seen: int
    """How many inputs the script had been given when it asked."""
    tool: Tool | ToolError
    """An error if the caller has no such tool."""
    digest: str
    """The same for equal calls, in every run."""
    id: str = field(init=False)
    """Set when it is sent or replayed."""
    is_replayed: bool = False

    @property
    def is_write(self) -> bool:
        return isinstance(self.tool, Tool) and self.tool.risk is not Risk.READ

    @property
    def source(self) -> str:
        return self.tool.pack if isinstance(self.tool, Tool) else ""

    @property
    def is_saved_script(self) -> bool:
        """Whether it calls a saved script, which may reach any source."""
        return isinstance(self.tool, Tool) and self.tool.script is not None

    @property
    def arguments_in_short(self) -> str:
        tool = self.tool if isinstance(self.tool, Tool) else None
        return shown_arguments(self.draft, tool, 150, is_compact=True)


def may_run(script: Request, config: Config) -> bool:
    """Whether its caller may send scripts, or it is a saved one that no model wrote."""
    tool = script.attempt.tool
    if tool and not tool.needs_scripts:
        return True
    return config.allows_scripts(script.caller)


class Dispatcher:
    """Sends or replays a script's calls. It raises `StopError` where the script must not go on."""

    def __init__(self, script: Request, journal: Journal, channel: Channel, flow: Flow) -> None:
        self.limits = flow.catalog.config.limits
        self.made = 0
        self.replayed = 0
        self.writes_sent = 0
        self.repeats: list[float] = []
        """When each write that this run has repeated last ran, just before it."""
        self._journal = journal
        self._script = script
        self._channel = channel
        self._catalog = flow.catalog
        self._flow = flow
        self._root = [script, *script.ancestors][-1].attempt
        self._began = time.time()
        self._ids: set[str] = set()
        self._occurrences: Counter[str] = Counter()

    async def plan(self, request: Ask, arguments: Any, inputs_seen: int) -> Planned:
        script, admission = self._script, self._flow.admission
        draft = Request(
            request.name, arguments, script.caller, channel=self._channel, parent=script
        )
        tool: Tool | ToolError
        try:
            tool = await admission.connecting(self._find, draft)
        except ToolError as error:
            tool = error
        # An earlier run may have made this call under another of the tool's names.
        names = tool.names if isinstance(tool, Tool) else [request.name]
        digests = [digest(name, arguments)[:32] for name in names]
        return Planned(request, draft, inputs_seen, tool, self._journal.trail.first_of(digests))

    def may_overlap(self, planned: Planned) -> bool:
        """Whether it may run beside others. A write needs `concurrency`, or it may be lost."""
        if not planned.is_write:
            return True
        mount = self._catalog.mounts.get(planned.source)
        return bool(mount and mount.settings.concurrency)

    async def make(self, planned: Planned) -> Answer:
        """Make a call that is not on the trail."""
        planned.id = self._new_id(planned.digest)
        if failed := self._journal.sent_as(planned.id):
            return await self.replay(planned, Entry(planned.id, failed))
        self._require_scripts()
        if isinstance(planned.tool, ToolError):
            return Answer(planned.tool, {})
        if self._root.script_calls >= (limit := self.limits.script_calls):
            raise StopError(over_budget(f"{limit:,} calls"))
        self.made += 1
        self._root.script_calls += 1
        if not planned.is_write:
            # This ceiling refuses a read that has just become a write, and so has no step.
            return await self._send(self._child(planned, Risk.READ))
        if planned.tool.risk.exceeds(self._script.max_risk):
            # It is sent only to be refused and logged, so it needs no step.
            return await self._send(self._child(planned, self._script.max_risk))
        return await self._write(planned)

    async def replay(self, planned: Planned, entry: Entry) -> Answer:
        self._require_scripts()
        self._ids.add(entry.id)
        planned.id, planned.is_replayed = entry.id, True
        self.replayed += 1
        answer = entry.outcome
        if isinstance(answer, Write):
            answer = await self._replay_write(planned, answer)
        if isinstance(answer.outcome, ToolError):
            step = f"This failure is replayed from an earlier run. {THE_REST}"
            return Answer(answer.outcome.but(next=step, retryable=False), {})
        if isinstance(planned.tool, ToolError):  # The script must not go on as if it had failed.
            raise StopError(planned.tool)
        return answer

    async def read_again(self, planned: Planned) -> Answer:
        """What a read gives now. The script does not see it."""
        return await self._send(replace(planned.draft, max_risk=Risk.READ, is_recheck=True))

    def note_given(self, planned: Planned, answer: Answer) -> None:
        """Record an answer that the script now has, since a later write may depend on it.

        The refusal of a write is recorded too: the script may then try it again, or do
        something else in its place, and a rerun must not do both.
        """
        if planned.is_replayed or self._journal.sent_as(planned.id):
            self._journal.inputs.add_recorded(planned.id)
        elif self._script.max_risk is not Risk.READ:
            read_from = None if planned.is_write else planned.source
            self._journal.inputs.add_answer(planned.id, answer._replace(read_from=read_from))

    def _require_scripts(self) -> None:
        if not may_run(self._script, self._catalog.config):
            raise StopError(scripts_are_off())

    def _new_id(self, digest: str) -> str:
        """A call's id. It is the same in every run, so two that race for a write share its key."""
        while True:
            self._occurrences[digest] += 1
            id = f"{digest}.{self._occurrences[digest]}"
            if id not in self._ids:
                return id

    async def _write(self, planned: Planned) -> Answer:
        await learn_secrets(planned.draft, self._catalog.config.secrets)
        with self._within_timeout(planned):
            await self._journal.key.claim()
            key = planned.request.key or self._journal.key.part(planned.id)
            child = self._child(planned, self._script.max_risk, key)
            source = None if planned.is_saved_script else planned.source
            write = Write(child.name, source, planned.arguments_in_short, key)
            write.attempt = child.attempt.id
            await self._journal.before_write(planned.id, write, planned.inputs_seen)
        try:
            answer = await self._send(child)
        finally:
            write.ending = "unknown" if child.attempt.sent else None
            self._script.attempt.sent |= child.attempt.sent
            self.writes_sent += child.attempt.sent
        if planned.request.key and child.attempt.replayed:  # Another call did the writing.
            return answer
        if not isinstance(answer.outcome, ToolError):
            write.ending = "succeeded"
        elif child.attempt.sent or child.attempt.replayed:
            write.ending = _ENDINGS[answer.outcome.executed]
        if child.attempt.also_ran_at and child.attempt.also_ran_at < self._began:
            self.repeats.append(child.attempt.also_ran_at)
        return answer

    @contextmanager
    def _within_timeout(self, planned: Planned) -> Iterator[None]:
        """Limit the wait for the store, while a write is recorded, to the write's own timeout."""
        assert isinstance(planned.tool, Tool)
        mount = self._catalog.mounts.get(planned.source)
        seconds = planned.tool.timeout or (mount.settings.timeout if mount else 0)
        with anyio.move_on_after(seconds) as scope:
            yield
        if scope.cancelled_caught:
            message = f"{planned.tool.name} did not start within {seconds:g} s."
            raise StopError(ToolError(Code.TIMEOUT, message, next=TRY_AGAIN, retryable=True))

    async def _replay_write(self, planned: Planned, write: Write) -> Answer:
        """Send a write again with its own key, which gives its outcome from before."""
        if isinstance(planned.tool, Tool) and not planned.is_write:
            message = f"{write.tool} was a write when this script ran before, and now is not."
            raise StopError(conflict(message))
        child = self._child(planned, self._script.max_risk, write.key)
        answer = await self._send(child)
        failure = answer.outcome
        had_failed = child.attempt.replayed and write.ending == "failed"
        if had_failed or not isinstance(failure, ToolError):
            return answer
        # The script must not go on as if a write that did run had failed.
        if failure.code in (Code.IDEMPOTENCY_CONFLICT, Code.RESULT_EXPIRED):
            failure = failure.but(next=THE_REST)
        raise StopError(failure)

    def _child(self, planned: Planned, ceiling: Risk, key: str | None = None) -> Request:
        self._script.attempt.has_nested = True
        return replace(planned.draft, max_risk=ceiling, idempotency_key=key)

    async def _find(self, request: Request) -> Tool:
        return await self._catalog.find(request.name, request.caller)

    async def _send(self, child: Request) -> Answer:
        try:
            return Answer(await self._flow.call(child), child.attempt.headers)
        except ToolError as error:
            return Answer(error, {})
        finally:
            await self._channel.progress(0, message=child.name)
