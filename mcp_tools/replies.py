"""The shapes of the gateway's own replies."""

import json
import math
from decimal import Decimal
from typing import Any, TypeGuard

from mcp_types import CallToolResult, TextContent
from pydantic_core import to_json, to_jsonable_python

from mcp_tools.common.exact_json import ARRAYS, compact, dump, is_plain, loads, map_scalars, mark
from mcp_tools.common.text import encodable
from mcp_tools.errors import Code, ToolError

MAX_RESULT_BYTES = 64 * 2**20
"""The largest result of any source. Each refuses a larger one as early as it can."""

BYTES_META = "mcp-tools/bytes"
"""In the `_meta` of a block of JSON: the digests of its strings that are bytes, in base64."""
IS_JSON_META = "mcp-tools/is-json"
"""In the `_meta` of a text block where its tool's output schema does not tell, or misleads."""
INLINE_BYTES = 1_024
"""Inside JSON, a shorter value is a hash or an id rather than a file, and stays in place."""
NOTE_CHARACTERS = 400

_NOTE = {"mcp-tools/note": True}
_PRINTED = {"mcp-tools/printed": True}


def reply(value: Any) -> CallToolResult:
    """A value as JSON text only, since some clients would show structured content as well."""
    return CallToolResult(content=[TextContent(text=compact(value))])


def without_surrogates(value: Any) -> Any:
    """A copy with `?` for each lone surrogate. A key that would then be another's gets more."""
    if isinstance(value, dict):
        copy = {}
        for key, item in value.items():
            name = encodable(key) if isinstance(key, str) else key
            while name != key and isinstance(name, str) and (name in value or name in copy):
                name += "?"
            copy[name] = without_surrogates(item)
        return copy
    if isinstance(value, ARRAYS):
        return [without_surrogates(item) for item in value]
    return encodable(value) if isinstance(value, str) else value


def failure(error: ToolError) -> CallToolResult:
    """The error object in both channels: clients differ in which one they show."""
    # A pack may put anything in its error, and it must still be JSON that can be sent.
    body = {"error": without_surrogates(error.to_dict())}
    text = to_json(body, serialize_unknown=True, bytes_mode="base64", inf_nan_mode="strings")
    attached = error.attached or CallToolResult(content=[])
    return CallToolResult(
        content=[TextContent(text=text.decode()), *attached.content],
        structured_content=json.loads(text),
        is_error=True,
        _meta=attached.meta,
    )


def too_large() -> ToolError:
    return ToolError(
        Code.TOO_LARGE,
        f"The tool ran, but its result is larger than {MAX_RESULT_BYTES // 2**20} MiB.",
        next="If the call only reads, ask for less. Otherwise do not repeat it.",
        executed="yes",
    )


def note(text: str) -> TextContent:
    """The gateway's own remark beside a result. It is not part of the data."""
    return TextContent(text=text, _meta=_NOTE)


def printed(text: str) -> TextContent:
    """What a script printed. Like a note, it is not part of the data."""
    return TextContent(text=text, _meta=_PRINTED)


def split_note(result: CallToolResult) -> tuple[CallToolResult, str | None]:
    """The result without the blocks that are not data, and those as one text."""
    if not (notes := [block.text for block in result.content if _is_note(block)]):
        return result, None
    data = [block for block in result.content if not _is_note(block)]
    return result.model_copy(update={"content": data}), " ".join(notes)


def _is_note(block: object) -> TypeGuard[TextContent]:
    if not (isinstance(block, TextContent) and block.meta):
        return False
    return block.meta == _PRINTED or (block.meta == _NOTE and len(block.text) < NOTE_CHARACTERS)


def with_marked_numbers(result: CallToolResult) -> CallToolResult:
    """`sendable`, for a transport that passes its output through `unmark`.

    The SDK would write a `Decimal` as a string.
    """
    is_plain_text = all(map(_is_plain_text, result.content))
    if is_plain_text and is_plain([result.structured_content, result.meta]):
        return result  # Most results need no change.
    result = sendable(result)
    structured = map_scalars(result.structured_content, _marked)
    return result.model_copy(update={"structured_content": structured})


def _is_plain_text(block: object) -> bool:
    return isinstance(block, TextContent) and not block.meta and encodable(block.text) == block.text


def _marked(value: Any) -> Any:
    return mark(value) if isinstance(value, Decimal) else value


def sendable(result: CallToolResult) -> CallToolResult:
    """The result for pydantic to write, with infinity and NaN as strings and no lone surrogate.

    Pydantic would write the former as null, and fail on the latter.
    """
    fields = without_surrogates(result_fields(result))
    return CallToolResult.model_validate(map_scalars(fields, _finite_or_text))


def _finite_or_text(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def result_fields(result: CallToolResult) -> dict[str, Any]:
    """A result as JSON values, which `dump` writes with every number and string as it was."""
    fields: dict[str, Any] = json_values(result.model_dump(by_alias=True, exclude_none=True))
    return fields


def json_values(value: Any) -> Any:
    """A value as pydantic has it in JSON, but with its numbers and strings unchanged."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, dict):
        return {_json_key(key): json_values(item) for key, item in value.items()}
    if isinstance(value, ARRAYS):
        return [json_values(item) for item in value]
    if isinstance(value, Decimal) and value.is_finite():
        return value
    return to_jsonable_python(value, bytes_mode="base64")


def _json_key(key: object) -> str:
    if isinstance(key, str):
        return key
    (text,) = to_jsonable_python({key: None}, bytes_mode="base64")
    return str(text)


def dump_result(result: CallToolResult) -> str:
    """JSON that `load_result` reads back exactly."""
    return dump(result_fields(result))


def load_result(data: str | bytes) -> CallToolResult:
    return CallToolResult.model_validate(loads(data))


def text_of(result: CallToolResult) -> str:
    return "\n".join(block.text for block in result.content if isinstance(block, TextContent))
