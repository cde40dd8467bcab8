"""The search of one segment: choose lists, scan their heads, and rescore with the float query what may still win.

A query first scans its most promising lists, which gives it a kth score to beat, and hits that vote for the lists
they link to. The other lists are then visited in order, each by all queries of a batch that still want it, while it
is in the cache.
"""

import numpy as np

from vecpress.arrays import Bytes, Floats, Ints
from vecpress.kernels.blocks import (
    BLOCK,
    SPAN,
    TILE_BYTES,
    Bits,
    Rows,
    as_tile,
    prefetch_tile,
    tile_at,
    transposed_part,
)
from vecpress.kernels.jit import inlined, kernel, step
from vecpress.kernels.lists import centroid_products, to_list_bounds
from vecpress.kernels.matrix import apply_matrix
from vecpress.kernels.plan import (
    BAR,
    BATCH,
    CONSTANT,
    FLOOR,
    HELD,
    HITS,
    LENGTH,
    LIST,
    MEAN,
    PENDING,
    PULL,
    QUERIES,
    QUEUE,
    RATIO,
    RESCORED,
    SCANNED,
    SLACK,
    START,
    STOP,
    VOTERS,
    Plan,
    Scratch,
)
from vecpress.kernels.planes import GROUP
from vecpress.kernels.rescore import hold, kth_bound, set_bar, settle
from vecpress.kernels.rows import L2, split_rows
from vecpress.kernels.scan import make_tables, sum_tile
from vecpress.kernels.simd import (
    Lanes,
    largest,
    load,
    lowest_bit,
    mask_bits,
    multiply_add,
    prefetch,
    splat,
    store,
    where,
)
from vecpress.kernels.top import LANES, NOTHING, best_index, open_heap, sort_heap, take_best

RUN_BYTES = 1 << 14  # without lists, a batch takes turns on this much of the head, in the first-level cache
FIRST_BLOCKS = 24  # a query rescores after so many, to get a floor
TILES_AHEAD = 24  # are fetched during the scan
VOTE = 0.15  # what a link adds to a list's bound, in kth scores
QUORUM = 10  # fewer hits are trusted less


@inlined
def _bounds(rows: Rows, columns: int, tables: Bytes, scales: Floats, pull: float, block: int, upcoming: int) -> Lanes:
    """The bounds [BLOCK] on a block's scores. Meanwhile the `upcoming` block is fetched, unless it is the same."""
    blocks, spans = len(rows.alive), len(tables)
    sums = splat(scales[spans], BLOCK)
    plain = min(spans, rows.first_transposed, columns >> 4)  # the hot loop has only whole tiles that are not transposed
    for span in range(plain):
        if upcoming != block:
            prefetch_tile(rows.data, (span * blocks + upcoming) * TILE_BYTES)
        tile = load(rows.data, (span * blocks + block) * TILE_BYTES, TILE_BYTES)
        sums = multiply_add(sum_tile(tile, tables, span), scales[np.uint64(span)], sums)
    for span in range(plain, spans):
        at, size = transposed_part(rows, columns, block * BLOCK)
        if span < columns >> 4:
            prefetch_tile(rows.data, at + (upcoming - block) * BLOCK * size + (span - plain) * TILE_BYTES)
            tile = as_tile(rows.data, at + (span - plain) * SPAN, size)
        else:
            prefetch_tile(rows.data, tile_at(span, upcoming, blocks, columns))
            tile = load(rows.data, tile_at(span, block, blocks, columns), TILE_BYTES)
        sums = multiply_add(sum_tile(tile, tables, span), scales[np.uint64(span)], sums)
    prefetch(rows.terms, upcoming * 2 * BLOCK)
    prefetch(rows.terms, upcoming * 2 * BLOCK + BLOCK)
    offsets = load(rows.terms, block * 2 * BLOCK + BLOCK, BLOCK) * pull
    return multiply_add(sums, load(rows.terms, block * 2 * BLOCK, BLOCK), offsets)


