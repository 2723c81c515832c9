"""A script's calls: each is a call like any other, unless an earlier run has already made it."""

from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import anyio
from anyio.abc import TaskGroup
from mcp.types import CallToolResult

from mcp_tools.call import Call, Channel
from mcp_tools.catalog import Catalog
from mcp_tools.common.exact_json import compact
from mcp_tools.common.text import digest, shorten
from mcp_tools.errors import Code, Executed, StoreError, ToolError, passing_failure
from mcp_tools.replies import split_note, text_of
from mcp_tools.results.pending import Pending
from mcp_tools.scripts.failures import over_budget, script_error
from mcp_tools.scripts.journal import Answer, Journal, Write
from mcp_tools.scripts.values import as_arguments, images_in
from mcp_tools.secrets import hide_named_secrets
from mcp_tools.sources.nesting import Run
from mcp_tools.tool import Risk, Tool

if TYPE_CHECKING:
    from mcp_tools.calls.idempotency import Ending
    from mcp_tools.scripts.sandbox import Request

AT_ONCE = 32
"""The rest wait here, where they use none of their timeout and can be dropped after a failure."""

_ENDINGS: "dict[Executed, Ending | None]" = {"no": None, "yes": "failed", "unknown": "unknown"}
_UNSEEN_IMAGE = "It also gave an image, which full=True shows."
_USAGE = 'Write await call("pack__tool", {"name": value}), or await result("r_…").'


class _StopError(Exception):
    """Ends the script, whatever it catches."""

    def __init__(self, error: ToolError) -> None:
        self.error = error


@dataclass(eq=False)
class _Planned:
    request: "Request"
    name: str = ""
    arguments: Any = None
    is_full: bool = False
    id: str = ""
    fresh_read: Answer | None = None


