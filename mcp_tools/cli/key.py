"""`key`: the key that encrypts the stored credentials."""

import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from mcp_tools.cli.common import ConfigOption, JsonOption, print_json, with_gateway
from mcp_tools.cli.display import printable
from mcp_tools.errors import McpToolsError

if TYPE_CHECKING:
    from mcp_tools.gateway import Gateway

app = typer.Typer()
key = typer.Typer(help="Manage the key that encrypts stored credentials.", no_args_is_help=True)
app.add_typer(key, name="key")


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
