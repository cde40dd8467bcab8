"""A store in a Chroma collection, embedded or on a server."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import orjson

from vecpress.adapters.backend import plain_collection
from vecpress.adapters.chroma import bookkeeping, names, settings
from vecpress.adapters.chroma.bookkeeping import Companion
from vecpress.adapters.chroma.connection import Collection, Connection, NotFoundError, Result, checked_name, is_taken
from vecpress.adapters.chroma.database_file import run_in_child
from vecpress.adapters.chroma.embedded import Embedded, Folder
from vecpress.adapters.chroma.feed import Watcher
from vecpress.adapters.chroma.layouts import Layout
from vecpress.adapters.chroma.sizes import FREE_SHARE, MIN_FREE_PAGES
from vecpress.adapters.chroma.source import real_space
from vecpress.adapters.chroma.table import Table
from vecpress.adapters.common.batches import by_count
from vecpress.adapters.common.folders import allocated_bytes, check_room
from vecpress.adapters.common.format_1_note import Note
from vecpress.adapters.manifest import Manifest, States
from vecpress.adapters.protocol import (
    SCAN_BATCH,
    Adapter,
    Candidates,
    ChangeFeed,
    Changes,
    Cursor,
    FilterCost,
    RouteSearch,
    StaleManifestError,
)
from vecpress.adapters.rows import Rows
from vecpress.arrays import Floats
from vecpress.errors import InputError, MismatchError, StorageError
from vecpress.records import Content, Filter, Id, matches

# A search knows the route as it was at most so long ago, and `reroute` waits as long before it moves a record.
ROUTE_CHECK_SECONDS = 1.0
MIN_DEAD_NODES, DEAD_SHARE = 1000, 0.5  # of the live ones, from which `optimize` makes the collection anew
_MERGE_TEXT_INDEX = "INSERT INTO embedding_fulltext_search (embedding_fulltext_search) VALUES ('optimize');"
_logger = logging.getLogger(__name__)


class ChromaAdapter(Adapter):
    """One collection. It is followed through a rename, and to the copy that `optimize` may put in its place.

    Args:
        connection: The database. The adapter closes it.
        name: The collection's.
        plain: Whether it is an ordinary collection of floats.
        hnsw: Chroma's own configuration of a new collection's graph.
    """

    def __init__(
        self, connection: Connection, name: str, *, plain: bool = False, hnsw: Mapping[str, Any] | None = None
    ) -> None:
        self._connection, self._name, self._plain, self._hnsw = connection, checked_name(name), plain, dict(hnsw or {})
        self._failures, self.location = connection.failures, connection.failures.location
        if "space" in self._hnsw:
            raise InputError("hnsw cannot set the space, which follows from metric=")
        if unknown := self._hnsw.keys() - {*settings.DEFAULT_GRAPH, "num_threads", "batch_size"}:
            raise InputError(f"Chroma's hnsw has no setting {unknown.pop()!r}")
        if names.is_bookkeeping(name):
            raise InputError(f"{self.location} is part of a store, and cannot be opened by itself")
        self._table: Table | None = None
        self._loaded: Manifest | None = None  # as `Store` last got it
        self._checked_at = 0.0
        self.routes = _Routes(self)
        self.feed = _Feed(self) if isinstance(connection, Embedded) and not plain else None

    @property
    def collection(self) -> Collection:
        """Chroma's own object for the store's collection, as it is now."""
        return self._current().collection

    def load(self) -> Manifest | None:
        with self._failures.during("open"):
            table = self._open()
            if table and table.collection.name == names.retired_name(self._name):
                table = self._reinstate(table)
        if table:
            self._loaded = settings.with_live_settings(table.companion.manifest, table.collection)
        return self._loaded if table else None

    def create(self, manifest: Manifest, states: States) -> Manifest | None:
        if self._plain and (manifest.codec != "float32" or manifest.refine):
            raise InputError('a plain collection holds floats: give codec="float32" and no refine')
        with self._connection.exclusive(names.key_of(self._name)):
            if self.load() is None:
                with self._failures.during("create"):
                    try:
                        with self._making(manifest, states, None):
                            pass
                    except Exception as error:
                        if not is_taken(error):  # by a program that takes no lock
                            raise
            return self.load()

    def save(self, manifest: Manifest, states: States) -> None:
        with self.transaction(write=True):
            before = self.load()
            with self._failures.during("save the manifest of"):
                table = self._opened
                assert before
                if before.dim is not None or manifest.dim is None:
                    table.save(replace(table.companion, manifest=manifest), states)
                elif self._is_open_to(manifest):
                    layout = replace(Layout.planned(manifest, table.layout.place), ids=table.layout.ids)
                    table.save(Companion(manifest, layout), states)
                else:
                    self._rebuild(manifest, states)
                # Only now, as the metadata that this replaces are the only manifest of a store of format 1.
                self._connection.call(settings.apply_changes, self._opened.collection, before, manifest)
                if self._plain:
                    self._leave_if_finished()
            self.load()

    def read_state(self, name: str) -> bytes | None:
        return self._reading(lambda table: table.read_state(name))

    def write(self, rows: Rows) -> None:
        known = self._loaded  # before the wait for a reroute, after which another thread may load the new one

        def write(table: Table) -> None:
            self._refresh(table)
            self._check_route(table, known)
            table.write(rows)

        if rows:
            self._writing(write)

    def read(self, ids: list[Id]) -> Rows:
        return self._reading(lambda table: table.read(list(map(table.layout.spelling.to_text, ids))))

    def read_contents(self, ids: list[Id]) -> list[Content]:
        return self._reading(partial(_contents, ids))

    def scan(self, where: Filter | None, batch_size: int) -> Iterator[Rows]:
        for ids in self._batches(self._reading(lambda table: table.listed_ids(table.bounds(where)[0])), batch_size):
            if rows := self._reading(partial(Table.read, ids=ids)):
                yield rows

    def scan_codes(self, batch_size: int) -> Iterator[Rows]:
        for ids in self._batches(self._reading(lambda table: table.listed_ids(True)), batch_size):
            if rows := self._reading(partial(Table.read_codes, ids=ids)):
                yield rows

    def matching(self, where: Filter) -> list[Id]:
        condition, is_exact = self._reading(lambda table: table.bounds(where))
        batches = self._batches(self._reading(lambda table: table.listed_ids(condition)), SCAN_BATCH)
        if is_exact:
            return [self._opened.layout.spelling.from_text(id) for ids in batches for id in ids]
        contents = (content for ids in batches for content in self._reading(partial(Table.read_contents, ids=ids)))
        return [content[0] for content in contents if matches(where, content)]

    def count(self, where: Filter | None) -> int:
        return self._reading(lambda table: table.records.count()) if where is None else len(self.matching(where))

    def delete(self, ids: list[Id]) -> int:
        def delete(table: Table) -> int:
            table.refresh()
            return table.delete(list(map(table.layout.spelling.to_text, ids)))

        return self._writing(delete, "delete from") if ids else 0

    def transaction(self, *, write: bool) -> AbstractContextManager[Any]:
        if not write:
            return self._connection.steady()
        return self._connection.exclusive(names.key_of(self._loaded.uid if self._loaded else self._name))

    def details(self) -> dict[str, Any]:
        """Chroma's collections share a file, so the disk bytes are known only of one that is alone in its folder."""
        disk_bytes, layout = None, self._opened.layout
        if isinstance(self._connection, Folder):
            with self._failures.during("read"):
                if len(names.listed(self._connection.file.names())) == 1:
                    disk_bytes = allocated_bytes(self._connection.original)
        return {"codes": layout.place.removeprefix("format-1-"), "disk_bytes": disk_bytes}

    def optimize(self) -> None:
        self._writing(self._tidy, "tidy")

    def close(self) -> None:
        try:
            if self._table and isinstance(self._connection, Folder):
                with self._failures.during("close"):
                    self._connection.discard_journals(self._table.id)
        finally:
            self._connection.close()

    @property
    def _opened(self) -> Table:
        if self._table is None:
            raise StorageError(f"there is no store at {self.location}")
        return self._table

    def _current(self) -> Table:
        with self._failures.during("open"):
            return self._open() or self._opened

    def _open(self) -> Table | None:
        """Look at the collection as it is now. Chroma is not started for one that is missing or of the wrong kind."""
        connection, table, asked = self._connection, self._table, time.monotonic()
        if table is None and connection.folder:
            if not (
                found := connection.metadata_of(self._name) or connection.metadata_of(names.retired_name(self._name))
            ):
                return None
            self._check_kind(bookkeeping.read_companion(connection, found[0]) or bookkeeping.note_of(found[1]))
        with connection.steady():
            collection = self._find()
            if collection is None:
                return None
            kept = bookkeeping.read_companion(connection, collection.id) or bookkeeping.note_of(collection.metadata)
            self._check_kind(kept)
            states: States = {}
            if self._plain:
                dim = collection.get_model().dimension
                space = "l2" if isinstance(kept, Companion) else real_space(connection, collection)
                companion = bookkeeping.plain_companion(collection, dim, space, kept)
            elif isinstance(kept, Note):
                companion, states = bookkeeping.read_format_1(connection, collection.metadata, kept)
            else:
                assert kept
                companion = kept
            if table and table.id == str(collection.id):
                table.collection, table.companion, table.is_saved = collection, companion, isinstance(kept, Companion)
            else:
                self._table = table = Table(connection, collection, companion, isinstance(kept, Companion), states)
        self._checked_at = asked
        return table

    def _reinstate(self, table: Table) -> Table | None:
        """Give the collection its name back, unless the rebuild that took it is still alive."""
        with self._connection.exclusive(names.key_of(table.companion.manifest.uid)):
            if not self._connection.find(self._name):
                self._connection.call(table.collection.modify, self._name)
            return self._open()

    def _find(self) -> Collection | None:
        collection, known = self._connection.find(self._name), self._table
        if known and (collection is None or str(collection.id) != known.id):
            renamed = self._connection.find_by_id(known.collection.id)
            if renamed and not names.is_bookkeeping(renamed.name):
                self._name = renamed.name
                return renamed
        return collection or bookkeeping.find_current(self._connection, self._name)

    def _check_kind(self, kept: Companion | Note | None) -> None:
        if self._plain and not bookkeeping.is_plain(kept):
            raise MismatchError(f"{self.location} is a vecpress store, not a plain collection")
        if not self._plain and bookkeeping.is_plain(kept):
            raise plain_collection(self.location)

    def _following(self, work: Callable[[Table], Result], action: str) -> Result:
        """`work` on the collection, or on the copy that has taken its place."""
        with self._failures.during(action):
            table = self._opened
            try:
                return work(table)
            except NotFoundError:
                now = self._open()
                if now is None or now is table or now.companion.manifest.uid != table.companion.manifest.uid:
                    self._table = table
                    raise
            return work(now)

    def _reading(self, work: Callable[[Table], Result], action: str = "read") -> Result:
        with self._connection.steady():
            return self._following(work, action)

    def _writing(self, work: Callable[[Table], Result], action: str = "write to") -> Result:
        with self.transaction(write=True):
            return self._following(work, action)

    def _batches(self, listed: list[bytes], size: int) -> Iterator[list[str]]:
        return (ids[batch] for ids in map(orjson.loads, listed) for batch in by_count(len(ids), size))

    def _refresh(self, table: Table) -> None:
        asked = time.monotonic()
        table.refresh()
        self._checked_at = asked

    def _check_route(self, table: Table, known: Manifest | None) -> None:
        now = table.companion.manifest
        if known and (now.route, now.dim) != (known.route, known.dim) and not self._plain:
            raise StaleManifestError(f"another client has changed the route of {self.location}")

    def _is_open_to(self, manifest: Manifest) -> bool:
        """Whether a collection that was created without a dimension can take this one. Any record has fixed its own."""
        collection = self._opened.collection
        space = settings.space_of(collection.configuration_json)
        return collection.get_model().dimension is None and space == settings.wanted_space(manifest, self._plain)

    @contextmanager
    def _making(self, manifest: Manifest, states: States, old: Table | None) -> Iterator[Table]:
        """A new collection to fill. It gets the store's name only then, and with its manifest."""
        connection, space = self._connection, settings.wanted_space(manifest, self._plain)
        is_exact = self._plain or isinstance(connection, Embedded) or bookkeeping.keeps_embeddings(connection, space)
        layout = Layout.planned(manifest, "plain" if self._plain else "embedding" if is_exact else "metadata")
        watcher, graph = old.watcher if old else None, self._hnsw
        cursor = watcher and watcher.cursor()
        if old and old.companion.manifest.dim is not None:
            graph = old.collection.configuration_json.get("hnsw") or {}
            layout = replace(layout, size=max(layout.size, *(spec.code_size for spec in manifest.codecs.values()), 0))
        with bookkeeping.replacing(
            connection,
            self._name,
            old and old.collection,
            lambda: cursor == (watcher and watcher.cursor()),  # unless Chroma's own client has written meanwhile
            **settings.creation_arguments(manifest, self._plain, graph),
        ) as draft:
            table = Table(connection, draft, Companion(manifest, layout), False, {})
            table.save(table.companion, states)
            yield table

    def _rebuild(self, manifest: Manifest, states: States) -> None:
        """Copy the store into a new collection, which takes its name."""
        old = self._opened
        with self._making(manifest, {**old.states(), **states}, old) as new:
            for ids in self._batches(old.listed_ids(True), SCAN_BATCH):
                new.write(old.read(ids, with_routes=new.layout.route_width == old.layout.route_width))
        if self._open() is old and manifest.dim != old.companion.manifest.dim:
            raise StorageError(f"another client wrote to {self.location} while it got its dimension; repeat the call")

    def _leave_if_finished(self) -> None:
        """An ordinary collection keeps nothing of vecpress's that it can be read without."""
        table = self._opened
        manifest, has_dimension = table.companion.manifest, table.collection.get_model().dimension is not None
        if manifest.migration is None and table.layout.ids == "text" and has_dimension:
            self._connection.delete(self._connection.find(names.companion_name(table.id)))

    def _tidy(self, table: Table) -> None:
        table.refresh()
        count = table.records.count()
        dead = 0 if self._plain else self._connection.dead_nodes(table.collection)
        rebuilds = dead > max(DEAD_SHARE * count, MIN_DEAD_NODES) and self._has_room()
        if rebuilds:
            _logger.info("%s: copying %d records, to be rid of %d deleted ones", self.location, count, dead)
            table = self._open() or table
            self._rebuild(settings.with_live_settings(table.companion.manifest, table.collection), {})
        else:
            table.tails.compact(table.layout, table.used_tails, count)
        if isinstance(self._connection, Folder):
            self._connection.discard_journals(self._opened.id)
            self._shrink_file(self._connection, rebuilds)

    def _shrink_file(self, folder: Folder, was_rebuilt: bool) -> None:
        """Where other collections share the SQLite file, they will use its free pages, unless a rebuild left many."""
        (free,), (pages,) = folder.file.glance("PRAGMA freelist_count"), folder.file.glance("PRAGMA page_count")
        is_loose = free > max(FREE_SHARE * pages, MIN_FREE_PAGES) and len(names.listed(folder.file.names())) == 1
        if (was_rebuilt or is_loose) and self._has_room():
            self._opened.collection.modify(self._name)  # the write that `run_in_child` needs
            run_in_child(folder.folder, _MERGE_TEXT_INDEX * was_rebuilt + "VACUUM")

    def _has_room(self) -> bool:
        assert self._connection.folder
        try:
            check_room(self._connection.folder, 2 * allocated_bytes(self._connection.folder))
        except OSError as error:
            _logger.warning("%s: the room of deleted records stays taken, as %s", self.location, error)
            return False
        return True


