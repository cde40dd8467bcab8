"""The local store's table of records: ids, text, metadata and refining codes, under checksums.

A record's `row` is its id in the vector index. Rows only grow, and a replaced record gets a new one.
"""

from collections.abc import Iterable, Iterator, Sequence
from sqlite3 import Connection
from typing import Any
from zlib import crc32

import numpy as np
from orjson import dumps, loads

from vecpress.arrays import Bytes
from vecpress.errors import FormatError
from vecpress.records import Content, Id

MAX_PARAMETERS = 900  # of one statement
_STORED = "SELECT row, id, document, metadata, checksum, refine FROM records"
_SIGNED_LIMIT = 2**63
_CRC_OF_SEALED = 0x2144DF1C  # the CRC-32 of any bytes that end in their own

Texts = tuple[Id, str | None, str | None]  # a record with its metadata still as JSON
Stored = tuple[int, Content, bytes | None]  # row, record, and the `refine` column, which is None without a vector


def insert(connection: Connection, first_row: int, contents: list[Content], refine: Iterable[bytes | None]) -> None:
    """`refine` has None for a record without a vector, and otherwise its refining code, which may be empty."""

    def stored() -> Iterator[tuple[Any, ...]]:
        for row, ((id, document, metadata), code) in enumerate(zip(contents, refine, strict=True), first_row):
            key, text = _key(id), dumps(metadata).decode() if metadata else None
            checksum = _checksum(row, key, document, text)
            yield row, key, document, text, checksum, code and code + crc32(code, row).to_bytes(4, "little")

    connection.executemany("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?)", stored())


def delete(connection: Connection, rows: list[int]) -> None:
    _select_in(connection, "DELETE FROM records WHERE row IN", rows)


def rows_of(connection: Connection, ids: list[Id]) -> list[int]:
    """The rows of those `ids` that exist."""
    return [row for (row,) in _select_in(connection, "SELECT row FROM records WHERE id IN", list(map(_key, ids)))]


def rows_from(connection: Connection, start: int) -> list[int]:
    return [row for (row,) in connection.execute("SELECT row FROM records WHERE row >= ? ORDER BY row", (start,))]


def records_between(connection: Connection, start: int, stop: int, limit: int) -> list[Stored]:
    return _stored(
        connection.execute(f"{_STORED} WHERE row >= ? AND row < ? ORDER BY row LIMIT ?", (start, stop, limit))
    )


def records(connection: Connection, rows: list[int]) -> list[Stored]:
    """Those of the distinct `rows` that exist, ascending if they were given so."""
    return _stored(_select_in(connection, f"{_STORED} WHERE row IN", rows))


def records_of(connection: Connection, ids: list[Id]) -> list[Stored]:
    """Those of the distinct `ids` that exist."""
    return _stored(_select_in(connection, f"{_STORED} WHERE id IN", list(map(_key, ids))))


def texts(connection: Connection, rows: list[int]) -> list[tuple[int, Texts]]:
    """Those of `rows` that exist."""
    found = _select_in(connection, "SELECT row, id, document, metadata, checksum FROM records WHERE row IN", rows)
    return [
        (row, (_checked_id(row, key, document, text, crc), document, text)) for row, key, document, text, crc in found
    ]


def contents_from(connection: Connection, start: int) -> Iterator[list[Stored]]:
    """Every record from the row `start` on, in batches."""
    cursor = connection.execute(f"{_STORED} WHERE row >= ? ORDER BY row", (start,))
    return map(_stored, iter(lambda: cursor.fetchmany(256), []))


def refining_codes(connection: Connection, rows: list[int], size: int) -> Bytes:
    """The refining codes [len(rows), size] of rows that have them. `rows` may repeat."""
    found = dict(_select_in(connection, "SELECT row, refine FROM records WHERE row IN", sorted(set(rows))))
    return unsealed(rows, list(map(found.get, rows)), size)


def unsealed(rows: list[int], sealed: list[Any], size: int) -> Bytes:
    """The codes [len(rows), size] in values of the `refine` column."""
    for row, each in zip(rows, sealed, strict=True):
        if type(each) is not bytes or len(each) != size + 4 or crc32(each, row) != _CRC_OF_SEALED:
            raise _damaged(row)
    return np.frombuffer(b"".join(sealed), np.uint8).reshape(len(rows), size + 4)[:, :size]


def _select_in(connection: Connection, query: str, values: Sequence[Any]) -> list[Any]:
    """The rows of a query that ends in `IN`, for any number of values."""
    if len(values) <= MAX_PARAMETERS:
        return connection.execute(f"{query} ({'?,' * (len(values) - 1)}?)", values).fetchall() if values else []
    chunks = (values[start : start + MAX_PARAMETERS] for start in range(0, len(values), MAX_PARAMETERS))
    return [row for chunk in chunks for row in _select_in(connection, query, chunk)]


def _key(id: Id) -> Id | bytes:
    """SQLite's integers are signed, so a larger id is kept as a blob, which no other id is."""
    return id if isinstance(id, str) or id < _SIGNED_LIMIT else id.to_bytes(8)


def _checked_id(row: int, key: Any, document: Any, text: Any, checksum: Any) -> Id:
    if _checksum(row, key, document, text) != checksum:
        raise _damaged(row)
    return int.from_bytes(key) if type(key) is bytes else key


def _checksum(row: int, key: Any, document: Any, text: Any) -> int:
    return crc32(f"{row}{key!a}{document}{text}".encode())


def _stored(found: Iterable[Any]) -> list[Stored]:
    return [
        (row, (_checked_id(row, key, document, text, checksum), document, loads(text) if text else {}), sealed)
        for row, key, document, text, checksum, sealed in found
    ]


def _damaged(row: int) -> FormatError:
    return FormatError(f"the store is damaged: the record in row {row} fails its checksum")
