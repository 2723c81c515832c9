"""The shapes of the gateway's own replies."""

import json
from typing import Any

from mcp.types import CallToolResult, TextContent
from pydantic_core import to_json

from mcp_tools.errors import Code, ToolError
from mcp_tools.exact import compact as compact

MAX_RESULT_BYTES = 64 * 2**20
"""From any source. Each source refuses a larger one as early as it can."""

_NOTE = {"mcp-tools/note": True}


def reply(value: Any) -> CallToolResult:
    """One text block and no duplicate: some clients show the model both channels."""
    return CallToolResult(content=[TextContent(text=compact(value))])


def failure(error: ToolError) -> CallToolResult:
    """The error object in both channels: clients differ in which one they show."""
    # A pack may put anything in its error, and it must still be JSON that can be sent.
    message = error.message.encode(errors="replace").decode()
    body = {"error": error.to_dict() | {"message": message}}
    text = to_json(body, serialize_unknown=True, bytes_mode="base64", inf_nan_mode="strings")
    return CallToolResult(
        content=[TextContent(text=text.decode())],
        structured_content=json.loads(text),
        is_error=True,
    )


def too_large() -> ToolError:
    return ToolError(
        Code.TOO_LARGE,
        f"The tool ran, but its result is larger than {MAX_RESULT_BYTES // 2**20} MiB.",
        next="If the call only reads, ask for less. Otherwise do not repeat it.",
        executed="yes",
    )


def note(text: str) -> TextContent:
    """The gateway's own remark beside a result. It is not part of the data."""
    return TextContent(text=text, _meta=_NOTE)


def split_note(result: CallToolResult) -> tuple[CallToolResult, str | None]:
    """The result without the note that ends it, and that note."""
    match result.content:
        case [*data, TextContent(text=text, meta=meta)] if meta == _NOTE and len(text) < 400:
            return result.model_copy(update={"content": data}), text
    return result, None


def text_of(result: CallToolResult) -> str:
    return "\n".join(block.text for block in result.content if isinstance(block, TextContent))
