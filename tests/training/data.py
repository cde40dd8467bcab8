"""Small seeded problems on which training has something to learn."""

from functools import cache

import numpy as np

import vecpress
from vecpress.evaluation import GroundTruth, ndcg, top_k
from vecpress.testing.model import embeddings

DIM = 30
QUICK = {"steps": 60, "checkpoints": 2}


def labelled(n_queries=400, seed=0):
    """Documents, queries and labels. A query is its document with the last ten components, the widest, replaced."""
    random = np.random.default_rng(seed)
    widths = np.where(np.arange(DIM) < 20, 1, 2.5)
    documents = (random.standard_normal((600, DIM)) * widths).astype(np.float32)
    rows = random.choice(len(documents), n_queries, replace=False)
    queries = documents[rows]
    queries[:, 20:] = 2.5 * random.standard_normal((n_queries, 10))
    return documents, queries, {query: {int(row): 1} for query, row in enumerate(rows)}


@cache
def trained_with_labels(spec, metric="cosine"):
    return vecpress.train(spec, *labelled(), metric=metric, **QUICK)


@cache
def trained_without_labels(spec, metric="cosine"):
    return vecpress.train(spec, embeddings(3000, DIM), metric=metric, **QUICK)


def best_rows(codec, documents, queries):
    return top_k(codec.score(queries, codec.encode(documents)), 10)[1]


def fresh_ndcg(codec):
    documents, queries, qrels = labelled(seed=1)
    return ndcg(best_rows(codec, documents, queries), qrels)


def fresh_recall(codec):
    documents, queries = embeddings(1000, DIM, seed=1), embeddings(300, DIM, seed=2)
    return GroundTruth(documents, queries, metric=codec.metric).recall(best_rows(codec, documents, queries))
