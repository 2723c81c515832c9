"""`install`, `import`, `uninstall` and `bundle`: the gateway's place in an MCP client."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from mcp_tools.cli.common import ConfigOption, JsonOption, log_nothing, print_json, run_async
from mcp_tools.cli.display import print_note, print_text
from mcp_tools.cli.risks import offer_risks_of
from mcp_tools.common.exact_json import spaced

if TYPE_CHECKING:
    from mcp_tools.clients.plan import Plan

app = typer.Typer()

_BUNDLE = Path("mcp-tools.mcpb")
_PAST_TENSE = {
    "move": "Moved",
    "copy": "Copied",
    "restore": "Restored",
    "leave": "Left",
    "write": "Wrote",
}

ClientName = Literal["claude-desktop", "claude-code", "cursor", "vscode", "codex", "gemini"]
ClientArgument = Annotated[ClientName, typer.Argument(help="The client's name.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the change, and write nothing.")]
Remote = Annotated[
    bool, typer.Option("--remote", help="Also take remote servers that may need a new sign-in.")
]
NoStart = Annotated[bool, typer.Option("--no-start", help="Move servers without trying them.")]
Force = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="Take this server although the client's settings name it."),
]


@app.command()
def install(
    client: ClientArgument,
    dry_run: DryRun = False,
    remote: Remote = False,
    force: Force = None,
    no_start: NoStart = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add the gateway to a client, and move its servers behind it."""
    from mcp_tools.clients.known import CLIENTS
    from mcp_tools.clients.moves import plan_install

    make_plan = partial(plan_install, CLIENTS[client], config, remote=remote, force=force or ())
    plan = make_plan()
    if plan.moved and dry_run and not no_start:
        plan.notes.append("A dry run starts no server. One that fails when it is tried will stay.")
    elif plan.moved and not no_start:
        # Planned anew in any case, since the files may change during a first download.
        plan = make_plan(failed=_try_servers(plan, remote))
    _carry_out(plan, "move", dry_run, as_json)
    if plan.moved and not (dry_run or no_start or as_json):
        offer_risks_of(plan.moved.values(), plan.configs[0].path)


@app.command("import")
def import_(
    client: ClientArgument,
    dry_run: DryRun = False,
    remote: Remote = False,
    force: Force = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Copy a client's servers into the config. The client is left as it is."""
    from mcp_tools.clients.known import CLIENTS
    from mcp_tools.clients.moves import plan_import

    plan = plan_import(CLIENTS[client], config, remote=remote, force=force or ())
    _carry_out(plan, "copy", dry_run, as_json)


@app.command()
def uninstall(client: ClientArgument, dry_run: DryRun = False, as_json: JsonOption = False) -> None:
    """Take the gateway out of a client, and give its servers back."""
    from mcp_tools.clients.known import CLIENTS
    from mcp_tools.clients.returns import plan_uninstall

    _carry_out(plan_uninstall(CLIENTS[client]), "restore", dry_run, as_json)


@app.command()
def bundle(
    file: Annotated[Path, typer.Argument(dir_okay=False, help="Where to write it.")] = _BUNDLE,
) -> None:
    """Build a bundle that Claude Desktop installs with one click."""
    from mcp_tools.clients.bundle import build_bundle

    if file.suffix != ".mcpb":
        raise typer.BadParameter("the name must end in .mcpb, or Claude Desktop will not open it")
    file.write_bytes(build_bundle())
    print_text(f"Wrote {file.absolute()}\nOpen it with Claude Desktop.")


def _try_servers(plan: "Plan", remote: bool) -> dict[str, str]:
    from mcp_tools.editing.additions import find_failures

    log_nothing()
    print_note(f"Trying {', '.join(plan.moved)}. A first download can take a minute.")
    return run_async(partial(find_failures, plan, may_need_login=remote))


def _carry_out(plan: "Plan", verb: str, dry_run: bool, as_json: bool) -> None:
    """Apply a plan, unless this is a dry run, and report it. `verb` is done to each server."""
    backups = [] if dry_run else [str(backup) for backup in plan.apply()]
    report: dict[str, Any] = plan.report() | {"dry_run": dry_run, "backups": backups}
    if as_json:
        print_json(report)
        return
    did = {each: f"Would {each}" for each in _PAST_TENSE} if dry_run else _PAST_TENSE
    names = [old if old == new else f"{old} as {new}" for old, new in plan.moved.items()]
    lines = [f"{did[verb]} {name}." for name in names]
    lines += [f"{did['restore']} {name}." for name in plan.restored]
    for name, why in plan.left.items():
        lines.append(f"{did['leave']} {name} in {plan.client.name}: {why}.")
    if dry_run:
        shown = {f"[servers.{name}]": table for name, table in report["added"].items()}
        if plan.entry:
            shown["The gateway's entry:"] = report["entry"]
        for title, table in shown.items():
            lines += ["", title]
            lines += [f"  {k} = {spaced(v)}" for k, v in table.items()]
    lines += [f"{did['write']} {file}" for file in report["changed"]]
    lines += [f"Backup: {backup}" for backup in backups] + plan.notes
    if not report["changed"]:
        lines.append("Nothing to change.")
    elif plan.settings.changed and not dry_run:
        lines.append(f"Restart {plan.client.name}.")
    print_text("\n".join(lines))
