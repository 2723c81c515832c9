"""The tables of sources (packs, servers, APIs, skills, scripts), their logins and `[tools]`."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote, urljoin, urlsplit

from pydantic import ConfigDict, Field, PositiveFloat, PositiveInt, field_validator, model_validator

from mcp_tools.common.text import digest
from mcp_tools.config.base import HttpUrl, LocalPath, Table
from mcp_tools.config.limits import RateText
from mcp_tools.config.team import SecureUrl
from mcp_tools.config.variables import CALLER_SECRET, caller_variables, expand_for_caller
from mcp_tools.secrets import Secrets, find_secrets
from mcp_tools.tool import Account, Risk

SOURCE_SECTIONS = ("packs", "servers", "apis")
"""The tables that hold one table for each source."""
_NOT_IDENTITY = {
    *("enabled", "description", "prefix", "transport", "mode", "lazy", "review_changes"),
    *("timeout", "startup_timeout", "concurrency", "rate", "include", "exclude", "apps"),
    *("max_connections", "idle_timeout", "shared"),
}
_DESTINATION = {"url", "command", "args", "cwd", "base_url", "spec", "path"}
_NAMES_A_PLACE = re.compile(
    r"(host|hostname|url|uri|endpoint|server|domain|addr|address|proxy|site|instance|tenant|account"
    r"|region|port)$",
    re.IGNORECASE,
)
_OUTSIDE_THE_SOURCE = {"description", "prefix", "timeout", "concurrency", "rate"}
_OAUTH_PARAMETERS = {
    *("response_type", "client_id", "redirect_uri", "scope", "state", "resource"),
    *("code_challenge", "code_challenge_method"),
}

CredentialKind = Literal["oauth", "secret"]
Scope = Annotated[str, Field(pattern=r"^[!#-\[\]-~]+$")]
_LoopbackUrl = Annotated[
    str, Field(pattern=r"^http://(127\.0\.0\.1|localhost):\d{1,5}(/[^{}#]*)?$")
]


class OAuthConfig(Table):
    scopes: list[Scope] | None = None
    issuer: HttpUrl | None = None
    client_id: str | None = None
    client_secret: str | None = Field(None, repr=False)
    redirect_uri: _LoopbackUrl = "http://127.0.0.1:8976/callback"
    authorization_url: SecureUrl | None = None
    """With `token_url`, for a provider that publishes no metadata."""
    token_url: SecureUrl | None = None
    revocation_url: SecureUrl | None = None
    resource: str | Literal[False] | None = None
    """False for an issuer that refuses the parameter."""
    assume_pkce: bool = False
    metadata_issuer: str | None = None
    """What the issuer calls itself in its metadata, where that is not its address."""
    params: dict[str, str] = {}
    """What else a provider wants on its login page's address, such as `audience`."""

    @property
    def known_issuer(self) -> str | None:
        """The issuer, or for a provider with no metadata, the origin of its token endpoint."""
        if self.issuer or not self.token_url:
            return self.issuer
        return urljoin(self.token_url, "/").removesuffix("/")

    @field_validator("resource", mode="before")
    @classmethod
    def _is_uri_or_false(cls, value: object) -> object:
        if value in (None, False) or re.fullmatch(r"[A-Za-z][\w+.-]*:[^\s#@]+", str(value)):
            return value
        raise ValueError("must be false, or a URI with no fragment or credentials")

    @model_validator(mode="after")
    def _endpoints_are_whole(self) -> Self:
        needed = (self.authorization_url, self.token_url, self.client_id)
        if (self.authorization_url or self.token_url or self.revocation_url) and not all(needed):
            raise ValueError("authorization_url, token_url and client_id go together")
        if self.metadata_issuer and not self.issuer:
            # Otherwise the server could name any issuer, and that could pass for this one.
            raise ValueError("metadata_issuer needs issuer, the address that goes by that name")
        if taken := sorted(self.params.keys() & _OAUTH_PARAMETERS):
            raise ValueError(f"params cannot set {taken[0]}, which the login sets itself")
        return self

    @model_validator(mode="after")
    def _client_is_whole(self) -> Self:
        if self.client_id and not self.known_issuer:
            # Otherwise the server could name any issuer, and have the secret sent there.
            raise ValueError("client_id needs the issuer that it is registered with")
        if not self.client_id and self.model_fields_set & {"client_secret", "redirect_uri"}:
            raise ValueError("client_secret and redirect_uri need a client_id")
        return self


