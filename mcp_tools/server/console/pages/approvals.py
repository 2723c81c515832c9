"""Calls that wait for a yes."""

import time

from starlette.responses import Response

from mcp_tools.access.approvals import Approval
from mcp_tools.common.text import digest
from mcp_tools.server.console.rendering import redirect
from mcp_tools.server.console.visit import Pager, Visit

_ANSWERS = {"approved": True, "declined": False}


async def waiting(visit: Visit) -> Response:
    approvals = [approval for approval in await _recent(visit) if approval.is_open]
    approvals.sort(key=lambda approval: approval.state != "waiting")
    pager = Pager(visit.page, 20, len(approvals))
    shown = {digest(approval.token): approval for approval in approvals[pager.rows]}
    return visit.render("approvals", approvals=shown, pager=pager, now=time.time())


async def decide(visit: Visit) -> Response:
    """Approve or decline a call.

    An approval applies only to the request that was shown. A refusal also applies to a later
    request for the same call.
    """
    if (answer := visit.form.get("answer")) not in _ANSWERS:
        return visit.problem(400, "The form says neither approve nor decline.")
    is_yes = _ANSWERS[answer]
    for approval in await _recent(visit):
        is_same_call = not is_yes and approval.id == visit.form.get("id")
        if is_same_call or digest(approval.token) == visit.form.get("request"):
            if await visit.gateway.approvals.decide(approval, is_yes):
                return redirect(f"approvals?done={answer}")
            if not is_yes and approval.state == "declined":
                return redirect("approvals?done=declined")
            if not is_yes:
                return visit.problem(409, "That call had already been sent. It will not run again.")
    return visit.problem(409, "That request is no longer waiting. Nothing was decided.")


async def waiting_for(visit: Visit) -> list[Approval]:
    return [approval for approval in await _recent(visit) if approval.state == "waiting"]


async def _recent(visit: Visit) -> list[Approval]:
    """Recent requests for tools that the visitor could run themselves."""
    await visit.gateway.catalog.settle()
    approvals = await visit.gateway.approvals.recent()
    return [approval for approval in approvals if visit.may_see(approval.tool)]
