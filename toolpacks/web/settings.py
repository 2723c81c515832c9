"""The `[packs.web]` table."""

from pydantic import BaseModel, ConfigDict, Field, IPvAnyNetwork, field_validator


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    allow_hosts: tuple[str, ...] = Field((), description="Names to fetch at any address.")
    allow_networks: tuple[IPvAnyNetwork, ...] = Field((), description="Private networks to allow.")
    trust_proxy: bool = Field(False, description="Let a proxy resolve names unchecked.")
    max_bytes: int = Field(5_000_000, gt=0, description="The largest body, once decompressed.")
    max_seconds: float = Field(20, gt=0, description="The longest download, with its redirects.")

    @field_validator("allow_hosts")
    @classmethod
    def _bare_names(cls, hosts: tuple[str, ...]) -> tuple[str, ...]:
        for host in hosts:
            if set(host) & set(":/*"):
                raise ValueError(f"{host!r} must be a bare name, with no scheme, port or wildcard")
        return tuple(host.lower().removesuffix(".") for host in hosts)
