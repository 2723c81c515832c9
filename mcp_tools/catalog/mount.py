"""One source in the catalog, with all that it owns. It is started, replaced and closed alone.

What calls have shown of a source: the state of its breakers, and whether it is down.
"""

import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from itertools import count
from time import monotonic
from typing import Any

import anyio
import anyio.lowlevel
import anyio.to_thread
from anyio.abc import TaskGroup

from mcp_tools.catalog.admission import checked, named, redacted
from mcp_tools.common.tasks import Activity, Supervisor
from mcp_tools.config import Config, stamps
from mcp_tools.errors import Code, ToolError, passing_failure
from mcp_tools.secrets import Credentials
from mcp_tools.sources import (
    HoldsCredentials,
    Host,
    Listing,
    Personal,
    Recipe,
    Relaying,
    Remembering,
)
from mcp_tools.tool import Account, Caller
from toolindex.backoff import back_off

_FAILED_CALLS_FOR_OUTAGE = 5
_OUTAGE_SECONDS = 300.0
"""How long a failure is believed. A source that is said to be down may never be called again."""
_FIRST_PROBE_PAUSE = 0.5
_LONGEST_PROBE_PAUSE = 30.0

logger = logging.getLogger(__name__)

_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 300.0
_HANDOVER_SECONDS = 2.0
"""How long a source waits for the one that it replaces, which may hold a port or a lock."""
_ANNOUNCEMENT_SECONDS = 0.25
"""How long after a call's reply a server's notice of new tools may still arrive."""


@dataclass
class Circuit:
    """One breaker."""

    failures: int = 0
    open_until: float = 0


class Health:
    def __init__(self) -> None:
        self.circuits: defaultdict[str, Circuit] = defaultdict(Circuit)
        self._failed_calls = 0
        self._failed_at = 0.0
        self._cause: ToolError | None = None

    @property
    def outage(self) -> ToolError | None:
        """Why the last call failed, while call after call fails to reach the source."""
        is_down = self._failed_calls >= _FAILED_CALLS_FOR_OUTAGE
        return self._cause if is_down and monotonic() < self._failed_at + _OUTAGE_SECONDS else None

    def note_failure(self, cause: ToolError) -> None:
        self._failed_calls += 1
        self._failed_at, self._cause = monotonic(), cause

    def note_answer(self) -> None:
        self._failed_calls = 0

    async def probe(
        self, ask: Callable[[], Awaitable[object]], on_answer: Callable[[], None]
    ) -> None:
        """Ask the source at growing intervals, until it answers or the outage is over."""
        for attempt in count(1):
            await anyio.sleep(back_off(attempt, _FIRST_PROBE_PAUSE, _LONGEST_PROBE_PAUSE))
            if not self.outage:
                return
            with suppress(Exception):  # Whatever is wrong with it, it is still down.
                await ask()
                on_answer()
                return
            self._failed_at = monotonic()


class State(StrEnum):
    STARTING = "starting"
    IDLE = "idle"
    READY = "ready"
    DOWN = "down"
    NOT_CONFIGURED = "not_configured"
    NOT_CONNECTED = "not_connected"


