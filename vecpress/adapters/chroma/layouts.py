"""Where a store's routes and codes lie in Chroma's embeddings and metadata. docs/layouts/chroma.md describes them."""

import base64
import binascii
import json
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
import xxhash

from vecpress import blobs
from vecpress.adapters.chroma.carrier import Carrier, CodeCarrier, Format1Carrier, RouteCarrier
from vecpress.adapters.chroma.fields import OURS, Fields, list_fields
from vecpress.adapters.chroma.ids import SPELLINGS, Ids
from vecpress.adapters.manifest import Manifest
from vecpress.adapters.rows import DAMAGED, FLOAT_TAG, TAG_BYTES, Code, Rows, as_floats, float_codes, tagged
from vecpress.arrays import Floats
from vecpress.errors import StorageError, UnsupportedError

# An embedding's flag is one of these, or else one more than the place of its kind of code in `Layout.kinds`.
NO_VECTOR, WHOLE_VECTOR = 0, 255
KEY_BYTES = 8  # of a long code's hash, before its first bytes
UNTAGGED_CODE, TAGGED_CODE = f"{OURS}code", f"{OURS}tagged-code"  # metadata keys; the first is format 1's
ROUTE_ERROR = 4e-3  # relative: as much as carrying a code does to a route

Place = Literal["embedding", "format-1-embedding", "metadata", "plain"]


class Tail(NamedTuple):
    """The part of a long code that its embedding has no room for."""

    kind: int  # its place in `Layout.kinds`
    key: bytes  # which tells it from the record's earlier and later tails
    data: bytes = b""  # empty until it has been fetched


class Split(NamedTuple):
    """Codes, as far as the records themselves hold them."""

    heads: list[Code]
    tails: dict[int, Tail]  # by row


@dataclass(frozen=True, kw_only=True)
class Layout:
    """What an adapter must know of a collection beside the manifest."""

    place: Place  # of the codes
    route_width: int = 0
    bytes_per_float: int = 0  # of a route, that may carry code
    bounded: bool = False  # whether its coordinates lie in about [-1, 1]
    size: int = 0  # of a code without its tag, as it was planned
    kinds: list[tuple[str, int]] = field(default_factory=list)  # each tag in hex, and the size of its codes
    ids: str = "marked"  # a key of `SPELLINGS`; "undecided" in a plain collection until its first write
    list_fields: list[str] | None = None  # with index="database", where records have lists; None if unknown
    rerouting: bool = False  # whether the records have routes of two kinds

    @classmethod
    def planned(cls, manifest: Manifest, place: Place) -> Self:
        """For a collection that has no record yet."""
        route = manifest.route
        # Uncentred vectors can lie much further from the origin than from each other, and then need more digits.
        needs_digits = route is not None and manifest.metric == "l2" and not route.bounded
        return cls(
            place=place,
            route_width=route.width if route else 0,
            bytes_per_float=1 if needs_digits else 2,
            bounded=route is not None and route.bounded,
            size=max(manifest.code_size - TAG_BYTES, 0),
            ids="undecided" if place == "plain" else "marked",
            list_fields=[] if manifest.index == "database" and place != "plain" else None,
        )

    @classmethod
    def from_json(cls, text: str) -> Self:
        with blobs.malformed("layout"):
            fields = json.loads(text)
            return cls(**fields | {"kinds": list(map(tuple, fields["kinds"]))})

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @cached_property
    def spelling(self) -> Ids:
        return SPELLINGS.get(self.ids, SPELLINGS["text"])

    @cached_property
    def packer(self) -> "Packer":
        if self.place == "plain":
            return _Plain(self)
        if self.place == "metadata":
            return _InMetadata(self)
        if not self.route_width:
            return _InEmbedding(self, CodeCarrier(self.size and max(self.size, KEY_BYTES)))
        carrier = RouteCarrier if self.place == "embedding" else Format1Carrier
        return _InEmbedding(self, carrier(self.route_width, self.bytes_per_float, self.size))

    def admitting(self, rows: Rows) -> Self:
        """The layout that must be saved before `rows` are written; mostly this one."""
        if self.place == "plain":
            numbers = [type(id) is int for id in rows.ids]
            if self.ids == "undecided" and all(numbers):
                return replace(self, ids="numerals")
            return (
                replace(self, ids="marked" if any(numbers) else "text") if self.ids in ("undecided", "text") else self
            )
        found = {(code[:TAG_BYTES], len(code)) for code in rows.codes if code is not None}
        kinds = sorted({(tag.hex(), length - len(tag)) for tag, length in found} - set(self.kinds))
        if len(self.kinds) + len(kinds) >= WHOLE_VECTOR:
            raise StorageError(f"a Chroma store takes at most {WHOLE_VECTOR - 1} kinds of code. Nothing was written")
        listed = self.list_fields
        if listed is not None:
            listed = sorted({*listed, *(name for _, _, metadata in rows.contents for name in list_fields(metadata))})
        return replace(self, kinds=self.kinds + kinds, list_fields=listed)


