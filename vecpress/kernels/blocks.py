"""Blocks: how an index lays out planes, so that one cache line holds four columns of sixteen rows.

Columns are sorted by importance and cut into spans of sixteen. Each span has its own stretch of memory, so reading
the first few spans of many rows reads nothing else. The last span may be narrower; nothing is padded.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vecpress.arrays import Bytes, Floats, Ints
from vecpress.kernels.jit import inlined, kernel
from vecpress.kernels.simd import prefetch

BLOCK = 16  # rows
SPAN = 16  # columns
LINE = 64
TILE_BYTES = BLOCK * SPAN

Order = NDArray[np.uint32]  # [columns], the plane that each column holds


class Rows(NamedTuple):
    """A segment as the scan reads it. A row's slot is its position."""

    data: Bytes  # flat, and TILE_BYTES longer than the rows need: the scan reads a whole tile from a narrow span too
    terms: Floats  # [blocks, 2, BLOCK], scales and offsets
    id_words: NDArray[np.uint32]  # one word for each slot, or two if any id needs them
    alive: NDArray[np.uint16]  # [blocks], a bit for each row


@inlined
def tile_at(span: int, block: int, blocks: int, columns: int) -> int:
    """Where a block's part of a span starts in the data."""
    return span * blocks * TILE_BYTES + block * BLOCK * min(SPAN, columns - span * SPAN)


@inlined
def prefetch_row(data: Bytes, blocks: int, columns: int, slot: int) -> None:
    for span in range(-(-columns // SPAN)):
        for line in range(0, TILE_BYTES, LINE):
            prefetch(data, tile_at(span, slot >> 4, blocks, columns) + line)


@inlined
def read_row(data: Bytes, blocks: int, order: Order, slot: int, planes: Bytes) -> None:
    whole = len(order) // SPAN
    for span in range(whole):
        at = span * blocks * TILE_BYTES + (slot >> 4) * TILE_BYTES + (slot & 15)
        for column in range(SPAN):
            planes[order[np.uint64(span * SPAN + column)]] = data[np.uint64(at + column * BLOCK)]
    at = tile_at(whole, slot >> 4, blocks, len(order)) + (slot & 15)
    for column in range(len(order) - whole * SPAN):
        planes[order[np.uint64(whole * SPAN + column)]] = data[np.uint64(at + column * BLOCK)]


@kernel
def read_rows(data: Bytes, blocks: int, order: Order, slots: Ints, planes: Bytes) -> None:
    for row in range(len(slots)):
        read_row(data, blocks, order, slots[row], planes[row])


@kernel
def write_rows(data: Bytes, blocks: int, order: Order, slots: Ints, planes: Bytes) -> None:
    for row in range(len(slots)):
        for first in range(0, len(order), SPAN):
            at = tile_at(first // SPAN, slots[row] >> 4, blocks, len(order)) + (slots[row] & 15)
            for column in range(min(SPAN, len(order) - first)):
                data[np.uint64(at + column * BLOCK)] = planes[row, order[np.uint64(first + column)]]
