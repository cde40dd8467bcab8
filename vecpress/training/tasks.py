"""What an adapter learns from vectors: the labels' ranking, or else the float ranking."""

from typing import NamedTuple

import numpy as np

from vecpress.arrays import Floats, Ints, Metric, sample_rows
from vecpress.codecs import Codec
from vecpress.errors import InputError
from vecpress.evaluation import exact_scores, exact_top_k, recall_with_ties, top_k
from vecpress.training.labels import K, Labels, Qrels, split_queries

MIN_DOCUMENTS = 100  # without labels
MAX_DOCUMENTS = 32_768  # neighbours are looked for among this many
MAX_HELD_OUT = 8192
MAX_TRIAL_QUERIES = 8192  # documents that stand in for queries
NEIGHBOURS = 48
BATCH_QUERIES, BATCH_NEIGHBOURS, BATCH_RANDOM = 128, 4, 256


class Batch(NamedTuple):
    queries: Floats  # [q, dim]
    documents: Floats  # [n, dim]
    targets: Floats | None  # [q, n], each query's shares of relevance; None to follow the float scores


class _Neighbours:
    """Finds documents that a query is likely to be confused about, and keeps them for the query's next batch."""

    def __init__(self, documents: Floats, queries: Floats, metric: Metric, seed: int) -> None:
        self._rows = sample_rows(np.arange(len(documents)), MAX_DOCUMENTS, seed)
        self._count, self._searched, self._queries, self._metric = (
            len(documents),
            documents[self._rows],
            queries,
            metric,
        )
        self._nearest = np.full((len(queries), min(NEIGHBOURS, len(self._rows))), -1)

    def draw(self, queries: Ints, random: np.random.Generator) -> Ints:
        """Rows of documents near `queries`, and rows at random."""
        if len(new := queries[self._nearest[queries, 0] < 0]):
            self._nearest[new] = exact_top_k(self._searched, self._queries[new], NEIGHBOURS, self._metric)[1]
        near = self._nearest[
            queries[:, None], random.integers(0, self._nearest.shape[1], (len(queries), BATCH_NEIGHBOURS))
        ]
        return np.union1d(self._rows[near], random.integers(0, self._count, BATCH_RANDOM))


def draw_queries(rows: Ints, count: int, random: np.random.Generator) -> Ints:
    return random.choice(rows, min(count, len(rows)), replace=False)


class LabelledTask:
    measure = "nDCG@10"

    def __init__(self, documents: Floats, queries: Floats, qrels: Qrels, metric: Metric, seed: int) -> None:
        self.documents, self.queries = documents, queries
        self.labels = Labels(qrels, len(queries), len(documents), MAX_DOCUMENTS, seed)
        self._neighbours = _Neighbours(documents, queries, metric, seed)

    def batch(self, random: np.random.Generator) -> Batch:
        queries = draw_queries(self.labels.training_queries, BATCH_QUERIES, random)
        rows = np.union1d(self.labels.draw_relevant(queries, random), self._neighbours.draw(queries, random))
        return Batch(self.queries[queries], self.documents[rows], self.labels.targets(queries, rows))

    def validate(self, codec: Codec) -> Floats:
        codes = codec.encode(self.documents[self.labels.validation_documents])
        return self.labels.ndcg(codec.score(self.queries[self.labels.validation_queries], codes))


class UnlabelledTask:
    """Validation searches documents that were not trained on, with queries that were not either."""

    measure = "recall@10"

    def __init__(self, documents: Floats, queries: Floats | None, metric: Metric, seed: int) -> None:
        if len(documents) < MIN_DOCUMENTS:
            raise InputError(
                f"too few documents to validate on: training needs at least {MIN_DOCUMENTS}, "
                f"and there are {len(documents)}"
            )
        rows = np.random.default_rng(seed).permutation(len(documents))
        if queries is None:
            asked, rows = np.split(rows, [min(len(rows) // 4, MAX_TRIAL_QUERIES)])
            queries = documents[asked]
        held_out, rows = np.split(rows, [min(len(rows) // 4, MAX_HELD_OUT)])
        self._training, validation = split_queries(len(queries), seed, "queries")
        self.documents, self.queries = documents[rows[:MAX_DOCUMENTS]], queries
        self._neighbours = _Neighbours(self.documents, queries, metric, seed)
        self._held_out, self._asked = documents[held_out], queries[validation]
        self._exact = exact_scores(self._asked, self._held_out, metric)
        self._best = top_k(self._exact, K)[0]

    def batch(self, random: np.random.Generator) -> Batch:
        queries = draw_queries(self._training, BATCH_QUERIES, random)
        return Batch(self.queries[queries], self.documents[self._neighbours.draw(queries, random)], None)

    def validate(self, codec: Codec) -> Floats:
        rows = top_k(codec.score(self._asked, codec.encode(self._held_out)), K)[1]
        found = np.take_along_axis(self._exact, rows, axis=1)
        return np.array(list(map(recall_with_ties, found[:, None], self._best[:, None])), np.float32)
