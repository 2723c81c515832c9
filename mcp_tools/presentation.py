"""What a server tells the client about a tool, apart from what it tells the model."""

from mcp import types

from mcp_tools.tool import Json


def presentation_of(tool: types.Tool) -> Json:
    """Its title, icons, annotations and `_meta`, less the two hints that make up its risk."""
    fields = tool.model_dump(
        mode="json",
        by_alias=True,
        exclude_none=True,
        include={"title", "icons", "annotations", "meta"},
        exclude={"annotations": {"read_only_hint", "destructive_hint"}},
    )
    return {name: value for name, value in fields.items() if value}


def asks_for_a_person(presentation: Json) -> bool:
    """Whether a client must ask before every call. It cannot, when it sees only a call tool."""
    return presentation.get("_meta", {}).get("anthropic/requiresUserInteraction") is True


def is_visible_to(audience: str, presentation: Json) -> bool:
    """Whether MCP Apps lets the `model`, or an `app`, call the tool. Both may by default."""
    visibility = _ui(presentation).get("visibility")
    return audience in visibility if isinstance(visibility, list) else True


def _ui(presentation: Json) -> Json:
    ui = presentation.get("_meta", {}).get("ui")
    return ui if isinstance(ui, dict) else {}