class ScriptCalls:
    """The sandbox's `Outside`."""

    def __init__(
        self,
        script: Call,
        journal: Journal,
        channel: Channel,
        catalog: Catalog,
        pending: Pending,
        run: Run,
    ) -> None:
        self.made = 0
        self.replayed = 0
        self.failures: Counter[str] = Counter()
        self.last_values: dict[str, Any] = {}
        """By tool, the latest last."""
        self.unread_notes: dict[str, str] = {}
        self.queued: deque[_Planned] = deque()
        self.tasks: TaskGroup
        self._script = script
        self._journal = journal
        self._channel = channel
        self._catalog = catalog
        self._pending = pending
        self._run = run
        self._occurrences: Counter[str] = Counter()
        self._running = 0
        self._done: list[_Planned] = []
        self._blocked: list[_Planned] = []
        self._stop: ToolError | None = None
        self._changed = anyio.Event()
        self._has_ended = anyio.Event()

    @property
    def seed(self) -> int:
        return self._journal.seed

    def now(self) -> float:
        return self._journal.now()

    def submit(self, request: "Request") -> None:
        """It starts when the script waits, so the calls of one `gather` are all known by then."""
        planned = _Planned(request)
        if request.function == "call":
            with _as_script_error(request):
                planned = _plan(request, *request.args, **request.kwargs)
            same = digest(planned.name, planned.arguments)
            self._occurrences[same] += 1
            planned.id = f"{same[:32]}.{self._occurrences[same]}"
            if earlier := self._journal.writes.get(planned.id):
                earlier.is_repeated = True
        self.queued.append(planned)

    async def answered(self) -> "list[Request]":
        self.queued.extendleft(reversed(self._blocked))
        self._blocked.clear()
        while not (self._done or self._stop):
            while self.queued and self._running < AT_ONCE:
                self._running += 1
                self.tasks.start_soon(self._answer, self.queued.popleft())
            if not self._running:
                raise self._conflict(self._blocked[0])
            self._changed = anyio.Event()
            await self._changed.wait()
        if self._stop:
            raise self._stop
        done, self._done = self._done, []
        for planned in done:
            # Only now can a write come to rest on it.
            if planned.fresh_read and self._script.max_risk is not Risk.READ:
                self._journal.note_read(planned.id, planned.fresh_read)
        return [planned.request for planned in done]

    def stop_waiting(self) -> None:
        """The script has ended. Its calls are left to settle, but its pauses need not."""
        self._has_ended.set()

    async def _answer(self, planned: _Planned) -> None:
        request = planned.request
        try:
            request.value = await self._value(planned)
        except _StopError as stop:
            self._stop = self._stop or stop.error.but(
                details=stop.error.details | {"line": request.line}
            )
        except (ToolError, StoreError) as error:
            failure = error if isinstance(error, ToolError) else passing_failure(str(error))
            self.failures[failure.code] += 1
            tool = {"tool": planned.name} if planned.name else {}
            request.failure = failure.but(details=failure.details | tool)
        finally:
            self._running -= 1
            self._changed.set()
        if planned not in self._blocked:
            self._done.append(planned)

    async def _value(self, planned: _Planned) -> Any:
        request, caller = planned.request, self._script.caller
        if request.function == "sleep":
            with anyio.move_on_after(request.args[0]):
                await self._has_ended.wait()
            return None
        if request.function == "result":
            handle = next(iter([*request.args, *request.kwargs.values()]), "")
            self.last_values["result()"] = value = await self._pending.value(str(handle), caller)
            return value
        if not self._catalog.config.allows_scripts(caller):
            raise _StopError(scripts_are_off())
        try:
            tool = await self._catalog.find(planned.name, caller)
        except ToolError as error:
            raise (
                _StopError(error) if planned.id in self._journal.earlier_reads else error
            ) from None
        if (answer := await self._call(planned, tool)) is None:
            return None
        if isinstance(answer.outcome, ToolError):
            raise answer.outcome
        return await self._shown(planned, tool, answer.outcome, answer.headers)

    async def _call(self, planned: _Planned, tool: Tool) -> Answer | None:
        """None for a new write that must wait until the earlier ones have been replayed."""
        journal = self._journal
        if earlier := journal.earlier_reads.pop(planned.id, None):
            self.replayed += 1
            return earlier
        known = journal.writes.get(planned.id)
        if known and known.ending:
            return await self._replay(planned, tool, known)
        if tool.risk is not Risk.READ and not known and journal.not_repeated(tool.name):
            self._blocked.append(planned)
            return None
        if self.made >= (limit := self._script.snapshot.config.limits.script_calls):
            raise _StopError(over_budget(f"{limit:,} calls"))
        self.made += 1
        if tool.risk is not Risk.READ and not tool.risk.exceeds(self._script.max_risk):
            return await self._write(planned)
        # With this ceiling, a read that has just become a write is refused and not sent unrecorded.
        ceiling = Risk.READ if tool.risk is Risk.READ else self._script.max_risk
        planned.fresh_read = await self._send(self._child(planned, ceiling))
        return planned.fresh_read

    async def _write(self, planned: _Planned) -> Answer:
        shown = shorten(compact(hide_named_secrets(planned.arguments)), 150)
        write = Write(planned.name, shown, is_repeated=True)
        key = await self._journal.before_write(planned.id, write)
        child = self._child(planned, self._script.max_risk, key)
        try:
            answer = await self._send(child)
        finally:
            write.ending = "unknown" if child.sent else None
            self._script.sent |= child.sent
        if child.sent:
            outcome = answer.outcome
            write.ending = (
                _ENDINGS[outcome.executed] if isinstance(outcome, ToolError) else "succeeded"
            )
        return answer

    async def _replay(self, planned: _Planned, tool: Tool, write: Write) -> Answer:
        if write.ending == "unknown":
            message = f"An earlier call of {tool.name} in this script did not finish."
            raise _StopError(ToolError(Code.OUTCOME_UNKNOWN, message, details={"tool": tool.name}))
        if tool.risk is Risk.READ:
            message = f"{tool.name} was a write when this script ran before, and now is not."
            raise _StopError(ToolError(Code.IDEMPOTENCY_CONFLICT, message))
        key = await self._journal.before_write(planned.id, write)
        answer = await self._send(child := self._child(planned, self._script.max_risk, key))
        if isinstance(answer.outcome, ToolError) and not (
            child.replayed and write.ending == "failed"
        ):
            # The script must not go on as if a write that did run had failed.
            raise _StopError(answer.outcome)
        self.replayed += 1
        return answer

    def _child(self, planned: _Planned, ceiling: Risk, key: str | None = None) -> Call:
        script = self._script
        script.has_nested = True
        return Call(
            planned.name,
            planned.arguments,
            script.caller,
            ceiling,
            key,
            self._channel,
            parent=script,
        )

    async def _send(self, child: Call) -> Answer:
        try:
            return Answer(await self._run(child), child.headers)
        except ToolError as error:
            return Answer(error, {})
        finally:
            await self._channel.progress(0, message=child.name)

    async def _shown(
        self, planned: _Planned, tool: Tool, result: CallToolResult, headers: dict[str, str]
    ) -> Any:
        data, note = split_note(result)
        text, images = text_of(data), images_in(data)
        value: Any
        if images and len(images) == len(data.content):
            value = images[0] if len(images) == 1 else images
        elif tool.output_schema == {"type": "string"}:
            value = text
        else:
            value = await self._pending.value(data, self._script.caller)
        self.last_values.pop(tool.name, None)
        self.last_values[tool.name] = value
        self.unread_notes.pop(tool.name, None)
        if planned.is_full:
            notes = [note] if note else []
            return {
                "value": value,
                "text": text,
                "notes": notes,
                "headers": headers,
                "images": images,
            }
        if unread := " ".join(filter(None, [note, _UNSEEN_IMAGE if images and text else ""])):
            self.unread_notes[tool.name] = unread
        return value

    def _conflict(self, planned: _Planned) -> ToolError:
        skipped = self._journal.not_repeated(planned.name)
        return ToolError(
            Code.IDEMPOTENCY_CONFLICT,
            f"This is a new call of {planned.name}, but the script has not repeated {len(skipped)} "
            "earlier ones, so it may be doing their work again.",
            next="Keep the calls in details.not_repeated exactly as they were; they will not run "
            "again. Or check what they did, and send a script for the rest, without a key.",
            details={
                "line": planned.request.line,
                "not_repeated": [write.shown() for write in skipped[:10]],
            },
        )


def scripts_are_off() -> ToolError:
    step = "Make the calls one by one, with name and arguments."
    return ToolError(Code.PERMISSION_DENIED, "Scripts are turned off for you.", next=step)


def _plan(request: "Request", name: str, arguments: Any = None, *, full: bool = False) -> _Planned:
    if not isinstance(name, str):
        raise TypeError("the tool's name must be a string")
    return _Planned(request, name, as_arguments({} if arguments is None else arguments), bool(full))


@contextmanager
def _as_script_error(request: "Request") -> Iterator[None]:
    try:
        yield
    except TypeError as error:
        cause = str(error).removeprefix("_plan() ")
        raise script_error(f"call(): {cause}.", request.line, _USAGE) from None
    except ValueError as error:
        raise script_error(f"An argument {error}.", request.line) from None
