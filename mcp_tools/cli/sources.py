"""`add` and `remove`: a config's sources, changed without an editor."""

import logging
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from mcp_tools.cli.common import ConfigOption, JsonOption, print_json, with_gateway
from mcp_tools.cli.display import print_text
from mcp_tools.cli.risks import offer_known_risks
from mcp_tools.common.text import counted, did_you_mean
from mcp_tools.errors import ConfigError, ToolError
from mcp_tools.tool import Json

if TYPE_CHECKING:
    from mcp_tools.config import Config
    from mcp_tools.editing.additions import Trial
    from mcp_tools.gateway import Gateway

app = typer.Typer()

_PACKAGE = "To install a package, write: pack add SPEC."
_FORMS = (
    f"Write: add NAME -- COMMAND ARGS…, add NAME URL, add NAME --spec FILE, or add PACK. {_PACKAGE}"
)
_MEANT_SPEC = "For an OpenAPI document, write --spec before its URL. "
_NOT_ADDED = "Nothing was added. Fix that and run this again, or add --no-start to save it untried."


class _WithCommand(TyperCommand):
    """Sets apart what follows `--`, so that a server's options are never taken for ours."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta["command"] = args[end + 1 :]
        try:
            return super().parse_args(ctx, args[:end])
        except Exception as error:
            # Typer does not publish the class of this error.
            if end == len(args) and type(error).__name__ == "NoSuchOption":
                ctx.fail(f"{error}. If it is the server's, put -- before its command.")
            raise


def _option(*names: str, value: str | None = None, help: str) -> Any:
    return typer.Option(*names, metavar=value, help=help)


@app.command(cls=_WithCommand)
def add(
    ctx: typer.Context,
    name: Annotated[str, typer.Argument(help="Its tools are called NAME__TOOL.")],
    more: Annotated[list[str] | None, typer.Argument(metavar="URL | PACK | -- COMMAND")] = None,
    env: Annotated[
        list[str] | None,
        _option("--env", "-e", value="NAME[=VALUE]", help="Set a variable, or pass one on."),
    ] = None,
    cwd: Annotated[Path | None, _option(value="DIR", help="Run it there, and not here.")] = None,
    header: Annotated[
        list[str] | None, _option("--header", "-H", value="'NAME: VALUE'", help="Send a header.")
    ] = None,
    transport: Annotated[
        Literal["http", "sse"] | None, _option(help="Where the URL does not show it.")
    ] = None,
    spec: Annotated[str | None, _option(value="FILE|URL", help="An OpenAPI document.")] = None,
    base_url: Annotated[str | None, _option(value="URL", help="The API's address.")] = None,
    pack: Annotated[Path | None, _option(value="FILE", help="A pack of your own.")] = None,
    root: Annotated[
        list[Path] | None, _option(value="DIR", help="A folder that the pack may reach.")
    ] = None,
    per_caller: Annotated[
        bool, _option("--per-caller", help="Each caller uses a credential of their own.")
    ] = False,
    variables: Annotated[
        bool, _option("--variables", help="Have the gateway fill in ${NAME} and ${file:PATH}.")
    ] = False,
    replace: Annotated[bool, _option("--replace", help="Change one that is there.")] = False,
    no_start: Annotated[bool, _option("--no-start", help="Save it without trying it.")] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add a server, an API or a pack to the config, if it starts."""
    from mcp_tools.common.http import origin_of
    from mcp_tools.config.base import is_url
    from mcp_tools.editing.additions import Tables

    command, words, tables = ctx.meta["command"], more or [], Tables(variables)
    names = [name]
    if command and not words:
        _refuse_options(ctx, "a command", but={"env", "cwd"})
        section, table = "servers", tables.command(command, env or [], cwd)
    elif command or (words and (spec or pack)):
        raise ConfigError(_FORMS)
    elif spec:
        _refuse_options(ctx, "--spec", but={"spec", "base_url", "header"})
        section, table = "apis", tables.api(spec, base_url, header or [])
    elif len(words) == 1 and (is_url(words[0]) or (variables and words[0].startswith("${"))):
        _refuse_options(ctx, "a URL", but={"header", "transport"})
        section, table = "servers", tables.url(words[0], header or [], transport)
    elif pack and (pack.suffix in (".whl", ".gz") or pack.is_dir()):
        raise ConfigError(f"--pack takes a Python file. {_PACKAGE}")
    else:
        names = [name] if pack else _packs([name, *words], config)
        _refuse_options(ctx, "a pack", but={"pack", "root"})
        section, table = "packs", tables.pack(pack, root or [])

    table["per_caller"] = per_caller
    loaded, trials = _add(config, section, names, table, replace, no_start)
    notes = [note for each, trial in trials.items() for note in _notes(loaded, each, trial)]
    if table.get("base_url") and not base_url:
        notes.append(f"Its headers go only to {origin_of(table['base_url'])}, saved as base_url.")
    if "$${" in str(table) and not variables:
        notes.append("${…} was saved as plain text. To have it filled in: --variables --replace.")
    if as_json:
        added = {each: trial.to_dict() for each, trial in trials.items()}
        print_json({"config": str(loaded.file), "added": added, "notes": notes})
    else:
        lines = [f"Added {each}{_outcome(trial)}." for each, trial in trials.items()]
        print_text("\n".join([*lines, f"Wrote {loaded.file}", *notes]))
        offer_known_risks(trials[name].known_risks, config)


