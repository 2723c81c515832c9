"""The stages, in order."""

from functools import partial

from mcp.types import CallToolResult

from mcp_tools.approvals import Approvals
from mcp_tools.call import Call
from mcp_tools.calls.arguments import check_arguments
from mcp_tools.calls.breaker import Breaker
from mcp_tools.calls.concurrency import Concurrency
from mcp_tools.calls.confirmation import Confirmation
from mcp_tools.calls.idempotency import Idempotency
from mcp_tools.calls.log import CallLog
from mcp_tools.calls.lookup import Lookup
from mcp_tools.calls.loops import Loops
from mcp_tools.calls.masking import Masking
from mcp_tools.calls.notes import add_notes
from mcp_tools.calls.outcome import Outcome
from mcp_tools.calls.provenance import Provenance
from mcp_tools.calls.rate import RateLimit
from mcp_tools.calls.redaction import Redaction
from mcp_tools.calls.retry import Retry
from mcp_tools.calls.risk import risk_ceiling
from mcp_tools.calls.spending import Spending
from mcp_tools.calls.stage import Proceed, Stage
from mcp_tools.calls.timeout import Timeout
from mcp_tools.calls.tracing import traced
from mcp_tools.catalog import Catalog
from mcp_tools.state import Store


def pipeline(catalog: Catalog, store: Store, approvals: Approvals, log: CallLog) -> Proceed:
    config = catalog.config
    stages: list[Stage] = [
        log,
        add_notes,
        Loops(),
        Masking(config.secrets),
        # Is the request sound?
        Lookup(catalog, approvals.how_to_approve),
        traced,
        risk_ceiling,
        check_arguments,
        Provenance(catalog, store),
        # Should it run? A replay needs no approval, and a call held back spends none.
        Idempotency(store, config.secrets),
        Outcome(store),
        Redaction(catalog),
        Confirmation(approvals, config.limits.confirm_timeout),
        RateLimit(catalog, store),
        # Run it, inside one deadline.
        Timeout(catalog),
        Concurrency(catalog),
        Breaker(config.limits.breaker_pause),
        Retry(config.limits.retries),
        Spending(approvals),
    ]

    async def send(call: Call) -> CallToolResult:
        return await catalog.packs[call.tool.pack].source.call(call)

    proceed: Proceed = send
    for stage in reversed(stages):
        proceed = partial(_enter, stage, proceed)
    return proceed


async def _enter(stage: Stage, proceed: Proceed, call: Call) -> CallToolResult:
    return await stage(call, proceed)
