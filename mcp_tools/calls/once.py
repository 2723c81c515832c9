"""Once: no write runs twice by accident, whatever the process and however it ends.

Two claims see to that. One is on the caller's idempotency key, if there is one, and keeps the
outcome for a repeat. The other is on the write itself, and holds it back while its outcome is
unknown.
"""

import json
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Literal

from mcp.types import CallToolResult, TextContent

from mcp_tools.call import Call
from mcp_tools.calls.admit import Admitted
from mcp_tools.common.exact_json import compact, dump
from mcp_tools.common.tasks import in_thread_if
from mcp_tools.common.text import digest
from mcp_tools.errors import Code, StoreError, ToolError
from mcp_tools.replies import dump_result, load_result, note, text_of
from mcp_tools.results.storage import repeats
from mcp_tools.state import Store
from mcp_tools.state.claim import Claim, Claims, has_lapsed, new_lease, renewing
from mcp_tools.state.sealing import Sealer
from mcp_tools.state.store import syncing_later
from mcp_tools.tool import Caller, Json, Risk

KEY_SECONDS = 24 * 3600
HOLD_SECONDS = 600
REPEAT_SECONDS = 60
_INLINE_BYTES = 32_000
"""A larger result is a blob. Those can be evicted, and the record of the key must not be."""
_LAST_SUCCESS = "ran"

Ending = Literal["succeeded", "failed", "unknown"]
Send = Callable[[Admitted], Awaitable[CallToolResult]]


class Once:
    def __init__(self, claims: Claims, sealer: Sealer) -> None:
        self._claims = claims
        self._sealer = sealer
        self._running: set[str] = set()

    async def run(self, call: Admitted, send: Send) -> CallToolResult:
        """Send the call, unless it is a write that has run or may have."""
        if call.tool.risk is Risk.READ:
            return await send(call)
        if call.tool.script and not (call.request.parent and call.request.idempotency_key):
            return await send(call)  # Its journal has the key. To a script, it is one write.
        await in_thread_if(call.request.is_large, lambda: call.intents)  # Cached for both claims.
        if call.request.idempotency_key is None:
            return await self._recorded(call, send)
        key = _KeyClaim(self._claims, self._sealer, call)
        outcome: CallToolResult | ToolError | None = None
        try:
            if earlier := await key.begin():
                return await key.replay(earlier)
            async with renewing(key.renew):
                outcome = await self._recorded(call, send)
            return outcome
        except ToolError as error:
            outcome = error
            raise
        finally:
            await key.end(outcome)

    async def _recorded(self, call: Admitted, send: Send) -> CallToolResult:
        """Record the write before it starts, so that a kill leaves it in doubt, not forgotten."""
        if call.tool.script:
            return await send(call)  # Each of its own writes is recorded.
        # Sorted, so that two processes never each hold a claim that the other waits for.
        writes = [_WriteClaim(self._claims, call, i, self._running) for i in sorted(call.intents)]
        ending: Ending = "unknown"

        async def renew() -> None:
            for write in writes:
                await write.renew()

        try:
            async with renewing(renew):
                for write in writes:
                    await write.begin()
                result = await send(call)
            ending = "succeeded"
            return result
        except ToolError as error:
            if error.executed == "unknown" and call.sent:
                raise _outcome_unknown(error.message, call.attempt.id, cause=error.code) from None
            ending = "failed"
            raise
        finally:
            for write in writes:
                await write.end(ending)


