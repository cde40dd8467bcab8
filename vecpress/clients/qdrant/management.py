"""Creating, describing, changing and deleting collections. The application sees each as it declared it."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from qdrant_client.http import models

from vecpress.adapters.common.format_1_note import NOTE_KEY
from vecpress.adapters.qdrant import catalog as catalogs
from vecpress.adapters.qdrant.catalog import ROUTE_KEY, STORE_KEY, THRESHOLDS, Catalog, Header, can_hold, is_our_key
from vecpress.adapters.qdrant.client import snapshot_keys
from vecpress.adapters.qdrant.payloads import MARK
from vecpress.adapters.qdrant.transport import Json, Schema, as_data
from vecpress.clients.qdrant.collection import Call, Collection, as_qdrants, transport_to
from vecpress.clients.qdrant.writes import COMPLETED
from vecpress.errors import FormatError, InputError

if TYPE_CHECKING:
    from vecpress.clients.qdrant.router import Router


def create_collection(router: "Router", call: Call) -> bool:
    name, config = call["collection_name"], call["vectors_config"]
    vectors = _by_name({"": config} if isinstance(config, models.VectorParams) else config, models.VectorParams)
    if not any(map(can_hold, vectors.values())) or router.client.collection_exists(name):
        return bool(router.forward("create_collection", call))
    sparse, transport = (
        _by_name(call["sparse_vectors_config"], models.SparseVectorParams),
        transport_to(router.client, name),
    )
    apart = ("collection_name", "vectors_config", "sparse_vectors_config", "timeout")
    settings = as_data(models.CreateCollection(**{key: value for key, value in call.items() if key not in apart}))
    with as_qdrants(router.is_local):
        if both := vectors.keys() & sparse.keys():
            raise InputError(f"Wrong input: the vector {min(both)!r} cannot be both dense and sparse")
        metadata = _checked(settings.pop("metadata", {}))
        catalogs.create(transport, Schema(vectors, sparse, metadata, {}, settings), None, {}, None, {})
        try:
            _open_all(router, name)
        except Exception:
            delete_collection(router, {"collection_name": name})
            raise
    return True


def delete_collection(router: "Router", call: Call) -> bool:
    transport = transport_to(router.client, call["collection_name"])
    try:
        catalog = Catalog.read(transport)
    except FormatError:
        catalog = None
    deleted = router.forward("delete_collection", call)
    transport.drop_states(catalog.header.states_at if catalog and catalog.header else None)
    return bool(deleted)


def get_collection(router: "Router", call: Call) -> models.CollectionInfo:
    info: models.CollectionInfo = router.forward("get_collection", call)
    if NOTE_KEY not in (info.config.metadata or {}):
        return info
    transport = transport_to(router.client, call["collection_name"])
    catalog = catalogs.read_again(transport)
    declared, config = catalog.as_declared(), info.config
    vectors = {name: models.VectorParams(**params) for name, params in declared.vectors.items()}
    config.params.vectors = vectors[""] if list(vectors) == [""] else vectors
    config.metadata = declared.metadata or None
    info.payload_schema.pop(MARK, None)
    if not router.is_local:  # which keeps none of these
        asked = models.CreateCollection(**declared.settings)
        config.quantization_config = asked.quantization_config
        for (section, key), live in zip(THRESHOLDS.items(), (config.hnsw_config, config.optimizer_config), strict=True):
            setattr(live, key, declared.settings.get(section, {}).get(key, catalogs.DEFAULT_THRESHOLD_KB))
    return info


def update_collection(collection: Collection, call: Call) -> bool:
    """Quantization would spoil the routes, so it is only remembered, for an export."""
    header, changes = _header(collection), _by_name(call["vectors_config"], models.VectorParamsDiff)
    _checked(call["metadata"] or {})
    theirs = {name: change for name, change in changes.items() if name not in collection.compressed}
    vectors, settings = dict(header.vectors), dict(header.settings)
    for name in changes.keys() - theirs.keys():
        declared, change = collection.compressed[name], changes[name]
        if (graph := change.get("hnsw_config")) and (route := collection.entry(name).route):
            theirs[route.name] = {"hnsw_config": graph}
            change["hnsw_config"] = declared.get("hnsw_config", {}) | graph
        vectors[name] = _without_disabled(declared | change)
    if call["quantization_config"] is not None:
        settings = _without_disabled(settings | {"quantization_config": as_data(call["quantization_config"])})
    diffs = {name: models.VectorParamsDiff(**change) for name, change in theirs.items()}
    result = collection.router.forward(
        "update_collection", call | {"vectors_config": diffs or None, "quantization_config": None}
    )
    if not collection.transport.embedded and (vectors, settings) != (header.vectors, header.settings):
        collection.transport.set_metadata({NOTE_KEY: replace(header, vectors=vectors, settings=settings).to_json()})
    return bool(result)


def create_vector_name(collection: Collection, call: Call) -> Any:
    name, params = call["vector_name"], as_data(call["vector_name_config"]).get("dense")
    declared = collection.catalog.as_declared()
    if known := collection.compressed.get(name):
        if not params or not can_hold(params) or any(known[key] != params[key] for key in ("size", "distance")):
            raise InputError(f"Vector {name} already exists with a different configuration")
        return COMPLETED.model_copy()
    if not params or not can_hold(params) or name in declared.vectors | declared.sparse_vectors:
        result = collection.router.forward("create_vector_name", call | {"wait": True})
    else:
        header, result = _header(collection), COMPLETED.model_copy()
        collection.transport.set_metadata(
            {NOTE_KEY: replace(header, vectors=header.vectors | {name: params}).to_json()}
        )
    _open_all(collection.router, collection.name)
    return result


def delete_vector_name(collection: Collection, call: Call) -> Any:
    name, client, transport = call["vector_name"], collection.router.client, collection.transport
    if name not in collection.compressed:
        result = collection.router.forward("delete_vector_name", call | {"wait": True})
    elif list(collection.catalog.as_declared().vectors) == [""]:
        raise InputError("Cannot delete the unnamed vector when it is the only dense vector in the collection")
    else:
        header, entry = _header(collection), collection.entry(name)
        vectors = {other: params for other, params in collection.compressed.items() if other != name}
        header = replace(header, vectors=vectors, main=None if header.main == name else header.main)
        # The codes go first: a later vector of that name must not find them.
        result = client.delete_payload(collection.name, [entry.code_key], models.Filter(), wait=True)
        transport.set_metadata(
            {NOTE_KEY: header.to_json(), STORE_KEY + entry.suffix: None, ROUTE_KEY + entry.suffix: None}
        )
        for vector in filter(entry.owns, catalogs.read_again(transport).schema.vectors):
            transport.drop_vector(vector)
    collection.router.collection(collection.name, fresh=True)
    return result


def create_snapshot(collection: Collection, call: Call) -> Any:
    """The states are in the collection's metadata while the snapshot is made, so that it needs nothing else."""
    transport, header, states = collection.transport, _header(collection), {}
    for name, entry in catalogs.read_again(transport).entries.items():
        routes = [entry.route.spec.name] if entry.route and entry.route.spec.kind != "full" else []
        for state in (*entry.manifest.codecs, *routes):
            states[state] = collection.adapter(name).read_state(state) or b""
    transport.save_states(header.states_at, states)  # a restored collection has them only in its metadata
    changes = list(snapshot_keys(states))
    try:
        for change in changes:
            transport.set_metadata(change)
        return collection.router.forward("create_snapshot", call | {"wait": True})
    finally:
        if changes:
            transport.set_metadata(dict.fromkeys(key for change in changes for key in change))


def _open_all(router: "Router", name: str) -> None:
    """Create the stores that the collection declares."""
    if collection := router.collection(name, fresh=True):
        for vector in collection.compressed:
            collection.store(vector)


def _header(collection: Collection) -> Header:
    """As it stands, in format 2."""
    for name in collection.compressed:
        collection.adapter(name).writable()
    header = catalogs.read_again(collection.transport).header
    assert header
    return header


def _by_name(config: Any, kind: Any) -> dict[str, Json]:
    return {name: as_data(kind.model_validate(params)) for name, params in (config or {}).items()}


def _without_disabled(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value != models.Disabled.DISABLED.value}


def _checked(metadata: Json) -> Json:
    if reserved := list(filter(is_our_key, metadata)):
        raise InputError(f"Wrong input: the metadata key {reserved[0]!r} is vecpress's own")
    return metadata


HANDLERS = {
    each.__name__: each for each in (update_collection, create_vector_name, delete_vector_name, create_snapshot)
}
