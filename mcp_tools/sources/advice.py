"""Errors about credentials, worded for whoever can fix them: a caller, or the operator."""

import json
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mcp.client.oauth import (
    AuthorizationFailedError,
    AuthorizationRequiredError,
    OAuthError,
    OAuthUnavailableError,
    PreRegistrationRequiredError,
)

from mcp_tools.common.oauth import refuses_resource, with_description
from mcp_tools.config import ApiConfig, Config
from mcp_tools.errors import Code, ToolError, VaultError, transient_error
from mcp_tools.sources.oauth import Login, Service
from mcp_tools.sources.oauth.steps import UntrustedIssuerError

logger = logging.getLogger(__name__)


class NotConnectedError(ToolError):
    """The caller has no credential of their own for `source`, or it no longer works."""

    source: str

    def but(self, **changes: Any) -> "NotConnectedError":
        changed = NotConnectedError(**self.to_dict() | changes)
        changed.source, changed.attached = self.source, self.attached
        return changed


@dataclass(frozen=True)
class Advice:
    """Makes those errors. On a shared server they name nothing of the config or the machine."""

    current_config: Callable[[], Config]
    is_shared: bool
    address: Callable[[str], str]
    """For a source's name, the page on which a caller connects to it."""

    def not_connected(self, name: str, cause: str = "") -> NotConnectedError:
        error = NotConnectedError(
            Code.AUTH_REQUIRED,
            cause or f"{name} needs the user's own account, and they have not connected it.",
            next=f"Ask the user to {self._how_to_connect(name)}",
            executed="no",
            details={"url": self.address(name)} if self.is_shared else None,
        )
        error.source = name
        return error

    def refused(self, name: str, settings: Service, said: str = "") -> ToolError:
        """A source has turned down the credential that it was sent."""
        whose = "the user's" if settings.credential_kind else "our"
        message = f"The {_called(name, settings)} refused {whose} credentials"
        if isinstance(settings, ApiConfig) and not (
            settings.headers or settings.query or settings.is_personal
        ):
            message = f"The {_called(name, settings)} wants credentials, and none are configured"
        message += f": {said}" if said else "."
        if settings.credential_kind:
            return self.not_connected(name, message)
        return ToolError(Code.AUTH_REQUIRED, message, next=self.how_to_fix(name, settings))

    def how_to_fix(self, name: str, settings: Service) -> str:
        """What to do about a credential that may be wrong."""
        if settings.credential_kind:
            return f"Ask the user to {self._how_to_connect(name)}"
        return self.how_to_fix_table(name, settings)

    def how_to_fix_table(self, name: str, settings: Service) -> str:
        if self.is_shared:
            return f"Tell the user to ask the gateway's operator to check its access to {name}."
        keys = "headers or query" if isinstance(settings, ApiConfig) else "headers"
        return f"Ask the user to check the {keys} of [{_table(name, settings)}] in the config."

    def explain(self, login: Login, error: OAuthError) -> ToolError:
        """The error for a failed login. The request was refused or never sent, so nothing ran."""
        name, table = login.name, _table(login.name, login.settings)
        source = _called(name, login.settings)
        command = self.current_config().command("login", name)
        cause = _in_our_words(error, login.settings)
        message = f"The login to the {source} failed: {cause}."
        step = f"Check [{table}] in the config, then run: {command}"
        for_members = f"Tell the user to ask the gateway's operator to check the login to {name}."
        match error:
            case OAuthError(__cause__=VaultError() as locked):
                return self.locked(locked)
            case OAuthUnavailableError():
                return transient_error(f"The {source} cannot be logged in to just now: {cause}.")
            case _ if fix := _setting_for(error):
                step = f"{fix} in [{table}.oauth]. Then log in again."
                self._tell_operator(message, step)
            case AuthorizationRequiredError() if login.caller:
                return self.not_connected(name, f"The {source} needs a new login: {cause}.")
            case AuthorizationRequiredError():
                message = f"The {source} needs a login: {cause}."
                step = f"Ask the user to run: {command}"
                for_members = f"Tell the user to ask the gateway's operator to log in to {name}."
                if login.settings.headers:
                    step = f"The headers of [{table}] may be wrong. If not: {step}"
            case AuthorizationFailedError():
                for_members = "Connect again. If it fails again, ask the gateway's operator."
            case PreRegistrationRequiredError():
                message = f"The {source} does not let clients register themselves."
                step = _how_to_register(login, error)
                self._tell_operator(message, step)
                for_members = f"Ask the gateway's operator to register one at {error.issuer}."
            case OAuthError(reason="insecure_server_url"):
                message = f"A login to the {source} needs https, for it and for the gateway."
        return ToolError(Code.AUTH_REQUIRED, message, next=for_members if self.is_shared else step)

    def _tell_operator(self, message: str, step: str) -> None:
        """Log a step that members are not shown. The operator cannot repeat their login."""
        if self.is_shared:
            logger.warning("%s %s", message, step)

    def locked(self, error: VaultError) -> ToolError:
        """The error for a missing key. Only the operator is shown its files and config keys."""
        if not self.is_shared:
            return ToolError(
                Code.NOT_CONFIGURED,
                str(error),
                next="Nothing has been lost. Fix the key, then try again.",
            )
        return ToolError(
            Code.NOT_CONFIGURED,
            "The gateway lacks the key that its stored credentials are encrypted with.",
            next="Ask the gateway's operator. Nothing has been lost.",
        )

    def _how_to_connect(self, name: str) -> str:
        if self.is_shared:
            return f"open {self.address(name)} and connect their account, then call again."
        return f"run, in their own terminal: {login_command(self.current_config(), name)}"


def login_command(config: Config, name: str) -> str:
    settings = config.personal.get(name)
    options = ["--secret-stdin"] if settings and settings.credential_kind == "secret" else []
    return config.command("login", name, *options)


def _how_to_register(login: Login, error: PreRegistrationRequiredError) -> str:
    step = (
        f"Register one at {error.issuer} with the redirect URI "
        f"{login.settings.oauth.redirect_uri}, and put its client_id and that issuer "
        f"in [{_table(login.name, login.settings)}.oauth]."
    )
    if error.reason == "no_metadata_document":
        step += " Or run serve --http at a public https address, and set that as url in [http]."
    return step


def _setting_for(error: OAuthError) -> str | None:
    """The setting of the `oauth` table that gets past a refusal, if there is one."""
    match error:
        case UntrustedIssuerError():
            lines = (f"{key} = {json.dumps(value)}" for key, value in error.settings.items())
            return f"If you trust that issuer, set {' and '.join(lines)}"
        case OAuthError(reason="pkce_not_advertised") if "assume_pkce" in str(error):
            return "If it supports that, as Entra ID and Cognito do, set assume_pkce = true"
        case OAuthError(reason="resource_mismatch"):
            return "Check the address. If it is right, set resource to the one in its metadata"
    if refuses_resource(error.error_code, str(error)):
        return "If the issuer takes no resource parameter, set resource = false"
    return None


def _in_our_words(error: OAuthError, settings: Service) -> str:
    """The SDK's message, without its advice on its own settings, and with an API called so."""
    text = ". ".join(part for part in str(error).split(". ") if "ServerSettings" not in part)
    if isinstance(settings, ApiConfig):
        text = text.replace("MCP server", "service")
    return with_description(text, error.description)


def _called(name: str, settings: Service) -> str:
    return f"{'service' if isinstance(settings, ApiConfig) else 'server'} {name}"


def _table(name: str, settings: Service) -> str:
    return f"{'apis' if isinstance(settings, ApiConfig) else 'servers'}.{name}"
