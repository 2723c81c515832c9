"""A pack that is imported in this process: its definitions, its settings and its calls."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from inspect import getdoc
from pathlib import Path
from typing import Any, NamedTuple

import anyio.to_thread
from mcp_types import CallToolResult
from pydantic import BaseModel, SecretStr

from mcp_tools.config.base import validate
from mcp_tools.errors import Code, ConfigError, ToolError, not_configured
from mcp_tools.pack.context import Context, Link
from mcp_tools.pack.function import FunctionTool
from mcp_tools.pack.loading import PackLoader
from mcp_tools.pack.running import Runner
from mcp_tools.pack.toolpack import Declaration, ToolPack
from mcp_tools.tool import Json, Tool

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Setup:
    """What the config says of a pack."""

    name: str
    settings: Json
    config_file: Path | None
    may_reach_host: bool = True


class Setting(NamedTuple):
    name: str
    is_required: bool
    description: str | None

    def __str__(self) -> str:
        return f"{self.name} ({self.description.rstrip('.')})" if self.description else self.name


@dataclass(frozen=True, kw_only=True)
class Description:
    """What a pack offers. It does not depend on the pack's settings, and holds no secret."""

    name: str
    summary: str
    tools: list[Tool]
    skipped: dict[str, str]
    """Functions that cannot be tools, and why."""
    with_context: frozenset[str]
    without_risk: frozenset[str]
    settings: list[Setting]
    skills: Path | None
    scripts: Path | None
    examples: Path | None


class LoadedPack:
    """An imported pack, in the gateway's process or in the pack's own."""

    def __init__(self, load: PackLoader) -> None:
        self.credentials: dict[str, str] = {}
        """Settings that the pack types as secret, however harmless their names."""
        self._load = load
        self._runner = Runner()
        self._declarations: Sequence[Declaration] = ()
        self._tools: dict[str, FunctionTool] = {}
        self._settings: Any = None
        self._description: Description | None = None

    async def open(self, setup: Setup | None) -> Description:
        """Import it once, and check its settings. With no setup, it is only described."""
        if self._description is None:
            read = anyio.to_thread.run_sync(self._read, setup, abandon_on_cancel=True)
            self._description = await read
        return self._description

    async def run(self, name: str, arguments: Json, link: Link) -> CallToolResult:
        context = Context(self._settings, link)
        return await self._runner.run(self._tools[name], arguments, context, link.note_start)

    def preview(self) -> Sequence[Tool]:
        return [
            Tool(
                name=d.name,
                description=getdoc(d.function) or "",
                input_schema={},
                risk=d.traits["risk"],
                examples=d.traits.get("examples", ()),
                formerly=d.traits.get("formerly", ()),
            )
            for d in self._declarations
        ]

    def _read(self, setup: Setup | None) -> Description:
        pack = import_pack(self._load)
        self._declarations = list(pack.declarations.values())
        if setup:
            self._settings = _checked_settings(pack, setup)
        fields = self._settings if isinstance(self._settings, BaseModel) else ()
        self.credentials = {v.get_secret_value(): k for k, v in fields if isinstance(v, SecretStr)}
        skipped = {}
        for name, declaration in pack.declarations.items():
            try:
                self._tools[name] = FunctionTool(declaration)
            except Exception as error:
                skipped[name] = str(error).partition("\n")[0]
        return Description(
            name=pack.name,
            summary=pack.summary,
            tools=[tool.definition for tool in self._tools.values()],
            skipped=skipped,
            with_context=frozenset(n for n, tool in self._tools.items() if tool.takes_context),
            without_risk=frozenset(d.name for d in self._declarations if not d.declares_risk),
            settings=settings_of(pack),
            skills=pack.skills,
            scripts=pack.scripts,
            examples=pack.examples,
        )


def import_pack(load: PackLoader) -> ToolPack:
    try:
        pack = load()
        if not isinstance(pack, ToolPack):
            raise TypeError(f"its entry point is a {type(pack).__name__}, not a ToolPack")
    except (Exception, SystemExit) as error:
        logger.debug("A pack failed to load", exc_info=True)
        raise ToolError(
            Code.SOURCE_UNAVAILABLE,
            f"It failed to load: {type(error).__name__}: {error}",
            next="Tell the user that the pack has a fault.",
        ) from None
    return pack


def settings_of(pack: ToolPack) -> list[Setting]:
    fields = pack.settings.model_fields if pack.settings else {}
    return [Setting(name, field.is_required(), field.description) for name, field in fields.items()]


def _checked_settings(pack: ToolPack, setup: Setup) -> Any:
    table = f"[packs.{setup.name}]"
    if pack.reaches_host and not setup.may_reach_host:
        raise not_configured(f"Off over HTTP until the config has a {table} table.", pack.summary)
    if pack.settings is None:
        return setup.settings
    required = [str(setting) for setting in settings_of(pack) if setting.is_required]
    if required and not setup.settings:
        raise not_configured(f"Needs {', '.join(required)} in {table}.", pack.summary)
    try:
        return validate(pack.settings, setup.settings, setup.config_file, at=("packs", setup.name))
    except ConfigError as error:
        raise not_configured(str(error), pack.summary) from None
