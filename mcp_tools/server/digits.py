"""Long numbers in arguments and in structured content, which the SDK cannot carry.

Left alone, it reads each as a float, and writes a `Decimal` as a string. That is what a client in
the same process gets.
"""

from decimal import Decimal
from functools import partial
from typing import Any

from mcp import types
from mcp.server import Server, ServerRequestContext
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mcp_tools.common.exact_json import (
    MARK,
    dump,
    least_size,
    loads,
    may_round,
    parse,
    scalars,
    unmark,
)
from mcp_tools.common.tasks import QUICK_BYTES, in_thread_if
from mcp_tools.replies import with_marked_numbers


def marking_numbers(server: Server) -> Server:
    """The server, for a transport that passes what it sends through `unmark`.

    One that is not HTTP also passes what it receives through `keep_digits`.
    """
    entry = server.get_request_handler("tools/call")
    assert entry is not None

    async def call_tool(context: ServerRequestContext, params: types.CallToolRequestParams) -> Any:
        params.arguments = await _exact_arguments(context, params.arguments)
        result = await entry.handler(context, params)
        if not isinstance(result, types.CallToolResult):
            return result
        is_large = least_size([result.structured_content, result.meta], QUICK_BYTES) > QUICK_BYTES
        return await in_thread_if(is_large, partial(with_marked_numbers, result))

    server.add_request_handler("tools/call", types.CallToolRequestParams, call_tool)
    return server


def keep_digits(message: types.JSONRPCMessage, text: str) -> None:
    """Put a call's arguments inside a string, if the SDK has rounded any that `text` holds."""
    if isinstance(message, types.JSONRPCRequest) and (exact := _call_that_would_round(text)):
        message.params = (message.params or {}) | {
            "arguments": {MARK: dump(exact["params"]["arguments"])}
        }


async def _exact_arguments(context: ServerRequestContext, arguments: Any) -> Any:
    if arguments and MARK in arguments:
        return loads(arguments[MARK])
    if isinstance(context.request, Request):
        body = await context.request.body()  # The transport has read it, and it is kept.
        if message := _call_that_would_round(body.decode(errors="replace")):
            return message["params"]["arguments"]
    return arguments


def _call_that_would_round(text: str) -> Any:
    """The message with every digit, if it is a call whose arguments need that. Otherwise None."""
    if not (may_round(text) and (parsed := parse(text))):
        return None
    match parsed.value:
        case {"method": "tools/call", "params": {"arguments": dict(arguments)}}:
            if any(isinstance(item, Decimal) for item in scalars(arguments)):
                return parsed.value
    return None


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
