"""The trellis codec. docs/codecs.md describes the method, and docs/formats.md the bytes."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import xxhash

from vecpress.arrays import MAX_LENGTH, MIN_LENGTH, Bytes, Floats, sample_rows, unit_rows
from vecpress.blobs import checked_array
from vecpress.codecs import specs
from vecpress.codecs.allocation import allocate, blended, kept_share, principal_axes
from vecpress.codecs.base import MAX_FITTED_DIM, Codec, Options, Shrinkage
from vecpress.codecs.form import LinearForm, ProjectedTerms, QueryTerms, RowTerms, anchored_terms
from vecpress.codecs.reflection import Reflection, reflector
from vecpress.codecs.side import Doubles, Field
from vecpress.codecs.trellis_tables import BENDS, DISTORTIONS, POLYNOMIALS, STEPS
from vecpress.errors import InputError
from vecpress.kernels.matrix import UNIT, Matrix
from vecpress.kernels.planes import GROUP, Grid
from vecpress.kernels.rotation import Butterflies
from vecpress.kernels.rows import LANES, Anchor, padded
from vecpress.kernels.trellis import Viterbi, parity_tables, subset_labels

MIN_BYTES = 16
MAX_DEPTH = 8
MIN_SAMPLE = 16  # from fewer distinct rows nothing can be learnt, and the codec stays unfitted
PLANE_WORTH = 0.03  # about the share of a score's squared error that one more plane removes
# Of vectors over twice as wide, only so many axes are learnt, and from so many rows. Below LEADING_BITS a dimension
# that would cost recall, as it then matters which of the other axes get any bits.
LEADING_AXES, LEADING_ROWS, LEADING_BITS = 704, 6144, 3
LABELS = subset_labels(POLYNOMIALS)
PARITY = parity_tables(LABELS)
LEANS = (0.0, math.pi)
LOG_LENGTHS = (math.log(MIN_LENGTH), math.log(MAX_LENGTH) + 1)


class Trellis(Codec):
    """Any byte budget. Unfitted it codes a seeded rotation of the vector; fitted, its principal coordinates.

    A vector is a component along the mean and a rest. The planes hold the direction of the rest. After them come the
    `lean`, which is the angle between vector and mean, and the length, each where it is needed.
    """

    name: ClassVar[str] = "trellis"
    option_types: ClassVar[Mapping[str, Callable[[str], Any]]] = {
        "bytes": specs.whole_number(MIN_BYTES, 2**20),
        "bits": specs.number(0.01, MAX_DEPTH),
        "seed": specs.seed,
    }
    defaults: ClassVar[Options] = {"bits": 4, "seed": 0}

    def _set_up(self) -> None:
        if {"bytes", "bits"} <= self.options.keys():
            raise InputError("trellis takes bytes or bits, not both")
        self.code_size = self.options.get("bytes", max(math.ceil(self.setting("bits") * self.dim / 8), MIN_BYTES))
        if self.code_size > max(self.dim, MIN_BYTES):
            raise InputError(f"trellis takes at most a byte a dimension: bytes={max(self.dim, MIN_BYTES)} or fewer")
        self._budget = self.code_size - 2 * (self.metric != "cosine")  # for the planes and the lean
        self._lean: Field | None = None
        usual_length = self._read_state() if self.state else self._without_state()
        self._length = None if self.metric == "cosine" else Field(self._budget, 2, LOG_LENGTHS, *usual_length)
        if self.metric == "l2":
            self.shrinkage = Shrinkage(self._mean, 1 / self._gain, 1.0)

    @property
    def nbytes(self) -> int:
        if "reflector" in self.state:
            return super().nbytes + 2 * self.state["reflector"].nbytes * ("_rotation" in vars(self))
        copies = sum(name in vars(self) for name in ("_rotation", "_rotation_back"))
        return super().nbytes + (copies * self.state["axes"].nbytes if self.state else 0)

    @property
    def fitted_nbytes(self) -> int:
        """The axes, and their tiles for each direction."""
        return super().fitted_nbytes + 3 * 2 * self.dim * self._most_axes * self.can_fit

    @property
    def _most_axes(self) -> int:
        is_wide = self.dim > 2 * LEADING_AXES and 8 * self.code_size >= LEADING_BITS * self.dim
        return LEADING_AXES if is_wide else self.dim

    def _without_state(self) -> tuple[float, float]:
        alike = np.ones(padded(self.dim))
        self._mean = np.zeros(self.dim, np.float32)
        self._depths = allocate(alike, self._budget)
        self._spreads = self._weights = np.ones(len(self._depths) * GROUP, np.float32)
        self._gain = kept_share(alike, self._depths) ** -0.5
        return 0.0, 1.0

    def _read_state(self) -> tuple[float, float]:
        groups = len(self.state["depths"])
        self._depths = checked_array(self.state, "depths", np.uint8, groups)
        self._mean = checked_array(self.state, "mean", np.float32, self.dim)
        self._spreads = checked_array(self.state, "spreads", np.float32, groups * GROUP)
        self._weights = checked_array(self.state, "weights", np.float32, groups * GROUP)
        self._gain = float(checked_array(self.state, "gain", np.float64, 1)[0])
        usual = checked_array(self.state, "usual", np.float64, 2, 2)
        if "reflector" in self.state:
            count = self.state["reflector"].shape[-1]
            checked_array(self.state, "reflector", np.int16, padded(self.dim), count)
            unit = checked_array(self.state, "unit", np.float64, 1)[0]
            if count % LANES or not 0 < count < groups * GROUP <= padded(self.dim) or not 0 < unit < 1:
                raise ValueError("its rotation is impossible")
        else:
            checked_array(self.state, "axes", np.int16, self.dim, groups * GROUP)
        planes = int(self._depths.sum())
        least = min(self._depths.min(), self._spreads.min(), self._weights.min(), usual[:, 1].min(), self._gain)
        if least < 1e-9 or self._depths.max() > MAX_DEPTH or planes + (self.metric != "l2") > self._budget:
            raise ValueError("its bit allocation is impossible")
        if self.metric != "l2":
            self._lean = Field(planes, min(self._budget - planes, 2), LEANS, *usual[0])
        return usual[1, 0], usual[1, 1]

    def _fit(self, sample: Floats, queries: Floats | None) -> Self:
        if self.dim > MAX_FITTED_DIM:
            raise InputError(f"trellis can be fitted up to dimension {MAX_FITTED_DIM:,}: use it unfitted")
        places = list({xxhash.xxh3_64_intdigest(row.data): place for place, row in enumerate(sample)}.values())
        sample = sample[places] if len(places) < len(sample) else sample  # copies are no evidence for their axes
        mean = sample.mean(axis=0, dtype=np.float64).astype(np.float32)
        is_wide = self._most_axes < self.dim
        sample = sample_rows(sample, LEADING_ROWS) if is_wide else sample
        anchor = Anchor(self.metric, mean)
        rest, along, energy = anchor.split(sample)
        distinct = energy > 1e-10 * np.vecdot(sample, sample)
        if distinct.sum() < MIN_SAMPLE:
            return self._with_state()
        rest *= np.divide(1, np.sqrt(energy), out=np.zeros_like(energy), where=distinct)[:, None]
        width = padded(self.dim) if is_wide else self.dim  # a seeded rotation spreads over the padding too
        query_rests = None if queries is None else unit_rows(anchor.split(queries)[0][:, :width])
        count = min(LEADING_AXES, len(sample) // LANES * LANES) if is_wide else self.dim
        axes = principal_axes(rest[:, :width], query_rests, count)
        leans, lengths = self._lean_and_length(along, energy)
        importance, budget = axes.variances * axes.weights, self._budget
        kept = kept_share(axes.variances, allocate(importance, budget))
        if self.metric != "l2":  # the lean gets a second byte if that is worth more than a plane
            usual, spread = _usual(leans)
            rounding = Field(0, 1, LEANS, usual, spread).finest_step ** 2 / 12
            budget -= 1 + (rounding > PLANE_WORTH * (1 - kept) / self.dim * math.tan(usual) ** 2)
        depths = allocate(importance, budget)
        directions, variances, weights = blended(axes, depths, self.setting("seed"))
        if directions.shape[1] < len(variances):
            entries, unit = reflector(directions, self.setting("seed"))
            rotation = {"reflector": entries, "unit": np.array([unit])}
        else:
            rotation = {"axes": np.rint(directions[: self.dim] * UNIT).astype(np.int16)}
        return self._with_state(
            mean=mean,
            **rotation,
            depths=depths,
            spreads=np.sqrt(variances).astype(np.float32),
            weights=weights.astype(np.float32),
            usual=np.array([_usual(leans), _usual(lengths)]),
            gain=np.array([1 / np.mean(np.cos(leans) ** 2 + np.sin(leans) ** 2 * math.sqrt(kept))]),
        )

    def _lean_and_length(self, along: Floats, energy: Floats) -> tuple[Doubles, Doubles]:
        """The angles [n] from the mean, and the logarithms [n] of the lengths, of vectors that the anchor has split."""
        rests, heights = np.sqrt(energy, dtype=np.float64), along * (self.metric != "l2")
        return np.arctan2(rests, heights), np.log(np.maximum(np.hypot(rests, heights), MIN_LENGTH))

    @cached_property
    def _anchor(self) -> Anchor:
        return Anchor(self.metric, self._mean)

    @cached_property
    def _rotation(self) -> Matrix | Reflection | Butterflies:
        if "reflector" in self.state:
            return Reflection(self.state["reflector"], float(self.state["unit"][0]), self.setting("seed"))
        return Matrix(self.state["axes"]) if self.state else Butterflies(padded(self.dim), self.setting("seed"))

    @cached_property
    def _rotation_back(self) -> Matrix:
        return Matrix(self.state["axes"].T)

    def _turned(self, rest: Floats) -> Floats:
        """The coordinates [n, width] of rests [n, padded dim], which are overwritten."""
        turned = self._rotation.apply(rest)
        return turned if turned.shape[1] == len(self._spreads) else turned[:, : len(self._spreads)].copy()

    def _by_coordinate(self, table: tuple[float, ...]) -> Floats:
        return np.array(table, np.float32)[self._depths].repeat(GROUP)

    @cached_property
    def linear_form(self) -> LinearForm:
        """Coarse coordinates are stretched back to their true variance, which ranks better than the least error."""
        steps, bends = self._by_coordinate(STEPS), self._by_coordinate(BENDS)[::GROUP].copy()
        stretch = steps * self._spreads / np.sqrt(1 - self._by_coordinate(DISTORTIONS))
        grid = Grid(self._depths, bends, stretch, parity=PARITY)
        rotation = self._rotation
        query_terms = ProjectedTerms(self._anchor, rotation) if isinstance(rotation, Matrix) else self._query_terms
        return LinearForm(grid, np.reciprocal(steps[::GROUP]), query_terms, self._row_terms)

    @cached_property
    def _viterbi(self) -> Viterbi:
        grid = self.linear_form.grid._replace(stretch=self._by_coordinate(STEPS) * self._spreads)
        errors = self._by_coordinate(DISTORTIONS) * self._spreads * self._spreads
        return Viterbi(grid, LABELS, self._spreads, errors, self._weights)

    def _encode(self, vectors: Floats, lengths: Floats, codes: Bytes) -> None:
        rest, along, energy = self._anchor.split(vectors)
        codes[:] = 0
        self._viterbi.encode(self._turned(rest), codes)
        if self._lean or self._length:
            for field, values in zip((self._lean, self._length), self._lean_and_length(along, energy), strict=True):
                if field:
                    field.write(codes, values)

    @cached_property
    def _side_tables(self) -> tuple[Floats, Floats]:
        """By the lean's level [2, levels], the length of the rest and the offset; by the length's level, the length."""
        leans = self._lean.values() if self._lean else np.array([math.pi / 2])
        parts = np.array([np.abs(np.sin(leans)), np.cos(leans) * bool(self._lean)])
        lengths = np.exp(self._length.values()) if self._length else np.ones(1)
        return (parts * (1 if self.metric == "l2" else self._gain)).astype(np.float32), lengths.astype(np.float32)

    def _row_terms(self, planes: Bytes, found: Floats) -> RowTerms:
        """The coded rest gets the true one's length. Outside L2, the gain then makes up for its straying."""
        parts, lengths = self._side_tables
        terms = parts.take(self._lean.levels(planes) if self._lean else np.zeros(len(planes), np.intp), axis=1)
        if self._length:
            terms *= lengths.take(self._length.levels(planes))
        rests, offsets = terms
        return RowTerms(rests / np.sqrt(np.vecdot(found, found)), -rests * rests if self.metric == "l2" else offsets)

    def _query_terms(self, queries: Floats) -> QueryTerms:
        rest, along, energy = self._anchor.split(queries)
        return anchored_terms(self._turned(rest), along, energy, self.metric)

    def _decode(self, codes: Bytes) -> Floats:
        found, (scales, offsets) = self.linear_form.read(codes)
        found *= scales[:, None]
        if isinstance(self._rotation, Matrix):
            rest = self._rotation_back.apply(found)
        else:
            whole = np.zeros((len(found), padded(self.dim)), np.float32)
            whole[:, : found.shape[1]] = found
            rest = self._rotation.undo(whole)[:, : self.dim]
        if not self.state:
            return rest
        if self.metric == "l2":
            return rest + self._mean
        direction = self._anchor.vector[: self.dim]
        return np.asarray(rest + (offsets - np.vecdot(rest, direction))[:, None] * direction)


def _usual(values: Doubles) -> tuple[float, float]:
    """The middle of `values`, and the distance from it within which they are rounded most finely."""
    return float(np.median(values)), max(2 * float(np.std(values)), 0.02)
