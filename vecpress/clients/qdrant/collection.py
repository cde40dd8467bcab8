"""A compressed collection, and the translation of filters, selectors and errors that all of its calls share."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import httpx
import numpy as np
import orjson
from qdrant_client import QdrantClient, grpc
from qdrant_client.conversions.conversion import GrpcToRest
from qdrant_client.http import models
from qdrant_client.http.exceptions import UnexpectedResponse
from qdrant_client.local.local_collection import QueryError

from vecpress.adapters.common.batches import by_count
from vecpress.adapters.common.failures import Failures
from vecpress.adapters.common.filter_translation import Clause
from vecpress.adapters.qdrant.catalog import Catalog, read_again
from vecpress.adapters.qdrant.client import ClientTransport
from vecpress.adapters.qdrant.connect import through_client
from vecpress.adapters.qdrant.named_stores import NamedStores, VectorAdapter
from vecpress.adapters.qdrant.payloads import EXACT, written_payload
from vecpress.adapters.qdrant.transport import POINTS_PER_REQUEST, PointId, as_data, id_of
from vecpress.adapters.rows import Rows
from vecpress.arrays import Floats
from vecpress.errors import InputError, MismatchError, UnsupportedError
from vecpress.records import Id

if TYPE_CHECKING:
    from vecpress.clients.qdrant.router import Router

Call = dict[str, Any]  # a method's arguments by name
Found = TypeVar("Found", models.Record, models.ScoredPoint)
_FROM_GRPC: dict[type, Callable[[Any], Any]] = {
    grpc.Filter: GrpcToRest.convert_filter,
    grpc.PointStruct: GrpcToRest.convert_point_struct,
    grpc.PointId: GrpcToRest.convert_point_id,
    grpc.PointsSelector: GrpcToRest.convert_points_selector,
    grpc.WithPayloadSelector: GrpcToRest.convert_with_payload_interface,
    grpc.WithVectorsSelector: GrpcToRest.convert_with_vectors_selector,
}
_INFERRED = (models.Document, models.Image, models.InferenceObject)


class Wanted(NamedTuple):
    """What the application asks to see of each point."""

    payload: Any = False
    vectors: Any = False


@dataclass
class Winners:
    """A search's last request reads its winners. With this, that request also fetches what the application wants."""

    payload: Any
    vectors: Any
    where: Clause | None
    points: dict[PointId, models.Record] = field(default_factory=dict)


WINNERS: ContextVar[Winners | None] = ContextVar("WINNERS", default=None)


class _SearchedVector(VectorAdapter):
    def read(self, ids: list[Id]) -> Rows:
        if (winners := WINNERS.get()) is None:
            return super().read(ids)
        transport, points = self.transport, list[Any]()
        if winners.where is None or transport.embedded:
            points = transport.read(ids, winners.payload, winners.vectors)
        else:  # a point may have changed since it passed
            size = transport.limit("condition_max_size", transport.limit("max_query_limit", POINTS_PER_REQUEST))
            for part in by_count(len(ids), size):
                passing = {"must": [{"has_id": ids[part]}, winners.where]}
                points += transport.scroll(passing, len(ids[part]), None, winners.payload, winners.vectors)[0]
        winners.points.update(zip(map(id_of, points), points, strict=True))
        return self.view.rows(points)


class _Unwrapped(Failures):
    """The application catches qdrant-client's own exceptions."""

    def during(self, action: str, outcome: str = "") -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()


