"""From a source's own listing to the catalog's: schemas checked, names given, config applied."""

from dataclasses import replace

from mcp_tools.catalog.names import tool_names
from mcp_tools.config import Config, SourceConfig
from mcp_tools.errors import Code, ToolError
from mcp_tools.schemas import SchemaError, Shape, compile_schema, normalize
from mcp_tools.sources import Listing
from mcp_tools.text import digest

MAX_TOOLS = 50_000


def checked(listing: Listing) -> Listing:
    """With every schema in one dialect. A tool whose schema is broken is skipped."""
    if len(listing.tools) > MAX_TOOLS:
        message = f"It lists {len(listing.tools):,} tools; the limit is {MAX_TOOLS:,}."
        raise ToolError(Code.TOO_LARGE, message, next="Tell the user.")
    tools, skipped = [], dict(listing.skipped)
    for tool in listing.tools:
        try:
            compile_schema(schema := normalize(tool.input_schema))
            tools.append(replace(tool, input_schema=schema))
        except SchemaError as error:
            skipped[tool.name] = str(error)
    return replace(listing, tools=tools, skipped=skipped)


def named(
    listing: Listing, pack: str, prefix: str, settings: SourceConfig, config: Config
) -> Listing:
    """Under catalog names, and as the `[tools]` tables want it."""
    # Skipped tools count, so that mending one does not rename another.
    names = tool_names(prefix, {*(tool.name for tool in listing.tools), *listing.skipped})
    overrides = {own: config.overrides(name, f"{pack}__{own}") for own, name in names.items()}
    enabled = {own for own, changes in overrides.items() if changes.pop("enabled", True)}
    tools, skipped = [], {own: why for own, why in listing.skipped.items() if own in enabled}
    for tool in (tool for tool in listing.tools if tool.name in enabled):
        changes = overrides[tool.name]
        ids_from = changes.pop("ids_from", tool.ids_from)
        if unknown := ids_from and ids_from.keys() - Shape.of(tool.input_schema).properties.keys():
            skipped[tool.name] = (
                f"ids_from names {min(unknown)}, which is not one of its parameters"
            )
            continue
        tools.append(
            replace(
                tool,
                name=names[tool.name],
                own_name=tool.name,
                pack=pack,
                source=digest(settings.identity, tool.source),
                ids_from={p: tuple(names.get(n, n) for n in ns) for p, ns in ids_from.items()},
                **changes,
            )
        )
    return replace(listing, tools=tools, skipped=skipped)