class Mount:
    """A source with its settings, tasks, breaker and tools. Models know it as a pack.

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
        """The same in the source's own names, before the config has had its say."""
        self.clash: ToolError | None = None
        self.health = Health()
        self.calls = Activity()
        self.started_at: float | None = None
        self.known = anyio.Event()
        """Set once there is something to say of it, if only what it listed in an earlier run."""
        self.listed = anyio.Event()
        """Set once it has been listed in this run, has failed to be, or has been left idle."""
        self.closed = anyio.Event()

        self._host = make_host(
            start_soon=self._start_soon,
            changed=self.relist,
            mark_stale=self.mark_stale,
            account=account,
        )
        self.source = recipe.make(self._host)
        self.is_stand_in = isinstance(self.source, Personal)
        """Whether it only holds the place of each caller's own mount."""
        self._holder = self.source if isinstance(self.source, HoldsCredentials) else None
        self._config = self._host.config
        self._failure: ToolError | None = None
        self._credentials = Credentials(name, {})
        self._parent_tasks = tasks
        self._tasks: TaskGroup | None = None
        self._scope = anyio.CancelScope()
        self._is_running = anyio.Event()
        self._publish = publish
        self._predecessor_closed: anyio.Event | None = None
        self._is_inherited = False
        self._needs_listing = anyio.Event()
        self._listing_lock = anyio.Lock()
        self._version = 0
        self._listed_version: int | None = None

    @property
    def error(self) -> ToolError | None:
        return self.clash or (None if self.is_stand_in else self._failure or self.health.outage)

    @property
    def state(self) -> State:
        if self.error:
            return State.NOT_CONFIGURED if self.error.code == Code.NOT_CONFIGURED else State.DOWN
        if self.is_stand_in:
            return State.NOT_CONNECTED
        if not self.listed.is_set():
            return State.STARTING
        return State.IDLE if self._listed_version is None else State.READY

    @property
    def is_broken(self) -> bool:
        """Whether it is off against somebody's wish, unlike a built-in pack that nobody set up."""
        return self.state is State.DOWN or bool(self.error and self._config.has_table(self.name))

    @property
    def is_current(self) -> bool:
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

    def circuit_of(self, caller: Caller) -> Circuit:
        """Where callers have their own credentials, one's failures say nothing of another's."""
        return self.health.circuits[caller.id if self.settings.is_personal else ""]

    def note_failed_call(self, cause: ToolError) -> None:
        if self.settings.is_personal and not self.account:
            return  # It may be only this caller's trouble.
        was_down = self.health.outage
        self.health.note_failure(self._masked(cause))
        if self.health.outage and not was_down and isinstance(self.source, Relaying):
            # The source itself is asked, since a stale mount makes every call wait for a listing.
            with suppress(ToolError):
                self._start_soon(self.health.probe, self.source.list, self.relist)

    def configure(self, config: Config, recipe: Recipe, prefix: str) -> None:
        """Take in what can change while the source goes on running."""
        has_same_overrides = [*config.tools.items()] == [*self._config.tools.items()]
        needs_naming = prefix != self.prefix or not has_same_overrides
        self._config, self.prefix = config, prefix
        self.recipe, self.settings = recipe, recipe.settings
        if needs_naming:
            self._offer(self.offered)

    def succeed(self, predecessor: "Mount") -> None:
        """Show the predecessor's tools until ours are listed, so that clients see no gap."""
        self._predecessor_closed = predecessor.closed
        if predecessor.offered.tools and not predecessor.error:
            self._is_inherited = True
            self._offer(predecessor.offered)
            self.known.set()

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
        self._version += 1

    def relist(self) -> None:
        self.mark_stale()
        self._needs_listing.set()

    async def wake(self) -> None:
        """List it now, starting its source if need be, unless its listing is current."""
        self.start()
        await self._is_running.wait()
        await self.known.wait()
        await self._list()

    async def catch_up(self) -> None:
        """List it now if it has announced a change, or is about to.

        A notice may travel apart from the reply of the call that caused it, and arrive later.
        """
        if self.state is not State.READY:
            return
        if isinstance(self.source, Relaying):
            version = self._listed_version
            with anyio.move_on_after(_ANNOUNCEMENT_SECONDS - self.calls.idle_seconds):
                while self._version == version:
                    await anyio.sleep(0.01)
        await self.wake()

    async def _run(self) -> None:
        try:
            with self._scope:
                async with anyio.create_task_group() as self._tasks:
                    self._is_running.set()
                    await anyio.lowlevel.checkpoint_if_cancelled()
                    await self._supervise()
        finally:
            self._tasks = None
            for event in (self.known, self.listed, self.closed):
                event.set()

    def _start_soon(self, work: Callable[..., Coroutine[Any, Any, object]], *args: object) -> None:
        if self._tasks is None:
            raise passing_failure(f"{self.name} has been stopped.")
        self._tasks.start_soon(work, *args)

    async def _supervise(self) -> None:
        """List the source whenever it has changed, and keep trying while it is down."""
        if await self._recall() and (self.recipe.is_lazy or self.account):
            self.listed.set()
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

    async def _recall(self) -> bool:
        if isinstance(self.source, Remembering) and (listing := await self.source.recall()):
            with suppress(ToolError):  # The live listing will say why.
                await self._admit(listing)
                self._is_inherited = False
                self._announce()
                return True
        return False

    async def _list(self) -> None:
        async with self._listing_lock:
            if self._predecessor_closed:
                with anyio.move_on_after(_HANDOVER_SECONDS):
                    await self._predecessor_closed.wait()
                self._predecessor_closed = None
            if not (self.is_current or self.closed.is_set()):
                await self._refresh()
                self._announce()
                self.listed.set()

    async def _refresh(self) -> None:
        version = self._version
        try:
            await self._admit(await self.source.list())
            self._failure, self._listed_version = None, version
            self.health.note_answer()
        except ToolError as error:
            self._fail(error.but(executed="no"))
        except Exception as error:
            logger.exception("Listing %s failed", self.name)
            self._fail(ToolError(Code.INTERNAL, f"Listing its tools failed: {error}"))
        self._is_inherited = False

    def _fail(self, error: ToolError) -> None:
        error = self._masked(error)
        is_news = self._failure is None or self._failure.message != error.message
        self._failure = error
        if self._is_inherited:
            self._offer(Listing())
        is_wanted = self.state is State.DOWN or self.settings.model_fields_set
        if is_news and is_wanted and not self._scope.cancel_called:
            whose = f" for {self.account.caller}" if self.account else ""
            logger.warning("%s is off%s. %s", self.name, whose, error.message)

    def _masked(self, error: ToolError) -> ToolError:
        return self._config.secrets.mask_error(self.credentials.mask_error(error))

    async def _admit(self, listing: Listing) -> None:
        credentials = self.credentials
        self._offer(await anyio.to_thread.run_sync(lambda: redacted(checked(listing), credentials)))

    def _offer(self, offered: Listing) -> None:
        listing = named(offered, self.name, self.prefix, self.settings, self._config)
        for name in listing.skipped.keys() - self.listing.skipped.keys():
            logger.warning("%s: skipped the tool %s: %s", self.name, name, listing.skipped[name])
        self.offered, self.listing = offered, listing

    def _announce(self) -> None:
        self._publish()
        self.known.set()
