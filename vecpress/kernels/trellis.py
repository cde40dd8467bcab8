"""Trellis-coded quantization (Marcellin and Fischer, 1990) with 256 states, searched by a vectorised Viterbi.

A coordinate of depth R has 2^(R+1) levels. Its upper R bits are stored. The lowest bit follows from the
second-lowest bits of the coordinates before it, by a parity check in Ungerboeck's form: two polynomials over GF(2).
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vecpress.arrays import Bytes, Floats
from vecpress.kernels.jit import inlined, kernel
from vecpress.kernels.planes import GROUP, Grid
from vecpress.kernels.simd import (
    Lanes,
    convert,
    interleave,
    load,
    lower,
    mask_bits,
    maximum,
    minimum,
    reinterpret,
    rounded,
    splat,
    square_root,
    store,
    total,
    upper,
)
from vecpress.kernels.targets import lookup

STATES = 256
# Path costs are int16. They differ by at most 8 branches, and are brought back to zero after every 8 more.
MAX_COST = 1800
UNREACHED = 8 * MAX_COST + 1
BRANCH_COST = 48  # of an error of one level, in a typical coordinate


def subset_labels(polynomials: tuple[int, int]) -> Bytes:
    """The two lowest bits of the level on each branch [512]. A branch is its state, shifted, and one new bit."""
    stored, implied = (np.bitwise_count(np.arange(2 * STATES) & polynomial) & 1 for polynomial in polynomials)
    return np.asarray(2 * stored + implied, np.uint8)


def parity_tables(labels: Bytes) -> NDArray[np.uint16]:
    """Tables [2, 256] by state and by lowest stored plane. Their XOR is the implied plane << 8 | the next state."""
    states, planes = np.zeros((2, 2, STATES), np.int64)
    states[0] = planes[1] = np.arange(STATES)
    implied = np.zeros_like(states)
    for bit in range(GROUP):
        branches = 2 * states + ((labels[2 * states] >> 1) ^ (planes >> bit & 1))
        implied |= (labels[branches] & 1).astype(np.int64) << bit
        states = branches % STATES
    return np.asarray(implied << 8 | states, np.uint16)


class Viterbi:
    """Finds the planes on a grid whose coordinates lie nearest to given ones."""

    def __init__(self, grid: Grid, labels: Bytes, costs: Floats, spreads: Floats) -> None:
        """`costs` [width] weigh the squared errors, and rows are scaled to `spreads` [width]. Both count in levels."""
        self._grid, self._labels = grid, labels
        self._shape = np.stack([1 / grid.stretch, costs, costs / (costs * spreads**2).sum()]).astype(np.float32)
        # The bytes of a step's four int16 costs that each of the first 128 states needs, for a new bit of 0 and of 1.
        subsets = labels[:STATES].reshape(-1, 2).T
        self._picks = np.ascontiguousarray(2 * subsets[:, :, None] + np.arange(2), np.uint8)

    def encode(self, coordinates: Floats, codes: Bytes) -> None:
        """Write the planes for the leading columns of `coordinates` [n, width or more] at the start of `codes`."""
        width = len(self._grid.stretch)
        branches, turns = np.empty((2, width, 4), np.int16), np.empty((width + STATES // 16, 4), np.int64)
        grid = self._grid
        _encode(coordinates, grid.depths, grid.bends, self._shape, self._labels, self._picks, branches, turns, codes)


@inlined
def _nearest(values: Lanes, places: Lanes, subset: int, middle: np.float32, bend: np.float32) -> tuple[Lanes, Lanes]:
    """The nearest levels in a subset, and their squared errors."""
    last = (middle + middle - np.float32(3)) / np.float32(4)
    levels = minimum(maximum(rounded((places - subset) * 0.25), 0), last) * 4 + subset
    centred = levels - middle
    errors = values - centred / (centred * centred * -bend + 1)
    return levels, errors * errors


@inlined
def _capped(costs: Lanes) -> Lanes:
    """Ready to be cut to whole numbers. Large costs are squeezed, so that the better of two bad levels still wins."""
    return minimum(minimum(costs + 0.5, costs * (1 / 16) + MAX_COST // 2), MAX_COST)


@inlined
def _store_by_subset(target: Any, group: int, first: Lanes, second: Lanes, third: Lanes, fourth: Lanes) -> None:
    even = interleave(convert(first, np.int32), convert(third, np.int32))
    odd = interleave(convert(second, np.int32), convert(fourth, np.int32))
    store(target, group * GROUP * 4, even | odd << 16)


@inlined
def _price_branches(row: Floats, depths: Bytes, bends: Floats, shape: Floats, costs: Any, levels: Any) -> None:
    """For each coordinate and subset, the best level and its cost."""
    energy = splat(np.float32(0), GROUP)
    for start in range(0, shape.shape[1], GROUP):
        values = load(row, start, GROUP) * load(shape[0], start, GROUP)
        energy += values * values * load(shape[2], start, GROUP)
    factor = np.float32(1) / max(np.sqrt(total(energy)), np.float32(1e-30))
    for group in range(len(depths)):
        values = load(row, group * GROUP, GROUP) * load(shape[0], group * GROUP, GROUP) * factor
        middle, bend = np.float32((1 << depths[group]) - 0.5), bends[group]
        places = (values + values) / (square_root(values * values * (np.float32(4) * bend) + 1) + 1) + middle
        level0, error0 = _nearest(values, places, 0, middle, bend)
        level1, error1 = _nearest(values, places, 1, middle, bend)
        level2, error2 = _nearest(values, places, 2, middle, bend)
        level3, error3 = _nearest(values, places, 3, middle, bend)
        least, weights = minimum(minimum(error0, error1), minimum(error2, error3)), load(shape[1], group * GROUP, GROUP)
        _store_by_subset(levels, group, level0, level1, level2, level3)
        cost0, cost1 = _capped((error0 - least) * weights), _capped((error1 - least) * weights)
        cost2, cost3 = _capped((error2 - least) * weights), _capped((error3 - least) * weights)
        _store_by_subset(costs, group, cost0, cost1, cost2, cost3)


@inlined
def _butterflies(low: Lanes, high: Lanes, costs: Lanes, picks: Bytes, half: int, turns: Any) -> Lanes:
    """From 64 states and the 64 that differ in their oldest bit, the 128 that follow. `turns` records who won."""
    straight = reinterpret(lookup(costs, load(picks, half * 128, 128)), np.int16)
    crossed = reinterpret(lookup(costs, load(picks, 256 + half * 128, 128)), np.int16)
    turns[half] = mask_bits(high + crossed < low + straight)
    turns[2 + half] = mask_bits(high + straight < low + crossed)
    return interleave(minimum(high + crossed, low + straight), minimum(high + straight, low + crossed))


@kernel
def _encode(
    rows: Floats,
    depths: Bytes,
    bends: Floats,
    shape: Floats,
    labels: Bytes,
    picks: Bytes,
    branches: Any,
    turns: Any,
    codes: Bytes,
) -> None:
    width = shape.shape[1]
    costs, levels = branches[0], branches[1]
    paths = turns[width:].reshape(-1).view(np.int16)
    for row in range(len(rows)):
        _price_branches(rows[row], depths, bends, shape, costs, levels)
        store(paths, 0, splat(np.int16(UNREACHED), STATES))
        paths[0] = 0
        low, high = load(paths, 0, 128), load(paths, 128, 128)
        for start in range(0, width, GROUP):
            for position in range(start, start + GROUP):
                prices = reinterpret(splat(total(reinterpret(load(costs, position * 4, 4), np.int64)), 16), np.uint8)
                turn = turns[np.uint64(position)]
                following = _butterflies(lower(low), lower(high), prices, picks, 0, turn)
                high = _butterflies(upper(low), upper(high), prices, picks, 1, turn)
                low = following
            store(paths, 0, lower(lower(lower(lower(low)))))
            low, high = low - paths[0], high - paths[0]
        store(paths, 0, low)
        store(paths, 128, high)

        state, best = 0, paths[0]
        for other in range(STATES):
            if paths[other] < best:
                state, best = other, paths[other]
        chosen = costs.reshape(-1)
        for position in range(width - 1, -1, -1):
            at = np.uint64(position)
            branch = state | (turns[at, np.uint64(2 * (state & 1) + (state >> 7))] >> (state >> 1 & 63) & 1) << 8
            chosen[at] = levels[at, labels[np.uint64(branch)]]
            state = branch >> 1

        column = 0
        for group in range(len(depths)):
            found = load(chosen, group * GROUP, GROUP)
            for bit in range(depths[group], 0, -1):
                codes[row, column] = mask_bits(found & (1 << bit) > 0)
                column += 1
