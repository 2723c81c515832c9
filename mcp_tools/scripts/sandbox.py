"""Running a script in a fresh instance of CPython in WebAssembly, in a thread of its own.

The instance gets no WASI implementation: only the functions that `_Machine` links. Any other, such
as one for a file or a socket, ends the script. So a script blocks only where the host lets it.
"""

import asyncio
import hashlib
import re
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NoReturn

import anyio
import anyio.to_thread
import wasmtime
from pydantic import ValidationError
from wasmtime import WasmtimeError, component

from mcp_tools.call import Request
from mcp_tools.common.exact_json import dump
from mcp_tools.common.waiting import Deadline
from mcp_tools.config.limits import Limits
from mcp_tools.errors import Code, ToolError
from mcp_tools.replies import MAX_RESULT_BYTES
from mcp_tools.scripts.calls import ScriptCalls
from mcp_tools.scripts.failures import no_system, out_of_memory, over_budget, script_error
from mcp_tools.scripts.image import Image, new_engine, unavailable
from mcp_tools.scripts.journal import Journal
from mcp_tools.scripts.values import Ending, Failure, Wait

COMPUTING_AT_ONCE = 16
"""Scripts that wait, for a call, a person or a timer, are not counted."""
MAX_PRINTED_CHARACTERS = 2**20
_IDLE_MACHINES = 4
_STACK_BYTES = 8 * 2**20
_MAX_RANDOM_BYTES = 256
"""C's `getentropy` never asks for more at once."""

_setting_stack_size = threading.Lock()

Execute = Callable[[str, str, str], list[str]]
"""The guest's `run`."""


class _Machine:
    """A thread that runs one script at a time, each in a new instance.

    An interrupt stops whatever runs on an engine, so each machine has its own.
    """

    def __init__(self, image: Path) -> None:
        self._run: _Run
        self._runs: SimpleQueue[_Run | None] = SimpleQueue()
        self._is_stopped = False
        self._engine = new_engine()
        self._component = _load(self._engine, image)
        self._linker = component.Linker(self._engine)
        self._linker.allow_shadowing = True
        self._linker.define_unknown_imports_as_traps(self._component)
        self._link()
        self._thread = threading.Thread(target=self._work, name="script", daemon=True)
        self._start_thread()

    def start(self, run: "_Run") -> None:
        self._runs.put(run)

    def stop(self) -> None:
        """End the script that it runs, if any, and then the machine."""
        self._is_stopped = True
        self._engine.increment_epoch()
        self._runs.put(None)

    def join(self) -> None:
        self._thread.join()

    def _start_thread(self) -> None:
        """Start it with a stack larger than the script's own, which Windows' default is not."""
        with _setting_stack_size:
            usual = threading.stack_size(_STACK_BYTES)
            try:
                self._thread.start()
            finally:
                threading.stack_size(usual)

    def _work(self) -> None:
        with self._linker:  # Until it is closed, wasmtime holds our functions, and so this machine.
            while self._run_next():
                del self._run

    def _run_next(self) -> bool:
        """Run the next script, or return False. The slow start of its instance is done ahead."""
        with wasmtime.Store(self._engine) as store:
            store.set_epoch_deadline(1)
            try:
                execute = self._new_instance(store)
            except WasmtimeError as error:
                execute = partial(_raise, error)
            run = self._runs.get()
            if run is None or self._is_stopped:
                return False
            self._run = run
            store.set_limits(memory_size=run.limits.script_megabytes * 2**20)
            run.to_the_end(execute)
        return True

    def _new_instance(self, store: wasmtime.Store) -> Execute:
        function = self._linker.instantiate(store, self._component).get_func(store, "run")
        assert function is not None
        function(store, "", "", "")  # An empty script pages in the memory that every script uses.
        return partial(function, store)

    def _link(self) -> None:
        wasi: dict[str, dict[str, Callable[..., Any]]] = {
            "wasi:cli/environment": {"get-environment": _nothing, "get-arguments": _nothing},
            "wasi:filesystem/preopens": {"get-directories": _nothing},
            "wasi:clocks/wall-clock": {"now": lambda _: _datetime(self._run.now())},
            "wasi:clocks/monotonic-clock": {
                "now": lambda _: int(self._run.now() * 1e9),
                "resolution": lambda _: 1_000,
            },
            "wasi:random/random": {"get-random-bytes": lambda _, size: self._run.random(size)},
        }
        with self._linker.root() as root:
            root.add_func("wait", lambda _, message: self._run.wait(message))
            root.add_func("tell", lambda _, line, printed: self._run.tell(line, printed))
            root.add_func("timer", lambda _: time.perf_counter())
            for name in self._component.type.imports(self._engine):
                if functions := wasi.get(name.partition("@")[0]):
                    with root.add_instance(name) as interface:
                        for function_name, function in functions.items():
                            interface.add_func(function_name, function)


