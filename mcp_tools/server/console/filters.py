"""Which of a log's entries a page lists: those that the role allows and the address asks for."""

import re
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import Self

from mcp_tools.call import SCRIPT
from mcp_tools.calls.log import pack_of
from mcp_tools.errors import Code, ToolError
from mcp_tools.history import Kind, Row, Tree, whole_since
from mcp_tools.server.console.visit import Visit
from mcp_tools.tool import Json, Risk

SCRIPTS, NO_SOURCE = "(scripts)", "(no source)"

_MOST_CHILDREN = 100
_SOURCE_IS_OFF = {Code.SOURCE_UNAVAILABLE, Code.AUTH_REQUIRED, Code.NOT_CONFIGURED}

_PREFIX = re.compile(r"^.*?(:|__)")


class SeenLog:
    """The call log, as far as one visitor may see it."""

    def __init__(self, visit: Visit, rows: Sequence[Row]) -> None:
        self._visit = visit
        self._whole_since = whole_since(rows)
        self.sources = {
            kind: self._source_of(kind)
            for kind in {row.kind for row in rows}
            if self._may_read(kind) or self._may_count(kind)
        }
        """Each kind of entry that the visitor may see, with the source that it counts for."""
        self.rows = [row for row in reversed(rows) if row.kind in self.sources]
        """Newest first."""

    @classmethod
    async def of(cls, visit: Visit) -> Self:
        """Up to the entry that the address names, or to the newest. The page's links keep it."""
        await visit.view()  # Waits for sources that are starting, whose tools decide what is seen.
        await visit.gateway.log.flush()
        rows = await visit.gateway.log.history.rows()
        if (through := visit.number("through")) is not None:
            rows = [row for row in rows if row.number <= through]
        visit.kept["through"] = str(rows[-1].number if rows else 0)
        return cls(visit, rows)

    def partial_before(self, start: datetime | None) -> datetime | None:
        """The time before which entries have left the log, if that is after `start`."""
        if self._whole_since and (not start or self._whole_since > start.timestamp()):
            return datetime.fromtimestamp(self._whole_since, UTC)
        return None

    async def entries(self, roots: Sequence[Row]) -> list[Json]:
        """The entries of these rows, each with the calls that it made."""
        entries = await Tree(self.rows).read(self._visit.gateway.log.history, roots, _MOST_CHILDREN)
        return [self._shown(entry) for entry in entries]

    def _shown(self, entry: Json) -> Json:
        shown = dict(entry)
        if "via" in entry and entry["via"] != SCRIPT and not self._visit.may_see(entry["via"]):
            del shown["via"]
        if not self._may_read(Kind.of(entry)):
            shown["arguments"] = ""
            shown.pop("script", None)
        if "children" in entry:
            shown["children"] = [self._shown(child) for child in entry["children"]]
        return shown

    def _may_read(self, kind: Kind) -> bool:
        visit = self._visit
        if kind.is_script:  # Its text may name any tool.
            return visit.may_see_everything or kind.caller == visit.caller.id
        return visit.may_see(kind.tool, kind.risk, kind.pack)

    def _may_count(self, kind: Kind) -> bool:
        """A source that is off gives no risk to judge by. Its failures show, without arguments."""
        is_unjudged = kind.risk is None and kind.outcome in _SOURCE_IS_OFF
        return is_unjudged and self._visit.may_see(kind.tool, Risk.READ, kind.pack)

    def _source_of(self, kind: Kind) -> str:
        if kind.is_script:
            return SCRIPTS
        return kind.pack or pack_of(kind.tool, self._visit.gateway.catalog.snapshot) or NO_SOURCE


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
