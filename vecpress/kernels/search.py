"""The search of one segment: choose lists, scan their heads, and rescore with the float query what may still win.

A query first scans its most promising lists, which gives it a kth score to beat. The other lists are then visited in
order, each by all queries of a batch that still want it, while it is in the cache.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vecpress.arrays import Bytes, Floats, Ints
from vecpress.kernels.blocks import BLOCK, LINE, TILE_BYTES, Order, Rows, read_row, tile_at
from vecpress.kernels.jit import inlined, kernel, step
from vecpress.kernels.lists import Lists, centroid_products, to_promise
from vecpress.kernels.planes import GROUP, Grid, decode_group
from vecpress.kernels.scan import Head, make_tables, sum_tile
from vecpress.kernels.simd import load, lowest_bit, mask_bits, multiply_add, prefetch, splat, store, total
from vecpress.kernels.top import LANES, NOTHING, best_index, offer, open_heap, sort_heap

BATCH = 64  # queries that visit the lists together: one bit each
PENDING = 512  # candidates that a query holds before it rescores some
# The columns of `Scratch.counts`.
HELD, SCANNED, RESCORED = range(3)
# The columns of `Scratch.numbers`.
PULL, CONSTANT, MEAN, LENGTH, BAR = range(5)


class Plan(NamedTuple):
    """All that a search reads but the rows."""

    grid: Grid
    order: Order
    head: Head
    margin: float  # in standard deviations of the head's error
    lists: Lists
    seeds: int  # the lists that every query scans; none if there are no centroids
    bars: Floats  # [2, knots]: from a query's kth score to the least promise of a list that it scans


class Scratch(NamedTuple):
    """One thread's working memory. The first axis is the query, up to BATCH, except in the last four."""

    tables: Bytes  # [queries, spans, tables * TILE_BYTES]
    scales: Floats  # [queries, spans + 2]
    stretched: Floats  # [queries, width], the weights times the grid's stretch
    numbers: Floats  # [queries, 5]
    counts: Ints  # [queries, 3]
    bounds: Floats  # [queries, PENDING + BLOCK]
    slots: NDArray[np.uint32]  # [queries, PENDING + BLOCK]
    words: NDArray[np.int32]  # [queries, width / 4]
    sums: NDArray[np.int32]  # [queries, padded lists]
    promises: Floats  # [queries, padded lists]
    wanted: Ints  # [padded lists], a bit for each query
    queue: Ints  # [lists + 1]
    planes: Bytes  # [columns]
    floats: Floats  # [3 * TILE_BYTES]


@step
def _rescore(rows: Rows, plan: Plan, scratch: Scratch, query: int, slot: int, scores: Floats, ids: Ints) -> None:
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
    score += scratch.numbers[query, CONSTANT]
    scratch.counts[query, RESCORED] += 1
    if score >= scores[0]:
        if len(rows.id_words) == len(rows.alive) * BLOCK:
            id_ = np.int64(rows.id_words[slot])
        else:
            id_ = np.int64(rows.id_words[2 * slot]) | np.int64(rows.id_words[2 * slot + 1]) << 32
        offer(scores, ids, len(ids), score, id_)


@step
def _settle(rows: Rows, plan: Plan, scratch: Scratch, query: int, scores: Floats, ids: Ints, finish: bool) -> None:
    """Rescore held candidates, best first. Unless told to `finish`, hold on to those that only their margin keeps in."""
    bounds, slots, numbers = scratch.bounds[query], scratch.slots[query], scratch.numbers[query]
    held, margin = scratch.counts[query, HELD], scratch.scales[query, -1]
    while held:
        store(bounds, held, splat(NOTHING, LANES))
        best = best_index(bounds, held)
        slot, floor = np.int64(slots[best]), scores[0] - numbers[CONSTANT]
        if bounds[best] < floor:
            held = 0
        elif finish or bounds[best] - margin * rows.terms[slot >> 4, 0, slot & 15] > floor:
            held -= 1
            bounds[best], slots[best] = bounds[held], slots[held]
            _rescore(rows, plan, scratch, query, slot, scores, ids)
        else:
            kept = 0
            for place in range(held):
                bounds[kept], slots[kept] = bounds[place], slots[place]
                kept += bounds[place] >= floor
            held = kept
            if held <= PENDING // 2:
                break
            finish = True
    scratch.counts[query, HELD] = held
    numbers[BAR] = _bar(plan.bars, (scores[0] - numbers[CONSTANT] - numbers[MEAN]) / numbers[LENGTH])


@inlined
def _bar(bars: Floats, kth: float) -> float:
    """The line through the knots, which rise. It is never above `kth`, and below the first knot every list is scanned."""
    if not bars.shape[1] or not kth >= bars[0, 0]:
        return -3e38
    knot = 1
    while knot < bars.shape[1] - 1 and kth > bars[0, knot]:
        knot += 1
    slope = (bars[1, knot] - bars[1, knot - 1]) / (bars[0, knot] - bars[0, knot - 1])
    return float(min(bars[1, knot] + slope * (kth - bars[0, knot]), kth))


