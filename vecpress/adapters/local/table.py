"""The local store's tables of records, codes and notes, under checksums. A record keeps its `row`."""

import re
from collections.abc import Iterable, Sequence
from sqlite3 import Connection
from typing import Any
from zlib import crc32

from orjson import dumps, loads

from vecpress.adapters.rows import DAMAGED, FLOAT_TAG, Code
from vecpress.errors import FormatError
from vecpress.records import Content, Id
from vecpress.records.filters import Comparison

MAX_PARAMETERS = 900  # of one statement
GLOB_LENGTH = 64  # characters of a substring
_RECORDS = "SELECT row, id, document, metadata, checksum FROM records"
_SIGNED_LIMIT = 2**63
_CRC_OF_SEALED = 0x2144DF1C  # the CRC-32 of any bytes that end in their own

Texts = tuple[Id, str | None, str | None]
Found = dict[int, Content]  # by row


def put_records(connection: Connection, rows: Sequence[int], contents: Sequence[Content]) -> None:
    stored = []
    for row, (id, document, metadata) in zip(rows, contents, strict=True):
        key, text = id if type(id) is str else _key(id), dumps(metadata).decode() if metadata else None
        stored.append((row, key, document, text, _checksum(row, key, document, text)))
    _insert(connection, "REPLACE INTO records (row, id, document, metadata, checksum)", stored)


def put_codes(connection: Connection, rows: Sequence[int], codes: Sequence[Code]) -> None:
    # sqlite3 binds a bytearray at once, and asks for an adapter of bytes first.
    sealed = [
        (row, code if code is None else bytearray(code) + crc32(code, row).to_bytes(4, "little"))
        for row, code in zip(rows, codes, strict=True)
    ]
    _insert(connection, "REPLACE INTO codes", sealed)


def delete(connection: Connection, rows: list[int]) -> None:
    for name in "records", "codes":
        select_in(connection, f"DELETE FROM {name} WHERE row IN", rows)


def by_row(connection: Connection, rows: list[int]) -> Found:
    """Those of `rows` that exist."""
    return _checked(select_in(connection, f"{_RECORDS} WHERE row IN", rows))


def texts(connection: Connection, rows: list[int]) -> dict[int, Texts]:
    """The same, with their metadata still as JSON."""
    return _checked_texts(select_in(connection, f"{_RECORDS} WHERE row IN", rows))


def by_id(connection: Connection, ids: list[Id]) -> Found:
    """Those of the distinct `ids` that exist, as far as the index of ids is whole."""
    return _checked(
        select_in(connection, f"{_RECORDS} WHERE id IN", [id if type(id) is str else _key(id) for id in ids])
    )


def check_absent(connection: Connection, ids: Iterable[Id]) -> None:
    """A look-up that a damaged entry of the index misleads ends beside that entry, which then fails its check."""
    before, after = (
        f"{_RECORDS} WHERE id < ?1 ORDER BY id DESC LIMIT 1",
        f"{_RECORDS} WHERE id > ?1 ORDER BY id LIMIT 1",
    )
    for id in ids:
        for row, *record in connection.execute(
            f"SELECT * FROM ({before}) UNION ALL SELECT * FROM ({after})", [_key(id)]
        ):
            if _checksum(row, *record[:3]) != record[3] or record[0] == _key(id):
                raise _damaged(row)


def between(connection: Connection, start: int, stop: int, limit: int) -> Found:
    """The first records from row `start` and before `stop`."""
    query = f"{_RECORDS} WHERE row >= ? AND row < ? ORDER BY row LIMIT ?"
    return _checked(connection.execute(query, (start, stop, limit)))


def with_text(connection: Connection, test: Comparison) -> list[Id]:
    """The ids of the records whose text passes a substring or regex `test`, in the order first written."""
    if test.operator == "regex":
        texts, search = connection.execute("SELECT id, document FROM records ORDER BY row"), test.value.search
        return [_id(key) for key, text in texts if text is not None and search(text)]
    # GLOB takes half the time of instr, but it stops at a null character, as printf does, and takes no long pattern.
    start = re.sub(r"[*?[]", r"[\g<0>]", test.value[:GLOB_LENGTH].partition("\0")[0])
    may_hold = "document GLOB ? OR document != printf('%s', document)"
    query = f"SELECT id FROM records WHERE ({may_hold}) AND instr(document, ?) ORDER BY row"
    return [_id(key) for (key,) in connection.execute(query, (f"*{start}*", test.value))]


def codes(connection: Connection, rows: list[int]) -> list[Code]:
    """The stored codes of rows that exist."""
    if len(rows) > 1 and max(rows) - min(rows) < 2 * len(rows):
        found = connection.execute("SELECT row, code FROM codes WHERE row BETWEEN ? AND ?", (min(rows), max(rows)))
    else:
        found = select_in(connection, "SELECT row, code FROM codes WHERE row IN", rows)  # type: ignore[assignment]
    sealed = dict(found)
    return [None if (code := sealed.get(row, DAMAGED)) is None else unsealed(row, code) for row in rows]


def waiting(connection: Connection) -> list[int]:
    return [row for (row,) in connection.execute("SELECT row FROM codes WHERE substr(code, 1, 3) = ?", [FLOAT_TAG])]


def unsealed(row: int, sealed: Any) -> bytes:
    return sealed[:-4] if type(sealed) is bytes and crc32(sealed, row) == _CRC_OF_SEALED else DAMAGED


def note(connection: Connection, name: str) -> bytes | None:
    found = connection.execute("SELECT CAST(value AS BLOB) FROM notes WHERE name = ?", (name,)).fetchone()
    return found[0] if found else None


def put_notes(connection: Connection, notes: dict[str, bytes]) -> None:
    connection.executemany("REPLACE INTO notes VALUES (?, ?)", notes.items())


def select_in(connection: Connection, query: str, values: Sequence[Any]) -> list[Any]:
    """The rows of a query that ends in `IN`, for any number of values."""
    if len(values) <= MAX_PARAMETERS:
        return connection.execute(f"{query} ({'?,' * (len(values) - 1)}?)", values).fetchall() if values else []
    chunks = (values[start : start + MAX_PARAMETERS] for start in range(0, len(values), MAX_PARAMETERS))
    return [row for chunk in chunks for row in select_in(connection, query, chunk)]


def _insert(connection: Connection, statement: str, rows: Sequence[tuple[Any, ...]]) -> None:
    if rows:
        connection.executemany(f"{statement} VALUES ({'?,' * (len(rows[0]) - 1)}?)", rows)


def _key(id: Id) -> Id | bytes:
    """SQLite's integers are signed, so a larger id is kept as a blob, which no other id is."""
    return id if isinstance(id, str) or id < _SIGNED_LIMIT else id.to_bytes(8)


def _id(key: Any) -> Id:
    return int.from_bytes(key) if type(key) is bytes else key


def _checksum(row: int, key: Any, document: Any, text: Any) -> int:
    return crc32(f"{row}{key!a}{document}{text}".encode())


def _checked(found: Iterable[Any]) -> Found:
    return {row: (id, text, loads(json) if json else {}) for row, (id, text, json) in _checked_texts(found).items()}


def _checked_texts(found: Iterable[Any]) -> dict[int, Texts]:
    records: dict[int, Texts] = {}
    for row, key, document, text, checksum in found:
        if _checksum(row, key, document, text) != checksum:
            raise _damaged(row)
        records[row] = _id(key), document, text
    return records


def _damaged(row: int) -> FormatError:
    return FormatError(f"the store is damaged: the record in row {row} fails its checksum")
