"""Checks of a whole setup, each of which says how to fix what it finds."""

from mcp_tools.doctor.examine import examine
from mcp_tools.doctor.report import Context, Finding, Level, Report, Size

__all__ = ["Context", "Finding", "Level", "Report", "Size", "examine"]
