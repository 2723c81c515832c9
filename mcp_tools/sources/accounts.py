"""Each caller's own credentials: connecting, finding and deleting them."""

import logging
import re
import secrets
from asyncio import gather
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from urllib.parse import parse_qs, quote

import anyio
import anyio.to_thread
from mcp.client.oauth import OAuthError

from mcp_tools.common.text import digest
from mcp_tools.config import Config, SourceConfig
from mcp_tools.config.home import Home
from mcp_tools.config.sources import CredentialKind, ServiceConfig
from mcp_tools.errors import Code, StoreError, ToolError, VaultError
from mcp_tools.logs import hide_in_logs_for
from mcp_tools.secrets import MIN_LENGTH
from mcp_tools.sources.advice import Advice, NotConnectedError
from mcp_tools.sources.homes import Homes
from mcp_tools.sources.oauth import Login, Service, uses_shared_login
from mcp_tools.sources.oauth.login import (
    CALLBACK_PATH,
    Expiry,
    StoredLogin,
    delete_login,
    prefix_of,
    stored_logins,
)
from mcp_tools.sources.oauth.steps import Registrations
from mcp_tools.sources.oauth.store import PERSONAL
from mcp_tools.state import Vault
from mcp_tools.tool import Account, Json

logger = logging.getLogger(__name__)

_MAX_SECRET_LENGTH = 8192
"""Web servers refuse a longer header."""

_KEY = "account:"
"""One record for each caller, by source name, so that a call needs one read."""
_IMPLICIT_KEY = "implicit-account:"
"""For each caller, the id of their account at the sources that ask for no credential."""
_BEGUN_SECONDS = 3600

reached_at = ContextVar("reached_at", default="")
"""The gateway's address as this request names it, for a config without `http.url`.

It is each request's own, or one member could choose where the others are sent to connect.
"""


async def _never(caller_id: str) -> bool:
    return False


