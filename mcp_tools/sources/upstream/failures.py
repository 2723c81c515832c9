"""What the SDK raises, as errors that a model can act on."""

import httpx2
from mcp import types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import ValidationError

from mcp_tools.common.sdk_internals import PerRequestError
from mcp_tools.errors import Code, Executed, ToolError, passing_failure
from mcp_tools.replies import text_of, too_large
from mcp_tools.sources.upstream import matching, messages


class RequestError(PerRequestError):
    """One HTTP request failed. The SDK hands this to its caller, and stays connected.

    It drops one that it meets while resuming a reply, so `executed` is never the word of a later
    request than the call's own.
    """

    def __init__(self, failure: ToolError, status: int | None = None) -> None:
        super().__init__(failure.message)
        self.failure = failure
        self.status = status
        """That of the response, if there was one."""


def root_cause(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ConnectionClosedError) and error.__cause__:
        return error.__cause__
    return error


def protocol_error(error: BaseException) -> BaseException:
    """The JSON-RPC error in a failure, whatever the HTTP status. Else the failure's cause."""
    cause = root_cause(error)
    if isinstance(cause, RequestError) and "protocol_code" in (details := cause.failure.details):
        return MCPError(details["protocol_code"], cause.failure.message, details.get("data"))
    return cause


def unavailable(name: str, cause: str, executed: Executed = "no") -> ToolError:
    return passing_failure(f"The server {name} {cause}", executed)


def explain(name: str, error: BaseException) -> ToolError:
    """Why a request to the server `name` failed."""
    match cause := root_cause(error):
        case ToolError():
            return cause
        case RequestError():
            return cause.failure
        case httpx2.ConnectError() | httpx2.ConnectTimeout():
            return unavailable(name, f"cannot be reached: {str(cause) or type(cause).__name__}")
        case SessionNotFoundError():
            return unavailable(name, "has ended its session.")
        case ConnectionClosedError() | httpx2.RequestError():
            return unavailable(name, "dropped the connection.", "unknown")
        case MCPError(message=matching.UNUSABLE):
            message = f"The server {name} sent a reply that cannot be used: {cause.data}"
            return ToolError(Code.INVALID_RESULT, message, executed="unknown")
        case MCPError(message=messages.TOO_LARGE):
            return too_large()
        case MCPError():
            details = {"protocol_code": cause.code} | ({"data": cause.data} if cause.data else {})
            return ToolError(Code.TOOL_ERROR, cause.message, executed="yes", details=details)
        case ValidationError():
            message = f"The server {name} sent a malformed reply: {cause.errors()[0]['msg']}."
            return ToolError(Code.INVALID_RESULT, message, executed="yes")
    return unavailable(name, f"failed: {type(cause).__name__}: {cause}", "unknown")


def own_failure(result: types.CallToolResult) -> ToolError:
    """An upstream's `isError` result, with all that it holds."""
    media = [block for block in result.content if _is_binary(block)]
    documents = [
        block.model_dump(mode="json", by_alias=True, exclude_none=True)
        for block in result.content
        if not (_is_binary(block) or isinstance(block, types.TextContent))
    ]
    details = {"data": result.structured_content, "content": documents}
    failure = ToolError(
        Code.TOOL_ERROR,
        text_of(result) or "The tool failed and gave no reason in words.",
        executed="yes",
        details={name: value for name, value in details.items() if value},
    )
    if media or result.meta:
        failure.attached = types.CallToolResult(content=media, _meta=result.meta)
    return failure


def _is_binary(block: types.ContentBlock) -> bool:
    if isinstance(block, types.EmbeddedResource):
        return isinstance(block.resource, types.BlobResourceContents)
    return isinstance(block, types.ImageContent | types.AudioContent)
