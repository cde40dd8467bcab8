"""Codes of two or three levels say nothing of a vector's length, so where lengths vary it is stored beside them."""

import math
from functools import cached_property

import numpy as np

from vecpress.arrays import MAX_LENGTH, MIN_LENGTH, Bytes, Floats, Metric, unit_rows
from vecpress.codecs.base import Codec
from vecpress.codecs.form import RowTerms
from vecpress.codecs.side import Field
from vecpress.kernels.rows import Anchor

LENGTH_BYTES = 2
_ENDS = (math.log(MIN_LENGTH), math.log(2 * MAX_LENGTH))


def length_spread(vectors: Floats) -> float:
    """The standard deviation of the lengths of `vectors` [n, dim] over their mean, times the root of the dimension.

    It is 0.7 for Gaussian vectors. From about 1, a lost length costs as much as rounding to one bit does.
    """
    lengths = np.sqrt(np.vecdot(vectors, vectors), dtype=np.float64)
    return float(lengths.std() / max(lengths.mean(), MIN_LENGTH)) * math.sqrt(vectors.shape[1])


def directions_of(vectors: Floats, centre: Floats) -> tuple[Floats, Floats]:
    """The unit vectors [n, dim] and the distances [n] from `centre` [dim] to `vectors` [n, dim]."""
    rest = vectors - centre
    lengths = np.sqrt(np.vecdot(rest, rest))
    rest[lengths < MIN_LENGTH] = 1  # any direction will do
    return unit_rows(rest), np.maximum(lengths, MIN_LENGTH)


class WithLengths:
    """A cosine codec of each vector's direction from `centre`, and then the logarithm of its distance from there.

    Under dot the centre is zero. Under L2 it is the mean, and the directions' levels lie evenly around zero, since
    a linear form has room for only one offset: the squared length.
    """

    def __init__(self, directions: Codec, origin: Floats, gain: float, centre: Floats, metric: Metric) -> None:
        assert directions.linear_form
        self._directions, self._form, self._centre, self._metric = directions, directions.linear_form, centre, metric
        self._gain = np.float32(gain)
        self.anchor = Anchor(metric, centre if metric == "l2" else origin)
        self._field = Field(directions.code_size, LENGTH_BYTES, _ENDS, 0.0, 8.0)

    @cached_property
    def _lengths(self) -> Floats:
        return np.exp(self._field.values()).astype(np.float32)

    def encode(self, vectors: Floats, codes: Bytes) -> None:
        """Fill `codes` [n, code_size] for `vectors` [n, dim]."""
        directions, lengths = directions_of(vectors, self._centre)
        codes[:, :-LENGTH_BYTES] = self._directions.encode(directions)
        self._field.write(codes, np.log(lengths, dtype=np.float64))

    def decode(self, codes: Bytes) -> Floats:
        """The vectors [n, dim] of `codes` [n, code_size]. Under dot they are longer by the gain, as scores are."""
        lengths = self._lengths.take(self._field.levels(codes)) * (self._gain if self._metric == "dot" else 1)
        return unit_rows(self._directions.decode(codes[:, :-LENGTH_BYTES])) * lengths[:, None] + self._centre

    def row_terms(self, planes: Bytes, found: Floats) -> RowTerms:
        """As `LinearForm.row_terms`."""
        scales, offsets = self._form.row_terms(planes, found)
        lengths = self._lengths.take(self._field.levels(planes))
        if self._metric == "l2":
            return RowTerms(scales * lengths / self._gain, -lengths * lengths * found.any(axis=1))
        return RowTerms(scales * lengths, offsets * lengths)
