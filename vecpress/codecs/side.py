"""Side data: a few numbers a vector, each rounded finely near its usual value and coarsely far from it."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from vecpress.arrays import Bytes, Ints

Doubles = NDArray[np.float64]


class Field:
    """A number from `low` to `high`, in `bits` bits that are evenly spaced in asinh((value - usual) / spread)."""

    def __init__(self, bits: int, low: float, high: float, usual: float, spread: float) -> None:
        self.bits, self._usual, self._spread = bits, usual, spread
        self._first = math.asinh((low - usual) / spread)
        self._step = (math.asinh((high - usual) / spread) - self._first) / (2**bits - 1)
        self.finest_step = self._step * spread

    def level(self, values: Doubles) -> Ints:
        levels = np.rint((np.arcsinh((values - self._usual) / self._spread) - self._first) / self._step)
        return np.asarray(np.minimum(np.maximum(levels, 0), 2**self.bits - 1), np.int64)

    def value(self, levels: NDArray[np.integer]) -> Doubles:
        return np.asarray(self._usual + self._spread * np.sinh(self._first + self._step * levels))


class SideData:
    """Named fields packed into a little-endian integer at the end of a code, the first in the lowest bits."""

    def __init__(self, fields: Mapping[str, Field]) -> None:
        self._fields = fields
        self._size = sum(field.bits for field in fields.values()) // 8

    def write(self, codes: Bytes, numbers: Mapping[str, Doubles]) -> None:
        """Store each field's `numbers` [n] in `codes` [n, code_size]."""
        words, shift = np.zeros(len(codes), "<i8"), 0
        for name, field in self._fields.items():
            words |= field.level(numbers[name]) << shift
            shift += field.bits
        codes[:, codes.shape[1] - self._size :] = words[:, None].view(np.uint8)[:, : self._size]

    def read(self, codes: Bytes) -> dict[str, Doubles]:
        words = np.ascontiguousarray(codes[:, -8:]).view("<u8")[:, 0] >> min(8 * (8 - self._size), 63)
        numbers = {}
        for name, field in self._fields.items():
            numbers[name] = field.value(words & (1 << field.bits) - 1)
            words >>= field.bits
        return numbers
