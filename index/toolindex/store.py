"""Tool vectors in Qdrant."""

import hashlib
import threading
import warnings
from collections.abc import Collection, Mapping
from typing import Any, cast

from qdrant_client import QdrantClient, models

from toolindex.arrays import Floats
from toolindex.settings import SearchSettings
from toolindex.vectors import VectorStore

_COLLECTION = "tools"


def open_store(settings: SearchSettings, model: str, dimensions: int) -> VectorStore:
    if settings.qdrant_url is None:
        return LocalStore(dimensions)
    collection = f"mcp-tools-{hashlib.sha256(model.encode()).hexdigest()[:16]}"
    return SharedStore(connect(settings), collection, dimensions)


def connect(settings: SearchSettings) -> QdrantClient:
    return QdrantClient(
        url=settings.qdrant_url,
        port=None,  # The URL's own, or its scheme's. The client would otherwise assume 6333.
        api_key=settings.qdrant_api_key,
        timeout=5,
        check_compatibility=False,
    )


def _shape(dimensions: int) -> models.VectorParams:
    # The vectors have unit length, and for COSINE Qdrant would rescale them all on each query.
    return models.VectorParams(size=dimensions, distance=models.Distance.DOT)


class LocalStore:
    """Qdrant in memory. On disk it would lock its folder against other clients' gateways."""

    def __init__(self, dimensions: int) -> None:
        warnings.filterwarnings("ignore", "Local mode is not recommended")
        self._lock = threading.Lock()
        self._ids: set[str] = set()
        self._client = QdrantClient(":memory:")
        self._client.create_collection(_COLLECTION, vectors_config=_shape(dimensions))

    def add(self, vectors: Mapping[str, Floats]) -> None:
        with self._lock:
            ids = [id for id in vectors if id not in self._ids]
            self._client.upload_collection(
                _COLLECTION, [vectors[id].tolist() for id in ids], ids=ids, wait=True
            )
            self._ids.update(ids)

    def keep_only(self, ids: Collection[str]) -> None:
        with self._lock:
            if stale := self._ids.difference(ids):
                self._client.delete(_COLLECTION, models.PointIdsList(points=list(stale)))
                self._ids -= stale

    def nearest(self, vector: Floats, count: int) -> list[str]:
        # Validation would widen the query to float64, and with it every stored vector on each call.
        query = models.NearestQuery.model_construct(nearest=cast(Any, vector))
        with self._lock:
            reply = self._client.query_points(_COLLECTION, query, limit=count, with_payload=False)
        return [str(point.id) for point in reply.points]


class SharedStore:
    """A collection on a server, which gateways with other catalogs use too.

    An id is a hash of its content, so writers cannot disagree about a point. Nobody deletes, since
    another gateway may hold the same tool, and each searches only the ids of its own catalog.
    """

    def __init__(self, client: QdrantClient, collection: str, dimensions: int) -> None:
        self._client = client
        self._collection = collection
        self._own = models.Filter(must=[models.HasIdCondition(has_id=[])])
        if not client.collection_exists(collection):
            try:
                client.create_collection(collection, vectors_config=_shape(dimensions))
            except Exception:
                if not client.collection_exists(collection):  # Unless another gateway was quicker.
                    raise

    def add(self, vectors: Mapping[str, Floats]) -> None:
        points = [models.PointStruct(id=id, vector=row.tolist()) for id, row in vectors.items()]
        self._client.upsert(self._collection, points, wait=True)

    def keep_only(self, ids: Collection[str]) -> None:
        self._own = models.Filter(must=[models.HasIdCondition(has_id=list(ids))])

    def nearest(self, vector: Floats, count: int) -> list[str]:
        reply = self._client.query_points(
            self._collection,
            vector.tolist(),
            query_filter=self._own,
            limit=count,
            with_payload=False,
        )
        return [str(point.id) for point in reply.points]
