"""Hearing that an upstream's lists have changed."""

import logging
from collections.abc import Callable

import anyio
from mcp import Client, types
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from toolindex.backoff import back_off

logger = logging.getLogger(__name__)

LIST_CHANGES = (
    types.ToolListChangedNotification,
    types.PromptListChangedNotification,
    types.ResourceListChangedNotification,
)
"""What an upstream of the older protocol sends unasked."""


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