@step
def _visit(rows: Rows, chosen: Bits, plan: Plan, scratch: Scratch, visits: Ints, scores: Floats, ids: Ints) -> None:
    """Scan each run of slots for the queries that still want it. They hold the rows that reach their floor."""
    distance = TILES_AHEAD // scratch.tables.shape[1] + 1
    for place in range(len(visits)):
        start, stop, queries = visits[place, START], visits[place, STOP], visits[place, QUERIES]
        first, last = start >> 4, (stop - 1) >> 4
        ahead, gap = distance, (visits[min(place + 1, len(visits) - 1), START] >> 4) - last - 1
        prefetch(rows.alive, last + 1 + gap)
        prefetch(chosen, last + 1 + gap)
        while queries and stop > start:
            query = np.uint64(lowest_bit(queries))
            queries &= queries - 1
            numbers, counts = scratch.numbers[query], scratch.counts[query]
            if visits[place, LIST] >= 0 and scratch.list_bounds[query, visits[place, LIST]] < numbers[BAR]:
                continue
            tables, scales, inside = scratch.tables[query], scratch.scales[query], 0xFFFF << (start & 15)
            counts[SCANNED] += last + 1 - first
            for block in range(first, last + 1):
                mask = inside & rows.alive[np.uint64(block)] & chosen[np.uint64(block)]
                mask &= 0xFFFF >> (-stop & 15 if block == last else 0)
                inside = 0xFFFF
                if not mask:
                    continue
                upcoming = block + ahead + gap * (block + ahead > last)
                found = _bounds(rows, plan.columns, tables, scales, numbers[PULL], block, upcoming)
                mask &= mask_bits(found >= numbers[FLOOR])
                if mask:
                    hold(scratch, query, block, where(mask, found, NOTHING))
                    if counts[HELD] >= (PENDING if counts[RESCORED] else FIRST_BLOCKS):
                        settle(rows, plan, scratch, np.int64(query), scores[query], ids[query], np.bool_(False))
            ahead = 0


@inlined
def _plan_visit(visit: Ints, start: int, stop: int, queries: int, index: int) -> None:
    visit[START], visit[STOP], visit[QUERIES], visit[LIST] = start, stop, queries, index


