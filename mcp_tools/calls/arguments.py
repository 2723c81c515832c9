"""The arguments fit the tool's own schema, after lossless repair."""

from difflib import get_close_matches
from weakref import WeakKeyDictionary

from cachetools import cached
from mcp.types import CallToolResult

from mcp_tools.call import Call
from mcp_tools.calls.stage import Proceed
from mcp_tools.common.text import enumerate_within
from mcp_tools.errors import Code, ToolError
from mcp_tools.replies import compact
from mcp_tools.schemas import Shape
from mcp_tools.schemas.checker import Checker
from mcp_tools.schemas.portable import own_names, without_aliases
from mcp_tools.tool import Risk, Tool

_SAME_NAME = 0.8
"""How alike two names must be to count as spellings of one, such as `dryRun` and `dry_run`."""


async def check_arguments(call: Call, proceed: Proceed) -> CallToolResult:
    checker, own = _checker_of(call.tool)
    misplaced = _misplaced_parameters(call)
    try:
        if misplaced:
            fields = enumerate_within(misplaced, 200)
            raise checker.refusal([f"The tool's fields go inside arguments. Found: {fields}."])
        call.arguments, left_out = checker.check(without_aliases(call.given, own))
    except ToolError as error:
        if error.code == Code.INVALID_ARGUMENTS and (misplaced or not call.given):
            error.next = _right_form(call.tool)
        raise
    if left_out:
        call.notes.append(f"Left out, since they take no null: {enumerate_within(left_out, 100)}.")
    return await proceed(call)


def _misplaced_parameters(call: Call) -> list[str]:
    """Of the fields beside `arguments`, those that were meant for the tool. Clients add others."""
    if not call.misplaced:
        return []
    shape = Shape.of(call.tool.input_schema)
    if shape.allows_extras and call.given is None:
        return list(call.misplaced)
    parameters = [name.lower() for name in shape.properties]
    return [
        field
        for field in call.misplaced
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
