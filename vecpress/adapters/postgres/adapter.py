"""A store as an ordinary table of ids, text, metadata and codes."""

import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

import orjson

from vecpress.adapters.backend import plain_collection
from vecpress.adapters.common.batches import by_size
from vecpress.adapters.manifest import Manifest, States
from vecpress.adapters.postgres import plain, schema
from vecpress.adapters.postgres.connections import MAX_ATTEMPTS, Connections, Row
from vecpress.adapters.postgres.feed import PostgresFeed
from vecpress.adapters.postgres.filters import condition
from vecpress.adapters.postgres.schema import COLUMNS, HAS_KEY, IS_WAITING, KEY, STAMP
from vecpress.adapters.postgres.values import (
    CONTENT_COLUMNS,
    ID_COLUMNS,
    key_of,
    keys_by_type,
    text_array,
    to_content,
    to_fields,
    to_id,
)
from vecpress.adapters.protocol import Adapter, Edit, StaleManifestError
from vecpress.adapters.rows import TAG_BYTES, Rows
from vecpress.errors import FormatError, StorageError, UnsupportedError
from vecpress.records import Content, Filter, Id

MANIFEST = "manifest"
ROWS_PER_STATEMENT = 10_000
_logger = logging.getLogger(__name__)

# $1 is a JSON array of [[id, id_is_integer, long_id, document, metadata], start, length], and $2 holds all the codes.
# Unless the states $3 all exist, nothing is written, and a row of nulls says so.
_WRITE = """
    WITH guard AS (SELECT count(*) = cardinality($3::text[]) AS holds FROM {states} WHERE name = ANY($3)),
    given AS (
        SELECT r->0->>0 AS id, (r->0->1)::boolean AS id_is_integer, r->0->>2 AS long_id, r->0->>3 AS document,
            r->0->4 AS metadata, substr($2, (r->1)::integer, (r->>2)::integer) AS code
        FROM jsonb_array_elements(convert_from($1, 'UTF8')::jsonb) r WHERE (SELECT holds FROM guard)),
    done AS ({action})
    {added} SELECT NULL, NULL FROM guard WHERE NOT holds"""
_INSERT = f"INSERT INTO {{table}} ({COLUMNS}) SELECT * FROM given ON CONFLICT ({KEY})"
_ADD = f"{_INSERT} DO NOTHING RETURNING {ID_COLUMNS}"
_REPLACE = f"""{_INSERT} DO UPDATE SET document = excluded.document, metadata = excluded.metadata, code = excluded.code,
    {STAMP} = excluded.{STAMP}"""
_RECODE = f"""UPDATE {{table}} t SET code = given.code, {STAMP} = DEFAULT FROM given
    WHERE (t.id, t.id_is_integer) = (given.id, given.id_is_integer)"""


class _Blocks(threading.local):
    """The calls of `transaction` that a thread is inside."""

    reading: ExitStack | None = None
    writing = False
    saved_notes = False  # whether the last `save` changed nothing but figures and names, as on opening or closing


