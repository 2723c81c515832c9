"""An HTTP service as a source, driven by its OpenAPI document.

Whoever can change the document must not choose where the credentials go.
"""

from collections.abc import Mapping
from functools import lru_cache, partial
from http.cookiejar import CookieJar, DefaultCookiePolicy
from pathlib import Path
from urllib.parse import quote

import anyio
import anyio.from_thread
import anyio.to_thread
import httpx2
from mcp.client.oauth import AuthorizationRequiredError, Challenge, OAuthError
from mcp.types import CallToolResult

from mcp_tools.call import Call
from mcp_tools.common.http import http_client, origin_of
from mcp_tools.config import ApiConfig
from mcp_tools.config.base import is_url
from mcp_tools.config.team import secure_url
from mcp_tools.errors import Code, StoreError, ToolError, not_configured, transient_error
from mcp_tools.logs import MAX_OWNERS
from mcp_tools.sources.oauth import Login, uses_login
from mcp_tools.sources.openapi.document import Document, read_document
from mcp_tools.sources.openapi.parsing import DocumentError, Parts
from mcp_tools.sources.openapi.request import Answer, build_request, exchange
from mcp_tools.sources.openapi.response import failure, to_result
from mcp_tools.sources.openapi.tools import MALFORMED, Api, explain, read_api
from mcp_tools.sources.source import Host, Listing
from mcp_tools.state import Store
from mcp_tools.tool import Risk

_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.LocalProtocolError)
_CONNECT_SECONDS = 15
_SET_BASE_URL = "Credentials go with that request only if base_url is set to the same host. "


class ApiSource:
    def __init__(self, name: str, settings: ApiConfig, host: Host) -> None:
        self._name = name
        self._settings = settings
        self._host = host
        self._client: httpx2.AsyncClient | None = None
        self._api: Api | None = None
        self._advice = host.accounts.advice
        # Calls that share a `Login` wait for its refresh in memory, and do not poll the store.
        self._login_for = lru_cache(MAX_OWNERS)(partial(host.accounts.login_for, name, settings))

    async def list(self) -> Listing:
        spec = self._settings.spec
        try:
            api = await anyio.to_thread.run_sync(self._read_api, abandon_on_cancel=True)
            await _require_same_server(self._name, self._settings, api.base_url, self._host.store)
        except OSError as error:
            raise not_configured(f"{spec} cannot be read: {error.strerror}.") from None
        except MALFORMED as error:
            raise not_configured(f"{spec} cannot be used: {explain(error)}.") from None
        self._api = api
        return api.listing

    async def call(self, call: Call) -> CallToolResult:
        assert self._api is not None
        operation = self._api.operations[call.tool.own_name]
        request = build_request(
            operation, call.arguments, self._api.base_url, self._settings, call.account
        )
        self._api.excluded.refuse(request, operation)
        answer = await self._send_authorized(call, request)
        call.attempt.headers = dict(answer.response.headers.items())
        call.attempt.headers.pop("set-cookie", None)
        return to_result(answer, operation)

    def credentials(self) -> Mapping[str, str]:
        return self._api.keys if self._api else {}

    async def _send_authorized(self, call: Call, request: httpx2.Request) -> Answer:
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

    def _read_api(self) -> Api:
        """Runs in a thread, since a large document takes seconds."""
        document, settings = self._open_document(), self._settings
        origin = settings.spec if isinstance(settings.spec, str) else ""
        base_url = settings.base_url or document.server(origin)
        if not is_url(base_url):
            raise DocumentError(f"it does not name its server. Set base_url in [apis.{self._name}]")
        _require_safe_server(settings, base_url)
        return read_api(document, base_url, settings)

    def _open_document(self) -> Document:
        if isinstance(spec := self._settings.spec, Path):
            return read_document(spec)
        url = httpx2.URL(spec)
        parts = Parts(url.path.rpartition("/")[2], partial(self._fetch_part, url))
        return Document(anyio.from_thread.run(self._fetch, url), parts)

    def _fetch_part(self, document: httpx2.URL, path: str) -> bytes:
        anyio.from_thread.check_cancelled()
        try:
            return anyio.from_thread.run(self._fetch, document.join(quote(path)))
        except ToolError as error:
            if error.retryable:
                raise  # The source is tried again, and does not lose these operations for good.
            raise DocumentError(error.message) from None

    async def _fetch(self, url: httpx2.URL) -> bytes:
        settings = self._settings
        headers = settings.headers_for(None)  # The document is the same for all callers.
        request = httpx2.Request("GET", url)
        # Without base_url, nothing says yet that the document's host is the service's.
        if settings.base_url and origin_of(url) == origin_of(settings.base_url):
            url = url.copy_merge_params(settings.query) if settings.query else url
            request = httpx2.Request("GET", url, headers=headers)
        with anyio.move_on_after(settings.timeout):
            answer = await self._send(request)
            if not answer.response.is_success:
                error = failure(answer, may_write=False)
                has_keys = headers or settings.query
                hint = _SET_BASE_URL if has_keys and not settings.base_url else ""
                if error.code == Code.AUTH_REQUIRED:
                    error.next = self._advice.how_to_fix_table(self._name, settings)
                raise error.but(message=f"Its document cannot be fetched. {hint}{error.message}")
            return answer.content
        raise self._unavailable(f"did not send its document within {settings.timeout:g} s.")

    async def _send(self, request: httpx2.Request) -> Answer:
        try:
            return await exchange(self._open_client(), request)
        except _NEVER_SENT as error:
            raise self._unavailable(f"cannot be reached: {_cause(error)}") from None
        except httpx2.RequestError as error:
            dropped = self._unavailable(f"broke off its answer: {_cause(error)}")
            raise dropped.but(executed="unknown") from None

    def _unavailable(self, cause: str) -> ToolError:
        return transient_error(f"The service {self._name} {cause}")

    def _open_client(self) -> httpx2.AsyncClient:
        if self._client is None:
            self._client = http_client(
                timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
                # A cookie from one caller's answer must not go out with another's request.
                cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
            )
            self._host.tasks.start_soon(_close_at_the_end, self._client)
        return self._client


