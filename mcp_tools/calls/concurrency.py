"""Calls past a concurrency limit wait their turn."""

import asyncio
from weakref import WeakValueDictionary

from mcp.types import CallToolResult

from mcp_tools.background import Slots
from mcp_tools.call import Call
from mcp_tools.calls.scopes import scopes
from mcp_tools.calls.stage import Proceed
from mcp_tools.catalog import Catalog


class Concurrency:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._limits: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def __call__(self, call: Call, proceed: Proceed) -> CallToolResult:
        call.slots = Slots(
            self._limits.setdefault(scope, asyncio.Semaphore(limits.concurrency))
            for scope, limits in scopes(self._catalog, call)
            if limits.concurrency
        )
        try:
            await call.slots.take()
            return await proceed(call)
        finally:
            call.slots.release()
