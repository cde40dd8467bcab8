"""What a collection's metadata say of the stores in it, and of the collection that its application sees."""

import json
import uuid
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple, Self

from vecpress import blobs
from vecpress.adapters.common.format_1_note import NOTE_KEY, PLAIN, Note
from vecpress.adapters.manifest import FORMAT, Manifest, RouteSpec, States
from vecpress.adapters.qdrant.payloads import ID, MARK, PayloadLayout
from vecpress.adapters.qdrant.placement import (
    DISTANCES,
    METRICS,
    CodeVector,
    Entry,
    OldCodes,
    RouteVector,
    code_is_route,
    route_datatype,
)
from vecpress.adapters.qdrant.transport import Json, Point, Schema, Transport
from vecpress.adapters.rows import TAG_BYTES, Rows
from vecpress.arrays import MAX_DIM
from vecpress.errors import FormatError, InputError, StorageError, UnsupportedError
from vecpress.records import MigrationState

STORE_KEY, ROUTE_KEY, STATE_KEY = "vecpress_store", "vecpress_route", "vecpress_state"  # prefixes of metadata keys
STATES_SUFFIX = ".vecpress-states"  # of the collection that holds another's states
DEFAULT_VECTOR = "default"  # what users call the vector without a name
THRESHOLDS = {"hnsw_config": "full_scan_threshold", "optimizers_config": "indexing_threshold"}
DEFAULT_THRESHOLD_KB = 10_000  # of vectors: Qdrant builds no graph for less, and scans when a filter leaves less
MIN_THRESHOLD_KB = 10
USUAL_ROUTE_BYTES = 128  # for a collection whose route is yet to be fitted
BYTES_PER_NUMBER = {"float32": 4, "float16": 2, "uint8": 1, "turbo4": 0.5}
MARK_INDEX: Json = {"type": "keyword", "enable_hnsw": False}


class View(NamedTuple):
    """A collection's points as the records of one store."""

    entry: Entry
    layout: PayloadLayout

    @property
    def keys(self) -> list[str]:
        """Those of a payload that give a record's id and code."""
        return [self.entry.code_key, ID, *["id"] * self.layout.haystack]

    def rows(self, points: Sequence[Point]) -> Rows:
        return Rows(list(map(self.layout.content, points)), list(map(self.entry.code_of, points)))


@dataclass(frozen=True)
class Header:
    """What marks a collection as vecpress's, and what the collection itself cannot say."""

    uid: str
    states_at: str
    plain: bool = False  # an export
    main: str | None = None  # the vector whose store is opened if none is named
    layout: Json | None = None  # None until a store writes a record: the drop-in client takes any payload
    vectors: dict[str, Json] = field(default_factory=dict)  # the compressed ones, as the application declared them
    # These as they were asked for. A folder has no shards, and the client's local mode no indexes.
    settings: Json = field(default_factory=dict)
    payload_indexes: dict[str, Json] = field(default_factory=dict)
    scaled: dict[str, int] = field(default_factory=dict)  # the THRESHOLDS that we chose

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)})


