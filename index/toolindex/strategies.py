"""The built-in strategies, which score tools for a query."""

import math

import numpy as np

from toolindex.arrays import Floats, Rows, best_rows, dots
from toolindex.strategy import Request, Scores
from toolindex.text import words
from toolindex.vectors import CatalogVectors, unrelated_similarity

_CANDIDATES = 50  # found by keyword, and as many in the nearest packs
_NEIGHBOURS = 20  # found by meaning, and as many by their examples
_FEW_TOOLS = 10
_ROUTES = 3
_KEYWORD_WEIGHT = 0.018  # one point of BM25, in units of cosine similarity
_PACK_WEIGHT = 0.5  # scales how much nearer a query is to a pack than to its tool
_PART_WEIGHT = 0.3

_POOR_AND_GOOD_MATCH = (0.7, 1.0)  # the best score by meaning and keywords
_SHORT_AND_LONG_TEXT = (12, 24)  # words
_EXAMPLE_WEIGHT = 0.6
_MARGIN = 0.1
_MARGIN_WITH_HEAD = 0.2
_FULL_SET_OF_EXAMPLES = 5

_LARGE_CATALOG = 500
_SMALL_CATALOG = 50


class Keyword:
    """BM25 alone."""

    needs_model = False

    def score(self, request: Request) -> Scores:
        bm25 = _bm25(request)
        rows = _candidates(request, [best_rows(bm25[0], _CANDIDATES)])
        signals = _blend_parts({"keywords": _KEYWORD_WEIGHT * bm25[:, rows]})
        return Scores(rows, signals, weak=not _fits_by_keywords(request, bm25[0]))


class Hybrid:
    """Cosine similarity plus BM25. Adding scores keeps the margins that fusing ranks would lose."""

    needs_model = True
    uses_words = True

    def score(self, request: Request) -> Scores:
        meaning = request.meaning
        assert meaning

        bm25 = _bm25(request)
        whole, *parts = request.texts
        vectors = np.array([request.vector, *(meaning.model.embed_queries(parts) if parts else [])])
        moved = meaning.head.move(vectors) if meaning.head else vectors
        purpose = meaning.pack_similarity(vectors[0]) * request.visible
        found = [
            meaning.nearest(vectors[0] + moved[0], _NEIGHBOURS, request.visible),
            meaning.examples.nearest(moved[0], _NEIGHBOURS, request.visible),
            best_rows(bm25[0], _CANDIDATES),
            best_rows(purpose, _CANDIDATES),
        ]
        rows = _candidates(request, found)
        tools, keywords = meaning.vectors[rows], _KEYWORD_WEIGHT * bm25[:, rows]
        as_typed = dots(vectors, tools)
        pull = _pull(request.texts, as_typed + keywords)
        cosines = as_typed + pull * (dots(moved, tools) - as_typed)
        waiting = np.count_nonzero(tools, axis=1) == 0
        if waiting.any():
            # Until a new tool has its vector, it is taken to be as near as its words suggest.
            guess = cosines.max(axis=1, keepdims=True) * keywords / (keywords.max() or 1)
            cosines = np.where(waiting, guess, cosines)

        # What a model makes of a script that it was not trained on is noise beside keywords.
        readable = meaning.model.readable_share(whole)
        lead = _EXAMPLE_WEIGHT * _lead_of_examples(meaning, moved, rows, cosines)
        if self.uses_words:
            by_text = {
                "meaning": readable * cosines,
                "examples": readable * lead,
                "keywords": keywords,
            }
        else:
            by_text = {"meaning": cosines, "examples": lead}
        signals = _blend_parts(by_text)
        if self.uses_words:
            # People ask in terms of what a pack is for, which its tools may never mention.
            nearer = np.maximum(purpose[rows] - as_typed[0], 0) * ~waiting
            signals["pack"] = _PACK_WEIGHT * readable * nearer

        if readable > 0.5 and not waiting[keywords[0].argmax()]:
            fits = _fits_by_meaning(request, float((cosines + lead + keywords).max()))
        else:
            fits = _fits_by_keywords(request, bm25[0])
        return Scores(rows, signals, weak=not fits)


class Vector(Hybrid):
    """Embeddings alone."""

    uses_words = False


