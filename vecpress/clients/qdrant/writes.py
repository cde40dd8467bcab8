"""Writing the points of a compressed collection. Each method of the client is one operation of `batch_update_points`.

Writes always wait for the server: only its answer shows that no other client has changed a route meanwhile.
"""

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice, repeat
from typing import Any

import numpy as np
from qdrant_client.http import models

from vecpress.adapters.common.filter_translation import Clause
from vecpress.adapters.qdrant.client import as_struct, call_options, new_version
from vecpress.adapters.qdrant.payloads import EXACT, VERSION, is_ours, own_keys
from vecpress.adapters.qdrant.transport import (
    POINTS_PER_REQUEST,
    NewPoint,
    Payload,
    PointEdit,
    PointId,
    editable,
    id_of,
)
from vecpress.clients.qdrant.collection import Call, Collection, as_model, merged
from vecpress.errors import InputError

COMPLETED = models.UpdateResult(operation_id=0, status=models.UpdateStatus.COMPLETED)


def upsert(collection: Collection, call: Call) -> Any:
    given = as_model(call["points"])
    points = (
        _from_batch(given) if isinstance(given, models.Batch) else [as_model(it, models.PointStruct) for it in given]
    )
    new = [NewPoint(point.id, _named(point.vector), dict(_checked(point.payload))) for point in points]
    for name, rows, codes, routes in _coded(collection, new):
        for row, code, route in zip(rows, codes, routes, strict=True):
            del new[row].vector[name]
            collection.place(name, new[row], code, route)
    transport, parts = collection.transport, [slice(None)]
    if new and not transport.embedded:
        for point in new:
            point.payload.update({VERSION: new_version()})
        parts = transport.batches(new)  # a vector that waits for a codec makes a request longer
    call = call | {"wait": True, "update_filter": collection.filter(call["update_filter"])}
    with _noted(collection, lambda: [point.id for point in new]):
        return [collection.router.forward("upsert", call | {"points": list(map(as_struct, new[it]))}) for it in parts][
            -1
        ]


def upload_points(collection: Collection, call: Call) -> None:
    """Larger batches than Qdrant's 64 take the place of its parallel processes."""
    if call["batch_size"] <= 0:
        raise ValueError(f"batch_size must be greater than 0, got {call['batch_size']}")
    points, options = iter(call["points"]), ("collection_name", "shard_key_selector", "update_filter", "update_mode")
    while batch := list(islice(points, max(call["batch_size"], POINTS_PER_REQUEST))):
        collection.router.call("upsert", {key: call[key] for key in options} | {"points": batch})


def upload_collection(collection: Collection, call: Call) -> None:
    vectors, ids, payloads = call["vectors"], call["ids"], call["payload"]
    columns = list(vectors.values()) if isinstance(vectors, dict) else [vectors]
    if len({len(each) for each in (*columns, ids, payloads) if hasattr(each, "__len__")}) > 1:
        raise ValueError("the vectors, the ids and the payloads must be equally many")
    if isinstance(vectors, dict):
        vectors = (dict(zip(call["vectors"], row, strict=True)) for row in zip(*columns, strict=True))
    ids = iter(lambda: str(uuid.uuid4()), None) if ids is None else ids
    rows = zip(ids, vectors, repeat(None) if payloads is None else payloads, strict=False)
    points = (
        NewPoint(id.item() if isinstance(id, np.integer) else id, vector, payload or {}) for id, vector, payload in rows
    )
    upload_points(collection, call | {"points": points})


def delete(collection: Collection, call: Call) -> Any:
    ids, where = _selected(collection, call["points_selector"])
    selector = call["points_selector"] if where is None else models.Filter.model_validate(where)
    with _noted(collection, lambda: _passing(collection, where) if ids is None else ids):
        return collection.router.forward("delete", _with_shard(call, "points_selector") | {"points_selector": selector})


def set_payload(collection: Collection, call: Call) -> Any:
    _checked({call["key"]: None} if call["key"] else call["payload"])
    return _forward_edit(collection, "set_payload", call)


def delete_payload(collection: Collection, call: Call) -> Any:
    _checked(dict.fromkeys(call["keys"]))
    return _forward_edit(collection, "delete_payload", call)


def overwrite_payload(collection: Collection, call: Call) -> Any:
    payload = _checked(call["payload"])

    def overwrite(point: NewPoint) -> None:
        kept = {key: value for key, value in own_keys(point.payload).items() if key != EXACT}
        point.payload.clear()
        point.payload.update(payload | kept)

    return _rewrite(collection, call, overwrite)


def clear_payload(collection: Collection, call: Call) -> Any:
    return overwrite_payload(collection, call | {"payload": {}, "points": call["points_selector"]})


