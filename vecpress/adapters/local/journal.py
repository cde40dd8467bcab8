"""The local store's vector index, made durable: a snapshot file, and a journal in SQLite of the changes since.

The journal's first entry names the snapshot. A code is in the snapshot or in the journal, never in both. Because
the journal shares a transaction with the records, the two cannot disagree, and other processes catch up from it.
"""

from contextlib import suppress
from pathlib import Path
from sqlite3 import Connection
from typing import Any, NamedTuple

import numpy as np
import xxhash

from vecpress import blobs
from vecpress.adapters.local import notes
from vecpress.arrays import Bytes, Ints
from vecpress.codecs import Codec
from vecpress.errors import FormatError, StorageError
from vecpress.index import VectorIndex

SNAPSHOT_PREFIX = "index-"
# A snapshot is written when the journal holds this share of the index, so a write's part of the cost is constant.
WRITING_SHARE, CLOSING_SHARE = 1 / 2, 1 / 256
WRITING_MINIMUM, CLOSING_MINIMUM = 2048, 128  # in rows
MAX_ENTRY_BYTES = 2**28  # SQLite's blobs end at 1 GB


class MissingSnapshotError(FormatError):
    """The journal names a file that is not there."""


class Totals(NamedTuple):
    """The store after a journal entry."""

    entry: int = 0
    next_row: int = 0
    records: int = 0
    vectors: int = 0


class Change(NamedTuple):
    records: int  # how many were inserted, with or without a vector
    added: Ints  # the rows of those that have one
    codes: Bytes
    removed: Ints


