"""The check that does not share our reading of a source: its own search must agree with that reading.

A source's search may be approximate and miss neighbours, so its hits are not compared with ours. But it ranks those
that it finds by its true metric, and they lie near the query. A misread metric, or vectors that are paired with the
wrong ids, break that.
"""

from itertools import compress
from typing import NamedTuple, get_args

import numpy as np

from vecpress.arrays import Floats, Metric, sample_rows
from vecpress.evaluation import exact_scores
from vecpress.migration.batches import with_vectors
from vecpress.migration.scan import Scan
from vecpress.records import Batch, Id

QUERIES, DEPTH, BACKGROUND_ROWS = 32, 30, 512
MIN_PAIRS = 100  # of hits; fewer prove nothing
TIE = 1e-4  # of the largest score of a query's hits
CLEAR_LEAD = 0.03  # in agreement. Another metric must also halve the disagreement, or put the hits nearer
NEAR_CHANCE = 0.7  # agreement; a random order has 0.5
FAR = 0.3  # the share of all rows that are nearer than a usual hit; for random hits it is 0.5


class Verdict(NamedTuple):
    """What the source's own search says of our reading."""

    agreement: float | None = None  # the share of pairs of its hits that our reading puts in the same order
    misreading: str | None = None


class OwnSearch:
    """Asks the source for its hits, and picks up their vectors as it streams past."""

    def __init__(self, scan: Scan, queries: Floats) -> None:
        self._scan, self._queries = scan, sample_rows(queries, QUERIES)
        self._answers = (scan.source.own_top(self._queries, min(DEPTH, scan.total)) if len(queries) else None) or []
        self._wanted = {id for ids in self._answers for id in ids}
        self._vectors: dict[Id, Floats] = {}

    def push(self, batch: Batch) -> None:
        if not self._wanted.isdisjoint(batch.ids):
            batch = with_vectors(batch)
            hit = [id in self._wanted for id in batch.ids]
            self._vectors.update(zip(compress(batch.ids, hit), batch.vectors[hit], strict=True))

    def verdict(self) -> Verdict:
        scan = self._scan
        read_as = scan.source.metric or scan.metric
        if (ours := self._agreement(read_as)) is None:
            lost = len(self._wanted) - scan.cleaner.unreadable.count > DEPTH and not self._vectors
            return Verdict(None, "the source's own search gives other ids than those that were read" if lost else None)
        best, metric = max((self._agreement(metric) or 0, metric) for metric in get_args(Metric))
        leads = best - ours > CLEAR_LEAD
        if leads and (1 - best <= (1 - ours) / 2 or self._remoteness(metric) < self._remoteness(read_as)):
            if metric == scan.metric:  # the user has corrected it
                return Verdict(best)
            return Verdict(
                ours,
                f"the source was read as {read_as}, but its own search ranks by {metric}: {best:.0%} of its order "
                f"fits that, against {ours:.0%}. Migrate into a new target with --metric {metric}",
            )
        if ours < NEAR_CHANCE and self._remoteness(read_as) > FAR + DEPTH / 2 / scan.vector_count:
            return Verdict(ours, "the source's own search finds records that are unrelated to the vectors as read")
        return Verdict(ours)

    def _hit_scores(self, metric: Metric) -> list[tuple[Floats, Floats]]:
        """Each query [1, dim], with the scores of its hits in the source's order."""
        hits = ([self._vectors[id] for id in ids if id in self._vectors] for ids in self._answers)
        pairs = zip(self._queries[: len(self._answers), None], hits, strict=True)
        return [(query, exact_scores(query, np.array(vectors), metric)[0]) for query, vectors in pairs if vectors]

    def _agreement(self, metric: Metric) -> float | None:
        pairs = reversed_pairs = 0
        for _, scores in self._hit_scores(metric):
            earlier, later = np.triu_indices(len(scores), 1)
            pairs += len(earlier)
            reversed_pairs += int((scores[later] - scores[earlier] > TIE * np.abs(scores).max()).sum())
        return 1 - reversed_pairs / pairs if pairs >= MIN_PAIRS else None

    def _remoteness(self, metric: Metric) -> float:
        background = sample_rows(self._scan.sample, BACKGROUND_ROWS)
        nearer = [exact_scores(query, background, metric) > hits[:, None] for query, hits in self._hit_scores(metric)]
        return float(np.vstack(nearer).mean())
