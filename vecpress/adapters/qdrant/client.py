"""The transports through qdrant-client: to a server over HTTP or gRPC, and to the client's own local mode."""

import logging
import secrets
import threading
import time
import uuid
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from vecpress import blobs
from vecpress.adapters.common.batches import JSON_BYTES_PER_NUMBER, by_count, by_size
from vecpress.adapters.common.failures import Failures
from vecpress.adapters.common.filter_translation import Clause
from vecpress.adapters.common.folders import allocated_bytes
from vecpress.adapters.common.format_1_note import NOTE_KEY
from vecpress.adapters.common.servers import retry_while_busy
from vecpress.adapters.manifest import States
from vecpress.adapters.qdrant.catalog import STATE_KEY, STATES_SUFFIX, index_schema, states_at
from vecpress.adapters.qdrant.feed import Writers
from vecpress.adapters.qdrant.payloads import MARK, VERSION
from vecpress.adapters.qdrant.transport import (
    ACORN,
    POINTS_PER_REQUEST,
    Json,
    NewPoint,
    Point,
    PointChange,
    PointEdit,
    PointId,
    Schema,
    Search,
    Selection,
    Transport,
    as_data,
    editable,
    id_of,
)
from vecpress.errors import InputError, StorageError, UnsupportedError
from vecpress.extras import requires_extra

with requires_extra("qdrant"):
    import orjson
    import pybase64
    from qdrant_client import QdrantClient, models
    from qdrant_client.common.client_exceptions import ResourceExhaustedResponse
    from qdrant_client.http.exceptions import UnexpectedResponse

STATE_PART_BYTES = 3 * 2**19
FORMAT_1_PARTS_KEY = "vecpress_state_parts"
LOCAL_PAGE = 50_000  # the local mode sorts and filters all points for each page
TOKEN_LENGTH, KEPT_TOKENS = 8, 16  # a point's version is the tokens of its latest edits, the newest first
MAX_CONFLICTS = 200  # in a row, for one point
POLL_SECONDS = 0.5
# What the drop-in client's caller chose for the call under way: consistency, ordering, shard_key_selector, timeout,
# and search_params.
CALL_OPTIONS: ContextVar[Mapping[str, Any]] = ContextVar("CALL_OPTIONS", default={})  # noqa: B039
_READING, _WRITING = ("consistency", "shard_key_selector", "timeout"), ("ordering", "shard_key_selector", "timeout")
_LIVE_SETTINGS = ("shard_number", "sharding_method", "replication_factor", "write_consistency_factor")
_logger = logging.getLogger(__name__)


def is_local(client: QdrantClient) -> bool:
    return bool(client.init_options["path"]) or client.init_options["location"] == ":memory:"


def transport_for(
    client: QdrantClient, name: str, location: str, release: Callable[[], object] | None = None
) -> "ClientTransport":
    """`release` is called on closing."""
    return (LocalTransport if is_local(client) else ServerTransport)(client, name, location, release)


