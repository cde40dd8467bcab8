"""A local store of format 1, whose codes are in a snapshot of the index and a journal. Its first write upgrades it."""

from contextlib import suppress
from pathlib import Path
from sqlite3 import Connection
from typing import Any

import numpy as np

from vecpress import blobs
from vecpress.adapters import format_1
from vecpress.adapters.local import table
from vecpress.adapters.local.changes import Head, checked_entry
from vecpress.adapters.manifest import Manifest
from vecpress.adapters.rows import DAMAGED, Code, tagged
from vecpress.codecs import Codec, load_codec
from vecpress.errors import FormatError, InputError, StorageError
from vecpress.index import VectorIndex

UPGRADE_ROWS = 8192


class OldStore:
    """What such a store holds at one moment, beside its table of records, which format 2 has kept."""

    def __init__(self, connection: Connection, folder: Path) -> None:
        self._folder = folder
        self._index: VectorIndex | None = None
        self.manifest: Manifest | None = None
        self.states: dict[str, bytes] = {}
        self._tag, codec = b"", None
        if description := table.note(connection, "description"):
            self.manifest, self.states, self._tag = format_1.convert(description, _json(connection, "migration"))
            codec = load_codec(blobs.unpack("store", description)[1]["codec"].tobytes())
        elif (plan := _json(connection, "plan")) is not None:
            chosen = {name: value for name, value in plan.items() if value is not None}
            self.manifest = Manifest(uid="format-1", **chosen)
        self.head = self._replay(connection, codec)

    def codes(self, connection: Connection, rows: list[int]) -> list[Code]:
        """The stored codes of rows that exist."""
        sealed = dict(table.select_in(connection, "SELECT row, refine FROM records WHERE row IN", rows))
        present = [row for row in rows if sealed[row] is not None]
        first: list[bytes] = []
        with suppress(InputError):
            first = tagged(self._tag, self._index.codes(present)) if self._index is not None and present else []
        if len(first) != len(present):
            raise FormatError(f"the store in {self._folder} is damaged: its index and its records disagree")
        refining = {row: sealed[row] and table.unsealed(row, sealed[row]) for row in present}
        found = {
            row: code + refining[row] if refining[row] or not sealed[row] else DAMAGED
            for row, code in zip(present, first, strict=True)
        }
        return list(map(found.get, rows))

    def move_codes(self, connection: Connection) -> None:
        """Fill the table of codes, and delete what format 2 does not have."""
        rows = [row for (row,) in connection.execute("SELECT row FROM records ORDER BY row")]
        for start in range(0, len(rows), UPGRADE_ROWS):
            some = rows[start : start + UPGRADE_ROWS]
            table.put_codes(connection, some, self.codes(connection, some))
        connection.execute("UPDATE records SET refine = NULL WHERE length(refine) > 0")
        connection.execute("DELETE FROM journal")
        connection.execute("DELETE FROM notes")

    def _replay(self, connection: Connection, codec: Codec | None) -> Head:
        """Entries are (number, next row, records, vectors, rows added, rows removed, codes added, checksum)."""
        entries = [checked_entry(entry) for entry in connection.execute("SELECT * FROM journal ORDER BY entry")]
        last: tuple[Any, ...] = (0, 0, 0, 0)
        if entries and entries[0][4] is None:
            self._index = self._snapshot(last := entries.pop(0), codec)
        elif codec:
            self._index = VectorIndex(codec)
        if entries and entries[-1][0] != last[0] + len(entries):
            raise FormatError(f"the store in {self._folder} is damaged: its journal lacks an entry")
        if entries and self._index is not None:
            added, removed = (np.frombuffer(b"".join(entry[part] for entry in entries), "<i8") for part in (4, 5))
            codes = np.frombuffer(b"".join(entry[6] for entry in entries), np.uint8)
            self._index.add(added, codes.reshape(len(added), self._index.codec.code_size))
            self._index.remove(removed)
        entry, next_row, records = (entries[-1] if entries else last)[:3]
        if connection.execute("SELECT 1 FROM records WHERE row >= ?", [next_row]).fetchone():
            raise FormatError(f"the store in {self._folder} is damaged: its journal ends before its records do")
        return Head(entry, 0, next_row, records)

    def _snapshot(self, entry: tuple[Any, ...], codec: Codec | None) -> VectorIndex:
        path = self._folder / f"index-{entry[0]}.vecpress"
        try:
            header, arrays = blobs.read(path, "snapshot")
        except StorageError as error:
            if path.exists():
                raise
            raise FormatError(f"the store is damaged: {path} is missing") from error
        if codec is not None and header.get("codec") == codec.fingerprint:
            index = VectorIndex.from_parts(header, arrays, codec)
            if len(index) == entry[3]:
                return index
        raise FormatError(f"the store is damaged: {path} does not belong to it")


def _json(connection: Connection, name: str) -> dict[str, Any] | None:
    note = table.note(connection, name)
    return None if note is None else blobs.unpack(name, note)[0]
