"""Kernels for the float codecs. Halves are converted in integer arithmetic, which vectorises on every target."""

import numpy as np
from numpy.typing import NDArray

from vecpress.arrays import Bytes, Floats
from vecpress.kernels.jit import inlined, kernel
from vecpress.kernels.rows import COSINE, L2
from vecpress.kernels.simd import load, multiply_add, prefetch, splat, total

REBIAS = np.int32((127 - 15) << 23)  # between the two formats' exponents
AHEAD = 4096  # bytes
WIDE = 32  # lanes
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


@kernel
def widen(halves: NDArray[np.uint16], values: Floats) -> None:
    for index in range(len(values)):
        size = np.int32(halves[index] & 0x7FFF)
        value = (
            np.float32(size) * np.float32(2.0**-24)
            if size < 0x400
            else np.int32((size << 13) + REBIAS).view(np.float32)
        )
        values[index] = -value if halves[index] & 0x8000 else value


@inlined
def _score(query: Floats, row: Floats, metric: int) -> float:
    """`query` has length 1 under cosine."""
    products = squares = splat(np.float32(0), WIDE)
    whole, product, square = len(row) // WIDE * WIDE, np.float32(0), np.float32(0)
    for start in range(0, whole, WIDE):
        values, asked = load(row, start, WIDE), load(query, start, WIDE)
        values = values - asked if metric == L2 else values
        products, squares = multiply_add(values, asked, products), multiply_add(values, values, squares)
    for place in range(whole, len(row)):
        value = row[place] - query[place] if metric == L2 else row[place]
        product, square = product + value * query[place], square + value * value
    product, square = product + total(products), square + total(squares)
    if metric == COSINE:
        return float(product / max(np.sqrt(square), np.float32(1e-30)))
    return float(-square if metric == L2 else product)


@kernel
def score_rows(queries: Floats, codes: Bytes, metric: int, scratch: Floats, scores: Floats) -> None:
    """The `scores` [n_queries, n] of `codes` [n, code_size] of floats or halves, in one pass over them."""
    for index in range(len(codes)):
        for line in range(0, codes.shape[1], 64):
            prefetch(codes, index * codes.shape[1] + line + AHEAD)
        row = scratch
        if codes.shape[1] == 2 * len(scratch):
            widen(codes[index].view(np.uint16), scratch)
        else:
            row = codes[index].view(np.float32)
        for query in range(len(queries)):
            scores[query, index] = _score(queries[query], row, metric)
