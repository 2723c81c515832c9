"""The call log: who called what, when, for how long and with what outcome."""

import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from mcp_tools.call import Request
from mcp_tools.calls.deliver import shown_arguments, shown_text
from mcp_tools.catalog import Snapshot
from mcp_tools.catalog.admission import may_own
from mcp_tools.common.tasks import WriteBehind
from mcp_tools.common.text import shorten
from mcp_tools.errors import StoreError, ToolError
from mcp_tools.history import Decision, History
from mcp_tools.state import Store
from mcp_tools.state.claim import SETTLING_SECONDS
from mcp_tools.state.store import syncing_later
from mcp_tools.tool import Json, Risk

logger = logging.getLogger(__name__)

_FLUSH_SECONDS = 0.2
_MAX_TEXT_BYTES = 500
_MAX_SCRIPT_BYTES = 8_000
_MOST_READ_BACK = 4_000
"""Half of these is a margin, since processes write in batches and so only roughly in order."""


class CallLog:
    """Entries are written in batches, so that no read waits for the disk."""

    def __init__(self, store: Store) -> None:
        self.history = History(store)
        self.watchers: list[Callable[[Json], object]] = []
        """Each is given the entry of every call that ends."""
        self._unwritten = WriteBehind(self._write, delay=_FLUSH_SECONDS, then=self._tidy)

    @asynccontextmanager
    async def recording(self, request: Request, snapshot: Snapshot) -> AsyncIterator[None]:
        """Add an entry for the request as the block ends, however it does."""
        attempt = request.attempt
        at, start = datetime.now(UTC), time.perf_counter()
        ending: Json = {}
        try:
            yield
            ending = {"outcome": "ok", "executed": "yes"}
        except ToolError as error:
            message = shown_text(error.message, attempt.scrubber, _MAX_TEXT_BYTES)
            ending = {"outcome": error.code, "executed": error.executed, "message": message}
            if request.is_script and error.details.get("line"):
                ending["line"] = error.details["line"]
            raise
        finally:
            cancelled = {"outcome": "cancelled", "executed": "unknown" if attempt.sent else "no"}
            is_write = attempt.sent and request.risk is not Risk.READ
            if is_write or not attempt.waiting.outlasts_request:
                seconds = time.perf_counter() - start
                entry = _entry(request, snapshot, at, seconds) | (ending or cancelled)
                self._unwritten.add(entry)
                for watcher in self.watchers:
                    watcher(entry)
            if is_write:  # A kill must not lose the entry of a write that was answered.
                await self._unwritten.flush(SETTLING_SECONDS)

    async def record_decision(
        self, decision: Decision, *, by: str, caller: str, tool: str, risk: str, arguments: str
    ) -> None:
        """Note that `by` decided on a call of `caller`. Secrets in `arguments` must be masked."""
        self._unwritten.add(
            {
                "at": datetime.now(UTC).isoformat(timespec="milliseconds"),
                "caller": caller,
                "tool": tool,
                "pack": None,
                "risk": risk,
                "ms": 0,
                "outcome": decision,
                "by": by,
                "arguments": shorten(arguments, _MAX_TEXT_BYTES),
            }
        )
        await self._unwritten.flush()

    async def since(self, start: float) -> list[Json] | None:
        """The entries of calls that have ended since then, or None if they are too many to read."""
        await self._unwritten.flush()
        entries = await self.history.latest(_MOST_READ_BACK)
        ended = [entry for entry in entries if _end_of(entry) >= start]
        return None if len(ended) > _MOST_READ_BACK // 2 else ended

    async def write_behind(self) -> None:
        await self._unwritten.run()

    async def flush(self) -> None:
        await self._unwritten.flush()

    async def close(self) -> None:
        """A command may end before anything is written behind, so it prunes here."""
        await self._unwritten.catch_up()

    async def _write(self, entries: list[Json]) -> None:
        with syncing_later():
            await self.history.add(entries)

    async def _tidy(self) -> None:
        try:
            await self.history.tidy()
        except StoreError as error:
            logger.debug("The call log is not pruned yet: %s", error)


def pack_of(name: str, snapshot: Snapshot) -> str | None:
    """The source that a call of this name is meant for, even one that has listed no tools."""
    if tool := snapshot.tool(name):
        return tool.pack
    owners = [s for s in snapshot.sources.values() if s.prefix and may_own(s.prefix, name)]
    return max(owners, key=lambda source: len(source.prefix)).name if owners else None


def _end_of(entry: Json) -> float:
    milliseconds: float = entry["ms"] + entry.get("waited_ms", 0) + 1  # `at` is rounded down.
    return datetime.fromisoformat(entry["at"]).timestamp() + milliseconds / 1_000


def _entry(request: Request, snapshot: Snapshot, at: datetime, seconds: float) -> Json:
    attempt = request.attempt
    tool = None if request.is_script else attempt.tool or snapshot.tool(request.name)
    waited = attempt.waiting.seconds
    was_refused = not attempt.has_valid_arguments
    entry = {
        "at": at.isoformat(timespec="milliseconds"),
        "caller": request.caller.id,
        "tool": attempt.tool.name if attempt.tool else shorten(request.name, 100),
        "pack": tool.pack if tool else pack_of(request.name, snapshot),
        "risk": tool.risk if tool else request.risk,
        "ms": round(1_000 * max(0, seconds - waited), 1),
        "arguments": shown_arguments(
            request, tool, _MAX_TEXT_BYTES, is_compact=False, was_refused=was_refused
        ),
    }
    if request.is_script:
        text = shown_text(request.given["script"], attempt.scrubber, _MAX_SCRIPT_BYTES)
        entry |= {"pack": "", "script": text}
    if waited_ms := round(1_000 * waited):
        entry["waited_ms"] = waited_ms
    if request.parent:
        entry |= {"via": request.parent.name, "parent": request.parent.attempt.id}
    if attempt.has_nested:
        entry["id"] = attempt.id
    if attempt.replayed:
        entry["replayed"] = True
    return entry
