"""Work that outlasts a client's patience goes on, and `read_result` waits for it.

That is a call, with the fitting of its result, or a query of a large result.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import anyio
import anyio.lowlevel
from mcp.types import CallToolResult

from mcp_tools.call import Channel
from mcp_tools.common.tasks import Activity, Supervisor
from mcp_tools.common.waiting import Deadline
from mcp_tools.errors import Code, StoreError, ToolError
from mcp_tools.replies import dump_result, failure, load_result, reply
from mcp_tools.results.blocks import replace_text
from mcp_tools.results.service import Fitted, Results
from mcp_tools.results.storage import Blobs, new_handle, result_expired
from mcp_tools.results.views import Query
from mcp_tools.state.claim import SETTLING_SECONDS, Claim, Claims, renewing, until_stored
from mcp_tools.tool import Caller, Json

_TTL = 24 * 3600
_STORING_SECONDS = 60
"""How long a result is held in memory for a store that is away."""
_LEAST_READING_SECONDS = 1.0
"""A read that had to wait for its call still has time to turn a page."""

WHOLE = Query()

Work = Callable[[], Awaitable[CallToolResult]]


class _Job:
    """Work in a task of its own, so that it can outlast its request. Its owner must `stop` it."""

    def __init__(
        self, handle: str, work: Callable[[], Awaitable[Fitted]], reading: Json | None = None
    ) -> None:
        self.handle = handle
        self.reading = reading
        """The arguments of `read_result`, if that is the work."""
        self._outcome: Fitted | Exception | None = None
        self._wake_up = asyncio.Event()
        self._scope = anyio.CancelScope()
        self._task = asyncio.create_task(self._run(work))

    async def ends_within(self, seconds: float) -> bool:
        if self._outcome is None:
            self._wake_up.clear()
            timer = asyncio.get_running_loop().call_later(seconds, self._wake_up.set)
            try:
                await self._wake_up.wait()
            finally:
                timer.cancel()
        return self._outcome is not None

    async def ended(self) -> None:
        await asyncio.wait([self._task])

    async def stop(self) -> None:
        self._scope.cancel()
        with anyio.CancelScope(shield=True):
            await self.ended()

    def outcome(self) -> Fitted:
        assert self._outcome is not None
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome

    async def _run(self, work: Callable[[], Awaitable[Fitted]]) -> None:
        try:
            with self._scope:
                self._outcome = await work()
        except Exception as error:
            self._outcome = error
        finally:
            self._outcome = self._outcome or interrupted()
            self._wake_up.set()


class Pending:
    def __init__(
        self, results: Results, blobs: Blobs, claims: Claims, tasks: Supervisor, activity: Activity
    ) -> None:
        self._results = results
        self._blobs = blobs
        self._claims = claims
        self._tasks = tasks
        self._activity = activity
        self.patience = 45.0
        """Seconds after which work is answered with a handle."""

    async def run(
        self, work: Work, caller: Caller, query: Query = WHOLE, channel: Channel | None = None
    ) -> CallToolResult:
        """The fitted result of `work`, which must not raise, or a handle if it takes too long."""
        await anyio.lowlevel.checkpoint_if_cancelled()  # Its job would be cancelled only later.
        handle = new_handle()

        async def fitted() -> Fitted:
            return await self._results.fit_under(handle, await work(), caller)

        async def narrowed() -> Fitted:
            return Fitted(await self._results.narrow(handle, await work(), caller, query), True)

        if query:
            job = _Job(new_handle(), narrowed, {"handle": handle, "page": 1, **asdict(query)})
        else:
            job = _Job(handle, fitted)
        return await self._within(self.patience, job, caller, channel)

    async def knows(self, handle: str, caller: Caller) -> bool:
        is_pending = await self._claims.store.get(_key(handle, caller)) is not None
        return is_pending or await self._results.holds(handle, caller)

    async def read(self, handle: str, caller: Caller, page: int, query: Query) -> CallToolResult:
        """A page of a stored result, once its call has ended."""
        with Deadline(self.patience).scope() as waiting:
            record = await self._wait_for(handle, caller)
        if waiting.cancelled_caught:
            return _pending(handle)
        rest = await self._rest_of(record, handle, caller) if record else None
        is_bare = page == 1 and not query
        reading: Json = {"handle": handle, "page": page, **asdict(query)}
        if rest and record and (earlier := record.get("reading")):
            # The handle of a slow query stands for that query of the first handle's result.
            reading = earlier | {"page": page} | (asdict(query) if query else {})
            is_stored = (
                await self._results.holds(earlier["handle"], caller) if rest.is_error else True
            )
            if is_bare or reading == earlier or not is_stored:
                return rest
        elif rest and rest.is_error:
            return rest

        async def shown() -> Fitted:
            return Fitted(await self._results.read(caller=caller, **reading), is_stored=True)

        seconds = max(waiting.deadline - anyio.current_time(), _LEAST_READING_SECONDS)
        found = await self._within(seconds, _Job(new_handle(), shown, reading), caller)
        return replace_text(rest, found) if rest and is_bare else found

    async def value(self, handle: str, caller: Caller) -> Any:
        """`Results.value`, which also waits for a handle's call, and raises its failure."""
        if record := await self._wait_for(handle, caller):
            rest = await self._rest_of(record, handle, caller)
            handle = (record.get("reading") or {}).get("handle", handle)
            if rest.is_error and not await self._results.holds(handle, caller):
                raise ToolError(**rest.structured_content["error"])
        return await self._results.value(handle, caller)

    async def _within(
        self, seconds: float, job: _Job, caller: Caller, channel: Channel | None = None
    ) -> CallToolResult:
        """The job's reply if it ends in time, or else its handle."""
        try:
            while not await job.ends_within(seconds):
                # A client that has been sent a question has no request open that could time out.
                if channel and await channel.answered():
                    continue
                claim = self._claim(job.handle, caller, holder=job.handle)
                with anyio.move_on_after(SETTLING_SECONDS), suppress(StoreError):
                    await claim.take(lambda _: {})
                    self._tasks.start_soon(self._keep, job, caller, claim)
                    return _pending(job.handle)
                seconds = SETTLING_SECONDS  # There is nowhere to put the result yet.
        except BaseException:
            await job.stop()
            raise
        return job.outcome().reply

    async def _wait_for(self, handle: str, caller: Caller) -> Json | None:
        """The record of work that is no longer running. None if the handle was never pending."""
        return await self._claim(handle, caller).wait() or None

    def _claim(self, handle: str, caller: Caller, holder: str = "") -> Claim:
        return Claim(self._claims, _key(handle, caller), _TTL, holder)

    async def _rest_of(self, record: Json, handle: str, caller: Caller) -> CallToolResult:
        """What pages do not hold: a call's error, or its images and `_meta`, or a query's reply."""
        if not record.get("ended"):
            raise interrupted()
        if (data := await self._blobs.get_blob(_key(handle, caller))) is None:
            raise result_expired()
        return load_result(data)

    async def _keep(self, job: _Job, caller: Caller, claim: Claim) -> None:
        """If this fails, the lease lapses, which tells the reader."""

        async def store_result() -> None:
            rest = await self._store_pages(job, caller)
            await self._blobs.put_blob(claim.key, dump_result(rest).encode(), _TTL, caller.id)

        with self._activity:
            async with renewing(claim.renew):
                try:
                    await job.ended()
                finally:
                    await job.stop()
                await until_stored(store_result, _STORING_SECONDS)
            ended = {"lease": 0, "ended": True, "reading": job.reading}
            await claim.settle(lambda _: ended)

    async def _store_pages(self, job: _Job, caller: Caller) -> CallToolResult:
        """Make the job's result readable by its handle, and return what pages do not hold."""
        try:
            fitted, is_stored = job.outcome()
        except ToolError as error:
            return failure(error)
        if job.reading or fitted.is_error:
            return fitted
        if not is_stored:
            await self._results.keep(fitted, caller, job.handle)
        return replace_text(fitted, CallToolResult(content=[]))


def interrupted() -> ToolError:
    """For work whose lease has lapsed."""
    return ToolError(
        Code.OUTCOME_UNKNOWN,
        "The server stopped, or could not store the result, while this call was running.",
        next="If the call changes something, check whether it did before you repeat it.",
        executed="unknown",
    )


def _key(handle: str, caller: Caller) -> str:
    return f"pending:{handle[:64]}:{caller.id}"


def _pending(handle: str) -> CallToolResult:
    note = "Still running. Do not repeat the call: read_result with this handle waits for it."
    return reply({"pending": True, "handle": handle, "note": note})
