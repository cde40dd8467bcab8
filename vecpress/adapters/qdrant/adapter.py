"""A store in a Qdrant collection, over either transport."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from vecpress.adapters.common.adapter import SCAN_BATCH, DatabaseAdapter, Found, Survey
from vecpress.adapters.common.batches import by_count
from vecpress.adapters.common.dialect import Dialect, Native, NoDialect, named_ids
from vecpress.adapters.common.note import PLAIN, Note, digest_of
from vecpress.adapters.common.overfetch import FilterCost
from vecpress.adapters.common.plain import check_plain, plain_description
from vecpress.adapters.description import Description, MigrationState
from vecpress.adapters.protocol import Rows
from vecpress.adapters.qdrant.filters import QdrantDialect, index_fields, payload_paths, tested_paths
from vecpress.adapters.qdrant.layouts import InPayload, InVector, Layout
from vecpress.adapters.qdrant.options import Options
from vecpress.adapters.qdrant.payloads import CODE, point_id
from vecpress.adapters.qdrant.plain import DISTANCES, PlainLayout
from vecpress.adapters.qdrant.transport import POINTS_A_REQUEST, Point, Transport, VectorSpec, id_of
from vecpress.arrays import Floats
from vecpress.errors import MismatchError
from vecpress.records import Content, Filter, Id

LAYOUTS: Mapping[str, type[InPayload | InVector]] = {"payload": InPayload, "vector": InVector}


class QdrantAdapter(DatabaseAdapter):
    dialect: Dialect = QdrantDialect()
    _layout: Layout
    _ids_a_request = POINTS_A_REQUEST

    def __init__(self, transport: Transport, options: Options) -> None:
        self._transport, self._options = transport, options
        self._failures, self.location = transport.failures, transport.failures.location

    def load(self) -> Description | None:
        with self._failures.during("open"):
            collection = self._transport.describe()
        if collection is None:
            return None
        self._note = note = collection.note
        self._check_layout(self._options.plain, LAYOUTS)
        if note is None or note.layout == PLAIN:
            self._layout = plain = PlainLayout(collection, self._options.vector, self.location)
            self._description = plain_description(plain.dim, plain.metric, note.migration if note else None)
        else:
            if self._options.codes not in (None, note.layout):
                raise MismatchError(f'{self.location} has codes="{note.layout}"; only a migration can change that')
            self._description = note.description(collection.state)
            self._layout = LAYOUTS[note.layout](self._description, note)
        self._indexed = set(collection.payload_indexes).union(*map(payload_paths, self._options.payload_indexes))
        if note is None:
            self.dialect = NoDialect()
        else:
            index_fields(self._transport, self._options.payload_indexes)
        return self._description

    def _create(self, description: Description) -> None:
        if self._options.plain:
            check_plain(description)
            state, note = b"", Note(PLAIN, migration=description.migration)
            vectors = {"": VectorSpec(description.dim, DISTANCES[description.metric])}
        else:
            state = description.to_bytes()
            note = Note(self._options.codes or "payload", digest_of(state), description.migration)
            vectors = LAYOUTS[note.layout](description, note).vectors
        with self._failures.during("create"):
            self._transport.create(vectors, self._options.settings_for(vectors, description.dim), note, state)

    def survey(self) -> Survey:
        assert isinstance(self._layout, PlainLayout)
        with self._failures.during("read"):
            return self._layout.survey(self._transport)

    def save_migration(self, state: MigrationState | None) -> None:
        with self._failures.during("mark"):
            self._transport.save_note(replace(self._own_note(), migration=state))

    def write(self, rows: Rows, routes: Floats) -> None:
        self._own_note()
        numbers = sum(spec.size for spec in self._layout.vectors.values())
        self._transport.write(self._layout.points(rows, routes), numbers)

    def read(self, ids: list[Id]) -> Rows:
        with self._failures.during("read"):
            return self._layout.rows(self._retrieve(list(map(point_id, ids)), True, self._layout.with_code))

    def count(self, where: Filter | None) -> int:
        """Qdrant counts the points that surely pass, and only the doubtful ones are read."""
        sure = self.dialect.bound(where, sure=True)
        if sure is False or named_ids(where) is not None:
            return super().count(where)
        with self._failures.during("count"):
            if sure is True:
                return self._transport.count(None)
            counted = self._transport.count(sure)
        doubtful = self.dialect.all_of([self.dialect.bound(where), self.dialect.negate(sure, True)])
        return counted + sum(len(rows.contents) for rows in self._passing(where, doubtful, SCAN_BATCH))

    def rough_count(self) -> int:
        with self._failures.during("count"):
            return self._transport.rough_count()

    def details(self) -> dict[str, Any]:
        return {"codes": self._layout_name, "disk_bytes": self._transport.disk_bytes()}

    def optimize(self) -> None:
        with self._failures.during("index", " Every record is kept."):
            self._transport.optimize()

    def close(self) -> None:
        with self._failures.during("index", " Every record is kept."):
            self._transport.close()

    def _nearest(self, routes: Floats, count: int, condition: Native | None, whole: bool) -> list[Found]:
        layout = self._layout
        payload: bool | list[str] = whole or self._points_come_whole or (not layout.with_code and [CODE])
        answers = self._transport.search(
            layout.searched, layout.queries(routes), count, condition, payload, layout.with_code, layout.breadth
        )
        found = []
        for points in answers:
            codes = layout.codes(points)  # first, as reading the content takes the code out of the payload
            found.append(Found(list(map(layout.content, points)) if whole else points, codes, len(points)))
        return found

    def _filter_cost(self, condition: Native, rows: int) -> FilterCost:
        """Without an index, the engine reads a payload for each point that it considers. No server was measured."""
        if not self._transport.embedded or tested_paths(condition) <= self._indexed:
            return FilterCost()
        return FilterCost(a_query=min(rows / 25, 700))

    def _present(self, ids: list[Id]) -> list[Id]:
        return list(map(id_of, self._retrieve(list(map(point_id, ids)), False, [])))

    def _delete(self, keys: list[Id]) -> None:
        self._transport.delete(keys)

    def _fetch(self, keys: list[Point]) -> list[Content | None]:
        if self._points_come_whole:
            return list(map(self._layout.content, keys))
        ids = list(map(id_of, keys))
        contents = {id_of(point): self._layout.content(point) for point in self._retrieve(list(set(ids)), True, [])}
        return list(map(contents.get, ids))

    def _scan(self, condition: Native | None, batch_size: int) -> Iterator[Rows]:
        return map(self._layout.rows, self._transport.pages(condition, batch_size, self._layout.with_code))

    @property
    def _points_come_whole(self) -> bool:
        """The engine parses a whole payload to give its code. A server sends only the winners' text and metadata."""
        return self._transport.embedded and not self._layout.with_code

    def _retrieve(self, ids: list[Id], payload: bool, vectors: list[str]) -> list[Point]:
        batches = by_count(len(ids), POINTS_A_REQUEST)
        return [point for batch in batches for point in self._transport.retrieve(ids[batch], payload, vectors)]
