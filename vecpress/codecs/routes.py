"""Routes: the short vectors that a database indexes in place of embeddings.

A database cannot score our codes. It searches the routes for candidates, whose codes are then reranked.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import numpy as np

from vecpress import blobs
from vecpress.arrays import Bytes, Floats, as_vectors, sample_rows, unit_rows
from vecpress.codecs import Codec
from vecpress.codecs.base import compare
from vecpress.codecs.clark import ClarkHash
from vecpress.errors import InputError

Space = Literal["l2", "ip"]

MIN_SAMPLE = 256  # fewer rows say too little about the axes, and the route keeps full width
MAX_SAMPLE = 16_384
MAX_FITTED_DIM = 8192  # the axes come from a dense matrix
MIN_EXPECTED_ROWS = 100_000  # a smaller store may grow, and loses few bytes to a wider route
MIN_WIDTH, WIDTH_STEP = 96, 16  # a narrower route suits the sample, but not queries that are unlike it
TOP = 10  # a route is judged on finding the top ten
COVERAGE = 0.99  # the share of them that its candidates must hold
CANDIDATE_BUDGET = 105  # the narrowest route that needs no more than this at the expected row count is chosen
MAX_OVERFETCH = 200
TRIAL_ROWS, TRIAL_QUERIES = 2048, 1024
# Real queries are not documents. Trial queries are, so they are pushed aside by this share of their length.
QUERY_STRAY = 0.35
# A query and its neighbours share about a quarter of what the axes leave out; see `PrincipalRoute.of_queries`.
UNSHARED_REMAINDER = 0.75
HEADROOM = 1.5  # the range of a bounded route, as a multiple of what 99% of the sample needs


@dataclass(frozen=True, eq=False)
class Route:
    """The full-width route: the embedding itself. The other kinds narrow it."""

    kind: ClassVar[str] = "full"
    bounded: ClassVar[bool] = False  # whether coordinates lie in about [-1, 1], so that a byte can hold each
    spare_candidates: ClassVar[int] = 10  # the fewest fetched beyond k

    codec: Codec
    growth: float = 0.0  # the top k of n rows lie among the route's top k * (n / k) ** growth

    @property
    def width(self) -> int:
        return self.codec.dim

    @property
    def space(self) -> Space:
        """How the database must compare routes."""
        return "ip" if self.codec.metric == "dot" else "l2"

    def of_rows(self, vectors: Floats) -> Floats:
        """The routes [n, width] under which `vectors` [n, dim] are stored."""
        return _as_compared(self.codec, vectors)

    def of_queries(self, queries: Floats) -> Floats:
        """The routes [n, width] with which `queries` [n, dim] are searched."""
        return self.of_rows(queries)

    def candidates(self, k: int, rows: int) -> int:
        """How many candidates hold the best `k` of `rows` stored rows."""
        top = max(k, TOP)
        overfetch = min(math.pow(max(rows / top, 1), self.growth), MAX_OVERFETCH)
        return max(math.ceil(top * overfetch), k + self.spare_candidates)

    def to_bytes(self) -> bytes:
        """What `load_route` reads. The codec is saved apart."""
        return blobs.pack("route", {"route": self.kind, "growth": self.growth}, self._arrays())

    def _arrays(self) -> blobs.Arrays:
        return {}


@dataclass(frozen=True, eq=False)
class SketchRoute(Route):
    """Clark Hash's sketch before it is quantized, which ranks almost as its codes do."""

    kind: ClassVar[str] = "sketch"
    spare_candidates: ClassVar[int] = 30

    codec: ClarkHash
    growth: float = 0.15

    @property
    def width(self) -> int:
        return int(self.codec.m)

    @property
    def space(self) -> Space:
        return "l2" if self.codec.metric == "l2" else "ip"

    def of_rows(self, vectors: Floats) -> Floats:
        lengths = np.linalg.norm(super().of_rows(vectors), axis=1, keepdims=True)
        return np.asarray(self.codec.sketch(vectors) * (lengths / math.sqrt(self.width)), np.float32)


@dataclass(frozen=True, eq=False, kw_only=True)
class PrincipalRoute(Route):
    """Coordinates along the sample's leading axes, and the length of the remainder that those axes leave out.

    All are turned by one rotation, so that they vary alike and can share a grid.
    """

    kind: ClassVar[str] = "principal"
    bounded: ClassVar[bool] = True
    spare_candidates: ClassVar[int] = 50  # real queries can be further from the documents than the trial's were

    mean: Floats  # [dim]
    axes: Floats  # [dim, width], of rank width - 1, with the precision of float16
    remainder_axis: Floats  # [width], the direction that `axes` leaves free
    usual_remainder: float = 0.0
    scale: float = 1.0

    @property
    def width(self) -> int:
        return len(self.remainder_axis)

    def of_rows(self, vectors: Floats) -> Floats:
        return self._place(super().of_rows(vectors), self.usual_remainder)

    def of_queries(self, queries: Floats) -> Floats:
        """Under L2, the shorter remainder charges each row for the part of its own that the query won't share."""
        compared = super().of_rows(queries)
        if self.space == "ip":
            return unit_rows(compared @ self.axes)
        return self._place(compared, self.usual_remainder * (1 + UNSHARED_REMAINDER))

    def split(self, compared: Floats) -> tuple[Floats, Floats]:
        """The coordinates along the axes [n, width] and the remainders' lengths [n]."""
        centred = compared - self.mean
        along = centred @ self.axes
        return along, np.sqrt(np.abs(np.vecdot(centred, centred) - np.vecdot(along, along)))

    def _place(self, compared: Floats, origin: float) -> Floats:
        routes, remainders = self.split(compared)
        routes += (remainders - origin)[:, None] * self.remainder_axis
        routes *= self.scale
        return routes

    def _arrays(self) -> blobs.Arrays:
        return {
            "mean": self.mean,
            "axes": self.axes.astype(np.float16),
            "remainder_axis": self.remainder_axis,
            "numbers": np.array([self.usual_remainder, self.scale]),
        }


