"""What the SDK raises, as errors that a model can act on."""

import httpx2
from mcp import types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import ValidationError

from mcp_tools.common.sdk_internals import PerRequestError
from mcp_tools.errors import Code, Executed, ToolError, passing_failure
from mcp_tools.replies import text_of, too_large
from mcp_tools.sources.retry_after import retry_after
from mcp_tools.sources.upstream import messages


class RequestError(PerRequestError):
    """One HTTP request failed. The SDK hands this to its caller, and stays connected.

    It drops one that it meets while resuming a reply, so `executed` is never the word of a later
    request than the call's own.
    """

    def __init__(self, failure: ToolError) -> None:
        super().__init__(failure.message)
        self.failure = failure


class SessionLostError(SessionNotFoundError, PerRequestError):
    def __init__(self) -> None:
        super().__init__(types.INVALID_REQUEST, "Session not found")


def root_cause(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ConnectionClosedError) and error.__cause__:
        return error.__cause__
    return error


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
        case MCPError(code=types.INTERNAL_ERROR, message="Server returned an error response"):
            return unavailable(name, "answered with an HTTP error.", "unknown")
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
    """An upstream's `isError` result, with its text kept."""
    details = {"data": result.structured_content} if result.structured_content else None
    message = text_of(result) or "The tool failed and gave no reason."
    return ToolError(Code.TOOL_ERROR, message, executed="yes", details=details)


def refusal(name: str, response: httpx2.Response) -> ToolError:
    status = response.status_code
    answer = f"HTTP {status} {response.reason_phrase}"
    if status in (401, 403):
        return ToolError(
            Code.AUTH_REQUIRED,
            f"The server {name} refused our credentials: {answer}.",
            next=f"Ask the user to check the headers of [servers.{name}] in the config.",
        )
    if status == 429:
        return ToolError(
            Code.RATE_LIMITED,
            f"The server {name} is limiting requests.",
            next="Wait, then call again.",
            retryable=True,
            details=retry_after(response),
        )
    return unavailable(name, f"answered {answer}.", "unknown")