def _refuse_options(ctx: typer.Context, form: str, but: set[str]) -> None:
    for option in ("env", "cwd", "header", "transport", "spec", "base_url", "pack", "root"):
        if ctx.params[option] and option not in but:
            raise ConfigError(f"--{option.replace('_', '-')} does not go with {form}.")


def _packs(names: list[str], file: Path | None) -> list[str]:
    from mcp_tools.editing.editor import ConfigEditor
    from mcp_tools.sources.python import installed_packs

    known = {*installed_packs(), *ConfigEditor(file).tables("packs")}
    for name in names:
        if name not in known:
            raise ConfigError(f"There is no pack named {name}.{did_you_mean(name, known)} {_FORMS}")
    return list(dict.fromkeys(names))


def _add(
    file: Path | None, section: str, names: list[str], table: Json, replace: bool, no_start: bool
) -> "tuple[Config, dict[str, Trial]]":
    """Try the sources and then save them, so that a running server never gets a broken one."""
    from mcp_tools.editing.additions import Trial, add_source, try_source
    from mcp_tools.editing.editor import ConfigEditor, editing

    def change(config: ConfigEditor) -> "Config":
        for name in names:
            add_source(config, section, name, table, replace=replace)
        return config.load()

    async def try_each(gateway: "Gateway") -> dict[str, Trial]:
        logging.getLogger("mcp_tools").setLevel(logging.ERROR)  # The outcome says it all, once.
        try:
            return {name: await try_source(gateway, name) for name in names}
        except ToolError as error:
            hint = _MEANT_SPEC if "it is not MCP" in error.message else ""
            raise error.but(next=hint + _NOT_ADDED) from None

    trials = dict.fromkeys(names, Trial())
    if not no_start:
        trials = with_gateway(change(ConfigEditor(file)), try_each)
    with editing(file) as config:  # Read again, since a first download can take minutes.
        loaded = change(config)
        if replace:
            config.back_up()
    return loaded, trials


def _outcome(trial: "Trial") -> str:
    if trial.tools is None:
        return ", which needs a login" if trial.needs_login else ", without starting it"
    return f", with {counted(trial.tools, 'tool')}"


def _notes(config: "Config", name: str, trial: "Trial") -> Iterator[str]:
    from mcp_tools.sources.advice import login_command
    from mcp_tools.sources.python import installed_packs

    if name in config.personal and config.personal[name].credential_kind:
        yield f"Each caller connects an account. For your own, run: {login_command(config, name)}"
    elif trial.needs_login:
        if config.servers[name].headers:
            yield "If a header was meant to sign you in, the server did not accept it."
        yield f"To log in, run: {config.command('login', name)}"
    yield from (f"Skipped {tool}: {cause}" for tool, cause in trial.skipped.items())
    if trial.without_risk:
        yield (
            f"Tools that declare no risk count as destructive, and {name} has "
            f"{len(trial.without_risk)}. To set their risks, run: {config.command('risks', name)}"
        )
    if config.builtin and name in installed_packs() and name not in config.packs:
        yield f"It takes the place of the pack {name}. To have both, give it another name."


@app.command()
def remove(
    name: Annotated[str, typer.Argument(help="A server, an API or a pack.")],
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Take a source out of the config, with its pins, [tools] tables and stored credentials."""
    import anyio

    from mcp_tools.config.home import Home
    from mcp_tools.editing.removal import delete_credentials, loaded, remove_source
    from mcp_tools.sources.python.installs import Installs

    before = loaded(config)
    removal = remove_source(config, name)
    if known := before or loaded(config):
        removal.notes += anyio.run(delete_credentials, known, name)
    anyio.run(Installs(Home.default(), Path(removal.config)).remove, name)
    if as_json:
        print_json(asdict(removal))
        return
    lines = [f"Turned off {name}."] if removal.turned_off else []
    lines += [f"Removed {part}." for part in removal.removed]
    lines += [f"Backup: {removal.backup}"] if removal.backup else []
    print_text("\n".join(lines + removal.notes))
