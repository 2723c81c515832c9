"""Adding and updating packs: a version is installed and tried before the config names it."""

import re
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from os.path import expanduser
from pathlib import Path

from packaging.version import VERSION_PATTERN, Version

from mcp_tools.authoring.changes import Change, changes_between
from mcp_tools.config import Config, PackConfig
from mcp_tools.config.home import Home
from mcp_tools.config.packages import Package, is_path, without_package
from mcp_tools.config.variables import UnresolvedError, expand, literal
from mcp_tools.editing.editor import ConfigEditor, editing
from mcp_tools.errors import Code, ConfigError, ToolError
from mcp_tools.pack.loaded import Description, Setup
from mcp_tools.pack.loading import installed_packs
from mcp_tools.sources.configured import packaged
from mcp_tools.sources.python.environments import Environment
from mcp_tools.sources.python.installs import Install, Installs
from mcp_tools.sources.python.process import describe
from mcp_tools.sources.python.source import listing_of
from mcp_tools.tool import Json

_NAME = re.compile(r"[\w.-]+(\[.*\])?")
"""A distribution's name, with its extras."""


@dataclass(frozen=True)
class Candidate:
    """A version of a pack that is installed, and not yet in force."""

    name: str
    table: Json
    """What is to be written in its table."""
    install: Install
    needs: str | None
    """Why it will be off, if its settings do not suit it."""
    replaces: Package | None = None
    """What its table named when this version was installed."""
    included_from: str | None = None
    """The included file that named that package, if one did."""
    old: Install | None = None
    changes: tuple[Change, ...] = ()

    @property
    def tools(self) -> int:
        return len(listing_of(self.install.description).tools)

    @property
    def is_safe(self) -> bool:
        return not any(change.is_breaking for change in self.changes)

    def report(self) -> str:
        """The two versions, and a line for each change."""
        old = self.old.environment.version if self.old else "not installed"
        lines = [f"{self.name}: {old} → {self.install.environment.version}"]
        for change in self.changes:
            mark = "breaking: " if change.is_breaking else ""
            lines.append(f"  {mark}{change.tool}: {change.message}")
        if self.old and not self.changes:
            lines.append("  Its tools, arguments and risks are the same.")
        return "\n".join(lines)

    @property
    def differs(self) -> bool:
        if self.old is None or self.old.package != self.install.package:
            return True
        return self.old.environment.fingerprint != self.install.environment.fingerprint


async def add(file: Path | None, spec: str, index: str | None, name: str | None) -> list[Candidate]:
    """Install a package, and give each of its packs a table, or only the one that is named."""
    editor = ConfigEditor(file)
    config = editor.load()
    table = written(spec, index)
    async with Installs(Home.default(), editor.path).candidate(parsed(table)) as environment:
        taken = packaged(config)
        added = []
        for each in [name] if name else environment.entry_points:
            _require_free(each, config, taken)
            added.append(await _tried(each, _pinned(table, environment), environment, config))
        for candidate in added:
            await put_in_force(file, candidate)
    return added


@asynccontextmanager
async def newest(
    file: Path | None, name: str, spec: str | None, index: str | None
) -> AsyncIterator[Candidate]:
    """The pack's newest version, or the one that `spec` gives, and how it differs."""
    editor = ConfigEditor(file)
    config = editor.load()
    package = packaged(config).get(name)
    if package is None:
        raise ConfigError(config.unresolved.get(name) or f"No pack named {name} has a package.")
    installs = Installs(Home.default(), editor.path)
    old = installs.find(name, package)
    own = editor.tables("packs").get(name, {}).get("package")
    table: Json = {}
    if spec and re.fullmatch(VERSION_PATTERN, spec, re.VERBOSE | re.IGNORECASE):
        table = {"package": _at_version(package, spec)}
    elif spec:
        table = written(spec, index)
    elif package.name and own == package.requirement:
        table = {"package": _unpinned(own)}  # An included file's pin stays.
    if index:
        table["index"] = index
    in_force = config.packs[name].settings
    wanted = parsed(table, in_force, editor.path.parent)
    async with installs.candidate(wanted) as environment:
        candidate = await _tried(name, _pinned(table, environment), environment, config)
        candidate = replace(candidate, replaces=package)
        if old and package.name and not (spec or index) and _is_older(environment, old.environment):
            candidate = replace(candidate, install=old)  # As from a pre-release.
        if own is None:
            candidate = replace(candidate, included_from=config.origin(["packs", name, "package"]))
        yield await _compared(candidate, old, config) if old else candidate


async def install_ahead(config: Config, proposed: Config) -> list[Candidate]:
    """Install the versions that a proposed config names in place of installed ones.

    One that fails raises, so that a config which would take a working pack down is not accepted.
    """
    installs, in_force = Installs(Home.default(), proposed.file), packaged(config)
    installed = []
    for name, package in packaged(proposed).items():
        old = installs.find(name, in_force[name]) if name in in_force else None
        if old and old.package != package.identity and proposed.packs[name].enabled:
            try:
                async with installs.candidate(package) as environment:
                    candidate = await _tried(name, {}, environment, proposed)
                    installed.append(await _compared(candidate, old, config))
                    await installs.put_in_force(name, candidate.install, in_force[name])
            except ToolError as error:
                cause = f"The pack {name} would have {package.shown}. {error.message}"
                raise ConfigError(f"Nothing was accepted. {cause}") from None
    return installed


