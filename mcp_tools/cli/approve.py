"""`approve`: a person's yes or no, typed at a terminal."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mcp_tools.call import Call, Unattended
from mcp_tools.cli.changes import decisions_of, review, servers_to_review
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
        if not await decisions_of(gateway).on_call(gateway.approvals, approval, approved):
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


class TerminalChannel(Unattended):
    """Asks the person who started the command, if there is one."""

    _has_explained_the_wait = False

    async def progress(
        self, progress: float, total: float | None = None, message: str | None = None
    ) -> None:
        from mcp_tools.scripts.runner import PREPARING

        if message == PREPARING and not self._has_explained_the_wait:
            self._has_explained_the_wait = True
            print(message, file=sys.stderr)

    async def confirm(self, call: Call, question: str, token: str) -> bool | None:
        return await confirm_at_terminal(question)


async def confirm_at_terminal(question: str) -> bool | None:
    """A person's yes or no, or None if there is no terminal to ask at."""
    import anyio.to_thread

    if not sys.stdin.isatty():
        return None
    return await anyio.to_thread.run_sync(ask_at_terminal, question, abandon_on_cancel=True)
