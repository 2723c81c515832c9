"""One source's place in the catalog: its state, and its tools under their final names."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum

import anyio
import anyio.to_thread

from mcp_tools.catalog.names import PREFIX_KEPT, tool_names
from mcp_tools.config import Config, SourceConfig
from mcp_tools.errors import Code, ToolError
from mcp_tools.schemas import SchemaError, Shape, compile_schema, normalize
from mcp_tools.secrets import Credentials
from mcp_tools.sources import HoldsCredentials, Listing, Remembering, Source
from mcp_tools.text import digest
from mcp_tools.tool import Tool

logger = logging.getLogger(__name__)

MAX_TOOLS = 50_000


class State(StrEnum):
    STARTING = "starting"
    IDLE = "idle"
    READY = "ready"
    DOWN = "down"
    NOT_CONFIGURED = "not_configured"


@dataclass(eq=False)
class Pack:
    name: str
    prefix: str
    table: SourceConfig
    source: Source
    config: Config

    listing: Listing = field(default_factory=Listing)
    """The last good listing, in catalog names. It outlives a failure, so its tools stay known."""
    error: ToolError | None = None
    known: anyio.Event = field(default_factory=anyio.Event)
    """Set once there is something to say of it, if only what it listed in an earlier run."""
    listed: anyio.Event = field(default_factory=anyio.Event)
    """Set once it has been listed in this run, has failed to be, or has been left idle."""
    stale: anyio.Event = field(default_factory=anyio.Event)
    listing_lock: anyio.Lock = field(default_factory=anyio.Lock)
    _credentials: Credentials | None = None
    _version: int = 0
    _listed_version: int | None = None

    @property
    def state(self) -> State:
        if self.error:
            return State.NOT_CONFIGURED if self.error.code == Code.NOT_CONFIGURED else State.DOWN
        if not self.listed.is_set():
            return State.STARTING
        return State.IDLE if self._listed_version is None else State.READY

    @property
    def is_current(self) -> bool:
        return self._listed_version == self._version

    def mark_stale(self) -> None:
        self._version += 1

    @property
    def summary(self) -> str:
        known = self.error.details.get("summary", "") if self.error else ""
        return self.table.description or self.listing.summary or known

    @property
    def credentials(self) -> Credentials:
        names = self.table.credentials
        if isinstance(self.source, HoldsCredentials):
            names = {**self.source.credentials(), **names}
        if self._credentials is None or self._credentials.names != names:
            self._credentials = Credentials(self.name, names)
        return self._credentials

    def may_own(self, tool_name: str) -> bool:
        return tool_name.startswith(self.prefix[:PREFIX_KEPT])

    async def recall(self) -> bool:
        if isinstance(self.source, Remembering) and (listing := await self.source.recall()):
            with suppress(ToolError):  # The live listing will say why.
                self.listing = await anyio.to_thread.run_sync(self._admit, listing)
                return True
        return False

    async def refresh(self) -> None:
        version = self._version
        try:
            listing = await self.source.list()
            self.listing = await anyio.to_thread.run_sync(self._admit, listing)
            self.error, self._listed_version = None, version
        except ToolError as error:
            self.fail(error.but(executed="no"))
        except Exception as error:
            logger.exception("Listing %s failed", self.name)
            self.fail(ToolError(Code.INTERNAL, f"Listing its tools failed: {error}"))

    def fail(self, error: ToolError) -> None:
        error = self.config.secrets.mask_error(self.credentials.mask_error(error))
        is_news = self.error is None or self.error.message != error.message
        self.error = error
        if is_news and (self.state is State.DOWN or self.table.model_fields_set):
            logger.warning("%s is off. %s", self.name, error.message)

    def _admit(self, listing: Listing) -> Listing:
        if len(listing.tools) > MAX_TOOLS:
            message = f"It lists {len(listing.tools):,} tools; the limit is {MAX_TOOLS:,}."
            raise ToolError(Code.TOO_LARGE, message, next="Tell the user.")
        names = tool_names(self.prefix, [tool.name for tool in listing.tools])
        tools, skipped = [], dict(listing.skipped)
        for tool in listing.tools:
            changes = self.config.overrides(names[tool.name], f"{self.name}__{tool.name}")
            try:
                if changes.pop("enabled", True):
                    tools.append(self._finish(replace(tool, **changes), names))
            except SchemaError as error:
                skipped[tool.name] = str(error)
        for name in skipped.keys() - self.listing.skipped.keys():
            logger.warning("%s: skipped the tool %s: %s", self.name, name, skipped[name])
        return replace(listing, tools=tools, skipped=skipped)

    def _finish(self, tool: Tool, names: Mapping[str, str]) -> Tool:
        schema = normalize(tool.input_schema)
        compile_schema(schema)
        for parameter in tool.ids_from:
            if parameter not in Shape.of(schema).properties:
                raise SchemaError(f"ids_from names {parameter}, which is not one of its parameters")
        return replace(
            tool,
            name=names[tool.name],
            own_name=tool.name,
            pack=self.name,
            source=digest(self.table.identity, tool.source),
            input_schema=schema,
            ids_from={p: tuple(names.get(n, n) for n in ns) for p, ns in tool.ids_from.items()},
        )
