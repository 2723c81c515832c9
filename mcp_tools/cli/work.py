"""The work of the commands that can use a running gateway, in that process or in their own.

Each takes and gives JSON, so that a command which a gateway runs imports almost nothing.
"""

import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

from mcp.types import CallToolResult

from mcp_tools.call import Call, Request, Unattended
from mcp_tools.cli.display import confirm_at_terminal, wait_for_sources, wait_until_ready
from mcp_tools.gateway import Gateway
from mcp_tools.replies import sendable, split_note
from mcp_tools.scripts.runner import PREPARING
from mcp_tools.tool import Json, Risk


class Terminal(Protocol):
    """A command's gateway, and the person who started the command."""

    @property
    def gateway(self) -> Gateway: ...

    def say(self, text: str) -> None: ...

    async def ask(self, question: str) -> bool | None: ...


@dataclass
class OwnTerminal:
    gateway: Gateway

    def say(self, text: str) -> None:
        print(text, file=sys.stderr)

    async def ask(self, question: str) -> bool | None:
        return await confirm_at_terminal(question)


class _Channel(Unattended):
    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal
        self._has_explained_the_wait = False

    async def progress(
        self, progress: float, total: float | None = None, message: str | None = None
    ) -> None:
        if message == PREPARING and not self._has_explained_the_wait:
            self._has_explained_the_wait = True
            self._terminal.say(PREPARING)

    async def confirm(self, call: Call, question: str, token: str) -> bool | None:
        return await self._terminal.ask(question)


async def _search(terminal: Terminal, asked: Json) -> Json:
    await wait_until_ready(terminal.gateway, asked["pack"])
    return await terminal.gateway.search(**asked)


async def _list(terminal: Terminal, asked: Json) -> Json:
    await wait_for_sources(terminal.gateway, asked["pack"])
    return await terminal.gateway.search(pack=asked["pack"], limit=sys.maxsize)


async def _describe(terminal: Terminal, asked: Json) -> Json:
    return await terminal.gateway.describe(asked["names"])


async def _call(terminal: Terminal, asked: Json) -> Json:
    gateway, channel = terminal.gateway, _Channel(terminal)
    request = Request(
        asked["name"], asked["given"], gateway.caller, idempotency_key=asked["key"], channel=channel
    )
    return _as_sent(await gateway.run(request), asked["as_json"])


async def _run(terminal: Terminal, asked: Json) -> Json:
    result = await terminal.gateway.run_script(
        asked["text"],
        max_risk=Risk(asked["max_risk"]),
        idempotency_key=asked["key"],
        channel=_Channel(terminal),
    )
    return _as_sent(result, asked["as_json"])


def _as_sent(result: CallToolResult, as_json: bool) -> Json:
    """The result as it would be sent. Unless that is printed whole, its notes are set apart."""
    result, remark = (result, None) if as_json else split_note(result)
    result = sendable(result)
    sent = result.model_dump(mode="json", by_alias=True, exclude_none=True, exclude={"result_type"})
    return {"sent": sent, "remark": remark}


WORK: dict[str, Callable[[Terminal, Json], Awaitable[Json]]] = {
    "search": _search,
    "list": _list,
    "describe": _describe,
    "call": _call,
    "run": _run,
}
