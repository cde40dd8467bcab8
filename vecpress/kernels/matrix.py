"""Matrix products in integers, which are twice as fast as floats and give a row the same result in any batch."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vecpress.arrays import Floats, contiguous
from vecpress.kernels.jit import kernel, step
from vecpress.kernels.rows import LANES, inner, padded
from vecpress.kernels.simd import convert, load, load_words, rounded, splat, store
from vecpress.kernels.targets import REGISTER_BYTES, dot

TILE = 64 if REGISTER_BYTES == 64 else 16  # columns whose sums for four rows fit the registers
# Rows and columns are scaled to this length, so that no entry overflows int16 and no sum int32.
UNIT = 32_000


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(size + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    return np.ndarray(shape, dtype, buffer, start)


def as_tiles(columns: NDArray[Any]) -> NDArray[Any]:
    """`columns` [width, padded dim] of bytes or int16, for `multiply_tiles`: [tiles, words, a word of each]."""
    words = np.pad(np.ascontiguousarray(columns).view(np.int32), ((0, -len(columns) % TILE), (0, 0)))
    tiles = aligned_zeros((len(words) // TILE, words.shape[1], TILE), np.int32)
    tiles[:] = words.reshape(-1, TILE, words.shape[1]).transpose(0, 2, 1)
    return tiles.view(columns.dtype)


def from_tiles(tiles: NDArray[Any]) -> NDArray[Any]:
    """The columns that `as_tiles` was given, and its padding."""
    return np.ascontiguousarray(tiles.view(np.int32).transpose(0, 2, 1)).reshape(-1, tiles.shape[1]).view(tiles.dtype)


class Matrix:
    """A fixed matrix [dim, width], held as int16 entries and a scale for each column. It keeps about five digits."""

    def __init__(self, entries: NDArray[np.int16], scales: Floats | float = 1 / UNIT) -> None:
        dim, self.width = entries.shape
        self.tiles = as_tiles(np.pad(entries.T, ((0, 0), (0, padded(dim) - dim))))
        self.scales = np.zeros(padded(self.width), np.float32)
        self.scales[: self.width] = scales

    @classmethod
    def of(cls, matrix: Floats) -> "Matrix":
        scales = np.maximum(np.linalg.norm(matrix.astype(np.float64), axis=0), 1e-30) / UNIT
        return cls(np.rint(matrix / scales).astype(np.int16), scales.astype(np.float32))

    def apply(self, vectors: Floats) -> Floats:
        """`vectors` [n, dim or padded dim] times the matrix: [n, width]."""
        count, dim = vectors.shape
        if dim % LANES:
            vectors = np.pad(vectors, ((0, 0), (0, padded(dim) - dim)))
        if vectors.shape[1] != 2 * self.tiles.shape[1]:
            raise ValueError(f"vectors of dimension {dim} do not fit the matrix")
        products = np.empty((count, len(self.scales)), np.float32)
        words = np.empty((count, vectors.shape[1] // 2), np.int32)
        sums = np.empty((count, len(self.tiles) * TILE), np.int32)
        apply_matrix(contiguous(vectors, np.float32), self.tiles, self.scales, words, sums, products)
        return products if self.width == len(self.scales) else np.ascontiguousarray(products[:, : self.width])


@kernel
def apply_matrix(vectors: Floats, tiles: Any, scales: Floats, words: Any, sums: Any, products: Floats) -> None:
    for row in range(len(vectors)):
        factor = np.float32(UNIT) / max(np.sqrt(inner(vectors[row], vectors[row])), np.float32(1e-18))
        products[row, 0] = factor
        for start in range(0, vectors.shape[1], LANES):
            entries = convert(convert(rounded(load(vectors[row], start, LANES) * factor), np.int32), np.int16)
            store(words[row], start // 2, entries)
    multiply_tiles(words, words.shape[1], tiles, sums)
    for row in range(len(vectors)):
        factor = np.float32(1) / products[row, 0]
        for start in range(0, len(scales), LANES):
            values = convert(load(sums[row], start, LANES), np.float32)
            store(products[row], start, values * load(scales, start, LANES) * factor)


@step
def multiply_tiles(words: NDArray[np.int32], count: int, tiles: Any, sums: NDArray[np.int32]) -> None:
    """`sums` [n, tiles * TILE] of each column with the first `count` `words` of each row, whose entries match."""
    zero = splat(np.int32(0), TILE)
    whole = len(words) // 4 * 4
    for index in range(len(tiles)):
        tile = tiles[index]
        for row in range(0, whole, 4):
            first = second = third = fourth = zero
            for word in range(count):
                columns = load_words(tile, word * tile.shape[1], TILE)
                first = dot(first, columns, splat(words[row, word], TILE))
                second = dot(second, columns, splat(words[row + 1, word], TILE))
                third = dot(third, columns, splat(words[row + 2, word], TILE))
                fourth = dot(fourth, columns, splat(words[row + 3, word], TILE))
            store(sums[row], index * TILE, first)
            store(sums[row + 1], index * TILE, second)
            store(sums[row + 2], index * TILE, third)
            store(sums[row + 3], index * TILE, fourth)
        for row in range(whole, len(words)):
            first = zero
            for word in range(count):
                first = dot(first, load_words(tile, word * tile.shape[1], TILE), splat(words[row, word], TILE))
            store(sums[row], index * TILE, first)
