"""Routes: the short vectors that a database indexes in place of embeddings.

A database cannot score our codes. It searches the routes for candidates, whose codes are then reranked.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import numpy as np
from vecpress.codecs.clark import ClarkHash

from vecpress import blobs
from vecpress.arrays import Bytes, Floats, Metric, as_vectors, sample_rows, unit_rows
from vecpress.codecs import Codec
from vecpress.errors import FormatError, InputError

Space = Literal["l2", "ip"]

MIN_SAMPLE = 256  # fewer rows say too little about the axes, and the route keeps full width
MAX_SAMPLE = 16_384
DEFAULT_EXPECTED_ROWS = 100_000
WIDTH_STEP = 16
TOP = 10  # a route is judged on finding the top ten
COVERAGE = 0.99  # the share of them that its candidates must hold
CANDIDATE_BUDGET = 110  # the narrowest route that needs no more than this at the expected row count is chosen
MAX_OVERFETCH = 200
TRIAL_ROWS, TRIAL_QUERIES = 2048, 256
# Real queries are not documents. Trial queries are, so they are pushed aside by this share of their length.
QUERY_STRAY = 0.3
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
        return _as_compared(vectors, self.codec.metric)

    def of_queries(self, queries: Floats) -> Floats:
        """The routes [n, width] with which `queries` [n, dim] are searched."""
        return self.of_rows(queries)

    def candidates(self, k: int, rows: int) -> int:
        """How many candidates hold the best `k` of `rows` stored rows."""
        top = max(k, TOP)
        overfetch = min(max(rows / top, 1) ** self.growth, MAX_OVERFETCH)
        return max(math.ceil(top * overfetch), k + self.spare_candidates)

    def to_bytes(self) -> bytes:
        """What `load_route` reads. The codec is saved apart."""
        arrays = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        numbers = {name: value for name, value in vars(self).items() if isinstance(value, float)}
        return blobs.pack("route", {"route": self.kind, "numbers": numbers}, arrays)


@dataclass(frozen=True, eq=False)
class SketchRoute(Route):
    """Clark Hash's sketch before it is quantized, which ranks almost as its codes do."""

    kind: ClassVar[str] = "sketch"
    spare_candidates: ClassVar[int] = 30

    codec: ClarkHash
    growth: float = 0.15

    @property
    def width(self) -> int:
        return self.codec.m

    @property
    def space(self) -> Space:
        return "l2" if self.codec.metric == "l2" else "ip"

    def of_rows(self, vectors: Floats) -> Floats:
        lengths = np.linalg.norm(super().of_rows(vectors), axis=1, keepdims=True)
        return (self.codec.sketch(vectors) * (lengths / math.sqrt(self.width))).astype(np.float32)


@dataclass(frozen=True, eq=False, kw_only=True)
class PrincipalRoute(Route):
    """Coordinates along the sample's leading axes, and the length of the remainder that those axes leave out.

    All are turned by one rotation, so that they vary alike and can share a grid.
    """

    kind: ClassVar[str] = "principal"
    bounded: ClassVar[bool] = True
    spare_candidates: ClassVar[int] = 30

    mean: Floats  # [dim]
    axes: Floats  # [dim, width], of rank width - 1
    remainder_axis: Floats  # [width], the direction that `axes` leaves free
    usual_remainder: float = 0.0
    scale: float = 1.0

    @property
    def width(self) -> int:
        return len(self.remainder_axis)

    def of_rows(self, vectors: Floats) -> Floats:
        return self._place(vectors, self.usual_remainder)

    def of_queries(self, queries: Floats) -> Floats:
        """Under L2, the shorter remainder charges each row for the part of its own that the query won't share."""
        if self.space == "ip":
            return queries @ self.axes
        return self._place(queries, self.usual_remainder * (1 + UNSHARED_REMAINDER))

    def split(self, vectors: Floats) -> tuple[Floats, Floats]:
        """The coordinates along the axes [n, width] and the remainders' lengths [n]."""
        centred = _as_compared(vectors, self.codec.metric) - self.mean
        along = centred @ self.axes
        return along, np.sqrt(np.maximum(np.vecdot(centred, centred) - np.vecdot(along, along), 0))

    def _place(self, vectors: Floats, origin: float) -> Floats:
        routes, remainders = self.split(vectors)
        routes += (remainders - origin)[:, None] * self.remainder_axis
        routes *= self.scale
        return routes


def on_byte_grid(routes: Floats) -> Bytes:
    """Bounded routes as levels 0 to 255. Coordinates beyond the bounds take the end levels."""
    return (routes * 128 + 128).clip(0, 255).astype(np.uint8)


