"""`token` and `key`: the bearer tokens of `serve --http`, and the key to stored credentials."""

import sys
from dataclasses import asdict
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from mcp_tools.cli.common import ConfigOption, JsonOption, duration, print_json, with_gateway
from mcp_tools.cli.display import print_table, printable
from mcp_tools.common.text import did_you_mean
from mcp_tools.errors import McpToolsError
from mcp_tools.tool import OWNER

if TYPE_CHECKING:
    from mcp_tools.access.tokens import Tokens
    from mcp_tools.gateway import Gateway

app = typer.Typer()
token = typer.Typer(help="Manage the tokens for serve --http.", no_args_is_help=True)
key = typer.Typer(help="Manage the key that encrypts stored credentials.", no_args_is_help=True)
app.add_typer(token, name="token")
app.add_typer(key, name="key")

Name = Annotated[str, typer.Argument(help="Whose it is. The call log shows this.")]
_ROLES = "guest, user, admin, or one of [roles]."


@token.command()
def create(
    name: Name,
    role: Annotated[str, typer.Option(help=_ROLES)] = "guest",
    expires: Annotated[
        timedelta | None, typer.Option(parser=duration, metavar="90d", help="How long it lasts.")
    ] = None,
    same_person: Annotated[
        bool, typer.Option("--same-person", help="Use a name again, for whoever had it before.")
    ] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print a new token. It cannot be shown again."""

    async def work(gateway: "Gateway") -> str:
        _require_role(role, gateway)
        lifetime = expires or timedelta(days=90)
        return await _tokens(gateway).create(name, role, lifetime, same_person=same_person)

    secret = with_gateway(config, work)
    if as_json:
        print_json({"name": name, "role": role, "token": secret})
    else:
        typer.echo(secret)


@token.command("list")
def list_tokens(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Show each token's name, role and expiry."""
    tokens = with_gateway(config, lambda gateway: _tokens(gateway).all())
    if as_json:
        print_json([asdict(token) | {"expired": token.has_expired} for token in tokens])
    elif tokens:
        rows = (
            [t.name, t.role, t.created, f"{t.expires} (expired)" if t.has_expired else t.expires]
            for t in tokens
        )
        print_table(["Name", "Role", "Created", "Expires"], rows)
    else:
        typer.echo("There are no tokens.")


@token.command("role")
def set_role(
    name: Name, role: Annotated[str, typer.Argument(help=_ROLES)], config: ConfigOption = None
) -> None:
    """Give a token another role, at once and in open sessions too."""

    async def work(gateway: "Gateway") -> None:
        _require_role(role, gateway)
        await _tokens(gateway).set_role(name, role)

    with_gateway(config, work)
    typer.echo(f"{name} now has the role {role}.")


@token.command()
def revoke(name: Name, config: ConfigOption = None) -> None:
    """End a token, on every replica at once, and delete its credentials."""

    async def work(gateway: "Gateway") -> None:
        from mcp_tools.access.tokens import CALLER_PREFIX

        try:
            await _tokens(gateway).revoke(name)
        finally:  # So that running this again completes a revoke that was cut short.
            await gateway.accounts.forget(CALLER_PREFIX + name)

    with_gateway(config, work)
    typer.echo(f"Revoked {name}.")


def _require_role(role: str, gateway: "Gateway") -> None:
    roles = gateway.config.all_roles.keys() - {OWNER.role}
    if role not in roles:
        raise McpToolsError(f"There is no role named {role}.{did_you_mean(role, roles)}")


def _tokens(gateway: "Gateway") -> "Tokens":
    from mcp_tools.access.tokens import Tokens

    return Tokens(gateway.store)


@key.command()
def new() -> None:
    """Print a random key for [state] key. It is not saved anywhere."""
    from mcp_tools.state.keys import new_key

    typer.echo(new_key())


@key.command()
def status(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Show which keys the stored credentials need, and whether they are at hand."""
    from mcp_tools.doctor.encryption import check_encryption
    from mcp_tools.doctor.report import Report

    findings = with_gateway(config, lambda gateway: check_encryption(gateway.vault, gateway.config))
    if as_json:
        print_json([asdict(finding) for finding in findings])
    else:
        for finding in findings:
            typer.echo(printable(f"{finding.level}: {finding.message} {finding.mend}".strip()))
    raise typer.Exit(0 if Report(findings).ok else 1)


@key.command()
def rotate(config: ConfigOption = None) -> None:
    """Encrypt everything with [state] key, or else with a newly made key.

    Every running gateway must have that [state] key first. If this is cut short, run it again.
    """
    from mcp_tools.state.vault import Survey, rotate, survey

    async def work(gateway: "Gateway") -> Survey:
        await rotate(gateway.vault)
        return await survey(gateway.vault)

    found = with_gateway(config, work)
    typer.echo(
        f"Every record ({found.by_key.total():,}) is encrypted with the key {found.key_in_use}. "
        "Only backups still need an earlier key."
    )


@key.command()
def reset(
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    config: ConfigOption = None,
) -> None:
    """Delete the credentials whose key is lost, so that people can log in again."""
    from mcp_tools.state.vault import delete_locked, survey

    locked = with_gateway(config, lambda gateway: survey(gateway.vault)).locked
    if not locked:
        typer.echo("No key is missing, so nothing was deleted.")
        return
    ids = ", ".join(sorted(set(locked.values())))
    loss = f"This deletes for good the records ({len(locked):,}) that need the key {ids}."
    if not yes:
        if not sys.stdin.isatty():
            raise McpToolsError(f"{loss} To agree, run it in a terminal or with --yes.")
        typer.confirm(f"{loss} Go on?", abort=True, err=True)
    with_gateway(config, lambda gateway: delete_locked(gateway.vault, locked))
    typer.echo(f"Deleted the records ({len(locked):,}). Their owners must log in or connect again.")
