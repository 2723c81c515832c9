"""An OAuth login to a server or an API: made once by a person, then refreshed by any gateway."""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from mcp.client.oauth import (
    AuthorizationRequiredError,
    Challenge,
    OAuthApp,
    RegisteredClient,
    ServerSettings,
    StoredTokens,
    StoreKey,
    authorize_in_browser,
)
from pydantic import ValidationError

from mcp_tools.common.http import http_client
from mcp_tools.common.text import digest
from mcp_tools.config import ApiConfig, Config, ServerConfig
from mcp_tools.errors import Code, StoreError, ToolError
from mcp_tools.sources.oauth.steps import Registrations, Steps
from mcp_tools.sources.oauth.store import PERSONAL, SHARED, TokenStore
from mcp_tools.state import Vault
from mcp_tools.tool import Json

CALLBACK_PATH = "/connect/callback"
WEB_CLIENT_PATH, NATIVE_CLIENT_PATH = "/oauth/web-client.json", "/oauth/native-client.json"
"""The client ID metadata documents: for logins on the gateway's pages, and by the command."""
_CLIENT_NAME = "mcp-tools"
_CHALLENGE_SECONDS = 24 * 3600

Service = ServerConfig | ApiConfig


def uses_shared_login(settings: Service) -> bool:
    """Whether all callers may share one login. A server asks for it; an API needs `oauth`."""
    is_meant = isinstance(settings, ServerConfig) or "oauth" in settings.model_fields_set
    return is_meant and settings.can_log_in and settings.credential_kind is None


def uses_login(settings: Service) -> bool:
    return settings.credential_kind == "oauth" or uses_shared_login(settings)


def client_document(site: str, path: str) -> Json:
    """The document at one of those paths. In a redirect URI, the SDK calls every issuer `cimd`."""
    is_web = path == WEB_CLIENT_PATH
    redirect_uri = f"{site}{CALLBACK_PATH}/cimd" if is_web else "http://127.0.0.1/cimd/callback"
    return {
        "client_id": site + path,
        "client_name": _CLIENT_NAME,
        "application_type": "web" if is_web else "native",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
    }


class Expiry(NamedTuple):
    """The end of a login that cannot be refreshed."""

    source: str
    at: datetime
    scopes: tuple[str, ...]
    """Those that it asked for."""

    @property
    def warning(self) -> str:
        step = "To make it last, allow refresh tokens for the gateway's client at the issuer."
        if "offline_access" not in self.scopes:
            step = (
                f"Most give one with scopes = {json.dumps([*self.scopes, 'offline_access'])} in "
                'the source\'s oauth table, and Google with params = { access_type = "offline" }.'
            )
        return (
            f"The login to {self.source} expires at {self.at:%Y-%m-%d %H:%M} UTC, "
            f"since its issuer gave no refresh token. {step}"
        )


class Login:
    """One login to one source. Its methods fail with the SDK's `OAuthError`, or `StoreError`.

    Args:
        caller: Whose it is. None for the gateway's own, which all callers share.
        site: Where the issuer sends the browser back to. Without one, it is this machine.
        public_site: Where an issuer can fetch the gateway's client documents, if anywhere.
    """

    def __init__(
        self,
        name: str,
        settings: Service,
        vault: Vault,
        caller: str | None = None,
        site: str = "",
        registrations: Registrations | None = None,
        public_site: str = "",
    ) -> None:
        self.name = name
        self.settings = settings
        self.caller = caller
        self._store = vault.store
        if not (url := _login_address(settings)):
            step = f"Whoever runs the gateway must set base_url, or issuer in [apis.{name}.oauth]."
            raise ToolError(Code.NOT_CONFIGURED, f"{name} has no issuer to log in at.", next=step)
        document = WEB_CLIENT_PATH if site else NATIVE_CLIENT_PATH
        # With no authorization handler, a request never opens a browser.
        app = OAuthApp(
            _CLIENT_NAME,
            client_metadata_url=public_site + document if public_site else None,
            store=TokenStore(vault, caller),
            server_settings={url: _sdk_settings(settings, site)},
            steps=Steps(
                settings.oauth,
                is_api=isinstance(settings, ApiConfig),
                registrations=registrations if site else None,
            ),
            http_client_factory=http_client,
        )
        self.auth = app.auth(url, user_id=caller or settings.identity, account=name)

    async def log_in(self, open_url: Callable[[str], Awaitable[object]] | None = None) -> list[str]:
        """Wait for a person to agree in a browser, and return the scopes that they granted.

        The browser is opened, unless `open_url` is given.
        """
        await authorize_in_browser(self.auth, await self._noted_challenge(), open_url=open_url)
        await self._store.update(self._challenge_key, lambda _: None)
        return list((await self.auth.status()).scopes)

    async def begin(self, session_id: str) -> str:
        """The issuer's page, for the browser that has this session."""
        challenge = await self._noted_challenge()
        return (await self.auth.start_authorization(challenge, session_id=session_id)).url

    async def finish(self, callback_url: str, session_id: str) -> bool:
        """Store the tokens. False if this callback has been here before, and changed nothing."""
        result = await self.auth.finish_authorization(callback_url, session_id=session_id)
        if not result.repeated:
            await self._store.update(self._challenge_key, lambda _: None)
        return not result.repeated

    async def expiry(self) -> Expiry | None:
        """When the login will end for lack of a refresh token. None if it will not."""
        tokens = await self.auth.get_tokens()
        if tokens is None or tokens.refresh_token or tokens.expires_at is None:
            return None
        with suppress(OverflowError, ValueError, OSError):  # Some issuers write "never" so.
            at = datetime.fromtimestamp(tokens.expires_at, UTC)
            return Expiry(self.name, at, tokens.requested_scopes)
        return None

    async def note(self, refusal: AuthorizationRequiredError) -> None:
        """Remember what the source asked for, such as another scope, for the next login."""
        if refusal.challenge:
            noted = refusal.challenge.model_dump_json()
            with suppress(StoreError):
                await self._store.update(self._challenge_key, lambda _: noted, _CHALLENGE_SECONDS)

    async def _noted_challenge(self) -> Challenge | None:
        noted = await self._store.get(self._challenge_key)
        return Challenge.model_validate_json(noted) if noted else None

    @property
    def _challenge_key(self) -> str:
        owner = digest(self.caller, self.auth.server_url) if self.caller else self.settings.identity
        return f"{SHARED}challenge/{owner}/{self.name}"


