"""Planes: the one layout in which the kernels read every integer codec.

Coordinates come in groups of eight. A group has one byte, a plane, for each bit of its levels, highest first.
Side data follows the last group. Ternary has one plane a group, which holds five base-3 digits.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vecpress.arrays import Bytes, Floats
from vecpress.kernels.jit import kernel
from vecpress.kernels.simd import splat, store

GROUP = 8
BINARY_DIGITS = ((np.arange(256)[:, None] >> np.arange(GROUP) & 1) - 0.5).astype(np.float32)
TERNARY_DIGITS = np.pad(np.arange(256)[:, None] // 3 ** np.arange(5) % 3 - 1, ((0, 0), (0, 3))).astype(np.float32)
NO_DIGITS, NO_PARITY = np.zeros((0, GROUP), np.float32), np.zeros((0, 256), np.uint64)


class Grid(NamedTuple):
    """What planes mean: a level s, counted from the middle of its range, stands for stretch * s / (1 - bend * s²)."""

    depths: Bytes  # [groups], the number of planes
    bends: Floats  # [groups], equal where the depths are
    stretch: Floats  # [groups * 8]; zero for padding
    digits: Floats = NO_DIGITS  # TERNARY_DIGITS, unless the planes hold bits
    parity: NDArray[np.uint64] = NO_PARITY  # from `parity_tables` if a trellis implies one more plane


class Packing:
    """Levels of `bits` bits packed lowest bit first, as FAISS and Clark Hash keep them, and then `side` bytes."""

    def __init__(self, count: int, bits: int, side: int = 0) -> None:
        self.bits, self.side = bits, side
        self.groups = -(-count // GROUP)
        self.code_size = -(-count * bits // 8) + side

    def grid(self, stretch: Floats) -> Grid:
        """The grid on which these levels are `stretch` [count] apart."""
        return Grid(
            np.full(self.groups, self.bits, np.uint8),
            np.zeros(self.groups, np.float32),
            np.pad(stretch.astype(np.float32), (0, self.groups * GROUP - len(stretch))),
        )

    def to_planes(self, codes: Bytes) -> Bytes:
        return self._moved(codes, self.groups * self.bits + self.side, True)

    def from_planes(self, planes: Bytes) -> Bytes:
        return self._moved(planes, self.code_size, False)

    def _moved(self, source: Bytes, width: int, to_planes: bool) -> Bytes:
        if self.bits == 1:
            return source
        target = np.empty((len(source), width), np.uint8)
        scratch = np.zeros((2, self.groups * self.bits + 8), np.uint8)
        _move_bits(source, _bit_moves(self.bits, to_planes), self.side, scratch, target)
        return target


@cache
def _bit_moves(bits: int, to_planes: bool) -> NDArray[np.uint64]:
    """For each byte of a group and each of its values, the bits that it sets in the other layout: [bits, 256]."""
    packed = np.arange(GROUP * bits)
    in_planes = (bits - 1 - packed % bits) * GROUP + packed // bits
    places = (in_planes if to_planes else np.argsort(in_planes)).astype(np.uint64).reshape(bits, 1, GROUP)
    return np.asarray(((BINARY_DIGITS > 0).astype(np.uint64) << places).sum(axis=2), np.uint64)


@kernel
def _move_bits(source: Bytes, moves: NDArray[np.uint64], side: int, scratch: Bytes, target: Bytes) -> None:
    given, moved = scratch[0], scratch[1]
    length, width = source.shape[1] - side, target.shape[1] - side
    for row in range(len(source)):
        for column in range(length):
            given[column] = source[row, column]
        for start in range(0, len(given) - 8, len(moves)):
            word = np.uint64(0)
            for byte in range(len(moves)):
                word |= moves[byte, given[np.uint64(start + byte)]]
            store(moved, start, splat(word, 1))
        for column in range(width):
            target[row, column] = moved[column]
        for column in range(side):
            target[row, width + column] = source[row, length + column]
