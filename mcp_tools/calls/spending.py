"""An approval is spent at the last moment, so that a late no wins and a refusal costs nothing."""

import logging
from dataclasses import dataclass

import anyio
from mcp.types import CallToolResult

from mcp_tools.access.approvals import Approval, Approvals
from mcp_tools.call import Call
from mcp_tools.calls.stage import Proceed
from mcp_tools.errors import StoreError, ToolError

logger = logging.getLogger(__name__)


class ApprovalLostError(Exception):
    """The call's approval is no longer there to spend. The confirmation stage asks again."""


@dataclass(frozen=True)
class Spending:
    approvals: Approvals

    async def __call__(self, call: Call, proceed: Proceed) -> CallToolResult:
        # A read that is tried again has spent its approval already.
        if call.approval is None or call.sent:
            return await proceed(call)
        with anyio.CancelScope(shield=True):
            if not await self.approvals.spend(call.approval):
                raise ApprovalLostError
        try:
            return await proceed(call)
        except BaseException as error:
            has_not_run = error.executed == "no" if isinstance(error, ToolError) else not call.sent
            if has_not_run:
                await self._give_back(call.approval)
            raise

    async def _give_back(self, approval: Approval) -> None:
        try:
            with anyio.CancelScope(shield=True):
                await self.approvals.give_back(approval)
        except StoreError as error:
            logger.warning("The approval %s was not given back: %s", approval.id, error)
