"""One store in a Qdrant collection, over any transport."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any

import orjson

from vecpress.adapters.backend import plain_collection
from vecpress.adapters.changelog import ChangeLog
from vecpress.adapters.common.batches import by_count
from vecpress.adapters.common.filter_translation import Condition
from vecpress.adapters.common.format_1_note import NOTE_KEY
from vecpress.adapters.manifest import Manifest, States
from vecpress.adapters.protocol import SCAN_BATCH, Adapter, Edit, StaleManifestError
from vecpress.adapters.qdrant import CARRIED_KEY
from vecpress.adapters.qdrant import catalog as catalogs
from vecpress.adapters.qdrant.catalog import (
    DEFAULT_VECTOR,
    MARK_INDEX,
    STATE_KEY,
    Catalog,
    Header,
    View,
    entry_keys,
    with_graph,
)
from vecpress.adapters.qdrant.feed import Feed, KnownRows
from vecpress.adapters.qdrant.filters import QdrantTranslator
from vecpress.adapters.qdrant.options import Options
from vecpress.adapters.qdrant.payloads import (
    CODE,
    MARK,
    NAMED_LAYOUTS,
    WAITING,
    PayloadLayout,
    detect_layout,
    own_keys,
)
from vecpress.adapters.qdrant.placement import METRICS, Entry
from vecpress.adapters.qdrant.routes import QdrantRoutes
from vecpress.adapters.qdrant.transport import (
    Json,
    NewPoint,
    Point,
    PointEdit,
    PointId,
    Schema,
    Transport,
    editable,
    id_of,
)
from vecpress.adapters.rows import FLOAT_TAG, Rows
from vecpress.errors import InputError, MismatchError, StorageError, UnsupportedError
from vecpress.records import Content, Filter, Id
from vecpress.records.filters import Native, field_value, leaves, named_ids
from vecpress.sources.files.columns import TEXT_NAMES

LAYOUT_SAMPLE = 256  # points


class QdrantAdapter(Adapter):
    routes: QdrantRoutes
    # All are set by a `load` that finds the store.
    catalog: Catalog
    view: View
    translator: QdrantTranslator

    def __init__(self, transport: Transport, options: Options) -> None:
        self.transport, self.options, self.location = transport, options, transport.failures.location
        self.routes = QdrantRoutes(self)
        if transport.embedded and not options.plain and options.codes != "vector":
            self.feed = ChangeLog()  # until there is a collection, whose writers can be followed
        self._has_company = False  # whether the points have vectors beside ours
        self._indexes_made = options.read_only
        self._reported: list[Json] = [{}]  # what `load` has said of the collection, and `save` thus need not apply
        self._loaded: str | None = None  # the store's uid

    def load(self) -> Manifest | None:
        if (catalog := Catalog.read(self.transport)) is None or (entry := self._entry_in(catalog)) is None:
            return None
        if self._loaded not in (None, entry.manifest.uid):
            raise MismatchError(f"{self.location} was replaced by another store; open it again")
        self.adopt(catalog, entry)
        self._loaded = entry.manifest.uid
        if not self._indexes_made and catalog.header:
            self._make_indexes(promised=entry.manifest.migration is not None)
        manifest = self.view.entry.manifest
        facts = self.catalog.carried(entry.vector, self.view.layout)
        if facts not in self._reported:
            self._reported.append(facts)
        return replace(manifest, carried=manifest.carried | {CARRIED_KEY: facts}) if facts else manifest

    def create(self, manifest: Manifest, states: States) -> Manifest | None:
        options, transport = self.options, self.transport
        if options.plain and (manifest.codec != "float32" or manifest.refine):
            raise InputError('a plain collection holds floats: give codec="float32" and no refine')
        transport.check_settings(options.settings)
        if manifest.index == "database" and manifest.route is None:
            return None
        declared = dict(manifest.carried.get(CARRIED_KEY, {}))
        vector, layout = declared.pop("vector", ""), declared.pop("layout", {})
        codes = "plain" if options.plain else options.codes or "payload"
        entry = Entry.new(vector if options.vector is None else options.vector, _own(manifest), codes)
        with transport.lock:
            if (catalog := Catalog.read(transport)) is None:
                layout = NAMED_LAYOUTS[options.layout].to_json() if options.layout else layout
                catalogs.create(transport, Schema(**declared), entry, states, layout, options.settings)
            elif self._entry_in(catalog) is None:
                assert catalog.header
                entry = Entry.new(self._vector_in(catalog), entry.manifest, codes)
                size, distance = (catalog.compressed[entry.vector][key] for key in ("size", "distance"))
                if (manifest.dim, manifest.metric) != (size, METRICS[distance]):
                    raise MismatchError(f"that vector of {self.location} has dim={size}, metric={METRICS[distance]!r}")
                with transport.failures.during("create"):
                    transport.save_states(catalog.header.states_at, states)
                    for name, params in entry.vectors.items():
                        transport.add_vector(name, with_graph(params, catalog.compressed[entry.vector]))
                    transport.set_metadata(entry_keys(entry, route=True))
            if self.load() is None:
                raise UnsupportedError(
                    f"the first vecpress began to create {self.location} and never finished. Delete it: it is empty"
                )
            self._make_indexes(promised=True)
            return self.load()

    def save(self, manifest: Manifest, states: States) -> None:
        with self.transport.lock:
            header = self.writable()
            entry, carried = replace(self.view.entry, manifest=_own(manifest)), manifest.carried.get(CARRIED_KEY, {})
            with self.transport.failures.during("save"):
                self.transport.save_states(header.states_at, states)
                self.transport.set_metadata(entry_keys(entry, route=False))
            self.adopt(self.catalog, entry)
            if carried not in self._reported:
                self._apply_carried(carried)

    def read_state(self, name: str) -> bytes | None:
        if (old := self.catalog.old_states) and name in old:
            return old[name]
        with self.transport.failures.during("read"):
            return self.transport.read_state(header.states_at, name) if (header := self.catalog.header) else None

    def transaction(self, *, write: bool) -> AbstractContextManager[Any]:
        return self.transport.lock

    def write(self, rows: Rows) -> None:
        if self._has_company:
            positions = {id: position for position, id in enumerate(rows.ids)}
            return self.edit(rows.ids, lambda ids, _: Edit(rows.take([positions[id] for id in ids])))
        uid = self.writable(records=True).uid
        with self.watching():
            return self.transport.write(uid, self._as_points(rows, {}))

    def edit(self, ids: list[Id], change: Callable[[list[Id], Rows], Edit]) -> None:
        uid, view = self.writable(records=True).uid, self.view
        asked = {view.layout.point_id(id): id for id in ids}

        def change_points(part: list[PointId], points: list[Point]) -> PointEdit:
            written, deleted = change([asked[id] for id in part], view.rows(points))
            old = {id_of(point): point for point in points}
            gone = [old[id] for id in map(view.layout.point_id, deleted) if id in old]
            return self._as_points(written, old)._replace(deleted=gone)

        with self.watching():
            self.transport.edit(uid, list(asked), change_points)

    def delete(self, ids: list[Id]) -> int:
        uid = self.writable().uid
        with self.transport.lock:
            present = self.transport.read(list(map(self.view.layout.point_id, ids)), self.transport.embedded)
            self.transport.write(uid, PointEdit([], present))
        return len(present)

    def read(self, ids: list[Id]) -> Rows:
        view = self.view
        with self.watching():
            return view.rows(self.transport.read(list(map(view.layout.point_id, ids)), True, view.entry.with_code))

    def read_contents(self, ids: list[Id]) -> list[Content]:
        layout = self.view.layout
        return list(map(layout.content, self.transport.read(list(map(layout.point_id, ids)))))

    def scan(self, where: Filter | None, batch_size: int) -> Iterator[Rows]:
        ids = named_ids(where)
        if where is None or ids is None or any(isinstance(leaf, Native) for leaf in leaves(where)):
            return self._scan(self.translator.allowed(where), batch_size)
        return filter(None, (self.read(ids[part]) for part in by_count(len(ids), batch_size)))

    def scan_codes(self, batch_size: int) -> Iterator[Rows]:
        entry, layout = self.view
        for points in self.transport.pages(None, batch_size, self.view.keys, entry.with_code):
            yield Rows([(layout.record_id(point), None, {}) for point in points], list(map(entry.code_of, points)))

    def count(self, where: Filter | None) -> int:
        """Qdrant counts the points that surely pass, and only the doubtful ones are read."""
        translator = self.translator
        sure, wide = translator.allowed(where, sure=True), translator.allowed(where)
        doubtful = sure != wide and translator.all_of([wide, isinstance(sure, bool) or translator.negate(sure, True)])
        if (
            sure is False
            or named_ids(where) is not None
            or not (isinstance(doubtful, bool) or translator.fits(doubtful))
        ):
            return super().count(where)
        with self.watching(), self.transport.failures.during("count"):
            counted = self.transport.count(None if sure is True else sure)
        return counted + sum(len(rows.passing(where)) for rows in self._scan(doubtful, SCAN_BATCH))

    def waiting(self) -> list[Id]:
        if MARK not in self.catalog.schema.payload_indexes or self.view.entry.old_codes:
            return super().waiting()
        marked = self._scan({"key": MARK, "match": {"value": WAITING}}, SCAN_BATCH)
        pairs = (pair for rows in marked for pair in zip(rows.ids, rows.codes, strict=True))
        return [id for id, code in pairs if code and code.startswith(FLOAT_TAG)]

    def details(self) -> dict[str, Any]:
        entry = self.view.entry if self._loaded else None
        details: Json = {"codes": entry.codes if entry else self.options.codes or "payload"}
        if entry and (entry.vector or self._has_company):
            details |= {"vector": entry.vector, "also_holds": self.extras()}
        return details | {"disk_bytes": self.transport.disk_bytes()}

    def extras(self) -> list[str]:
        """The names of the other vectors that some point has."""
        held = []
        for name in self.catalog.others(self.view.entry.vector):
            if name in self.catalog.entries or name not in self.catalog.compressed:
                entry = self.catalog.entries.get(name)
                test: Json = {"has_vector": entry.route.name if entry and entry.route else name}
                if entry and not entry.route:
                    test = {"must_not": [{"is_empty": {"key": entry.code_key}}]}
                held += [name or DEFAULT_VECTOR] * bool(next(self.transport.pages(test, 1, False), None))
        return held + ["shard keys"] * (self.catalog.schema.settings.get("sharding_method") == "custom")

    def optimize(self) -> None:
        with self.transport.failures.during("index", " Every record is kept."):
            self.transport.optimize()

    def close(self) -> None:
        with self.transport.failures.during("close", " Every record is kept."):
            self.transport.close()

    def writable(self, records: bool = False) -> Header:
        """Make the collection ready for a write. The first write of `records` fixes the layout of the payloads."""
        header = self.catalog.header
        if header is None or self.options.read_only:
            cause = "it was opened for reading" if header else "another program made it"
            raise UnsupportedError(f"vecpress only reads {self.location}, since {cause}")
        if not self.transport.sees_edits and self.feed and self.load() is None:  # no route's name would tell
            raise StorageError(f"{self.location} no longer exists")
        if self.catalog.old_states is not None or (records and header.layout is None):
            self._complete_header()
        if (route := self.view.entry.route) and not route.settled:
            self.routes.drop_other_routes()  # their users would miss this write
        return header

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Turns a failure that another client's change of the collection explains into a `StaleManifestError`."""
        catalog, entry = self.catalog, self.view.entry
        try:
            yield
        except Exception as error:
            now = None
            with suppress(Exception):
                now = Catalog.read(self.transport)
            if now and _rules(now, entry.vector) != _rules(catalog, entry.vector):
                raise StaleManifestError(f"another client has changed {self.location}; open it again") from error
            raise

    def layout_of(self, catalog: Catalog) -> PayloadLayout:
        """The remembered layout, or else the one that the first points show."""
        if (header := catalog.header) and header.layout is not None:
            layout = PayloadLayout.from_json(header.layout)
            return layout.for_export() if header.plain else layout
        sample = next(self.transport.pages(None, LAYOUT_SAMPLE), [])
        return detect_layout(sample, TEXT_NAMES, self.options.text_key)

    def _vector_in(self, catalog: Catalog) -> str:
        for named in self.options.vector, catalog.header.main if catalog.header else None:
            if named is not None:
                return named
        suited = [name for name, params in catalog.schema.vectors.items() if catalogs.can_hold(params)]
        return min(catalog.compressed or suited or catalog.schema.vectors, default="")

    def _entry_in(self, catalog: Catalog) -> Entry | None:
        """The store that was asked for, if it has been created. Refuses a collection of the other kind."""
        options = self.options
        if options.plain == catalog.is_compressed:
            if options.plain:
                raise MismatchError(f"{self.location} is a vecpress store, not a plain collection")
            raise plain_collection(self.location)
        vector = self._vector_in(catalog)
        if options.plain and vector not in catalog.entries:
            return catalogs.plain_entry(catalog.schema, vector, self.location)
        entry = catalog.entries.get(vector)
        if entry is None and vector not in catalog.compressed:
            names = ", ".join(map(repr, sorted(catalog.compressed))) or "none"
            raise InputError(f"the compressed vectors of {self.location} are {names}; {vector!r} is not one")
        if entry and not options.plain and options.codes not in (None, entry.codes):
            raise MismatchError(f'{self.location} has codes="{entry.codes}"; only a migration can change that')
        return entry

    def adopt(self, catalog: Catalog, entry: Entry) -> None:
        """Go by these from now on."""
        view, transport = View(entry, self.layout_of(catalog)), self.transport
        writers = catalog.header and entry.manifest.index == "memory" and transport.writers(catalog.header.uid)
        with transport.lock if writers and not isinstance(self.feed, Feed) else nullcontext():
            if not writers:
                self.feed = None
            elif isinstance(self.feed, Feed) and self.feed.writers is writers:
                if self.feed.view.layout != view.layout:
                    self.feed.reset()
                self.feed.view = view
            else:
                self.feed = Feed(transport, writers, view)
        self.catalog, self.view, self.translator = catalog, view, QdrantTranslator(view.layout, catalog.schema)
        transport.is_plain = not catalog.is_compressed
        self._has_company = bool(catalog.others(entry.vector))

    def _complete_header(self) -> None:
        """Fix the layout, and bring a collection of format 1 to format 2. No point is rewritten."""
        transport = self.transport
        with transport.lock, transport.failures.during("save"):
            catalog = catalogs.read_again(transport)
            assert catalog.header
            entry, changes = catalog.entries[self.view.entry.vector], {}
            if catalog.old_states is not None:
                transport.save_states(catalog.header.states_at, catalog.old_states)
                changes = dict.fromkeys(key for key in catalog.schema.metadata if key.startswith(STATE_KEY))
                changes |= entry_keys(entry, route=True)
            header = catalog.header
            if header.layout is None:
                header = replace(header, layout=self.layout_of(catalog).to_json())
            transport.set_metadata(changes | {NOTE_KEY: header.to_json()})
            self.adopt(catalogs.read_again(transport), entry)
            self._make_indexes(promised=True)

    def _apply_carried(self, carried: Json) -> None:
        """Take a migration's metadata and indexes, and while there are no points its layout. The rest is fixed."""
        header, layout = self.writable(), carried.get("layout", {})
        if layout != header.layout and not next(self.transport.pages(None, 1, False), None):
            with self.transport.failures.during("save"):
                self.transport.set_metadata({NOTE_KEY: replace(header, layout=layout).to_json()})
            self.adopt(catalogs.read_again(self.transport), self.view.entry)
        declared, metadata = self.catalog.as_declared(), carried.get("metadata", {})
        if metadata != declared.metadata:
            with self.transport.failures.during("save"):
                self.transport.set_metadata(dict.fromkeys(declared.metadata) | metadata)
        if carried.get("payload_indexes", {}) != declared.payload_indexes:
            self._make_indexes(promised=False, further=carried.get("payload_indexes"))

    def _make_indexes(self, promised: bool, further: Json | None = None) -> None:
        """Create the payload indexes that the options ask for, with those `promised` at creation or else `further`."""
        assert self.catalog.header
        entry, wanted = self.view.entry, dict(self.catalog.header.payload_indexes if promised else further or {})
        for field, index in self.options.payload_indexes.items():
            if not (paths := self.translator.paths(field)):
                raise InputError(f"Qdrant cannot index the field {field!r}")
            wanted |= dict.fromkeys(paths, index)
        if promised and entry.route and entry.codes != "plain" and not entry.old_codes:
            wanted[MARK] = MARK_INDEX
        present = self.catalog.schema.payload_indexes
        missing = {path: index for path, index in wanted.items() if present.get(path, {}).get("type") != index["type"]}
        if missing and self.transport.indexes_payloads:
            for path, index in missing.items():
                with self.transport.failures.during(f"index {path!r} in"):
                    self.transport.index_payload(path, index)
            self.adopt(catalogs.read_again(self.transport), entry)
        self._indexes_made = True

    def _as_points(self, rows: Rows, old: dict[PointId, Point]) -> PointEdit:
        """Each point keeps what the `old` one has beside this store's record."""
        (entry, layout), unsigned = self.view, self.transport.takes_unsigned
        self._check_indexable(rows.contents)
        routes: Sequence[Any] = [None] * len(rows)
        if entry.route and entry.codes != "plain" and rows.routes is not None:
            routes = entry.route.values(rows.routes)
        points = []
        for content, code, route in zip(rows.contents, rows.codes, routes, strict=True):
            id, payload = layout.point(content, unsigned)
            point = NewPoint(id, {}, payload)
            if (before := old.get(id)) is not None:
                point = editable(before)
                if orjson.dumps(layout.content(before)) != orjson.dumps(content):
                    kept = {key: value for key, value in own_keys(point.payload).items() if key.startswith(CODE)}
                    point = point._replace(payload=kept | payload)
            if before is None or code != entry.code_of(before) or (code and entry.route and route):
                entry.place(point, code, route)
            points.append(point)
        return PointEdit(points, known=KnownRows(self.feed, rows) if isinstance(self.feed, Feed) else None)

    def _check_indexable(self, contents: list[Content]) -> None:
        """An integer index hides fractions. Filters can allow for that, except in a list that has whole numbers too."""
        for path, index in self.catalog.schema.payload_indexes.items():
            if index["type"] == "integer":
                field = path.replace('"', "").removeprefix(f"{self.view.layout.nested}.")
                for content in contents:
                    values = field_value(content, field)
                    if (
                        type(values) is list
                        and len({each % 1 == 0 for each in values if type(each) in (int, float)}) > 1
                    ):
                        raise InputError(
                            f"the record {content[0]!r} lists both whole numbers and fractions in {field!r}, whose "
                            "integer index would hide the fractions from filters. Give that field a float index"
                        )

    def _scan(self, condition: Condition, batch_size: int) -> Iterator[Rows]:
        if condition is not False:
            view = self.view
            with self.watching():
                pages = self.transport.pages(
                    None if condition is True else condition, batch_size, True, view.entry.with_code
                )
                yield from map(view.rows, pages)


def _own(manifest: Manifest) -> Manifest:
    """Without what the collection itself says."""
    return replace(manifest, carried={key: value for key, value in manifest.carried.items() if key != CARRIED_KEY})


def _rules(catalog: Catalog, vector: str) -> tuple[Any, ...]:
    """All that a request may fail for not knowing."""
    entry, schema = catalog.entries.get(vector), catalog.schema
    return entry and entry.route and entry.route.name, schema.limits, schema.payload_indexes
