"""All sources together: changing the set of them, viewing them, and finding a tool by name."""

import logging
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import anyio
from rapidfuzz import fuzz, process, utils

from mcp_tools.catalog.admission import may_own, prefixes
from mcp_tools.catalog.apps import Apps
from mcp_tools.catalog.faults import Diagnosis, for_a_member, for_an_operator, incomplete
from mcp_tools.catalog.health import outage_id, recorded_outages
from mcp_tools.catalog.mount import Mount, SourceView, State
from mcp_tools.catalog.personal import PersonalMounts
from mcp_tools.catalog.snapshot import Snapshot, View, denied
from mcp_tools.common.tasks import Chores, Supervisor
from mcp_tools.common.text import shorten
from mcp_tools.config import Config
from mcp_tools.config.base import located
from mcp_tools.errors import (
    Code,
    StoreError,
    ToolError,
    VaultError,
    not_configured,
    transient_error,
)
from mcp_tools.sources.accounts import Accounts
from mcp_tools.sources.source import Host, Recipe, Saving
from mcp_tools.state import Store
from mcp_tools.tool import META_TOOL_NAMES, Caller, Tool

logger = logging.getLogger(__name__)

_PATIENCE = 3.0
_SAVED_PATIENCE = 1.0
"""How long a view waits for the store to say what has been saved."""
_REST_FOR_EACH_TOOL = 0.0003
"""Seconds between snapshots for a follower, which goes through every tool of each one."""


