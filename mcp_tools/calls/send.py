"""Send: within the rate, the concurrency and the deadline, past the breaker, and with retries."""

import asyncio
import math
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from weakref import WeakValueDictionary

import anyio
import anyio.lowlevel
from mcp.types import CallToolResult

from mcp_tools.access.approvals import Approval, Approvals
from mcp_tools.calls.admit import Admission, Admitted
from mcp_tools.calls.deliver import without_credentials
from mcp_tools.catalog.faults import without_setup_advice
from mcp_tools.catalog.health import Circuit
from mcp_tools.config import Rate
from mcp_tools.errors import Code, ToolError, transient_error
from mcp_tools.state import Store
from mcp_tools.state.claim import Claims
from mcp_tools.tool import Risk
from toolindex.backoff import back_off

FAILURES_TO_OPEN = 5
_REFUSED_BY_US = (Code.PERMISSION_DENIED, Code.TOOL_CHANGED, Code.TOOL_NOT_FOUND)
"""Before a call is sent, these say nothing of its source."""
_CLOCK_RESOLUTION = time.get_clock_info("monotonic").resolution
"""A timer may fire this much early."""
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 15.0
"""A longer Retry-After is the model's to decide on."""


class Sender:
    def __init__(self, admission: Admission, approvals: Approvals, claims: Claims) -> None:
        self._admission = admission
        self._approvals = approvals
        self._claims = claims
        self._semaphores: WeakValueDictionary[object, asyncio.Semaphore] = WeakValueDictionary()

    async def send(self, call: Admitted, approval: Approval | None) -> CallToolResult | None:
        """The source's result, or None if the approval was no longer there to spend."""
        call.deadline.limit_waiting(call.limits.confirm_timeout)
        try:
            with call.in_time():
                await _take_rates(self._claims.store, call)
                call.attempt.reached_source = True
                await call.attempt.slots.take(self._semaphores_of(call))
                with _breaker(call):
                    result = await self._send_with_retries(call, approval)
        except ToolError as error:
            if error.code == Code.NOT_CONFIGURED and self._admission.catalog.is_shared:
                raise without_setup_advice(error, call.mount.name) from None
            raise
        finally:
            call.attempt.slots.release()
            call.deadline.limit_waiting(math.inf)
        if result is None:
            return None
        return await without_credentials(result, call.attempt)  # Now, since a key will store it.

    async def _send_with_retries(
        self, call: Admitted, approval: Approval | None
    ) -> CallToolResult | None:
        """A transient failure is tried again, where a repeat is safe."""
        retries, may_have_run = 0, False
        while True:
            try:
                return await self._send_once(call, approval)
            except ToolError as error:
                if may_have_run and error.executed == "no":
                    error.executed = "unknown"
                call.sent = may_have_run = error.executed != "no"
                pause = _pause_before_retry(error, retries)
                if retries == call.limits.retries or not _may_retry(call, error, pause):
                    raise
            retries += 1
            await anyio.sleep(pause)

    async def _send_once(self, call: Admitted, approval: Approval | None) -> CallToolResult | None:
        """An approval is spent at the last moment, so that a late no wins and a refusal is free."""
        await self._admission.require_still_allowed(call, is_approved=approval is not None)
        receipt = None
        if approval and not call.sent:  # A read that is tried again has spent it already.
            receipt = await self._approvals.spend(approval)
            if receipt is None:
                return None
        try:
            # The store finishes what it has begun, so the deadline may have passed unnoticed.
            await anyio.lowlevel.checkpoint_if_cancelled()
            return await call.mount.source.call(call)
        except BaseException as error:
            has_not_run = error.executed == "no" if isinstance(error, ToolError) else not call.sent
            if approval and receipt and has_not_run:
                give_back = partial(self._approvals.give_back, approval, receipt)
                await self._claims.persist(give_back, self._approvals.expiry)
            raise

    def _semaphores_of(self, call: Admitted) -> list[asyncio.Semaphore]:
        sizes = [(scope, limits.concurrency) for scope, limits in call.scopes if limits.concurrency]
        return [
            self._semaphores.setdefault((scope, size), asyncio.Semaphore(size))
            for scope, size in sizes
        ]


