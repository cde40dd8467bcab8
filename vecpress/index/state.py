"""What an index holds at one moment, and how it is searched: a main segment, and a tail of the rows added since."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from vecpress.arrays import Floats, Ints
from vecpress.codecs import Codec
from vecpress.codecs.form import QueryTerms
from vecpress.index.heads import Heads
from vecpress.index.scanner import NO_LINKS, NO_LISTS, Scanner
from vecpress.index.segment import Segment
from vecpress.index.selection import Selection
from vecpress.index.tuning import Shortcuts
from vecpress.kernels.blocks import BLOCK
from vecpress.kernels.decode import new_decoder
from vecpress.kernels.lists import Lists
from vecpress.kernels.plan import BATCH, LinkedLists, Links, Plan
from vecpress.kernels.top import merge_best
from vecpress.threads import run_split, thread_count

SCORES_AT_ONCE, QUERIES_AT_ONCE = 1 << 20, 512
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
    links: LinkedLists | None = None  # of the main segment's rows
    _scanners: dict[tuple[bool, bool, bool], Scanner] = field(default_factory=dict, init=False)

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

    def search(
        self, queries: Floats, k: int, selection: Selection | None, exact: bool, found: tuple[Floats, Ints] | None
    ) -> tuple[Floats, Ints]:
        scores, ids = found or (np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int64))
        resume = found is not None
        if self.heads is None:
            if not resume:
                scores[:], ids[:] = -np.inf, -1
            self._search_by_score(queries, selection, scores, ids)
        elif len(queries) <= BATCH:
            self._scan(queries, selection, exact, resume, scores, ids)
        else:

            def scan_some(start: int, stop: int) -> None:
                self._scan(queries[start:stop], selection, exact, resume, scores[start:stop], ids[start:stop])

            run_split(scan_some, len(queries), min(BATCH, -(-len(queries) // thread_count())))
        return scores, ids

    def _scan(
        self, queries: Floats, selection: Selection | None, exact: bool, resume: bool, scores: Floats, ids: Ints
    ) -> None:
        asked: Floats | QueryTerms = queries
        for segment in self.segments:
            if segment.count or (segment is self.tail and not resume):
                rows, chosen = selection.within(segment) if selection else (segment, segment.alive)
                kind = (rows is self.main and not exact, exact, selection is None)
                scanner = self._scanners.get(kind) or self._scanners.setdefault(kind, self._scanner(*kind))
                asked = scanner.search(asked, rows, chosen, resume, scores, ids)
                resume = True

    def make_scanner(self, shortcuts: Shortcuts) -> Scanner:
        """A scanner for the main segment, or for any segment if `shortcuts` has no ratio."""
        form, order = self.codec.linear_form, self.main.order
        if self.heads is None or form is None or order is None:
            raise TypeError(f"{self.codec} has no linear form")
        lists = self.lists if shortcuts.ratio and self.lists else NO_LISTS
        seeds = math.ceil(math.sqrt(len(lists.starts) - 1) / 3)
        head = self.heads.first(shortcuts.columns, order)
        links = NO_LINKS
        if self.links is not None and shortcuts.linked_ratio:
            links = Links(self.links, shortcuts.linked_ratio, shortcuts.near)
        decoder = new_decoder(form.grid, order)
        plan = Plan(len(order), decoder, head, shortcuts.margin, lists, seeds, shortcuts.ratio, links)
        return Scanner(form, plan, shortcuts.share)

    def _scanner(self, of_main: bool, exact: bool, of_all_rows: bool) -> Scanner:
        if exact or self.shortcuts is None:
            return self.make_scanner(Shortcuts(self.main.columns))
        if not of_main:
            return self.make_scanner(Shortcuts(self.shortcuts.columns, max(self.shortcuts.margin, UNTRIED_MARGIN)))
        # Links lead to a row's neighbours, which a filter may not pass.
        return self.make_scanner(self.shortcuts if of_all_rows else self.shortcuts._replace(linked_ratio=0.0))

    def _search_by_score(self, queries: Floats, selection: Selection | None, scores: Floats, ids: Ints) -> None:
        """For a codec without a linear form. Runs of rows are scored where they lie, the unwanted ones too."""
        size = max(SCORES_AT_ONCE // min(max(len(queries), 16), QUERIES_AT_ONCE) // BLOCK, 1) * BLOCK
        for whole in self.segments:
            segment, chosen = selection.within(whole) if selection and whole.count else (whole, whole.alive)
            count = segment.count
            for start in range(0, count, size):
                codes, found = (
                    segment.plain[start : min(start + size, count)],
                    segment.ids[start : min(start + size, count)],
                )
                if selection or segment.live < count:
                    blocks = slice(start // BLOCK, (start + size) // BLOCK)
                    bits = (segment.alive[blocks] & chosen[blocks]).view(np.uint8)
                    wanted = np.unpackbits(bits, count=len(codes), bitorder="little").view(np.bool_)
                else:
                    wanted = None
                for first in range(0, len(queries), QUERIES_AT_ONCE):
                    batch = slice(first, first + QUERIES_AT_ONCE)
                    new = self.codec.score(queries[batch], codes)
                    if wanted is None:
                        merge_best(new, found.astype(np.int64), scores[batch], ids[batch])
                    else:
                        merge_best(new.compress(wanted, 1), found[wanted].astype(np.int64), scores[batch], ids[batch])
