"""Each caller's own mounts, for the servers that they reach as themselves and what they save.

They never enter the shared snapshot, so only a caller's own view can show them.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import anyio

from mcp_tools.catalog.mount import Mount
from mcp_tools.catalog.snapshot import Snapshot
from mcp_tools.common.tasks import Supervisor
from mcp_tools.config import Config, ServerConfig
from mcp_tools.errors import StoreError
from mcp_tools.sources.accounts import Accounts
from mcp_tools.sources.source import Host, Personal, Saving, Source
from mcp_tools.tool import Account, Caller

_WATCH_SECONDS = 10.0
_REMEMBERED_SECONDS = 600.0
"""How long a caller who has no mount is kept."""

_Make = Callable[[Host], Source]


@dataclass
class _Visitor:
    """A caller whose accounts have been read lately."""

    mounts: dict[str, Mount] = field(default_factory=dict)
    saved: dict[str, Mount] = field(default_factory=dict)
    """For the sources in which they have saved tools of their own. These need no account."""
    accounts: Mapping[str, Account] = field(default_factory=dict)
    snapshot: Snapshot | None = None
    last_seen: float = 0

    @property
    def all_mounts(self) -> dict[str, Mount]:
        return self.mounts | self.saved

    @property
    def has_left(self) -> bool:
        """Whether their connections have been idle for so long that no request can be waiting."""
        away = anyio.current_time() - self.last_seen
        if (self.saved or not self.mounts) and away <= _REMEMBERED_SECONDS:
            return False
        return all(
            min(away, own.calls.idle_seconds) > table.idle_timeout + table.startup_timeout
            for own in self.mounts.values()
            if isinstance(table := own.settings, ServerConfig)
        )


class PersonalMounts:
    def __init__(
        self, make_host: Callable[..., Host], tasks: Supervisor, accounts: Accounts
    ) -> None:
        self._accounts = accounts
        self._make_host = make_host
        self._tasks = tasks
        self._visitors: dict[str, _Visitor] = {}
        self._distinct: dict[tuple[str, str], Mount] | None = None

    @property
    def distinct(self) -> Mapping[tuple[str, str], Mount]:
        """One mount for each different listing of each server."""
        if self._distinct is None:
            mounts = (m for each in self._visitors.values() for m in each.all_mounts.values())
            self._distinct = {(m.name, m.listing.fingerprint): m for m in mounts}
        return self._distinct

    def of(self, caller: Caller) -> list[Mount]:
        visitor = self._visitors.get(caller.id)
        return list(visitor.all_mounts.values()) if visitor else []

    def seen_by(self, caller: Caller, shared: Snapshot) -> Snapshot:
        """The shared snapshot, with the caller's own mounts and accounts in it."""
        visitor = self._visitors.get(caller.id)
        if visitor is None:
            return shared
        if visitor.snapshot is None or visitor.snapshot.shared is not shared:
            visitor.snapshot = shared.with_own(visitor.all_mounts, visitor.accounts)
        return visitor.snapshot

    def update(self, caller: Caller, accounts: Mapping[str, Account], shared: Snapshot) -> None:
        """Give a caller a mount for each of their accounts, and no other. None is started yet."""
        visitor = self._visit(caller)
        role = shared.config.role_of(caller)
        accounts = {
            name: account
            for name, account in accounts.items()
            if name in shared.sources
            if role.reaches_pack(name) or not shared.sources[name].prefix
        }
        if accounts != visitor.accounts:
            self._keep_only(visitor, lambda name: accounts.get(name) == visitor.accounts[name])
            for name in accounts.keys() - visitor.mounts.keys():
                common = shared.sources[name].mount
                if isinstance(common.source, Personal):
                    make = common.source.for_caller
                    own = self._new(visitor, accounts[name], common, make, shared.config)
                    visitor.mounts[name] = own
            visitor.accounts = accounts

    def has_saved(self, caller: Caller, source: str) -> bool:
        visitor = self._visitors.get(caller.id)
        return visitor is not None and source in visitor.saved

    def saved_mount(self, caller: Caller, common: Mount, config: Config) -> Mount:
        """The caller's own mount of a source in which they have saved tools, made if need be."""
        assert isinstance(common.source, Saving)
        visitor = self._visit(caller)
        if common.name not in visitor.saved:
            own = self._new(visitor, Account(caller.id), common, common.source.for_owner, config)
            own.extends = common
            # It shows everyone's tools until its own are listed, so that the caller sees no gap.
            own.offer(common.offered)
            visitor.saved[common.name] = own
            self._publish(visitor)
        return visitor.saved[common.name]

    def follow(
        self, before: Mapping[str, Mount], after: Mapping[str, Mount], config: Config
    ) -> None:
        """Take in a change of config. Accounts at a source that was replaced must be read again."""
        for visitor in self._visitors.values():
            self._keep_only(visitor, lambda name: after.get(name) is before[name])
            self._keep_saved(visitor, lambda name: after.get(name) is before[name])
            for name, own in visitor.all_mounts.items():
                own.configure(config, after[name].recipe, after[name].prefix)

    def _visit(self, caller: Caller) -> _Visitor:
        if caller.id not in self._visitors:
            self._visitors[caller.id] = _Visitor()
            self._tasks.keep_running(self._watch, caller.id)
        visitor = self._visitors[caller.id]
        visitor.last_seen = anyio.current_time()
        return visitor

    def _new(
        self, visitor: _Visitor, account: Account, common: Mount, make: _Make, config: Config
    ) -> Mount:
        recipe = replace(common.recipe, make=make)
        publish = partial(self._publish, visitor)
        own = Mount(common.name, recipe, self._make_host, self._tasks, publish, account)
        own.configure(config, recipe, common.prefix)
        return own

    def _keep_saved(self, visitor: _Visitor, is_kept: Callable[[str], bool]) -> None:
        for name in [name for name in visitor.saved if not is_kept(name)]:
            self._tasks.start_soon(visitor.saved.pop(name).close)

    def _keep_only(self, visitor: _Visitor, is_kept: Callable[[str], bool]) -> None:
        visitor.accounts = {name: a for name, a in visitor.accounts.items() if is_kept(name)}
        for name in visitor.mounts.keys() - visitor.accounts.keys():
            self._tasks.start_soon(visitor.mounts.pop(name).close)
        self._publish(visitor)

    async def _watch(self, caller_id: str) -> None:
        """Close the mounts of a caller who has disconnected, was revoked, or has left.

        No further request of theirs may come to say so. What the mounts listed is in the store.
        """
        visitor = self._visitors[caller_id]
        while not visitor.has_left:
            await anyio.sleep(_WATCH_SECONDS)
            if visitor.mounts:
                await self._drop_deleted_accounts(caller_id, visitor)
        self._keep_saved(visitor, lambda _: False)
        self._keep_only(self._visitors.pop(caller_id), lambda _: False)

    async def _drop_deleted_accounts(self, caller_id: str, visitor: _Visitor) -> None:
        known = visitor.accounts
        with suppress(StoreError):
            stored = await self._accounts.of(caller_id)
            is_overtaken = visitor.accounts is not known  # By a request, which read them too.
            if not is_overtaken and not known.items() <= stored.items():
                self._keep_only(visitor, lambda name: stored.get(name) == known[name])

    def _publish(self, visitor: _Visitor) -> None:
        visitor.snapshot = self._distinct = None
