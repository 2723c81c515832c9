"""A write with an idempotency key runs at most once, whatever the process and however it ends."""

import json
import logging
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

import anyio
from mcp.types import CallToolResult, TextContent

from mcp_tools.call import Call
from mcp_tools.calls.outcome import outcome_unknown
from mcp_tools.calls.stage import Proceed
from mcp_tools.common.text import digest
from mcp_tools.errors import Code, StoreError, ToolError
from mcp_tools.replies import compact, dump_result, load_result, note, text_of
from mcp_tools.results.storage import repeats
from mcp_tools.state import Store
from mcp_tools.state.lease import POLL_SECONDS, has_lapsed, new_lease, renewing
from mcp_tools.tool import Caller, Json, Risk

logger = logging.getLogger(__name__)

Ending = Literal["succeeded", "failed", "unknown"]

KEY_SECONDS = 24 * 3600
_INLINE_BYTES = 32_000
"""A larger result is a blob. Those can be evicted, and the record of the key must not be."""


@dataclass(frozen=True)
class Idempotency:
    store: Store

    async def __call__(self, call: Call, proceed: Proceed) -> CallToolResult:
        if call.idempotency_key is None or call.tool.risk is Risk.READ:
            return await proceed(call)
        claim = _Claim(self.store, call)
        outcome: CallToolResult | ToolError | None = None
        try:
            if earlier := await claim.take():
                return await claim.replay(earlier)
            async with renewing(claim.renew):
                outcome = await proceed(call)
            return outcome
        except ToolError as error:
            outcome = call.snapshot.config.secrets.mask_error(error)
            raise
        finally:
            with anyio.CancelScope(shield=True):
                await claim.settle(outcome)


async def ending_of(store: Store, caller: Caller, key: str) -> tuple[Ending | None, str]:
    """What became of the call with this key, or None if it never ran, and that call's attempt."""
    record = await store.get(_record_key(caller, key))
    if record is None:
        return None, ""
    if "lease" in record:
        return "unknown", record["attempt"]
    return "failed" if "error" in record else "succeeded", record["attempt"]


def _record_key(caller: Caller, key: str | None) -> str:
    return f"key:{digest(caller.id, key)}"


class _Claim:
    """A key's record holds a `lease` while the call runs, and then its `result` or `error`."""

    def __init__(self, store: Store, call: Call) -> None:
        self._store = store
        self._call = call
        self._key = _record_key(call.caller, call.idempotency_key)
        self._base = {"intent": call.intent, "source": call.tool.source, "attempt": call.attempt}
        self._may_hold = False

    async def take(self) -> Json | None:
        """None once the key is ours, or the record of an earlier call that has ended."""
        while True:
            self._may_hold = True
            record: Json = await self._store.update(
                self._key, lambda old: old or self._base | {"lease": new_lease()}, KEY_SECONDS
            )
            if record["attempt"] == self._call.attempt:
                return None
            self._may_hold = False
            self._require_same_call(record)
            if "lease" not in record or has_lapsed(record["lease"]):
                return record
            await anyio.sleep(POLL_SECONDS)

    async def renew(self) -> None:
        def extend(old: Json | None) -> Json | None:
            return old | {"lease": new_lease()} if old and self._is_open(old) else old

        await self._store.update(self._key, extend, KEY_SECONDS)

    async def settle(self, outcome: CallToolResult | ToolError | None) -> None:
        if not self._may_hold:
            return
        try:
            record = await self._record_of(outcome)
            await self._store.update(
                self._key, lambda old: record if old and self._is_open(old) else old, KEY_SECONDS
            )
        except StoreError as error:
            # The lease will lapse, and a repeat will be told that the outcome is unknown.
            logger.warning("The outcome of %s was not recorded: %s", self._call.name, error)

    async def replay(self, record: Json) -> CallToolResult:
        if "lease" in record:
            raise outcome_unknown(
                "An earlier call with this key did not finish.", record["attempt"]
            )
        self._call.replayed = True
        remark = "Not run again: this key was used before. What follows is the result from then."
        header = {"replayed": True, "at": record["at"], "note": remark}
        if error := record.get("error"):
            failure = ToolError(**error | {"details": error["details"] | header})
            if failure.retryable:
                step = "This key only repeats the error. To try again, use a new key."
                failure = failure.but(retryable=False, next=step)
            raise failure
        data = record["result"] or await self._store.get_blob(self._key)
        if data is None:
            raise ToolError(
                Code.RESULT_EXPIRED,
                f"This call succeeded at {record['at']}, but its result is no longer stored.",
                next="Do not run it again. Read the current state with another tool.",
                executed="yes",
            )
        self._call.headers = record.get("headers", {})
        return load_result(data) if self._call.parent else _with_header(header, load_result(data))

    def _require_same_call(self, record: Json) -> None:
        if record["intent"] != self._call.intent:
            raise ToolError(
                Code.IDEMPOTENCY_CONFLICT,
                "This key was used with another tool or other arguments.",
                next="If this is meant as a new action, leave the key out or use a new one.",
            )
        if record["source"] != self._call.tool.source:
            raise ToolError(
                Code.IDEMPOTENCY_CONFLICT,
                "This very call was made with this key before, but its source's address, "
                "settings or credentials have changed since.",
                next="First check whether that call took effect. Only if not, use a new key.",
            )

    def _is_open(self, record: Json) -> bool:
        return record["attempt"] == self._call.attempt and "lease" in record

    async def _record_of(self, outcome: CallToolResult | ToolError | None) -> Json | None:
        done: Json = self._base | {"at": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")}
        if isinstance(outcome, CallToolResult):
            done |= {"headers": self._call.headers} if self._call.is_in_script else {}
            data = dump_result(outcome)
            if len(data) <= _INLINE_BYTES:
                return done | {"result": data}
            with suppress(StoreError):
                await self._store.put_blob(
                    self._key, data.encode(), KEY_SECONDS, self._call.caller.id
                )
            return done | {"result": None}
        if not self._call.sent:
            return None  # It never ran, so the key is free again.
        if outcome is None or outcome.executed == "unknown":
            return self._base | {"lease": 0}
        return done | {"error": json.loads(json.dumps(outcome.to_dict(), default=str))}


def _with_header(header: Json, result: CallToolResult) -> CallToolResult:
    """Text only: a client that prefers structured content would hide that this is a replay."""
    content = list(result.content)
    structured = result.structured_content
    if structured is not None and not repeats(structured, text_of(result)):
        content.append(TextContent(text=compact(structured)))
    return CallToolResult(content=[note(compact(header)), *content], _meta=result.meta)
