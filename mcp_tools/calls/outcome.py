"""Every write is recorded before it starts, and one whose outcome is unknown is held back."""

import logging
import time
from collections.abc import Callable
from datetime import UTC, datetime

import anyio
from mcp.types import CallToolResult

from mcp_tools.call import Call
from mcp_tools.calls.stage import Proceed
from mcp_tools.errors import Code, Executed, StoreError, ToolError
from mcp_tools.state import Store
from mcp_tools.state.lease import POLL_SECONDS, has_lapsed, new_lease, renewing
from mcp_tools.state.store import syncing_later
from mcp_tools.tool import Risk

logger = logging.getLogger(__name__)

HOLD_SECONDS = 600
REPEAT_SECONDS = 60

Attempts = dict[str, float]
"""The lease of each unsettled attempt at one and the same call. A lapsed one is in doubt."""
_LAST_SUCCESS = "ran"
"""An entry beside the attempts, with the time at which the call last succeeded."""


class Outcome:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._running: set[str] = set()

    async def __call__(self, call: Call, proceed: Proceed) -> CallToolResult:
        if call.tool.risk is Risk.READ:
            return await proceed(call)
        self._running.add(call.attempt)
        began = time.time()
        executed: Executed = "unknown"
        has_succeeded = False
        checked: list[str] = []
        try:
            checked = await self._begin(call)
            async with renewing(lambda: self._renew(call)):
                result = await proceed(call)
            executed, has_succeeded = "yes", True
            return result
        except ToolError as error:
            executed = error.executed
            if executed != "unknown" or not call.sent:
                raise
            raise outcome_unknown(error.message, call.attempt, cause=error.code) from None
        finally:
            in_doubt = call.sent and executed == "unknown"
            ran_at = await self._end(call, checked if call.sent else [], in_doubt, has_succeeded)
            if has_succeeded and began - ran_at < REPEAT_SECONDS:
                call.also_ran_at = ran_at
                if not call.idempotency_key:
                    call.notes.append(also_ran_note("This same call", ran_at))

    async def _begin(self, call: Call) -> list[str]:
        """Record the attempt, and return those in doubt that the caller says it has checked."""
        in_doubt: list[str] = []

        def enter(attempts: Attempts) -> Attempts:
            others = attempts.keys() - self._running - {_LAST_SUCCESS}
            in_doubt[:] = [n for n, lease in attempts.items() if n in others and has_lapsed(lease)]
            if in_doubt and call.idempotency_key not in {retry_key(name) for name in in_doubt}:
                message = "Not run: an earlier call with these arguments did not finish."
                raise outcome_unknown(message, in_doubt[-1])
            # Another process is making the same call, or has just died in it. Its lease will tell.
            is_contested = len(others) > len(in_doubt)
            return attempts if is_contested else attempts | {call.attempt: new_lease()}

        while call.attempt not in await self._update(call, enter):
            await anyio.sleep(POLL_SECONDS)
        return in_doubt

    async def _renew(self, call: Call) -> None:
        def extend(attempts: Attempts) -> Attempts:
            return attempts | {call.attempt: new_lease()} if call.attempt in attempts else attempts

        await self._update(call, extend)

    async def _end(
        self, call: Call, checked: list[str], in_doubt: bool, has_succeeded: bool
    ) -> float:
        """Settle this attempt and the checked ones. Returns when the call last succeeded before."""
        ran_at = 0.0

        def settle(attempts: Attempts) -> Attempts:
            nonlocal ran_at
            ran_at = attempts.get(_LAST_SUCCESS, 0)
            left = {n: lease for n, lease in attempts.items() if n not in (call.attempt, *checked)}
            if in_doubt:
                left[call.attempt] = time.time()
            if has_succeeded:
                left[_LAST_SUCCESS] = time.time()
            return left

        try:
            # If a power cut takes this, the call is in doubt, as it was a moment earlier.
            with anyio.CancelScope(shield=True), syncing_later():
                await self._update(call, settle)
        except StoreError as error:
            logger.debug("The end of %s was not recorded: %s", call.name, error)
        finally:
            self._running.discard(call.attempt)
        return ran_at

    async def _update(self, call: Call, change: Callable[[Attempts], Attempts]) -> Attempts:
        def on_recent(old: Attempts | None) -> Attempts | None:
            oldest = time.time() - HOLD_SECONDS
            return change({n: lease for n, lease in (old or {}).items() if lease > oldest}) or None

        return await self._store.update(f"write:{call.intent}", on_recent, HOLD_SECONDS) or {}


def also_ran_note(what: str, at: float) -> str:
    when = f"{datetime.fromtimestamp(at, UTC):%H:%M:%S} UTC, {time.time() - at:.0f} s ago"
    return f"{what} also ran at {when}. If once was meant, tell the user."


def outcome_unknown(message: str, attempt: str, **details: str) -> ToolError:
    key = retry_key(attempt)
    return ToolError(
        Code.OUTCOME_UNKNOWN,
        f"{message} It may have taken effect.",
        next="First check whether it did, with a read tool or by asking the user. Only if it did "
        f'not, call it again through its call tool with idempotency_key="{key}".',
        executed="unknown",
        details={"idempotency_key": key, **details},
    )


def retry_key(attempt: str) -> str:
    """The key with which a caller says that it has checked this attempt, and wants another."""
    return f"retry-{attempt}"
