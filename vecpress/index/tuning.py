"""Chooses an index's shortcuts, by searching it with its own rows and comparing with full scans."""

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from vecpress.arrays import Floats, Ints, sample_rows
from vecpress.codecs import Codec
from vecpress.codecs.form import QueryTerms
from vecpress.index.scanner import Scanner
from vecpress.index.segment import Segment
from vecpress.kernels.blocks import BLOCK, SPAN
from vecpress.kernels.lists import Lists, bound_lists, list_scratch
from vecpress.kernels.plan import BATCH, RESCORED, SCANNED
from vecpress.kernels.projection import NO_QUERY
from vecpress.kernels.search import search

TRIAL_QUERIES = 512
TOP = 10
# The parts of the allowed loss that go to lists and head. The rest is for what so few queries cannot show.
LIST_LOSS, HEAD_LOSS = 0.55, 0.2
THINNING = 8  # a second trial, among one row in so many, stands for filters and for a large k
MAX_RATIO = 0.9
SPARE_ROWS = 12  # over the allowed loss: by default a thousand rows, which take a few microseconds
WIDER_MARGINS = (0.0, 0.4, 0.9, 1.6)  # than the least
FULL_MARGIN = 5.0
# Rescoring a row costs as much as scanning this many rows of the same columns.
RESCORE_COST = 30
LINKED_ROWS = 4000  # links take long to find, which is worth it if a query would otherwise scan so many rows
LINKED_WORK = 0.85  # and their memory, if they leave at most this share of a query's work
LINKING_MARGIN, LINKING_RATIO = 0.5, 0.6  # rough neighbours are good enough for links
NEAR_QUANTILE = 0.25  # of the trial's kth scores: a query farther from the rows trusts links less
HALVINGS = 5  # of the range in which the linked ratio lies


class Shortcuts(NamedTuple):
    columns: int  # of the head
    margin: float = FULL_MARGIN
    ratio: float = 0.0  # see `Plan`; with 0 all rows are scanned
    share: float = 1.0  # of the rows, that a typical query scans
    linked_ratio: float = 0.0  # see `Links`; with 0 they are not used
    near: float = 1.0


class Trial:
    """Some rows of a partitioned segment as queries. They are left out of the searches, whose results are slots."""

    def __init__(
        self, segment: Segment, slots: Ints, terms: QueryTerms, make_scanner: Callable[[Shortcuts], Scanner]
    ) -> None:
        self.segment = segment.numbered()
        self.segment.kill(slots)
        self.terms = terms._replace(constants=np.zeros_like(terms.constants))
        self._make_scanner = make_scanner

    def search(self, shortcuts: Shortcuts, thinning: int = 1) -> tuple[Floats, Ints]:
        """The scores and slots [queries, TOP] of the best rows in one block of every `thinning`."""
        shape, segment = (len(self.terms.pulls), TOP), self.segment
        scores, slots = np.empty(shape, np.float32), np.empty(shape, np.int64)
        chosen = segment.alive * (np.arange(len(segment.alive)) % thinning == 0)
        self._make_scanner(shortcuts).search(self.terms, segment, chosen, False, scores, slots)
        return scores, slots

    def work(self, shortcuts: Shortcuts) -> float:
        """What a batch costs, in bytes scanned."""
        scanner, segment = self._make_scanner(shortcuts), self.segment
        terms = [sample_rows(array, BATCH) for array in self.terms]
        shape, scratch = (len(terms[0]), TOP), scanner.scratch(BATCH)
        results = np.empty(shape, np.float32), np.empty(shape, np.int64)
        search(NO_QUERY, *terms, segment.rows, segment.alive, scanner.plan, scratch, False, 0, 1, *results)
        counts = scratch.counts.sum(axis=0)
        scanned = counts[SCANNED] * BLOCK * (shortcuts.columns + SPAN)
        return float(scanned + counts[RESCORED] * RESCORE_COST * (segment.columns + SPAN))


