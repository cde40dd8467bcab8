"""A replica: all that a process holds of a store in order to search it, as of one cursor of the change feed."""

import logging
from pathlib import Path
from typing import Self

import numpy as np
from cachetools import LRUCache

from vecpress import blobs
from vecpress.adapters.protocol import SCAN_BATCH, Adapter, ChangeFeed, Changes, Cursor
from vecpress.adapters.rows import FLOAT_TAG, Rows
from vecpress.arrays import Floats, Ints, checked_lengths
from vecpress.errors import FormatError, StorageError
from vecpress.index import Selection, VectorIndex
from vecpress.index.selection import SPARSE
from vecpress.records import Filter
from vecpress.store.codebook import Codebook
from vecpress.store.columns import Columns
from vecpress.store.keys import new_keys

SELECTION_BYTES = 64 * 2**20  # kept for recent filters, so that a repeated one costs a search nothing
SELECTION_OVERHEAD = 64 * 2**10  # which also bounds their number
log = logging.getLogger(__name__)


class Replica:
    """An index for each codec, and the filter columns. One thread changes it at a time, while others may search."""

    def __init__(self, adapter: Adapter, feed: ChangeFeed, codebook: Codebook, recall: float, cursor: Cursor) -> None:
        self.cursor, self.keys = cursor, new_keys(adapter, feed)
        self.indexes: dict[bytes, VectorIndex] = {}  # by tag, the largest first. None is empty
        self.version = 0  # odd while it is being changed
        self.unsaved = 0  # records changed since it was saved or loaded
        self.misses = 0  # winners that turned out to be gone or changed, although the feed had not said so
        self.saved_at: Cursor = None
        self._adapter, self._feed, self._codebook, self._recall = adapter, feed, codebook, recall
        self._columns, self._next_key = Columns(adapter, self.keys), 0
        self._selections: LRUCache[Filter, tuple[Selection, int]] = LRUCache(SELECTION_BYTES, lambda kept: kept[1])

    @classmethod
    def build(cls, adapter: Adapter, feed: ChangeFeed, codebook: Codebook, recall: float) -> Self:
        """From a full scan."""
        replica = cls(adapter, feed, codebook, recall, feed.cursor())
        for rows in adapter.scan_codes(4 * SCAN_BATCH):
            replica.apply(Changes(replica.cursor, rows, ()))
        if replica.unsaved:
            log.info("%s: built the index from %d stored records", adapter.location, replica.unsaved)
        return replica

    @classmethod
    def load(cls, adapter: Adapter, feed: ChangeFeed, codebook: Codebook, recall: float) -> Self | None:
        """From the saved index; None if there is none that is whole and this store's. It may be out of date."""
        if feed.cache is None or not feed.cache.exists():
            return None
        try:
            header, arrays = blobs.read(feed.cache, "replica")
            with blobs.malformed("index"):
                if (header["uid"], header["recall"]) != (codebook.manifest.uid, recall):
                    return None
                replica = cls(adapter, feed, codebook, recall, header["cursor"])
                replica._restore(header, arrays)
        except (FormatError, StorageError) as error:
            log.warning("%s: the saved index is of no use: %s", adapter.location, error)
            return None
        return replica

    def save(self, path: Path) -> None:
        """Rows that wait as floats are saved by their keys only, as they would double the room that they take."""
        arrays, headers = self.keys.to_arrays(), {}
        for tag, index in self.indexes.items():
            if tag == FLOAT_TAG:
                arrays["waiting"] = index.ids()
                continue
            headers[tag.hex()], parts = index.to_parts()
            arrays |= {f"{tag.hex()}/{name}": part for name, part in parts.items() if name != "codec"}
        header = {"uid": self._codebook.manifest.uid, "recall": self._recall, "cursor": self.cursor, "indexes": headers}
        blobs.write(
            path, "replica", header | {"next_key": self._next_key, "damaged": list(self._codebook.damaged)}, arrays
        )

    def __len__(self) -> int:
        """The records that have a vector."""
        return sum(map(len, self.indexes.values()))

    @property
    def nbytes(self) -> int:
        return sum(index.nbytes for index in self.indexes.values()) + self.keys.nbytes + self._columns.nbytes

    def apply(self, changes: Changes) -> None:
        """If this fails, the replica must be dropped."""
        self.version += 1
        rows = changes.written
        deleted = self.keys.release(changes.deleted) if changes.deleted else np.empty(0, np.int64)
        written = self.keys.assign(rows)
        if len(gone := np.concatenate([deleted, written[written < self._next_key]])):
            for index in self.indexes.values():
                index.remove(gone)
        self._index(rows, written)
        self._next_key = max(self._next_key, int(written.max(initial=-1)) + 1)
        self._columns.change(deleted, written, rows.contents)
        if len(written):  # a selection outlives deletions
            self._selections.clear()
        self.cursor, self.unsaved = changes.cursor, self.unsaved + len(deleted) + len(written)
        self.version += 1

    def passing(self, where: Filter) -> Ints:
        """The keys of the records that pass, ascending."""
        if self._feed.sees_edits:
            return self._columns.passing(where, self._next_key)
        return np.sort(self.keys.of_ids(self._adapter.matching(where)))

    def kept_selection(self, where: Filter) -> Selection | None:
        return kept[0] if (kept := self._selections.get(where)) else None

    def select(self, where: Filter) -> Selection:
        keys, rows = self.passing(where), len(self)
        copied = self._codebook.manifest.code_size if len(keys) * SPARSE < rows else 0
        selection, size = Selection(keys), keys.nbytes + len(keys) * copied + rows // 8 + SELECTION_OVERHEAD
        if self._feed.sees_edits:
            self._selections[where] = selection, min(size, SELECTION_BYTES)
        return selection

    def search(self, queries: Floats, k: int, selection: Selection | None, exact: bool) -> tuple[Floats, Ints]:
        """The first codecs' scores and the keys [n_queries, at most k] of the best rows. The key -1 fills up."""
        found = None
        k = k if k <= 100 else min(k, len(self) or 1)
        for index in self.indexes.values():
            found = index.search(queries, k, selection=selection, exact=exact, resume=found)
        if found is None:
            checked_lengths(queries, self._codebook.manifest.metric, "queries")
            return np.empty((len(queries), 0), np.float32), np.empty((len(queries), 0), np.int64)
        return found

    def _index(self, rows: Rows, keys: Ints) -> None:
        indexes, unread = dict(self.indexes), np.ones(len(rows), bool)
        for coder, positions, codes in self._codebook.by_coder(rows.codes):
            if coder.tag not in indexes:
                indexes[coder.tag] = VectorIndex(coder.codec, self._recall)
            indexes[coder.tag].add(keys[positions], codes[:, : coder.codec.code_size])
            unread[positions] = False
        if unread.any():
            self._codebook.note_damage(rows.ids, rows.codes, unread)
        self.indexes = {tag: index for tag, index in sorted(indexes.items(), key=lambda it: -len(it[1])) if len(index)}

    def _restore(self, header: blobs.Header, arrays: blobs.Arrays) -> None:
        self.keys.restore(arrays)
        self._next_key, self.saved_at = int(header["next_key"]), self.cursor
        self._codebook.damaged.update(dict.fromkeys(header["damaged"]))
        for name, own in header["indexes"].items():
            if (coder := self._codebook.coder(bytes.fromhex(name))) is None:
                raise ValueError("it names a codec that the store lacks")
            parts = {key.partition("/")[2]: array for key, array in arrays.items() if key.startswith(f"{name}/")}
            self.indexes[coder.tag] = VectorIndex.from_parts(own, parts, coder.codec)
        waiting = arrays["waiting"].tolist() if "waiting" in arrays else []
        for start in range(0, len(waiting) + 1, SCAN_BATCH):
            keys = waiting[start : start + SCAN_BATCH]
            rows = self.keys.read(keys) if keys else Rows([], [])
            self._index(rows, self.keys.of_read(keys, rows))
