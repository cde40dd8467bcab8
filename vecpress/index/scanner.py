"""Runs the search kernel over a segment, on all threads."""

import threading
from collections.abc import Callable

import numpy as np

from vecpress.arrays import Floats, Ints
from vecpress.codecs.form import LinearForm, ProjectedTerms, QueryTerms
from vecpress.index.segment import Segment
from vecpress.kernels.blocks import Bits
from vecpress.kernels.jit import entry_point
from vecpress.kernels.lists import Lists
from vecpress.kernels.plan import BATCH, Links, Plan, Scratch, new_scratch
from vecpress.kernels.projection import NO_PROJECTION, NO_QUERY, new_projection
from vecpress.kernels.search import search
from vecpress.threads import run_split, thread_count

SHARED_BYTES = 3 << 20  # a scan is worth waking another thread for from this size
NO_LISTS = Lists(
    np.zeros(1, np.int64), np.empty((0, 0, 0), np.int8), np.empty((5, 0), np.float32), np.empty(0, np.float32), 0
)
NO_LINKS = Links(np.empty((0, 0), np.uint16), 0.0, 1.0)


class _Workspace(threading.local):
    """What a thread keeps between searches."""

    scratch: Scratch | None = None
    terms: QueryTerms  # of the last raw query


class Scanner:
    """Carries out a plan for a linear form. `share` is the part of the rows that a typical query scans."""

    def __init__(self, form: LinearForm, plan: Plan, share: float) -> None:
        self.plan, self._query_terms = plan, form.query_terms
        self._projected = form.query_terms if isinstance(form.query_terms, ProjectedTerms) else None
        self._shared_rows = SHARED_BYTES / max(share * len(plan.head.groups), 1e-9)
        self._own = _Workspace()
        self._search_one: Callable[..., bool] | None = None

    def search(
        self, asked: Floats | QueryTerms, segment: Segment, chosen: Bits, resume: bool, scores: Floats, ids: Ints
    ) -> QueryTerms:
        """Fill `scores` and `ids` [n_queries, k] from the `chosen` rows, or with `resume` improve on them.

        `asked` are queries [n_queries, dim] or their terms. Returns the terms, good until this thread's next search.
        """
        count = len(scores)
        worth = int(2 * count * segment.count / self._shared_rows)
        threads = min(thread_count(), worth) if worth > 1 else 1
        if count > 1 or threads > 1:
            terms = asked if isinstance(asked, QueryTerms) else self._query_terms(asked)
            (self._batch if count > 1 else self._shared)(terms, segment, chosen, resume, threads, scores, ids)
            return terms
        scratch = self._own.scratch or self.scratch(1)
        if isinstance(asked, QueryTerms):
            raw, terms = NO_QUERY, asked
        else:
            raw, terms = (asked, self._own.terms) if self._projected else (NO_QUERY, self._query_terms(asked))
        arguments = (raw, *terms, segment.rows, chosen, self.plan, scratch, resume, 0, 1, scores, ids)
        self._search_one = self._search_one or entry_point(search, *arguments)
        if count and not self._search_one(*arguments):
            self._query_terms(raw)  # names what is wrong with it
        return terms

    def scratch(self, queries: int) -> Scratch:
        """This thread's scratch, for at least so many queries."""
        own = self._own
        if own.scratch is None or len(own.scratch.counts) < queries:
            terms = self._projected
            projection = new_projection(terms.anchor, terms.matrix) if terms else NO_PROJECTION
            own.scratch = new_scratch(self.plan, queries, projection)
            own.terms = QueryTerms(np.zeros((1, len(projection.scales)), np.float32), *np.zeros((2, 1), np.float32))
        return own.scratch

    def _batch(
        self, terms: QueryTerms, segment: Segment, chosen: Bits, resume: bool, threads: int, scores: Floats, ids: Ints
    ) -> None:
        def search_batch(start: int, stop: int) -> None:
            batch, results = (array[start:stop] for array in terms), (scores[start:stop], ids[start:stop])
            scratch = self.scratch(stop - start)
            search(NO_QUERY, *batch, segment.rows, chosen, self.plan, scratch, resume, 0, 1, *results)

        run_split(search_batch, len(scores), min(BATCH, -(-len(scores) // threads)))

    def _shared(
        self, terms: QueryTerms, segment: Segment, chosen: Bits, resume: bool, threads: int, scores: Floats, ids: Ints
    ) -> None:
        """One query on several threads."""
        part_scores, part_ids = scores[None].repeat(threads, axis=0), ids[None].repeat(threads, axis=0)

        def search_part(part: int, _: int) -> None:
            results = part_scores[part], part_ids[part]
            search(NO_QUERY, *terms, segment.rows, chosen, self.plan, self.scratch(1), resume, part, threads, *results)

        run_split(search_part, threads, 1)
        part_scores[part_ids == -1] = -np.inf
        best = np.lexsort((part_ids.ravel(), -part_scores.ravel()))[: ids.shape[1]]
        scores[0], ids[0] = part_scores.ravel()[best], part_ids.ravel()[best]