def update_vectors(collection: Collection, call: Call) -> Any:
    points = [as_model(point, models.PointVectors) for point in call["points"]]
    new = [NewPoint(_normal(point.id), _named(point.vector), {}) for point in points]
    if not all(point.vector for point in new):
        raise InputError("Wrong input: must specify vectors to update for point")
    changes: dict[PointId, dict[str, Any]] = {point.id: {} for point in new}
    for point in new:
        changes[point.id] |= point.vector
    for name, rows, codes, routes in _coded(collection, new):
        for row, coded in zip(rows, zip(codes, routes, strict=True), strict=True):
            changes[new[row].id][name] = coded

    def update(point: NewPoint) -> None:
        for name, value in changes[point.id].items():
            if name in collection.compressed:
                collection.place(name, point, *value)
            else:
                point.vector[name] = value

    return _rewrite(collection, call | {"points": list(changes)}, update, collection.clause(call["update_filter"]))


def delete_vectors(collection: Collection, call: Call) -> Any:
    names, declared = call["vectors"], collection.catalog.as_declared()
    if unknown := [name for name in names if name not in declared.vectors | declared.sparse_vectors]:
        raise InputError(f"Wrong input: Not existing vector name error: {unknown[0]}")
    if not names:
        raise InputError("Wrong input: must specify vector names to delete")

    def remove(point: NewPoint) -> None:
        for name in names:
            collection.remove(name, point)

    return _rewrite(collection, call, remove)


def batch_update_points(collection: Collection, call: Call) -> list[Any]:
    operations, results = [next(iter(operation)) for operation in call["update_operations"]], []
    for _, body in operations:
        _check_sizes(collection, _from_batch(body.batch) if hasattr(body, "batch") else getattr(body, "points", None))
    for method, body in operations:
        arguments = dict(iter(body))  # one kind has a field named keys, which dict would call
        arguments["shard_key_selector"] = arguments.pop("shard_key")
        if method in ("delete", "clear_payload"):
            arguments = {"points_selector": body, "shard_key_selector": body.shard_key}
        elif "batch" in arguments:
            arguments["points"] = arguments.pop("batch")
        elif "filter" in arguments and (where := arguments.pop("filter")) is not None and arguments["points"] is None:
            arguments["points"] = where
        if "vector" in arguments:
            arguments["vectors"] = arguments.pop("vector")
        if method == "overwrite_payload" and arguments.pop("key"):
            raise InputError("overwrite_payload with a key is not available in a compressed collection")
        shared = {key: call[key] for key in ("collection_name", "wait", "ordering", "timeout")}
        results.append(collection.router.call(method, shared | arguments))
    return results


def _check_sizes(collection: Collection, points: Sequence[Any] | None) -> None:
    """The local mode applies no operation of a batch in which one has a vector of the wrong name or size."""
    declared = collection.catalog.as_declared()
    for name, vector in (item for point in points or () for item in _named(getattr(point, "vector", None)).items()):
        if (params := declared.vectors.get(name) or declared.sparse_vectors.get(name)) is None:
            raise InputError(f"Wrong input: Not existing vector name error: {name}")
        if isinstance(vector, list) and "multivector_config" not in params and len(vector) != params.get("size"):
            raise InputError(
                f"Wrong input: Vector dimension error: expected dim: {params.get('size')}, got {len(vector)}"
            )


def _coded(collection: Collection, points: list[NewPoint]) -> list[tuple[str, list[int], list[Any], list[Any]]]:
    """For each compressed vector, the points that have it, with their codes and routes. All are checked first."""
    rows = {name: [at for at, point in enumerate(points) if name in point.vector] for name in collection.compressed}
    arrays = {
        name: collection.dense(name, [points[at].vector[name] for at in rows[name]]) for name in rows if rows[name]
    }
    for name in arrays:
        collection.adapter(name).writable()
    with call_options({}):  # a fit that is due concerns all shards, whichever this call names
        return [(name, rows[name], *collection.encode(name, vectors)) for name, vectors in arrays.items()]


def _rewrite(
    collection: Collection, call: Call, change: Callable[[NewPoint], None], condition: Clause | None = None
) -> Any:
    """Change whole points, which keeps their codes, with no other write to a point in between."""
    transport, (ids, where), seen = collection.transport, _selected(collection, call["points"]), set[PointId]()
    if ids == []:
        raise InputError("Empty update request")

    def change_all(_: list[PointId], old: list[Any]) -> PointEdit:
        points = list(map(editable, old))
        for point in points:
            seen.add(point.id)
            change(point)
        return PointEdit(points)

    with call_options(_with_shard(call, "points")):
        listed = _passing(collection, where) if ids is None else list(dict.fromkeys(map(_normal, ids)))
        transport.edit(collection.uid, listed, change_all, merged(condition, None if transport.embedded else where))
    if ids is not None and (missing := [id for id in listed if id not in seen]):  # Qdrant words the error
        collection.router.client.set_payload(collection.name, {VERSION: new_version()}, [missing[0]], wait=True)
    return COMPLETED.model_copy()


