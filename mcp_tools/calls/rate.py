"""Rate limits by tool, source and caller, shared by every process on the store."""

import math
import time
from dataclasses import dataclass

from mcp.types import CallToolResult

from mcp_tools.call import Call
from mcp_tools.calls.stage import Proceed
from mcp_tools.config import Rate
from mcp_tools.errors import Code, ToolError
from mcp_tools.state import Store


@dataclass(frozen=True)
class RateLimit:
    store: Store

    async def __call__(self, call: Call, proceed: Proceed) -> CallToolResult:
        taken: list[tuple[str, Rate]] = []
        try:
            for scope, limits in call.scopes:
                if limits.rate:
                    await take(self.store, scope, rate := Rate.parse(limits.rate))
                    taken.append((scope, rate))
        except ToolError:
            # A call that one limit refuses must not use up the others.
            for scope, rate in taken:
                await self.store.update(f"rate:{scope}", rate.refund, rate.seconds)
            raise
        return await proceed(call)


async def take(store: Store, scope: str, rate: Rate) -> None:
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