class Collection(NamedStores):
    adapter_class = _SearchedVector
    transport: ClientTransport

    def __init__(self, router: "Router", transport: ClientTransport, catalog: Catalog) -> None:
        super().__init__(transport, catalog, router.options)
        assert catalog.header
        self.router, self.name, self.uid = router, transport.name, catalog.header.uid
        self._outline, declared = _outline(catalog), catalog.as_declared()
        self._names = [*declared.vectors, *declared.sparse_vectors]

    def is_described_by(self, catalog: Catalog) -> bool:
        """Whether nothing has changed that a request could fail for."""
        return _outline(catalog) == self._outline

    def check_finished(self) -> None:
        if any(entry.manifest.migration is not None for entry in self.catalog.entries.values()):
            self.catalog = read_again(self.transport)
        if any(entry.manifest.migration is not None for entry in self.catalog.entries.values()):
            raise MismatchError(
                f"{self.name} is the target of an unfinished migration and may lack records. Run the same vecpress "
                "migrate command again to finish it"
            )

    def clause(self, where: Any) -> Clause | None:
        """A filter as JSON, which asks for a point's code where the application asks for a compressed vector."""
        if where is None:
            return None
        clause: Clause = as_data(as_model(where, models.Filter))
        return self._with_codes(clause) if b'"has_vector"' in orjson.dumps(clause) else clause

    def filter(self, where: Any) -> models.Filter | None:
        clause = self.clause(where)
        return None if clause is None else models.Filter.model_validate(clause)

    def dense(self, name: str, vectors: Iterable[Any], is_query: bool = False) -> Floats:
        """The application's values for one of the compressed vectors, as an array [n, dim]."""
        dim, vectors = self.compressed[name]["size"], list(vectors)
        if inferred := [row for row, vector in enumerate(vectors) if isinstance(vector, _INFERRED)]:
            if self.router.client.cloud_inference:
                raise UnsupportedError(f"the vector {name!r} is compressed here, so the server cannot embed for it")
            # qdrant-client's own step for local inference, which has no public form.
            queries = [models.NearestQuery(nearest=vectors[row]) for row in inferred]
            embedded: Iterable[Any] = self.router.client._embed_models(queries, is_query)
            for row, query in zip(inferred, embedded, strict=True):
                vectors[row] = query.nearest
        for vector in vectors:
            if not isinstance(vector, list | np.ndarray) or (len(vector) and isinstance(vector[0], list)):
                raise InputError(f"Wrong input: the vector {name!r} is a dense one, and takes a list of numbers")
            if len(vector) != dim:
                raise InputError(f"Wrong input: Vector dimension error: expected dim: {dim}, got {len(vector)}")
        rows = np.array(vectors, np.float32).reshape(-1, dim)
        if not np.isfinite(rows).all():
            raise InputError(f"Wrong input: the vector {name!r} contains NaN or infinity")
        return rows

    def selectors(self, wanted: Wanted, searched: str | None = None) -> tuple[Any, Any]:
        """The payload and the vectors to ask Qdrant for: what `shown` needs, and the code of `searched`."""
        names = self._vector_names(wanted)
        entries = [self.entry(name) for name in self.compressed if name in names or name == searched]
        vectors = [name for name in names if name not in self.compressed]
        vectors += [entry.code_vector.name for entry in entries if entry.code_vector]
        keys, payload = [entry.code_key for entry in entries], as_model(wanted.payload)
        if isinstance(payload, models.PayloadSelectorExclude) or payload is True:
            unneeded = [entry.code_key for entry in self.catalog.entries.values() if entry.code_key not in keys]
            excluded = unneeded if payload is True else [*payload.exclude, *unneeded]
            return models.PayloadSelectorExclude(exclude=excluded) if excluded else True, vectors or False
        if isinstance(payload, str):
            raise InputError(f"with_payload must be a bool, a list of payload keys or a selector, not {payload!r}")
        if payload is not None and payload is not False:
            keys += [*getattr(payload, "include", payload), EXACT]
        return keys or False, vectors or False

    def shown(self, points: list[Found], wanted: Wanted) -> list[Found]:
        """Points that were read with the `selectors`, changed in place to what the application expects."""
        is_asked = wanted.vectors is not None and wanted.vectors is not False
        for point, vectors in zip(points, self.decoded(points, self._vector_names(wanted)), strict=True):
            named: Any = {
                name: models.SparseVector(**each) if type(each) is dict else each for name, each in vectors.items()
            }
            point.vector = (named[""] if list(named) == [""] else named) if is_asked else None
            is_hidden = wanted.payload is None or wanted.payload is False
            point.payload = None if is_hidden else written_payload(point.payload or {})
        return points

    def _vector_names(self, wanted: Wanted) -> list[str]:
        vectors = as_model(wanted.vectors)
        if isinstance(vectors, str):
            raise InputError(f"with_vectors must be a bool or a list of vector names, not {vectors!r}")
        return self._names if vectors is True else list(vectors or ())

    def _with_codes(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._with_codes, value))
        if not isinstance(value, dict):
            return value
        if (name := value.get("has_vector")) not in self.compressed:
            return {key: self._with_codes(part) for key, part in value.items()}
        entry = self.entry(name)
        if entry.code_vector or self.transport.limits:  # strict mode tests no key without an index
            entry = read_again(self.transport).entries[name]
            assert entry.route
            return {"has_vector": entry.route.name}
        return {"must_not": [{"is_empty": {"key": entry.code_key}}]}


def transport_to(client: QdrantClient, name: str) -> ClientTransport:
    transport = through_client(client, name)
    transport.failures = _Unwrapped(transport.failures.location)
    return transport


def as_model(value: Any, kind: Any = None) -> Any:
    """What the client also takes as a gRPC message or, if `kind` is given, as a dict."""
    if convert := _FROM_GRPC.get(type(value)):
        return convert(value)
    return kind(**value) if kind and isinstance(value, dict) else value


def merged(*filters: Clause | None) -> Clause | None:
    """Joins filters as Qdrant joins a query's with its prefetch's: list by list, so two `should`s become one."""
    joined: Clause = {}
    for key, part in (item for each in filters if each for item in each.items()):
        if key == "min_should":
            known = joined.get(key, {"conditions": [], "min_count": 0})
            least = max(known["min_count"], part["min_count"])
            joined[key] = {"conditions": known["conditions"] + part["conditions"], "min_count": least}
        else:
            joined[key] = joined.get(key, []) + (part if isinstance(part, list) else [part])
    return joined or None


@contextmanager
def as_qdrants(is_local: bool) -> Iterator[None]:
    """Raise our refusals of bad input as Qdrant does: a ValueError in the local mode, and an HTTP error otherwise."""
    try:
        yield
    except (InputError, QueryError) as error:
        if is_local:
            raise error if isinstance(error, QueryError) else ValueError(error) from None
        status = 404 if "not found" in str(error) else 400
        raise UnexpectedResponse.for_response(httpx.Response(status, json={"status": {"error": str(error)}})) from None


def _outline(catalog: Catalog) -> tuple[Any, ...]:
    schema = catalog.schema
    routes = {name: entry.route.name for name, entry in catalog.entries.items() if entry.route}
    uid = catalog.header and catalog.header.uid
    return uid, set(catalog.compressed), routes, {*schema.vectors, *schema.sparse_vectors}, schema.limits