class ClientTransport(Transport):
    """States are points of a second collection. There no filter, count or edit of the application's can reach them."""

    def __init__(self, client: QdrantClient, name: str, location: str, release: Callable[[], object] | None) -> None:
        self.client, self.name, self._release = client, name, release
        options = client.init_options
        self.failures = Failures(location, [options["api_key"], *(options["headers"] or {}).values()])
        self._replicas: int | None = None

    def call(self, method: str, *arguments: Any, **options: Any) -> Any:
        """One of the client's methods."""
        return getattr(self.client, method)(*arguments, **options)

    def names(self) -> list[str]:
        """Of all the database's collections, but those that hold states."""
        names = (each.name for each in self.call("get_collections").collections)
        return sorted(name for name in names if not name.endswith(STATES_SUFFIX))

    def describe(self) -> Schema | None:
        if not self.call("collection_exists", self.name):
            return None
        schema = self._schema(self.call("get_collection", self.name))
        self.limits, self._replicas = schema.limits, schema.settings.get("replication_factor")
        return schema

    def create(self, schema: Schema, states_at: str, states: States) -> None:
        request = models.CreateCollection.model_validate(
            schema.settings | {"sparse_vectors": schema.sparse_vectors or None}
        )
        vectors = {name: models.VectorParams(**params) for name, params in schema.vectors.items()}
        self._replicas = request.replication_factor
        self.save_states(states_at, states)
        created = self._create(
            self.name,
            vectors_config=vectors[""] if list(vectors) == [""] else vectors,
            sparse_vectors_config=request.sparse_vectors,
            metadata=schema.metadata,
            **{name: getattr(request, name) for name in schema.settings},
        )
        if created and NOTE_KEY not in self._metadata(self.name):
            self.drop(states_at)
            raise UnsupportedError("this Qdrant server keeps no collection metadata; vecpress needs 1.16 or later")

    def drop(self, states_at: str | None) -> None:
        """A collection that was restored from another's snapshot shares its states."""
        self.call("delete_collection", self.name)
        if self.call("collection_exists", self.name):
            raise InputError(f"{self.failures.location} is an alias; drop the collection by its own name")
        self.drop_states(states_at)

    def drop_states(self, states_at: str | None) -> None:
        """Delete them, unless some collection still needs them."""
        if states_at and self.call("collection_exists", states_at):
            headers = (self._metadata(name).get(NOTE_KEY) for name in self.names())
            if not any(header and orjson.loads(header).get("states_at") == states_at for header in headers):
                self.call("delete_collection", states_at)

    def set_metadata(self, changes: Json) -> None:
        self.call("update_collection", self.name, metadata=changes)

    def save_states(self, states_at: str, states: States) -> None:
        if states and not self.call("collection_exists", states_at):
            small = {"optimizers_config": models.OptimizersConfigDiff(default_segment_number=1), "shard_number": 1}
            self._create(states_at, vectors_config={}, on_disk_payload=True, replication_factor=self._replicas, **small)
        for name, state in states.items():
            parts = by_count(len(state), STATE_PART_BYTES)
            for number, part in reversed(list(enumerate(parts))):  # so that the first one vouches for the others
                text = pybase64.b64encode_as_string(state[part])
                payload = {"name": name, "part": number, "parts": len(parts), "data": text}
                point = models.PointStruct(id=_part_id(name, number), vector={}, payload=payload)
                self.call("upsert", states_at, [point], wait=True)

    def read_state(self, states_at: str, name: str) -> bytes | None:
        parts: list[str] = []
        for number in count() if self.call("collection_exists", states_at) else ():
            if not (found := self.call("retrieve", states_at, [_part_id(name, number)])):
                break
            with blobs.malformed("codec"):
                parts.append(found[0].payload["data"])
                if len(parts) == found[0].payload["parts"]:
                    return pybase64.b64decode("".join(parts))
        metadata = self._metadata(self.name)  # where a snapshot has them
        keys = iter(f"{STATE_KEY}_{name}_{number}" for number in count())
        return pybase64.b64decode("".join(iter(lambda: metadata.get(next(keys), ""), ""))) or None

    def format_1_description(self, metadata: Json, digest: str) -> bytes | None:
        parts = [metadata.get(f"{STATE_KEY}_{digest}_{part}") for part in range(metadata.get(FORMAT_1_PARTS_KEY, 0))]
        return None if None in parts else pybase64.b64decode("".join(map(str, parts)))

    def add_vector(self, name: str, params: Json) -> None:
        shape = {key: params[key] for key in params.keys() & models.DenseVectorConfig.model_fields.keys()}
        self.call(
            "create_vector_name",
            self.name,
            name,
            models.DenseVectorNameConfig(dense=models.DenseVectorConfig(**shape)),
            wait=True,
        )
        if rest := {key: params[key] for key in params.keys() - shape.keys()}:
            self.call("update_collection", self.name, vectors_config={name: models.VectorParamsDiff(**rest)})

    def drop_vector(self, name: str) -> None:
        self.call("delete_vector_name", self.name, name, wait=True)

    def index_payload(self, path: str, schema: Json) -> None:
        kind: Any = schema if len(schema) > 1 else schema["type"]
        request = models.CreateFieldIndex(field_name=path, field_schema=kind)
        self.call("create_payload_index", self.name, path, request.field_schema, wait=True)

    def upsert(self, points: list[NewPoint], condition: Clause | None = None, mode: str | None = None) -> None:
        by_shard = defaultdict(list)
        for point in points:
            by_shard[point.shard_key].append(as_struct(point))
        for shard_key, structs in by_shard.items():
            options = _chosen(_WRITING) | ({} if shard_key is None else {"shard_key_selector": shard_key})
            options |= {"update_filter": as_filter(condition), "update_mode": mode and models.UpdateMode(mode)}
            self.call("upsert", self.name, structs, wait=True, **options)

    def delete(self, ids: list[PointId]) -> None:
        self.call("delete", self.name, models.PointIdsList(points=list(ids)), wait=True)

    def retrieve(self, ids: Sequence[PointId], payload: Selection, vectors: Selection) -> list[Point]:
        return list(self.call("retrieve", self.name, ids, payload, vectors, **_chosen(_READING)))

    def scroll(
        self, where: Clause | None, limit: int, offset: Any, payload: Selection, vectors: Selection
    ) -> tuple[list[Point], Any]:
        page = self.call(
            "scroll", self.name, as_filter(where), limit, None, offset, payload, vectors, **_chosen(_READING)
        )
        return page[0], page[1]

    def rough_count(self) -> int:
        return int(self.call("count", self.name, exact=False).count)

    def count(self, where: Clause | None) -> int:
        if self.limits.get("search_allow_exact") is False:
            return sum(map(len, self.pages(where, 8 * POINTS_PER_REQUEST, False)))
        return int(self.call("count", self.name, as_filter(where), exact=True).count)

    def search(self, search: Search, queries: list[list[float]]) -> list[list[Point]]:
        """More hits than strict mode allows are asked for page by page."""
        template = models.QueryRequest(
            using=search.using or None,
            filter=as_filter(search.where),
            params=self._params(search),
            with_payload=search.payload,
            with_vector=search.vectors,
            shard_key=CALL_OPTIONS.get().get("shard_key_selector"),
        )
        pages = by_count(search.limit, self.limit("max_query_limit", search.limit))
        changes = [{"limit": page.stop - page.start, "offset": page.start} for page in pages]
        nearest = (models.NearestQuery.model_construct(nearest=query) for query in queries)
        requests = [template.model_copy(update={"query": query, **page}) for query in nearest for page in changes]
        size = len(queries[0]) * JSON_BYTES_PER_NUMBER + len(orjson.dumps(search.where))
        options, answers = _chosen(("consistency", "timeout")), []
        for part in by_size([size] * len(requests), self.limit("search_max_batchsize", POINTS_PER_REQUEST)):
            answers += [each.points for each in self.call("query_batch_points", self.name, requests[part], **options)]
        if len(pages) == 1:
            return answers
        joined = (answers[part] for part in by_count(len(answers), len(pages)))
        return [list({point.id: point for page in own for point in page}.values()) for own in joined]

    def close(self) -> None:
        if self._release:
            self._release()

    def _params(self, search: Search) -> models.SearchParams | None:
        return None

    def _schema(self, info: models.CollectionInfo) -> Schema:
        params = info.config.params
        named = params.vectors if isinstance(params.vectors, dict) else {"": params.vectors}
        return Schema(
            {name: as_data(each) for name, each in named.items() if each},
            {name: as_data(each) for name, each in (params.sparse_vectors or {}).items()},
            info.config.metadata or {},
        )

    def _create(self, name: str, **arguments: Any) -> bool:
        """False if another client came first."""
        try:
            self.call("create_collection", name, **arguments)
        except Exception:
            if not self.call("collection_exists", name):
                raise
            return False
        return True

    def _metadata(self, name: str) -> Json:
        return self.call("get_collection", name).config.metadata or {}


