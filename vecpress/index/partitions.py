"""Partitions: k-means over the rows' coordinates, with centroids kept in seven bits."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from vecpress.arrays import Floats, Ints, sample_rows
from vecpress.codecs.base import chunk_rows
from vecpress.kernels import lists as kernels
from vecpress.kernels.lists import BIAS, OFFSET, OFFSET_SPREAD, RADIUS, SCALE, ZERO_POINT, Lists, list_scratch
from vecpress.kernels.matrix import TILE, aligned_zeros, as_tiles, from_tiles
from vecpress.kernels.planes import GROUP
from vecpress.threads import run_split

ROUNDS = 6
SAMPLE_PER_LIST = 40
CENTRE_ROWS = 4096
MEMORY_SHARE = 0.068  # of the codes and ids, for the centroids
SPREADS = 2.5  # a list's score bound is its mean score plus this many standard deviations
UNREAD_SHARE = 0.03  # of the energy of any list's rows may lie in coordinates of its centroid that queries skip

Points = tuple[Floats, Floats]  # the scaled coordinates [n, width] and the offsets [n] of some rows
Reader = Callable[[Ints], Points]


def list_count(rows: int, width: int, code_size: int) -> int:
    count = min(3.3 * math.sqrt(rows), MEMORY_SHARE * rows * (code_size + 8) / (width + 28))
    return max(int(count) // 64 * 64, 64)  # whole tiles on every target


def _radius_share(width: int) -> float:
    """A list's squared radius, over the variance of its rows."""
    return min(SPREADS**2 / width, 1)


