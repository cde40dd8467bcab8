"""The queries with which recall is measured, and exact search for them while a source streams past."""

import os
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from vecpress.arrays import Floats, as_vectors, sample_rows
from vecpress.codecs import Codec
from vecpress.errors import InputError
from vecpress.evaluation import RunningTopK, exact_scores, recall_with_ties
from vecpress.evaluation.recall import ties_with_best
from vecpress.evaluation.trials import Neighbourhoods, recall_after_loss
from vecpress.migration.batches import with_vectors
from vecpress.migration.sources import read_vectors
from vecpress.migration.survey import Survey
from vecpress.records import Batch, Hit, Id

K = 10
SAMPLED_QUERIES = 300  # recall's standard error is then about 0.005
MAX_QUERIES = 2000
POOL_ROWS = 12_000  # neighbours kept for trying codecs, over all queries
MIN_NEIGHBOURS = 40


class Probes:
    """The user's queries, or else rows of the source, each of which is then barred from finding itself."""

    def __init__(self, survey: Survey, queries: Any = None) -> None:
        self.survey = survey
        self.own_ids: list[Id] = []
        if queries is None:
            rows = sample_rows(np.arange(len(survey.sample)), SAMPLED_QUERIES)
            self.vectors, self.own_ids = survey.sample[rows], [survey.sample_ids[row] for row in rows]
        else:
            queries = read_vectors(queries) if isinstance(queries, str | os.PathLike) else queries
            self.vectors = sample_rows(as_vectors(queries, survey.dim, survey.metric, name="queries"), MAX_QUERIES)
            if not len(self.vectors):
                raise InputError("there are no queries")
        self.k = min(K, survey.vector_count - bool(self.own_ids))  # 0 if the source's only row is the query
        self._own = {id: query for query, id in enumerate(self.own_ids)}

    def scores(self, batch: Batch) -> Floats:
        """Exact scores [queries, records]; -inf for a query's own row."""
        scores = exact_scores(self.vectors, batch.vectors, self.survey.metric)
        if not self._own.keys().isdisjoint(batch.ids):
            for column, id in enumerate(batch.ids):
                if id in self._own:
                    scores[self._own[id], column] = -np.inf
        return scores

    def neighbourhoods(self) -> Neighbourhoods:
        """Pass over the source for each query's nearest rows, on which codecs can then be tried."""
        small = self.survey.vector_count <= POOL_ROWS
        depth = self.k if small else max(POOL_ROWS // len(self.vectors), MIN_NEIGHBOURS)
        best = RunningTopK(len(self.vectors), max(depth, 1))
        kept: dict[int, tuple[Id, Floats]] = {}
        for batch in map(with_vectors, self.survey.batches("Finding neighbours")):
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
        for batch in map(with_vectors, self.survey.batches("Scanning coarse codes")) if codecs else ():
            truth.push(exact := self.scores(batch))
            for codec, best in zip(codecs, found, strict=True):
                scores = codec.score(self.vectors, codec.encode(batch.vectors))
                best.push(np.where(exact > -np.inf, scores, -np.inf), carry=exact)
        return [recall_after_loss(ties_with_best(best.carried, truth.scores), places, self.k, loss) for best in found]


class RecallMeter:
    """Judges a target's answers. The exact scores of its hits are picked up as the source streams past."""

    def __init__(self, probes: Probes, answers: Sequence[Sequence[Hit]]) -> None:
        self._probes, self._best = probes, RunningTopK(len(answers), max(probes.k, 1))
        self._found = np.full((len(answers), probes.k), -np.inf, np.float32)
        self._places: defaultdict[Id, list[tuple[int, int]]] = defaultdict(list)
        for query, hits in enumerate(answers):
            ids = [hit.id for hit in hits if hit.id not in probes.own_ids[query : query + 1]]
            for rank, id in enumerate(dict.fromkeys(ids[: probes.k])):
                self._places[id].append((query, rank))

    def push(self, batch: Batch) -> None:
        batch = with_vectors(batch)
        scores = self._probes.scores(batch)
        self._best.push(scores)
        for column, id in enumerate(batch.ids):
            for query, rank in self._places.get(id, ()):
                self._found[query, rank] = scores[query, column]

    def recall(self) -> float:
        return recall_with_ties(self._found, self._best.scores) if self._probes.k else 1.0
