"""The queries with which recall is measured, and exact search for them while a source streams past."""

import os
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vecpress.arrays import Floats, as_vectors, sample_rows
from vecpress.codecs import Codec
from vecpress.errors import InputError
from vecpress.evaluation import RunningTopK, exact_scores, recall_with_ties
from vecpress.evaluation.recall import ties_with_best
from vecpress.evaluation.trials import Neighbourhoods, recall_after_loss
from vecpress.migration.batches import with_vectors
from vecpress.migration.hashing import id_hashes
from vecpress.migration.scan import Scan
from vecpress.migration.sources import read_vectors
from vecpress.records import Batch, Hit, Id

K = 10
SAMPLED_QUERIES = 300  # recall's standard error is then about 0.005
MAX_QUERIES = 2000
POOL_ROWS = 12_000  # neighbours kept for trying codecs, over all queries
MIN_NEIGHBOURS = 40

Queries = ArrayLike | os.PathLike[str] | None  # vectors [n, dim], or the location of a source of them
Answers = Sequence[Sequence[Hit]]


class Probes:
    """The user's queries, or else rows of the source, each of which is then barred from finding itself."""

    def __init__(self, scan: Scan, queries: Queries = None) -> None:
        self.scan = scan
        self.own_ids: list[Id] = []
        if queries is None or not scan.vector_count:
            rows = sample_rows(np.arange(len(scan.sample)), SAMPLED_QUERIES)
            self.vectors, self.own_ids = scan.sample[rows], [scan.sample_ids[row] for row in rows]
        else:
            given = read_vectors(queries) if isinstance(queries, str | os.PathLike) else queries
            self.vectors = sample_rows(as_vectors(given, scan.dim, scan.metric, name="queries"), MAX_QUERIES)
            if not len(self.vectors):
                raise InputError("there are no queries")
        self.k = min(K, scan.vector_count - bool(self.own_ids))  # 0 if the source's only row is the query
        self._own = {id: query for query, id in enumerate(self.own_ids)}

    def scores(self, batch: Batch) -> Floats:
        """Exact scores [queries, records]; -inf for a query's own row."""
        scores = exact_scores(self.vectors, batch.vectors, self.scan.metric)
        if not self._own.keys().isdisjoint(batch.ids):
            for column, id in enumerate(batch.ids):
                if id in self._own:
                    scores[self._own[id], column] = -np.inf
        return scores

    def neighbourhoods(self) -> Neighbourhoods:
        """Pass over the source for each query's nearest rows, on which codecs can then be tried."""
        small = self.scan.vector_count <= POOL_ROWS
        depth = self.k if small else max(POOL_ROWS // len(self.vectors), MIN_NEIGHBOURS)
        best = RunningTopK(len(self.vectors), max(depth, 1))
        kept: dict[int, tuple[Id, Floats]] = {}
        for batch in map(with_vectors, self.scan.batches("Finding neighbours")):
            start = best.seen
            best.push(self.scores(batch))
            rows = range(best.seen) if small else np.unique(best.rows).tolist()
            kept = {
                row: kept[row] if row < start else (batch.ids[row - start], batch.vectors[row - start].copy())
                for row in rows
            }
        ids, vectors = zip(*kept.values(), strict=True)
        pool = Batch(ids, np.array(vectors))
        near = np.searchsorted(list(kept), best.rows)
        return Neighbourhoods(self.vectors, pool.vectors, self.scores(pool), near, best.seen, self.k)

    def scanned_recalls(self, codecs: Sequence[Codec], loss: float) -> list[float]:
        """Each codec's recall, from one more pass over the whole source. `loss` is that of the index."""
        truth, places = RunningTopK(len(self.vectors), self.k), np.arange(2 * self.k) + 1
        found = [RunningTopK(len(self.vectors), len(places)) for _ in codecs]
        for batch in map(with_vectors, self.scan.batches("Scanning coarse codes")) if codecs else ():
            truth.push(exact := self.scores(batch))
            for codec, best in zip(codecs, found, strict=True):
                scores = codec.score(self.vectors, codec.encode(batch.vectors))
                best.push(np.where(exact > -np.inf, scores, -np.inf), carry=exact)
        return [recall_after_loss(ties_with_best(best.carried, truth.scores), places, self.k, loss) for best in found]


class RecallMeter:
    """Judges a target's answers by exact scores, which are picked up as the source streams past.

    It keeps those of the true neighbours, and of the hits in `answers`, which may tie with them.
    """

    def __init__(self, probes: Probes, answers: Answers) -> None:
        self._probes, self._best = probes, RunningTopK(len(answers), max(probes.k, 1))
        self._scores: list[dict[float, float]] = [{} for _ in answers]  # for each query, by `_keys`
        self._queries_of: defaultdict[Id, list[int]] = defaultdict(list)
        for query, hits in enumerate(answers):
            for hit in hits:
                self._queries_of[hit.id].append(query)

    def push(self, batch: Batch) -> None:
        if not self._probes.k or not (batch := with_vectors(batch)):
            return
        scores, keys = self._probes.scores(batch), _keys(batch.ids)
        self._best.push(scores, carry=np.broadcast_to(keys, scores.shape))
        for column, id in enumerate(batch.ids):
            for query in self._queries_of.get(id, ()):
                self._scores[query][keys[column]] = scores[query, column]

    def recall(self, answers: Answers) -> float:
        """Recall@k of the first answers, or of those that the target gave after it was brought up to date."""
        probes, best = self._probes, self._best
        if not best.seen:
            return 1.0
        found = np.full(best.scores.shape, -np.inf, np.float32)
        for query, hits in enumerate(answers):
            known = self._scores[query] | dict(zip(best.carried[query], best.scores[query], strict=True))
            ids = [hit.id for hit in hits if hit.id not in probes.own_ids[query : query + 1]][: probes.k]
            scores = [known.get(key, -np.inf) for key in set(_keys(ids[: best.seen]))]
            found[query, : len(scores)] = scores
        return recall_with_ties(found, best.scores)


def _keys(ids: Sequence[Id]) -> NDArray[Any]:
    """Hashes of the ids that a float64 holds exactly."""
    return (id_hashes(ids) >> 11).astype(np.float64)
