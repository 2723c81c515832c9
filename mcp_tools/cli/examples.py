"""`examples`: a model writes the searches that should find a source's tools."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mcp_tools.cli.ask import EXIT_INCOMPLETE, MODEL_HELP, KeyOption, UrlOption
from mcp_tools.cli.common import ConfigOption, listed_source, with_gateway
from mcp_tools.cli.display import (
    confirm_at_terminal,
    one_line,
    print_note,
    print_table,
    print_text,
    wait_for_sources,
)
from mcp_tools.common.text import counted, enumerate_within, spelt
from mcp_tools.errors import ConfigError, McpToolsError, ModelError

if TYPE_CHECKING:
    from mcp_tools.agent.model import Model
    from mcp_tools.examples.collection import Collection
    from mcp_tools.examples.gain import Gain
    from mcp_tools.examples.writing import Reply
    from mcp_tools.gateway import Gateway
    from mcp_tools.secrets import Secrets

app = typer.Typer()

_CHAT_BATCH = 40
"""Tools in a printed prompt. Their searches are about as much as a chat gives in one reply."""


@app.command()
def examples(
    name: Annotated[str, typer.Argument(help="A server, an API or a pack.")],
    model: Annotated[str | None, typer.Option(envvar="MCP_TOOLS_MODEL", help=MODEL_HELP)] = None,
    url: UrlOption = None,
    key_variable: KeyOption = None,
    yes: Annotated[bool, typer.Option("--yes", help="Send to the model without asking.")] = False,
    prints: Annotated[bool, typer.Option("--print", help="Print a prompt for any chat.")] = False,
    read: Annotated[
        str | None, typer.Option(metavar="FILE", help="Take the chat's reply. - is stdin.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write here, and not beside the config.")
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Have a model write example searches for the tools that lack them."""
    if prints and read is not None:
        raise typer.BadParameter("use --print first, and --read once you have the reply")
    if not prints and read is None and not model:
        raise typer.BadParameter("give --model FORMAT:NAME, or use any chat by --print and --read")

    from mcp_tools.agent.model import open_model
    from mcp_tools.examples.collection import Collection

    file = out or _users_file(name, config)
    reply = None if read is None else _read(read)

    async def work(gateway: "Gateway") -> "tuple[Collection, str, Gain | None]":
        collection = Collection(await listed_source(gateway, name), gateway.config, file)
        if reply is not None:
            _take(reply, collection)
        elif prints:
            return collection, _prompt(collection, gateway.config.secrets), None
        elif model and collection.lacking():
            async with open_model(model, url=url, key_variable=key_variable, stream=True) as opened:
                await _get_consent(collection, opened, yes)
                await _write(collection, opened, gateway)
        return collection, "", await _measure(gateway, collection)

    collection, prompt, gain = with_gateway(config, work)
    if prompt:
        typer.echo(spelt(prompt))
    elif prints:
        print_note(f"No tool of {name} lacks examples.")
    else:
        _print_outcome(collection, gain, "--print" if reply is not None else "this")
        if reply is None and collection.lacking():
            raise typer.Exit(EXIT_INCOMPLETE)


def _users_file(name: str, config: Path | None) -> Path:
    from mcp_tools.config import ConfigFile
    from mcp_tools.config.examples import SUFFIX

    try:
        return ConfigFile(config).path.with_name(name + SUFFIX)
    except ValueError:
        raise ConfigError(f"No file can be named after {name}. Rename the source.") from None


def _read(file: str) -> str:
    from mcp_tools.config.file import read_text

    if file != "-":
        return read_text(Path(file))
    try:
        return sys.stdin.buffer.read().decode()
    except UnicodeDecodeError:
        raise McpToolsError("The reply is not UTF-8 text. Save it as UTF-8.") from None


def _contents(count: int, source: str) -> str:
    return (
        f"the names, descriptions and parameter names of {counted(count, 'tool')} of {source}, "
        "with its summary and its other tools' names; no credential and no result"
    )


