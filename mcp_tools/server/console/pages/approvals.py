"""Calls that wait for a yes, and what became of one that was answered."""

import time

from starlette.responses import Response

from mcp_tools.access.approvals import Approval
from mcp_tools.calls.decisions import Decisions
from mcp_tools.common.text import digest
from mcp_tools.server.console.pages.changes import reviews_for
from mcp_tools.server.console.visit import Pager, Visit

_ANSWERS = {"approved": True, "declined": False}


async def waiting(visit: Visit) -> Response:
    recent = await _recent(visit)
    approvals = [approval for approval in recent if approval.is_open]
    approvals.sort(key=lambda approval: approval.state != "waiting")
    answered = next((each for each in recent if each.id == visit.query("answered")), None)
    pager = Pager(visit.page, 20, len(approvals))
    return visit.render(
        "approvals",
        approvals={digest(approval.token): approval for approval in approvals[pager.rows]},
        answered=answered,
        is_too_late=answered and _was_sent_after(answered, visit.query("refused_after")),
        reviews=await reviews_for(visit),
        pager=pager,
        now=time.time(),
    )


async def decide(visit: Visit) -> Response:
    """Approve or decline a call, and lead to what stands now, whoever answered first.

    An approval applies only to the request that was shown. A refusal also applies to a later
    request for the same call.
    """
    if (is_yes := _ANSWERS.get(visit.form.get("answer", ""))) is None:
        return visit.problem(400, "The form says neither approve nor decline.")
    gateway, id = visit.gateway, visit.form.get("id", "")
    decisions = Decisions(gateway.log, gateway.config, visit.caller.id)
    for approval in await _recent(visit):
        is_shown = digest(approval.token) == visit.form.get("request")
        if approval.id != id or (is_yes and not is_shown):
            continue
        if approval.state == "spent":
            # Too late to be logged as a decision. It still keeps the approval from being given
            # back, should the call fail before it is sent.
            await gateway.approvals.answer(approval, is_yes, visit.caller.id)
        else:
            await decisions.on_call(gateway.approvals, approval, is_yes)
    refused_after = "" if is_yes else visit.form.get("last_event", "")
    return visit.go_to("approvals", answered=id, refused_after=refused_after)


def _was_sent_after(approval: Approval, last_event: str) -> bool:
    """Whether the call was sent after the last event that the answered form had shown."""
    try:
        seen = float(last_event)
    except ValueError:
        return False
    return any(event["act"] == "sent" and event["at"] > seen for event in approval.history)


async def waiting_for(visit: Visit) -> list[Approval]:
    return [approval for approval in await _recent(visit) if approval.state == "waiting"]


async def _recent(visit: Visit) -> list[Approval]:
    """Recent requests for tools that the visitor could run themselves."""
    await visit.gateway.catalog.settle()
    approvals = await visit.gateway.approvals.recent()
    return [approval for approval in approvals if visit.may_see(approval.tool, approval.risk)]
