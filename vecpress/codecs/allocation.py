"""What the trellis codec learns from a sample: its axes, and how many bits each deserves."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vecpress.arrays import Bytes, Floats, sample_rows
from vecpress.codecs.side import Doubles
from vecpress.codecs.trellis_tables import DISTORTIONS
from vecpress.kernels.planes import GROUP
from vecpress.kernels.rotation import Butterflies
from vecpress.kernels.rows import padded

# This share of the variance is spread over all axes, for the topics that the sample lacks.
FLOOR = 0.015
# Queries vary like documents, but a query's rivals differ less along the leading axes than random documents do.
QUERY_EXPONENT = 0.65


class Axes(NamedTuple):
    directions: Floats  # [dim, count], orthonormal columns: all axes, or the leading ones
    variances: Doubles  # [dim], of the documents; they average 1
    weights: Doubles  # [dim], the harm that an error along each does to a ranking


def principal_axes(rows: Floats, queries: Floats | None, count: int) -> Axes:
    """The first `count` axes of unit `rows` [n, dim], by importance. `queries` [n_queries, dim] are unit rows too.

    What those axes leave is taken to vary alike in all directions.
    """
    if queries is None:
        values, directions = _eigen(rows, count)
        variances = query_variances = _shrunk(values, len(rows) - 1)
    else:  # axes that suit both, as far as there are queries enough to trust
        trust = len(rows) / (len(queries) + rows.shape[1])
        directions = _eigen(np.vstack([rows, queries * np.float32(trust**0.5)]), count)[1]
        variances, query_variances = (
            _shrunk(_with_rest(np.square(part @ directions).sum(axis=0), part), len(part)) for part in (rows, queries)
        )
        if len(queries) < 2 * rows.shape[1]:
            query_variances = np.sqrt(query_variances * variances)
    weights = query_variances * variances ** (QUERY_EXPONENT - 1)
    order = np.append(np.argsort(-(variances * weights)[:count], kind="stable"), np.arange(count, len(weights)))
    return Axes(directions[:, order[:count]], variances[order], weights[order])


def allocate(importance: Doubles, planes: int) -> Bytes:
    """Depths [groups] that add up to `planes` and leave the least error, for coordinates of falling `importance`."""
    by_group = np.pad(importance, (0, -len(importance) % GROUP)).reshape(-1, GROUP).sum(axis=1)
    gains = by_group[:, None] * -np.diff(DISTORTIONS)
    chosen = np.argsort(-gains.ravel(), kind="stable")[:planes]
    return np.bincount(chosen // gains.shape[1]).astype(np.uint8)


def kept_share(variances: Doubles, depths: Bytes) -> float:
    """The share of the energy that planes of these depths keep."""
    errors = np.take(DISTORTIONS, np.pad(depths.repeat(GROUP), (0, len(variances)))[: len(variances)])
    return float(1 - variances @ errors / variances.sum())


def blended(axes: Axes, depths: Bytes, seed: int) -> Axes:
    """The axes that get planes, rotated among those of equal depth. Their coordinates are Gaussian on any topic."""
    each = depths.repeat(GROUP)
    directions = np.pad(axes.directions, ((0, 0), (0, -axes.directions.shape[1] % GROUP)))[:, : len(each)]
    variances, weights = (np.pad(values, (0, GROUP), "edge")[: len(each)] for values in axes[1:])
    dense = each[: directions.shape[1]]
    for depth in np.unique(dense):
        alike = np.flatnonzero(dense == depth)
        directions[:, alike] = directions[:, alike] @ _random_basis(len(alike), seed)
        variances[alike], weights[alike] = variances[alike].mean(), weights[alike].mean()
    return Axes(directions, variances, weights)


def _eigen(rows: Floats, count: int) -> tuple[Floats, Floats]:
    """The eigenvalues [dim] and `count` eigenvectors [dim, count] of the second moments of `rows` [n, dim]."""
    dim = rows.shape[1]
    if count < dim:  # one step of subspace iteration from some of the rows; more gain next to nothing
        basis = np.linalg.qr(rows.T @ (rows @ sample_rows(rows, count).T))[0]
        projected = rows @ basis
        values, mixes = np.linalg.eigh(projected.T @ projected)
        return _with_rest(values, rows), basis @ mixes
    if len(rows) >= dim:
        return np.linalg.eigh(rows.T @ rows)
    values, mixes = np.linalg.eigh(rows @ rows.T)
    kept = values > 1e-3 * values[-1]
    return np.pad(values[kept], (0, dim - kept.sum())), _completed(rows.T @ (mixes[:, kept] / np.sqrt(values[kept])))


def _with_rest(sums: Floats, rows: Floats) -> Floats:
    """`sums` of squares of `rows` [n, dim] along some axes, and then an equal share of the rest for each other axis."""
    others = rows.shape[1] - len(sums)
    return np.pad(sums, (0, others), constant_values=(np.vecdot(rows, rows).sum() - sums.sum()) / max(others, 1))


def _shrunk(sums: NDArray[np.floating], count: float) -> Doubles:
    """Eigenvalues from `count` rows, scaled to average 1 and drawn toward 1 as far as sampling noise explains them."""
    variances = np.maximum(sums, 0).astype(np.float64)
    variances /= variances.mean()
    noise = min(len(variances) / count / max(float(variances.var()), 1e-12), 1.0)
    share = noise + (1 - noise) * FLOOR
    return np.asarray((1 - share) * variances + share)


def _completed(axes: Floats) -> Floats:
    """`axes` [dim, k] and dim - k more, each a blend of many inputs: a random basis, turned to lie beside them."""
    dim, count = axes.shape
    basis = _random_basis(dim, 0)
    left, cosines, right = np.linalg.svd(basis[:, :count].T @ axes)
    pairs = (axes @ right.T + basis[:, :count] @ left) / (1 + cosines)
    return np.hstack([axes, basis[:, count:] - pairs @ (right @ axes.T @ basis[:, count:])])


def _random_basis(dim: int, seed: int) -> Floats:
    """An orthogonal matrix [dim, dim] with no large entry."""
    if dim == padded(dim):
        return Butterflies(dim, seed).apply(np.eye(dim, dtype=np.float32))
    return np.asarray(np.linalg.qr(np.random.default_rng(seed).standard_normal((dim, dim)))[0], np.float32)