class Packer(ABC):
    """Turns routes and codes into Chroma's columns, and back."""

    column = "embeddings"  # what a call to Chroma must include to get the codes
    width: int  # of the embeddings

    def __init__(self, layout: Layout) -> None:
        self._layout, self.width = layout, max(layout.route_width, 1)

    @abstractmethod
    def pack(self, rows: Rows, fields: list[Fields]) -> tuple[Floats, Split]:
        """The embeddings [n, width], and where each code is cut. The records' `fields` get whatever else is needed."""

    @abstractmethod
    def unpack(self, embeddings: Floats, fields: Sequence[Fields | None]) -> Split:
        """The codes in `column`. An embedding of NaN is one that Chroma has lost."""

    def tail_bytes(self, kind: int) -> int:
        """The size of the tails of one of `Layout.kinds`; 0 if it has none."""
        return 0

    def queries(self, routes: Floats) -> Floats:
        """The embeddings [n, width] with which `routes` are searched for."""
        return np.hstack([routes, np.zeros((len(routes), self.width - routes.shape[1]), np.float32)])

    def _routes(self, rows: Rows) -> Floats:
        """Chroma needs an embedding for every record, and equal ones would cut others off from its graph."""
        width = self._layout.route_width
        routes = rows.routes if width and rows.routes is not None else np.zeros((len(rows), width), np.float32)
        if not width or None not in rows.codes:
            return routes
        noise = np.random.default_rng().standard_normal(routes.shape, np.float32)
        noise *= 0.25 if self._layout.bounded else width**-0.5
        return np.where(np.array([code is None for code in rows.codes])[:, None], noise, routes)


