"""The packs that the `pack` commands work on: finding them, and serving one by itself."""

import sys
import tomllib
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import EntryPoint, PackageNotFoundError, version
from os.path import expanduser
from pathlib import Path

from mcp.types import CallToolResult
from packaging.requirements import InvalidRequirement, Requirement

from mcp_tools.authoring.installing import parsed, written
from mcp_tools.call import Call
from mcp_tools.catalog.mount import State
from mcp_tools.common.text import did_you_mean
from mcp_tools.config import Config, PackConfig
from mcp_tools.config.examples import SUFFIX
from mcp_tools.config.home import Home
from mcp_tools.config.packages import Package
from mcp_tools.errors import McpToolsError, ToolError, not_configured
from mcp_tools.gateway import Gateway
from mcp_tools.pack.loaded import Description, LoadedPack
from mcp_tools.pack.loading import ENTRY_POINT_GROUP
from mcp_tools.sources.configured import packaged
from mcp_tools.sources.python import PackLoader, installed_packs, load_pack_file
from mcp_tools.sources.python.installs import Installs
from mcp_tools.sources.python.process import describe
from mcp_tools.sources.python.source import listing_of
from mcp_tools.sources.releases import releases
from mcp_tools.sources.source import Listing
from mcp_tools.tool import Json
from mcp_tools.version import DISTRIBUTION


class UnavailableError(McpToolsError):
    """A target's tools cannot be listed."""


@dataclass(frozen=True)
class Target:
    """One source to check or document.

    It is a Python `pack`, or one that did not load (`failure`), or else the server or API that the
    config has under this name.
    """

    name: str
    pack: Description | None = None
    failure: str | None = None
    version: str | None = None
    folder: Path | None = None
    """Its project, if it was named by that."""


@dataclass(frozen=True)
class Finder:
    """Finds targets. An environment that it makes for one lasts as long as `stack`."""

    config: Config
    stack: AsyncExitStack
    index: str | None = None
    """Where the dependencies of a project or a wheel are looked up first."""

    async def find(self, words: Sequence[str]) -> list[Target]:
        """What names, .py files, wheels or project folders mean. With none, all that are served."""
        config = self.config
        packs = {name for name in (*_loaders(config), *config.packs) if _serves_pack(config, name)}
        served = sorted(packs | _remote(config) | config.unresolved.keys())
        return [t for word in dict.fromkeys(words or served) for t in await self._find(word)]

    async def built_from(self, spec: str | Path) -> list[Target]:
        """The packs of a package, which is installed in an environment of its own."""
        package = parsed(written(str(spec), self.index))
        candidate = Installs(Home.default(), self.config.file).candidate(package)
        environment = await self.stack.enter_async_context(candidate)
        return [
            Target(name, await describe(environment, name), version=environment.version)
            for name in environment.entry_points
        ]

    async def owner_of(self, file: Path, folder: Path) -> Target | None:
        """The source that a file of examples is for: a user's in `folder`, or a pack's own."""
        name, loaders = file.name.removesuffix(SUFFIX), _loaders(self.config)
        is_users = file.name.endswith(SUFFIX) and file.parent.resolve() == folder.resolve()
        if is_users and (name in loaders or self.config.has_table(name)):
            return (await self._find(name))[0]
        for name, loader in loaders.items():
            target = await loaded(loader, name)
            shipped = target.pack and target.pack.examples
            if shipped and shipped.resolve() == file.resolve():
                return target
        return None

    async def _find(self, word: str) -> list[Target]:
        config, path = self.config, Path(expanduser(word)).absolute()  # noqa: PTH111
        loaders = _loaders(config)
        known = {*loaders, *config.packs, *config.servers, *config.apis, *config.unresolved}
        try:
            if word not in _remote(config) and (package := packaged(config).get(word)):
                return [await self._in_force(word, package)]
            if word not in _remote(config) and word in loaders:
                return [await loaded(loaders[word], word)]
            if word in config.servers or word in config.apis or word in config.unresolved:
                return [Target(word, failure=config.unresolved.get(word))]
            if path.is_dir():
                return [replace(target, folder=path) for target in await self._project(path)]
            if path.is_file() and path.suffix == ".whl":
                return await self.built_from(path)
        except ToolError as error:
            return [Target(path.name, failure=error.message)]
        if path.is_file() and path.suffix == ".py":
            found = await loaded(partial(load_pack_file, path), path.stem)
            return [replace(found, name=found.pack.name) if found.pack else found]
        cause = "is not a pack, server or API, nor a .py file, a wheel or a project folder."
        raise McpToolsError(f"{word} {cause}{did_you_mean(word, known)}")

    async def _in_force(self, name: str, package: Package) -> Target:
        installs = Installs(Home.default(), self.config.file)
        install = await installs.ensure(name, package, partial(describe, name=name))
        return Target(name, install.description, version=install.environment.version)

    async def _project(self, folder: Path) -> list[Target]:
        """A project's packs. They are imported from its source, if its dependencies are here."""
        project = _read_project(folder)
        is_dynamic = any(key in project.get("dynamic", ()) for key in ("version", "dependencies"))
        needs_build = is_dynamic and project.get("name") != DISTRIBUTION  # That one is running.
        if needs_build or not all(map(_is_installed, project.get("dependencies", ()))):
            return await self.built_from(folder)
        sys.path[:0] = [str(folder / "src"), str(folder)]
        declared = sorted(project["entry-points"][ENTRY_POINT_GROUP].items())
        entries = [EntryPoint(name, value, ENTRY_POINT_GROUP) for name, value in declared]
        found = [await loaded(entry.load, entry.name) for entry in entries]
        return [replace(target, version=project.get("version")) for target in found]


