"""A trained codec: a scalar codec with a learned decoder, in which each level helps to rebuild every component.

Levels can then make up for each other's rounding. The encoder looks for such levels by feeding the error back into
the scalar codec's input, as noise shaping does in audio.
"""

from dataclasses import replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from vecpress.arrays import Bytes, Floats
from vecpress.blobs import checked_array
from vecpress.codecs.adapted import Affine, TrainedCodec, as_compared
from vecpress.codecs.form import LinearForm, QueryTerms, RowTerms, anchored_terms
from vecpress.codecs.scalar import ScalarCodec
from vecpress.kernels.matrix import Matrix
from vecpress.kernels.rows import Anchor, padded

ROUNDS = 8


class Feedback(NamedTuple):
    """What the encoder needs of a decoder's matrix D [dim, dim], whose row i is what level i adds.

    Attributes:
        transposed: D'.
        overlaps: D D'.
        energies: The diagonal of D D', float32 [dim].
    """

    transposed: Matrix
    overlaps: Matrix
    energies: Floats

    @classmethod
    def of(cls, matrix: Floats) -> "Feedback":
        """Prepare a decoder for the encoder.

        Args:
            matrix: D, float32 [dim, dim].

        Returns:
            Its products.
        """
        overlaps = (matrix.astype(np.float64) @ matrix.T).astype(np.float32)
        return cls(Matrix.of(matrix.T), Matrix.of(overlaps), np.maximum(overlaps.diagonal(), 1e-6))


class ShapedCodec(TrainedCodec):
    """Both learned maps take the levels' values, counted from `inner.origin`, to a vector.

    `decoder` has the least squared error, and the encoder aims at it. That shrinks the axes along which vectors vary
    little, which bends scores, so decoding and scoring use `readout`, which stretches them back.
    """

    name: ClassVar[str] = "shaped"
    inner: ScalarCodec

    def _set_up(self) -> None:
        super()._set_up()
        if not isinstance(self.inner, ScalarCodec) or self.inner.metric != "dot":
            raise ValueError("its inner codec must be a scalar codec for the dot product")
        self._decoder, self._readout = self._affine_weights("decoder"), self._affine_weights("readout")
        self._read_out = Affine(self._readout)
        # The share of the error that a round feeds back, and what makes up for the angle between a vector and its code.
        self._rate, self._gain = (checked_array(self.state, name, np.float32, 1) for name in ("rate", "gain"))

    @cached_property
    def _feedback(self) -> Feedback:
        return Feedback.of(self._decoder[:-1])

    def _encode(self, vectors: Floats, lengths: Floats, codes: Bytes) -> None:
        transposed, overlaps, energies = self._feedback
        origin, vectors = self.inner.origin, as_compared(vectors, self.metric)
        targets = transposed.apply(vectors - self._decoder[-1])
        steered = vectors - origin
        least = np.full(len(vectors), np.inf, np.float32)
        for _ in range(ROUNDS + 1):
            trial = self.inner.encode(steered + origin)
            values = self.inner.decode(trial) - origin
            missing = targets - overlaps.apply(values)
            errors = -np.vecdot(values, targets + missing)  # the squared error, less what no code changes
            better = ~(errors >= least)
            codes[better], least[better] = trial[better], errors[better]
            steered += self._rate * (values + missing / energies - steered)

    def _decode(self, codes: Bytes) -> Floats:
        return self._read_out(self.inner.decode(codes) - self.inner.origin)

    @cached_property
    def linear_form(self) -> LinearForm:
        """The inner codec's form for the scan kernel, with the readout folded into the queries."""
        centre, anchor = self._readout[-1], Anchor(self.metric, self._readout[-1])
        axis = anchor.vector[: self.dim]
        slots = self.inner._to_slots(np.pad(self._readout[:-1].T, ((0, 0), (0, padded(self.dim) - self.dim))))
        to_slots, from_slots = Matrix.of(slots), Matrix.of(slots.T)

        def query_terms(queries: Floats) -> QueryTerms:
            rest, along, energy = anchor.split(queries)
            return anchored_terms(to_slots.apply(rest), along, energy, self.metric)

        def row_terms(planes: Bytes, found: Floats) -> RowTerms:
            vectors, scales = from_slots.apply(found), np.ones(len(found), np.float32)
            if self.metric == "l2":
                return RowTerms(scales, -np.vecdot(vectors, vectors))
            vectors += centre
            if self.metric == "cosine":
                scales = self._gain / np.sqrt(np.maximum(np.vecdot(vectors, vectors), 1e-12))
            return RowTerms(scales, np.vecdot(vectors, axis) * scales)

        return replace(self.inner.linear_form, query_terms=query_terms, row_terms=row_terms)
