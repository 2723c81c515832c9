"""Checks of a whole setup, each of which says how to fix what it finds."""

from mcp_tools.doctor.examine import examine

__all__ = ["examine"]
