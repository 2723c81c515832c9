"""Sending a call with its OAuth token, and saying who can fix a credential that is refused."""

from collections.abc import Awaitable, Callable
from functools import lru_cache, partial

import httpx2
from mcp.client.oauth import AuthorizationRequiredError, Challenge, OAuthError

from mcp_tools.call import Call
from mcp_tools.config import ApiConfig
from mcp_tools.errors import ToolError, transient_error
from mcp_tools.logs import MAX_OWNERS
from mcp_tools.sources.accounts import Accounts
from mcp_tools.sources.oauth import Login
from mcp_tools.sources.openapi.request import Answer
from mcp_tools.sources.openapi.response import failure
from mcp_tools.tool import Risk

Send = Callable[[httpx2.Request], Awaitable[Answer]]


class Authorizer:
    def __init__(self, name: str, settings: ApiConfig, accounts: Accounts, send: Send) -> None:
        self._name = name
        self._settings = settings
        self._advice = accounts.advice
        self._send = send
        # Calls that share a `Login` wait for its refresh in memory, and do not poll the store.
        self._login_for = lru_cache(MAX_OWNERS)(partial(accounts.login_for, name, settings))

    async def send(self, call: Call, request: httpx2.Request) -> Answer:
        """The answer, unless it refuses the credential. A refused token is renewed once."""
        if login := self._login_for(call.account):
            return await self._send_logged_in(call, request, login)
        answer = await self._attempt(call, request)
        if answer.response.status_code == 401:
            raise _with_answer(self._advice.refused(self._name, self._settings), call, answer)
        return answer

    async def _send_logged_in(self, call: Call, request: httpx2.Request, login: Login) -> Answer:
        try:
            token = await login.auth.get_access_token()
        except OAuthError as error:
            raise self._advice.explain(login, error) from None
        answer = await self._attempt(call, request, token)
        if not (challenge := Challenge.from_response(answer.response, login.auth.server_url)):
            return answer
        try:
            token = await login.auth.get_access_token(rejected_token=token, challenge=challenge)
        except OAuthError as error:
            raise _with_answer(await self._explained(login, error), call, answer) from None
        if call.sent:
            renewed = transient_error(f"The login to the service {self._name} had to be renewed.")
            raise _with_answer(renewed, call, answer)
        answer = await self._attempt(call, request, token)
        if challenge := Challenge.from_response(answer.response, login.auth.server_url):
            refusal = AuthorizationRequiredError("It refused a new token too")
            refusal.challenge = challenge
            raise _with_answer(await self._explained(login, refusal), call, answer)
        return answer

    async def _attempt(self, call: Call, request: httpx2.Request, token: str = "") -> Answer:
        if token:
            request.headers["authorization"] = f"Bearer {token}"
            call.attempt.scrubber.add_login(token)
        call.sent = True
        answer = await self._send(request)
        if answer.response.status_code in (401, 403):
            # A redirect that keeps a POST says "not here". One after a GET may also say "done".
            is_redirected_get = answer.response.request is not request and request.method == "GET"
            call.sent = is_redirected_get and call.tool.risk is not Risk.READ
        return answer

    async def _explained(self, login: Login, error: OAuthError) -> ToolError:
        if isinstance(error, AuthorizationRequiredError):
            await login.note(error)
        return self._advice.explain(login, error)


def _with_answer(error: ToolError, call: Call, answer: Answer) -> ToolError:
    said = failure(answer, may_write=False)
    return error.but(
        message=f"{error.message} {said.message}",
        executed="unknown" if call.sent else "no",
        details=said.details | error.details,
    )
