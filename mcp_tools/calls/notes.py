"""What the stages have to tell the model goes in one last block, apart from the data."""

from mcp.types import CallToolResult

from mcp_tools.call import Call
from mcp_tools.calls.stage import Proceed
from mcp_tools.replies import note


async def add_notes(call: Call, proceed: Proceed) -> CallToolResult:
    result = await proceed(call)
    if not call.notes:
        return result
    return result.model_copy(update={"content": [*result.content, note(" ".join(call.notes))]})