def _require_safe_server(settings: ApiConfig, base_url: str) -> None:
    """Refuse a server that the credentials must not be sent to."""
    server = httpx2.URL(base_url)
    is_elsewhere = isinstance(settings.spec, str) and origin_of(settings.spec) != origin_of(server)
    if _has_credentials(settings) and is_elsewhere and not settings.base_url:
        raise DocumentError(f"it names {base_url}. To send credentials there, set it as base_url")
    if server.userinfo and (settings.credential_kind or uses_login(settings)):
        raise DocumentError("the password in its server's URL would replace each login or secret")
    if uses_login(settings):
        try:
            secure_url(origin_of(server))
        except ValueError as error:
            raise DocumentError(f"to be sent an OAuth token, its server {error}") from None


async def _require_same_server(name: str, settings: ApiConfig, base_url: str, store: Store) -> None:
    """Refuse a file that names another server than it did when the credentials were given."""
    is_named_by_file = isinstance(settings.spec, Path) and not settings.base_url
    if not (is_named_by_file and _has_credentials(settings)):
        return
    origin = origin_of(base_url)
    try:
        key = f"api-server:{settings.destination}/{name}"
        first = await store.update(key, lambda known: known or origin)
    except StoreError as error:
        raise transient_error(f"The service {name} needs the gateway's state. {error}") from None
    if first != origin:
        raise DocumentError(
            f"it now names {origin}, and credentials were given for {first}. Set base_url"
        )


def _has_credentials(settings: ApiConfig) -> bool:
    return bool(settings.headers or settings.query) or uses_login(settings)


def _cause(error: Exception) -> str:
    return str(error) or type(error).__name__


async def _close_at_the_end(client: httpx2.AsyncClient) -> None:
    try:
        await anyio.sleep_forever()
    finally:
        with anyio.CancelScope(shield=True):
            await client.aclose()


def _with_answer(error: ToolError, call: Call, answer: Answer) -> ToolError:
    said = failure(answer, may_write=False)
    return error.but(
        message=f"{error.message} {said.message}",
        executed="unknown" if call.sent else "no",
        details=said.details | error.details,
    )
