"""Handles, and the stored results that they stand for."""

import re
import secrets

from anyio import to_thread

from mcp_tools.errors import Code, StoreError, ToolError
from mcp_tools.results.record import Binary, Record
from mcp_tools.state import Store
from mcp_tools.tool import Caller

Stored = Record | Binary

HANDLE = re.compile(r"r_[0-9a-f]{32}")
_KEY_PREFIXES: dict[type[Stored], str] = {Record: "result", Binary: "binary"}


class Storage:
    def __init__(self, store: Store, ttl: float) -> None:
        self._store = store
        self._ttl = ttl

    async def put(self, handle: str, caller: Caller, stored: Stored) -> None:
        data = await to_thread.run_sync(stored.to_bytes)
        await self._store.put_blob(_key(type(stored), handle, caller), data, self._ttl, caller.id)

    async def holds(self, handle: str, caller: Caller) -> bool:
        keys = (_key(kind, handle, caller) for kind in _KEY_PREFIXES)
        return any([await self._store.get_blob(key) is not None for key in keys])

    async def load(self, handle: str, caller: Caller) -> Stored:
        if not HANDLE.fullmatch(handle):
            raise result_expired()
        try:
            for kind in _KEY_PREFIXES:
                data = await self._store.get_blob(_key(kind, handle, caller))
                if data and (stored := await to_thread.run_sync(kind.from_bytes, data)):
                    return stored
        except StoreError as cause:
            raise ToolError(
                Code.SOURCE_UNAVAILABLE,
                f"The store of results cannot be read: {cause}",
                next="Call read_result again shortly.",
                retryable=True,
            ) from cause
        raise result_expired()


def new_handle() -> str:
    return f"r_{secrets.token_hex(16)}"


def _key(kind: type[Stored], handle: str, caller: Caller) -> str:
    # With the owner in the key, another caller's handle is simply not there.
    return f"{_KEY_PREFIXES[kind]}:{handle}:{caller.id}"


def result_expired() -> ToolError:
    return ToolError(
        Code.RESULT_EXPIRED,
        "You have no stored result with this handle. It has expired, or the handle is wrong.",
        next="Check the handle. If the call that gave it only reads, make that call again.",
    )
