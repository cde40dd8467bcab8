"""Row filters for an index."""

from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from vecpress.arrays import Ints, Mask
from vecpress.index.segment import Segment, packed
from vecpress.kernels.blocks import Bits

SPARSE = 32  # rows as few as one in so many are copied together, since they would leave most of each block unused
TABLE_SPAN = 16  # selected ids are looked up in a table, if that takes at most so many bytes a row


@dataclass
class _Chosen:
    """The selected rows among the first `count` slots of a segment."""

    count: int
    bits: Bits
    copied: tuple[int, Segment | None] = (-1, None)  # for so many live rows, the copy if they are sparse


class Selection:
    """The rows with certain ids. It stays valid as the index changes, and costs least when used again."""

    def __init__(self, ids: Ints) -> None:
        self._ids = ids
        self._chosen: WeakKeyDictionary[Segment, _Chosen] = WeakKeyDictionary()

    def within(self, segment: Segment) -> tuple[Segment, Bits]:
        """A segment, and which of its rows to search, for the selected rows of `segment`."""
        count, live = segment.count, segment.live
        if (chosen := self._chosen.get(segment)) is None or chosen.count != count:
            bits = packed(_is_among(segment.ids[:count], self._ids), len(segment.alive))
            self._chosen[segment] = _Chosen(count, bits)
            return segment, bits  # a copy pays only if the selection is used again
        copied_live, copy = chosen.copied
        if copied_live != live:
            sparse = int(np.bitwise_count(chosen.bits).sum()) * SPARSE < count
            copy = segment.copy(segment.live_slots(chosen.bits)) if sparse else None
            chosen.copied = live, copy
        return (copy, copy.alive) if copy else (segment, chosen.bits)


def _is_among(ids: NDArray[Any], wanted: Ints) -> Mask:
    """`np.isin`, whose own table is several times slower, as it first picks out the ids that lie within it."""
    if not len(wanted) or (span := int(wanted.max()) - int(wanted.min())) > TABLE_SPAN * len(ids):
        return np.isin(ids, wanted)
    table, before = np.zeros(span + 3, bool), wanted.min(keepdims=True) - 1  # all other ids are clipped to its ends
    table[wanted - before] = True
    found: Mask = table.take(ids - before, mode="clip")
    return found
