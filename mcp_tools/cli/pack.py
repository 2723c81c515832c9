"""The `pack` commands: for those who write packs, and those who install them."""

import sys
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from mcp_tools.cli import sources
from mcp_tools.cli.common import ConfigOption, JsonOption, log_nothing, print_json, run_async
from mcp_tools.cli.display import print_note, print_table, print_text, printable
from mcp_tools.common.text import counted
from mcp_tools.errors import Code, McpToolsError, ToolError

if TYPE_CHECKING:
    from mcp_tools.authoring import Report
    from mcp_tools.authoring.installing import Candidate
    from mcp_tools.authoring.targets import Finder

T = TypeVar("T")

commands = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app = typer.Typer()
app.add_typer(commands, name="pack", help="Write, install and update packs.")

Targets = Annotated[
    list[str] | None,
    typer.Argument(
        help="A pack, server or API by name, a .py file, a wheel or a project folder. By default, "
        "all that the config serves."
    ),
]
IndexOption = Annotated[
    str | None,
    typer.Option(metavar="URL", help="The package index that it, or what it needs, is on."),
]


@commands.command()
def new(
    name: Annotated[str, typer.Argument(help="The first half of its tools' names.")],
    folder: Annotated[Path | None, typer.Argument(help="Where to put it. Default: NAME")] = None,
    config: ConfigOption = None,
) -> None:
    """Start an installable pack, with one tool and its tests."""
    from mcp_tools.authoring.scaffold import create_project

    folder = (folder or Path(name)).expanduser()
    for file in create_project(name, folder):
        typer.echo(f"Wrote {file}")
    typer.echo(f"In {folder}, run `uv run pytest`. Its README.md has the next steps.")


