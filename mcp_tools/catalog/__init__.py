"""Every tool of every source, under one set of names."""

from mcp_tools.catalog.catalog import Catalog
from mcp_tools.catalog.describe import describe
from mcp_tools.catalog.mount import Mount, SourceView, State
from mcp_tools.catalog.snapshot import Snapshot, View

__all__ = ["Catalog", "Mount", "Snapshot", "SourceView", "State", "View", "describe"]
