"""The checks of each source, which is started and listed for them."""

from collections.abc import Callable, Collection, Iterator
from pathlib import PurePath

import anyio

from mcp_tools.catalog import SourceView, State
from mcp_tools.catalog.faults import advice
from mcp_tools.common.tasks import background
from mcp_tools.common.text import counted, did_you_mean, enumerate_within
from mcp_tools.config import Config, PackConfig, ServerConfig
from mcp_tools.config.examples import SUFFIX, WORTH_A_HINT
from mcp_tools.doctor.report import Finding, Level
from mcp_tools.errors import StoreError, ToolError
from mcp_tools.gateway import Gateway
from mcp_tools.search.documents import lacking_examples
from mcp_tools.sources.releases import releases
from mcp_tools.sources.upstream import last_crash
from mcp_tools.tool import Json
from mcp_tools.version import DISTRIBUTION

_PROGRESS_SECONDS = 5
_DOWNLOADERS = {"npx", "pnpx", "pnpm", "bunx", "deno", "uvx", "uv", "pipx", "docker", "podman"}


async def check_sources(
    gateway: Gateway, patience: float, tell: Callable[[str], None]
) -> list[Finding]:
    catalog = gateway.catalog
    began = anyio.current_time()
    sources = (await catalog.view(gateway.caller, patience=0)).sources
    # Read first, since a crash in this run would replace the record.
    crashes = {name: await _earlier_crash(gateway, source) for name, source in sources.items()}
    seconds = await _start_all(sources.values(), began, patience, tell)

    in_force = {release.pack: release for release in releases(gateway.config)}
    findings = []
    for name, source in catalog.current(gateway.caller).sources.items():
        if name not in seconds:
            fix = "A first download can take minutes. Run this again, or raise --timeout."
            message = f"Still starting after {patience:g} s, so it was not checked."
            findings.append(_about(source, Level.WARNING, message, fix))
        elif source.error and _may_be_downloading(source, seconds[name]):
            message = f"It may still be downloading. {source.error.message}"
            fix = "Run its command once in a terminal, or raise its startup_timeout."
            lines = _stderr(source.error.details)
            findings.append(_about(source, Level.WARNING, message, fix, *lines))
        elif source.error:
            findings.append(_failure(source, source.error, gateway.config))
        elif source.state is State.NOT_CONNECTED:
            message = "Each caller connects to it. You have not, so it was not tried."
            findings.append(_about(source, Level.OK, message))
        else:
            findings += _listing(source, gateway.config)
        release = in_force.get(name) if isinstance(source.settings, PackConfig) else None
        if release and release.version and release.origin != DISTRIBUTION:
            message = f"In force: {release.origin} {release.version}."
            findings.append(_about(source, Level.OK, message))
        if crash := crashes[name]:
            findings.append(crash)
    apps = catalog.apps_for(gateway.caller)
    for name in apps.clashes:
        findings.append(Finding(Level.WARNING, "apps", apps.explain_clash(name)))
    return findings


async def _start_all(
    sources: Collection[SourceView], began: float, patience: float, tell: Callable[[str], None]
) -> dict[str, float]:
    """Start and list the sources. Returns the seconds since `began` of those that ended in time."""
    seconds: dict[str, float] = {}

    async def start(source: SourceView) -> None:
        await source.mount.wake()
        seconds[source.name] = anyio.current_time() - began

    async def keep_telling() -> None:
        while True:
            await anyio.sleep(_PROGRESS_SECONDS)
            waiting = [source.name for source in sources if source.name not in seconds]
            done = f"{len(seconds)} of {len(sources)} done"
            tell(f"{done}. Waiting for {enumerate_within(waiting, 200)}.")

    tell("Starting the sources.")
    with anyio.move_on_after(patience):
        async with background() as progress:
            progress.start_soon(keep_telling)
            await anyio.amap(start, sources)
    return seconds


