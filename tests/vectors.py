"""Vectors and measures that the tests of codecs, kernels and indexes share."""

from functools import cache
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import vecpress

METRICS = ["cosine", "dot", "l2"]
INTEGER_SPECS = ["binary", "ternary", "int4", "int8", "clark", "trellis"]
SPECS = [*INTEGER_SPECS, "float16", "float32"]


@cache
def wordnet():
    column = pq.read_table(Path(__file__).parent.parent / "examples" / "wordnet.parquet")["embedding"]
    return column.combine_chunks().flatten().to_numpy().reshape(-1, 384)


def gaussian(rows, dim, seed=0):
    return np.random.default_rng(seed).standard_normal((rows, dim), np.float32)


def clustered(rows, dim, seed=0, topics=60, world=0):
    """Rows around topics, with a falling spectrum and a common mean. Another `world` has other topics and axes."""
    fixed, random = np.random.default_rng(1000 + world), np.random.default_rng(seed)
    mixing = np.linalg.qr(fixed.standard_normal((dim, dim)))[0] * np.arange(4, dim + 4)[:, None] ** -0.5
    centres, mean = fixed.standard_normal((topics, dim)), fixed.standard_normal(dim)
    latent = centres[random.integers(topics, size=rows)] + random.standard_normal((rows, dim)) + mean / 2
    return (latent @ mixing).astype(np.float32)


def ready(spec, sample, metric="cosine"):
    return vecpress.codec(spec, sample.shape[1], metric).fit(sample)


def true_scores(queries, vectors, metric):
    queries, vectors = np.asarray(queries, np.float64), np.asarray(vectors, np.float64)
    if metric == "cosine":
        queries, vectors = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (queries, vectors))
    products = queries @ vectors.T
    return 2 * products - (vectors**2).sum(1) - (queries**2).sum(1)[:, None] if metric == "l2" else products


def top(scores, k=10):
    return np.argsort(-scores, axis=1, kind="stable")[:, :k]


def overlap(found, truth):
    return np.mean([len(set(a) & set(b)) / len(b) for a, b in zip(found.tolist(), truth.tolist(), strict=True)])


def codec_recall(codec, queries, vectors):
    return overlap(top(codec.score(queries, codec.encode(vectors))), top(true_scores(queries, vectors, codec.metric)))
