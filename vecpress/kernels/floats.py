"""Kernels for the float codecs."""

import numpy as np
from numpy.typing import NDArray

from vecpress.arrays import Bytes, Floats
from vecpress.kernels.jit import inlined, kernel
from vecpress.kernels.rows import COSINE, L2
from vecpress.kernels.simd import (
    Lanes,
    convert,
    load,
    load_words,
    multiply_add,
    prefetch,
    reinterpret,
    splat,
    store,
    total,
)
from vecpress.kernels.targets import CONVERTS_HALVES, from_halves

REBIAS = np.int32((127 - 15) << 23)  # between the two formats' exponents
AHEAD = 4096  # bytes
WIDE = 16  # lanes
WIDE_HALVES = 2 * WIDE  # bytes
SMALLEST_NORMAL = np.float32(2.0**-14)


@kernel
def narrow(values: Floats, halves: NDArray[np.uint16]) -> None:
    """Round `values`, all within float16's range, to the nearest even half."""
    for index in range(len(values)):
        bits = np.float32(values[index]).view(np.int32)
        size = np.int32(bits & 0x7FFFFFFF)
        normal = np.int32(size - REBIAS + 0xFFF + (size >> 13 & 1)) >> 13
        tiny = np.float32(abs(values[index]) + np.float32(0.5)).view(np.int32) & 0x7FF
        halves[index] = (tiny if abs(values[index]) < SMALLEST_NORMAL else normal) | (bits >> 16 & 0x8000)


@inlined
def _widened(halves: Lanes) -> Lanes:
    if CONVERTS_HALVES:
        return from_halves(halves)
    # A half below the normal range is read as if it had a leading one, which is then taken off.
    bits = convert(halves, np.int32)
    size = (bits & 0x7FFF) << 13
    tiny = convert(size < 1 << 23, np.int32)
    value = reinterpret(size + REBIAS + (tiny << 23), np.float32) - convert(tiny, np.float32) * SMALLEST_NORMAL
    return reinterpret(reinterpret(value, np.int32) | (bits & 0x8000) << 16, np.float32)


@kernel
def widen(halves: NDArray[np.uint16], values: Floats) -> None:
    whole = len(values) // WIDE * WIDE
    for start in range(0, whole, WIDE):
        store(values, start, _widened(load(halves, start, WIDE)))
    for index in range(whole, len(values)):
        store(values, index, _widened(load(halves, index, 1)))


@inlined
def _add(values: Lanes, asked: Lanes, metric: int, products: Lanes, squares: Lanes) -> tuple[Lanes, Lanes]:
    values = values - asked if metric == L2 else values
    return multiply_add(values, asked, products), multiply_add(values, values, squares)


@kernel
def score_rows(queries: Floats, codes: Bytes, metric: int, scores: Floats) -> None:
    """The `scores` [n_queries, n] of `codes` [n, code_size] of floats or halves. Cosine takes unit queries."""
    dim, size = queries.shape[1], codes.shape[1]
    whole, is_half = dim // WIDE * WIDE, size == 2 * dim
    for row in range(len(codes)):
        for line in range(0, size, 64):
            prefetch(codes, row * size + line + AHEAD)
        for query in range(len(queries)):
            products = squares = splat(np.float32(0), WIDE)
            product = square = splat(np.float32(0), 1)
            for start in range(0, whole, WIDE):
                if is_half:
                    values = _widened(reinterpret(load(codes[row], 2 * start, WIDE_HALVES), np.uint16))
                else:
                    values = reinterpret(load_words(codes[row], 4 * start, WIDE), np.float32)
                products, squares = _add(values, load(queries[query], start, WIDE), metric, products, squares)
            for place in range(whole, dim):
                if is_half:
                    value = _widened(reinterpret(load(codes[row], 2 * place, 2), np.uint16))
                else:
                    value = reinterpret(load_words(codes[row], 4 * place, 1), np.float32)
                product, square = _add(value, load(queries[query], place, 1), metric, product, square)
            dot, energy = total(products) + total(product), total(squares) + total(square)
            cosine = dot / max(np.sqrt(energy), np.float32(1e-30))
            scores[query, row] = cosine if metric == COSINE else -energy if metric == L2 else dot
