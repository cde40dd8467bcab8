"""Scalar codecs: each component is rounded to one of a few evenly spaced levels.

`scale=minmax` and `scale=rolling` follow Jina AI's "Quantization-aware training of jina-embeddings-v4".
"""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from vecpress.arrays import Bytes, Floats, Metric, as_vectors, sample_rows, unit_rows
from vecpress.blobs import checked_array
from vecpress.codecs.base import Codec, Options, Shrinkage, State
from vecpress.codecs.calibration import GAUSSIAN_STEPS, best_range, published_range
from vecpress.codecs.form import LinearForm, QueryTerms, RowTerms, anchored_terms
from vecpress.codecs.lengths import LENGTH_BYTES, WithLengths, directions_of, length_spread
from vecpress.codecs.specs import one_of
from vecpress.errors import InputError
from vecpress.kernels.levels import encode_scalars, level_scratch
from vecpress.kernels.planes import GROUP, TERNARY_DIGITS, Grid, Packing
from vecpress.kernels.rows import Anchor

MIN_OVERLOAD = 0.5
MIN_AGREEMENT = 0.1
# Values of `length_spread`: from the first a coarse codec keeps lengths, and from the second it cannot do without.
VARIED_LENGTHS, TOO_VARIED_LENGTHS = 0.85, 3.0
LEAST_ROWS = 32  # fewer do not show how lengths vary
MOMENTUM = 0.1  # the least weight of a new batch in the rolling statistics


