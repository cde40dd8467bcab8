"""What an index holds at one moment, and how it is searched: a main segment, and a tail of the rows added since."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from vecpress.arrays import Floats, Ints, checked_lengths
from vecpress.codecs import Codec
from vecpress.codecs.base import chunk_rows
from vecpress.index.heads import Heads
from vecpress.index.scanner import Scanner, plain_runs
from vecpress.index.segment import Segment
from vecpress.index.selection import Selection
from vecpress.index.tuning import FULL_MARGIN, NO_BARS, Shortcuts
from vecpress.kernels.lists import Lists
from vecpress.kernels.search import Plan
from vecpress.kernels.top import merge_best

TAIL_MARGIN = 3.0  # the head was tuned on other rows than the tail's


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
        return cls(codec, heads, *(Segment.empty(columns, heads.order if heads else None) for _ in range(2)))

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
                scanner = self._scanners.get((segment is self.main, exact)) or self._scanner(segment, exact)
                scanner.search(terms, selection.bits(segment) if selection else segment.alive, resume, scores, ids)
                resume = True
        return scores, ids

    def make_scanner(self, segment: Segment, shortcuts: Shortcuts) -> Scanner:
        """A scanner for `segment`, which must be laid out by `lists` if the shortcuts have bars."""
        assert self.heads and self.codec.linear_form and segment.order is not None
        lists, seeds = plain_runs(len(segment.ids), shortcuts.columns), 0
        if shortcuts.bars.size and self.lists:
            lists, seeds = self.lists, max(round((len(self.lists.starts) - 1) ** 0.5 / 3), 1)
        head = self.heads.first(shortcuts.columns, segment.order)
        plan = Plan(self.codec.linear_form.grid, segment.order, head, shortcuts.margin, lists, seeds, shortcuts.bars)
        return Scanner(segment, plan, shortcuts.share)

    def _scanner(self, segment: Segment, exact: bool) -> Scanner:
        shortcuts = self.shortcuts
        if exact or shortcuts is None:
            shortcuts = Shortcuts(segment.columns, FULL_MARGIN, NO_BARS, 1.0)
        elif segment is self.tail:
            shortcuts = Shortcuts(shortcuts.columns, max(shortcuts.margin, TAIL_MARGIN), NO_BARS, 1.0)
        return self._scanners.setdefault((segment is self.main, exact), self.make_scanner(segment, shortcuts))

    def _search_by_score(self, queries: Floats, selection: Selection | None, scores: Floats, ids: Ints) -> None:
        checked_lengths(queries, self.codec.metric, "queries")
        scores[:], ids[:] = -np.inf, -1
        size = 8 * chunk_rows(self.codec.dim)
        for segment in self.segments:
            slots = segment.live_slots(selection.bits(segment) if selection else None)
            for start in range(0, len(slots), size):
                some = slots[start : start + size]
                codes, some_ids = segment.read(some), segment.ids[some].astype(np.int64)
                for first in range(0, len(queries), 1024):
                    batch = slice(first, first + 1024)
                    merge_best(self.codec.score(queries[batch], codes), some_ids, scores[batch], ids[batch])
