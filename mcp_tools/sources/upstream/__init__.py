"""Other MCP servers as sources."""

from mcp_tools.sources.upstream.connection import last_crash
from mcp_tools.sources.upstream.personal import PersonalServer
from mcp_tools.sources.upstream.source import UpstreamSource

__all__ = ["PersonalServer", "UpstreamSource", "last_crash"]
