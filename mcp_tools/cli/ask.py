"""`export` and `ask`: the catalog's tools for a model that is reached through its API."""

from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from mcp_tools.cli.common import ConfigOption, JsonOption, print_json, require_sources, with_gateway
from mcp_tools.cli.display import (
    confirm_at_terminal,
    one_line,
    print_data,
    print_note,
    wait_until_ready,
)
from mcp_tools.tool import Json

if TYPE_CHECKING:
    from mcp_tools.agent import Run
    from mcp_tools.agent.turn import Step
    from mcp_tools.gateway import Gateway


app = typer.Typer()

_CHAT_TOOL_LIMIT = 128
EXIT_INCOMPLETE = 3
MODEL_HELP = "FORMAT:NAME, such as anthropic:NAME, openai-responses:NAME or openai-chat:NAME."

Api = Literal["openai-chat", "openai-responses", "anthropic"]
UrlOption = Annotated[str | None, typer.Option(help="A compatible server, such as a local one.")]
KeyOption = Annotated[
    str | None, typer.Option("--key-env", metavar="NAME", help="The variable with the model's key.")
]
TopKOption = Annotated[
    int | None, typer.Option(min=1, max=100, help="Show the model so many tools, and no search.")
]


@app.command()
def export(
    format: Annotated[Api, typer.Option(help="The API that will get the tools.")],
    strict: Annotated[bool, typer.Option("--strict", help="Where a schema allows it.")] = False,
    everything: Annotated[bool, typer.Option("--all", help="The whole catalog.")] = False,
    config: ConfigOption = None,
    # Not `JsonOption`: a failure must not end up in the file that the tools are piped to.
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = True,
) -> None:
    """Print the JSON array for a model API's tools field."""
    from mcp_tools.agent import Toolbox

    async def work(gateway: "Gateway") -> list[Json]:
        toolbox = Toolbox(gateway, format, strict=strict)
        if not everything:
            return await toolbox.definitions(remembered=False)
        await require_sources(gateway)
        return await toolbox.all_definitions()

    definitions = with_gateway(config, work)
    print_json(definitions)
    if format == "openai-chat" and len(definitions) > _CHAT_TOOL_LIMIT:
        limit = f"Chat Completions takes {_CHAT_TOOL_LIMIT} at once"
        typer.echo(f"These are {len(definitions):,} tools; {limit}.", err=True)


@app.command()
def ask(
    request: Annotated[list[str], typer.Argument(help="What you want, in plain words.")],
    model: Annotated[str, typer.Option(envvar="MCP_TOOLS_MODEL", help=MODEL_HELP)],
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
            second = None
            if fallback:
                second = await enter(open_model(fallback, url=fallback_url, stream=True))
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

    run = with_gateway(config, work)
    if as_json:
        print_json(run.to_dict())
    elif run.answer:
        print_data(run.answer)
    if run.reason is not Reason.ANSWERED:
        typer.echo(f"The run ended early: {run.reason.replace('_', ' ')}.", err=True)
        raise typer.Exit(1 if run.reason is Reason.MODEL_FAILED else EXIT_INCOMPLETE)


def _print_step(step: "Step") -> None:
    from mcp_tools.agent import CallStep
    from mcp_tools.agent.formats.base import json_text
    from mcp_tools.replies import text_of

    if isinstance(step, CallStep):
        error = step.error
        outcome = f"{error['code']}: {error['message']}" if error else text_of(step.result)
        call = f"{step.call.name} {json_text(step.call.arguments)}"
        print_note(f"> {one_line(call[:2_000], 200)}")
        print_note(f"  {one_line(outcome[:2_000], 200)}")
    elif step.turn is None:
        print_note(step.error)
    elif step.turn.calls:  # Any other turn is the answer.
        print_note(step.turn.text.strip())
