"""An upstream that does next to nothing, so that what stands before it is what gets measured."""

import json
from functools import cache
from typing import Any

import anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

_SCHEMA = {
    "type": "object",
    "properties": {
        "text": {"type": "string"},
        "fail": {"type": "boolean"},
        "rows": {"type": "integer"},
    },
    "required": ["text"],
}
_TOOLS = [
    types.Tool(
        name=name,
        description=f"Return the text, as a {name}.",
        input_schema=_SCHEMA,
        annotations=types.ToolAnnotations(read_only_hint=name == "read", destructive_hint=False),
    )
    for name in ("read", "write")
]


async def _list_tools(context: object, params: object) -> types.ListToolsResult:
    return types.ListToolsResult(tools=_TOOLS)


async def _call_tool(context: object, params: types.CallToolRequestParams) -> types.CallToolResult:
    arguments = params.arguments or {}
    if "rows" in arguments:
        table = {"text": arguments["text"], "rows": _rows(arguments["rows"])}
        content = types.TextContent(text=json.dumps(table))
        return types.CallToolResult(content=[content], structured_content=table)
    return types.CallToolResult(
        content=[types.TextContent(text=arguments["text"])], is_error=arguments.get("fail", False)
    )


@cache
def _rows(count: int) -> list[dict[str, Any]]:
    return [
        {"id": n, "name": f"Customer {n}", "email": f"c{n}@example.com", "tags": ["new", "paid"]}
        for n in range(count)
    ]


async def serve(server: Server[Any]) -> None:
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(serve, Server("echo", on_list_tools=_list_tools, on_call_tool=_call_tool))
