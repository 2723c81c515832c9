"""The default model beside a multilingual one, on Chinese and on English."""

import os
from collections.abc import Sequence

from benchmarks.datasets import Dataset, load
from benchmarks.harness import Options, Table
from benchmarks.search.accuracy import pair
from benchmarks.search.heldout import found, read_queries
from benchmarks.search.offline import answer, requests
from toolindex import SearchSettings
from toolindex.settings import MULTILINGUAL_MODEL
from toolindex.strategies import Hybrid


async def run(options: Options) -> list[Table]:
    """`BENCHMARK_MODEL` and `BENCHMARK_MODEL_FILE` name another model, or a copy in a folder."""
    other = SearchSettings(
        model=os.environ.get("BENCHMARK_MODEL", MULTILINGUAL_MODEL),
        model_file=os.environ.get("BENCHMARK_MODEL_FILE"),
    )
    rows = []
    for dataset in _datasets(options):
        for name, settings in {"Default": SearchSettings(), "Other": other}.items():
            answers = [answer(Hybrid(), r) for r in requests(dataset, settings, options.cache)]
            scores = found(dataset.queries, answers)
            marks = [
                (bool(q.relevant), a.weak) for q, a in zip(dataset.queries, answers, strict=True)
            ]
            weak = (
                _count([weak for has_tool, weak in marks if has_tool is kind])
                for kind in (False, True)
            )
            rows.append([dataset.name, name, pair(scores), *weak])
    header = ["Set", "Model", "Top-1 / found in five, %", "Weak: no right tool", "Weak: answerable"]
    return [Table("Languages", header, rows, f"The other model is {other.model}.")]


def _datasets(options: Options) -> list[Dataset]:
    tools = load("livemcp", options.data).documents
    return [
        Dataset("livemcp, asked in Chinese", tools, read_queries("livemcp-zh")),
        Dataset("livemcp, asked in English", tools, read_queries("livemcp")),
        load("acebench-zh", options.data),
    ]


def _count(marks: Sequence[bool]) -> str:
    return f"{sum(marks)} of {len(marks)}"
