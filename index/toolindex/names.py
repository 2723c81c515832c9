"""Requests that name a tool."""

import re
from collections import defaultdict
from collections.abc import Sequence

from toolindex.spelling import Speller
from toolindex.text import words
from toolindex.types import Document

# What a match adds to a score. The gaps are wider than any strategy's scores for a short text.
_CATALOG_NAME = 8.0
_OWN_NAME = 6.0
_SAME_WORDS = 4.0
MISTYPED = 2.0
_MENTIONED = 0.2

_IDENTIFIER = re.compile(r"[\w-]+")
_NOT_PROSE = re.compile(r"[^\W_]_+[^\W_]|^[a-z]+[A-Z]")


def squash(text: str) -> str:
    """A name without case or separators: `addPerson` and "Add person" both give addperson."""
    return "".join(words(text))


def aliases(tool: Document) -> frozenset[str]:
    """The squashed requests that mean exactly this tool."""
    texts = (tool.id, tool.name, f"{tool.pack} {tool.name}", *tool.examples)
    return frozenset(filter(None, map(squash, texts)))


class ToolNames:
    """Finds tools by name, however the name is written."""

    def __init__(self, tools: Sequence[Document], known_as: Sequence[frozenset[str]]) -> None:
        self._tools = tools
        self._rows: dict[str, list[int]] = defaultdict(list)
        for row, keys in enumerate(known_as):
            for key in keys:
                self._rows[key].append(row)
        self._speller = Speller(sorted(self._rows))

    def bonuses(self, query: str, *, mistyped: bool) -> dict[int, float]:
        """The rows that a request names, and what each adds to its score."""
        key = squash(query)
        if key in self._rows:
            return {row: self._exactness(query, self._tools[row]) for row in self._rows[key]}
        is_identifier = " " not in query and len(words(query)) > 1
        if (mistyped or is_identifier) and (near := self._speller.nearest(key)):
            return dict.fromkeys(self._rows[near], MISTYPED)
        mentions = filter(_NOT_PROSE.search, _IDENTIFIER.findall(query))
        return {row: _MENTIONED for name in mentions for row in self._rows.get(squash(name), ())}

    @staticmethod
    def _exactness(query: str, tool: Document) -> float:
        return {tool.name: _OWN_NAME, tool.id: _CATALOG_NAME}.get(query, _SAME_WORDS)