class ScalarCodec(Codec):
    """Level c of dimension i decodes to `low[i] + c * step[i]`, for c from 0 to `top`."""

    option_types: ClassVar[Mapping[str, Callable[[str], Any]]] = {
        "scale": one_of("auto", "minmax", "rolling"),
        "query": one_of("float", "quantized"),
    }
    defaults: ClassVar[Options] = {"scale": "auto", "query": "float"}
    top: ClassVar[int]
    low: Floats
    step: Floats

    def _set_up(self) -> None:
        self.scale = self.setting("scale")
        self.quantizes_queries = "query" in self.options
        self._packing = Packing(self.dim, self.top.bit_length())
        self.code_size = self._packing.code_size
        self._overload = 1.0
        if not self.state:
            return
        # Under cosine, what makes up for the angle between a vector and its code.
        self.gain = float(checked_array(self.state, "gain", np.float64, 1)[0])
        if self.scale == "auto":
            self.low, self.step = (checked_array(self.state, name, np.float32, self.dim) for name in ("low", "step"))
        else:
            range_ = published_range(*self.range, self.top + 1, self.scale == "rolling")
            self.low, self.step = (np.full(self.dim, value, np.float32) for value in range_)
        if not (self.step > 0).all() or not 0 < self.gain <= 4:
            raise ValueError("its steps and gain must be positive")
        if "overload" in self.state:
            self._overload = max(float(checked_array(self.state, "overload", np.float64, 1)[0]), MIN_OVERLOAD)
        if "kept" in self.state:
            self._set_shrinkage(*checked_array(self.state, "kept", np.float64, 2).tolist())

    def _set_shrinkage(self, product: float, energy: float) -> None:
        """Counted from the origin, a decoded row's product with the row and with itself, over the row's energy."""
        agreement, distance = (energy, energy) if self.quantizes_queries else (product, (1 + energy) / 2)
        self.shrinkage = Shrinkage(self.origin, max(agreement, MIN_AGREEMENT), distance)

    @property
    def is_ready(self) -> bool:
        return self.is_fitted

    @property
    def range(self) -> tuple[float, float]:
        """The min and max of the published rules."""
        first, second, _ = checked_array(self.state, "statistics", np.float64, 3).tolist()
        return (first - second, first + second) if self.scale == "rolling" else (first, second)

    def partial_fit(self, batch: ArrayLike) -> Self:
        """Feed the statistics of `scale=rolling` or `scale=minmax` one more batch.

        Args:
            batch: Real numbers [n, dim].

        Returns:
            A new codec, which has seen the batch as well.

        Raises:
            InputError: The scale is `auto`, or a row is not usable.
        """
        if self.scale == "auto":
            raise InputError("only scale=rolling and scale=minmax can be fitted batch by batch")
        return self._with_batch(self._sample(batch, "batch"), self.state.get("statistics"))

    def _fit(self, sample: Floats, queries: Floats | None) -> Self:
        if self.scale != "auto":
            return self._with_batch(sample, None)
        if np.abs(sample - sample[0]).max() <= 1e-6 * np.abs(sample[0]).max():
            raise InputError(f"cannot fit {self.name} on one row, or on rows that are all alike: give a larger sample")
        low, step = best_range(sample, self.top + 1)
        return self._calibrated(sample, low=low, step=step)

    def _with_batch(self, batch: Floats, seen: Any) -> Self:
        """`statistics` are the mean and standard deviation, or the min and max, and then the rows seen."""
        rows = len(batch) + (0 if seen is None else seen[2])
        if self.scale == "rolling":
            pair = np.array([batch.mean(dtype=np.float64), batch.std(dtype=np.float64)])
            if seen is not None:
                pair = seen[:2] + (pair - seen[:2]) * max(len(batch) / rows, MOMENTUM)
            width = pair[1]
        else:
            pair = np.array([batch.min(), batch.max()], np.float64)
            if seen is not None:
                pair = np.array([min(pair[0], seen[0]), max(pair[1], seen[1])])
            width = pair[1] - pair[0]
        if width <= 1e-6 * abs(pair[0]) + 1e-30:
            raise InputError(f"cannot fit {self.name} on components that are all alike: give a larger sample")
        return self._calibrated(batch, statistics=np.append(pair, rows))

    def _calibrated(self, sample: Floats, **state: Any) -> Self:
        draft = self._with_state(gain=np.ones(1), **state)
        rows = sample_rows(sample, 1024)
        codes = draft.encode(rows)
        if self.scale == "auto":
            pulls = draft._pull_from_mean(draft._coordinates(codes))
            state["overload"] = np.array([max(1.5 * pulls.max(), 4.5 * pulls.std(), 8 / len(rows))], np.float64)
        if self.metric != "cosine":
            true, coded = (np.ravel(each - draft.origin).astype(np.float64) for each in (rows, draft.decode(codes)))
            state["kept"] = np.array([true @ coded, coded @ coded]) / max(float(true @ true), 1e-60)
        agreement = np.vecdot(rows, unit_rows(draft.decode(codes))).mean() if self.metric == "cosine" else 1
        return self._with_state(gain=np.array([1 / max(agreement, 0.5)], np.float64), **state)

    @cached_property
    def origin(self) -> Floats:
        """The middle of each dimension's range."""
        return self.low + np.float32(self.top / 2) * self.step

    @cached_property
    def _rule(self) -> Floats:
        """See `encode_scalars`."""
        if self.top > 2:
            return np.stack([self.low, 1 / self.step])
        if self.top == 1:
            return np.stack([self.origin, np.full(self.dim, np.inf, np.float32)])
        if self.scale == "auto":
            return np.stack([self.origin - self.step / 2, self.origin + self.step / 2])
        return np.repeat(np.array(self.range, np.float32)[:, None], self.dim, axis=1)

    def _encode(self, vectors: Floats, lengths: Floats, codes: Bytes) -> None:
        factors = 1 / lengths if self.metric == "cosine" else np.ones_like(lengths)
        encode_scalars(vectors, factors, self._rule, self.top, level_scratch(self.dim), codes)

    def _decode(self, codes: Bytes) -> Floats:
        found = self._coordinates(codes)
        return self._from_slots(found) * self._reach(found)[:, None] + self.origin

    def _coordinates(self, codes: Bytes) -> Floats:
        return self.linear_form.coordinates(self.linear_form.to_planes(codes))

    @cached_property
    def _mean_axis(self) -> tuple[Floats, np.float32, np.float32]:
        """The origin's direction [width] and length, and the farthest that levels can go along that direction."""
        direction = unit_rows(self.origin[None])
        limit = np.abs(direction[0]) @ self.step * np.float32(self.top / 2)
        return self._to_slots(np.pad(direction, ((0, 0), (0, GROUP))))[0], direction[0] @ self.origin, limit

    def _pull_from_mean(self, found: Floats) -> Floats:
        """How far [n] the levels lie toward zero, as a share of the most that they can."""
        direction, _, limit = self._mean_axis
        return np.asarray(np.vecdot(found, direction) / -max(limit, np.float32(1e-30)))

    def _reach(self, found: Floats) -> Floats:
        """The factor [n] on each row's levels, which is 1 unless the row lay far outside the range.

        Such a row, say the negation of a tight cluster, is clamped and would pass for a member. Its levels give it
        away by pulling toward zero as no sample row's did, and are carried on to the sphere through the origin.
        """
        reach = np.ones(len(found), np.float32)
        if self._overload < 1:
            _, height, limit = self._mean_axis
            pulls = self._pull_from_mean(found)
            np.maximum(2 * height * pulls / max(limit, np.float32(1e-30)), 1, out=reach, where=pulls > self._overload)
        return reach

    @cached_property
    def linear_form(self) -> LinearForm:
        grid, packing = self._grid(), self._packing
        spreads = np.full(len(grid.depths), 1 / GAUSSIAN_STEPS[self.top + 1], np.float32)
        if self.scale != "auto":
            spreads[:] = (self.top + 1) / (2 if self.scale == "rolling" else 10)
        moves = () if self.top == 2 else (packing.to_planes, packing.from_planes)
        return LinearForm(grid, spreads, self._query_terms, self._row_terms, *moves)

    def _grid(self) -> Grid:
        return self._packing.grid(self.step)

    def _to_slots(self, rows: Floats) -> Floats:
        """From [n, padded dim] to the grid's coordinates [n, width]."""
        return np.ascontiguousarray(rows[:, : self._packing.groups * GROUP])

    def _from_slots(self, found: Floats) -> Floats:
        return found[:, : self.dim]

    @cached_property
    def _anchor(self) -> Anchor:
        return Anchor(self.metric, self.origin)

    def _query_terms(self, queries: Floats) -> QueryTerms:
        if self.quantizes_queries:
            queries = self.decode(self.encode(as_vectors(queries, self.dim, self.metric, name="queries")))
            queries[~queries.any(axis=1)] = 1e-9  # a query that rounds to nothing still needs a direction
        rest, along, energy = self._anchor.split(queries)
        return anchored_terms(self._to_slots(rest), along, energy, self.metric)

    def _row_terms(self, planes: Bytes, found: Floats) -> RowTerms:
        reach = self._reach(found)
        energy = np.vecdot(found, found) * reach * reach
        if self.metric == "l2":
            return RowTerms(reach, -energy)
        direction, height, _ = self._mean_axis
        along = np.vecdot(found, direction) * reach
        if self.metric == "dot":
            return RowTerms(reach, along + height)
        squares = np.maximum(energy - along * along, 0) + (along + height) ** 2
        # Two coded vectors each lean away from the truth, but against its own code a coded query scores 1 already.
        scales = np.float32(1 if self.quantizes_queries else self.gain) / np.sqrt(np.maximum(squares, 1e-12))
        return RowTerms(scales * reach, (along + height) * scales)


