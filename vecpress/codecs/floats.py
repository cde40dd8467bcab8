"""Floats as codes: the baselines, and the finest choices for `refine=`."""

from typing import ClassVar

import numpy as np

from vecpress.arrays import Bytes, Floats
from vecpress.codecs.base import Codec
from vecpress.errors import InputError
from vecpress.kernels.halves import narrow, widen

FLOAT16_MAX = float(np.finfo(np.float16).max)


class Float32(Codec):
    """The vector itself, little-endian."""

    name: ClassVar[str] = "float32"

    def _set_up(self) -> None:
        self.code_size = 4 * self.dim

    def _encode(self, vectors: Floats, lengths: Floats, codes: Bytes) -> None:
        codes.view("<f4")[:] = vectors

    def _decode(self, codes: Bytes) -> Floats:
        return codes.view("<f4")


class Float16(Codec):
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
