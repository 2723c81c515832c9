"""How much new examples help, measured on some of them that the index is not given."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import anyio.to_thread

from mcp_tools.config.examples import ENOUGH
from mcp_tools.examples.collection import Collection
from mcp_tools.gateway import Gateway
from mcp_tools.tool import Tool
from toolindex import Document, ToolIndex
from toolindex.evaluation import Case, Report, run_case


class Gain(NamedTuple):
    before: Report
    after: Report
    tools: int
    """How many were searched."""


async def measure_gain(gateway: Gateway, collection: Collection) -> Gain | None:
    """Search for the held-back examples, without the other new ones and with them.

    Gives None if too few are new. Raises `EvaluationError` if search lacks its model.
    """
    held = {tool: _held_back(searches) for tool, searches in collection.added.items()}
    cases = [Case(0, search, (tool.name,)) for tool in held for search in held[tool]]
    if not cases:
        return None
    earlier = {tool: collection.earlier.get(tool.own_name, ()) for tool in collection.tools}
    kept = {tool: [s for s in collection.added[tool] if s not in held[tool]] for tool in held}
    before = _with_phrases(await gateway.searcher.documents(), earlier)
    after = _with_phrases(before, kept)
    settings = gateway.config.search
    index = ToolIndex(settings, gateway.home.cache)  # The gateway's own follows its catalog.

    def report(documents: Sequence[Document]) -> Report:
        index.update(documents)
        index.wait()
        outcomes = [run_case(index, case, settings.strategy) for case in cases]
        return Report(settings.strategy, 5, outcomes)

    try:
        return Gain(
            await anyio.to_thread.run_sync(report, before, abandon_on_cancel=True),
            await anyio.to_thread.run_sync(report, after, abandon_on_cancel=True),
            len(before),
        )
    finally:
        index.close()


def _held_back(searches: Sequence[str]) -> Sequence[str]:
    """A tool's last search, which the prompt asks to be a common need in other words.

    Each of the others is written to be unlike the rest, so the rest would do little for it.
    """
    return searches[-1:] if len(searches) >= ENOUGH else ()


def _with_phrases(tools: Sequence[Document], more: Mapping[Tool, Sequence[str]]) -> list[Document]:
    named = {tool.name: phrases for tool, phrases in more.items()}
    return [replace(tool, phrases=(*named.get(tool.id, ()), *tool.phrases)) for tool in tools]
