"""A mount is the catalog's running instance of one source. It starts, fails and closes alone."""

import logging
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum

import anyio
import anyio.lowlevel
import anyio.to_thread
from cachetools import LRUCache
from mcp.types import CallToolResult, ResourceLink

from mcp_tools.catalog.admission import checked, named, redacted, with_shared_tools
from mcp_tools.catalog.health import Circuit, Health, OutageRecord
from mcp_tools.catalog.renames import (
    History,
    Rename,
    confirming,
    may_lack_a_guarded_tool,
    record_listing,
    report,
)
from mcp_tools.common.tasks import Activity, Supervisor, Work, supervised
from mcp_tools.common.waiting import Deadline
from mcp_tools.config import Config, SourceConfig, stamps
from mcp_tools.errors import Code, StoreError, ToolError, transient_error
from mcp_tools.secrets import Credentials
from mcp_tools.sources.source import (
    HasProcess,
    HoldsCredentials,
    Host,
    Listing,
    OnDemand,
    Personal,
    Recipe,
    Relaying,
    Remembering,
)
from mcp_tools.tool import Account, Caller
from toolindex.backoff import back_off

logger = logging.getLogger(__name__)

_LISTING_SECONDS = 180.0
_LINKS_KEPT = 1_000
_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 300.0
_HANDOVER_SECONDS = 2.0
"""How long a source waits for the one that it replaces, which may hold a port or a lock."""
_ANNOUNCEMENT_SECONDS = 0.25
"""How long after a call's reply a server's notice of new tools may still arrive."""


class State(StrEnum):
    STARTING = "starting"
    IDLE = "idle"
    READY = "ready"
    DOWN = "down"
    NOT_CONFIGURED = "not_configured"
    NOT_CONNECTED = "not_connected"


@dataclass(frozen=True, eq=False, kw_only=True)
class SourceView:
    """A source at one moment. Its fields are explained at the `Mount` attributes of their names."""

    mount: "Mount"
    """The running instance, for calling it. Unlike the other fields, it goes on changing."""
    name: str
    prefix: str
    settings: SourceConfig
    account: Account | None
    listing: Listing
    renames: tuple[Rename, ...]
    summary: str
    state: State
    error: ToolError | None
    is_broken: bool
    is_known: bool
    is_outage: bool
    """Whether `error` is the failure of a call, which may have been any caller's."""


