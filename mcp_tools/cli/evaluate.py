"""`mcp-tools eval`: how often search finds the right tool for the user's own requests."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mcp_tools.cli.ask import KeyOption, TopKOption, UrlOption
from mcp_tools.cli.common import ConfigOption, JsonOption, print_json, require_sources, with_gateway
from mcp_tools.cli.display import print_table, print_text, printable, wait_until_ready
from mcp_tools.errors import Code, McpToolsError, ToolError
from mcp_tools.tool import Json

if TYPE_CHECKING:
    from mcp_tools.gateway import Gateway
    from toolindex import ToolIndex
    from toolindex.evaluation import Case, Report, Row, Threshold

app = typer.Typer()

_TITLES = {
    "top1": "Top-1",
    "recall": "Recall@{k}",
    "no_tool_weak": "No tool, marked weak",
    "answerable_weak": "Answerable, marked weak",
}
_FAULTS = {
    "top1": "wrong first hit",
    "recall": "not in the first {k}",
    "no_tool_weak": "not marked weak",
    "answerable_weak": "marked weak",
}
_THRESHOLD_MISSED = 3


def _limit(help: str) -> Any:
    return typer.Option(metavar="N%", help=f"Fail if {help}.")


@app.command("eval")
def evaluate(
    file: Annotated[Path, typer.Argument(help="Requests and their right tools: JSONL or CSV.")],
    strategy: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Measure this one. Repeat to compare.")
    ] = None,
    compare: Annotated[bool, typer.Option("--compare", help="Measure every strategy.")] = False,
    k: Annotated[int, typer.Option("-k", "--k", min=1, max=50, help="The k of recall@k.")] = 5,
    min_top1: Annotated[str | None, _limit("top-1 is lower")] = None,
    min_recall: Annotated[str | None, _limit("recall@k is lower")] = None,
    min_no_tool_weak: Annotated[str | None, _limit("fewer no-tool requests are weak")] = None,
    max_answerable_weak: Annotated[str | None, _limit("more answerable ones are weak")] = None,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="For a file that is not Unicode: cp1252.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="FORMAT:NAME", help="Also measure what it calls.")
    ] = None,
    url: UrlOption = None,
    key_variable: KeyOption = None,
    top_k: TopKOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure how often search finds the right tool."""
    from toolindex import strategy_names
    from toolindex.evaluation import EvaluationError, Measure, Threshold, read_rows

    limits = {
        Measure.TOP1: min_top1,
        Measure.RECALL: min_recall,
        Measure.NO_TOOL_WEAK: min_no_tool_weak,
        Measure.ANSWERABLE_WEAK: max_answerable_weak,
    }
    strategies = [*(strategy or ()), *(strategy_names() if compare else ())]

    async def work(gateway: "Gateway") -> Json:
        reports = await _measure(gateway, rows, strategies, k)
        summary = _summary(reports, thresholds)
        if model:
            from mcp_tools.agent import Agent
            from mcp_tools.agent.model import open_model
            from mcp_tools.agent.selection import measure_selection

            async with open_model(model, url=url, key_variable=key_variable) as opened:
                cases = [outcome.case for outcome in reports[0].outcomes]
                agent = Agent(gateway, opened, top_k=top_k)
                summary["model"] = await measure_selection(agent, cases)
        return summary

    try:
        thresholds = [Threshold.parse(m, text) for m, text in limits.items() if text is not None]
        rows = read_rows(file, encoding)
        summary = with_gateway(config, work)
    except EvaluationError as error:
        if as_json:
            raise ToolError(Code.INVALID_ARGUMENTS, str(error), next="Fix each cause.") from None
        raise McpToolsError(str(error)) from None
    if as_json:
        print_json(summary)
    else:
        _print_summary(summary)
    raise typer.Exit(_THRESHOLD_MISSED if summary["failures"] else 0)


