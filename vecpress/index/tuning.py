"""Chooses an index's shortcuts, by searching it with its own rows and comparing with full scans."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vecpress.arrays import Floats, Ints
from vecpress.codecs.form import QueryTerms
from vecpress.index.partitions import list_scratch
from vecpress.index.scanner import Scanner
from vecpress.index.segment import Bits, Segment, packed
from vecpress.kernels.blocks import BLOCK, SPAN
from vecpress.kernels.lists import Lists, list_promises
from vecpress.kernels.search import BATCH, RESCORED, SCANNED

TRIAL_QUERIES = 512
TOP = 10
# The parts of the allowed loss that go to lists and head. The rest is for what so few queries cannot show.
LIST_LOSS, HEAD_LOSS = 0.55, 0.2
# Trials among ever fewer rows stand for filters, for a large k, and for queries that lie far from the rows.
THINNINGS = (1, 6, 40, 250)
SLOPES = (0.35, 0.7, 1.0)
MARGINS = (2.0, 2.4, 2.8, 3.4)
FULL_MARGIN = 5.0
# Rescoring a row costs as much as scanning this many rows of the same columns, mostly in cache misses.
RESCORE_COST = 55
NO_BARS = np.empty((2, 0), np.float32)


class Shortcuts(NamedTuple):
    columns: int  # of the head
    margin: float
    bars: Floats  # see `Plan`
    share: float  # of the rows, that a typical query scans


ScannerMaker = Callable[[Segment, Shortcuts], Scanner]


class Trial:
    """Rows of a partitioned segment as queries. Their results are slots, and never the query's own."""

    def __init__(self, segment: Segment, slots: Ints, terms: QueryTerms, make_scanner: ScannerMaker) -> None:
        numbered = {**segment.arrays, "ids": np.arange(len(segment.ids), dtype=np.uint32)}
        self.segment = Segment(segment.columns, segment.order, segment.count, numbered)
        self.terms, self._make_scanner = terms._replace(constants=np.zeros_like(terms.constants)), make_scanner
        self._slots = slots

    def search(self, shortcuts: Shortcuts, thinning: int = 1) -> tuple[Floats, Ints]:
        """The scores and slots [queries, TOP] of the best among one row in `thinning`."""
        scores, slots = np.empty((len(self._slots), TOP + 1), np.float32), np.empty((len(self._slots), TOP + 1), np.int64)
        self._make_scanner(self.segment, shortcuts).search(self.terms, self._chosen(thinning), False, scores, slots)
        others = np.argsort(slots == self._slots[:, None], axis=1, kind="stable")[:, :TOP]
        return np.take_along_axis(scores, others, 1), np.take_along_axis(slots, others, 1)

    def work(self, shortcuts: Shortcuts) -> float:
        """What a batch costs, in bytes scanned."""
        scanner, count = self._make_scanner(self.segment, shortcuts), min(BATCH // 2, len(self._slots))
        results = np.empty((1, TOP + 1), np.float32), np.empty((1, TOP + 1), np.int64)
        counts = np.zeros(3)
        for query in np.linspace(0, len(self._slots) - 1, count).astype(int):
            scanner.search_alone(QueryTerms(*(array[query, None] for array in self.terms)), self.segment.alive, *results)
            counts += scanner.scratch(1).counts[0]
        scanned = counts[SCANNED] * BLOCK * (shortcuts.columns + SPAN)
        return float(scanned + counts[RESCORED] * RESCORE_COST * (self.segment.columns + SPAN))

    def _chosen(self, thinning: int) -> Bits:
        """Four rows of every so many blocks, which is as good as random and leaves most blocks unread."""
        slots = np.arange(self.segment.count)
        kept = slots % thinning == 0 if thinning <= 8 else (slots // BLOCK % (thinning // 4) == 0) & (slots % 4 == 0)
        return packed(kept, len(self.segment.alive))


def tune(trial: Trial, lists: Lists, planes: int, recall: float) -> Shortcuts:
    """The cheapest shortcuts that keep `recall` of a full scan's top ten."""
    full = Shortcuts(planes, FULL_MARGIN, NO_BARS, 1.0)
    thinnings = [thinning for thinning in THINNINGS if trial.segment.count >= 15 * TOP * thinning]
    truths = [trial.search(full._replace(margin=3.0), thinning) for thinning in thinnings]
    bars, share = _choose_bars(trial.terms, lists, truths, (1 - recall) * LIST_LOSS)
    best = full._replace(bars=bars, share=share)

    def found(shortcuts: Shortcuts) -> float:
        return float((trial.search(shortcuts)[0] >= truths[0][0][:, -1:]).mean())

    sizes = sorted({min(SPAN * round(1.3**power), planes) for power in range(int(math.log(planes, 1.3)))} | {planes})
    least = math.inf
    for columns in reversed(sizes):
        work = trial.work(best._replace(columns=columns, margin=MARGINS[1]))
        if work > 1.3 * least:
            break
        if work < least:
            least, chosen = work, columns
    needed = found(best) - (1 - recall) * HEAD_LOSS
    candidates = (best._replace(columns=chosen, margin=margin) for margin in MARGINS)
    return next((shortcuts for shortcuts in candidates if found(shortcuts) >= needed), best)


def _choose_bars(terms: QueryTerms, lists: Lists, truths: list[tuple[Floats, Ints]], loss: float) -> tuple[Floats, float]:
    """The bars under which lie the lists of only a share `loss` of the true rows, and the share of rows above them."""
    words, sums, promises = list_scratch(len(terms.weights), lists)
    units = np.empty((len(promises), 2), np.float32)
    list_promises(terms.weights, terms.pulls, lists, words, sums, promises, units)
    sizes = np.diff(lists.starts)
    promises = promises[:, : len(sizes)]
    kths = [(scores[:, -1:] - units[:, :1]) / units[:, 1:] for scores, _ in truths]
    homes = [np.take_along_axis(promises, lists.starts.searchsorted(slots, "right") - 1, 1) for _, slots in truths]
    best, least = NO_BARS, 0.8
    for slope in SLOPES:
        knots = np.array([np.median(kth) for kth in kths])
        heights = np.array([np.quantile(home - slope * kth, loss) for home, kth in zip(homes, kths, strict=True)])
        # Beyond the trials the line goes on: up at their slope, and a little way down more steeply.
        reach = float(np.ptp(np.concatenate(kths))) + 1e-20
        bars = np.array([knots, np.minimum.accumulate(heights + slope * knots)])[:, ::-1]
        bars = np.column_stack([bars[:, 0] - [reach / 8, reach / 4], bars, bars[:, -1] + [2 * reach, 2 * reach * slope]])
        bars = bars.astype(np.float32)
        bars = bars[:, np.diff(np.maximum.accumulate(bars[0]), prepend=-np.inf) > 0]
        if bars.shape[1] < 3 or not np.isfinite(bars).all():
            continue
        # Most queries lie between knots, so the last two move until every trial loses what it may.
        for _ in range(3):
            slack = np.quantile(homes[0] - np.interp(kths[0], *bars, left=-np.inf).clip(-3e38, kths[0]), loss)
            bars[1, -2:] += np.clip(slack, -reach, reach / 8)
        for home, kth in zip(homes, kths, strict=True):
            bars[1] += min(np.quantile(home - np.interp(kth, *bars, left=-3e38).clip(max=kth), 1.3 * loss), 0)
        share = float(((promises >= np.interp(kths[0], *bars, left=-np.inf).clip(max=kths[0])) @ sizes).mean() / sizes.sum())
        if share < least:
            best, least = np.ascontiguousarray(bars), share
    return best, least if best.size else 1.0
