"""The transport to Qdrant's own engine, run in this process by qdrant-edge-py. A collection is one shard's folder."""

import json
import secrets
import shutil
import tempfile
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vecpress import blobs
from vecpress.adapters.common.batches import by_count
from vecpress.adapters.common.failures import Failures
from vecpress.adapters.common.filter_translation import Clause
from vecpress.adapters.common.folders import allocated_bytes, check_room
from vecpress.adapters.common.format_1_note import NOTE_KEY
from vecpress.adapters.common.shared_engines import SharedEngine, is_running
from vecpress.adapters.manifest import States
from vecpress.adapters.qdrant.feed import Writers
from vecpress.adapters.qdrant.folders import SHARD_FILE
from vecpress.adapters.qdrant.shard_files import (
    LOG_FOLDER,
    REBUILD_FILE,
    SEAL_FILE,
    checked_seal,
    copy_shard,
    loading_changes,
    open_elsewhere,
    rebuilding,
    write_seal,
)
from vecpress.adapters.qdrant.transport import (
    ACORN,
    POINTS_PER_REQUEST,
    Json,
    NewPoint,
    Point,
    PointEdit,
    PointId,
    Schema,
    Search,
    Selection,
    Transport,
)
from vecpress.errors import FormatError, InputError, StorageError, UnsupportedError
from vecpress.extras import requires_extra

with requires_extra("qdrant"):
    import qdrant_edge as edge

NOTE_FILE, FORMAT_1_STATE_FILE = "vecpress.note", "vecpress.state"
SETTINGS = ("hnsw_config", "optimizers_config", "on_disk_payload")  # those that a single shard has
DEFAULT_GRAPH = {"m": 16, "ef_construct": 100, "full_scan_threshold": 10_000}
GRAPH_KEYS = (*DEFAULT_GRAPH, "max_indexing_threads", "on_disk", "payload_m", "inline_storage")
OPTIMIZER_KEYS = (
    "deleted_threshold",
    "vacuum_min_vector_number",
    "default_segment_number",
    "max_segment_size",
    "indexing_threshold",
    "prevent_unoptimized",
)
MAX_UNINDEXED = 200_000  # writes build the graph once this many points, and half of all, are outside it
_PLACEHOLDER = "vecpress-placeholder"  # the engine creates no shard without a vector, but then lets the last one go
_locks: "weakref.WeakValueDictionary[Path, Any]" = weakref.WeakValueDictionary()


class _Engine:
    """A loaded shard, with what all of its handles share."""

    def __init__(self, folder: Path, location: str) -> None:
        self._folder, config = folder, folder / SHARD_FILE
        seal, before = checked_seal(folder), config.read_bytes()
        try:
            self.shard: Any = edge.EdgeShard.load(str(folder))
        except Exception as error:
            if "WouldBlock" not in str(error):
                raise
            raise open_elsewhere(location) from None
        (folder / REBUILD_FILE).unlink(missing_ok=True)
        if config.read_bytes() != before:
            config.write_bytes(before)  # loading spells the defaults out, and reading must change nothing
        self.writers = Writers(seal.cursor if seal and seal.versions == self.versions() else None)
        self.is_written = self.is_dropped = False
        self._inode = (folder / LOG_FOLDER).stat().st_ino
        self.unindexed = 0  # vectors written since the graph was built

    def versions(self) -> dict[str, int]:
        return {name: segment["segment_version"] for name, segment in self.shard.snapshot_manifest().items()}

    def unseal(self) -> None:
        if not self.is_written:
            (self._folder / SEAL_FILE).unlink(missing_ok=True)
            self.is_written = True

    def close(self) -> None:
        log = self._folder / LOG_FOLDER
        is_there = log.exists() and log.stat().st_ino == self._inode  # and not another collection by now
        versions = self.versions() if is_there and (self.is_written or self.writers.index_saved) else None
        self.shard.close()
        if versions is not None:
            write_seal(self._folder, self.writers.cursor, versions)


