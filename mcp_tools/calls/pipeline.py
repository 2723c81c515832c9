"""The stages, in order. None keeps the config: each reads it from its call's snapshot."""

from functools import partial

from mcp.types import CallToolResult

from mcp_tools.access.approvals import Approvals
from mcp_tools.call import Call
from mcp_tools.calls.arguments import check_arguments
from mcp_tools.calls.breaker import breaker
from mcp_tools.calls.concurrency import Concurrency
from mcp_tools.calls.confirmation import Confirmation
from mcp_tools.calls.connecting import Connecting
from mcp_tools.calls.handles import Handles
from mcp_tools.calls.idempotency import Idempotency
from mcp_tools.calls.learning import Learning
from mcp_tools.calls.log import CallLog
from mcp_tools.calls.lookup import Lookup
from mcp_tools.calls.loops import Loops
from mcp_tools.calls.masking import mask_errors
from mcp_tools.calls.notes import add_notes
from mcp_tools.calls.outcome import Outcome
from mcp_tools.calls.permission import Permission
from mcp_tools.calls.provenance import Provenance
from mcp_tools.calls.rate import RateLimit
from mcp_tools.calls.redaction import redact
from mcp_tools.calls.retry import retry
from mcp_tools.calls.risk import risk_ceiling
from mcp_tools.calls.spending import Spending
from mcp_tools.calls.stage import Proceed, Stage
from mcp_tools.calls.timeout import timeout
from mcp_tools.calls.tracing import traced
from mcp_tools.catalog import Catalog
from mcp_tools.results.pending import Pending
from mcp_tools.results.shapes import Shapes
from mcp_tools.search.learning import Pairing
from mcp_tools.sources.accounts import Accounts
from mcp_tools.state import Store


def pipeline(
    catalog: Catalog,
    store: Store,
    accounts: Accounts,
    approvals: Approvals,
    log: CallLog,
    pending: Pending,
    shapes: Shapes,
    pairing: Pairing,
) -> Proceed:
    stages: list[Stage] = [
        log,
        add_notes,
        Loops(),
        mask_errors,
        # Is the request sound?
        Connecting(catalog, accounts),
        Lookup(catalog, approvals.how_to_approve, accounts.not_connected),
        traced,
        risk_ceiling,
        Handles(pending),
        check_arguments,
        Provenance(catalog, store),
        Learning(shapes, pairing),
        # Should it run? A replay needs no approval.
        Idempotency(store),
        Outcome(store),
        redact,
        Confirmation(approvals),
        RateLimit(store),
        # Run it, inside one deadline.
        timeout,
        Concurrency(),
        breaker,
        retry,
        # May it still be sent?
        Permission(catalog),
        Spending(approvals),
    ]
    return _chain(stages, _send)


def script_pipeline(log: CallLog, run_script: Proceed) -> Proceed:
    """A script as a whole. Each call in it goes through all the stages above."""
    return _chain([log, add_notes, Loops(), mask_errors, traced], run_script)


def _chain(stages: list[Stage], proceed: Proceed) -> Proceed:
    for stage in reversed(stages):
        proceed = partial(stage, proceed=proceed)  # type: ignore[call-arg]
    return proceed


async def _send(call: Call) -> CallToolResult:
    return await call.mount.source.call(call)