class SourceConfig(Table):
    """What every source has."""

    enabled: bool = True
    description: str | None = None
    prefix: bool = True
    timeout: PositiveFloat = 120
    concurrency: PositiveInt | None = None
    rate: RateText | None = None

    @cached_property
    def identity(self) -> str:
        """A digest of what the source is. Keys and approvals are bound to it, besides the name."""
        return digest(self.model_dump(mode="json", exclude=_NOT_IDENTITY, exclude_defaults=True))

    @property
    def is_personal(self) -> bool:
        """Whether each caller reaches it as themselves."""
        return False

    @property
    def credential_kind(self) -> CredentialKind | None:
        """What each caller must give before they can use it, if anything."""
        return None

    @cached_property
    def destination(self) -> str:
        """A digest of where a caller's credential goes. One given for another place is not used."""
        written = _DESTINATION & self.model_fields_set
        place = self.model_dump(mode="json", include=written, exclude_defaults=True)
        # A server is often told by a variable or a header which service to pass the secret on to.
        onward = {
            name: value
            for name, value in self._told.items()
            if _NAMES_A_PLACE.search(name) or "://" in str(value)
        }
        # Secrets are masked, so that a new password disconnects nobody.
        return digest(place, Secrets(find_secrets(onward)).mask(onward))

    @property
    def _told(self) -> Mapping[str, object]:
        """The named values that the source is given beside a caller's credential."""
        return {}

    def runs_as(self, other: "SourceConfig") -> bool:
        """Whether a source that was started with `other` can go on under these settings."""
        own, others = (table.model_dump(exclude=_OUTSIDE_THE_SOURCE) for table in (self, other))
        return type(self) is type(other) and own == others


class PackConfig(SourceConfig):
    """A Python pack. Other keys are the pack's own settings, checked when it loads."""

    model_config = ConfigDict(extra="allow")

    path: LocalPath | None = None
    per_caller: bool = False

    @property
    def settings(self) -> dict[str, Any]:
        return self.model_extra or {}

    @property
    def is_personal(self) -> bool:
        return self.per_caller

    @property
    def credential_kind(self) -> CredentialKind | None:
        return "secret" if self.per_caller else None

    @property
    def _told(self) -> Mapping[str, object]:
        told = self.model_dump(mode="json", include=set(self.settings))
        if re.search(r"git\+\w+://|\.whl\b", str(told.get("package"))):
            del told["package"]  # The address of its code changes with each version.
        return told


class ServiceConfig(SourceConfig):
    """What servers and APIs share: how the gateway, or each caller, proves who they are."""

    headers: dict[str, str] = {}
    oauth: OAuthConfig = OAuthConfig()
    per_caller: bool | None = None

    @property
    def is_personal(self) -> bool:
        return bool(self.per_caller or self._caller_variables)

    @property
    def credential_kind(self) -> CredentialKind | None:
        if CALLER_SECRET in self._caller_variables:
            return "secret"
        return "oauth" if self.per_caller and self.can_log_in else None

    @property
    def is_process(self) -> bool:
        """Whether the gateway starts it. A process for each caller keeps them apart by itself."""
        return False

    @property
    def can_log_in(self) -> bool:
        """Whether OAuth applies. It does not where the table has a credential of its own."""
        has_header = any(name.lower() == "authorization" for name in self.headers)
        return not has_header and CALLER_SECRET not in self._caller_variables

    def headers_for(self, account: Account | None) -> dict[str, str]:
        """The headers of one caller. With no account, those that name a caller are left out."""
        # An issuer's id for a person may hold anything, and a header only printable ASCII.
        if account:
            account = replace(account, caller=quote(account.caller, safe=":@+|/="))
        return _filled(self.headers, account)

    @cached_property
    def _caller_variables(self) -> set[str]:
        return caller_variables(self._templates.values())

    @property
    def _templates(self) -> dict[str, str]:
        return self.headers

    @property
    def _told(self) -> Mapping[str, object]:
        issuer = {"oauth.issuer": self.oauth.issuer, "oauth.token_url": self.oauth.token_url}
        return self._templates | {name: url for name, url in issuer.items() if url}

    @model_validator(mode="after")
    def _callers_can_be_told_apart(self) -> Self:
        if self.per_caller is False and self._caller_variables:
            raise ValueError("${caller.…} needs per_caller, so remove per_caller = false")
        is_anonymous = not self._caller_variables and not self.can_log_in
        if self.per_caller and is_anonymous and not self.is_process:
            raise ValueError(
                "with per_caller, all callers would still share the credential in this table. "
                "Remove it for OAuth, or write ${caller.secret} in a header"
            )
        return self