@dataclass
class Catalog:
    """A collection as it stood when it was read."""

    schema: Schema
    header: Header | None = None  # None if another program made it
    entries: dict[str, Entry] = field(default_factory=dict)  # by vector
    old_states: States | None = None  # only in format 1, until its first write

    @classmethod
    def read(cls, transport: Transport) -> Self | None:
        """None if the collection does not exist."""
        with transport.failures.during("open"):
            schema = transport.describe()
        if schema is None or NOTE_KEY not in schema.metadata:
            return cls(schema) if schema else None
        with blobs.malformed("collection note"):
            fields = dict(json.loads(schema.metadata[NOTE_KEY]))
            if (version := fields.pop("format")) == 1:
                return cls._format_1(transport, schema)
            if version != FORMAT:
                raise FormatError(f"the collection has format {version}, and this vecpress reads {FORMAT}: upgrade it")
            catalog = cls(schema, Header(**fields))
            for entry in (
                Entry.from_json(text) for key, text in schema.metadata.items() if text and key.startswith(STORE_KEY)
            ):
                route = schema.metadata.get(ROUTE_KEY + entry.suffix)
                catalog.entries[entry.vector] = entry.routed(RouteVector.from_json(route)) if route else entry
        return catalog

    @classmethod
    def _format_1(cls, transport: Transport, schema: Schema) -> Self | None:
        note = Note.from_text(schema.metadata[NOTE_KEY])
        header = Header(note.digest or PLAIN, states_at(transport.name), note.layout == PLAIN, "", {})
        if header.plain:
            return cls(schema, header, {"": plain_entry(schema, "", transport.failures.location, note.migration)}, {})
        if note.layout not in ("payload", "vector"):
            raise FormatError(f"{transport.failures.location} has the unknown layout {note.layout!r}")
        if (description := transport.format_1_description(schema.metadata, note.digest)) is None:
            return None
        manifest, states, tag = note.converted(description)
        assert manifest.route
        old, size = note.digest[: 2 * TAG_BYTES], manifest.code_size - TAG_BYTES
        route = RouteVector(manifest.route, f"route-{old}", route_datatype(manifest, note.layout))
        apart = CodeVector(route.name if code_is_route(manifest) else f"code-{old}", size, tag.hex())
        entry = Entry("", manifest, note.layout, route, None, OldCodes(old, tag.hex(), size))
        return cls(
            schema, header, {"": replace(entry, code_vector=apart) if note.layout == "vector" else entry}, states
        )

    @property
    def is_compressed(self) -> bool:
        return self.header is not None and not self.header.plain

    @property
    def compressed(self) -> dict[str, Json]:
        """The dense vectors that stores hold or will hold, as the application sees them."""
        if self.header is None or self.header.plain:
            return {}
        vectors = dict(self.header.vectors)
        for name, entry in self.entries.items():
            if dim := entry.manifest.dim:
                vectors[name] = vectors.get(name, {}) | {"size": dim, "distance": DISTANCES[entry.manifest.metric]}
        return vectors

    def is_ours(self, vector: str) -> bool:
        """Whether one of the collection's own vectors holds routes or codes."""
        return self.is_compressed and any(entry.owns(vector) for entry in self.entries.values())

    def as_declared(self) -> Schema:
        """The collection as its application sees it."""
        schema, header = self.schema, self.header or Header("", "")
        vectors = self.compressed | {name: each for name, each in schema.vectors.items() if not self.is_ours(name)}
        settings = header.settings | schema.settings
        for section, value in header.scaled.items():
            key, live = THRESHOLDS[section], dict(settings.pop(section, {}))
            if live.get(key) == value:
                del live[key]
            if asked := header.settings.get(section, {}) | live:
                settings[section] = asked
        indexes = dict(header.payload_indexes)
        for path, index in schema.payload_indexes.items():
            if path != MARK and (len(index) > 1 or indexes.get(path, {}).get("type") != index["type"]):
                indexes[path] = index
        metadata = {key: value for key, value in schema.metadata.items() if not is_our_key(key)}
        return Schema(vectors, schema.sparse_vectors, metadata, indexes, settings)

    def carried(self, vector: str, layout: PayloadLayout) -> Json:
        """What a copy needs, to look the same to the application. Empty if a new store would look so anyway."""
        declared = self.as_declared()
        if list(declared.vectors) == [""] and declared.vectors[""].keys() == {"size", "distance"}:
            declared.vectors = {}
        if declared.settings.get("on_disk_payload"):
            del declared.settings["on_disk_payload"]
        facts = asdict(declared) | {"vector": vector, "layout": layout.to_json()}
        return {key: value for key, value in facts.items() if value}

    def others(self, vector: str) -> list[str]:
        """The names of the vectors, dense or sparse, that the application has beside `vector`."""
        declared = self.as_declared()
        return sorted({*declared.vectors, *declared.sparse_vectors} - {vector})


