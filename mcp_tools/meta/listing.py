"""`tools/list`: the meta-tools, then the pinned tools or the whole catalog."""

from bisect import bisect_right
from fnmatch import fnmatchcase

from mcp import types

from mcp_tools.catalog.admission import may_own
from mcp_tools.gateway import Gateway
from mcp_tools.meta.definitions import listed, meta_tools
from mcp_tools.schemas.portable import with_aliases
from mcp_tools.tool import Caller, Tool

PAGE_SIZE = 200
_WAIT_FOR_SOURCES = 20
"""Seconds. Some clients list once and never again, and give up after 30 s."""


async def list_tools(gateway: Gateway, caller: Caller, cursor: str | None) -> types.ListToolsResult:
    first = [] if cursor else meta_tools(gateway.catalog, caller)
    await _wait_for_owners(gateway)
    names = listed_names(gateway, caller)
    # The cursor is the last name sent, so a catalog that changes between pages repeats nothing.
    rest = names[bisect_right(names, cursor or "") :]
    page, exact = rest[:PAGE_SIZE], gateway.config.exact_schemas
    return types.ListToolsResult(
        tools=[*first, *(_for_any_client(gateway.catalog.tools[name], exact) for name in page)],
        next_cursor=page[-1] if len(rest) > PAGE_SIZE else None,
    )


def _for_any_client(tool: Tool, exact: bool) -> types.Tool:
    shown = listed(tool, exact=exact)
    if not exact:
        shown.input_schema = with_aliases(shown.input_schema)
    return shown


def listed_names(gateway: Gateway, caller: Caller) -> list[str]:
    names = gateway.catalog.visible(caller) if gateway.config.listed.patterns else ()
    return sorted(name for name in names if is_listed(gateway, name))


def is_listed(gateway: Gateway, name: str) -> bool:
    return bool(gateway.config.listed.matching(name))


async def _wait_for_owners(gateway: Gateway) -> None:
    if patterns := gateway.config.listed.patterns:
        owners = (
            pack
            for pack in gateway.catalog.mounts.values()
            if any(
                may_own(pack.prefix, p) or fnmatchcase(pack.name, p.partition("__")[0])
                for p in patterns
            )
        )
        await gateway.catalog.settle(owners, patience=_WAIT_FOR_SOURCES)
