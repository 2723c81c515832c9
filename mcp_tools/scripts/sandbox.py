"""Running a script in pydantic-monty: a process with no files, network or environment."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Protocol

import anyio
import pydantic_monty as monty

from mcp_tools.config.limits import Limits
from mcp_tools.errors import Code, ToolError, passing_failure
from mcp_tools.scripts.failures import not_awaited, over_budget, script_error
from mcp_tools.scripts.rewriting import FIRST_UNAWAITED_LINE, PRELUDE, rewrite

MAX_SANDBOXES = 16
MAX_PRINTED_CHARACTERS = 2**20
_MAX_SUSPENSIONS = 100_000
"""Each call, and each look at the clock, suspends the sandbox once or twice."""
_PRELUDE_FILE = "<python-input-0>"


@dataclass(eq=False)
class Request:
    """Something that a script waits for: a `call`, a `result` or a `sleep`."""

    function: str
    line: int | None
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    value: Any = None
    failure: ToolError | None = None


class Outside(Protocol):
    """All that a script can reach. A `ToolError` from any of these ends the script."""

    @property
    def seed(self) -> int: ...

    def now(self) -> float: ...

    def submit(self, request: Request) -> None: ...

    async def answered(self) -> list[Request]:
        """Wait until some submitted requests have their answers, which the script is then given."""


class Pool:
    """Each script gets a new process, so nothing can pass from one to the next."""

    def __init__(self) -> None:
        self._stack = AsyncExitStack()
        self._workers: monty.AsyncMonty | None = None
        self._opening = anyio.Lock()

    async def workers(self) -> monty.AsyncMonty:
        async with self._opening:
            if self._workers is None:
                self._workers = await self._stack.enter_async_context(
                    monty.AsyncMonty(max_processes=MAX_SANDBOXES, max_checkouts_per_worker=1)
                )
            return self._workers

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._stack.aclose()
            # Python aborts if it exits while one of the library's threads still holds the GIL.
            await anyio.sleep(0.05)


class Sandbox:
    """One run of one script."""

    def __init__(self, outside: Outside, limits: Limits) -> None:
        self.printed: list[str] = []
        self._outside = outside
        self._limits = limits
        self._printed_characters = 0
        self._waiting: dict[Request, int] = {}
        self._raised: dict[str, Request] = {}
        self._answer: Request
        self._stand_ins: dict[str, object] = {}
        self._flood = anyio.CancelScope()
        self._loop = asyncio.get_running_loop()

    async def run(self, pool: Pool, text: str) -> Any:
        """The value of the script's last expression. Raises `ToolError`."""
        code = rewrite(text)
        try:
            session = (await pool.workers()).checkout(
                limits={
                    "max_feed_duration_secs": self._limits.script_seconds,
                    "max_memory": self._limits.script_megabytes * 2**20,
                    "max_suspensions": _MAX_SUSPENSIONS + 4 * self._limits.script_calls,
                },
                os_policy={
                    "datetime": "call_host",
                    "sleep": "call_host",
                    "random_start": {"seed": self._outside.seed},
                },
            )
            with self._flood:
                async with session:
                    return await self._run_in(session, code)
        except (monty.MontySyntaxError, monty.MontyRuntimeError) as error:
            raise self._explain(error) from None
        except monty.MontyCrashedError as error:
            if error.timed_out:
                raise over_budget(f"{self._limits.script_seconds:g} s of computing") from None
            step = "Send it again. If the sandbox crashes again, make the calls one by one."
            if "0xc0000135" in str(error):  # Windows' code for a DLL that is missing.
                step = "Ask the user to install Microsoft's Visual C++ runtime."
            raise ToolError(Code.INTERNAL, f"The sandbox crashed: {error}", next=step) from None
        except (monty.MontyError, OSError) as error:
            raise passing_failure(f"The sandbox for scripts failed: {error}") from None
        raise over_budget(f"{MAX_PRINTED_CHARACTERS:,} printed characters")

    async def _run_in(self, session: monty.AsyncMontySession, code: str) -> Any:
        self._stand_ins = await session.feed_run(PRELUDE)
        functions = dict.fromkeys(("_call", "_result"), self._give_answer)
        step = await session.feed_start(code, print_callback=self._print, external_lookup=functions)
        while not isinstance(step, monty.MontyComplete):
            step = await self._resume(step)
        if (line := await session.feed_run(FIRST_UNAWAITED_LINE)) is not None:
            raise not_awaited(line)
        if self._waiting and not self._raised:  # A failure ends a gather with calls under way.
            message = "The script ended while a call was under way."
            raise script_error(message, next(iter(self._waiting)).line, "Await every task.")
        return step.output

    async def _resume(self, step: Any) -> Any:
        if isinstance(step, monty.AsyncNameLookupSnapshot):
            return await step.resume_auto()
        if isinstance(step, monty.AsyncFutureSnapshot):
            answers = {self._waiting.pop(done): done for done in await self._outside.answered()}
            awaited = set(step.pending_call_ids)
            return await step.resume(
                {id: self._settled(r) for id, r in answers.items() if id in awaited}
            )
        name = step.function_name
        if name in ("_call", "_result"):
            line, *args = step.args
            return await self._ask(step, Request(name[1:], line, tuple(args), step.kwargs))
        if name == "asyncio.sleep":
            return await self._ask(step, Request("sleep", None, step.args))
        if not step.is_os_function:
            return await step.resume({"exception": NameError(f"name '{name}' is not defined")})
        return await self._serve_system_call(step)

    async def _ask(self, step: Any, request: Request) -> Any:
        self._outside.submit(request)
        if step.allow_eager_await and not (self._waiting or step.is_os_function):
            # Nothing else is waited for, which saves a trip to the sandbox.
            [self._answer] = await self._outside.answered()
            return await step.resume_auto()
        self._waiting[request] = step.call_id
        return await step.resume({"future": ...})

    async def _give_answer(self, *_: object, **__: object) -> Any:
        settled = self._settled(self._answer)
        if "exception" in settled:
            raise settled["exception"]
        return settled["return_value"]

    def _settled(self, request: Request) -> Any:
        if request.failure is None:
            return {"return_value": request.value}
        self._raised[str(request.failure)] = request
        return {"exception": RuntimeError(str(request.failure))}

    async def _serve_system_call(self, step: Any) -> Any:
        name, args = step.function_name, step.args
        if name == "time.sleep":
            await anyio.sleep(args[0])
            return await step.resume({"return_value": None})
        if name == "import" and args[0] in self._stand_ins:
            return await step.resume({"return_value": self._stand_ins[args[0]]})
        if read := _CLOCKS.get(name):
            return await step.resume({"return_value": read(self._outside.now(), *args)})
        return await step.resume_not_handled()

    def _print(self, _: str, text: str) -> None:
        if self._printed_characters <= MAX_PRINTED_CHARACTERS:
            self.printed.append(text)
            self._printed_characters += len(text)
            if self._printed_characters > MAX_PRINTED_CHARACTERS:
                self._loop.call_soon_threadsafe(self._flood.cancel)

    def _explain(self, error: monty.MontySyntaxError | monty.MontyRuntimeError) -> ToolError:
        own_frames = [frame for frame in error.traceback() if frame.filename != _PRELUDE_FILE]
        line, cause = own_frames[-1].line if own_frames else None, error.display("msg")
        if (request := self._raised.get(cause)) and request.failure:
            details = request.failure.details | {"line": request.line or line}
            return request.failure.but(details=details)
        if cause.startswith("feed time limit"):
            return over_budget(f"{self._limits.script_seconds:g} s of computing", line)
        if cause.startswith("memory limit"):
            return over_budget(f"{self._limits.script_megabytes} MB of memory", line)
        if "suspension" in cause:
            return over_budget(f"{_MAX_SUSPENSIONS:,} looks at the clock or pauses", line)
        return script_error(error.display("type-msg"), line)


def _datetime(now: float, zone: Any) -> datetime:
    """A script's local time is UTC."""
    moment = datetime.fromtimestamp(now, zone or UTC)
    return moment if zone else moment.replace(tzinfo=None)


_CLOCKS: dict[str, Callable[..., object]] = {
    "time.time": lambda now, *_: now,
    "datetime.now": _datetime,
    "date.today": lambda now: datetime.fromtimestamp(now, UTC).date(),
}