def _load(engine: wasmtime.Engine, image: Path) -> component.Component:
    if sys.platform == "win32":  # Mapping the file fails under wine, the only Windows that we test.
        return component.Component.deserialize(engine, image.read_bytes())
    return component.Component.deserialize_file(engine, str(image))


def _raise(error: Exception, *_: str) -> NoReturn:
    raise error


def _nothing(_: object) -> list[Any]:
    return []


def _datetime(now: float) -> component.Record:
    record = component.Record()
    vars(record).update(seconds=int(now), nanoseconds=int(now % 1 * 1e9))
    return record


class _Run:
    """The script's side of one run. Its methods are called in the script's thread."""

    def __init__(
        self, script: Request, journal: Journal, limits: Limits, printed: list[str]
    ) -> None:
        self.limits = limits
        self.now = journal.now
        self.line: int | None = None
        """The last line that ran for the first time."""
        self.seconds_computed = 0.0
        self.messages: asyncio.Queue[Wait | Ending | ToolError] = asyncio.Queue()
        self.answers: SimpleQueue[list[str] | None] = SimpleQueue()
        """None ends the script."""
        self._seed = str(journal.key.seed)
        self._text = script.given["script"].encode(errors="backslashreplace").decode()
        self._arguments = dump(script.given["arguments"]) if script.is_saved_script else ""
        self._computed_before = 0.0
        self._printed = printed
        self._printed_characters = 0
        self._draws = count()
        self._stopped_by: ToolError | None = None
        self._loop = asyncio.get_running_loop()

    def to_the_end(self, execute: Execute) -> None:
        self._computed_before = time.thread_time()
        ending: Ending | ToolError
        try:
            header, value = execute(self._text, self._arguments, self._seed)
            ending = Ending.model_validate_json(header).model_copy(update={"value": value})
        except Exception as error:
            ending = self._stopped_by or self._explain(str(error))
        self._post(ending)

    def wait(self, message: str) -> list[str]:
        if len(message) > MAX_RESULT_BYTES:
            self._stop(over_budget(f"{MAX_RESULT_BYTES // 2**20} MiB of arguments", self.line))
        try:
            wait = Wait.model_validate_json(message)
        except ValidationError as error:
            cause = error.errors()[0]["msg"]
            self._stop(script_error(f"A request is malformed: {cause}", self.line))
        self.seconds_computed = time.thread_time() - self._computed_before
        self._post(wait)
        answers = self.answers.get()
        if answers is None:
            raise WasmtimeError("stopped")
        return answers

    def tell(self, line: int, printed: str) -> None:
        self.line = line or self.line
        if printed:
            self._printed.append(printed[: MAX_PRINTED_CHARACTERS - self._printed_characters])
            self._printed_characters += len(printed)
        if self._printed_characters > MAX_PRINTED_CHARACTERS:
            self._stop(over_budget(f"{MAX_PRINTED_CHARACTERS:,} printed characters", self.line))

    def random(self, size: int) -> bytes:
        """The same bytes in each run under one key."""
        draw = hashlib.shake_256(f"{self._seed}:{next(self._draws)}".encode())
        return draw.digest(min(size, _MAX_RANDOM_BYTES))

    def _stop(self, error: ToolError) -> NoReturn:
        # wasmtime would pass any other exception through a global, which threads would share.
        self._stopped_by = error
        raise WasmtimeError("stopped")

    def _post(self, message: Wait | Ending | ToolError) -> None:
        with suppress(RuntimeError):  # The event loop has closed.
            self._loop.call_soon_threadsafe(self.messages.put_nowait, message)

    def _explain(self, trap: str) -> ToolError:
        """The error for a trap, whose text holds a backtrace and then the cause."""
        if found := re.search(r"unknown import: `wasi:(\w+)", trap):
            return no_system(found[1], self.line)
        if "call stack exhausted" in trap:
            return script_error("RecursionError: calls or data are nested too deeply.", self.line)
        if re.search(r"alloc|exceeds memory limits", trap):
            return out_of_memory(self.limits.script_megabytes, self.line)
        return ToolError(
            Code.INTERNAL,
            f"The sandbox crashed: {trap.strip().splitlines()[-1].strip()}",
            next="Do that step in another way, or make the calls one by one.",
            details={"line": self.line},
        )


