"""What the address of a list asks for: a start, and a value for each field."""

import re
from collections.abc import Collection
from datetime import UTC, datetime

from mcp_tools.errors import Code, ToolError
from mcp_tools.server.console.visit import Visit

_PREFIX = re.compile(r"^.*?(:|__)")


def matching(text: str, values: Collection[str]) -> Collection[str]:
    """The values that `text` names, in full or without a prefix such as `token:` or `shop__`.

    Only if it names none are they all that contain it, so that `ann` is not `anna`.
    """
    text = text.strip()
    if not text:
        return values
    if text in values:
        return {text}
    folded = text.casefold()
    containing = {value for value in values if folded in value.casefold()}
    named = {
        value
        for value in containing
        if folded in (value.casefold(), _PREFIX.sub("", value).casefold())
    }
    return named or containing


def start_of(visit: Visit, default: datetime | None) -> datetime | None:
    """The `since` of the address, or else `default`. The page's own links keep it."""
    start = default
    if text := visit.query("since"):
        try:
            given = datetime.fromisoformat(text)
            start = given.replace(tzinfo=given.tzinfo or UTC).astimezone(UTC)
        except (ValueError, OverflowError):
            message = "`since` must be a time such as 2026-03-01T09:30:00Z."
            raise ToolError(Code.INVALID_ARGUMENTS, message) from None
    if start:
        keep_start(visit, start)
    return start


def keep_start(visit: Visit, start: datetime) -> None:
    visit.kept["since"] = start.isoformat().replace("+00:00", "Z")
