"""Turning a catalog into vectors. Only text that is not in the cache on disk is embedded."""

import hashlib
import logging
import sqlite3
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from toolindex.arrays import Floats, Rows, unit
from toolindex.head import Head
from toolindex.keywords import embedded_texts, examples_of, pack_text
from toolindex.settings import SearchSettings
from toolindex.sharing import Opened, SharedModel
from toolindex.types import Document, Progress, UnavailableError
from toolindex.vectors import CatalogVectors, Embedder, ExampleVectors, Levels, as_levels

logger = logging.getLogger(__name__)

_SCHEMA = "CREATE TABLE IF NOT EXISTS embeddings (key BLOB PRIMARY KEY, vector BLOB NOT NULL)"
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)

_BATCH = 64


class Builder:
    """Embeds catalogs. It calls `report` between slow steps, and that may raise to stop it."""

    def __init__(
        self,
        settings: SearchSettings,
        cache_dir: Path,
        report: Callable[[Progress], None],
        shared: SharedModel | None = None,
    ) -> None:
        self.embedded = 0
        self._settings = settings
        self._cache_dir = cache_dir
        self._report = report
        self._shared = shared or SharedModel()
        self._opened: Opened | None = None
        self._vectors: dict[str, Floats] = {}
        self._examples: dict[tuple[str, ...], Levels] = {}

    def build(self, tools: Sequence[Document]) -> CatalogVectors:
        """The tools' vectors, with those of their examples that are at hand already."""
        if self._opened is None:
            with self._shared.turn:
                self._opened = self._shared.opened = self._shared.opened or self._open()
        model, head, store = self._opened
        ids = [_point_id(model, tool) for tool in tools]
        new = [(id, tool) for id, tool in zip(ids, tools, strict=True) if id not in self._vectors]
        done = len(tools) - len(new)
        packs = self._pack_vectors(tools, model, Progress("embedding", done, len(tools)))
        for start in range(0, len(new), _BATCH):
            progress = Progress("embedding", done + start, len(tools))
            self._report(progress)
            vectors = self._tool_vectors(dict(new[start : start + _BATCH]), model, progress)
            if store:
                store.add(vectors)
            self._vectors.update(vectors)

        matrix = np.array([self._vectors[id] for id in ids], np.float32)
        self._vectors = dict(zip(ids, matrix, strict=True))
        examples = self._examples_at_hand(tools)
        return CatalogVectors(
            model, head, matrix, examples, *packs, store and store.of_catalog(ids)
        )

    def with_examples(self, tools: Sequence[Document], built: CatalogVectors) -> CatalogVectors:
        """What `build` gave, with every example. They are most of the texts, and can wait."""
        wanted = dict.fromkeys(filter(None, map(examples_of, tools)))
        new = [examples for examples in wanted if examples not in self._examples]
        for start in range(0, len(new), _BATCH):
            progress = Progress("examples", start, len(new))
            self._report(progress)
            batch = new[start : start + _BATCH]
            known = self.embed(set(chain(*batch)), built.model, progress)
            for examples in batch:
                vectors = np.array([known[example] for example in examples])
                moved = built.head.move(vectors) if built.head else vectors
                self._examples[examples] = as_levels(moved)
        self._examples = {examples: self._examples[examples] for examples in wanted}
        return replace(built, examples=self._examples_at_hand(tools)) if new else built

    def build_apart(
        self, tools: Sequence[Document], model: Embedder, head: Head | None
    ) -> CatalogVectors:
        """Vectors that go into no store. A search waits for them, so phrases get none."""
        tools = [replace(tool, phrases=()) for tool in tools]
        progress = Progress("embedding")
        vectors = self._tool_vectors({tool.key: tool for tool in tools}, model, progress)
        matrix = np.array([*vectors.values()], np.float32)
        packs = self._pack_vectors(tools, model, progress)
        built = CatalogVectors(model, head, matrix, self._examples_at_hand(tools), *packs)
        return self.with_examples(tools, built)

    def reset(self) -> None:
        """After a failure, start again from the files on disk."""
        if self._shared.opened is self._opened:
            self._shared.opened = None
        self._opened = None
        self._vectors = {}
        self._examples = {}

    def _open(self) -> Opened:
        self._report(Progress("loading"))
        try:
            from toolindex.model import load_model
        except ImportError as error:
            raise UnavailableError(_why_not_imported(error)) from error

        self._report(Progress("loading"))
        model = load_model(self._settings, self._cache_dir / "models", self._report)
        head = Head.load(model.identity) if self._settings.phrasebook else None
        if self._settings.qdrant_url is None:
            return Opened(model, head, None)
        self._report(Progress("loading"))
        from toolindex.store import SharedStore

        store = SharedStore.open(self._settings, model.identity, model.dimensions)
        return Opened(model, head, store)

    def _examples_at_hand(self, tools: Sequence[Document]) -> ExampleVectors:
        found = (self._examples.get(examples_of(tool)) for tool in tools)
        of_row = {row: levels for row, levels in enumerate(found) if levels is not None}
        return ExampleVectors(of_row, len(tools))

    def _tool_vectors(
        self, tools: dict[str, Document], model: Embedder, progress: Progress
    ) -> dict[str, Floats]:
        texts = {id: embedded_texts(tool) for id, tool in tools.items()}
        known = self.embed(set(chain(*texts.values())), model, progress)
        return {id: unit(np.sum([known[t] for t in its], axis=0)) for id, its in texts.items()}

    def _pack_vectors(
        self, tools: Sequence[Document], model: Embedder, progress: Progress
    ) -> tuple[Floats, Rows]:
        """A vector for each pack, and for each tool the number of its pack."""
        numbers: dict[str, int] = {}
        of_row = [numbers.setdefault(pack_text(tool), len(numbers)) for tool in tools]
        known = self.embed(set(numbers), model, progress)
        return np.array([known[text] for text in numbers], np.float32), np.array(of_row, np.intp)

    def embed(self, texts: set[str], model: Embedder, progress: Progress) -> dict[str, Floats]:
        cache = EmbeddingCache(self._cache_dir, model.identity)
        known = cache.get(texts)
        if len(known) == len(texts):
            return known
        fresh: dict[str, Floats] = {}
        with self._shared.turn:
            known |= cache.get(texts.difference(known))
            try:
                for text in texts.difference(known):
                    self._report(progress)
                    fresh[text] = model.embed(text)
                    self.embedded += 1
            finally:
                cache.put(fresh)
        return known | fresh


