"""Where tools come from."""

from mcp_tools.sources.source import HoldsCredentials, Host, Listing, Remembering, Source

__all__ = ["HoldsCredentials", "Host", "Listing", "Remembering", "Source"]
