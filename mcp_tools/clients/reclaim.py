"""Servers that the gateway serves although their client has a claim on them."""

from mcp_tools.clients.claims import Claim
from mcp_tools.clients.files import SettingsFile
from mcp_tools.clients.plan import Plan
from mcp_tools.clients.returns import give_back, same_servers, table_name, translated
from mcp_tools.clients.rules import Stake
from mcp_tools.errors import ConfigError
from mcp_tools.tool import Json


def wrongly_served(plan: Plan, claims: dict[str, Claim], tables: Json) -> dict[str, str]:
    """Each one's name in the client, and in the config.

    It was moved before the claim was known, or it is a copy of one that the client guards.
    """
    client, found = plan.client, dict[str, str]()
    for theirs, claim in claims.items():
        names: list[str | None] = []
        if theirs in plan.record.moved and claim.stake is not Stake.UNKNOWN:
            names.append(table_name(client, plan.record, theirs, tables))
        elif theirs in plan.settings.servers and claim.stake is Stake.GUARD:
            copies = same_servers(translated(client, theirs, plan.settings.servers[theirs]), tables)
            names += [ours for ours in copies if ours in (theirs, f"{theirs}-{client.name}")]
        for ours in filter(None, names):
            if tables[ours].get("enabled", True):
                found[theirs] = ours
    return found


def reclaim(plan: Plan, claims: dict[str, Claim], config: SettingsFile, *, is_shared: bool) -> None:
    """Give each one back, and leave no way around a guard through the gateway."""
    for theirs, ours in wrongly_served(plan, claims, config.servers).items():
        if theirs in plan.record.moved:
            give_back(plan, theirs, config)
        if ours not in config.servers or claims[theirs].stake is not Stake.GUARD:
            continue
        if is_shared:
            raise ConfigError(
                f"{config.path} serves {theirs} to another client, and {claims[theirs].reason}. "
                f"Give {plan.client.name} a config of its own with --config (uninstall first, if "
                f"it is installed), or add --force {theirs}."
            )
        config.revise(ours, config.servers[ours] | {"enabled": False})
        plan.notes.append(f"{ours} is turned off in {config.path}: it would get around a guard.")
