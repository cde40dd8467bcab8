"""An ordinary table of pgvector's floats, or one collection in LangChain's shared table: finding it, and its rows."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jiter
import numpy as np
import orjson

from vecpress.adapters.manifest import Manifest
from vecpress.adapters.postgres.connections import Connections, Row
from vecpress.adapters.postgres.layouts import CARRIED_KEY, INTEGER_FLAG, INTEGER_TYPES, LANGCHAIN, Column, find_layout
from vecpress.adapters.postgres.schema import STAMP, Table, literal, quoted
from vecpress.adapters.postgres.values import restored
from vecpress.arrays import Floats, Mask, Metric
from vecpress.errors import InputError, MismatchError
from vecpress.records import Content, Id
from vecpress.sources.base import Picks

EMBEDDINGS, COLLECTIONS = "langchain_pg_embedding", "langchain_pg_collection"
MARK = "vecpress"  # the key of the manifest, in the comment of a table that we wrote or in a collection's cmetadata
OPERATORS: dict[Metric, str] = {"cosine": "<=>", "dot": "<#>", "l2": "<->"}
OPERATOR_CLASSES: dict[Metric, str] = {"cosine": "cosine_ops", "dot": "ip_ops", "l2": "l2_ops"}
MAX_EF_SEARCH = 1000
# The settings under which the rows of `PlainTable.select` are read, so that a value is always spelled the same.
SPELLING = {"TimeZone": "UTC", "IntervalStyle": "postgres", "bytea_output": "hex", "extra_float_digits": 1}


class Collection(NamedTuple):
    """A row of LangChain's table of collections."""

    uuid: str
    name: str
    cmetadata: Any


def langchain_collections(connections: Connections, schema: str) -> list[Collection]:
    """Those in a schema's shared table; none if there is none that this role may read."""
    table = Table(schema, COLLECTIONS).sql
    if not connections.query("SELECT has_table_privilege(to_regclass($1), 'SELECT')", table)[0][0]:
        return []
    rows = connections.query(f"SELECT uuid::text, name::text, cmetadata::text FROM {table} ORDER BY name")
    return [Collection(uuid, name, text and jiter.from_json(text.encode())) for uuid, name, text in rows]


def find_collection(connections: Connections, table: Table) -> Collection | None:
    """LangChain's collection of the name that `table`, which does not exist, would have."""
    return next((each for each in langchain_collections(connections, table.schema) if each.name == table.name), None)


def columns_of(connections: Connections, table: Table) -> list[Column]:
    """In order; none if the table does not exist."""
    rows = connections.query(
        """SELECT attname::text, format_type(b.oid, greatest(atttypmod, t.typtypmod)), b.typname::text,
            EXISTS (SELECT FROM pg_constraint WHERE conrelid = attrelid AND contype = 'p' AND attnum = ANY(conkey)),
            (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE (adrelid, adnum) = (attrelid, attnum))
        FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
            JOIN pg_type b ON b.oid = coalesce(nullif(t.typbasetype, 0), t.oid)
        WHERE attrelid = to_regclass($1) AND attnum > 0 ORDER BY attnum""",
        table.sql,
    )
    return [Column(*row) for row in rows]


def pgvector_schema(connections: Connections) -> str | None:
    """The quoted schema of pgvector's types and operators, which may be off the search path; None without pgvector."""
    rows = connections.query("SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'vector'")
    return rows[0][0] if rows else None


def vector_text(vector: Floats) -> str:
    """A vector [dim] as pgvector reads it, without loss."""
    return orjson.dumps(np.ascontiguousarray(vector, np.float32), option=orjson.OPT_SERIALIZE_NUMPY).decode()