def _prompt(collection: "Collection", secrets: "Secrets") -> str:
    """The prompt for the next tools that lack examples, or nothing if none does."""
    from mcp_tools.examples.writing import INSTRUCTIONS, question

    lacking = collection.lacking()
    if not lacking:
        return ""
    batch, rest = lacking[:_CHAT_BATCH], lacking[_CHAT_BATCH:]
    print_note(f"This prompt holds {_contents(len(batch), collection.source.name)}.")
    print_note("Paste it into a chat, save the reply, and run this again with --read FILE instead.")
    if rest:
        print_note(f"Then --print again, for the other {counted(len(rest), 'tool')}.")
    return f"{INSTRUCTIONS}\n{question(batch, collection.source, secrets)}"


def _take(text: str, collection: "Collection") -> None:
    from mcp_tools.examples.writing import read_reply

    reply = read_reply(text, collection.tools)
    _print_faults(reply, f"tools of {collection.source.name}")
    if not reply.searches:
        raise McpToolsError(
            f"The reply has no search for a tool of {collection.source.name}. Each is a line such "
            'as tool_name: "a search", as the prompt of --print asks.'
        )
    collection.add(reply.searches)


async def _get_consent(collection: "Collection", model: "Model", yes: bool) -> None:
    from mcp_tools.common.http import origin_of

    contents = _contents(len(collection.lacking()), collection.source.name)
    notice = f"This sends to {model.name} at {origin_of(str(model.client.base_url))} {contents}."
    if yes:
        print_note(notice)
        return
    answer = await confirm_at_terminal(notice)
    if answer is None:
        raise McpToolsError(f"{notice}\nNothing was sent: there is no terminal to ask. Add --yes.")
    if not answer:
        raise McpToolsError("Nothing was sent.")


async def _write(collection: "Collection", model: "Model", gateway: "Gateway") -> None:
    from mcp_tools.examples.writing import write_examples

    total = len(collection.lacking())

    def show_progress(reply: "Reply") -> None:
        _print_faults(reply, "tools that were asked for")
        print_note(f"{total - len(collection.lacking()):,} of {counted(total, 'tool')} done.")

    try:
        await write_examples(collection, model, gateway.config.secrets, show_progress)
    except ModelError as error:
        if not collection.added:
            raise
        saved = f"What it wrote is in {collection.file}. Run this again for the rest."
        raise ModelError(f"{error}\n{saved}") from None


async def _measure(gateway: "Gateway", collection: "Collection") -> "Gain | None":
    from mcp_tools.examples.gain import measure_gain
    from toolindex.evaluation import EvaluationError

    if not collection.added:
        return None
    print_note("Saved. Measuring the gain, which Ctrl-C skips.")
    await wait_for_sources(gateway)
    try:
        return await measure_gain(gateway, collection)
    except EvaluationError as error:
        print_note(str(error))
        return None


def _print_faults(reply: "Reply", wanted: str) -> None:
    if reply.unknown:
        names = enumerate_within((one_line(name, 100) for name in reply.unknown), 400)
        print_note(f"Left out, since they are not {wanted}: {names}.")
    if reply.cut:
        print_note(f"Lines that were cut off, and left out: {reply.cut:,}.")


def _print_outcome(collection: "Collection", gain: "Gain | None", again: str) -> None:
    from toolindex.evaluation import Measure

    added, lacking = collection.added, collection.lacking()
    if added:
        count = sum(map(len, added.values()))
        tools = counted(len(added), "tool")
        print_text(f"Wrote {count:,} searches for {tools} to {collection.file}")
    if gain:
        held = f"On {len(gain.before.outcomes):,} held back, among {counted(gain.tools, 'tool')}"
        rows = (
            [title, *(f"{report.percent(m):.0f}%" for m in (Measure.TOP1, Measure.RECALL))]
            for title, report in (("Before", gain.before), ("After", gain.after))
        )
        print_table([held, "Top-1", "Top-5"], rows)
        typer.echo(
            "These are few, and by the model that wrote the examples, so this is a rough guide.\n"
            "The file keeps the held-back searches too."
        )
    if lacking:
        names = enumerate_within((one_line(tool.own_name, 100) for tool in lacking), 200)
        print_text(f"Still lacking examples: {names}. Run {again} again for them.")
    else:
        print_text(f"No tool of {collection.source.name} lacks examples.")
