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
CLOSE_CALL = 0.4  # of the margin
PENDING = 512  # candidates that a query holds before it rescores some
# The columns of `Scratch.counts`.
HELD, SCANNED, RESCORED = range(3)
# The columns of `Scratch.numbers`. FLOOR is the bound that a row needs, and BAR the promise that a list needs.
PULL, CONSTANT, MEAN, LENGTH, SLACK, FLOOR, BAR = range(7)
RUN_BYTES = 1 << 14  # without lists, a batch takes turns on this much of the head, in the first-level cache


class Plan(NamedTuple):
    """All that a search reads but the rows."""

    grid: Grid
    order: Order
    head: Head
    margin: float  # in standard deviations of the head's error
    lists: Lists
    seeds: int  # the number of lists that every query scans. With none, there are no lists and all rows are scanned
    ratio: float  # a list is scanned if its promise reaches this share of the query's kth score


class Scratch(NamedTuple):
    """One thread's working memory. The first axis is the query, up to BATCH, except in the last four."""

    tables: Bytes  # [queries, spans, tables * TILE_BYTES]
    scales: Floats  # [queries, spans + 2]
    stretched: Floats  # [queries, width], the weights times the grid's stretch
    numbers: Floats  # [queries, 7]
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
def _settle(rows: Rows, plan: Plan, scratch: Scratch, query: int, scores: Floats, ids: Ints, finish: bool) -> None:
    """Rescore held candidates, best first. Unless told to `finish`, hold on to those that only their margin keeps in."""
    bounds, slots, numbers = scratch.bounds[query], scratch.slots[query], scratch.numbers[query]
    held, margin = scratch.counts[query, HELD], scratch.scales[query, -1]
    while held:
        store(bounds, held, splat(NOTHING, LANES))
        best = best_index(bounds, held)
        slot, bound = np.int64(slots[best]), bounds[best]
        its_margin = margin * rows.terms[slot >> 4, 0, slot & 15]
        if bound < numbers[FLOOR]:
            held = 0
        elif finish or bound - its_margin > scores[0] - numbers[CONSTANT]:
            held -= 1
            bounds[best], slots[best] = bounds[held], slots[held]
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
            finish = True
    scratch.counts[query, HELD] = held
    kth = (scores[0] - numbers[CONSTANT] - numbers[MEAN]) / numbers[LENGTH]
    numbers[BAR] = plan.ratio * kth if kth > 0 else -3e38


@step
def _scan(
    rows: Rows,
    chosen: NDArray[np.uint16],
    plan: Plan,
    scratch: Scratch,
    query: int,
    start: int,
    stop: int,
    following: int,
    scores: Floats,
    ids: Ints,
) -> None:
    """Hold the slots from `start` to `stop` whose bound reaches the floor. Meanwhile fetch those from `following`."""
    ahead = (following >> 4) - (start >> 4)
    tables, scales = scratch.tables[query], scratch.scales[query]
    bounds, slots, numbers = scratch.bounds[query], scratch.slots[query], scratch.numbers[query]
    blocks, columns, kinds, spans = len(rows.alive), len(plan.order), len(plan.head.patterns), len(tables)
    pull, floor, held = numbers[PULL], numbers[FLOOR], scratch.counts[query, HELD]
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
                floor, held = numbers[FLOOR], scratch.counts[query, HELD]
    scratch.counts[query, HELD] = held
    scratch.counts[query, SCANNED] += scanned


@step
def _scan_seeds(
    rows: Rows, chosen: NDArray[np.uint16], plan: Plan, scratch: Scratch, query: int, scores: Floats, ids: Ints
) -> None:
    """Scan a query's most promising lists, and mark the others that it wants."""
    promises, starts = scratch.promises[query], plan.lists.starts
    following = best_index(promises, len(promises))
    for seed in range(plan.seeds):
        index = following
        promises[index] = NOTHING
        following = best_index(promises, len(promises)) if seed + 1 < plan.seeds else index
        _scan(rows, chosen, plan, scratch, query, starts[index], starts[index + 1], starts[following], scores, ids)
    _settle(rows, plan, scratch, query, scores, ids, False)
    for start in range(0, len(promises), LANES):
        mask = mask_bits(load(promises, start, LANES) >= scratch.numbers[query, BAR])
        while mask:
            scratch.wanted[np.uint64(start + lowest_bit(mask))] |= 1 << query
            mask &= mask - 1


@inlined
def _scan_wanted(
    rows: Rows, chosen: NDArray[np.uint16], plan: Plan, scratch: Scratch, part: int, parts: int, scores: Floats, ids: Ints
) -> None:
    starts, queued = plan.lists.starts, 0
    for index in range(len(starts) - 1):
        scratch.queue[np.uint64(queued)] = index
        queued += scratch.wanted[index] != 0
    end = queued * (part + 1) // parts
    for place in range(queued * part // parts, end):
        index, following = scratch.queue[place], starts[scratch.queue[min(place + 1, end - 1)]]
        start, stop, mask = starts[index], starts[index + 1], scratch.wanted[index]
        while mask:
            query = lowest_bit(mask)
            mask &= mask - 1
            if scratch.promises[query, index] >= scratch.numbers[query, BAR]:
                _scan(rows, chosen, plan, scratch, query, start, stop, following, scores[query], ids[query])
                following = start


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
    rows. All scan the seeds alike, but only part 0 reports them: in the others their ids are -1.
    """
    count, starts = len(weights), plan.lists.starts
    if plan.seeds:
        for index in range(len(starts)):
            scratch.wanted[index] = 0
        centroid_products(weights, plan.lists, scratch.words, scratch.sums, scratch.promises)
    for query in range(count):
        numbers, stretch = scratch.numbers[query], plan.grid.stretch
        numbers[PULL], numbers[CONSTANT] = pulls[query], constants[query]
        scratch.counts[query, HELD] = scratch.counts[query, SCANNED] = scratch.counts[query, RESCORED] = 0
        for position in range(len(stretch)):
            scratch.stretched[query, position] = weights[query, position] * stretch[position]
        make_tables(weights[query], stretch, plan.head, plan.margin, scratch.floats, scratch.tables[query], scratch.scales[query])
        open_heap(scores[query], ids[query], resume)
        numbers[SLACK], numbers[FLOOR] = 0, scores[query, 0] - constants[query]
        if plan.seeds:
            numbers[MEAN], numbers[LENGTH] = to_promise(weights[query], pulls[query], plan.lists, scratch.promises[query])
            _scan_seeds(rows, chosen, plan, scratch, query, scores[query], ids[query])
        if part:
            _settle(rows, plan, scratch, query, scores[query], ids[query], True)
            for place in range(ids.shape[1]):
                ids[query, place] = -1

    if plan.seeds:
        _scan_wanted(rows, chosen, plan, scratch, part, parts, scores, ids)
    else:
        run, end = max(RUN_BYTES // len(plan.head.groups) // BLOCK, 4) * BLOCK, len(rows.alive) * BLOCK
        share = -(-end // (run * parts)) * run
        for start in range(part * share, min((part + 1) * share, end), run):
            for query in range(count):
                following = start + run if query == count - 1 else start
                _scan(rows, chosen, plan, scratch, query, start, min(start + run, end), following, scores[query], ids[query])

    for query in range(count):
        _settle(rows, plan, scratch, query, scores[query], ids[query], True)
        sort_heap(scores[query], ids[query])
