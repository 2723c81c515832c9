"""Shortening an error object, so that it still is one."""

from typing import Any

from mcp.types import CallToolResult, TextContent

from mcp_tools.common.exact_json import dump
from mcp_tools.results.text import abridge, size

_FIELDS = {"code", "message", "next", "retryable", "executed", "details"}


def error_in(result: CallToolResult) -> dict[str, Any] | None:
    """The gateway's error object, if that is what the result holds."""
    match result.structured_content:
        case {"error": {"code": str(), "message": str(), **others} as error} if (
            result.is_error
            and others.keys() <= _FIELDS
            and isinstance(others.get("details", {}), dict)
        ):
            return dict(error)
    return None


def shorten(error: dict[str, Any], added: dict[str, Any], budget: int) -> CallToolResult:
    """The error within the budget: its small details, those `added`, and its text abridged."""
    details = {}
    room = budget // 4
    for key, value in sorted(error.get("details", {}).items(), key=lambda item: size(dump(item))):
        room -= size(dump({key: value}))
        if room >= 0:
            details[key] = value
    error = error | {"details": details | added}

    length = budget
    while True:
        texts = {k: abridge(v, length) for k, v in error.items() if isinstance(v, str)}
        body = {"error": error | texts}
        if size(text := dump(body)) <= budget or not length:
            content = TextContent(type="text", text=text)
            return CallToolResult(content=[content], structured_content=body, is_error=True)
        length = length * 3 // 4
