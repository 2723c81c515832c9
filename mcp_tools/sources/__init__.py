"""Where tools come from."""

from mcp_tools.sources.source import (
    HoldsCredentials,
    Host,
    Listing,
    Previewing,
    Recipe,
    Relaying,
    Remembering,
    SlowToList,
    Source,
    not_configured,
)

__all__ = [
    "HoldsCredentials",
    "Host",
    "Listing",
    "Previewing",
    "Recipe",
    "Relaying",
    "Remembering",
    "SlowToList",
    "Source",
    "not_configured",
]
