"""What has changed in a table, told from transaction ids. docs/layouts/postgres.md gives the reasoning.

Each row, and each tombstone, is stamped with the transaction that wrote it. A cursor is a list of three strings:

- the *history*, which differs after anything that gives stamps another meaning or gets past the triggers;
- the *pending* transactions, which had not ended. Those that end later are the ones whose stamps are looked up;
- a *digest* of the unsettled rows, whose stamps cannot tell whether they are visible. These are the rows of the
  connection's own open transaction, recent rows on a standby, and all rows under row-level security. They are compared
  one by one when the digest differs.
"""

import threading
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cachetools import LRUCache

from vecpress.adapters.postgres.connections import Connections, Row
from vecpress.adapters.postgres.schema import ROW_VERSION, STAMP, Table
from vecpress.adapters.postgres.values import key_of, text_array, to_content, to_id
from vecpress.adapters.protocol import Adapter, ChangeFeed, Changes, Cursor, StaleManifestError
from vecpress.adapters.rows import Rows
from vecpress.records import Content, Id

MAX_CHANGES = 100_000  # for more, the index is built anew, which reads the table a part at a time
KEPT_LISTINGS = 4
NO_ROWS = "0"  # the digest
Listing = dict[Id, int]  # unsettled rows, and a hash of which version of each is visible


class _State(NamedTuple):
    """The last row of the function `poll`."""

    table: (
        str | None
    )  # its file, and the versions of its triggers. None, and the next three too, if nothing has happened
    is_later: bool  # False on a standby that lags behind the cursor, or in a transaction with an older snapshot
    pending: str
    unsettled: str | None  # a range of stamps, or None for all rows
    server: bytes  # when it last started or recovered from a crash, and the database's name
    snapshot: str

    @property
    def history(self) -> str:
        return f"{self.server.hex()} {self.table}"


class PostgresFeed(ChangeFeed):
    """The feed of one store's table, for whichever role and transaction the connection has at each call."""

    durable = True

    def __init__(self, adapter: Adapter, connections: Connections, table: Table, cache: Path | None) -> None:
        self._adapter, self._connections, self._table, self.cache = adapter, connections, table, cache
        self._poll_statement = f"SELECT * FROM {table.poll}($1, $2, $3, $4)"
        self._listings: LRUCache[str, Listing] = LRUCache(KEPT_LISTINGS)
        self._listings_lock = threading.Lock()
        # A cursor without unsettled rows, and the last state in which it was current.
        self._quiet: tuple[Cursor, _State | None] = None, None

    def cursor(self) -> Cursor:
        with self._connections.session():
            _, state = self._poll(None, [], 0)
            return [state.history, state.pending, self._remember(self._listing(state))]

    def since(self, cursor: Cursor) -> Changes | None:
        try:
            with self._connections.session():
                return self._changes(cursor)
        except StaleManifestError:
            return None

    def fetch(self, adapter: Adapter, ids: list[Any], cursor: Cursor) -> Sequence[Content | None] | None:
        try:
            rows, state = self._poll(cursor, list(map(key_of, ids)), 1)
            if not _continues(cursor, state) or any(row[5] for row in rows) or self._digest(state) != cursor[2]:
                return None
        except StaleManifestError:
            return None
        self._note_current(cursor, state)
        found = {content[0]: content for content in map(to_content, rows)}
        return list(map(found.get, ids))

    def _poll(self, cursor: Cursor, keys: list[str], most: int) -> tuple[list[Row], _State]:
        quiet, last = self._quiet
        last = last if cursor == quiet else None
        unseen, snapshot = (last.pending, last.snapshot) if last else (cursor and cursor[1], None)
        rows = self._connections.query(self._poll_statement, unseen, text_array(keys), str(most), snapshot)
        state = _State(*rows.pop())
        return rows, last if last and state.table is None and state.server == last.server else state

    def _note_current(self, cursor: Cursor, state: _State) -> None:
        """The next poll then skips the transactions that have ended without a change, and all else if none has."""
        if state.unsettled == "empty":
            self._quiet = cursor, state

    def _changes(self, cursor: Cursor) -> Changes | None:
        rows, state = self._poll(cursor, [], MAX_CHANGES)
        if not _continues(cursor, state) or len(rows) >= MAX_CHANGES or any(row[5] == "pruned" for row in rows):
            return None
        changed = [row for row in rows if row[5] == "written"]
        written = Rows(list(map(to_content, changed)), [row[4] for row in changed])
        # These are read again. Not even a tombstone proves a row gone: a restore brings stamps of another server.
        doubtful = dict.fromkeys(to_id(row[0], row[1]) for row in rows if row[5] == "deleted")
        with self._listings_lock:
            before = {} if cursor[2] == NO_ROWS else self._listings.get(cursor[2])
        listing = before if before and self._digest(state) == cursor[2] else self._listing(state)
        if before is None and _digest_of(listing) != cursor[2]:
            return None
        if before is not None and listing is not before:
            doubtful |= {id: None for id in (*before, *listing) if before.get(id) != listing.get(id)}
        for id in written.ids:
            doubtful.pop(id, None)
        if len(doubtful) >= MAX_CHANGES:
            return None
        present = self._adapter.read(list(doubtful)) if doubtful else Rows([], [])
        deleted = list(doubtful.keys() - set(present.ids))
        for id in deleted if state.unsettled is None else ():
            listing.pop(id, None)  # hidden since it was listed, and perhaps not for good
        written = Rows(written.contents + present.contents, written.codes + present.codes)
        reached = [state.history, state.pending, self._remember(listing)]
        self._note_current(reached, state)
        return Changes(reached, written, deleted)

    def _unsettled(self, state: _State, columns: str) -> list[Row]:
        """`columns` of the unsettled rows and tombstones, which have an id and a `version`."""
        select = f"SELECT coalesce(long_id, id) AS id, id_is_integer, {ROW_VERSION} AS version FROM"
        if state.unsettled is None:
            return self._connections.query(f"SELECT {columns} FROM ({select} {self._table.sql}) found")
        if state.unsettled == "empty":
            return []
        stamped = f"WHERE {STAMP} >= lower($1::int8range) AND {STAMP} < upper($1::int8range) AND id IS NOT NULL"
        both = f"{select} {self._table.sql} {stamped} UNION ALL {select} {self._table.deleted} {stamped}"
        return self._connections.query(f"SELECT {columns} FROM ({both}) found", state.unsettled)

    def _digest(self, state: _State) -> str:
        rows = self._unsettled(state, "sum(version)::text")
        return (rows and rows[0][0]) or NO_ROWS

    def _listing(self, state: _State) -> Listing:
        listing = Counter[Id]()
        for text, is_integer, version in self._unsettled(state, "*"):
            listing[to_id(text, is_integer)] += version
        return listing

    def _remember(self, listing: Listing) -> str:
        digest = _digest_of(listing)
        if listing:
            with self._listings_lock:
                self._listings[digest] = listing
        return digest


def _digest_of(listing: Listing) -> str:
    return str(sum(listing.values()))


def _continues(cursor: Cursor, state: _State) -> bool:
    return state.history == cursor[0] and (state.is_later or state.unsettled is None)
