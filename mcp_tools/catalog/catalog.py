"""The sources together: changing the set of them, waiting for them, and finding a tool by name.

The error for a name that no tool has, with the names that may have been meant.

Prefixes keep tools' names apart. Of two sources that clash without one, the later is off.
"""

import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress

import anyio
from rapidfuzz import fuzz, process, utils

from mcp_tools.catalog.admission import may_own, prefixes
from mcp_tools.catalog.apps import Apps
from mcp_tools.catalog.faults import Diagnosis, for_a_member, for_an_operator
from mcp_tools.catalog.mount import Mount, State
from mcp_tools.catalog.personal import PersonalMounts
from mcp_tools.catalog.snapshot import Snapshot, denied
from mcp_tools.common.tasks import Supervisor
from mcp_tools.common.text import shorten
from mcp_tools.config import Config
from mcp_tools.config.base import located
from mcp_tools.errors import Code, StoreError, ToolError, VaultError
from mcp_tools.sources import Host, Recipe, not_configured
from mcp_tools.sources.accounts import Accounts
from mcp_tools.tool import META_TOOL_NAMES, Caller, Tool

logger = logging.getLogger(__name__)

_REST_FOR_EACH_TOOL = 0.0003
"""Seconds. Followers go through the whole catalog, so a larger one tells them less often."""


def no_such_tool(name: str, message: str, tools: Sequence[Tool]) -> ToolError:
    near = _near(name[:200], tools)
    step = f"If you meant {' or '.join(near)}, use that name. Otherwise use search_tools."
    step = step if near else "Find the tool with search_tools."
    return ToolError(Code.TOOL_NOT_FOUND, message, next=step, details={"near": near})


def _near(name: str, tools: Sequence[Tool]) -> list[str]:
    """Names that look like `name`, with or without their pack."""
    scores: dict[str, float] = {}
    for spellings in ([tool.name for tool in tools], [tool.own_name for tool in tools]):
        for _, score, index in process.extract(
            name, spellings, scorer=fuzz.ratio, processor=utils.default_process, score_cutoff=70
        ):
            scores[tools[index].name] = max(score, scores.get(tools[index].name, 0))
    return sorted(scores, key=lambda found: -scores[found])[:3]


def mark_clashes(mounts: Collection[Mount], config: Config) -> None:
    """Set or clear each mount's `clash`."""
    prefixed = [mount for mount in mounts if mount.prefix]
    for mount in prefixed:
        mount.clash = None
    if len(prefixed) == len(mounts):
        return
    owners = dict.fromkeys(META_TOOL_NAMES, "the gateway")
    owners |= {tool.name: mount.name for mount in prefixed for tool in mount.listing.tools}
    for mount in (mount for mount in mounts if not mount.prefix):
        own = {tool.name: mount.name for tool in mount.listing.tools}
        had_clash, mount.clash = mount.clash, None
        if name := min(own.keys() & owners.keys(), default=None):
            cause = f"prefix = false, but {owners[name]} also has a tool named {name}."
            where = located(config.file, [mount.name, "prefix"], cause)
            mount.clash = not_configured(f"{where} Remove that setting.")
            if not had_clash:
                logger.warning("%s is off. %s", mount.name, mount.clash.message)
        else:
            owners |= own


