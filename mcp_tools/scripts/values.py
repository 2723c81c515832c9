"""What crosses the sandbox's edge: a script's requests, their answers, and its result.

A script can forge any message, so each one is validated.
"""

import base64
from typing import Annotated, Any, Literal

from mcp.types import (
    BlobResourceContents,
    CallToolResult,
    ContentBlock,
    EmbeddedResource,
    ImageContent,
    TextContent,
)
from pydantic import BaseModel, Field

from mcp_tools.common.exact_json import dump, parse
from mcp_tools.errors import ToolError
from mcp_tools.replies import MAX_RESULT_BYTES, split_note, text_of
from mcp_tools.results.value import json_of
from mcp_tools.schemas.walk import TOO_DEEP
from mcp_tools.scripts.failures import script_error
from mcp_tools.tool import Json, Tool


class Ask(BaseModel):
    """A `call`, or a `result`."""

    id: int
    line: int | None
    name: str
    """The tool's, or the stored result's handle."""
    is_handle: bool = False
    arguments: str = "{}"
    is_full: bool = False
    key: str | None = None


class Wait(BaseModel):
    """The script can do nothing more until it has an answer, or `seconds` have passed."""

    requests: list[Ask]
    cancelled: list[int]
    seconds: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None
    is_sleep: bool
    """Whether `seconds` are a sleep, after which the script goes on, and not a timeout."""


class Failure(BaseModel):
    message: str = ""
    line: int | None = None
    request: int | None = None
    """The request whose error the script did not catch."""
    is_out_of_memory: bool = False


class Ending(BaseModel):
    failure: Failure | None = None
    form: Literal["nothing", "text", "bytes", "images"] = "nothing"
    images: list[ImageContent] = []
    unfinished_tasks: int = 0
    value: str = ""
    """Text, JSON or base64."""


def arguments_of(request: Ask) -> Any:
    """A call's arguments. Raises `ToolError` if they would not arrive as they were written."""
    parsed = parse(request.arguments)
    if parsed is None:
        raise script_error(f"An argument is {TOO_DEEP}.", request.line)
    if parsed.has_repeated_keys:
        message = "An argument has keys that are the same as text, such as 1 and '1'."
        raise script_error(message, request.line)
    return parsed.value


def result_message(
    request: Ask, result: CallToolResult, tool: Tool, headers: dict[str, str]
) -> list[str]:
    """The header and the value that answer a `call`."""
    header: Json = {"id": request.id}
    if request.is_full:
        data, note = split_note(result)
        images = [block for block in data.content if isinstance(block, ImageContent)]
        header["full"] = {
            "text": text_of(data),
            "notes": [note] if note else [],
            "headers": headers,
            "images": [{"type": "image", "mimeType": i.mime_type, "data": i.data} for i in images],
        }
    return _message(header, json_of(result, tool))


def value_message(request: Ask, value: Any) -> list[str]:
    """The header and the value that answer a `result`."""
    return _message({"id": request.id}, value if isinstance(value, bytes) else dump(value))


def error_message(request: Ask, error: ToolError) -> list[str]:
    """The answer to a failed request. It has only what the journal keeps, as a rerun's will."""
    return [dump({"id": request.id, "error": {"code": error.code, "message": error.message}}), ""]


def _message(header: Json, value: str | bytes) -> list[str]:
    if isinstance(value, bytes):
        return [dump(header | {"is_bytes": True}), base64.b64encode(value).decode()]
    return [dump(header), value]


def as_result(ending: Ending) -> CallToolResult:
    if len(ending.value) > MAX_RESULT_BYTES:
        message = f"The script's result is larger than {MAX_RESULT_BYTES // 2**20} MiB."
        raise script_error(message, None, "Return less, or write the data with a tool.")
    content: list[ContentBlock] = []
    if ending.form == "bytes":
        blob = BlobResourceContents(uri="script:result", blob=ending.value)
        content.append(EmbeddedResource(resource=blob))
    elif ending.form != "images":
        content.append(TextContent(text=ending.value))
    return CallToolResult(content=[*content, *ending.images])
