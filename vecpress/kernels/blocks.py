"""Blocks: how an index lays out planes, so that one cache line holds four columns of sixteen rows.

Columns are sorted by importance and cut into spans of sixteen. Each span has its own stretch of memory, so reading
the first few spans of many rows reads nothing else. The last span may be narrower; nothing is padded.

A block's part of a span is a tile. Whole tiles past the head may be transposed, to hold row after row: they are
read a row at a time, which then takes one cache line instead of four.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vecpress.arrays import Bytes, Floats, Ints
from vecpress.kernels.jit import inlined, kernel
from vecpress.kernels.simd import Lanes, keep_loops_rolled, load, lower, prefetch, splat, store, upper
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
    first_transposed: int  # the first span whose tiles are transposed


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
def is_transposed(rows: Rows, columns: int, span: int) -> bool:
    return (rows.first_transposed <= span) & (span < columns >> 4)


@inlined
def prefetch_row(rows: Rows, columns: int, slot: int) -> None:
    keep_loops_rolled()
    for span in range(-(-columns // SPAN)):
        at = tile_at(span, slot >> 4, len(rows.alive), columns)
        if is_transposed(rows, columns, span):
            prefetch(rows.data, at + (slot & 15) * SPAN)
        else:
            prefetch_tile(rows.data, at)


@inlined
def read_row(rows: Rows, columns: int, slot: int, row: Bytes) -> None:
    """Copy a row's columns into `row`, which has room for whole spans."""
    keep_loops_rolled()
    lane = splat(np.uint8(slot & 15), LINE)
    for span in range(-(-columns // SPAN)):
        at = tile_at(span, slot >> 4, len(rows.alive), columns)
        if is_transposed(rows, columns, span):
            store(row, span * SPAN, load(rows.data, at + (slot & 15) * SPAN, SPAN))
        else:
            store(row, span * SPAN, _from_tile(rows.data, at, lane))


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
def transpose_tiles(tiles: Bytes) -> None:
    for at in range(0, len(tiles), TILE_BYTES):
        store(tiles, at, transposed(load(tiles, at, TILE_BYTES)))


@kernel
def write_rows(data: Bytes, blocks: int, order: Order, slots: Ints, planes: Bytes) -> None:
    for row in range(len(slots)):
        for first in range(0, len(order), SPAN):
            at = tile_at(first // SPAN, slots[row] >> 4, blocks, len(order)) + (slots[row] & 15)
            for column in range(min(SPAN, len(order) - first)):
                data[np.uint64(at + column * BLOCK)] = planes[row, order[np.uint64(first + column)]]
