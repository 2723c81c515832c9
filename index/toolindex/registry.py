"""Strategies by name: the built-in ones, and those that other packages install."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from toolindex.strategy import Strategy

_GROUP = "mcp_tools.strategies"
BUILT_IN = {
    name: EntryPoint(name, f"toolindex.strategies:{name.title()}", _GROUP)
    for name in ("hybrid", "vector", "keyword", "routed")
}


def strategy_names() -> list[str]:
    """The names of all strategies, found without importing any."""
    return [*BUILT_IN, *sorted(entry_points(group=_GROUP).names.difference(BUILT_IN))]


@cache
def load_strategy(name: str) -> "Strategy":
    """The one instance of a strategy. A `ValueError` says why there is none."""
    if name not in BUILT_IN and name not in (known := strategy_names()):
        raise ValueError(f"unknown strategy {name!r}; the known ones are {', '.join(known)}")
    entry = BUILT_IN.get(name) or entry_points(group=_GROUP)[name]
    try:
        strategy: Strategy = entry.load()()
    except Exception as error:
        raise ValueError(f"strategy {name!r} ({entry.value}) failed to load: {error!r}") from error
    if not (hasattr(strategy, "needs_model") and hasattr(strategy, "score")):
        raise ValueError(f"strategy {name!r} ({entry.value}) must have `needs_model` and `score`")
    return strategy
