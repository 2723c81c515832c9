"""For those who write packs: start one, check it, document it, and see what is installed."""

from mcp_tools.authoring.checks import Finding, Report, Rule, check
from mcp_tools.authoring.installed import Installed, installed_packs
from mcp_tools.authoring.reference import reference
from mcp_tools.authoring.scaffold import create_project
from mcp_tools.authoring.targets import Target, find_targets

__all__ = [
    "Finding",
    "Installed",
    "Report",
    "Rule",
    "Target",
    "check",
    "create_project",
    "find_targets",
    "installed_packs",
    "reference",
]
