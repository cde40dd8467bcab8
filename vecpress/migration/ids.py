"""What a migration needs to know of a source's ids, without keeping them."""

import reprlib
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from vecpress.arrays import Ints, Mask
from vecpress.records import Batch, Id

MAX_NAMED = 1000  # ids kept for a report


class IdKinds:
    """What all the ids so far have in common. It decides how a file can hold them."""

    def __init__(self) -> None:
        self.types: set[type] = set()
        self.fit_int64 = self.are_labels = self.ascend = True  # a label, for FAISS, is not negative
        self._last = -1

    def note(self, ids: list[Any]) -> None:
        self.types.update(map(type, ids))
        self.fit_int64 = self.fit_int64 and str not in self.types and max(ids) < 2**63
        self.are_labels = self.are_labels and self.fit_int64 and min(ids) >= 0
        self.ascend = self.ascend and self.are_labels and self._last < ids[0] and ids == sorted(ids)
        self._last = ids[-1]


class IdSet:
    """The ids of some batches, as a hash of eight bytes each."""

    def __init__(self, batches: Iterable[Batch]) -> None:
        hashes = array("q")
        for batch in batches:
            hashes.frombytes(_hashes(batch.ids).tobytes())
        self._hashes = np.frombuffer(hashes, np.int64)
        self._hashes.sort()

    def has(self, ids: Sequence[Id]) -> Mask:
        hashes = _hashes(ids)
        found: Mask = self._hashes.take(self._hashes.searchsorted(hashes), mode="clip") == hashes
        return found

    def repeated(self, read_again: Callable[[], Iterable[Batch]]) -> list[Id]:
        """Equal hashes only raise the suspicion; a second pass looks at the ids themselves."""
        suspects = self._hashes[1:][self._hashes[1:] == self._hashes[:-1]][:MAX_NAMED]
        seen: Counter[Id] = Counter()
        for batch in read_again() if len(suspects) else ():
            seen.update(compress(batch.ids, np.isin(_hashes(batch.ids), suspects)))
        return [id for id, times in seen.items() if times > 1]


def named(ids: Sequence[Id], most: int = 10) -> str:
    """Such as "ids 7, 'a', ...", for a message."""
    short = reprlib.Repr()
    short.maxstring = 120
    return f"id{'s' * (len(ids) > 1)} " + ", ".join(map(short.repr, ids[:most])) + (", ..." if len(ids) > most else "")


def _hashes(ids: Sequence[Id]) -> Ints:
    """Python's own hashes, which differ between processes. They are never stored."""
    return np.fromiter(map(hash, map(repr, ids)), np.int64, len(ids))
