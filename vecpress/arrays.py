"""Array types, and the checks that callers' arrays pass before any kernel sees them."""

from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vecpress.errors import InputError

Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Metric = Literal["cosine", "dot", "l2"]

MAX_DIM = 65_536
MAX_K = 1_000_000
# Squares and products of lengths in this range stay within float32.
MIN_LENGTH, MAX_LENGTH = 1e-15, 1e15


def as_matrix(values: ArrayLike, dim: int | None = None, *, name: str = "vectors") -> NDArray[Any]:
    """`values` as real numbers [n, dim], in their own dtype and not yet read. One vector counts as one row."""
    try:
        matrix = np.asarray(values)
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} must be rows of numbers, all of one length") from error
    if matrix.dtype.kind not in "fiub":
        raise InputError(f"{name} must hold real numbers, not {matrix.dtype.name}")
    if matrix.ndim == 1:
        matrix = matrix[None] if matrix.size else matrix.reshape(0, dim or 0)
    if matrix.ndim != 2:
        raise InputError(f"{name} must have the shape [rows, dimension], not {list(matrix.shape)}")
    if dim is not None and matrix.shape[1] != dim:
        raise InputError(f"{name} have dimension {matrix.shape[1]}, but dimension {dim} is expected")
    return matrix


def contiguous(array: NDArray[Any], dtype: type) -> NDArray[Any]:
    """`array` in the one layout that kernels are compiled for; copied only if it has another."""
    if array.dtype == dtype and array.flags.carray:
        return array
    with np.errstate(over="ignore"):
        return np.array(array, dtype, order="C")


def checked_lengths(
    vectors: Floats, metric: str | None, name: str = "vectors", first_row: int = 0, least: float = 0
) -> Floats:
    """The lengths [n] of `vectors` [n, dim]. Names the first row that `metric` cannot compare, or under `least`."""
    least = max(least, MIN_LENGTH) if metric == "cosine" else least
    with np.errstate(over="ignore", invalid="ignore"):
        lengths: Floats = np.sqrt(np.vecdot(vectors, vectors))
    usable = (lengths <= MAX_LENGTH) & (lengths >= least)
    if usable.all():
        return lengths
    row = int(usable.argmin())
    if not np.isfinite(vectors[row]).all():
        cause = "holds NaN or infinity"
    elif lengths[row] < least:
        cause = f"is a zero vector (shorter than {least:.2g}), which has no direction"
    else:
        cause = f"is longer than the limit of {MAX_LENGTH:g}"
    raise InputError(f"row {first_row + row} of the {name} {cause}")


def as_vectors(
    values: ArrayLike, dim: int | None = None, metric: str | None = None, *, name: str = "vectors"
) -> Floats:
    """`values` as checked, contiguous float32 [n, dim]."""
    vectors = contiguous(as_matrix(values, dim, name=name), np.float32)
    if len(vectors) != 1 or not MIN_LENGTH**2 < float(np.vdot(vectors, vectors)) < MAX_LENGTH**2:  # one query, quickly
        checked_lengths(vectors, metric, name)
    return vectors


def unit_rows(vectors: Floats) -> Floats:
    """`vectors` [n, dim] at length 1. Zero rows stay zero."""
    lengths = np.sqrt(np.vecdot(vectors, vectors))
    return np.asarray(vectors / np.maximum(lengths, MIN_LENGTH)[..., None], np.float32)


def sample_rows(vectors: NDArray[Any], count: int, seed: int = 0) -> NDArray[Any]:
    """At most `count` rows, drawn from all of `vectors` and kept in their order."""
    if len(vectors) <= count:
        return vectors
    return vectors[np.sort(np.random.default_rng(seed).choice(len(vectors), count, replace=False))]


def checked_int(name: str, value: object, low: int, high: int) -> int:
    if (type(value) is int or isinstance(value, np.integer)) and low <= value <= high:
        return int(value)
    raise InputError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}")


def checked_k(k: object) -> int:
    return checked_int("k", k, 1, MAX_K)
