"""What an API refuses in any definition, strict or not. One such tool fails the whole request."""

from mcp import types

from mcp_tools.agent.formats import Format
from mcp_tools.agent.formats.openai_chat import OpenAIChat
from mcp_tools.schemas.portable import with_aliases
from mcp_tools.tool import Json

_CHAT_DESCRIPTION_LENGTH = 1_024


def fitted(tool: types.Tool, schema: Json, format: Format) -> types.Tool:
    """The tool with this schema, within the API's limits."""
    description = tool.description or ""
    if type(format) is OpenAIChat and len(description) > _CHAT_DESCRIPTION_LENGTH:
        description = f"{description[: _CHAT_DESCRIPTION_LENGTH - 1]}…"
    if format.vendor == "anthropic":
        schema = with_aliases(schema)
    return tool.model_copy(update={"description": description, "input_schema": schema})
