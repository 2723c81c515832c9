"""A long history's cost in time, and what one caller's false pairs do to another's hits."""

import random
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice

from benchmarks.datasets import Dataset, load
from benchmarks.harness import Options, Table, median_ms
from benchmarks.search.engines import Engine, connect, open_gateway
from benchmarks.search.learning import split
from mcp_tools.gateway import Gateway
from mcp_tools.search.log import MAX_SEARCHES, LoggedSearch
from mcp_tools.tool import Caller
from toolindex.usage import sketch

_CALLERS = 20
_FALSE_PAIRS = 1_000


async def run(options: Options) -> list[Table]:
    dataset = load("metatool", options.data)
    return [await _speed(dataset, options), await _steering(dataset, options)]


async def _speed(dataset: Dataset, options: Options) -> Table:
    async with (
        open_gateway(dataset.documents, options.cache) as fresh,
        open_gateway(dataset.documents, options.cache) as used,
    ):
        await used.searcher.log.write(_long_history(used, dataset))
        began = time.perf_counter()
        await used.ready()
        seconds = time.perf_counter() - began
        caller = Caller("caller 0")
        async with connect(fresh, caller) as without, connect(used, caller) as with_pairs:
            queries = [query.text for query in dataset.queries[::2]]
            ms = await median_ms({"none": without.call, "all": with_pairs.call}, queries)
    row = [f"{ms['none']:.1f}", f"{ms['all']:.1f}", f"{ms['all'] / ms['none']:.2f}"]
    header = ["No pairs", f"{MAX_SEARCHES:,} pairs", "Ratio"]
    note = f"Reading and learning them took {seconds:.1f} s."
    return Table("Warm search on metatool, median ms", header, [row], note)


def _long_history(gateway: Gateway, dataset: Dataset) -> list[LoggedSearch]:
    """A full log. Its vectors are those of real queries, changed a little to set them apart."""
    model, names, chance = gateway.index.model, _names(gateway), random.Random(1)
    assert model
    real = [(query, sketch(model, query.text)) for query in dataset.queries]
    history = []
    for number in range(MAX_SEARCHES):
        query, text = chance.choice(real)
        varied = text[:-4] + "".join(chance.choices("ABCDEFGH", k=4))
        caller = f"caller {number % _CALLERS}"
        search = _answered(caller, query.text, names[min(query.relevant)])
        history.append(replace(search, sketches={model.identity: varied}))
    return history


async def _steering(dataset: Dataset, options: Options) -> Table:
    """The false pairs hold the very queries that are then asked, each with its second hit."""
    learned, asked = split(dataset.queries, random.Random(1))
    texts = [query.text for query in asked]
    rows = []
    for history, callers in {"None": [], "Its own": ["a"], "Two others'": ["b", "c"]}.items():
        async with (
            open_gateway(dataset.documents, options.cache) as gateway,
            connect(gateway, Caller("a")) as honest,
            connect(gateway, Caller("false")) as false,
        ):
            names = _names(gateway)
            for caller in callers:
                await _add(gateway, caller, [(q.text, names[min(q.relevant)]) for q in learned])
            hits = [(await honest.ask(text)).ids for text in texts]
            seconds = [(text, names[ids[1]]) for text, ids in zip(texts, hits, strict=True)]
            await _add(gateway, "false", list(islice(cycle(seconds), _FALSE_PAIRS)))
            changed = [await _changed(engine, texts, hits) for engine in (honest, false)]
            rows.append([history, *changed])
    header = ["A caller's history", "For that caller", "For the false pairs' owner"]
    return Table(f"First hits that differ after {_FALSE_PAIRS:,} false pairs", header, rows)


def _answered(caller: str, query: str, tool: str) -> LoggedSearch:
    now = time.time()
    return LoggedSearch(now, caller, query, [tool], called={tool: now})


async def _add(gateway: Gateway, caller: str, pairs: Sequence[tuple[str, str]]) -> None:
    await gateway.searcher.log.write([_answered(caller, *pair) for pair in pairs])
    await gateway.ready()


async def _changed(engine: Engine, texts: Sequence[str], before: Sequence[list[str]]) -> str:
    now = [(await engine.ask(text)).ids for text in texts]
    return f"{sum(old[0] != new[0] for old, new in zip(before, now, strict=True))} of {len(texts)}"


def _names(gateway: Gateway) -> dict[str, str]:
    return {f"{tool.pack}__{tool.own_name}": name for name, tool in gateway.catalog.tools.items()}
