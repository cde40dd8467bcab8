"""Row filters for an index."""

from weakref import WeakKeyDictionary

import numpy as np

from vecpress.arrays import Ints
from vecpress.index.segment import Bits, Segment, packed


class Selection:
    """The rows with certain ids. It stays valid as the index changes, and costs least when used again."""

    def __init__(self, ids: Ints) -> None:
        self._ids = ids
        self._known: WeakKeyDictionary[Segment, tuple[int, Bits]] = WeakKeyDictionary()

    def bits(self, segment: Segment) -> Bits:
        count, known = segment.count, self._known.get(segment)
        if known is None or known[0] != count:
            known = self._known[segment] = count, packed(np.isin(segment.ids[:count], self._ids), len(segment.alive))
        return known[1]
