"""The way back to the person who pressed Run: for a confirmation, or a server's question."""

import secrets
import time

import anyio
from mcp import types

from mcp_tools.call import Call, Request, Unattended
from mcp_tools.common.text import digest
from mcp_tools.errors import ToolError
from mcp_tools.schemas import SchemaError, normalize
from mcp_tools.schemas.checker import Checker
from mcp_tools.server.console.forms import defaults_of, values_in
from mcp_tools.server.console.runs import RunRecord
from mcp_tools.tool import Json

_POLL_SECONDS = 0.1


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
            return _result(form) if form else None

    async def _fill_in(self, params: types.ElicitRequestFormParams) -> types.ElicitResult | None:
        """Ask until the answer fits, since the server would fail the whole call for a slip."""
        try:
            checker = Checker(schema := normalize(params.requested_schema))
        except SchemaError as error:
            await self._show(message=params.message, fault=f"Its form cannot be shown: {error}")
            return None
        typed, fault = defaults_of(schema), ""
        while form := await self._show(
            message=params.message, schema=schema, typed=typed, fault=fault
        ):
            if form.get("action") != "accept":
                return _result(form)
            try:
                return _result(form, checker.check(values_in(form, schema)).arguments)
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
            await anyio.sleep(_POLL_SECONDS)
        return None


def _result(form: dict[str, str], content: Json | None = None) -> types.ElicitResult:
    is_yes = form.get("action") == "accept"
    return types.ElicitResult(action="accept" if is_yes else "decline", content=content)
