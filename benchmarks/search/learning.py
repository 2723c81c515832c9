"""What use teaches: searches and calls are replayed, and then other queries are asked."""

import random
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace

from benchmarks.datasets import LABELLED, Dataset, Query, load
from benchmarks.harness import Options, Table
from benchmarks.search.engines import Engine, connect, open_gateway
from mcp_tools.gateway import Gateway
from mcp_tools.tool import Caller

SEEDS = (1, 2, 3)
"""The signal's constants were chosen on another split, of metatool and bfcl-live."""
_SPLIT_THRICE = ("metatool", "livemcp")
_USES_OF_A_TOOL = 2
_WRONG_CALLS = 0.1
_HITS_READ = 10


async def run(options: Options) -> list[Table]:
    gains, losses = [], []
    for name in LABELLED:
        dataset = load(name, options.data)
        # Without their parameters' `required`, so that any tool can be called.
        callable_ = [replace(d, schema=_optional(dict(d.schema))) for d in dataset.documents]
        async with open_gateway(callable_, options.cache) as gateway:
            trial = Trial(gateway, dataset)
            await trial.ask_without_history()
            for seed in SEEDS if name in _SPLIT_THRICE else SEEDS[:1]:
                gains.append([name, str(seed), *await trial.all_used(seed)])
                losses.append([name, str(seed), *await trial.half_used(seed)])
    header = ["Set", "Split", "Calls", "Queries", "Before", "After", "Change"]
    return [
        Table("After use: top-1 / recall@5 on other queries, %", header, gains),
        Table("After half of the tools were used: the other half's queries, %", header, losses),
    ]


def _optional(schema: dict[str, object]) -> dict[str, object]:
    return {key: value for key, value in schema.items() if key != "required"}


def split(queries: Sequence[Query], chance: random.Random) -> tuple[list[Query], list[Query]]:
    """Queries to learn from, and the rest. Where tools have too few for that, a third is left."""
    shuffled = list(dict.fromkeys(query for query in queries if query.relevant))
    chance.shuffle(shuffled)
    uses: Counter[str] = Counter()
    learned, left = [], []
    for query in shuffled:
        uses[tool := min(query.relevant)] += 1
        is_learned = uses[tool] <= _USES_OF_A_TOOL and 3 * len(learned) < 2 * len(shuffled)
        (learned if is_learned else left).append(query)
    return learned, left


class Trial:
    """One catalog, on which each history is made, measured and forgotten."""

    def __init__(self, gateway: Gateway, dataset: Dataset) -> None:
        self._gateway = gateway
        self._dataset = dataset
        self._names = {f"{t.pack}__{t.own_name}": t.name for t in gateway.catalog.tools.values()}
        self._before: dict[Query, list[str]] = {}

    async def ask_without_history(self) -> None:
        async with self._session() as engine:
            for query in self._dataset.queries:
                self._before[query] = (await engine.ask(query.text)).ids

    async def all_used(self, seed: int) -> list[str]:
        chance = random.Random(seed)
        return await self._measure(*split(self._dataset.queries, chance), chance)

    async def half_used(self, seed: int) -> list[str]:
        chance = random.Random(seed)
        learned, left = split(self._dataset.queries, chance)
        tools = sorted(self._names)
        used = set(chance.sample(tools, len(tools) // 2))
        others = [query for query in (*learned, *left) if query.relevant.isdisjoint(used)]
        return await self._measure([q for q in learned if q.relevant <= used], others, chance)

    async def _measure(
        self, learned: Sequence[Query], asked: list[Query], chance: random.Random
    ) -> list[str]:
        async with self._session() as engine:
            calls = sum([await self._use(engine, query, chance) for query in learned])
            await self._gateway.ready()
            rankings = [(await engine.ask(query.text)).ids for query in asked]
        dataset = replace(self._dataset, queries=asked)
        before = dataset.accuracy([self._before[query] for query in asked])
        after = dataset.accuracy(rankings)
        change = " / ".join(f"{new - old:+.1f}" for old, new in zip(before, after, strict=True))
        figures = (" / ".join(f"{score:.1f}" for score in scores) for scores in (before, after))
        return [str(calls), str(len(asked)), *figures, change]

    async def _use(self, engine: Engine, query: Query, chance: random.Random) -> int:
        """Search, and call the right tools among the hits or, now and then, a wrong one."""
        hits = (await replace(engine, arguments={"limit": _HITS_READ}).ask(query.text)).ids
        wrong = [hit for hit in hits[:5] if hit not in query.relevant]
        calls = 0
        for tool in (hit for hit in hits if hit in query.relevant):
            is_mistaken = wrong and chance.random() < _WRONG_CALLS
            name = self._names[chance.choice(wrong) if is_mistaken else tool]
            calls += not (await engine.client.call_tool("call_read_tool", {"name": name})).is_error
        return calls

    @asynccontextmanager
    async def _session(self) -> AsyncIterator[Engine]:
        async with connect(self._gateway, Caller("reader")) as engine:
            yield engine
        await self._gateway.ready()
        log = self._gateway.searcher.log
        await log.forget(await log.read())
        await self._gateway.ready()
