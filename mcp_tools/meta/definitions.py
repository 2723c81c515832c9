"""What a model reads: the six meta-tools and the server's instructions."""

from collections.abc import Iterable

from mcp import types

from mcp_tools.common.text import enumerate_within
from mcp_tools.schemas import portable
from mcp_tools.tool import Json, Risk, Tool

_PACK_NAMES_BYTES = 1_000
_DIALECT: Json = {"$schema": "https://json-schema.org/draft/2020-12/schema"}


def _object(*required: str, **properties: Json) -> Json:
    return {"type": "object", "properties": properties} | (
        {"required": list(required)} if required else {}
    )


def _text(description: str) -> Json:
    return {"type": "string", "description": description}


_PAGE = {"type": "integer", "minimum": 1}
_CALL: dict[str, Json] = {
    "name": {"type": "string"},
    "arguments": {
        "description": "The tool's arguments: an object, or that object as a JSON string.",
        "anyOf": [{"type": "object", "additionalProperties": True}, {"type": "string"}],
    },
}
_KEY = _text("Normally omit. A call that repeats a key is not run again.")

SCHEMAS = {
    "search_tools": _object(
        query=_text("What you need to do, or a tool's name."),
        pack=_text("Search only this pack."),
        limit={"type": "integer", "minimum": 1, "maximum": 100, "default": 5},
        page=_PAGE,
        detail={"enum": ["brief", "full"], **_text("full adds each description and schema.")},
    ),
    "describe_tools": _object(
        "names",
        names={"type": "array", "items": {"type": "string"}, "minItems": 1, "maxItems": 50},
    ),
    "call_read_tool": _object("name", **_CALL),
    "call_write_tool": _object("name", **_CALL, idempotency_key=_KEY),
    "call_destructive_tool": _object("name", **_CALL, idempotency_key=_KEY),
    "read_result": _object(
        "handle",
        handle={"type": "string"},
        page=_PAGE,
        find=_text("Literal text. Returns the lines or rows that hold it, with their numbers."),
        select=_text("JMESPath over the whole JSON result, such as rows[?ok==`false`].id"),
    ),
}

_HOW_TO_SEARCH = (
    "Search for one need at a time, in a few plain words (action and object, no argument values), "
    "in the language of the tools' descriptions."
)


def instructions(packs: Iterable[str]) -> str:
    return (
        "This server holds many tools that are not listed. Before you say that you cannot do "
        f"something, look for a tool with search_tools. {_HOW_TO_SEARCH} A hit's signature is "
        "usually enough to call it; describe_tools gives the rest. Run it with the call tool that "
        "matches its risk. A large result comes in pages: narrow it with read_result's find or "
        "select before you read on. Every error says what to do next, and whether the call ran. "
        f"Packs: {enumerate_within(packs, _PACK_NAMES_BYTES) or 'see search_tools'}."
    )


def meta_tools(packs: Iterable[str]) -> list[types.Tool]:
    search = (
        f"Find tools by what they do. {_HOW_TO_SEARCH} An empty query lists the packs, or with "
        f"pack, that pack's tools. Packs: {enumerate_within(packs, _PACK_NAMES_BYTES)}."
    )
    described = [
        ("search_tools", Risk.READ, search),
        (
            "describe_tools",
            Risk.READ,
            "Get tools' full definitions, when a signature is not enough.",
        ),
        ("call_read_tool", Risk.READ, "Run a tool from search_tools whose risk is read."),
        ("call_write_tool", Risk.WRITE, "Run a tool from search_tools whose risk is write."),
        (
            "call_destructive_tool",
            Risk.DESTRUCTIVE,
            "Run a tool from search_tools whose risk is destructive or admin.",
        ),
        (
            "read_result",
            Risk.READ,
            "Read a truncated result by its handle, or wait for a pending one. "
            "Prefer find or select to reading every page.",
        ),
    ]
    return [
        types.Tool(
            name=name, description=text, input_schema=SCHEMAS[name], annotations=_hints(risk)
        )
        for name, risk, text in described
    ]


def listed(tool: Tool, *, exact: bool = False) -> types.Tool:
    """A catalog tool for `tools/list`. It has no output schema, which a cut result would break."""
    return types.Tool(
        name=tool.name,
        description=tool.description,
        input_schema=_DIALECT | tool.input_schema if exact else portable(tool.input_schema),
        annotations=_hints(tool.risk),
    )


def _hints(risk: Risk) -> types.ToolAnnotations:
    if risk is Risk.READ:
        return types.ToolAnnotations(read_only_hint=True)
    return types.ToolAnnotations(read_only_hint=False, destructive_hint=risk is not Risk.WRITE)
