"""Rescoring: the exact score, with the float query, of the candidates that the scan holds."""

import numpy as np

from vecpress.arrays import Floats, Ints
from vecpress.kernels.blocks import BLOCK, Rows, prefetch_row, read_row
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
from vecpress.kernels.planes import GROUP, decode_group
from vecpress.kernels.simd import load, multiply_add, splat, store, total
from vecpress.kernels.top import LANES, NOTHING, best_index, offer

CLOSE_CALL = 0.4  # of the margin


@inlined
def _rescore(rows: Rows, plan: Plan, scratch: Scratch, query: int, slot: int, scores: Floats, ids: Ints) -> float:
    """Offer a row to the heap with its exact score, which is returned without the query's constant."""
    grid, stretched = plan.grid, scratch.stretched[query]
    read_row(rows.data, len(rows.alive), plan.order, slot, scratch.planes)
    sums = splat(np.float32(0), GROUP)
    column = state = 0
    for group in range(len(grid.depths)):
        values, state = decode_group(scratch.planes, column, state, group, grid)
        sums = multiply_add(values, load(stretched, group * GROUP, GROUP), sums)
        column += grid.depths[group]
    score = total(sums) * rows.terms[slot >> 4, 0, slot & 15]
    score += scratch.numbers[query, PULL] * rows.terms[slot >> 4, 1, slot & 15]
    scratch.counts[query, RESCORED] += 1
    if score + scratch.numbers[query, CONSTANT] >= scores[0]:
        if len(rows.id_words) == len(rows.alive) * BLOCK:
            id_ = np.int64(rows.id_words[slot])
        else:
            id_ = np.int64(rows.id_words[2 * slot]) | np.int64(rows.id_words[2 * slot + 1]) << 32
        offer(scores, ids, len(ids), score + scratch.numbers[query, CONSTANT], id_)
    return float(score)


@step
def settle(rows: Rows, plan: Plan, scratch: Scratch, query: int, scores: Floats, ids: Ints, finish: bool) -> None:
    """Rescore held candidates, best first. Unless told to `finish`, keep holding those that need their margin."""
    bounds, slots, numbers = scratch.bounds[query], scratch.slots[query], scratch.numbers[query]
    held, margin = scratch.counts[query, HELD], scratch.scales[query, -1]
    store(bounds, held, splat(NOTHING, LANES))
    best = best_index(bounds, held)
    while held:
        slot, bound = np.int64(slots[best]), bounds[best]
        its_margin = margin * rows.terms[slot >> 4, 0, slot & 15]
        if bound < numbers[FLOOR]:
            held = 0
        elif finish or bound - its_margin > scores[0] - numbers[CONSTANT]:
            held -= 1
            bounds[best], slots[best] = bounds[held], slots[held]
            bounds[held] = NOTHING
            best = best_index(bounds, held)
            if bounds[best] >= numbers[FLOOR]:
                prefetch_row(rows.data, len(rows.alive), len(plan.order), np.int64(slots[best]))
            score = _rescore(rows, plan, scratch, query, slot, scores, ids)
            # A score that comes near its bound shows that the head errs more on this query than on most.
            numbers[SLACK] = max(numbers[SLACK], min(score - bound + its_margin * CLOSE_CALL, 2 * its_margin))
            numbers[FLOOR] = scores[0] - numbers[CONSTANT] - numbers[SLACK]
        else:
            kept = 0
            for place in range(held):
                bounds[kept], slots[kept] = bounds[place], slots[place]
                kept += bounds[place] >= numbers[FLOOR]
            held = kept
            if held <= PENDING // 2:
                break
            store(bounds, held, splat(NOTHING, LANES))
            best, finish = best_index(bounds, held), True
    scratch.counts[query, HELD] = held
    kth = (scores[0] - numbers[CONSTANT] - numbers[MEAN]) / numbers[LENGTH]
    numbers[BAR] = plan.ratio * kth if kth > 0 else -3e38