def find_plain(connections: Connections, table: Table, picks: Picks) -> "PlainTable | None":
    """The table, or else LangChain's collection, of that name; None if there is neither."""
    columns, collection = columns_of(connections, table), None
    if any(column.name == STAMP for column in columns):
        raise MismatchError(f"{connections.location} is a vecpress store, not a table of floats")
    if not columns:
        if not (collection := find_collection(connections, table)):
            return None
        table = Table(table.schema, EMBEDDINGS)
        columns = columns_of(connections, table)
    elif table.name == EMBEDDINGS:
        collections = langchain_collections(connections, table.schema)
        if len(collections) > 1:
            names = ", ".join(repr(each.name) for each in collections)
            raise InputError(f"{connections.location} holds several collections ({names}); put one's name after the #")
        collection = collections[0] if collections else None
    return PlainTable(connections, table, columns, collection, picks)


class PlainTable:
    """What the catalog says of one, and the SQL that reads it."""

    def __init__(
        self, connections: Connections, table: Table, columns: list[Column], collection: Collection | None, picks: Picks
    ) -> None:
        self.connections, self.table, self.columns, self.collection = connections, table, columns, collection
        [(comment,)] = connections.query("SELECT obj_description($1::text::regclass, 'pg_class')", table.sql)
        self.manifest = _marked(collection.cmetadata if collection else comment)
        if self.manifest and (written := self.manifest.carried.get(CARRIED_KEY)) and written["id"]:
            picks = _with_written(picks, written, [column.name for column in columns])
        self.layout, self.extras = find_layout(columns, picks, str(connections.location))
        layout, self.pgvector = self.layout, pgvector_schema(connections)
        self.vector = quoted(layout.vector)
        self.scope = f"collection_id = {literal(collection.uuid)}" if collection else "true"
        if collection:
            cmetadata = collection.cmetadata
            own = {key: cmetadata[key] for key in cmetadata if key != MARK} or None if self.manifest else cmetadata
            layout.collection = collection._asdict() | {"cmetadata": own}
        self.indexed_metrics = self._read_indexes()
        self.dim = self._read_dim()

        id = quoted(layout.id) if layout.id else f"json_build_array({', '.join(map(quoted, layout.key))})"
        if layout.framework == LANGCHAIN and layout.id == "custom_id":
            id = "coalesce(custom_id, uuid::text)"
        is_integer = layout.types.get(layout.id or "") in INTEGER_TYPES
        flag = INTEGER_FLAG if layout.id == "id" and INTEGER_FLAG in layout.types.keys() - layout.others else is_integer
        self.id_columns = f"{id}::text, {flag}" if layout.id or layout.key else "NULL::text, true"
        others = f"(SELECT to_json(cells.*) FROM (SELECT {', '.join(map(quoted, layout.others))}) cells)"
        parts = [layout.text and quoted(layout.text), layout.metadata and quoted(layout.metadata)]
        texts = ", ".join(f"{part or 'NULL'}::text" for part in [*parts, layout.others and others])
        self.select = f"SELECT {self.id_columns}, {texts}, {self.vector} FROM {table.sql} source WHERE {self.scope}"

    def count(self) -> int:
        return int(self.connections.query(f"SELECT count(*) FROM {self.table.sql} WHERE {self.scope}")[0][0])

    def disk_bytes(self) -> int | None:
        """With indexes and partitions. A collection is given its share of the rows' room."""
        [(size,)] = self.connections.query(
            """SELECT coalesce((SELECT sum(pg_total_relation_size(relid)) FROM pg_partition_tree(name)),
                               pg_total_relation_size(name))::bigint FROM to_regclass($1) name""",
            self.table.sql,
        )
        if self.collection:
            [(total,)] = self.connections.query(f"SELECT count(*) FROM {self.table.sql}")
            size = size * self.count() // max(total, 1)
        return size or None

    def nearest(self, query: Floats, count: int, metric: Metric) -> list[Row]:
        """The rows of `select` that pgvector finds for `query` [dim], best first. It needs an open transaction."""
        self.connections.set_local({"hnsw.ef_search": min(max(count, 100), MAX_EF_SEARCH)} | SPELLING)
        vector_type = f"{self.pgvector}.{self.layout.types[self.layout.vector]}"
        return self.connections.query(
            f"""{self.select} AND {self.pgvector}.vector_dims({self.vector}) = {self.dim}
                ORDER BY source.{self.vector} OPERATOR({self.pgvector}.{OPERATORS[metric]}) $1::text::{vector_type}
                LIMIT $2::bigint""",
            *(vector_text(query), count),
        )

    def contents(self, rows: Sequence[Row], start: int = 0) -> list[Content]:
        """The records of rows of `select`. In a table without ids they are numbered from `start`."""
        is_ours, has_ids = self.manifest is not None, self.layout.id or self.layout.key
        contents: list[Content] = []
        for number, (text_id, is_integer, document, nested, cells, _) in enumerate(rows, start):
            id: Id = (text_id and int(text_id)) if is_integer else text_id
            nested, cells = nested and jiter.from_json(nested.encode()), cells and jiter.from_json(cells.encode())
            metadata = self.layout.to_metadata(nested, cells or {}, keep_nulls=not is_ours)
            content = id if has_ids else number, document, metadata
            contents.append(tuple(restored(list(content))) if is_ours else content)
        return contents

    def vectors(self, rows: Sequence[Row]) -> tuple[Floats, Mask]:
        """The vectors [n, dim] of rows of `select`, NaN where the dimension is another, and which rows have one."""
        # pgvector sends four bytes of header, and then the numbers.
        number = np.dtype(">f2" if self.layout.types[self.layout.vector] == "halfvec" else ">f4")
        header = 4 // number.itemsize
        unread = np.full(header + self.dim, np.nan, number).tobytes()
        cells = [row[-1] if row[-1] and len(row[-1]) == len(unread) else unread for row in rows]
        numbers = np.frombuffer(b"".join(cells), number).reshape(len(rows), header + self.dim)
        return numbers[:, header:].astype(np.float32), np.array([row[-1] is not None for row in rows], bool)

    def _read_indexes(self) -> list[Metric]:
        """The metrics for which the vector has an index. The first index is noted in the layout."""
        rows = self.connections.query(
            """SELECT opcname::text, amname::text, reloptions FROM pg_index i
                JOIN pg_opclass o ON o.oid = indclass[0] JOIN pg_am m ON m.oid = opcmethod
                JOIN pg_class c ON c.oid = indexrelid
                JOIN pg_depend ON objid = indexrelid AND classid = 'pg_class'::regclass AND refobjid = indrelid
                JOIN pg_attribute ON (attrelid, attnum) = (indrelid, refobjsubid)
            WHERE indrelid = $1::text::regclass AND attname::text = $2 ORDER BY indexrelid""",
            *(self.table.sql, self.layout.vector),
        )
        found = [(metric, row) for row in rows for metric, end in OPERATOR_CLASSES.items() if row[0].endswith(end)]
        for _, (_, method, settings) in found[:1]:
            self.layout.index = [method, *(settings or ())]
        return list(dict.fromkeys(metric for metric, _ in found))

    def _read_dim(self) -> int:
        declared = next(column.type for column in self.columns if column.name == self.layout.vector)
        if found := re.search(r"\((\d+)\)$", declared):
            return int(found[1])
        [(dim,)] = self.connections.query(
            f"""SELECT mode() WITHIN GROUP (ORDER BY dim) FROM (SELECT {self.pgvector}.vector_dims({self.vector}) AS dim
                FROM {self.table.sql} WHERE {self.scope} AND {self.vector} IS NOT NULL LIMIT 1000) head"""
        )
        return dim or (self.manifest and self.manifest.dim) or 0


def _with_written(picks: Picks, written: dict[str, Any], names: list[str]) -> Picks:
    """An export's columns have the parts that they had in its source, unless the user says otherwise."""
    parts = {"vector": written["vector"], "id_column": written["id"], "text_column": written["text"]}
    return replace(picks, **{part: name for part, name in parts.items() if name in names and not getattr(picks, part)})


def _marked(note: Any) -> Manifest | None:
    if isinstance(note, str) and note.startswith(f'{{"{MARK}":'):
        note = orjson.loads(note)
    return Manifest.from_json(note[MARK]) if isinstance(note, dict) and isinstance(note.get(MARK), str) else None