def _login_address(settings: Service) -> str | None:
    """What the tokens are stored under, and where an issuer that is not named is looked for."""
    if isinstance(settings, ServerConfig):
        return settings.url
    remote_spec = settings.spec if isinstance(settings.spec, str) else None
    return settings.base_url or remote_spec or settings.oauth.known_issuer


def _sdk_settings(settings: Service, site: str) -> ServerSettings:
    oauth, issuer = settings.oauth, settings.oauth.known_issuer
    client = None
    redirect_uri = f"{site}{CALLBACK_PATH}/{{issuer_hash}}" if site else None
    if oauth.client_id and issuer:
        client = RegisteredClient(
            issuer=issuer, client_id=oauth.client_id, client_secret=oauth.client_secret
        )
        redirect_uri = site + CALLBACK_PATH if site else oauth.redirect_uri
    # An ordinary provider may refuse `resource`, and may support PKCE without saying so.
    is_ordinary = bool(issuer) and isinstance(settings, ApiConfig)
    sends_resource = not is_ordinary if oauth.resource is None else bool(oauth.resource)
    left_out = {} if sends_resource else {"resource": None}
    return ServerSettings(
        scopes=oauth.scopes,
        issuer=issuer,
        resource=oauth.resource or None,
        client=client,
        redirect_uri=redirect_uri,
        allow_fixed_redirect_uri=bool(issuer),  # Safe, since only that issuer is ever asked.
        authorization_params={**oauth.params, **left_out},
        token_params=left_out,
        assume_pkce_support=is_ordinary or oauth.assume_pkce,
    )


class StoredLogin(NamedTuple):
    """A login as it is found in the vault. The config may no longer name its source."""

    source: str
    address: str
    owner: str
    """A caller's id, or for a shared login the identity of the source's table."""
    is_personal: bool


def prefix_of(caller: str) -> str:
    """What the keys of all of a caller's OAuth records start with."""
    return PERSONAL + StoreKey.user_prefix(caller)


async def stored_logins(vault: Vault, caller: str | None = None) -> list[StoredLogin]:
    """Those of one caller, or else all of them."""
    found = []
    for prefix in [prefix_of(caller)] if caller else [SHARED, PERSONAL]:
        records = await vault.scan(prefix)
        for record in (record for key, record in records.items() if "/tokens/" in key):
            with suppress(ValidationError):
                of = StoredTokens.model_validate_json(record).context
                found.append(
                    StoredLogin(of.account or "", of.server_url, of.user_id, prefix != SHARED)
                )
    return found


async def delete_login(vault: Vault, stored: StoredLogin, config: Config) -> bool:
    """Delete a login. True if its issuer revoked it, which may take the config's client secret."""
    name, address, owner, is_personal = stored
    caller = owner if is_personal else None
    settings = config.servers.get(name) or config.apis.get(name)
    if settings and _login_address(settings) == address and (caller or settings.identity == owner):
        return await Login(name, settings, vault, caller).auth.delete_tokens()
    app = OAuthApp(_CLIENT_NAME, store=TokenStore(vault, caller), http_client_factory=http_client)
    return await app.auth(address, user_id=owner, account=name).delete_tokens()
