"""Synthetic rows with the spectrum and clusters of a real set, for sizes that the real sets do not reach."""

import faiss
import numpy as np

from benchmarks.harness import HELD_OUT, Dataset
from vecpress.arrays import sample_rows, unit_rows


def like(real: np.ndarray, rows: int) -> Dataset:
    """A Gaussian mixture: the k-means of `real` [n, dim], each with the covariance that they leave."""
    real, random = sample_rows(real, 40_000), np.random.default_rng(0)
    means = faiss.Kmeans(real.shape[1], len(real) // 25, niter=5, min_points_per_centroid=1)
    means.train(real)
    homes = means.assign(real)[1]
    variances, axes = np.linalg.eigh(np.cov((real - means.centroids[homes]).T))
    mixing = (axes * np.sqrt(np.maximum(variances, 0))).T.astype(np.float32)
    made = np.empty((rows + HELD_OUT, real.shape[1]), np.float32)
    for part in np.array_split(made, len(made) // 10_000):
        centres = means.centroids[random.choice(homes, len(part))]
        part[:] = unit_rows(centres + random.standard_normal(part.shape, np.float32) @ mixing)
    return Dataset(made[:rows], made[rows:])


def wide(real: np.ndarray, rows: int, dim: int) -> Dataset:
    """Rows of `real` [n, narrower] through a random layer, which keeps their topics and adds a long spectrum."""
    random = np.random.default_rng(0)
    layer = random.standard_normal((real.shape[1], dim), np.float32)
    made = np.maximum(sample_rows(real, rows + HELD_OUT) @ layer, 0) - np.float32(0.25)
    made = unit_rows(made @ np.linalg.qr(random.standard_normal((dim, dim), np.float32))[0])
    return Dataset(made[:rows], made[rows:])
