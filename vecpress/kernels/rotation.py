"""A seeded rotation of any even dimension that costs dim * log(dim) and needs no matrix."""

import math

import numpy as np
from numpy.typing import NDArray

from vecpress.arrays import Floats
from vecpress.kernels.jit import kernel
from vecpress.kernels.simd import deinterleave, interleave, load, lower, store, upper


def split_mix(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64 of each value. Unlike NumPy's generators, it can never change between releases."""
    mixed = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray(mixed ^ (mixed >> np.uint64(31)), np.uint64)


class Butterflies:
    """Passes that flip signs at random, then replace the two halves by their interleaved sums and differences."""

    def __init__(self, dim: int, seed: int) -> None:
        """`dim` is a multiple of 16."""
        passes = 2 * math.ceil(math.log2(dim))  # each input reaches each output twice over
        draws = split_mix(np.arange(passes * dim, dtype=np.uint64) + split_mix(np.array([seed], np.uint64))[0])
        self._signs = np.where(draws >> np.uint64(63), -1, 1).astype(np.float32).reshape(passes, dim)
        self._signs *= np.float32(math.sqrt(0.5))

    def apply(self, vectors: Floats) -> Floats:
        """Rotate `vectors` [n, dim] in place."""
        _rotate(vectors, self._signs, np.empty(vectors.shape[1], np.float32))
        return vectors

    def undo(self, vectors: Floats) -> Floats:
        """Rotate `vectors` [n, dim] back, in place."""
        _rotate_back(vectors, self._signs, np.empty(vectors.shape[1], np.float32))
        return vectors


@kernel
def _rotate(vectors: Floats, signs: Floats, scratch: Floats) -> None:
    half = len(scratch) // 2
    for row in range(len(vectors)):
        source, target = vectors[row], scratch
        for index in range(len(signs)):
            for start in range(0, half, 8):
                first = load(source, start, 8) * load(signs[index], start, 8)
                second = load(source, half + start, 8) * load(signs[index], half + start, 8)
                store(target, 2 * start, interleave(first + second, first - second))
            source, target = target, source


@kernel
def _rotate_back(vectors: Floats, signs: Floats, scratch: Floats) -> None:
    half = len(scratch) // 2
    for row in range(len(vectors)):
        source, target = vectors[row], scratch
        for index in range(len(signs) - 1, -1, -1):
            for start in range(0, half, 8):
                pairs = deinterleave(load(source, 2 * start, 16))
                sums, differences = lower(pairs), upper(pairs)
                store(target, start, (sums + differences) * load(signs[index], start, 8))
                store(target, half + start, (sums - differences) * load(signs[index], half + start, 8))
            source, target = target, source
