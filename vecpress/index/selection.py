"""Row filters for an index."""

from weakref import WeakKeyDictionary

import numpy as np

from vecpress.arrays import Ints
from vecpress.index.segment import Bits, Segment, packed

SPARSE = 32  # rows as few as one in so many are copied together, since they would leave most of each block unused


class Selection:
    """The rows with certain ids. It stays valid as the index changes, and costs least when used again."""

    def __init__(self, ids: Ints) -> None:
        self._ids = ids
        self._bits: WeakKeyDictionary[Segment, tuple[int, Bits]] = WeakKeyDictionary()
        self._copies: WeakKeyDictionary[Segment, tuple[tuple[int, int], Segment | None]] = WeakKeyDictionary()

    def within(self, segment: Segment) -> tuple[Segment, Bits]:
        """A segment, and which of its rows to search, for the selected rows of `segment`."""
        version = count, _ = segment.count, segment.live
        if (bits := self._bits.get(segment)) is None or bits[0] != count:
            bits = self._bits[segment] = count, packed(np.isin(segment.ids[:count], self._ids), len(segment.alive))
            return segment, bits[1]  # a copy pays only if the selection is used again
        if (copy := self._copies.get(segment)) is None or copy[0] != version:
            sparse = int(np.bitwise_count(bits[1]).sum()) * SPARSE < count
            copy = self._copies[segment] = version, segment.copy(segment.live_slots(bits[1])) if sparse else None
        return (copy[1], copy[1].alive) if copy[1] else (segment, bits[1])