@commands.command()
def check(
    targets: Targets = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="SPEC", help="Its last version. Default: the one in dist/ or in use."),
    ] = None,
    index: IndexOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find what makes a model use a tool wrongly, and what breaks since the last version.

    A target that ends in .toml is checked as a file of example searches.
    """
    from mcp_tools.authoring import checks
    from mcp_tools.authoring.comparing import compare
    from mcp_tools.config import ConfigFile

    async def work(finder: "Finder") -> "list[Report]":
        files = [word for word in targets or () if word.lower().endswith(".toml")]
        others = [word for word in targets or () if word not in files]
        found = await finder.find(others) if others or not files else []
        if not found and not files:
            raise McpToolsError("The config serves nothing. Name a pack, a file or a folder.")
        reports = []
        for target in found:
            reports.append(await checks.check(target, finder.config))
            await compare(target, reports[-1], finder, against)
        folder = ConfigFile(config).path.parent
        for file in files:
            reports.append(await checks.check_examples_file(Path(file), folder, finder))
        return reports

    reports = _with_finder(work, config, index, as_json)
    ok = not any(report.findings for report in reports)
    if as_json:
        print_json({"ok": ok, "packs": [report.to_dict() for report in reports]})
    else:
        for report in reports:
            _print_report(report)
    raise typer.Exit(0 if ok else 1)


@commands.command("list")
def list_(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """List the installed packs, with their versions and whether they load."""
    from mcp_tools.authoring.targets import pack_statuses

    packs = _with_finder(lambda finder: pack_statuses(finder.config), config, None, as_json)
    if as_json:
        print_json({"packs": [asdict(pack) for pack in packs]})
    else:
        rows = ((p.name, p.origin, p.version or "", p.tools, p.state, p.note) for p in packs)
        print_table(["Pack", "From", "Version", "Tools", "State", "Note"], rows)


@commands.command()
def docs(targets: Targets = None, index: IndexOption = None, config: ConfigOption = None) -> None:
    """Print a tool reference in Markdown."""
    from mcp_tools.authoring.reference import reference

    async def work(finder: "Finder") -> str:
        return await reference(await finder.find(targets or ()), finder.config)

    page = _with_finder(work, config, index)
    typer.echo(printable(page).encode(), nl=False)  # As bytes, so that its line ends stay.


@commands.command()
def add(
    spec: Annotated[str, typer.Argument(help="A wheel, a folder, a git URL, or a name.")],
    index: IndexOption = None,
    name: Annotated[str | None, typer.Option(help="The first half of its tools' names.")] = None,
    config: ConfigOption = None,
) -> None:
    """Install a pack in an environment of its own, and serve it."""
    from mcp_tools.authoring import installing

    log_nothing()
    try:
        added = run_async(installing.add, config, spec, index, name)
    except ToolError as error:
        raise McpToolsError(f"Nothing was added. {error.message}") from None
    for pack in added:
        release = pack.install.environment.release
        print_text(f"Added {pack.name}: {release}, with {counted(pack.tools, 'tool')}.")
        if pack.needs:
            print_note(f"It is off for now. {pack.needs}")


@commands.command()
def update(
    name: Annotated[str | None, typer.Argument(help="Default: all that were added.")] = None,
    to: Annotated[
        str | None,
        typer.Option(metavar="SPEC", help="A version or a package. Default: newest."),
    ] = None,
    index: IndexOption = None,
    yes: Annotated[bool, typer.Option("--yes", help="Take breaking changes unasked.")] = False,
    config: ConfigOption = None,
) -> None:
    """Move a pack to another version, and show what changes. A failure keeps the old one."""
    from mcp_tools.config import load_config
    from mcp_tools.sources.configured import packaged

    if (to or index) and not name:
        raise McpToolsError("With --to or --index, name the pack.")
    log_nothing()
    names = [name] if name else list(packaged(load_config(config)))
    if not names:
        typer.echo("No pack was added with `pack add`.")
    done = [_update(config, each, to, index, yes) for each in names]
    raise typer.Exit(0 if all(done) else 1)


commands.command("remove", help="Take a pack out of the config, and delete its environment.")(
    sources.remove
)


def _update(file: Path | None, name: str, spec: str | None, index: str | None, yes: bool) -> bool:
    """Update one pack. Returns whether it now has the version that was asked for."""
    import anyio

    from mcp_tools.authoring import installing

    async def work() -> bool:
        async with installing.newest(file, name, spec, index) as pack:
            release = pack.install.environment.release
            if not pack.differs:
                print_text(f"{name} is up to date: {release}.{_pin_note(pack)}")
                return True
            print_text(pack.report())
            if not (yes or pack.is_safe or _agrees()):
                print_note("Nothing changed. To take it, run the same command with --yes.")
                return False
            await installing.put_in_force(file, pack)
        print_text(f"Updated {name} to {release}.")
        if pack.included_from and "package" in pack.table:
            print_note(
                f"Your config now overrides {pack.included_from}. To follow its versions again, "
                f"delete package under [packs.{name}]."
            )
        return True

    try:
        return anyio.run(work)
    except ToolError as error:
        typer.echo(printable(f"{name} stays as it was. {error.message}"), err=True)
        return False


def _pin_note(pack: "Candidate") -> str:
    """A sentence that says which file pins the version, if that is why no newer one was sought."""
    if pack.table or not pack.replaces:
        return ""
    file = pack.included_from or "The config"
    return f" {file} names {pack.replaces.shown}. For another version, add --to."


def _agrees() -> bool:
    return sys.stdin.isatty() and typer.confirm("Some changes may break its use. Go on?", err=True)


def _with_finder(
    work: "Callable[[Finder], Awaitable[T]]",
    file: Path | None,
    index: str | None,
    as_json: bool = False,
) -> T:
    from mcp_tools.authoring.targets import Finder
    from mcp_tools.config import load_config

    async def run() -> T:
        async with AsyncExitStack() as stack:
            return await work(Finder(load_config(file), stack, index))

    log_nothing()
    try:
        return run_async(run)
    except McpToolsError as error:
        if not as_json:
            raise
        raise ToolError(Code.INVALID_ARGUMENTS, str(error), next="Fix the cause.") from None


def _print_report(report: "Report") -> None:
    findings = counted(len(report.findings), "finding") if report.findings else "no findings"
    counts = f"{counted(report.tools, 'tool')}, {findings}"
    typer.secho(printable(f"{report.pack}: {counts}"), fg="red" if report.findings else "green")
    for finding in report.findings:
        line = " ".join(f"{finding.subject} [{finding.rule}] {finding.message}".split())
        print_text(f"  {line}")
    fixes = {finding.rule: finding.mend for finding in report.findings}
    for rule, fix in fixes.items():
        typer.echo(f"  Mend [{rule}]: {fix}")
    for note in report.notes:
        print_note(f"  {note}")
