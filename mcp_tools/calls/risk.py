"""A call tool, or a tool calling another, runs nothing riskier than itself."""

from mcp.types import CallToolResult

from mcp_tools.call import Call
from mcp_tools.calls.stage import Proceed
from mcp_tools.errors import Code, ToolError

MAX_DEPTH = 8


async def risk_ceiling(call: Call, proceed: Proceed) -> CallToolResult:
    risk = call.tool.risk
    if len(call.ancestors) > MAX_DEPTH:
        raise ToolError(
            Code.LOOP_DETECTED,
            f"Tools are calling each other more than {MAX_DEPTH} levels deep.",
            next="Tell the user that the tool has a fault.",
        )
    if not risk.exceeds(call.max_risk):
        return await proceed(call)
    if call.parent and not call.is_in_script:
        raise ToolError(
            Code.PERMISSION_DENIED,
            f"{call.parent.name} ({call.max_risk}) may not call {call.name} ({risk}).",
            next="Tell the user that the calling tool declares too low a risk.",
        )
    raise ToolError(
        Code.WRONG_CALL_TOOL,
        f"{call.name} has risk {risk}, which {call.max_risk.call_tool} does not run.",
        next=f"{'Send the script' if call.parent else 'Call it'} through {risk.call_tool}.",
        details={"call_tool": risk.call_tool},
    )
