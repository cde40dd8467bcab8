"""`faiss:DIR`, and the same store in memory: codes in a `VectorIndex`, everything else in SQLite."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from itertools import accumulate, chain
from pathlib import Path
from sqlite3 import Connection
from typing import Any

import numpy as np

from vecpress.adapters.description import Description, MigrationState
from vecpress.adapters.local import notes, table
from vecpress.adapters.local.database import FILE_NAME
from vecpress.adapters.local.journal import SNAPSHOT_PREFIX, Change
from vecpress.adapters.local.view import View
from vecpress.adapters.protocol import IN_MEMORY, Adapter, Candidates, Rows, plain_collection
from vecpress.arrays import MAX_K, Bytes, Floats, Ints
from vecpress.errors import FormatError, InputError
from vecpress.records import Content, Filter, Hit, Id

PLAIN_FOLDER_FILES = ("*.faiss", "docstore.json", "*vector_store.json")  # what LangChain and LlamaIndex save
_NO_ROWS: Ints = np.empty(0, np.int64)


def is_store(path: Path) -> bool:
    """Whether `path` is the folder of a local store."""
    return os.path.isfile(path / FILE_NAME)  # noqa: PTH113 (Path.is_file raises for a name that is too long)


class LocalAdapter(Adapter):
    """One lock guards the connection and the state derived from it. Only the index's scan runs outside it."""

    uses_route = False

    def __init__(self, folder: Path | None = None) -> None:
        self.location = IN_MEMORY if folder is None else f"faiss:{folder}"
        self.folder = folder and folder.absolute()
        self._view = View(self.folder, self.location)
        self._database = self._view.database

    def load(self) -> Description | None:
        if not self._database.exists():
            self._check_vacant()
            return None
        with self._view.reading() as connection:
            if self._view.description is None:
                return None
            return replace(self._view.description, migration=notes.read_json(connection, "migration"))

    def create(self, description: Description) -> Description:
        self._database.create()
        with self._view.writing() as connection:
            if self._view.description is None:
                self._view.describe(connection, description)
                notes.write_json(connection, "migration", description.migration)
                notes.write_json(connection, "plan", None)
        return self.load() or description

    def save_migration(self, state: MigrationState | None) -> None:
        with self._view.writing() as connection:
            notes.write_json(connection, "migration", state)

    def load_plan(self) -> dict[str, Any] | None:
        if not self._database.exists():
            return None
        with self._view.reading() as connection:
            return notes.read_json(connection, "plan")

    def save_plan(self, plan: dict[str, Any]) -> None:
        self._database.create()
        with self._view.writing() as connection:
            notes.write_json(connection, "plan", plan)

    def write(self, rows: Rows, routes: Floats) -> None:
        (contents, codes, has_vector), view = rows, self._view
        with view.writing() as connection:
            totals, size = view.journal.totals, view.description.codec.code_size if view.description else 0
            replaced = table.rows_of(connection, [content[0] for content in contents]) if totals.records else []
            table.delete(connection, replaced)
            table.insert(connection, totals.next_row, contents, _each_code(codes[:, size:], has_vector.tolist()))
            (added,) = has_vector.nonzero()
            if len(added) < len(contents):
                codes = codes[added]
            removed = np.array(replaced, np.int64)
            view.change(connection, Change(len(contents), added + totals.next_row, codes[:, :size], removed))

    def delete(self, ids: list[Id]) -> int:
        with self._view.writing() as connection:
            return self._delete(connection, table.rows_of(connection, ids))

    def delete_where(self, where: Filter) -> int:
        with self._view.writing() as connection:
            return self._delete(connection, self._view.passing(connection, where).tolist())

    def read(self, ids: list[Id]) -> Rows:
        if len(ids) <= table.MAX_PARAMETERS:  # one statement sees one moment, and the index seldom lacks its rows
            with suppress(FormatError), self._database:
                return self._rows(table.records_of(self._view.refreshed(), ids))
        with self._view.reading() as connection:
            return self._rows(table.records_of(connection, ids))

    def read_contents(self, ids: list[Id]) -> list[Content]:
        with self._database if len(ids) <= table.MAX_PARAMETERS else self._view.reading():
            return [content for _, content, _ in table.records_of(self._view.refreshed(), ids)]

    def scan(self, where: Filter | None, batch_size: int) -> Iterator[Rows]:
        """In the order written. No lock is held between batches; records written meanwhile are left out."""
        with self._view.reading() as connection:
            stop = self._view.journal.totals.next_row
            passing = None if where is None else self._view.passing(connection, where)
        start = 0
        while True:
            with self._view.reading() as connection:
                if passing is None:
                    stored = table.records_between(connection, start, stop, min(batch_size, stop))
                    rows = [row for row, _, _ in stored[-1:]]
                else:
                    rows = passing[np.searchsorted(passing, start) :][:batch_size].tolist()
                    stored = table.records(connection, rows)
                if not rows:
                    return
                batch, start = self._rows(stored), rows[-1] + 1
            if stored:
                yield batch

    def count(self, where: Filter | None) -> int:
        with self._view.reading() as connection:
            return self._view.journal.totals.records if where is None else len(self._view.passing(connection, where))

    def hits(self, queries: Floats, k: int, where: Filter | None, exact: bool) -> list[list[Hit]]:
        rows, scores, changes = self._nearest(queries, k, where, exact)
        with self._database as connection:
            if changes == self._view.changes:
                if (hits := self._view.recent.hits(connection, rows, scores)) is not None:
                    return hits
                if connection.in_transaction:  # writes are paused, so no record has just been deleted
                    raise self._disagreement()
            with self._view.reading():  # a write overlapped; none can now
                return self.hits(queries, k, where, exact)

    def search(
        self, queries: Floats, routes: Floats, count: int, where: Filter | None, *, exact: bool, codes: bool
    ) -> list[Candidates]:
        rows, scores, changes = self._nearest(queries, min(count, MAX_K), where, exact)
        with self._view.reading() as connection:
            if changes != self._view.changes:
                return self.search(queries, routes, count, where, exact=exact, codes=codes)
            refine, all_rows = self._view.description and self._view.description.refine, list(chain(*rows))
            found = table.refining_codes(connection, all_rows, refine.code_size) if refine else self._codes(all_rows)
        parts = zip(rows, scores, accumulate(map(len, rows)), strict=True)
        return [Candidates(keys, found[end - len(keys) : end], best) for keys, best, end in parts]

    def contents(self, keys: list[Any]) -> Sequence[Content | None]:
        with self._database as connection:
            contents = self._view.recent.contents(connection, keys)
            if connection.in_transaction and None in contents:
                raise self._disagreement()
            return contents

    def paused_writes(self) -> AbstractContextManager[Any]:
        return self._view.reading()

    def excluded_writers(self) -> AbstractContextManager[Any]:
        return self._view.writing()

    def details(self) -> dict[str, Any]:
        with self._view.reading():
            journal = self._view.journal
            return {
                "vectors": journal.totals.vectors,
                "disk_bytes": self._database.size() + journal.size() if self.folder else 0,
                "ram_bytes": 0 if journal.index is None else journal.index.nbytes,
            }

    def optimize(self) -> None:
        with self._view.writing() as connection:
            if self._view.journal.index is not None:
                self._view.journal.index.optimize()
                self._view.take_snapshot(connection)

    def close(self) -> None:
        self._view.close()

    def _nearest(
        self, queries: Floats, count: int, where: Filter | None, exact: bool
    ) -> tuple[list[list[int]], list[list[float]], int]:
        """Each query's best rows and their scores. They hold only if `View.changes` still has the value given last."""
        view = self._view
        with self._database:
            view.refreshed()
            selection = None if where is None else view.selection(where)
            index, changes, count = view.journal.index, view.changes, min(count, view.journal.totals.vectors)
        if index is None or count == 0 or not len(queries):
            return [[]] * len(queries), [[]] * len(queries), changes
        found = index.search(queries, count, selection=selection, exact=exact)
        scores, rows = found[0].tolist(), found[1].tolist()
        for position, best in enumerate(rows):
            if best[-1] < 0:
                del scores[position][best.index(-1) :], best[best.index(-1) :]
        return rows, scores, changes

    def _delete(self, connection: Connection, rows: list[int]) -> int:
        if rows:
            table.delete(connection, rows)
            self._view.change(connection, Change(0, _NO_ROWS, np.empty((0, 0), np.uint8), np.array(rows, np.int64)))
        return len(rows)

    def _rows(self, stored: list[table.Stored]) -> Rows:
        description, contents = self._view.description, [content for _, content, _ in stored]
        rows = [row for row, _, sealed in stored if sealed is not None]
        has_vector = np.array([sealed is not None for _, _, sealed in stored], bool)
        codes = self._codes(rows)
        if description and description.refine:
            refining = [sealed for _, _, sealed in stored if sealed is not None]
            codes = np.hstack([codes, table.unsealed(rows, refining, description.refine.code_size)])
        if len(rows) < len(stored):
            present, codes = codes, np.zeros((len(stored), codes.shape[1]), np.uint8)
            codes[has_vector] = present
        return Rows(contents, codes, has_vector)

    def _codes(self, rows: list[int]) -> Bytes:
        """The first codec's codes [len(rows), code_size]."""
        index = self._view.journal.index
        if index is None and not rows:
            return np.empty((0, 0), np.uint8)
        if index is not None:
            with suppress(InputError):
                return index.codes(np.array(rows, np.int64))
        raise self._disagreement()

    def _disagreement(self) -> FormatError:
        return FormatError(f"{self.location} is damaged: its index and its records disagree")

    def _check_vacant(self) -> None:
        """Refuse a place that holds something else."""
        assert self.folder
        if os.path.isfile(self.folder):  # noqa: PTH113
            raise plain_collection(self.location, f"{Path(self.location).with_suffix('')}-small")
        if os.path.isdir(self.folder):  # noqa: PTH112
            if any(any(self.folder.glob(pattern)) for pattern in PLAIN_FOLDER_FILES):
                raise plain_collection(self.location)
            if any(self.folder.glob(f"{SNAPSHOT_PREFIX}*.vecpress")) and not self._database.exists():
                raise FormatError(f"{self.location} is damaged: {FILE_NAME} is missing")


def _each_code(codes: Bytes, has_vector: list[bool]) -> Iterator[bytes | None]:
    joined, size = codes.tobytes(), codes.shape[1]
    return (joined[row * size : (row + 1) * size] if present else None for row, present in enumerate(has_vector))
