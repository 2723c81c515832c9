"""Pages for whoever runs the gateway: rendered on the server, with no script."""

from mcp_tools.server.console.app import console_routes

__all__ = ["console_routes"]
