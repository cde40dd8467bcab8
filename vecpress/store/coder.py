"""A coder: one of a store's codecs, with its refining codec and the tag that marks their codes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self
from weakref import WeakValueDictionary

import numpy as np
import xxhash

from vecpress import blobs, codecs
from vecpress.adapters.manifest import CodecSpec
from vecpress.adapters.rows import FLOAT_TAG, TAG_BYTES
from vecpress.arrays import Bytes, Floats, Metric
from vecpress.codecs import Codec
from vecpress.codecs.base import chunk_rows
from vecpress.threads import run_split

_in_memory: WeakValueDictionary[str, Codec] = WeakValueDictionary()  # by fingerprint, so that stores share equal ones


@dataclass(frozen=True, eq=False)
class Coder:
    tag: bytes
    codec: Codec
    refine: Codec | None = None

    @classmethod
    def of(cls, codec: Codec, refine: Codec | None = None) -> Self:
        """Equal codecs get the same tag in every process."""
        if codec.name == "float32" and refine is None:
            return cls(FLOAT_TAG, codec)
        codec, refine = _shared(codec), refine and _shared(refine)
        digest = xxhash.xxh3_64_digest(f"{codec.fingerprint} {refine and refine.fingerprint}".encode())
        return cls(max(digest[:TAG_BYTES], b"\0\0\1"), codec, refine)

    @classmethod
    def for_floats(cls, dim: int, metric: Metric) -> Self:
        return cls.of(codecs.codec("float32", dim, metric))

    @classmethod
    def from_state(cls, tag: bytes, state: bytes) -> Self:
        _, arrays = blobs.unpack("codecs", state)
        with blobs.malformed("codec"):
            return cls(tag, _loaded(arrays["codec"]), _loaded(arrays["refine"]) if "refine" in arrays else None)

    def to_state(self) -> bytes:
        parts = {"codec": self.codec, "refine": self.refine}
        arrays = {name: np.frombuffer(part.to_bytes(), np.uint8) for name, part in parts.items() if part}
        return blobs.pack("codecs", {}, arrays)

    def to_spec(self, usual_error: float | None = None, loss: float | None = None) -> CodecSpec:
        refine = self.refine.spec if self.refine else None
        return CodecSpec(spec=self.codec.spec, refine=refine, code_size=self.size, usual_error=usual_error, loss=loss)

    @property
    def parts(self) -> list[Codec]:
        return [self.codec, self.refine] if self.refine else [self.codec]

    @property
    def finest(self) -> Codec:
        return self.refine or self.codec

    @cached_property
    def size(self) -> int:
        """The bytes of a code and its refining code, without the tag."""
        return sum(part.code_size for part in self.parts)

    def encode(self, vectors: Floats) -> Bytes:
        """The codes [n, size] of `vectors` [n, dim]."""
        codes = self.codec.encode(vectors)
        return np.hstack([codes, self.refine.encode(vectors)]) if self.refine else codes

    def finest_part(self, codes: Bytes) -> Bytes:
        return codes[:, -self.finest.code_size :]

    def errors(self, vectors: Floats, codes: Bytes) -> Floats:
        """The squared errors [n] of the codec that depends on its fit, as far as the metric feels them."""
        codec, metric = self.codec if self.codec.learns else self.finest, self.codec.metric
        own = codes[:, : codec.code_size] if codec is self.codec else self.finest_part(codes)
        errors = np.empty(len(vectors), np.float32)

        def measure(start: int, stop: int) -> None:
            decoded, true = codec.decode(own[start:stop]), vectors[start:stop]
            energies = np.maximum(np.vecdot(true, true), 1e-30)
            if metric == "cosine":
                decoded *= np.sqrt(energies / np.maximum(np.vecdot(decoded, decoded), 1e-30))[:, None]
            decoded -= true
            errors[start:stop] = np.vecdot(decoded, decoded) / (1 if metric == "l2" else energies)

        run_split(measure, len(vectors), chunk_rows(codec.dim))
        return errors


def _shared(codec: Codec) -> Codec:
    return _in_memory.setdefault(codec.fingerprint, codec)


def _loaded(data: Bytes) -> Codec:
    return _in_memory.get(xxhash.xxh3_128_hexdigest(data.data)) or _shared(codecs.load_codec(data.tobytes()))
