"""Runs the search kernel over a segment, on all threads."""

import threading

import numpy as np

from vecpress.arrays import Floats, Ints
from vecpress.codecs.form import QueryTerms
from vecpress.index.partitions import list_scratch
from vecpress.index.segment import Bits, Segment
from vecpress.kernels.blocks import BLOCK, SPAN, TILE_BYTES
from vecpress.kernels.lists import Lists
from vecpress.kernels.matrix import aligned_zeros
from vecpress.kernels.search import BATCH, PENDING, Plan, Scratch, search
from vecpress.threads import run_split, thread_count

RUN_BYTES = 1 << 15  # without partitions, a batch takes turns on this much of the head, in the first-level cache
SHARED_BYTES = 3 << 20  # a single query's scan is worth waking threads for from this size


def plain_runs(slots: int, head_columns: int) -> Lists:
    """Lists without centroids, which every query scans."""
    size = max(RUN_BYTES // head_columns // BLOCK, 4) * BLOCK
    starts = np.append(np.arange(0, slots, size), slots)
    return Lists(starts, np.empty((0, 0, 0), np.int8), np.empty((5, 0), np.float32), np.empty(0, np.float32))


class Scanner:
    """A plan for a segment. `share` is the part of its rows that a typical query scans."""

    def __init__(self, segment: Segment, plan: Plan, share: float = 1.0) -> None:
        self.segment, self.plan, self.share = segment, plan, share
        self._local = threading.local()

    def search(self, terms: QueryTerms, chosen: Bits, resume: bool, scores: Floats, ids: Ints) -> None:
        """Fill `scores` and `ids` [n_queries, k], or with `resume` improve on them."""
        count = len(scores)
        scanned = count * self.share * self.segment.count * len(self.plan.head.groups)
        threads = min(thread_count(), int(scanned // (SHARED_BYTES // 2))) or 1
        if count == 1 and threads == 1:
            self.search_alone(terms, chosen, scores, ids, resume)
        elif count == 1:
            self._share_one(terms, chosen, resume, threads, scores, ids)
        else:

            def search_batch(start: int, stop: int) -> None:
                batch = QueryTerms(*(array[start:stop] for array in terms))
                self.search_alone(batch, chosen, scores[start:stop], ids[start:stop], resume)

            run_split(search_batch, count, min(BATCH, -(-count // threads)))

    def search_alone(self, terms: QueryTerms, chosen: Bits, scores: Floats, ids: Ints, resume: bool = False) -> None:
        """The same for at most BATCH queries, on this thread."""
        search(*terms, self.segment.rows, chosen, self.plan, self.scratch(len(ids)), resume, 0, 1, scores, ids)

    def _share_one(self, terms: QueryTerms, chosen: Bits, resume: bool, parts: int, scores: Floats, ids: Ints) -> None:
        all_scores, all_ids = scores[None].repeat(parts, axis=0), ids[None].repeat(parts, axis=0)

        def search_part(part: int, _: int) -> None:
            results = all_scores[part], all_ids[part]
            search(*terms, self.segment.rows, chosen, self.plan, self.scratch(1), resume, part, parts, *results)

        run_split(search_part, parts, 1)
        all_scores[all_ids == -1] = -np.inf
        best = np.lexsort((all_ids.ravel(), -all_scores.ravel()))[: ids.shape[1]]
        scores[0], ids[0] = all_scores.ravel()[best], all_ids.ravel()[best]

    def scratch(self, queries: int) -> Scratch:
        """This thread's scratch, for at least so many queries."""
        scratch: Scratch | None = getattr(self._local, "scratch", None)
        if scratch is None or len(scratch.counts) < queries:
            plan, lists = self.plan, len(self.plan.lists.starts)
            spans, kinds = -(-len(plan.head.groups) // SPAN), len(plan.head.patterns)
            scratch = self._local.scratch = Scratch(
                aligned_zeros((queries, spans, kinds * TILE_BYTES), np.uint8),
                np.zeros((queries, spans + 2), np.float32),
                aligned_zeros((queries, len(plan.grid.stretch)), np.float32),
                np.zeros((queries, 5), np.float32),
                np.zeros((queries, 3), np.int64),
                aligned_zeros((queries, PENDING + BLOCK), np.float32),
                np.zeros((queries, PENDING + BLOCK), np.uint32),
                *list_scratch(queries, plan.lists),
                np.zeros(lists, np.int64),
                np.zeros(lists, np.int64),
                np.zeros(len(plan.order), np.uint8),
                aligned_zeros((3 * TILE_BYTES,), np.float32),
            )
        return scratch
