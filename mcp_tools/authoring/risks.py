"""Tools whose risk is a default, and not their author's word."""

from collections.abc import Iterator

from mcp_tools.authoring.findings import Finding, Rule
from mcp_tools.catalog.mount import Mount
from mcp_tools.common.text import enumerate_within
from mcp_tools.config import Config
from mcp_tools.pack.toolpack import ToolPack


def missing_risks(pack: Mount, python: ToolPack | None, config: Config) -> Iterator[Finding]:
    tools = [tool for tool in pack.listing.tools if not config.sets_risk_of(tool)]
    if python:
        for tool in tools:
            if not tool.skill and not python.declarations[tool.own_name].declares_risk:
                message = "It declares no risk, so it counts as write."
                yield Finding(Rule.NO_RISK, tool.name, message)
    elif assumed := [tool.name for tool in tools if tool.risk_is_assumed]:
        names = enumerate_within(assumed, 400)
        message = f"These declare no risk, so they count as destructive: {names}."
        yield Finding(Rule.NO_RISK, pack.name, message)
