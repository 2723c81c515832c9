"""The risks that the phrasebook has for a server's tools. A person decides whether to set them."""

from collections.abc import Sequence

from mcp_tools.config import Config, SourceConfig
from mcp_tools.config.examples import ExamplesFile, read_examples
from mcp_tools.phrasebook import outlines
from mcp_tools.phrasebook.provenance import Origin, origin_of
from mcp_tools.tool import Risk, Tool


def known_risks(tools: Sequence[Tool], settings: SourceConfig, config: Config) -> dict[Tool, Risk]:
    """The phrasebook's risk for each tool that has none from its server or the config."""
    risks = _risks_of(settings)
    wanting = config.without_risk(tools)
    return {tool: risks[tool.own_name] for tool in wanting if tool.own_name in risks}


def has_risks(settings: SourceConfig) -> bool:
    return bool(_risks_of(settings))


def _risks_of(settings: SourceConfig) -> dict[str, Risk]:
    """The risks for this very package or URL. Tool names prove nothing: any can be copied."""
    origin = origin_of(settings)
    if origin is None:
        return {}
    for outline in outlines():
        if origin.name in outline.origins:
            entry = read_examples(outline.file)
            if _registry_of(origin, entry) == origin.registry:
                return entry.risks
    return {}


def _registry_of(origin: Origin, entry: ExamplesFile) -> str | None:
    """Where the entry's origin of this name is published. Only a bare name does not show it."""
    if "://" in origin.name:
        return "url"
    if origin.name.startswith("@"):
        return "npm"
    return "image" if "/" in origin.name else entry.registry
