"""Migrates what a point holds beside the vector that is being migrated: sparse vectors and further dense ones."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from vecpress.adapters.backend import Extras
from vecpress.adapters.protocol import Adapter
from vecpress.adapters.qdrant.adapter import QdrantAdapter
from vecpress.adapters.qdrant.catalog import DEFAULT_VECTOR, read_again
from vecpress.adapters.qdrant.named_stores import NamedStores
from vecpress.adapters.qdrant.source import QdrantSource
from vecpress.adapters.qdrant.transport import NewPoint, Point, PointEdit, PointId, editable, id_of
from vecpress.adapters.rows import Code
from vecpress.arrays import unit_rows
from vecpress.records import Id
from vecpress.sources.base import Source
from vecpress.store import Options

ROUNDING = 2e-3  # of a vector's length: Qdrant normalizes some vectors again, and keeps others as float16
SLACK = 1.05  # another CPU may choose other codes, which are as good


class OtherVectors(Extras):
    """Each further dense vector gets a store like the first. All else is copied as it is."""

    def __init__(self, source: QdrantAdapter, names: Sequence[str]) -> None:
        self._source, others = source, source.catalog.others(source.view.entry.vector)
        self._vectors = [name for name in others if (name or DEFAULT_VECTOR) in names]
        self.names = [name or DEFAULT_VECTOR for name in self._vectors]
        # An application that holds a folder through qdrant-client must find its collection in the new one.
        self.options = {"client_folder": True} if source.transport.embedded and not source.transport.folder else {}
        self._stores = NamedStores(source.transport, source.catalog, {"read_only": True})
        self._target: NamedStores | None = None

    @classmethod
    def of(cls, source: Source, names: Sequence[str]) -> Self | None:
        """None unless the source is in Qdrant too, and its points keep their ids."""
        holder = source if isinstance(source, QdrantSource) else getattr(source, "store", None)
        if not isinstance(adapter := getattr(holder, "adapter", None), QdrantAdapter):
            return None
        return cls(adapter, [] if isinstance(source, QdrantSource) and source.id_field else names)

    def copy(self, target: Adapter, ids: list[Id]) -> None:
        assert isinstance(target, QdrantAdapter)
        stores, originals = self._stores_of(target), self._originals(target, ids)
        points = list(originals.values())
        vectors = dict(zip(originals, self._stores.decoded(points, self._vectors), strict=True))
        coded = {
            name: self._coded(name, stores, originals, vectors) for name in self._vectors if name in stores.compressed
        }

        def with_vectors(point: NewPoint) -> NewPoint:
            for name in self._vectors:
                if name not in vectors[point.id]:
                    stores.remove(name, point)
                elif name in coded:
                    stores.place(name, point, *coded[name][point.id])
                else:
                    point.vector[name] = vectors[point.id][name]
            return point

        uid = target.writable().uid
        target.transport.edit(uid, list(originals), lambda _, old: PointEdit([with_vectors(editable(p)) for p in old]))

    def differing(self, target: Adapter, ids: list[Id]) -> list[Id]:
        assert isinstance(target, QdrantAdapter)
        stores, originals = self._stores_of(target), self._originals(target, ids)
        copies = target.transport.read(list(originals), True, True)
        names = [name for name in self._vectors if name not in stores.compressed or name in stores.catalog.entries]
        wanted = self._stores.decoded([originals[id_of(point)] for point in copies], self._vectors)
        found = stores.decoded(copies, names)
        same = np.array([one.keys() == other.keys() for one, other in zip(wanted, found, strict=True)], bool)
        for name in names:
            rows = [row for row in np.flatnonzero(same).tolist() if name in wanted[row]]
            if rows and name in stores.compressed:
                same[rows] = self._is_coded(
                    name, stores, [copies[row] for row in rows], [wanted[row][name] for row in rows]
                )
            else:
                same[rows] = [_is_close(wanted[row][name], found[row][name]) for row in rows]
        return [target.view.layout.record_id(point) for point, equal in zip(copies, same, strict=True) if not equal]

    def _originals(self, target: QdrantAdapter, ids: list[Id]) -> dict[PointId, Point]:
        """The source's points, by the ids of their copies."""
        source, copies = self._source, target.view.layout
        names = {source.view.layout.point_id(id): copies.point_id(id) for id in ids}
        return {
            names[id_of(point)]: point
            for point in source.transport.read(list(names), bool(self._stores.compressed), True)
        }

    def _stores_of(self, target: QdrantAdapter) -> NamedStores:
        if self._target is None or self._target.transport is not target.transport:
            manifest = target.view.entry.manifest
            options: Options = {
                "recall": manifest.recall,
                "index": manifest.index,
                "read_only": target.options.read_only,
            }
            options |= {"codec": None if manifest.pinned else manifest.codec, "expected_rows": manifest.expected_rows}
            self._target = NamedStores(target.transport, read_again(target.transport), options)
        elif self._target.catalog.entries.keys() != self._target.compressed.keys():
            self._target.catalog = read_again(target.transport)
        return self._target

    def _coded(
        self, name: str, stores: NamedStores, originals: dict[PointId, Point], vectors: dict[PointId, dict[str, Any]]
    ) -> dict[PointId, tuple[Any, Any]]:
        """The code and the route of each point that has the vector. A store's codes are copied as they are."""
        if not (ids := [id for id in originals if name in vectors[id]]):
            return {}
        if name in self._stores.compressed:
            source = self._stores.store(name)
            codebook = stores.store(name, like=source).codebook
            codes = [self._stores.entry(name).code_of(originals[id]) for id in ids]
            codebook.adopt(source.codebook, codes)
            routes = stores.route_values(name, codebook.routes_of(codes), len(ids))
        else:
            codes, routes = stores.encode(name, np.array([vectors[id][name] for id in ids], np.float32))
        return dict(zip(ids, zip(codes, routes, strict=True), strict=True))

    def _is_coded(self, name: str, stores: NamedStores, copies: list[Point], originals: list[Any]) -> Any:
        """Whether each copy's code is as close to the original as its codec can come."""
        store, vectors = stores.store(name), np.array(originals, np.float32)
        codes, lengths = list(map(stores.entry(name).code_of, copies)), np.linalg.norm(vectors, axis=1)
        is_right = (lengths == 0) & (store.metric == "cosine") & np.array([code is None for code in codes])
        if rows := [row for row, code in enumerate(codes) if code and (lengths[row] or store.metric != "cosine")]:

            def errors(coded: list[Code]) -> Any:
                decoded = store.codebook.decode(coded)
                return np.linalg.norm(
                    (unit_rows(decoded) if store.metric == "cosine" else decoded) - vectors[rows], axis=1
                )

            stored = [codes[row] for row in rows]
            least = errors(store.codebook.encode_like(vectors[rows], stored))
            is_right[rows] = errors(stored) <= SLACK * least + ROUNDING * lengths[rows]
        return is_right


def _is_close(original: Any, copy: Any) -> bool:
    if isinstance(original, dict):
        if sorted(original["indices"]) != sorted(copy["indices"]):
            return False
        original, copy = ([value for _, value in sorted(zip(*each.values(), strict=True))] for each in (original, copy))
    one, other = np.array(original), np.array(copy)
    return one.shape == other.shape and bool(np.linalg.norm(one - other) <= ROUNDING * np.linalg.norm(one))