def tune(
    trial: Trial,
    lists: Lists,
    planes: int,
    codec: Codec,
    recall: float,
    former: Shortcuts | None,
    link: Callable[[Shortcuts], None] | None,
) -> Shortcuts:
    """The cheapest shortcuts that keep `recall` of a full scan's top ten, and are no bolder than the `former` ones.

    `link` fills in the links that the trial's searches use, by searching with given shortcuts. None if there are none.
    """
    full = Shortcuts(planes)
    if recall == 1:
        return full
    if codec.code_size * 8 < 2 * codec.dim:  # rows decoded from so few bits are easier than real queries
        recall += (1 - recall) / 3
    # Added rows are tried alone. If they are unlike the codec's sample, their codes understate the head's error.
    list_loss, head_loss = (1 - recall) * LIST_LOSS, (1 - recall) * HEAD_LOSS / (3 if former else 1)
    truths = [trial.search(full._replace(margin=3.0), thinning) for thinning in (1, THINNING)]
    ratio, share, near = _choose_ratio(trial.terms, lists, truths, list_loss, former.ratio if former else MAX_RATIO)
    whole_rows = full._replace(ratio=ratio, share=max(share, former.share if former else 0))

    def found(shortcuts: Shortcuts) -> float:
        return float((trial.search(shortcuts)[0] >= truths[0][0][:, -1:]).mean())

    # Queries unlike the rows need this margin, though the trial may not: the head's error seldom exceeds it.
    least = former.margin if former else NormalDist().inv_cdf(max(1 - 1.5 * (1 - recall), 0.6))
    columns = former.columns if former else _choose_head(trial, whole_rows._replace(margin=least))
    if link and ratio and (former or share * trial.segment.count >= LINKED_ROWS):
        link(Shortcuts(columns, LINKING_MARGIN, max(ratio, LINKING_RATIO), share))
        careful = whole_rows._replace(columns=columns, margin=3.0, near=former.near if former else near)
        linked_ratio = _highest(
            lambda tried: found(careful._replace(linked_ratio=tried)) >= 1 - list_loss,
            ratio,
            former.linked_ratio if former else 1.0,
        )
        linked = careful._replace(margin=least, linked_ratio=linked_ratio)
        if former or trial.work(linked) < LINKED_WORK * trial.work(linked._replace(linked_ratio=0.0)):
            whole_rows = linked._replace(columns=planes, margin=FULL_MARGIN)
            columns = columns if former else _choose_head(trial, whole_rows._replace(margin=least))
    needed = found(whole_rows._replace(margin=3.0)) - head_loss
    margins = [min(least + more, FULL_MARGIN) for more in WIDER_MARGINS]
    candidates = (whole_rows._replace(columns=columns, margin=margin) for margin in margins)
    return next((shortcuts for shortcuts in candidates if found(shortcuts) >= needed), whole_rows)


def _highest(passes: Callable[[float], bool], low: float, high: float) -> float:
    """About the highest number up to `high` that `passes`, as `low` is taken to."""
    if passes(high):
        return high
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if passes(middle) else (low, middle)
    return low


def _choose_head(trial: Trial, whole_rows: Shortcuts) -> int:
    planes, costs = whole_rows.columns, {}
    sizes = {min(SPAN * round(1.3**power), planes) for power in range(int(math.log(planes + 1, 1.3)))}
    for columns in sorted(sizes | {planes}, reverse=True):
        costs[columns] = trial.work(whole_rows._replace(columns=columns))
        if costs[columns] > 1.3 * min(costs.values()):
            break
    return min(costs, key=costs.__getitem__)


def _choose_ratio(
    terms: QueryTerms, lists: Lists, truths: list[tuple[Floats, Ints]], loss: float, highest: float
) -> tuple[float, float, float]:
    """The ratio that passes over the lists of only a share `loss` of the true rows, and the share of rows it scans.

    Also the kth score, as list bounds count it, that most queries reach.

    A ratio, unlike a fixed number of lists, also suits queries that lie farther from the rows than rows do.
    """
    words, sums, list_bounds = list_scratch(len(terms.weights), lists)
    units = np.empty((len(list_bounds), 2), np.float32)
    bound_lists(terms.weights, terms.pulls, lists, words, sums, list_bounds, units)
    sizes, ratio = np.diff(lists.starts), MAX_RATIO
    kths = [np.maximum((scores[:, -1:] - units[:, :1]) / units[:, 1:], 0, dtype=np.float64) for scores, _ in truths]
    for kth, (_, slots) in zip(kths, truths, strict=True):
        homes = np.take_along_axis(list_bounds, lists.starts.searchsorted(slots, "right") - 1, 1)
        ratio = min(ratio, float(np.quantile(np.divide(homes, kth, out=np.ones(homes.shape), where=kth > 0), loss)))

    def scanned(ratio: float) -> float:
        return float((((list_bounds[:, : len(sizes)] >= ratio * kths[0]) | (kths[0] == 0)) @ sizes).mean())

    # The loss is an average, which a small topic can exceed. Where more care costs little, it is taken.
    allowed = 1.1 * scanned(ratio) + SPARE_ROWS / loss
    ratio = min(
        next((ratio * factor for factor in (0.7, 0.8, 0.9) if scanned(ratio * factor) <= allowed), ratio), highest
    )
    share = scanned(ratio) / float(sizes.sum())
    near = max(float(np.quantile(kths[0], NEAR_QUANTILE)), 1e-30)
    return (ratio, share, near) if ratio > 0 and share < 0.8 else (0.0, 1.0, near)