class PostgresAdapter(Adapter):
    """The store in the table that the location of `connections` names. It closes them.

    Args:
        connections: The way to the database.
        read_only: Whether to leave missing triggers and functions missing.
        cache: A file in which the index is saved, so that the next process need not read every code.
    """

    def __init__(
        self, connections: Connections, *, read_only: bool = False, cache: str | os.PathLike[str] | None = None
    ) -> None:
        self._connections, self._read_only, self.location = connections, read_only, str(connections.location)
        self._table = schema.find_table(connections, connections.location.name or "")
        self._cache = None if cache is None else Path(cache).expanduser()
        self._inside = _Blocks()
        self.feed = PostgresFeed(self, connections, self._table, self._cache)
        self._identity, self._tags, self._carried = "", frozenset[bytes](), dict[str, Any]()

    def load(self) -> Manifest | None:
        table = self._table
        exists, has_stamps, has_bookkeeping, is_installed = schema.presence(self._connections, table)
        if not has_stamps:
            if exists or plain.find_collection(self._connections, self._table):
                raise plain_collection(self.location, f"{self.location}_small")
            return None
        text = self.read_state(MANIFEST) if has_bookkeeping else None
        if text is None:
            raise FormatError(
                f"the codes of {self.location} cannot be read without the tables {table.states} and {table.deleted} "
                "and their rows. Restore or rename all three tables together"
            )
        manifest = Manifest.from_json(text)
        if not is_installed:
            self._install()
        elif not schema.has_triggers(self._connections, table):
            _logger.warning("%s has disabled triggers, which slows searches until optimize() is called", self.location)
        self._adopt(manifest)
        return manifest

    def create(self, manifest: Manifest, states: States) -> Manifest | None:
        if manifest.index != "memory":
            raise UnsupportedError(f'{self.location} can only have index="memory": each client searches its own index')
        with schema.exclusive(self._connections, self._table, joins=False):
            if self.load() is None:
                schema.create(self._connections, self._table)
                self.save(manifest, states)
            return self.load()

    def save(self, manifest: Manifest, states: States) -> None:
        insert = f"INSERT INTO {self._table.states} VALUES ($1, $2) ON CONFLICT (name) DO"
        with self._connections.transaction(joins=True, writes=True):
            for name, state in {**states, _identity(manifest): b""}.items():
                self._connections.query(f"{insert} NOTHING", name, state)
            self._connections.query(f"{insert} UPDATE SET value = $2", MANIFEST, manifest.to_json().encode())
        self._inside.saved_notes = not states and (_identity(manifest), manifest.carried) == (
            self._identity,
            self._carried,
        )
        self._adopt(manifest)

    def read_state(self, name: str) -> bytes | None:
        rows = self._connections.query(f"SELECT value FROM {self._table.states} WHERE name = $1", name)
        return rows[0][0] if rows else None

    def write(self, rows: Rows) -> None:
        statements = self._statements(_REPLACE, rows)
        self._connections.write(lambda: self._run(statements), one_statement=len(statements) == 1)

    def edit(self, ids: list[Id], change: Callable[[list[Id], Rows], Edit]) -> None:
        def work() -> None:
            remaining = ids
            for _ in range(MAX_ATTEMPTS):
                if not (remaining := self._edit(remaining, change)):
                    return
            raise StorageError(
                f"cannot write to {self.location}: the id {remaining[0]!r} is taken by a row that this role may not "
                "change. Nothing was written"
            )

        self._connections.write(work)

    def read(self, ids: list[Id]) -> Rows:
        if self._inside.writing:
            schema.hold_writers(self._connections, self._table)
        return _to_rows(self._select("code", HAS_KEY, *keys_by_type(ids)))

    def read_contents(self, ids: list[Id]) -> list[Content]:
        return list(map(to_content, self._select("NULL", HAS_KEY, *keys_by_type(ids))))

    def scan(self, where: Filter | None, batch_size: int) -> Iterator[Rows]:
        return map(_to_rows, self._pages(f"{CONTENT_COLUMNS}, code", where, batch_size))

    def scan_codes(self, batch_size: int) -> Iterator[Rows]:
        for rows in self._pages(f"{ID_COLUMNS}, code", None, batch_size):
            yield Rows([(to_id(text, is_integer), None, {}) for text, is_integer, _ in rows], [row[2] for row in rows])

    def delete(self, ids: list[Id]) -> int:
        statement = (
            f"WITH gone AS (DELETE FROM {self._table.sql} WHERE {HAS_KEY} RETURNING 1) SELECT count(*) FROM gone"
        )
        rows = self._connections.write(
            lambda: self._connections.query(statement, *keys_by_type(ids)), one_statement=True
        )
        return int(rows[0][0])

    def transaction(self, *, write: bool) -> AbstractContextManager[Any]:
        return self._exclusive() if write else self._snapshots()

    def count(self, where: Filter | None) -> int:
        if where is not None:
            return super().count(where)
        return int(self._connections.query(f"SELECT count(*) FROM {self._table.sql}")[0][0])

    def waiting(self) -> list[Id]:
        """Without those that an open transaction has locked, for which a fit would have to wait."""
        statement = f"SELECT {ID_COLUMNS} FROM {self._table.sql} WHERE {IS_WAITING} FOR NO KEY UPDATE SKIP LOCKED"
        with self._connections.transaction(keeps=False):
            return [to_id(*row) for row in self._connections.query(statement)]

    def is_busy(self) -> bool:
        with self._connections.transaction(keeps=False):
            statement = "SELECT pg_try_advisory_xact_lock($1::bigint)"
            return self._connections.query(statement, self._table.lock_key) == [(False,)]

    def details(self) -> dict[str, Any]:
        table = self._table
        [(size,)] = self._connections.query(
            "SELECT sum(pg_total_relation_size(name))::bigint FROM unnest($1::text[]::regclass[]) name",
            [table.sql, table.states, table.deleted],
        )
        saved = self._cache.stat().st_size if self._cache and self._cache.exists() else 0
        return {"disk_bytes": size + saved}

    def optimize(self) -> None:
        table, query = self._table, self._connections.query
        owns = "SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = $1::text::regclass"
        if self._connections.in_transaction() or query(owns, table.sql) != [(True,)]:
            _logger.info("%s is vacuumed only by its owner, and outside a transaction", self.location)
            return
        if not schema.has_triggers(self._connections, table):
            self._install()
        # One tombstone without an id keeps the newest pruned stamp. Stamps in the future came with a restore.
        query(
            f"""WITH bounds AS (SELECT pg_snapshot_xmin(now)::text::bigint AS oldest,
                                       pg_snapshot_xmax(now)::text::bigint AS next FROM pg_current_snapshot() now),
                pruned AS (DELETE FROM {table.deleted} USING bounds WHERE {STAMP} < oldest OR {STAMP} >= next
                           RETURNING CASE WHEN {STAMP} < oldest THEN {STAMP} END AS stamp)
                INSERT INTO {table.deleted} SELECT max(stamp) FROM pruned HAVING max(stamp) IS NOT NULL"""
        )
        query(f"VACUUM (ANALYZE, SKIP_LOCKED) {table.sql}, {table.deleted}, {table.states}")

    def close(self) -> None:
        self._connections.close()

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        """Writers of rows wait only once `read` is called, so a block that just saves the manifest holds none up."""
        inside, outer = self._inside, self._inside.writing
        with self._connections.session(joins=True) as connection:
            began = not self._connections.in_transaction()
            inside.writing, inside.saved_notes = True, False
            try:
                with schema.exclusive(self._connections, self._table):
                    yield
            finally:
                inside.writing = outer
            saved_notes, inside.saved_notes = inside.saved_notes, False
            if began and saved_notes:
                connection.commit()  # the user has written nothing, and does not know that there is a transaction

    @contextmanager
    def _snapshots(self) -> Iterator[None]:
        """Only a scan takes several statements, so only a scan begins a transaction. It ends with the block."""
        outer = self._inside.reading
        with ExitStack() as self._inside.reading:
            try:
                yield
            finally:
                self._inside.reading = outer

    def _install(self) -> None:
        if self._read_only:
            raise FormatError(f"{self.location} lacks its functions. Open it once as its owner, for writing")
        _logger.warning("%s lacks its functions or triggers, which are created again", self.location)
        with schema.exclusive(self._connections, self._table, joins=False):
            schema.install(self._connections, self._table)

    def _adopt(self, manifest: Manifest) -> None:
        self._identity, self._carried = _identity(manifest), manifest.carried
        self._tags |= set(map(bytes.fromhex, manifest.codecs))

    def _select(self, code: str, clause: str, *parameters: Any) -> list[Row]:
        statement = f"SELECT {CONTENT_COLUMNS}, {code} FROM {self._table.sql} WHERE {clause}"
        return self._connections.query(statement, *parameters)

    def _pages(self, columns: str, where: Filter | None, size: int) -> Iterator[list[Row]]:
        """`columns`, which begin with `ID_COLUMNS`, of the rows that may pass."""
        parameters: list[Any] = []
        statement = f"SELECT {columns} FROM {self._table.sql} WHERE {condition(where, parameters)}"
        if self._inside.reading:
            self._inside.reading.enter_context(self._connections.transaction())
            yield from self._connections.batches(statement, parameters, size)
            return
        # Each page is a statement of its own, so that nothing is held open while the caller works.
        statement += (
            f" AND ({KEY}) > (${len(parameters) + 1}::text, ${len(parameters) + 2}) ORDER BY {KEY} LIMIT {size:d}"
        )
        last = "", False
        while rows := self._connections.query(statement, *parameters, *last):
            yield rows
            if len(rows) < size:
                return
            last = key_of(to_id(rows[-1][0], rows[-1][1])), rows[-1][1]

    def _edit(self, ids: list[Id], change: Callable[[list[Id], Rows], Edit]) -> list[Id]:
        """Returns the ids that had no record, and that another client has inserted meanwhile."""
        old = _to_rows(self._select("code", f"{HAS_KEY} ORDER BY {KEY} FOR NO KEY UPDATE", *keys_by_type(ids)))
        before = {content[0]: orjson.dumps(content) for content in old.contents}
        written, deleted = change(ids, old)
        positions: dict[str, list[int]] = {_RECODE: [], _REPLACE: [], _ADD: []}
        absent = set(ids) - before.keys()
        for position, content in enumerate(written.contents):
            is_same = before.get(content[0]) == orjson.dumps(content)
            positions[_ADD if content[0] in absent else _RECODE if is_same else _REPLACE].append(position)
        recoded, replaced, added = (written.take(each) for each in positions.values())
        recoded.contents = [(id, None, {}) for id in recoded.ids]
        self._run(self._statements(_RECODE, recoded) + self._statements(_REPLACE, replaced))
        inserted = {to_id(*row) for row in self._run(self._statements(_ADD, added))}
        if deleted:
            self.delete(list(deleted))
        return [id for id in added.ids if id not in inserted]

    def _statements(self, action: str, rows: Rows) -> list[tuple[Any, ...]]:
        """The statements, with their parameters, that apply `action` to the rows if their codecs are still stored.

        A rollback can take back a codec or the dimension after it was saved. All writers lock rows in one order.
        """
        tags = self._tags.intersection(code[:TAG_BYTES] for code in rows.codes if code)
        needed = [self._identity, *(tag.hex() for tag in tags)]
        statement = _WRITE.format(
            states=self._table.states,
            action=action.format(table=self._table.sql),
            added="SELECT * FROM done UNION ALL" if action == _ADD else "",
        )
        records = sorted(zip(map(to_fields, rows.contents), rows.codes, strict=True))
        statements = []
        for batch in by_size((len(fields) + len(code or b"") for fields, code in records), ROWS_PER_STATEMENT):
            statements.append((statement, *_packed(records[batch]), text_array(needed)))
        return statements

    def _run(self, statements: Sequence[tuple[Any, ...]]) -> list[Row]:
        rows = [row for statement in statements for row in self._connections.query(*statement)]
        if (None, None) in rows:
            raise StaleManifestError(f"the codec or the dimension of {self.location} has changed. Nothing was written")
        return rows


def _identity(manifest: Manifest) -> str:
    """The name of an empty state, which a write looks for."""
    return f"store {manifest.uid} of dimension {manifest.dim}"


def _packed(records: Sequence[tuple[bytes, bytes | None]]) -> tuple[bytes, bytes]:
    """The first two parameters of `_GIVEN`."""
    items, start = [], 1
    for fields, code in records:
        items.append(b"[%b,1]" % fields if code is None else b"[%b,%d,%d]" % (fields, start, len(code)))
        start += len(code or b"")
    return b"[%b]" % b",".join(items), b"".join(code or b"" for _, code in records)


def _to_rows(rows: Sequence[Row]) -> Rows:
    return Rows(list(map(to_content, rows)), [row[4] for row in rows])
