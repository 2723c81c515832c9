"""A call that succeeds teaches what its tool returns, and which hit of a search was wanted."""

from dataclasses import dataclass

from mcp.types import CallToolResult

from mcp_tools.call import Call
from mcp_tools.calls.stage import Proceed
from mcp_tools.results.shapes import Shapes
from mcp_tools.search.learning import Pairing


@dataclass(frozen=True)
class Learning:
    shapes: Shapes
    pairing: Pairing

    async def __call__(self, call: Call, proceed: Proceed) -> CallToolResult:
        result = await proceed(call)
        self.shapes.note(call.caller, call.tool, result)
        if call.parent is None or call.is_in_script:  # What a tool calls, no caller chose.
            self.pairing.note_call(call.caller, call.tool)
        return result
