"""Trellis-coded quantization (Marcellin and Fischer, 1990) with 256 states, searched by a vectorised Viterbi.

A coordinate of depth R has 2^(R+1) levels. Its upper R bits are stored. The lowest bit follows from the
second-lowest bits of the coordinates before it, by a parity check in Ungerboeck's form: two polynomials over GF(2).
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vecpress.arrays import Bytes, Floats
from vecpress.kernels.decode import RUN, RUN_WIDTH
from vecpress.kernels.jit import inlined, kernel
from vecpress.kernels.matrix import aligned_zeros
from vecpress.kernels.planes import GROUP, Grid
from vecpress.kernels.rows import LANES, padded
from vecpress.kernels.simd import (
    Lanes,
    capped_sum,
    convert,
    interleave,
    load,
    lower,
    lowest_bit,
    mask_bits,
    maximum,
    minimum,
    reinterpret,
    rounded,
    smallest,
    splat,
    square_root,
    store,
    total,
    upper,
)
from vecpress.kernels.targets import lookup

STATES = 256
# Costs are bytes that stop at 255: a path that far behind the best never wins.
USUAL_COST = 6  # of a coordinate's usual error; from about 10, too many paths would stop there
KNEE = 150  # costs above this are squeezed, so that the better of two bad levels still wins
TOGETHER = 4  # rows that take turns, since each step of a row waits for its last
FIRST_TURNS = 8 * TOGETHER * 4  # the words of the eight steps that shift the first state out
# The rows of `Viterbi._shape`.
UNSTRETCH, MIDDLE, BEND, COST, ENERGY = range(5)

Turns = NDArray[np.uint64]  # [width, TOGETHER, 4]: for each state, whether its best path came from the upper half


def subset_labels(polynomials: tuple[int, int]) -> Bytes:
    """The two lowest bits of the level on each branch [512]. A branch is its state, shifted, and one new bit."""
    stored, implied = (np.bitwise_count(np.arange(2 * STATES) & polynomial) & 1 for polynomial in polynomials)
    return np.asarray(2 * stored + implied, np.uint8)


def parity_tables(labels: Bytes) -> NDArray[np.uint64]:
    """Tables [5, 256] by each byte of a run's lowest stored word, and by the state before it.

    The XOR of their entries holds the implied word, and above it the state after each group.
    """
    states, words, entries = np.zeros((3, RUN + 1, STATES), np.uint64)
    states[RUN] = np.arange(STATES)
    words[:RUN] = np.arange(STATES) << GROUP * np.arange(RUN)[:, None]
    for bit in range(RUN_WIDTH):
        branches = 2 * states + ((labels[2 * states] >> 1) ^ (words >> bit & 1))
        entries |= (labels[branches] & 1).astype(np.uint64) << bit
        states = branches % STATES
        if bit % GROUP == GROUP - 1:
            entries |= states << RUN_WIDTH + bit // GROUP * GROUP
    return np.asarray(entries)


class Viterbi:
    """Finds the planes on a grid whose coordinates lie nearest to given ones."""

    def __init__(self, grid: Grid, labels: Bytes, spreads: Floats, errors: Floats, weights: Floats) -> None:
        """Each row is first scaled so that its energy, by `weights` [width], is that of coordinates with `spreads`.

        `errors` [width] are the usual squared errors.
        """
        self._depths, self._labels, width = grid.depths, labels, len(grid.stretch)
        middles, bends = (2.0**grid.depths - 0.5).repeat(GROUP), grid.bends.repeat(GROUP)
        squares = grid.stretch * grid.stretch
        energies = weights * squares / math.fsum(weights * spreads * spreads)
        self._shape = np.zeros((5, padded(width)), np.float32)
        self._shape[:, :width] = 1 / grid.stretch, middles, bends, USUAL_COST * squares / errors, energies
        # Which of a step's four costs each of the first 128 states needs [2, 128], for a new bit of 0 and of 1.
        self._picks = np.array([labels[:STATES:2], labels[1:STATES:2]], np.uint8)

    def encode(self, coordinates: Floats, codes: Bytes) -> None:
        """Write the planes for `coordinates` [n, width] at the start of `codes` [n, code_size]."""
        width = self._shape.shape[1]
        scratch = (
            np.zeros(width, np.float32),
            np.empty((TOGETHER, width), np.int32),
            np.empty((TOGETHER, 4, width), np.int16),
            aligned_zeros((TOGETHER, STATES), np.uint8),
            np.zeros((width, TOGETHER, 4), np.uint64),
        )
        _encode(coordinates, self._depths, self._shape, self._labels, self._picks, *scratch, codes)


@inlined
def _nearest(values: Lanes, places: Lanes, subset: int, middle: Lanes, bend: Lanes, levels: Any, start: int) -> Lanes:
    """Store the nearest levels in a subset, and return their squared errors."""
    found = minimum(maximum(rounded((places - subset) * 0.25), 0), middle * 0.5 - 0.75) * 4 + subset
    store(levels[subset], start, convert(convert(found, np.int32), np.int16))
    centred = found - middle
    errors = values + centred / (centred * centred * bend - 1)
    return errors * errors


@inlined
def _as_byte(costs: Lanes) -> Lanes:
    return convert(minimum(minimum(costs + 0.5, costs * (1 / 32) + KNEE), 255), np.int32)


@inlined
def _price_branches(row: Floats, shape: Floats, values: Floats, costs: NDArray[np.int32], levels: Any) -> None:
    """For each coordinate, the best level of each subset, and their four costs as the bytes of one word."""
    for position in range(len(row)):
        values[position] = row[position] * shape[UNSTRETCH, position]
    energy = splat(np.float32(0), LANES)
    for start in range(0, len(values), LANES):
        energy += load(values, start, LANES) * load(values, start, LANES) * load(shape[ENERGY], start, LANES)
    factor = np.float32(1) / max(np.sqrt(total(energy)), np.float32(1e-30))
    for start in range(0, len(values), LANES):
        scaled = load(values, start, LANES) * factor
        middle, bend = load(shape[MIDDLE], start, LANES), load(shape[BEND], start, LANES)
        places = (scaled + scaled) / (square_root(scaled * scaled * bend * 4 + 1) + 1) + middle
        error0 = _nearest(scaled, places, np.int64(0), middle, bend, levels, start)
        error1 = _nearest(scaled, places, np.int64(1), middle, bend, levels, start)
        error2 = _nearest(scaled, places, np.int64(2), middle, bend, levels, start)
        error3 = _nearest(scaled, places, np.int64(3), middle, bend, levels, start)
        least, weights = minimum(minimum(error0, error1), minimum(error2, error3)), load(shape[COST], start, LANES)
        low = _as_byte((error0 - least) * weights) | _as_byte((error1 - least) * weights) << 8
        high = _as_byte((error2 - least) * weights) | _as_byte((error3 - least) * weights) << 8
        store(costs, start, low | high << 16)


@inlined
def _butterflies(low: Lanes, high: Lanes, costs: Lanes, picks: Bytes, half: int, turns: Turns, at: int) -> Lanes:
    """From 64 states and the 64 that differ in their oldest bit, the 128 that follow. `turns` records who won."""
    straight, crossed = lookup(costs, load(picks, half * 64, 64)), lookup(costs, load(picks, 128 + half * 64, 64))
    even_low, even_high = capped_sum(low, straight), capped_sum(high, crossed)
    odd_low, odd_high = capped_sum(low, crossed), capped_sum(high, straight)
    store(turns, at + half, splat(mask_bits(even_high < even_low), 1))
    store(turns, at + half + 2, splat(mask_bits(odd_high < odd_low), 1))
    return interleave(minimum(even_low, even_high), minimum(odd_low, odd_high))


@inlined
def _advance(costs: NDArray[np.int32], start: int, lane: int, picks: Bytes, paths: Bytes, turns: Turns) -> None:
    """Extend a row's `paths`, the cost of the best way to each state, by four steps. The cheapest then costs 0."""
    low, high = load(paths, lane * STATES, 128), load(paths, lane * STATES + 128, 128)
    for offset in range(4):
        prices = reinterpret(splat(costs[lane, np.uint64(start + offset)], 16), np.uint8)
        at = ((start + offset) * TOGETHER + lane) * 4
        following = _butterflies(lower(low), lower(high), prices, picks, 0, turns, at)
        high = _butterflies(upper(low), upper(high), prices, picks, 1, turns, at)
        low = following
    cheapest = smallest(minimum(low, high))
    store(paths, lane * STATES, low - cheapest)
    store(paths, lane * STATES + 128, high - cheapest)


