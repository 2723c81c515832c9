"""The way back to an MCP client during a request, which may take several rounds of questions."""

import math
import re
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import anyio
from cachetools import TTLCache
from mcp import types
from mcp.server import ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp.shared.message import ServerMessageMetadata
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from mcp_tools.call import Call, Channel, Request
from mcp_tools.common.sdk_internals import wants_progress
from mcp_tools.common.tasks import Supervisor
from mcp_tools.common.text import digest
from mcp_tools.tool import Caller

_OWN_META = re.compile(
    r"\w+\.(modelcontextprotocol|mcp)[./]|(progressToken|traceparent|tracestate|baggage)$"
)
"""Entries that concern one connection, and which the SDK writes anew for the next."""
_CONFIRM = "confirm"
_CONNECT = "connect"
_YES_OR_NO = {
    "type": "object",
    "properties": {_CONFIRM: {"type": "boolean", "title": "Run it"}},
    "required": [_CONFIRM],
}
_ANSWER_TYPES: dict[type, type[types.InputResponse]] = {
    types.ElicitRequest: types.ElicitResult,
    types.CreateMessageRequest: types.CreateMessageResult,
    types.ListRootsRequest: types.ListRootsResult,
}

Work = Callable[[Channel], Awaitable[types.Result]]

_STATE_PREFIX = "round."
_WAITING_SECONDS = 3_600
_MAX_WAITING = 1_000
"""For each caller, who can thus push out only their own."""


class ClientChannel(Channel):
    def __init__(self, context: ServerRequestContext) -> None:
        self.context = context
        given = (context.params or {}).get("_meta") or {}
        custom: Any = {key: value for key, value in given.items() if not _OWN_META.match(key)}
        self.meta = custom or None
        self.wants_progress = wants_progress(context.session)
        self.early_answers: types.InputResponses | None = None

    async def progress(
        self, progress: float, total: float | None = None, message: str | None = None
    ) -> None:
        await self.context.session.report_progress(progress, total, message)

    async def confirm(self, call: Call, question: str, token: str) -> bool | None:
        return _is_yes(await self.ask(_CONFIRM, _yes_or_no(question)))

    async def invite(self, request: Request, link: types.ElicitRequestURLParams) -> bool | None:
        return _is_accepted(await self.ask(_CONNECT, types.ElicitRequest(params=link)))

    def insists_on_confirming(self, call: Call) -> bool:
        return False  # A client has its own rules for when to ask.

    def can_answer(self, question: types.InputRequest) -> bool:
        needed: dict[str, object] = {"roots": {}}
        if isinstance(question, types.ElicitRequest):
            needed = {"elicitation": {question.params.mode or "form": {}}}
        elif isinstance(question, types.CreateMessageRequest):
            needed = {"sampling": {}}
        capability = types.ClientCapabilities.model_validate(needed)
        return self.context.session.check_client_capability(capability)


class LegacyChannel(ClientChannel):
    """Before 2026-07-28, a server asks with a request of its own."""

    is_open = True
    """Whether the request is still unanswered."""

    async def answered(self) -> bool:
        return False

    def carries_a_no(self, call: Call) -> bool:
        return False

    async def link_completed(self, elicitation_id: str) -> None:
        request = self.context.request_id if self.is_open else None
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            await self.context.session.send_elicit_complete(elicitation_id, request)

    async def ask(self, key: str, question: types.InputRequest) -> types.InputResponse | None:
        session = self.context.session
        if not (self.can_answer(question) and session.can_send_request):
            return None
        related = ServerMessageMetadata(related_request_id=self.context.request_id)
        with suppress(MCPError, ValueError):
            answer_type = _ANSWER_TYPES[type(question)]
            return await session.send_request(_with_id(question), answer_type, metadata=related)
        return None


class ModernChannel(ClientChannel):
    """From 2026-07-28, a server answers with its questions, and the client asks again."""

    def __init__(self, context: ServerRequestContext, params: object) -> None:
        super().__init__(context)
        self.questions: dict[str, types.InputRequest] = {}
        """Open questions of work that is under way."""
        self.in_place_of_reply: types.InputRequiredResult | None = None
        """The question that a call which has not started left in place of a result."""
        self.is_open = True
        self._state = getattr(params, "request_state", None)
        self._answers: types.InputResponses = {}
        given = getattr(params, "input_responses", None) or {}
        self._confirmed = given.get(_CONFIRM)
        if self._state is None:
            early = {k: v for k, v in given.items() if not isinstance(v, types.ListRootsResult)}
            self.early_answers = early or None
        self._was_invited, self._invited = self._state == _CONNECT, given.get(_CONNECT)
        if self._was_invited:
            self._state = None  # A confirmation may still follow.

    @cached_property
    def changed(self) -> anyio.Condition:
        return anyio.Condition()

    async def ask(self, key: str, question: types.InputRequest) -> types.InputResponse | None:
        if not (self.is_open and self.can_answer(question)):
            return None
        async with self.changed:
            while key in self.questions or key in self._answers:
                key += "'"
            self.questions[key] = question
            self.changed.notify_all()
            try:
                await self.changed.wait_for(lambda: key in self._answers or not self.is_open)
            finally:
                self.questions.pop(key, None)
                self.changed.notify_all()
            return self._answers.pop(key, None)

    async def answered(self) -> bool:
        had_questions = bool(self.questions)
        async with self.changed:
            await self.changed.wait_for(lambda: not self.questions)
        return had_questions

    async def link_completed(self, elicitation_id: str) -> None:
        """This protocol has no such notice."""

    def take_answers(self, answers: types.InputResponses) -> None:
        for key in answers.keys() & self.questions.keys():
            del self.questions[key]
            self._answers[key] = answers[key]

    def carries_a_no(self, call: Call) -> bool:
        return (
            not call.request.parent
            and self._state is not None
            and _is_yes(self._confirmed) is False
        )

    async def confirm(self, call: Call, question: str, token: str) -> bool | None:
        """Nothing waits meanwhile: the state is the approval's token, good on any replica."""
        if call.request.parent:
            return await super().confirm(call, question, token)
        if self._state == token:
            return _is_yes(self._confirmed)
        form = _yes_or_no(question)
        if self._state is None and self.can_answer(form):
            self._ask_in_place_of_reply(call.request, {_CONFIRM: form}, token)
        return None

    async def invite(self, request: Request, link: types.ElicitRequestURLParams) -> bool | None:
        """Nothing waits here either, so the answer may come to any replica."""
        if request.parent:
            return await super().invite(request, link)
        if self._was_invited:
            return _is_accepted(self._invited)
        question = types.ElicitRequest(params=link)
        if self.can_answer(question):
            self._ask_in_place_of_reply(request, {_CONNECT: question}, _CONNECT)
        return None

    def _ask_in_place_of_reply(
        self, request: Request, questions: types.InputRequests, state: str
    ) -> None:
        request.attempt.waiting.outlasts_request = True
        self.in_place_of_reply = types.InputRequiredResult(
            input_requests=questions, request_state=state
        )


