"""What a migration needs to know of a source's ids, without keeping them."""

import reprlib
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from vecpress.arrays import Mask
from vecpress.migration.hashing import Hashes, id_hashes
from vecpress.records import Id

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
    """Ids, as a hash of eight bytes each. All are added before the first question."""

    def __init__(self) -> None:
        self._added = array("Q")

    def add(self, hashes: Hashes) -> None:
        self._added.frombytes(hashes.tobytes())

    def __len__(self) -> int:
        return len(self._sorted) - len(self.repeated)

    def has(self, ids: Sequence[Id]) -> Mask:
        hashes, known = id_hashes(ids), self._sorted
        return known.take(known.searchsorted(hashes), mode="clip") == hashes if len(known) else np.zeros(len(ids), bool)

    @property
    def repeated(self) -> Hashes:
        """The hashes that were added more than once."""
        hashes: Hashes = self._sorted[1:][self._sorted[1:] == self._sorted[:-1]]
        return hashes

    @cached_property
    def _sorted(self) -> Hashes:
        hashes = np.frombuffer(self._added, np.uint64)
        hashes.sort()
        return hashes


@dataclass
class IdTally:
    """How many records something applies to, and the ids of the first `MAX_NAMED`."""

    count: int = 0
    ids: list[Id] = field(default_factory=list)

    def add(self, ids: Sequence[Id]) -> None:
        self.count += len(ids)
        self.ids += ids[: MAX_NAMED - len(self.ids)]


def named(ids: Sequence[Id], most: int = 10) -> str:
    """Such as "ids 7, 'a', ...", for a message."""
    short = reprlib.Repr()
    short.maxstring = 120
    return f"id{'s' * (len(ids) > 1)} " + ", ".join(map(short.repr, ids[:most])) + (", ..." if len(ids) > most else "")
