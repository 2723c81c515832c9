"""Sending the long numbers of structured content as numbers, which the SDK cannot.

Left alone, it writes a `Decimal` as a string. That is what a client in the same process gets.
"""

from typing import Any

from mcp import types
from mcp.server import Server, ServerRequestContext
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mcp_tools.common.exact_json import MARK, unmark
from mcp_tools.replies import with_marked_numbers


def marking_numbers(server: Server) -> Server:
    """The server, for a transport that passes what it sends through `unmark`."""
    entry = server.get_request_handler("tools/call")
    assert entry is not None

    async def call_tool(context: ServerRequestContext, params: types.CallToolRequestParams) -> Any:
        result = await entry.handler(context, params)
        return with_marked_numbers(result) if isinstance(result, types.CallToolResult) else result

    server.add_request_handler("tools/call", types.CallToolRequestParams, call_tool)
    return server


class UnmarkingApp:
    """Wraps the HTTP transport, which sends each message in one piece."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        held: Message | None = None

        async def send_unmarked(message: Message) -> None:
            nonlocal held
            if message["type"] == "http.response.start" and _states_length(message):
                held = message  # Until the body shows whether that length is still true.
                return
            body = message.get("body", b"")
            if MARK.encode() in body:
                message["body"] = unmark(body.decode()).encode()
                if held:
                    MutableHeaders(scope=held)["content-length"] = str(len(message["body"]))
            if held:
                await send(held)
                held = None
            await send(message)

        await self._app(scope, receive, send_unmarked)


def _states_length(start: Message) -> bool:
    return any(name.lower() == b"content-length" for name, _ in start.get("headers", ()))
