"""A server with an MCP App, built with the SDK's extension. Its argument marks what it returns."""

import sys

from mcp import types
from mcp.server import MCPServer
from mcp.server.apps import Apps, client_supports_apps
from mcp.server.mcpserver import Context

MARK, *HELPERS = sys.argv[1:]
PAGE = "ui://widget/index.html"
READ = types.ToolAnnotations(read_only_hint=True)

apps = Apps()
apps.add_html_resource(PAGE, f"<p>{MARK}</p>")


def rows(count):
    found = [f"{MARK} row {number}" for number in range(count)]
    content = [types.TextContent(text="\n".join(found))]
    return types.CallToolResult(content=content, structured_content={"rows": found})


@apps.tool(resource_uri=PAGE, name=f"show_{MARK}", annotations=READ)
def show(count: int = 1) -> types.CallToolResult:
    """Show a chart."""
    return rows(count)


def helper(count: int = 1) -> types.CallToolResult:
    """Refresh a chart."""
    if count < 0:
        return rows(1).model_copy(update={"is_error": True})
    return rows(count)


for name in HELPERS:
    apps.tool(resource_uri=PAGE, name=name, visibility=["app"])(helper)

server = MCPServer("app", extensions=[apps])


@server.tool(name=f"negotiated_{MARK}", annotations=READ, meta={"ui": {"visibility": ["model"]}})
def negotiated(context: Context) -> bool:
    return client_supports_apps(context)


server.run()
