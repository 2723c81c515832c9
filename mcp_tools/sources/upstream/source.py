"""An MCP server as a source."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar
from weakref import ref

import anyio
from cachetools import LRUCache
from mcp import Client, types
from mcp.client.extension import advertise
from mcp.shared.exceptions import MCPError
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from mcp_tools.call import Call, Channel
from mcp_tools.common.sdk_internals import DirectClient
from mcp_tools.common.tasks import Supervisor
from mcp_tools.common.waiting import Waiting
from mcp_tools.config import ServerConfig
from mcp_tools.errors import StoreError
from mcp_tools.presentation import APPS_EXTENSION
from mcp_tools.sources.oauth import tokens_of
from mcp_tools.sources.skills.tool import with_skills
from mcp_tools.sources.skills.upstream import SKILLS_EXTENSION, UpstreamSkills
from mcp_tools.sources.source import Host, Listing
from mcp_tools.sources.upstream import freshness
from mcp_tools.sources.upstream.connection import Connection, Pool, Transport
from mcp_tools.sources.upstream.definitions import Definitions
from mcp_tools.sources.upstream.failures import (
    explain,
    own_failure,
    protocol_error,
    unavailable,
    was_turned_away,
)
from mcp_tools.sources.upstream.listing import (
    LIST_CHANGES,
    Offers,
    keeping_raw_tools,
    list_tools,
    listen_for_changes,
)
from mcp_tools.sources.upstream.messages import repaired, unseal_digits
from mcp_tools.sources.upstream.questions import (
    Links,
    LinksRequiredError,
    Questions,
    required_links,
)
from mcp_tools.sources.upstream.tasks import Tasks
from mcp_tools.tool import Caller, Json
from mcp_tools.version import VERSION

Result = TypeVar("Result", bound=types.Result)
T = TypeVar("T")


_MAX_CALLERS = 10_000


class Restarts:
    """Which callers have yet to hear that the process or session which they used has ended."""

    def __init__(self) -> None:
        self._last_used: LRUCache[object, ref[Client]] = LRUCache(_MAX_CALLERS)
        self._untold: set[object] = set()

    def note_call(self, caller: Caller, client: Client) -> None:
        last_used = self._last_used.get(caller.seat)
        if last_used and last_used() is not client:
            self._untold.add(caller.seat)
        self._last_used[caller.seat] = ref(client)

    def take_news(self, caller: Caller) -> bool:
        """True once after each restart, for a caller who used the server before it."""
        is_untold = caller.seat in self._untold
        self._untold.discard(caller.seat)
        return is_untold


class UpstreamSource:
    """One MCP server, or one caller's own connection to a personal one."""

    def __init__(
        self,
        name: str,
        settings: ServerConfig,
        host: Host,
        pool: Pool | None = None,
        restarts: Restarts | None = None,
    ) -> None:
        self.definitions = Definitions(name, settings, host.store, host.account)
        self._name = name
        self._settings = settings
        self._host = host
        self._restarts = restarts or Restarts()
        self._conditions: freshness.Conditions | None = None
        """Those under which the last session began."""
        self._links = Links()
        self._questions = Questions(host.client, self._links)
        self._offers = Offers(name, host.changed)
        self._tasks = Tasks(name)
        self._skills = UpstreamSkills(name, settings.review_changes, self._changed)
        self._connection = Connection(
            name, settings, host, pool, self._make_client, self._on_open, self.credentials
        )

    async def recall(self) -> Listing | None:
        if listing := await self.definitions.recall():
            self._offers.remember(listing.offers)
        return listing

    async def list(self) -> Listing:
        seconds = self._settings.startup_timeout

        async def send(client: Client) -> Listing:
            with anyio.move_on_after(seconds):
                return await list_tools(client, self._settings.default_risk)
            raise unavailable(self._name, f"did not list its tools within {seconds:g} s.")

        with self._connection.requests:
            live = await self._send(send)
            skills = await self._send(self._skills.list)
            live = replace(live, offers=await self._offers.current())
        assert self._conditions is not None
        uses_roots = self._questions.has_asked_for_roots
        note = self._conditions.note(self._host.client, uses_roots=uses_roots)
        return await self.definitions.update(with_skills(live, skills), note)

    def is_as_recalled(self) -> bool:
        now = freshness.Conditions.now(self._settings, self._host)
        listed = self.definitions.listed
        # A command ends before any refresh in the background could.
        is_too_old = self._host.client.is_command and freshness.is_due(listed)
        return listed.get("files") == now.files and not is_too_old

    def keep_running(self) -> None:
        self._connection.is_needed = True

    async def keep_fresh(
        self, recall: Callable[[], Awaitable[None]], relist: Callable[[], Awaitable[None]]
    ) -> None:
        while True:
            await anyio.sleep(freshness.SETTLING_SECONDS)
            client_changed = self._host.client.changed
            with suppress(StoreError):
                await self._refresh(recall, relist)
            with anyio.move_on_after(freshness.CHECK_SECONDS):
                await client_changed.wait()

    async def _refresh(
        self, recall: Callable[[], Awaitable[None]], relist: Callable[[], Awaitable[None]]
    ) -> None:
        """A list that may be wrong for this client is replaced at once, and an old one in turn."""
        client = self._host.client
        now = freshness.Conditions.now(self._settings, self._host)

        async def take_stored() -> None:
            stored = await self.definitions.last_listed()
            if now.fit(stored, client) and stored != self.definitions.listed:
                await recall()

        await take_stored()
        if not now.fit(self.definitions.listed, client) and not self._connection.is_in_use:
            await self._connection.outlast_listing()  # Its session began with the old abilities.
            await relist()
        elif freshness.is_due(self.definitions.listed):
            async with freshness.turn(self._host.store, 2 * self._settings.startup_timeout + 60):
                await take_stored()
                if freshness.is_due(self.definitions.listed):
                    await relist()
                    await self._connection.outlast_listing()

    async def has_news(self, kind: str) -> bool:
        return await self._offers.has_news(kind)

    async def call(self, call: Call) -> types.CallToolResult:
        if call.tool.skill:
            return await self.request(partial(self._skills.call, call), call.caller, call.channel)

        # Over HTTP it also keeps a proxy from closing the stream of a long call.
        asks_for_progress = call.channel.wants_progress or bool(self._settings.url)

        async def report(progress: float, total: float | None, message: str | None) -> None:
            await call.channel.progress(
                progress, total, call.attempt.scrubber.credentials.hide(message)
            )

        async def send(client: Client) -> types.CallToolResult:
            # Over HTTP, the newer protocol has no session to lose.
            if self._settings.command or client.protocol_version not in MODERN_PROTOCOL_VERSIONS:
                self._restarts.note_call(call.caller, client)
            call.sent = True
            try:
                return await client.call_tool(
                    call.tool.own_name,
                    call.arguments,
                    progress_callback=report if asks_for_progress else None,
                    input_responses=None if call.request.parent else call.channel.early_answers,
                    meta=call.channel.meta,
                )
            except MCPError as error:
                # A timeout while the person is asked to open a page leaves nothing in doubt.
                call.sent = not required_links(protocol_error(error))
                raise

        with self._tasks.during(call):
            sealed = await self.request(send, call.caller, call.channel, call.attempt.waiting)
            result = await unseal_digits(sealed)
        notes = [self._restart_note()] if self._restarts.take_news(call.caller) else []
        if result.is_error:
            failure = own_failure(result)
            raise failure.but(next=" ".join([*notes, failure.next]))
        call.notes.extend(notes)
        return result

    def credentials(self) -> Mapping[str, str]:
        account = self._host.account
        pasted = [account.secret] if account and account.secret else []
        return dict.fromkeys([*pasted, *tokens_of(self._name, account)], "login")

    def pid(self) -> int | None:
        return self._connection.pid

    def last_stderr(self) -> Sequence[str]:
        return self._connection.last_stderr

    async def request(
        self,
        send: Callable[[Client], Awaitable[Result]],
        caller: Caller,
        channel: Channel,
        waiting: Waiting | None = None,
    ) -> Result:
        """Make any request for a caller, whom the upstream's questions meanwhile will reach."""
        waiting = waiting or Waiting()
        self.keep_running()
        await self._questions.catch_up_on_roots(channel)
        with self._connection.requests, self._questions.during(caller, channel, waiting):
            try:
                result = await self._send(send)
            except LinksRequiredError as refused:
                with waiting:
                    await self._links.visit(refused, channel)
                result = await self._send(send)
        self._connection.has_worked()
        if result.meta:
            # The stamp says who is answering, and that is now us.
            result.meta.pop(types.SERVER_INFO_META_KEY, None)
            result.meta = result.meta or None
        return result

    async def _send(self, send: Callable[[Client], Awaitable[T]], *, is_repeat: bool = False) -> T:
        """A request that a lost session turned away is sent again, once, in a new session."""
        client = await self._connection.client()
        try:
            return await send(client)
        except Exception as error:
            refusal = protocol_error(error)
            if isinstance(refusal, MCPError) and required_links(refusal):
                raise LinksRequiredError(refusal) from None
            failure = explain(self._name, error)
            if is_repeat or not await self._connection.drop_if_lost(client, error):
                raise failure from None
            if not was_turned_away(error):
                cause = f"has lost our session. {failure.message}"
                raise unavailable(self._name, cause, "unknown") from None
        return await self._send(send, is_repeat=True)

    def _make_client(self, transport: Transport, mode: str) -> Client:
        self._conditions = freshness.Conditions.now(self._settings, self._host)
        offered, questions = self._host.client.capabilities, self._questions
        apps = (offered.extensions or {}).get(APPS_EXTENSION)
        has_apps = apps is not None and self._settings.apps and self._host.config.apps
        return DirectClient(
            transport,
            mode=mode,
            client_info=types.Implementation(name="mcp-tools", version=VERSION),
            elicitation_callback=questions.on_elicit if offered.elicitation else None,
            elicitation_capabilities=offered.elicitation,
            sampling_callback=questions.on_sample if offered.sampling else None,
            list_roots_callback=questions.on_list_roots if offered.roots else None,
            extensions=[
                advertise(SKILLS_EXTENSION),
                *([advertise(APPS_EXTENSION, apps)] if has_apps else []),
            ],
            message_handler=self._on_message,
            middleware=[self._middleware],
            cache=None,
            # A result that breaks its own schema is still what the tool did.
            validate_tool_results=False,
        )

    async def _middleware(self, message: Any, send: Callable[[Any], Awaitable[Json]]) -> Json:
        """Follow a task to its result, and repair what the SDK would refuse."""
        result = repaired(message.method, await self._tasks(message, send))
        return keeping_raw_tools(result) if message.method == "tools/list" else result

    def _restart_note(self) -> str:
        event = "was restarted" if self._settings.command else "began a new session"
        return (
            f"The server {self._name} {event} before this call, so what it held from earlier "
            "calls, such as open pages, may be lost."
        )

    def _on_open(self, client: Client, tasks: Supervisor) -> None:
        self._offers.follow(client, tasks)
        if not self._host.account:
            tasks.start_soon(self._stay_for_offers)
        tasks.keep_running(self._questions.announce_roots, client)
        tasks.keep_running(listen_for_changes, client, self._changed)

    async def _stay_for_offers(self) -> None:
        """Keep a server running until its slow lists have come, so that they are stored too."""
        with self._connection.requests:
            await self._offers.settled()

    async def _on_message(self, message: object) -> None:
        if isinstance(message, LIST_CHANGES):
            self._changed()
        elif isinstance(message, types.ElicitCompleteNotification):
            await self._links.completed(message.params.elicitation_id)

    def _changed(self) -> None:
        self._offers.refresh()
        self._host.changed()
