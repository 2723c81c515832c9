"""A `ToolPack` as a source, with its settings and the places that it must leave alone."""

import logging
import site
import sys
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import anyio.to_thread
from mcp.types import CallToolResult
from pydantic import BaseModel, SecretStr

from mcp_tools.call import Call
from mcp_tools.config import Config, PackConfig, validate
from mcp_tools.config.home import Home
from mcp_tools.errors import Code, ConfigError, ToolError
from mcp_tools.pack.places import client_files
from mcp_tools.pack.toolpack import Context, Reserved, ToolPack
from mcp_tools.sources.nesting import NestedCalls
from mcp_tools.sources.python.function import FunctionTool
from mcp_tools.sources.python.loading import PackLoader
from mcp_tools.sources.python.running import Runner
from mcp_tools.sources.source import Host, Listing, not_configured

logger = logging.getLogger(__name__)


class PythonSource:
    def __init__(self, name: str, load: PackLoader, settings: PackConfig, host: Host) -> None:
        self._name = name
        self._load = load
        self._settings = settings
        self._host = host
        self._reserved: tuple[Config, Reserved] | None = None
        self._runner = Runner()
        self._tools: dict[str, FunctionTool] = {}
        self._own_settings: Any = settings.settings

    async def list(self) -> Listing:
        return await anyio.to_thread.run_sync(self._read_pack, abandon_on_cancel=True)

    async def call(self, call: Call) -> CallToolResult:
        tool, nested = self._tools[call.tool.own_name], NestedCalls(call, self._host.run)
        context = Context(call, self._own_settings, self._reserved_now, nested)
        try:
            async with nested.allowed() if tool.takes_context else nullcontext():
                return await self._runner.run(tool, call, context)
        except ToolError as error:
            if "unknown" in nested.writes.values():
                error.executed = "unknown"
            elif nested.writes and error.executed == "no":
                error.executed = "yes"
            raise

    def credentials(self) -> Mapping[str, str]:
        """Settings that the pack types as secret, however harmless their names."""
        fields = self._own_settings if isinstance(self._own_settings, BaseModel) else ()
        return {v.get_secret_value(): name for name, v in fields if isinstance(v, SecretStr)}

    def _reserved_now(self) -> Reserved:
        """A secret file that the config has named since this source started is reserved too."""
        config = self._host.config
        if self._reserved is None or self._reserved[0] is not config:
            self._reserved = config, reserved_paths(config, self._host.home)
        return self._reserved[1]

    def _read_pack(self) -> Listing:
        pack = self._import()
        if pack.reaches_host and self._host.is_shared and self._name not in self._host.config.packs:
            needs = f"Off over HTTP until the config has a [packs.{self._name}] table."
            raise not_configured(needs, pack.summary)
        if pack.settings is not None:
            self._own_settings = self._read_settings(pack.settings, pack.summary)
        skipped = {}
        for name, declaration in pack.declarations.items():
            try:
                self._tools[name] = FunctionTool(declaration)
            except Exception as error:
                skipped[name] = str(error).partition("\n")[0]
        return Listing([t.definition for t in self._tools.values()], pack.summary, skipped=skipped)

    def _import(self) -> ToolPack:
        try:
            pack = self._load()
            if not isinstance(pack, ToolPack):
                raise TypeError(f"its entry point is a {type(pack).__name__}, not a ToolPack")
        except (Exception, SystemExit) as error:
            logger.debug("The pack %s failed to load", self._name, exc_info=True)
            raise ToolError(
                Code.SOURCE_UNAVAILABLE,
                f"It failed to load: {type(error).__name__}: {error}",
                next="Tell the user that the pack has a fault.",
            ) from None
        return pack

    def _read_settings(self, model: type[BaseModel], summary: str) -> BaseModel:
        settings, key = self._settings.settings, ("packs", self._name)
        missing = [
            f"{name} ({field.description.rstrip('.')})" if field.description else name
            for name, field in model.model_fields.items()
            if field.is_required()
        ]
        if missing and not settings:
            raise not_configured(f"Needs {', '.join(missing)} in [{'.'.join(key)}].", summary)
        try:
            return validate(model, settings, self._host.config.file, at=key)
        except ConfigError as error:
            raise not_configured(str(error), summary) from None


def reserved_paths(config: Config, home: Home) -> Reserved:
    homes = {home, Home.default()}
    own = [path for h in homes for path in (h.config_file, h.state, h.cache)]
    documents = [table.spec for table in config.apis.values() if isinstance(table.spec, Path)]
    return Reserved(
        private=(*own, *filter(None, [config.file]), *config.secret_files, *client_files()),
        read_only=(*_code(config), *documents),
    )


def _code(config: Config) -> Iterator[Path]:
    """Whoever can write what the gateway imports, compiled or not, can run anything."""
    yield from map(Path, {sys.prefix, sys.base_prefix, site.getusersitepackages()})
    for table in config.packs.values():
        if table.path:
            yield table.path
            yield table.path.parent / "__pycache__"
            yield from table.path.parent.glob("*.py")  # A pack may import the modules beside it.
