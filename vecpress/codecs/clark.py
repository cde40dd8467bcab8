"""Clark Hash (Clark Labs, arXiv 2605.28034): a stateless sparse random projection, clipped and rounded.

The bytes and scores are those of the Rust crate `clark-hash` 0.1, and the symbols those of the paper.
"""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from vecpress.arrays import MAX_DIM, Bytes, Floats, as_vectors
from vecpress.codecs import specs
from vecpress.codecs.base import Codec, Options
from vecpress.codecs.form import LinearForm, QueryTerms, RowTerms
from vecpress.kernels.levels import ROWS, encode_sketches, level_scratch, sketch_rows
from vecpress.kernels.planes import Packing
from vecpress.kernels.rotation import split_mix

LOG_LIMIT = 16  # the norm channel holds log2 of the length, up to this far from 0


class ClarkHash(Codec):
    """`m` buckets of `b` bits; each input goes to `s` of them, and the sums are clipped at `c`."""

    name: ClassVar[str] = "clark"
    option_types: ClassVar[Mapping[str, Callable[[str], Any]]] = {
        "m": specs.whole_number(1, MAX_DIM),
        "b": specs.whole_number(1, 8),
        "s": specs.whole_number(1, 64),
        "c": specs.number(0.001, 1000),
        "seed": specs.seed,
    }
    defaults: ClassVar[Options] = {"m": 96, "b": 4, "s": 4, "c": 3, "seed": 0x5EEDCAFE12345678}
    min_length: ClassVar[float] = float(np.nextafter(np.finfo(np.float32).eps, np.float32(1)))

    def _set_up(self) -> None:
        self.m, self.b, self.s, self.c, self.seed = map(self.setting, self.option_types)
        self.step = 2 * self.c / (2**self.b - 1)
        self._packing = Packing(self.m, self.b, side=0 if self.metric == "cosine" else 2)
        self.code_size = self._packing.code_size
        inputs = np.arange(self.dim, dtype=np.uint64)[:, None] * np.uint64(0x9E3779B97F4A7C15)
        repeats = np.arange(self.s, dtype=np.uint64) * np.uint64(0xD1B54A32D192ED03)
        hashes = split_mix(np.uint64(self.seed) ^ inputs ^ repeats)
        self._buckets = (hashes % np.uint64(self.m)).astype(np.int32)
        self._signs = np.where(hashes >> np.uint64(63), -1, 1).astype(np.float32) / np.sqrt(np.float32(self.s))

    @cached_property
    def projection(self) -> Floats:
        """The matrix [dim, m] that takes a unit vector to its sketch."""
        matrix = np.zeros((self.dim, self.m), np.float32)
        np.add.at(matrix, (np.arange(self.dim)[:, None], self._buckets), self._signs * math.sqrt(self.m))
        return matrix

    def sketch(self, vectors: ArrayLike) -> Floats:
        """The sketches [n, m] of `vectors` [n, dim], before they are clipped and rounded."""
        return self._sketch(as_vectors(vectors, self.dim, self.metric))[0]

    def _sketch(self, vectors: Floats) -> tuple[Floats, Floats]:
        sketches, lengths = np.empty((len(vectors), self.m), np.float32), np.empty(len(vectors), np.float32)
        sketch_rows(
            vectors, self._buckets, self._signs, np.zeros((self.m + self.dim, ROWS), np.float32), sketches, lengths
        )
        return sketches, lengths

    def _encode(self, vectors: Floats, lengths: Floats, codes: Bytes) -> None:
        sketches, lengths = self._sketch(vectors)
        encode_sketches(sketches, np.float32(self.c), self.b, self._packing.side, level_scratch(self.m), codes)
        if self._packing.side:
            share = (np.clip(np.log2(lengths), -LOG_LIMIT, LOG_LIMIT) + LOG_LIMIT) / (2 * LOG_LIMIT)
            codes[:, -2:] = np.floor((share * 65535).astype(np.float64) + 0.5).astype("<u2")[:, None].view(np.uint8)

    def _lengths(self, codes: Bytes) -> Floats:
        if not self._packing.side:
            return np.ones(len(codes), np.float32)
        share = (codes[:, -2] + 256.0 * codes[:, -1]) / 65535
        return np.asarray(np.exp2((2 * share - 1) * LOG_LIMIT), np.float32)

    def _decode(self, codes: Bytes) -> Floats:
        """The sketch projected back: the vector whose dot product with a query is the published estimate."""
        found, (scales, _) = self.linear_form.read(self._packing.to_planes(codes))
        return np.asarray(found[:, : self.m] * (scales / math.sqrt(self.m))[:, None] @ self.projection.T)

    @cached_property
    def linear_form(self) -> LinearForm:
        packing = self._packing
        spreads = np.full(packing.groups, 1 / self.step, np.float32)
        grid = packing.grid(np.full(self.m, self.step, np.float32))
        return LinearForm(grid, spreads, self._query_terms, self._row_terms, packing.to_planes, packing.from_planes)

    def _query_terms(self, queries: Floats) -> QueryTerms:
        sketches, lengths = self._sketch(as_vectors(queries, self.dim, self.metric, name="queries"))
        factors = {"cosine": np.ones_like(lengths), "dot": lengths, "l2": 2 * lengths}[self.metric]
        weights = np.zeros((len(queries), len(self.linear_form.grid.stretch)), np.float32)
        weights[:, : self.m] = sketches * (factors / math.sqrt(self.m))[:, None]
        pulls = np.full(len(queries), self.metric == "l2", np.float32)
        return QueryTerms(weights, pulls, -pulls * lengths**2)

    def _row_terms(self, planes: Bytes, found: Floats) -> RowTerms:
        lengths = self._lengths(planes)
        return RowTerms(lengths / math.sqrt(self.m), -(lengths**2) * (self.metric == "l2"))