async def loaded(load: PackLoader, name: str) -> Target:
    """The target for a pack that is imported in this process."""
    try:
        return Target(name, await LoadedPack(load).open(None))
    except ToolError as error:
        return Target(name, failure=error.message)


@dataclass(frozen=True)
class _Definitions:
    """A pack's tools as a source that runs none, and so needs no settings."""

    listing: Listing

    async def list(self) -> Listing:
        return self.listing

    async def call(self, call: Call) -> CallToolResult:
        raise not_configured("It is only being checked.")


@asynccontextmanager
async def serving(target: Target, config: Config) -> AsyncIterator[Gateway]:
    """A gateway that has started only the target, with the config's overrides applied."""
    if target.failure:
        raise UnavailableError(target.failure)
    name, sources = target.name, {}
    tables: Json = {}
    if target.pack:
        summary = config.packs.get(name, PackConfig()).description or target.pack.summary
        sources[name] = _Definitions(replace(listing_of(target.pack), summary=summary))
    elif server := config.servers.get(name):
        tables = {"servers": {name: server.model_copy(update={"enabled": True, "lazy": False})}}
    else:
        tables = {"apis": {name: config.apis[name].model_copy(update={"enabled": True})}}
    alone = Config(builtin=False, tools=config.tools, search=config.search, **tables)
    async with Gateway(alone.with_examples(config.examples), sources=sources) as gateway:
        await gateway.catalog.wait()
        if error := gateway.catalog.mounts[name].error:
            raise UnavailableError(error.message)
        yield gateway


def _remote(config: Config) -> set[str]:
    return {name for name, table in (config.servers | config.apis).items() if table.enabled}


def _loaders(config: Config) -> dict[str, PackLoader]:
    files = {name: table.path for name, table in config.packs.items() if table.path}
    return installed_packs() | {name: partial(load_pack_file, path) for name, path in files.items()}


def _serves_pack(config: Config, name: str) -> bool:
    return config.packs[name].enabled if name in config.packs else config.builtin


def _read_project(folder: Path) -> Json:
    """The `[project]` table of a folder that declares packs."""
    file = folder / "pyproject.toml"
    try:
        project: Json = tomllib.loads(file.read_text(encoding="utf-8-sig"))["project"]
        if project["entry-points"][ENTRY_POINT_GROUP].items():
            return project
    except FileNotFoundError:
        raise McpToolsError(f"{folder} has no pyproject.toml. Name the pack's .py file.") from None
    except ValueError as error:
        raise McpToolsError(f"{file}: {error}") from None
    except (KeyError, TypeError, AttributeError):
        pass
    raise McpToolsError(f'{file} names no pack under [project.entry-points."{ENTRY_POINT_GROUP}"].')


def _is_installed(dependency: str) -> bool:
    try:
        wanted = Requirement(dependency)
        if wanted.marker and not wanted.marker.evaluate():
            return True
        return wanted.specifier.contains(version(wanted.name), prereleases=True)
    except (InvalidRequirement, PackageNotFoundError):
        return False


@dataclass(frozen=True)
class PackStatus:
    name: str
    origin: str
    """Its distribution, or its file."""
    version: str | None
    state: str = "off"
    tools: int = 0
    note: str = ""


async def pack_statuses(config: Config) -> list[PackStatus]:
    """Each Python pack that is installed or configured, and whether it loads."""
    async with Gateway(config.model_copy(update={"servers": {}, "apis": {}})) as gateway:
        await gateway.catalog.wait()
        for mount in gateway.catalog.mounts.values():
            if mount.state is State.IDLE:
                await mount.wake()
    found = [PackStatus(*release) for release in releases(config)]

    # Of sources with one name, the gateway serves the last.
    origins = {status.name: status.origin for status in found}
    for section in ("servers", "apis"):
        origins |= {n: f"[{section}.{n}]" for n, t in getattr(config, section).items() if t.enabled}

    def with_state(status: PackStatus) -> PackStatus:
        if origins[status.name] != status.origin:
            return replace(status, note=f"Replaced by {origins[status.name]}.")
        mount = gateway.catalog.mounts.get(status.name)
        if not mount:
            return status
        note = mount.error.message if mount.error else ""
        return replace(status, state=mount.state.value, tools=len(mount.listing.tools), note=note)

    return sorted(map(with_state, found), key=lambda status: status.name)
