"""`doctor`: what is wrong with a setup, and how to fix it."""

from typing import TYPE_CHECKING, Annotated

import typer

from mcp_tools.cli.common import ConfigOption, JsonOption, log_nothing, print_json, run_async
from mcp_tools.cli.display import print_note, print_table, printable

if TYPE_CHECKING:
    from mcp_tools.doctor.report import Context, Finding

app = typer.Typer()

_COLOURS = {"ok": "green", "warning": "yellow", "broken": "red"}
_INDENT = " " * 9


@app.command()
def doctor(
    timeout: Annotated[
        float, typer.Option(min=0.1, metavar="SECONDS", help="How long to wait for the sources.")
    ] = 120,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find what is wrong with the setup, and say how to fix it."""
    from mcp_tools.doctor import examine

    log_nothing()
    report = run_async(examine, config, timeout, print_note)
    if as_json:
        print_json(report.to_dict())
    else:
        for finding in report.findings:
            _print_finding(finding)
        if report.context:
            _print_context(report.context)
    raise typer.Exit(0 if report.ok else 1)


def _print_finding(finding: "Finding") -> None:
    lines = [f"{finding.subject}: {finding.message}", *(f"| {line}" for line in finding.lines)]
    if finding.mend:
        lines.append(f"Mend: {finding.mend}")
    # Every further line is indented, so that a source's text cannot pass for a finding.
    text = printable("\n".join(lines)).replace("\n", f"\n{_INDENT}")
    typer.secho(finding.level.ljust(len(_INDENT)), fg=_COLOURS[finding.level], nl=False)
    typer.echo(text)


def _print_context(context: "Context") -> None:
    sizes = {"If every tool were listed": context.if_listed, "Now": context.now}
    rows = (
        (name, f"{size.tools:,}", f"{size.bytes:,}", f"~{size.estimated_tokens:,}")
        for name, size in sizes.items()
    )
    typer.echo()
    print_table(["Context", "Tools", "Bytes", "Tokens (estimate)"], rows)
