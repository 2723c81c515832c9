"""The shape of each result is noted, so that `describe_tools` can say what a tool returns."""

from dataclasses import dataclass

from mcp.types import CallToolResult

from mcp_tools.call import Call
from mcp_tools.calls.stage import Proceed
from mcp_tools.results.shapes import Shapes


@dataclass(frozen=True)
class Learning:
    shapes: Shapes

    async def __call__(self, call: Call, proceed: Proceed) -> CallToolResult:
        result = await proceed(call)
        self.shapes.note(call.caller, call.tool, result)
        return result
