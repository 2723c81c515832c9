"""A call that is run from the console: its record, and the channel that leaves questions there.

A run goes on in the background, and has an address of its own. So Back and Reload only look at it,
and any replica can show it or take an answer. Its form and result may hold a password, so they
are encrypted under the session's cookie.
"""

import json
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import anyio
from mcp import types
from mcp.types import CallToolResult

from mcp_tools.call import Call, Request, Unattended
from mcp_tools.common.text import digest
from mcp_tools.errors import Code, ToolError
from mcp_tools.replies import dump_result, failure, load_result
from mcp_tools.results.pending import interrupted
from mcp_tools.schemas import SchemaError, normalize
from mcp_tools.schemas.checker import Checker
from mcp_tools.server.console.forms import defaults_of, values_in
from mcp_tools.server.console.visit import Visit, cipher_for
from mcp_tools.state.claim import POLL_SECONDS, Claim, has_lapsed
from mcp_tools.tool import Json, Tool

_KEPT_SECONDS = 12 * 3600
_CLAIM = "console-running:"
_CLAIM_SECONDS = 600


@dataclass(frozen=True)
class Run:
    """A run as it stands, for a page."""

    form: dict[str, str]
    key: str
    """Its idempotency key."""
    began: float
    result: CallToolResult | None
    """None while it is running."""
    question: Json | None
    """The server's question, until a person has answered it."""
    confirmation: Json | None

    @property
    def open_question(self) -> Json | None:
        return None if self.result else self.question


class _AlreadyRunningError(Exception):
    pass


class RunRecord:
    """One run in the store.

    It is a small state that changes, blobs for its form and its result, and a claim while it runs.
    The claim is not encrypted, since other operators see what is running.
    """

    def __init__(self, visit: Visit, tool: Tool, id: str) -> None:
        self._store = visit.gateway.store
        self._owner = visit.caller.id
        self._facts = {
            "id": id,
            "session": visit.session_id,
            "caller": visit.caller.id,
            "tool": tool.name,
            "pack": tool.pack,
            "risk": tool.risk,
        }
        name = digest(visit.cookie, tool.name, id)
        self._name = f"console-run:{name}"
        self.claim = Claim(
            visit.gateway.claims, _CLAIM + name, _CLAIM_SECONDS, secrets.token_hex(8)
        )
        self._cipher = cipher_for("run", visit.cookie)

    async def begin(self, form: dict[str, str], key: str) -> bool:
        """Claim the run. False if it is under way already, as after a double click."""
        began = time.time()

        def opening(claim: Json) -> Json:
            if _is_live(claim):
                raise _AlreadyRunningError
            return self._facts | {"began": began}

        await self._put("form", json.dumps(form))
        try:
            await self.claim.take(opening)
        except _AlreadyRunningError:
            return False
        await self._change(lambda _: {"key": key, "began": began})
        return True

    async def note(self, **fields: Any) -> None:
        await self._change(lambda old: old | fields)

    async def end(self, result: CallToolResult, confirmation: Json | None) -> None:
        async def store_outcome() -> None:
            await self._put("result", dump_result(result))
            await self._put("confirmation", json.dumps(confirmation))
            await self.note(has_ended=True)

        await self.claim.settle(lambda _: None, first=store_outcome)

    async def answer(self, form: dict[str, str]) -> None:
        """Only the first answer to the question that is open is taken."""

        def take(old: Json) -> Json:
            is_open = _open_question(old).get("id") == form.get("question", "")
            return old | {"answer": form} if is_open else old

        if await self._is_running():
            await self._change(take)

    async def state(self) -> Json:
        return self._opened(await self._store.get(self._name))

    async def wait(self, seconds: float) -> Run | None:
        """The run, once it has ended or has a question, or after so long. None if it is gone."""
        deadline = anyio.current_time() + seconds
        while True:
            is_running = await self._is_running()
            state = await self.state()
            if not is_running or _open_question(state) or anyio.current_time() > deadline:
                break
            await anyio.sleep(POLL_SECONDS)
        form = await self._get("form")
        if not state or form is None:
            return None
        result = confirmation = None
        if not is_running and state.get("has_ended"):
            stored = await self._get("result")
            if stored is None:
                return None
            result = load_result(stored)
            confirmation = json.loads(await self._get("confirmation") or "null")
        elif not is_running:
            # Under its own code, the page would offer a retry, for which there is no key.
            result = failure(interrupted().but(code=Code.INTERNAL))
        question = _open_question(state) or None
        return Run(json.loads(form), state["key"], state["began"], result, question, confirmation)

    async def _is_running(self) -> bool:
        return _is_live(await self._store.get(self.claim.key))

    async def _change(self, change: Callable[[Json], Json]) -> None:
        def change_sealed(sealed: str | None) -> str | None:
            old = self._opened(sealed)
            new = change(old)
            return sealed if new == old else self._cipher.encrypt(json.dumps(new).encode()).decode()

        await self._store.update(self._name, change_sealed, _KEPT_SECONDS)

    def _opened(self, sealed: str | None) -> Json:
        state: Json = json.loads(self._cipher.decrypt(sealed)) if sealed else {}
        return state

    async def _put(self, part: str, text: str) -> None:
        sealed = self._cipher.encrypt(text.encode())
        await self._store.put_blob(f"{self._name}:{part}", sealed, _KEPT_SECONDS, self._owner)

    async def _get(self, part: str) -> str | None:
        sealed = await self._store.get_blob(f"{self._name}:{part}")
        return self._cipher.decrypt(sealed).decode() if sealed else None


