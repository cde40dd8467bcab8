"""Encoding for the scalar codecs and Clark Hash: round each value to a level, and pack the levels."""

import numpy as np
from numpy.typing import NDArray

from vecpress.arrays import Bytes, Floats
from vecpress.kernels.jit import inlined, kernel
from vecpress.kernels.simd import convert, load, reinterpret, splat, square_root, store

ROWS = 16  # Clark Hash sums in a fixed order, so its lanes are rows


@inlined
def _pack(levels: Bytes, bits: int, code: Bytes) -> None:
    """Pack `levels`, which is from `level_scratch` and ends in zeros, into `code`. `levels` is overwritten."""
    if bits == 4:
        for start in range(0, len(levels) - 8, 64):
            pairs = reinterpret(load(levels, start, 64), np.uint16)
            store(levels, start // 2, convert(pairs | (pairs >> 4), np.uint8))
    elif bits < 8:
        for group in range(-(-len(code) // bits)):
            word = reinterpret(load(levels, group * 8, 8), np.uint64)
            word = (word & 0x00FF00FF00FF00FF) | ((word >> 8) & 0x00FF00FF00FF00FF) << bits
            word = (word & 0x0000FFFF0000FFFF) | ((word >> 16) & 0x0000FFFF0000FFFF) << 2 * bits
            store(levels, group * bits, (word & 0xFFFFFFFF) | (word >> 32) << 4 * bits)
    for column in range(len(code)):
        code[column] = levels[column]


def level_scratch(count: int) -> Bytes:
    return np.empty(-(-count // 64) * 64 + 8, np.uint8)


@kernel
def encode_scalars(vectors: Floats, factors: Floats, rule: Floats, top: int, levels: Bytes, codes: Bytes) -> None:
    """Encode `vectors` [n, dim], each times its factor [n], as levels 0 to `top`.

    With two or three levels, `rule` [2, dim] holds the thresholds. With more, the lowest level and levels per unit.
    """
    dim = vectors.shape[1]
    for row in range(len(vectors)):
        vector, factor, code = vectors[row], factors[row], codes[row]
        for position in range(dim, len(levels)):
            levels[position] = 0
        if top <= 2:
            for position in range(dim):
                value = vector[position] * factor
                levels[position] = np.uint8(value > rule[0, position]) + np.uint8(value >= rule[1, position])
        else:
            for position in range(dim):
                level = (vector[position] * factor - rule[0, position]) * rule[1, position]
                levels[position] = np.int32(np.rint(min(max(level, np.float32(0)), np.float32(top))))
        if top == 2:
            for column in range(len(code)):
                at = np.uint64(5 * column)
                rest = levels[at + np.uint64(2)] + 3 * levels[at + np.uint64(3)] + 9 * levels[at + np.uint64(4)]
                code[column] = levels[at] + 3 * levels[at + np.uint64(1)] + 9 * rest
        else:
            _pack(levels, 1 if top == 1 else 4 if top == 15 else 8, code)


@kernel
def sketch_rows(
    vectors: Floats, buckets: NDArray[np.int32], signs: Floats, sums: Floats, sketches: Floats, lengths: Floats
) -> None:
    """Clark Hash's sketches [n, m] and lengths [n], in the order and precision of its definition.

    `buckets` and `signs` are [dim, s], and `sums` is scratch [m + dim, ROWS].
    """
    count, dim = vectors.shape
    width = sketches.shape[1]
    zero = splat(np.float32(0), ROWS)
    for first in range(0, count, ROWS):
        rows = min(ROWS, count - first)
        for lane in range(rows):
            for position in range(dim):
                sums[np.uint64(width + position), lane] = vectors[np.uint64(first + lane), position]
        for bucket in range(width):
            store(sums, bucket * ROWS, zero)
        energy = zero
        for position in range(dim):
            values = load(sums, (width + position) * ROWS, ROWS)
            energy += values * values
            for repeat in range(buckets.shape[1]):
                at = buckets[position, repeat] * ROWS
                store(sums, at, load(sums, at, ROWS) + values * signs[position, repeat])
        store(sums, width * ROWS, square_root(energy))
        for lane in range(rows):
            length = lengths[first + lane] = sums[width, lane]
            factor = np.sqrt(np.float32(width)) / length if length > 0 else np.float32(0)
            for bucket in range(width):
                sketches[np.uint64(first + lane), bucket] = sums[bucket, lane] * factor


@kernel
def encode_sketches(sketches: Floats, clip: np.float32, bits: int, side: int, levels: Bytes, codes: Bytes) -> None:
    """Clark Hash's levels for `sketches` [n, m], packed into all but the last `side` bytes of `codes`."""
    top = np.float32((1 << bits) - 1)
    for row in range(len(sketches)):
        for position in range(sketches.shape[1], len(levels)):
            levels[position] = 0
        for position in range(sketches.shape[1]):
            level = (min(max(sketches[row, position], -clip), clip) + clip) / (clip + clip) * top
            levels[position] = np.int32(np.float64(level) + 0.5)
        _pack(levels, bits, codes[row, : codes.shape[1] - side])