@inlined
def _plan_seeds(plan: Plan, scratch: Scratch, query: int) -> None:
    """Make a query's most promising lists the first visits, best first."""
    list_bounds, peaks, starts = scratch.list_bounds[query], scratch.list_peaks, plan.lists.starts
    for run in range(len(list_bounds) // LANES):
        peaks[run] = largest(load(list_bounds, run * LANES, LANES))
    for seed in range(plan.seeds):
        run = best_index(peaks, len(list_bounds) // LANES)
        scratch.floats[seed] = peaks[run]
        index = min(take_best(list_bounds, peaks, run), len(starts) - 2)
        _plan_visit(scratch.visits[seed], starts[index], starts[index + 1], 1 << query, index)
    for seed in range(plan.seeds):
        list_bounds[scratch.visits[seed, LIST]] = scratch.floats[seed]


@inlined
def _within_one(share: np.float32) -> np.float32:
    return np.float32(0) if share < 0 else share if share < 1 else np.float32(1)


@inlined
def _count_votes(plan: Plan, scratch: Scratch, query: int, scores: Floats) -> None:
    """Raise the bounds of the lists that a query's hits link to, and with them its bar."""
    numbers, hits, links = scratch.numbers[query], scratch.counts[query, HITS], plan.links
    kth = kth_bound(numbers, scores)
    if len(links.lists) and kth > 0:
        quorum = len(scores) if len(scores) > QUORUM else QUORUM
        trust = _within_one(np.float32(hits / quorum)) * _within_one(np.float32(2 * kth / links.near - 1))
        numbers[RATIO] += trust * (links.ratio - plan.ratio)
        set_bar(numbers, scores)
        vote = np.float32(VOTE * trust * kth)
        for voter in range(min(hits, VOTERS)):
            for link in range(links.lists.shape[1]):
                scratch.list_bounds[query, links.lists[scratch.queue[QUEUE + voter], link]] += vote


@inlined
def _want_the_rest(plan: Plan, scratch: Scratch, query: int) -> None:
    """Mark for a visit each list that the query has not scanned yet, and whose score bound is high enough."""
    list_bounds = scratch.list_bounds[query]
    for seed in range(plan.seeds):
        list_bounds[scratch.visits[seed, LIST]] = NOTHING
    for start in range(0, len(list_bounds), LANES):
        mask = mask_bits(load(list_bounds, start, LANES) >= scratch.numbers[query, BAR])
        while mask:
            scratch.wanted[np.uint64(start + lowest_bit(mask))] |= 1 << query
            mask &= mask - 1


@kernel
def search(
    raw: Floats,
    weights: Floats,
    pulls: Floats,
    constants: Floats,
    rows: Rows,
    chosen: Bits,
    plan: Plan,
    scratch: Scratch,
    resume: bool,
    part: int,
    parts: int,
    scores: Floats,
    ids: Ints,
) -> bool:
    """The best `scores` and `ids` [n_queries, k] among the rows that are alive and `chosen`, for up to BATCH queries.

    With `resume`, they hold the results from other segments. Threads share a search by each taking one `part` of the
    rows. All scan the seeds alike, but only part 0 reports them: in the others their ids are -1.

    `raw` is empty, or one query whose terms are first made by the scratch's projection. If that query is unusable, the
    result is False.
    """
    if len(raw):
        metric, anchor, tiles, scales, rest, words, sums = scratch.projection
        if not split_rows(raw, metric, anchor, rest, pulls, constants):
            return False
        apply_matrix(rest, tiles, scales, words, sums, weights)
        constants[0] = -constants[0] if metric == L2 else np.float32(0)
    count, width, starts, visits = len(weights), len(plan.head.stretch), plan.lists.starts, scratch.visits
    if plan.seeds:
        centroid_products(weights, plan.lists.leading, plan.lists, scratch.words, scratch.sums, scratch.list_bounds)
    for query in range(count):
        numbers, counts, list_bounds = scratch.numbers[query], scratch.counts[query], scratch.list_bounds[query]
        for start in range(0, width, GROUP):
            store(scratch.weights[query], start, load(weights[query], start, GROUP))
        own = scratch.weights[query][:width]
        open_heap(scores[query], ids[query], resume)
        counts[HELD] = counts[SCANNED] = counts[RESCORED] = counts[HITS] = 0
        numbers[PULL], numbers[CONSTANT], numbers[SLACK] = pulls[query], constants[query], 0
        numbers[FLOOR], numbers[RATIO] = scores[query, 0] - constants[query], plan.ratio
        make_tables(own, plan.head, plan.margin, scratch.floats, scratch.tables[query], scratch.scales[query])
        if plan.seeds:
            numbers[MEAN], numbers[LENGTH] = to_list_bounds(own, pulls[query], plan.lists, list_bounds)
            set_bar(numbers, scores[query])
            _plan_seeds(plan, scratch, query)
            _visit(rows, chosen, plan, scratch, visits[: plan.seeds], scores, ids)
            settle(rows, plan, scratch, query, scores[query], ids[query], parts > 1)
            _count_votes(plan, scratch, query, scores[query])
            _want_the_rest(plan, scratch, query)
        for place in range(ids.shape[1] if part else 0):
            ids[query, place] = -1

    if plan.seeds:
        planned = 0
        for first in range(0, len(starts) - 1, GROUP):
            mask = mask_bits(load(scratch.wanted, first, GROUP) == 0) ^ 0xFF
            while mask:
                index, mask = first + lowest_bit(mask), mask & mask - 1
                _plan_visit(visits[planned], starts[index], starts[index + 1], scratch.wanted[index], index)
                planned, scratch.wanted[index] = planned + 1, 0
        _visit(
            rows, chosen, plan, scratch, visits[planned * part // parts : planned * (part + 1) // parts], scores, ids
        )
    else:
        run, end = max(RUN_BYTES // len(plan.head.groups) // BLOCK, 4) * BLOCK, len(rows.alive) * BLOCK
        runs, everyone, planned = -(-end // run), -1 if count == BATCH else (1 << count) - 1, 0
        for index in range(runs * part // parts, runs * (part + 1) // parts):
            _plan_visit(visits[planned], index * run, min((index + 1) * run, end), everyone, np.int64(-1))
            planned += 1
            if planned == len(visits) or index + 1 == runs * (part + 1) // parts:
                _visit(rows, chosen, plan, scratch, visits[:planned], scores, ids)
                planned = 0

    for query in range(count):
        settle(rows, plan, scratch, query, scores[query], ids[query], np.bool_(True))
        sort_heap(scores[query], ids[query])
    return True
