"""From planes to coordinates, 32 at a time.

A run is up to four groups of one depth. The same plane of each makes a word, whose bit j belongs to coordinate j of
the run. The decoder reads rows in which the bytes of each word lie together, in any order of the words.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vecpress.arrays import Bytes, Floats
from vecpress.kernels.blocks import Order
from vecpress.kernels.jit import inlined, kernel
from vecpress.kernels.matrix import aligned_zeros
from vecpress.kernels.planes import GROUP, Grid
from vecpress.kernels.simd import Lanes, convert, join, keep_loops_rolled, load, load_word, multiply_add, splat, store

RUN = 4  # groups
HALF = 16  # of a run's coordinates
RUN_WIDTH = RUN * GROUP
SHIFTS = np.arange(HALF, dtype=np.int32)
# The columns of `Decoder.runs`, and those of `Decoder.shapes` after the stretch.
FIRST, DEPTH, STATE_SHIFT = range(3)
MIDDLE, BEND = RUN_WIDTH, RUN_WIDTH + 1


class Decoder(NamedTuple):
    runs: NDArray[np.uint32]  # [runs, 3]
    places: NDArray[np.uint32]  # [words], where in a row each starts; run by run, the highest plane first
    shapes: Floats  # [runs, 48]; the stretch is zero past the end of a run
    digits: Floats
    parity: NDArray[np.uint64]


def runs_of(grid: Grid) -> list[range]:
    """The groups of each run."""
    edges = [0, *(np.flatnonzero(np.diff(grid.depths)) + 1).tolist(), len(grid.depths)]
    spans = pairwise(edges)
    return [range(first, min(first + RUN, stop)) for start, stop in spans for first in range(start, stop, RUN)]


def words_of(grid: Grid) -> list[range]:
    """The planes of each word, as columns of a code."""
    starts = [0, *np.cumsum(grid.depths, dtype=np.int64).tolist()]
    return [
        range(plane, starts[run.stop], int(grid.depths[run.start]))
        for run in runs_of(grid)
        for plane in range(starts[run.start], starts[run.start + 1])
    ]


def new_decoder(grid: Grid, order: Order) -> Decoder:
    """A decoder for rows whose columns hold the planes in `order`."""
    runs = runs_of(grid)
    firsts, sizes = np.array([(run.start, len(run)) for run in runs]).T
    depths, lanes = grid.depths[firsts].astype(np.int64), np.arange(RUN_WIDTH)
    shapes = aligned_zeros((len(runs), RUN_WIDTH + HALF), np.float32)
    stretch = grid.stretch.take(firsts[:, None] * GROUP + lanes, mode="clip")
    shapes[:, :RUN_WIDTH] = stretch * (lanes < sizes[:, None] * GROUP)
    shapes[:, MIDDLE], shapes[:, BEND] = (2 ** (depths + bool(len(grid.parity))) - 1) / 2, -grid.bends[firsts]
    return Decoder(
        np.stack([firsts * GROUP, depths, RUN_WIDTH + 8 * (sizes - 1)], axis=1).astype(np.uint32),
        np.argsort(order)[[word.start for word in words_of(grid)]].astype(np.uint32),
        shapes,
        grid.digits,
        grid.parity,
    )


@inlined
def _with_plane(levels: Lanes, word: np.uint32) -> Lanes:
    """Lane j holds the levels of coordinates j and j + 16, in its lower and upper half."""
    return (levels << 1) | ((splat(np.int32(word), HALF) >> load(SHIFTS, 0, HALF)) & 0x10001)


@inlined
def decode_run(row: Bytes, run: int, word: int, state: int, decoder: Decoder) -> tuple[Lanes, Lanes, int]:
    """Both halves of a run whose first word is `word`, and the trellis state after it. `row` has 3 bytes to spare."""
    keep_loops_rolled()
    shape, digits, parity = decoder.shapes[run], decoder.digits, decoder.parity
    if len(digits):
        at = decoder.places[np.uint64(word)]
        low = join(load(digits, row[at] * GROUP, GROUP), load(digits, row[at + np.uint32(1)] * GROUP, GROUP))
        at += np.uint32(2)
        high = join(load(digits, row[at] * GROUP, GROUP), load(digits, row[at + np.uint32(1)] * GROUP, GROUP))
    else:
        levels, plane = splat(np.int32(0), HALF), np.uint32(0)
        for index in range(word, word + decoder.runs[run, DEPTH]):
            plane = load_word(row, decoder.places[np.uint64(index)])
            levels = _with_plane(levels, plane)
        if len(parity):
            entry = parity[0, np.uint8(plane)] ^ parity[1, np.uint8(plane >> 8)] ^ parity[2, np.uint8(plane >> 16)]
            entry = entry ^ parity[3, np.uint8(plane >> 24)] ^ parity[RUN, np.uint8(state)]
            levels = _with_plane(levels, np.uint32(entry))
            state = int(np.int64(entry >> decoder.runs[run, STATE_SHIFT]))
        low = convert(levels & 0xFFFF, np.float32) - shape[MIDDLE]
        high = convert(levels >> 16, np.float32) - shape[MIDDLE]
        if len(parity):
            low, high = low / (low * low * shape[BEND] + 1), high / (high * high * shape[BEND] + 1)
    return low * load(shape, 0, HALF), high * load(shape, HALF, HALF), state


@inlined
def product(row: Bytes, weights: Floats, decoder: Decoder) -> Lanes:
    """Partial sums of a row's coordinates times `weights` [width + RUN_WIDTH]."""
    sums = more = splat(np.float32(0), HALF)
    word = state = 0
    for run in range(len(decoder.runs)):
        low, high, state = decode_run(row, run, word, state, decoder)
        sums = multiply_add(low, load(weights, decoder.runs[run, FIRST], HALF), sums)
        more = multiply_add(high, load(weights, decoder.runs[run, FIRST] + HALF, HALF), more)
        word += decoder.runs[run, DEPTH]
    return sums + more


class Coordinates:
    """Reads planes as a codec lays them out: group by group."""

    def __init__(self, grid: Grid) -> None:
        self._order = np.array([plane for word in words_of(grid) for plane in word], np.uint32)
        self._decoder, self._width = new_decoder(grid, self._order), len(grid.stretch)

    def __call__(self, planes: Bytes) -> Floats:
        """The coordinates [n, width] of `planes` [n, columns]."""
        flat = np.empty(len(planes) * self._width + RUN_WIDTH, np.float32)
        _decode(planes, self._order, *self._decoder, np.empty(len(self._order) + RUN, np.uint8), self._width, flat)
        return flat[:-RUN_WIDTH].reshape(-1, self._width)


@kernel
def _decode(
    planes: Bytes,
    order: Order,
    runs: NDArray[np.uint32],
    places: NDArray[np.uint32],
    shapes: Floats,
    digits: Floats,
    parity: NDArray[np.uint64],
    row: Bytes,
    width: int,
    flat: Floats,
) -> None:
    decoder = Decoder(runs, places, shapes, digits, parity)
    for index in range(len(planes)):
        for column in range(len(order)):
            row[column] = planes[index, order[column]]
        word = state = 0
        for run in range(len(runs)):
            low, high, state = decode_run(row, run, word, state, decoder)
            store(flat, index * width + runs[run, FIRST], join(low, high))
            word += runs[run, DEPTH]