class ServerConfig(ServiceConfig):
    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: LocalPath = Field(Path(), validate_default=True)
    url: HttpUrl | None = None
    transport: Literal["auto", "http", "sse"] = "auto"
    mode: Literal["auto", "legacy"] = "auto"
    lazy: bool = True
    shared: bool = False
    review_changes: bool = False
    apps: bool = True
    default_risk: Risk | None = None
    startup_timeout: PositiveFloat = 90
    max_connections: PositiveInt | None = None
    idle_timeout: PositiveFloat = Field(600, le=24 * 3600)

    @property
    def is_process(self) -> bool:
        return bool(self.command)

    @property
    def can_log_in(self) -> bool:
        return super().can_log_in and self.url is not None and "@" not in urlsplit(self.url).netloc

    @property
    def pool_size(self) -> int:
        """How many callers are connected at once. A process costs far more than a socket."""
        return self.max_connections or (20 if self.command else 250)

    @property
    def idle_limit(self) -> float:
        """Seconds after which an unused server stops. By default never, since it may hold state.

        Callers' own connections always have a limit, since there may be very many.
        """
        is_limited = self.is_personal or "idle_timeout" in self.model_fields_set
        return self.idle_timeout if is_limited else math.inf

    def runs_as(self, other: SourceConfig) -> bool:
        if not isinstance(other, ServerConfig) or self.idle_limit != other.idle_limit:
            return False
        return super().runs_as(other)

    def env_for(self, account: Account | None) -> dict[str, str]:
        return _filled(self.env, account)

    @property
    def _templates(self) -> dict[str, str]:
        return self.env if self.command else self.headers

    @property
    def uses_sse(self) -> bool:
        path = (self.url or "").partition("?")[0].rstrip("/")
        return self.transport == "sse" or (self.transport == "auto" and path.endswith("/sse"))

    @model_validator(mode="after")
    def _has_one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("needs either a command or a url")
        return self

    @model_validator(mode="after")
    def _suits_its_callers(self) -> Self:
        if self.is_personal and self.shared:
            raise ValueError("shared makes one process for all, and each caller has their own")
        if self.is_personal and self.review_changes:
            raise ValueError(
                "review_changes needs one list of tools, and each caller has their own"
            )
        if self.credential_kind == "secret" and "@" in urlsplit(self.url or "").netloc:
            raise ValueError(
                "the password in its url would be sent in place of each caller's secret"
            )
        if caller_variables((self.headers if self.command else self.env).values()):
            raise ValueError("for ${caller.…}, a url takes headers, and a command takes env")
        if not self.is_personal and "max_connections" in self.model_fields_set:
            raise ValueError("max_connections needs per_caller")
        return self


class ApiConfig(ServiceConfig):
    """An OpenAPI or Swagger document."""

    spec: HttpUrl | LocalPath = Field(union_mode="left_to_right")
    base_url: HttpUrl | None = None
    query: dict[str, str] = {}
    include: list[str] = ["*"]
    exclude: list[str] = []


class SkillsConfig(SourceConfig):
    """The folders that hold Agent Skills. Together they are the pack `skills`."""

    paths: list[LocalPath] = []


class ScriptsConfig(SourceConfig):
    """The folders that hold saved scripts. Together they are the pack `scripts`."""

    paths: list[LocalPath] | None = Field(None, min_length=1)
    """None stands for `scripts` in the config folder."""


class ToolOverride(Table):
    enabled: bool | None = None
    risk: Risk | None = None
    timeout: PositiveFloat | None = None
    description: str | None = None
    examples: tuple[str, ...] | None = None
    confirm: bool | None = None
    ids_from: dict[str, tuple[str, ...]] | None = None
    concurrency: PositiveInt | None = None
    rate: RateText | None = None


def _filled(values: dict[str, str], account: Account | None) -> dict[str, str]:
    id, secret = (account.caller, account.secret) if account else ("", "")
    return {
        name: expand_for_caller(value, id, secret)
        for name, value in values.items()
        if account or not caller_variables([value])
    }