async def _take_rates(store: Store, call: Admitted) -> None:
    """Rates are shared by every process on the store."""
    taken: list[tuple[str, Rate]] = []
    try:
        for scope, limits in call.scopes:
            if limits.rate:
                rate = Rate.parse(limits.rate)
                await take_rate(store, scope, rate)
                taken.append((scope, rate))
    except ToolError:
        # A call that one limit refuses must not use up the others.
        for scope, rate in taken:
            await store.update(f"rate:{scope}", rate.refund, rate.seconds)
        raise


async def take_rate(store: Store, scope: str, rate: Rate) -> None:
    def spend(full_at: float | None) -> float:
        full_at, wait = rate.spend(full_at, time.time())
        if wait:
            raise ToolError(
                Code.RATE_LIMITED,
                f"The {scope} is limited to {rate}.",
                next=f"Wait {math.ceil(wait)} s, then call again.",
                retryable=True,
                details={"retry_after": wait},
            )
        return full_at

    await store.update(f"rate:{scope}", spend, rate.seconds)


def _may_retry(call: Admitted, error: ToolError, pause: float) -> bool:
    is_transient = error.retryable and error.code in (Code.SOURCE_UNAVAILABLE, Code.RATE_LIMITED)
    is_safe = error.executed == "no" or call.tool.risk is Risk.READ
    has_time = pause < min(
        _LONGEST_PAUSE, anyio.current_effective_deadline() - anyio.current_time()
    )
    # Nested calls have had their own attempts, which another round would multiply.
    return is_transient and is_safe and has_time and not call.attempt.has_nested


def _pause_before_retry(error: ToolError, retries: int) -> float:
    pause = back_off(retries + 1, _FIRST_PAUSE, _LONGEST_PAUSE) * random.uniform(1, 1.5)
    asked = error.details.get("retry_after")
    return max(pause, asked) if isinstance(asked, int | float) else pause


@contextmanager
def _breaker(call: Admitted) -> Iterator[None]:
    """A source that keeps failing in transit, or hanging, is left alone for a while."""
    circuit = call.mount.circuit_of(call.caller)
    if circuit.failures >= FAILURES_TO_OPEN:
        _admit_one_probe(call, circuit)
    failures_before = circuit.failures
    try:
        yield
    except ToolError as error:
        if error.code == Code.SOURCE_UNAVAILABLE and error.executed != "yes":
            _count_failure(call, circuit, failures_before, error)
        elif call.sent or error.code not in _REFUSED_BY_US:
            _count_answer(call, circuit)
        raise
    except anyio.get_cancelled_exc_class():
        has_timed_out = anyio.current_time() >= call.deadline.at - _CLOCK_RESOLUTION
        if has_timed_out and not call.deadline.lacks_an_answer:
            hung = transient_error(f"Calls to {call.tool.pack} keep timing out.")
            _count_failure(call, circuit, failures_before, hung)
        raise
    _count_answer(call, circuit)


def _count_answer(call: Admitted, circuit: Circuit) -> None:
    circuit.failures = 0
    call.mount.health.note_answer()


def _count_failure(
    call: Admitted, circuit: Circuit, failures_before: int, cause: ToolError
) -> None:
    if call.attempt.has_nested:
        return  # A nested call's failure is its own source's.
    cause = call.attempt.scrubber.mask_error(cause)
    call.mount.note_failed_call(cause.but(executed="no"))
    # One crash under ten calls is one failure.
    if circuit.failures == failures_before:
        circuit.failures += 1
        circuit.open_until = anyio.current_time() + call.limits.breaker_pause


def _admit_one_probe(call: Admitted, circuit: Circuit) -> None:
    if (wait := math.ceil(circuit.open_until - anyio.current_time())) > 0:
        raise ToolError(
            Code.CIRCUIT_OPEN,
            f"{call.tool.pack} failed {circuit.failures} times in a row, so its calls are paused.",
            next=f"Try again in {wait} s, or tell the user that it is down.",
            retryable=True,
            details={"retry_after": wait},
        )
    circuit.open_until = anyio.current_time() + call.limits.breaker_pause
