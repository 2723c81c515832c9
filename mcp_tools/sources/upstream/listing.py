"""An upstream's lists: reading them past any broken tool, and hearing when they change."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import anyio
from mcp import Client, types
from mcp.shared.exceptions import MCPError
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from mcp_tools.presentation import presentation_of
from mcp_tools.sources.source import Listing
from mcp_tools.tool import Json, Risk, Tool
from toolindex.backoff import back_off

MAX_PAGES = 1_000
_OFFERS_SECONDS = 5

_page_as_sent: ContextVar[list[Any]] = ContextVar("page_as_sent")


logger = logging.getLogger(__name__)

LIST_CHANGES = (
    types.ToolListChangedNotification,
    types.PromptListChangedNotification,
    types.ResourceListChangedNotification,
)
"""What an upstream of the older protocol sends unasked."""


async def keep_raw_tools(message: Any, call_next: Callable[[Any], Awaitable[Json]]) -> Json:
    """Client middleware. The SDK refuses a whole page for one malformed tool, so it gets only
    what it needs, the input schemas, and `list_everything` reads the page as it was sent."""
    page = await call_next(message)
    if message.method != "tools/list" or not isinstance(page.get("tools"), list):
        return page
    _page_as_sent.set(page["tools"])
    needed = [
        {"name": tool["name"], "inputSchema": read.input_schema | {"type": "object"}}
        for tool in page["tools"]
        if "x-mcp-header" in str(tool) and isinstance(read := _read(tool, None), Tool)
    ]
    return {**page, "tools": needed}


async def list_everything(client: Client, default_risk: Risk | None) -> Listing:
    tools: dict[str, Tool] = {}
    skipped: dict[str, str] = {}
    pages = 0
    async for page in _pages(client.list_tools, client.server_capabilities.tools):
        if (pages := pages + 1) == MAX_PAGES and page.next_cursor:
            skipped["(the rest)"] = f"they are past page {MAX_PAGES:,} of its list"
        for sent in _page_as_sent.get():
            tool = _read(sent, default_risk)
            if isinstance(tool, str):
                skipped[str(sent.get("name") if isinstance(sent, dict) else sent)[:100]] = tool
            else:
                tools.setdefault(tool.name, tool)
    info = client.server_info
    summary = (info and (info.description or info.title)) or ""
    return Listing(
        list(tools.values()), summary, client.instructions, skipped, await _offers(client)
    )


async def _offers(client: Client) -> dict[str, list[Json]]:
    has = client.server_capabilities
    lists = {
        "prompts": (client.list_prompts, has.prompts),
        "resources": (client.list_resources, has.resources),
        "resourceTemplates": (client.list_resource_templates, has.resources),
    }
    offers: dict[str, list[Json]] = {}
    for kind, (method, capability) in lists.items():
        # Many servers claim a list that they do not serve. That must not cost us their tools.
        with anyio.move_on_after(_OFFERS_SECONDS), suppress(MCPError, ValidationError):
            async for page in _pages(method, capability):
                items = page.model_dump(mode="json", by_alias=True, exclude_none=True)[kind]
                offers.setdefault(kind, []).extend(items)
    return offers


async def _pages(method: Callable[..., Awaitable[Any]], capability: object) -> AsyncIterator[Any]:
    cursors: list[str | None] = [None]
    while capability is not None and len(cursors) <= MAX_PAGES:
        page = await method(cursor=cursors[-1])
        yield page
        if not page.next_cursor or page.next_cursor in cursors:
            return
        cursors.append(page.next_cursor)


def _read(sent: Any, default_risk: Risk | None) -> Tool | str:
    """The tool, or why it cannot be offered."""
    if not isinstance(sent, dict):
        return "it is not an object"
    try:
        tool = types.Tool.model_validate({**sent, "inputSchema": sent.get("inputSchema") or {}})
    except ValidationError as error:
        first = error.errors()[0]
        return f"its {'.'.join(map(str, first['loc']))} is wrong: {first['msg']}"
    if tool.execution and tool.execution.task_support == "required":
        return "it runs only as a task, and tasks are not relayed"
    risk = _declared_risk(tool.annotations or types.ToolAnnotations()) or default_risk
    return Tool(
        name=tool.name,
        description=tool.description or tool.title or "",
        input_schema=tool.input_schema,
        output_schema=tool.output_schema,
        risk=risk or Risk.DESTRUCTIVE,
        risk_is_assumed=risk is None,
        presentation=presentation_of(tool),
    )


def _declared_risk(hints: types.ToolAnnotations) -> Risk | None:
    if hints.read_only_hint:
        return Risk.READ
    if hints.destructive_hint is False:
        return Risk.WRITE
    says_nothing = hints.read_only_hint is None and hints.destructive_hint is None
    return None if says_nothing else Risk.DESTRUCTIVE


async def listen_for_changes(client: Client, changed: Callable[[], None]) -> None:
    """An upstream of the newer protocol tells only those who subscribe."""
    offered = client.server_capabilities
    lists = (offered.tools, offered.prompts, offered.resources)
    if client.protocol_version not in MODERN_PROTOCOL_VERSIONS or not any(
        capability and capability.list_changed for capability in lists
    ):
        return
    failures = 0
    while True:
        try:
            async with client.listen(
                tools_list_changed=True, prompts_list_changed=True, resources_list_changed=True
            ) as events:
                if failures:
                    changed()  # One may have been missed meanwhile.
                async for _ in events:
                    failures = 0
                    changed()
        except Exception as error:
            logger.debug("A subscription to list changes ended: %r", error)
        failures += 1
        await anyio.sleep(back_off(failures, 1, 60))
