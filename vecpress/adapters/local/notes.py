"""The local store's table of notes: what it says of itself, as containers by name."""

from sqlite3 import Connection
from typing import Any

from vecpress import blobs


def read(connection: Connection, name: str) -> bytes | None:
    found = connection.execute("SELECT CAST(value AS BLOB) FROM notes WHERE name = ?", (name,)).fetchone()
    return found[0] if found else None


def write(connection: Connection, name: str, value: bytes | None) -> None:
    connection.execute("DELETE FROM notes WHERE name = ?", (name,))
    if value is not None:
        connection.execute("INSERT INTO notes VALUES (?, ?)", (name, value))


def read_json(connection: Connection, name: str) -> dict[str, Any] | None:
    note = read(connection, name)
    return None if note is None else blobs.unpack(name, note)[0]


def write_json(connection: Connection, name: str, value: dict[str, Any] | None) -> None:
    write(connection, name, None if value is None else blobs.pack(name, value, {}))
