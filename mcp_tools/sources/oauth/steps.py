"""Where the gateway departs from the SDK: one client for all callers, and real issuers' ways."""

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from urllib.parse import parse_qs, quote, urljoin, urlsplit

import anyio
from mcp.client.oauth import (
    AuthorizationFailedError,
    AuthorizationServerMetadata,
    Challenge,
    Discovery,
    OAuthError,
    OAuthSteps,
    PendingAuthorization,
    PreRegistrationRequiredError,
    RegisteredClient,
    StepContext,
    Tokens,
)

from mcp_tools.common.oauth import may_need_scope, with_description
from mcp_tools.common.text import digest
from mcp_tools.config.sources import OAuthConfig
from mcp_tools.errors import StoreError
from mcp_tools.sources.oauth.store import PERSONAL
from mcp_tools.state import Vault
from mcp_tools.tool import Json

_MIN_SECRET_SECONDS = 24 * 3600
_MAX_UNFINISHED = 3
_UNFINISHED_SECONDS = 120
_ISSUER_MISMATCH = re.compile(r"for '([^'\\]+)' has a different issuer, '([^'\\]+)'$")
"""The SDK gives the two names only in its message."""


class UntrustedIssuerError(AuthorizationFailedError):
    """A refusal that the specifications demand. `settings` of the `oauth` table lift it."""

    def __init__(self, message: str, **settings: str) -> None:
        super().__init__(message)
        self.settings = settings


class Registrations:
    """The client that the gateway has registered with each issuer, for all callers and replicas.

    An issuer that has dropped a client shows the person an error, and tells us nothing. So a
    client is also replaced once several logins have begun with it, and none has finished.
    """

    def __init__(self, vault: Vault) -> None:
        self._vault = vault
        self._registering: dict[str, anyio.Lock] = {}

    async def client_for(
        self, ctx: StepContext, discovery: Discovery, scopes: Sequence[str]
    ) -> RegisteredClient:
        key = _key(ctx, discovery.authorization_server.issuer)
        async with self._registering.setdefault(key, anyio.Lock()):
            known = await self._vault.get(key)
            if known and _is_usable(known, scopes):
                record = known
                await self._vault.update(key, _with_login_begun)
            else:
                # An issuer may hold a client to the scopes that it registered with.
                wider = list(dict.fromkeys([*(known["scopes"] if known else ()), *scopes]))
                ctx = replace(ctx, reusable_client=None)
                client = await OAuthSteps().get_client(ctx, discovery, wider)
                record = {"client": client.model_dump_json(), "scopes": wider, "unfinished": []}
                await self._vault.update(key, lambda _: _with_login_begun(record))
        return _client_in(record)

    async def note(self, ctx: StepContext, client: RegisteredClient, *, works: bool) -> None:
        """Keep a client that the issuer has accepted, and drop one that it has refused."""

        def change(record: Json | None) -> Json | None:
            if not record or _client_in(record).client_id != client.client_id:
                return record
            return record | {"unfinished": []} if works else None

        with suppress(StoreError):
            await self._vault.update(_key(ctx, client.issuer), change)


def _key(ctx: StepContext, issuer: str) -> str:
    return f"{PERSONAL}client/{digest(issuer, ctx.server_url, ctx.settings.redirect_uri)}"


def _client_in(record: Json) -> RegisteredClient:
    return RegisteredClient.model_validate_json(record["client"])


def _with_login_begun(record: Json | None) -> Json | None:
    if record is None:
        return None
    return record | {"unfinished": [*record["unfinished"], time.time()][:_MAX_UNFINISHED]}


def _is_usable(record: Json, scopes: Sequence[str]) -> bool:
    now, begun = time.time(), record["unfinished"]
    expiry = _client_in(record).client_secret_expires_at
    seems_dropped = len(begun) == _MAX_UNFINISHED and now > begun[0] + _UNFINISHED_SECONDS
    expires_soon = expiry is not None and expiry < now + _MIN_SECRET_SECONDS
    return set(scopes) <= set(record["scopes"]) and not seems_dropped and not expires_soon


