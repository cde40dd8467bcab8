"""Estimating a store's recall, although its original vectors are gone.

Decoded rows serve as queries, and their neighbours' scores as the truth. Noise of the size that the codecs add to a
score then shows how many of the top ten would change places.
"""

from typing import Any

import numpy as np

from vecpress.adapters.rows import FLOAT_TAG
from vecpress.arrays import Floats
from vecpress.codecs.base import compare
from vecpress.store.codebook import Codebook
from vecpress.store.coder import Coder
from vecpress.store.finder import Finder, Match, Request

QUERIES, TOP, NEIGHBOURS, DRAWS = 100, 10, 40, 8
WIDER = 4  # times the usual candidates stand for a full scan of a database


def estimate_recall(finder: Finder, can_scan: bool) -> float | None:
    """Recall@10 for queries that are like the stored rows; None if there is no vector."""
    codebook = finder.codebook
    queries = codebook.decode(finder.sample(QUERIES))
    queries = queries[np.vecdot(queries, queries) > 1e-20]
    if not len(queries):
        return None
    wide = Request(NEIGHBOURS + 1, exact=can_scan, candidates=WIDER * max(finder.candidates(TOP), NEIGHBOURS))
    near = [found[1:] for found in finder.matches(queries, wide)]  # the first is the query's own row
    if min(map(len, near)) <= TOP:
        return 1.0
    count = min(map(len, near))
    scores = np.array([[match.score for match in found[:count]] for found in near])
    usual = finder.hits(queries, Request(TOP + 1))
    bars = scores[:, TOP - 1] - 1e-5 * np.abs(scores[:, TOP - 1])
    reached = np.mean([sum(hit.score >= bar for hit in hits[1:]) / TOP for hits, bar in zip(usual, bars, strict=True)])
    noise = _noise(codebook, queries, [found[:count] for found in near])
    random = np.random.default_rng(0)
    noisy = scores + noise * random.standard_normal((DRAWS, *scores.shape))
    kept = np.take_along_axis(scores[None], np.argsort(-noisy, axis=2, kind="stable")[:, :, :TOP], axis=2)
    is_tied = noise.max(axis=1, keepdims=True) == 0  # only then are equal scores equally right
    share = np.mean(np.where(is_tied, True, kept >= scores[:, [TOP - 1]]))
    return round(float(1 - np.hypot(1 - share, 1 - reached) * 0.5 - (2 - share - reached) * 0.5), 3)


def _noise(codebook: Codebook, queries: Floats, near: list[list[Match]]) -> Floats:
    """The standard deviation [n_queries, count] of each neighbour's score."""
    codes = [match.code for found in near for match in found]
    vectors, count = codebook.decode(codes), len(near[0])
    noise = np.zeros(len(codes), np.float32)
    for coder, positions, _ in codebook.by_coder(codes):
        if coder.tag != FLOAT_TAG:
            noise[positions] = _deviation(codebook, coder, queries, vectors, positions, count)
    return noise.reshape(len(near), count)


def _deviation(codebook: Codebook, coder: Coder, queries: Floats, vectors: Floats, positions: Any, count: int) -> float:
    """A decoded row would be coded again without error, so each is first blended with the next neighbour."""
    manifest, owners = codebook.manifest, positions // count
    blends = np.float32(0.7) * vectors[positions] + np.float32(0.3) * vectors[owners * count + (positions + 1) % count]
    blends[np.vecdot(blends, blends) < 1e-20, 0] = 1
    codes = coder.encode(blends)
    gaps = []
    for owner in np.unique(owners).tolist():
        query, own = queries[[owner]], owners == owner
        exact = compare(query, blends[own], manifest.metric)
        gap = (coder.finest.score(query, coder.finest_part(codes[own])) - exact)[0]
        gaps += (gap - gap.mean()).tolist()  # a shift of all scores moves nothing
    spec = manifest.codecs.get(coder.tag.hex())
    known = manifest.measures.get("recent_error") or (spec and spec.usual_error)
    seen = float(np.median(coder.errors(blends, codes)))
    scale = known / seen if known and seen and not coder.refine else 1
    return float(np.sqrt(np.mean(np.square(gaps)) * scale))
