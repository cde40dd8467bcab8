"""What the search kernel needs to make the terms of a raw query, so that one query is one call without the GIL."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vecpress.arrays import Floats
from vecpress.kernels.matrix import TILE, Matrix
from vecpress.kernels.rows import L2, METRICS, Anchor


class Projection(NamedTuple):
    """An `Anchor`, then a `Matrix`, and one thread's scratch for them."""

    metric: int
    anchor: Floats
    tiles: NDArray[np.int16]
    scales: Floats
    rest: Floats  # [1, padded dim]
    words: NDArray[np.int32]
    sums: NDArray[np.int32]


def new_projection(anchor: Anchor, matrix: Matrix) -> Projection:
    dim, metric = len(anchor.vector), METRICS[anchor.metric]
    return Projection(
        metric,
        anchor.vector,
        matrix.tiles,
        matrix.scales * np.float32(2 if metric == L2 else 1),
        np.zeros((1, dim), np.float32),
        np.zeros((1, dim // 2), np.int32),
        np.zeros((1, len(matrix.tiles) * TILE), np.int32),
    )


NO_PROJECTION = new_projection(Anchor("dot", np.zeros(1, np.float32)), Matrix(np.zeros((1, 1), np.int16)))
NO_QUERY = np.empty((0, 0), np.float32)
