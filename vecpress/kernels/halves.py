"""Half-precision floats in integer arithmetic, which vectorises on every target. NumPy's casts are ten times slower."""

import numpy as np
from numpy.typing import NDArray

from vecpress.arrays import Floats
from vecpress.kernels.jit import kernel

REBIAS = np.int32((127 - 15) << 23)  # between the two formats' exponents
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
