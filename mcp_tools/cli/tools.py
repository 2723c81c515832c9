"""The commands that do what a model does: search, describe, call, run and list."""

import json
import re
import sys
from typing import Annotated

import typer

from mcp_tools.cli.common import ConfigOption, JsonOption, print_json
from mcp_tools.cli.display import (
    print_data,
    print_note,
    print_table,
    print_text,
    printable,
    terminal_step,
)
from mcp_tools.cli.remote import run_anywhere
from mcp_tools.common.exact_json import spaced
from mcp_tools.errors import Code, ToolError
from mcp_tools.tool import Json, Risk

app = typer.Typer()

_PAIR = re.compile(r"""[^\s{'"=][^=]*=""")


@app.command()
def search(
    query: Annotated[list[str], typer.Argument(help="What you want to do, in plain words.")],
    also: Annotated[
        list[str] | None, typer.Option("--and", help="Another need. Give it up to seven times.")
    ] = None,
    pack: Annotated[str | None, typer.Option(help="Search only this pack.")] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help="Hits on a page: 5, or 3 for each of several needs.")
    ] = None,
    page: Annotated[int, typer.Option(min=1, help="Which page of hits.")] = 1,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find tools by what they do."""
    first, others = _utf8(" ".join(query)), [_utf8(need) for need in also or ()]
    found = run_anywhere(
        "search", config, query=first, queries=others, pack=pack, limit=limit, page=page
    )
    _print_found(found, as_json)


@app.command("list")
def list_(
    pack: Annotated[str | None, typer.Argument(help="List this pack's tools.")] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the packs, or one pack's tools."""
    _print_found(run_anywhere("list", config, pack=pack), as_json)


