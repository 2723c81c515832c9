"""The Python packs that are installed or configured, and whether each one loads."""

from dataclasses import dataclass, replace
from importlib.metadata import entry_points

from mcp_tools.config import Config
from mcp_tools.gateway import Gateway
from mcp_tools.sources.python.loading import ENTRY_POINT_GROUP


@dataclass(frozen=True)
class Installed:
    name: str
    origin: str
    """Its distribution, or its file."""
    version: str | None
    state: str = "off"
    tools: int = 0
    note: str = ""


async def installed_packs(config: Config) -> list[Installed]:
    found = [
        Installed(entry.name, entry.dist.name, entry.dist.version)
        for entry in entry_points(group=ENTRY_POINT_GROUP)
        if entry.dist
    ]
    found += [Installed(name, str(t.path), None) for name, t in config.packs.items() if t.path]
    # Of packs with one name, the gateway serves the last.
    origins = {pack.name: pack.origin for pack in found}
    for section in ("servers", "apis"):
        origins |= {n: f"[{section}.{n}]" for n, t in getattr(config, section).items() if t.enabled}

    async with Gateway(config.model_copy(update={"servers": {}, "apis": {}})) as gateway:
        await gateway.catalog.wait()

    def with_state(row: Installed) -> Installed:
        if origins[row.name] != row.origin:
            return replace(row, note=f"Replaced by {origins[row.name]}.")
        if not (pack := gateway.catalog.mounts.get(row.name)):
            return row
        note = pack.error.message if pack.error else ""
        return replace(row, state=pack.state.value, tools=len(pack.listing.tools), note=note)

    return sorted(map(with_state, found), key=lambda row: row.name)
