"""Checks the kernels against plain NumPy, on whichever instructions Numba targets, and prints that level.

It needs only vecpress's own dependencies, so that it also runs in an emulator. Run it with NUMBA_BOUNDSCHECK=1.
"""

import hashlib
from unittest.mock import patch

import numpy as np

import vecpress
from vecpress.codecs.trellis import LABELS
from vecpress.codecs.trellis_tables import BENDS, DISTORTIONS, POLYNOMIALS, STEPS
from vecpress.index import VectorIndex, tuning, upkeep
from vecpress.kernels import lists, simd
from vecpress.kernels.decode import Coordinates
from vecpress.kernels.jit import kernel
from vecpress.kernels.matrix import TILE, Matrix, as_tiles
from vecpress.kernels.processors import LEVEL
from vecpress.kernels.rotation import Butterflies, split_mix
from vecpress.kernels.trellis import Viterbi

TABLES_HASH = "3cb37b1c794eb3e7"
CODES_HASH = "f28d3639307861f6"


def noise(rows, dim, seed=0):
    """Nearly Gaussian rows that are the same with any NumPy."""
    draws = split_mix(np.arange(rows * dim, dtype=np.uint64) + np.uint64(seed << 40))
    return ((draws.view(np.uint8).reshape(rows, dim, 8).sum(axis=2) - 1020.0) / 209).astype(np.float32)


def check_matrix():
    for rows, dim, width in ((1, 1, 1), (7, 33, 70), (4, 64, 16)):
        vectors, matrix = noise(rows, dim), noise(dim, width, 1)
        np.testing.assert_allclose(Matrix.of(matrix).apply(vectors), vectors @ matrix, atol=1e-4 * dim)


def check_byte_products():
    """With the largest bytes, which a saturating instruction would get wrong."""
    entries = np.random.default_rng(0).choice([1, 64, 127], (TILE, 24)).astype(np.int8)
    rows = np.random.default_rng(1).choice([-127, 127, 127, 5], (5, 24)).astype(np.float32)
    centroids = lists.Lists(
        np.arange(TILE + 1), as_tiles(entries), np.zeros((5, TILE), np.float32), np.zeros(25, np.float32), 24
    )
    words, sums, list_bounds = lists.list_scratch(5, centroids)
    lists.bound_lists(rows, np.zeros(5, np.float32), centroids, words, sums, list_bounds, np.empty((5, 2), np.float32))
    np.testing.assert_array_equal(sums, rows @ entries.T)


def check_rotation():
    rotation = Butterflies(48, 7)
    matrix = rotation.apply(np.eye(48, dtype=np.float32))
    np.testing.assert_allclose(matrix @ matrix.T, np.eye(48), atol=1e-5)
    np.testing.assert_allclose(rotation.undo(matrix), np.eye(48), atol=1e-5)


def trellis_values(depth):
    centred = np.arange(2 << depth) - (2**depth - 0.5)
    return STEPS[depth] * centred / (1 - BENDS[depth] * centred**2)


def decode_trellis(code, depth):
    """One bit at a time, from the parity check."""
    bits = np.unpackbits(code.reshape(-1, depth, 1), axis=2, bitorder="little")
    stored = (bits * 2 ** np.arange(depth - 1, -1, -1)[:, None]).sum(axis=1).ravel()
    implied = []
    for place in range(len(stored)):
        earlier = range(1, min(place, 8) + 1)
        terms = [
            POLYNOMIALS[0] >> lag & implied[place - lag] ^ POLYNOMIALS[1] >> lag & stored[place - lag]
            for lag in earlier
        ]
        implied.append(sum(terms) & 1)
    return trellis_values(depth)[2 * stored + implied]


def least_trellis_error(row, depth):
    errors = ((row[:, None] - trellis_values(depth)) ** 2).reshape(len(row), -1, 4).min(axis=1)
    paths = np.where(np.arange(256), np.inf, 0)
    for by_subset in errors:
        paths = (paths.repeat(2) + by_subset[LABELS]).reshape(2, 256).min(axis=0)
    return paths.min()


def check_viterbi():
    rows = noise(4, 128)
    rows /= np.sqrt((rows**2).mean(axis=1, keepdims=True))
    for depth in (1, 3, 8):
        stretch = np.full(128, STEPS[depth], np.float32)
        grid = vecpress.codec(f"trellis:bits={depth}", 128).linear_form.grid._replace(stretch=stretch)
        codes = np.empty((4, 16 * depth), np.uint8)
        Viterbi(grid, LABELS, np.ones(128), np.full(128, DISTORTIONS[depth]), np.ones(128)).encode(rows, codes)
        found = Coordinates(grid)(codes)
        np.testing.assert_allclose(found, [decode_trellis(code, depth) for code in codes], rtol=1e-5)
        # Costs are rounded, and a subset's best level is chosen before bending, so a rare row misses the optimum.
        ratios = ((rows - found) ** 2).sum(axis=1) / [least_trellis_error(row, depth) for row in rows]
        assert np.median(ratios) < 1.002, ratios
        assert ratios.max() < 1.1, ratios


