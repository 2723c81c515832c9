"""An upstream's last words, kept for `doctor`, which runs later and in another process."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime

from mcp_tools.config import SourceConfig
from mcp_tools.errors import StoreError
from mcp_tools.sources.source import Host
from mcp_tools.state import Store
from mcp_tools.tool import Json

_TTL = 7 * 24 * 3600


async def record_crash(
    host: Host, name: str, settings: SourceConfig, ending: str, stderr: Iterable[str]
) -> None:
    crash = {
        "at": datetime.now(UTC).isoformat(timespec="seconds"),
        "ending": ending,
        "stderr": host.config.secrets.mask(list(stderr)),
    }
    with suppress(StoreError):
        await host.store.update(_key(name, settings), lambda _: crash, _TTL)


async def last_crash(store: Store, name: str, settings: SourceConfig) -> Json | None:
    crash: Json | None = await store.get(_key(name, settings))
    return crash


def _key(name: str, settings: SourceConfig) -> str:
    return f"crash:{name}:{settings.identity}"
