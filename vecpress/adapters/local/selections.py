"""The index's selections for recent filters, so that a repeated filter costs a search nothing."""

from vecpress.arrays import Ints
from vecpress.index import Selection, VectorIndex
from vecpress.index.selection import SPARSE
from vecpress.records import Filter

KEPT_FILTERS = 1024
KEPT_BYTES, KEPT_SHARE = 32 * 2**20, 1 / 4  # over all selections: so many bytes, and that share of the index


class Selections:
    """A selection outlives deletions, but not a new row."""

    def __init__(self) -> None:
        self._kept: dict[Filter, tuple[Selection, int]] = {}  # with its bytes; least recently used first
        self._size = self._next_row = 0

    def get(self, where: Filter, next_row: int) -> Selection | None:
        kept = self._kept.pop(where, None) if next_row == self._next_row else None
        if kept is None:
            return None
        self._kept[where] = kept
        return kept[0]

    def make(self, where: Filter, next_row: int, index: VectorIndex, rows: Ints) -> Selection:
        if next_row != self._next_row:
            self._kept, self._size, self._next_row = {}, 0, next_row
        copied = index.codec.code_size if len(rows) * SPARSE < len(index) else 0
        selection, size = index.select(rows), rows.nbytes + len(rows) * copied + len(index) // 8
        self._kept[where] = selection, size
        self._size += size
        while len(self._kept) > KEPT_FILTERS or self._size > KEPT_BYTES + KEPT_SHARE * index.nbytes:
            self._size -= self._kept.pop(next(iter(self._kept)))[1]
        return selection
