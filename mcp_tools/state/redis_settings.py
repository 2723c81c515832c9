"""The settings with which a Redis can forget a key.

They are read from INFO where it has them, since hosted services forbid CONFIG.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from redis.exceptions import NoPermissionError, ResponseError

from mcp_tools.state.store import MAX_BLOB_BYTES, Flaw

_OLDEST_VERSION = 7
_ENOUGH_MEMORY = 2 * MAX_BLOB_BYTES

_CLUSTER = Flaw(
    "Redis is in cluster mode, which is not supported.",
    "Use a Redis with cluster-enabled no.",
    is_fatal=True,
)
_NO_SUCH_DATABASE = Flaw(
    "Redis has no database of the number in state.url.",
    "Leave the number out, and use a Redis with cluster-enabled no.",
    is_fatal=True,
)
_NO_INFO = Flaw(
    "Redis refuses INFO, so there is no telling whether it can forget a key.",
    "Allow that command, as with: ACL SETUSER NAME +info",
    is_fatal=True,
)


async def find_flaws(redis: Any) -> list[Flaw]:
    try:
        info = await redis.info()
    except ResponseError as error:
        if "cluster mode" in str(error) or "DB index" in str(error):
            return [_NO_SUCH_DATABASE]
        if isinstance(error, NoPermissionError) or "unknown command" in str(error):
            return [_NO_INFO]
        raise
    if flaw := _wrong_server(info):
        return [flaw]
    try:
        config = await redis.config_get("append*")
    except ResponseError:
        config = {}
    return [*_memory_flaws(info), *_persistence_flaws(info, config), *_access_flaws(redis)]


def _wrong_server(info: Mapping[str, Any]) -> Flaw | None:
    version = str(info.get("redis_version", _OLDEST_VERSION))
    if info.get("cluster_enabled"):
        return _CLUSTER
    if "sentinel_masters" in info or info.get("role") == "slave":
        kind = "Sentinel" if "sentinel_masters" in info else "replica"
        return Flaw(f"This Redis is a {kind}.", "Point state.url at the primary.", is_fatal=True)
    if int(version.partition(".")[0]) < _OLDEST_VERSION:
        fix = f"Use Redis {_OLDEST_VERSION} or later."
        return Flaw(f"Redis {version} is too old.", fix, is_fatal=True)
    return None


def _memory_flaws(info: Mapping[str, Any]) -> Iterator[Flaw]:
    # A policy counts even without maxmemory: a hosted service may keep its limit to itself.
    if (policy := info.get("maxmemory_policy")) != "noeviction":
        yield Flaw(
            f"Redis may evict keys ({policy}), and a write whose key is gone can run twice."
            if policy
            else "Redis does not say whether it evicts keys.",
            "Set maxmemory-policy to noeviction.",
            is_fatal=bool(policy),
        )
    if 0 < (limit := info.get("maxmemory", 0)) < _ENOUGH_MEMORY:
        yield Flaw(
            f"Stored results can fill Redis's {limit / 2**20:,.0f} MiB, and then no write starts.",
            f"Set maxmemory to {_ENOUGH_MEMORY // 2**20}mb or more.",
        )


def _persistence_flaws(info: Mapping[str, Any], config: Mapping[str, Any]) -> Iterator[Flaw]:
    if config.get("appendonly") == "no":
        yield Flaw(
            "Redis forgets its latest keys when it restarts, and a write can then run twice.",
            "Set appendonly to yes, and appendfsync to always.",
            is_fatal=True,
        )
    elif not config and not info.get("aof_enabled"):
        # A hosted service may keep data in a way of its own, and may not offer this setting.
        yield Flaw(
            "Redis has no append-only file, so it may forget its latest keys when it restarts.",
            "Turn on the service's persistence of every write, or set appendonly to yes.",
        )
    elif config.get("appendfsync", "always") != "always":
        yield Flaw(
            "Redis forgets its latest keys if its machine loses power.",
            "Set appendfsync to always.",
        )
    if info.get("connected_slaves"):
        yield Flaw(
            "Redis has a replica, which may lack the latest keys if it takes over.",
            "Restart a failed primary from its own disk, where you can, in place of a failover.",
        )


def _access_flaws(redis: Any) -> Iterator[Flaw]:
    connection = redis.get_connection_kwargs()
    if not any(map(connection.get, ("password", "ssl_certfile", "path"))):
        yield Flaw(
            "Redis has no password, so whoever reaches it can read results and logins.",
            "Set requirepass, and put the password in state.url.",
        )
