"""Who called what, when, for how long and with what outcome."""

import json
import logging
import time
from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime

import anyio
from mcp.types import CallToolResult

from mcp_tools.call import Call
from mcp_tools.calls.stage import Proceed
from mcp_tools.catalog import Snapshot
from mcp_tools.catalog.admission import may_own
from mcp_tools.common.text import shorten
from mcp_tools.errors import StoreError, ToolError
from mcp_tools.history import Decision, History
from mcp_tools.schemas.passwords import split_passwords
from mcp_tools.secrets import Secrets, hide_named_secrets
from mcp_tools.state import Store
from mcp_tools.state.store import syncing_later
from mcp_tools.tool import Json, Risk, Tool

logger = logging.getLogger(__name__)

_FLUSH_SECONDS = 0.2
_MAX_UNWRITTEN = 10_000
_MAX_TEXT_BYTES = 500
_MOST_READ_BACK = 4_000
"""Half of these is a margin, since processes write in batches and so only roughly in order."""
_as_json = json.JSONEncoder(ensure_ascii=False, default=str).encode


class CallLog:
    """Entries are written in batches, so that no read waits for the disk."""

    def __init__(self, store: Store) -> None:
        self.history = History(store)
        self.watchers: list[Callable[[Json], object]] = []
        """Each is given the entry of every call that ends."""
        self._unwritten: deque[Json] = deque(maxlen=_MAX_UNWRITTEN)
        self._has_entries = anyio.Event()

    async def __call__(self, call: Call, proceed: Proceed) -> CallToolResult:
        at, start = datetime.now(UTC), time.perf_counter()
        ending: Json = {}
        try:
            result = await proceed(call)
            ending = {"outcome": "ok", "executed": "yes"}
            return result
        except ToolError as error:
            ending = {"outcome": error.code, "executed": error.executed, "message": error.message}
            raise
        finally:
            cancelled = {"outcome": "cancelled", "executed": "unknown" if call.sent else "no"}
            is_write = call.sent and call.tool.risk is not Risk.READ
            if is_write or not call.waiting.outlasts_request:
                entry = _entry(call, at, time.perf_counter() - start, ending or cancelled)
                self._add(entry)
                for watcher in self.watchers:
                    watcher(entry)
            if is_write:
                await self._write()  # A kill must not lose the entry of a write that was answered.

    async def record_decision(
        self, decision: Decision, *, by: str, caller: str, tool: str, risk: str, arguments: str
    ) -> None:
        """Note that `by` decided on a call of `caller`. Secrets in `arguments` must be masked."""
        self._add(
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
        await self._write()

    async def since(self, start: float) -> list[Json] | None:
        """The entries of calls that have ended since then, or None if they are too many to read."""
        await self._write()
        entries = await self.history.latest(_MOST_READ_BACK)
        ended = [entry for entry in entries if _end_of(entry) >= start]
        return None if len(ended) > _MOST_READ_BACK // 2 else ended

    async def write_behind(self) -> None:
        while True:
            await self._has_entries.wait()
            await anyio.sleep(_FLUSH_SECONDS)
            self._has_entries = anyio.Event()
            await self.flush()

    async def flush(self) -> None:
        await self._write()
        try:
            await self.history.tidy()
        except StoreError as error:
            logger.debug("The call log is not pruned yet: %s", error)

    def _add(self, entry: Json) -> None:
        self._unwritten.append(entry)
        self._has_entries.set()

    async def _write(self) -> None:
        entries = list(self._unwritten)
        self._unwritten.clear()
        try:
            with anyio.CancelScope(shield=True), syncing_later():
                if entries:
                    await self.history.add(entries)
        except StoreError as error:
            logger.debug("The call log is not written yet: %s", error)
            self._unwritten.extendleft(reversed(entries))
            self._has_entries.set()


def pack_of(name: str, snapshot: Snapshot) -> str | None:
    """The source that a call of this name is meant for, even one that has listed no tools."""
    if tool := snapshot.tools.get(name):
        return tool.pack
    owners = [m for m in snapshot.mounts.values() if m.prefix and may_own(m.prefix, name)]
    return max(owners, key=lambda mount: len(mount.prefix)).name if owners else None


def _end_of(entry: Json) -> float:
    milliseconds: float = entry["ms"] + entry.get("waited_ms", 0) + 1  # `at` is rounded down.
    return datetime.fromisoformat(entry["at"]).timestamp() + milliseconds / 1_000


def _entry(call: Call, at: datetime, seconds: float, ending: Json) -> Json:
    tool = getattr(call, "tool", None) or call.snapshot.tools.get(call.name)
    arguments, passwords = _without_passwords(call, tool)
    for holder in (call, *call.ancestors):  # A script's text has the arguments of its calls.
        holder.own_secrets.extend(passwords)
    waited = call.waiting.seconds
    entry = {
        "at": at.isoformat(timespec="milliseconds"),
        "caller": call.caller.id,
        "tool": shorten(call.name, 100),
        "pack": tool.pack if tool else pack_of(call.name, call.snapshot),
        "risk": tool and tool.risk,
        "ms": round(1_000 * max(0, seconds - waited), 1),
        **ending,
        "arguments": _shown(arguments, call),
    }
    if "message" in ending:
        entry["message"] = _shown(ending["message"], call)
    if waited_ms := round(1_000 * waited):
        entry["waited_ms"] = waited_ms
    if call.parent:
        entry |= {"via": call.parent.name, "parent": call.parent.attempt}
    if call.has_nested:
        entry["id"] = call.attempt
    if call.replayed:
        entry["replayed"] = True
    return entry


def _without_passwords(call: Call, tool: Tool | None) -> tuple[str, list[str]]:
    """The arguments as JSON, and those passwords in them that only the tool's schema marks."""
    if not isinstance(call.opened, dict):
        return "(not an object)", []  # Broken JSON may hold a password that cannot be found.
    if tool is None:
        return _as_json(dict.fromkeys(call.opened, "…")), []  # Any of them may be one.
    arguments, passwords = split_passwords(call.opened, tool)
    return _as_json(hide_named_secrets(arguments)), passwords


def _shown(text: str, call: Call) -> str:
    """Masked before it is cut, since half a secret would not be found."""
    text = call.snapshot.config.secrets.mask(text[:20_000])
    if call.own_secrets:
        text = Secrets(call.own_secrets).mask(text)
    return shorten(text, _MAX_TEXT_BYTES)