class _InEmbedding(Packer):
    def __init__(self, layout: Layout, carrier: Carrier) -> None:
        super().__init__(layout)
        self._carrier, self.width = carrier, carrier.width
        self._key_bytes = min(KEY_BYTES, carrier.room)
        self._head_bytes = (carrier.room - self._key_bytes) // 4 * 4  # so that the tail of a row of floats is floats
        self._flags = {(bytes.fromhex(tag), size): flag for flag, (tag, size) in enumerate(layout.kinds, 1)}

    def pack(self, rows: Rows, fields: list[Fields]) -> tuple[Floats, Split]:
        routes, groups = self._routes(rows), defaultdict(list)
        for row, code in enumerate(rows.codes):
            groups[code if code is None else (code[:TAG_BYTES], len(code[TAG_BYTES:]))].append(row)
        embeddings, split = np.empty((len(rows), self.width), "<f4"), Split(list(rows.codes), {})
        for kind, places in groups.items():
            tag, size = kind or (b"", 0)
            flag = self._flags[kind] if kind else NO_VECTOR
            joined = b"".join((rows.codes[row] or b"")[TAG_BYTES:] for row in places)
            data = np.frombuffer(joined, np.uint8).reshape(len(places), size)
            if size > self._carrier.room and self._may_be_route(tag, size):
                vectors, at = data.view("<f4"), np.array(places)
                whole = np.isclose(vectors, routes[at], rtol=ROUTE_ERROR, atol=0).all(axis=1)
                embeddings[at[whole]] = self._carrier.write(vectors[whole], WHOLE_VECTOR, data[whole, :0])
                places, data = at[~whole].tolist(), data[~whole]
            if size > self._carrier.room:
                data = self._cut(tag, flag - 1, data, places, split)
            embeddings[places] = self._carrier.write(routes[places], flag, data)
        return embeddings, split

    def unpack(self, embeddings: Floats, fields: Sequence[Fields | None]) -> Split:
        split, kinds = Split([DAMAGED] * len(embeddings), {}), self._layout.kinds
        flags = self._carrier.flags(embeddings) if embeddings.shape[1] == self.width else np.empty(0, int)
        for flag in set(flags.tolist()):
            places = np.flatnonzero(flags == flag)
            heads: Sequence[Code]
            if flag == NO_VECTOR:
                heads = [None] * len(places)
            elif flag == WHOLE_VECTOR and self._layout.place == "embedding" and self._layout.route_width:
                heads = float_codes(embeddings[places, : self._layout.route_width])
            elif 0 < flag <= len(kinds):
                tag, size = bytes.fromhex(kinds[flag - 1][0]), kinds[flag - 1][1]
                is_long = size > self._carrier.room
                data = self._carrier.read(embeddings[places], self._key_bytes + self._head_bytes if is_long else size)
                if is_long:
                    keys, data = data[:, : self._key_bytes], data[:, self._key_bytes :]
                    split.tails.update(
                        zip(places.tolist(), (Tail(flag - 1, key.tobytes()) for key in keys), strict=True)
                    )
                heads = tagged(tag, data) if data.size else [tag] * len(places)
            else:
                continue
            for row, head in zip(places.tolist(), heads, strict=True):
                split.heads[row] = head
        return split

    def tail_bytes(self, kind: int) -> int:
        size = self._layout.kinds[kind][1]
        return size - self._head_bytes if size > self._carrier.room else 0

    def _may_be_route(self, tag: bytes, size: int) -> bool:
        return (tag, size, self._layout.place) == (FLOAT_TAG, 4 * self._layout.route_width, "embedding")

    def _cut(self, tag: bytes, kind: int, data: np.ndarray, places: list[int], split: Split) -> np.ndarray:
        """Note the tails of long codes in `split`. Returns what their embeddings carry."""
        cut, carried = self._head_bytes, bytearray()
        for row, code in zip(places, map(np.ndarray.tobytes, data), strict=True):
            key = xxhash.xxh3_64_digest(code)[: self._key_bytes]
            split.heads[row], split.tails[row] = tag + code[:cut], Tail(kind, key, code[cut:])
            carried += key + code[:cut]
        return np.frombuffer(carried, np.uint8).reshape(len(places), self._key_bytes + cut)


class _InMetadata(Packer):
    """For a server that does not give embeddings back bit for bit."""

    column = "metadatas"

    def pack(self, rows: Rows, fields: list[Fields]) -> tuple[Floats, Split]:
        for own, code in zip(fields, rows.codes, strict=True):
            if code is not None:
                own[TAGGED_CODE] = base64.b64encode(code).decode()
        routes = self._routes(rows)
        return routes if routes.size else np.ones((len(rows), 1), np.float32), Split(list(rows.codes), {})

    def unpack(self, embeddings: Floats, fields: Sequence[Fields | None]) -> Split:
        return Split([self._code(own or {}) for own in fields], {})

    def _code(self, fields: Fields) -> Code:
        try:
            if TAGGED_CODE in fields:
                return base64.b64decode(fields[TAGGED_CODE])
            if UNTAGGED_CODE in fields:
                return bytes.fromhex(self._layout.kinds[0][0]) + base64.b64decode(fields[UNTAGGED_CODE])
        except (binascii.Error, IndexError, TypeError, ValueError):
            return DAMAGED
        return None


class _Plain(Packer):
    """An ordinary collection, whose embeddings are the vectors."""

    def pack(self, rows: Rows, fields: list[Fields]) -> tuple[Floats, Split]:
        codes = [code for code in rows.codes if code and code.startswith(FLOAT_TAG)]
        if len(codes) < len(rows):
            id = next(id for id, code in zip(rows.ids, rows.codes, strict=True) if code not in codes)
            raise UnsupportedError(f"a plain Chroma collection needs a vector for every record, and id {id!r} has none")
        return as_floats(codes, self.width), Split(list(codes), {})

    def unpack(self, embeddings: Floats, fields: Sequence[Fields | None]) -> Split:
        if not embeddings.size:
            return Split([DAMAGED] * len(embeddings), {})
        lost = np.isnan(embeddings[:, 0]).tolist()
        return Split([DAMAGED if gone else code for gone, code in zip(lost, float_codes(embeddings), strict=True)], {})