def _why_not_imported(error: ImportError) -> str:
    fix = "install mcp-tools again"
    if "DLL load failed" in str(error):
        fix = (
            "install or update Microsoft's Visual C++ runtime "
            "(winget install Microsoft.VCRedist.2015+.x64), then restart"
        )
    return f"the model's libraries cannot be loaded ({str(error).strip().rstrip('.')}); {fix}"


def _point_id(model: Embedder, tool: Document) -> str:
    """A hash of everything that decides a tool's vector, so one id never stands for two."""
    content = ascii((model.identity, tool.key, embedded_texts(tool))).encode()
    return str(uuid.UUID(bytes=hashlib.sha256(content).digest()[:16]))


class EmbeddingCache:
    """One model's embeddings. A locked, damaged or read-only file is a miss, not an error."""

    def __init__(self, folder: Path, model: str) -> None:
        self._path = folder / "embeddings-v1.sqlite"
        self._model = model

    def get(self, texts: Iterable[str]) -> dict[str, Floats]:
        found: dict[str, Floats] = {}
        with self._tolerating_faults(), self._connect() as database:
            for text in texts:
                query = "SELECT vector FROM embeddings WHERE key = ?"
                if row := database.execute(query, [self._key(text)]).fetchone():
                    found[text] = np.frombuffer(row[0], np.float32)
        return found

    def put(self, vectors: Mapping[str, Floats]) -> None:
        rows = [(self._key(text), vector.tobytes()) for text, vector in vectors.items()]
        with self._tolerating_faults(), self._connect() as database:
            database.executemany("INSERT OR IGNORE INTO embeddings VALUES (?, ?)", rows)

    def _key(self, text: str) -> bytes:
        return hashlib.sha256(f"{self._model}\0{text}".encode(errors="replace")).digest()

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self._path, timeout=2)) as database, database:
            database.execute(_SCHEMA)
            yield database

    @contextmanager
    def _tolerating_faults(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            logger.info("Skipped the embedding cache %s: %s", self._path, error)
            if getattr(error, "sqlite_errorcode", None) in _DAMAGED:
                with suppress(OSError):
                    self._path.unlink()
