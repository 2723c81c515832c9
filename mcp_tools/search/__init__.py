"""Finding tools for a query, and learning from which ones are then called."""

from mcp_tools.search.search import Search

__all__ = ["Search"]