class Sandbox:
    """Runs scripts. Nothing passes from one to the next, since each has its own instance."""

    def __init__(self, image: Image) -> None:
        self._image = image
        self._idle: list[_Machine] = []
        self._computing = asyncio.Semaphore(COMPUTING_AT_ONCE)

    async def run(
        self,
        script: Request,
        calls: ScriptCalls,
        limits: Limits,
        deadline: Deadline,
        printed: list[str],
    ) -> Ending:
        """The ending of a script that succeeds. Raises `ToolError`."""
        machine = self._idle.pop() if self._idle else await self._new_machine()
        run = _Run(script, calls.journal, limits, printed)
        try:
            with deadline.scope() as clock:
                message = await self._compute(run, partial(machine.start, run))
                while isinstance(message, Wait):
                    answers = await calls.answer(message)
                    message = await self._compute(run, partial(run.answers.put, answers))
            if clock.cancelled_caught:
                raise over_budget(f"{deadline.seconds:g} s")
        except BaseException as error:
            if isinstance(error, ToolError):
                error.details["line"] = error.details.get("line") or run.line
            run.answers.put(None)
            await _discard(machine)
            raise
        await self._put_back(machine)
        if isinstance(message, ToolError):
            raise message
        assert isinstance(message, Ending)
        if message.failure:
            message.failure.line = message.failure.line or run.line
            raise _error_of(message.failure, calls, limits)
        return message

    async def aclose(self) -> None:
        while self._idle:
            await _discard(self._idle.pop())

    async def _new_machine(self) -> _Machine:
        file = await self._image.file()
        try:
            return await anyio.to_thread.run_sync(_Machine, file)
        except WasmtimeError:  # It is damaged, or came from a machine with another processor.
            with suppress(OSError):
                file.unlink()
        try:
            return await anyio.to_thread.run_sync(_Machine, await self._image.file())
        except WasmtimeError as error:
            raise unavailable(f"their sandbox cannot be loaded. {error}") from None

    async def _compute(self, run: _Run, resume: Callable[[], None]) -> Wait | Ending | ToolError:
        """Let the script go on until it next waits, or ends."""
        seconds = run.limits.script_seconds
        async with self._computing:
            resume()
            with anyio.move_on_after(seconds - run.seconds_computed):
                return await run.messages.get()
        raise over_budget(f"{seconds:g} s of computing", run.line)

    async def _put_back(self, machine: _Machine) -> None:
        if len(self._idle) < _IDLE_MACHINES:
            self._idle.append(machine)
        else:
            await _discard(machine)


async def _discard(machine: _Machine) -> None:
    machine.stop()
    with anyio.CancelScope(shield=True):
        await anyio.to_thread.run_sync(machine.join)


def _error_of(failure: Failure, calls: ScriptCalls, limits: Limits) -> ToolError:
    if failure.request in calls.failures:
        return calls.failures[failure.request]
    if failure.is_out_of_memory:
        return out_of_memory(limits.script_megabytes, failure.line)
    return script_error(failure.message, failure.line)
