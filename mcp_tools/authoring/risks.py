"""Tools whose risk is a default, and not their author's word."""

from collections.abc import Iterator

from mcp_tools.authoring.findings import Finding, Rule
from mcp_tools.catalog.mount import Mount
from mcp_tools.config import Config, ServerConfig
from mcp_tools.pack.toolpack import ToolPack
from mcp_tools.tool import Risk


def missing_risks(pack: Mount, python: ToolPack | None, config: Config) -> Iterator[Finding]:
    tools = [tool for tool in pack.listing.tools if not config.sets_risk_of(tool)]
    if python:
        for tool in tools:
            if not python.declarations[tool.own_name].declares_risk:
                message = "It declares no risk, so it counts as write."
                yield Finding(Rule.NO_RISK, tool.name, message)
    elif tools and _seems_unannotated(pack):
        message = "Every tool counts as destructive, as those without annotations do."
        yield Finding(Rule.NO_RISK, pack.name, message)


def _seems_unannotated(pack: Mount) -> bool:
    return (
        isinstance(pack.settings, ServerConfig)
        and not pack.settings.default_risk
        and all(tool.risk is Risk.DESTRUCTIVE for tool in pack.listing.tools)
    )