class Catalog:
    """The running sources. Whatever is shown to a caller comes from a `View` of them."""

    def __init__(
        self,
        config: Config,
        make_host: Callable[..., Host],
        store: Store,
        tasks: Supervisor,
        accounts: Accounts,
        is_shared: bool,
    ) -> None:
        self.chores = Chores()
        make_host = partial(make_host, chores=self.chores)
        self.config = config
        self.mounts: Mapping[str, Mount] = {}
        """Those that all callers share, with a stand-in for each personal server."""
        self.personal = PersonalMounts(make_host, tasks, accounts)
        self.is_shared = is_shared
        self._accounts = accounts
        self._make_host = make_host
        self._store = store
        self._tasks = tasks
        self._saving: list[Mount] = []
        self._is_started = False
        self._generation = 0
        self._all_known: Mapping[str, Mount] | None = None
        self._snapshot: Snapshot | None = None
        self._changed = anyio.Event()
        self._reported_clashes: set[str] = set()

    @property
    def snapshot(self) -> Snapshot:
        """The shared sources as they are now, without any caller's own."""
        if self._snapshot is None:
            sources = {name: mount.view() for name, mount in self.mounts.items()}
            self._snapshot = Snapshot(self.config, sources, self._generation)
        return self._snapshot

    @property
    def tools(self) -> Mapping[str, Tool]:
        return self.snapshot.tools

    async def view(
        self,
        caller: Caller,
        *,
        patience: float | None = _PATIENCE,
        only: Callable[[SourceView], bool] | None = None,
        outages: bool = False,
    ) -> View:
        """What a caller sees, with their accounts read anew, once the sources have had their time.

        If the store fails, the accounts that were last read will do, and a call will say why.

        Args:
            patience: As for `wait`. With 0, no source is started or waited for.
            only: Picks the sources to wait for.
            outages: For operators. A source is also down if other callers or processes find it so.
        """
        await self.chores.catch_up()
        with suppress(ToolError, StoreError):
            await self.read_accounts(caller)
        if self.is_shared:
            with suppress(StoreError), anyio.move_on_after(_SAVED_PATIENCE):
                await self.read_saved(caller)
        if patience != 0 and only:
            sources = self.current(caller).sources.values()
            await _wait_for([source.mount for source in sources if only(source)], patience)
        elif patience != 0:
            own = _started(self.personal.of(caller))
            await self.wait(patience)
            await _wait_for(own, patience)
        recorded: Mapping[str, str] = {}
        if outages:
            with suppress(StoreError):
                recorded = await recorded_outages(self._store)
        return _with_outages(self.current(caller), recorded)

    def current(self, caller: Caller) -> View:
        """The caller's view at this instant, with their accounts as they were last read."""
        return self.personal.seen_by(caller, self.snapshot).view(caller)

    async def read_accounts(self, caller: Caller) -> None:
        """Look up what a caller is connected to, which any process may have changed.

        Raises `ToolError` or `StoreError` where that cannot be read.
        """
        while self.config.personal:
            generation = self._generation
            try:
                accounts = await self._accounts.of(caller.id)
            except VaultError as error:
                raise self._accounts.advice.locked(error) from None
            if generation == self._generation:
                self.personal.update(caller, accounts, self.snapshot)
                return

    async def read_saved(self, caller: Caller) -> None:
        """Take in the tools that any process has saved, for everyone or for this caller.

        Raises `StoreError` where that cannot be read.
        """
        for common in self._saving:
            assert isinstance(common.source, Saving)
            await _bring_up_to_date(common)
            is_known = self.personal.has_saved(caller, common.name)
            has_own = is_known or await common.source.has_own(caller)
            if has_own and common in self._saving:  # A reload may have replaced it meanwhile.
                await _bring_up_to_date(self.personal.saved_mount(caller, common, self.config))

    async def wait(self, patience: float | None = None) -> None:
        """Start the shared mounts, and wait until each is listed or has failed.

        With `patience`, each has that many seconds from its own start, and a listing from an
        earlier run will do.
        """
        if patience is None or self._all_known is not self.mounts:
            await _wait_for(self.mounts.values(), patience)
            # Remembered, since every search waits and there may be hundreds of sources.
            if all(mount.known.is_set() for mount in self.mounts.values()):
                self._all_known = self.mounts

    async def change_from(self, seen: Snapshot) -> Snapshot:
        """The next snapshot. A burst of changes makes one."""
        await anyio.sleep(_REST_FOR_EACH_TOOL * len(seen.tools))
        while self._snapshot is seen:
            await self._changed.wait()
        return self.snapshot

    async def find(self, name: str, caller: Caller) -> Tool:
        """The tool that has or had this name, which `current` has too until the next `await`.

        Waits for a source that may still bring it. Raises `ToolError` if the caller cannot use it.
        """
        await self.chores.catch_up()
        self.require_complete()
        if any(may_own(mount.prefix, name) for mount in self._saving):
            await self.read_saved(caller)
        tool = self.snapshot.tool(name)
        mount = tool and self.mounts[tool.pack]
        if not mount or not mount.prefix or mount.settings.is_personal:
            await self._wait_for_owners(name, caller)
        view = self.current(caller)
        if not view.tool(name):
            for owner in view.owners(name):
                await owner.mount.catch_up()
            view = self.current(caller)
        tool = view.tool(name)
        if tool is None:
            raise await self._why_missing(name, caller)
        if view.withholds(tool.name):
            step = "Tell the user. Whoever runs this server can allow it: see `mcp-tools doctor`."
            raise denied(name, caller).but(next=step)
        if tool.name not in view.visible:
            raise denied(name, caller)
        return tool

    def require_complete(self) -> None:
        """Refuse a request while an included file, and so its guards, are missing."""
        if self.config.is_incomplete:
            raise incomplete(self.config, self.is_shared)

    def apps_for(self, caller: Caller) -> Apps:
        """The caller's apps. A clash of their names is logged here, when it first matters."""
        apps = self.current(caller).apps
        for name in sorted(apps.clashes.keys() - self._reported_clashes):
            logger.warning("%s", apps.explain_clash(name))
        self._reported_clashes.update(apps.clashes)
        return apps

    def fault(self, source: SourceView) -> ToolError | None:
        """Why a caller cannot use a source, as they are told."""
        if source.state is State.NOT_CONNECTED:
            return self._accounts.not_connected(source.name)
        if source.error and self.is_shared:
            connect_again = self._accounts.not_connected(source.name).next
            return for_a_member(source, source.error, connect_again)
        return source.error

    def diagnose(self, source: SourceView, operator: Caller) -> Diagnosis | None:
        """Why a source is off or down, for someone who may be able to fix it."""
        return for_an_operator(source, self.config, self.config.role_of(operator))

    def apply(self, config: Config, recipes: Mapping[str, Recipe]) -> None:
        """Serve these sources from now on, in one step. Those that are unchanged go on running."""
        before, self.config = self.mounts, config
        prefix = prefixes([name for name, recipe in recipes.items() if recipe.settings.prefix])
        mounts = {}
        for name, recipe in recipes.items():
            old = before.get(name)
            mount = old if old and old.recipe.makes_same_source(recipe) else self._new(name, recipe)
            mount.configure(config, recipe, prefix.get(name, ""))
            if old and mount is not old:
                mount.succeed(old)
            mounts[name] = mount
        self._replace_mounts(mounts)

    async def reload_files(self, name: str) -> ToolError | None:
        """Replace a source whose file has changed, unless the new file fails: then say why."""
        old = self.mounts[name]
        new = self._new(name, old.recipe)
        new.configure(self.config, old.recipe, old.prefix)
        await new.wake()
        old = self.mounts.get(name, new)
        is_overtaken = old is new or not old.recipe.makes_same_source(new.recipe) or new.is_outdated
        if is_overtaken or (new.error and not old.error):
            await new.close()
            return None if is_overtaken else new.error
        new.configure(self.config, old.recipe, old.prefix)
        self._replace_mounts({**self.mounts, name: new})
        return None

    def start(self) -> None:
        """List every source, now and as it is added, in parallel and in the background."""
        self._is_started = True
        _started(self.mounts.values())

    def _new(self, name: str, recipe: Recipe) -> Mount:
        return Mount(name, recipe, self._make_host, self._tasks, self._publish)

    def _replace_mounts(self, mounts: Mapping[str, Mount]) -> None:
        for name, old in self.mounts.items():
            if mounts.get(name) is not old:
                self._tasks.start_soon(old.close)
        before, self.mounts = self.mounts, mounts
        self._saving = [mount for mount in mounts.values() if isinstance(mount.source, Saving)]
        self._generation += 1
        self._publish()
        self.personal.follow(before, mounts, self.config)
        if self._is_started:
            self.start()

    def _publish(self) -> None:
        _mark_clashes(self.mounts.values(), self.config)
        self._snapshot = None
        self._changed.set()
        self._changed = anyio.Event()

    async def _wait_for_owners(self, name: str, caller: Caller) -> None:
        asked: set[Mount] = set()
        while True:  # A source may be replaced while it is waited for.
            if any(source.settings.is_personal for source in self.current(caller).owners(name)):
                await self.read_accounts(caller)
            owners = [s.mount for s in self.current(caller).owners(name) if s.mount not in asked]
            if all(mount.is_current for mount in owners):
                return
            asked.update(owners)
            failed_before = [mount for mount in owners if mount.state is State.DOWN]
            await _wait_for(owners, patience=math.inf)
            if not self.current(caller).tool(name):
                await _wait_for(owners, patience=None)
                for mount in owners:
                    if mount in failed_before or mount.account:
                        await mount.wake()

    async def _why_missing(self, name: str, caller: Caller) -> ToolError:
        view = self.current(caller)
        message = f"There is no tool named {shorten(name, 100)}."
        for source in filter(view.shows, view.owners(name)):
            fault = self.fault(source)
            if fault and source.prefix:
                return fault.but(executed="no")
            if reason := source.listing.skipped.get(name.removeprefix(source.prefix)):
                message = f"{name} cannot be used: {reason}."
        view = await self.view(caller)
        near = _near(name[:200], [view.tools[known] for known in sorted(view.for_models)])
        step = "Find the tool with search_tools."
        if near:
            step = f"If you meant {' or '.join(near)}, use that name. Otherwise use search_tools."
        return ToolError(Code.TOOL_NOT_FOUND, message, next=step, details={"near": near})


