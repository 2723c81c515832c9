"""A tool's presentation: what its server tells the client, and not the model.

That is its title, icons, annotations and `_meta`, which holds its MCP Apps page.
"""

from mcp import types

from mcp_tools.tool import Json

APPS_EXTENSION = "io.modelcontextprotocol/ui"
_OLDER_PAGE_KEY = "ui/resourceUri"
"""Deprecated, but some servers write nothing else, and some hosts read nothing else."""


def presentation_of(tool: types.Tool) -> Json:
    """A tool's presentation, without the two hints that make up its risk."""
    fields = tool.model_dump(
        mode="json",
        by_alias=True,
        exclude_none=True,
        include={"title", "icons", "annotations", "meta"},
        exclude={"annotations": {"read_only_hint", "destructive_hint"}},
    )
    return {name: value for name, value in fields.items() if value}


def asks_for_a_person(presentation: Json) -> bool:
    """Whether the server wants a person to confirm every call.

    A client that sees only our call tools cannot know this, so the gateway has to ask.
    """
    return _meta(presentation).get("anthropic/requiresUserInteraction") is True


def is_visible_to(audience: str, presentation: Json) -> bool:
    """Whether MCP Apps lets the `model`, or an `app`, call the tool. Both may by default."""
    visibility = _ui(presentation).get("visibility")
    return audience in visibility if isinstance(visibility, list) else True


def page_of(presentation: Json) -> str | None:
    """The URI of the tool's MCP Apps page, if it has one."""
    uri = _ui(presentation).get("resourceUri") or _meta(presentation).get(_OLDER_PAGE_KEY)
    return uri if isinstance(uri, str) else None


def with_page(uri: str, presentation: Json) -> Json:
    if uri == page_of(presentation):
        return presentation
    ui = _ui(presentation) | {"resourceUri": uri}
    return _with_meta(presentation, {"ui": ui, _OLDER_PAGE_KEY: uri})


def only_for(audience: str, presentation: Json) -> Json:
    return _with_meta(presentation, {"ui": _ui(presentation) | {"visibility": [audience]}})


def without_app(presentation: Json) -> Json:
    """The presentation for a client that does not support MCP Apps."""
    meta = _meta(presentation)
    others = {key: value for key, value in meta.items() if key not in ("ui", _OLDER_PAGE_KEY)}
    if others == meta:
        return presentation
    return presentation | {"_meta": others or None}


def _with_meta(presentation: Json, entries: Json) -> Json:
    return presentation | {"_meta": _meta(presentation) | entries}


def _meta(presentation: Json) -> Json:
    return presentation.get("_meta") or {}


def _ui(presentation: Json) -> Json:
    ui = _meta(presentation).get("ui")
    return ui if isinstance(ui, dict) else {}
