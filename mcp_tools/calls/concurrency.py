"""Calls past a concurrency limit wait their turn."""

import asyncio
from weakref import WeakValueDictionary

from mcp.types import CallToolResult

from mcp_tools.call import Call
from mcp_tools.calls.stage import Proceed
from mcp_tools.common.tasks import Slots


class Concurrency:
    def __init__(self) -> None:
        self._limits: WeakValueDictionary[object, asyncio.Semaphore] = WeakValueDictionary()

    async def __call__(self, call: Call, proceed: Proceed) -> CallToolResult:
        call.slots = Slots(
            self._limits.setdefault((scope, size), asyncio.Semaphore(size))
            for scope, limits in call.scopes
            if (size := limits.concurrency)
        )
        try:
            await call.slots.take()
            return await proceed(call)
        finally:
            call.slots.release()
