"""The local store's SQLite file: creating it, and one connection to it that threads share and a fork does not."""

import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from vecpress import blobs
from vecpress.errors import FormatError, StorageError

FILE_NAME = "store.sqlite"
APPLICATION_ID = int.from_bytes(b"VPRS")
FORMAT_VERSION = 2
BUSY_SECONDS = 60  # how long a writer waits for another
PAGE_BYTES = 4096
NEW_TABLES = (  # those that format 1 lacks
    "CREATE TABLE codes (row INTEGER PRIMARY KEY, code BLOB)",
    """CREATE TABLE changes (entry INTEGER PRIMARY KEY, token INTEGER, next_row INTEGER, records INTEGER, replaced BLOB,
                             deleted BLOB, checksum INTEGER)""",
)
SCHEMA = f"""
PRAGMA page_size = {PAGE_BYTES};
PRAGMA auto_vacuum = FULL;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE notes (name TEXT PRIMARY KEY, value BLOB NOT NULL);
CREATE TABLE records (row INTEGER PRIMARY KEY, id NOT NULL UNIQUE, document TEXT, metadata TEXT, checksum INTEGER);
{";".join(NEW_TABLES)};
"""
# SQLite's result codes for a failure of the machine. Any other error means that the file is not what we wrote.
_FAILURES = ("BUSY", "CANTOPEN", "FULL", "IOERR", "LOCKED", "NOMEM", "PERM", "PROTOCOL", "READONLY", "TOOBIG")
_NO_ROOM_TO_SHARE = ("SQLITE_IOERR_SHMOPEN", "SQLITE_IOERR_SHMSIZE")


