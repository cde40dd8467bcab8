"""Where one store's codes and routes lie in the points of a collection."""

import json
import re
import struct
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import xxhash

from vecpress.adapters.manifest import Manifest, RouteSpec
from vecpress.adapters.protocol import StaleManifestError
from vecpress.adapters.qdrant.payloads import CODE, MARK, WAITING
from vecpress.adapters.qdrant.transport import Json, NewPoint, Point, Selection, vector_of
from vecpress.adapters.rows import DAMAGED, FLOAT_TAG, TAG_BYTES, Code
from vecpress.arrays import Floats, Metric
from vecpress.extras import requires_extra
from vecpress.routing.routes import on_byte_grid

with requires_extra("qdrant"):
    import pybase64

DISTANCES: dict[Metric, str] = {"cosine": "Cosine", "dot": "Dot", "l2": "Euclid"}
METRICS = {distance: metric for metric, distance in DISTANCES.items()}
LARGEST_HALF = 60_000  # a row far outside the sample must not become infinite in float16
ZERO = "-"  # in place of a code: a vector of zeros, which Qdrant takes under cosine although it has no direction
UNSEARCHED: Json = {"on_disk": True, "hnsw_config": {"m": 0, "payload_m": 0}}
_FLOATS = pybase64.b64encode_as_string(FLOAT_TAG)


@dataclass(frozen=True)
class RouteVector:
    """The named vector that Qdrant searches."""

    spec: RouteSpec
    name: str
    datatype: str
    settled: bool = True  # False from a change of route until every point has the new one and the old one is gone

    @property
    def params(self) -> Json:
        distance = "Euclid" if self.spec.space == "l2" else "Dot"
        return {"size": self.spec.width, "distance": distance, "datatype": self.datatype, "on_disk": False}

    def values(self, routes: Floats) -> list[list[float]]:
        """`routes` [n, width] as Qdrant takes them."""
        if routes.shape[1] != self.spec.width:
            raise StaleManifestError("the route has just been changed")
        if self.datatype == "uint8":
            return list(on_byte_grid(routes).tolist())
        return list((routes.clip(-LARGEST_HALF, LARGEST_HALF) if self.spec.bounded else routes).tolist())

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text)
        return cls(**fields | {"spec": RouteSpec(**fields["spec"])})


@dataclass(frozen=True)
class CodeVector:
    """A vector of bytes for the codes that are `prefix` and then `size` bytes. Any others are in the payload."""

    name: str
    size: int
    prefix: str = ""  # in hex

    @property
    def params(self) -> Json:
        return {"size": self.size, "distance": "Euclid", "datatype": "uint8"} | UNSEARCHED


@dataclass(frozen=True)
class OldCodes:
    """Format 1 padded a payload's code to a multiple of three bytes, and gave floats a tag like any codec's."""

    stored_tag: str  # in hex
    tag: str
    size: int