class CoarseCodec(ScalarCodec):
    """Two or three levels. Fitted under dot or L2 to rows of varied length, it codes direction and length apart."""

    option_types: ClassVar[Mapping[str, Callable[[str], Any]]] = {
        **ScalarCodec.option_types,
        "length": one_of("auto", "dropped"),
    }
    defaults: ClassVar[Options] = {**ScalarCodec.defaults, "length": "auto"}
    keeps_lengths = False

    def __init__(
        self, dim: int, metric: Metric = "cosine", options: Options | None = None, state: State | None = None
    ) -> None:
        super().__init__(dim, metric, options, state)
        self._is_stored = state is not None  # then codes exist already, and more must be accepted
        if "centre" in self.state:
            centre = checked_array(self.state, "centre", np.float32, self.dim)
            own = {name: array for name, array in self.state.items() if name != "centre"}
            directions = type(self)(self.dim, "cosine", {}, own)
            self._with_lengths = WithLengths(directions, self.origin, self.gain, centre, self.metric)
            self._anchor = self._with_lengths.anchor
            self.keeps_lengths, self.code_size = True, self.code_size + LENGTH_BYTES
            self.shrinkage = Shrinkage(centre, 1 / self.gain, 1.0) if self.metric == "l2" else None

    def _spread_of(self, vectors: Floats) -> float:
        matters = self.metric != "cosine" and self.setting("length") == "auto" and len(vectors) >= LEAST_ROWS
        return length_spread(vectors) if matters else 0.0

    def _check_lengths(self, vectors: Floats, advice: str) -> None:
        if self._spread_of(vectors) > TOO_VARIED_LENGTHS:
            raise InputError(
                f"these vectors differ in length, which counts under {self.metric}, and {self.spec} would drop it. "
                f"To keep it, {advice}; to drop it all the same, add length=dropped to the spec"
            )

    def _fit(self, sample: Floats, queries: Floats | None) -> Self:
        if self.scale != "auto":
            self._check_lengths(sample, "leave scale= out")
        if self.scale != "auto" or self._spread_of(sample) <= VARIED_LENGTHS:
            return super()._fit(sample, queries)
        centre = (sample.mean(axis=0, dtype=np.float64) * (self.metric == "l2")).astype(np.float32)
        directions = directions_of(sample, centre)[0]
        if self.metric == "l2" or not np.ptp(directions, axis=0).max() > 1e-6:  # levels around zero
            directions = np.concatenate([half := sample_rows(directions, 4096), -half])
        return self._with_state(centre=centre, **type(self)(self.dim, "cosine")._fit(directions, None).state)

    def _encode(self, vectors: Floats, lengths: Floats, codes: Bytes) -> None:
        if self.keeps_lengths:
            self._with_lengths.encode(vectors, codes)
            return
        if not self._is_stored:
            self._check_lengths(vectors, "fit the codec to a sample")
        super()._encode(vectors, lengths, codes)

    def _decode(self, codes: Bytes) -> Floats:
        return self._with_lengths.decode(codes) if self.keeps_lengths else super()._decode(codes)

    def _row_terms(self, planes: Bytes, found: Floats) -> RowTerms:
        return self._with_lengths.row_terms(planes, found) if self.keeps_lengths else super()._row_terms(planes, found)


