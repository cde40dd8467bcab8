"""The numbers in JSON text as float32, without a Python object for each."""

from typing import Any

import numpy as np

from vecpress.arrays import Bytes, Floats
from vecpress.kernels.jit import inlined, kernel

MAX_DIGITS = 18  # that an int64 holds
POWERS = np.array([float(10**power) for power in range(64)])
OPEN, CLOSE, COMMA, MINUS, PLUS, POINT, EXPONENT, ZERO = b"[],-+.e0"


def parse_floats(text: bytes, start: int, most: int) -> tuple[Floats, int] | None:
    """All numbers in the array at `start`, however it nests, and where it ends.

    None if it has spaces, other values, very long numbers, or more than `most`.
    """
    if not text.endswith(b"}"):  # which stops every loop
        return None
    numbers = np.empty(min(most, len(text) // 2), np.float32)
    count, stop = _parse(np.frombuffer(text, np.uint8), min(start, len(text) - 1), POWERS, numbers)
    return (numbers[:count], stop) if stop else None


@kernel
def _parse(text: Bytes, start: int, powers: Floats, numbers: Floats) -> tuple[int, Any]:
    at, count, depth = np.uint64(start), 0, 0
    while True:
        byte = text[at]
        if byte == OPEN or (byte == CLOSE and depth):
            depth += 1 if byte == OPEN else -1
            at += np.uint64(1)
            if depth == 0:
                return count, np.int64(at)
        else:
            first = at + np.uint64(byte == MINUS)
            value, at = _digits(text, first, 0)
            whole, power = np.int64(at - first), np.int64(0)
            if text[at] == POINT:
                value, stop = _digits(text, at + np.uint64(1), value)
                power, at = 1 - np.int64(stop - at), stop
            if not (depth and whole and whole - power <= MAX_DIGITS and count < len(numbers)):
                return 0, 0
            if text[at] == EXPONENT:
                sign = text[at + np.uint64(1)]
                first = at + np.uint64(1 + (sign in (MINUS, PLUS)))
                exponent, at = _digits(text, first, 0)
                power += -exponent if sign == MINUS else exponent
                if not 0 < at - first < 4 or abs(power) >= len(powers):
                    return 0, 0
            size = value / powers[-power] if power <= 0 else value * powers[power]
            numbers[count] = size * (1 - 2 * (byte == MINUS))
            count += 1
        if text[at] == COMMA:
            at += np.uint64(1)


@inlined
def _digits(text: Bytes, at: np.uint64, value: Any) -> tuple[Any, np.uint64]:
    """`value` with the digits from `at` appended, and where they end."""
    while np.uint8(text[at] - ZERO) < 10:
        value = value * 10 + (np.int64(text[at]) - ZERO)
        at += np.uint64(1)
    return value, at
