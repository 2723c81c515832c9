"""`scripts`: listing saved scripts, and an operator's part in those of a team's callers."""

from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from mcp_tools.cli.common import ConfigOption, JsonOption, is_caller, print_json, with_gateway
from mcp_tools.cli.display import print_table, require_agreement
from mcp_tools.common.text import did_you_mean, spelt
from mcp_tools.errors import McpToolsError
from mcp_tools.tool import Json, Tool

if TYPE_CHECKING:
    from mcp_tools.gateway import Gateway
    from mcp_tools.sources.scripts.folders import Scan

app = typer.Typer()
scripts = typer.Typer(help="List, share and remove saved scripts.", no_args_is_help=True)
app.add_typer(scripts, name="scripts")

Name = Annotated[str, typer.Argument(help="A script that was saved on a team server.")]
Owner = Annotated[
    str | None,
    typer.Option("--caller", metavar="ID", help="Whose it is, if several have that name."),
]
Yes = Annotated[bool, typer.Option("--yes", help="Do not ask.")]


class _Stored(NamedTuple):
    owner: str
    name: str
    id: str
    text: str


@scripts.command("list")
def list_(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """List the scripts in the folders and the store, and why any file is not served."""
    rows = with_gateway(config, _rows)
    if as_json:
        print_json(rows)
    elif rows:
        columns = ("name", "from", "risk", "summary")
        print_table([c.title() for c in columns], [[row[c] for c in columns] for row in rows])
    else:
        typer.echo("No scripts are saved.")


@scripts.command()
def show(name: Name, caller: Owner = None, config: ConfigOption = None) -> None:
    """Print the text of a caller's script, or of a shared one."""
    script = with_gateway(config, lambda gateway: _find(gateway, name, caller))
    typer.echo(spelt(script.text).rstrip())


@scripts.command()
def share(
    name: Name,
    caller: Owner = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace the shared script of that name.")
    ] = False,
    yes: Yes = False,
    config: ConfigOption = None,
) -> None:
    """Give everyone a caller's script. From then on, only an operator can change it."""
    script = with_gateway(config, lambda gateway: _find(gateway, name, caller, is_own=True))
    typer.echo(spelt(script.text).rstrip() + "\n")
    consequence = f"This script of {script.owner} will run with the rights of whoever calls it."
    require_agreement(consequence, yes)
    with_gateway(config, lambda gateway: _share(gateway, script, replace))
    typer.echo(f"Shared scripts__{script.name}.")


@scripts.command()
def remove(name: Name, caller: Owner = None, yes: Yes = False, config: ConfigOption = None) -> None:
    """Delete a caller's script, or a shared one."""
    from mcp_tools.scripts.saved.shelves import StoreShelf

    script = with_gateway(config, lambda gateway: _find(gateway, name, caller))
    require_agreement(f"This deletes {script.name} ({script.owner}) for good.", yes)

    async def work(gateway: "Gateway") -> bool:
        return await StoreShelf(gateway.store, script.owner).remove(script.name, script.id)

    if not with_gateway(config, work):
        raise McpToolsError(f"{script.name} has changed meanwhile, so it was not removed.")
    typer.echo(f"Removed {script.name} ({script.owner}).")


async def _share(gateway: "Gateway", script: _Stored, may_replace: bool) -> None:
    """Share the text that the operator read, whatever its owner has saved since."""
    from mcp_tools.scripts.saved.shelves import EVERYONE, StoreShelf
    from mcp_tools.sources.scripts.folders import scan

    in_folders = scan(gateway.config.script_folders(gateway.home))
    if script.name in in_folders.tools:
        raise McpToolsError(f"{in_folders.files[script.name]} has that name already.")
    shared = StoreShelf(gateway.store, EVERYONE)
    is_done = may_replace and await shared.replace(script.name, script.text)
    if not (is_done or await shared.add(script.name, script.text)):
        raise McpToolsError(f"{script.name} is shared already. To replace it, add --replace.")
    await StoreShelf(gateway.store, script.owner).remove(script.name, script.id)


async def _stored(gateway: "Gateway", name: str | None = None) -> list[_Stored]:
    from mcp_tools.scripts.saved.shelves import StoreShelf, indexes

    found = []
    for owner, index in (await indexes(gateway.store)).items():
        for each, id in sorted(index.items()):
            text = await StoreShelf(gateway.store, owner).text(id) if name in (None, each) else None
            if text:
                found.append(_Stored(owner, each, id, text))
    return found


async def _find(
    gateway: "Gateway", name: str, owner: str | None, *, is_own: bool = False
) -> _Stored:
    from mcp_tools.scripts.saved.shelves import EVERYONE

    name = name.removeprefix("scripts__")
    found = [script for script in await _stored(gateway, name) if is_caller(owner, script.owner)]
    if is_own:
        found = [script for script in found if script.owner != EVERYONE]
    if not found and not owner and (file := _files(gateway).files.get(name)):
        raise McpToolsError(f"{name} is not in the store. Read, move or delete its file: {file}")
    if not found:
        near = did_you_mean(name, {script.name for script in await _stored(gateway)} - {name})
        whose = f"{owner} has no" if owner else "No caller has a"
        raise McpToolsError(f"{whose} script named {name}.{near} See: mcp-tools scripts list")
    if len(found) > 1:
        owners = ", ".join(script.owner for script in found)
        raise McpToolsError(f"Several have a script named {name}. Add --caller, one of: {owners}")
    return found[0]


def _files(gateway: "Gateway") -> "Scan":
    """The scripts in the config's folders, with those that a model saved there."""
    from mcp_tools.scripts.saved.shelves import SAVED_FOLDER
    from mcp_tools.sources.scripts.folders import scan

    folders = gateway.config.script_folders(gateway.home)
    return scan([*folders, *(first / SAVED_FOLDER for first in folders[:1])])


async def _rows(gateway: "Gateway") -> list[Json]:
    from mcp_tools.catalog.describe import summarize
    from mcp_tools.sources.scripts.definition import DefinitionError, script_tool

    def row(name: str, place: object, found: Tool | DefinitionError) -> Json:
        risk, summary = "", f"Skipped: {found}."
        if isinstance(found, Tool):
            risk, summary = found.risk.value, summarize(found.description)
        summary = gateway.config.secrets.mask(summary)
        return {"name": name, "from": str(place), "risk": risk, "summary": summary}

    files = _files(gateway)
    outcomes = files.faults | files.tools
    rows = [row(name, file, outcomes[name]) for name, file in files.files.items()]
    for script in await _stored(gateway):
        try:
            rows.append(row(script.name, script.owner, script_tool(script.name, script.text)))
        except DefinitionError as error:
            rows.append(row(script.name, script.owner, error))
    return rows