@step
def _scan_list(
    rows: Rows, chosen: NDArray[np.uint16], plan: Plan, scratch: Scratch, query: int, index: int, following: int, scores: Floats, ids: Ints
) -> None:
    """Hold the rows of a list whose bound reaches the kth score, and meanwhile fetch the `following` list."""
    start, stop = plan.lists.starts[index], plan.lists.starts[index + 1]
    ahead = (plan.lists.starts[following] >> 4) - (start >> 4)
    tables, scales = scratch.tables[query], scratch.scales[query]
    bounds, slots, numbers = scratch.bounds[query], scratch.slots[query], scratch.numbers[query]
    blocks, columns, kinds, spans = len(rows.alive), len(plan.order), len(plan.head.patterns), len(tables)
    pull, floor, held = numbers[PULL], scores[0] - numbers[CONSTANT], scratch.counts[query, HELD]
    last, inside, scanned = (stop - 1) >> 4, 0xFFFF << (start & 15), 0
    for block in range(start >> 4, last + 1 if stop > start else 0):
        mask = inside & rows.alive[np.uint64(block)] & chosen[np.uint64(block)]
        mask &= 0xFFFF >> (-stop & 15 if block == last else 0)
        inside = 0xFFFF
        if not mask:
            continue
        scanned += 1
        sums = splat(scales[spans], BLOCK)
        for span in range(spans):
            if ahead:
                upcoming = tile_at(span, block + ahead, blocks, columns)
                for line in range(0, TILE_BYTES, LINE):
                    prefetch(rows.data, upcoming + line)
            tile = sum_tile(rows.data, tile_at(span, block, blocks, columns), tables, span * tables.shape[1], kinds)
            sums = multiply_add(tile, scales[np.uint64(span)], sums)
        prefetch(rows.terms, (block + ahead) * 2 * BLOCK)
        prefetch(rows.terms, (block + ahead) * 2 * BLOCK + BLOCK)
        offsets = load(rows.terms, block * 2 * BLOCK + BLOCK, BLOCK) * pull
        found = multiply_add(sums, load(rows.terms, block * 2 * BLOCK, BLOCK), offsets)
        mask &= mask_bits(found >= floor)
        if mask:
            store(scratch.floats, 0, found)
            while mask:
                lane = lowest_bit(mask)
                bounds[np.uint64(held)], slots[np.uint64(held)] = scratch.floats[np.uint64(lane)], block * BLOCK + lane
                held, mask = held + 1, mask & (mask - 1)
            if held > PENDING - BLOCK:
                scratch.counts[query, HELD] = held
                _settle(rows, plan, scratch, query, scores, ids, False)
                floor, held = scores[0] - numbers[CONSTANT], scratch.counts[query, HELD]
    scratch.counts[query, HELD] = held
    scratch.counts[query, SCANNED] += scanned


@step
def _scan_seeds(
    rows: Rows, chosen: NDArray[np.uint16], plan: Plan, scratch: Scratch, query: int, scores: Floats, ids: Ints
) -> None:
    """Scan a query's most promising lists, and mark the others that it wants."""
    promises = scratch.promises[query]
    following = best_index(promises, len(promises))
    for seed in range(plan.seeds):
        index = following
        promises[index] = NOTHING
        following = best_index(promises, len(promises)) if seed + 1 < plan.seeds else index
        _scan_list(rows, chosen, plan, scratch, query, index, following, scores, ids)
    _settle(rows, plan, scratch, query, scores, ids, False)
    for start in range(0, len(promises), LANES):
        mask = mask_bits(load(promises, start, LANES) >= scratch.numbers[query, BAR])
        while mask:
            scratch.wanted[np.uint64(start + lowest_bit(mask))] |= 1 << query
            mask &= mask - 1


@kernel
def search(
    weights: Floats,
    pulls: Floats,
    constants: Floats,
    rows: Rows,
    chosen: NDArray[np.uint16],
    plan: Plan,
    scratch: Scratch,
    resume: bool,
    part: int,
    parts: int,
    scores: Floats,
    ids: Ints,
) -> None:
    """The best `scores` and `ids` [n_queries, k] among the rows that are alive and `chosen`, for at most BATCH queries.

    With `resume`, they hold the results from other segments. Threads share a search by each taking one `part` of the
    lists. All scan the seeds, but only part 0 reports them: in the others their ids are -1.
    """
    count, lists = len(weights), len(plan.lists.starts) - 1
    for index in range(lists):
        scratch.wanted[index] = 0 if plan.seeds else -1 if count == BATCH else (1 << count) - 1
    if plan.seeds:
        centroid_products(weights, plan.lists, scratch.words, scratch.sums, scratch.promises)
    for query in range(count):
        numbers, stretch = scratch.numbers[query], plan.grid.stretch
        numbers[PULL], numbers[CONSTANT] = pulls[query], constants[query]
        scratch.counts[query, HELD] = scratch.counts[query, SCANNED] = scratch.counts[query, RESCORED] = 0
        for position in range(len(stretch)):
            scratch.stretched[query, position] = weights[query, position] * stretch[position]
        make_tables(weights[query], stretch, plan.head, plan.margin, scratch.floats, scratch.tables[query], scratch.scales[query])
        open_heap(scores[query], ids[query], resume)
        if plan.seeds:
            numbers[MEAN], numbers[LENGTH] = to_promise(weights[query], pulls[query], plan.lists, scratch.promises[query])
            _scan_seeds(rows, chosen, plan, scratch, query, scores[query], ids[query])
        if part:
            _settle(rows, plan, scratch, query, scores[query], ids[query], True)
            for place in range(ids.shape[1]):
                ids[query, place] = -1

    queued = 0
    for index in range(lists):
        scratch.queue[queued] = index
        queued += (scratch.wanted[index] != 0) & (parts == 1 or (index >> 2) % parts == part)
    for place in range(queued):
        index, following = scratch.queue[place], scratch.queue[min(place + 1, queued - 1)]
        mask = scratch.wanted[index]
        while mask:
            query = lowest_bit(mask)
            mask &= mask - 1
            if not plan.seeds or scratch.promises[query, index] >= scratch.numbers[query, BAR]:
                _scan_list(rows, chosen, plan, scratch, query, index, following, scores[query], ids[query])
                following = index

    for query in range(count):
        _settle(rows, plan, scratch, query, scores[query], ids[query], True)
        sort_heap(scores[query], ids[query])
