"""Where a store's routes and codes lie in a Qdrant collection."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from vecpress.adapters.common.adapter import FULL_ROUTE_BREADTH
from vecpress.adapters.common.note import Note
from vecpress.adapters.description import Description
from vecpress.adapters.protocol import Rows
from vecpress.adapters.qdrant.payloads import CODE, to_content, to_point
from vecpress.adapters.qdrant.sizes import TAG_BYTES, code_is_route, route_datatype, tagged_size
from vecpress.adapters.qdrant.transport import NewPoint, Payload, Point, VectorSpec, vector_of
from vecpress.arrays import Bytes, Floats
from vecpress.errors import MismatchError
from vecpress.extras import requires_extra
from vecpress.records import Content
from vecpress.routing.routes import on_byte_grid

with requires_extra("qdrant"):
    import pybase64

LARGEST_HALF = 60_000  # a row far outside the sample must not become infinite in float16


class Layout(ABC):
    vectors: dict[str, VectorSpec]
    searched: str  # the vector that Qdrant searches
    with_code: list[str]  # the vector that holds the code; none if the payload does
    code_size: int
    breadth: int | None = None  # of a search of the graph, if not the collection's own

    @abstractmethod
    def fill(self, points: list[NewPoint], routes: Floats, codes: Bytes) -> None:
        """Give new points their vectors and codes."""

    def queries(self, routes: Floats) -> list[list[float]]:
        return list(routes.tolist())

    def stored_code(self, point: Point) -> Any:
        """What `as_codes` needs of a point, or None if the record has no vector.

        A vector is packed at once: a page of Python floats takes three times as long to allocate and collect.
        """
        vector = vector_of(point, self.with_code[0])
        return self._pack(*vector) if vector else None

    @cached_property
    def _pack(self) -> Callable[..., bytes]:
        return struct.Struct(f"{self.vectors[self.with_code[0]].size}f").pack

    @abstractmethod
    def as_codes(self, stored: list[Any]) -> Bytes:
        """[n, code_size]"""

    def content(self, point: Point) -> Content:
        return to_content(point)

    def points(self, rows: Rows, routes: Floats) -> list[NewPoint]:
        points: list[NewPoint] = [(id, {}, payload) for id, payload in map(to_point, rows.contents)]
        self.fill(list(compress(points, rows.has_vector)), routes[rows.has_vector], rows.codes[rows.has_vector])
        return points

    def codes(self, points: Sequence[Point]) -> Bytes:
        """[n, code_size], of points that all have a vector."""
        return self.as_codes(list(map(self.stored_code, points)))

    def rows(self, points: Sequence[Point]) -> Rows:
        stored = list(map(self.stored_code, points))
        has_vector = np.array([code is not None for code in stored], bool)
        codes = np.zeros((len(points), self.code_size), np.uint8)
        codes[has_vector] = self.as_codes(list(compress(stored, has_vector)))
        return Rows(list(map(self.content, points)), codes, has_vector)


class _Routed(Layout):
    """The vectors' names and the payload's codes carry a tag of the codec.

    So a client whose alias is switched to another store fails, and does not misread that store's codes.
    """

    def __init__(self, description: Description, note: Note) -> None:
        assert description.route
        self._route, self.code_size = description.route, description.code_size
        self._tag = bytes.fromhex(note.digest)[:TAG_BYTES]
        self.searched = f"route-{self._tag.hex()}"
        datatype = route_datatype(description, note.layout)
        distance = "Euclid" if self._route.space == "l2" else "Dot"
        self.vectors = {self.searched: VectorSpec(self._route.width, distance, datatype)}
        self.breadth = FULL_ROUTE_BREADTH if self._route.kind == "full" else None
        self._in_bytes = datatype == "uint8"

    def fill(self, points: list[NewPoint], routes: Floats, codes: Bytes) -> None:
        for (_, vectors, _), route in zip(points, self.queries(routes), strict=True):
            vectors[self.searched] = route

    def queries(self, routes: Floats) -> list[list[float]]:
        if self._in_bytes:
            return list(on_byte_grid(routes).tolist())
        return super().queries(routes.clip(-LARGEST_HALF, LARGEST_HALF) if self._route.bounded else routes)


class InPayload(_Routed):
    """The code is base64 text in the payload."""

    def __init__(self, description: Description, note: Note) -> None:
        super().__init__(description, note)
        self.with_code, self._size = [], tagged_size(self.code_size)

    def fill(self, points: list[NewPoint], routes: Floats, codes: Bytes) -> None:
        super().fill(points, routes, codes)
        for (_, _, payload), code in zip(points, codes, strict=True):
            payload[CODE] = pybase64.b64encode_as_string((self._tag + code.tobytes()).ljust(self._size, b"\0"))

    def stored_code(self, point: Point) -> str | None:
        payload: Payload = point.payload or {}
        return payload.get(CODE)

    def codes(self, points: Sequence[Point]) -> Bytes:
        return self.as_codes([point.payload[CODE] for point in points])

    def as_codes(self, stored: list[str]) -> Bytes:
        data, count = pybase64.b64decode_as_bytearray("".join(stored), validate=True), len(stored)
        if any(data[place :: self._size] != bytes([byte]) * count for place, byte in enumerate(self._tag)):
            raise MismatchError("the collection holds codes of another codec than it was opened with; open it again")
        return np.frombuffer(data, np.uint8).reshape(count, self._size)[:, TAG_BYTES : TAG_BYTES + self.code_size]


class InVector(_Routed):
    """The code is a vector of bytes: the searched one if it can be, or else one that has no graph and stays on disk."""

    def __init__(self, description: Description, note: Note) -> None:
        super().__init__(description, note)
        self.with_code = [self.searched if code_is_route(description, note.layout) else f"code-{self._tag.hex()}"]
        self.vectors.setdefault(self.with_code[0], VectorSpec(self.code_size, "Euclid", "uint8", searched=False))

    def fill(self, points: list[NewPoint], routes: Floats, codes: Bytes) -> None:
        if self.searched not in self.with_code:
            super().fill(points, routes, codes)
        for (_, vectors, _), code in zip(points, codes.tolist(), strict=True):
            vectors[self.with_code[0]] = code

    def as_codes(self, stored: list[bytes]) -> Bytes:
        return np.frombuffer(b"".join(stored), np.float32).astype(np.uint8).reshape(-1, self.code_size)