class EdgeTransport(Transport):
    """The engine keeps no collection metadata, so those and the states are files in the shard's folder."""

    folder: Path

    def __init__(self, folder: Path, location: str, read_only: bool = False) -> None:
        """A reader gets a copy of a shard that loading would change."""
        self._copy: tempfile.TemporaryDirectory[str] | None = None
        self._original = folder.absolute()
        if (
            read_only
            and (folder / SHARD_FILE).exists()
            and not is_running(folder / LOG_FOLDER)
            and loading_changes(folder)
        ):
            self._copy = tempfile.TemporaryDirectory(prefix="vecpress-")
            folder = Path(self._copy.name) / folder.name
            copy_shard(self._original, folder, location)
        self.folder, self.name = folder.absolute(), folder.name
        self.failures = Failures(location)
        self.lock = _locks.setdefault(self.folder.resolve(), threading.RLock())
        self._share: SharedEngine[_Engine] | None = None
        self._has_written = False

    @property
    def _engine(self) -> _Engine:
        if self._share is None:
            folder, location = self.folder, self.failures.location
            self._share = SharedEngine(folder / LOG_FOLDER, lambda: _Engine(folder, location))
        if (engine := self._share.engine).is_dropped:
            raise StorageError(f"{self.failures.location} has been dropped")
        return engine

    def describe(self) -> Schema | None:
        if not (self.folder / SHARD_FILE).exists():
            if (self.folder / NOTE_FILE).exists():
                raise FormatError(f"{self.failures.location} is damaged: {self.folder / SHARD_FILE} is missing")
            return None
        self.version = json.dumps(self._engine.versions(), sort_keys=True)
        kinds = {path: str(index.data_type) for path, index in self._engine.shard.info().payload_schema.items()}
        indexes = {path: {"type": kind.rpartition(".")[2].lower()} for path, kind in kinds.items()}
        config = json.loads((self.folder / SHARD_FILE).read_bytes())
        settings = {"hnsw_config": config.get("hnsw_config"), "optimizers_config": config.get("optimizers")}
        settings = {name: _set(value) for name, value in settings.items() if value}
        vectors, sparse = (
            {name: _set(each) for name, each in config[key].items()} for key in ("vectors", "sparse_vectors")
        )
        sparse = {name: {"modifier": each["modifier"]} if "modifier" in each else {} for name, each in sparse.items()}
        return Schema(vectors, sparse, self._metadata(), indexes, settings)

    def check_settings(self, settings: Json) -> None:
        for name, value in settings.items():
            if name not in SETTINGS and value != 1:
                raise UnsupportedError(f"{name} needs a Qdrant server; a collection in a folder is a single shard")
        for name, known in ("hnsw_config", GRAPH_KEYS), ("optimizers_config", OPTIMIZER_KEYS):
            if unknown := settings.get(name, {}).keys() - known:
                raise InputError(f"in a folder, {name} takes {', '.join(known)}; got {min(unknown)!r}")

    def create(self, schema: Schema, states_at: str, states: States) -> None:
        folder, config = self.folder, _config(schema)
        if folder.exists() and any(folder.iterdir()) and not (folder / SHARD_FILE).exists():
            raise InputError(f"{folder} holds other files; choose another name for the collection")
        draft = folder.with_name(f".vecpress-{secrets.token_hex(8)}")
        draft.mkdir(parents=True)
        try:
            check_room(draft, sum(map(len, states.values())))
            shard = edge.EdgeShard.create(str(draft), config)
            shard.update(edge.UpdateOperation.delete_vector_name(_PLACEHOLDER))
            shard.close()
            _save_states(draft, states)
            _save_metadata(draft, schema.metadata)
            if folder.exists():
                folder.rmdir()
            draft.rename(folder)
        except OSError:
            if not (folder / SHARD_FILE).exists():
                raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def drop(self, states_at: str | None) -> None:
        """The folder is renamed first, so that a kill never leaves half a collection."""
        self._engine.is_dropped, self._has_written = True, False
        self.close()
        shutil.rmtree(self.folder.rename(self.folder.with_name(f".vecpress-{secrets.token_hex(8)}")))

    def set_metadata(self, changes: Json) -> None:
        self._engine.shard.flush()
        _save_metadata(
            self.folder, {key: each for key, each in (self._metadata() | changes).items() if each is not None}
        )
        (self.folder / FORMAT_1_STATE_FILE).unlink(missing_ok=True)

    def save_states(self, states_at: str, states: States) -> None:
        _save_states(self.folder, states)

    def read_state(self, states_at: str, name: str) -> bytes | None:
        path = self.folder / f"vecpress-{name}.state"
        return blobs.read(path, "state")[1]["state"].tobytes() if path.exists() else None

    def format_1_description(self, metadata: Json, digest: str) -> bytes:
        return blobs.read(self.folder / FORMAT_1_STATE_FILE, "state")[1]["state"].tobytes()

    def add_vector(self, name: str, params: Json) -> None:
        shape = _vector_params(params)
        self._update(edge.UpdateOperation.create_dense_vector(name, shape.size, shape.distance, None, shape.datatype))

    def drop_vector(self, name: str) -> None:
        self._update(edge.UpdateOperation.delete_vector_name(name))

    def index_payload(self, path: str, schema: Json) -> None:
        self._update(
            edge.UpdateOperation.create_field_index(path, getattr(edge.PayloadSchemaType, schema["type"].title()))
        )

    def upsert(self, points: list[NewPoint], condition: Clause | None = None) -> None:
        structs = [edge.Point(id, vector and _vectors(vector), payload) for id, vector, payload, _ in points]
        self._update(edge.UpdateOperation.upsert_points(structs, _filter(condition)))

    def batches(self, points: list[NewPoint]) -> list[slice]:
        """The engine has no limit on a request's size."""
        return by_count(len(points), POINTS_PER_REQUEST)

    def write(self, uid: str, edit: PointEdit, condition: Clause | None = None) -> None:
        super().write(uid, edit, condition)
        engine = self._engine
        engine.unindexed += sum(bool(point.vector) for point in edit.written)
        if engine.unindexed > MAX_UNINDEXED and engine.unindexed > self.rough_count() // 2:
            with self.failures.during("index", " All the records were written."):
                self.optimize()

    def delete(self, ids: list[PointId]) -> None:
        self._update(edge.UpdateOperation.delete_points(list(ids)))

    def retrieve(self, ids: Sequence[PointId], payload: Selection, vectors: Selection) -> list[Point]:
        return self._engine.shard.retrieve(ids, payload, vectors)  # type: ignore[no-any-return]

    def scroll(
        self, where: Clause | None, limit: int, offset: Any, payload: Selection, vectors: Selection
    ) -> tuple[list[Point], Any]:
        points, offset = self._engine.shard.scroll(edge.ScrollRequest(offset, limit, _filter(where), payload, vectors))
        return points, offset

    def rough_count(self) -> int:
        return int(self._engine.shard.info().points_count)

    def count(self, where: Clause | None) -> int:
        return int(self._engine.shard.count(edge.CountRequest(True, _filter(where))))

    def search(self, search: Search, queries: list[list[float]]) -> list[list[Point]]:
        shard, passing = self._engine.shard, _filter(search.where)
        params = edge.SearchParams(search.breadth, acorn=edge.AcornSearchParams(**ACORN) if search.where else None)
        rest = search.limit, 0, passing, params, search.vectors, search.payload
        return [shard.search(edge.SearchRequest(edge.Query.Nearest(query, search.using), *rest)) for query in queries]

    def writers(self, uid: str) -> Writers:
        return self._engine.writers

    def optimize(self) -> None:
        check_room(self.folder, allocated_bytes(self.folder))  # segments are rebuilt beside the old ones
        engine = self._engine
        with self.lock:
            engine.unseal()
            with rebuilding(self.folder):
                engine.shard.optimize()
                engine.shard.flush()
            engine.unindexed = 0

    def disk_bytes(self) -> int:
        return allocated_bytes(self._original) - allocated_bytes(self._original / LOG_FOLDER)

    def close(self) -> None:
        """The engine builds its graph only when told to, so one that was given vectors does that now."""
        if self._share and self._share.close.alive:
            try:
                if self._has_written and self.folder.exists() and self._share.engine.unindexed:
                    self.optimize()
            finally:
                self._share.close()
        if self._copy:
            self._copy.cleanup()

    def _metadata(self) -> Json:
        if not (self.folder / NOTE_FILE).exists():
            if any(self.folder.glob("vecpress*")):
                raise FormatError(f"{self.failures.location} is damaged: {self.folder / NOTE_FILE} is missing")
            return {}
        header = blobs.read(self.folder / NOTE_FILE, "note")[0]
        return {NOTE_KEY: header["note"], **header.get("metadata", {})}

    def _update(self, operation: Any) -> None:
        check_room(self.folder)
        engine, self._has_written = self._engine, True
        engine.unseal()
        engine.shard.update(operation)


