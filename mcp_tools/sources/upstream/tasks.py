"""Tools that run only as tasks. The task is followed here, so the rest sees an ordinary call.

In 2025-11-25 a tool's definition says that it needs a task, and the call asks for one. From
2026-07-28 tasks are an extension, and the server refuses a call that does not declare it. It is
declared for such calls alone, since any other tool answers sooner without being polled.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import anyio
from mcp import ClientSession, types
from mcp.client.context import ClientRequestContext
from mcp.shared.exceptions import MCPError
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import TypeAdapter

from mcp_tools.call import Call
from mcp_tools.errors import Code, ToolError
from mcp_tools.sources.upstream.failures import explain
from mcp_tools.tool import Json

logger = logging.getLogger(__name__)

EXTENSION = "io.modelcontextprotocol/tasks"
_TASK_SECONDS = 3_600
"""How long a task may take, where the config sets no `timeout`."""
RELATED_TASK = "io.modelcontextprotocol/related-task"

_POLL_SECONDS = 1.0
_SHORTEST_POLL_SECONDS = 0.05
_POLL_ATTEMPTS = 5
_CANCEL_SECONDS = 2
_AS_SENT = TypeAdapter[Any](Json)
_QUESTIONS = TypeAdapter(dict[str, types.InputRequest])

_Next = Callable[[Any], Awaitable[Json]]
_current: ContextVar[Call] = ContextVar("current_call")


class Tasks:
    """Client middleware, which learns which of a server's tools need a task."""

    def __init__(self, server: str) -> None:
        self._server = server
        self._task_only: set[str] = set()

    @contextmanager
    def during(self, call: Call) -> Iterator[None]:
        token = _current.set(call)
        try:
            yield
        finally:
            _current.reset(token)

    async def __call__(self, message: Any, call_next: _Next) -> Json:
        is_modern = message.context.protocol_version in MODERN_PROTOCOL_VERSIONS
        if message.method == "tools/call":
            send = self._call_modern if is_modern else self._call_legacy
            return await send(message, call_next)
        if is_modern and message.method.startswith("tasks/"):
            return await call_next(_declaring_tasks(message))
        result = await call_next(message)
        if message.method == "tools/list" and isinstance(result.get("tools"), list):
            self._learn(result["tools"])
        return result

    def _learn(self, tools: list[Any]) -> None:
        for tool in tools:
            match tool:
                case {"name": str(name), "execution": {"taskSupport": "required"}}:
                    self._task_only.add(name)
                case {"name": str(name)}:
                    self._task_only.discard(name)

    async def _call_legacy(self, message: Any, call_next: _Next) -> Json:
        if message.params["name"] in self._task_only:
            message = replace(message, params={**message.params, "task": {}})
        match result := await call_next(message):
            case {"task": {"taskId": str()} as state}:
                return await _LegacyTask(self._server, message.context, state).result()
        return result

    async def _call_modern(self, message: Any, call_next: _Next) -> Json:
        name = message.params["name"]
        is_declared = name in self._task_only
        try:
            result = await call_next(_declaring_tasks(message) if is_declared else message)
        except MCPError as error:
            lacks_tasks = EXTENSION in f"{error.data} {error.message}"
            if error.code != types.MISSING_REQUIRED_CLIENT_CAPABILITY or not lacks_tasks:
                raise
            self._task_only.add(name)
            result = await call_next(_declaring_tasks(message))
        if result.get("resultType") == "task":
            return await _ModernTask(self._server, message.context, result).result()
        return result


def _declaring_tasks(message: Any) -> Any:
    declared = message.meta[types.CLIENT_CAPABILITIES_META_KEY]
    extensions = declared.get("extensions", {}) | {EXTENSION: {}}
    return message.with_meta(
        {types.CLIENT_CAPABILITIES_META_KEY: declared | {"extensions": extensions}}
    )


class _TaskRequest(types.Request[Json, str]):
    name_param = "taskId"


