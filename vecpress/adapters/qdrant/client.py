"""The transport through qdrant-client: a server over HTTP or gRPC, or the client's own local mode."""

import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from vecpress import blobs
from vecpress.adapters.common.batches import by_count
from vecpress.adapters.common.dialect import Native
from vecpress.adapters.common.failures import Failures
from vecpress.adapters.common.note import NOTE_KEY, STATE_PART_LENGTH, Note
from vecpress.adapters.qdrant.transport import (
    ACORN,
    Collection,
    NewPoint,
    Point,
    PointId,
    Settings,
    Transport,
    VectorSpec,
    as_data,
)
from vecpress.errors import StorageError, UnsupportedError
from vecpress.extras import requires_extra

with requires_extra("qdrant"):
    import pybase64
    from qdrant_client import QdrantClient, models

PARTS_KEY = "vecpress_state_parts"
_LOCAL_MODE_LOCK = threading.Lock()  # the local mode cannot be called from two threads at once


class ClientTransport(Transport):
    """The note and the codec's state are in the collection's metadata, so snapshots and aliases carry them."""

    embedded = False

    def __init__(self, client: QdrantClient, name: str, location: str, release: Callable[[], object] | None) -> None:
        self._client, self._name, self._release = client, name, release
        options = client.init_options
        self.failures = Failures(location, [options["api_key"], *(options["headers"] or {}).values()])
        self._local = bool(options["path"]) or options["location"] == ":memory:"
        self._lock = _LOCAL_MODE_LOCK if self._local else nullcontext()

    def describe(self) -> Collection | None:
        if not self._call("collection_exists"):
            return None
        info = self._call("get_collection")
        params, metadata = info.config.params, info.config.metadata or {}
        note = Note.from_text(metadata[NOTE_KEY]) if NOTE_KEY in metadata else None
        with blobs.malformed("collection note"):
            parts = [metadata.get(_part_key(note, part)) for part in range(metadata.get(PARTS_KEY, 0))] if note else []
            if None in parts:
                return None  # its creation has not finished
            state = pybase64.b64decode("".join(map(str, parts)))
        named = params.vectors if isinstance(params.vectors, dict) else {"": params.vectors}
        vectors = {
            name: VectorSpec(
                spec.size, spec.distance.value, as_data(spec.datatype or "float32"), True, bool(spec.multivector_config)
            )
            for name, spec in named.items()
            if spec
        }
        indexes = {key: as_data(index.params or index.data_type) for key, index in info.payload_schema.items()}
        settings = {"shard_number": params.shard_number, "replication_factor": params.replication_factor}
        settings = {name: value for name, value in settings.items() if value not in (None, 1)}
        return Collection(vectors, list(params.sparse_vectors or ()), note, state, indexes, settings)

    def create(self, vectors: dict[str, VectorSpec], settings: Settings, note: Note, state: bytes) -> None:
        text = pybase64.b64encode_as_string(state)
        parts = [{_part_key(note, n): text[part]} for n, part in enumerate(by_count(len(text), STATE_PART_LENGTH))]
        config = {name: _vector_params(spec) for name, spec in vectors.items()}
        request = models.CreateCollection(**{"on_disk_payload": True, **settings})
        try:
            self._call(
                "create_collection",
                vectors_config=config.get("", config),
                metadata={NOTE_KEY: note.to_text(), PARTS_KEY: len(parts), **(parts[0] if parts else {})},
                **{name: getattr(request, name) for name in request.model_fields_set},
            )
        except Exception:
            if not self._call("collection_exists"):
                raise
        else:
            if NOTE_KEY not in self._metadata():
                self._call("delete_collection")
                raise UnsupportedError("this Qdrant server keeps no collection metadata; vecpress needs 1.16 or later")
        if len(parts) > 1 and parts[0].keys() <= self._metadata().keys():
            for part in parts[1:]:
                self._call("update_collection", metadata=part)
        if self.describe() is None:
            raise StorageError(
                f"another process began to create {self.failures.location} with another codec. If it has stopped, "
                "delete the collection, which is empty"
            )

    def save_note(self, note: Note) -> None:
        self._call("update_collection", metadata={NOTE_KEY: note.to_text()})

    def index_payload(self, key: str, schema: Any) -> None:
        if not self._local:
            request = models.CreateFieldIndex(field_name=key, field_schema=schema)
            self._call("create_payload_index", key, request.field_schema, wait=True)

    def upsert(self, points: list[NewPoint]) -> None:
        structs = [
            models.PointStruct.model_construct(id=id, vector=vectors.get("", vectors), payload=payload)
            for id, vectors, payload in points
        ]
        self._call("upsert", structs, wait=True)

    def delete(self, ids: list[PointId]) -> None:
        self._call("delete", models.PointIdsList(points=list(ids)), wait=True)

    def retrieve(self, ids: Sequence[PointId], payload: bool, vectors: list[str]) -> list[Point]:
        return list(self._call("retrieve", ids, with_payload=payload, with_vectors=vectors or False))

    def scroll(self, where: Native | None, limit: int, offset: Any, vectors: list[str]) -> tuple[list[Point], Any]:
        points, offset = self._call("scroll", _filter(where), limit, offset=offset, with_vectors=vectors or False)
        return points, offset

    def rough_count(self) -> int:
        return int(self._call("count", exact=False).count)

    def count(self, where: Native | None) -> int:
        return int(self._call("count", _filter(where), exact=True).count)

    def search(
        self,
        using: str,
        queries: list[list[float]],
        limit: int,
        where: Native | None,
        payload: bool | list[str],
        vectors: list[str],
        breadth: int | None,
    ) -> list[list[Point]]:
        acorn = models.AcornSearchParams(**ACORN) if where else None
        request = models.QueryRequest(
            using=using or None,
            limit=limit,
            filter=_filter(where),
            params=None if self._local else models.SearchParams(hnsw_ef=breadth, acorn=acorn),
            with_payload=payload,
            with_vector=vectors or False,
        )
        requests = [request.model_copy(update={"query": models.NearestQuery(nearest=query)}) for query in queries]
        return [response.points for response in self._call("query_batch_points", requests)]

    def close(self) -> None:
        if self._release:
            self._release()

    def _metadata(self) -> dict[str, Any]:
        return self._call("get_collection").config.metadata or {}

    def _call(self, method: str, *args: Any, **options: Any) -> Any:
        with self._lock:
            return getattr(self._client, method)(self._name, *args, **options)


def _part_key(note: Note, part: int) -> str:
    return f"vecpress_state_{note.digest}_{part}"


def _vector_params(spec: VectorSpec) -> models.VectorParams:
    return models.VectorParams(
        size=spec.size,
        distance=models.Distance(spec.distance),
        datatype=models.Datatype(spec.datatype),
        on_disk=not spec.searched,
        hnsw_config=None if spec.searched else models.HnswConfigDiff(m=0, payload_m=0),
    )


def _filter(where: Native | None) -> models.Filter | None:
    return None if where is None else models.Filter.model_validate({"must": [where]})
