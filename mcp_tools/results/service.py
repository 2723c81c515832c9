"""Fits results and errors to the budget, and reads the stored ones."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

from anyio import CapacityLimiter, to_thread
from cachetools import LRUCache
from mcp.types import CallToolResult, TextContent

from mcp_tools.common.exact_json import dump
from mcp_tools.errors import Code, StoreError, ToolError
from mcp_tools.replies import MAX_RESULT_BYTES, failure, note, split_note, text_of, too_large
from mcp_tools.results import storage
from mcp_tools.results.blocks import fits, has_binary, replace_text, set_aside, weight
from mcp_tools.results.paging import abridge, size
from mcp_tools.results.storage import KEPT_SECONDS, Binary, Blobs, Record, Stored, new_handle
from mcp_tools.results.value import only_media
from mcp_tools.results.views import Query, View
from mcp_tools.tool import Caller, Json

logger = logging.getLogger(__name__)

T = TypeVar("T")

MIN_PAGE_BYTES = 1_000
HEAVY_BYTES = 1_000_000
HEAVY_AT_ONCE = 2
_CACHED_VIEWS = 16
_CACHED_CHARACTERS = 16_000_000
_ERROR_FIELDS = {"code", "message", "next", "retryable", "executed", "details"}


class Fitted(NamedTuple):
    reply: CallToolResult
    is_stored: bool


class Results:
    """Every reply goes through `fit`; `read` is the `read_result` tool."""

    def __init__(self, store: Blobs, page_bytes: int = 24_000) -> None:
        if page_bytes < MIN_PAGE_BYTES:
            raise ValueError(f"page_bytes must be at least {MIN_PAGE_BYTES}, got {page_bytes}.")
        self._store = store
        self.page_bytes = page_bytes
        self._views = LRUCache[tuple[str, str, Query], View](_CACHED_CHARACTERS, _room_for)
        """The latest views, so that turning a page costs no reading or parsing."""
        self._heavy_threads = CapacityLimiter(HEAVY_AT_ONCE)

    async def fit(self, result: CallToolResult, caller: Caller) -> CallToolResult:
        """The result itself if it is within the budget. If not, store it and return its start."""
        return (await self.fit_under(new_handle(), result, caller)).reply

    async def fit_under(self, handle: str, result: CallToolResult, caller: Caller) -> Fitted:
        """Like `fit`, for a handle that the caller may be given before the reply is ready."""
        if not has_binary(result) and fits(result, self.page_bytes):
            return Fitted(result, is_stored=False)
        try:
            if weight(result, HEAVY_BYTES) > MAX_RESULT_BYTES:
                raise too_large()
            return await self._fit_text(handle, await self._store_binary(result, caller), caller)
        except StoreError as cause:
            return Fitted(await self._without_storing(result, cause), is_stored=False)
        except ToolError as refusal:
            return Fitted(failure(refusal), is_stored=False)

    async def narrow(
        self, handle: str, result: CallToolResult, caller: Caller, query: Query
    ) -> CallToolResult:
        """Store a result of any size, and give only what the query leaves of it."""
        if result.is_error:
            return await self.fit(result, caller)
        try:
            result = await self._store_binary(result, caller)
            record = await self.keep(result, caller, handle)
        except (StoreError, ToolError):
            return await self.fit(result, caller)  # It says why, if it is too large to send.
        try:
            view = await self._new_view(record, handle, caller, query)
        except ToolError as error:
            return failure(
                error.but(
                    message=f"The call ran, but {error.message}",
                    next=f"Do not repeat the call: use read_result on details.handle. {error.next}",
                    executed="yes",
                    details={"handle": handle},
                )
            )
        shown = view.page(handle, 1)
        _, remark = split_note(result)
        if remark and query.select:
            shown.content.append(note(remark))
        return replace_text(result, shown)

    async def holds(self, handle: str, caller: Caller) -> bool:
        return await storage.holds(self._store, handle, caller)

    async def keep(self, result: CallToolResult, caller: Caller, handle: str) -> Record:
        """Store a result of any size under a handle."""
        make = partial(Record.of, expires=time.time() + KEPT_SECONDS, page_bytes=self.page_bytes)
        record = await self._compute(weight(result, HEAVY_BYTES), make, result)
        if record.length > MAX_RESULT_BYTES:
            raise too_large()
        record = replace(record, media=only_media(result))
        await storage.put(self._store, handle, caller, record)
        return record

    async def read(
        self,
        handle: str,
        caller: Caller,
        *,
        page: int = 1,
        find: str | None = None,
        select: str | None = None,
        context: int = 0,
    ) -> CallToolResult:
        """One page of a stored result, or of what `select`, then `find`, leave of it."""
        query = Query(find or None, select or None, context)
        view = self._views.get((handle, caller.id, query))
        if view is None:
            stored = await storage.load(self._store, handle, caller)
            view = await self._new_view(stored, handle, caller, query)
        if view.expires <= time.time():
            raise storage.result_expired()
        return view.page(handle, page)

    async def value(self, handle: str, caller: Caller) -> Any:
        """The whole of a stored result, for a program.

        It is JSON, with a `Decimal` for each number that a float would round; or else text; or
        bytes, where the result is one binary block.
        """
        stored = await storage.load(self._store, handle, caller)
        return await self._compute(stored.length, stored.whole_value)

    async def _compute(self, length: int, function: Callable[..., T], *arguments: Any) -> T:
        """Run it in a thread. Large work queues, which bounds memory and leaves threads free."""
        limiter = self._heavy_threads if length > HEAVY_BYTES else None
        return await to_thread.run_sync(function, *arguments, limiter=limiter)

    async def _store_binary(self, result: CallToolResult, caller: Caller) -> CallToolResult:
        if not has_binary(result):
            return result
        pieces: dict[str, Binary] = {}

        def keep(media_type: str, data: bytes) -> str:
            handle = new_handle()
            pieces[handle] = Binary(time.time() + KEPT_SECONDS, media_type, data)
            return handle

        described = await to_thread.run_sync(set_aside, result, keep)
        for handle, piece in pieces.items():
            await storage.put(self._store, handle, caller, piece)
        return described

    async def _fit_text(self, handle: str, result: CallToolResult, caller: Caller) -> Fitted:
        if fits(result, self.page_bytes):
            return Fitted(result, is_stored=False)
        if result.is_error:  # A pending call's handle gives the error, so its pages need another.
            handle = new_handle()
        try:
            record = await self.keep(result, caller, handle)
        except StoreError as cause:
            shorter = await self._without_storing(result, cause)
        else:
            shorter = await self._start_of(record, _error_in(result), handle, caller)
        return Fitted(replace_text(result, shorter), not (result.is_error or shorter.is_error))

    async def _start_of(
        self, record: Record, error: Json | None, handle: str, caller: Caller
    ) -> CallToolResult:
        if error:
            step = "Shortened. Call read_result with this handle for all of it."
            added = {"truncated": True, "handle": handle, "note": step}
            return await to_thread.run_sync(_shortened, error, added, self.page_bytes)
        view = await self._new_view(record, handle, caller, Query())
        return view.page(handle, 1)

    async def _without_storing(self, result: CallToolResult, cause: StoreError) -> CallToolResult:
        logger.warning("A large result could not be stored: %s", cause)
        added = {"truncated": True, "note": "Shortened. The rest could not be stored."}
        error = _error_in(result) or _lost(result, cause)
        return await to_thread.run_sync(_shortened, error, added, self.page_bytes)

    async def _new_view(self, stored: Stored, handle: str, caller: Caller, query: Query) -> View:
        view = await self._compute(stored.length, View.of, stored, query, self.page_bytes)
        self._views[handle, caller.id, query] = view
        return view


def _room_for(view: View) -> int:
    """What a view takes of the cache: at least a share, and at most all, so that any one fits."""
    characters = sum(len(page.text) for page in view.layout.pages)
    return min(max(characters, _CACHED_CHARACTERS // _CACHED_VIEWS), _CACHED_CHARACTERS)


def _error_in(result: CallToolResult) -> Json | None:
    """The gateway's error object, if that is what the result holds."""
    match result.structured_content:
        case {"error": {"code": str(), "message": str()} as error} if result.is_error:
            if error.keys() <= _ERROR_FIELDS and isinstance(error.get("details", {}), dict):
                return dict(error)
    return None


def _shortened(error: Json, added: Json, budget: int) -> CallToolResult:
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
        text = dump(body)
        if size(text) <= budget or not length:
            content = TextContent(text=text)
            return CallToolResult(content=[content], structured_content=body, is_error=True)
        length = length * 3 // 4


def _lost(result: CallToolResult, cause: StoreError) -> Json:
    """The error object for a result that can be neither sent nor stored."""
    structured = result.structured_content
    text = text_of(result) or ("" if structured is None else dump(structured))
    return ToolError(
        Code.TOO_LARGE,
        f"The tool ran, but its result is too large to send and could not be stored ({cause})."
        + (f" Its start and end: {abridge(text, 2_000)}" if text else ""),
        next="If the call changed something, do not repeat it. If it only reads, ask for less.",
        executed="yes",
    ).to_dict()
