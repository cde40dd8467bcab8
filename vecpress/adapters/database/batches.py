"""Splitting work into requests that a database accepts, and gathering its answers."""

import struct
from collections.abc import Iterable
from itertools import starmap
from typing import Any

import numpy as np

from vecpress.arrays import Floats

MAX_REQUEST_BYTES = 16 * 2**20  # Qdrant's server stops at 32 MB and Chroma's at 40
JSON_BYTES_A_NUMBER = 24


def by_count(total: int, most: int) -> list[slice]:
    """Consecutive slices of at most `most` of `total` items."""
    most = max(most, 1)
    return [slice(start, min(start + most, total)) for start in range(0, total, most)]


def by_size(sizes: Iterable[int], most: int) -> list[slice]:
    """Consecutive slices of at most `most` items, whose `sizes` in bytes fit one request."""
    batches, start, stop, room = [], 0, 0, MAX_REQUEST_BYTES
    for size in sizes:
        if stop > start and (size > room or stop - start == most):
            batches.append(slice(start, stop))
            start, room = stop, MAX_REQUEST_BYTES
        stop += 1
        room -= size
    return [*batches, slice(start, stop)] if stop else []


def from_lists(rows: Any, width: int) -> Floats:
    """A client's vectors as one array [n, width]. Packing lists is several times faster than `np.array`."""
    if len(rows) and isinstance(rows[0], list):
        rows = np.frombuffer(b"".join(starmap(struct.Struct(f"{width}d").pack, rows)))
    return np.ascontiguousarray(rows, "<f4").reshape(-1, width)