def choose_route(
    codec: Codec, sample: Floats | None = None, expected_rows: int | None = None, width: int | None = None
) -> Route:
    """The route for a new store: Clark Hash's sketch, or else the narrowest that `sample` shows to be enough.

    `width` overrides that choice. `expected_rows` defaults to 100,000, or to the sample's size if that is larger.
    """
    plain = SketchRoute(codec) if isinstance(codec, ClarkHash) else Route(codec)
    if width == plain.width or (width is None and isinstance(plain, SketchRoute)):
        return plain
    if width is not None and not 2 <= width < codec.dim:
        raise InputError(f"the route width must be from 2 to the dimension, {codec.dim}; got {width}")
    if sample is None or len(sample) < MIN_SAMPLE:
        if width is not None:
            raise InputError(f"a route of width {width} needs a sample of at least {MIN_SAMPLE} vectors")
        return plain

    expected_rows = expected_rows or max(len(sample), DEFAULT_EXPECTED_ROWS)
    rows = _as_compared(as_vectors(sample_rows(sample, MAX_SAMPLE), codec.dim, codec.metric), codec.metric)
    trial = _Trial(codec, rows)
    if width is None:
        widths = range(2 * WIDTH_STEP, codec.dim, WIDTH_STEP)
        enough = bisect_left(
            widths, True, key=lambda w: trial.run(w).candidates(TOP, expected_rows) <= CANDIDATE_BUDGET
        )
        if enough == len(widths):
            return plain
        width = widths[enough]
    return replace(_fit(codec, rows, _principal_axes(rows), width), growth=trial.run(width).growth)


def load_route(data: bytes, codec: Codec) -> Route:
    """The route that `Route.to_bytes` saved for `codec`."""
    header, arrays = blobs.unpack("route", data)
    kinds = {kind.kind: kind for kind in (Route, SketchRoute, PrincipalRoute)}
    try:
        return kinds[header["route"]](codec, **header["numbers"], **arrays)
    except (KeyError, TypeError) as error:
        raise FormatError(f"the stored route is damaged or of an unknown kind: {error}") from error


class _Trial:
    """Measures routes on rows that their axes were not fitted to."""

    def __init__(self, codec: Codec, sample: Floats) -> None:
        random = np.random.default_rng(0)
        held_out, self._fitted_to = np.split(random.permutation(sample), [min(TRIAL_ROWS, len(sample) // 2)])
        self._codec, self._rows, self._axes = codec, held_out, _principal_axes(self._fitted_to)
        near = held_out[:TRIAL_QUERIES]
        stray = unit_rows(random.standard_normal(near.shape, np.float32))
        self._queries = near + QUERY_STRAY * np.linalg.norm(near, axis=1, keepdims=True) * stray
        exact = Route(codec)
        scores = self._scores(exact.of_queries(self._queries), held_out, exact.space)
        self._top = np.argpartition(-scores, TOP, axis=1)[:, :TOP]

    def run(self, width: int) -> Route:
        """A route of that width, with the growth that it showed on the byte grid."""
        route = _fit(self._codec, self._fitted_to, self._axes, width)
        queries = route.of_queries(self._queries)
        if route.space == "l2":
            queries = on_byte_grid(queries).astype(np.float32) - 128
        scores = self._scores(queries, on_byte_grid(route.of_rows(self._rows)).astype(np.float32) - 128, route.space)
        ranks = (scores[:, None, :] >= np.take_along_axis(scores, self._top, axis=1)[:, :, None]).sum(axis=2)
        needed = max(float(np.quantile(ranks, COVERAGE)), TOP)
        return replace(route, growth=math.log(needed / TOP) / math.log(len(self._rows) / TOP))

    @staticmethod
    def _scores(queries: Floats, rows: Floats, space: Space) -> Floats:
        """[n_queries, n_rows], higher is closer. Query i was made from row i, which therefore ranks last."""
        scores = queries @ rows.T - (np.vecdot(rows, rows) / 2 if space == "l2" else 0)
        np.fill_diagonal(scores, -np.inf)
        return scores


def _principal_axes(rows: Floats) -> Floats:
    """[dim, dim], one axis a column, longest first. They are not centred: queries are long along the mean."""
    wide = rows.astype(np.float64)
    return np.linalg.eigh(wide.T @ wide).eigenvectors[:, ::-1].astype(np.float32)


def _fit(codec: Codec, rows: Floats, axes: Floats, width: int) -> PrincipalRoute:
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((width, width))).Q.astype(np.float32)
    route = PrincipalRoute(
        codec, mean=rows.mean(axis=0), axes=axes[:, : width - 1] @ rotation[1:], remainder_axis=rotation[0].copy()
    )
    rows = sample_rows(rows, TRIAL_ROWS)
    route = replace(route, usual_remainder=float(np.median(route.split(rows)[1])))
    reach = float(np.quantile(np.abs(route.of_rows(rows)).max(axis=1), 0.99))
    return replace(route, scale=1 / (HEADROOM * reach) if reach else 1.0)


def _as_compared(vectors: Floats, metric: Metric) -> Floats:
    return unit_rows(vectors) if metric == "cosine" else vectors