def _save_metadata(folder: Path, metadata: Json) -> None:
    """The note is where the first release looks, which then asks to be upgraded."""
    others = {key: value for key, value in metadata.items() if key != NOTE_KEY}
    blobs.write(folder / NOTE_FILE, "note", {"note": metadata[NOTE_KEY], "metadata": others}, {})


def _save_states(folder: Path, states: States) -> None:
    for name, state in states.items():
        blobs.write(folder / f"vecpress-{name}.state", "state", {}, {"state": np.frombuffer(state, np.uint8)})


def _set(fields: Json) -> Json:
    return {
        key: _set(value) if isinstance(value, dict) else value for key, value in fields.items() if value is not None
    }


def _config(schema: Schema) -> edge.EdgeConfig:
    sparse = {
        name: edge.EdgeSparseVectorParams(modifier=edge.Modifier.Idf if params.get("modifier") == "idf" else None)
        for name, params in {**schema.sparse_vectors, _PLACEHOLDER: {}}.items()
    }
    optimizers = schema.settings.get("optimizers_config", {})
    return edge.EdgeConfig(
        {name: _vector_params(params) for name, params in schema.vectors.items()},
        sparse,
        on_disk_payload=schema.settings.get("on_disk_payload", True),
        hnsw_config=_graph(schema.settings.get("hnsw_config", {})),
        optimizers=edge.EdgeOptimizersConfig(**{key: optimizers[key] for key in optimizers.keys() & OPTIMIZER_KEYS}),
        max_search_threads=1,  # handing a search to the pool's threads takes longer than searching a segment
    )


