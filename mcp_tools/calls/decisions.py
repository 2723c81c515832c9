"""An operator's answers, each of which goes into the call log."""

import json
from dataclasses import dataclass

from mcp_tools.access.approvals import Approval, Approvals
from mcp_tools.access.reviews import Review, Reviews
from mcp_tools.calls.log import CallLog
from mcp_tools.config import Config
from mcp_tools.secrets import Secrets, hide_named_secrets, secrets_in_arguments
from mcp_tools.sources.upstream.definitions import SERVER
from mcp_tools.tool import Risk


@dataclass(frozen=True)
class Decisions:
    """What one person decides, in the console or with a command."""

    log: CallLog
    config: Config
    by: str

    async def on_call(self, approvals: Approvals, approval: Approval, approved: bool) -> bool:
        """False if it came too late to decide whether the call runs."""
        answer = await approvals.answer(approval, approved, self.by)
        if answer.verdict and answer.is_in_time:
            own = Secrets(secrets_in_arguments(approval.arguments))
            shown = hide_named_secrets(approval.without_secrets().arguments)
            text = json.dumps(shown, ensure_ascii=False)
            await self.log.record_decision(
                answer.verdict,
                by=self.by,
                caller=approval.caller,
                tool=approval.tool,
                risk=approval.risk,
                arguments=own.mask(self.config.secrets.mask(text)),
            )
        return answer.is_in_time

    async def on_changes(self, reviews: Reviews, review: Review) -> None:
        await reviews.approve(review, self.by)
        for name, entry in review.entries.items():
            await self.log.record_decision(
                "approved",
                by=self.by,
                caller=self.by,
                tool=review.server if name == SERVER else f"{review.server}__{name}",
                risk=entry.get("risk", Risk.ADMIN),
                arguments="(its changed definition)",
            )
