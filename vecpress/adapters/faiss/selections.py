"""The index's selections for recent filters, so that a repeated filter costs a search nothing."""

from vecpress.index import Selection
from vecpress.records import Filter

KEPT_FILTERS = 256
KEPT_ROWS_A_RECORD, KEPT_ROWS_ANYWAY = 4, 1_000_000  # over all the selections kept


class Selections:
    """A selection outlives deletions, but not a new row."""

    def __init__(self) -> None:
        self._kept: dict[Filter, tuple[Selection, int]] = {}  # with its size; least recently used first
        self._rows = self._next_row = 0

    def get(self, where: Filter, next_row: int) -> Selection | None:
        kept = self._kept.pop(where, None) if next_row == self._next_row else None
        if kept is None:
            return None
        self._kept[where] = kept
        return kept[0]

    def put(self, where: Filter, next_row: int, selection: Selection, rows: int, records: int) -> None:
        if next_row != self._next_row:
            self._kept, self._rows, self._next_row = {}, 0, next_row
        self._kept[where] = selection, rows
        self._rows += rows
        while len(self._kept) > KEPT_FILTERS or self._rows > KEPT_ROWS_A_RECORD * records + KEPT_ROWS_ANYWAY:
            self._rows -= self._kept.pop(next(iter(self._kept)))[1]
