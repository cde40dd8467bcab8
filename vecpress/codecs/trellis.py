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
from vecpress.codecs.base import Codec
from vecpress.codecs.form import LinearForm, QueryTerms, RowTerms, anchored_terms
from vecpress.codecs.side import Field, SideData
from vecpress.codecs.trellis_tables import BENDS, DISTORTIONS, POLYNOMIALS, STEPS
from vecpress.errors import InputError
from vecpress.kernels.matrix import UNIT, Matrix
from vecpress.kernels.planes import BINARY_DIGITS, GROUP, Grid, coordinates
from vecpress.kernels.rotation import Butterflies
from vecpress.kernels.rows import Anchor, padded
from vecpress.kernels.trellis import BRANCH_COST, Viterbi, parity_tables, subset_labels

MIN_BYTES = 16
MAX_DEPTH = 8
MAX_FITTED_DIM = 8192  # the axes are a dense matrix
LABELS = subset_labels(POLYNOMIALS)
PARITY = parity_tables(LABELS)
LOG_LENGTHS = (math.log(MIN_LENGTH), math.log(MAX_LENGTH) + 1)


class Trellis(Codec):
    """Any byte budget. Unfitted it codes a seeded rotation of the vector; fitted, its principal coordinates.

    A vector is a component along the mean and a rest. The planes hold the direction of the rest. The side data hold
    the `miss`, the angle between the rest and its planes; the `lean`, the angle between vector and mean; and the length.
    """

    name: ClassVar[str] = "trellis"
    option_types: ClassVar[Mapping[str, Callable[[str], Any]]] = {
        "bytes": specs.whole_number(MIN_BYTES, 2**20),
        "bits": specs.number(0.01, MAX_DEPTH),
        "seed": specs.seed,
    }

    def _set_up(self) -> None:
        if {"bytes", "bits"} <= self.options.keys():
            raise InputError("trellis takes bytes or bits, not both")
        self.code_size = self.options.get(
            "bytes", max(math.ceil(self.options.get("bits", 4) * self.dim / 8), MIN_BYTES)
        )
        if self.code_size > max(self.dim, MIN_BYTES):
            raise InputError(f"trellis takes at most a byte a dimension: bytes={max(self.dim, MIN_BYTES)} or fewer")
        self._seed = self.options.get("seed", 0)
        if self.state:
            self._read_state()
            return
        self._mean = np.zeros(self.dim, np.float32)
        self._depths = allocate(np.ones(padded(self.dim)), self._plane_budget(fitted=False))
        self._spreads = self._weights = np.ones(len(self._depths) * GROUP, np.float32)
        error = sum(DISTORTIONS[depth] - 1 for depth in self._depths) * GROUP / padded(self.dim) + 1
        self._usual = {"miss": _usual_miss(error), "length": (0.0, 1.0)}

    def _read_state(self) -> None:
        groups = len(self.state["depths"])
        self._depths = checked_array(self.state, "depths", np.uint8, groups)
        self._mean = checked_array(self.state, "mean", np.float32, self.dim)
        self._spreads = checked_array(self.state, "spreads", np.float32, groups * GROUP)
        self._weights = checked_array(self.state, "weights", np.float32, groups * GROUP)
        usual = checked_array(self.state, "usual", np.float64, 3, 2)
        self._usual = dict(zip(("miss", "lean", "length"), map(tuple, usual.tolist()), strict=True))
        checked_array(self.state, "axes", np.int16, self.dim, groups * GROUP)
        positive = min(self._depths.min(), self._spreads.min(), self._weights.min(), usual[:, 1].min()) > 0
        if not positive or self._depths.max() > MAX_DEPTH or self._depths.sum() > self._plane_budget(fitted=True):
            raise ValueError("its bit allocation is impossible")

    def _side_bits(self, fitted: bool) -> dict[str, int]:
        """Finer codes need finer side data."""
        fine = self.code_size * 8 > 5 * self.dim
        bits = {"miss": 8}
        if fitted and self.metric != "l2":
            bits = {"miss": 8, "lean": 16} if fine else {"miss": 6, "lean": 10}
        return bits if self.metric == "cosine" else {**bits, "length": 24 if fine else 16}

    def _plane_budget(self, fitted: bool) -> int:
        return self.code_size - sum(self._side_bits(fitted).values()) // 8

    def _fit(self, sample: Floats, queries: Floats | None) -> Self:
        if self.dim > MAX_FITTED_DIM:
            raise InputError(f"trellis can be fitted up to dimension {MAX_FITTED_DIM:,}: use it unfitted")
        mean = sample.mean(axis=0, dtype=np.float64).astype(np.float32)
        anchor = Anchor(self.metric, mean)
        rest, along, energy = anchor.split(sample)
        distinct = energy > 1e-10 * np.vecdot(sample, sample)
        if distinct.sum() < 8:  # too little to learn from
            return self._with_state()
        rows = unit_rows(rest[:, : self.dim] if distinct.all() else rest[distinct, : self.dim])
        axes = principal_axes(rows, None if queries is None else unit_rows(anchor.split(queries)[0][:, : self.dim]))
        depths = allocate(axes.variances * axes.weights, self._plane_budget(fitted=True))
        width = len(depths) * GROUP
        directions = np.pad(axes.directions, ((0, 0), (0, GROUP)))[:, :width]
        variances, weights = (np.pad(values, (0, GROUP), "edge")[:width] for values in axes[1:])
        each = np.repeat(depths, GROUP)
        for depth in np.unique(depths):  # blended, the coordinates of one depth are Gaussian and alike on any topic
            alike = np.flatnonzero(each == depth)
            directions[:, alike] = directions[:, alike] @ random_basis(len(alike), self._seed)
            variances[alike], weights[alike] = variances[alike].mean(), weights[alike].mean()
        error = 1 - (variances * (1 - np.take(DISTORTIONS, each))).sum() / variances.sum().clip(self.dim)
        leans, lengths = self._lean_and_length(along[distinct], energy[distinct])
        return self._with_state(
            mean=mean,
            axes=np.rint(directions * UNIT).astype(np.int16),
            depths=depths,
            spreads=np.sqrt(variances).astype(np.float32),
            weights=weights.astype(np.float32),
            usual=np.array([_usual_miss(error), _usual_value(leans), _usual_value(lengths)]),
        )

    def _lean_and_length(self, along: Floats, energy: Floats) -> tuple[Any, Any]:
        """The angles [n] from the mean, and the logarithms [n] of the lengths, of vectors that the anchor has split."""
        rests = np.sqrt(energy, dtype=np.float64)
        heights = along * (self.metric != "l2")
        return np.arctan2(rests, heights), np.log(np.maximum(np.hypot(rests, heights), MIN_LENGTH))

    @cached_property
    def _side(self) -> SideData:
        ends = {"miss": (0.0, 1.45), "lean": (0.0, math.pi), "length": LOG_LENGTHS}
        bits = self._side_bits(self.is_fitted)
        return SideData({name: Field(bits[name], *ends[name], *self._usual[name]) for name in bits})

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
        turned = self._turned(rest)
        codes[:] = 0
        self._viterbi.encode(turned, codes)
        found = coordinates(codes, self.linear_form.grid)
        cosines = np.einsum("ij,ij->i", turned, found, dtype=np.float64)
        cosines /= np.sqrt(np.einsum("ij,ij->i", found, found, dtype=np.float64) * np.maximum(energy, 1e-37))
        leans, logs = self._lean_and_length(along, energy)
        self._side.write(codes, {"miss": np.arccos(np.minimum(cosines, 1)), "lean": leans, "length": logs})

    def _row_terms(self, planes: Bytes, found: Floats) -> RowTerms:
        """The scale makes the coded rest as long, along the true one, as the true one. So scores are unbiased."""
        side = self._side.read(planes)
        rests = np.exp(side["length"]) if "length" in side else np.ones(len(planes))
        offsets = -rests * rests * (self.metric == "l2")
        if "lean" in side:
            rests, offsets = rests * np.abs(np.sin(side["lean"])), rests * np.cos(side["lean"])
        scales = rests / (np.cos(side["miss"]) * np.sqrt(np.vecdot(found, found)))
        return RowTerms(scales.astype(np.float32), offsets.astype(np.float32))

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


def _usual_miss(error: float) -> tuple[float, float]:
    """The usual angle and its spread, where a share `error` of the energy is lost."""
    angle = math.asin(math.sqrt(min(max(error, 1e-6), 1)))
    return angle, angle / 8


def _usual_value(values: Any) -> tuple[float, float]:
    return float(np.median(values)), max(2 * float(np.std(values)), 0.02)
