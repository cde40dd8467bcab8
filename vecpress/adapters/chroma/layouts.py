"""Where a store's routes and codes lie in Chroma's embeddings and metadata."""

import base64
import secrets
import struct
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import starmap
from typing import Any

import numpy as np

from vecpress.adapters.chroma.carrier import Carrier
from vecpress.adapters.chroma.connect import ClientAPI
from vecpress.adapters.chroma.fields import CODE, Fields
from vecpress.adapters.common.plain import as_floats
from vecpress.adapters.description import Description
from vecpress.adapters.protocol import Rows
from vecpress.arrays import Bytes, Floats, Mask
from vecpress.errors import UnsupportedError


class Layout(ABC):
    code_column: str  # what a call to Chroma must include to get the codes

    def __init__(self, description: Description) -> None:
        assert description.route
        self._route, self._code_size = description.route, description.code_size

    @abstractmethod
    def pack(self, rows: Rows, routes: Floats, fields: list[Fields]) -> Floats:
        """The records' embeddings. Their `fields` get whatever else is needed."""

    @abstractmethod
    def unpack(self, column: Any) -> tuple[Bytes, Mask]:
        """The codes [n, code_size] in a column that Chroma gave, and which records have a vector."""

    def queries(self, routes: Floats) -> Floats:
        return routes


class InEmbedding(Layout):
    code_column = "embeddings"

    def __init__(self, description: Description) -> None:
        super().__init__(description)
        self._carrier = Carrier(self._route, self._code_size)

    def pack(self, rows: Rows, routes: Floats, fields: list[Fields]) -> Floats:
        return self._carrier.pack(
            _with_placeholders(routes, rows.has_vector, self._route.bounded), rows.codes, rows.has_vector
        )

    def unpack(self, column: Any) -> tuple[Bytes, Mask]:
        return self._carrier.unpack(_as_array(column, self._carrier.width))

    def queries(self, routes: Floats) -> Floats:
        return self._carrier.queries(routes)


class InMetadata(Layout):
    """For a Chroma that does not give embeddings back bit for bit."""

    code_column = "metadatas"

    def pack(self, rows: Rows, routes: Floats, fields: list[Fields]) -> Floats:
        for row in np.flatnonzero(rows.has_vector):
            fields[row][CODE] = base64.b64encode(rows.codes[row].tobytes()).decode()
        return _with_placeholders(routes, rows.has_vector, self._route.bounded)

    def unpack(self, column: Sequence[Fields | None]) -> tuple[Bytes, Mask]:
        texts = [(fields or {}).get(CODE) for fields in column]
        data = bytearray().join(base64.b64decode(text) if text else bytes(self._code_size) for text in texts)
        return np.frombuffer(data, np.uint8).reshape(-1, self._code_size), np.array(list(map(bool, texts)), bool)


class PlainLayout(Layout):
    """An ordinary collection, whose embeddings are the float32 codes."""

    code_column = "embeddings"

    def pack(self, rows: Rows, routes: Floats, fields: list[Fields]) -> Floats:
        if not rows.has_vector.all():
            id = rows.contents[int(rows.has_vector.argmin())][0]
            raise UnsupportedError(f"a plain Chroma collection needs a vector for every record, and id {id!r} has none")
        return as_floats(rows.codes)

    def unpack(self, column: Any) -> tuple[Bytes, Mask]:
        codes = _as_array(column, self._route.width).view(np.uint8)
        return codes, np.ones(len(codes), bool)


def keeps_embeddings(client: ClientAPI, space: str) -> bool:
    """Whether this Chroma gives embeddings back bit for bit. Its makers don't promise that, so it is tried."""
    bits = np.random.default_rng(0).integers(0, 2**24, (8, 16), np.uint32)
    bits |= np.array([0x22, 0x3C, 0x3F, 0xBE], np.uint32).repeat(4) << 24  # tiny, small, near 1 and negative
    name, ids = f"vecpress-probe-{secrets.token_hex(8)}", list("01234567")
    settings: Any = {"hnsw": {"space": space}}
    probe = client.create_collection(name, configuration=settings, embedding_function=None)
    try:
        probe.add(ids, bits.view(np.float32))
        read: Any = probe.get(ids, include=["embeddings"])
        found: Any = probe.query(bits.view(np.float32)[:1], n_results=len(ids), include=["embeddings"])
    finally:
        client.delete_collection(name)
    return all(
        np.array_equal(np.asarray(embeddings, np.float32).view(np.uint32), bits[list(map(int, order))])
        for order, embeddings in [(read["ids"], read["embeddings"]), (found["ids"][0], found["embeddings"][0])]
    )


def _as_array(rows: Any, width: int) -> Floats:
    """Chroma's embeddings as one array [n, width]. Packing lists is several times faster than `np.array`."""
    if len(rows) and isinstance(rows[0], list):
        rows = np.frombuffer(bytearray().join(starmap(struct.Struct(f"{width}f").pack, rows)), np.float32)
    return np.ascontiguousarray(rows, "<f4").reshape(-1, width)


def _with_placeholders(routes: Floats, has_vector: Mask, bounded: bool) -> Floats:
    """Chroma needs an embedding for every record, and equal ones would break its graph."""
    if has_vector.all():
        return routes
    noise = np.random.default_rng().standard_normal(routes.shape, np.float32)
    return np.where(has_vector[:, None], routes, noise * (0.25 if bounded else routes.shape[1] ** -0.5))
