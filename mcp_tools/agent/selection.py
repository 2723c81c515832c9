"""Which tools a model picks for a request. It may search and describe, but nothing is run."""

from collections.abc import Sequence
from contextlib import suppress

from mcp_tools.agent.agent import Agent, Loop
from mcp_tools.agent.running import parsed_arguments
from mcp_tools.agent.turn import ToolCall
from mcp_tools.errors import ToolError
from mcp_tools.meta.run import CALL_TOOLS
from mcp_tools.tool import META_TOOL_NAMES, Json
from toolindex.evaluation import Case

_TURNS = 6


async def measure_selection(agent: Agent, cases: Sequence[Case]) -> Json:
    """The share of cases in which the model picks only relevant tools, or none where none is."""
    misses = []
    for case in cases:
        called = await _first_choice(agent, case.query)
        if bool(called) != bool(case.relevant) or not set(called) <= set(case.relevant):
            miss = {"row": case.row, "query": case.query, "wanted": list(case.relevant)}
            misses.append(miss | {"called": called})
    percent = 100 * (1 - len(misses) / len(cases))
    return {"name": agent.model.name, "percent": round(percent, 1), "misses": misses}


async def _first_choice(agent: Agent, request: str) -> list[str]:
    """The tools of the first turn that calls any. Raises `ModelError`."""
    loop = await Loop.begin(agent, request)
    for _ in range(_TURNS):
        turn = await loop.ask("auto")
        chosen = [name for name in map(_target, turn.calls) if name is not None]
        if chosen or not turn.calls:
            return chosen
        await loop.answer(turn)
    return []


def _target(call: ToolCall) -> str | None:
    """The catalog tool that a call would run. None for a search, or a malformed call."""
    with suppress(ToolError):
        arguments = parsed_arguments(call)
        if call.name in CALL_TOOLS:
            return str(arguments.get("name"))
        if call.name not in META_TOOL_NAMES:
            return call.name
    return None