class Accounts:
    """All callers' accounts. Connecting and disconnecting fail with a `ToolError` for the caller.

    Args:
        is_revoked: Whether a caller has lost their access for good.
        home: The gateway's folders, where an account's files are deleted with it.
    """

    def __init__(
        self,
        vault: Vault,
        current_config: Callable[[], Config],
        is_shared: bool,
        is_revoked: Callable[[str], Awaitable[bool]] = _never,
        home: Home | None = None,
    ) -> None:
        self.advice = Advice(current_config, is_shared, self.address)
        self._vault = vault
        self._current_config = current_config
        self._is_revoked = is_revoked
        self._homes = Homes(home or Home.default())
        self._registrations = Registrations(vault)

    @property
    def site(self) -> str:
        url = self._current_config().http.url or reached_at.get()
        return url.rstrip("/").removesuffix("/mcp")

    @property
    def public_site(self) -> str:
        """The configured address, if it is fit to be part of an OAuth client's id."""
        is_fit = re.fullmatch(r"https://(?!.*/\.)[\w.:/~-]+", self._current_config().http.url or "")
        return self.site if is_fit else ""

    def address(self, name: str) -> str:
        """The page on which a caller connects to this source."""
        return f"{self.site}/connect/{quote(name, safe='')}"

    def not_connected(self, name: str) -> NotConnectedError:
        return self.advice.not_connected(name)

    async def of(self, caller_id: str) -> dict[str, Account]:
        """The personal sources that this caller can use, by name. Raises `StoreError`."""
        personal = self._current_config().personal
        needs_credentials = any(settings.credential_kind for settings in personal.values())
        entries = (await self._vault.get(_KEY + caller_id) if needs_credentials else None) or {}
        accounts = {}
        for name, settings in personal.items():
            if settings.credential_kind is None:
                accounts[name] = Account(caller_id)
            elif _is_for(entries.get(name, {}), settings):
                entry = entries[name]
                accounts[name] = Account(caller_id, entry["id"], entry["since"], entry["secret"])
                if len(entry["secret"]) >= MIN_LENGTH:
                    hide_in_logs_for((name, caller_id), [entry["secret"]])
        return accounts

    async def lasting_id(self, account: Account) -> str:
        """An id that ends when the account does, even if it has no credential and so no `id`."""
        if account.id:
            return account.id
        key, new = _IMPLICIT_KEY + account.caller, secrets.token_hex(8)
        return str(await self._vault.store.update(key, lambda known: known or new))

    async def store_id(self) -> str:
        """An id that tells this store from any other, and from itself once it has been emptied."""
        new = secrets.token_hex(8)
        return str(await self._vault.store.update("store-id", lambda known: known or new))

    async def exists(self, caller_id: str, name: str, lasting_id: str) -> bool:
        """Whether an account is still stored, whatever the config says. Raises `StoreError`."""
        if lasting_id == await self._vault.store.get(_IMPLICIT_KEY + caller_id):
            return True
        entries = await self._vault.get(_KEY + caller_id) or {}
        return bool(lasting_id == entries.get(name, {}).get("id"))

    def login_for(self, name: str, settings: Service, account: Account | None) -> Login | None:
        """The OAuth login that a request goes out with: the account's own, or the shared one."""
        if account is None and settings.is_personal:
            raise self.not_connected(name)
        if account and settings.credential_kind == "oauth":
            return self._login(name, settings, account.caller)
        return Login(name, settings, self._vault) if uses_shared_login(settings) else None

    async def has_expired(self, caller_id: str, name: str) -> bool:
        """Whether the caller's OAuth login can no longer be refreshed. Asks no issuer."""
        settings = self._current_config().personal.get(name)
        if not isinstance(settings, Service) or settings.credential_kind != "oauth":
            return False
        login = self._login(name, settings, caller_id)
        with self._explained(login):
            return (await login.auth.status()).state != "authorized"

    async def expiry(self, caller_id: str, name: str) -> Expiry | None:
        """When the caller's OAuth login will end for lack of a refresh token, if it will."""
        login = self._own_login(caller_id, name)
        with self._explained(login):
            return await login.expiry()

    async def store_secret(self, caller_id: str, name: str, secret: str) -> None:
        settings = self._settings(name, "secret")
        with self._explained():
            await self._connect(caller_id, name, settings, _usable_secret(secret, settings))

    async def begin_login(self, caller_id: str, name: str, *, session_id: str) -> str:
        """The issuer's URL. Only this caller, in this browser session, can finish the login."""
        login = self._own_login(caller_id, name)
        begun = {"name": name, "destination": login.settings.destination}
        with self._explained(login):
            await self._vault.key_in_use()  # Without one, do not trouble the issuer.
            url = await login.begin(session_id)
            await self._vault.update(_begun_key(caller_id, url), lambda _: begun, _BEGUN_SECONDS)
        return url

    async def finish_login(self, caller_id: str, callback_url: str, *, session_id: str) -> str:
        """The name of the source that is now connected. Any replica can finish a login."""
        with self._explained():
            begun = await self._vault.get(_begun_key(caller_id, callback_url))
        settings = self._current_config().personal.get(begun["name"]) if begun else None
        if settings is None or settings.destination != begun["destination"]:
            message = "This login has expired, or somebody else began it."
            raise ToolError(Code.AUTH_REQUIRED, message, next="Connect again.")
        login = self._own_login(caller_id, begun["name"])
        # A proxy in front of the gateway may have taken the start off the path.
        public_url = self.site + "".join(callback_url.partition(CALLBACK_PATH)[1:])
        # Tokens that were stored without their entry could outlive a revoke.
        with self._explained(login), anyio.CancelScope(shield=True):
            if await login.finish(public_url, session_id):
                await self._connect(caller_id, login.name, settings)
                if expiry := await login.expiry():
                    logger.warning("%s", expiry.warning)
        return login.name

    def login_here(self, name: str, settings: Service, caller_id: str | None = None) -> Login:
        """A login whose browser comes back to this machine: a caller's, or the shared one."""
        return Login(name, settings, self._vault, caller_id, public_site=self.public_site)

    async def log_in_here(
        self, caller_id: str, name: str, open_url: Callable[[str], Awaitable[object]] | None = None
    ) -> list[str]:
        """Connect a caller by OAuth, in a browser on this machine. Returns the granted scopes."""
        login = self.login_here(name, self._own_login(caller_id, name).settings, caller_id)
        with self._explained(login):
            scopes = await login.log_in(open_url)
            await self._connect(caller_id, name, login.settings)
        return scopes

    async def disconnect(self, caller_id: str, name: str) -> bool:
        """Delete a caller's credential for one source. True if an issuer also revoked it."""
        with self._explained():
            await self._vault.update(_KEY + caller_id, lambda old: _without(old, name))
            await anyio.to_thread.run_sync(self._homes.delete_accounts, caller_id, name)
            stored = await stored_logins(self._vault, caller_id)
            return await self._delete_logins([each for each in stored if each.source == name])

    async def forget(self, caller_id: str) -> None:
        """Delete all of a caller's credentials, also those of sources that have left the config."""
        store = self._vault.store  # Deleting needs no key, though revoking does.
        await store.update(_KEY + caller_id, lambda _: None)
        await store.update(_IMPLICIT_KEY + caller_id, lambda _: None)
        await anyio.to_thread.run_sync(self._homes.delete_caller, caller_id)
        with suppress(VaultError, OAuthError):
            await self._delete_logins(await stored_logins(self._vault, caller_id))
        for key in await store.scan(prefix_of(caller_id)):
            await store.update(key, lambda _: None)

    async def forget_source(self, name: str) -> tuple[int, int]:
        """Delete the credentials that the source's present table would use, shared or personal.

        Returns how many were deleted, and how many others of that name are left. Those may belong
        to another config, since all of a user's configs share one store.
        """
        config = self._current_config()
        settings = config.servers.get(name) or config.apis.get(name) or config.packs.get(name)
        with self._explained():
            entries = {
                key.removeprefix(_KEY): record[name]["destination"]
                for key, record in (await self._vault.scan(_KEY)).items()
                if not key.startswith(PERSONAL) and name in record
            }
            logins = [each for each in await stored_logins(self._vault) if each.source == name]
            owners = {who for who, to in entries.items() if settings and to == settings.destination}
            for caller_id in owners:
                await self._vault.update(_KEY + caller_id, lambda old: _without(old, name))
            owners |= {e.owner for e in logins if settings and e.owner == settings.identity}
            await self._delete_logins([each for each in logins if each.owner in owners])
        if settings:
            await anyio.to_thread.run_sync(self._homes.delete_source, name, settings.destination)
        return len(owners), len({*entries, *(each.owner for each in logins)} - owners)

    async def _delete_logins(self, logins: list[StoredLogin]) -> bool:
        config = self._current_config()
        return any(await gather(*(delete_login(self._vault, each, config) for each in logins)))

    async def _connect(
        self, caller_id: str, name: str, settings: SourceConfig, secret: str = ""
    ) -> None:
        entry = {
            "id": secrets.token_hex(8),
            "since": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "destination": settings.destination,
            "secret": secret,
        }
        await self._vault.update(_KEY + caller_id, lambda old: (old or {}) | {name: entry})
        await anyio.to_thread.run_sync(self._homes.delete_accounts, caller_id, name, entry["id"])
        # A revoke ends the token and then deletes. So either it finds this entry, or we see it.
        if await self._is_revoked(caller_id):
            await self.forget(caller_id)
            message = "Your access to the gateway has been revoked, so nothing was stored."
            raise ToolError(Code.PERMISSION_DENIED, message, next="Ask the gateway's operator.")

    def _own_login(self, caller_id: str, name: str) -> Login:
        settings = self._settings(name, "oauth")
        assert isinstance(settings, Service)
        return self._login(name, settings, caller_id)

    def _login(self, name: str, settings: Service, caller_id: str) -> Login:
        return Login(
            name, settings, self._vault, caller_id, self.site, self._registrations, self.public_site
        )

    def _settings(self, name: str, kind: CredentialKind) -> SourceConfig:
        settings = self._current_config().personal.get(name)
        if settings is None or settings.credential_kind is None:
            message = f"There is no source named {name} that takes a credential of your own."
            raise ToolError(Code.NOT_FOUND, message, next="Check the name.")
        if settings.credential_kind != kind:
            way = "a secret, not a login" if kind == "oauth" else "a login, not a secret"
            raise ToolError(Code.INVALID_ARGUMENTS, f"{name} takes {way}.", next="Connect again.")
        return settings

    @contextmanager
    def _explained(self, login: Login | None = None) -> Iterator[None]:
        try:
            yield
        except VaultError as error:
            raise self.advice.locked(error) from None
        except OAuthError as error:
            if login is None:  # Deleting a login fails only if the store does.
                raise StoreError(str(error.__cause__ or error)) from None
            failure = self.advice.explain(login, error)
            raise self._current_config().secrets.mask_error(failure) from None


