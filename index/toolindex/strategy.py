"""All that a package needs to add a search strategy."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from toolindex.arrays import Floats, Mask, Rows
from toolindex.corpus import Corpus
from toolindex.text import clauses, terms
from toolindex.types import Document
from toolindex.vectors import CatalogVectors

__all__ = ["Request", "Scores", "Strategy"]


_MOST_CHARACTERS = 4000
_MOST_PARTS = 8
_LETTERS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


@dataclass(frozen=True)
class Request:
    """A search request as strategies see it.

    `query` is as typed. `texts` is the query with typos corrected, then its parts if it has any.
    `named` holds the rows that it names, each with a bonus to its score. `vector` is that of
    `texts[0]`. `suggested` holds rows that earlier use speaks for, which should be scored too.
    """

    query: str
    texts: list[str]
    terms: set[str]
    named: dict[int, float]
    visible: Mask
    corpus: Corpus
    meaning: CatalogVectors | None
    vector: Floats | None = None
    suggested: tuple[int, ...] = ()

    @property
    def tools(self) -> list[Document]:
        """The whole catalog. `visible` says which of these the caller may see."""
        return self.corpus.tools

    def rows_of(self, id: str) -> list[int]:
        """The row of a tool as the caller sees it, or none."""
        return [row for row in self.corpus.rows.get(id, ()) if self.visible[row]]

    @classmethod
    def parse(
        cls,
        query: str,
        among: frozenset[str] | None,
        corpus: Corpus,
        meaning: CatalogVectors | None,
    ) -> "Request":
        query = query.strip()[:_MOST_CHARACTERS]
        # "slack" is no typo of "stack", but only a model can tell.
        typos = [w for w in corpus.unknown_words(query) if not (meaning and meaning.model.knows(w))]
        fixes = {typo: word for typo in typos if (word := corpus.speller.nearest(typo))}
        text = _LETTERS.sub(lambda word: fixes.get(word[0].lower(), word[0]), query)
        parts = clauses(text)[:_MOST_PARTS]

        visible = corpus.visible(among)
        named = corpus.names.bonuses(query, mistyped=bool(typos))
        return cls(
            query=query,
            texts=[text, *parts] if len(parts) > 1 else [text],
            # Without a model a corrected word is a guess: good for ranking, but no proof of a fit.
            terms={term for term in terms(text if meaning else query) if not term.isdigit()},
            named={row: bonus for row, bonus in named.items() if visible[row]},
            visible=visible,
            corpus=corpus,
            meaning=meaning,
            vector=meaning.model.embed_queries([text])[0] if meaning else None,
        )


@dataclass(frozen=True)
class Scores:
    """Candidates, as positions in `request.tools`, with one value for each in every signal.

    Signals add up to the score. Keep it under 2, so that a tool that the query names stays first.
    """

    rows: Rows
    signals: Mapping[str, Floats]
    weak: bool

    def only(self, keep: Mask) -> "Scores":
        signals = {name: values[keep] for name, values in self.signals.items()}
        return Scores(self.rows[keep], signals, self.weak)


class Strategy(Protocol):
    """A way to score tools. It is made once, with no arguments, and called from any thread."""

    @property
    def needs_model(self) -> bool:
        """Whether `score` needs `request.meaning`. Keywords answer until the model is ready."""

    def score(self, request: Request) -> Scores:
        """Score candidates. The index then drops hidden ones, puts named ones first, and pages."""
