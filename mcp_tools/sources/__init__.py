"""Where tools come from."""

from mcp_tools.sources.source import Host, Listing, Previewing, Recipe, Relaying, SlowToList, Source

__all__ = ["Host", "Listing", "Previewing", "Recipe", "Relaying", "SlowToList", "Source"]
