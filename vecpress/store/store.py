"""`Store`: compressed vectors with their ids, text and metadata, in any database that has an adapter."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from vecpress import codecs
from vecpress.adapters.description import Description
from vecpress.adapters.protocol import IN_MEMORY, Rows, migrate_command
from vecpress.arrays import MAX_K, Floats, Mask, as_vectors, checked_int, checked_k
from vecpress.codecs.trellis import MAX_FITTED_DIM
from vecpress.errors import InputError, UnsupportedError
from vecpress.records import Batch, Hit, Id, Record, Where, checked_contents, checked_ids, packed_floats, parse_filter
from vecpress.records.filters import ID, And
from vecpress.store import coding, ranking
from vecpress.store.handle import Handle
from vecpress.store.settings import MIN_ROWS_TO_FIT

BATCH_SIZE = 1024
RECOUNT_SECONDS = 10  # how long a row count serves for the choice of candidates

Ids = Iterable[Id] | Id
Documents = Sequence[str | None] | str | None
Metadatas = Sequence[Mapping[str, Any] | None] | Mapping[str, Any] | None


class Store(Handle):
    """Compressed vectors with their ids, text and metadata. Threads may share one. It owns its adapter."""

    _rows, _recount_at = 0, 0.0

    def upsert(self, ids: Ids, vectors: Any, documents: Documents = None, metadata: Metadatas = None) -> None:
        """Add records, wholly replacing those of the same ids. If an id repeats, its last record counts.

        `vectors` is [n, dim]. It may be None, or a list with None in it, for records without a vector.
        """
        self._write(ids, vectors, documents, metadata)

    def write(self, batch: Batch) -> None:
        """`upsert` for a `Batch`."""
        self._write(batch.ids, batch.vectors, batch.documents, batch.metadata, batch.has_vector)

    def load(self, ids: Ids, vectors: Any, documents: Documents = None, metadata: Metadatas = None) -> None:
        """`upsert` a whole collection at once. A new store takes it as its sample, if it is large enough."""
        if self._write(ids, vectors, documents, metadata, fit=True) >= MIN_ROWS_TO_FIT:
            self.optimize()

    def update(self, ids: Ids, metadata: Metadatas) -> int:
        """Replace the metadata of those `ids` that exist, keeping their codes and text. Returns how many did."""
        changes = {id: new for id, _, new in checked_contents(checked_ids(ids), None, metadata)}
        if not changes or not self._exists():
            return 0
        with self.adapter.excluded_writers():
            rows = self.adapter.read(list(changes))
            if rows.contents:
                rows = rows._replace(contents=[(id, document, changes[id]) for id, document, _ in rows.contents])
                self.adapter.write(rows, coding.routes_of(self._description, rows))
        return len(rows.contents)

    def search(
        self,
        queries: Any,
        k: int = 10,
        where: Where | None = None,
        *,
        vectors: bool = False,
        exact: bool = False,
        candidates: int | None = None,
    ) -> Any:
        """The `k` closest records that pass `where`, best first: a list of `Hit` for each of `queries` [n, dim].

        One 1-D query gives one flat list. `vectors` puts the decoded vector on each hit. `exact` turns the
        index's shortcuts off, and `candidates` overrides how many are reranked.
        """
        description, k, tree = self.description, checked_k(k), None if where is None else parse_filter(where)
        candidates = self._candidates if candidates is None else checked_int("candidates", candidates, 1, MAX_K)
        given = packed_floats(queries)
        results: list[list[Hit]] | None = None
        if description is None:
            results = [[] for _ in as_vectors(given, None, self.metric, name="queries")]
        else:
            rows = as_vectors(given, description.dim, description.metric, name="queries")
            if not vectors and not description.refine:
                results = self.adapter.hits(rows, k, tree, exact)
            if results is None:
                stored = self._rough_count(description)
                count = max(candidates or ranking.candidate_count(description, k, stored), k)
                results = ranking.search(
                    self.adapter, description, rows, ranking.Request(k, count, tree, exact, vectors, stored)
                )
        return results[0] if len(results) == 1 and np.ndim(given) == 1 else results

    def get(self, ids: Ids, *, vectors: bool = True) -> list[Record]:
        """The records of `ids`, in the order asked. Unknown ids are left out."""
        wanted = checked_ids(ids, ordered=False)
        if not wanted or not self._exists():
            return []
        distinct = list(dict.fromkeys(wanted))
        if vectors:
            rows = self.adapter.read(distinct)
            records = coding.as_records(self.description, rows, vectors)
        else:
            records = [Record(id, None, text, metadata) for id, text, metadata in self.adapter.read_contents(distinct)]
        found = {record.id: record for record in records}
        return [found[id] for id in wanted if id in found]

    def batches(
        self, where: Where | None = None, batch_size: int = BATCH_SIZE, *, vectors: bool = True
    ) -> Iterator[Batch]:
        """The records that pass `where`, at most `batch_size` at a time."""
        tree, size = parse_filter(where), checked_int("batch_size", batch_size, 1, 2**31)
        scan = self.adapter.scan(tree, size) if self._exists() else ()
        return (coding.as_batch(self.description, rows, vectors) for rows in scan)

    def iterate(
        self, where: Where | None = None, batch_size: int = BATCH_SIZE, *, vectors: bool = True
    ) -> Iterator[Record]:
        """The records that pass `where`, one by one."""
        return (record for batch in self.batches(where, batch_size, vectors=vectors) for record in batch)

    def count(self, where: Where | None = None) -> int:
        """How many records pass `where`."""
        tree = parse_filter(where)
        return self.adapter.count(tree) if self._exists() else 0

    def delete(self, ids: Ids | None = None, *, where: Where | None = None) -> int:
        """Delete by id, by filter, or the records that meet both. Returns how many were deleted."""
        wanted = None if ids is None else list(dict.fromkeys(checked_ids(ids, ordered=False)))
        tree = parse_filter({"$and": [{ID: {"$in": wanted}}, where]} if wanted and where else where)
        if ids is None and tree in (None, And(())):
            raise InputError("delete needs ids or a filter that is not empty; clear() deletes everything")
        if wanted == [] or not self._exists():
            return 0
        return self.adapter.delete_where(tree) if tree else self.adapter.delete(wanted or [])

    def clear(self) -> int:
        """Delete every record, keeping the codec. Returns how many there were."""
        return self.adapter.delete_where(And(())) if self._exists() else 0

    def save(self, location: str, *, replace: bool = False) -> None:
        """Copy every record, with its code unchanged, into a new `faiss:DIR` store; with `replace`, over an old one."""
        from vecpress.adapters.local.copying import save_copy

        with self.adapter.paused_writes():
            scan = self.adapter.scan(None, 16 * BATCH_SIZE) if self._exists() else ()
            folder = getattr(self.adapter, "folder", None)
            save_copy(folder, self.description or self._settings.plan, scan, location, replace)

    def info(self) -> dict[str, Any]:
        """What the store is and holds, as JSON values. `advice` has the command that would shrink it, if one would."""
        description, count = self.description, len(self)
        info = {"location": self.location, "count": count, "dim": self.dim, "metric": self.metric, "model": self.model}
        if description is None:
            info |= {"codec": self._settings.codec, "refine": self._settings.refine, "fitted": False, "code_size": None}
        else:
            info |= {
                "codec": description.codec.spec,
                "refine": description.refine.spec if description.refine else None,
                "fitted": description.codec.is_fitted,
                "code_size": description.code_size,
                "route_width": description.route.width if description.route else None,
                "candidates": self._candidates or ranking.candidate_count(description, 10, count),
                "advice": _advice(description, self.location),
            }
        return info | {"migration": self.migration} | (self.adapter.details() if self._exists() else {})

    def optimize(self) -> None:
        """Build or compact the index now rather than later. Worth calling after many writes."""
        if self.description:
            self.adapter.optimize()

    def __len__(self) -> int:
        return self.count()

    def __bool__(self) -> bool:
        return True  # even when it is empty, so that `store or other` does what it seems to

    def __iter__(self) -> Iterator[Record]:
        return self.iterate()

    def __contains__(self, id: Id) -> bool:
        return bool(self.get([id], vectors=False))

    def _write(
        self, ids: Any, vectors: Any, documents: Any, metadata: Any, has_vector: Mask | None = None, fit: bool = False
    ) -> int:
        """Check everything, and only then write. Returns the number of vectors."""
        listed = checked_ids(ids)
        contents = checked_contents(listed, documents, metadata)
        present, has_vector = coding.checked_vectors(
            packed_floats(vectors), len(listed), self.dim, self.metric, has_vector
        )
        if not listed:
            return 0
        if present is not None and self._description is None:
            fit = fit and self._settings.would_fit(*present.shape)
            self._create(present.shape[1], present if fit else None)
        codes, routes = coding.encode(self._description, present, has_vector)
        if (kept := coding.last_of_each(listed)) is None:
            self._put(Rows(contents, codes, has_vector), routes)
        else:
            self._put(Rows([contents[row] for row in kept], codes[kept], has_vector[kept]), routes[kept])
        return 0 if present is None else len(present)

    def _put(self, rows: Rows, routes: Floats) -> None:
        if not self._exists():
            raise UnsupportedError(f"{self.location} needs dim=, or a first vector, before a record without a vector")
        self.adapter.write(rows, routes)
        self._rows += len(routes)

    def _rough_count(self, description: Description) -> int:
        if description.route and time.monotonic() >= self._recount_at:
            self._rows, self._recount_at = self.adapter.rough_count(), time.monotonic() + RECOUNT_SECONDS
        return self._rows


def _advice(description: Description, location: str) -> str | None:
    codec, route = description.codec, description.route
    default = codecs.codec(codecs.default_spec(fitted=False), codec.dim, codec.metric)
    if codec.is_fitted or codec.dim > MAX_FITTED_DIM:
        return None
    if not (codec.spec == default.spec or (route and route.kind == "full")):
        return None
    first = 'call store.save("faiss:DIR") and ' if location == IN_MEMORY else ""
    command = migrate_command("faiss:DIR" if first else location)
    return f"This store was made without a sample. To shrink it, {first}run: {command}"