class Mount:
    """A running source, with its settings, tasks, circuit breakers and tools.

    Args:
        make_host: Given this mount's part of it, makes the source's `Host`.
        tasks: Where the mount's own task runs.
        publish: Called whenever its tools or its state have changed.
        account: Given where it is one caller's own.
    """

    def __init__(
        self,
        name: str,
        recipe: Recipe,
        make_host: Callable[..., Host],
        tasks: Supervisor,
        publish: Callable[[], object],
        account: Account | None = None,
    ) -> None:
        self.name = name
        self.account = account
        self.recipe = recipe
        self.settings = recipe.settings
        self.file_stamps = stamps(recipe.files)
        self.prefix = ""
        self.listing = Listing()
        """The last good listing, in catalog names. Its tools stay known after a failure."""
        self.offered = Listing()
        """The same in the source's own names, before the config is applied."""
        self.history = History()
        self.extends: Mount | None = None
        """The shared mount, if this one adds a caller's saved tools to it. Those replace none."""
        self.renames: list[Rename] = []
        self.clash: ToolError | None = None
        """Set by the catalog, if it has no prefix and one of its names is taken."""
        self.health = Health(self._note_health)
        self.calls = Activity()
        self.links: LRUCache[str, None] = LRUCache(_LINKS_KEPT)
        self.started_at: float | None = None
        self.known = anyio.Event()
        """Set once it has a listing or an error. A listing from an earlier run will do."""
        self.listed = anyio.Event()
        """Set once it has been listed in this run, has failed to be, or has been left idle."""
        self.closed = anyio.Event()

        self._host = make_host(
            start_soon=self._start_soon,
            changed=self.relist,
            mark_stale=self.mark_stale,
            stopped=self._note_stopped,
            closed=self.closed,
            account=account,
        )
        self.source = recipe.make(self._host)
        self.is_stand_in = isinstance(self.source, Personal)
        """Whether it only holds the place of each caller's own mount."""
        self._holder = self.source if isinstance(self.source, HoldsCredentials) else None
        # A caller's own connection is its pool's to open and close.
        self._on_demand = self.source if isinstance(self.source, OnDemand) and not account else None
        self._config = self._host.config
        self._failure: ToolError | None = None
        self._credentials = Credentials(name, {})
        self._parent_tasks = tasks
        self._tasks: Supervisor | None = None
        self._scope = anyio.CancelScope()
        self._is_running = anyio.Event()
        self._publish = publish
        self._predecessor_closed: anyio.Event | None = None
        self._is_inherited = False
        self._outage_record = OutageRecord(self._host.store, name, self.settings)
        self._has_announced_outage = False
        self._is_watching_outage = False
        self._needs_listing = anyio.Event()
        self._listing_lock = anyio.Lock()
        self._version = 0
        self._listed_version = -1
        self._stopped_version = 0
        """A listing of an earlier version came from a server that no longer runs."""

    @property
    def error(self) -> ToolError | None:
        if self.clash or self.is_stand_in:
            return self.clash
        if self.settings.is_personal and not self.account:
            return self._failure  # Failed calls may be the trouble of only one caller.
        return self._failure or self.health.outage

    @property
    def state(self) -> State:
        if self.error:
            return State.NOT_CONFIGURED if self.error.code == Code.NOT_CONFIGURED else State.DOWN
        if self.is_stand_in:
            return State.NOT_CONNECTED
        if not self.listed.is_set():
            return State.STARTING
        return State.IDLE if self._listed_version < self._stopped_version else State.READY

    @property
    def is_broken(self) -> bool:
        """Whether it is wanted and unusable, unlike a built-in pack that nobody set up."""
        return self.state is State.DOWN or bool(self.error and self._config.has_table(self.name))

    @property
    def is_current(self) -> bool:
        """Whether it was listed in this run, and has announced no change since."""
        return self._listed_version == self._version

    @property
    def is_outdated(self) -> bool:
        """Whether a file that it was made from has changed since."""
        return stamps(self.file_stamps) != self.file_stamps

    @property
    def summary(self) -> str:
        known = self.error.details.get("summary", "") if self.error else ""
        return self.settings.description or self.listing.summary or known

    @property
    def credentials(self) -> Credentials:
        names = self.recipe.credentials
        if self._holder:
            names = {**self._holder.credentials(), **names}
        if self._credentials.names != names:
            self._credentials = Credentials(self.name, names)
        return self._credentials

    def view(self) -> SourceView:
        return SourceView(
            mount=self,
            name=self.name,
            prefix=self.prefix,
            settings=self.settings,
            account=self.account,
            listing=self.listing,
            renames=tuple(self.renames),
            summary=self.summary,
            state=self.state,
            error=self.error,
            is_broken=self.is_broken,
            is_known=self.known.is_set(),
            is_outage=self.error is not None and self.error is self.health.outage,
        )

    def circuit_of(self, caller: Caller) -> Circuit:
        """The breaker for a call. At a personal source, each caller has their own."""
        return self.health.circuits[caller.id if self.settings.is_personal else ""]

    def note_failed_call(self, cause: ToolError) -> None:
        self.health.note_failure(self._masked(cause))
        if not self.health.outage:
            return
        self._note_health()
        if self._tasks and not self._is_watching_outage:
            self._is_watching_outage = True
            self._tasks.start_soon(self._watch_outage)

    def note_links(self, result: CallToolResult) -> None:
        """Remember what a result links to, so that no other server is asked for it."""
        for block in result.content:
            if isinstance(block, ResourceLink):
                self.links[block.uri] = None

    def configure(self, config: Config, recipe: Recipe, prefix: str) -> None:
        """Take in what can change while the source goes on running."""
        needs_naming = (
            prefix != self.prefix
            or config.tool_rules != self._config.tool_rules
            or config.roles != self._config.roles
        )
        self._config, self.prefix = config, prefix
        self.recipe, self.settings = recipe, recipe.settings
        if needs_naming:
            self.offer(self.offered)

    def succeed(self, predecessor: "Mount") -> None:
        """Show the predecessor's tools until ours are listed, so that clients see no gap."""
        self._predecessor_closed = predecessor.closed
        if predecessor.offered.tools and not predecessor.error:
            self._is_inherited = True
            self.history = predecessor.history
            self.offer(predecessor.offered)
            self.known.set()

    def offer(self, offered: Listing) -> None:
        """Make this the listing, under catalog names and with the config applied."""
        if self.account:
            offered = with_shared_tools(offered)
        listing = named(offered, self.name, self.prefix, self.settings, self._config)
        for name in listing.skipped.keys() - self.listing.skipped.keys():
            logger.warning("%s: skipped the tool %s: %s", self.name, name, listing.skipped[name])
        for name, fault in listing.warnings.items() - self.listing.warnings.items():
            logger.warning("%s: repaired the tool %s: %s", self.name, name, fault)
        if self.extends:
            self.history = self.extends.history
        renames = self.history.renames(listing.tools, self.prefix, self._config)
        logged = set(map(str, self.renames))
        for rename in renames:
            if str(rename) not in logged:
                logger.warning("%s %s", rename, rename.advice)
        listing = confirming(listing, renames)
        self.offered, self.renames = offered, renames
        self.listing = with_shared_tools(listing) if self.account else listing

    def start(self) -> None:
        if self.started_at is None:
            self.started_at = anyio.current_time()
            self._parent_tasks.start_soon(self._run)

    async def close(self) -> None:
        """Calls that are under way finish first."""
        await self.calls.ended()
        self._scope.cancel()
        self.start()  # If it never ran, it ends at once, and frees whoever waits for it.
        await self.closed.wait()

    def mark_stale(self) -> None:
        """Have it listed again before its next call."""
        self._version += 1

    def relist(self) -> None:
        """Have it listed again now, in the background."""
        self.mark_stale()
        self._needs_listing.set()

    def warm_up(self) -> None:
        """Start its server in the background, and keep it running, since a call is likely."""
        if self._on_demand and not self._host.client.is_command:
            self._on_demand.keep_running()
            if self.state is State.IDLE:
                self._needs_listing.set()

    async def wake(self) -> None:
        """List it now, starting its source if need be, unless its listing is current."""
        if self.is_current or self.closed.is_set():
            return
        self.start()
        await self._is_running.wait()
        await self.known.wait()
        await self._list()

    async def catch_up(self) -> None:
        """List it now if it is idle, has announced a change, or is about to.

        A notice may travel apart from the reply of the call that caused it, and arrive later.
        """
        if self.state not in (State.READY, State.IDLE):
            return
        if self.state is State.READY and isinstance(self.source, Relaying):
            version = self._listed_version
            with anyio.move_on_after(_ANNOUNCEMENT_SECONDS - self.calls.idle_seconds):
                while self._version == version:
                    await anyio.sleep(0.01)
        await self.wake()

    async def _run(self) -> None:
        try:
            with self._scope:
                async with supervised() as self._tasks:
                    self._is_running.set()
                    await anyio.lowlevel.checkpoint_if_cancelled()
                    self._tasks.keep_running(self._keep_listed)
                    if self._on_demand and not self._host.client.is_command:
                        self._tasks.keep_running(self._keep_fresh, self._on_demand)
                    await anyio.sleep_forever()
        finally:
            self._tasks = None
            for event in (self.known, self.listed, self.closed):
                event.set()

    def _start_soon(self, work: Work, *args: object) -> None:
        if self._tasks is None:
            raise transient_error(f"{self.name} has been stopped.")
        self._tasks.start_soon(work, *args)

    async def _keep_listed(self) -> None:
        """List the source whenever it has changed, and keep trying while it is down."""
        if await self._recall() and self._may_stay_idle():
            self.listed.set()
            self._announce()
            await self._needs_listing.wait()
        failures = 0
        while True:
            self._needs_listing = anyio.Event()
            await self._list()
            failures = failures + 1 if self._failure and self._failure.retryable else 0
            pause = back_off(failures, _FIRST_PAUSE, _LONGEST_PAUSE) if failures else None
            with anyio.move_on_after(pause):
                await self._needs_listing.wait()
            await anyio.sleep(0.1)  # A burst of changes makes one listing.

    def _may_stay_idle(self) -> bool:
        if self._on_demand:
            return self.recipe.is_lazy and self._on_demand.is_as_recalled()
        return self.account is not None

    async def _keep_fresh(self, source: OnDemand) -> None:
        async def recall() -> None:
            async with self._listing_lock:
                if self.state is State.IDLE:
                    await self._recall()

        async def relist() -> None:
            if not self._failure:  # Or else it is being tried again, or waits for a person.
                self.mark_stale()
                await self._list()
                if self._failure:
                    self._needs_listing.set()

        await self.listed.wait()
        await source.keep_fresh(recall, relist)

    def _note_stopped(self) -> None:
        """Its listing goes stale, since no notice of a change can now arrive."""
        self.mark_stale()
        if self._on_demand:
            self._stopped_version = self._version
            self._announce()

    async def _recall(self) -> bool:
        """Offer what the source listed in an earlier run. False if there is no such listing."""
        try:
            listing = await self.source.recall() if isinstance(self.source, Remembering) else None
            if not listing:
                return False
            await self._admit(listing)
        except ToolError:
            return False  # The live listing will say why.
        except Exception:
            logger.exception("Recalling the tools of %s failed", self.name)
            return False
        self._is_inherited = False
        self._announce()
        return True

    async def _list(self) -> None:
        async with self._listing_lock:
            if self._predecessor_closed:
                with anyio.move_on_after(_HANDOVER_SECONDS):
                    await self._predecessor_closed.wait()
                self._predecessor_closed = None
            if not (self.is_current or self.closed.is_set()):
                await self._refresh()
                self.listed.set()
                self._announce()

    async def _refresh(self) -> None:
        version = self._version
        try:
            await self._admit(await self._list_in_time())
            self._failure, self._listed_version = None, version
            self.health.reset()
        except ToolError as error:
            self._fail(error.but(executed="no"))
        except Exception as error:
            logger.exception("Listing %s failed", self.name)
            self._fail(ToolError(Code.INTERNAL, f"Listing its tools failed: {error}"))
        self._is_inherited = False
        # Only a server's listing shows that it can be reached. Others come from a file.
        if self._failure or self._outage_record.cause or isinstance(self.source, Relaying):
            self._record_outage()

    async def _list_in_time(self) -> Listing:
        """A pack's import or a network disk may hang. A server has its own `startup_timeout`."""
        seconds = math.inf if isinstance(self.source, HasProcess) else _LISTING_SECONDS
        with Deadline(seconds).scope():
            return await self.source.list()
        raise ToolError(
            Code.SOURCE_UNAVAILABLE,
            f"{self.name} did not list its tools within {seconds:g} s.",
            next="Tell the user, who can run `mcp-tools doctor`.",
        )

    def _fail(self, error: ToolError) -> None:
        error = self._masked(error)
        is_news = self._failure is None or self._failure.message != error.message
        self._failure = error
        if self._is_inherited:
            self.offer(Listing())
        is_wanted = self.state is State.DOWN or self.settings.model_fields_set
        if is_news and is_wanted and not self._scope.cancel_called:
            whose = f" for {self.account.caller}" if self.account else ""
            logger.warning("%s is off%s. %s", self.name, whose, error.message)

    def _masked(self, error: ToolError) -> ToolError:
        return self._config.secrets.mask_error(self.credentials.mask_error(error))

    async def _admit(self, listing: Listing) -> None:
        credentials, store = self.credentials, self._host.store
        offered = await anyio.to_thread.run_sync(lambda: redacted(checked(listing), credentials))
        try:
            if not self.extends:
                self.history = await record_listing(store, self.name, offered)
        except StoreError:
            self._require_no_rename(offered)
            # No write starts without the store, and the next call looks for renamed tools again.
            if self._config.tools or self._config.roles:
                self.mark_stale()
        self.offer(offered)
        for rename in self.renames:
            with suppress(StoreError):
                await report(store, rename)

    def _require_no_rename(self, offered: Listing) -> None:
        """Without the history, any new tool may be a guarded one under another name."""
        new = {tool.name for tool in offered.tools} - {tool.name for tool in self.offered.tools}
        if new and may_lack_a_guarded_tool(offered, self.name, self.prefix, self._config):
            raise transient_error(
                f"The state store cannot be read, and {self.name} may have renamed a guarded tool."
            )

    def _announce(self) -> None:
        self.known.set()
        self._has_announced_outage = bool(self.health.outage)
        self._publish()

    def _note_health(self) -> None:
        """Announce that an outage has begun or ended, and record it for other processes."""
        if bool(self.health.outage) != self._has_announced_outage:
            self._announce()
        self._record_outage()

    def _record_outage(self) -> None:
        if self.is_stand_in or self._scope.cancel_called:
            return
        error = self._failure or self.health.outage
        if error and error.code != Code.SOURCE_UNAVAILABLE:
            return  # A missing setting or login says nothing of whether the source is up.
        if self._outage_record.say(error.message if error else ""):
            self._parent_tasks.start_soon(self._outage_record.write)

    async def _watch_outage(self) -> None:
        # The source itself is asked, since a stale mount makes every call wait for a listing.
        probe = self._probe if isinstance(self.source, Relaying) else None
        try:
            if await self.health.has_recovered(probe):
                self.relist()
        finally:
            self._is_watching_outage = False
        self._note_health()

    async def _probe(self) -> None:
        self._record_outage()
        await self.source.list()