def create(
    transport: Transport, declared: Schema, entry: Entry | None, states: States, layout: Json | None, given: Json
) -> None:
    """Create a collection that looks like `declared`, unless another process has.

    Args:
        transport: The way to it.
        declared: Its dense vectors are left to stores, where those can hold them.
        entry: Its first store, or with codes="plain" its main vector.
        states: That store's.
        layout: That of its payloads, if known.
        given: Settings that are to be taken as they are.
    """
    plain, main = entry is not None and entry.codes == "plain", entry.vector if entry else None
    ours = {name: each for name, each in declared.vectors.items() if not plain and (name == main or can_hold(each))}
    vectors = {name: each for name, each in declared.vectors.items() if name not in ours}
    settings: Json = ({} if "payload" in declared.settings else {"on_disk_payload": True}) | declared.settings | given
    scaled = {}
    if entry and plain:
        shape = {"size": entry.manifest.dim, "distance": DISTANCES[entry.manifest.metric]}
        vectors[entry.vector] = vectors.get(entry.vector, {}) | shape
    else:
        if quantization := settings.pop("quantization_config", None):  # it would spoil the routes
            vectors = {name: {"quantization_config": quantization} | each for name, each in vectors.items()}
        for name, params in entry.vectors.items() if entry else ():
            vectors[name] = with_graph(params, ours.get(main or "", {}))
        if share := _route_share(entry, ours):
            for section, key in THRESHOLDS.items():
                asked = declared.settings.get(section, {}).get(key, DEFAULT_THRESHOLD_KB)
                if asked and key not in given.get(section, {}):
                    scaled[section] = max(int(asked * share), MIN_THRESHOLD_KB)
                    settings[section] = settings.get(section, {}) | {key: scaled[section]}
    header = Header(
        uuid.uuid4().hex,
        states_at(transport.name),
        plain,
        min(ours, default=None) if main is None else main,
        layout,
        ours,
        declared.settings | given,
        declared.payload_indexes,
        scaled,
    )
    metadata = declared.metadata | {NOTE_KEY: header.to_json()} | (entry_keys(entry, route=True) if entry else {})
    with transport.failures.during("create"):
        transport.create(Schema(vectors, declared.sparse_vectors, metadata, {}, settings), header.states_at, states)


def read_again(transport: Transport) -> Catalog:
    if (catalog := Catalog.read(transport)) is None:
        raise StorageError(f"{transport.failures.location} no longer exists")
    return catalog


def entry_keys(entry: Entry, route: bool) -> Json:
    """The metadata that describe a store."""
    keys = {STORE_KEY + entry.suffix: entry.to_json()}
    return keys | {ROUTE_KEY + entry.suffix: entry.route.to_json()} if route and entry.route else keys


def plain_entry(schema: Schema, vector: str, location: str, migration: MigrationState | None = None) -> Entry:
    """One dense vector of an ordinary collection, as a store of floats."""
    if vector not in schema.vectors:
        names = ", ".join(map(repr, sorted(schema.vectors))) or "none"
        raise InputError(f"the dense vectors of {location} are {names}; {vector!r} is not one")
    params = schema.vectors[vector]
    if "multivector_config" in params or params["distance"] not in METRICS:
        what = "is a multivector" if "multivector_config" in params else f"uses the {params['distance']} distance"
        raise UnsupportedError(f"the vector {vector!r} of {location} {what}, which vecpress does not support")
    dim, metric = params["size"], METRICS[params["distance"]]
    route = RouteSpec(
        name="route-000000", kind="full", width=dim, space="ip" if metric == "dot" else "l2", bounded=False
    )
    manifest = Manifest(
        uid=PLAIN,
        index="database",
        metric=metric,
        codec="float32",
        dim=dim,
        code_size=TAG_BYTES + 4 * dim,
        route=route,
        migration=migration,
    )
    return Entry.new(vector, manifest, "plain")


def can_hold(params: Json) -> bool:
    """Whether a store should take the place of such a dense vector. One of bytes is compressed already."""
    floats = params.get("datatype", "float32") in ("float32", "float16")
    return (
        floats
        and "multivector_config" not in params
        and params["distance"] in METRICS
        and 0 < params["size"] <= MAX_DIM
    )


def with_graph(params: Json, declared: Json) -> Json:
    """A route gets the graph that the application asked for the vector that it stands for."""
    return {"hnsw_config": declared["hnsw_config"]} | params if "hnsw_config" in declared else params


def is_our_key(key: str) -> bool:
    return key == NOTE_KEY or key.startswith((STORE_KEY, ROUTE_KEY, STATE_KEY))


def states_at(name: str) -> str:
    return name[:200] + STATES_SUFFIX


def index_schema(schema: Any) -> Json:
    """A payload index's kind or parameters, in one form."""
    return schema if isinstance(schema, dict) else {"type": schema}


def _route_share(entry: Entry | None, declared: dict[str, Json]) -> float | None:
    """A route's bytes over those of the floats. Qdrant's thresholds are sizes, and should mean as many points."""
    if entry and not entry.route:
        return None
    dim = entry.manifest.dim if entry else max((each["size"] for each in declared.values()), default=0)
    if entry and entry.route and dim and entry.route.spec.kind != "full":
        return entry.route.spec.width * BYTES_PER_NUMBER[entry.route.datatype] / (4 * dim)
    return min(dim, USUAL_ROUTE_BYTES) / (4 * dim) if dim else None
