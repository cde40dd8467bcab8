"""The interface that every codec has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, get_args

import numpy as np
import xxhash
from numpy.typing import ArrayLike, NDArray

from vecpress import blobs
from vecpress.arrays import (
    MAX_DIM,
    Bytes,
    Floats,
    Metric,
    as_matrix,
    as_vectors,
    checked_int,
    checked_lengths,
    contiguous,
    sample_rows,
    unit_rows,
)
from vecpress.errors import InputError, NotFittedError
from vecpress.threads import run_split

if TYPE_CHECKING:
    from vecpress.codecs.form import LinearForm

MAX_SAMPLE = 50_000  # more rows do not improve a fit
MAX_FITTED_DIM = 8192  # fitted axes are a dense matrix. A wider codec that works unfitted stays so
CHUNK_VALUES = 1 << 17  # rows are worked on in chunks of this many values, which stay in the processor's cache

Options = Mapping[str, Any]
State = Mapping[str, NDArray[Any]]


def chunk_rows(dim: int) -> int:
    """How many rows of `dim` values to work on at a time."""
    return max(64, CHUNK_VALUES // dim // 16 * 16)


class Shrinkage(NamedTuple):
    """How dot and l2 scores, being those of the decoded vectors, fall short of the true ones on typical data."""

    centre: Floats  # [dim], which codes are counted from
    agreement: float  # the share that scores keep of the product of two vectors, both counted from the centre
    distance: float  # the share that they keep of the squared distance between unrelated vectors


class Codec(ABC):
    """Turns float vectors into codes of `code_size` bytes, and scores float queries against them. Immutable.

    Make one with `vecpress.codec`. A subclass sets `name`, `code_size` and `option_types`, and writes `_set_up`,
    `_encode` and `_decode`. One that learns also writes `_fit`, and reads its `state` back in `_set_up`.

    Args:
        dim: The vectors' dimension.
        metric: "cosine", "dot" or "l2".
        options: The keys of a spec, with their values.
        state: The arrays that a fit made. They and `options` are all that is saved.

    Raises:
        InputError: The dimension, the metric or an option is not valid.
    """

    name: ClassVar[str]
    option_types: ClassVar[Mapping[str, Callable[[str], Any]]] = {}  # the spec's keys, and what parses each value
    defaults: ClassVar[Options] = {}  # left out of `options`, so that one codec has one spec
    min_length: ClassVar[float] = 0  # of a vector that it can encode
    code_size: int
    shrinkage: Shrinkage | None = None  # None if scores need no correction

    def __init__(
        self, dim: int, metric: Metric = "cosine", options: Options | None = None, state: State | None = None
    ) -> None:
        if metric not in get_args(Metric):
            raise InputError(f"unknown metric {metric!r}: use cosine, dot or l2")
        self.dim = checked_int("the dimension", dim, 1, MAX_DIM)
        self.metric = metric
        self.options = self.checked_options(options or {})
        self.state: State = dict(state or {})
        self._set_up()

    @classmethod
    def checked_options(cls, options: Options) -> Options:
        """Parse the keys of a spec.

        Args:
            options: The keys, with their values as text or parsed.

        Returns:
            The parsed options, without those that equal their default.

        Raises:
            InputError: A key is unknown, or its value is not valid.
        """
        parsed = {}
        for key, value in options.items():
            if key not in cls.option_types:
                known = f"its keys are {', '.join(cls.option_types)}" if cls.option_types else "it takes none"
                raise InputError(f"unknown key {key!r} for the codec {cls.name}: {known}")
            try:
                parsed[key] = cls.option_types[key](str(value))
            except ValueError as error:
                raise InputError(f"{cls.name}: {key}={value} is not valid: {error}") from error
        return {key: value for key, value in parsed.items() if value != cls.defaults.get(key)}

    def setting(self, key: str) -> Any:
        """Look an option up.

        Args:
            key: One of `option_types`.

        Returns:
            Its value, or its default.
        """
        return self.options[key] if key in self.options else self.defaults[key]

    @property
    def is_ready(self) -> bool:
        """Whether it can encode."""
        return True

    @property
    def is_fitted(self) -> bool:
        """Whether it holds what it has learnt from a sample."""
        return bool(self.state)

    @property
    def learns(self) -> bool:
        """Whether `fit` gives another codec."""
        return type(self)._fit is not Codec._fit

    @property
    def can_fit(self) -> bool:
        """Whether it learns, and is narrow enough to."""
        return self.learns and self.dim <= MAX_FITTED_DIM

    @property
    def nbytes(self) -> int:
        """The memory of its fitted state, with the tables that it has made of that so far."""
        return sum(array.nbytes for array in self.state.values())

    @property
    def fitted_nbytes(self) -> int:
        """About what `nbytes` will be once it is fitted and in use."""
        return 16 * self.dim * self.can_fit

    @property
    def spec(self) -> str:
        """The text that names it, such as "trellis:bytes=96". It says nothing of the fit."""
        options = ",".join(f"{key}={self.options[key]}" for key in self.option_types if key in self.options)
        return f"{self.name}:{options}" if options else self.name

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two codecs only if their codes mean the same."""
        return xxhash.xxh3_128_hexdigest(self.to_bytes())

    @cached_property
    def linear_form(self) -> "LinearForm | None":
        """The score in the form that the scan kernel computes. Without one, an index scans with `score`."""
        return None

    def fit(self, sample: ArrayLike, queries: ArrayLike | None = None) -> Self:
        """Learn from a sample. This codec stays as it is, so stored codes keep their meaning.

        Args:
            sample: Vectors like those to encode, real numbers [n, dim]. At most 50,000 are drawn from them.
            queries: Typical queries [n_queries, dim], if they are unlike the vectors.

        Returns:
            The fitted codec, or this one if it learns nothing.

        Raises:
            InputError: A row is not usable, or the rows are too few or too much alike.
        """
        rows = self._sample(sample, "sample")
        return self._fit(rows, None if queries is None else self._sample(queries, "queries"))

    def encode(self, vectors: ArrayLike) -> Bytes:
        """Compress vectors.

        Args:
            vectors: Real numbers [n, dim], or one vector [dim].

        Returns:
            The codes, uint8 [n, code_size].

        Raises:
            InputError: A vector has another dimension, is not finite, or is zero under cosine.
            NotFittedError: The codec needs a fit.
        """
        self.check_ready()
        matrix = as_matrix(vectors, self.dim)
        codes = np.empty((len(matrix), self.code_size), np.uint8)

        def encode_chunk(start: int, stop: int) -> None:
            chunk = contiguous(matrix[start:stop], np.float32)
            self._encode(
                chunk, checked_lengths(chunk, self.metric, "vectors", start, self.min_length), codes[start:stop]
            )

        run_split(encode_chunk, len(matrix), chunk_rows(self.dim))
        return codes

    def decode(self, codes: ArrayLike) -> Floats:
        """Give the vectors that codes stand for. Under cosine their length means nothing.

        Args:
            codes: What `encode` gave, uint8 [n, code_size].

        Returns:
            The vectors, float32 [n, dim].

        Raises:
            InputError: The codes have another size or type.
        """
        checked = self.checked_codes(codes)
        if len(checked) == 1:
            return np.array(self._decode(checked), np.float32)
        vectors = np.empty((len(checked), self.dim), np.float32)

        def decode_chunk(start: int, stop: int) -> None:
            vectors[start:stop] = self._decode(checked[start:stop])

        run_split(decode_chunk, len(checked), chunk_rows(self.dim))
        return vectors

    def score(self, queries: ArrayLike, codes: ArrayLike) -> Floats:
        """Compare every query with every code.

        Args:
            queries: Real numbers [n_queries, dim], or one query [dim].
            codes: What `encode` gave, uint8 [n, code_size].

        Returns:
            Estimates of the cosine, the dot product or minus the squared distance, float32 [n_queries, n].

        Raises:
            InputError: A query is not usable, or the codes have another size or type.
        """
        checked = self.checked_codes(codes)
        rows = as_vectors(queries, self.dim, self.metric, name="queries")
        scorer = self._scorer(rows)
        scores = np.empty((len(rows), len(checked)), np.float32)

        def score_chunk(start: int, stop: int) -> None:
            scores[:, start:stop] = scorer(checked[start:stop])

        run_split(score_chunk, len(checked), chunk_rows(self.dim) * (2 if self.linear_form and len(rows) < 16 else 8))
        return scores

    def score_candidates(self, queries: ArrayLike, codes: ArrayLike) -> Floats:
        """Compare each query with codes of its own.

        Args:
            queries: Real numbers [n_queries, dim].
            codes: Each query's c candidates, uint8 [n_queries, c, code_size].

        Returns:
            What `score` would give for those pairs, float32 [n_queries, c].

        Raises:
            InputError: A query is not usable, or the codes have another shape.
        """
        rows, stacked = as_vectors(queries, self.dim, self.metric, name="queries"), np.asarray(codes)
        if stacked.ndim != 3 or len(stacked) != len(rows):
            raise InputError(f"codes must have the shape [{len(rows)}, candidates, {self.code_size}]")
        scores = np.empty(stacked.shape[:2], np.float32)
        form, count = self.linear_form, stacked.shape[1]

        def score_chunk(start: int, stop: int) -> None:
            checked = self.checked_codes(stacked[start:stop].reshape(-1, stacked.shape[2]))
            scorer = form.own_scorer if form else self._scorer
            scores[start:stop] = scorer(rows[start:stop])(checked)

        run_split(score_chunk, len(rows) if count else 0, chunk_rows(self.dim) // (count + 1) + 1 if form else 1)
        return scores

    def embed(self, vectors: Floats) -> Floats:
        """Map vectors to the space in which scores compare them. Only a trained codec changes them.

        Args:
            vectors: float32 [n, dim].

        Returns:
            The mapped vectors, float32 [n, dim].
        """
        return vectors

    def to_bytes(self) -> bytes:
        """Serialise the codec with its fit, for `vecpress.load_codec`."""
        header = {"name": self.name, "dim": self.dim, "metric": self.metric, "options": dict(self.options)}
        return blobs.pack("codec", header, self.state)

    def check_ready(self) -> None:
        """Check that it can encode.

        Raises:
            NotFittedError: It needs a fit.
        """
        if not self.is_ready:
            raise NotFittedError(f"the codec {self.spec} is not fitted: give it a sample, as in codec.fit(sample)")

    def checked_codes(self, codes: ArrayLike) -> Bytes:
        """Check codes.

        Args:
            codes: Whole numbers from 0 to 255, [n, code_size].

        Returns:
            The same, as contiguous uint8 [n, code_size].

        Raises:
            InputError: They have another size or type.
            NotFittedError: The codec needs a fit.
        """
        self.check_ready()
        matrix = as_matrix(codes, name="codes")
        if not matrix.size:
            return np.empty((0, self.code_size), np.uint8)
        if matrix.shape[1] != self.code_size:
            raise InputError(f"codes have {matrix.shape[1]} bytes each, but {self.spec} has {self.code_size}")
        if matrix.dtype != np.uint8 and (matrix.dtype.kind not in "iu" or matrix.min() < 0 or matrix.max() > 255):
            raise InputError(f"codes must be bytes from 0 to 255, as encode gives them, not {matrix.dtype.name}")
        return contiguous(matrix, np.uint8)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Codec) and (self is other or self.fingerprint == other.fingerprint)

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.dim, self.metric, self.options, self.state)

    def __repr__(self) -> str:
        fitted = "fitted, " if self.is_fitted else ""
        return f"<{self.spec}: {fitted}dim {self.dim}, {self.metric}, {self.code_size} bytes>"

    @abstractmethod
    def _set_up(self) -> None:
        """Check `options` and `state`, and set `code_size`."""

    @abstractmethod
    def _encode(self, vectors: Floats, lengths: Floats, codes: Bytes) -> None:
        """Fill `codes` [n, code_size] for checked `vectors` [n, dim], whose `lengths` [n] are given."""

    @abstractmethod
    def _decode(self, codes: Bytes) -> Floats:
        """The vectors [n, dim] of checked `codes` [n, code_size]."""

    def _fit(self, sample: Floats, queries: Floats | None) -> Self:
        """A codec for a checked, non-empty sample, whose rows have length 1 under cosine."""
        return self

    def _with_state(self, **state: NDArray[Any]) -> Self:
        return type(self)(self.dim, self.metric, self.options, state)

    def _scorer(self, queries: Floats) -> Callable[[Bytes], Floats]:
        """A function from codes [n, code_size] to their scores [n_queries, n] for checked `queries`."""
        if self.linear_form is not None:
            return self.linear_form.scorer(queries)
        return lambda codes: compare(queries, self._decode(codes), self.metric)

    def _sample(self, values: ArrayLike, name: str) -> Floats:
        matrix = as_matrix(values, self.dim, name=name)
        if not len(matrix):
            raise InputError(f"cannot fit on no rows: the {name} is empty")
        for start in range(0, len(matrix), 4096):
            checked_lengths(contiguous(matrix[start : start + 4096], np.float32), self.metric, name, start)
        rows = contiguous(sample_rows(matrix, MAX_SAMPLE), np.float32)
        return unit_rows(rows) if self.metric == "cosine" else rows


def compare(queries: Floats, vectors: Floats, metric: Metric) -> Floats:
    """The metric's scores [n_queries, n] between float vectors."""
    if metric == "l2":
        centre = queries.mean(axis=0) if len(queries) else 0  # so that a far origin costs no digits
        queries, vectors = queries - centre, vectors - centre
        return np.asarray(2 * queries @ vectors.T - np.vecdot(vectors, vectors) - np.vecdot(queries, queries)[:, None])
    if metric == "dot":
        return queries @ vectors.T
    return np.asarray(unit_rows(queries) @ vectors.T / np.maximum(np.sqrt(np.vecdot(vectors, vectors)), 1e-30))
