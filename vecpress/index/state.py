"""What an index holds at one moment, and how it is searched: a main segment, and a tail of the rows added since."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from vecpress.arrays import Floats, Ints, checked_lengths
from vecpress.codecs import Codec
from vecpress.codecs.base import chunk_rows
from vecpress.index.heads import Heads
from vecpress.index.scanner import NO_LISTS, Scanner
from vecpress.index.segment import Segment
from vecpress.index.selection import Selection
from vecpress.index.tuning import Shortcuts
from vecpress.kernels.decode import new_decoder
from vecpress.kernels.lists import Lists
from vecpress.kernels.plan import Plan
from vecpress.kernels.top import merge_best

SCORES_AT_ONCE = 1 << 18
UNTRIED_MARGIN = 3.0  # for rows that the head was not tuned on


@dataclass(frozen=True)
class State:
    """Rows are appended to the tail and removed in place. Any other change makes a new state."""

    codec: Codec
    heads: Heads | None  # None if the codec has no linear form
    main: Segment
    tail: Segment
    lists: Lists | None = None  # of the main segment, which is sorted by list
    shortcuts: Shortcuts | None = None
    trained_rows: int = 0  # when the first centroids were made
    added_rows: int = 0  # that joined the lists since
    _scanners: dict[tuple[bool, bool], Scanner] = field(default_factory=dict, init=False)

    @classmethod
    def empty(cls, codec: Codec) -> Self:
        form = codec.linear_form
        columns = form.to_planes(np.zeros((1, codec.code_size), np.uint8)).shape[1] if form else codec.code_size
        heads = Heads(form, columns) if form else None
        order = heads.order if heads else None
        return cls(codec, heads, Segment.empty(columns, order), Segment.empty(columns, order))

    @cached_property
    def segments(self) -> tuple[Segment, Segment]:
        return self.main, self.tail

    def search(self, queries: Floats, k: int, selection: Selection | None, exact: bool) -> tuple[Floats, Ints]:
        scores, ids = np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int64)
        form = self.codec.linear_form
        if form is None:
            self._search_by_score(queries, selection, scores, ids)
            return scores, ids
        terms, resume = form.query_terms(queries), False
        for segment in self.segments:
            if segment.count or (segment is self.tail and not resume):
                rows, chosen = selection.within(segment) if selection else (segment, segment.alive)
                kind = (rows is self.main and not exact, exact)
                scanner = self._scanners.get(kind) or self._scanners.setdefault(kind, self._scanner(*kind))
                scanner.search(terms, rows, chosen, resume, scores, ids)
                resume = True
        return scores, ids

    def make_scanner(self, shortcuts: Shortcuts) -> Scanner:
        """A scanner for the main segment, or for any segment if `shortcuts` has no ratio."""
        form, order = self.codec.linear_form, self.main.order
        if self.heads is None or form is None or order is None:
            raise TypeError(f"{self.codec} has no linear form")
        lists = self.lists if shortcuts.ratio and self.lists else NO_LISTS
        seeds = math.ceil(math.sqrt(len(lists.starts) - 1) / 3)
        head = self.heads.first(shortcuts.columns, order)
        return Scanner(
            Plan(len(order), new_decoder(form.grid, order), head, shortcuts.margin, lists, seeds, shortcuts.ratio),
            shortcuts.share,
        )

    def _scanner(self, of_main: bool, exact: bool) -> Scanner:
        if exact or self.shortcuts is None:
            return self.make_scanner(Shortcuts(self.main.columns))
        columns, margin, _, _ = self.shortcuts
        return self.make_scanner(self.shortcuts if of_main else Shortcuts(columns, max(margin, UNTRIED_MARGIN)))

    def _search_by_score(self, queries: Floats, selection: Selection | None, scores: Floats, ids: Ints) -> None:
        checked_lengths(queries, self.codec.metric, "queries")
        scores[:], ids[:] = -np.inf, -1
        size = max(8 * chunk_rows(self.codec.dim), SCORES_AT_ONCE // max(len(queries), 16))
        for whole in self.segments:
            segment, chosen = selection.within(whole) if selection else (whole, whole.alive)
            slots = segment.live_slots(chosen)
            for start in range(0, len(slots), size):
                some = slots[start : start + size]
                codes, some_ids = segment.read(some), segment.ids[some].astype(np.int64)
                for first in range(0, len(queries), 1024):
                    batch = slice(first, first + 1024)
                    merge_best(self.codec.score(queries[batch], codes), some_ids, scores[batch], ids[batch])