@app.command()
def describe(
    names: Annotated[list[str], typer.Argument(help="Tools, as search names them.")],
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show tools' full definitions."""
    found = run_anywhere("describe", config, names=names)
    if as_json:
        print_json(found)
    else:
        for tool in found["tools"]:
            _print_definition(tool)
        for error in found.get("errors", {}).values():
            print_note(f"{error['message']} {terminal_step(ToolError(**error))}")
    raise typer.Exit(1 if "errors" in found else 0)


@app.command()
def call(
    name: Annotated[str, typer.Argument(help="A tool, as search names it.")],
    arguments: Annotated[
        list[str] | None,
        typer.Argument(help="Pairs such as path=a.txt, or a JSON object, or - to read one."),
    ] = None,
    key: Annotated[str | None, typer.Option("--idempotency-key", help="Run at most once.")] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run one tool and print its whole result."""
    words = [_utf8(word) for word in arguments or ()]
    given = _arguments_in(words)
    result = run_anywhere("call", config, name=name, given=given, key=key, as_json=as_json)
    _print_result(result, as_json)


@app.command()
def run(
    file: Annotated[typer.FileBinaryRead, typer.Argument(help="A script, or - to read one.")],
    max_risk: Annotated[Risk, typer.Option(help="Refuse any riskier call.")] = Risk.ADMIN,
    key: Annotated[
        str | None, typer.Option("--idempotency-key", help="Go on from an earlier run.")
    ] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a script that calls tools, and print its result."""
    text = _utf8(file.read())
    result = run_anywhere("run", config, text=text, max_risk=max_risk, key=key, as_json=as_json)
    _print_result(result, as_json)


def _print_result(result: Json, as_json: bool) -> None:
    """Print a result's data, and the gateway's notes to stderr, so that the data can be piped."""
    print_note(result["remark"])
    sent = result["sent"]
    if as_json:
        print_json(sent)
        return
    for block in sent["content"]:
        if block["type"] == "text":
            print_data(block["text"])
        else:
            print_note(f"[{block.get('mimeType', block['type'])}: use --json to get it]")
    if not sent["content"] and "structuredContent" in sent:
        print_json(sent["structuredContent"])


def _utf8(given: str | bytes) -> str:
    """Read input as UTF-8. In an ASCII locale, other characters arrive as escaped bytes."""
    data = given.encode(errors="surrogateescape") if isinstance(given, str) else given
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        message = f"The input is not UTF-8, at byte {error.start}."
        raise ToolError(Code.INVALID_ARGUMENTS, message, next="Convert it to UTF-8.") from None


def _arguments_in(words: list[str]) -> str | Json:
    """A call's arguments from the command line: JSON text, `name=value` pairs, or `-` for stdin.

    A pair's value is text. The call reads it as JSON where the tool's schema takes no text.
    """
    if not words:
        return "{}"  # An empty object would be taken for one that a client had emptied.
    if words == ["-"]:
        return _checked_json(_utf8(sys.stdin.buffer.read()))
    if not _PAIR.match(words[0]):
        return _checked_json(" ".join(words))
    pairs: Json = {}
    for word in words:
        name, _, value = word.partition("=")
        if name in pairs or not _PAIR.match(word):
            cause = f"{name} is given twice." if name in pairs else f"{word!r} is not name=value."
            step = 'Give each name once, and quote a pair that has spaces: "name=two words".'
            raise ToolError(Code.INVALID_ARGUMENTS, cause, next=step)
        pairs[name] = value
    return pairs


def _checked_json(text: str) -> str:
    try:
        json.loads(text.strip() or "{}")
    except (ValueError, RecursionError) as error:
        step = (
            "Your shell may have taken the quotes, as Windows' do. "
            'Write pairs such as "name=two words", or give - and pipe the JSON in.'
        )
        message = f"The arguments are not JSON: {error}."
        raise ToolError(Code.INVALID_ARGUMENTS, message, next=step) from None
    return text


def _print_found(found: Json, as_json: bool) -> None:
    if as_json:
        print_json(found)
        return
    if "packs" in found:
        rows = [
            (p["name"], p["tools"], p["state"], f"{p['summary']}\n{p.get('note', '')}".strip())
            for p in found["packs"]
        ]
        print_table(["Pack", "Tools", "State", "Summary"], rows)
    elif "results" in found:
        for result in found["results"]:
            typer.secho(printable(result["query"]), bold=True)
            _print_found(result, as_json=False)
            typer.echo()
    else:
        hits = [(t["name"], t["risk"], f"{t['summary']}\n{t['signature']}") for t in found["tools"]]
        print_table(["Tool", "Risk", "Summary and signature"], hits)
        for tool in found["tools"]:
            if "returns" in tool:
                print_note(f"{tool['name']} returns {tool['returns']}")
        if "more" in found and "page" not in found:  # A single query's note offers its next page.
            print_note(f"Next: {', '.join(found['more'])}")
    print_note(found.get("note", "").replace("More: page=", "More: --page "))


def _print_definition(tool: Json) -> None:
    from mcp_tools.schemas import Shape
    from mcp_tools.schemas.shape import type_name

    typer.secho(f"{tool['name']} ({tool['risk']})", bold=True)
    print_text(tool["description"] + "\n")
    if "changed" in tool:
        typer.echo(f"Its server changed it at {tool['changed']}. See: mcp-tools changes\n")
    shape = Shape.of(tool["inputSchema"])
    rows = [
        (
            name,
            type_name(field),
            "required" if name in shape.required else _default(field.keyword("default")),
            field.keyword("description", ""),
        )
        for name, field in shape.properties.items()
    ]
    if rows:
        print_table(["Parameter", "Type", "Default", "Description"], rows)
    if "returns" in tool:
        print_text(f"Returns: {tool['returns']}")
    for example in tool.get("examples", ()):
        print_text(f"Example: {example}")
    for code, when in tool.get("errors", {}).items():
        print_text(f"Error {code}: {when}")
    if "script" in tool:
        print_text(f"Script:\n{tool['script'].rstrip()}")
    typer.echo()


def _default(value: object) -> str:
    return "" if value is None else spaced(value)
