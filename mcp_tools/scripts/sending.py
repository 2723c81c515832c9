"""One call of a script: it is a call like any other, unless an earlier run has already made it."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from mcp_tools.call import Call, Channel
from mcp_tools.calls.idempotency import Ending
from mcp_tools.catalog import Catalog
from mcp_tools.common.exact_json import compact
from mcp_tools.common.text import digest, shorten
from mcp_tools.errors import Code, Executed, ToolError
from mcp_tools.scripts.failures import over_budget
from mcp_tools.scripts.inputs import Answer
from mcp_tools.scripts.journal import Journal, Write
from mcp_tools.secrets import hide_named_secrets
from mcp_tools.sources.nesting import Run
from mcp_tools.tool import Risk, Tool

_ENDINGS: dict[Executed, Ending | None] = {"no": None, "yes": "failed", "unknown": "unknown"}


class StopError(Exception):
    """Ends the script, whatever it catches."""

    def __init__(self, error: ToolError) -> None:
        self.error = error


class TooEarlyError(Exception):
    """A new write must wait until the script has come to its tool's earlier ones."""


@dataclass(eq=False)
class Planned:
    id: str
    name: str
    arguments: Any
    inputs_seen: int
    """How many inputs the script had been given when it asked for this call."""
    is_replayed: bool = False

    @property
    def arguments_in_short(self) -> str:
        return shorten(compact(hide_named_secrets(self.arguments)), 150)


class Sender:
    def __init__(
        self, script: Call, journal: Journal, channel: Channel, catalog: Catalog, run: Run
    ) -> None:
        self.made = 0
        self.replayed = 0
        self.journal = journal
        self._script = script
        self._channel = channel
        self._catalog = catalog
        self._run = run
        self._occurrences: Counter[str] = Counter()

    def plan(self, name: str, arguments: Any) -> Planned:
        same = digest(name, arguments)
        self._occurrences[same] += 1
        id = f"{same[:32]}.{self._occurrences[same]}"
        if earlier := self.journal.writes.get(id):
            earlier.is_repeated = True
        return Planned(id, name, arguments, self.journal.inputs.count)

    async def answer(self, planned: Planned) -> tuple[Tool, Answer]:
        """Raises `ToolError` only for a call that no run has sent."""
        if not self._catalog.config.allows_scripts(self._script.caller):
            raise StopError(scripts_are_off())
        write = self.journal.sent_as(planned.id)
        earlier = None if write else self.journal.earlier_answers.pop(planned.id, None)
        if write or earlier:
            planned.is_replayed = True
            self.replayed += 1
        if earlier and isinstance(earlier.outcome, ToolError):
            raise earlier.outcome
        tool = await self._find(planned)
        if write:
            return tool, await self._replay(planned, tool, write)
        return tool, earlier or await self._make(planned, tool)

    def note_given(self, planned: Planned, answer: Answer) -> None:
        """The script now has this answer, so a write may come to rest on it.

        That goes for a write that was refused too: the script may then try it again, or do
        something else in its place, and a rerun must not do both.
        """
        is_recorded = planned.is_replayed or self.journal.sent_as(planned.id)
        if self._script.max_risk is not Risk.READ and not is_recorded:
            self.journal.inputs.add_answer(planned.id, answer)

    def conflict(self, planned: Planned) -> ToolError:
        """Why a write that is too early, with nothing left to wait for, ends the script."""
        skipped = self.journal.not_repeated(planned.name)
        return ToolError(
            Code.IDEMPOTENCY_CONFLICT,
            f"This is a new call of {planned.name}, but the script has not repeated {len(skipped)} "
            "earlier ones, so it may be doing their work again.",
            next="Keep the calls in details.not_repeated exactly as they were; they will not run "
            "again. Or check what they did, and send a script for the rest, without a key.",
            details={"not_repeated": [write.shown() for write in skipped[:10]]},
        )

    async def _find(self, planned: Planned) -> Tool:
        try:
            return await self._catalog.find(planned.name, self._script.caller)
        except ToolError as error:
            if planned.is_replayed:  # The script must not go on as if that call had failed.
                raise StopError(error) from None
            raise

    async def _make(self, planned: Planned, tool: Tool) -> Answer:
        if tool.risk is not Risk.READ and self.journal.not_repeated(tool.name):
            raise TooEarlyError
        if self.made >= (limit := self._script.snapshot.config.limits.script_calls):
            raise StopError(over_budget(f"{limit:,} calls"))
        self.made += 1
        if tool.risk is Risk.READ:
            # This ceiling refuses a read that has just become a write, and so has no step.
            return await self._send(self._child(planned, Risk.READ))
        if tool.risk.exceeds(self._script.max_risk):
            # It is sent only to be refused and logged, so it needs no step.
            return await self._send(self._child(planned, self._script.max_risk))
        return await self._write(planned)

    async def _write(self, planned: Planned) -> Answer:
        shown = planned.arguments_in_short
        write = Write(planned.name, shown, is_repeated=True)
        await self.journal.before_write(planned.id, write, planned.inputs_seen)
        child = self._keyed_child(planned)
        try:
            answer = await self._send(child)
        finally:
            write.ending = "unknown" if child.sent else None
            self._script.sent |= child.sent
        if not isinstance(answer.outcome, ToolError):
            write.ending = "succeeded"
        elif child.sent or child.replayed:
            write.ending = _ENDINGS[answer.outcome.executed]
        return answer

    async def _replay(self, planned: Planned, tool: Tool, write: Write) -> Answer:
        """The write is sent with its own key again, which gives its outcome from before."""
        if write.ending == "unknown":
            message = f"An earlier call of {tool.name} in this script did not finish."
            raise StopError(ToolError(Code.OUTCOME_UNKNOWN, message, details={"tool": tool.name}))
        if tool.risk is Risk.READ:
            message = f"{tool.name} was a write when this script ran before, and now is not."
            raise StopError(ToolError(Code.IDEMPOTENCY_CONFLICT, message))
        answer = await self._send(child := self._keyed_child(planned))
        failed_before = child.replayed and write.ending == "failed"
        if isinstance(answer.outcome, ToolError) and not failed_before:
            # The script must not go on as if a write that did run had failed.
            raise StopError(answer.outcome)
        return answer

    def _keyed_child(self, planned: Planned) -> Call:
        return self._child(planned, self._script.max_risk, self.journal.key.part(planned.id))

    def _child(self, planned: Planned, ceiling: Risk, key: str | None = None) -> Call:
        script, channel = self._script, self._channel
        script.has_nested = True
        return Call(
            planned.name, planned.arguments, script.caller, ceiling, key, channel, parent=script
        )

    async def _send(self, child: Call) -> Answer:
        try:
            return Answer(await self._run(child), child.headers)
        except ToolError as error:
            return Answer(error, {})
        finally:
            await self._channel.progress(0, message=child.name)


def scripts_are_off() -> ToolError:
    step = "Make the calls one by one, with name and arguments."
    return ToolError(Code.PERMISSION_DENIED, "Scripts are turned off for you.", next=step)
