"""The tails of codes that are longer than an embedding's room: mostly those of rows that wait as floats.

Tails of one size are the embeddings of a further collection. A tail is written before its record and deleted after it,
under an id that depends on its bytes, so a record never shows half of one code and half of another.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import xxhash

from vecpress.adapters.chroma import bookkeeping, carrier, names
from vecpress.adapters.chroma.connection import Collection, Connection, NotFoundError
from vecpress.adapters.chroma.layouts import Layout, Tail
from vecpress.adapters.chroma.records import EMBEDDINGS, Page, Records
from vecpress.adapters.chroma.settings import UNSEARCHED_GRAPH
from vecpress.adapters.rows import FLOAT_TAG

# Until Chroma saves a graph, its embeddings are also in SQLite, which keeps their room.
_SETTINGS: dict[str, Any] = {"configuration": {"hnsw": {**UNSEARCHED_GRAPH, "space": "ip", "sync_threshold": 32}}}
MIN_WASTE = 128  # deleted tails, before their room is taken back
RECORDS_PER_TAIL = 100
BATCH = 256
_logger = logging.getLogger(__name__)

Owned = Iterable[tuple[str, Tail]]  # tails, each with the id of its record


class Tails:
    """Those of one store. The caller keeps other writers out."""

    def __init__(self, connection: Connection, collection_id: str) -> None:
        self._connection, self._prefix = connection, f"{names.companion_name(collection_id)}-tails"
        self._deleted: dict[str, int] = defaultdict(int)  # by collection, through this handle

    def add(self, layout: Layout, tails: Owned) -> None:
        for kind, keyed in _by_kind(tails).items():
            name, size = self._name(layout, kind), layout.packer.tail_bytes(kind)
            collection = bookkeeping.find_current(self._connection, name) or self._connection.create(name, **_SETTINGS)
            data = np.frombuffer(b"".join(tail.data for _, tail in keyed.values()), np.uint8).reshape(len(keyed), size)
            embeddings = (
                data.view("<f4") if _are_floats(layout, kind) else carrier.pack(data, carrier.packed_width(size))
            )
            page = Page(list(keyed), embeddings=carrier.levelled(embeddings))
            for start in range(0, len(keyed), BATCH):
                Records(self._connection, collection).send("add", page, range(start, min(start + BATCH, len(keyed))))

    def read(self, layout: Layout, tails: Owned) -> dict[str, bytes]:
        """The bytes of those that are there, by the id of their record."""
        found: dict[str, bytes] = {}
        for kind, keyed in _by_kind(tails).items():
            page = self._get(self._name(layout, kind), list(keyed))
            if whole := np.flatnonzero(~np.isnan(page.embeddings).any(axis=1)).tolist():
                size, embeddings = layout.packer.tail_bytes(kind), page.embeddings[whole, 1:]
                data = embeddings if _are_floats(layout, kind) else carrier.unpack(embeddings, size)
                found |= {keyed[page.ids[row]][0]: own.tobytes() for row, own in zip(whole, data, strict=True)}
        return found

    def delete(self, layout: Layout, tails: Owned) -> None:
        """Chroma's graph keeps deleted embeddings for good, so a collection of mostly those is made anew."""
        for kind, keyed in _by_kind(tails).items():
            name = self._name(layout, kind)
            if not (collection := bookkeeping.find_current(self._connection, name)):
                continue
            records = Records(self._connection, collection)
            left = records.count() - len(keyed)
            self._deleted[name] += len(keyed)
            if left > 0 and self._deleted[name] < max(2 * left, MIN_WASTE):
                records.delete(list(keyed))
            else:
                self._keep(name, collection, [id for ids in records.ids(None) for id in ids if id not in keyed])

    def collections(self, layout: Layout) -> dict[str, Collection]:
        """Those that exist, by their usual names."""
        used = {self._name(layout, kind) for kind in range(len(layout.kinds)) if layout.packer.tail_bytes(kind)}
        return {name: found for name in used if (found := bookkeeping.find_current(self._connection, name))}

    def compact(self, layout: Layout, used: Callable[[], Owned], records: int) -> None:
        """Keep only the `used` tails. Others are left by a kill, or by a delete through Chroma's own client.

        Finding those takes a pass over all `records`, which a few tails are not worth.
        """
        collections = self.collections(layout)
        counts = {name: Records(self._connection, each).count() for name, each in collections.items()}
        dead = {name: max(self._deleted[name], self._connection.dead_nodes(each)) for name, each in collections.items()}
        if (sum(counts.values()) + sum(dead.values())) * RECORDS_PER_TAIL <= records:
            return
        wanted: dict[str, list[str]] = defaultdict(list)
        for kind, keyed in _by_kind(used()).items():
            wanted[self._name(layout, kind)] += keyed
        for name, collection in collections.items():
            if dead[name] > 0 or counts[name] > len(wanted[name]):
                self._keep(name, collection, wanted[name])

    def _name(self, layout: Layout, kind: int) -> str:
        return f"{self._prefix}-{'floats' if _are_floats(layout, kind) else 'codes'}-{layout.packer.tail_bytes(kind)}"

    def _get(self, name: str, ids: list[str]) -> Page:
        while collection := bookkeeping.find_current(self._connection, name):
            try:
                return Records(self._connection, collection).get(ids, EMBEDDINGS)
            except NotFoundError:
                _logger.debug("%s was made anew while it was read", name)
        return Page([])

    def _keep(self, name: str, old: Collection, ids: list[str]) -> None:
        self._deleted[name] = 0
        if not ids:
            for leftover in filter(None, map(self._connection.find, (names.retired_name(name), name))):
                bookkeeping.drop(self._connection, leftover)
            return
        with bookkeeping.replacing(self._connection, name, old, **_SETTINGS) as new:
            for start in range(0, len(ids), BATCH):
                page = Records(self._connection, old).get(ids[start : start + BATCH], EMBEDDINGS)
                whole = np.flatnonzero(~np.isnan(page.embeddings).any(axis=1)).tolist()
                Records(self._connection, new).send("add", page, whole)


def _are_floats(layout: Layout, kind: int) -> bool:
    tag, size = layout.kinds[kind]
    return tag == FLOAT_TAG.hex() and size % 4 == 0


def _by_kind(tails: Owned) -> dict[int, dict[str, tuple[str, Tail]]]:
    """By their ids in their own collection."""
    groups: dict[int, dict[str, tuple[str, Tail]]] = defaultdict(dict)
    for id, tail in tails:
        groups[tail.kind][xxhash.xxh3_128_hexdigest(bytes([tail.kind]) + tail.key + id.encode())[:20]] = id, tail
    return groups