class Catalog:
    def __init__(
        self,
        config: Config,
        make_host: Callable[..., Host],
        tasks: Supervisor,
        accounts: Accounts,
        is_shared: bool,
    ) -> None:
        self.config = config
        self.mounts: Mapping[str, Mount] = {}
        self.personal = PersonalMounts(make_host, tasks, accounts)
        self._accounts = accounts
        self._make_host = make_host
        self._tasks = tasks
        self.is_shared = is_shared
        self._is_started = False
        self._generation = 0
        self._all_known: Mapping[str, Mount] | None = None
        self._snapshot: Snapshot | None = None
        self._changed = anyio.Event()
        self._reported_clashes: set[str] = set()

    @property
    def snapshot(self) -> Snapshot:
        """What is nobody's own. Whatever is shown to a caller comes from `seen_by`."""
        if self._snapshot is None:
            self._snapshot = Snapshot(self.config, self.mounts, self._generation)
        return self._snapshot

    @property
    def tools(self) -> Mapping[str, Tool]:
        return self.snapshot.tools

    def seen_by(self, caller: Caller) -> Snapshot:
        """With the caller's own tools, as of the last `meet`."""
        return self.personal.seen_by(caller, self.snapshot)

    async def meet(self, caller: Caller) -> None:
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

    async def own_mounts(self, caller: Caller) -> Collection[Mount]:
        """For showing. If the store fails, the last known will do, and a call will say why."""
        with suppress(ToolError, StoreError):
            await self.meet(caller)
        return self.personal.of(caller)

    def apps_for(self, caller: Caller) -> Apps:
        """A clash of names is logged when it first matters."""
        apps = self.seen_by(caller).apps
        for name in sorted(apps.clashes.keys() - self._reported_clashes):
            logger.warning("%s", apps.explain_clash(name))
        self._reported_clashes.update(apps.clashes)
        return apps

    def visible(self, caller: Caller) -> Collection[str]:
        """The names of the tools that the caller may use."""
        return self.seen_by(caller).visible(caller)

    def for_models(self, caller: Caller) -> Collection[str]:
        """The same without the helpers of apps' pages."""
        return self.seen_by(caller).for_models(caller)

    def visible_packs(self, caller: Caller) -> Sequence[Mount]:
        return self.seen_by(caller).visible_packs(caller)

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
        self._started(None)

    async def wait(self, mounts: Iterable[Mount] | None = None) -> None:
        """Until the sources have been listed, or have failed to be."""
        for mount in self._started(mounts):
            await mount.listed.wait()

    async def wait_for(self, caller: Caller) -> Snapshot:
        """The same for every source as a caller sees it."""
        await self.wait([*self.mounts.values(), *await self.own_mounts(caller)])
        return self.seen_by(caller)

    async def settle(self, mounts: Iterable[Mount] | None = None, patience: float = 3) -> None:
        """Give each source until `patience` seconds after its start to become known."""
        if mounts is None and self._all_known is self.mounts:
            return  # Every search asks, and there may be hundreds.
        for mount in self._started(mounts):
            if not mount.known.is_set():
                with anyio.CancelScope(deadline=(mount.started_at or 0) + patience):
                    await mount.known.wait()
        if mounts is None and all(mount.known.is_set() for mount in self._started(None)):
            self._all_known = self.mounts

    async def settle_for(self, caller: Caller) -> Snapshot:
        """The same for every source as a caller sees it."""
        await self.settle()
        await self.settle(await self.own_mounts(caller))
        return self.seen_by(caller)

    async def change_from(self, seen: Snapshot) -> Snapshot:
        """The next snapshot. A burst of changes makes one."""
        await anyio.sleep(_REST_FOR_EACH_TOOL * len(seen.tools))
        while self._snapshot is seen:
            await self._changed.wait()
        return self.snapshot

    async def find(self, name: str, caller: Caller) -> Tool:
        """The tool with exactly this name. Waits for a source that may still bring it."""
        tool = self.tools.get(name)
        mount = tool and self.mounts[tool.pack]
        if not mount or not mount.prefix or mount.settings.is_personal:
            await self._wait_for_owners(name, caller)
        if name not in self.seen_by(caller).tools:
            for owner in self.owners(name, caller):
                await owner.catch_up()
        seen = self.seen_by(caller)
        if name not in seen.tools:
            raise await self._why_missing(name, caller)
        if name not in seen.visible(caller):
            raise denied(name, caller)
        return seen.tools[name]

    def owners(self, name: str, caller: Caller) -> list[Mount]:
        """The sources that may have a tool of this name."""
        return [m for m in self.seen_by(caller).mounts.values() if may_own(m.prefix, name)]

    def fault(self, mount: Mount) -> ToolError | None:
        """Why a caller cannot use a source, as they are told."""
        if mount.state is State.NOT_CONNECTED:
            return self._accounts.not_connected(mount.name)
        if mount.error and self.is_shared:
            connect_again = self._accounts.not_connected(mount.name).next
            return for_a_member(mount, mount.error, connect_again)
        return mount.error

    def diagnose(self, mount: Mount, operator: Caller) -> Diagnosis | None:
        """Why a source is off or down, for someone who may be able to mend it."""
        return for_an_operator(mount, self.config, self.config.role_of(operator))

    def _new(self, name: str, recipe: Recipe) -> Mount:
        return Mount(name, recipe, self._make_host, self._tasks, self._publish)

    def _replace_mounts(self, mounts: Mapping[str, Mount]) -> None:
        for name, old in self.mounts.items():
            if mounts.get(name) is not old:
                self._tasks.start_soon(old.close)
        before, self.mounts = self.mounts, mounts
        self._generation += 1
        self._publish()
        self.personal.follow(before, self.snapshot)
        if self._is_started:
            self.start()

    def _started(self, mounts: Iterable[Mount] | None) -> list[Mount]:
        mounts = list(self.mounts.values() if mounts is None else mounts)
        for mount in mounts:
            mount.start()
        return mounts

    def _publish(self) -> None:
        mark_clashes(self.mounts.values(), self.config)
        self._snapshot = None
        self._changed.set()
        self._changed = anyio.Event()

    async def _wait_for_owners(self, name: str, caller: Caller) -> None:
        asked: set[Mount] = set()
        # A source may be replaced while it is waited for.
        while owners := [m for m in await self._owners_now(name, caller) if m not in asked]:
            asked.update(owners)
            if all(mount.is_current for mount in owners):
                return
            failed_before = [mount for mount in owners if mount.state is State.DOWN]
            for mount in self._started(owners):
                await mount.known.wait()
            if name not in self.seen_by(caller).tools:
                await self.wait(owners)
                for mount in owners:
                    if mount in failed_before or mount.account:
                        await mount.wake()

    async def _owners_now(self, name: str, caller: Caller) -> list[Mount]:
        if any(mount.settings.is_personal for mount in self.owners(name, caller)):
            await self.meet(caller)
        return self.owners(name, caller)

    async def _why_missing(self, name: str, caller: Caller) -> ToolError:
        seen = self.seen_by(caller)
        owners = [mount for mount in self.owners(name, caller) if seen.shows(mount, caller)]
        message = f"There is no tool named {shorten(name, 100)}."
        for mount in owners:
            if mount.prefix and (fault := self.fault(mount)):
                return fault.but(executed="no")
            if reason := mount.listing.skipped.get(name.removeprefix(mount.prefix)):
                message = f"{name} cannot be used: {reason}."
        seen = await self.settle_for(caller)
        usable = [seen.tools[known] for known in sorted(seen.for_models(caller))]
        return no_such_tool(name, message, usable)