@inlined
def _cheapest_state(paths: Bytes, lane: int) -> int:
    for start in range(0, STATES, 64):
        found = mask_bits(load(paths, lane * STATES + start, 64) < 1)
        if found:
            return int(start + lowest_bit(found))
    return 0


@inlined
def _step_back(state: int, position: int, lane: int, labels: Bytes, turns: Turns, subsets: NDArray[np.int32]) -> int:
    """Note the subset that led to `state`, and return the state before."""
    word = total(load(turns, (position * TOGETHER + lane) * 4 + 2 * (state & 1) + (state >> 7), 1))
    branch = state | (np.int64(word) >> (state >> 1 & 63) & 1) << 8
    subsets[lane, np.uint64(position)] = labels[np.uint64(branch)]
    return int(branch >> 1)


@inlined
def _write_planes(subsets: NDArray[np.int32], levels: NDArray[np.int16], depths: Bytes, code: Bytes) -> None:
    column = 0
    for group in range(len(depths)):
        wanted, chosen = convert(load(subsets, group * GROUP, GROUP), np.int16), splat(np.int16(0), GROUP)
        for subset in range(4):
            chosen |= load(levels[subset], group * GROUP, GROUP) * convert(wanted == subset, np.int16)
        chosen <<= 15 - np.int64(depths[group])
        for _ in range(depths[group]):
            code[np.uint64(column)] = mask_bits(chosen < 0)
            chosen, column = chosen + chosen, column + 1


