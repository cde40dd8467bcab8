"""The first step of encoding a vector or preparing a query: normalise it, and split off what all vectors share."""

import numpy as np

from vecpress.arrays import MAX_LENGTH, MIN_LENGTH, Floats, Metric, checked_lengths
from vecpress.kernels.jit import inlined, kernel
from vecpress.kernels.simd import load, splat, store, total

LANES = 16
METRICS = {"cosine": 0, "dot": 1, "l2": 2}
COSINE, L2 = METRICS["cosine"], METRICS["l2"]


def padded(dim: int) -> int:
    return -(-dim // LANES) * LANES


class Anchor:
    """What is split off: the component along the mean, or under L2 the mean itself."""

    def __init__(self, metric: Metric, mean: Floats) -> None:
        """`mean` [dim] may be zero, and then nothing is split off."""
        self.metric = metric
        length = float(np.linalg.norm(mean.astype(np.float64)))
        self.vector = np.zeros(padded(len(mean)), np.float32)
        self.vector[: len(mean)] = mean if metric == "l2" or not length else mean.astype(np.float64) / length

    def split(self, vectors: Floats) -> tuple[Floats, Floats, Floats]:
        """The rests [n, padded dim] of `vectors` [n, dim], the components split off [n], and the rests' energy [n]."""
        count = len(vectors)
        rest = np.empty((count, len(self.vector)), np.float32)
        along, energy = np.empty(count, np.float32), np.empty(count, np.float32)
        if not split_rows(vectors, METRICS[self.metric], self.vector, rest, along, energy):
            checked_lengths(vectors, self.metric)
        return rest, along, energy


@inlined
def inner(left: Floats, right: Floats) -> np.float32:
    """The dot product of two padded rows, summed in one order on every target."""
    sums = splat(np.float32(0), LANES)
    for start in range(0, len(left), LANES):
        sums += load(left, start, LANES) * load(right, start, LANES)
    return np.float32(total(sums))


@kernel
def split_rows(vectors: Floats, metric: int, anchor: Floats, rest: Floats, along: Floats, energy: Floats) -> bool:
    usable = True
    for index in range(len(vectors)):
        row = rest[index]
        store(row, len(row) - LANES, splat(np.float32(0), LANES))
        for position in range(vectors.shape[1]):
            row[position] = vectors[index, position]
        length = np.sqrt(inner(row, row))
        usable &= (MIN_LENGTH if metric == COSINE else 0) <= length <= MAX_LENGTH
        factor = np.float32(1) / length if metric == COSINE else np.float32(1)
        along[index] = np.float32(1) if metric == L2 else inner(row, anchor) * factor
        for start in range(0, len(row), LANES):
            store(row, start, load(row, start, LANES) * factor - load(anchor, start, LANES) * along[index])
        energy[index] = inner(row, row)
    return usable
