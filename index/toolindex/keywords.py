"""The text of a tool that is searched, and the keyword index over it, which scores by BM25F."""

import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np

from toolindex.arrays import Floats, dots
from toolindex.text import sentences, terms, words
from toolindex.types import Document

_FIELD_WEIGHTS = {"name": 3.0, "description": 1.0, "examples": 1.0, "pack": 0.5, "parameters": 0.3}

_FIELD_CHARACTERS = 8000
_SCHEMA_NODES = 300
_SUBSCHEMAS = ("items", "anyOf", "oneOf", "allOf")
MAX_EXAMPLES = 64

_SATURATION = 1.2  # BM25's k1
_LENGTH_PENALTY = 0.5  # BM25's b


def _keyword_fields(tool: Document) -> list[str]:
    """The text of each field of `_FIELD_WEIGHTS`, in that order."""
    fields = (
        tool.name,
        tool.description,
        " ".join(examples_of(tool)),
        f"{tool.pack} {tool.pack_description}",
        " ".join(_schema_texts(tool.schema)),
    )
    return [field[:_FIELD_CHARACTERS] for field in fields]


def examples_of(tool: Document) -> tuple[str, ...]:
    """The searches that should find a tool, from every source, and each once."""
    distinct = dict.fromkeys(filter(str.strip, (*tool.examples, *tool.phrases)))
    return tuple(distinct)[:MAX_EXAMPLES]


def embedded_texts(tool: Document) -> list[str]:
    """The texts whose vectors add up to the tool's vector.

    In a single text, a long description would drown the name, which says the most.
    """
    name = _spaced(tool.name)
    description = tool.description.strip()[:400]
    summary = next(iter(sentences(description)), "")[:200]
    parameters = ", ".join(map(_spaced, islice(_mapping(tool.schema.get("properties")), 10)))
    overview = f"{_spaced(tool.pack)} {name}: {summary} ({parameters})"
    return [text for text in (name, description, overview) if text]


def pack_text(tool: Document) -> str:
    """The text that says what a tool's pack is for."""
    return ": ".join(filter(None, (_spaced(tool.pack), tool.pack_description[:200])))


def _spaced(identifier: str) -> str:
    return " ".join(words(identifier))


def _mapping(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _schema_texts(schema: Mapping[str, Any]) -> Iterator[str]:
    """Parameter names, descriptions and choices, outermost first. Any schema may be malformed."""
    queue = deque([schema])
    for _ in range(_SCHEMA_NODES):
        if not queue:
            return
        node = queue.popleft()
        properties = _mapping(node.get("properties"))
        texts = (*properties, node.get("description"), *_list(node.get("enum")))
        yield from (text for text in texts if isinstance(text, str))
        children = [*properties.values(), *_mapping(node.get("$defs")).values()]
        children += [child for key in _SUBSCHEMAS if key in node for child in _list(node[key])]
        queue.extend(child for child in children if isinstance(child, Mapping))


@dataclass(frozen=True, slots=True)
class TermCounts:
    """How often each of a tool's terms occurs in each of its fields."""

    terms: tuple[str, ...]
    counts: Floats

    @classmethod
    def of(cls, tool: Document) -> "TermCounts":
        table: dict[str, list[int]] = {}
        for field, text in enumerate(_keyword_fields(tool)):
            for term in terms(text):
                table.setdefault(term, [0] * len(_FIELD_WEIGHTS))[field] += 1
        counts = np.array(list(table.values()), np.float32).reshape(-1, len(_FIELD_WEIGHTS))
        return cls(tuple(table), counts)


class KeywordIndex:
    """An inverted index whose postings hold finished scores, so a search only adds them up."""

    def __init__(self, tools: Sequence[TermCounts]) -> None:
        self._tools = tools
        every_term = list(chain.from_iterable(tool.terms for tool in tools))
        self._ids = {term: id for id, term in enumerate(dict.fromkeys(every_term))}
        ids = np.fromiter(map(self._ids.__getitem__, every_term), np.intp)
        rows = np.repeat(np.arange(len(tools)), [len(tool.terms) for tool in tools])
        frequency = _weighted_frequencies(tools)
        saturated = frequency * (_SATURATION + 1) / (frequency + _SATURATION)

        holders = np.bincount(ids)
        self._rarity = np.log1p((len(tools) - holders + 0.5) / (holders + 0.5))
        self.highest_rarity = math.log1p((len(tools) + 0.5) / 0.5)

        by_term = np.argsort(ids, kind="stable")
        self._starts = np.concatenate([[0], np.cumsum(holders)])
        self._rows = rows[by_term]
        self._scores = (self._rarity[ids] * saturated)[by_term].astype(np.float32)

    def __contains__(self, term: str) -> bool:
        return term in self._ids

    def scores(self, text: str) -> Floats:
        """Every tool's score for a text."""
        scores = np.zeros(len(self._tools), np.float32)
        for term in dict.fromkeys(terms(text)):
            if (id := self._ids.get(term)) is not None:
                postings = slice(self._starts[id], self._starts[id + 1])
                scores[self._rows[postings]] += self._scores[postings]
        return scores

    def held(self, wanted: set[str], row: int) -> set[str]:
        """Those of these terms that a tool holds."""
        return wanted.intersection(self._tools[row].terms)

    def coverage(self, wanted: set[str], row: int) -> float:
        """The share of these terms that a tool holds, where rare terms count for more."""
        held = self.held(wanted, row)
        return sum(map(self._weight, held)) / sum(map(self._weight, wanted)) if held else 0.0

    def _weight(self, term: str) -> float:
        return float(self._rarity[self._ids[term]]) if term in self else self.highest_rarity


def _weighted_frequencies(tools: Sequence[TermCounts]) -> Floats:
    """For each term of each tool, its count over all fields, where long fields count for less."""
    if not tools:
        return np.zeros(0, np.float32)
    lengths = np.array([tool.counts.sum(axis=0) for tool in tools])
    usual = np.maximum(lengths.sum(axis=0), 1) / np.maximum(np.count_nonzero(lengths, axis=0), 1)
    damping = 1 - _LENGTH_PENALTY + _LENGTH_PENALTY * lengths / usual
    weights = (np.array(list(_FIELD_WEIGHTS.values())) / damping).astype(np.float32)
    return np.concatenate([dots(row, t.counts) for t, row in zip(tools, weights, strict=True)])
