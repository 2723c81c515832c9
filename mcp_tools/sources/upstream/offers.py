"""A server's prompts and resources. They are listed beside its tools, which never wait long."""

import logging
import math
from collections.abc import Callable, Mapping

import anyio
from mcp import Client, types
from mcp.shared.exceptions import MCPError

from mcp_tools.sources.upstream.failures import explain
from mcp_tools.sources.upstream.listing import MAX_PAGES, pages
from mcp_tools.tool import Json
from toolindex.backoff import back_off

logger = logging.getLogger(__name__)

TOOLS_WAIT_SECONDS = 1.0
CLIENTS_WAIT_SECONDS = 30.0
"""From the start of a listing. A client that has waited this long is told when the list comes."""

_GIVE_UP_SECONDS = 600
_FIRST_PAUSE = 1.0
_LONGEST_PAUSE = 300.0


class Offers:
    """The three lists of one server.

    Args:
        changed: Called when a list has come after the tools stopped waiting for it.
    """

    def __init__(self, server: str, changed: Callable[[], None]) -> None:
        kinds = ("prompts", "resources", "resourceTemplates")
        self._lists = {kind: _List(server, kind, changed) for kind in kinds}

    def remember(self, earlier: Mapping[str, list[Json]]) -> None:
        """What an earlier run listed stands until the server has answered."""
        for kind, listed in self._lists.items():
            listed.items = earlier.get(kind)

    def refresh(self) -> None:
        for listed in self._lists.values():
            listed.refresh()

    async def follow(self, client: Client) -> None:
        """Fetch each list whenever it is refreshed, for as long as this connection lasts."""
        async with anyio.create_task_group() as tasks:
            for listed in self._lists.values():
                tasks.start_soon(listed.follow, client)

    async def current(self) -> dict[str, list[Json]]:
        for listed in self._lists.values():
            await listed.wait(TOOLS_WAIT_SECONDS)
        taken = {kind: listed.take() for kind, listed in self._lists.items()}
        return {kind: items for kind, items in taken.items() if items is not None}

    async def has_news(self, kind: str) -> bool:
        """Wait for a list that is on its way. True if `current` has not yet given it."""
        await self._lists[kind].wait(CLIENTS_WAIT_SECONDS)
        return self._lists[kind].is_news


class _List:
    def __init__(self, server: str, kind: str, changed: Callable[[], None]) -> None:
        self.items: list[Json] | None = None
        self.is_news = False
        self._server = server
        self._kind = kind
        self._changed = changed
        self._began = -math.inf
        self._was_taken = False
        self._wanted = anyio.Event()
        self._fetched = anyio.Event()
        self._fetched.set()

    def refresh(self) -> None:
        self._wanted.set()
        if self._fetched.is_set():
            self._began, self._fetched = anyio.current_time(), anyio.Event()

    async def wait(self, seconds: float) -> None:
        with anyio.CancelScope(deadline=self._began + seconds):
            await self._fetched.wait()

    def take(self) -> list[Json] | None:
        self.is_news, self._was_taken = False, True
        return self.items

    async def follow(self, client: Client) -> None:
        failures = 0
        try:
            while True:
                self._wanted = anyio.Event()
                failures = 0 if await self._update(client, is_quiet=failures > 0) else failures + 1
                if not self._wanted.is_set():
                    self._fetched.set()
                pause = back_off(failures, _FIRST_PAUSE, _LONGEST_PAUSE) if failures else None
                with anyio.move_on_after(pause):
                    await self._wanted.wait()
        finally:
            self._fetched.set()

    async def _update(self, client: Client, *, is_quiet: bool) -> bool:
        """False if it failed, and the last good list stays."""
        try:
            with anyio.fail_after(_GIVE_UP_SECONDS):
                items = await self._fetch(client)
        except Exception as error:
            level = logging.DEBUG if is_quiet else logging.WARNING
            cause = explain(self._server, error).message
            logger.log(level, "%s did not list its %s: %s", self._server, self._kind, cause)
            return False
        if items != self.items:
            self.items, self.is_news = items, True
            if self._was_taken:
                self._changed()
        return True

    async def _fetch(self, client: Client) -> list[Json] | None:
        has = client.server_capabilities
        method, capability = {
            "prompts": (client.list_prompts, has.prompts),
            "resources": (client.list_resources, has.resources),
            "resourceTemplates": (client.list_resource_templates, has.resources),
        }[self._kind]
        if capability is None:
            return None
        items: list[Json] = []
        try:
            async for page, is_cut in pages(method):
                items += page.model_dump(mode="json", by_alias=True, exclude_none=True)[self._kind]
                if is_cut:
                    logger.warning(
                        "%s: skipped the %s past page %s.", self._server, self._kind, MAX_PAGES
                    )
        except MCPError as error:
            # Many servers claim a list that they do not serve. They may still serve its items.
            if error.code != types.METHOD_NOT_FOUND:
                raise
        return items
