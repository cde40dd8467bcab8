"""What a store says of itself, so that its location is enough to reopen it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from vecpress import blobs
from vecpress.arrays import Metric
from vecpress.codecs import Codec, load_codec
from vecpress.errors import FormatError
from vecpress.routing.routes import Route, load_route

MigrationState = dict[str, Any]  # JSON values that only the migration reads


@dataclass(frozen=True, eq=False, kw_only=True)
class Description:
    """How a store's codes are to be read. Only `migration` ever changes once the store holds a vector."""

    codec: Codec
    refine: Codec | None = None
    route: Route | None = None  # None where the adapter scans the codes itself
    model: str | None = None
    # Set from the moment a migration creates the store until it has finished. `Store` refuses to open such a store.
    migration: MigrationState | None = None

    @cached_property
    def dim(self) -> int:
        return self.codec.dim

    @cached_property
    def metric(self) -> Metric:
        return self.codec.metric

    @cached_property
    def code_size(self) -> int:
        """The bytes stored for a vector: its code, then its refining code."""
        return self.codec.code_size + (self.refine.code_size if self.refine else 0)

    def to_bytes(self) -> bytes:
        """All but `migration`, with a format version and checksums. It can take several MB."""
        parts = {"codec": self.codec, "refine": self.refine, "route": self.route}
        arrays = {name: np.frombuffer(part.to_bytes(), np.uint8) for name, part in parts.items() if part}
        return blobs.pack("store", {"model": self.model}, arrays)

    @classmethod
    def from_bytes(cls, data: bytes, migration: MigrationState | None = None) -> Self:
        header, arrays = blobs.unpack("store", data)
        with blobs.malformed("store"):
            codec = load_codec(arrays["codec"].tobytes())
            refine = load_codec(arrays["refine"].tobytes()) if "refine" in arrays else None
            route = load_route(arrays["route"].tobytes(), codec) if "route" in arrays else None
            model = header["model"]
        if not isinstance(model, str | None) or (refine and (refine.dim, refine.metric) != (codec.dim, codec.metric)):
            raise FormatError("the store's description contradicts itself")
        return cls(codec=codec, refine=refine, route=route, model=model, migration=migration)
