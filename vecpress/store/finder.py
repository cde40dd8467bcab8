"""What finds a store's candidates: an index in this process, or the database's own index of routes."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain, islice, repeat
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import orjson

from vecpress.adapters.protocol import SCAN_BATCH, Adapter, Edit
from vecpress.adapters.rows import FLOAT_TAG, TAG_BYTES, Rows
from vecpress.arrays import Floats, sample_rows
from vecpress.records import Content, Filter, Hit, Id, Metadata
from vecpress.records.filters import Native, leaves, named_ids
from vecpress.store.codebook import Codebook

CHUNK_BYTES = 32 * 2**20  # of candidates held at once
CANDIDATE_OVERHEAD = 256  # bytes that a candidate takes beside its code
SCANNED_QUERIES = 4096  # in one pass over the records
MAX_SCANNED = 100_000  # records, for a sample or the codecs' shares
log = logging.getLogger(__name__)


class Request(NamedTuple):
    k: int
    where: Filter | None = None
    exact: bool = False
    candidates: int | None = None  # to rerank, if the user chose


class Match(NamedTuple):
    """A hit with its stored code."""

    content: Content
    score: float
    code: bytes


class Finder:
    """It has no index, and reads every record that passes. Subclasses do better; writes go through them to be seen."""

    def __init__(self, adapter: Adapter, codebook: Codebook) -> None:
        self.adapter, self.codebook = adapter, codebook

    def candidates(self, k: int) -> int:
        """How many codes a search for the best `k` reranks."""
        return k

    def sample(self, count: int) -> list[bytes]:
        """Up to `count` stored codes, drawn from all over the store or else from its first rows."""
        codes = self._first_codes()
        return [codes[position] for position in sample_rows(np.arange(len(codes)), count).tolist()]

    def rows_by_tag(self) -> dict[bytes, int]:
        """How many rows each codec has. In a large store, the shares of the first rows stand for all."""
        codes = self._first_codes()
        counts = Counter(code[:TAG_BYTES] for code in codes)
        if len(codes) < MAX_SCANNED:
            return counts
        waiting = len(self.waiting())
        scale = (self.adapter.count(None) - waiting) / max(len(codes) - counts.pop(FLOAT_TAG, 0), 1)
        return {tag: round(count * scale) for tag, count in counts.items()} | {FLOAT_TAG: waiting}

    def matches(self, queries: Floats, request: Request) -> list[list[Match]]:
        """The best records for each of `queries` [n, dim], best first."""
        parts = (queries[start : start + SCANNED_QUERIES] for start in range(0, len(queries), SCANNED_QUERIES))
        return [found for part in parts for found in self._scanned(part, request)]

    def hits(self, queries: Floats, request: Request) -> list[list[Hit]]:
        """The same without the codes, where that is cheaper."""
        return [list(map(as_hit, found)) for found in self.matches(queries, request)]

    def scan(self, where: Filter | None, batch_size: int) -> Iterator[Rows]:
        """Exactly the records that pass, without empty batches."""
        ids = ids_to_read(where)
        batches = self.adapter.scan(where, batch_size) if ids is None else self._read(ids, batch_size)
        return filter(None, (rows.passing(where) for rows in batches))

    def matching(self, where: Filter, part: slice = slice(None)) -> list[Id]:
        """A `part` of the ids of the records that pass."""
        if named_ids(where) is None:
            return self.adapter.matching(where)[part]
        found = (zip(rows.numbers or repeat(0), rows.ids, strict=False) for rows in self.scan(where, 2**16))
        return [id for _, id in sorted(chain.from_iterable(found), key=itemgetter(0))][part]

    def count(self, where: Filter | None) -> int:
        return self.adapter.count(where) if where is None or named_ids(where) is None else len(self.matching(where))

    def waiting(self) -> list[Id]:
        """The ids of the rows that are stored as floats."""
        return self.adapter.waiting()

    def write(self, rows: Rows) -> None:
        self.adapter.write(rows)

    def delete(self, ids: list[Id]) -> int:
        return self.adapter.delete(ids)

    def edit(self, ids: list[Id], change: Callable[[list[Id], Rows], Edit]) -> None:
        self.adapter.edit(ids, change)

    def optimize(self) -> None:
        self.adapter.optimize()

    def nbytes(self) -> int:
        """The memory that it takes in this process."""
        return 0

    def advice(self) -> str | None:
        """What would make the store smaller, if it cannot do that by itself."""
        return None

    def close(self) -> None:
        """Call before the adapter is closed."""

    def _chunks(self, queries: int, request: Request) -> tuple[int, list[slice]]:
        """How many candidates each query gets, and slices of so many `queries` whose candidates fit in memory."""
        count = max(request.candidates or self.candidates(request.k), request.k)
        step = CHUNK_BYTES // (count * (self.codebook.manifest.code_size + CANDIDATE_OVERHEAD)) or 1
        return count, [slice(start, start + step) for start in range(0, queries, step)]

    def _scanned(self, queries: Floats, request: Request) -> list[list[Match]]:
        best: list[list[Match]] = [[] for _ in queries]
        scanned = 0
        for rows in self.scan(request.where, SCAN_BATCH):
            scanned += len(rows)
            scores = self.codebook.score(queries, rows.codes)
            self.codebook.note_damage(rows.ids, rows.codes, scores[0] == -np.inf)
            for kept, own in zip(best, scores, strict=True):
                top = (-own).argsort(kind="stable")[: request.k].tolist()
                kept += (
                    Match(rows.contents[at], own.item(at), rows.codes[at] or b"") for at in top if own[at] > -np.inf
                )
                kept[:] = sorted(kept, key=lambda match: -match.score)[: request.k]
        if scanned > 4 * SCAN_BATCH and not request.exact:
            log.info("%s: a search had to read %d records", self.adapter.location, scanned)
        return best

    def _first_codes(self) -> list[bytes]:
        codes = chain.from_iterable(rows.codes for rows in self.adapter.scan_codes(SCAN_BATCH))
        return list(islice(filter(None, codes), MAX_SCANNED))

    def _read(self, ids: list[Id], batch_size: int) -> Iterator[Rows]:
        return (self.adapter.read(ids[start : start + batch_size]) for start in range(0, len(ids), batch_size))

    def _best(self, queries: Floats, found: list[Rows], k: int) -> list[list[Match]]:
        """For each of `queries` [n, dim], the best `k` of its own rows by their finest codes."""
        best = []
        for rows, scores in zip(found, self.codebook.score_each(queries, [rows.codes for rows in found]), strict=True):
            self.codebook.note_damage(rows.ids, rows.codes, scores == -np.inf)
            order = (-scores).argsort(kind="stable")[:k]
            ranked = zip(order.tolist(), scores[order].tolist(), strict=True)
            best.append(
                [Match(rows.contents[at], score, rows.codes[at] or b"") for at, score in ranked if score > -np.inf]
            )
        return best


def ids_to_read(where: Filter | None) -> list[Id] | None:
    """The ids to which a filter confines itself, if their records are enough to tell which pass."""
    return named_ids(where) if where and not any(isinstance(leaf, Native) for leaf in leaves(where)) else None


def as_hit(match: Match) -> Hit:
    """Several queries' matches can share a record, so each hit gets metadata of its own."""
    id, document, metadata = match.content
    return Hit(id, match.score, document, copied(metadata))


def copied(metadata: Metadata) -> Metadata:
    return orjson.loads(orjson.dumps(metadata)) if metadata else {}
