"""A rotation for wide vectors: dense for the leading principal axes only, and seeded for the rest.

After a seeded rotation, a block Householder reflection takes the leading axes A to the first coordinates. With A cut
into a square A1 and the rest A2, it is stored as M = I + A1 above G = A2 M^-1, which is no more numbers than A has.
"""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from vecpress.arrays import Floats
from vecpress.kernels.matrix import UNIT, Matrix
from vecpress.kernels.rotation import Butterflies


def reflector(axes: Floats, seed: int) -> tuple[NDArray[np.int16], float]:
    """The entries [padded dim, count] and their unit for a `Reflection` to the orthonormal `axes` of that shape."""
    dim, count = axes.shape
    matrix = Butterflies(dim, seed).apply(np.array(axes.T, np.float32, order="C")).T
    matrix[:count] += np.eye(count, dtype=np.float32)
    matrix[count:] = matrix[count:] @ np.linalg.inv(matrix[:count])
    unit = float(max(np.linalg.norm(matrix, axis=axis).max() for axis in (0, 1))) / UNIT
    return np.rint(matrix / unit).astype(np.int16, order="C"), unit


class Reflection:
    """Turns vectors so that their first coordinates lie along given axes, and the others are blends of the rest."""

    def __init__(self, entries: NDArray[np.int16], unit: float, seed: int) -> None:
        """`entries` and `unit` come from `reflector` with the same `seed`."""
        self._entries, self._unit, self._count = entries, unit, entries.shape[1]
        self._seeded = Butterflies(len(entries), seed)
        square, rest = entries[: self._count], entries[self._count :]
        self._square, self._gather, self._spread = Matrix(square, unit), Matrix(rest, unit), Matrix(rest.T, unit)

    def apply(self, vectors: Floats) -> Floats:
        """Turn `vectors` [n, padded dim] in place."""
        first, others = np.hsplit(self._seeded.apply(vectors), [self._count])
        mirrored = self._square.apply(first + self._gather.apply(others))
        others -= self._spread.apply(mirrored)
        np.subtract(mirrored, first, out=first)
        return vectors

    def undo(self, vectors: Floats) -> Floats:
        """Turn `vectors` [n, padded dim] back, in place."""
        first, others = np.hsplit(vectors, [self._count])
        mirrored = self._square_back.apply(first - self._gather.apply(others))
        others += self._spread.apply(mirrored)
        np.subtract(mirrored, first, out=first)
        return self._seeded.undo(vectors)

    @cached_property
    def _square_back(self) -> Matrix:
        return Matrix(self._entries[: self._count].T, self._unit)