class ServerTransport(ClientTransport):
    """Each write gives a point a new version, and an edit replaces only the version that it has read."""

    embedded = False

    @property
    def takes_unsigned(self) -> bool:  # type: ignore[override]
        return not self.client.init_options["prefer_grpc"]

    def call(self, method: str, *arguments: Any, **options: Any) -> Any:
        return retry_while_busy(lambda: getattr(self.client, method)(*arguments, **options), _retry_after)

    def write(self, uid: str, edit: PointEdit, condition: Clause | None = None) -> None:
        token = new_version()
        for point in () if self.is_plain else edit.written:
            point.payload[VERSION] = token
        super().write(uid, edit, condition)

    def edit(self, uid: str, ids: list[PointId], change: PointChange, condition: Clause | None = None) -> None:
        if self.is_plain:  # which only its migration writes
            super().edit(uid, ids, change, condition)
            return
        size = self.limit("upsert_max_batchsize", POINTS_PER_REQUEST // 4)
        for part in by_count(len(ids), size):
            left, attempts = ids[part], count()
            while left := self._try_edit(left, change, condition):
                if next(attempts) == MAX_CONFLICTS:
                    raise StorageError(f"other clients keep changing the point {left[0]} of {self.failures.location}")

    def optimize(self) -> None:
        """A server builds its graph by itself. After a restart it waits for an update, and is grey until then."""
        greens, began = 0, time.monotonic()
        while greens < 2:  # it may be green once more just before it begins
            info = self.call("get_collection", self.name)
            if info.status == models.CollectionStatus.RED:
                raise StorageError(f"the optimizer of {self.failures.location} has failed: {info.optimizer_status}")
            if info.status == models.CollectionStatus.GREY:
                self.call("update_collection", self.name, optimizers_config=models.OptimizersConfigDiff())
            greens = greens + 1 if info.status == models.CollectionStatus.GREEN else 0
            if not greens:
                _logger.info("waiting for the index of %s, for %.0f s so far", self.name, time.monotonic() - began)
            if greens < 2:
                time.sleep(POLL_SECONDS)

    def _try_edit(self, ids: list[PointId], change: PointChange, condition: Clause | None) -> list[PointId]:
        """Returns the ids that another client has written first."""
        points = self.read(ids, True, True)
        written, deleted, _ = change(ids, points)
        before, token = {id_of(point): _version(point) for point in points}, new_version()
        # Strict mode lets an upsert test any key, but a deletion only one with an index. So it marks its points first.
        doomed = list(map(editable, deleted))
        for point in doomed:
            point.payload[MARK] = token
        written = [*written, *doomed]
        for point in written:
            point.payload[VERSION] = (token + str(before.get(point.id) or ""))[: KEPT_TOKENS * TOKEN_LENGTH]
        added = [point for point in written if point.id not in before]
        replaced = [point for point in written if point.id in before]

        def add(part: slice) -> None:
            self.upsert(added[part], {"must_not": [{"has_id": [point.id for point in added[part]]}]}, "insert_only")

        def replace(part: slice) -> None:
            unchanged = _has_versions({point.id: before[point.id] for point in replaced[part]})
            self.upsert(replaced[part], {"must": [unchanged, condition]} if condition else unchanged, "update_only")

        self.failures.in_batches("write to", self.batches(added), add)
        self.failures.in_batches("write to", self.batches(replaced), replace)
        after = {id_of(point): _version(point) for point in self.read([point.id for point in written], [VERSION])}
        # One that still has its old version has failed `condition`.
        lost = {id for id, *_ in written if token not in str(after.get(id)) and after.get(id, 0) != before.get(id, 0)}
        if marked := [point.id for point in doomed if point.id not in lost]:
            self._delete_marked(marked, token)
            lost.update(map(id_of, self.read(marked, False)))
        return [id for id in ids if id in lost]

    def _delete_marked(self, ids: list[PointId], token: str) -> None:
        with self.failures.during("delete from"):
            if self.limits.get("unindexed_filtering_update") is False and not self._has_mark_index:
                self.index_payload(MARK, {"type": "keyword"})
            for part in by_count(len(ids), self.limit("condition_max_size", len(ids))):
                marked = {"must": [{"has_id": ids[part]}, {"key": MARK, "match": {"value": token}}]}
                self.call("delete", self.name, as_filter(marked), wait=True)

    def _params(self, search: Search) -> models.SearchParams:
        asked = CALL_OPTIONS.get().get("search_params") or models.SearchParams()
        breadth = asked.hnsw_ef or (search.breadth and self.limit("search_max_hnsw_ef", search.breadth))
        acorn = asked.acorn or (models.AcornSearchParams(**ACORN) if search.where else None)
        return asked.model_copy(update={"hnsw_ef": breadth, "acorn": acorn, "quantization": None})

    def _schema(self, info: models.CollectionInfo) -> Schema:
        schema, config = super()._schema(info), info.config
        schema.payload_indexes = {
            path: index_schema(as_data(index.params or index.data_type)) for path, index in info.payload_schema.items()
        }
        self._has_mark_index = MARK in schema.payload_indexes
        settings = {name: getattr(config.params, name) for name in (*_LIVE_SETTINGS, "on_disk_payload")}
        settings |= {name: getattr(config, name) for name in ("hnsw_config", "wal_config", "quantization_config")}
        settings |= {"optimizers_config": config.optimizer_config, "strict_mode_config": config.strict_mode_config}
        schema.settings = {name: as_data(value) for name, value in settings.items() if value is not None}
        return schema


@dataclass
class LocalLocks:
    """The local mode cannot be called from two threads at once. `writing` is taken before `calling`."""

    writing: "threading.RLock" = field(default_factory=threading.RLock)
    calling: "threading.RLock" = field(default_factory=threading.RLock)
    writers: "weakref.WeakValueDictionary[str, Writers]" = field(default_factory=weakref.WeakValueDictionary)


_local_locks: "weakref.WeakKeyDictionary[QdrantClient, LocalLocks]" = weakref.WeakKeyDictionary()


def locks_of(client: QdrantClient) -> LocalLocks:
    return _local_locks.setdefault(client, LocalLocks())


class LocalTransport(ClientTransport):
    """The user may write through the same client, unseen."""

    indexes_payloads = sees_edits = False

    def __init__(self, client: QdrantClient, name: str, location: str, release: Callable[[], object] | None) -> None:
        super().__init__(client, name, location, release)
        self._locks = locks_of(client)
        self.lock = self._locks.writing

    def call(self, method: str, *arguments: Any, **options: Any) -> Any:
        with self._locks.calling:
            return super().call(method, *arguments, **options)

    def disk_bytes(self) -> int | None:
        if not (path := self.client.init_options["path"]):
            return None
        return sum(allocated_bytes(Path(path, "collection", name)) for name in (self.name, states_at(self.name)))

    def writers(self, uid: str) -> Writers:
        with self._locks.calling:
            return self._locks.writers.get(uid) or self._locks.writers.setdefault(uid, _CountingWriters(self))

    def pages(
        self, where: Clause | None, size: int, payload: Selection = True, vectors: Selection = False
    ) -> Iterator[list[Point]]:
        for points in super().pages(where, LOCAL_PAGE if size >= POINTS_PER_REQUEST else size, payload, vectors):
            yield from (points[part] for part in by_count(len(points), size))


class _CountingWriters(Writers):
    """Notices by the count of points that the user's client has added or deleted some."""

    def __init__(self, transport: LocalTransport) -> None:
        super().__init__()
        self._transport, self._count = transport, transport.rough_count()

    def record(self, edit: PointEdit | None) -> None:
        super().record(edit)
        self._count = self._counted()

    def look(self) -> None:
        if self._counted() != self._count and not self.busy:
            with self._transport.lock:
                if self._counted() != self._count:
                    self.record(None)

    def _counted(self) -> int:
        with self._transport.failures.during("read"):
            return self._transport.rough_count()


def snapshot_keys(states: States) -> Iterator[Json]:
    """Changes to the metadata, each small enough for a request, that put `states` where `read_state` finds them."""
    for name, state in states.items():
        for number, part in enumerate(by_count(len(state), STATE_PART_BYTES)):
            yield {f"{STATE_KEY}_{name}_{number}": pybase64.b64encode_as_string(state[part])}


@contextmanager
def call_options(options: Mapping[str, Any]) -> Iterator[None]:
    """Set `CALL_OPTIONS` for a while."""
    token = CALL_OPTIONS.set(options)
    try:
        yield
    finally:
        CALL_OPTIONS.reset(token)


def new_version() -> str:
    return secrets.token_urlsafe(TOKEN_LENGTH)[:TOKEN_LENGTH]


def as_filter(where: Clause | None) -> models.Filter | None:
    return None if where is None else models.Filter.model_validate({"must": [where]})


def as_struct(point: NewPoint) -> models.PointStruct:
    vectors = {name: models.SparseVector(**each) if type(each) is dict else each for name, each in point.vector.items()}
    vector = vectors[""] if list(vectors) == [""] else vectors
    return models.PointStruct.model_construct(id=point.id, vector=vector, payload=point.payload)


def _chosen(names: Sequence[str]) -> dict[str, Any]:
    options = CALL_OPTIONS.get()
    return {name: options[name] for name in names if options.get(name) is not None}


def _part_id(name: str, number: int) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{name}/{number}"))


def _version(point: Point) -> Any:
    return (point.payload or {}).get(VERSION)


def _has_versions(versions: dict[PointId, Any]) -> Clause:
    """A point that another program wrote has none."""
    ids_by_version = defaultdict(list)
    for id, version in versions.items():
        ids_by_version[version].append(id)
    tests = {each: {"key": VERSION, "match": {"value": each}} for each in ids_by_version}
    tests[None] = {"is_empty": {"key": VERSION}}
    return {"should": [{"must": [{"has_id": ids}, tests[version]]} for version, ids in ids_by_version.items()]}


def _retry_after(error: BaseException) -> float | None:
    if isinstance(error, ResourceExhaustedResponse):
        return error.retry_after_s
    return 0 if isinstance(error, UnexpectedResponse) and error.status_code == 429 else None
