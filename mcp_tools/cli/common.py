"""What the commands share: options, and a gateway for the length of one command."""

import logging
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from mcp_tools.cli.display import printable
from mcp_tools.common.exact_json import spaced
from mcp_tools.common.text import did_you_mean
from mcp_tools.errors import Code, ConfigError, ToolError

if TYPE_CHECKING:
    from mcp_tools.catalog import SourceView
    from mcp_tools.config import Config
    from mcp_tools.gateway import Gateway

T = TypeVar("T")


@contextmanager
def _failure_as_json() -> Iterator[None]:
    try:
        yield
    except ToolError as error:
        print_json({"error": error.to_dict()})
        raise typer.Exit(1) from None


def _use_json(ctx: typer.Context, as_json: bool) -> bool:
    """With `--json`, a `ToolError` from anywhere in the command is printed as JSON too."""
    if as_json:
        ctx.with_resource(_failure_as_json())
    return as_json


ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="A config.toml, or a client's own JSON."),
]
JsonOption = Annotated[bool, typer.Option("--json", callback=_use_json, help="Print JSON.")]


def duration(text: str) -> timedelta:
    """Parse an option such as `15m`."""
    units = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
    with suppress(KeyError, ValueError, OverflowError):
        span = timedelta(**{units[text[-1:]]: float(text[:-1])})
        if timedelta() < span <= timedelta(days=36_500):
            return span
    raise typer.BadParameter("write it like 90s, 15m, 2h or 7d")


def is_caller(typed: str | None, caller: str) -> bool:
    """Whether `--caller` chooses this caller, by its id or its token's name. None chooses all."""
    return typed in (None, caller) or (typed != "local" and caller == f"token:{typed}")


def log_to_stderr(level: int = logging.WARNING) -> None:
    from mcp_tools.logs import log_to

    log_to(logging.StreamHandler(), level)


def log_nothing() -> None:
    """Drop log lines, for a command whose output already reports each problem."""
    logging.basicConfig(handlers=[logging.NullHandler()])


def run_async(work: Callable[..., Awaitable[T]], *arguments: Any) -> T:
    """Run a command's work. What packs print goes to stderr, to keep stdout for the result."""
    import anyio

    with redirect_stdout(sys.stderr):
        return anyio.run(work, *arguments)


def with_gateway(config: "Config | Path | None", work: "Callable[[Gateway], Awaitable[T]]") -> T:
    """Open a gateway, run `work` on it, and close it."""
    from mcp_tools.gateway import Gateway

    async def run() -> T:
        async with Gateway(config) as gateway:
            gateway.client.answer_nothing()
            return await work(gateway)

    log_to_stderr()
    return run_async(run)


async def listed_source(gateway: "Gateway", name: str) -> "SourceView":
    """The source of this name, started and listed. Raises its fault, if it has one."""
    catalog = gateway.catalog
    await catalog.read_accounts(gateway.caller)
    sources = catalog.current(gateway.caller).sources
    if name not in sources:
        raise ConfigError(f"No source named {name} is turned on.{did_you_mean(name, sources)}")
    await sources[name].mount.wake()
    source = sources[name].mount.view()
    if error := catalog.fault(source):
        raise error
    return source


async def require_sources(gateway: "Gateway") -> None:
    """Fail if any source is broken, for work that needs every tool.

    A source that was never set up does not count as broken.
    """
    await gateway.catalog.wait()
    causes = [
        f"{mount.name} is {mount.state}: {mount.error.message}"
        for mount in gateway.catalog.mounts.values()
        if mount.error and mount.is_broken
    ]
    if causes:
        step = "Fix each source, or give it enabled = false."
        raise ToolError(Code.SOURCE_UNAVAILABLE, printable("\n".join(causes)), next=step)


def print_json(value: Any) -> None:
    typer.echo(spaced(value, indent=2))
