"""Splitting work into requests that a database accepts."""

from collections.abc import Iterable

MAX_REQUEST_BYTES = 16 * 2**20  # Qdrant's server stops at 32 MB and Chroma's at 40
JSON_BYTES_PER_NUMBER = 24


def by_count(total: int, most: int) -> list[slice]:
    """Consecutive slices of at most `most` of `total` items."""
    most = max(most, 1)
    return [slice(start, min(start + most, total)) for start in range(0, total, most)]


def by_size(sizes: Iterable[int], most: int, shared_bytes: int = 0) -> list[slice]:
    """Consecutive slices of at most `most` items, whose `sizes` in bytes fit one request beside `shared_bytes`."""
    limit = MAX_REQUEST_BYTES - min(shared_bytes, MAX_REQUEST_BYTES // 2)
    batches, start, stop, room = [], 0, 0, limit
    for size in sizes:
        if stop > start and (size > room or stop - start == most):
            batches.append(slice(start, stop))
            start, room = stop, limit
        stop += 1
        room -= size
    return [*batches, slice(start, stop)] if stop else []