@dataclass(frozen=True)
class Entry:
    """One store of a collection: it holds the application's dense vector of the name `vector`."""

    vector: str
    manifest: Manifest
    codes: str = "payload"  # or "vector"; "plain" for floats that Qdrant itself holds
    route: RouteVector | None = None
    code_vector: CodeVector | None = None
    old_codes: OldCodes | None = None

    @classmethod
    def new(cls, vector: str, manifest: Manifest, codes: str) -> Self:
        entry, spec = cls(vector, manifest, codes), manifest.route
        if spec is None:
            return entry
        if codes == "plain":
            return replace(entry, route=RouteVector(spec, vector, "float32"))
        route = entry.route_for(spec)
        if codes == "payload":
            return replace(entry, route=route)
        if code_is_route(manifest) and manifest.codecs:
            return replace(
                entry, route=route, code_vector=CodeVector(route.name, spec.width, next(iter(manifest.codecs)))
            )
        return replace(entry, route=route, code_vector=CodeVector(f"code-{manifest.uid[:6]}", manifest.code_size))

    def route_for(self, spec: RouteSpec) -> RouteVector:
        """Its name is unlike any other store's, so a client that has missed a change fails, and misreads nothing."""
        name = f"route-{self.manifest.uid[:6]}{spec.name.removeprefix('route')}"
        return RouteVector(spec, name, route_datatype(replace(self.manifest, route=spec), self.codes))

    def owns_route(self, name: str) -> bool:
        """Whether the vector of that name is one of this store's routes, present or not."""
        return name.startswith(f"route-{self.manifest.uid[:6]}")

    def owns(self, name: str) -> bool:
        return self.owns_route(name) or name in self.vectors

    @cached_property
    def vectors(self) -> dict[str, Json]:
        """The named vectors that it needs."""
        return {each.name: each.params for each in (self.code_vector, self.route) if each}

    @cached_property
    def suffix(self) -> str:
        """Tells its keys and files from those of the collection's other stores."""
        if not self.vector:
            return ""
        plain = re.fullmatch(r"[a-z0-9_-]{1,40}", self.vector)
        return f"__{self.vector if plain else xxhash.xxh32_hexdigest(self.vector.encode())}"

    @cached_property
    def code_key(self) -> str:
        return CODE + self.suffix

    @cached_property
    def with_code(self) -> Selection:
        """The vectors that `code_of` needs."""
        return [self.vector] if self.codes == "plain" else [self.code_vector.name] if self.code_vector else False

    def code_of(self, point: Point) -> Code:
        if self.codes == "plain":
            floats = vector_of(point, self.vector)
            return floats and FLOAT_TAG + struct.pack(f"<{len(floats)}f", *floats)
        text = (point.payload or {}).get(self.code_key)
        if text is None:
            levels = self.code_vector and vector_of(point, self.code_vector.name)
            return bytes.fromhex(self.code_vector.prefix) + np.array(levels, np.uint8).tobytes() if levels else None  # type: ignore[union-attr]
        try:
            code = pybase64.b64decode(text, validate=True)
        except (TypeError, ValueError):
            return None if text == ZERO else DAMAGED
        if (old := self.old_codes) and code[:TAG_BYTES].hex() == old.stored_tag:
            return bytes.fromhex(old.tag) + code[TAG_BYTES : TAG_BYTES + old.size]
        return code

    def place(self, point: NewPoint, code: Code, route: list[float] | None) -> None:
        """Give a point its code, or none, and the route that `RouteVector.values` made."""
        vectors, payload = point.vector, point.payload
        for name in list(filter(self.owns, vectors)) if vectors else ():
            del vectors[name]
        payload.pop(self.code_key, None)
        if code is not None and self.codes == "plain":
            vectors[self.vector] = np.frombuffer(code, "<f4", offset=TAG_BYTES).tolist()
        elif code is not None:
            if self.route:
                vectors[self.route.name] = route
            prefix = bytes.fromhex(apart.prefix) if (apart := self.code_vector) else b""
            if apart and len(code) == len(prefix) + apart.size and code.startswith(prefix) and not _waits(code, apart):
                vectors[apart.name] = list(code[len(prefix) :])
            else:
                payload[self.code_key] = pybase64.b64encode_as_string(code)
        if self.route:
            if any(key.startswith(CODE) and str(text).startswith(_FLOATS) for key, text in payload.items()):
                payload[MARK] = WAITING
            else:
                payload.pop(MARK, None)

    def to_json(self) -> str:
        """Without the route, which is saved apart so that a client with an older manifest cannot undo a new one."""
        fields: dict[str, Any] = {"vector": self.vector, "manifest": self.manifest.to_json(), "codes": self.codes}
        parts = {"code_vector": self.code_vector, "old_codes": self.old_codes}
        return json.dumps(fields | {key: asdict(part) for key, part in parts.items() if part})

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text)
        parts = {"code_vector": CodeVector, "old_codes": OldCodes}
        fields |= {key: kind(**fields[key]) for key, kind in parts.items() if key in fields}
        return cls(**fields | {"manifest": Manifest.from_json(fields["manifest"])})

    def routed(self, route: RouteVector) -> Self:
        return replace(self, route=route, manifest=replace(self.manifest, route=route.spec))


def code_is_route(manifest: Manifest) -> bool:
    """Whether Qdrant can search the codes themselves, so that with codes="vector" a point needs only one vector."""
    route = manifest.route
    return route is not None and route.kind == "code" and route.space == "l2" and not manifest.refine


def route_datatype(manifest: Manifest, codes: str) -> str:
    route = manifest.route
    assert route
    if route.bounded and codes == "vector" and not code_is_route(manifest):
        return "turbo4"
    if route.bounded:
        return "uint8" if route.space == "l2" else "float16"  # bytes have no sign, which an inner product needs
    return "float16" if manifest.metric == "cosine" else "float32"  # other metrics' vectors have any length


def _waits(code: bytes, apart: CodeVector) -> bool:
    """Floats are marked by way of the payload, even where they would fit the vector."""
    return not apart.prefix and code.startswith(FLOAT_TAG)
