"""Reading Chroma's SQLite file without Chroma, which changes a folder by opening it and upgrades an old one.

The tables are private. pyproject.toml bounds Chroma's version, and the tests read folders of 0.4 to the present one.

Chroma has its own copy of SQLite, and two copies in one process cannot see each other's locks. So nothing here writes,
each read is checked to have met no write, and what needs a real lock runs in a child process.
"""

import json
import sqlite3
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast
from weakref import WeakValueDictionary

import tenacity

from vecpress.adapters.chroma import settings
from vecpress.errors import FormatError, InputError, StorageError

DATABASE_FILE = "chroma.sqlite3"
DUCKDB_FILE = "chroma-embeddings.parquet"  # of Chroma 0.3
MIGRATIONS = {"embeddings_queue": 2, "metadb": 6, "sysdb": 10}  # the last of each kind in Chroma 1.5.9
MAX_WAIT_SECONDS = 120
SETTLE_EVERY = 50  # attempts
_BUSY = ("SQLITE_BUSY", "SQLITE_READONLY_ROLLBACK")
_locks: WeakValueDictionary[Path, threading.RLock] = WeakValueDictionary()
_making_lock = threading.Lock()

Result = TypeVar("Result")


class Entry(NamedTuple):
    """What the file says of one collection."""

    id: str
    dim: int | None
    metadata: dict[str, Any]
    configuration: dict[str, Any]  # as `Collection.configuration_json`
    schema: dict[str, Any] | None
    records_segment: str
    graph_segment: str  # also the name of the graph's folder


class _Interrupted(Exception):
    """A writer got in the way of a read."""


def process_lock(folder: Path) -> threading.RLock:
    """The lock that vecpress's threads hold while they write to a folder, or must see it unchanged."""
    with _making_lock:
        return _locks.setdefault(folder.resolve(), threading.RLock())


def has_database(folder: Path) -> bool:
    """Whether there is a database to read. Raises `InputError` for one of Chroma 0.3."""
    if (folder / DATABASE_FILE).exists():
        return True
    if (folder / DUCKDB_FILE).exists():
        raise InputError(f"{folder} is a folder of Chroma 0.3. Migrate its records as a file: {folder / DUCKDB_FILE}")
    return False