def _with_id(question: types.InputRequest) -> types.InputRequest:
    """The older protocol requires an id for a link, and the newer has none."""
    link = question.params
    if not isinstance(link, types.ElicitRequestURLParams) or link.elicitation_id is not None:
        return question
    return types.ElicitRequest(
        params=link.model_copy(update={"elicitation_id": secrets.token_hex(16)})
    )


def _yes_or_no(question: str) -> types.ElicitRequest:
    form = types.ElicitRequestFormParams(message=question, requested_schema=_YES_OR_NO)
    return types.ElicitRequest(params=form)


def _is_yes(answer: object) -> bool | None:
    if isinstance(answer, types.ElicitResult) and answer.action == "accept":
        return (answer.content or {}).get(_CONFIRM) is True
    return _is_accepted(answer)


def _is_accepted(answer: object) -> bool | None:
    """None if nobody chose. A client that has no person to ask answers `cancel`."""
    if not isinstance(answer, types.ElicitResult) or answer.action == "cancel":
        return None
    return answer.action == "accept"


@dataclass
class _Exchange:
    channel: ModernChannel
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    outcome: types.Result | Exception | None = None

    async def run(self, work: Work) -> None:
        with self.scope:
            try:
                self.outcome = await work(self.channel)
            except Exception as error:
                self.outcome = error
            async with self.channel.changed:
                self.channel.changed.notify_all()


class Rounds:
    """The work waits in this process while the client answers, so it is never done twice."""

    def __init__(self, tasks: Supervisor) -> None:
        self._tasks = tasks
        self._waiting: TTLCache[str, TTLCache[str, _Exchange]] = TTLCache(
            math.inf, _WAITING_SECONDS
        )

    async def answer(
        self, context: ServerRequestContext, params: Any, caller: Caller, work: Work
    ) -> types.Result:
        if context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            channel = LegacyChannel(context)
            try:
                return await work(channel)
            finally:
                channel.is_open = False
        offered = context.session.client_capabilities
        if not offered or not (offered.elicitation or offered.sampling or offered.roots):
            return await work(ModernChannel(context, params))

        state = getattr(params, "request_state", None) or ""
        if state.startswith(_STATE_PREFIX):
            exchange = self._resume(state, context, caller)
            exchange.channel.take_answers(params.input_responses or {})
        else:
            exchange = _Exchange(ModernChannel(context, params))
            self._tasks.start_soon(exchange.run, work)
        await _next_step(exchange)

        if isinstance(exchange.outcome, Exception):
            raise exchange.outcome
        if exchange.outcome is not None:
            return exchange.channel.in_place_of_reply or exchange.outcome
        state = _STATE_PREFIX + secrets.token_urlsafe(24)
        self._waiting_for(caller)[_key(state, context)] = exchange
        questions = dict(exchange.channel.questions)
        return types.InputRequiredResult(input_requests=questions, request_state=state)

    def _waiting_for(self, caller: Caller) -> TTLCache[str, _Exchange]:
        own = self._waiting.get(caller.id) or TTLCache(_MAX_WAITING, _WAITING_SECONDS)
        self._waiting[caller.id] = own  # Its hour starts again.
        return own

    def _resume(self, state: str, context: ServerRequestContext, caller: Caller) -> _Exchange:
        if (exchange := self._waiting_for(caller).pop(_key(state, context), None)) is None:
            raise MCPError(
                types.INVALID_PARAMS,
                "This requestState has been used, has expired, or belongs to another request or "
                "server process. The call may have run in part: check before you repeat it.",
            )
        exchange.channel.context = context
        return exchange


async def _next_step(exchange: _Exchange) -> None:
    """Wait until the work has ended or has questions."""
    channel = exchange.channel
    try:
        async with channel.changed:
            channel.changed.notify_all()
            await channel.changed.wait_for(lambda: exchange.outcome or channel.questions)
            if exchange.outcome:
                channel.is_open = False
                channel.changed.notify_all()
        if channel.is_open:
            await anyio.sleep(0.01)  # Questions that are asked together go together.
    except BaseException:
        exchange.scope.cancel()
        raise


def _key(state: str, context: ServerRequestContext) -> str:
    params = context.params or {}
    request = [params.get(name) for name in ("name", "uri", "arguments")]
    return digest(state, context.method, request)
