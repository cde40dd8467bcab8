"""A pgvector table as a store of floats, which is how `--codec none` writes one."""

import logging
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import orjson

from vecpress import blobs
from vecpress.adapters.common.batches import by_size
from vecpress.adapters.manifest import Manifest, RouteSpec, States
from vecpress.adapters.postgres import layouts
from vecpress.adapters.postgres.connections import Connections, Row
from vecpress.adapters.postgres.layouts import INTEGER_FLAG, INTEGER_TYPES, LLAMA_INDEX, Layout
from vecpress.adapters.postgres.plain import (
    COLLECTIONS,
    EMBEDDINGS,
    MARK,
    OPERATOR_CLASSES,
    SPELLING,
    PlainTable,
    find_plain,
    langchain_collections,
    pgvector_schema,
    vector_text,
)
from vecpress.adapters.postgres.schema import HAS_KEY, Table, exclusive, find_table, hold_writers, literal, quoted
from vecpress.adapters.postgres.values import escaped, text_array, to_json
from vecpress.adapters.protocol import Adapter, Candidates, RouteSearch
from vecpress.adapters.rows import TAG_BYTES, Code, Rows, as_floats, float_codes
from vecpress.arrays import Floats
from vecpress.errors import InputError, UnsupportedError
from vecpress.records import Content, Filter, Id
from vecpress.sources.base import Picks

MAX_INDEXED_DIM = {"vector": 2000, "halfvec": 4000}
ROWS_PER_STATEMENT = 2000
# A carried layout may come from anyone's file, and its types and settings go into statements that take no parameters.
_TYPE = re.compile(r"[a-z][a-z0-9 ]*(\(\d+(,\d+)?\))?[a-z ]*(\[\])?")
_INDEX_SETTING = re.compile(r"(m|ef_construction|lists)=\d+")
_logger = logging.getLogger(__name__)


