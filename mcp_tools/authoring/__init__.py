"""For those who write packs: start one, check it, document it, and see what is installed."""

from mcp_tools.authoring.checks import Finding, Report, Rule, check

__all__ = ["Finding", "Report", "Rule", "check"]
