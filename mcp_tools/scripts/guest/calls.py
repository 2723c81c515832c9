"""`call` and `result`, and the event loop that trades a script's requests for the answers."""

import asyncio
import base64
import gc
import inspect
import io
import json
from collections import deque
from collections.abc import Awaitable, Coroutine
from itertools import count
from typing import Any

import wit_world as host

from mcp_tools.common.exact_json import loads
from mcp_tools.scripts.guest.values import sendable, to_json

FILE = "<script>"
_SPINS = 1_000
"""A script that polls with `sleep(0)` is never idle, so it gets answers after this many turns."""


class ToolError(RuntimeError):
    """A call failed. Its text is the error's `code`, and then its `message`."""

    def __init__(self, request: int, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code
        self.message = message
        self.request = request


class MistakeError(BaseException):
    """Something that CPython would only warn of, and that would leave work silently undone."""

    def __init__(self, message: str, line: int | None) -> None:
        super().__init__(message)
        self.line = line


class Output(io.TextIOBase):
    """What the script prints. It goes to the host in batches, since each trip takes time."""

    encoding = "utf-8"

    def __init__(self) -> None:
        self._unsent = io.StringIO(newline="")

    def write(self, text: str) -> int:
        self._unsent.write(text)
        if self._unsent.tell() > 8_000:
            self.flush()
        return len(text)

    def flush(self, line: int = 0) -> None:
        text = self._unsent.getvalue()
        if text or line:
            self._unsent = io.StringIO(newline="")
            host.tell(line, sendable(text))


class Requests:
    """The requests that have no answer yet."""

    def __init__(self) -> None:
        self.mistake: BaseException | None = None
        """Once there is one, nothing more is sent, whatever the script catches."""
        self.has_failure = False
        self.unfinished_tasks = 0
        self.open: dict[int, asyncio.Future[Any]] = {}
        self._ids = count()
        self._unsent: dict[int, dict[str, Any]] = {}
        self._cancelled: list[int] = []
        self._answers: deque[str] = deque()

    async def ask(self, request: dict[str, Any]) -> Any:
        id = next(self._ids)
        self._unsent[id] = request | {"id": id}
        self.open[id] = asyncio.get_running_loop().create_future()
        try:
            return await self.open[id]
        except asyncio.CancelledError:
            if not self._unsent.pop(id, None):
                self._cancelled.append(id)
            raise
        finally:
            del self.open[id]

    def give_one(self, seconds: float | None, *, is_sleep: bool) -> None:
        """Wait up to `seconds` for an answer, and hand it to the task that asked.

        One at a time, so that what the script does depends only on the order of the answers.
        """
        if not self._answers:
            self.wait(seconds, is_sleep=is_sleep)
        if self._answers:
            header = json.loads(self._answers.popleft())
            text, future = self._answers.popleft(), self.open.get(header["id"])
            if future and not future.done():
                self._settle(future, header, text)

    def wait(self, seconds: float | None, *, is_sleep: bool) -> None:
        if self.mistake:
            raise self.mistake
        output.flush()
        message = {
            "requests": list(self._unsent.values()),
            "cancelled": self._cancelled,
            "seconds": seconds,
            "is_sleep": is_sleep,
        }
        self._unsent, self._cancelled = {}, []
        self._answers += host.wait(to_json(message))

    def _settle(self, future: asyncio.Future[Any], header: dict[str, Any], text: str) -> None:
        if "error" in header:
            self.has_failure = True
            future.set_exception(ToolError(header["id"], **header["error"]))
            return
        value = base64.b64decode(text) if header.get("is_bytes") else loads(text)
        future.set_result({"value": value} | header["full"] if "full" in header else value)


output = Output()
requests = Requests()


def call(
    name: str, arguments: Any = None, *, full: bool = False, idempotency_key: str | None = None
) -> Coroutine[Any, Any, Any]:
    """Run a tool. The arguments are copied at once, so a dict may be changed for the next call."""
    if not isinstance(name, str) or not isinstance(idempotency_key, str | None):
        raise TypeError("call() takes the tool's name, and any key, as a string")
    try:
        text = to_json({} if arguments is None else arguments)
    except (TypeError, ValueError) as error:
        raise type(error)(f"An argument cannot be sent: {error}") from None
    require_awaited(text)
    fields = {"name": name, "arguments": text, "is_full": bool(full), "key": idempotency_key}
    return requests.ask(fields | {"line": current_line()})


def result(handle: str) -> Coroutine[Any, Any, Any]:
    """Read a stored result whole."""
    return requests.ask({"name": str(handle), "is_handle": True, "line": current_line()})


def sleep(seconds: float) -> None:
    """`time.sleep`. The host does the waiting, so that it can end it."""
    if seconds < 0:
        raise ValueError("sleep length must be non-negative")
    end = host.timer() + seconds
    while (left := end - host.timer()) > 0:
        requests.wait(left, is_sleep=True)


def current_line() -> int | None:
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename != FILE:
        frame = frame.f_back
    return frame and frame.f_lineno


def require_awaited(text: str) -> None:
    """Refuse text into which a coroutine was formatted, in place of its value."""
    if "<coroutine object " in text:
        for found in gc.get_objects():
            if inspect.iscoroutine(found) and repr(found) in text:
                note_not_awaited(found)


def note_not_awaited(coroutine: Any) -> None:
    message = "A call was never awaited, so it did not run."
    requests.mistake = requests.mistake or MistakeError(message, _line_of(coroutine))


def _line_of(coroutine: Any) -> int | None:
    """Where the script made it."""
    origin = getattr(coroutine, "cr_origin", None) or ()
    return next((line for file, line, _ in origin if file == FILE), None)


class Loop(asyncio.BaseEventLoop):
    """An event loop that waits for the host's answers, where another would wait for sockets."""

    _ready: deque[asyncio.Handle]
    _scheduled: list[asyncio.TimerHandle]

    def __init__(self) -> None:
        super().__init__()
        self._selector = self
        self._spins = 0
        self._has_no_timer_to_check = False

    def time(self) -> float:
        if self._has_no_timer_to_check:  # Each turn asks, and a trip to the host takes time.
            self._has_no_timer_to_check = False
            return 0
        seconds: float = host.timer()
        return seconds

    def select(self, timeout: float | None) -> list[Any]:
        if timeout == 0:
            self._spins += 1
            if self._spins < _SPINS or not requests.open:
                return []
            timeout = 0.001
        self._spins = 0
        requests.give_one(timeout, is_sleep=self._next_timer_ends_a_sleep())
        return []

    def run_to_end(self, work: Awaitable[Any]) -> Any:
        """Like `asyncio.run`, which cancels what is left behind. Here that is a mistake too."""
        try:
            value = self.run_until_complete(work)
            self.require_finished()
            return value
        finally:
            left = asyncio.all_tasks(self)
            for task in left:
                task.cancel()
            if left and not requests.mistake:
                self.run_until_complete(asyncio.gather(*left, return_exceptions=True))

    def require_finished(self) -> None:
        """Note each task that still has work. Idle ones, such as a queue's workers, may stay."""
        for task in asyncio.all_tasks(self):
            # The loop itself makes a task, which is no coroutine, to close an async generator.
            is_wanted = inspect.iscoroutine(task.get_coro()) and not task.cancelling()
            if not (is_wanted and self._has_work(task)):
                continue
            if requests.has_failure and task._callbacks:  # A failure ends a gather, not its tasks.
                requests.unfinished_tasks += 1
            else:
                message = "The script ended with a task under way, never awaited or cancelled."
                requests.mistake = MistakeError(message, _line_of(task.get_coro()))

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """A bug in a task that nobody awaited is the script's failure."""
        error = context.get("exception")
        if error and not isinstance(error, ToolError):  # The host reports those.
            requests.mistake = requests.mistake or error

    def _has_work(self, task: Any) -> bool:
        """Whether it can run now, or waits for a call or a timer."""
        awaited = task._fut_waiter
        if awaited is None or awaited.done() or awaited in requests.open.values():
            return True
        return any(awaited in (timer._args or ()) for timer in self._scheduled)

    def _next_timer_ends_a_sleep(self) -> bool:
        """False for a timeout, which a rerun must not set off by holding back a call."""
        end_of_sleep = asyncio.futures._set_result_unless_cancelled  # type: ignore[attr-defined]
        return any(timer._callback is end_of_sleep for timer in self._scheduled[:1])  # type: ignore[attr-defined]

    def _process_events(self, events: list[Any]) -> None:
        self._has_no_timer_to_check = not self._scheduled

    def _write_to_self(self) -> None:
        pass


def run(main: Awaitable[Any], *, debug: bool | None = None) -> Any:
    """`asyncio.run`, which here also works in a script that awaits at its top level."""
    outer = asyncio._get_running_loop()
    if outer is None:
        return Loop().run_to_end(main)
    task: Any = asyncio.current_task()
    asyncio._leave_task(outer, task)
    asyncio._set_running_loop(None)
    try:
        return run(main)
    finally:
        asyncio._set_running_loop(outer)
        asyncio._enter_task(outer, task)
