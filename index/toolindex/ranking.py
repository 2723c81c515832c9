"""From a strategy's scores to a page of hits."""

import numpy as np

from toolindex.names import MISTYPED
from toolindex.strategy import Request, Scores, Strategy
from toolindex.types import Hit, Ranking

_FEWEST_HITS = 10
_MOST_HITS = 50
_PLAUSIBLE = 0.6  # of the best score


def rank(strategy: Strategy, request: Request, limit: int, offset: int) -> Ranking:
    """One page of hits, named tools first. The order and the total are the same on any page."""
    if not request.texts[0] or not request.visible.any():
        return Ranking([], 0, weak=True)

    scores = _with_named(strategy.score(request), request)
    scores = scores.only(request.visible[scores.rows])
    evidence = np.sum(list(scores.signals.values()), axis=0)
    bonus = np.array([request.named.get(row, 0.0) for row in scores.rows.tolist()])
    plausible = np.count_nonzero(evidence + bonus >= _PLAUSIBLE * evidence.max(initial=0))
    order = np.argsort(-(evidence + bonus), kind="stable")
    order = order[: np.clip(plausible, _FEWEST_HITS, _MOST_HITS)]

    def hit(candidate: int) -> Hit:
        signals = {"name": bonus, **scores.signals}.items()
        why = {name: float(values[candidate]) for name, values in signals if values[candidate]}
        return Hit(request.corpus.tools[scores.rows[candidate]].id, sum(why.values(), 0.0), why)

    hits = [hit(candidate) for candidate in order[offset : offset + limit]]
    return Ranking(hits, len(order), weak=scores.weak and bool(bonus.max(initial=0) < MISTYPED))


def _with_named(scores: Scores, request: Request) -> Scores:
    """A tool sought by name is a hit, whether or not the strategy found it."""
    if not request.named:
        return scores
    missed = np.setdiff1d(list(request.named), scores.rows)
    signals = {name: np.pad(values, (0, len(missed))) for name, values in scores.signals.items()}
    return Scores(np.concatenate([scores.rows, missed]), signals, scores.weak)
