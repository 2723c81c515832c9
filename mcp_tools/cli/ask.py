"""`ask`: a model answers with the catalog's tools."""

import sys
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Annotated

import typer

from mcp_tools.cli.approve import confirm_at_terminal
from mcp_tools.cli.common import ConfigOption, JsonOption, print_json, with_gateway
from mcp_tools.cli.display import print_note, printable, wait_until_ready
from mcp_tools.common.text import shorten

if TYPE_CHECKING:
    from mcp_tools.agent import Run
    from mcp_tools.agent.trace import Step
    from mcp_tools.gateway import Gateway

app = typer.Typer()

_INCOMPLETE = 3
_MODEL = "FORMAT:NAME, such as anthropic:NAME, openai-responses:NAME or openai-chat:NAME."

UrlOption = Annotated[str | None, typer.Option(help="A compatible server, such as a local one.")]
KeyOption = Annotated[
    str | None, typer.Option("--key-env", metavar="NAME", help="The variable with the model's key.")
]
TopKOption = Annotated[
    int | None, typer.Option(min=1, max=100, help="Show the model so many tools, and no search.")
]


@app.command()
def ask(
    request: Annotated[list[str], typer.Argument(help="What you want, in plain words.")],
    model: Annotated[str, typer.Option(envvar="MCP_TOOLS_MODEL", help=_MODEL)],
    url: UrlOption = None,
    key_variable: KeyOption = None,
    fallback: Annotated[str | None, typer.Option(help="Takes over if the model fails.")] = None,
    fallback_url: Annotated[str | None, typer.Option(help="The fallback's server.")] = None,
    top_k: TopKOption = None,
    strict: Annotated[bool, typer.Option("--strict", help="Use strict schemas.")] = False,
    max_turns: Annotated[int, typer.Option(min=1)] = 20,
    max_calls: Annotated[int, typer.Option(min=0)] = 60,
    max_tokens: Annotated[int, typer.Option(min=1, help="In and out, in all.")] = 500_000,
    max_seconds: Annotated[float, typer.Option(min=1)] = 600,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Have a model answer with the catalog's tools. Steps go to stderr, the answer to stdout."""
    from mcp_tools.agent import Agent, Budget, Reason
    from mcp_tools.agent.model import open_model

    async def work(gateway: "Gateway") -> "Run":
        async with AsyncExitStack() as stack:
            enter = stack.enter_async_context
            first = await enter(open_model(model, url=url, key_variable=key_variable, stream=True))
            second = (
                await enter(open_model(fallback, url=fallback_url, stream=True))
                if fallback
                else None
            )
            await wait_until_ready(gateway)
            agent = Agent(
                gateway,
                first,
                fallback=second,
                budget=Budget(max_turns, max_calls, max_tokens, max_seconds),
                top_k=top_k,
                strict=strict,
                confirm=confirm_at_terminal,
                on_step=_print_step,
            )
            return await agent.run(" ".join(request))

    run = with_gateway(config, work, as_json=as_json)
    if as_json:
        print_json(run.to_dict())
    elif run.answer:
        typer.echo(
            (printable(run.answer) if sys.stdout.isatty() else run.answer).encode(errors="replace")
        )
    if run.reason is not Reason.ANSWERED:
        typer.echo(f"The run ended early: {run.reason.replace('_', ' ')}.", err=True)
        raise typer.Exit(1 if run.reason is Reason.MODEL_FAILED else _INCOMPLETE)


def _print_step(step: "Step") -> None:
    from mcp_tools.agent import CallStep
    from mcp_tools.agent.formats.base import json_text
    from mcp_tools.replies import text_of

    if isinstance(step, CallStep):
        error = step.error
        outcome = f"{error['code']}: {error['message']}" if error else text_of(step.result)
        print_note(f"> {_line(f'{step.call.name} {json_text(step.call.arguments)}')}")
        print_note(f"  {_line(outcome)}")
    elif step.turn is None or step.turn.calls:
        print_note(step.turn.text.strip() if step.turn else step.error)


def _line(text: str) -> str:
    return shorten(" ".join(text[:2_000].split()), 200)