def _may_be_downloading(source: SourceView, seconds: float) -> bool:
    """Whether a server that has never been listed ran out of time in a program that fetches it."""
    settings = source.settings
    if not isinstance(settings, ServerConfig) or source.listing.tools:
        return False
    is_fetched = PurePath(settings.command or "").stem in _DOWNLOADERS
    return is_fetched and seconds >= settings.startup_timeout


def _about(source: SourceView, level: Level, message: str, fix: str = "", *lines: str) -> Finding:
    return Finding(level, f"source {source.name}", message, fix, lines)


def _failure(source: SourceView, error: ToolError, config: Config) -> Finding:
    fix = advice(source, config)
    if source.state is not State.NOT_CONFIGURED:
        return _about(source, Level.BROKEN, f"Down. {error.message}", fix, *_stderr(error.details))
    if config.has_table(source.name):
        return _about(source, Level.BROKEN, f"Not configured. {error.message}", fix)
    return _about(source, Level.OK, f"Not in use. {error.message}")


def _listing(source: SourceView, config: Config) -> Iterator[Finding]:
    tools = source.listing.tools
    yield _about(source, Level.OK, f"Ready, with {counted(len(tools), 'tool')}.")
    fix = "Correct each definition, or pass these causes on to the source's author."
    for fate, faults in ("skipped", source.listing.skipped), ("repaired", source.listing.warnings):
        if faults:
            causes = (f"{name}: {cause}" for name, cause in faults.items())
            yield _about(source, Level.WARNING, f"Some tools were {fate}.", fix, *causes)
    review = f"To review the changes, run: {config.command('approve', source.name)}"
    if held := [tool.name for tool in tools if tool.held]:
        message = f"Changed, and held until approved: {enumerate_within(held, 400)}."
        yield _about(source, Level.WARNING, message, review)
    for rename in source.mount.renames:
        yield _about(source, Level.WARNING, str(rename), rename.advice)
    if changed := [tool.name for tool in tools if tool.changed_at and not tool.held]:
        message = f"The server has changed these tools: {enumerate_within(changed, 400)}."
        yield _about(source, Level.WARNING, message, review)
    if assumed := [tool.name for tool in config.without_risk(tools)]:
        names = enumerate_within(assumed, 400)
        message = f"These declare no risk, so they count as destructive: {names}."
        fix = f"To set their risks, run: {config.command('risks', source.name)}"
        yield _about(source, Level.WARNING, message, fix)
    lacking = len(lacking_examples(source, config))
    if lacking >= WORTH_A_HINT:
        hint = (
            f"{lacking:,} tools have few example searches, so people's own words may miss them. "
            f"To have a model write some, run: {config.command('examples', source.name)}"
        )
        yield _about(source, Level.OK, hint)


def check_examples(gateway: Gateway) -> Iterator[Finding]:
    """The user's examples files that are broken, or that are for no source."""
    config, sources = gateway.config, gateway.catalog.mounts
    for problem in config.examples.problems:
        yield Finding(Level.BROKEN, "examples", problem, "Correct the file, or delete it.")
    for name in config.examples.of_source:
        if name not in sources and not config.has_table(name):
            fix = f"Rename the file, or delete it.{did_you_mean(name, sources)}"
            yield Finding(Level.WARNING, "examples", f"{name}{SUFFIX} names no source.", fix)


async def _earlier_crash(gateway: Gateway, source: SourceView) -> Finding | None:
    if not isinstance(source.settings, ServerConfig | PackConfig):
        return None
    try:
        crash = await last_crash(gateway.store, source.name, source.settings)
    except StoreError:
        return None  # The store has a finding of its own.
    if not crash:
        return None
    message = f"Crashed in an earlier run, at {crash['at']}: it {crash['ending']}"
    fix = "It restarts on the next call. If it keeps crashing, tell its author."
    return _about(source, Level.WARNING, message, fix, *_stderr(crash))


def _stderr(record: Json) -> list[str]:
    return list(record.get("stderr") or ())