def _forward_edit(collection: Collection, method: str, call: Call) -> Any:
    """On a server the points also get a new version, so that no edit that has read them before can undo this one."""
    ids, where = _selected(collection, call["points"])
    call = _with_shard(call, "points") | {"points": ids if where is None else models.Filter.model_validate(where)}
    if collection.transport.embedded:
        return collection.router.forward(method, call)
    version = {VERSION: new_version()}
    if method == "set_payload" and not call["key"]:
        return collection.router.forward(method, call | {"payload": call["payload"] | version})
    chosen = {"points": ids, "filter": where, "shard_key": call["shard_key_selector"]}
    edit = {key: call[key] for key in call.keys() & {"payload", "key", "keys"}} | chosen
    operations: list[Any] = [{"set_payload": {"payload": version} | chosen}, {method: edit}]
    batch = models.UpdateOperations(operations=operations)
    options = {key: call[key] for key in ("wait", "ordering", "timeout")}
    return collection.router.client.batch_update_points(collection.name, batch.operations, **options)[-1]


@contextmanager
def _noted(collection: Collection, touched: Callable[[], Sequence[Any]]) -> Iterator[None]:
    """Tell the local mode's indexes what becomes of some points."""
    transport = collection.transport
    if (writers := transport.writers(collection.uid)) is None:
        yield
        return
    writers.look()
    before = transport.read(ids := touched())
    try:
        yield
    finally:
        after = {id_of(point): editable(point) for point in transport.read(ids)}
        writers.record(PointEdit(list(after.values()), [point for point in before if id_of(point) not in after]))


def _selected(collection: Collection, selector: Any) -> tuple[list[Any] | None, Clause | None]:
    """The ids that a selector lists, or else its filter."""
    selector = as_model(selector)
    if isinstance(selector, models.Filter | models.FilterSelector):
        return None, collection.clause(getattr(selector, "filter", selector))
    if not isinstance(selector, list | models.PointIdsList):
        raise ValueError(f"Unsupported points selector type: {type(selector)}")
    return list(map(as_model, getattr(selector, "points", selector))), None


def _with_shard(call: Call, selector: str) -> Call:
    """A selector may name the shard itself."""
    shard_key = getattr(call[selector], "shard_key", None)
    return call if shard_key is None else call | {"shard_key_selector": shard_key}


def _passing(collection: Collection, where: Clause | None) -> list[PointId]:
    return list(map(id_of, chain.from_iterable(collection.transport.pages(where, 8 * POINTS_PER_REQUEST, False))))


def _from_batch(batch: models.Batch) -> list[NewPoint]:
    columns = batch.vectors if isinstance(batch.vectors, dict) else {"": batch.vectors}
    payloads = [None] * len(batch.ids) if batch.payloads is None else batch.payloads
    if any(len(column) != len(batch.ids) for column in (*columns.values(), payloads)):
        raise InputError("Wrong input: the numbers of ids, vectors and payloads must be equal")
    rows: Iterable[Any] = enumerate(zip(batch.ids, payloads, strict=True))
    return [NewPoint(id, {name: each[at] for name, each in columns.items()}, payload) for at, (id, payload) in rows]


def _named(vector: Any) -> dict[str, Any]:
    named = vector if isinstance(vector, dict) else {} if vector is None else {"": vector}
    return {name: each.tolist() if isinstance(each, np.ndarray) else each for name, each in named.items()}


def _checked(payload: Payload | None) -> Payload:
    if reserved := [key for key in payload or () if isinstance(key, str) and is_ours(key)]:
        raise InputError(f"Wrong input: the payload key {reserved[0]!r} is vecpress's own")
    return payload or {}


def _normal(id: Any) -> PointId:
    try:
        return id if isinstance(id, int) else str(uuid.UUID(str(id)))
    except ValueError:
        raise InputError(f"Point id {id} is not a valid UUID") from None


HANDLERS = {
    handler.__name__: handler
    for handler in (
        upsert,
        upload_points,
        upload_collection,
        delete,
        set_payload,
        delete_payload,
        overwrite_payload,
        clear_payload,
        update_vectors,
        delete_vectors,
        batch_update_points,
    )
}
