"""What a process holds of a local store in memory, and the transactions that keep it equal to the files."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from sqlite3 import Connection

from vecpress.adapters.description import Description
from vecpress.adapters.local import notes
from vecpress.adapters.local.columns import Columns
from vecpress.adapters.local.database import Database
from vecpress.adapters.local.journal import Change, Journal, MissingSnapshotError
from vecpress.adapters.local.recent import Recent
from vecpress.adapters.local.selections import Selections
from vecpress.arrays import Ints
from vecpress.errors import StorageError
from vecpress.index import Selection, VectorIndex
from vecpress.records import Filter


class View:
    """The description, the index and the caches. The database's lock guards them all."""

    def __init__(self, folder: Path | None, location: str) -> None:
        self.database = Database(folder, location)
        self.description: Description | None = None
        self.changes = 0  # counts changes to the index, so that a search can tell if one overlapped it
        self._folder = folder
        self._wrote, self._stale = False, True
        self._forget()

    def refreshed(self) -> Connection:
        """Catch up with other writers, for a read that needs no transaction. Call it with the lock held."""
        if self._stale or self.database.changed():
            self._stale = True
            with self.reading():
                pass
        return self.database.connection

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """A transaction in which the index and the table agree."""
        missed = None
        while True:
            with self.database.transaction(write=False) as connection:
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
    def writing(self) -> Iterator[Connection]:
        """The same, for the methods below that take a connection. If it fails, the view is read anew."""
        with self.database:
            outermost, changes = not self.database.connection.in_transaction, self.changes
            try:
                with self.database.transaction(write=True) as connection:
                    self._catch_up(connection)
                    snapshot = self.journal.snapshot
                    yield connection
            except BaseException:
                if self._folder and changes != self.changes:
                    self.description = None
                    self._forget()
                raise
            self._wrote = True
            if outermost and snapshot != self.journal.snapshot:
                self.journal.sweep(snapshot)
                self.database.trim_log()

    def describe(self, connection: Connection, description: Description) -> None:
        self.changes += 1
        notes.write(connection, "description", description.to_bytes())
        self.description, self.journal.index = description, VectorIndex(description.codec)

    def change(self, connection: Connection, change: Change) -> None:
        self.changes += 1
        self.journal.append(connection, change)
        self._rows_changed(change.removed)

    def take_snapshot(self, connection: Connection) -> None:
        self.changes += 1
        self.journal.take_snapshot(connection)

    def passing(self, connection: Connection, where: Filter) -> Ints:
        """The rows that pass, ascending."""
        return self._columns.passing(connection, self.journal.totals.next_row, where)

    def selection(self, where: Filter) -> Selection | None:
        """The same rows for the index, if there is one. Call it with the lock held."""
        if kept := self._selections.get(where, self.journal.totals.next_row):
            return kept
        with self.reading() as connection:
            index, next_row = self.journal.index, self.journal.totals.next_row
            if index is None:
                return None
            return self._selections.make(where, next_row, index, self.passing(connection, where))

    def close(self) -> None:
        with suppress(StorageError):  # the journal holds every write, so a snapshot that fails loses nothing
            if self._wrote and self.journal.slows_opening():
                with self.writing() as connection:
                    self.take_snapshot(connection)
        self.database.close()
        self._wrote = False
        self._forget()

    def _catch_up(self, connection: Connection) -> None:
        if not self.database.changed() and not self._stale:
            return
        self.changes += 1
        try:
            if self.description is None and (stored := notes.read(connection, "description")):
                self.description = Description.from_bytes(stored)
            removed = self.journal.catch_up(connection, self.description.codec if self.description else None)
        except BaseException:
            self._forget()
            raise
        self._rows_changed(removed)
        self._stale = False

    def _rows_changed(self, removed: Ints | None) -> None:
        if removed is None or self._columns.is_wasteful(self.journal.totals.records):
            self._columns: Columns = Columns()
            self._selections = Selections()
        else:
            self._columns.remove(removed)

    def _forget(self) -> None:
        """Drop all that was derived from the files."""
        self.journal, self.recent, self._stale = Journal(self._folder), Recent(), True
        self._rows_changed(None)