class Journal:
    """With no folder nothing is written. Until there is a codec there is no index."""

    def __init__(self, folder: Path | None) -> None:
        self.index: VectorIndex | None = None
        self.totals = Totals()
        self.snapshot = 0  # the entry at which it was taken; 0 if there is none
        self._folder = folder
        self._backlog = 0  # rows changed since the snapshot

    def catch_up(self, connection: Connection, codec: Codec | None) -> Ints | None:
        """Apply what others wrote. Returns the rows that they removed, or None if the index had to be reloaded."""
        reload = codec is not None and self.index is None
        since = 0 if reload else self.totals.entry
        entries = [
            _checked(*e) for e in connection.execute("SELECT * FROM journal WHERE entry > ? ORDER BY entry", (since,))
        ]
        if entries and entries[0][4] is None:
            reload, taken = True, Totals(*entries.pop(0)[:4])
            self.index = self._load(taken, codec)
            self.totals, self.snapshot, self._backlog = taken, taken.entry, 0
        elif reload:
            self.index = VectorIndex(codec) if codec else None
            self.totals, self.snapshot, self._backlog = Totals(), 0, 0
        if entries and entries[-1][0] != self.totals.entry + len(entries):
            raise FormatError(f"the store in {self._folder} is damaged: its journal lacks an entry")
        added, removed = (np.frombuffer(b"".join(entry[part] for entry in entries), "<i8") for part in (4, 5))
        if entries:
            codes = np.frombuffer(b"".join(entry[6] for entry in entries), np.uint8)
            self._apply(added, codes.reshape(len(added), codec.code_size if codec else 0), removed)
            self.totals = Totals(*entries[-1][:4])
        if reload and connection.execute("SELECT 1 FROM records WHERE row >= ?", [self.totals.next_row]).fetchone():
            raise FormatError(f"the store in {self._folder} is damaged: its journal ends before its records do")
        return None if reload else removed

    def append(self, connection: Connection, change: Change) -> None:
        """Apply a change and log it. If the transaction then fails, this journal must be dropped."""
        try:
            self._apply(change.added, change.codes, change.removed)
        except BaseException:  # Ctrl-C, say. A store in memory has no files to recover from.
            self._apply(change.added[:0], change.codes, change.added)
            raise
        entry, next_row, records, _ = self.totals
        records += change.records - len(change.removed)
        self.totals = Totals(entry + 1, next_row + change.records, records, len(self.index or ()))
        if self._folder is None:
            return
        # A snapshot organises the index, which a migration needs only once, at its end.
        is_due = self._is_long(WRITING_SHARE, WRITING_MINIMUM) and not notes.read(connection, "migration")
        if is_due or change.codes.nbytes > MAX_ENTRY_BYTES:
            self.take_snapshot(connection)
        else:
            added, removed = (rows.astype("<i8", copy=False).tobytes() for rows in (change.added, change.removed))
            self._log(connection, added, removed, change.codes.tobytes())

    def size(self) -> int:
        """The snapshot's bytes."""
        try:
            return self._path(self.snapshot).stat().st_size
        except FileNotFoundError:  # there is none, or another process has just replaced it
            return 0

    def slows_opening(self) -> bool:
        return self._is_long(CLOSING_SHARE, CLOSING_MINIMUM)

    def take_snapshot(self, connection: Connection) -> None:
        """Move the journal into a new file. It counts only once the transaction commits; then call `sweep`."""
        if self._folder is None or self.index is None:
            return
        self._delete(
            [path for path in self._folder.glob(f"{SNAPSHOT_PREFIX}*.vecpress*") if path != self._path(self.snapshot)]
        )
        if self.totals.entry == self.snapshot:
            return
        self.totals = self.totals._replace(entry=self.totals.entry + 1)
        header, arrays = self.index.to_parts()
        del arrays["codec"]  # the description has it, and it can take megabytes
        blobs.write(self._path(self.totals.entry), "snapshot", header | {"codec": self.index.codec.fingerprint}, arrays)
        connection.execute("DELETE FROM journal")
        self._log(connection, None, None, None)
        self.snapshot, self._backlog = self.totals.entry, 0

    def sweep(self, snapshot: int) -> None:
        """Delete a snapshot that a committed one has replaced."""
        self._delete([self._path(snapshot)])

    def _apply(self, added: Ints, codes: Bytes, removed: Ints) -> None:
        self._backlog += len(added) + len(removed)
        if self.index is not None and len(added):
            self.index.add(added, codes)
        if self.index is not None and len(removed):
            self.index.remove(removed)

    def _is_long(self, share: float, minimum: int) -> bool:
        return self.index is not None and self._backlog > max(minimum, share * len(self.index))

    def _log(self, connection: Connection, *blobs: bytes | None) -> None:
        entry = (*self.totals, *blobs)
        connection.execute("INSERT INTO journal VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (*entry, _checksum(entry)))

    def _load(self, taken: Totals, codec: Codec | None) -> VectorIndex:
        path = self._path(taken.entry)
        try:
            header, arrays = blobs.read(path, "snapshot")
        except StorageError as error:
            if path.exists():
                raise
            raise MissingSnapshotError(f"the store is damaged: {path} is missing") from error
        if codec is not None and header.get("codec") == codec.fingerprint:
            index = VectorIndex.from_parts(header, arrays, codec)
            if len(index) == taken.vectors:
                return index
        raise FormatError(f"the store is damaged: {path} does not belong to it")

    def _path(self, snapshot: int) -> Path:
        assert self._folder
        return self._folder / f"{SNAPSHOT_PREFIX}{snapshot}.vecpress"

    @staticmethod
    def _delete(paths: list[Path]) -> None:
        for path in paths:
            with suppress(OSError):  # Windows keeps a file that is mapped; the next snapshot tries again
                path.unlink()


def _checksum(entry: tuple[Any, ...]) -> int:
    digest = xxhash.xxh3_64(repr([len(part) if type(part) is bytes else part for part in entry]).encode())
    for part in entry:
        if type(part) is bytes:
            digest.update(part)
    return digest.intdigest() >> 1


def _checked(*entry: Any) -> tuple[Any, ...]:
    if _checksum(entry[:-1]) != entry[-1]:
        raise FormatError(f"the store is damaged: entry {entry[0]} of its journal fails its checksum")
    return entry