def on_byte_grid(routes: Floats) -> Bytes:
    """Bounded routes as levels 0 to 255. Coordinates beyond the bounds take the end levels."""
    return np.minimum(np.maximum(routes * 128 + 128, 0), 255).astype(np.uint8)


def choose_route(
    codec: Codec, sample: Floats | None = None, expected_rows: int | None = None, width: int | None = None
) -> Route:
    """The route for a new store: Clark Hash's sketch, or else the narrowest that `sample` shows to be enough.

    It is chosen for `expected_rows`, the sample's size or 100,000 rows, whichever is most. `width` overrides that.
    """
    unfitted = SketchRoute(codec) if isinstance(codec, ClarkHash) else Route(codec)
    if width == unfitted.width or (width is None and isinstance(unfitted, SketchRoute)):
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

    trial = _Trial(codec, as_vectors(sample_rows(sample, MAX_SAMPLE), codec.dim, codec.metric, name="sample"))
    if width is None:
        rows = max(expected_rows or 0, len(sample), MIN_EXPECTED_ROWS)
        widths = [*range(MIN_WIDTH, codec.dim, WIDTH_STEP), codec.dim] if codec.dim > 2 * WIDTH_STEP else []
        enough = bisect_left(widths, True, key=lambda w: trial.run(w).candidates(TOP, rows) <= CANDIDATE_BUDGET)
        if enough == len(widths):
            return unfitted
        width = widths[enough]
    return trial.final(width)


def load_route(data: bytes, codec: Codec) -> Route:
    """The route that `Route.to_bytes` saved for `codec`."""
    header, arrays = blobs.unpack("route", data)
    with blobs.malformed("route"):
        kind, growth = header["route"], float(header["growth"])
        if not 0 <= growth <= 1:
            raise ValueError(f"its growth is {growth}")
        if kind == Route.kind:
            return Route(codec, growth)
        if kind == SketchRoute.kind and isinstance(codec, ClarkHash):
            return SketchRoute(codec, growth)
        if kind != PrincipalRoute.kind:
            raise ValueError(f"there is no {kind} route for {codec.name}")
        width = len(arrays["remainder_axis"])
        usual_remainder, scale = blobs.checked_array(arrays, "numbers", np.float64, 2).tolist()
        return PrincipalRoute(
            codec,
            growth,
            mean=blobs.checked_array(arrays, "mean", np.float32, codec.dim),
            axes=blobs.checked_array(arrays, "axes", np.float16, codec.dim, width).astype(np.float32),
            remainder_axis=blobs.checked_array(arrays, "remainder_axis", np.float32, width),
            usual_remainder=usual_remainder,
            scale=scale,
        )


class _Trial:
    """Measures routes on rows of a sample that their axes were not fitted to."""

    def __init__(self, codec: Codec, sample: Floats) -> None:
        random = np.random.default_rng(0)
        self._codec, self._sample = codec, random.permutation(sample)
        self._rows, self._fitted_to = np.split(self._sample, [min(TRIAL_ROWS, len(sample) // 2)])
        self._axes = _principal_axes(_as_compared(codec, self._fitted_to))
        near = self._rows[:TRIAL_QUERIES]
        stray = unit_rows(random.standard_normal(near.shape, np.float32))
        spread = np.linalg.norm(near - near.mean(axis=0), axis=1).mean()
        self._queries = near + QUERY_STRAY * np.minimum(np.linalg.norm(near, axis=1), 3 * spread)[:, None] * stray
        exact = Route(codec)
        scores = _scores(exact.of_queries(self._queries), exact.of_rows(self._rows), exact.space)
        self._top = np.argpartition(-scores, TOP, axis=1)[:, :TOP]

    def run(self, width: int) -> PrincipalRoute:
        """A route of that width, with the growth that it showed on the byte grid."""
        route = _fit(self._codec, self._fitted_to, self._axes, width)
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
        axes = _principal_axes(_as_compared(self._codec, self._sample))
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
    compared = _as_compared(codec, rows)
    turned = (axes[:, : width - 1] @ rotation[1:]).astype(np.float16).astype(np.float32)
    route = PrincipalRoute(codec, mean=compared.mean(axis=0), axes=turned, remainder_axis=rotation[0].copy())
    route = replace(route, usual_remainder=float(np.median(route.split(compared)[1])))
    reach = float(np.quantile(np.abs(route.of_rows(rows)).max(axis=1), 0.99))
    return replace(route, scale=1 / (HEADROOM * reach) if reach else 1.0)


def _as_compared(codec: Codec, vectors: Floats) -> Floats:
    embedded = codec.embed(vectors)
    return unit_rows(embedded) if codec.metric == "cosine" else embedded
