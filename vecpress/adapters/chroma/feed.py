"""Tells the index in this process of the writes to an embedded collection, whoever made them.

vecpress's own writes are noted as they are made. In a folder, Chroma's SQLite file tells of the others: it has the
number of the last entry of Chroma's log that each collection has applied, and the latest entries themselves.
"""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from vecpress.adapters.changelog import ChangeLog
from vecpress.adapters.chroma.connection import Collection, NotFoundError
from vecpress.adapters.chroma.embedded import Embedded, Folder
from vecpress.adapters.protocol import Changes, Cursor
from vecpress.adapters.rows import Rows
from vecpress.records import Id

_POSITION = "SELECT seq_id FROM max_seq_id WHERE segment_id = ?"
# The last entry that any collection has applied. One that is logged and not yet applied comes after it.
_END = "SELECT min((SELECT max(seq_id) FROM max_seq_id), (SELECT max(seq_id) FROM embeddings_queue))"
_OTHERS = "SELECT count(*) FROM embeddings_queue WHERE seq_id > ? AND seq_id <= ? AND topic NOT LIKE '%' || ?"
_ENTRIES = "SELECT seq_id, id FROM embeddings_queue WHERE seq_id BETWEEN ? AND ? AND topic LIKE '%' || ?"

Reader = Callable[[list[str]], tuple[Rows, list[Id]]]  # for Chroma's ids: the records that exist, and all the ids


class Watcher:
    """Follows one collection of a database in memory, where only vecpress's own writes can be seen."""

    cache: Path | None = None

    def __init__(self, connection: Embedded, collection: Collection) -> None:
        self._connection, self._collection, self._id = connection, collection, str(collection.id)

    def cursor(self) -> Cursor:
        return self._log.cursor()

    def since(self, cursor: Cursor, read: Reader) -> Changes | None:
        return self._log.since(cursor)

    @contextmanager
    def recording(self, written: Rows | None, deleted: Sequence[Id]) -> Iterator[None]:
        """Wrap one change of vecpress's, which may take several calls of Chroma's."""
        log = self._connection.logs.get(self._id)
        try:
            yield
        except BaseException:
            if log:
                log.reset()
            raise
        if log:
            log.record(written, deleted)

    @contextmanager
    def counting(self, records: int) -> Iterator[None]:
        """Wrap each of those calls."""
        yield

    @property
    def _log(self) -> ChangeLog:
        if log := self._connection.logs.get(self._id):
            return log
        with self._connection.steady():
            self._connection.client.get_collection_by_id(self._collection.id, embedding_function=None)
            return self._connection.logs.setdefault(self._id, ChangeLog())


class FolderWatcher(Watcher):
    """A cursor is the collection's id and its position in Chroma's log, and so means the same in a later process."""

    _connection: Folder

    def __init__(self, connection: Folder, collection: Collection) -> None:
        super().__init__(connection, collection)
        self._segment = connection.file.segments(self._id).get("METADATA")
        self.cache = connection.folder / f"vecpress-{self._id}.index"
        self._expected: int | None = None  # while recording: the position, if nobody else has written

    def cursor(self) -> Cursor:
        log = self._log
        if (cursor := log.cursor()) == [self._id, self._position()]:
            return cursor
        with self._connection.steady():  # a write of vecpress's own ends first
            self._connection.before_reading(self._collection)
            self._collection.count()  # Chroma first applies what a killed process had only logged
            if log.cursor() != (now := [self._id, self._position()]):
                log.reset(now)
            return now

    def since(self, cursor: Cursor, read: Reader) -> Changes | None:
        now = self.cursor()
        changes = self._log.since(cursor)
        if changes or not isinstance(cursor, list) or cursor[0] != self._id:
            return changes

        def entries(file: sqlite3.Connection) -> list[tuple[int, str]]:
            return file.execute(_ENTRIES, [cursor[1], now[1], self._id]).fetchall()

        logged = self._connection.file.read(entries)
        if not logged or logged[0][0] != cursor[1]:  # Chroma has dropped that part of its log
            return None
        written, ids = read(list(dict.fromkeys(id for _, id in logged[1:])))
        present = set(written.ids)
        return Changes(now, written, [id for id in ids if id not in present])

    @contextmanager
    def recording(self, written: Rows | None, deleted: Sequence[Id]) -> Iterator[None]:
        if not (log := self._connection.logs.get(self._id)):
            yield
            return
        self._expected = self.cursor()[1]
        try:
            yield
            if self._expected is not None and log.cursor() != [self._id, self._expected]:
                log.record(written, deleted, [self._id, self._expected])
        finally:
            self._expected = None

    @contextmanager
    def counting(self, records: int) -> Iterator[None]:
        """Each record makes one entry. If there are more, and they are not other collections', someone else wrote."""
        if self._expected is None:
            yield
            return
        file = self._connection.file
        end = file.glance(_END)[0] or 0
        was_alone = self._position() == self._expected
        yield
        after = self._position()
        if after - end != records:
            was_alone = was_alone and after - end - file.glance(_OTHERS, end, after, self._id)[0] == records
        self._expected = after if was_alone else None

    def _position(self) -> int:
        if self._segment is None:
            raise NotFoundError(f"Collection [{self._id}] does not exist")
        row = self._connection.file.glance(_POSITION, self._segment)
        return int(row[0]) if row else 0


def watcher_of(connection: Embedded, collection: Collection) -> Watcher:
    return FolderWatcher(connection, collection) if isinstance(connection, Folder) else Watcher(connection, collection)