def _started(mounts: Iterable[Mount]) -> list[Mount]:
    mounts = list(mounts)
    for mount in mounts:
        mount.start()
    return mounts


async def _bring_up_to_date(mount: Mount) -> None:
    """Have its listing hold all that was saved before now."""
    assert isinstance(mount.source, Saving)
    await mount.wake()  # A listing that is under way may have been read before the change.
    if mount.is_current and await mount.source.has_changed():
        mount.mark_stale()
    await mount.wake()


async def _wait_for(mounts: Iterable[Mount], patience: float | None) -> None:
    for mount in _started(mounts):
        if patience is None:
            await mount.listed.wait()
        elif not mount.known.is_set():
            with anyio.CancelScope(deadline=(mount.started_at or 0) + patience):
                await mount.known.wait()


def _with_outages(view: View, recorded: Mapping[str, str]) -> View:
    if not recorded:
        return view
    sources = dict(view.sources)
    for name, source in view.sources.items():
        cause = recorded.get(outage_id(name, source.settings))
        if cause and not source.error:
            error = transient_error(cause)
            sources[name] = replace(
                source, state=State.DOWN, error=error, is_broken=True, is_outage=True
            )
    return replace(view, sources=sources)


def _mark_clashes(mounts: Collection[Mount], config: Config) -> None:
    """Set or clear each mount's `clash`. Of two with a name in common, the later one is off."""
    prefixed = [mount for mount in mounts if mount.prefix]
    for mount in prefixed:
        mount.clash = None
    if len(prefixed) == len(mounts):
        return
    owners = dict.fromkeys(META_TOOL_NAMES, "the gateway")
    for mount in prefixed:
        owners |= _owned_by(mount)
    for mount in (mount for mount in mounts if not mount.prefix):
        own = _owned_by(mount)
        taken = own.keys() & owners.keys()
        if not taken:
            mount.clash = None
            owners |= own
            continue
        name = min(taken)
        cause = f"prefix = false, but {owners[name]} also has a tool named {name}."
        where = located(config.file, [mount.name, "prefix"], cause)
        clash = not_configured(f"{where} Remove that setting.")
        if not mount.clash:
            logger.warning("%s is off. %s", mount.name, clash.message)
        mount.clash = clash


def _owned_by(mount: Mount) -> dict[str, str]:
    return {name: mount.name for tool in mount.listing.tools for name in tool.names}


def _near(name: str, tools: Sequence[Tool]) -> list[str]:
    """Names that look like `name`, with or without their pack."""
    scores: dict[str, float] = {}
    for spellings in ([tool.name for tool in tools], [tool.own_name for tool in tools]):
        for _, score, index in process.extract(
            name, spellings, scorer=fuzz.ratio, processor=utils.default_process, score_cutoff=70
        ):
            scores[tools[index].name] = max(score, scores.get(tools[index].name, 0))
    return sorted(scores, key=lambda found: -scores[found])[:3]
