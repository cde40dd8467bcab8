"""Which planes matter most, and how the first few estimate a score. It follows from the codec alone."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from vecpress.codecs.form import LinearForm
from vecpress.kernels.blocks import Order
from vecpress.kernels.decode import words_of
from vecpress.kernels.planes import GROUP
from vecpress.kernels.scan import BINARY_PATTERNS, TERNARY_PATTERNS, Head

Kind = tuple[int, bool, float, float]  # of a group: its depth, whether a plane is implied, its bend and its spread


class Heads:
    """The heads of a linear form whose rows have `columns` bytes."""

    def __init__(self, form: LinearForm, columns: int) -> None:
        grid = form.grid
        self._ternary, self._stretch, self._words = bool(len(grid.digits)), grid.stretch, words_of(grid)
        self._kinds = [
            (int(depth), bool(len(grid.parity)), float(bend), float(spread))
            for depth, bend, spread in zip(grid.depths, grid.bends, form.spreads, strict=True)
        ]
        self._groups = np.repeat(np.arange(len(grid.depths), dtype=np.uint32), grid.depths)
        self._firsts = np.cumsum(grid.depths, dtype=np.int64) - grid.depths
        self.planes = len(self._groups)
        # A plane matters by the variance that it adds, and by the queries', which is like the group's.
        variances = np.square(grid.stretch, dtype=np.float64).reshape(-1, GROUP).sum(axis=1)
        by_kind = {kind: self._gains(kind) for kind in set(self._kinds)}
        gains = np.concatenate([by_kind[kind] for kind in self._kinds]) * variances[self._groups] ** 2
        by_gain = np.argsort([-gains[word].mean() for word in self._words], kind="stable")
        planes = [plane for word in by_gain for plane in self._words[word]]
        self.order: Order = np.array([*planes, *range(self.planes, columns)], np.uint32)

    def check_order(self, order: Order) -> None:
        """A stored order may differ from ours by rounding, but must hold whole words, and high planes before low."""
        whole = np.array_equal(np.sort(order), np.arange(len(order))) and order[: self.planes].max() < self.planes
        if not whole or (self._steps(order) != 1).any():
            raise ValueError("its columns are in an impossible order")

    def first(self, count: int, order: Order) -> Head:
        """The head of the first `count` columns in `order`, in which a group's planes come highest first."""
        planes = order[: min(count, self.planes)]
        groups = self._groups[planes]
        read = np.bincount(groups, minlength=len(self._kinds))
        estimates = [self._estimate(kind, int(count)) for kind, count in zip(self._kinds, read, strict=True)]
        factors = [
            estimates[group][0][place] for group, place in zip(groups, planes - self._firsts[groups], strict=True)
        ]
        shares = np.array([estimate[1:] for estimate in estimates], np.float32).T.copy()
        return Head(
            groups,
            np.array(factors, np.float32),
            shares,
            self._stretch,
            TERNARY_PATTERNS if self._ternary else BINARY_PATTERNS,
        )

    def _steps(self, order: Order) -> NDArray[np.int64]:
        """Between the planes as each group's come in `order`, and between the places of each word's planes."""
        planes, places = order[: self.planes], np.argsort(order)
        by_group = planes[np.argsort(self._groups[planes], kind="stable")]
        return np.concatenate([np.diff(by_group), *(np.diff(places[word]) for word in self._words)])

    def _gains(self, kind: Kind) -> NDArray[np.float64]:
        held = [self._estimate(kind, read)[1] for read in range(kind[0] + 1)]
        return np.asarray(np.minimum.accumulate(np.diff(held)) * self._estimate(kind, 0)[2])

    def _estimate(self, kind: Kind, read: int) -> tuple[NDArray[np.float64], float, float]:
        if self._ternary:
            return np.ones(read), 0.54 * read, 0.54 * (1 - read)  # the share of a Gaussian at the outer levels
        return _linear_estimate(*kind, read)


@cache
def _linear_estimate(
    depth: int, implied: bool, bend: float, spread: float, read: int
) -> tuple[NDArray[np.float64], float, float]:
    """The least-squares weights of a group's first `read` planes on Gaussian data; the variance they hold, and miss."""
    bits = depth + implied
    levels = np.arange(2**bits)
    centred = levels - levels.mean()
    values = centred / (1 - bend * centred**2)
    chances = np.exp(-0.5 * (values / spread) ** 2) * np.gradient(values) + 1e-4
    roots = np.sqrt(chances / chances.sum())
    digits = (levels[:, None] >> bits - 1 - np.arange(read) & 1) - 0.5
    factors = np.linalg.lstsq(digits * roots[:, None], values * roots)[0]
    estimate = digits @ factors
    return factors, float(np.sum((estimate * roots) ** 2)), float(np.sum(((values - estimate) * roots) ** 2))