class _Feed(ChangeFeed):
    def __init__(self, adapter: ChromaAdapter) -> None:
        self._adapter, self.sees_edits = adapter, adapter._connection.folder is not None

    @property
    def cache(self) -> Path | None:  # type: ignore[override]
        table = self._adapter._table
        return _watcher(table).cache if table else None

    def cursor(self) -> Cursor:
        return self._adapter._following(lambda table: _watcher(table).cursor(), "read")

    def since(self, cursor: Cursor) -> Changes | None:
        def since(table: Table) -> Changes | None:
            return _watcher(table).since(
                cursor, lambda ids: (table.read(ids), list(map(table.layout.spelling.from_text, ids)))
            )

        return self._adapter._reading(since)

    def fetch(self, adapter: Adapter, ids: list[Any], cursor: Cursor) -> Sequence[Content | None] | None:
        def fetch(table: Table) -> Sequence[Content | None] | None:
            found = {content[0]: content for content in _contents(ids, table)}
            return list(map(found.get, ids)) if _watcher(table).cursor() == cursor else None

        if self.sees_edits:
            return self._adapter._following(fetch, "search")
        return self._adapter._reading(fetch, "search")


class _Routes(RouteSearch):
    def __init__(self, adapter: ChromaAdapter) -> None:
        self._adapter, self.reroutes = adapter, "none" if adapter._plain else "same_width"

    @property
    def unfinished(self) -> bool:  # type: ignore[override]
        return self._adapter._current().layout.rerouting

    def nearest(self, routes: Floats, count: int, where: Filter | None) -> list[Candidates]:
        def nearest(table: Table) -> list[Candidates]:
            found = table.nearest(routes, count, False if table.layout.rerouting else table.bounds(where)[0])
            if table.layout.rerouting or time.monotonic() - adapter._checked_at > ROUTE_CHECK_SECONDS:
                adapter._refresh(table)
            adapter._check_route(table, known)
            # While routes are of two kinds the graph is of no use. With no candidates, the store reads every code.
            return [Candidates([], [])] * len(routes) if table.layout.rerouting else found

        adapter, known = self._adapter, self._adapter._loaded
        return adapter._reading(nearest, "search")

    def rough_count(self) -> int:
        return self._adapter.count(None)

    def filter_cost(self, where: Filter, rows: int) -> FilterCost:
        """Chroma lists all records that pass, once for a call, and each query then makes a set of them."""
        return FilterCost(rows / 400, rows / 20, rows / 250)

    def reroute(self, manifest: Manifest, states: States, routes_of: Callable[[Rows], Floats]) -> None:
        """Writers wait throughout. After a kill the old manifest stands, and searches scan until it is repeated."""

        def reroute(table: Table) -> None:
            table.refresh()
            table.save(replace(table.companion, layout=replace(table.layout, rerouting=True)), states)
            time.sleep(ROUTE_CHECK_SECONDS)
            for ids in adapter._batches(table.listed_ids(True), SCAN_BATCH):
                if rows := table.read(ids):
                    table.write(Rows(rows.contents, rows.codes, routes_of(rows)), keep_routes=False)
            moved = replace(table.companion.manifest, route=manifest.route)
            table.save(Companion(moved, replace(table.layout, rerouting=False)), {})

        adapter = self._adapter
        adapter._writing(reroute, "reroute")


def _contents(ids: list[Id], table: Table) -> list[Content]:
    return table.read_contents(list(map(table.layout.spelling.to_text, ids)))


def _watcher(table: Table) -> Watcher:
    assert table.watcher
    return table.watcher