@dataclass(frozen=True)
class Centroids:
    """Under L2 an offset follows from the coordinates, so `offsets_count` is false and it has no say in who is near."""

    entries: NDArray[np.int8]  # [lists, width]
    terms: Floats  # [5, lists]
    centre: Floats  # [width + 1]
    offsets_count: bool

    @classmethod
    def of(cls, lists: Lists, offsets_count: bool) -> Self:
        count = len(lists.starts) - 1
        return cls(from_tiles(lists.tiles)[:count], lists.terms[:, :count], lists.centre, offsets_count)

    def lists(self, starts: Ints | None = None) -> Lists:
        """For a search of rows that are sorted by list; or without `starts`, to assign rows."""
        terms = aligned_zeros((5, -(-len(self.entries) // TILE) * TILE), np.float32)
        terms[BIAS] = -np.inf
        terms[:, : len(self.entries)] = self.terms
        if starts is None:
            return Lists(np.zeros(1, np.int64), as_tiles(self.entries), terms, self.centre, self.entries.shape[1])
        return Lists(starts, as_tiles(self.entries), terms, self.centre, self._leading())

    def _leading(self) -> int:
        """How many coordinates tell the lists apart. Few, if they are sorted by variance and no topic defies that."""
        count, width = self.entries.shape
        groups = (self.entries - np.float32(ZERO_POINT)).reshape(count, -1, GROUP)
        tails = np.vecdot(groups, groups)[:, ::-1].cumsum(axis=1) * np.square(self.terms[SCALE, :, None], dtype=float)
        energies = tails[:, -1] + np.square(self.terms[RADIUS], dtype=float) / _radius_share(width)
        return max(width - GROUP * int((tails <= UNREAD_SHARE * energies[:, None]).all(axis=0).sum()), GROUP)

    def grown(self, means: Floats, offsets: Floats, variances: Floats, offset_variances: Floats) -> "Centroids":
        """These, and more lists with the given `means` [n, width], counted from the centre."""
        terms = np.empty((5, len(means)), np.float32)
        terms[SCALE] = np.maximum(np.abs(means).max(axis=1), 1e-30) / (ZERO_POINT - 1)
        terms[OFFSET], terms[OFFSET_SPREAD] = offsets, SPREADS * np.sqrt(np.maximum(offset_variances, 0))
        terms[RADIUS] = np.sqrt(np.maximum(variances, 0) * _radius_share(means.shape[1]))
        terms[BIAS] = -(np.vecdot(means, means) + (offsets * self.offsets_count) ** 2) / 2
        entries = (np.rint(means / terms[SCALE, :, None]) + ZERO_POINT).astype(np.int8)
        return Centroids(
            np.vstack([self.entries, entries]), np.hstack([self.terms, terms]), self.centre, self.offsets_count
        )

    def centred(self, points: Points) -> Points:
        coordinates, offsets = points
        coordinates -= self.centre[:-1]
        return coordinates, offsets - self.centre[-1]


class _Tally:
    """Assigns rows to the nearest of some centroids, and sums up each list."""

    def __init__(self, centroids: Centroids, read: Callable[[int, int], Points], rows: int) -> None:
        count, width = centroids.entries.shape
        self.nearest = np.empty(rows, np.int64)
        self._sums = np.zeros((count, width), np.float32)
        self._energies, self._offsets = np.empty((2, rows), np.float32)
        lists, lock = centroids.lists(), threading.Lock()

        def assign(start: int, stop: int) -> None:
            points, offsets = read(start, stop)
            nearest = self.nearest[start:stop]
            kernels.nearest_lists(points, offsets * centroids.offsets_count, lists, *list_scratch(32, lists), nearest)
            self._energies[start:stop], self._offsets[start:stop] = np.vecdot(points, points), offsets
            with lock:
                kernels.add_to_lists(points, nearest, self._sums)

        run_split(assign, rows, 4 * chunk_rows(width))
        self.sizes = np.bincount(self.nearest, minlength=count)

    def moments(self, lists: Any) -> tuple[Floats, Floats, Floats, Floats]:
        """For some of the lists: the mean coordinates, the mean offset, and the variance of each."""
        sizes = np.maximum(self.sizes, 1)
        energies, offsets, squares = (
            (np.bincount(self.nearest, values, len(sizes)) / sizes)[lists]
            for values in (self._energies, self._offsets, np.square(self._offsets, dtype=np.float64))
        )
        means = self._sums[lists] / sizes[lists, None].astype(np.float32)
        return means, offsets, energies - np.vecdot(means, means), squares - offsets**2


def partition(
    read: Reader, rows: int, new_lists: int, fixed: Centroids | None, offsets_count: bool
) -> tuple[Centroids, Ints]:
    """Centroids for rows 0 to `rows`, and each row's list.

    Up to `new_lists` centroids compete with the `fixed` ones, so that rows on a new topic get lists of their own.
    """
    random = np.random.default_rng(0)
    count = min(rows, new_lists * SAMPLE_PER_LIST)
    sample = np.sort(random.choice(rows, count, replace=False))  # read anew in each round, which costs no memory
    if fixed is None:
        points, offsets = read(sample_rows(sample, CENTRE_ROWS))
        centre, width = np.append(points.mean(axis=0), offsets.mean()).astype(np.float32), points.shape[1]
        fixed = Centroids(np.empty((0, width), np.int8), np.empty((5, 0), np.float32), centre, offsets_count)
    base, old, none = fixed, len(fixed.entries), np.zeros(new_lists, np.float32)
    means, mean_offsets = base.centred(read(sample_rows(sample, new_lists)))
    for round_ in range(ROUNDS):
        trial = base.grown(means, mean_offsets, none, none)
        tally = _Tally(trial, lambda start, stop: base.centred(read(sample[start:stop])), count)
        means, mean_offsets, _, _ = tally.moments(slice(None))
        starved = tally.sizes[old:] < count / new_lists / 5
        if round_ < ROUNDS - 2:  # a starved list starts again beside a random row's list, most likely a large one
            picks = np.sort(random.choice(count, starved.sum()))
            means[old:][starved] = 0.8 * means[tally.nearest[picks]] + 0.2 * base.centred(read(sample[picks]))[0]
            mean_offsets[old:][starved] = mean_offsets[tally.nearest[picks]]
        means, mean_offsets = means[old:], mean_offsets[old:]

    tally = _Tally(
        base.grown(means, mean_offsets, none, none), lambda *ends: base.centred(read(np.arange(*ends))), rows
    )
    kept = (tally.sizes > 0) | (np.arange(old + new_lists) < old)
    return base.grown(*tally.moments(old + np.flatnonzero(kept[old:]))), (kept.cumsum() - 1)[tally.nearest]
