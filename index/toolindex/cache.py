"""Embeddings on disk, by model and text, shared between processes."""

import hashlib
import logging
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np

from toolindex.arrays import Floats

logger = logging.getLogger(__name__)

_SCHEMA = "CREATE TABLE IF NOT EXISTS embeddings (key BLOB PRIMARY KEY, vector BLOB NOT NULL)"
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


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