class Database:
    """`with database as connection` takes the lock, and turns the errors of SQLite and the disk into ours."""

    def __init__(self, folder: Path | None, location: str) -> None:
        self.path = folder / FILE_NAME if folder else None
        self.lock = threading.RLock()
        self._location = location
        self._connection: sqlite3.Connection | None = None
        self._version: object = None
        self._file: os.stat_result | None = None
        self._frozen_at: object = None  # the files' stamp, if they had to be opened as if they could not change
        self._closed = False
        with _registry_lock:
            _databases.add(self)

    def __enter__(self) -> sqlite3.Connection:
        self.lock.acquire()
        try:
            return self._connection or self._connect()
        except BaseException as error:
            self.__exit__(None, error, None)
            raise

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self.lock.release()
        if error is not None:
            self._translate(error)

    def __del__(self) -> None:
        if self._connection:  # a store need not be closed, so SQLite is not to warn of it
            self._connection.close()

    @property
    def connection(self) -> sqlite3.Connection:
        """Use it with the lock held. `changed` and `transaction` may replace it."""
        return self._connection or self._connect()

    @property
    def is_frozen(self) -> bool:
        """Whether the connection sees other writers only after `changed` or `transaction`."""
        return bool(self._frozen_at)

    def exists(self) -> bool:
        return self.path is None or self._connection is not None or os.path.exists(self.path)  # noqa: PTH110

    def is_in_place(self) -> bool:
        """False once the open file has been moved, deleted or replaced."""
        try:
            self._check_in_place()
        except (OSError, StorageError):
            return False
        return True

    def create(self) -> None:
        """Make the file unless it exists. It appears whole or not at all."""
        if self.path is None or self.exists():
            return
        from filelock import FileLock

        draft = self.path.with_suffix(".sqlite.new")
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(self.path.with_suffix(".sqlite.lock"), timeout=BUSY_SECONDS):
                if not self.exists():
                    draft.unlink(missing_ok=True)
                    with closing(sqlite3.connect(draft, isolation_level=None)) as connection:
                        connection.executescript(
                            f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {SCHEMA}"
                            "PRAGMA synchronous = FULL; PRAGMA journal_mode = WAL;"
                        )
                    draft.replace(self.path)
                    blobs.sync_folder(self.path.parent)
        except (OSError, sqlite3.Error) as error:
            self._translate(error)

    def changed(self) -> bool:
        """Whether another connection may have written since the last call. Call it with the lock held."""
        if self.path is None:
            return False
        if self._frozen_at:
            self._thaw(write=False)
        before = self._version
        self._version = self.connection.execute("PRAGMA data_version").fetchone()
        return bool(self._version != before)

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[sqlite3.Connection]:
        """All or nothing, and blind to other writers. Inside another transaction, it is part of that one."""
        with self as connection:
            if connection.in_transaction:
                yield connection
                return
            if self._frozen_at:
                connection = self._thaw(write=write)
            if write:
                self._check_in_place()
            try:
                connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield connection
                connection.execute("COMMIT")
            finally:
                if connection.in_transaction:
                    connection.execute("ROLLBACK")

    def size(self) -> int:
        """The file's bytes once its write-ahead log is folded in."""
        with self as connection:
            return _pragma(connection, "page_count") * _pragma(connection, "page_size")

    def trim_log(self) -> None:
        """Give back the space that a large write took. The write is safe whether or not this succeeds."""
        with self as connection, suppress(sqlite3.Error):
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def release_memory(self) -> None:
        with self as connection:
            connection.execute("PRAGMA shrink_memory")

    def disconnect(self) -> None:
        """Let go of the file until it is next needed."""
        if self._connection and self.path:
            self._connection.close()
            self._connection = self._version = None

    def close(self) -> None:
        with self.lock:
            if self._connection:
                self._connection.close()
            self._connection, self._closed = None, True

    def _connect(self) -> sqlite3.Connection:
        if self._closed:
            raise StorageError(f"the store {self._location} is closed")
        if self.path is None:
            self._connection = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
            self._connection.executescript(SCHEMA)
            return self._connection
        self._check_in_place()
        has_log = self._log_size() is not None
        if self.path.stat().st_size % PAGE_BYTES and not has_log:  # SQLite itself notices only whole pages missing
            raise FormatError(f"{self.path} is damaged or truncated")
        # SQLite can share a file only if it may write beside it, and finds room. Otherwise we watch for changes.
        try:
            return self._open(frozen=not os.access(self.path.parent, os.W_OK) and not has_log)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname not in _NO_ROOM_TO_SHARE or self._log_size():
                raise
            return self._open(frozen=True)

    def _open(self, *, frozen: bool) -> sqlite3.Connection:
        assert self.path
        stamp = self._stamp() if frozen else None
        uri = f"{self.path.as_uri()}?{'immutable=1' if frozen else 'mode=rw'}"
        connection = sqlite3.connect(uri, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True)
        try:
            kind, version = _pragma(connection, "application_id"), _pragma(connection, "user_version")
            if kind != APPLICATION_ID:
                raise FormatError(f"{self.path} is damaged, or is not the file of a vecpress store")
            if not 1 <= version <= FORMAT_VERSION:
                raise FormatError(
                    f"{self._location} is in format version {version}, and this vecpress reads version "
                    f"{FORMAT_VERSION}: upgrade vecpress to open a newer format"
                )
            connection.executescript(
                "PRAGMA trusted_schema = OFF; PRAGMA synchronous = FULL; PRAGMA cache_size = -32768;"
                "PRAGMA journal_size_limit = 1048576; PRAGMA wal_autocheckpoint = 256;"
            )
        except BaseException:
            connection.close()
            raise
        self._connection, self._frozen_at = connection, stamp
        return connection

    def _thaw(self, *, write: bool) -> sqlite3.Connection:
        """Open frozen files again if they have changed, or in the hope that they can be written now."""
        if not self.connection.in_transaction and (write or self._frozen_at != self._stamp()):
            self.disconnect()
        connection = self.connection
        if write and self._frozen_at:
            raise StorageError(f"{self._location} is read-only, or its disk is full. This call wrote nothing")
        return connection

    def _stamp(self) -> tuple[int, int | None]:
        assert self.path
        return self.path.stat().st_mtime_ns, self._log_size()

    def _log_size(self) -> int | None:
        try:
            return Path(f"{self.path}-wal").stat().st_size
        except FileNotFoundError:
            return None

    def _check_in_place(self) -> None:
        """A write to a deleted file would be acknowledged and lost, and could spoil a new store in its place."""
        if self.path:
            now = self.path.stat()
            if self._file and not os.path.samestat(self._file, now):
                raise StorageError(f"{self._location} was replaced while it was open; open it again")
            self._file = now

    def _translate(self, error: BaseException) -> None:
        if isinstance(error, sqlite3.Error | UnicodeDecodeError):
            name = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_")
            if not name.startswith(_FAILURES):
                raise FormatError(f"{self._location} is damaged: {error}") from error
        elif not isinstance(error, OSError):
            return
        raise StorageError(f"{self._location} cannot be read or written: {error}. This call wrote nothing") from error


def _pragma(connection: sqlite3.Connection, name: str) -> int:
    return int(connection.execute(f"PRAGMA {name}").fetchone()[0])


# A connection that crosses a fork believes that it holds the parent's file locks, which can corrupt the file.
_databases: weakref.WeakSet[Database] = weakref.WeakSet()
_registry_lock = threading.Lock()
_held: list[Database] = []


def _before_fork() -> None:
    _registry_lock.acquire()
    for database in list(_databases):
        database.lock.acquire()
        _held.append(database)
        database.disconnect()


def _after_fork() -> None:
    while _held:
        _held.pop().lock.release()
    _registry_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
