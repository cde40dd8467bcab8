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
from vecpress.kernels.jit import inlined, kernel, step
from vecpress.kernels.matrix import aligned_zeros
from vecpress.kernels.planes import GROUP, Grid
from vecpress.kernels.simd import (
    Lanes,
    convert,
    item,
    join,
    keep_apart,
    keep_loops_rolled,
    load,
    load_word,
    multiply_add,
    splat,
    store,
    total,
)

RUN = 4  # groups
HALF = 16  # of a run's coordinates
RUN_WIDTH = RUN * GROUP
SHIFTS = np.arange(HALF, dtype=np.int32)
# The columns of `Decoder.runs`, and those of `Decoder.shapes` after the stretch.
FIRST, END, LOWEST, STATE_SHIFT = range(4)  # the first coordinate, the word after the last, the last word's place
MIDDLE, BEND, SHAPE = RUN_WIDTH, RUN_WIDTH + 1, RUN_WIDTH + HALF


class Decoder(NamedTuple):
    runs: NDArray[np.uint32]  # [runs, 4]
    places: NDArray[np.uint32]  # [words], where in a row each starts; run by run, the highest plane first
    shapes: Floats  # [runs, SHAPE]; the stretch is zero past the end of a run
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
    shapes = aligned_zeros((len(runs), SHAPE), np.float32)
    stretch = grid.stretch.take(firsts[:, None] * GROUP + lanes, mode="clip")
    shapes[:, :RUN_WIDTH] = stretch * (lanes < sizes[:, None] * GROUP)
    shapes[:, MIDDLE], shapes[:, BEND] = (2 ** (depths + bool(len(grid.parity))) - 1) / 2, -grid.bends[firsts]
    places, ends = np.argsort(order)[[word.start for word in words_of(grid)]], depths.cumsum()
    return Decoder(
        np.stack([firsts * GROUP, ends, places[ends - 1], RUN_WIDTH + 8 * (sizes - 1)], axis=1).astype(np.uint32),
        places.astype(np.uint32),
        shapes,
        grid.digits,
        grid.parity,
    )


@inlined
def _with_plane(levels: Lanes, word: np.uint32) -> Lanes:
    """Lane j holds the levels of coordinates j and j + 16, in its lower and upper half."""
    return (levels << 1) | ((splat(np.int32(word), HALF) >> load(SHIFTS, 0, HALF)) & 0x10001)


@inlined
def decode_run(
    row: Bytes, run: int, word: np.int64, state: np.int64, decoder: Decoder
) -> tuple[Lanes, Lanes, np.int64]:
    """Both halves of a run whose first word is `word`, and the trellis state after it. `row` has 3 bytes to spare."""
    keep_loops_rolled()
    runs, shapes, digits, parity, shape = decoder.runs, decoder.shapes, decoder.digits, decoder.parity, run * SHAPE
    at = np.int64(item(runs, 4 * run + LOWEST))
    if len(digits):
        low = join(load(digits, item(row, at) * GROUP, GROUP), load(digits, item(row, at + 1) * GROUP, GROUP))
        high = join(load(digits, item(row, at + 2) * GROUP, GROUP), load(digits, item(row, at + 3) * GROUP, GROUP))
    else:
        levels = splat(np.int32(0), HALF)
        while word < item(runs, 4 * run + END):
            levels = _with_plane(levels, load_word(row, item(decoder.places, word)))
            word += 1
        if len(parity):
            entry = item(parity, item(row, at)) ^ item(parity, 256 + item(row, at + 1))
            entry ^= item(parity, 512 + item(row, at + 2)) ^ item(parity, 768 + item(row, at + 3))
            entry ^= item(parity, RUN * 256 + (state & 255))
            levels = _with_plane(levels, np.uint32(entry))
            state = np.int64(entry >> item(runs, 4 * run + STATE_SHIFT))
        low = convert(levels & 0xFFFF, np.float32) - item(shapes, shape + MIDDLE)
        high = convert(levels >> 16, np.float32) - item(shapes, shape + MIDDLE)
        if len(parity):
            bend = item(shapes, shape + BEND)
            low, high = low / (low * low * bend + 1), high / (high * high * bend + 1)
    return low * load(shapes, shape, HALF), high * load(shapes, shape + HALF, HALF), state


@step
def product(row: Bytes, weights: Floats, decoder: Decoder) -> np.float32:
    """The sum of a row's coordinates times `weights` [width + RUN_WIDTH]."""
    keep_loops_rolled()
    keep_apart()
    sums = more = splat(np.float32(0), HALF)
    word = state = np.int64(0)
    for run in range(len(decoder.runs)):
        low, high, state = decode_run(row, run, word, state, decoder)
        first = item(decoder.runs, 4 * run + FIRST)
        sums = multiply_add(low, load(weights, first, HALF), sums)
        more = multiply_add(high, load(weights, first + HALF, HALF), more)
        word = np.int64(item(decoder.runs, 4 * run + END))
    return np.float32(total(sums + more))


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
        word = state = np.int64(0)
        for run in range(len(runs)):
            low, high, state = decode_run(row, run, word, state, decoder)
            store(flat, index * width + runs[run, FIRST], join(low, high))
            word = np.int64(runs[run, END])
