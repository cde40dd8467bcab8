"""Side data: a number in one or two bytes of a code, rounded finely near its usual value and coarsely far from it."""

import math

import numpy as np
from numpy.typing import NDArray

from vecpress.arrays import Bytes

Doubles = NDArray[np.float64]


class Field:
    """`size` little-endian bytes from `column`. Its levels are evenly spaced in asinh((value - usual) / spread)."""

    def __init__(self, column: int, size: int, ends: tuple[float, float], usual: float, spread: float) -> None:
        self._columns, self._dtype = slice(column, column + size), f"<u{size}"
        self._usual, self._spread, self._top = usual, spread, 256**size - 1
        self._first, last = (math.asinh((end - usual) / spread) for end in ends)
        self._step = (last - self._first) / self._top
        self.finest_step = self._step * spread

    def values(self) -> Doubles:
        """The value of every level."""
        return np.asarray(self._usual + self._spread * np.sinh(self._first + self._step * np.arange(self._top + 1)))

    def levels(self, codes: Bytes) -> NDArray[np.unsignedinteger]:
        """The levels [n] in `codes` [n, code_size], as a view."""
        return codes[:, self._columns].view(self._dtype)[:, 0]

    def write(self, codes: Bytes, values: Doubles) -> None:
        levels = np.rint((np.arcsinh((values - self._usual) / self._spread) - self._first) / self._step)
        self.levels(codes)[:] = np.minimum(np.maximum(levels, 0), self._top)
