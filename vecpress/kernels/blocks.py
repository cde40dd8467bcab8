"""Blocks: how an index lays out planes, so that one cache line holds four columns of sixteen rows.

Columns are sorted by importance and cut into spans of sixteen. Each span has its own stretch of memory, so reading
the first few spans of many rows reads nothing else. The last span may be narrower; nothing is padded.

A block's part of a span is a tile. The whole spans past the head may be transposed: their memory then holds row after
row, since they are read a row at a time, and a row's bytes should fill few cache lines and one page.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vecpress.arrays import Bytes, Floats, Ints
from vecpress.kernels.jit import inlined, kernel
from vecpress.kernels.simd import Lanes, join, keep_loops_rolled, load, lower, prefetch, splat, store, upper
from vecpress.kernels.targets import lookup, transposed

BLOCK = 16  # rows
SPAN = 16  # columns
LINE = 64
TILE_BYTES = BLOCK * SPAN
DIAGONAL = np.eye(SPAN, dtype=np.uint8) * np.uint8(255)

Bits = NDArray[np.uint16]  # [blocks], a bit for each slot
Order = NDArray[np.uint32]  # [columns], the plane that each column holds


class Rows(NamedTuple):
    """A segment as the scan reads it. A row's slot is its position."""

    data: Bytes  # flat, and TILE_BYTES longer than the rows need: the scan reads a whole tile from a narrow span too
    terms: Floats  # [blocks, 2, BLOCK], scales and offsets
    id_words: NDArray[np.uint32]  # one word for each slot, or two if any id needs them
    alive: Bits
    first_transposed: int  # the first span that is transposed


@inlined
def tile_at(span: int, block: int, blocks: int, columns: int) -> int:
    """Where a block's part of a span starts in the data."""
    return span * blocks * TILE_BYTES + block * BLOCK * min(SPAN, columns - span * SPAN)


@inlined
def prefetch_tile(data: Bytes, at: int) -> None:
    for line in range(0, TILE_BYTES, LINE):
        prefetch(data, at + line)


@inlined
def _from_tile(data: Bytes, at: int, lane: Lanes) -> Lanes:
    found = splat(np.uint8(0), LINE)
    for line in range(0, TILE_BYTES, LINE):
        found |= lookup(load(data, at + line, LINE), lane) & load(DIAGONAL, line, LINE)
    halved = lower(found) | upper(found)
    return lower(halved) | upper(halved)


@inlined
def transposed_part(rows: Rows, columns: int, slot: int) -> tuple[int, int]:
    """Where a row's transposed columns start in the data, and how many they are. With none, that is not positive."""
    size = ((columns >> 4) - rows.first_transposed) * SPAN
    return rows.first_transposed * len(rows.alive) * TILE_BYTES + slot * size, size


@inlined
def _four_rows(data: Bytes, at: int, size: int) -> Lanes:
    front = join(load(data, at, SPAN), load(data, at + size, SPAN))
    return join(front, join(load(data, at + 2 * size, SPAN), load(data, at + 3 * size, SPAN)))


@inlined
def as_tile(data: Bytes, at: int, size: int) -> Lanes:
    """The tile of a transposed span, whose sixteen rows lie `size` apart."""
    front = join(_four_rows(data, at, size), _four_rows(data, at + 4 * size, size))
    back = join(_four_rows(data, at + 8 * size, size), _four_rows(data, at + 12 * size, size))
    return transposed(join(front, back))


@inlined
def prefetch_row(rows: Rows, columns: int, slot: int) -> None:
    """Start reading what the scan has not: the transposed columns, and the narrow span after them."""
    keep_loops_rolled()
    at, size = transposed_part(rows, columns, slot)
    for line in range(at & -LINE, at + size, LINE):
        prefetch(rows.data, line)
    prefetch_tile(rows.data, tile_at(columns >> 4, slot >> 4, len(rows.alive), columns) * (columns & 15 > 0))


@inlined
def read_row(rows: Rows, columns: int, slot: int, row: Bytes) -> None:
    """Copy a row's columns into `row`, which is a LINE longer."""
    keep_loops_rolled()
    lane, stride, whole = splat(np.uint8(slot & 15), LINE), len(rows.alive) * TILE_BYTES, columns >> 4
    for span in range(min(rows.first_transposed, whole)):
        store(row, span * SPAN, _from_tile(rows.data, span * stride + (slot >> 4) * TILE_BYTES, lane))
    at, size = transposed_part(rows, columns, slot)
    for done in range(0, size, LINE):
        store(row, rows.first_transposed * SPAN + done, load(rows.data, at + done, LINE))
    if columns & 15:
        store(row, whole * SPAN, _from_tile(rows.data, tile_at(whole, slot >> 4, len(rows.alive), columns), lane))


@kernel
def read_rows(
    data: Bytes,
    terms: Floats,
    id_words: NDArray[np.uint32],
    alive: Bits,
    first_transposed: int,
    order: Order,
    slots: Ints,
    row: Bytes,
    planes: Bytes,
) -> None:
    rows = Rows(data, terms, id_words, alive, first_transposed)  # Numba is slow to dispatch on tuples
    for index in range(len(slots)):
        read_row(rows, len(order), slots[index], row)
        for column in range(len(order)):
            planes[index, order[column]] = row[column]


@kernel
def write_rows(
    data: Bytes,
    terms: Floats,
    id_words: NDArray[np.uint32],
    alive: Bits,
    first_transposed: int,
    order: Order,
    slots: Ints,
    planes: Bytes,
) -> None:
    rows = Rows(data, terms, id_words, alive, first_transposed)
    for row in range(len(slots)):
        start, size = transposed_part(rows, len(order), slots[row])
        for first in range(0, len(order), SPAN):
            at, stride = tile_at(first // SPAN, slots[row] >> 4, len(alive), len(order)) + (slots[row] & 15), BLOCK
            if 0 <= first - first_transposed * SPAN < size:
                at, stride = start + first - first_transposed * SPAN, 1
            for column in range(min(SPAN, len(order) - first)):
                data[np.uint64(at + column * stride)] = planes[row, order[np.uint64(first + column)]]
