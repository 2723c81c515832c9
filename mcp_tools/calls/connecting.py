"""A caller who lacks an account is sent to connect one, and their call then goes on."""

from dataclasses import dataclass

import anyio
from mcp import types

from mcp_tools.call import Call
from mcp_tools.calls.stage import Proceed
from mcp_tools.catalog import Catalog
from mcp_tools.sources.accounts import Accounts
from mcp_tools.sources.advice import NotConnectedError

_POLL_SECONDS = 0.25
"""They may connect through another replica, so only the store can tell."""


@dataclass(frozen=True)
class Connecting:
    catalog: Catalog
    accounts: Accounts

    async def __call__(self, call: Call, proceed: Proceed) -> types.CallToolResult:
        try:
            return await proceed(call)
        except NotConnectedError as error:
            # The call is made again, so nothing may have run. A nested call asks for itself.
            if error.executed != "no" or call.has_nested or "url" not in error.details:
                raise
            with call.waiting:
                await self._connect(call, error)
        return await proceed(call)

    async def _connect(self, call: Call, refusal: NotConnectedError) -> None:
        source = refusal.source
        refused = self.catalog.seen_by(call.caller).accounts.get(source)
        link = types.ElicitRequestURLParams(
            message=f"Connect your own account to {source}.", url=refusal.details["url"]
        )
        opened = await call.channel.invite(call, link)
        if opened is False:
            raise refusal.but(next="The user chose not to connect. Call again only if they ask.")
        if opened:
            with anyio.move_on_after(call.snapshot.config.limits.confirm_timeout):
                while (await self.accounts.of(call.caller.id)).get(source) in (None, refused):
                    await anyio.sleep(_POLL_SECONDS)
                return
        raise refusal
