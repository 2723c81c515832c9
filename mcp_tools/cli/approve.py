"""`approve`, `changes` and `update`: a person's yes to a call, a definition or an included file."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mcp_tools.cli.common import ConfigOption, JsonOption, print_json, run_async, with_gateway
from mcp_tools.cli.display import ask_at_terminal, print_note, print_table, print_text, printable
from mcp_tools.common.text import did_you_mean, shorten
from mcp_tools.errors import McpToolsError

if TYPE_CHECKING:
    from mcp_tools.access.approvals import Approval
    from mcp_tools.access.reviews import Reviews
    from mcp_tools.calls.decisions import Decisions
    from mcp_tools.gateway import Gateway

app = typer.Typer()


@app.command()
def approve(
    id: Annotated[
        str | None,
        typer.Argument(
            help="A waiting call, or a server whose tools changed. Leave it out to list both."
        ),
    ] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Accept or decline a waiting call, or a server's changes."""
    from mcp_tools.config import load_config

    loaded = load_config(config)
    if id is None:
        _print_waiting(with_gateway(config, lambda gateway: gateway.approvals.waiting()), as_json)
        for review in with_gateway(config, lambda gateway: _reviews(gateway).waiting()):
            command = loaded.command("approve", review.server)
            print_note(f"{review.server} has changes to review: {command}")
        return
    if id in loaded.servers:
        _review(id, config)
        return
    recent = with_gateway(config, lambda gateway: gateway.approvals.recent())
    approval = next((found for found in recent if found.id == id), None)
    if approval is None:
        hint = did_you_mean(id, loaded.servers) or " A call may have expired."
        raise McpToolsError(f"{id} is neither a waiting call nor a server.{hint}")
    _decide(approval, config)


def _decide(approval: "Approval", config: Path | None) -> None:
    if not approval.is_open:
        raise _too_late(approval)
    if approval.state == "approved":
        print_note(f"It is approved, and has not run yet. A no withdraws that.{_history(approval)}")
    approved = ask_at_terminal(approval.question)

    async def decide(gateway: "Gateway") -> None:
        if not await _decisions(gateway).on_call(gateway.approvals, approval, approved):
            recent = await gateway.approvals.recent()
            raise _too_late(next((now for now in recent if now.id == approval.id), None))

    with_gateway(config, decide)
    typer.echo("Approved, for one run." if approved else "Declined.")


def _too_late(approval: "Approval | None") -> McpToolsError:
    history = _history(approval) if approval else " It has expired."
    return McpToolsError(f"That call is no longer waiting.{history}")


def _history(approval: "Approval") -> str:
    return "".join(f" {event['act'].capitalize()} by {event['by']}." for event in approval.history)


def _print_waiting(waiting: "list[Approval]", as_json: bool) -> None:
    from mcp_tools.secrets import hide_named_secrets

    rows = [
        {
            "id": a.id,
            "caller": a.caller,
            "tool": a.tool,
            "arguments": hide_named_secrets(a.without_secrets().arguments),
        }
        for a in waiting
    ]
    if as_json:
        print_json(rows)
    elif rows:
        cells = ([shorten(str(cell), 200) for cell in row.values()] for row in rows)
        print_table(["Id", "Caller", "Tool", "Arguments"], cells)
    else:
        typer.echo("No call is waiting.")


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
        print_text(entry["diff"] + "\n")
    if not entries:
        typer.echo("No definition has changed.")


@app.command()
def update(config: ConfigOption = None) -> None:
    """Fetch the remote files that the config includes, and accept or decline what has changed."""
    from mcp_tools.authoring.installing import install_ahead
    from mcp_tools.config import ConfigFile
    from mcp_tools.includes.updates import Update

    found = Update(ConfigFile(config))
    run_async(found.check)
    for line in found.report():
        print_text(line)
    for problem in found.problems:
        print_note(f"Not applied. {problem}")
    if found.waiting:
        is_accepted = ask_at_terminal(found.question())
        if is_accepted:
            packs = run_async(install_ahead, *found.configs())
            run_async(found.accept)
            for pack in packs:
                print_text(pack.report())
        typer.echo("Accepted." if is_accepted else "Left as it was.")
    if found.problems:
        raise typer.Exit(1)


def _decisions(gateway: "Gateway") -> "Decisions":
    """Records the decisions of the person at the terminal."""
    from mcp_tools.calls.decisions import Decisions

    return Decisions(gateway.log, gateway.config, gateway.caller.id)


def _reviews(gateway: "Gateway") -> "Reviews":
    from mcp_tools.access.reviews import Reviews

    return Reviews(gateway.config, gateway.store)


def _review(server: str, config: Path | None) -> None:
    shown = with_gateway(config, lambda gateway: _reviews(gateway).of(server))
    if not shown.entries:
        typer.echo(f"Nothing of {server} is waiting for review.")
    elif ask_at_terminal(f"{shown.diff}\n\nAccept these changes to {server}?"):
        with_gateway(config, lambda opened: _decisions(opened).on_changes(_reviews(opened), shown))
        typer.echo("Approved.")
    else:
        typer.echo("Left as it was.")
