"""Runs the search kernel over a segment, on all threads."""

import threading
from collections.abc import Callable

import numpy as np

from vecpress.arrays import Floats, Ints
from vecpress.codecs.form import QueryTerms
from vecpress.index.segment import Segment
from vecpress.kernels.blocks import Bits
from vecpress.kernels.jit import entry_point
from vecpress.kernels.lists import Lists
from vecpress.kernels.plan import BATCH, Plan, Scratch, new_scratch
from vecpress.kernels.search import search
from vecpress.threads import run_split, thread_count

SHARED_BYTES = 3 << 20  # a scan is worth waking another thread for from this size
NO_LISTS = Lists(
    np.zeros(1, np.int64), np.empty((0, 0, 0), np.int8), np.empty((5, 0), np.float32), np.empty(0, np.float32), 0
)


class Scanner:
    """Carries out a plan. `share` is the part of the rows that a typical query scans."""

    def __init__(self, plan: Plan, share: float) -> None:
        self.plan, self._bytes_a_row = plan, share * len(plan.head.groups)
        self._local = threading.local()
        self._search_one: Callable[..., None] | None = None

    def search(
        self, terms: QueryTerms, segment: Segment, chosen: Bits, resume: bool, scores: Floats, ids: Ints
    ) -> None:
        """Fill `scores` and `ids` [n_queries, k] from the `chosen` rows, or with `resume` improve on them."""
        count = len(scores)
        worth = int(2 * count * segment.count * self._bytes_a_row / SHARED_BYTES)
        threads = min(thread_count(), worth) if worth > 1 else 1
        if count == 1 and threads == 1:
            arguments = (*terms, segment.rows, chosen, self.plan, self.scratch(1), resume, 0, 1, scores, ids)
            self._search_one = self._search_one or entry_point(search, *arguments)
            self._search_one(*arguments)
        elif count == 1:
            part_scores, part_ids = scores[None].repeat(threads, axis=0), ids[None].repeat(threads, axis=0)

            def search_part(part: int, _: int) -> None:
                results = part_scores[part], part_ids[part]
                search(*terms, segment.rows, chosen, self.plan, self.scratch(1), resume, part, threads, *results)

            run_split(search_part, threads, 1)
            part_scores[part_ids == -1] = -np.inf
            best = np.lexsort((part_ids.ravel(), -part_scores.ravel()))[: ids.shape[1]]
            scores[0], ids[0] = part_scores.ravel()[best], part_ids.ravel()[best]
        else:

            def search_batch(start: int, stop: int) -> None:
                batch, results = (array[start:stop] for array in terms), (scores[start:stop], ids[start:stop])
                search(*batch, segment.rows, chosen, self.plan, self.scratch(stop - start), resume, 0, 1, *results)

            run_split(search_batch, count, min(BATCH, -(-count // threads)))

    def scratch(self, queries: int) -> Scratch:
        """This thread's scratch, for at least so many queries."""
        scratch: Scratch | None = getattr(self._local, "scratch", None)
        if scratch is None or len(scratch.counts) < queries:
            scratch = self._local.scratch = new_scratch(self.plan, queries)
        return scratch
