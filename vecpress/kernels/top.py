"""Keeping the best: a heap of k scores with the worst at its root, and the largest of an array."""

import numpy as np

from vecpress.arrays import Floats, Ints
from vecpress.kernels.jit import inlined, kernel, step
from vecpress.kernels.simd import keep_loops_rolled, largest, load, lowest_bit, mask_bits, maximum, store, where

LANES = 16
NOTHING = np.float32(-np.inf)


@step
def best_index(values: Floats, count: int) -> int:
    """The place of the largest of the first `count` values. The rest of their last 16 must be no larger."""
    keep_loops_rolled()
    best = load(values, 0, LANES)
    for start in range(LANES, count, LANES):
        best = maximum(best, load(values, start, LANES))
    top = largest(best)
    for start in range(0, count, LANES):
        found = mask_bits(load(values, start, LANES) >= top)
        if found:
            return int(start + lowest_bit(found))
    return 0


@inlined
def take_best(values: Floats, peaks: Floats, run: int) -> int:
    """Strike out the largest of a `run` of 16 `values`, and give its place. `peaks` holds the largest of each run."""
    lanes = load(values, run * LANES, LANES)
    lane = lowest_bit(mask_bits(lanes >= peaks[np.uint64(run)]) | 1 << LANES - 1)
    lanes = where(~(1 << lane), lanes, NOTHING)
    store(values, run * LANES, lanes)
    peaks[np.uint64(run)] = largest(lanes)
    return int(run * LANES + lane)


@inlined
def _worse(score: float, id_: int, other_score: float, other_id: int) -> bool:
    return (score < other_score) | ((score == other_score) & (id_ > other_id))


@step
def offer(scores: Floats, ids: Ints, size: int, score: float, id_: int) -> None:
    """Put a row in the place of the worst of the heap's first `size`, if it is better. Of equals, the lower id wins."""
    if _worse(scores[0], ids[0], score, id_):
        _replace_root(scores, ids, size, score, id_)


@inlined
def _replace_root(scores: Floats, ids: Ints, size: int, score: float, id_: int) -> None:
    place, child = 0, 1
    while child < size:
        if child + 1 < size:
            child += _worse(scores[child + 1], ids[child + 1], scores[child], ids[child])
        if not _worse(scores[child], ids[child], score, id_):
            break
        scores[place], ids[place] = scores[child], ids[child]
        place, child = child, 2 * child + 1
    scores[place], ids[place] = score, id_


@step
def open_heap(scores: Floats, ids: Ints, resume: bool) -> None:
    """Start an empty heap, or go on from a sorted result."""
    for place in range((len(ids) + 1) // 2):
        other = len(ids) - 1 - place
        scores[place], scores[other] = (scores[other], scores[place]) if resume else (NOTHING, NOTHING)
        ids[place], ids[other] = (ids[other], ids[place]) if resume else (-1, -1)


@step
def sort_heap(scores: Floats, ids: Ints) -> None:
    """Best first."""
    for size in range(len(ids) - 1, 0, -1):
        score, id_ = scores[size], ids[size]
        scores[size], ids[size] = scores[0], ids[0]
        _replace_root(scores, ids, size, score, id_)


@kernel
def merge_best(new_scores: Floats, new_ids: Ints, scores: Floats, ids: Ints) -> None:
    """Merge rows with `new_scores` [n_queries, n] and `new_ids` [n] into sorted results [n_queries, k]."""
    for query in range(len(scores)):
        open_heap(scores[query], ids[query], True)
        for row in range(len(new_ids)):
            if new_scores[query, row] >= scores[query, 0]:
                offer(scores[query], ids[query], ids.shape[1], new_scores[query, row], new_ids[row])
        sort_heap(scores[query], ids[query])
