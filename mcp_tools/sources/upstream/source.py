"""An MCP server as a source."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

import anyio
from mcp import Client, types
from mcp.client.extension import advertise
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from mcp_tools.call import Call, Channel
from mcp_tools.config import ServerConfig
from mcp_tools.presentation import APPS_EXTENSION
from mcp_tools.sources.source import Host, Listing
from mcp_tools.sources.upstream.connection import Connection, Transport
from mcp_tools.sources.upstream.definitions import Definitions
from mcp_tools.sources.upstream.failures import explain, own_failure, unavailable
from mcp_tools.sources.upstream.listing import (
    LIST_CHANGES,
    keep_raw_tools,
    list_everything,
    listen_for_changes,
)
from mcp_tools.sources.upstream.messages import unseal_digits
from mcp_tools.sources.upstream.oauth_store import tokens_of
from mcp_tools.sources.upstream.questions import Questions
from mcp_tools.tool import Caller
from mcp_tools.version import VERSION

Result = TypeVar("Result", bound=types.Result)


class UpstreamSource:
    def __init__(self, name: str, settings: ServerConfig, host: Host) -> None:
        self.definitions = Definitions(name, settings, host.store)
        self._name = name
        self._settings = settings
        self._host = host
        self._questions = Questions(host.client)
        self._connection = Connection(name, settings, host, self._make_client, self._while_open)

    async def recall(self) -> Listing | None:
        return await self.definitions.recall()

    async def list(self) -> Listing:
        client = await self._connection.client()
        seconds = self._settings.startup_timeout
        with anyio.move_on_after(seconds), self._explaining(client):
            live = await list_everything(client, self._settings.default_risk)
            return await self.definitions.update(live)
        raise unavailable(self._name, f"did not list its tools within {seconds:g} s.")

    async def call(self, call: Call) -> types.CallToolResult:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            await call.channel.progress(progress, total, call.mount.credentials.hide(message))

        async def send(client: Client) -> types.CallToolResult:
            call.sent = True
            return await client.call_tool(
                call.tool.own_name,
                call.arguments,
                progress_callback=report,
                input_responses=None if call.parent else call.channel.early_answers,
                meta=call.channel.meta,
            )

        result = await unseal_digits(await self.request(send, call.caller, call.channel))
        if result.is_error:
            raise own_failure(result)
        return result

    def credentials(self) -> Mapping[str, str]:
        return dict.fromkeys(tokens_of(self._name), "login")

    async def request(
        self, send: Callable[[Client], Awaitable[Result]], caller: Caller, channel: Channel
    ) -> Result:
        """Make any request for a caller, whom the upstream's questions meanwhile will reach."""
        await self._questions.catch_up_on_roots(channel)
        client = await self._connection.client()
        with self._explaining(client), self._questions.during(caller, channel):
            result = await send(client)
        self._connection.has_worked()
        if result.meta:
            # The stamp says who is answering, and that is now us.
            result.meta.pop(types.SERVER_INFO_META_KEY, None)
            result.meta = result.meta or None
        return result

    def _make_client(self, transport: Transport, mode: str) -> Client:
        offered, questions = self._host.client.capabilities, self._questions
        apps = (offered.extensions or {}).get(APPS_EXTENSION)
        has_apps = apps is not None and self._settings.apps and self._host.config.apps
        return Client(
            transport,
            mode=mode,
            client_info=types.Implementation(name="mcp-tools", version=VERSION),
            elicitation_callback=questions.on_elicit if offered.elicitation else None,
            elicitation_capabilities=offered.elicitation,
            sampling_callback=questions.on_sample if offered.sampling else None,
            list_roots_callback=questions.on_list_roots if offered.roots else None,
            extensions=[advertise(APPS_EXTENSION, apps)] if has_apps else [],
            message_handler=self._on_message,
            middleware=[keep_raw_tools],
            cache=None,
            # A result that breaks its own schema is still what the tool did.
            validate_tool_results=False,
        )

    async def _while_open(self, client: Client) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._questions.announce_roots, client)
            await listen_for_changes(client, self._host.changed)

    async def _on_message(self, message: object) -> None:
        if isinstance(message, LIST_CHANGES):
            self._host.changed()

    @contextmanager
    def _explaining(self, client: Client) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            process_gone = isinstance(error, ConnectionClosedError) and self._settings.command
            if process_gone or isinstance(error, SessionNotFoundError):
                self._connection.drop(client)
            raise explain(self._name, error) from None