async def put_in_force(file: Path | None, candidate: Candidate) -> None:
    """Record the install, then name it in the config, so that a running gateway finds it."""
    with editing(file) as editor:
        installs, name = Installs(Home.default(), editor.path), candidate.name
        if packaged(editor.load()).get(name) != candidate.replaces:
            raise ConfigError(f"The table of {name} was changed meanwhile. Run the command again.")
        if candidate.table:
            editor.put("packs", name, editor.tables("packs").get(name, {}) | candidate.table)
        editor.load()
        editor.check_writable()
        await installs.put_in_force(name, candidate.install, candidate.replaces)
    if candidate.replaces and candidate.replaces.identity == candidate.install.package:
        installs.announce(name)


def written(spec: str, index: str | None) -> Json:
    """The keys of a table for what a person typed. A path is made absolute."""
    spec = re.sub(r"\A(git@[\w.-]+):", r"ssh://\1/", spec)  # As git's hosts show an address.
    if spec.startswith("ssh://") or (spec.startswith("https://") and ".git" in Path(spec).name):
        spec = f"git+{spec}"
    path = Path(expanduser(spec))  # noqa: PTH111 (never raises)
    if is_path(spec) or (spec and not index and path.is_dir()):
        spec = literal(str(path.resolve()))
    return {"package": spec} | ({"index": index} if index else {})


def parsed(table: Json, in_force: Json | None = None, folder: Path = Path()) -> Package:
    """The package that these keys give, when they are written over the values in force."""
    try:
        values = (in_force or {}) | expand(table)
        return Package.parse(values["package"], values.get("index"), folder)
    except (ValueError, UnresolvedError) as error:
        hint = " Give that with --index URL." if "needs the index" in str(error) else ""
        raise ConfigError(f"This package cannot be used: {str(error).rstrip('.')}.{hint}") from None


def _require_free(name: str, config: Config, taken: Collection[str]) -> None:
    """Refuse a name that is in use. `taken` are those of the packs that were added before."""
    table = config.packs.get(name, PackConfig())
    if not name.strip() or not name.isprintable():
        raise ConfigError("A pack's name is some printable text, such as orders.")
    if name in taken:
        command = config.command("pack", "update", name, "--to", "SPEC")
        raise ConfigError(f"The pack {name} is already there. To replace it, run: {command}")
    if table.path or (config.has_table(name) and name not in config.packs):
        raise ConfigError(f"The config has another source named {name}. Remove it, or add --name.")
    if name in installed_packs():
        raise ConfigError(
            f"A pack named {name} is built in, or installed beside the gateway. "
            "Add --name, or uninstall that one."
        )


async def _tried(name: str, table: Json, environment: Environment, config: Config) -> Candidate:
    in_force = config.packs.get(name, PackConfig()).settings
    package = parsed(table, in_force, config.file.parent if config.file else Path())
    description, needs = await _opened(name, environment, config)
    install = Install(package.identity, environment, description)
    return Candidate(name, table, install, needs)


async def _compared(candidate: Candidate, old: Install, config: Config) -> Candidate:
    """The candidate, with how it differs from the version that `config` has in force."""
    before, after = listing_of(old.description), listing_of(candidate.install.description)
    changes = changes_between(before.tools, after.tools)
    if candidate.needs and not (await _opened(candidate.name, old.environment, config))[1]:
        message = f"It will be off. {candidate.needs}"
        changes.append(Change(candidate.name, message, is_breaking=True))
    return replace(candidate, old=old, changes=tuple(changes))


async def _opened(
    name: str, environment: Environment, config: Config
) -> tuple[Description, str | None]:
    """What a pack offers, and what it lacks with the config's settings."""
    settings = without_package(config.packs.get(name, PackConfig())).settings
    try:
        return await describe(environment, name, Setup(name, settings, config.file)), None
    except ToolError as error:
        masked = config.secrets.mask_error(error)
        if error.code != Code.NOT_CONFIGURED:
            raise masked from None
        return await describe(environment, name), masked.message


def _is_older(one: Environment, other: Environment) -> bool:
    return Version(one.version) < Version(other.version)


def _pinned(table: Json, environment: Environment) -> Json:
    """The table, with a bare name pinned to the version that was installed."""
    package = table.get("package", "")
    if _NAME.fullmatch(package):
        return table | {"package": f"{package}=={environment.version}"}
    return table


def _at_version(package: Package, version: str) -> str:
    named = _NAME.match(package.requirement)
    if not (package.name and named):
        raise ConfigError(
            f"A version alone needs an index, and this pack comes from {package.shown}. "
            "Give --to a wheel, a folder or a URL."
        )
    return f"{named[0]}=={version}"


def _unpinned(requirement: str) -> str:
    """The requirement without its exact version. A range stays."""
    return re.sub(r"\s*===?\s*[^,*;]+\Z", "", requirement)
