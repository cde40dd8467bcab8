"""Floats as codes: the baselines, and the finest choices for `refine=`."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from vecpress.arrays import Bytes, Floats, unit_rows
from vecpress.codecs.base import Codec
from vecpress.errors import InputError
from vecpress.kernels.floats import narrow, score_rows, widen
from vecpress.kernels.rows import METRICS

FLOAT16_MAX = float(np.finfo(np.float16).max)
FEW_QUERIES = 8  # more are scored faster by a matrix product


class FloatCodec(Codec):
    def _scorer(self, queries: Floats) -> Callable[[Bytes], Floats]:
        if len(queries) > FEW_QUERIES:
            return super()._scorer(queries)
        asked = unit_rows(queries) if self.metric == "cosine" else queries

        def score(codes: Bytes) -> Floats:
            scores = np.empty((len(asked), len(codes)), np.float32)
            score_rows(asked, codes, METRICS[self.metric], scores)
            return scores

        return score


class Float32(FloatCodec):
    """The vector itself, little-endian."""

    name: ClassVar[str] = "float32"

    def _set_up(self) -> None:
        self.code_size = 4 * self.dim

    def _encode(self, vectors: Floats, lengths: Floats, codes: Bytes) -> None:
        codes.view("<f4")[:] = vectors

    def _decode(self, codes: Bytes) -> Floats:
        return codes.view("<f4")


class Float16(FloatCodec):
    """The vector in half precision. Under cosine it is normalised first, so that any length fits."""

    name: ClassVar[str] = "float16"

    def _set_up(self) -> None:
        self.code_size = 2 * self.dim

    def _encode(self, vectors: Floats, lengths: Floats, codes: Bytes) -> None:
        if self.metric == "cosine":
            vectors = vectors / lengths[:, None]
        elif lengths.max() > FLOAT16_MAX and (largest := np.abs(vectors).max()) > FLOAT16_MAX:
            raise InputError(f"a vector holds {largest:g}, and float16 ends at {FLOAT16_MAX:g}: use float32")
        narrow(vectors.ravel(), codes.view(np.uint16).ravel())

    def _decode(self, codes: Bytes) -> Floats:
        vectors = np.empty((len(codes), self.dim), np.float32)
        widen(codes.view(np.uint16).ravel(), vectors.ravel())
        return vectors