def _is_for(entry: Json, settings: SourceConfig) -> bool:
    """Whether a credential was given for this place, and is of the kind that it now takes."""
    kind = "secret" if entry.get("secret") else "oauth"
    return entry.get("destination") == settings.destination and kind == settings.credential_kind


def _without(entries: Json | None, name: str) -> Json | None:
    return {source: entry for source, entry in (entries or {}).items() if source != name} or None


def _begun_key(caller_id: str, url: str) -> str:
    """The key of a login under way, by the `state` that the issuer's URL and callback share."""
    state = parse_qs(url.partition("?")[2]).get("state", [""])[0]
    return f"{prefix_of(caller_id)}begun/{digest(state)}"


def _usable_secret(pasted: str, settings: SourceConfig) -> str:
    """The secret without the space around it. An error never quotes it."""
    secret = pasted.removeprefix("\ufeff").strip()
    is_for_header = isinstance(settings, ServiceConfig) and not settings.is_process
    if not secret:
        raise _refusal("is empty")
    if len(secret) > _MAX_SECRET_LENGTH:
        raise _refusal(f"is longer than {_MAX_SECRET_LENGTH:,} characters")
    if is_for_header and not (secret.isascii() and secret.isprintable()):
        raise _refusal("goes in an HTTP header, so it must be one line of plain ASCII")
    if not "".join(secret.split()).isprintable():  # A private key has several lines.
        raise _refusal("holds an invisible or control character")
    return secret


def _refusal(cause: str) -> ToolError:
    return ToolError(
        Code.INVALID_ARGUMENTS,
        f"The secret {cause}.",
        next="Copy it again, with nothing around it.",
    )
