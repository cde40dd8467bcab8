"""The records of a collection in a folder, read from its files. Chroma is not started, and others may go on writing.

A vector is in the saved graph, unless Chroma's log has a later one.
"""

import logging
import sqlite3
from collections.abc import Iterator

import numpy as np
import tenacity

from vecpress.adapters.chroma import settings
from vecpress.adapters.chroma.database_file import DatabaseFile, Entry, has_table, position, process_lock, typed_value
from vecpress.adapters.chroma.fields import Fields
from vecpress.adapters.chroma.graph_files import ID_MAP, SavedVectors
from vecpress.adapters.chroma.records import Page
from vecpress.adapters.common.folders import stamp_of
from vecpress.errors import FormatError, StorageError

ADD, UPDATE, UPSERT, DELETE = range(4)  # the operations in the log
DOCUMENT_KEY = "chroma:document"
MAX_PAGE = 4096
SAVE_SECONDS = 2  # a graph whose files don't fit together for longer is not just being saved
_logger = logging.getLogger(__name__)


class FolderReader:
    def __init__(self, file: DatabaseFile, entry: Entry) -> None:
        self._file, self._entry, self._graph = file, entry, file.folder / entry.graph_segment
        self._lock = process_lock(file.folder)
        self._save: object = None  # what tells the save that `_saved` is from
        self._saved: SavedVectors | None = None
        self._logged: dict[str, int | None] = {}  # by id, the later entry that has its vector; None once it is deleted
        self._replayed = 0  # the last entry that `_logged` knows of

    def count(self) -> int:
        return self._range()[0]

    def version(self) -> int:
        with self._lock:
            return self._file.read(lambda connection: position(connection, self._entry.records_segment) or 0)

    def pages(self, size: int) -> Iterator[Page]:
        """Each record that is there at the start and that nobody touches, once."""
        _, first, last = self._range()
        done, size = first - 1, min(size, MAX_PAGE)
        asked = size

        def read(connection: sqlite3.Connection) -> tuple[Page, int]:
            """Each attempt that a writer interrupts halves the next, so that one fits between two commits."""
            nonlocal asked
            count, asked = asked, max(asked // 2, 1)
            return self._page(connection, done, last, count)

        while done < last:
            with self._lock:
                page, done = self._file.read(read)
            asked = min(4 * asked, size)
            if page.ids:
                yield page

    def _range(self) -> tuple[int, int, int]:
        query = "SELECT count(*), ifnull(min(id), 1), ifnull(max(id), 0) FROM embeddings WHERE segment_id = ?"
        with self._lock:
            [(count, first, last)] = self._file.read(
                lambda file: file.execute(query, [self._entry.records_segment]).fetchall()
            )
        return count, first, last

    def _page(self, connection: sqlite3.Connection, after: int, last: int, count: int) -> tuple[Page, int]:
        if not connection.execute("SELECT 1 FROM segments WHERE id = ?", [self._entry.records_segment]).fetchall():
            raise StorageError(f"the collection in {self._file.folder} was deleted while it was being read")
        query = (
            "SELECT id, embedding_id FROM embeddings WHERE +segment_id = ? AND id > ? AND id <= ? ORDER BY id LIMIT ?"
        )
        ids = dict(connection.execute(query, [self._entry.records_segment, after, last, count]))
        fields: dict[int, Fields] = {row: {} for row in ids}
        listed = ",".join(map(str, ids))
        for row, key, *values in connection.execute(f"SELECT * FROM embedding_metadata WHERE id IN ({listed})"):
            if (value := typed_value(*values)) is not None:
                fields[row][key] = value
        if has_table(connection, "embedding_metadata_array"):
            lists: dict[tuple[int, str], list[object]] = {}
            query = f"SELECT * FROM embedding_metadata_array WHERE id IN ({listed}) ORDER BY rowid"
            for row, key, *values in connection.execute(query):
                fields[row][key] = own = lists.setdefault((row, key), [])
                own.append(typed_value(*values))
        documents = [own.pop(DOCUMENT_KEY, None) for own in fields.values()]
        page = Page(list(ids.values()), documents, list(fields.values()), self._vectors(connection, list(ids.values())))
        return page, max(ids) if len(ids) == count else last

    def _vectors(self, connection: sqlite3.Connection, ids: list[str]) -> np.ndarray:
        dim = self._entry.dim or 0
        self._catch_up(connection)
        vectors = self._saved.read(ids, dim) if self._saved else np.full((len(ids), dim), np.nan, np.float32)
        rows = {entry: row for row, id in enumerate(ids) if (entry := self._logged.get(id))}
        query = f"SELECT seq_id, vector, encoding FROM embeddings_queue WHERE seq_id IN ({','.join(map(str, rows))})"
        vectors[list(rows.values())] = np.nan
        for entry, data, encoding in connection.execute(query):
            if len(data) == 4 * dim:
                vectors[rows[entry]] = np.frombuffer(data, "<i4" if encoding == "INT32" else "<f4")
        return vectors

    def _catch_up(self, connection: sqlite3.Connection) -> None:
        """Replay the log as Chroma would: it ignores an add of a known id, and an update of an unknown one."""
        saved_at = position(connection, self._entry.graph_segment)
        if (save := (saved_at, stamp_of(self._graph / ID_MAP))) != self._save:
            self._saved = None
            self._saved = self._read_graph()
            has_graph = self._saved is not None and bool(self._saved.labels)
            self._save, self._logged = save, {}
            self._replayed = (saved_at or self._saved.position) if self._saved and has_graph else 0
        applied = position(connection, self._entry.records_segment) or 0
        query = (
            "SELECT seq_id, operation, id, length(vector) FROM embeddings_queue"
            " WHERE seq_id > ? AND seq_id <= ? AND topic LIKE '%' || ? ORDER BY seq_id"
        )
        in_graph = self._saved.labels if self._saved else {}
        for entry, operation, id, has_vector in connection.execute(query, [self._replayed, applied, self._entry.id]):
            exists = self._logged[id] is not None if id in self._logged else id in in_graph
            if operation == DELETE:
                self._logged[id] = None
            elif has_vector and (operation == UPSERT or exists == (operation == UPDATE)):
                self._logged[id] = entry
            self._replayed = entry

    def _read_graph(self) -> SavedVectors | None:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(FormatError),
            wait=tenacity.wait_fixed(0.05),
            stop=tenacity.stop_after_delay(SAVE_SECONDS),
            reraise=True,
        )
        try:
            return retrying(SavedVectors, self._graph, settings.space_of(self._entry.configuration) == "cosine")
        except FormatError as error:
            _logger.warning("only the vectors in Chroma's log can be read: %s", error)
            return None
