"""Which column of a pgvector table holds what, the frameworks' tables among them, and a row's metadata both ways."""

import re
from base64 import b64decode, b64encode
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from vecpress.errors import InputError
from vecpress.records import Metadata
from vecpress.sources.base import Picks
from vecpress.sources.files import columns as usual
from vecpress.sources.files.base import ATTACHMENTS, listed

CARRIED_KEY = "postgres"
VECTOR_TYPES = ("vector", "halfvec")
INTEGER_TYPES = ("smallint", "integer", "bigint")
SPARE_TEXT, SPARE_METADATA = "vecpress_text", "vecpress_metadata"  # an export's, if its source had no such column
ID_NAMES = (*usual.ID_NAMES, "langchain_id")
TEXT_NAMES = (*usual.TEXT_NAMES, "chunk", SPARE_TEXT)
METADATA_NAMES = ("langchain_metadata", "cmetadata", *usual.METADATA_NAMES, SPARE_METADATA)
BLOB_COLUMNS = ("blob_data", "blob_meta", "blob_mime_type")
INTEGER_FLAG = "id_is_integer"  # a column of the tables that we lay out ourselves
_KEYWORDS = re.compile(r"to_tsvector\('([\w.]+)'::regconfig, \(?(\w+)(\)::text)?\)")


class Column(NamedTuple):
    name: str
    type: str  # as SQL spells it, with any length
    kind: str  # the type's bare name; that of its base type, for a domain
    is_key: bool
    expression: str | None  # its default, or what it is generated from


class _Framework(NamedTuple):
    id: str
    text: str
    metadata: str
    own: tuple[str, ...]  # further columns that it must have, and that are not metadata


LANGCHAIN, LLAMA_INDEX, HAYSTACK = "LangChain", "LlamaIndex", "Haystack"
_FRAMEWORKS = [
    (LANGCHAIN, _Framework("id", "document", "cmetadata", ("collection_id",))),
    (LANGCHAIN, _Framework("custom_id", "document", "cmetadata", ("collection_id", "uuid"))),  # langchain-community's
    (LLAMA_INDEX, _Framework("node_id", "text", "metadata_", ("id",))),
    (HAYSTACK, _Framework("id", "content", "meta", BLOB_COLUMNS)),
]


@dataclass(kw_only=True)
class Layout:
    """The parts of a table's columns. It is made of JSON's types, and a migration carries it along for the way back."""

    types: dict[str, str]  # of all the columns that are read
    vector: str
    id: str | None = None
    key: list[str] = field(default_factory=list)  # without `id`, the columns of a composite key
    text: str | None = None
    metadata: str | None = None  # a JSON object, whose keys are metadata
    others: list[str] = field(default_factory=list)  # each a key of the metadata, but for Haystack's blob
    keywords: dict[str, str] = field(default_factory=dict)  # `tsvector`s generated from the text, and their languages
    framework: str | None = None
    index: list[str] = field(default_factory=list)  # the vector index's method, and its settings, as in "m=16"
    collection: dict[str, Any] | None = None  # LangChain's row of it: uuid, name and cmetadata

    def to_metadata(self, nested: Any, cells: dict[str, Any], *, keep_nulls: bool) -> Metadata:
        """The metadata of a row, from its column `metadata` and its `others`."""
        if self.framework == HAYSTACK:
            data, meta, mime_type = (cells.pop(name) for name in BLOB_COLUMNS)
            if data is not None:
                blob = {"data": b64encode(bytes.fromhex(data[2:])).decode(), "meta": meta or {}, "mime_type": mime_type}
                cells[ATTACHMENTS] = {"blob": blob}
        if not keep_nulls:
            cells = {name: cell for name, cell in cells.items() if cell is not None}
        if nested is None:
            return cells
        if isinstance(nested, dict) and all(nested.get(name, cell) == cell for name, cell in cells.items()):
            return nested | cells
        return cells | {self.metadata or "": nested}

    def to_cells(self, metadata: Metadata) -> dict[str, Any]:
        """The inverse of `to_metadata` without `keep_nulls`."""
        nested, cells = dict(metadata), {}
        attachments = nested.get(ATTACHMENTS)
        if self.framework == HAYSTACK and isinstance(attachments, dict) and list(attachments) == ["blob"]:
            blob = nested.pop(ATTACHMENTS)["blob"]
            values = f"\\x{b64decode(blob['data']).hex()}", blob["meta"] or None, blob["mime_type"]
            cells = dict(zip(BLOB_COLUMNS, values, strict=True))
        cells |= {name: nested.pop(name) for name in self.others if nested.get(name) is not None}
        return cells | {self.metadata or "": nested}


