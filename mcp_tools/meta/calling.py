"""What a call tool adds to a call, each to spare the model a round trip.

The error for a wrong name holds what a search for it would have given, and a script can be saved
by the call that runs it.
"""

import json
from collections.abc import Iterable
from contextlib import suppress

import anyio.to_thread
from mcp.types import CallToolResult

from mcp_tools.call import Request
from mcp_tools.common.text import shorten
from mcp_tools.errors import Code, ToolError
from mcp_tools.gateway import Gateway
from mcp_tools.meta.definitions import can_save
from mcp_tools.replies import note, split_note, text_of
from mcp_tools.scripts.saved.checks import checked_name
from mcp_tools.sources.scripts.definition import DefinitionError, parse, tools_named
from mcp_tools.tool import SAVE_TOOL

_NOTE_BYTES = 300


async def run_tool(gateway: Gateway, request: Request) -> CallToolResult:
    try:
        return await gateway.run(request)
    except ToolError as error:
        if error.code != Code.TOOL_NOT_FOUND:
            raise
        raise await _with_nearest(gateway, request, error, [request.name]) from None


async def run_script(gateway: Gateway, script: Request, save_as: str | None) -> CallToolResult:
    name = save_as and checked_name(save_as)
    try:
        result = await gateway.run(script)
    except ToolError as error:
        if error.code != Code.TOOL_NOT_FOUND:
            raise
        guesses: Iterable[str] = ()
        with suppress(DefinitionError):
            guesses = tools_named(await anyio.to_thread.run_sync(parse, script.given["script"]))
        raise await _with_nearest(gateway, script, error, guesses) from None
    if not name:
        return result
    remark = note(await _save(gateway, script, name))
    return result.model_copy(update={"content": [*result.content, remark]})


async def _with_nearest(
    gateway: Gateway, request: Request, error: ToolError, names: Iterable[str]
) -> ToolError:
    tools = await gateway.searcher.nearest(names, request.caller)
    if not tools:
        return error
    return error.but(
        next=f"details.tools has the nearest tools, ready to call. {error.next}",
        details=error.details | {"tools": tools},
    )


async def _save(gateway: Gateway, script: Request, name: str) -> str:
    """Save a script that has run, and say how that went. The result stands either way.

    The request has no channel, since a client answers a question by sending the whole call again.
    """
    with suppress(ToolError):
        await gateway.catalog.find(SAVE_TOOL, script.caller)  # Its source may still be starting.
    if not can_save(gateway.catalog.current(script.caller)):
        return "It ran, but is not saved: you cannot save scripts here."
    arguments = {"name": name, "script": script.given["script"]}
    try:
        reply = await gateway.run(Request(SAVE_TOOL, arguments, script.caller, script.max_risk))
    except ToolError as error:
        cause = shorten(error.message.removeprefix("Not saved: "), _NOTE_BYTES)
        if error.code == Code.CONFLICT:
            cause += f" {error.next}"
        return f"It ran, but is not saved: {cause} To save it without a run, call {SAVE_TOOL}."
    data, _ = split_note(reply)
    saved = json.loads(text_of(data))
    return f"Saved as {shorten(saved['name'] + saved['signature'], _NOTE_BYTES)}, {saved['risk']}."
