"""The protocol that every source follows."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from anyio.abc import TaskGroup
from mcp.types import CallToolResult

from mcp_tools.call import Call
from mcp_tools.config import Config
from mcp_tools.home import Home
from mcp_tools.sources.client import ClientProfile
from mcp_tools.state import Store
from mcp_tools.tool import Json, Tool


@dataclass(frozen=True)
class Listing:
    tools: Sequence[Tool] = ()
    summary: str = ""
    instructions: str | None = None
    skipped: Mapping[str, str] = field(default_factory=dict)
    """Tools that cannot be offered, and why."""
    offers: Mapping[str, list[Json]] = field(default_factory=dict)
    """An MCP server's `prompts`, `resources` and `resourceTemplates`, as it lists them."""


class Source(Protocol):
    """Both methods fail with `ToolError`."""

    async def list(self) -> Listing: ...

    async def call(self, call: Call) -> CallToolResult:
        """Run `call.tool.own_name`, setting `call.sent` just before it may take effect."""


@runtime_checkable
class Remembering(Protocol):
    """A source that is slow to start, and can say meanwhile what it listed last time."""

    async def recall(self) -> Listing | None: ...


@runtime_checkable
class HoldsCredentials(Protocol):
    """A source with credentials that cannot be told from its table alone."""

    def credentials(self) -> Mapping[str, str]:
        """For each credential, a name for it."""


@dataclass(frozen=True)
class Host:
    """What the gateway lends to its sources."""

    tasks: TaskGroup
    """For work that lasts as long as the gateway. It is cancelled when the gateway closes."""
    config: Config
    home: Home
    store: Store
    client: ClientProfile
    run: Callable[[Call], Awaitable[CallToolResult]]
    """Sends a call through every stage."""
    changed: Callable[[str], None]
    """Asks for the named source to be listed again."""
    is_shared: bool
    """Whether the callers are other people, who must not learn of this machine or each other."""
