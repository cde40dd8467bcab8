"""Looking records up and searching, in the same way for stores, plain collections and files."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from vecpress.adapters.registry import Place
from vecpress.arrays import Floats, Metric
from vecpress.evaluation import RunningTopK, exact_scores
from vecpress.migration.sources import (
    SourceOptions,
    StoreSource,
    holds_plain_collection,
    locate,
    open_existing,
    open_source,
    tag_of,
)
from vecpress.records import Hit, Id, Record
from vecpress.sources.base import Source

BATCH_SIZE = 4096


class Readback:
    """A target, as verification sees it. A store answers for itself; a file is read from start to end."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.store = source.store if isinstance(source, StoreSource) else None
        self._unread: Iterator[Record] = (
            (record for batch in source.batches(BATCH_SIZE) for record in batch) if self.store is None else iter(())
        )
        self._passed: dict[Id, Record] = {}  # read from the file, but not yet asked for

    @classmethod
    def open(cls, place: Place, options: SourceOptions | None = None) -> Self:
        """Finished or not."""
        location, vector = locate(place), (options or {}).get("vector")
        if holds_plain_collection(location):
            return cls(open_existing(location, plain=True, **({"vector": vector} if vector else {})))
        return cls(open_source(location, options, unfinished=True))

    def get(self, ids: Sequence[Id]) -> tuple[dict[Id, Record], dict[Id, bytes]]:
        """Those of `ids` that exist, and from a store the tags of their codecs.

        A file gives each once, and in flat memory if they are asked for in its order.
        """
        if isinstance(self.source, StoreSource):
            batch = self.source.decoded(self.source.store.adapter.read(list(dict.fromkeys(ids))))
            return {it.id: it for it in batch}, dict(zip(batch.ids, map(tag_of, batch.codes), strict=True))
        found = {id: self._passed.pop(id) for id in ids if id in self._passed}
        wanted = set(ids).difference(found)
        while wanted and (record := next(self._unread, None)):
            (found if record.id in wanted else self._passed)[record.id] = record
            wanted.discard(record.id)
        return found, {}

    def ids(self) -> Iterator[Sequence[Id]]:
        """All of its ids, in batches."""
        batches = self.source.batches(BATCH_SIZE) if self.store is None else self.store.stored(batch_size=BATCH_SIZE)
        return (batch.ids for batch in batches)

    def search(self, queries: Floats, k: int, metric: Metric) -> list[list[Hit]]:
        """The hits for each of `queries` [n, dim]. `metric` serves for a file that has no index of its own."""
        if searcher := getattr(self.store or self.source, "search", None):
            hits: list[list[Hit]] = searcher(queries, k)
            return hits
        best = RunningTopK(len(queries), k)
        records: dict[int, Record] = {}
        for batch in self.source.batches(BATCH_SIZE):
            start = best.seen
            best.push(np.nan_to_num(exact_scores(queries, batch.vectors, metric), nan=-np.inf, neginf=-np.inf))
            rows = np.unique(best.rows).tolist()
            new = list(batch) if rows and rows[-1] >= start else []
            records = {row: records[row] if row < start else _bare(new[row - start]) for row in rows}
        return [
            [_hit(records[row], score) for score, row in zip(scores, rows, strict=True) if score > -np.inf]
            for scores, rows in zip(best.scores.tolist(), best.rows.tolist(), strict=True)
        ]

    def as_stored(self, vectors: Floats, tag: bytes) -> Floats | None:
        """What `get` would give for `vectors` [n, dim]; None if the codes are not ours to make."""
        if isinstance(self.source, StoreSource):
            return self.source.as_stored(vectors, tag)
        if codec := self.source.codec:
            return codec.decode(codec.encode(vectors))
        return None if self.source.lossy else vectors

    def close(self) -> None:
        self._unread = iter(())
        self.source.close()


def _bare(record: Record) -> Record:
    """Its vector is a view that would keep the whole batch alive."""
    record.vector = None
    return record


def _hit(record: Record, score: float) -> Hit:
    return Hit(record.id, score, record.document, record.metadata)
