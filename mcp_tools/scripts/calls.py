"""What a script waits for: its requests are queued, run side by side, and answered with values."""

from collections import Counter, deque
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import anyio
import anyio.to_thread
from anyio.abc import TaskGroup
from mcp.types import CallToolResult

from mcp_tools.errors import StoreError, ToolError, passing_failure
from mcp_tools.replies import split_note, text_of
from mcp_tools.results.blocks import fits
from mcp_tools.results.pending import Pending
from mcp_tools.results.value import value_of
from mcp_tools.scripts.failures import script_error
from mcp_tools.scripts.inputs import Answer
from mcp_tools.scripts.sending import Planned, Sender, StopError, TooEarlyError
from mcp_tools.scripts.values import as_arguments, images_in
from mcp_tools.tool import Caller, Json, Tool

if TYPE_CHECKING:
    from mcp_tools.scripts.sandbox import Request

AT_ONCE = 32
"""The rest wait here, where they use none of their timeout and can be dropped after a failure."""

_QUICK_BYTES = 20_000
_UNSEEN_IMAGE = "It also gave an image, which full=True shows."
_USAGE = 'Write await call("pack__tool", {"name": value}), or await result("r_…").'


@dataclass(eq=False)
class _Job:
    request: "Request"
    call: Planned | None = None
    """None for a `result` or a `sleep`."""
    is_full: bool = False
    answer: Answer | None = None


class ScriptCalls:
    """The sandbox's `Outside`."""

    def __init__(self, sender: Sender, pending: Pending, caller: Caller) -> None:
        self.sender = sender
        self.failures: Counter[str] = Counter()
        self.last_values: dict[str, Any] = {}
        """By tool, the latest last."""
        self.unread_notes: dict[str, str] = {}
        self.queued: deque[_Job] = deque()
        self.tasks: TaskGroup
        self._pending = pending
        self._caller = caller
        self._running = 0
        self._done: list[_Job] = []
        self._too_early: list[_Job] = []
        self._stop: ToolError | None = None
        self._changed = anyio.Event()
        self._has_ended = anyio.Event()

    @property
    def seed(self) -> int:
        return self.sender.journal.key.seed

    def now(self) -> float:
        return self.sender.journal.now()

    def submit(self, request: "Request") -> None:
        """It starts when the script waits, so the calls of one `gather` are all known by then."""
        if request.function == "call":
            name, arguments, is_full = _parameters(request)
            self.queued.append(_Job(request, self.sender.plan(name, arguments), is_full))
        else:
            self.queued.append(_Job(request))

    async def answered(self) -> "list[Request]":
        self.queued.extendleft(reversed(self._too_early))
        self._too_early.clear()
        while not (self._done or self._stop):
            while self.queued and self._running < AT_ONCE:
                self._running += 1
                self.tasks.start_soon(self._work_on, self.queued.popleft())
            if not self._running:
                raise self._conflict(self._too_early[0])
            self._changed = anyio.Event()
            await self._changed.wait()
        if self._stop:
            raise self._stop
        done, self._done = self._done, []
        for job in done:
            if job.call and job.answer:
                self.sender.note_given(job.call, job.answer)
        return [job.request for job in done]

    def stop_waiting(self) -> None:
        """The script has ended. Its calls are left to settle, but its pauses need not."""
        self._has_ended.set()

    async def _work_on(self, job: _Job) -> None:
        try:
            job.request.value = await self._value(job)
        except TooEarlyError:
            self._too_early.append(job)
        except StopError as stop:
            self._stop = self._stop or _with_details(stop.error, line=job.request.line)
        except ToolError as error:
            self._fail(job, error)
        except StoreError as error:
            self._fail(job, passing_failure(str(error)))
        else:
            self._done.append(job)
        finally:
            self._running -= 1
            self._changed.set()

    def _fail(self, job: _Job, error: ToolError) -> None:
        self.failures[error.code] += 1
        job.answer = Answer(error, {})
        if job.call:
            error = _with_details(error, tool=job.call.name, arguments=job.call.arguments_in_short)
        job.request.failure = error
        self._done.append(job)

    async def _value(self, job: _Job) -> Any:
        request = job.request
        if job.call:
            tool, job.answer = await self.sender.answer(job.call)
            outcome, headers = job.answer
            if isinstance(outcome, ToolError):
                raise outcome
            parts = await self._parts(tool, outcome, headers)
            self._remember(tool, parts, job.is_full)
            return parts if job.is_full else parts["value"]
        if request.function == "result":
            handle = str(next(iter([*request.args, *request.kwargs.values()]), ""))
            self.last_values["result()"] = value = await self._pending.value(handle, self._caller)
            return value
        with anyio.move_on_after(request.args[0]):
            await self._has_ended.wait()
        return None

    async def _parts(self, tool: Tool, result: CallToolResult, headers: dict[str, str]) -> Json:
        """What `full=True` gives."""
        data, note = split_note(result)
        text, images = text_of(data), images_in(data)
        if fits(data, _QUICK_BYTES):  # A thread would cost more than the work.
            value = value_of(data, tool)
        else:
            value = await anyio.to_thread.run_sync(value_of, data, tool)
        notes = [note] if note else []
        return {"value": value, "text": text, "notes": notes, "headers": headers, "images": images}

    def _remember(self, tool: Tool, parts: Json, is_full: bool) -> None:
        """Keep what the script's report may have to show of a tool's latest result."""
        self.last_values.pop(tool.name, None)
        self.last_values[tool.name] = parts["value"]
        self.unread_notes.pop(tool.name, None)
        unread = parts["notes"] + ([_UNSEEN_IMAGE] if parts["images"] and parts["text"] else [])
        if unread and not is_full:
            self.unread_notes[tool.name] = " ".join(unread)

    def _conflict(self, job: _Job) -> ToolError:
        assert job.call is not None
        return _with_details(self.sender.conflict(job.call), line=job.request.line)


def _with_details(error: ToolError, **details: object) -> ToolError:
    return error.but(details=error.details | details)


def _parameters(request: "Request") -> tuple[str, Any, bool]:
    """A `call`'s name, arguments and `full`. A misuse is the script's fault."""

    def call(name: str, arguments: Any = None, *, full: bool = False) -> tuple[str, Any, bool]:
        if not isinstance(name, str):
            raise TypeError("the tool's name must be a string")
        return name, as_arguments({} if arguments is None else arguments), bool(full)

    try:
        return call(*request.args, **request.kwargs)
    except TypeError as error:
        cause = str(error).removeprefix(f"{call.__qualname__}() ")
        raise script_error(f"call(): {cause}.", request.line, _USAGE) from None
    except ValueError as error:
        raise script_error(f"An argument {error}.", request.line) from None
