"""The adapter of the local store. It is its own change feed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from sqlite3 import Connection
from typing import Any

import orjson
from cachetools import FIFOCache

from vecpress import blobs
from vecpress.adapters.backend import IN_MEMORY
from vecpress.adapters.local import changes, folders, table
from vecpress.adapters.local.changes import Head
from vecpress.adapters.local.database import FORMAT_VERSION, NEW_TABLES, Database
from vecpress.adapters.local.format_1 import OldStore
from vecpress.adapters.manifest import Manifest, States
from vecpress.adapters.protocol import SCAN_BATCH, Adapter, Changes, Cursor, NumberedFeed
from vecpress.adapters.rows import FLOAT_TAG, Rows
from vecpress.errors import FormatError
from vecpress.records import Content, Filter, Id
from vecpress.records.filters import DOCUMENT, Comparison

KEPT_ENTRIES = 256  # of changes, by a store in memory, which no other handle follows
RECENT_BYTES, RECORD_OVERHEAD = 16 * 2**20, 300
NO_STORE = Head(0, 0, 0, 0)


class LocalAdapter(Adapter, NumberedFeed):
    """The database's lock guards the connection and all that is derived from it."""

    durable = True

    def __init__(self, folder: Path | None = None) -> None:
        self.location = IN_MEMORY if folder is None else f"faiss:{folder}"
        self.feed, self._folder = self, folder and folder.absolute()
        self._database = Database(self._folder, self.location)
        self._head: Head | None = None  # None if it must be read again
        self._old: OldStore | None = None
        self._manifest: tuple[bytes, Manifest] | None = None
        self._written: tuple[Cursor, Changes] | None = None  # this handle's last write, after that cursor
        self._recent: FIFOCache[int, table.Texts] = FIFOCache(RECENT_BYTES, _size)  # the records of recent hits
        self._recent_at: Cursor = None
        self._has_floats_cached = False

    @property
    def cache(self) -> Path | None:  # type: ignore[override]
        """None once the folder has moved, as its place may be another store's."""
        is_usable = not self._old and self._database.is_in_place()
        return self._folder / folders.INDEX_NAME if self._folder and is_usable else None

    def load(self) -> Manifest | None:
        if self._folder and not self._database.exists():
            folders.check_vacant(self._folder, self.location)
            return None
        with self.transaction(write=False) as connection:
            if self._old:
                return self._old.manifest
            if (note := table.note(connection, "manifest")) is None:
                if self._head != NO_STORE:
                    raise FormatError(f"{self.location} is damaged: its manifest is missing")
                return None
            if self._manifest is None or self._manifest[0] != note:
                self._manifest = note, Manifest.from_json(blobs.unpack("manifest", note)[0].get("json", ""))
            return self._manifest[1]

    def create(self, manifest: Manifest, states: States) -> Manifest | None:
        self._database.create()
        return super().create(manifest, states)

    def save(self, manifest: Manifest, states: States) -> None:
        with self.transaction(write=True) as connection:
            table.put_notes(
                connection, {**states, "manifest": blobs.pack("manifest", {"json": manifest.to_json()}, {})}
            )
            if self._head == NO_STORE:
                self._head = changes.append(connection, NO_STORE, 0, (), ())

    def read_state(self, name: str) -> bytes | None:
        with self.transaction(write=False) as connection:
            return self._old.states.get(name) if self._old else table.note(connection, name)

    def write(self, rows: Rows) -> None:
        with self.transaction(write=True) as connection:
            head, ids = self._now(connection), rows.ids
            old = table.by_id(connection, ids) if head.records else {}
            numbers = list(range(head.next_row, head.next_row + len(ids) - len(old)))
            if old:
                known, new = {content[0]: row for row, content in old.items()}, iter(numbers)
                numbers = [known[id] if id in known else next(new) for id in ids]
                changed = [at for at, row in enumerate(numbers) if not _is_same(old.get(row), rows.contents[at])]
                table.put_records(connection, [numbers[at] for at in changed], [rows.contents[at] for at in changed])
            else:
                table.put_records(connection, numbers, rows.contents)
            table.put_codes(connection, numbers, rows.codes)
            self._log(connection, head, Rows(rows.contents, rows.codes, None, numbers), list(old), [])
            self._note_floats(rows)

    def delete(self, ids: list[Id]) -> int:
        with self.transaction(write=True) as connection:
            if rows := list(self._by_id(connection, ids)):
                table.delete(connection, rows)
                self._log(connection, self._now(connection), Rows([], []), [], rows)
            return len(rows)

    def read(self, ids: list[Id]) -> Rows:
        with self.transaction(write=False) as connection:
            return self._rows(connection, self._by_id(connection, ids))

    def read_contents(self, ids: list[Id]) -> list[Content]:
        with self._database as connection:
            if len(ids) <= table.MAX_PARAMETERS and not self._database.is_frozen:  # one statement sees one moment
                found = table.by_id(connection, ids)
                if len(found) == len(ids):
                    return list(found.values())
            with self.transaction(write=False) as connection:
                return list(self._by_id(connection, ids).values())

    def read_numbers(self, numbers: list[int]) -> Rows:
        with self.transaction(write=False) as connection:
            return self._rows(connection, table.by_row(connection, numbers))

    def numbers_of(self, ids: list[Id]) -> list[int]:
        with self.transaction(write=False) as connection:
            return list(self._by_id(connection, ids))

    def scan(self, where: Filter | None, batch_size: int) -> Iterator[Rows]:
        """In the order first written. No lock is held between batches; records added meanwhile are left out."""
        with self.transaction(write=False) as connection:
            first, start, seen = self._now(connection), 0, 0
        while True:
            with self.transaction(write=False) as connection:
                rows = self._rows(connection, table.between(connection, start, first.next_row, batch_size))
                if not rows.numbers:
                    if self._head == first and seen != first.records:
                        raise self._disagreement()
                    return
            start, seen = rows.numbers[-1] + 1, seen + len(rows)
            yield rows

    def matching(self, where: Filter) -> list[Id]:
        if isinstance(where, Comparison) and where.field == DOCUMENT and where.operator in ("substring", "regex"):
            with self.transaction(write=False) as connection:
                return table.with_text(connection, where)
        return super().matching(where)

    def count(self, where: Filter | None) -> int:
        if where is not None:
            return super().count(where)
        with self._database as connection:
            return self._now(connection).records

    def waiting(self) -> list[Id]:
        with self.transaction(write=False) as connection:
            if self._old:
                return super().waiting()
            return [content[0] for content in table.by_row(connection, table.waiting(connection)).values()]

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[Connection]:
        with self._database:
            is_outermost, upgraded = not self._database.connection.in_transaction, False
            try:
                with self._database.transaction(write=write) as connection:
                    if is_outermost or self._head is None:
                        self._now(connection)
                    if write and self._old:
                        upgraded = self._upgrade(connection, self._old)
                    yield connection
            except BaseException:
                if write:
                    self._head = self._written = None
                raise
            if upgraded:
                self._delete_files("index-*.vecpress*")
            if is_outermost and self._has_floats_cached:
                self._has_floats_cached = False
                self._database.release_memory()

    def cursor(self) -> Cursor:
        with self._database as connection:
            return self._now(connection).cursor

    def since(self, cursor: Cursor) -> Changes | None:
        with self.transaction(write=False) as connection:
            found = self._since(connection, cursor)
            if found and cursor == self._recent_at:
                for row in chain(found.written.numbers or (), found.deleted) if self._recent else ():
                    self._recent.pop(row, None)
                self._recent_at = found.cursor
            return found

    def fetch(self, adapter: Adapter, ids: list[Any], cursor: Cursor) -> Sequence[Content | None] | None:
        with self._database as connection:
            if cursor != self._recent_at:
                self._recent, self._recent_at = FIFOCache(RECENT_BYTES, _size), cursor
            recent = self._recent
            found = {row: recent[row] for row in ids if row in recent}
            read = table.texts(connection, [row for row in ids if row not in found]) if len(found) < len(ids) else {}
            if self._now(connection).cursor != cursor:
                return None
            for row, texts in read.items():
                found[row] = recent[row] = texts
        if len(found) < len(ids):
            raise self._disagreement()
        return [(id, text, orjson.loads(json) if json else {}) for id, text, json in map(found.__getitem__, ids)]

    def saved(self, cursor: Cursor) -> None:
        with self.transaction(write=True) as connection:
            changes.forget_before(connection, cursor[0])
        self._delete_files("index-*.vecpress*", f"{folders.INDEX_NAME}.*")
        self._database.trim_log()

    def size(self) -> int:
        """The bytes of the SQLite file, once its write-ahead log is folded in."""
        return self._database.size()

    def details(self) -> dict[str, Any]:
        if self._folder is None:
            return {"disk_bytes": 0, "ram_bytes": self.size()}
        indexes = 0
        with suppress(FileNotFoundError):  # another process has just replaced one
            indexes = sum(path.stat().st_size for path in self._folder.glob("index*.vecpress"))
        return {"disk_bytes": self.size() + indexes}

    def close(self) -> None:
        self._database.close()
        self._old = self._written = None

    def _now(self, connection: Connection) -> Head:
        """Call it with the lock held."""
        if self._database.changed() or self._head is None:
            self._head = None
            with self._database.transaction(write=False) as connection:
                if self._folder and connection.execute("PRAGMA user_version").fetchone() == (1,):
                    self._old = OldStore(connection, self._folder)
                    self._head = self._old.head
                else:
                    is_new = not any(
                        connection.execute(f"SELECT 1 FROM {name} LIMIT 1").fetchone()
                        for name in ("notes", "changes", "records")
                    )
                    self._old, self._head = None, NO_STORE if is_new else changes.head(connection)
        return self._head

    def _since(self, connection: Connection, cursor: Cursor) -> Changes | None:
        now, written, self._written = self._now(connection).cursor, self._written, None
        if cursor == now:
            return Changes(now, Rows([], []), ())
        if written and (written[0], written[1].cursor) == (cursor, now):
            return written[1]
        if self._old or (found := changes.since(connection, cursor)) is None:
            return None
        rows = self.read_numbers(found[0])
        if len(rows) != len(found[0]):
            raise self._disagreement()
        return Changes(now, rows, found[1])

    def _upgrade(self, connection: Connection, old: OldStore) -> bool:
        for statement in NEW_TABLES:
            connection.execute(statement)
        old.move_codes(connection)
        connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        self._old, self._head = None, changes.append(connection, old.head, 0, (), ()) if old.manifest else NO_STORE
        if old.manifest:
            self.save(old.manifest, old.states)
        return True

    def _log(
        self, connection: Connection, before: Head, written: Rows, replaced: list[int], deleted: list[int]
    ) -> None:
        self._head = changes.append(connection, before, len(written) - len(replaced), replaced, deleted)
        self._written = before.cursor, Changes(self._head.cursor, written, deleted)
        if self._folder is None:
            if self._head.entry % KEPT_ENTRIES == 0:
                changes.forget_before(connection, self._head.entry - KEPT_ENTRIES)
            self._written = self._written if len(written) <= SCAN_BATCH else None  # nobody may come for it

    def _by_id(self, connection: Connection, ids: list[Id]) -> table.Found:
        found = table.by_id(connection, ids)
        if len(found) != len(ids):
            table.check_absent(connection, set(ids).difference(content[0] for content in found.values()))
        return found

    def _rows(self, connection: Connection, found: table.Found) -> Rows:
        numbers = list(found)
        rows = Rows(list(found.values()), (self._old or table).codes(connection, numbers), None, numbers)
        self._note_floats(rows)
        return rows

    def _note_floats(self, rows: Rows) -> None:
        """SQLite's cache would hold a second copy of the floats that a small store has in memory."""
        if len(rows) >= 16 and (rows.codes[0] or b"").startswith(FLOAT_TAG):
            self._has_floats_cached = True

    def _delete_files(self, *patterns: str) -> None:
        for path in (path for pattern in patterns for path in self._folder.glob(pattern)) if self._folder else ():
            with suppress(OSError):  # Windows keeps a file that is mapped; the next save tries again
                path.unlink()

    def _disagreement(self) -> FormatError:
        return FormatError(f"{self.location} is damaged: its log of changes and its records disagree")


def _size(texts: table.Texts) -> int:
    return min(RECORD_OVERHEAD + len(texts[1] or "") + len(texts[2] or ""), RECENT_BYTES)


def _is_same(old: Content | None, new: Content) -> bool:
    """Python's own comparison takes 1, 1.0 and True for the same."""
    return old is not None and old[1] == new[1] and orjson.dumps(old[2]) == orjson.dumps(new[2])
