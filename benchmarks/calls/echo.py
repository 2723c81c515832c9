"""The upstream's read as a pack, which runs in the gateway's own process."""

from mcp_tools import ToolPack

pack = ToolPack("local", "Echoes.")


@pack.tool(risk="read")
async def read(text: str) -> str:
    """Return the text."""
    return text