class Routed(Hybrid):
    """Picks the packs whose best tools fit best, and offers the tools of those alone."""

    def score(self, request: Request) -> Scores:
        scores = super().score(request)
        totals = np.sum(list(scores.signals.values()), axis=0)
        packs = np.array([request.tools[row].pack for row in scores.rows])
        best_first = list(dict.fromkeys(packs[np.argsort(-totals, kind="stable")]))
        return scores.only(np.isin(packs, best_first[:_ROUTES]))


def _bm25(request: Request) -> Floats:
    """For each text of the query, every tool's score: zero for a hidden tool."""
    return np.array([request.corpus.keywords.scores(t) * request.visible for t in request.texts])


def _candidates(request: Request, found: list[Rows]) -> Rows:
    """The tools that were found or named, or all of them when a filter leaves only a few tools."""
    if np.count_nonzero(request.visible) <= _FEW_TOOLS and not request.visible.all():
        return np.flatnonzero(request.visible)
    given = np.array([*request.named, *request.suggested], np.intp)
    return np.unique(np.concatenate([*found, given]))


def _pull(texts: list[str], as_typed: Floats) -> Floats:
    """For each text, how much of the head's move is taken, from 0 to 1.

    The head guesses at what a short text leaves unsaid. It only blurs a long one, or one that a
    tool's own words match well.
    """
    is_unmatched = np.interp(as_typed.max(axis=1), _POOR_AND_GOOD_MATCH, (1, 0))
    is_short = np.interp([len(words(text)) for text in texts], _SHORT_AND_LONG_TEXT, (1, 0))
    return np.asarray(is_unmatched * is_short, np.float32)[:, None]


def _lead_of_examples(
    meaning: CatalogVectors, moved: Floats, rows: Rows, cosines: Floats
) -> Floats:
    """For each text and tool, how much nearer the text is to its examples than to its definition.

    Any two searches are more alike than a search and a definition. Without that margin, the tools
    that have examples would crowd out the rest.
    """
    lead = np.zeros_like(cosines)
    counts = meaning.examples.counts[rows]
    if not counts.any():
        return lead
    margin = _MARGIN * (1 - unrelated_similarity(meaning.model))
    if meaning.head:
        margin = _MARGIN_WITH_HEAD
    has_any = counts > 0
    similarity = meaning.examples.similarity(moved, rows[has_any])
    lead[:, has_any] = similarity - margin - cosines[:, has_any]
    # A few examples do not show all that a tool is for, so they never count against it.
    return np.where(counts < _FULL_SET_OF_EXAMPLES, np.maximum(lead, 0), lead)


def _blend_parts(signals: dict[str, Floats]) -> dict[str, Floats]:
    """Mix each tool's scores for the whole query with those for the part that suits it best."""
    totals = np.sum(list(signals.values()), axis=0)
    if len(totals) == 1:
        return {name: signal[0] for name, signal in signals.items()}
    best_part = (1 + totals[1:].argmax(axis=0), np.arange(totals.shape[1]))
    return {
        name: (1 - _PART_WEIGHT) * signal[0] + _PART_WEIGHT * signal[best_part]
        for name, signal in signals.items()
    }


def _fits_by_meaning(request: Request, best_score: float) -> bool:
    """Whether any tool fits: the best must score more than an unrelated one tends to.

    A few keywords match their tool closely, if there is one. A longer query has details that no
    tool's text has, so it needs less. So does a small catalog, where fewer are near by accident.
    """
    length = math.log(min(len(words(request.query)) or 1, 12))
    size = min(max(len(request.tools), _SMALL_CATALOG), _LARGE_CATALOG)
    smallness = math.log(_LARGE_CATALOG / size)
    return best_score + 0.23 * length + 0.047 * smallness >= 0.77


def _fits_by_keywords(request: Request, bm25: Floats) -> bool:
    """Whether any tool fits: the best must hold half of the query, or score above chance."""
    keywords, best = request.corpus.keywords, int(bm25.argmax())
    coverage = keywords.coverage(request.terms, best) if bm25[best] else 0.0
    chance = 0.35 * keywords.highest_rarity * math.sqrt(len(request.terms))
    return coverage >= 0.5 or (coverage > 0 and float(bm25[best]) > chance)