def _graph(config: Json) -> edge.HnswIndexConfig:
    graph: Json = DEFAULT_GRAPH | {key: config[key] for key in config.keys() & GRAPH_KEYS}
    return edge.HnswIndexConfig(**graph)


def _vector_params(params: Json) -> edge.EdgeVectorParams:
    several = edge.MultiVectorConfig(edge.MultiVectorComparator.MaxSim) if "multivector_config" in params else None
    return edge.EdgeVectorParams(
        params["size"],
        getattr(edge.Distance, params["distance"]),
        on_disk=params.get("on_disk"),
        multivector_config=several,
        datatype=getattr(edge.VectorStorageDatatype, params["datatype"].title()) if "datatype" in params else None,
        hnsw_config=_graph(params["hnsw_config"]) if "hnsw_config" in params else None,
    )


def _vectors(vectors: dict[str, Any]) -> dict[str, Any]:
    return {name: edge.SparseVector(**each) if type(each) is dict else each for name, each in vectors.items()}


def _filter(where: Clause | None) -> edge.Filter | None:
    return None if where is None else edge.Filter([_condition(where)])


def _condition(condition: Clause) -> Any:
    match condition:
        case {"is_empty": {"key": key}}:
            return edge.IsEmptyCondition(key)
        case {"is_null": {"key": key}}:
            return edge.IsNullCondition(key)
        case {"has_id": ids}:
            return edge.HasIdCondition(set(ids))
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
