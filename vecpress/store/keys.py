"""Keys: the whole numbers by which the index in memory knows records. New records get ever higher ones."""

from abc import ABC, abstractmethod
from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson

from vecpress import blobs
from vecpress.adapters.protocol import Adapter, ChangeFeed, Cursor, NumberedFeed
from vecpress.adapters.rows import Rows
from vecpress.arrays import Ints
from vecpress.records import Content, Id

ABSENT = -1
LOW_HALF = np.uint64(2**32 - 1)


class Keys(ABC):
    @abstractmethod
    def assign(self, rows: Rows) -> Ints:
        """The keys [n] of records that were read or written. New records get theirs now."""

    @abstractmethod
    def of_rows(self, rows: Rows) -> Ints:
        """The same, with `ABSENT` for a record that has none yet."""

    @abstractmethod
    def of_read(self, keys: list[int], rows: Rows) -> Ints:
        """The keys [n] of the records that `read(keys)` gave."""

    @abstractmethod
    def of_ids(self, ids: list[Id]) -> Ints:
        """The keys of those `ids` that have one, in any order."""

    @abstractmethod
    def release(self, deleted: Sequence[Any]) -> Ints:
        """The keys of `Changes.deleted`, which no record will get again."""

    @abstractmethod
    def ids(self, keys: list[int]) -> list[Id]:
        """The ids of the records that have these ascending keys, in that order."""

    @abstractmethod
    def read(self, keys: list[int]) -> Rows:
        """Those records of the distinct `keys` that exist, in any order."""

    @abstractmethod
    def fetch(self, keys: list[int], cursor: Cursor) -> Sequence[Content | None] | None:
        """`ChangeFeed.fetch` for distinct keys."""

    @property
    def nbytes(self) -> int:
        return 0

    @property
    def is_wasteful(self) -> bool:
        """Whether most of its memory goes to deleted records."""
        return False

    def to_arrays(self) -> blobs.Arrays:
        return {}

    def restore(self, arrays: blobs.Arrays) -> None:  # noqa: B027
        """Take up what `to_arrays` gave."""


def new_keys(adapter: Adapter, feed: ChangeFeed) -> Keys:
    return _Numbers(adapter, feed) if isinstance(feed, NumberedFeed) else _IdTable(adapter, feed)


class _Numbers(Keys):
    """The database's own numbers."""

    def __init__(self, adapter: Adapter, feed: NumberedFeed) -> None:
        self._adapter, self._feed = adapter, feed

    def assign(self, rows: Rows) -> Ints:
        return self.of_rows(rows)

    def of_rows(self, rows: Rows) -> Ints:
        return np.array(rows.numbers or (), np.int64)

    def of_read(self, keys: list[int], rows: Rows) -> Ints:
        return self.of_rows(rows)

    def of_ids(self, ids: list[Id]) -> Ints:
        return np.array(self._feed.numbers_of(ids), np.int64)

    def release(self, deleted: Sequence[Any]) -> Ints:
        return np.array(deleted, np.int64)

    def ids(self, keys: list[int]) -> list[Id]:
        batches = (self.read(keys[start : start + 4096]) for start in range(0, len(keys), 4096))
        return [rows.contents[at][0] for rows in batches for at in self.of_rows(rows).argsort().tolist()]

    def read(self, keys: list[int]) -> Rows:
        return self._feed.read_numbers(keys)

    def fetch(self, keys: list[int], cursor: Cursor) -> Sequence[Content | None] | None:
        return self._feed.fetch(self._adapter, keys, cursor)


