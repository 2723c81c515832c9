"""Deliver: what the caller, the log and the store may see of a call, with its secrets hidden."""

import json
import logging
from collections.abc import Awaitable
from decimal import Decimal
from itertools import islice
from typing import Any

from mcp.types import CallToolResult

from mcp_tools.call import Attempt, Request
from mcp_tools.common.exact_json import mark, unmark
from mcp_tools.common.tasks import QUICK_BYTES, in_thread_if
from mcp_tools.common.text import shorten
from mcp_tools.errors import Code, StoreError, ToolError, transient_error
from mcp_tools.logs import hide_in_logs
from mcp_tools.replies import note
from mcp_tools.results.blocks import change_encoded_text, fits, has_binary
from mcp_tools.schemas.passwords import split_misplaced, split_passwords
from mcp_tools.secrets import Scrubber, Secrets, hide_named_secrets, secrets_in_arguments
from mcp_tools.tool import Tool

logger = logging.getLogger(__name__)

_MASKED_CHARACTERS = 20_000


async def learn_secrets(request: Request, configured: Secrets) -> None:
    """Give the request's scrubber the config's secrets, and those that its arguments name."""
    request.attempt.scrubber.configured = configured
    _hide(
        request, await in_thread_if(request.is_large, lambda: secrets_in_arguments(request.opened))
    )


def learn_passwords(request: Request, tool: Tool) -> None:
    """Add those that only the tool's schema tells to be secret."""
    _hide(request, split_passwords(request.opened, tool)[1])


def _hide(request: Request, secrets: list[str]) -> None:
    request.attempt.scrubber.add(secrets)
    hide_in_logs(secrets)


async def delivered(request: Request, work: Awaitable[CallToolResult]) -> CallToolResult:
    """The result with the gateway's notes, or whatever went wrong as a coded, masked error."""
    attempt = request.attempt
    try:
        result = await work
    except Exception as error:
        masked = attempt.scrubber.mask_error(_coded(error, request))
        if masked.attached:
            masked.attached = await without_credentials(masked.attached, attempt)
        raise masked from None
    if not attempt.notes:
        return result
    return result.model_copy(update={"content": [*result.content, note(" ".join(attempt.notes))]})


async def without_credentials(result: CallToolResult, attempt: Attempt) -> CallToolResult:
    """The result, with a marker in place of each credential of its source."""
    credentials = attempt.scrubber.credentials
    if not credentials.names:
        return result
    attempt.headers = credentials.hide(attempt.headers)
    hide = credentials.hide
    is_heavy = has_binary(result) or not fits(result, QUICK_BYTES)
    return await in_thread_if(is_heavy, lambda: change_encoded_text(hide(result), hide))


def shown_arguments(
    request: Request, tool: Tool | None, limit: int, *, is_compact: bool, was_refused: bool = False
) -> str:
    """The start of the arguments as JSON, for a log or an error."""
    arguments = request.opened
    if not isinstance(arguments, dict):
        return "(not an object)"  # Broken JSON may hold a password that cannot be found.
    if tool:
        arguments, passwords = split_passwords(arguments, tool)
        _hide(request, passwords)
        if was_refused:
            arguments, misplaced = split_misplaced(arguments, tool)
            request.attempt.scrubber.add(misplaced)  # For the script or tool that made the call.
    elif not request.is_script:
        arguments = dict.fromkeys(arguments, "…")  # Any of them may be a password.
    arguments = hide_named_secrets(_start_of(arguments, limit))
    separators = (",", ":") if is_compact else None
    text = json.dumps(arguments, ensure_ascii=False, default=_as_text, separators=separators)
    return shown_text(unmark(text), request.attempt.scrubber, limit)


def shown_text(text: str, scrubber: Scrubber, limit: int) -> str:
    """Masked before it is cut, since half a secret would not be found."""
    masked = scrubber.mask(text[:_MASKED_CHARACTERS])
    return shorten(masked.encode(errors="backslashreplace").decode(), limit)


def _start_of(value: Any, items: int, depth: int = 0) -> Any:
    """As much of a value as could be shown, so that a large one takes no longer to show."""
    if isinstance(value, str):
        return value[:_MASKED_CHARACTERS]
    if depth > 64 or not isinstance(value, dict | list):
        return value
    if isinstance(value, list):
        return [_start_of(item, items, depth + 1) for item in value[:items]]
    return {name: _start_of(item, items, depth + 1) for name, item in islice(value.items(), items)}


def _as_text(value: object) -> str:
    return mark(value) if isinstance(value, Decimal) else str(value)


def _coded(error: Exception, request: Request) -> ToolError:
    if isinstance(error, ToolError):
        return error
    if isinstance(error, StoreError) and not request.attempt.sent:
        logger.warning("%s did not start: %s", request.name, error)
        return transient_error(f"The call cannot be recorded, so it was not started. {error}")
    logger.error("%s failed unexpectedly", request.name, exc_info=error)
    return ToolError(
        Code.INTERNAL,
        f"The gateway failed with {type(error).__name__}; its log has the cause.",
        next="Tell the user.",
        executed="unknown" if request.attempt.sent else "no",
    )
