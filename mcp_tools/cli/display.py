"""What a person sees at a terminal: safe text, failures, questions, tables and progress bars."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

import typer

from mcp_tools.common.exact_json import spaced
from mcp_tools.common.text import encodable, shorten
from mcp_tools.errors import Code, McpToolsError, ToolError

if TYPE_CHECKING:
    from mcp_tools.gateway import Gateway

SOURCE_PATIENCE = 10.0
"""Seconds after which a command goes on without the sources that are still starting."""

_SCRIPT_DETAILS = ("line", "writes", "returns", "printed")
_CONTROL = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2060-\u2069\ufeff\U000e0000-\U000e007f]"
)


def printable(value: object) -> str:
    """The text with control characters escaped, so that a terminal shows and never obeys them."""
    text = encodable(str(value)).replace("\r\n", "\n")
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str, limit: int) -> str:
    """The text on one line of at most `limit` bytes, so that it cannot pass for our own output."""
    return shorten(" ".join(text.split()), limit)


def terminal_step(error: ToolError) -> str:
    """An error's next step, with a command or an option in place of a meta-tool.

    It goes by the meta-tool's name alone, so it holds however the step is worded.
    """
    step = re.sub(r"\bsearch_tools\b", "`mcp-tools search`", error.next)
    if error.code == Code.WRONG_CALL_TOOL:  # Only `run` limits the risk.
        sentence = r"\w[^.]*\bcall_\w+_tool\b[^.]*"
        step = re.sub(sentence, "Raise --max-risk to that risk", step)
    return step


def failure_text(error: ToolError) -> str:
    """An error's message, its next step, and the details that a person needs for that step."""
    lines = [str(error), terminal_step(error)]
    for key, value in error.details.items():
        if f"details.{key}" in error.next or (key in _SCRIPT_DETAILS and value):
            shown = value if isinstance(value, str) else spaced(value)
            lines.append(f"{key}: {shown}")
    return printable("\n".join(lines))


def print_text(text: str) -> None:
    typer.echo(printable(text))


def print_data(text: str) -> None:
    """Print a result: escaped for a terminal, and byte for byte to a pipe."""
    typer.echo(printable(text) if sys.stdout.isatty() else text.encode(errors="replace"))


def print_note(note: str | None) -> None:
    if note:
        typer.secho(printable(note), err=True, dim=True)


def ask_at_terminal(question: str) -> bool:
    if not sys.stdin.isatty():
        raise McpToolsError("This needs a person's answer, typed at a terminal.")
    typer.echo(printable(question), err=True)
    answer: str = typer.prompt("Type yes to approve", default="no", show_default=False, err=True)
    return answer.strip().lower() == "yes"


def require_agreement(consequence: str, yes: bool) -> None:
    """End the command, unless the person gave `--yes` or agrees now."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise McpToolsError(f"{consequence} To agree, run it in a terminal or with --yes.")
    typer.confirm(f"{consequence} Go on?", abort=True, err=True)


async def confirm_at_terminal(question: str) -> bool | None:
    """A person's yes or no, or None if there is no terminal to ask at."""
    import anyio.to_thread

    if not sys.stdin.isatty():
        return None
    return await anyio.to_thread.run_sync(ask_at_terminal, question, abandon_on_cancel=True)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    first, *others = columns
    table = Table(
        Column(first, no_wrap=True, style="bold"),
        *(Column(name, overflow="fold") for name in others),
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        show_edge=False,
    )
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console()
    console.width = console.width if console.is_terminal else 160
    console.print(table)


async def wait_for_sources(gateway: "Gateway", pack: str | None = None) -> None:
    """Wait for the sources to start, but not for long, unless `pack` names the one to wait for."""
    import anyio

    with anyio.move_on_after(None if pack else SOURCE_PATIENCE):
        await gateway.catalog.view(
            gateway.caller, patience=None, only=lambda source: pack in (None, source.name)
        )


async def wait_until_ready(gateway: "Gateway", pack: str | None = None) -> None:
    """Wait for sources, the model and the index, with a progress bar on a terminal."""
    import anyio

    with _progress_bar("Starting sources") as show:
        gateway.start()  # The model loads meanwhile.
        await wait_for_sources(gateway, pack)
        await gateway.searcher.follow_catalog()
        while not await anyio.to_thread.run_sync(gateway.index.wait, 0.1):
            stage = gateway.index.progress
            show(description=stage.stage.capitalize(), completed=stage.done, total=stage.total)


@contextmanager
def _progress_bar(description: str) -> Iterator[Callable[..., None]]:
    if not sys.stderr.isatty():
        yield lambda **_: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        yield partial(bar.update, bar.add_task(description, total=None))
