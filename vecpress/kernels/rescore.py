"""Rescoring: the exact score, with the float query, of the candidates that the scan holds."""

import numpy as np

from vecpress.arrays import Floats, Ints
from vecpress.kernels.blocks import BLOCK, Rows, prefetch_row, read_row
from vecpress.kernels.decode import product
from vecpress.kernels.jit import inlined, step
from vecpress.kernels.plan import (
    BAR,
    CONSTANT,
    FLOOR,
    HELD,
    HITS,
    LENGTH,
    MEAN,
    PENDING,
    PULL,
    QUEUE,
    RATIO,
    RESCORED,
    SLACK,
    VOTERS,
    Plan,
    Scratch,
)
from vecpress.kernels.simd import Lanes, keep_loops_rolled, largest, load, prefetch, store, where
from vecpress.kernels.top import LANES, NOTHING, best_index, offer, take_best

CLOSE_CALL = 0.4  # of the margin


@inlined
def _rescore(rows: Rows, plan: Plan, scratch: Scratch, query: int, place: int, scores: Floats, ids: Ints) -> None:
    """Offer a row in the queue to the heap with its exact score, and move the query's floor."""
    slot, numbers = scratch.queue[place], scratch.numbers[query]
    scale = rows.terms[slot >> 4, 0, slot & 15]
    read_row(rows, plan.columns, slot, scratch.planes)
    score = product(scratch.planes, scratch.weights[query], plan.decoder) * scale
    score += numbers[PULL] * rows.terms[slot >> 4, 1, slot & 15]
    scratch.counts[query, RESCORED] += 1
    if score + numbers[CONSTANT] >= scores[0]:
        if len(rows.id_words) == len(rows.alive) * BLOCK:
            id_ = np.int64(rows.id_words[slot])
        else:
            id_ = np.int64(rows.id_words[2 * slot]) | np.int64(rows.id_words[2 * slot + 1]) << 32
        offer(scores, ids, len(ids), score + numbers[CONSTANT], id_)
        scratch.queue[QUEUE + scratch.counts[query, HITS] % VOTERS] = slot
        scratch.counts[query, HITS] += 1
        prefetch(plan.links.lists, slot * plan.links.lists.shape[1])
    # A score that comes near its bound shows that the head errs more on this query than on most.
    margin, excess = scratch.scales[query, -1] * scale, score - scratch.floats[place]
    numbers[SLACK] = max(numbers[SLACK], min(excess + margin * CLOSE_CALL, 2 * margin))
    numbers[FLOOR] = scores[0] - numbers[CONSTANT] - numbers[SLACK]


@inlined
def hold(scratch: Scratch, query: int, block: int, bounds: Lanes) -> None:
    held = scratch.counts[query, HELD]
    store(scratch.bounds[query], held * BLOCK, bounds)
    scratch.blocks[query, np.uint64(held)], scratch.peaks[query, np.uint64(held)] = block, largest(bounds)
    scratch.counts[query, HELD] = held + 1


@inlined
def _sift(scratch: Scratch, query: int) -> None:
    """Let go of the blocks in which no row reaches the floor."""
    keep_loops_rolled()
    blocks, bounds, peaks, kept = scratch.blocks[query], scratch.bounds[query], scratch.peaks[query], np.uint64(0)
    for place in range(scratch.counts[query, HELD]):
        store(bounds, kept * np.uint64(BLOCK), load(bounds, place * BLOCK, BLOCK))
        blocks[kept], peaks[kept] = blocks[place], peaks[place]
        kept += np.uint64((peaks[place] >= scratch.numbers[query, FLOOR]) & (peaks[place] > NOTHING))
    scratch.counts[query, HELD] = kept


@step
def _rescore_held(
    rows: Rows, plan: Plan, scratch: Scratch, query: int, scores: Floats, ids: Ints, share: float
) -> None:
    """Rescore, best first, the held rows that reach the floor without a `share` of their margin."""
    keep_loops_rolled()
    peaks, numbers, held = scratch.peaks[query], scratch.numbers[query], scratch.counts[query, HELD]
    last = held - 1 & -LANES
    store(peaks, last, where((1 << held - last) - 1, load(peaks, last, LANES), NOTHING))
    done = queued = 0
    more = True
    while more or done < queued:
        if more and queued - done < QUEUE - 1:
            best = best_index(peaks, held)
            bound, block = peaks[np.uint64(best)], np.int64(scratch.blocks[query, np.uint64(best)])
            margin = scratch.scales[query, -1] * rows.terms[block, 0, 0]
            more = bound - share * (margin + numbers[SLACK]) >= numbers[FLOOR] and bound > NOTHING
            if more:
                slot = block * BLOCK + take_best(scratch.bounds[query], peaks, best) % BLOCK
                scratch.queue[queued % QUEUE], scratch.floats[queued % QUEUE] = slot, bound
                prefetch_row(rows, plan.columns, slot)
                prefetch(rows.id_words, slot)
                queued += 1
        else:
            if scratch.floats[done % QUEUE] >= numbers[FLOOR]:
                _rescore(rows, plan, scratch, query, done % QUEUE, scores, ids)
            done += 1


@step
def settle(rows: Rows, plan: Plan, scratch: Scratch, query: int, scores: Floats, ids: Ints, finish: bool) -> None:
    """Rescore the held rows that are likely to win. To `finish`, or to make room, also those that need a margin."""
    numbers, counts = scratch.numbers[query], scratch.counts[query]
    if counts[HELD] and not finish:
        _rescore_held(rows, plan, scratch, query, scores, ids, np.float32(1))
        _sift(scratch, query)
    if counts[HELD] > (0 if finish else PENDING * 3 // 4):
        _rescore_held(rows, plan, scratch, query, scores, ids, np.float32(0))
        counts[HELD] = 0
    set_bar(numbers, scores)


@inlined
def kth_bound(numbers: Floats, scores: Floats) -> np.float32:
    """A query's kth score so far, as list bounds count it."""
    return np.float32((scores[0] - numbers[CONSTANT] - numbers[MEAN]) / numbers[LENGTH])


@inlined
def set_bar(numbers: Floats, scores: Floats) -> None:
    kth = kth_bound(numbers, scores)
    numbers[BAR] = numbers[RATIO] * kth if kth > 0 else -3e38  # above the padding lists' bound
