"""Rescoring: the exact score, with the float query, of the candidates that the scan holds."""

import numpy as np
from numpy.typing import NDArray

from vecpress.arrays import Floats, Ints
from vecpress.kernels.blocks import BLOCK, Rows, prefetch_row, read_row
from vecpress.kernels.decode import product
from vecpress.kernels.jit import inlined, step
from vecpress.kernels.plan import (
    BAR,
    CONSTANT,
    FLOOR,
    HELD,
    LENGTH,
    MEAN,
    PENDING,
    PULL,
    RESCORED,
    SLACK,
    Plan,
    Scratch,
)
from vecpress.kernels.simd import keep_loops_rolled, load, lowest_bit, mask_bits, prefetch, splat, store, total
from vecpress.kernels.top import LANES, NOTHING, best_index, offer

CLOSE_CALL = 0.4  # of the margin
AHEAD = 2  # rows that are fetched while one is rescored


@inlined
def _rescore(rows: Rows, plan: Plan, scratch: Scratch, query: int, place: int, scores: Floats, ids: Ints) -> None:
    """Offer a held row to the heap with its exact score, and move the query's floor."""
    slot, numbers = np.int64(scratch.slots[query, place]), scratch.numbers[query]
    scale = rows.terms[slot >> 4, 0, slot & 15]
    read_row(rows.data, len(rows.alive), plan.columns, slot, scratch.planes)
    score = total(product(scratch.planes, scratch.weights[query], plan.decoder)) * scale
    score += numbers[PULL] * rows.terms[slot >> 4, 1, slot & 15]
    scratch.counts[query, RESCORED] += 1
    if score + numbers[CONSTANT] >= scores[0]:
        if len(rows.id_words) == len(rows.alive) * BLOCK:
            id_ = np.int64(rows.id_words[slot])
        else:
            id_ = np.int64(rows.id_words[2 * slot]) | np.int64(rows.id_words[2 * slot + 1]) << 32
        offer(scores, ids, len(ids), score + numbers[CONSTANT], id_)
    # A score that comes near its bound shows that the head errs more on this query than on most.
    margin, excess = scratch.scales[query, -1] * scale, score - scratch.bounds[query, place]
    numbers[SLACK] = max(numbers[SLACK], min(excess + margin * CLOSE_CALL, 2 * margin))
    numbers[FLOOR] = scores[0] - numbers[CONSTANT] - numbers[SLACK]


@inlined
def _sift(bounds: Floats, slots: NDArray[np.uint32], start: int, stop: int, floor: float) -> int:
    """Move the candidates from `start` to `stop` that reach `floor` to the front, and count them."""
    kept = np.uint64(0)
    for first in range(start, stop, LANES):
        mask = mask_bits(load(bounds, first, LANES) >= floor) & (1 << min(stop - first, LANES)) - 1
        while mask:
            place = np.uint64(first + lowest_bit(mask))
            bounds[kept], slots[kept] = bounds[place], slots[place]
            kept, mask = kept + np.uint64(1), mask & (mask - 1)
    return np.int64(kept)  # type: ignore[return-value]


@step
def settle(rows: Rows, plan: Plan, scratch: Scratch, query: int, scores: Floats, ids: Ints, finish: bool) -> None:
    """Rescore the held candidates that are likely to win, best first. To `finish`, also those that need a margin."""
    keep_loops_rolled()
    bounds, slots, numbers = scratch.bounds[query], scratch.slots[query], scratch.numbers[query]
    held = _sift(bounds, slots, 0, scratch.counts[query, HELD], numbers[FLOOR])
    store(bounds, held, splat(NOTHING, LANES))
    done = fetched = 0
    likely = True
    while done < held:
        for place in range(fetched, min(done + AHEAD + 1, held)):
            best = place + best_index(bounds[place:], held - place) if likely else place
            bounds[place], bounds[best] = bounds[best], bounds[place]
            slots[place], slots[best] = slots[best], slots[place]
            if bounds[place] >= numbers[FLOOR]:
                prefetch_row(rows.data, len(rows.alive), plan.columns, np.int64(slots[place]))
                prefetch(rows.id_words, slots[place])
            fetched = place + 1
        margin = scratch.scales[query, -1] * rows.terms[slots[done] >> 4, 0, slots[done] & 15]
        if likely and bounds[done] - margin < scores[0] - numbers[CONSTANT]:
            held, done, fetched, likely = _sift(bounds, slots, done, held, numbers[FLOOR]), 0, 0, False
            if not finish and held <= PENDING // 2:
                break
        else:
            if bounds[done] >= numbers[FLOOR]:
                _rescore(rows, plan, scratch, query, done, scores, ids)
            done += 1
    scratch.counts[query, HELD] = held - done
    kth = (scores[0] - numbers[CONSTANT] - numbers[MEAN]) / numbers[LENGTH]
    numbers[BAR] = plan.ratio * kth if kth > 0 else -3e38
