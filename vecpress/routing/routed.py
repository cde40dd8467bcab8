"""The routed codec, whose code is its own route. A database that indexes bytes then holds a vector only once."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from vecpress.arrays import MIN_LENGTH, Bytes, Floats
from vecpress.blobs import checked_array
from vecpress.codecs import specs
from vecpress.codecs.base import MAX_FITTED_DIM, Codec
from vecpress.codecs.floats import Float32
from vecpress.codecs.registry import load_codec
from vecpress.codecs.side import Doubles, Field
from vecpress.codecs.trellis import LOG_LENGTHS, Trellis
from vecpress.codecs.trellis import MIN_BYTES as MIN_TRELLIS_BYTES
from vecpress.errors import InputError
from vecpress.kernels.matrix import Matrix
from vecpress.routing.choice import MIN_SAMPLE, Trial
from vecpress.routing.routes import CodeRoute, PrincipalRoute, as_compared, load_route, on_byte_grid

LENGTH_BYTES = 2
MIN_BYTES = 2 * (MIN_TRELLIS_BYTES + LENGTH_BYTES)
REACH = 2.68  # standard deviations on each side, which 16 levels cover with the least error
# The rounding errors of the head are small, but queries are long along them. Stretched, they get their share of bits.
STRETCH = np.float32(2.5)
UNSTRETCH = np.float32(1 / STRETCH - 1)
MIDDLE_LEVEL = np.float32(7.5)
HALF, LOW_HALF = np.uint8(4), np.uint8(15)  # of a byte: its bits, and their mask
MIN_LENGTH_SPREAD = 0.02


class Head:
    """A route at 16 levels a coordinate. Its products are in integers, so that a code does not depend on its batch."""

    def __init__(self, route: PrincipalRoute) -> None:
        self._route, self.step = route, np.float32(1 / (8 * route.scale))
        self._onto_axes, self._from_axes = Matrix.of(route.axes), Matrix.of(route.axes.T)

    def split(self, centred: Floats) -> tuple[Bytes, Floats]:
        """The levels [n, width] of vectors [n, dim], and what those lack [n, dim], stretched along the axes."""
        along = self._onto_axes.apply(centred)
        levels = on_byte_grid(self._route.place(centred, along, self._route.usual_remainder)) >> HALF
        return levels, centred + self._from_axes.apply(STRETCH * (along - self._values(levels)) - along)

    def join(self, levels: Bytes, lacking: Floats) -> Floats:
        """What `split` was given."""
        return lacking + self._from_axes.apply(self._values(levels) + UNSTRETCH * self._onto_axes.apply(lacking))

    def _values(self, levels: Bytes) -> Floats:
        return np.asarray((levels - MIDDLE_LEVEL) * self.step)


class Routed(Codec):
    """The high half of each byte is a level of the head. A search among the bytes sees the low halves as noise.

    They hold a trellis code of what the head lacks, and then the decoded vector's length.
    """

    name: ClassVar[str] = "routed"
    option_types: ClassVar[Mapping[str, Callable[[str], Any]]] = {
        "bytes": specs.whole_number(MIN_BYTES, MAX_FITTED_DIM)
    }

    def _set_up(self) -> None:
        self.code_size = self.options.get("bytes", max(self.dim // 4 * 2, MIN_BYTES))
        if self.code_size % 2 or self.code_size > self.dim:
            raise InputError(f"routed takes an even number of bytes, from {MIN_BYTES} to the dimension, {self.dim}")
        self._inner_size = self.code_size // 2 - LENGTH_BYTES
        if self.state:
            self._read_state()

    def _read_state(self) -> None:
        fitted = load_route(self.state["route"].tobytes(), Float32(self.dim, self.metric))
        self._inner = inner = load_codec(self.state["inner"].tobytes())
        if not isinstance(fitted, PrincipalRoute) or fitted.width != self.code_size or fitted.scale <= 0:
            raise ValueError("its route is impossible")
        if (type(inner), inner.dim, inner.metric, inner.code_size) != (Trellis, self.dim, "dot", self._inner_size):
            raise ValueError("its inner codec is impossible")
        usual, spread = checked_array(self.state, "usual", np.float64, 2).tolist()
        self.route, self._head = CodeRoute(**{**vars(fitted), "codec": self}), Head(fitted)
        self._length = Field(self._inner_size, LENGTH_BYTES, LOG_LENGTHS, usual, max(spread, MIN_LENGTH_SPREAD))

    @property
    def is_ready(self) -> bool:
        return bool(self.state)

    def _fit(self, sample: Floats, queries: Floats | None) -> Self:
        if len(sample) < MIN_SAMPLE or self.dim > MAX_FITTED_DIM:
            raise InputError(f"routed needs at least {MIN_SAMPLE} vectors, of at most {MAX_FITTED_DIM:,} dimensions")
        route = Trial(Float32(self.dim, self.metric), sample).final(self.code_size)
        route = replace(route, scale=route.scale / (REACH * float(route.of_rows(sample).std()) or 1))
        centred = sample - route.mean
        inner = Trellis(self.dim, "dot", {"bytes": self._inner_size})._fit(Head(route).split(centred)[1], None)
        lengths = self._log_lengths(centred, route.mean)
        return self._with_state(
            route=np.frombuffer(route.to_bytes(), np.uint8),
            inner=np.frombuffer(inner.to_bytes(), np.uint8),
            usual=np.array([np.median(lengths), 2 * lengths.std()]),
        )

    def _log_lengths(self, centred: Floats, mean: Floats) -> Doubles:
        """[n], as the metric needs them: from the origin under cosine, and otherwise from the mean."""
        measured = centred + mean if self.metric == "cosine" else centred
        return np.asarray(np.log(np.maximum(np.sqrt(np.vecdot(measured, measured), dtype=np.float64), MIN_LENGTH)))

    def _encode(self, vectors: Floats, lengths: Floats, codes: Bytes) -> None:
        levels, lacking = self._head.split(as_compared(self, vectors) - self.route.mean)
        self._inner._encode(lacking, lengths, inner := np.empty((len(codes), self._inner_size), np.uint8))
        low = np.pad(inner, ((0, 0), (0, LENGTH_BYTES)))
        decoded = self._head.join(levels, self._inner._decode(inner))
        self._length.write(low, self._log_lengths(decoded, self.route.mean))
        codes[:] = levels << HALF | np.hstack([low >> HALF, low & LOW_HALF])

    def _parts(self, codes: Bytes) -> tuple[Bytes, Bytes, Bytes]:
        """The head's levels, the inner codes, and all the bytes [n, code_size / 2] that the low halves make up."""
        half = self.code_size // 2
        low = (codes << HALF)[:, :half] | (codes & LOW_HALF)[:, half:]
        return codes >> HALF, low[:, : self._inner_size].copy(), low

    def _decode(self, codes: Bytes) -> Floats:
        levels, inner, _ = self._parts(codes)
        return self._head.join(levels, self._inner._decode(inner)) + self.route.mean

    @cached_property
    def _lengths(self) -> Floats:
        return np.exp(self._length.values()).astype(np.float32)

    def _scorer(self, queries: Floats) -> Callable[[Bytes], Floats]:
        mean, axes = self.route.mean, self.route.axes
        queries = queries - mean if self.metric == "l2" else as_compared(self, queries)
        along = queries @ axes
        score_inner, weights = (
            self._inner._scorer(np.asarray(queries + (UNSTRETCH * along) @ axes.T)),
            along * self._head.step,
        )
        constants = np.vecdot(queries, queries) / -2 if self.metric == "l2" else queries @ mean

        def score(codes: Bytes) -> Floats:
            levels, inner, low = self._parts(codes)
            products: Floats = score_inner(inner) + weights @ (levels - MIDDLE_LEVEL).T + constants[:, None]
            if self.metric == "dot":
                return products
            lengths = self._lengths.take(self._length.levels(low))
            return products / lengths if self.metric == "cosine" else 2 * products - lengths * lengths

        return score
