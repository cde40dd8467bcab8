"""All the compressed vectors of one collection, each in a store, for those who read and write whole points."""

import threading
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from vecpress.adapters.qdrant.adapter import QdrantAdapter
from vecpress.adapters.qdrant.catalog import Catalog, Header
from vecpress.adapters.qdrant.options import Options
from vecpress.adapters.qdrant.payloads import PayloadLayout
from vecpress.adapters.qdrant.placement import METRICS, ZERO, Entry
from vecpress.adapters.qdrant.transport import NewPoint, Point, PointId, Transport, id_of, vectors_of
from vecpress.adapters.rows import Code
from vecpress.arrays import Floats, unit_rows
from vecpress.errors import FormatError
from vecpress.records import Content, Id
from vecpress.store import Options as StoreOptions
from vecpress.store import Store


class _IdsOnly(PayloadLayout):
    """A record is a point's id alone. To its store no payload ever changes, so each is kept as it is."""

    def point_id(self, id: Id) -> PointId:
        return id

    def record_id(self, point: Point) -> Id:
        return id_of(point)

    def content(self, point: Point, id: Id | None = None) -> Content:
        return id_of(point) if id is None else id, None, {}


class VectorAdapter(QdrantAdapter):
    """One vector of the points and nothing else of them, through a transport that another will close."""

    def layout_of(self, catalog: Catalog) -> PayloadLayout:
        return _IdsOnly()

    def writable(self, records: bool = False) -> Header:
        return super().writable()

    def close(self) -> None:
        pass


class NamedStores:
    """Opens each store when it is first needed, and creates with `options` one that the collection only declares."""

    adapter_class: type[VectorAdapter] = VectorAdapter

    def __init__(self, transport: Transport, catalog: Catalog, options: StoreOptions) -> None:
        self.transport, self.catalog, self._options = transport, catalog, options
        self.compressed = catalog.compressed
        self._stores: dict[str, Store] = {}
        self._opening = threading.Lock()

    def store(self, name: str, like: Store | None = None) -> Store:
        if name not in self._stores:
            with self.transport.lock, self._opening:
                if name not in self._stores:
                    self._stores[name] = self._open(name, like)
        return self._stores[name]

    def adapter(self, name: str) -> VectorAdapter:
        adapter = self.store(name).adapter
        assert isinstance(adapter, VectorAdapter)
        return adapter

    def entry(self, name: str) -> Entry:
        return self.adapter(name).view.entry

    def encode(self, name: str, vectors: Floats) -> tuple[list[Code], list[Any]]:
        """The codes and routes of `vectors` [n, dim], for `place`. None stands for a row of zeros under cosine."""
        store, codes = self.store(name), list[Code]([None] * len(vectors))
        routes: list[Any] = [None] * len(vectors)
        rows = np.flatnonzero(vectors.any(axis=1) | (store.metric != "cosine")).tolist()
        if rows:
            coded, routed = store.prepare(vectors[rows])
            for row, code, route in zip(rows, coded, self.route_values(name, routed, len(rows)), strict=True):
                codes[row], routes[row] = code, route
        return codes, routes

    def route_values(self, name: str, routes: Floats | None, count: int) -> Sequence[Any]:
        route = self.entry(name).route
        return [None] * count if route is None or routes is None else route.values(routes)

    def place(self, name: str, point: NewPoint, code: Code, route: Any) -> None:
        """Give a point one vector, as `encode` coded it."""
        entry = self.entry(name)
        entry.place(point, code, route)
        if code is None:
            point.payload[entry.code_key] = ZERO

    def remove(self, name: str, point: NewPoint) -> None:
        if name in self.compressed:
            self.entry(name).place(point, None, None)
        else:
            point.vector.pop(name, None)

    def decoded(self, points: Sequence[Point], names: Iterable[str]) -> list[dict[str, Any]]:
        """Each point's vectors of those names, as Qdrant would give them. The points were read with their codes."""
        results: list[dict[str, Any]] = [{} for _ in points]
        held = list(map(vectors_of, points))
        for name in names:
            if name not in self.compressed:
                values = [vectors.get(name) for vectors in held]
            else:
                values = self._decoded(points, name)
            for result, value in zip(results, values, strict=True):
                if value is not None:
                    result[name] = value
        return results

    def close(self) -> None:
        for store in self._stores.values():
            store.close()

    def _decoded(self, points: Sequence[Point], name: str) -> list[Any]:
        store, entry = self.store(name), self.entry(name)
        codes = list(map(entry.code_of, points))
        vectors, values = store.codebook.decode(codes), list[Any]()
        is_read = ~np.isnan(vectors[:, 0])
        vectors[~is_read] = 0
        for point, code, read, vector in zip(
            points, codes, is_read, unit_rows(vectors) if store.metric == "cosine" else vectors, strict=True
        ):
            if code is not None and not read:
                raise FormatError(f"{store.location} is damaged: the code of the point {point.id} cannot be read")
            values.append(vector.tolist() if read or (point.payload or {}).get(entry.code_key) == ZERO else None)
        return values

    def _open(self, name: str, like: Store | None) -> Store:
        params, options = self.compressed[name], self._options.copy()
        adapter = self.adapter_class(self.transport, Options(vector=name, read_only=options.get("read_only", False)))
        if entry := self.catalog.entries.get(name):
            kept = {key: options[key] for key in options.keys() & {"read_only", "candidates"}}  # type: ignore[literal-required]
            return Store(adapter, migration=entry.manifest.migration, **kept)
        options |= {"dim": params["size"], "metric": METRICS[params["distance"]], "like": like}
        return Store(adapter, **options)
