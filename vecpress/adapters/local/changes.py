"""The local store's table of changes: each write adds an entry, from which other handles catch up."""

import random
from collections.abc import Sequence
from sqlite3 import Connection
from typing import Any, NamedTuple

import numpy as np
import xxhash

from vecpress.errors import FormatError

_tokens = random.SystemRandom()


class Head(NamedTuple):
    """The store after an entry."""

    entry: int
    token: int  # random, so that a restored or rolled-back file never passes for the one that a cursor saw
    next_row: int
    records: int

    @property
    def cursor(self) -> list[int]:
        return [self.entry, self.token]


def head(connection: Connection) -> Head:
    last = connection.execute("SELECT * FROM changes ORDER BY entry DESC LIMIT 1").fetchone()
    if last is None:
        raise FormatError("the store is damaged: its table of changes is empty")
    return Head(*checked_entry(last)[:4])


def append(connection: Connection, before: Head, added: int, replaced: Sequence[int], deleted: Sequence[int]) -> Head:
    """Log a write that `added` so many records, in the next rows."""
    after = Head(
        before.entry + 1, _tokens.getrandbits(62), before.next_row + added, before.records + added - len(deleted)
    )
    entry = (*after, *(np.array(rows, "<i8").tobytes() for rows in (replaced, deleted)))
    connection.execute("INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?, ?)", (*entry, _checksum(entry)))
    return after


def since(connection: Connection, cursor: list[int]) -> tuple[list[int], list[int]] | None:
    """The rows that were written after `cursor`, and those that were deleted; None if it is not in the table."""
    entries = list(
        map(checked_entry, connection.execute("SELECT * FROM changes WHERE entry >= ? ORDER BY entry", cursor[:1]))
    )
    if not entries or list(entries[0][:2]) != cursor or entries[-1][0] != cursor[0] + len(entries) - 1:
        return None
    replaced, deleted = (np.frombuffer(b"".join(entry[part] for entry in entries[1:]), "<i8") for part in (4, 5))
    written = np.setdiff1d(np.append(replaced, np.arange(entries[0][2], entries[-1][2])), deleted)
    return written.tolist(), deleted.tolist()


def forget_before(connection: Connection, entry: int) -> None:
    connection.execute("DELETE FROM changes WHERE entry < ?", (entry,))


def checked_entry(entry: tuple[Any, ...]) -> tuple[Any, ...]:
    """An entry, which begins with its number and ends in its checksum."""
    if _checksum(entry[:-1]) != entry[-1]:
        raise FormatError(f"the store is damaged: entry {entry[0]} of its log fails its checksum")
    return entry


def _checksum(entry: tuple[Any, ...]) -> int:
    digest = xxhash.xxh3_64(repr([len(part) if type(part) is bytes else part for part in entry]).encode())
    for part in entry:
        if type(part) is bytes:
            digest.update(part)
    return digest.intdigest() >> 1
