"""What the meta-tools do.

A request may hold extra fields. A client's own, such as `toolCallId`, are ignored, and a misspelled
one is refused. To spare the model a round trip, the error for a wrong name holds what a search for
it would have given, and a script can be saved by the call that runs it.
"""

import json
from collections.abc import Collection, Iterable
from contextlib import suppress
from difflib import get_close_matches
from functools import partial
from typing import Any

import anyio.to_thread
from mcp.types import CallToolResult

from mcp_tools.call import SCRIPT, Channel, Request
from mcp_tools.catalog.admission import MAX_LENGTH
from mcp_tools.common.text import shorten
from mcp_tools.errors import Code, ToolError
from mcp_tools.gateway import Gateway, settled
from mcp_tools.meta.definitions import SCHEMAS, can_save
from mcp_tools.replies import failure, note, reply, split_note, text_of
from mcp_tools.results.pending import Work
from mcp_tools.results.select import compile_select
from mcp_tools.results.views import Query
from mcp_tools.schemas.checker import Checker
from mcp_tools.scripts.saved.checks import checked_name
from mcp_tools.sources.scripts.definition import DefinitionError, parse, tools_named
from mcp_tools.tool import SAVE_TOOL, Caller, Json, Risk

CALL_TOOLS = {
    "call_read_tool": Risk.READ,
    "call_write_tool": Risk.WRITE,
    "call_destructive_tool": Risk.ADMIN,
}
_CALL_FIELDS = SCHEMAS["call_write_tool"]["properties"].keys() - {"arguments"}

# The three call tools share a checker: a key on a read is harmless, and not worth a failed call.
_CHECKERS = {
    name: Checker(SCHEMAS["call_write_tool" if name in CALL_TOOLS else name]) for name in SCHEMAS
}
_NOTE_BYTES = 300


def meant_field(key: str, fields: Collection[str]) -> str | None:
    """The field that `key` misspells or abbreviates, as `args`, `q` and `key` do."""
    key = key[:200].lower()
    abbreviated = (field for field in fields if key in (field[0], *field.split("_")))
    return next(iter([*abbreviated, *get_close_matches(key, fields, n=1)]), None)


def without_extras(arguments: Any, fields: Collection[str]) -> Any:
    """Without what a client has added. A near miss stays, so that it is refused and named."""
    if not isinstance(arguments, dict):
        return arguments
    return {
        key: value
        for key, value in arguments.items()
        if key in fields
        or any(meant_field(name.rpartition(".")[2], fields) for name in names_within({key: value}))
    }


def names_within(extras: Json) -> tuple[str, ...]:
    """Their names, and as `params.limit`, those inside any that may wrap the real arguments."""
    names = []
    for key, value in extras.items():
        if isinstance(value, str) and value.lstrip().startswith("{"):
            with suppress(ValueError, RecursionError):
                value = json.loads(value)
        inner = value if isinstance(value, dict) else ()
        names += [key, *(f"{key}.{name}" for name in inner)]
    return tuple(names)


async def run_meta_tool(
    gateway: Gateway,
    name: str,
    arguments: Any,
    caller: Caller,
    channel: Channel,
    *,
    may_pend: bool = True,
) -> CallToolResult:
    if name == "read_result":
        # A page fits already, and is never stored again.
        result = await settled(_read_result(gateway, arguments, caller))
        return await gateway.results.fit(result, caller) if result.is_error else result

    try:
        work, query = _work(gateway, name, arguments or {}, caller, channel)
    except ToolError as error:
        return await gateway.results.fit(failure(error), caller)
    return await gateway.reply_to(work, caller, query, pends_on=channel if may_pend else None)