async def _measure(
    gateway: "Gateway", rows: "Sequence[Row]", strategies: Sequence[str], k: int
) -> "list[Report]":
    from anyio.to_thread import run_sync

    from toolindex import Document
    from toolindex.evaluation import EvaluationError, label

    strategies = list(dict.fromkeys(strategies)) or [gateway.config.search.strategy]
    await require_sources(gateway)
    await wait_until_ready(gateway)
    tools = gateway.catalog.tools.values()
    cases = label(rows, [Document(t.name, t.own_name, t.pack, t.description) for t in tools])
    for name in strategies:
        try:
            gateway.index.search("", strategy=name)  # Starts the model, if only this one needs it.
        except ValueError as error:
            raise EvaluationError(str(error)) from None
    await wait_until_ready(gateway)
    return [await run_sync(_report, gateway.index, cases, name, k) for name in strategies]


def _report(index: "ToolIndex", cases: "Sequence[Case]", strategy: str, k: int) -> "Report":
    from rich.console import Console
    from rich.progress import track

    from toolindex.evaluation import EvaluationError, Report, run_case

    console = Console(stderr=True)
    shown = track(cases, strategy, console=console, transient=True, disable=not console.is_terminal)
    try:
        return Report(strategy, k, [run_case(index, case, strategy) for case in shown])
    except EvaluationError as error:
        raise ToolError(
            Code.SOURCE_UNAVAILABLE,
            printable(error),
            next="Make the model and its store available, or use --strategy keyword.",
        ) from None


def _summary(reports: "Sequence[Report]", thresholds: "Sequence[Threshold]") -> Json:
    outcomes = reports[0].outcomes
    answerable = sum(bool(outcome.case.relevant) for outcome in outcomes)
    return {
        "answerable": answerable,
        "no_tool": len(outcomes) - answerable,
        "k": reports[0].k,
        "strategies": {report.strategy: report.to_dict() for report in reports},
        "failures": [
            {
                "strategy": report.strategy,
                "measure": threshold.measure,
                "percent": report.percent(threshold.measure),
                "threshold_percent": float(100 * threshold.share),
            }
            for report in reports
            for threshold in thresholds
            if not threshold.passes(report)
        ],
    }


def _print_summary(summary: Json) -> None:
    """Print the misses, then the figures, where a long list cannot scroll them away."""
    titles = {measure: title.format(k=summary["k"]) for measure, title in _TITLES.items()}
    rows = []
    for name, report in summary["strategies"].items():
        if report["misses"]:
            typer.secho(f"Misses of {name}", bold=True)
            print_text("\n".join(_miss(miss, summary["k"]) for miss in report["misses"]) + "\n")
        figures = (report["percent"][measure] for measure in titles)
        rows.append([name, *("-" if value is None else f"{value:.1f}%" for value in figures)])
    if chosen := summary.get("model"):
        _print_choices(chosen)
    typer.echo(f"Requests: {summary['answerable']} answerable, {summary['no_tool']} with no tool")
    print_table(["Strategy", *titles.values()], rows)
    if chosen:
        print_text(f"Final selection by {chosen['name']}: {chosen['percent']:.1f}% right")
    for failure in summary["failures"]:
        value, limit = failure["percent"], failure["threshold_percent"]
        verdict = f"{value:g}% is {'over' if value > limit else 'under'} {limit:g}%"
        title = titles[failure["measure"]]
        typer.secho(f"Failed: {failure['strategy']}: {title}: {verdict}", fg="red")


def _miss(miss: Json, k: int) -> str:
    faults = ", ".join(_FAULTS[fault].format(k=k) for fault in miss["faults"])
    wanted = (f"{tool} ({f'#{at}' if at else 'not found'})" for tool, at in miss["ranks"].items())
    lines = [_heading(miss), f"  wanted {', '.join(wanted) or 'no tool'}: {faults}"]
    if miss["outranked_by"]:
        lines.append(f"  outranked by {', '.join(miss['outranked_by'])}")
    return "\n".join(lines)


def _heading(miss: Json) -> str:
    return f"Row {miss['row']}: {' '.join(miss['query'].split())}"


def _print_choices(chosen: Json) -> None:
    if chosen["misses"]:
        typer.secho(printable(f"Misses of {chosen['name']}"), bold=True)
    for miss in chosen["misses"]:
        wanted, called = (", ".join(miss[key]) or "no tool" for key in ("wanted", "called"))
        print_text(f"{_heading(miss)}\n  wanted {wanted}, called {called}")