def run_in_child(folder: Path, script: str) -> None:
    """Run SQL under locks that Chroma's engine in this process respects, as it does any other's.

    Hold `process_lock`, and first make a write through any such engine: a reader here may have released the locks of
    a transaction that was under way, and the write waits for that to end.
    """
    code = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=float(sys.argv[3])).executescript(sys.argv[2])"
    command = [sys.executable, "-I", "-c", code, str(folder / DATABASE_FILE), script, str(MAX_WAIT_SECONDS)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise StorageError(f"cannot work on {folder / DATABASE_FILE}: {done.stderr.strip().splitlines()[-1:]}")


class DatabaseFile:
    """A read-only connection, which threads may share.

    Args:
        folder: Chroma's folder.
        locks: False beside Chroma's own engine in this process, whose locks this connection would otherwise release.
        settle: Waits for a writer's commit or, if the writer was killed in it, has SQLite undo it.
    """

    def __init__(self, folder: Path, *, locks: bool, settle: Callable[[], object]) -> None:
        self.folder, self._settle, self._using = folder, settle, threading.Lock()
        address = f"{(folder / DATABASE_FILE).absolute().as_uri()}?mode=ro&nolock={int(not locks)}"
        self._connection = sqlite3.connect(address, uri=True, isolation_level=None, check_same_thread=False)

    def read(self, work: Callable[[sqlite3.Connection], Result], seconds: float = MAX_WAIT_SECONDS) -> Result:
        """What `work` finds in one committed state of the file. It is repeated if a writer got in the way."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_Interrupted),
            wait=tenacity.wait_random(0, 0.02),
            stop=tenacity.stop_after_delay(seconds),
            before_sleep=self._settle_at_times,
        )
        try:
            return cast(Result, retrying(self._read_once, work))
        except tenacity.RetryError:
            raise StorageError(f"another writer has kept {self.folder} busy for {seconds:g} s") from None

    def glance(self, query: str, *values: Any) -> Any:
        """The first row of a query, or None. It is quick, and may be wrong at the very moment of a commit."""
        try:
            with self._using:
                rows = self._connection.execute(query, values).fetchall()
        except sqlite3.DatabaseError:
            rows = self.read(lambda connection: connection.execute(query, values).fetchall())
        return rows[0] if rows else None

    def names(self) -> list[str]:
        """Of the collections in the default database."""
        return self.read(lambda connection: [row["name"] for row in _collections(connection)])

    def entry(self, name: str) -> Entry | None:
        return self.read(lambda connection: _entry(connection, name))

    def segments(self, collection_id: str) -> dict[str, str]:
        """The ids of a collection's "METADATA" and "VECTOR" segments; none if it is gone."""
        return self.read(lambda connection: _segments(connection, collection_id))

    def is_current(self) -> bool:
        """Whether Chroma would open it without an upgrade. That is so of a new file whose making was cut short."""

        def check(connection: sqlite3.Connection) -> bool:
            if not has_table(connection, "collections") or not has_table(connection, "embeddings"):
                return True
            versions = dict(connection.execute("SELECT dir, max(version) FROM migrations GROUP BY dir"))
            is_new = has_table(connection, "acquire_write") and not _collections(connection)
            return is_new or all(versions.get(kind, 0) >= version for kind, version in MIGRATIONS.items())

        return self.read(check)

    def close(self) -> None:
        with process_lock(self.folder), self._using:
            self._connection.close()

    def _read_once(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        with self._using:
            self._connection.execute("BEGIN")
            try:
                before = self._version()
                try:
                    result, error = work(self._connection), None
                except (sqlite3.DatabaseError, LookupError, TypeError, ValueError) as failure:
                    error = failure
            finally:
                self._connection.rollback()
            if self._version() != before:
                raise _Interrupted
        if error:
            raise FormatError(f"{self.folder / DATABASE_FILE} is damaged, or is not Chroma's: {error}") from error
        return result

    def _version(self) -> Any:
        try:
            self._connection.execute("PRAGMA cache_size = 0")  # a page that was read during a commit must not be kept
            return self._connection.execute("PRAGMA data_version").fetchall()
        except sqlite3.DatabaseError as error:
            is_written = (self.folder / f"{DATABASE_FILE}-journal").exists()
            if is_written or getattr(error, "sqlite_errorname", "") in _BUSY:
                raise _Interrupted from error
            raise FormatError(f"cannot read {self.folder / DATABASE_FILE}: {error}") from error

    def _settle_at_times(self, state: tenacity.RetryCallState) -> None:
        if state.attempt_number % SETTLE_EVERY == 0:
            self._settle()


def has_table(connection: sqlite3.Connection, name: str) -> bool:
    return bool(connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [name]).fetchall())


def position(connection: sqlite3.Connection, segment: str) -> int | None:
    """The number of the last entry of Chroma's log that a segment has on disk."""
    for (number,) in connection.execute("SELECT seq_id FROM max_seq_id WHERE segment_id = ?", [segment]).fetchall():
        return int.from_bytes(number, "big") if isinstance(number, bytes) else int(number)
    return None


def typed_value(text: str | None, whole: int | None, real: float | None, flag: int | None = None) -> Any:
    """A metadata value from its columns."""
    if text is not None:
        return text
    return whole if whole is not None else real if real is not None else None if flag is None else bool(flag)


def _collections(connection: sqlite3.Connection, name: str | None = None) -> list[sqlite3.Row]:
    if not has_table(connection, "collections"):
        return []
    query = "SELECT * FROM collections WHERE " + ("name = :name" if name else "1")
    if has_table(connection, "databases"):
        query += (
            " AND database_id IN"
            " (SELECT id FROM databases WHERE name = 'default_database' AND tenant_id = 'default_tenant')"
        )
    cursor = connection.cursor()
    cursor.row_factory = sqlite3.Row
    return cursor.execute(query, {"name": name}).fetchall()


def _segments(connection: sqlite3.Connection, collection_id: str) -> dict[str, str]:
    return dict(connection.execute("SELECT scope, id FROM segments WHERE collection = ?", [collection_id]))


def _metadata(connection: sqlite3.Connection, owner: str, id: str) -> dict[str, Any]:
    rows = connection.execute(f"SELECT * FROM {owner}_metadata WHERE {owner}_id = ?", [id])
    return {key: typed_value(*values) for _, key, *values in rows}


def _entry(connection: sqlite3.Connection, name: str) -> Entry | None:
    for row in map(dict, _collections(connection, name)):
        segments, metadata = _segments(connection, row["id"]), _metadata(connection, "collection", row["id"])
        schema = json.loads(row.get("schema_str") or "null")
        older = json.loads(row.get("config_json_str") or "{}")
        configuration = settings.stored_configuration(
            schema, older, _metadata(connection, "segment", segments["VECTOR"])
        )
        return Entry(
            row["id"], row["dimension"], metadata, configuration, schema, segments["METADATA"], segments["VECTOR"]
        )
    return None
