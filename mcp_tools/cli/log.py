"""`log`: the call log, filtered and followed."""

import json
import sys
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from mcp_tools.cli.common import ConfigOption, JsonOption, duration, with_gateway
from mcp_tools.cli.display import print_note, printable
from mcp_tools.tool import Json

if TYPE_CHECKING:
    from mcp_tools.gateway import Gateway

app = typer.Typer()


def _ago(text: str) -> datetime:
    return datetime.now(UTC) - duration(text)


@app.command()
def log(
    tool: Annotated[str, typer.Option(help="Only tools that match this glob.")] = "*",
    caller: Annotated[str | None, typer.Option(help="Only this caller.")] = None,
    errors: Annotated[bool, typer.Option("--errors", help="Only calls that failed.")] = False,
    since: Annotated[
        datetime | None,
        typer.Option(parser=_ago, metavar="AGE", help="Only the last 15m, 2h or 7d."),
    ] = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, help="The last so many.")] = 50,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing.")] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show who called what, and how it went. With --json, one object a line."""
    import anyio

    from mcp_tools.calls.log import STREAM, with_children
    from mcp_tools.state.store import MAX_STREAM_ENTRIES

    output = sys.stdout

    def is_wanted(entry: Json) -> bool:
        return (
            fnmatchcase(entry["tool"], tool)
            and caller in (None, entry["caller"])
            and not (errors and entry["outcome"] == "ok")
            and not (since and datetime.fromisoformat(entry["at"]) < since)
        )

    async def work(gateway: "Gateway") -> None:
        seen, most = 0, limit
        while True:
            entries = await gateway.store.read(STREAM, after=seen, last=MAX_STREAM_ENTRIES)
            wanted = [entry for _, entry in entries if is_wanted(entry)]
            for entry in (wanted if as_json else with_children(wanted))[-most:]:
                _print(entry, as_json, output)
            if not follow:
                print_note(None if wanted else "No such call is in the log.")
                return
            seen, most = entries[-1][0] if entries else seen, MAX_STREAM_ENTRIES
            await anyio.sleep(0.25)

    with_gateway(config, work)


def _print(entry: Json, as_json: bool, output: TextIO, indent: str = "") -> None:
    at = datetime.fromisoformat(entry["at"]).astimezone()
    line = (
        f"{at:%Y-%m-%d %H:%M:%S}  {entry['caller']}  {entry['tool']}  {entry['outcome']}  "
        f"{entry['ms']:g} ms  {entry['arguments']}  {entry.get('message', '')}"
    )
    one_line = printable(line.rstrip()).replace("\n", "\\n")
    typer.echo(json.dumps(entry) if as_json else indent + one_line, file=output)
    for child in entry.get("children", ()):
        _print(child, as_json, output, f"{indent}  ")