class _Task(ABC):
    """A task that has been created. Subclasses know how each protocol hands over the result."""

    def __init__(self, server: str, session: ClientSession, state: Json) -> None:
        self._server = server
        self._session = session
        self._id = state["taskId"]
        self._state = state
        self._call = _current.get()
        self._reports = 0
        self._reported: object = None

    async def result(self) -> Json:
        """The tool's result. A task that we stop following is cancelled."""
        self._call.raise_default_timeout(_TASK_SECONDS)
        try:
            return await self._follow()
        except BaseException as error:
            if self._status in ("working", "input_required"):
                await self._cancel()
            if not isinstance(error, Exception):
                raise
            # Whatever became of the last request, the call itself has been taken on.
            failure = explain(self._server, error)
            has_ended = self._status in ("completed", "failed")
            raise failure.but(executed="yes" if has_ended else "unknown") from None

    @abstractmethod
    async def _follow(self) -> Json: ...

    @property
    def _status(self) -> object:
        return self._state.get("status")

    async def _request(self, method: str, **params: Any) -> Json:
        request = _TaskRequest(method=method, params={"taskId": self._id, **params})
        result: Json = await self._session.send_request(request, _AS_SENT)
        return result

    async def _read(self, method: str) -> Json:
        """Ask about the task, again after a transient error, since the task goes on."""
        for _ in range(_POLL_ATTEMPTS - 1):
            try:
                return await self._request(method)
            except MCPError as error:
                if not explain(self._server, error).retryable:
                    raise
            await self._pause()
        return await self._request(method)

    async def _poll(self) -> None:
        if (said := self._state.get("statusMessage")) and said != self._reported:
            self._reported, self._reports = said, self._reports + 1
            hidden = self._call.attempt.scrubber.credentials.hide(str(said))
            await self._call.channel.progress(self._reports, None, hidden)
        await self._pause()
        self._state = await self._read("tasks/get")

    async def _pause(self) -> None:
        asked = self._state.get("pollIntervalMs", self._state.get("pollInterval"))
        seconds = asked / 1000 if isinstance(asked, int | float) else _POLL_SECONDS
        await anyio.sleep(max(seconds, _SHORTEST_POLL_SECONDS))

    async def _cancel(self) -> None:
        with anyio.move_on_after(_CANCEL_SECONDS, shield=True):
            try:
                await self._request("tasks/cancel")
            except Exception as error:
                logger.debug("A task of %s was not cancelled: %r", self._server, error)

    def _without_result(self) -> ToolError:
        said = self._state.get("statusMessage")
        message = f"The tool's task ended as {self._status}" + (f": {said}" if said else ".")
        return ToolError(Code.TOOL_ERROR, message)


class _LegacyTask(_Task):
    async def _follow(self) -> Json:
        while self._status == "working":
            await self._poll()
        if self._status == "cancelled":
            raise self._without_result()
        try:
            # This also brings the task's questions, and is answered only once it has ended.
            result = await self._read("tasks/result")
        except MCPError as error:
            if self._status == "failed" and (said := self._state.get("statusMessage")):
                failure = explain(self._server, error)
                raise failure.but(message=f"{said} ({failure.message})") from None
            raise
        if isinstance(meta := result.get("_meta"), dict):
            meta.pop(RELATED_TASK, None)
            result["_meta"] = meta or None
        return result


class _ModernTask(_Task):
    async def _follow(self) -> Json:
        answered: set[str] = set()
        while True:
            await self._poll()
            match self._state:
                case {"status": "working"}:
                    pass
                case {"status": "input_required"}:
                    asked = _QUESTIONS.validate_python(self._state.get("inputRequests") or {})
                    # A question may stay listed for a while after its answer.
                    for key in [key for key in asked if key not in answered]:
                        await self._answer(key, asked[key])
                        answered.add(key)
                case {"status": "completed", "result": dict(result)}:
                    return {"resultType": "complete"} | result
                case {"status": "failed", "error": dict(error)}:
                    raise MCPError.from_error_data(types.ErrorData.model_validate(error))
                case _:
                    raise self._without_result()

    async def _answer(self, key: str, question: types.InputRequest) -> None:
        context = ClientRequestContext(session=self._session, request_id=key, meta=None)
        answer = await self._session.dispatch_input_request(context, question)
        if isinstance(answer, types.ErrorData):
            raise MCPError.from_error_data(answer)
        sent = answer.model_dump(mode="json", by_alias=True, exclude_none=True)
        await self._request("tasks/update", inputResponses={key: sent})
