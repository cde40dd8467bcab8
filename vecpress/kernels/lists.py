"""Scoring the centroids of a partitioned index, in bytes: for queries, and for the rows that join its lists."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vecpress.arrays import Floats, Ints
from vecpress.kernels.jit import inlined, kernel, step
from vecpress.kernels.matrix import aligned_zeros, multiply_tiles
from vecpress.kernels.planes import GROUP
from vecpress.kernels.simd import convert, largest, load, maximum, multiply_add, rounded, splat, store, total
from vecpress.kernels.top import LANES, best_index

ZERO_POINT = 64  # centroids are stored in seven bits, around this
# The rows of `Lists.terms`.
SCALE, OFFSET, RADIUS, OFFSET_SPREAD, BIAS = range(5)

Words = NDArray[np.int32]


class Lists(NamedTuple):
    """Runs of slots, each with a centroid. Centroids are counted from `centre`."""

    starts: Ints  # [lists + 1]
    tiles: NDArray[np.int8]  # the centroids' coordinates, for `multiply_tiles`
    terms: Floats  # [5, lists padded to whole tiles]; a padding list has a BIAS of -inf
    centre: Floats  # [width + 1], the mean coordinates and offset of the rows
    leading: int  # a query reads only so many of a centroid's coordinates


def list_scratch(rows: int, lists: Lists) -> tuple[Words, Words, Floats]:
    """The words, sums and products of `centroid_products`, for so many rows at a time."""
    shape = (rows, lists.terms.shape[1])
    words = np.zeros((rows, len(lists.centre) // 4), np.int32)
    return words, aligned_zeros(shape, np.int32), aligned_zeros(shape, np.float32)


@step
def centroid_products(rows: Floats, width: int, lists: Lists, words: Words, sums: Words, products: Floats) -> None:
    """`products` [n, padded lists] of `rows` and the centroids, in their first `width` coordinates."""
    for row in range(len(rows)):
        peak = splat(np.float32(1e-30), GROUP)
        for start in range(0, width, GROUP):
            values = load(rows[row], start, GROUP)
            peak = maximum(peak, maximum(values, values * -1))
        unit, added = largest(peak) / np.float32(127), splat(np.float32(0), GROUP)
        for start in range(0, width, GROUP):
            entries = rounded(load(rows[row], start, GROUP) * (np.float32(1) / unit))
            store(words[row], start // 4, convert(convert(entries, np.int32), np.int8))
            added += entries
        products[row, 0], products[row, 1] = unit, total(added)
    multiply_tiles(words[: len(rows)], width // 4, lists.tiles, sums)
    for row in range(len(rows)):
        unit, excess = products[row, 0], np.int32(products[row, 1]) * ZERO_POINT
        for start in range(0, products.shape[1], LANES):
            values = convert(load(sums[row], start, LANES) - excess, np.float32)
            store(products[row], start, values * load(lists.terms[SCALE], start, LANES) * unit)


@inlined
def to_list_bounds(weights: Floats, pull: float, lists: Lists, products: Floats) -> tuple[float, float]:
    """Turn a query's centroid products into each list's score bound: its mean score, plus a share of its spread.

    Bounds count from the mean score of all rows, in units of the query's length. Returns that mean and that length.
    """
    energy = mean = splat(np.float32(0), GROUP)
    for start in range(0, len(weights), GROUP):
        values = load(weights, start, GROUP)
        energy, mean = energy + values * values, mean + values * load(lists.centre, start, GROUP)
    length = max(np.sqrt(total(energy)), np.float32(1e-18))
    for start in range(0, len(products), LANES):
        scores = multiply_add(load(lists.terms[OFFSET], start, LANES), pull, load(products, start, LANES))
        scores = multiply_add(load(lists.terms[OFFSET_SPREAD], start, LANES), abs(pull), scores)
        store(products, start, multiply_add(scores, np.float32(1) / length, load(lists.terms[RADIUS], start, LANES)))
    for padding in range(len(lists.starts) - 1, len(products)):
        products[padding] = -np.inf
    return total(mean) + pull * lists.centre[len(weights)], float(length)


@kernel
def bound_lists(
    weights: Floats, pulls: Floats, lists: Lists, words: Words, sums: Words, list_bounds: Floats, units: Floats
) -> None:
    """The `list_bounds` [n, padded lists] that a search sees, and the mean and length [n, 2] that they count in."""
    centroid_products(weights, lists.leading, lists, words, sums, list_bounds)
    for query in range(len(weights)):
        units[query, 0], units[query, 1] = to_list_bounds(weights[query], pulls[query], lists, list_bounds[query])


@kernel
def nearest_lists(
    points: Floats, offsets: Floats, lists: Lists, words: Words, sums: Words, products: Floats, nearest: Ints
) -> None:
    """The list whose centroid is `nearest` [n] to each of `points` [n, width] with its offset [n]."""
    for first in range(0, len(points), len(words)):
        rows = points[first : first + len(words)]
        centroid_products(rows, rows.shape[1], lists, words, sums, products)
        for row in range(len(rows)):
            closeness = products[row]
            for start in range(0, len(closeness), LANES):
                biased = load(closeness, start, LANES) + load(lists.terms[BIAS], start, LANES)
                store(
                    closeness,
                    start,
                    multiply_add(load(lists.terms[OFFSET], start, LANES), offsets[first + row], biased),
                )
            nearest[first + row] = best_index(closeness, len(closeness))


@kernel
def add_to_lists(points: Floats, nearest: Ints, sums: Floats) -> None:
    """Add each of `points` [n, width] to its list's row of `sums`."""
    for row in range(len(points)):
        for start in range(0, points.shape[1], GROUP):
            store(sums[nearest[row]], start, load(sums[nearest[row]], start, GROUP) + load(points[row], start, GROUP))
