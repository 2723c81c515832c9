"""What the stages have to tell the model goes in one last block, apart from the data."""

from mcp.types import CallToolResult

from mcp_tools.call import Call
from mcp_tools.calls.stage import Proceed
from mcp_tools.replies import note, split_note


async def add_notes(call: Call, proceed: Proceed) -> CallToolResult:
    result = await proceed(call)
    if not call.notes:
        return result
    data, earlier = split_note(result)
    text = " ".join(filter(None, [earlier, *call.notes]))
    return data.model_copy(update={"content": [*data.content, note(text)]})
