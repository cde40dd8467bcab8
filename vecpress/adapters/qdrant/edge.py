"""The transport to Qdrant's own engine, run in this process by qdrant-edge-py. A collection is one shard's folder."""

import json
import secrets
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vecpress import blobs
from vecpress.adapters.common.dialect import Native
from vecpress.adapters.common.failures import Failures
from vecpress.adapters.common.folders import allocated_bytes, check_room
from vecpress.adapters.common.leases import Lease
from vecpress.adapters.common.note import Note
from vecpress.adapters.qdrant.transport import (
    ACORN,
    Collection,
    NewPoint,
    Point,
    PointId,
    Settings,
    Transport,
    VectorSpec,
)
from vecpress.errors import InputError, StorageError, UnsupportedError
from vecpress.extras import requires_extra

with requires_extra("qdrant"):
    import qdrant_edge as edge

CONFIG_FILE, NOTE_FILE, STATE_FILE = "edge_config.json", "vecpress.note", "vecpress.state"
LOG_FOLDER = "wal"
DEFAULT_GRAPH = {"m": 16, "ef_construct": 100, "full_scan_threshold": 10_000}
MAX_UNINDEXED = 200_000  # writes build the graph once this many points, and half of all, are outside it


class EdgeTransport(Transport):
    """The note and the codec's state are files in the shard's folder."""

    embedded = True

    def __init__(self, folder: Path, location: str) -> None:
        self._folder = folder.absolute()
        self.failures = Failures(location)
        self._lease: Lease[Any] | None = None
        self._written, self._unindexed = False, 0

    @property
    def _shard(self) -> Any:
        self._lease = self._lease or Lease(self._folder / LOG_FOLDER, self._load)
        return self._lease.engine

    def describe(self) -> Collection | None:
        if not (self._folder / CONFIG_FILE).exists():
            return None
        indexes = {
            key: str(index.data_type).rpartition(".")[2].lower()
            for key, index in self._shard.info().payload_schema.items()
        }
        config = json.loads((self._folder / CONFIG_FILE).read_bytes())
        vectors = {
            name: VectorSpec(
                spec["size"], spec["distance"], spec.get("datatype", "float32"), True, "multivector_config" in spec
            )
            for name, spec in config["vectors"].items()
        }
        note, state = None, b""
        if (self._folder / NOTE_FILE).exists():
            note = Note.from_text(blobs.read(self._folder / NOTE_FILE, "note")[0]["note"])
            state = blobs.read(self._folder / STATE_FILE, "state")[1]["state"].tobytes()
        return Collection(vectors, list(config["sparse_vectors"]), note, state, indexes, {})

    def create(self, vectors: dict[str, VectorSpec], settings: Settings, note: Note, state: bytes) -> None:
        config = _config(vectors, settings)
        if self._folder.exists() and any(self._folder.iterdir()) and not (self._folder / CONFIG_FILE).exists():
            raise InputError(f"{self._folder} holds other files; choose another name for the collection")
        draft = self._folder.with_name(f".vecpress-{secrets.token_hex(8)}")
        draft.mkdir(parents=True)
        try:
            check_room(draft, len(state))
            edge.EdgeShard.create(str(draft), config).close()
            blobs.write(draft / STATE_FILE, "state", {}, {"state": np.frombuffer(state, np.uint8)})
            blobs.write(draft / NOTE_FILE, "note", {"note": note.to_text()}, {})
            if self._folder.exists():
                self._folder.rmdir()
            draft.rename(self._folder)
        except OSError:
            if not (self._folder / CONFIG_FILE).exists():
                raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def save_note(self, note: Note) -> None:
        self._shard.flush()
        blobs.write(self._folder / NOTE_FILE, "note", {"note": note.to_text()}, {})

    def index_payload(self, key: str, schema: Any) -> None:
        kind = schema["type"] if isinstance(schema, dict) else schema
        if key not in self._shard.info().payload_schema:
            self._update(edge.UpdateOperation.create_field_index(key, getattr(edge.PayloadSchemaType, kind.title())))

    def upsert(self, points: list[NewPoint]) -> None:
        self._update(edge.UpdateOperation.upsert_points([edge.Point(*point) for point in points]))  # type: ignore[arg-type]

    def write(self, points: list[NewPoint], numbers: int) -> None:
        super().write(points, numbers)
        self._unindexed += len(points)
        if self._unindexed > MAX_UNINDEXED and self._unindexed > self._shard.info().points_count // 2:
            with self.failures.during("index", " All the records were written."):
                self.optimize()

    def delete(self, ids: list[PointId]) -> None:
        self._update(edge.UpdateOperation.delete_points(list(ids)))

    def retrieve(self, ids: Sequence[PointId], payload: bool, vectors: list[str]) -> list[Point]:
        return list(self._shard.retrieve(ids, payload, vectors or False))

    def scroll(self, where: Native | None, limit: int, offset: Any, vectors: list[str]) -> tuple[list[Point], Any]:
        points, offset = self._shard.scroll(edge.ScrollRequest(offset, limit, _filter(where), True, vectors or False))
        return points, offset

    def rough_count(self) -> int:
        return int(self._shard.info().points_count)

    def count(self, where: Native | None) -> int:
        return int(self._shard.count(edge.CountRequest(True, _filter(where))))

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
        shard, passing = self._shard, _filter(where)
        params = edge.SearchParams(breadth, acorn=edge.AcornSearchParams(**ACORN) if where else None)
        return [
            shard.search(
                edge.SearchRequest(
                    edge.Query.Nearest(query, using), limit, 0, passing, params, vectors or False, payload
                )
            )
            for query in queries
        ]

    def optimize(self) -> None:
        check_room(self._folder, allocated_bytes(self._folder))  # segments are rebuilt beside the old ones
        self._shard.optimize()
        self._shard.flush()
        self._written, self._unindexed = False, 0

    def disk_bytes(self) -> int:
        return allocated_bytes(self._folder) - allocated_bytes(self._folder / LOG_FOLDER)

    def close(self) -> None:
        """The engine builds its graph only when told to, so one that was written to does that now."""
        if self._lease:
            try:
                if self._written and self._folder.exists():
                    self.optimize()
            finally:
                self._lease.close()

    def _load(self) -> Any:
        config = self._folder / CONFIG_FILE
        before = config.read_bytes()
        try:
            shard = edge.EdgeShard.load(str(self._folder))
        except Exception as error:
            if "WouldBlock" not in str(error):
                raise
            raise StorageError(
                f"{self.failures.location} is open elsewhere, and an embedded collection serves one process at a "
                "time. Close it there, or use a Qdrant server"
            ) from None
        if not (self._folder / NOTE_FILE).exists() and config.read_bytes() != before:
            config.write_bytes(before)  # loading spells the defaults out, and another's collection must not change
        return shard

    def _update(self, operation: Any) -> None:
        check_room(self._folder)
        self._shard.update(operation)
        self._written = True


