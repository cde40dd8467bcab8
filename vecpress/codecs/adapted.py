"""A trained codec: a learned linear adapter in front of an ordinary codec. Serving it needs no torch."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from vecpress.arrays import Bytes, Floats, Metric, as_vectors, unit_rows
from vecpress.blobs import checked_array
from vecpress.codecs.base import Codec
from vecpress.codecs.form import LinearForm, QueryTerms
from vecpress.codecs.registry import load_codec
from vecpress.kernels.matrix import Matrix


class Affine:
    """The map x -> x M + b, of vectors [n, dim].

    Args:
        weights: M above b, float32 [dim + 1, dim].
    """

    def __init__(self, weights: Floats) -> None:
        self._matrix, self._bias = Matrix.of(weights[:-1]), weights[-1]

    def __call__(self, vectors: Floats) -> Floats:
        return np.asarray(self._matrix.apply(vectors) + self._bias)


class Adapter:
    """x -> x + (x - centre) M + b. Under cosine, vectors go in and come out at length 1.

    Args:
        metric: How the vectors are compared.
        centre: The mean of the training vectors, float32 [dim].
        weights: M above b, float32 [dim + 1, dim].
    """

    def __init__(self, metric: Metric, centre: Floats, weights: Floats) -> None:
        self.metric, self.centre, self.weights = metric, centre, weights
        self._change = Affine(weights)

    def __call__(self, vectors: Floats) -> Floats:
        vectors = as_compared(vectors, self.metric)
        return as_compared(vectors + self._change(vectors - self.centre), self.metric)


def as_compared(vectors: Floats, metric: Metric) -> Floats:
    """Bring vectors to the form in which a metric compares them.

    Args:
        vectors: Float32 [n, dim].
        metric: The metric.

    Returns:
        The vectors at length 1 under cosine, and otherwise as they are.
    """
    return unit_rows(vectors) if metric == "cosine" else vectors


class TrainedCodec(Codec):
    """A codec that `vecpress.train` builds around `inner`, whose bytes it stores and whose codes it writes."""

    inner: Codec

    @classmethod
    def around(cls, inner: Codec, metric: Metric, **state: Floats) -> Self:
        """Build the codec from what training learned.

        Args:
            inner: The codec that writes the codes, ready to encode.
            metric: How vectors are compared.
            **state: The learned float32 arrays, by the names that the subclass reads.

        Returns:
            The trained codec.
        """
        return cls(inner.dim, metric, state={"inner": np.frombuffer(inner.to_bytes(), np.uint8), **state})

    def _set_up(self) -> None:
        self.inner = load_codec(self.state["inner"].tobytes())
        self.code_size = self.inner.code_size
        if self.inner.dim != self.dim or not self.inner.is_ready:
            raise ValueError("its inner codec is unfitted or of another dimension")

    @property
    def base(self) -> Codec:
        """The ordinary codec at the core."""
        return self.inner.base if isinstance(self.inner, TrainedCodec) else self.inner

    @property
    def spec(self) -> str:
        """A description only: a spec cannot carry what was learned."""
        return f"{self.name}:base={self.base.spec.replace(':', ',')}"

    def _affine_weights(self, name: str) -> Floats:
        return checked_array(self.state, name, np.float32, self.dim + 1, self.dim)


class AdaptedCodec(TrainedCodec):
    """Documents and queries pass through `adapter`, and `inner` encodes and scores what comes out.

    A slope and an intercept then bring the scores back to the range that the float vectors have.
    """

    name: ClassVar[str] = "adapted"

    def _set_up(self) -> None:
        super()._set_up()
        centre = checked_array(self.state, "centre", np.float32, self.dim)
        self.adapter = Adapter(self.metric, centre, self._affine_weights("adapter"))
        self._restore = Affine(self._affine_weights("restorer"))
        self._slope, self._intercept = checked_array(self.state, "calibration", np.float32, 2)

    def embed(self, vectors: Floats) -> Floats:
        """Apply the adapter without quantizing.

        Args:
            vectors: Float32 [n, dim].

        Returns:
            The vectors that the codes stand for, float32 [n, dim].
        """
        return self.adapter(vectors)

    def _encode(self, vectors: Floats, lengths: Floats, codes: Bytes) -> None:
        codes[:] = self.inner.encode(self.adapter(vectors))

    def _decode(self, codes: Bytes) -> Floats:
        """An estimate of the caller's vector, not of the adapted one, so that it can move to another codec."""
        return self._restore(as_compared(self.inner.decode(codes), self.metric) - self.adapter.centre)

    def _scorer(self, queries: Floats) -> Callable[[Bytes], Floats]:
        score = self.inner._scorer(self.adapter(queries))
        return lambda codes: score(codes) * self._slope + self._intercept

    @cached_property
    def linear_form(self) -> LinearForm | None:
        """The inner codec's form for the scan kernel, with the adapter applied to the queries."""
        form = self.inner.linear_form
        if form is None:
            return None

        def query_terms(queries: Floats) -> QueryTerms:
            terms = form.query_terms(self.adapter(as_vectors(queries, self.dim, self.metric, name="queries")))
            weights, pulls, constants = (term * self._slope for term in terms)
            return QueryTerms(weights, pulls, constants + self._intercept)

        return replace(form, query_terms=query_terms)