@kernel
def _encode(
    rows: Floats,
    depths: Bytes,
    shape: Floats,
    labels: Bytes,
    picks: Bytes,
    values: Floats,
    costs: NDArray[np.int32],
    levels: NDArray[np.int16],
    paths: Bytes,
    turns: Turns,
    codes: Bytes,
) -> None:
    width, subsets = len(depths) * GROUP, costs  # the costs are spent by the time that subsets are noted
    for first in range(0, len(rows), TOGETHER):
        count = min(TOGETHER, len(rows) - first)
        for lane in range(count):
            _price_branches(rows[first + lane], shape, values, costs[lane], levels[lane])
            store(paths, lane * STATES, splat(np.uint8(255), STATES))
            paths[lane, 0] = 0
        for start in range(0, width, 4):
            for lane in range(count):
                _advance(costs, start, lane, picks, paths, turns)
        store(turns, 0, splat(np.uint64(0), FIRST_TURNS))  # all paths start from state 0, whatever they cost
        state0, state1 = _cheapest_state(paths, 0), _cheapest_state(paths, 1)
        state2, state3 = _cheapest_state(paths, 2), _cheapest_state(paths, 3)
        for position in range(width - 1, -1, -1):
            state0 = _step_back(state0, position, 0, labels, turns, subsets)
            state1 = _step_back(state1, position, 1, labels, turns, subsets)
            state2 = _step_back(state2, position, 2, labels, turns, subsets)
            state3 = _step_back(state3, position, 3, labels, turns, subsets)
        for lane in range(count):
            _write_planes(subsets[lane], levels[lane], depths, codes[first + lane])
