"""A call's arguments fit its tool's schema, after repair, and hold no stand-in for data."""

from difflib import get_close_matches
from weakref import WeakKeyDictionary

from cachetools import cached

from mcp_tools.call import Request
from mcp_tools.common.exact_json import compact, scalars
from mcp_tools.common.tasks import in_thread_if
from mcp_tools.common.text import enumerate_within
from mcp_tools.config import Config
from mcp_tools.errors import Code, ToolError
from mcp_tools.results.pending import Pending
from mcp_tools.results.storage import HANDLE
from mcp_tools.schemas import Shape
from mcp_tools.schemas.checker import Checker
from mcp_tools.schemas.portable import own_names, without_aliases
from mcp_tools.secrets import has_marker
from mcp_tools.tool import Json, Risk, Tool

_SAME_NAME = 0.8
"""How alike two names must be to count as spellings of one, such as `dryRun` and `dry_run`."""
_HANDLES_LOOKED_UP = 20


def checked_arguments(request: Request, tool: Tool) -> Json:
    """Raises `INVALID_ARGUMENTS` or `TOO_LARGE`."""
    checker, own = _checker_of(tool)
    misplaced = _misplaced_parameters(request, tool)
    try:
        if misplaced:
            fields = enumerate_within(misplaced, 200)
            raise checker.refusal([f"The tool's fields go inside arguments. Found: {fields}."])
        arguments, left_out = checker.check(without_aliases(request.given, own))
    except ToolError as error:
        if error.code == Code.INVALID_ARGUMENTS and (misplaced or not request.given):
            error.next = _right_form(tool)
        raise
    if left_out:
        names = enumerate_within(left_out, 100)
        request.attempt.notes.append(f"Left out, since they take no null: {names}.")
    if tool.risk is not Risk.READ and has_marker(compact(arguments)):
        raise ToolError(
            Code.INVALID_ARGUMENTS,
            "The arguments hold a [hidden-credential:…] marker, which stands for a value that "
            "you were not shown. Writing it could replace the real one.",
            next="Change only the parts that do not hold it, or ask the user to do it.",
        )
    return arguments


async def require_no_handle(request: Request, tool: Tool, pending: Pending, config: Config) -> None:
    """Refuse a result's handle, which the tool would write in the data's place.

    It comes before the schema's check, to which a handle in place of a list is only "not a list".
    """
    if request.parent:
        return

    def lookalikes() -> list[str]:
        texts = (item for item in scalars(request.opened) if isinstance(item, str))
        return list(filter(HANDLE.fullmatch, texts))[:_HANDLES_LOOKED_UP]

    for handle in await in_thread_if(request.is_large, lookalikes):
        if await pending.knows(handle, request.caller):
            raise _handle_refusal(request, tool, handle, config)


def _handle_refusal(request: Request, tool: Tool, handle: str, config: Config) -> ToolError:
    message = f"{handle} is the handle of a result, which {request.name} cannot read."
    if not config.allows_scripts(request.caller):
        return ToolError(Code.INVALID_ARGUMENTS, message, next="Read it, and pass on the data.")
    fields = request.opened if len(compact(request.opened)) < 2_000 else {"…": handle}
    arguments = repr(fields).replace(repr(handle), "data")
    return ToolError(
        Code.INVALID_ARGUMENTS,
        message,
        next=f"To pass the result itself, send details.script through {tool.risk.call_tool}. "
        "If the tool wants text and data is JSON, pass json.dumps(data).",
        details={
            "script": f"data = await result({handle!r})\nawait call({request.name!r}, {arguments})"
        },
    )


def _misplaced_parameters(request: Request, tool: Tool) -> list[str]:
    """Of the fields beside `arguments`, those that were meant for the tool. Clients add others."""
    if not request.misplaced:
        return []
    shape = Shape.of(tool.input_schema)
    if shape.allows_extras and request.given is None:
        return list(request.misplaced)
    parameters = [name.lower() for name in shape.properties]
    return [
        field
        for field in request.misplaced
        if field in shape.properties
        or get_close_matches(field.rpartition(".")[2][:200].lower(), parameters, cutoff=_SAME_NAME)
    ]


@cached(WeakKeyDictionary(), key=lambda tool: tool)
def _checker_of(tool: Tool) -> tuple[Checker, dict[str, str]]:
    # In a write, a null that is dropped may be a change that is lost.
    checker = Checker(
        tool.input_schema,
        null_parameters=tool.null_parameters,
        refuses_nulls=tool.risk is not Risk.READ,
    )
    return checker, own_names(Shape.of(tool.input_schema).properties)


def _right_form(tool: Tool) -> str:
    """Some clients empty a free-form object on the way, and only a string gets through."""
    shape = Shape.of(tool.input_schema)
    arguments = dict.fromkeys(shape.required or list(shape.properties)[:1], "…")
    as_object = compact({"name": tool.name, "arguments": arguments})
    as_string = compact({"name": tool.name, "arguments": compact(arguments)})
    return f"Send {as_object}. If the object arrives empty, send it as a JSON string: {as_string}."