class PgvectorAdapter(Adapter, RouteSearch):
    """The table that the location of `connections` names. It closes them, and writes only a table that it has marked.

    A new table gets the layout that the records first came from, so that the application which wrote them reads them.
    """

    def __init__(self, connections: Connections, vector: str | None = None) -> None:
        self._picks = Picks(vector=vector)
        self._connections, self._query, self.location = connections, connections.query, str(connections.location)
        self._table = find_table(connections, connections.location.name or "")
        self._found: PlainTable | None = None
        self.routes = self

    def load(self) -> Manifest | None:
        self._found = plain = find_plain(self._connections, self._table, self._picks)
        if plain is None or plain.manifest:
            return plain.manifest if plain else None
        metric = plain.indexed_metrics[0] if plain.indexed_metrics else "cosine"
        route = RouteSpec(name="route-000000", kind="full", width=plain.dim, space="l2", bounded=False)
        shape: dict[str, Any] = {"dim": plain.dim, "code_size": TAG_BYTES + 4 * plain.dim, "route": route}
        uid = uuid.uuid5(uuid.NAMESPACE_URL, self.location).hex
        return Manifest(uid=uid, index="database", metric=metric, codec="float32", **(shape if plain.dim else {}))

    def create(self, manifest: Manifest, states: States) -> Manifest | None:
        with self.transaction(write=True):
            if self.load() is None and manifest.dim is not None:
                self._create(manifest)
                self.load()
                self.save(manifest, states)
            return self.load()

    def save(self, manifest: Manifest, states: States) -> None:
        plain = self._plain
        if plain.manifest is None and plain.count():
            raise self._not_ours()
        mark = {MARK: manifest.to_json()}
        if collection := plain.layout.collection:
            self._query(
                f"UPDATE {Table(plain.table.schema, COLLECTIONS).sql} SET cmetadata = $1::text::json WHERE uuid = $2",
                *(orjson.dumps((collection["cmetadata"] or {}) | mark).decode(), collection["uuid"]),
            )
        else:
            self._query(f"COMMENT ON TABLE {plain.table.sql} IS {literal(orjson.dumps(mark).decode())}")
        if plain.manifest is None:
            self.load()  # the manifest tells the columns' parts
        plain.manifest = manifest

    def read_state(self, name: str) -> bytes | None:
        return None

    def write(self, rows: Rows) -> None:
        plain, layout = self._plain, self._plain.layout
        names = ", ".join(map(quoted, [*layout.types, *(["collection_id"] if plain.collection else [])]))
        statement = f"""INSERT INTO {plain.table.sql} ({names}) SELECT {names}
            FROM json_populate_recordset(NULL::{plain.table.sql}, convert_from($1, 'UTF8')::json)"""
        records = list(map(self._to_cells, rows.contents, rows.codes))

        def work() -> None:
            self.delete(rows.ids)  # LlamaIndex's ids have no unique index for ON CONFLICT
            for batch in by_size(map(len, records), ROWS_PER_STATEMENT):
                self._query(statement, b"[%b]" % b",".join(records[batch]))

        self._connections.write(work)

    def read(self, ids: list[Id]) -> Rows:
        clause, *parameters = self._having(ids)
        return self._to_rows(self._select(f"AND {clause}", *parameters))

    def scan(self, where: Filter | None, batch_size: int) -> Iterator[Rows]:
        id, table = f"source.{quoted(self._id)}", self._plain.table.sql
        after, last = "", list[str]()
        # A page ends between two ids, as the ids 7 and "7" share one value of the column.
        while ends := self._query(
            f"""SELECT page.id::text FROM (SELECT {id} AS id FROM {table} source WHERE {self._plain.scope} {after}
                AND {id} IS NOT NULL ORDER BY 1 LIMIT {batch_size:d}) page ORDER BY page.id DESC LIMIT 1""",
            *last,
        ):
            found = self._select(f"{after} AND {id} <= ${len(last) + 1}", *last, ends[0][0])
            yield from (self._to_rows(found[start : start + batch_size]) for start in range(0, len(found), batch_size))
            after, last = f"AND {id} > $1", [ends[0][0]]

    def delete(self, ids: list[Id]) -> int:
        plain = self._plain
        if plain.manifest is None:
            raise self._not_ours()
        clause, *parameters = self._having(ids)
        statement = f"DELETE FROM {plain.table.sql} WHERE {plain.scope} AND {clause} RETURNING 1"
        return len(self._connections.write(lambda: self._query(statement, *parameters), one_statement=True))

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[None]:
        with exclusive(self._connections, self._table) if write else nullcontext():
            if write and self._found and not self._found.collection:  # a shared table has other applications
                hold_writers(self._connections, self._table)
            yield

    def count(self, where: Filter | None) -> int:
        return self._plain.count() if where is None else super().count(where)

    def rough_count(self) -> int:
        [(rows,)] = self._query("SELECT reltuples FROM pg_class WHERE oid = to_regclass($1)", self._plain.table.sql)
        return int(rows) if rows > 0 and not self._plain.collection else self._plain.count()

    def nearest(self, routes: Floats, count: int, where: Filter | None) -> list[Candidates]:
        manifest = self._plain.manifest or self.load()
        assert manifest is not None
        with self._connections.transaction():
            found = (self._to_rows(self._plain.nearest(route, count, manifest.metric)) for route in routes)
            return [Candidates(rows.ids, rows.codes) for rows in found]

    def rounded(self, vectors: Floats) -> Floats:
        layout = self._plain.layout
        return vectors.astype(np.float16).astype(np.float32) if layout.types[layout.vector] == "halfvec" else vectors

    def details(self) -> dict[str, Any]:
        return {"disk_bytes": self._plain.disk_bytes()}

    def optimize(self) -> None:
        plain, table = self._plain, self._plain.table.sql
        if plain.manifest is None:
            raise self._not_ours()
        if not plain.collection:
            self._index(plain.manifest)
        if plain.layout.types[self._id] in INTEGER_TYPES:  # the application's next row gets a new number
            self._query(
                f"SELECT setval(pg_get_serial_sequence($1, $2), greatest(max({quoted(self._id)}), 1)) FROM {table}",
                *(table, self._id),
            )
        self._query(f"ANALYZE {table}" if self._connections.in_transaction() else f"VACUUM (ANALYZE) {table}")

    def close(self) -> None:
        self._connections.close()

    @property
    def _plain(self) -> PlainTable:
        assert self._found is not None
        return self._found

    @property
    def _id(self) -> str:
        if self._plain.layout.id is None:
            raise UnsupportedError(f"{self.location} has no column of ids")
        return self._plain.layout.id

    def _not_ours(self) -> UnsupportedError:
        return UnsupportedError(f"vecpress did not write {self.location}, and only reads it")

    def _select(self, clauses: str, *parameters: Any) -> list[Row]:
        with self._connections.transaction():
            self._connections.set_local(SPELLING)
            return self._query(f"{self._plain.select} {clauses}", *parameters)

    def _having(self, ids: Sequence[Id]) -> tuple[Any, ...]:
        """A condition that passes these records, and its parameters."""
        types, texts = self._plain.layout.types, [escaped(id) for id in ids if isinstance(id, str)]
        numbers = [str(id) for id in ids if isinstance(id, int)]
        if INTEGER_FLAG in types:
            return HAS_KEY, text_array(texts), text_array(numbers)
        return f"{quoted(self._id)} = ANY($1)", text_array(numbers if types[self._id] in INTEGER_TYPES else texts)

    def _to_rows(self, rows: Sequence[Row]) -> Rows:
        vectors, has_vector = self._plain.vectors(rows)
        codes = iter(float_codes(vectors[has_vector]) if np.any(has_vector) else ())
        return Rows(self._plain.contents(rows), [next(codes) if has else None for has in has_vector])

    def _to_cells(self, content: Content, code: Code) -> bytes:
        (id, document, metadata), plain, layout = content, self._plain, self._plain.layout
        id_type = layout.types[self._id]
        if INTEGER_FLAG not in layout.types and isinstance(id, int) != (id_type in INTEGER_TYPES):
            raise InputError(f"the id {id!r} does not fit {self.location}, whose ids have the type {id_type}")
        cells = {INTEGER_FLAG: isinstance(id, int)} | layout.to_cells(metadata)
        cells |= {layout.text or "": document, self._id: str(id)}
        cells[layout.vector] = code and vector_text(as_floats([code], plain.dim)[0])
        return to_json(cells | ({"collection_id": plain.collection.uuid} if plain.collection else {}))

    def _create(self, manifest: Manifest) -> None:
        if (pgvector := pgvector_schema(self._connections)) is None:
            raise UnsupportedError(f"a table of floats needs pgvector: run CREATE EXTENSION vector for {self.location}")
        layout, table = _carried_layout(manifest), self._table
        if layout.collection:
            known = [each.uuid for each in langchain_collections(self._connections, table.schema)]
            if layout.collection["uuid"] not in known:
                self._create_collection(layout.collection, pgvector)
                return
            _logger.warning(
                "LangChain's shared table still has these ids in the collection %r, so %s is a table of its own, "
                "which PGVectorStore reads",
                *(layout.collection["name"], self.location),
            )
            layout = layouts.langchain_table()
        if layout.framework == LLAMA_INDEX and not table.name.startswith("data_"):
            _logger.warning("LlamaIndex reads %s only if it is named data_%s", self.location, table.name)
        assert layout.id is not None
        types = {name: self._known_type(text) for name, text in layout.types.items()}
        types[layout.vector] = f"{pgvector}.{layout.types[layout.vector]}({manifest.dim:d})"
        for name, language in layout.keywords.items():
            words = f"to_tsvector({literal(language)}, {quoted(layout.text or '')})"
            types[name] = f"tsvector GENERATED ALWAYS AS ({words}) STORED"
        key = [layout.id]
        if layout.framework == LLAMA_INDEX:
            types, key = {"id": "bigint"} | types, ["id"]
        elif INTEGER_FLAG in types:
            types[INTEGER_FLAG], key = "boolean DEFAULT false", [layout.id, INTEGER_FLAG]
        types[key[0]] += " GENERATED BY DEFAULT AS IDENTITY" if types[key[0]] in INTEGER_TYPES else ""
        types[key[0]] += " DEFAULT gen_random_uuid()" if types[key[0]] == "uuid" else ""
        columns = ", ".join(f"{quoted(name)} {text}" for name, text in types.items())
        self._query(f"CREATE TABLE {table.sql} ({columns}, PRIMARY KEY ({', '.join(map(quoted, key))}))")
        for name in layout.keywords:
            self._query(f"CREATE INDEX ON {table.sql} USING gin ({quoted(name)})")
        if layout.framework == LLAMA_INDEX:
            self._query(f"CREATE INDEX ON {table.sql} ({quoted(layout.id)})")
            self._query(f"CREATE INDEX ON {table.sql} ((metadata_ ->> 'ref_doc_id'))")

    def _create_collection(self, collection: dict[str, Any], pgvector: str) -> None:
        collections, embeddings = (Table(self._table.schema, name).sql for name in (COLLECTIONS, EMBEDDINGS))
        self._query(
            f"""CREATE TABLE IF NOT EXISTS {collections} (
                uuid uuid PRIMARY KEY, name varchar NOT NULL UNIQUE, cmetadata json)"""
        )
        self._query(
            f"""CREATE TABLE IF NOT EXISTS {embeddings} (
                id varchar PRIMARY KEY, collection_id uuid REFERENCES {collections} ON DELETE CASCADE,
                embedding {pgvector}.vector, document varchar, cmetadata jsonb)"""
        )
        self._query(f"CREATE INDEX IF NOT EXISTS ix_cmetadata_gin ON {embeddings} USING gin (cmetadata jsonb_path_ops)")
        name = collection["name"] if self._table.name == EMBEDDINGS else self._table.name
        self._query(
            f"INSERT INTO {collections} VALUES ($1, $2, $3::text::json)",
            *(collection["uuid"], name, orjson.dumps(collection["cmetadata"]).decode()),
        )

    def _known_type(self, text: str) -> str:
        """A type that this database lacks, such as an enum, becomes text."""
        is_known = _TYPE.fullmatch(text) and self._query("SELECT to_regtype($1) IS NOT NULL", text)[0][0]
        return text if is_known else "text"

    def _index(self, manifest: Manifest) -> None:
        """The source's kind of index; HNSW for records that came from another database."""
        plain, wanted = self._plain, _carried_layout(manifest).index
        kind = plain.layout.types[plain.layout.vector]
        if not wanted or plain.indexed_metrics:
            return
        if plain.dim > MAX_INDEXED_DIM[kind]:
            _logger.warning("pgvector cannot index the %d dimensions of %s", plain.dim, self.location)
            return
        settings = ", ".join(filter(_INDEX_SETTING.fullmatch, wanted[1:]))
        self._query(
            f"""CREATE INDEX ON {plain.table.sql} USING {"ivfflat" if wanted[0] == "ivfflat" else "hnsw"}
                ({plain.vector} {plain.pgvector}.{kind}_{OPERATOR_CLASSES[manifest.metric]})
                {settings and f"WITH ({settings})"}"""
        )
        plain.indexed_metrics = [manifest.metric]


def _carried_layout(manifest: Manifest) -> Layout:
    """The layout that the records came from, with columns for any text and metadata that they have gained since."""
    with blobs.malformed("carried layout"):
        carried = manifest.carried.get(layouts.CARRIED_KEY)
        if not carried or not carried["id"]:
            return layouts.own_layout()
        layout = Layout(**carried)
        if layout.types[layout.vector] not in layouts.VECTOR_TYPES:
            raise ValueError("its vector has an unknown type")
    layout.types = layout.types | ({} if layout.metadata else {layouts.SPARE_METADATA: "jsonb"})
    layout.types |= {} if layout.text else {layouts.SPARE_TEXT: "text"}
    return layout