class _IdTable(Keys):
    """The ids as one run of JSON text, in which a key is a position. A dict would take more than the codes do."""

    def __init__(self, adapter: Adapter, feed: ChangeFeed) -> None:
        self._adapter, self._feed = adapter, feed
        self._text, self._ends, self._alive = bytearray(), array("Q", [0]), bytearray()
        # For the way from id to key: 32 bits of each id's hash above its key, sorted; and the ids added since.
        self._hashed: np.ndarray | None = np.empty(0, np.uint64)  # None until a restored table is first asked
        self._recent: dict[Id, int] = {}
        self._released = 0

    def assign(self, rows: Rows) -> Ints:
        ids, keys = rows.ids, self.of_rows(rows)
        for position in np.flatnonzero(keys == ABSENT).tolist():
            keys[position] = self._recent[ids[position]] = len(self._alive)
            self._text += orjson.dumps(ids[position]) + b","
            self._ends.append(len(self._text))
            self._alive.append(1)
        if self._hashed is not None and len(self._recent) > 512 + len(self._hashed) // 64:
            recent = np.sort(_hashes(list(self._recent)) | np.fromiter(self._recent.values(), np.uint64))
            self._hashed, self._recent = np.insert(self._hashed, self._hashed.searchsorted(recent), recent), {}
        return keys

    def of_rows(self, rows: Rows) -> Ints:
        return self._find(rows.ids)

    def of_read(self, keys: list[int], rows: Rows) -> Ints:
        key_of = dict(zip(self.ids(keys), keys, strict=True))
        return np.array([key_of[id] for id in rows.ids], np.int64)

    def of_ids(self, ids: list[Id]) -> Ints:
        keys = self._find(ids)
        return np.asarray(keys[keys != ABSENT])

    def release(self, deleted: Sequence[Any]) -> Ints:
        keys = np.unique(self.of_ids(list(deleted)))
        for key in keys.tolist():
            self._alive[key] = 0
        for id in deleted:
            self._recent.pop(id, None)
        self._released += len(keys)
        return keys

    def ids(self, keys: list[int]) -> list[Id]:
        text, ends = self._text, self._ends
        ids: list[Id] = orjson.loads(b"[" + b"".join([text[ends[key] : ends[key + 1]] for key in keys])[:-1] + b"]")
        return ids

    def read(self, keys: list[int]) -> Rows:
        return self._adapter.read(list(dict.fromkeys(self.ids(keys))))

    def fetch(self, keys: list[int], cursor: Cursor) -> Sequence[Content | None] | None:
        return self._feed.fetch(self._adapter, self.ids(keys), cursor)

    @property
    def nbytes(self) -> int:
        return len(self._text) + 9 * len(self._alive) + (0 if self._hashed is None else self._hashed.nbytes)

    @property
    def is_wasteful(self) -> bool:
        return self._released > 2 * (len(self._alive) - self._released) + 4096

    def to_arrays(self) -> blobs.Arrays:
        ends = np.array(self._ends, np.uint64)
        lengths, alive = np.diff(ends).astype(np.uint16), np.array(self._alive, np.uint8)
        return {"ids": np.array(self._text, np.uint8), "id_lengths": lengths, "ids_alive": np.packbits(alive)}

    def restore(self, arrays: blobs.Arrays) -> None:
        lengths = arrays["id_lengths"]
        self._text, self._hashed = bytearray(arrays["ids"].data), None
        self._ends.frombytes(lengths.cumsum(dtype=np.uint64).tobytes())
        self._alive = bytearray(np.unpackbits(arrays["ids_alive"], count=len(lengths)).data)
        self._released = self._alive.count(0)

    def _find(self, ids: list[Id]) -> Ints:
        if self._hashed is None:
            every = orjson.loads(b"[" + self._text[:-1] + b"]")
            self._hashed = np.sort(_hashes(every) | np.arange(len(every), dtype=np.uint64))
        keys = np.array([self._recent.get(id, ABSENT) for id in ids], np.int64)
        hashes = _hashes(ids)
        firsts, ends = self._hashed.searchsorted(hashes), self._hashed.searchsorted(hashes | LOW_HALF, "right")
        counts = ends - firsts
        if total := int(counts.sum()):
            suspects = (self._hashed[(ends - counts.cumsum()).repeat(counts) + np.arange(total)] & LOW_HALF).tolist()
            owners = np.arange(len(ids)).repeat(counts).tolist()
            for position, key, id in zip(owners, suspects, self.ids(suspects), strict=True):
                if id == ids[position] and self._alive[key]:
                    keys[position] = key
        return keys


def _hashes(ids: list[Id]) -> np.ndarray:
    """In the high halves of uint64 [n]. They are Python's own, which differ between processes and are never stored."""
    return (np.fromiter(map(hash, ids), np.int64, len(ids)).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)) & ~LOW_HALF
