"""Shared, durable state behind one small protocol."""

from pathlib import Path

from mcp_tools.errors import ConfigError
from mcp_tools.state.sqlite import SqliteStore
from mcp_tools.state.store import Store, flaws_of, require_durable
from mcp_tools.state.vault import Vault, encrypt_old_logins

__all__ = [
    "SqliteStore",
    "Store",
    "Vault",
    "encrypt_old_logins",
    "flaws_of",
    "open_store",
    "require_durable",
]


def open_store(url: str | None, folder: Path) -> Store:
    """Nothing is connected to before the first use."""
    if url is None:
        return SqliteStore(folder / "state.db")
    try:
        from mcp_tools.state.redis import RedisStore

        return RedisStore(url)
    except ImportError:
        raise ConfigError('state.url needs the redis extra: pip install ".[redis]"') from None
    except ValueError as error:
        raise ConfigError(f"state.url: {error}") from None
