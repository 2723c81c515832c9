"""A server's OAuth login: made once by a person, then used and refreshed by every gateway."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio
import httpx2
from mcp.client.oauth import (
    AuthorizationRequiredError,
    Challenge,
    OAuthApp,
    OAuthError,
    OAuthUnavailableError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    Tokens,
    authorize_in_browser,
)

from mcp_tools.common.http import http_client
from mcp_tools.config import Config, ServerConfig
from mcp_tools.config.sources import OAuthConfig
from mcp_tools.errors import Code, StoreError, ToolError
from mcp_tools.sources.source import Host
from mcp_tools.sources.upstream.failures import unavailable
from mcp_tools.sources.upstream.oauth_store import TokenStore
from mcp_tools.state import Store

_POLL_SECONDS = 1.0
_CHALLENGE_SECONDS = 24 * 3600

_watched: set[Host] = set()
"""The sources that await a login. A watch outlives the refused connection."""


def can_log_in(settings: ServerConfig) -> bool:
    """Credentials in the config are used as they are."""
    has_header = any(name.lower() == "authorization" for name in settings.headers)
    return settings.url is not None and not has_header and not httpx2.URL(settings.url).userinfo


class Login:
    def __init__(
        self,
        name: str,
        settings: ServerConfig,
        config: Config,
        store: Store,
        *,
        is_shared: bool = False,
    ) -> None:
        assert settings.url is not None
        self._name = name
        self._settings = settings
        # Remote callers are not told where the config is.
        self._command = f"mcp-tools login {name}" if is_shared else config.command("login", name)
        self._store = store
        self._challenge_key = f"oauth:challenge/{settings.identity}/{name}"
        # With no authorization handler, a request never opens a browser.
        by_url = {settings.url: _settings(settings.oauth)}
        app = OAuthApp(
            "mcp-tools",
            store=TokenStore(name, store),
            server_settings=by_url,
            http_client_factory=http_client,
        )
        self.auth = app.auth(settings.url, user_id=settings.identity, account=name)

    async def log_in(self, open_url: Callable[[str], Awaitable[object]] | None = None) -> None:
        """Wait for a person to agree in a browser, which is opened unless `open_url` is given."""
        noted = await self._store.get(self._challenge_key)
        challenge = Challenge.model_validate_json(noted) if noted else None
        await authorize_in_browser(self.auth, challenge, open_url=open_url)
        await self._store.update(self._challenge_key, lambda _: None)

    async def expect(self, refusal: AuthorizationRequiredError, host: Host) -> None:
        """Note what the server asked for, and list it again once somebody has logged in."""
        with suppress(StoreError, OAuthError):
            refused = await self.auth.get_tokens()
            if refusal.challenge:
                noted = refusal.challenge.model_dump_json()
                await self._store.update(self._challenge_key, lambda _: noted, _CHALLENGE_SECONDS)
            if host not in _watched:
                host.start_soon(self._watch, refused, host)
                _watched.add(host)

    async def _watch(self, refused: Tokens | None, host: Host) -> None:
        try:
            tokens = refused
            while tokens in (refused, None):
                await anyio.sleep(_POLL_SECONDS)
                with suppress(OAuthError):
                    tokens = await self.auth.get_tokens()
        finally:
            _watched.discard(host)
        host.changed()

    def explain(self, error: OAuthError) -> ToolError:
        """The request was either refused or never sent, so nothing ran."""
        name = self._name
        match error:
            case OAuthUnavailableError():
                return unavailable(name, f"cannot be logged in to just now: {error}.")
            case PreRegistrationRequiredError():
                message = f"The server {name} does not let clients register themselves."
                step = (
                    f"Register one at {error.issuer} with the redirect URI "
                    f"{self._settings.oauth.redirect_uri}, and put its client_id and that issuer "
                    f"in [servers.{name}.oauth]."
                )
            case AuthorizationRequiredError():
                message = f"The server {name} needs a login: {error}."
                step = f"Ask the user to run: {self._command}"
                if self._settings.headers:
                    step = f"The headers of [servers.{name}] may be wrong. If not: {step}"
            case _:
                message = f"The login to the server {name} failed: {error}."
                step = f"Check [servers.{name}] in the config, then run: {self._command}"
        return ToolError(Code.AUTH_REQUIRED, message, next=step)


def _settings(oauth: OAuthConfig) -> ServerSettings:
    if not (oauth.client_id and oauth.issuer):
        return ServerSettings(scopes=oauth.scopes, issuer=oauth.issuer)
    return ServerSettings(
        scopes=oauth.scopes,
        issuer=oauth.issuer,
        client=RegisteredClient(
            issuer=oauth.issuer, client_id=oauth.client_id, client_secret=oauth.client_secret
        ),
        redirect_uri=oauth.redirect_uri,
        allow_fixed_redirect_uri=True,  # Safe, since only this issuer is ever asked.
    )