def _work(
    gateway: Gateway, name: str, arguments: Json, caller: Caller, channel: Channel
) -> tuple[Work, Query]:
    """What to do, and how to narrow its result. A malformed request is refused here."""
    if name not in CALL_TOOLS:
        method = gateway.search if name == "search_tools" else gateway.describe
        checked = _checked(name, arguments)

        async def look_up() -> CallToolResult:
            return reply(await method(**checked, caller=caller))

        return look_up, Query()
    # The tool's own arguments are judged later, once the tool and the caller's right to it are.
    given = {
        key: arguments[key] for key in _CALL_FIELDS if arguments.get(key) != "" and key in arguments
    }
    own = given if _is_only_a_name(given) else _CHECKERS[name].check(given).arguments
    query = Query(own.get("find"), own.get("select"))
    if query.select:
        compile_select(query.select)
    risk, key = CALL_TOOLS[name], own.get("idempotency_key")
    extras = _extras_of_call(arguments)
    if "save_as" in own and "script" not in own:
        message = "Only a script can be saved."
        raise ToolError(Code.INVALID_ARGUMENTS, message, next="Send script, or leave save_as out.")
    if "name" in own and "script" not in own:
        own_arguments, misplaced = arguments.get("arguments"), names_within(extras)
        request = Request(
            own["name"], own_arguments, caller, risk, key, channel, misplaced=misplaced
        )
        return partial(_run_tool, gateway, request), query
    if "name" in own or "script" not in own or arguments.get("arguments"):
        raise ToolError(
            Code.INVALID_ARGUMENTS,
            "Give either name and arguments, or script alone.",
            next='Send {"name":"pack__tool","arguments":{…}}, or {"script":"await call(…)"}.',
        )
    script = Request(SCRIPT, {"script": own["script"]}, caller, risk, key, channel, is_script=True)
    return partial(_run_script, gateway, script, own.get("save_as")), query


def _is_only_a_name(given: Json) -> bool:
    """Whether these are the fields of most calls, which need no check."""
    name = given.get("name")
    return len(given) == 1 and isinstance(name, str) and name.isascii() and len(name) <= MAX_LENGTH


async def _read_result(gateway: Gateway, arguments: Any, caller: Caller) -> CallToolResult:
    return await gateway.read_result(**_checked("read_result", arguments), caller=caller)


def _checked(name: str, arguments: Any) -> Json:
    return _CHECKERS[name].check(without_extras(arguments, SCHEMAS[name]["properties"])).arguments


def _extras_of_call(arguments: Json) -> Json:
    """What stands beside a call tool's fields. A misspelling of one that is missing is refused."""
    fields = SCHEMAS["call_write_tool"]["properties"]
    extras = {key: value for key, value in arguments.items() if key not in fields}
    for key in extras:
        if meant := meant_field(key, [field for field in fields if not arguments.get(field)]):
            raise ToolError(
                Code.INVALID_ARGUMENTS,
                f"There is no field named {shorten(key, 100)}. Did you mean {meant}?",
                next='Send {"name":"pack__tool","arguments":{…}}, with the tool\'s own fields '
                "inside arguments.",
            )
    return extras


async def _run_tool(gateway: Gateway, request: Request) -> CallToolResult:
    try:
        return await gateway.run(request)
    except ToolError as error:
        if error.code != Code.TOOL_NOT_FOUND:
            raise
        raise await _with_nearest(gateway, request, error, [request.name]) from None


async def _run_script(gateway: Gateway, script: Request, save_as: str | None) -> CallToolResult:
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
        result = await gateway.run(Request(SAVE_TOOL, arguments, script.caller, script.max_risk))
    except ToolError as error:
        cause = shorten(error.message.removeprefix("Not saved: "), _NOTE_BYTES)
        if error.code == Code.CONFLICT:
            cause += f" {error.next}"
        return f"It ran, but is not saved: {cause} To save it without a run, call {SAVE_TOOL}."
    data, _ = split_note(result)
    saved = json.loads(text_of(data))
    return f"Saved as {shorten(saved['name'] + saved['signature'], _NOTE_BYTES)}, {saved['risk']}."