def own_layout() -> Layout:
    """For records that did not come from PostgreSQL."""
    types = {"id": "text", "document": "text", "metadata": "jsonb", "embedding": "vector", INTEGER_FLAG: "boolean"}
    return Layout(types=types, vector="embedding", id="id", text="document", metadata="metadata", index=["hnsw"])


def langchain_table() -> Layout:
    """What LangChain's `PGVectorStore` reads by default."""
    types = {"langchain_id": "text", "content": "text", "embedding": "vector", "langchain_metadata": "json"}
    return Layout(types=types, vector="embedding", id="langchain_id", text="content", metadata="langchain_metadata")


def find_layout(columns: Sequence[Column], picks: Picks, location: str) -> tuple[Layout, list[str]]:
    """A table's layout, and the columns that no record can hold. A `tsvector` is neither: it is made of the text."""
    by_name = {column.name: column for column in columns}
    if picks.bytes_as:
        raise InputError(f"--bytes-as is for files; the vectors of {location} are floats")
    for chosen in picks.vector, picks.id_column, picks.text_column:
        if chosen and chosen not in by_name:
            raise InputError(f"{location} has no column {chosen!r}; its columns are {listed(list(by_name))}")
    vectors = [column.name for column in columns if column.kind in VECTOR_TYPES]
    if not vectors:
        raise InputError(f"{location} has no vector or halfvec column; its columns are {listed(list(by_name))}")
    if picks.vector not in vectors and (picks.vector or len(vectors) > 1):
        raise InputError(f"the vector columns of {location} are {listed(vectors)}; choose one with --vector")

    layout = Layout(types={}, vector=picks.vector or vectors[0])
    own: tuple[str, ...] = ()
    key = [column.name for column in columns if column.is_key]
    known = [(name, each) for name, each in _FRAMEWORKS if by_name.keys() >= {*each[:3], *each.own}]
    if known:
        layout.framework, (layout.id, layout.text, layout.metadata, own) = known[0]
    else:
        if key == ["id", INTEGER_FLAG]:
            key, own = ["id"], (INTEGER_FLAG,)
        layout.id = key[0] if len(key) == 1 else None if key else _usual(by_name, ID_NAMES)
        layout.text = _usual(by_name, TEXT_NAMES, ("text", "varchar", "bpchar", "citext"))
        layout.metadata = _usual(by_name, METADATA_NAMES, ("json", "jsonb"))
    layout.id, layout.text = picks.id_column or layout.id, picks.text_column or layout.text
    layout.key = [] if layout.id else key

    parts = {layout.vector, layout.id, layout.text, layout.metadata}
    rest = [column for column in columns if column.name not in (*parts, *own) and column.kind != "tsvector"]
    extras = [column.name for column in rest if column.kind in (*VECTOR_TYPES, "sparsevec", "bytea")]
    layout.others = [column.name for column in rest if column.name not in extras]
    layout.others += BLOB_COLUMNS if layout.framework == HAYSTACK else ()
    read = {*parts, *layout.others, *(own if layout.framework is None else ())}
    layout.types = {column.name: column.type for column in columns if column.name in read}
    layout.types[layout.vector] = by_name[layout.vector].kind
    for column in columns:
        if (found := _KEYWORDS.fullmatch(column.expression or "")) and found[2] == layout.text:
            layout.keywords[column.name] = found[1]
    return layout, extras


def _usual(columns: Mapping[str, Column], names: Sequence[str], kinds: Collection[str] = ()) -> str | None:
    fitting = {name.lower(): name for name, column in columns.items() if not kinds or column.kind in kinds}
    return next((fitting[name] for name in names if name in fitting), None)
