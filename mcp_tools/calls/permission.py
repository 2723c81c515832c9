"""A call is judged once more as it is sent, since access may have been narrowed while it waited."""

import time
from dataclasses import dataclass

from mcp.types import CallToolResult

from mcp_tools.call import Call
from mcp_tools.calls.stage import Proceed
from mcp_tools.catalog import Catalog
from mcp_tools.catalog.snapshot import denied
from mcp_tools.config import Config
from mcp_tools.errors import AccessError, Code, ToolError, passing_failure
from mcp_tools.tool import Caller

_FRESH_SECONDS = 0.05
"""A token that was checked this recently is not looked up again."""


@dataclass(frozen=True)
class Permission:
    catalog: Catalog

    async def __call__(self, call: Call, proceed: Proceed) -> CallToolResult:
        caller = call.caller
        if call.parent or time.monotonic() - call.began > _FRESH_SECONDS:
            caller = await _as_of_now(caller)
        if caller != call.caller or self.catalog.config is not call.snapshot.config:
            _require_still_allowed(call, caller, self.catalog.config)
        return await proceed(call)


async def _as_of_now(caller: Caller) -> Caller:
    try:
        return await caller.as_of_now()
    except AccessError as error:
        if error.status >= 500:
            raise passing_failure(str(error)) from None
        raise ToolError(Code.PERMISSION_DENIED, str(error), next="Tell the user.") from None


def _require_still_allowed(call: Call, caller: Caller, config: Config) -> None:
    role, changes = config.role_of(caller), config.overrides(*call.tool.spellings)
    risk = changes.get("risk", call.tool.risk)
    if not (role.permits(call.tool) and changes.get("enabled", True)) or risk.exceeds(
        role.max_risk
    ):
        raise denied(call.name, caller)
    if risk.exceeds(call.tool.risk) or (changes.get("confirm") and not call.approval):
        raise ToolError(
            Code.TOOL_CHANGED,
            f"The rules for {call.name} were tightened while this call waited.",
            next="Call it again.",
            retryable=True,
        )