class Binary(CoarseCodec):
    """One bit a component: its sign, or once fitted its side of the mean."""

    name: ClassVar[str] = "binary"
    top: ClassVar[int] = 1

    def _set_up(self) -> None:
        super()._set_up()
        if not self.state:
            # Signs say nothing of length, so rows are taken to be unit vectors. Such a vector and its signs have a
            # mean cosine of 1 / gain.
            halves = math.lgamma((self.dim + 1) / 2) - math.lgamma(self.dim / 2)
            self.gain = math.sqrt(math.pi / self.dim) * math.exp(halves)
            size = np.float32((self.gain if self.metric == "dot" else 1) / math.sqrt(self.dim))
            self.low, self.step = np.full(self.dim, -size), np.full(self.dim, 2 * size)
            if self.metric == "l2":
                self._set_shrinkage(1 / self.gain, 1.0)

    @property
    def is_ready(self) -> bool:
        return True


class Ternary(CoarseCodec):
    """Three levels, five components a byte, the first in the lowest base-3 digit."""

    name: ClassVar[str] = "ternary"
    top: ClassVar[int] = 2

    def _set_up(self) -> None:
        super()._set_up()
        self.code_size = self._groups = -(-self.dim // 5)
        self._slots = np.arange(self.dim) // 5 * GROUP + np.arange(self.dim) % 5

    def _grid(self) -> Grid:
        groups = self._groups
        stretch = self._to_slots(self.step[None])[0]
        return Grid(np.ones(groups, np.uint8), np.zeros(groups, np.float32), stretch, TERNARY_DIGITS)

    def _to_slots(self, rows: Floats) -> Floats:
        slots = np.zeros((len(rows), self._groups * GROUP), np.float32)
        slots[:, self._slots] = rows[:, : self.dim]
        return slots

    def _from_slots(self, found: Floats) -> Floats:
        return found.take(self._slots, axis=1)


class Int4(ScalarCodec):
    """Sixteen levels, the even component in the low half of a byte."""

    name: ClassVar[str] = "int4"
    top: ClassVar[int] = 15


class Int8(ScalarCodec):
    """256 levels, as unsigned bytes."""

    name: ClassVar[str] = "int8"
    top: ClassVar[int] = 255
