"""The embedding model, run by fastembed."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType

from toolindex.arrays import Floats
from toolindex.model_files import ModelFiles, download, locate_model
from toolindex.settings import SearchSettings
from toolindex.text import latin_share
from toolindex.types import Progress, UnavailableError

_MOST_CHARACTERS = 1000
_E5 = re.compile(r"\be5-(small|base|large)\b(?!-instruct)", re.IGNORECASE)
_PAIRS = [
    ("Will it rain tomorrow?", "明天会下雨吗？"),
    ("Delete the old files.", "删除旧的文件。"),
    ("I want to order a coffee.", "我想点一杯咖啡。"),
    ("My knee hurts.", "我的膝盖疼。"),
]


class Prefixes(NamedTuple):
    """What a model was trained to find in front of a query, and in front of a document."""

    query: str
    document: str

    @classmethod
    def of(cls, settings: SearchSettings) -> Self:
        """Those in the settings. An E5 model gets its own, since it fails quietly without them."""
        query, document = (
            ("query: ", "passage: ") if _E5.search(Path(settings.model).name) else ("", "")
        )
        return cls(
            query if settings.query_prefix is None else settings.query_prefix,
            document if settings.document_prefix is None else settings.document_prefix,
        )


class Model:
    """Turns text into vectors of unit length. Any thread may use it."""

    def __init__(self, files: ModelFiles, prefixes: Prefixes) -> None:
        name = _unique_name(files)
        self.identity = f"{name} {tuple(prefixes)}" if any(prefixes) else name
        """Keys the cache and the store, so that vectors of different models never mix."""
        self._prefixes = prefixes
        if files.pooling:
            _register(name, files)
        # More threads gain little on short texts, and spin while they wait.
        self._model = TextEmbedding(
            name,
            str(files.folder.parent),
            threads=1,
            specific_model_path=str(files.folder),
        )
        self._one_token = self._model.token_count("a")
        self.dimensions = len(self.embed("a"))
        self._english_only = not self._translates()

    def embed(self, text: str) -> Floats:
        """Embed one text alone, since a quantised model's output varies with its batch."""
        return _unit(*self._model.passage_embed([_readable(self._prefixes.document + text)]))

    def embed_queries(self, texts: list[str]) -> list[Floats]:
        queries = [_readable(self._prefixes.query + text) for text in texts]
        return [_unit(vector) for vector in self._model.query_embed(queries)]

    def knows(self, word: str) -> bool:
        """Whether a word is common enough to have a token of its own."""
        return self._model.token_count(word) == self._one_token

    def readable_share(self, text: str) -> float:
        """How much of a text is in a script that the model was trained on."""
        return latin_share(text) if self._english_only else 1.0

    def _translates(self) -> bool:
        """Whether it pairs Chinese sentences with their English. Its documentation may not say."""
        english, chinese = (
            np.array([self.embed(text) for text in texts]) for texts in zip(*_PAIRS, strict=True)
        )
        similarity = english @ chinese.T
        return bool(
            similarity.diagonal().min() > similarity[~np.eye(len(_PAIRS), dtype=bool)].max()
        )


def load_model(settings: SearchSettings, models: Path, report: Callable[[Progress], None]) -> Model:
    """Load from disk, else fetch the missing files, else fetch them all again."""
    files = locate_model(settings, models)

    def tick(done: int) -> None:
        report(Progress("downloading", min(done, files.size or done), files.size))

    def load() -> Model:
        try:
            return Model(files, Prefixes.of(settings))
        except Exception as error:  # onnxruntime and tokenizers raise plain exceptions
            raise UnavailableError(
                f"the model {files.name} could not be loaded: {error}"
            ) from error

    if files.repository:
        for force in (False, True):
            with suppress(UnavailableError):
                return load()
            download(files.repository, files.names, files.folder, force=force, tick=tick)
    return load()


def _unique_name(files: ModelFiles) -> str:
    """A well-known model's name, or else a hash of its files, since those can be swapped."""
    if not files.pooling or files == locate_model(SearchSettings(), files.folder.parent):
        return files.name
    digest = hashlib.sha256(files.pooling.encode())
    for name in files.names:
        if name == files.model_file or (files.folder / name).exists():
            with (files.folder / name).open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return f"onnx/{digest.hexdigest()[:24]}"


def _register(name: str, files: ModelFiles) -> None:
    with suppress(ValueError):  # It is registered already.
        TextEmbedding.add_custom_model(
            name,
            pooling=PoolingType[str(files.pooling).upper()],
            normalization=True,
            sources=ModelSource(hf=name),
            dim=1,  # fastembed only lists this; the real one is measured.
            model_file=files.model_file,
        )


def _readable(text: str) -> str:
    """The text, shortened and without lone surrogates, which the tokenizer refuses."""
    return text[:_MOST_CHARACTERS].encode(errors="replace").decode()


def _unit(vector: Any) -> Floats:
    return np.asarray(vector / np.linalg.norm(vector), np.float32)
