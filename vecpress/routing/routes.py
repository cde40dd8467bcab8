"""Routes: the short vectors that a database indexes in place of embeddings.

A database cannot score our codes. It searches the routes for candidates, whose codes are then reranked.
"""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import numpy as np

from vecpress import blobs
from vecpress.arrays import Bytes, Floats, unit_rows
from vecpress.codecs import Codec
from vecpress.codecs.clark import ClarkHash

Space = Literal["l2", "ip"]

TOP = 10  # a route is judged on finding the top ten
MAX_OVERFETCH = 200
# A query and its neighbours share about a quarter of what the axes leave out; see `PrincipalRoute.of_queries`.
UNSHARED_REMAINDER = 0.75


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
        return as_compared(self.codec, vectors)

    def of_queries(self, queries: Floats) -> Floats:
        """The routes [n, width] with which `queries` [n, dim] are searched."""
        return self.of_rows(queries)

    def candidates(self, k: int, rows: int, growth: float | None = None) -> int:
        """How many candidates hold the best `k` of `rows` stored rows. `growth` is a later measure of its own."""
        top = max(k, TOP)
        overfetch = min(math.pow(max(rows / top, 1), min(growth or self.growth, 1)), MAX_OVERFETCH)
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
        centred = super().of_rows(vectors) - self.mean
        return self.place(centred, centred @ self.axes, self.usual_remainder)

    def of_queries(self, queries: Floats) -> Floats:
        """Under L2, the shorter remainder charges each row for the part of its own that the query won't share."""
        compared = as_compared(self.codec, queries)
        if self.space == "ip":
            return unit_rows(compared @ self.axes)
        centred = compared - self.mean
        return self.place(centred, centred @ self.axes, self.usual_remainder * (1 + UNSHARED_REMAINDER))

    def place(self, centred: Floats, along: Floats, origin: float) -> Floats:
        """The routes [n, width] of vectors [n, dim] with those coordinates [n, width] along the axes."""
        return (along + (remainders(centred, along) - origin)[:, None] * self.remainder_axis) * self.scale

    def _arrays(self) -> blobs.Arrays:
        return {
            "mean": self.mean,
            "axes": self.axes.astype(np.float16),
            "remainder_axis": self.remainder_axis,
            "numbers": np.array([self.usual_remainder, self.scale]),
        }


@dataclass(frozen=True, eq=False, kw_only=True)
class CodeRoute(PrincipalRoute):
    """The route of the `routed` codec, which saves its arrays. On the byte grid it is nearly the code."""

    kind: ClassVar[str] = "code"

    def _arrays(self) -> blobs.Arrays:
        return {}


def own_route(codec: Codec) -> Route:
    """The route that needs no sample: the one that the codec brings, or else the embedding itself."""
    if isinstance(codec, ClarkHash):
        return SketchRoute(codec)
    brought = getattr(codec, "route", None)
    return brought if isinstance(brought, CodeRoute) else Route(codec)


def remainders(centred: Floats, along: Floats) -> Floats:
    """The lengths [n] that coordinates [n, width] leave out of vectors [n, dim]."""
    return np.asarray(np.sqrt(np.abs(np.vecdot(centred, centred) - np.vecdot(along, along))))


def on_byte_grid(routes: Floats) -> Bytes:
    """Bounded routes as levels 0 to 255. Coordinates beyond the bounds take the end levels."""
    return np.minimum(np.maximum(routes * 128 + 128, 0), 255).astype(np.uint8)


def load_route(data: bytes, codec: Codec) -> Route:
    """The route that `Route.to_bytes` saved for `codec`."""
    header, arrays = blobs.unpack("route", data)
    with blobs.malformed("route"):
        kind, growth = header["route"], float(header["growth"])
        if not 0 <= growth <= 1:
            raise ValueError(f"its growth is {growth}")
        if kind == Route.kind:
            return Route(codec, growth)
        if kind == (own := own_route(codec)).kind:
            return replace(own, growth=growth)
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


def as_compared(codec: Codec, vectors: Floats) -> Floats:
    """`vectors` [n, dim] as the codec's metric compares them."""
    embedded = codec.embed(vectors)
    return unit_rows(embedded) if codec.metric == "cosine" else embedded
