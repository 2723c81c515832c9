"""Which sources a config asks for."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from mcp.types import CallToolResult

from mcp_tools.call import Call
from mcp_tools.common.exact_json import scalars
from mcp_tools.common.text import did_you_mean
from mcp_tools.config import Config, PackConfig, SourceConfig
from mcp_tools.config.base import located
from mcp_tools.config.home import Home
from mcp_tools.config.packages import Package, without_package
from mcp_tools.config.variables import written_secrets
from mcp_tools.errors import ConfigError, ToolError, not_configured
from mcp_tools.pack.loaded import LoadedPack, import_pack
from mcp_tools.pack.toolpack import ToolPack
from mcp_tools.sources.python import PackLoader, PythonSource, installed_packs, load_pack_file
from mcp_tools.sources.skills.library import SkillLibrary
from mcp_tools.sources.source import Host, Listing, Recipe, Source
from mcp_tools.sources.upstream import PersonalServer, UpstreamSource

_Recipes = Iterator[tuple[str, Recipe]]


@dataclass(frozen=True)
class _Unconfigured:
    """Stands in for a source that lacks a setting, so that the model can say what is missing."""

    needs: str

    async def list(self) -> Listing:
        raise not_configured(self.needs)

    async def call(self, call: Call) -> CallToolResult:
        raise not_configured(self.needs)


def recipes(
    config: Config, packs: Sequence[ToolPack], sources: Mapping[str, Source]
) -> dict[str, Recipe]:
    """A recipe for each enabled source, by name. Nothing is loaded or started yet."""
    found = [
        *_python_packs(config, packs),
        *_skills(config),
        *_servers(config),
        *_apis(config),
        *((name, _ready_made(_Unconfigured(needs))) for name, needs in config.unresolved.items()),
        *((name, _ready_made(source)) for name, source in sources.items()),
    ]
    # The later one wins, so a configured source replaces a built-in pack of the same name.
    return {name: recipe for name, recipe in found if recipe.settings.enabled}


def _ready_made(source: Source) -> Recipe:
    return Recipe(lambda _: source, variant=source)


def _recipe(
    make: Callable[..., Source], settings: SourceConfig, config: Config, **more: Any
) -> Recipe:
    written = settings.model_dump(mode="json")
    from_files = {secret: path.name for path, secret in config.secret_files.items() if secret}
    texts = "\0".join(text for text in scalars(written) if isinstance(text, str))
    credentials = {secret: name for secret, name in from_files.items() if secret in texts}
    credentials |= written_secrets(written | {"description": ""})
    return Recipe(make, settings, credentials=credentials, **more)


def _skills(config: Config) -> _Recipes:
    if config.skills.paths:
        yield "skills", Recipe(partial(SkillLibrary, config.skills.paths), config.skills)


def _servers(config: Config) -> _Recipes:
    for name, settings in config.servers.items():
        make = partial(PersonalServer if settings.is_personal else UpstreamSource, name, settings)
        yield name, _recipe(make, settings, config, is_lazy=settings.lazy)


def _apis(config: Config) -> _Recipes:
    for name, settings in config.apis.items():
        from mcp_tools.sources.openapi import ApiSource  # Most configs need no YAML parser.

        files = (settings.spec,) if isinstance(settings.spec, Path) else ()
        yield name, _recipe(partial(ApiSource, name, settings), settings, config, files=files)


def _python_packs(config: Config, given: Sequence[ToolPack]) -> _Recipes:
    loaders = installed_packs() if config.builtin or config.packs else {}
    wanted = sorted(loaders) if config.builtin else []
    given_folders = [folder for pack in given for folder in (pack.skills, pack.scripts) if folder]
    for pack in given:
        loaders[pack.name] = partial(lambda itself: itself, pack)
    for name in dict.fromkeys([*wanted, *(pack.name for pack in given), *config.packs]):
        settings = config.packs.get(name, PackConfig())
        if settings.path:
            loaders[name] = partial(load_pack_file, settings.path)
        if not settings.enabled:
            continue
        if package := _package_of(name, config, loaders):
            from mcp_tools.sources.python.process import PackagedSource  # Few configs need it.

            table = without_package(settings)
            own = partial(PackagedSource, name, package, table, given_folders)
            updated = Home.default().pack_update_file(config.file, name)
            yield name, _recipe(own, table, config, variant=package, files=(updated,), is_lazy=True)
        else:
            _require_pack(name, settings, loaders, config)
            make = partial(_in_process, name, loaders[name], settings, given_folders)
            files = (settings.path,) if settings.path else ()
            # Even an empty table matters: over HTTP it turns on a pack that reaches the host.
            yield name, _recipe(make, settings, config, variant=name in config.packs, files=files)


def packaged(config: Config) -> dict[str, Package]:
    """The config's packs that have their own process, and what each is installed from."""
    beside = installed_packs()
    return {name: found for name in config.packs if (found := _package_of(name, config, beside))}


def _package_of(name: str, config: Config, beside: Mapping[str, PackLoader]) -> Package | None:
    """`beside` are the packs that are installed with the gateway, or given to it."""
    table = config.packs.get(name, PackConfig())
    if "package" not in table.settings or table.path:
        return None
    if name in beside and _takes_package_as_setting(beside[name]):
        return None
    try:
        return Package.of(table, config.file)
    except ValueError as error:
        raise ConfigError(located(config.origin, ["packs", name, "package"], str(error))) from None


def _takes_package_as_setting(load: PackLoader) -> bool:
    """Whether a pack declares a setting of that name, or has no model and so takes any."""
    try:
        model = import_pack(load).settings
    except ToolError:
        return False
    if model is None or model.model_config.get("extra") == "allow":
        return True
    return any("package" in (name, field.alias) for name, field in model.model_fields.items())


def _in_process(
    name: str, load: PackLoader, table: PackConfig, folders: Sequence[Path], host: Host
) -> Source:
    return PythonSource(name, LoadedPack(load), table, folders, host)


def _require_pack(
    name: str, settings: PackConfig, loaders: dict[str, PackLoader], config: Config
) -> None:
    if settings.path and not settings.path.is_file():
        cause = f"no file {settings.path}"
        raise ConfigError(located(config.origin, ["packs", name, "path"], cause))
    if name not in loaders:
        cause = "no such pack is installed, and the table has no path or package."
        raise ConfigError(
            located(config.origin, ["packs", name], cause) + did_you_mean(name, loaders)
        )
