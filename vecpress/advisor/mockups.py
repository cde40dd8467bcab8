"""Small real stores that stand in for the target: what a query costs there, and what its graph loses."""

import math
import statistics
import time
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from vecpress import codecs, store
from vecpress.adapters.backend import Location
from vecpress.adapters.registry import backend_of
from vecpress.arrays import Floats, sample_rows
from vecpress.codecs import Codec
from vecpress.evaluation import recall_with_ties, top_k
from vecpress.evaluation.trials import Neighbourhoods
from vecpress.migration.probes import SAMPLED_QUERIES, K, Probes
from vecpress.records import Batch
from vecpress.routing.choice import choose_route
from vecpress.routing.routes import Route

TIMED_DATABASE_ROWS = 500  # filling a database is slow, and its time goes mostly into fetching the candidates
TIMED_QUERIES = 15
# What each doubling of the rows adds to a graph's loss, as a share of its loss on the sample.
# It was 0.45 to 0.53 for three embedding models, whose losses differed sixfold.
LOSS_A_DOUBLING = 0.5
MAX_LOSS = 0.5


class Mockups:
    """Each holds some rows, and reranks as many candidates as the whole store would.

    They are in the target's kind of database, in `folder`, if that can run in this process, and otherwise in memory.
    """

    def __init__(self, probes: Probes, near: Neighbourhoods, target: Location, folder: Path) -> None:
        self._probes, self._near, self._backend = probes, near, backend_of(target)
        self.index = self._backend.default_index(target)
        self.in_database = self._backend.has_collections and self._backend.has_folders
        self._places = (Location(target.scheme, folder, name=f"trial-{number}") for number in count())
        self.timed_rows = sample_rows(near.pool, TIMED_DATABASE_ROWS) if self.in_database else near.pool

    @cached_property
    def route(self) -> Route | None:
        """That of the whole store. It depends on the data, and is the same for every codec but Clark Hash."""
        scan = self._probes.scan
        floats = codecs.codec("float32", scan.dim, scan.metric)
        return choose_route(floats, scan.sample, scan.vector_count) if self.index == "database" else None

    def query_ms(self, codec: Codec, plain: bool) -> float:
        """The median time of a query."""
        times, queries, route, options = [], self._near.queries, self.route, dict[str, Any]()
        if route and not plain and codec.name != "clark":
            options["candidates"] = route.candidates(K, self._near.rows)
            options |= {} if route.kind == Route.kind else {"sample": self.timed_rows, "route_width": route.width}
        with self._filled(codec, self.timed_rows, plain, **options) as mockup:
            for query in queries[np.arange(TIMED_QUERIES) % len(queries)]:
                start = time.perf_counter()
                mockup.search(query)
                times.append(time.perf_counter() - start)
        return 1000 * statistics.median(times)

    def graph_loss(self, plain: bool = False) -> float:
        """The share of true neighbours that a database's graph misses: measured on the sample, and scaled."""
        scan = self._probes.scan
        codec = codecs.codec("float32" if plain else "trellis:bits=8", scan.dim, scan.metric)
        depth = self.route.candidates(K, scan.vector_count) if self.route and not plain else 2 * K
        fitting = {} if plain else {"sample": scan.sample, "expected_rows": scan.vector_count}
        with self._filled(codec, scan.sample, plain, **fitting, **self._backend.trial_options) as mockup:
            mockup.optimize()
            answers = mockup.search(self._probes.vectors[:SAMPLED_QUERIES], depth, candidates=depth)
        exact = self._probes.scores(Batch(scan.sample_ids, scan.sample))[: len(answers)]
        found = np.full((len(answers), depth), -np.inf, np.float32)
        for query, hits in enumerate(answers):
            found[query, : len(hits)] = exact[query, [hit.id for hit in hits]]
        loss = 1 - recall_with_ties(found, top_k(exact, K)[0])
        return min(loss * (1 + LOSS_A_DOUBLING * math.log2(scan.vector_count / len(scan.sample))), MAX_LOSS)

    def _filled(self, codec: Codec, vectors: Floats, plain: bool, **options: Any) -> store.Store:
        if self.in_database:
            options |= {"plain": True} if plain else {"index": self.index}
        mockup = store.open(next(self._places) if self.in_database else None, codec=codec, **options)
        try:
            mockup.upsert(range(len(vectors)), vectors)
        except BaseException:
            mockup.close()
            raise
        return mockup
