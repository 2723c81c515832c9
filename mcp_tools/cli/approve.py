"""`approve`: a person's yes or no, typed at a terminal."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from mcp_tools.call import Call, Channel
from mcp_tools.cli.changes import review, servers_to_review
from mcp_tools.cli.common import ConfigOption, JsonOption, print_json, with_gateway
from mcp_tools.cli.display import ask_at_terminal, print_note, print_table
from mcp_tools.common.text import did_you_mean, shorten
from mcp_tools.errors import McpToolsError

if TYPE_CHECKING:
    from mcp_tools.access.approvals import Approval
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
    if id is not None and id in loaded.servers:
        review(id, config)
        return
    recent = with_gateway(config, lambda gateway: gateway.approvals.recent())
    if id is None:
        _print_waiting([approval for approval in recent if approval.state == "waiting"], as_json)
        for server in with_gateway(config, servers_to_review):
            print_note(f"{server} has changes to review: {loaded.command('approve', server)}")
        return
    approval = next((found for found in recent if found.id == id and found.is_open), None)
    if approval is None:
        hint = did_you_mean(id, loaded.servers) or " A call may have expired."
        raise McpToolsError(f"{id} is neither a waiting call nor a server.{hint}")
    approved = ask_at_terminal(approval.question)

    async def decide(gateway: "Gateway") -> bool:
        return await gateway.approvals.decide(approval, approved)

    if not with_gateway(config, decide):
        raise McpToolsError("That call is no longer waiting: it was declined, sent or has expired.")
    typer.echo("Approved, for one run." if approved else "Declined.")


class TerminalChannel(Channel):
    """Asks the person who started the command, if there is one."""

    async def confirm(self, call: Call, question: str, token: str) -> bool | None:
        return await confirm_at_terminal(question)


async def confirm_at_terminal(question: str) -> bool | None:
    import anyio.to_thread

    if not sys.stdin.isatty():
        return None
    return await anyio.to_thread.run_sync(ask_at_terminal, question, abandon_on_cancel=True)


def _print_waiting(waiting: "list[Approval]", as_json: bool) -> None:
    from mcp_tools.secrets import hide_named_secrets

    rows = [
        {
            "id": a.id,
            "caller": a.caller,
            "tool": a.tool,
            "arguments": hide_named_secrets(a.arguments),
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