class _WriteClaim(Claim):
    """The claim on one write. Its record has each unsettled attempt's lease, and when it `ran`.

    An attempt whose lease has lapsed is in doubt.
    """

    def __init__(self, claims: Claims, call: Call, intent: str, running: set[str]) -> None:
        super().__init__(claims, f"write:{intent}", HOLD_SECONDS, call.attempt.id)
        self._call = call
        self._running = running
        """This process's attempts. Equal writes among them may be meant, and run side by side."""
        self._checked: list[str] = []
        """The attempts in doubt, which the caller has said that it has checked."""
        self._began = time.time()

    async def begin(self) -> None:
        def opening(record: Json) -> Json:
            recent = {id: at for id, at in record.items() if at > time.time() - HOLD_SECONDS}
            self._checked = [id for id in self._others(recent) if has_lapsed(recent[id])]
            keys = {retry_key(id) for id in self._checked}
            if keys and self._call.request.idempotency_key not in keys:
                message = "Not run: an earlier call with these arguments did not finish."
                raise _outcome_unknown(message, self._checked[-1])
            return recent

        self._running.add(self.holder)
        with self._call.in_time():
            await self.take(opening)

    async def end(self, ending: Ending) -> None:
        call, ended_at = self._call, time.time()
        settled = [self.holder, *self._checked] if call.sent else [self.holder]
        ran_at = 0.0

        def closing(record: Json) -> Json:
            nonlocal ran_at
            ran_at = record.get(_LAST_SUCCESS, 0)
            left = {id: at for id, at in record.items() if id not in settled}
            if ending == "succeeded":
                left[_LAST_SUCCESS] = ended_at
            elif ending == "unknown" and call.sent:
                left[self.holder] = ended_at
            return left

        try:
            with syncing_later():  # If a power cut takes this, it is in doubt, as a moment ago.
                await self.settle(closing)
        finally:
            self._running.discard(self.holder)
        is_repeat = ending == "succeeded" and self._began - ran_at < REPEAT_SECONDS
        if is_repeat and not call.attempt.also_ran_at:
            call.attempt.also_ran_at = ran_at
            if not call.request.idempotency_key:
                call.notes.append(also_ran_note("This same call", ran_at))

    def is_ours(self, record: Json) -> bool:
        return self.holder in record

    def _leased(self, record: Json) -> Json:
        return record | {self.holder: new_lease()}

    def _is_held(self, record: Json) -> bool:
        """Another process is making the same write, or has just died in it. Its lease will tell."""
        return not all(has_lapsed(record[id]) for id in self._others(record))

    def _others(self, record: Json) -> list[str]:
        return [id for id in record if id not in self._running and id != _LAST_SUCCESS]


