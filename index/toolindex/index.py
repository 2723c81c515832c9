"""The index: keyword search at once, search by meaning as soon as the vectors are there."""

import threading
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from toolindex.registry import load_strategy
from toolindex.settings import SearchSettings
from toolindex.sharing import SharedModel
from toolindex.types import Document, Progress, Ranking

if TYPE_CHECKING:
    from toolindex.corpus import Corpus
    from toolindex.ranking import Outsiders
    from toolindex.usage import Usage
    from toolindex.vectors import CatalogVectors, Embedder
    from toolindex.worker import Worker

_CHANGING = "The catalog has just changed: new tools are matched by keywords for now."


class ToolIndex:
    """Searches one changing catalog. Any thread may call any method.

    Nothing is imported, read or downloaded before the first `update`.
    """

    def __init__(
        self, settings: SearchSettings, cache_dir: Path, shared: SharedModel | None = None
    ) -> None:
        self.shared = shared or SharedModel()
        self._settings = settings
        self._cache_dir = cache_dir
        self._corpus: Corpus | None = None
        self._worker: Worker | None = None
        self._interim: tuple[Corpus, CatalogVectors] | None = None
        self._closed = False
        self._updating = threading.Lock()
        self._starting = threading.Lock()

    @property
    def progress(self) -> Progress:
        """How far the background work is: in bytes while downloading, in tools while embedding."""
        if self._worker:
            return self._worker.progress
        ready = self._corpus and not load_strategy(self._settings.strategy).needs_model
        return Progress("ready" if ready else "idle")

    @property
    def embedded(self) -> int:
        """How many texts this index embedded, rather than found in the cache."""
        return self._worker.builder.embedded if self._worker else 0

    @property
    def model(self) -> "Embedder | None":
        """The model, while search by meaning works."""
        meaning = self._vectors_of(self._corpus) if self._corpus else None
        return meaning.model if meaning else None

    def update(self, documents: Iterable[Document]) -> None:
        """Replace the catalog. Keyword search follows on return, vectors in the background."""
        from toolindex.corpus import Corpus

        tools = sorted(documents, key=lambda tool: tool.key)
        with self._updating:
            if self._corpus and self._corpus.tools == tools:
                return
            old, corpus = self._corpus, Corpus(tools, self._corpus)
            if old and (meaning := self._vectors_of(old)):
                carried = meaning.carried_over(old.tools, corpus.tools)
                self._interim = (corpus, carried) if carried else None
            self._corpus = corpus
            with self._starting:
                if self._worker:
                    self._worker.follow(corpus)
            if load_strategy(self._settings.strategy).needs_model:
                self._start_worker()

    def search(
        self,
        query: str,
        *,
        limit: int = 5,
        offset: int = 0,
        among: frozenset[str] | None = None,
        strategy: str | None = None,
        usage: "Usage | None" = None,
        caller: str = "",
        outsiders: tuple[Document, ...] = (),
    ) -> Ranking:
        """Rank the tools whose keys are `among` those given, or all of them.

        `strategy` overrides the configured one. If it is the first to need the model, loading
        starts now. `usage` adds the `used` signal, as it stands for `caller`. `outsiders` are
        never hits, but the ranking names one that would be the best.
        """
        if limit < 0 or offset < 0:
            raise ValueError(f"limit and offset must not be negative, got {limit} and {offset}")
        scorer = load_strategy(strategy or self._settings.strategy)
        corpus = self._corpus
        if corpus is None:
            return Ranking([], 0, weak=True)

        from toolindex.ranking import rank
        from toolindex.strategy import Request, Strategy

        def answer(scorer: Strategy, meaning: "CatalogVectors | None") -> Ranking:
            request = Request.parse(query, among, corpus, meaning)
            learned = scorer
            if usage and meaning and usage.model is meaning.model:
                learned = usage.added_to(scorer, caller)
            ranking = rank(learned, request, limit, offset)
            if not outsiders:
                return ranking
            return replace(
                ranking, outsider=self._outsiders.best(outsiders, scorer, request, ranking)
            )

        if not scorer.needs_model:
            return answer(scorer, None)

        worker = self._worker or self._start_worker()
        if worker and (meaning := self._vectors_of(corpus)):
            try:
                ranking = answer(scorer, meaning)
                if meaning.is_carried_over:
                    return replace(ranking, loading=True, note=_CHANGING)
                return ranking
            except Exception as error:  # whatever the model or the store does, keywords still work
                worker.fail(error)

        ranking = answer(load_strategy("keyword"), None)
        failure = worker.failure if worker else None
        reason = failure or "search by meaning is still loading"
        return replace(ranking, loading=not failure, note=f"Matched by keywords only: {reason}.")

    def wait(self, timeout: float | None = None) -> bool:
        """Wait until the background work has finished or failed. False if time ran out first."""
        return self._worker.wait(timeout) if self._worker else True

    def close(self) -> None:
        """Stop the background work for good."""
        with self._starting:
            self._closed = True
        if self._worker:
            self._worker.close()

    @cached_property
    def _outsiders(self) -> "Outsiders":
        from toolindex.ranking import Outsiders

        return Outsiders(self._settings, self._cache_dir)

    def _vectors_of(self, corpus: "Corpus") -> "CatalogVectors | None":
        """The vectors of a catalog or, while they are being made, those carried over to it."""
        worker, interim = self._worker, self._interim
        if worker is None or worker.failure:
            return None
        carried = interim[1] if interim and interim[0] is corpus else None
        if (finished := worker.vectors_of(corpus)) and carried:
            self._interim = None
        return finished or carried

    def _start_worker(self) -> "Worker | None":
        from toolindex.worker import Worker

        with self._starting:
            if self._corpus and not self._worker and not self._closed:
                self._worker = Worker(self._settings, self._cache_dir, self.shared, self._corpus)
            return self._worker
