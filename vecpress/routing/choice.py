"""Choosing a store's route, by trials on a sample."""

import math
from bisect import bisect_left
from dataclasses import replace

import numpy as np

from vecpress.arrays import Floats, as_vectors, sample_rows, unit_rows
from vecpress.codecs.base import MAX_FITTED_DIM, Codec, compare
from vecpress.errors import InputError
from vecpress.routing.routes import TOP, PrincipalRoute, Route, Space, as_compared, on_byte_grid, own_route, remainders

MIN_SAMPLE = 256  # fewer rows say too little about the axes, and the route keeps full width
MAX_SAMPLE = 16_384
MIN_EXPECTED_ROWS = 100_000  # a smaller store may grow, and loses few bytes to a wider route
MIN_WIDTH, WIDTH_STEP = 96, 16  # a narrower route suits the sample, but not queries that are unlike it
COVERAGE = 0.99  # the share of them that its candidates must hold
CANDIDATE_BUDGET = 105  # the narrowest route that needs no more than this at the expected row count is chosen
TOLERATED = 1.5  # times the candidates of a new route, before an old one is replaced
TRIAL_ROWS, TRIAL_QUERIES = 2048, 1024
# Real queries are not documents. Trial queries are, so they are pushed aside by this share of their length.
QUERY_STRAY = 0.35
HEADROOM = 1.5  # the range of a bounded route, as a multiple of what 99% of the sample needs


def choose_route(
    codec: Codec, sample: Floats | None = None, expected_rows: int | None = None, width: int | None = None
) -> Route:
    """The route for a new store: the codec's own, or else the narrowest that `sample` shows to be enough.

    It is chosen for `expected_rows`, the sample's size or 100,000 rows, whichever is most. `width` overrides that.
    """
    unfitted = own_route(codec)
    if width == unfitted.width or (width is None and unfitted.kind != Route.kind):
        return unfitted
    if width is not None and not 2 <= width <= codec.dim:
        raise InputError(f"the route width must be from 2 to the dimension, {codec.dim}; got {width}")
    if sample is None or len(sample) < MIN_SAMPLE or codec.dim > MAX_FITTED_DIM:
        if width is not None:
            raise InputError(
                f"a route of width {width} needs a sample of at least {MIN_SAMPLE} vectors, "
                f"of at most {MAX_FITTED_DIM:,} dimensions"
            )
        return unfitted

    trial = Trial(codec, sample)
    if width is None:
        rows = max(expected_rows or 0, len(sample), MIN_EXPECTED_ROWS)
        widths = [*range(MIN_WIDTH, codec.dim, WIDTH_STEP), codec.dim] if codec.dim > 2 * WIDTH_STEP else []
        enough = bisect_left(widths, True, key=lambda w: trial.run(w).candidates(TOP, rows) <= CANDIDATE_BUDGET)
        if enough == len(widths):
            return unfitted
        width = widths[enough]
    return trial.final(width)


def suits(route: PrincipalRoute, sample: Floats, rows: int) -> bool:
    """Whether a route needs hardly more candidates than a new one would, for that many rows like `sample` [n, dim]."""
    trial, rows = Trial(route.codec, sample), max(rows, MIN_EXPECTED_ROWS)
    needed = trial.measured(route).candidates(TOP, rows)
    return needed <= TOLERATED * max(CANDIDATE_BUDGET, trial.run(route.width).candidates(TOP, rows))


class Trial:
    """Measures routes on rows of a sample that their axes were not fitted to."""

    def __init__(self, codec: Codec, sample: Floats) -> None:
        random = np.random.default_rng(0)
        sample = as_vectors(sample_rows(sample, MAX_SAMPLE), codec.dim, codec.metric, name="sample")
        self._codec, self._sample = codec, random.permutation(sample)
        self._rows, self._fitted_to = np.split(self._sample, [min(TRIAL_ROWS, len(sample) // 2)])
        self._axes = _principal_axes(as_compared(codec, self._fitted_to))
        near = self._rows[:TRIAL_QUERIES]
        stray = unit_rows(random.standard_normal(near.shape, np.float32))
        spread = np.linalg.norm(near - near.mean(axis=0), axis=1).mean()
        self._queries = near + QUERY_STRAY * np.minimum(np.linalg.norm(near, axis=1), 3 * spread)[:, None] * stray
        exact = Route(codec)
        scores = _scores(exact.of_queries(self._queries), exact.of_rows(self._rows), exact.space)
        self._top = np.argpartition(-scores, TOP, axis=1)[:, :TOP]

    def run(self, width: int) -> PrincipalRoute:
        """A route of that width, with the growth that it showed on the byte grid."""
        return self.measured(_fit(self._codec, self._fitted_to, self._axes, width))

    def measured(self, route: PrincipalRoute) -> PrincipalRoute:
        """`route`, with the growth that it shows on the byte grid."""
        queries = route.of_queries(self._queries)
        if route.space == "l2":
            queries = on_byte_grid(queries).astype(np.float32)
        scores = _scores(queries, on_byte_grid(route.of_rows(self._rows)).astype(np.float32), route.space)
        ranks = (scores[:, None, :] >= np.take_along_axis(scores, self._top, axis=1)[:, :, None]).sum(axis=2)
        needed = max(float(np.quantile(ranks, COVERAGE)), TOP)
        return replace(route, growth=math.log(needed / TOP) / math.log(len(self._rows) / TOP))

    def final(self, width: int) -> PrincipalRoute:
        """The same, fitted to the held-out rows too if the sample is small."""
        tried = self.run(width)
        if len(self._fitted_to) >= 4 * len(self._rows):
            return tried
        axes = _principal_axes(as_compared(self._codec, self._sample))
        return replace(_fit(self._codec, self._sample, axes, width), growth=tried.growth)


def _scores(queries: Floats, rows: Floats, space: Space) -> Floats:
    """[n_queries, n_rows], higher is closer. Query i was made from row i, which therefore ranks last."""
    scores = compare(queries, rows, "l2" if space == "l2" else "dot")
    np.fill_diagonal(scores, -np.inf)
    return scores


def _principal_axes(rows: Floats) -> Floats:
    """[dim, dim], one axis a column, longest first. They are not centred: queries are long along the mean."""
    mean = rows.mean(axis=0, dtype=np.float64)
    centred = rows - mean.astype(np.float32)
    reach = float(np.abs(centred).max()) or 1.0
    centred /= reach
    moments = (centred.T @ centred).astype(np.float64) * (reach**2 / len(rows)) + np.outer(mean, mean)
    return np.linalg.eigh(moments).eigenvectors[:, ::-1].astype(np.float32)


def _fit(codec: Codec, rows: Floats, axes: Floats, width: int) -> PrincipalRoute:
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((width, width))).Q.astype(np.float32)
    rows = sample_rows(rows, TRIAL_ROWS)
    compared = as_compared(codec, rows)
    turned = (axes[:, : width - 1] @ rotation[1:]).astype(np.float16).astype(np.float32)
    mean = compared.mean(axis=0)
    usual = float(np.median(remainders(compared - mean, (compared - mean) @ turned)))
    route = PrincipalRoute(codec, mean=mean, axes=turned, remainder_axis=rotation[0].copy(), usual_remainder=usual)
    reach = float(np.quantile(np.abs(route.of_rows(rows)).max(axis=1), 0.99))
    return replace(route, scale=1 / (HEADROOM * reach) if reach else 1.0)
