"""Requests for a person's yes, and the answers to them.

waiting ──yes──▶ approved ◀──▶ spent     spent as its call is sent; given back if it was not
   └────────────────┴────────────┴──no──▶ declined, until the request expires
"""

import json
import secrets
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Literal

from mcp_tools.call import Call
from mcp_tools.common.text import spelt
from mcp_tools.state import Store
from mcp_tools.tool import Json

_PREFIX = "approval:"

State = Literal["waiting", "approved", "spent", "declined"]


@dataclass(frozen=True)
class Approval:
    id: str
    """Short, for a person to type. The model sees it, and it comes again when the call does."""
    token: str
    """Ties a yes to this very request. The model never sees it."""
    fingerprint: str
    caller: str
    tool: str
    risk: str
    arguments: Json
    expires: float
    state: State = "waiting"

    @property
    def question(self) -> str:
        """The exact call, with every invisible character spelt out."""
        shown = json.dumps(self.arguments, ensure_ascii=False, indent=2)
        return spelt(
            f"Run {self.tool} ({self.risk}) for {self.caller}, with these arguments?\n{shown}"
        )

    @property
    def is_open(self) -> bool:
        """Whether an answer can still decide if its call runs."""
        return self.state in ("waiting", "approved")


class Approvals:
    def __init__(self, store: Store, how_to_approve: Callable[[str], str]) -> None:
        self.how_to_approve = how_to_approve
        """For an id, what to ask the user to do."""
        self.expiry = 900.0
        """Seconds for which a new request stands."""
        self._store = store

    async def request(self, call: Call) -> Approval:
        """The request that stands for this very call, or a new one."""
        new = Approval(
            id=call.fingerprint[:10],
            token=secrets.token_urlsafe(24),
            fingerprint=call.fingerprint,
            caller=call.caller.id,
            tool=call.tool.name,
            risk=call.tool.risk,
            arguments=call.arguments,
            expires=time.time() + self.expiry,
        )

        def keep_or_open(old: Approval | None) -> Approval:
            return (
                old if old and old.fingerprint == new.fingerprint and old.state != "spent" else new
            )

        return keep_or_open(await self._change(new, keep_or_open))

    async def decide(self, approval: Approval, approved: bool) -> bool:
        """Record a person's answer. False if it came too late to decide whether the call runs.

        A yes settles this request and no other. A no settles whichever stands for the same call.
        """
        if approved:
            return await self._advance(approval, ("waiting", "approved"), "approved")
        old = await self._change(approval, lambda old: replace(old or approval, state="declined"))
        return old is not None and old.is_open

    async def spend(self, approval: Approval) -> bool:
        """Of several calls that hold the same approval, one gets True."""
        return await self._advance(approval, ("approved",), "spent")

    async def give_back(self, approval: Approval) -> None:
        """For a call that was not sent after all. An answer given meanwhile stands."""

        def restore(old: Approval | None) -> Approval | None:
            is_unanswered = old and (old.state == "waiting" or old.token == approval.token)
            can_restore = old and is_unanswered and old.state != "declined"
            return replace(approval, state="approved") if can_restore else old

        await self._change(approval, restore)

    async def recent(self) -> list[Approval]:
        """Every request that has not expired, oldest first."""
        found = map(_unexpired, (await self._store.scan(_PREFIX)).values())
        return sorted(filter(None, found), key=lambda approval: approval.expires)

    async def waiting(self) -> list[Approval]:
        return [approval for approval in await self.recent() if approval.state == "waiting"]

    async def _advance(self, approval: Approval, before: tuple[State, ...], after: State) -> bool:
        def matches(old: Approval | None) -> bool:
            return old is not None and old.token == approval.token and old.state in before

        advanced = replace(approval, state=after)
        return matches(await self._change(approval, lambda old: advanced if matches(old) else old))

    async def _change(
        self, approval: Approval, change: Callable[[Approval | None], Approval | None]
    ) -> Approval | None:
        """Change the record of this approval's call in one step, and return it as it was."""
        old = None

        def change_record(record: Json | None) -> Json | None:
            nonlocal old
            new = change(old := _unexpired(record))
            return asdict(new) if new else None

        ttl = max(self.expiry, approval.expires - time.time())
        await self._store.update(_PREFIX + approval.id, change_record, ttl)
        return old


def _unexpired(record: Json | None) -> Approval | None:
    return Approval(**record) if record and record["expires"] > time.time() else None