def check_scalar_levels():
    vectors = noise(50, 67)
    for name in ("binary", "ternary", "int4", "int8"):
        codec = vecpress.codec(name, 67, "dot").fit(vectors)
        levels = np.clip(np.rint((vectors - codec.low) / codec.step), 0, codec.top)
        assert (
            np.isclose(codec.decode(codec.encode(vectors)), codec.low + levels * codec.step, atol=1e-5).mean() > 0.999
        )


def check_halves():
    values = noise(30, 37) * np.float32(10.0) ** np.arange(-9, 5).repeat(3)[:30, None].astype(np.float32)
    codec, halves = vecpress.codec("float16", 37, "dot"), values.astype(np.float16).astype(np.float32)
    np.testing.assert_array_equal(codec.decode(codec.encode(values)), halves)
    np.testing.assert_allclose(codec.score(np.eye(37)[-1], codec.encode(values))[0], halves[:, -1])


def check_scan():
    """Sizes that end inside a block and a span, with and without partitions."""
    for spec, dim, rows in (("binary", 9, 17), ("ternary", 83, 300), ("int8", 21, 1000), ("trellis:bits=7", 70, 8200)):
        vectors, queries = noise(rows, dim) + 2 * noise(50, dim, 2)[np.arange(rows) % 50], noise(5, dim, 1)
        codec = vecpress.codec(spec, dim, "dot").fit(vectors)
        index, codes = VectorIndex(codec), codec.encode(vectors)
        index.add(np.arange(rows), codes)
        expected = queries @ codec.decode(codes).T
        for chosen in (np.arange(rows), np.arange(rows - 1, 0, -3)):
            scores, _ = index.search(queries, 5, selection=index.select(chosen), exact=True)
            np.testing.assert_allclose(scores, -np.sort(-expected[:, chosen])[:, :5], atol=0.01)
        assert (index.search(vectors[-70:], 1)[0] >= 0.8 * index.search(vectors[-70:], 1, exact=True)[0]).all()


def check_links_and_transposed_spans():
    """With every size made small, so that an emulator finishes."""
    vectors = noise(700, 120) + noise(20, 120, 2)[np.arange(700) % 20]
    codec = vecpress.codec("trellis:bits=7", 120, "l2").fit(vectors)
    index, codes = VectorIndex(codec, 0.9), codec.encode(vectors)
    with (
        patch.multiple(upkeep, MIN_PARTITIONED=512, link_count=lambda *_: 3),
        patch.multiple(tuning, LINKED_ROWS=0, LINKED_WORK=9, HEAD_LOSS=9, _choose_head=lambda *_: 32),
    ):
        index.add(np.arange(700), codes)
        index.optimize()
    assert index._state.links is not None
    assert index._state.main.rows.first_transposed == 2
    np.testing.assert_array_equal(index.codes(np.arange(700)), codes)
    best = -np.sort(-codec.score(vectors[-3:], codes))[:, :5]
    np.testing.assert_allclose(index.search(vectors[-3:], 5, exact=True)[0], best, atol=0.01)
    np.testing.assert_allclose(index.search(vectors[-1], 5)[0][0, 0], best[-1, 0], atol=0.01)


def check_pinned_bytes():
    tables = hashlib.sha256(repr((POLYNOMIALS, STEPS, BENDS, DISTORTIONS)).encode()).hexdigest()[:16]
    digest = hashlib.sha256()
    for spec in ("trellis:bytes=16", "trellis:bytes=77", "trellis:bits=8,seed=5", "clark:b=3", "binary"):
        for metric in ("cosine", "dot"):
            digest.update(vecpress.codec(spec, 100, metric).encode(noise(40, 100)).tobytes())
    assert (tables, digest.hexdigest()[:16]) == (TABLES_HASH, CODES_HASH), (tables, digest.hexdigest()[:16])


@kernel
def _sum_from(values, start):
    return simd.total(simd.load(values, start, 16))


def check_that_vector_loads_are_bounds_checked():
    assert _sum_from(np.ones(20, np.float32), 4) == 16
    with np.testing.assert_raises(IndexError):
        _sum_from(np.ones(20, np.float32), 5)


if __name__ == "__main__":
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            check()
    print(LEVEL)
