"""A store in a Chroma collection, embedded or on a server."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import orjson

from vecpress.adapters.chroma.connect import Connection, NotFoundError
from vecpress.adapters.chroma.fields import Contents, to_fields
from vecpress.adapters.chroma.filters import ChromaDialect
from vecpress.adapters.chroma.ids import Ids, TextIds
from vecpress.adapters.chroma.layouts import InEmbedding, InMetadata, Layout, PlainLayout, keeps_embeddings
from vecpress.adapters.chroma.records import Records
from vecpress.adapters.chroma.sizes import RECORDS_A_WRITE, graph_settings
from vecpress.adapters.chroma.state import get_or_create, load_state, save_state
from vecpress.adapters.common.adapter import DatabaseAdapter, Found, Survey
from vecpress.adapters.common.batches import JSON_BYTES_A_NUMBER, by_size
from vecpress.adapters.common.dialect import Dialect, Native, NoDialect
from vecpress.adapters.common.folders import allocated_bytes
from vecpress.adapters.common.note import NOTE_KEY, PLAIN, Note, digest_of
from vecpress.adapters.common.overfetch import FilterCost
from vecpress.adapters.common.plain import check_plain, plain_description
from vecpress.adapters.description import Description, MigrationState
from vecpress.adapters.protocol import Rows
from vecpress.arrays import Floats, Metric
from vecpress.errors import InputError
from vecpress.records import Content, Filter, Id

LAYOUTS: Mapping[str, type[Layout]] = {"embedding": InEmbedding, "metadata": InMetadata, PLAIN: PlainLayout}
SPACES: dict[Metric, str] = {"cosine": "cosine", "dot": "ip", "l2": "l2"}
METRICS = {space: metric for metric, space in SPACES.items()}
CONTENT = ["documents", "metadatas"]
VALUES_AN_EMPTY_RECORD = 0.5  # what Chroma spends on a record beside its text and metadata values
_NAME = re.compile(r"(?!.*\.\.)[a-zA-Z0-9][a-zA-Z0-9._-]{1,510}[a-zA-Z0-9]")


class ChromaAdapter(DatabaseAdapter):
    """`hnsw` is Chroma's own configuration of a new collection's graph. `plain` opens an ordinary collection."""

    dialect: Dialect = ChromaDialect()

    def __init__(self, connection: Connection, name: str, plain: bool, hnsw: Mapping[str, Any] | None) -> None:
        self._connection, self._name, self._plain, self._hnsw = connection, name, plain, dict(hnsw or {})
        self._failures, self.location = connection.failures, connection.failures.location
        self._values_a_record = math.inf  # of text and metadata, in the records that were last read

    def load(self) -> Description | None:
        if not isinstance(self._name, str) or not _NAME.fullmatch(self._name):
            raise InputError(
                "a Chroma collection's name has 3 to 512 letters, digits, dots, dashes and underscores, and begins "
                f"and ends with a letter or digit; got {self._name!r}"
            )
        with self._failures.during("open"):
            if not self._connection.exists():
                return None
            try:
                collection = self._connection.client.get_collection(self._name, embedding_function=None)
            except NotFoundError:
                return None
            metadata = collection.metadata or {}
            self._note = note = Note.from_text(metadata[NOTE_KEY]) if NOTE_KEY in metadata else None
            self._check_layout(self._plain, LAYOUTS)
            self._records = Records(self._connection, collection)
            self._ids_a_request = self._records.batch_limit
            if note and note.migration is not None and self._records.is_damaged():
                self._connection.client.delete_collection(self._name)  # the migration's source has all of it
                return None
            if note and not self._plain:
                self._description = note.description(load_state(self._connection.client, metadata, note))
            else:
                dim, metric = note.dim if note else self._records.dim(), METRICS[self._records.space]
                self._description = plain_description(dim, metric, note.migration if note else None)
                self.dialect = NoDialect()
        self._layout = LAYOUTS[self._layout_name](self._description)
        self._ids = Ids(0 if note.integer_ids else 1) if note else TextIds()
        return self._description

    def _create(self, description: Description) -> None:
        assert description.route
        if "space" in self._hnsw:
            raise InputError("hnsw cannot set the space, which follows from metric=")
        with self._failures.during("create"):
            if self._plain:
                check_plain(description)
                note = Note(PLAIN, migration=description.migration, dim=description.dim)
                space, metadata = SPACES[description.metric], {NOTE_KEY: note.to_text()}
            else:
                space, state = description.route.space, description.to_bytes()
                layout = "embedding" if keeps_embeddings(self._connection.client, space) else "metadata"
                note = Note(layout, digest_of(state), description.migration)
                metadata = save_state(self._connection.client, state, note)
            graph = {} if self._plain else graph_settings(description.route)
            get_or_create(
                self._connection.client,
                self._name,
                configuration={"hnsw": graph | self._hnsw | {"space": space}},
                metadata=metadata,
            )

    def survey(self) -> Survey:
        with self._failures.during("read"):
            return Survey(self._records.extras(), None, {})

    def save_migration(self, state: MigrationState | None) -> None:
        self._change_note(migration=state)

    def write(self, rows: Rows, routes: Floats) -> None:
        fields = [to_fields(metadata, for_filters=not self._plain) for _, _, metadata in rows.contents]
        embeddings = self._layout.pack(rows, routes, fields)
        documents = [document for _, document, _ in rows.contents]
        if self._plain and self._own_note().integer_ids is None:
            self._change_note(integer_ids=all(type(id) is int for id, _, _ in rows.contents))
            self._ids = Ids(0 if self._own_note().integer_ids else 1)
        ids = [self._ids.to_text(id) for id, _, _ in rows.contents]
        number_bytes = embeddings.shape[1] * JSON_BYTES_A_NUMBER
        sizes = (number_bytes + len(orjson.dumps(record)) for record in zip(ids, documents, fields, strict=True))
        self._failures.in_batches(
            "write to",
            by_size(sizes, min(RECORDS_A_WRITE, self._records.batch_limit)),
            lambda batch: self._records.replace(ids[batch], embeddings[batch], documents[batch], fields[batch]),
        )

    def read(self, ids: list[Id]) -> Rows:
        with self._failures.during("read"):
            return self._rows(self._records.get(list(map(self._ids.to_text, ids)), self._columns))

    def count(self, where: Filter | None) -> int:
        condition = self.dialect.bound(where)
        if condition is False or condition != self.dialect.bound(where, sure=True):
            return super().count(where)
        with self._failures.during("count"):
            return self._records.count(None if condition is True else condition)

    def details(self) -> dict[str, Any]:
        """Chroma's collections share a file, so the disk bytes are known only of one that is alone in its folder."""
        folder = self._connection.folder
        with self._failures.during("read"):
            others = (each.name for each in self._connection.client.list_collections() if each.name != self._name)
            alone = folder and all(name.startswith("vecpress-") for name in others)
        disk_bytes = allocated_bytes(folder) if folder and alone else None
        return {"codes": self._layout_name, "disk_bytes": disk_bytes}

    def optimize(self) -> None:
        with self._failures.during("tidy"):
            self._records.release()

    def close(self) -> None:
        try:
            if hasattr(self, "_records"):
                self.optimize()
        finally:
            self._connection.close()

    @property
    def _columns(self) -> list[str]:
        return list({*CONTENT, self._layout.code_column})

    def _nearest(self, routes: Floats, count: int, condition: Native | None, whole: bool) -> list[Found]:
        """Light records come with the candidates. Of heavier or bare ones, a second call fetches only the winners."""
        light = len(routes) * count * self._values_a_record < self._records.values_a_call
        columns = self._columns if whole or light else [self._layout.code_column]
        found = []
        for answer in self._records.query(self._layout.queries(routes), count, condition, columns):
            codes, has_vector = self._layout.unpack(answer[self._layout.code_column])
            keys: Sequence[Any] = answer["ids"]
            if whole or light:
                contents = self._contents(answer)
                keys = contents if whole or not contents.has_bare() else keys
            if not has_vector.all():
                keys, codes = list(compress(keys, has_vector)), codes[has_vector]
            found.append(Found(keys, codes, len(has_vector)))
        return found

    def _filter_cost(self, condition: Native, rows: int) -> FilterCost:
        """Chroma lists all records that pass, once for a call, and each query then makes a set of them."""
        return FilterCost(rows / 400, rows / 20, rows / 250)

    def _present(self, ids: list[Id]) -> list[str]:
        return list(self._records.get(list(map(self._ids.to_text, ids)), [])["ids"])

    def _delete(self, keys: list[str]) -> None:
        self._records.delete(keys)

    def _fetch(self, keys: list[str]) -> list[Content | None]:
        answer = self._records.get(list(set(keys)), CONTENT)
        return list(map(dict(zip(answer["ids"], self._contents(answer), strict=True)).get, keys))

    def _scan(self, condition: Native | None, batch_size: int) -> Iterator[Rows]:
        return map(self._rows, self._records.pages(condition, batch_size, self._columns))

    def _rows(self, answer: Mapping[str, Any]) -> Rows:
        return Rows(list(self._contents(answer)), *self._layout.unpack(answer[self._layout.code_column]))

    def _contents(self, answer: Mapping[str, Any]) -> Contents:
        contents = Contents(self._ids, answer["ids"], answer["documents"], answer["metadatas"])
        if contents.has_bare():
            self._values_a_record = math.inf
        elif contents:
            self._values_a_record = VALUES_AN_EMPTY_RECORD + contents.values() / len(contents)
        return contents

    def _change_note(self, **changes: Any) -> None:
        note = replace(self._own_note(), **changes)
        with self._failures.during("mark"):
            self._records.set_collection_metadata(NOTE_KEY, note.to_text())
        self._note = note
