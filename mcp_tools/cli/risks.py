"""`risks`: a person says what a server's tools can do, where the server does not."""

import logging
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mcp_tools.cli.common import ConfigOption, JsonOption, listed_source, print_json, with_gateway
from mcp_tools.cli.display import one_line, print_note, print_table, print_text, printable
from mcp_tools.errors import ToolError
from mcp_tools.tool import Risk, Tool

if TYPE_CHECKING:
    from mcp_tools.catalog import SourceView
    from mcp_tools.config import Config
    from mcp_tools.gateway import Gateway

app = typer.Typer()

_CHOICES = (Risk.READ, Risk.WRITE, Risk.DESTRUCTIVE)
_VERBS = {
    Risk.READ: "get list search find read describe show fetch view count lookup inspect check "
    "browse diff status info retrieve preview",
    Risk.WRITE: "create add append insert post send upload comment reply open start set update "
    "edit write save put patch move rename copy assign mark commit fork enable",
    Risk.DESTRUCTIVE: "delete remove drop destroy purge erase wipe truncate clear reset kill "
    "terminate revoke overwrite replace uninstall prune cancel",
}
_RISK_OF_VERB = {verb: risk for risk, verbs in _VERBS.items() for verb in verbs.split()}
_CAN_DO_ANYTHING = {"run", "execute", "exec", "eval", "evaluate", "call", "invoke"}
_TAKES_A_PROGRAM = {"query", "sql", "script", "shell", "command"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


@dataclass
class _Survey:
    """The tools that have no risk, and what the phrasebook knows of them."""

    tools: list[Tool] = field(default_factory=list)
    known: dict[Tool, Risk] = field(default_factory=dict)
    lacks_a_server: bool = False

    def add(self, source: "SourceView", config: "Config") -> None:
        from mcp_tools.phrasebook.risks import known_risks

        self.tools += config.without_risk(source.listing.tools)
        self.known |= known_risks(source.listing.tools, source.settings, config)


@app.command()
def risks(
    name: Annotated[
        str | None, typer.Argument(help="A server's name in the config. By default, all of them.")
    ] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Set the risk of servers' tools that declare none."""
    from mcp_tools.editing.editor import ConfigEditor, save_risks

    work = partial(_survey_one, name) if name else partial(_survey, None)
    survey = with_gateway(config, work)
    tools, known = survey.tools, survey.known
    suggested = {tool: suggest_risk(tool.own_name) for tool in tools}
    if as_json:
        described = [
            {"name": tool.name, "description": tool.description, "suggested": risk}
            | {"phrasebook": known.get(tool)}
            for tool, risk in suggested.items()
        ]
        print_json(described)
    elif not tools:
        whose = name or ("the other servers" if survey.lacks_a_server else "every server")
        print_text(f"Every tool of {whose} has a risk.")
    elif not sys.stdin.isatty():
        rows = (
            (tool.name, known.get(tool, ""), suggested[tool] or "", one_line(tool.description, 100))
            for tool in tools
        )
        print_table(["Tool", "Phrasebook", "Name suggests", "Description"], rows)
        print_note("These count as destructive. To set their risks, run this at a terminal.")
    else:
        file = ConfigEditor(config).path  # Refuse a config that cannot take the answers first.
        accepted = offer_known_risks(known, file)
        rest = {tool: risk for tool, risk in suggested.items() if tool not in accepted}
        answers = _interview(rest) if rest else {}
        if answers:
            save_risks(file, answers)
        typer.echo(f"\nSet the risk of {len(accepted | answers)} of {len(tools)} tools in {file}")


def offer_known_risks(known: Mapping[Tool, Risk], config: Path | None) -> dict[Tool, Risk]:
    """Show the phrasebook's risks, and save them all if a person says yes. Returns those saved."""
    from mcp_tools.editing.editor import ConfigEditor, risk_pattern, save_risks

    if not known or not sys.stdin.isatty():
        return {}
    file = ConfigEditor(config).path
    typer.echo(
        "\nThese tools declare no risk, so they count as destructive. The phrasebook has risks\n"
        "for them, which a model labelled. A client may run a read without asking you."
    )
    rows = (
        (f'[tools."{risk_pattern(tool)}"]', risk, one_line(tool.description, 100))
        for tool, risk in known.items()
    )
    print_table(["Table", "Risk", "Description"], rows)
    question = printable(f"Write these {len(known)} to {file}? [y]es or [n]o")
    if not _ask(question, r"|y(es)?|no?").startswith("y"):
        return {}
    save_risks(file, known)
    typer.echo("Saved.")
    return dict(known)


def offer_risks_of(names: Collection[str], config: Path | None) -> None:
    """Offer the phrasebook's risks for servers that have just been added, if a person is there.

    Only a server that the phrasebook has risks for is started, to learn which tools declare none.
    """
    from mcp_tools.config import load_config
    from mcp_tools.phrasebook.risks import has_risks

    if not names or not sys.stdin.isatty():
        return
    loaded = load_config(config)
    servers = {name: table for name, table in loaded.servers.items() if name in names}
    wanted = [name for name, table in servers.items() if table.enabled and has_risks(table)]
    if wanted:
        print_note(f"Starting {', '.join(wanted)}, to find tools that declare no risk.")
        offer_known_risks(with_gateway(loaded, partial(_survey, wanted)).known, config)


def suggest_risk(name: str) -> Risk | None:
    """The risk that a name's verbs imply, if they are known. It is only shown, never applied."""
    words = [word.lower() for word in _WORD.findall(name)]
    if any(_RISK_OF_VERB.get(word) is Risk.DESTRUCTIVE for word in words):
        return Risk.DESTRUCTIVE
    # Later words are mostly nouns, as in get_comment, unless they are joined on: get_or_create.
    verbs = [word for word in words if word in _RISK_OF_VERB or word in _CAN_DO_ANYTHING][:1]
    verbs += [word for joint, word in pairwise(words) if joint in ("and", "or", "then")]
    risks = {_RISK_OF_VERB.get(verb) for verb in verbs}
    if not risks or None in risks or _TAKES_A_PROGRAM.intersection(words):
        return None
    return Risk.WRITE if Risk.WRITE in risks else Risk.READ


async def _survey_one(name: str, gateway: "Gateway") -> _Survey:
    survey = _Survey()
    survey.add(await listed_source(gateway, name), gateway.config)
    return survey


async def _survey(names: Sequence[str] | None, gateway: "Gateway") -> _Survey:
    """Survey these servers, or all. One that cannot be listed is named, and stops no other."""
    import anyio

    async def start(name: str) -> "SourceView | ToolError":
        try:
            return await listed_source(gateway, name)
        except ToolError as error:
            return error

    logging.getLogger("mcp_tools").setLevel(logging.ERROR)  # Each fault is told once, below.
    enabled = [name for name, table in gateway.config.servers.items() if table.enabled]
    names = names or [*enabled, *gateway.config.unresolved]
    survey = _Survey()
    for name, outcome in zip(names, await anyio.amap(start, names), strict=True):
        if isinstance(outcome, ToolError):
            print_note(f"Left out {name}: {one_line(outcome.message, 400)}")
            survey.lacks_a_server = True
        else:
            survey.add(outcome, gateway.config)
    return survey


def _interview(suggested: dict[Tool, Risk | None]) -> dict[Tool, Risk]:
    """Ask once for each group of tools whose names suggest a risk, then for each one left."""
    typer.echo(
        "These tools declare no risk, so they count as destructive. A name is only a hint, and a\n"
        "client may run a read without asking you. Ctrl-C saves none of these answers."
    )
    answers: dict[Tool, Risk] = {}
    for risk in _CHOICES:
        if group := [tool for tool in suggested if suggested[tool] is risk]:
            answers |= dict.fromkeys(_ask_about_group(group, risk), risk)
    for tool in [tool for tool in suggested if tool not in answers]:
        typer.secho(f"\n{tool.name}", bold=True)
        print_text(f"  {one_line(tool.description, 400)}")
        question = "[r]ead, [w]rite, [d]estructive, Enter to skip, or [q]uit and save"
        answer = _ask(question, r"|r(ead)?|w(rite)?|d(estructive)?|q(uit)?")
        if answer.startswith("q"):
            break
        if answer:
            answers[tool] = next(risk for risk in _CHOICES if risk.startswith(answer))
    return answers


def _ask_about_group(group: Sequence[Tool], risk: Risk) -> list[Tool]:
    """The tools that the person agrees have this risk."""
    numbered = {str(number): tool for number, tool in enumerate(group, 1)}
    typer.echo()
    rows = (
        (f"{n:>2} {tool.name}", one_line(tool.description, 100)) for n, tool in numbered.items()
    )
    print_table([f"Names that suggest {risk}", "Description"], rows)
    question = f"Set these to {risk}? [y]es, [n]o, or all but some, as in: but 2 5"
    answer = _ask(question, rf"|y(es)?|no?|but([ ,]+({'|'.join(numbered)}))+")
    if not answer.startswith(("y", "but")):
        return []
    left_out = re.findall(r"\d+", answer)
    return [tool for number, tool in numbered.items() if number not in left_out]


def _ask(question: str, valid: str) -> str:
    while True:
        answer: str = typer.prompt(question, default="", show_default=False).strip().lower()
        if re.fullmatch(valid, answer):
            return answer
        typer.echo("That is not one of the answers.")