async def runs_under_way(visit: Visit) -> list[Json]:
    """The claims of every operator's runs that the visitor may see, newest first."""
    claims = filter(_is_live, (await visit.gateway.store.scan(_CLAIM)).values())
    seen = [run for run in claims if visit.may_see(run["tool"], run["risk"], run["pack"])]
    return sorted(seen, key=lambda run: run["began"], reverse=True)


def _is_live(claim: Json | None) -> bool:
    return not has_lapsed(claim["lease"]) if claim else False


def _open_question(state: Json) -> Json:
    return {} if state.get("answer") else state.get("question") or {}


class PageChannel(Unattended):
    """Leaves each question where the run's page finds it.

    Args:
        confirmed: The request that the form said yes to. It confirms no other.
    """

    def __init__(self, record: RunRecord, confirmed: str | None) -> None:
        self.confirmation: Json | None = None
        """What the person must confirm before the call can start."""
        self.request: Request | None = None
        """The call, while it runs."""
        self._record = record
        self._confirmed = confirmed
        self._turn = anyio.Lock()

    async def confirm(self, call: Call, question: str, token: str) -> bool | None:
        if self._confirmed == digest(token):
            return True
        self.confirmation = {"request": digest(token), "question": question}
        call.attempt.waiting.outlasts_request = not call.request.parent
        return None

    def can_answer(self, question: types.InputRequest) -> bool:
        return isinstance(question, types.ElicitRequest)

    async def ask(self, key: str, question: types.InputRequest) -> types.InputResponse | None:
        if not isinstance(question, types.ElicitRequest):
            return None
        async with self._turn:  # A page shows one question at a time.
            if isinstance(params := question.params, types.ElicitRequestFormParams):
                return await self._fill_in(params)
            form = await self._show(message=params.message, url=params.url)
            return _answer_in(form) if form else None

    async def _fill_in(self, params: types.ElicitRequestFormParams) -> types.ElicitResult | None:
        """Ask until the answer fits, since the server would fail the whole call for a typo."""
        try:
            schema = normalize(params.requested_schema)
            checker = Checker(schema)
        except SchemaError as error:
            await self._show(message=params.message, fault=f"Its form cannot be shown: {error}")
            return None
        typed, fault = defaults_of(schema), ""
        while form := await self._show(
            message=params.message, schema=schema, typed=typed, fault=fault
        ):
            if form.get("action") != "accept":
                return _answer_in(form)
            try:
                return _answer_in(form, checker.check(values_in(form, schema)).arguments)
            except ToolError as error:
                typed, fault = form, error.message
            except ValueError:
                typed, fault = form, "An answer can hold only text, numbers, and lists of text."
        return None

    async def _show(self, **shown: object) -> dict[str, str] | None:
        """The form that answers a question. None if the call ends first."""
        if self.request is None:
            return None
        until = time.time() + self.request.attempt.waiting.until - anyio.current_time()
        question = {"id": secrets.token_hex(8), "until": until, **shown}
        await self._record.note(
            question=self.request.attempt.scrubber.credentials.hide(question), answer=None
        )
        while self.request:
            form: dict[str, str] | None = (await self._record.state()).get("answer")
            if form:
                return form
            await anyio.sleep(POLL_SECONDS)
        return None


def _answer_in(form: dict[str, str], content: Json | None = None) -> types.ElicitResult:
    is_yes = form.get("action") == "accept"
    return types.ElicitResult(action="accept" if is_yes else "decline", content=content)
