"""Temporary copies of a folder, for Chroma to open and change in place of the original."""

import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from vecpress.adapters.chroma.database_file import DATABASE_FILE, DatabaseFile, Entry
from vecpress.adapters.chroma.names import retired_name
from vecpress.adapters.common.folders import SPARE_DISK_BYTES, allocated_bytes, stamp_of
from vecpress.errors import StorageError

MAX_COPIES = 100  # of a graph that is being saved meanwhile
GRAPH_SECONDS = 5  # for which a copy that can be done without is tried


def copy_store(file: DatabaseFile, name: str, target: Path) -> None:
    """Copy the SQLite file, and the other files of one collection and its bookkeeping. Writers wait meanwhile."""

    def copy(connection: sqlite3.Connection) -> None:
        owned = connection.execute(
            "SELECT c.id, s.id FROM collections o JOIN collections c"
            " ON c.id = o.id OR c.name LIKE 'vecpress-' || replace(o.id, '-', '') || '%'"
            " JOIN segments s ON s.collection = c.id AND s.scope = 'VECTOR' WHERE o.name IN (?, ?)",
            [name, retired_name(name)],
        ).fetchall()
        graphs = [file.folder / graph for _, graph in owned]
        _check_room(file.folder, target, stamp_of(file.folder / DATABASE_FILE)[0] + sum(map(allocated_bytes, graphs)))
        with closing(sqlite3.connect(target / DATABASE_FILE)) as copied:
            copied.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
            connection.backup(copied)
        for (collection, _), graph in zip(owned, graphs, strict=True):
            _copy_graph(graph, f"vecpress-{collection}.*", target)

    file.read(copy)


def copy_graph(file: DatabaseFile, entry: Entry, target: Path) -> None:
    """Copy only what Chroma needs to search one collection: no text or metadata."""

    def copy(connection: sqlite3.Connection) -> None:
        _check_room(file.folder, target, 2 * allocated_bytes(file.folder / entry.graph_segment))
        (target / DATABASE_FILE).unlink(missing_ok=True)
        with closing(sqlite3.connect(target / DATABASE_FILE)) as copied, copied:
            copied.execute("PRAGMA synchronous = OFF")
            for kind, name, statement in connection.execute("SELECT type, name, sql FROM sqlite_master").fetchall():
                # A full-text table creates the tables that are named after it.
                if statement and not copied.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [name]).fetchall():
                    copied.execute(statement)
                    if kind == "table" and (name.startswith("embeddings_queue") or not name.startswith("embedding")):
                        _copy_rows(connection, copied, name, entry.id)
        _copy_graph(file.folder / entry.graph_segment, f"vecpress-{entry.id}.writing", target)

    file.read(copy, GRAPH_SECONDS)


def _copy_rows(source: sqlite3.Connection, target: sqlite3.Connection, table: str, collection_id: str) -> None:
    own = {"embeddings_queue": "topic LIKE '%' || :id", "collection_metadata": "collection_id = :id"}.get(table, "1")
    quoted = '"' + table.replace('"', '""') + '"'
    rows = source.execute(f"SELECT * FROM {quoted} WHERE {own}", {"id": collection_id})
    target.executemany(f"INSERT INTO {quoted} VALUES ({', '.join('?' * len(rows.description))})", rows)


def _copy_graph(graph: Path, beside: str, target: Path) -> None:
    """A save that has begun goes on though the SQLite file is locked, so this copies until nothing changes."""

    def stamps() -> dict[Path, tuple[int, int]]:
        return {path: stamp_of(path) for path in [*graph.glob("*"), *graph.parent.glob(beside)]}

    for _ in range(MAX_COPIES):
        before = stamps()
        with suppress(FileNotFoundError):
            for path in before:
                (copy := target / path.relative_to(graph.parent)).parent.mkdir(exist_ok=True)
                shutil.copyfile(path, copy)
        if stamps() == before:
            return
    raise StorageError(f"{graph} kept changing while it was copied")


def _check_room(folder: Path, target: Path, needed: int) -> None:
    if shutil.disk_usage(target).free < needed + SPARE_DISK_BYTES:
        raise StorageError(
            f"Chroma changes a folder that it opens, so {folder} is read from a copy. That needs "
            f"{(needed + SPARE_DISK_BYTES) // 2**20:,} MB in {target.parent}; set TMPDIR to a place with more room"
        )
