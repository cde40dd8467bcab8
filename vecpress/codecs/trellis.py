"""The trellis codec. docs/codecs.md describes the method, and docs/formats.md the bytes."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from vecpress.arrays import MAX_LENGTH, MIN_LENGTH, Bytes, Floats, unit_rows
from vecpress.blobs import checked_array
from vecpress.codecs import specs
from vecpress.codecs.allocation import allocate, principal_axes, random_basis
from vecpress.codecs.base import Codec, Options
from vecpress.codecs.form import LinearForm, QueryTerms, RowTerms, anchored_terms
from vecpress.codecs.side import Field, SideData
from vecpress.codecs.trellis_tables import BENDS, DISTORTIONS, POLYNOMIALS, STEPS
from vecpress.errors import InputError
from vecpress.kernels.matrix import UNIT, Matrix
from vecpress.kernels.planes import BINARY_DIGITS, GROUP, Grid
from vecpress.kernels.rotation import Butterflies
from vecpress.kernels.rows import Anchor, padded
from vecpress.kernels.trellis import BRANCH_COST, Viterbi, parity_tables, subset_labels

MIN_BYTES = 16
MAX_DEPTH = 8
MIN_SAMPLE = 16  # from fewer distinct rows nothing can be learnt, and the codec stays unfitted
MAX_FITTED_DIM = 8192  # the axes are a dense matrix
LABELS = subset_labels(POLYNOMIALS)
PARITY = parity_tables(LABELS)
LOG_LENGTHS = (math.log(MIN_LENGTH), math.log(MAX_LENGTH) + 1)


class Trellis(Codec):
    """Any byte budget. Unfitted it codes a seeded rotation of the vector; fitted, its principal coordinates.

    A vector is a component along the mean and a rest. The planes hold the direction of the rest. The side data hold
    the `lean`, which is the angle between vector and mean, and the length where the metric needs it.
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
        self.code_size = self.options.get(
            "bytes", max(math.ceil(self.options.get("bits", 4) * self.dim / 8), MIN_BYTES)
        )
        if self.code_size > max(self.dim, MIN_BYTES):
            raise InputError(f"trellis takes at most a byte a dimension: bytes={max(self.dim, MIN_BYTES)} or fewer")
        self._seed = self.setting("seed")
        if self.state:
            self._read_state()
            return
        self._mean = np.zeros(self.dim, np.float32)
        self._depths = allocate(np.ones(padded(self.dim)), self.code_size - self._length_bytes())
        self._spreads = self._weights = np.ones(len(self._depths) * GROUP, np.float32)
        self._usual = {"length": (0.0, 1.0)}
        self._gain = 1 / math.sqrt(_kept_share(np.ones(padded(self.dim)), self._depths))

    def _read_state(self) -> None:
        groups = len(self.state["depths"])
        self._depths = checked_array(self.state, "depths", np.uint8, groups)
        self._mean = checked_array(self.state, "mean", np.float32, self.dim)
        self._spreads = checked_array(self.state, "spreads", np.float32, groups * GROUP)
        self._weights = checked_array(self.state, "weights", np.float32, groups * GROUP)
        usual = checked_array(self.state, "usual", np.float64, 2, 2)
        self._usual = {"lean": tuple(usual[0]), "length": tuple(usual[1])}
        self._gain = float(checked_array(self.state, "gain", np.float64, 1)[0])
        checked_array(self.state, "axes", np.int16, self.dim, groups * GROUP)
        positive = min(self._depths.min(), self._spreads.min(), self._weights.min(), usual[:, 1].min()) > 1e-9
        if not positive or self._depths.max() > MAX_DEPTH or self._spare_bytes() < (self.metric != "l2"):
            raise ValueError("its bit allocation is impossible")

    def _length_bytes(self) -> int:
        return 0 if self.metric == "cosine" else 3 if self.code_size * 8 > 5 * self.dim else 2

    def _spare_bytes(self) -> int:
        return self.code_size - self._length_bytes() - int(self._depths.sum())

    def _fit(self, sample: Floats, queries: Floats | None) -> Self:
        if self.dim > MAX_FITTED_DIM:
            raise InputError(f"trellis can be fitted up to dimension {MAX_FITTED_DIM:,}: use it unfitted")
        mean = sample.mean(axis=0, dtype=np.float64).astype(np.float32)
        anchor = Anchor(self.metric, mean)
        rest, along, energy = anchor.split(sample)
        distinct = energy > 1e-10 * np.vecdot(sample, sample)
        if distinct.sum() < MIN_SAMPLE:
            return self._with_state()
        rows = unit_rows(rest[:, : self.dim] if distinct.all() else rest[distinct, : self.dim])
        axes = principal_axes(rows, None if queries is None else unit_rows(anchor.split(queries)[0][:, : self.dim]))
        leans, lengths = self._lean_and_length(along[distinct], energy[distinct])
        importance, budget = axes.variances * axes.weights, self.code_size - self._length_bytes()
        kept = _kept_share(axes.variances, allocate(importance, budget))
        if self.metric != "l2":
            # The lean gets a second byte if rounding it to one would add more to a score's error than a plane removes.
            rounding = _lean_field(1, *_usual_value(leans)).finest_step / math.tan(np.median(leans))
            budget -= 1 + (rounding**2 / 12 > 0.03 * (1 - kept) / self.dim)
        depths = allocate(importance, budget)
        width = len(depths) * GROUP
        directions = np.pad(axes.directions, ((0, 0), (0, GROUP)))[:, :width]
        variances, weights = (np.pad(values, (0, GROUP), "edge")[:width] for values in axes[1:])
        each = np.repeat(depths, GROUP)
        for depth in np.unique(depths):  # blended, the coordinates of one depth are Gaussian and alike on any topic
            alike = np.flatnonzero(each == depth)
            directions[:, alike] = directions[:, alike] @ random_basis(len(alike), self._seed)
            variances[alike], weights[alike] = variances[alike].mean(), weights[alike].mean()
        agreement = np.mean(np.cos(leans) ** 2 + np.sin(leans) ** 2 * math.sqrt(kept))
        return self._with_state(
            mean=mean,
            axes=np.rint(directions * UNIT).astype(np.int16),
            depths=depths,
            spreads=np.sqrt(variances).astype(np.float32),
            weights=weights.astype(np.float32),
            usual=np.array([_usual_value(leans), _usual_value(lengths)]),
            gain=np.array([1 / agreement]),
        )

    def _lean_and_length(self, along: Floats, energy: Floats) -> tuple[Any, Any]:
        """The angles [n] from the mean, and the logarithms [n] of the lengths, of vectors that the anchor has split."""
        rests = np.sqrt(energy, dtype=np.float64)
        heights = along * (self.metric != "l2")
        return np.arctan2(rests, heights), np.log(np.maximum(np.hypot(rests, heights), MIN_LENGTH))

    @cached_property
    def _side(self) -> SideData:
        fields = {}
        if self.is_fitted and self.metric != "l2":
            fields["lean"] = _lean_field(min(self._spare_bytes(), 2), *self._usual["lean"])
        if self.metric != "cosine":
            fields["length"] = Field(8 * self._length_bytes(), *LOG_LENGTHS, *self._usual["length"])
        return SideData(fields)

    @cached_property
    def _anchor(self) -> Anchor:
        return Anchor(self.metric, self._mean)

    @cached_property
    def _rotation(self) -> Matrix | Butterflies:
        return Matrix(self.state["axes"]) if self.state else Butterflies(padded(self.dim), self._seed)

    def _turned(self, rest: Floats) -> Floats:
        """The coordinates [n, width] of rests [n, padded dim], which are overwritten."""
        turned = self._rotation.apply(rest)
        return turned if turned.shape[1] == len(self._spreads) else turned[:, : len(self._spreads)].copy()

    @cached_property
    def linear_form(self) -> LinearForm:
        steps = np.float32(STEPS)[self._depths]
        bends = np.float32(BENDS)[self._depths]
        grid = Grid(self._depths, bends, np.repeat(steps, GROUP) * self._spreads, BINARY_DIGITS, PARITY)
        return LinearForm(grid, 1 / steps, self._query_terms, self._row_terms)

    @cached_property
    def _viterbi(self) -> Viterbi:
        form = self.linear_form
        costs = self._weights * form.grid.stretch * form.grid.stretch
        return Viterbi(form.grid, LABELS, costs * (BRANCH_COST / np.median(costs)), np.repeat(form.spreads, GROUP))

    def _encode(self, vectors: Floats, lengths: Floats, codes: Bytes) -> None:
        rest, along, energy = self._anchor.split(vectors)
        codes[:] = 0
        self._viterbi.encode(self._turned(rest), codes)
        leans, lengths = self._lean_and_length(along, energy)
        self._side.write(codes, {"lean": leans, "length": lengths})

    def _row_terms(self, planes: Bytes, found: Floats) -> RowTerms:
        """The coded rest gets the true one's length. Outside L2, the gain then makes up for its straying."""
        side = self._side.read(planes)
        rests = np.exp(side["length"]) if "length" in side else np.ones(len(planes))
        offsets = -rests * rests * (self.metric == "l2")
        if self.metric != "l2":
            rests *= self._gain
        if "lean" in side:
            rests, offsets = rests * np.abs(np.sin(side["lean"])), rests * np.cos(side["lean"])
        return RowTerms((rests / np.sqrt(np.vecdot(found, found))).astype(np.float32), offsets.astype(np.float32))

    def _query_terms(self, queries: Floats) -> QueryTerms:
        rest, along, energy = self._anchor.split(queries)
        return anchored_terms(self._turned(rest), along, energy, self.metric)

    def _decode(self, codes: Bytes) -> Floats:
        found, (scales, offsets) = self.linear_form.read(codes)
        found *= scales[:, None]
        if isinstance(self._rotation, Butterflies):
            whole = np.pad(found, ((0, 0), (0, padded(self.dim) - found.shape[1])))
            return self._rotation.undo(whole)[:, : self.dim]
        rest = self._rotation_back.apply(found)
        if self.metric == "l2":
            return rest + self._mean
        direction = self._anchor.vector[: self.dim]
        return np.asarray(rest + (offsets - np.vecdot(rest, direction))[:, None] * direction)

    @cached_property
    def _rotation_back(self) -> Matrix:
        return Matrix(self.state["axes"].T)


def _kept_share(variances: Any, depths: Bytes) -> float:
    """The share of the energy that planes of these depths keep."""
    errors = np.take(DISTORTIONS, np.pad(np.repeat(depths, GROUP), (0, len(variances)))[: len(variances)])
    return float(1 - variances @ errors / variances.sum())


def _lean_field(size: int, usual: float, spread: float) -> Field:
    return Field(8 * size, 0.0, math.pi, usual, spread)


def _usual_value(values: Any) -> tuple[float, float]:
    return float(np.median(values)), max(2 * float(np.std(values)), 0.02)