class _KeyClaim(Claim):
    """The claim on a key. Its record has a `lease`, and then the call's `result` or `error`."""

    def __init__(self, claims: Claims, sealer: Sealer, call: Call) -> None:
        key = _record_key(call.caller, call.request.idempotency_key)
        super().__init__(claims, key, KEY_SECONDS, call.attempt.id)
        self._store = claims.store
        self._sealer = sealer
        self._call = call
        self._reached = {"source": call.tool.source}
        if call.account:
            self._reached["account"] = call.account.id
        self._identity = {"intent": call.intents[0], **self._reached}

    async def begin(self) -> Json | None:
        """None once the key is ours, or else the record of the earlier call that has ended."""

        def opening(record: Json) -> Json | None:
            if not record or self.is_ours(record):
                return self._identity
            self._require_same_call(record)
            return None

        with self._call.deadline.scope():
            record = await self.take(opening)
            return None if self.is_ours(record) else record
        raise ToolError(
            Code.TIMEOUT,
            f"The key was not free within {self._call.deadline.seconds:g} s. An earlier call with "
            "it may still be running.",
            next="Call again with the same key, which gives that call's outcome.",
            retryable=True,
            executed="unknown",
        )

    async def end(self, outcome: CallToolResult | ToolError | None) -> None:
        call = self._call
        record = self._identity | {"attempt": self.holder}
        done: Json = record | {"at": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")}
        if isinstance(outcome, CallToolResult):
            await self.settle(lambda _: done, first=partial(self._keep_result, outcome, done))
        elif not call.sent:
            await self.settle(lambda _: None)  # It never ran, so the key is free again.
        elif outcome is None or outcome.executed == "unknown":
            await self.settle(lambda _: record | {"lease": 0})
        else:
            error = call.attempt.scrubber.mask_error(outcome).to_dict()
            done["error"] = json.loads(json.dumps(error, default=str))
            await self.settle(lambda _: done)

    async def replay(self, record: Json) -> CallToolResult:
        if "lease" in record:
            raise _outcome_unknown(
                "An earlier call with this key did not finish.", record["attempt"]
            )
        self._call.attempt.replayed = True
        remark = "Not run again: this key was used before. What follows is the result from then."
        header = {"replayed": True, "at": record["at"], "note": remark}
        if error := record.get("error"):
            failure = ToolError(**error | {"details": error["details"] | header})
            if failure.retryable:
                step = "This key only repeats the error. To try again, use a new key."
                failure = failure.but(retryable=False, next=step)
            raise failure
        stored = record["result"] or await self._store.get_blob(self.key)
        data = await self._sealer.open(self.key, stored)
        headers = await self._headers_in(record)
        if data is None or headers is None:
            raise ToolError(
                Code.RESULT_EXPIRED,
                f"This call succeeded at {record['at']}, but its result is no longer stored.",
                next="Do not run it again. Read the current state with another tool.",
                executed="yes",
            )
        self._call.attempt.headers = headers
        result = load_result(data)
        return result if self._call.request.parent else _with_header(header, result)

    async def _keep_result(self, result: CallToolResult, record: Json) -> None:
        """Put it into the record, or else into a blob. A script also gets the headers again."""
        scrubber, headers = self._call.attempt.scrubber, self._call.attempt.headers
        if headers and self._call.request.parent:
            # Always encrypted, since a header may hold a token that no scrubber knows.
            record["headers"] = await self._sealer.seal(self.key, compact(headers), scrubber)
        data = await self._sealer.seal_if_secret(self.key, dump_result(result), scrubber)
        record["result"] = data if data and len(data) <= _INLINE_BYTES else None
        if data and not record["result"]:
            with suppress(StoreError):  # The record matters more.
                await self._store.put_blob(
                    self.key, data.encode(), KEY_SECONDS, self._call.caller.id
                )

    async def _headers_in(self, record: Json) -> dict[str, str] | None:
        """The headers of the earlier call's response. None if they could not be kept."""
        stored = record.get("headers", {})
        if isinstance(stored, dict):  # There were none, or 0.2.0 stored them in clear.
            return stored
        text = await self._sealer.open(self.key, stored)
        return json.loads(text) if text else None

    def _require_same_call(self, record: Json) -> None:
        if record["intent"] not in self._call.intents:
            raise ToolError(
                Code.IDEMPOTENCY_CONFLICT,
                "This key was used with another tool or other arguments.",
                next="If this is meant as a new action, leave the key out or use a new one.",
            )
        if any(record.get(name, value) != value for name, value in self._reached.items()):
            raise ToolError(
                Code.IDEMPOTENCY_CONFLICT,
                "This very call was made with this key before, but its source's address, "
                "settings or credentials have changed since.",
                next="First check whether that call took effect. Only if not, use a new key.",
            )


async def ending_of(store: Store, caller: Caller, key: str) -> tuple[Ending | None, str]:
    """What became of the call with this key, or None if it never ran, and that call's attempt."""
    record = await store.get(_record_key(caller, key))
    if record is None:
        return None, ""
    if "lease" in record:
        return "unknown", record["attempt"]
    return "failed" if "error" in record else "succeeded", record["attempt"]


def retry_key(attempt: str) -> str:
    """The key with which a caller says that it has checked this attempt, and wants another."""
    return f"retry-{attempt}"


def also_ran_note(what: str, at: float) -> str:
    when = f"{datetime.fromtimestamp(at, UTC):%H:%M:%S} UTC, {time.time() - at:.0f} s ago"
    return f"{what} also ran at {when}. If once was meant, tell the user."


def _outcome_unknown(message: str, attempt: str, **details: str) -> ToolError:
    key = retry_key(attempt)
    return ToolError(
        Code.OUTCOME_UNKNOWN,
        f"{message} It may have taken effect.",
        next="First check whether it did, with a read tool or by asking the user. Only if it did "
        f'not, call it again through its call tool with idempotency_key="{key}".',
        executed="unknown",
        details={"idempotency_key": key, **details},
    )


def _record_key(caller: Caller, key: str | None) -> str:
    return f"key:{digest(caller.id, key)}"


def _with_header(header: Json, result: CallToolResult) -> CallToolResult:
    """Text only: a client that prefers structured content would hide that this is a replay."""
    content = list(result.content)
    structured = result.structured_content
    if structured is not None and not repeats(structured, text_of(result)):
        content.append(TextContent(text=dump(structured)))
    return CallToolResult(content=[note(compact(header)), *content], _meta=result.meta)
