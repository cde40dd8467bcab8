"""A change feed for a collection that only this process writes."""

import threading
import uuid
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from vecpress.adapters.protocol import ChangeFeed, Changes, Cursor
from vecpress.adapters.rows import Code, Rows
from vecpress.records import Content, Id

KEPT_ROWS = 2048  # a handle that falls further behind another builds its index anew


class _Write(NamedTuple):
    before: Cursor
    written: Rows
    deleted: Sequence[Id]


class ChangeLog(ChangeFeed):
    """The latest writes, in memory. All the adapters of one collection share one, and record each write in it.

    Args:
        cursor: The collection's state now. If the index is to be saved, this must tell it from every other state,
            also in a later process. The default is unlike any other cursor.
    """

    _rows: int
    _cursor: Cursor

    def __init__(self, cursor: Cursor = None) -> None:
        self._lock = threading.Lock()
        self._writes: deque[_Write] = deque()
        self.reset(cursor)

    def record(self, written: Rows | None = None, deleted: Sequence[Id] = (), cursor: Cursor = None) -> None:
        """Note a write, before other writers are let in. `cursor` is the state after it."""
        with self._lock:
            self._trim()
            self._writes.append(_Write(self._cursor, Rows([], []) if written is None else written, deleted))
            self._rows += len(written or ()) + len(deleted)
            self._cursor = uuid.uuid4().hex if cursor is None else cursor

    def reset(self, cursor: Cursor = None) -> None:
        """Note that something unknown has changed, as after a failed write or another client's."""
        with self._lock:
            self._writes.clear()
            self._rows = 0
            self._cursor = uuid.uuid4().hex if cursor is None else cursor

    def cursor(self) -> Cursor:
        return self._cursor

    def since(self, cursor: Cursor) -> Changes | None:
        self.cursor()  # a subclass may look for other clients' writes there
        with self._lock:
            later: list[_Write] = []
            reached = self._cursor
            for write in reversed(self._writes):
                if reached == cursor:
                    break
                later.append(write)
                reached = write.before
            now = self._cursor
            self._trim()
        if reached != cursor:
            return None
        if len(later) == 1:
            return Changes(now, later[0].written, later[0].deleted)
        written: dict[Id, tuple[Content, Code]] = {}
        deleted: list[Id] = []
        for _, rows, gone in reversed(later):
            deleted += gone
            for id in gone:
                written.pop(id, None)
            written.update(zip(rows.ids, zip(rows.contents, rows.codes, strict=True), strict=True))
        return Changes(now, Rows([row[0] for row in written.values()], [row[1] for row in written.values()]), deleted)

    def _trim(self) -> None:
        while self._rows > KEPT_ROWS:
            _, written, deleted = self._writes.popleft()
            self._rows -= len(written) + len(deleted)
