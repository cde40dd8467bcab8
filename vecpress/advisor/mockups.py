"""Small real stores that stand in for the target: what a query costs there, and what its graph loses."""

import math
import statistics
import time
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from vecpress.adapters.connecting import connect
from vecpress.adapters.description import Description
from vecpress.adapters.locations import Kind, Location
from vecpress.adapters.protocol import Rows
from vecpress.arrays import Bytes, Floats, sample_rows
from vecpress.evaluation import recall_with_ties, top_k
from vecpress.evaluation.trials import Neighbourhoods
from vecpress.migration.probes import SAMPLED_QUERIES, K, Probes
from vecpress.migration.sources import DATABASES
from vecpress.records import Batch
from vecpress.store import Store, ranking

TIMED_DATABASE_ROWS = 500  # filling a database is slow, and its time goes mostly into fetching the candidates
TIMED_QUERIES = 15
# What each doubling of the rows adds to a graph's loss, as a share of its loss on the sample.
# It was 0.45 to 0.53 for three embedding models, whose losses differed sixfold.
LOSS_A_DOUBLING = 0.5
MAX_LOSS = 0.5


class Mockups:
    """Each holds some rows, in `folder`, and reranks as many candidates as the whole store would."""

    def __init__(self, probes: Probes, near: Neighbourhoods, kind: Kind, folder: Path) -> None:
        self._probes, self._near, self._kind = probes, near, kind
        self._places = (Location(kind, folder, name=f"trial-{number}") for number in count())
        rows = np.arange(len(near.pool))
        self.timed_rows = sample_rows(rows, TIMED_DATABASE_ROWS) if kind in DATABASES else rows

    def query_ms(self, description: Description, codes: Bytes, plain: bool) -> float:
        """The median. `codes` [pool, code_size] are those of the whole pool."""
        times, queries, rows = [], self._near.queries, self.timed_rows
        with self._filled(description, self._near.pool[rows], codes[rows], plain) as store:
            for query in queries[np.arange(TIMED_QUERIES) % len(queries)]:
                start = time.perf_counter()
                store.search(query)
                times.append(time.perf_counter() - start)
        return 1000 * statistics.median(times)

    def graph_loss(self, description: Description, plain: bool = False) -> float:
        """The share of true neighbours that a database misses by their routes: measured on the sample, and scaled."""
        survey, options = self._probes.survey, {}
        if self._kind == "qdrant":
            from vecpress.adapters.qdrant.sizes import DEFAULT_THRESHOLD_KB

            if survey.count * 4 * description.dim <= DEFAULT_THRESHOLD_KB * 1024:
                return 0.0  # it builds no graph for so few
            options = {"optimizers_config": {"indexing_threshold": 10}, "hnsw_config": {"full_scan_threshold": 10}}
        with self._filled(
            description, survey.sample, description.codec.encode(survey.sample), plain, **options
        ) as store:
            store.optimize()
            answers = store.search(self._probes.vectors[:SAMPLED_QUERIES], self._candidates(description))
        exact = self._probes.scores(Batch(survey.sample_ids, survey.sample))[: len(answers)]
        found = np.full((len(answers), self._candidates(description)), -np.inf, np.float32)
        for query, hits in enumerate(answers):
            found[query, : len(hits)] = exact[query, [hit.id for hit in hits]]
        loss = 1 - recall_with_ties(found, top_k(exact, K)[0])
        return min(loss * (1 + LOSS_A_DOUBLING * math.log2(survey.vector_count / len(survey.sample))), MAX_LOSS)

    def _candidates(self, description: Description) -> int:
        return ranking.candidate_count(description, K, self._near.rows)

    def _filled(self, description: Description, vectors: Floats, codes: Bytes, plain: bool, **options: Any) -> Store:
        adapter = connect(next(self._places), plain=plain, **options) if self._kind in DATABASES else connect(None)
        adapter.create(description)
        stored = Rows([(row, None, {}) for row in range(len(codes))], codes, np.ones(len(codes), bool))
        adapter.write(stored, description.route.of_rows(vectors) if description.route else vectors)
        return Store(adapter, candidates=self._candidates(description))
