"""Upstreams' changed definitions: the record of them, and their review."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mcp_tools.cli.common import ConfigOption, JsonOption, print_json, with_gateway
from mcp_tools.cli.display import ask_at_terminal, printable

if TYPE_CHECKING:
    from mcp_tools.access.reviews import Reviews
    from mcp_tools.calls.decisions import Decisions
    from mcp_tools.gateway import Gateway

app = typer.Typer()


@app.command()
def changes(
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, help="The last so many.")] = 20,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show how servers' tool definitions have changed."""
    from mcp_tools.sources.upstream.definitions import CHANGES

    entries = with_gateway(config, lambda gateway: gateway.store.read(CHANGES, last=limit))
    if as_json:
        print_json([entry for _, entry in entries])
        return
    for _, entry in entries:
        typer.secho(printable("{at}  {pack}  {tool}  {change}".format_map(entry)), bold=True)
        typer.echo(printable(entry["diff"]) + "\n")
    if not entries:
        typer.echo("No definition has changed.")


def decisions_of(gateway: "Gateway") -> "Decisions":
    """Records the decisions of the person at the terminal."""
    from mcp_tools.calls.decisions import Decisions

    return Decisions(gateway.log, gateway.config, gateway.caller.id)


def _reviews(gateway: "Gateway") -> "Reviews":
    from mcp_tools.access.reviews import Reviews

    return Reviews(gateway.config, gateway.store)


async def servers_to_review(gateway: "Gateway") -> list[str]:
    return [review.server for review in await _reviews(gateway).waiting()]


def review(server: str, config: Path | None) -> None:
    shown = with_gateway(config, lambda gateway: _reviews(gateway).of(server))

    async def approve(gateway: "Gateway") -> None:
        await decisions_of(gateway).on_changes(_reviews(gateway), shown)

    if not shown.entries:
        typer.echo(f"Nothing of {server} is waiting for review.")
    elif ask_at_terminal(f"{shown.diff}\n\nAccept these changes to {server}?"):
        with_gateway(config, approve)
        typer.echo("Approved.")
    else:
        typer.echo("Left as it was.")