class Steps(OAuthSteps):
    """The steps of one login. `registrations` is given where it returns to the gateway's site."""

    def __init__(
        self, oauth: OAuthConfig, *, is_api: bool, registrations: Registrations | None
    ) -> None:
        self._oauth = oauth
        self._is_api = is_api
        self._registrations = None if oauth.client_id else registrations

    async def discover(self, ctx: StepContext, /) -> Discovery:
        oauth = self._oauth
        if oauth.token_url and oauth.known_issuer:
            issuer = AuthorizationServerMetadata(
                issuer=oauth.known_issuer,
                authorization_endpoint=oauth.authorization_url,
                token_endpoint=oauth.token_url,
                revocation_endpoint=oauth.revocation_url,
                code_challenge_methods_supported=("S256",),
            )
            return Discovery(authorization_server=issuer, resource=oauth.resource or ctx.server_url)
        if self._is_api and not (ctx.challenge and ctx.challenge.resource_metadata_url):
            # With no address to look at, the SDK would POST an MCP request to the API.
            address = urljoin(ctx.server_url, "/.well-known/oauth-protected-resource")
            where = {"resource_metadata": address}
            ctx = replace(ctx, challenge=Challenge(server_url=ctx.server_url, params=where))
        try:
            return await super().discover(ctx)
        except OAuthError as error:
            mismatch = _ISSUER_MISMATCH.search(str(error))
            if not mismatch:
                raise
            address, name = mismatch.groups()
            if name != oauth.metadata_issuer:
                raise UntrustedIssuerError(
                    str(error), issuer=oauth.issuer or address, metadata_issuer=name
                ) from None
        lenient = replace(ctx.settings, skip_issuer_metadata_validation=True)
        return await super().discover(replace(ctx, settings=lenient))

    async def get_client(
        self, ctx: StepContext, discovery: Discovery, scopes: Sequence[str], /
    ) -> RegisteredClient:
        """The configured client, a registered one, or else the gateway's metadata document.

        The SDK tries the document first, but an issuer cannot fetch it from a private network.
        """
        without_document = replace(ctx, client_metadata_url=None)
        server = discovery.authorization_server
        try:
            if self._registrations:
                return await self._registrations.client_for(without_document, discovery, scopes)
            return await super().get_client(without_document, discovery, scopes)
        except PreRegistrationRequiredError as error:
            if not server.client_id_metadata_document_supported:
                raise
            if not ctx.client_metadata_url:
                error.reason = "no_metadata_document"
                raise
        if not (server.authorization_response_iss_parameter_supported or self._oauth.issuer):
            message = f"{server.issuer!r:.200} does not name itself in its answers (RFC 9207)"
            raise UntrustedIssuerError(message, issuer=server.issuer)
        settings = replace(ctx.settings, client_registration="metadata_document")
        return await super().get_client(replace(ctx, settings=settings), discovery, scopes)

    async def finish_authorization(
        self,
        ctx: StepContext,
        pending: PendingAuthorization,
        callback_url: str,
        /,
        **params: str | None,
    ) -> Tokens:
        expected = pending.discovery.authorization_server.issuer
        named = parse_qs(urlsplit(callback_url).query).get("iss", [""])[0]
        if self._is_other_name_of_issuer(named):
            callback_url = re.sub(r"(?<=[?&]iss=)[^&]*", quote(expected, safe=""), callback_url)
        try:
            tokens = await super().finish_authorization(ctx, pending, callback_url, **params)
        except OAuthError as error:
            if error.reason == "iss_mismatch" and named:
                message = f"The answer is from the issuer {named!r:.200}, and not {expected!r:.200}"
                raise UntrustedIssuerError(message, issuer=named[:200]) from None
            await self._note_refusal(ctx, pending.client, error)
            raise
        if self._registrations:
            await self._registrations.note(ctx, pending.client, works=True)
        return tokens

    async def refresh(self, ctx: StepContext, tokens: Tokens, /, **params: str | None) -> Tokens:
        try:
            return await super().refresh(ctx, tokens, **params)
        except OAuthError as error:
            scope = " ".join(tokens.requested_scopes)
            if scope and "scope" not in params and may_need_scope(error.error_code):
                return await self.refresh(ctx, tokens, **params, scope=scope)
            await self._note_refusal(ctx, tokens.client, error)
            raise

    def _is_other_name_of_issuer(self, name: str) -> bool:
        """Whether the config vouches for a callback's `iss`, which the SDK does not expect.

        A table with endpoints may name no issuer. Then the code can go to one whose address the
        token endpoint lies under, as GitHub's does under `https://github.com/login/oauth`.
        """
        oauth = self._oauth
        if oauth.token_url and not oauth.issuer:
            is_on_its_host = name.startswith(str(oauth.known_issuer))
            return is_on_its_host and oauth.token_url.startswith(f"{name.removesuffix('/')}/")
        return name == oauth.metadata_issuer

    async def _note_refusal(
        self, ctx: StepContext, client: RegisteredClient | None, error: OAuthError
    ) -> None:
        """Add the issuer's words to the error, and drop a registered client that it has refused."""
        # The SDK stores only a failure's message, and later calls are told that.
        error.args = (with_description(str(error), error.description),)
        # A callback can carry any error code. Only one with a response is the issuer's word.
        is_refused = error.error_code == "invalid_client" and error.response is not None
        if self._registrations and client and is_refused:
            await self._registrations.note(ctx, client, works=False)
