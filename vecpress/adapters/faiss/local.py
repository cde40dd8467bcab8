"""`faiss:DIR`, and the same store in memory: codes in a `VectorIndex`, everything else in SQLite."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from sqlite3 import Connection
from typing import Any

import numpy as np

from vecpress.adapters.description import Description, MigrationState
from vecpress.adapters.faiss import table
from vecpress.adapters.faiss.columns import Columns
from vecpress.adapters.faiss.database import FILE_NAME, Database
from vecpress.adapters.faiss.journal import SNAPSHOT_PREFIX, Change, Journal, MissingSnapshotError
from vecpress.adapters.faiss.selections import Selections
from vecpress.adapters.protocol import IN_MEMORY, Adapter, Candidates, Rows, plain_collection
from vecpress.arrays import MAX_K, Bytes, Floats, Ints
from vecpress.errors import FormatError, InputError, StorageError
from vecpress.index import Selection, VectorIndex
from vecpress.records import Content, Filter, Id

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
        self._database = Database(self.folder, self.location)
        self._description: Description | None = None
        self._journal = Journal(self.folder)
        self._columns = Columns()
        self._recent = table.Recent()
        self._selections = Selections()
        self._changes = 0  # counts changes to the index, so that a search can tell if one overlapped it
        self._stale = True
        self._wrote = False

    def load(self) -> Description | None:
        if not self._database.exists():
            self._check_vacant()
            return None
        with self._reading() as connection:
            if self._description is None:
                return None
            return replace(self._description, migration=table.read_json(connection, "migration"))

    def create(self, description: Description) -> Description:
        self._database.create()
        with self._writing() as connection:
            if self._description is None:
                self._changes += 1
                table.write_note(connection, "description", description.to_bytes())
                table.write_json(connection, "migration", description.migration)
                table.write_json(connection, "plan", None)
                self._description = description
                self._journal.index = VectorIndex(description.codec)
        return self.load() or description

    def save_migration(self, state: MigrationState | None) -> None:
        with self._writing() as connection:
            table.write_json(connection, "migration", state)

    def load_plan(self) -> dict[str, Any] | None:
        if not self._database.exists():
            return None
        with self._reading() as connection:
            return table.read_json(connection, "plan")

    def save_plan(self, plan: dict[str, Any]) -> None:
        self._database.create()
        with self._writing() as connection:
            table.write_json(connection, "plan", plan)

    def write(self, rows: Rows, routes: Floats) -> None:
        contents, codes, has_vector = rows
        with self._writing() as connection:
            totals, size = self._journal.totals, self._description.codec.code_size if self._description else 0
            replaced = table.rows_of(connection, [content[0] for content in contents]) if totals.records else []
            table.delete(connection, replaced)
            table.insert(connection, totals.next_row, contents, _each_code(codes[:, size:], has_vector.tolist()))
            added = np.flatnonzero(has_vector)
            if len(added) < len(contents):
                codes = codes[added]
            removed = np.array(replaced, np.int64)
            self._change(connection, Change(len(contents), added + totals.next_row, codes[:, :size], removed))

    def delete(self, ids: list[Id]) -> int:
        with self._writing() as connection:
            return self._delete(connection, table.rows_of(connection, ids))

    def delete_where(self, where: Filter) -> int:
        with self._writing() as connection:
            return self._delete(connection, self._passing(connection, where).tolist())

    def read(self, ids: list[Id]) -> Rows:
        with self._reading() as connection:
            return self._rows(table.records_of(connection, ids))

    def scan(self, where: Filter | None, batch_size: int) -> Iterator[Rows]:
        """In the order written. No lock is held between batches; records written meanwhile are left out."""
        with self._reading() as connection:
            stop = self._journal.totals.next_row
            passing = None if where is None else self._passing(connection, where)
        start = 0
        while True:
            with self._reading() as connection:
                if passing is None:
                    rows = table.rows_between(connection, start, stop, min(batch_size, stop))
                else:
                    rows = passing[np.searchsorted(passing, start) :][:batch_size].tolist()
                if not rows:
                    return
                batch, start = self._rows(table.records(connection, rows)), rows[-1] + 1
            if batch.contents:
                yield batch

    def count(self, where: Filter | None) -> int:
        with self._reading() as connection:
            return self._journal.totals.records if where is None else len(self._passing(connection, where))

    def search(
        self, queries: Floats, routes: Floats, count: int, where: Filter | None, *, exact: bool, codes: bool
    ) -> list[Candidates]:
        with self._database:
            if self._stale or self._database.changed():
                self._stale = True
                self.count(None)  # catches up
            selection = None
            if where is not None:
                selection = self._selections.get(where, self._journal.totals.next_row) or self._select(where)
            index, changes, count = self._journal.index, self._changes, min(count, self._journal.totals.vectors, MAX_K)
        if index is None or count == 0:
            return [Candidates([], None, [])] * len(queries)
        scores, rows = index.search(queries, count, selection=selection, exact=exact)
        found = [_unpadded(*pair) for pair in zip(rows.tolist(), scores.tolist(), strict=True)]
        if not codes and changes == self._changes:
            return found
        with self._reading() as connection:
            if changes != self._changes:  # a write overlapped; none can now
                return self.search(queries, routes, count, where, exact=exact, codes=codes)
            return self._with_codes(connection, found) if codes else found

    def contents(self, keys: list[Any]) -> Sequence[Content | None]:
        with self._database as connection:
            contents = self._recent.contents(connection, keys)
            if connection.in_transaction and None in contents:  # writes are paused, so none has just been deleted
                raise self._disagreement()
            return contents

    def paused_writes(self) -> AbstractContextManager[Any]:
        return self._reading()

    def excluded_writers(self) -> AbstractContextManager[Any]:
        return self._writing()

    def details(self) -> dict[str, Any]:
        with self._reading():
            return {
                "vectors": self._journal.totals.vectors,
                "disk_bytes": self._database.size() + self._journal.size() if self.folder else 0,
                "ram_bytes": 0 if self._journal.index is None else self._journal.index.nbytes,
            }

    def optimize(self) -> None:
        with self._writing() as connection:
            if self._journal.index is not None:
                self._changes += 1
                self._journal.index.optimize()
                self._journal.take_snapshot(connection)

    def close(self) -> None:
        # The journal holds every write, so a snapshot that fails here loses nothing.
        with suppress(StorageError):
            if self._wrote and self._journal.slows_opening():
                with self._writing() as connection:
                    self._changes += 1
                    self._journal.take_snapshot(connection)
        self._database.close()
        self._wrote = False
        self._forget()

    @contextmanager
    def _reading(self) -> Iterator[Connection]:
        """A transaction in which the index and the table agree."""
        missed = None
        while True:
            with self._database.transaction(write=False) as connection:
                try:
                    self._catch_up(connection)
                except MissingSnapshotError as error:  # a writer may have replaced it since the transaction began
                    if error.args == missed:
                        raise
                    missed = error.args
                    continue
                yield connection
                return

    @contextmanager
    def _writing(self) -> Iterator[Connection]:
        with self._database as connection:
            outermost, changes = not connection.in_transaction, self._changes
            try:
                with self._database.transaction(write=True):
                    self._catch_up(connection)
                    snapshot = self._journal.snapshot
                    yield connection
            except BaseException:
                if self.folder and changes != self._changes:
                    self._description = None
                    self._forget()
                raise
            self._wrote = True
            if outermost and snapshot != self._journal.snapshot:
                self._journal.sweep(snapshot)
                self._database.trim_log()

    def _catch_up(self, connection: Connection) -> None:
        if not self._database.changed() and not self._stale:
            return
        self._changes += 1
        try:
            if self._description is None and (stored := table.read_note(connection, "description")):
                self._description = Description.from_bytes(stored)
            removed = self._journal.catch_up(connection, self._description.codec if self._description else None)
        except BaseException:
            self._forget()
            raise
        self._rows_changed(removed)
        self._stale = False

    def _change(self, connection: Connection, change: Change) -> None:
        self._changes += 1
        self._journal.append(connection, change)
        self._rows_changed(change.removed)

    def _rows_changed(self, removed: Ints | None) -> None:
        if removed is None or self._columns.is_wasteful(self._journal.totals.records):
            self._columns, self._selections = Columns(), Selections()
        else:
            self._columns.remove(removed)

    def _forget(self) -> None:
        """Drop all that was derived from the files."""
        self._journal, self._recent, self._stale = Journal(self.folder), table.Recent(), True
        self._rows_changed(None)

    def _delete(self, connection: Connection, rows: list[int]) -> int:
        if rows:
            table.delete(connection, rows)
            self._change(connection, Change(0, _NO_ROWS, np.empty((0, 0), np.uint8), np.array(rows, np.int64)))
        return len(rows)

    def _passing(self, connection: Connection, where: Filter) -> Ints:
        return self._columns.passing(connection, self._journal.totals.next_row, where)

    def _select(self, where: Filter) -> Selection | None:
        with self._reading() as connection:
            index, next_row = self._journal.index, self._journal.totals.next_row
            if index is None:
                return None
            return self._selections.make(where, next_row, index, self._passing(connection, where))

    def _rows(self, stored: list[table.Stored]) -> Rows:
        sealed = {row: refine for row, _, refine in stored if refine is not None}
        has_vector = np.array([refine is not None for _, _, refine in stored], bool)
        description, rows = self._description, list(sealed)
        codes = np.zeros((len(stored), description.code_size if description else 0), np.uint8)
        if description and rows:
            size = description.codec.code_size
            codes[has_vector, :size] = self._first_codes(rows)
            if description.refine:
                codes[has_vector, size:] = table.unsealed(rows, list(sealed.values()), description.refine.code_size)
        return Rows([content for _, content, _ in stored], codes, has_vector)

    def _with_codes(self, connection: Connection, found: list[Candidates]) -> list[Candidates]:
        rows = [row for each in found for row in each.keys]
        refine = self._description.refine if self._description else None
        codes = table.refining_codes(connection, rows, refine.code_size) if refine else self._first_codes(rows)
        ends = accumulate(len(each.keys) for each in found)
        return [each._replace(codes=codes[end - len(each.keys) : end]) for each, end in zip(found, ends, strict=True)]

    def _first_codes(self, rows: list[int]) -> Bytes:
        assert self._journal.index is not None
        try:
            return self._journal.index.codes(np.array(rows, np.int64))
        except InputError as error:
            raise self._disagreement() from error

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


def _unpadded(rows: list[int], scores: list[float]) -> Candidates:
    if rows[-1] >= 0:
        return Candidates(rows, None, scores)
    return Candidates(rows[: rows.index(-1)], None, scores[: rows.index(-1)])
