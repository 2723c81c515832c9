"""The tables of sources (packs, servers, APIs and skills), of their logins and of `[tools]`."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, PositiveFloat, PositiveInt, model_validator

from mcp_tools.common.text import digest
from mcp_tools.config.base import HttpUrl, LocalPath, Table
from mcp_tools.config.limits import RateText
from mcp_tools.tool import Risk

_NOT_IDENTITY = {
    *("enabled", "description", "prefix", "transport", "mode", "lazy", "review_changes"),
    *("timeout", "startup_timeout", "concurrency", "rate", "include", "exclude", "apps"),
}
_OUTSIDE_THE_SOURCE = {"description", "prefix", "timeout", "concurrency", "rate"}


Scope = Annotated[str, Field(pattern=r"^[!#-\[\]-~]+$")]
LoopbackUrl = Annotated[str, Field(pattern=r"^http://(127\.0\.0\.1|localhost):\d{1,5}(/[^{}#]*)?$")]


class OAuthConfig(Table):
    scopes: list[Scope] | None = None
    issuer: HttpUrl | None = None
    client_id: str | None = None
    client_secret: str | None = Field(None, repr=False)
    redirect_uri: LoopbackUrl = "http://127.0.0.1:8976/callback"

    @model_validator(mode="after")
    def _client_is_whole(self) -> Self:
        if self.client_id and not self.issuer:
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
        """What the source is. Keys and approvals are bound to this, and not only to its name."""
        return digest(self.model_dump(mode="json", exclude=_NOT_IDENTITY, exclude_defaults=True))

    def runs_as(self, other: "SourceConfig") -> bool:
        """Whether a source that was started with `other` can go on under these settings."""
        own, others = (table.model_dump(exclude=_OUTSIDE_THE_SOURCE) for table in (self, other))
        return type(self) is type(other) and own == others


class PackConfig(SourceConfig):
    """A Python pack. Other keys are the pack's own settings, checked when it loads."""

    model_config = ConfigDict(extra="allow")

    path: LocalPath | None = None

    @property
    def settings(self) -> dict[str, Any]:
        return self.model_extra or {}


class ServerConfig(SourceConfig):
    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: LocalPath = Field(Path(), validate_default=True)
    url: HttpUrl | None = None
    headers: dict[str, str] = {}
    oauth: OAuthConfig = OAuthConfig()
    transport: Literal["auto", "http", "sse"] = "auto"
    mode: Literal["auto", "legacy"] = "auto"
    lazy: bool = False
    review_changes: bool = False
    apps: bool = True
    default_risk: Risk | None = None
    startup_timeout: PositiveFloat = 90

    @property
    def uses_sse(self) -> bool:
        path = (self.url or "").partition("?")[0].rstrip("/")
        return self.transport == "sse" or (self.transport == "auto" and path.endswith("/sse"))

    @model_validator(mode="after")
    def _has_one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("needs either a command or a url")
        return self


class ApiConfig(SourceConfig):
    """An OpenAPI or Swagger document."""

    spec: HttpUrl | LocalPath = Field(union_mode="left_to_right")
    base_url: HttpUrl | None = None
    headers: dict[str, str] = {}
    query: dict[str, str] = {}
    include: list[str] = ["*"]
    exclude: list[str] = []


class SkillsConfig(SourceConfig):
    """The folders that hold Agent Skills. Together they are the pack `skills`."""

    paths: list[LocalPath] = []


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