def _config(vectors: dict[str, VectorSpec], settings: Settings) -> edge.EdgeConfig:
    for name, value in settings.items():
        if name not in ("hnsw_config", "optimizers_config", "on_disk_payload") and value != 1:
            raise UnsupportedError(f"{name} needs a Qdrant server; a collection in a folder is a single shard")
    params = {
        name: edge.EdgeVectorParams(
            spec.size,
            getattr(edge.Distance, spec.distance),
            on_disk=not spec.searched,
            datatype=getattr(edge.VectorStorageDatatype, spec.datatype.title()),
            hnsw_config=None if spec.searched else edge.HnswIndexConfig(**DEFAULT_GRAPH | {"m": 0, "payload_m": 0}),  # type: ignore[arg-type]
        )
        for name, spec in vectors.items()
    }
    return edge.EdgeConfig(
        params,
        on_disk_payload=settings.get("on_disk_payload", True),
        hnsw_config=edge.HnswIndexConfig(**DEFAULT_GRAPH | settings.get("hnsw_config", {})),
        optimizers=edge.EdgeOptimizersConfig(**settings.get("optimizers_config", {})),
        max_search_threads=1,  # handing a search to the pool's threads takes longer than searching a segment
    )


def _filter(where: Native | None) -> edge.Filter | None:
    return None if where is None else edge.Filter([_condition(where)])


def _condition(condition: Native) -> Any:
    match condition:
        case {"is_empty": {"key": key}}:
            return edge.IsEmptyCondition(key)
        case {"has_vector": name}:
            return edge.HasVectorCondition(name)
        case {"key": key, "match": {"any": values}}:
            return edge.FieldCondition(key, edge.MatchAny(values))
        case {"key": key, "match": {"value": value}}:
            # The binding reads Python's True as the integer 1, and NumPy's as true.
            operand: Any = np.bool_(value) if isinstance(value, bool) else value
            return edge.FieldCondition(key, edge.MatchValue(operand))
        case {"key": key, "range": limits}:
            dates = isinstance(next(iter(limits.values())), str)
            return edge.FieldCondition(key, range=(edge.RangeDateTime if dates else edge.RangeFloat)(**limits))
    return edge.Filter(**{clause: list(map(_condition, parts)) for clause, parts in condition.items()})  # type: ignore[arg-type]
