"""What a Chroma collection takes in RAM and on disk. The constants are measured, and its tables are tried in SQLite."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from statistics import fmean
from typing import Any

from vecpress.adapters.backend import Footprint
from vecpress.adapters.chroma.fields import to_fields
from vecpress.adapters.chroma.ids import Ids
from vecpress.adapters.chroma.layouts import Layout
from vecpress.adapters.chroma.settings import route_graph
from vecpress.adapters.manifest import Manifest
from vecpress.records import Content

# Chroma's file keeps its log's latest records, and some of the room that the log took for the largest write.
RECORDS_PER_WRITE, BYTES_PER_WRITE = 5000, 2 * 2**20
LOGGED_RECORDS = 500  # on average
LOG_OVERHEAD, USUAL_FREE_BYTES, PAGE_BYTES = 1.15, 1_800_000, 4096
MIN_FREE_PAGES, FREE_SHARE = 256, 0.2  # of the SQLite file, from which `optimize` gives them back
USUAL_NEIGHBOURS, LINK_BYTES = 16, 8
NODE_BYTES, ROW_BYTES = 184, 130  # a record: in the graph beside its floats, and in SQLite
ID_COPIES = 2  # in each of the two
TRIGRAM_COPIES = 3.3  # the bytes of the full-text index, for each of a document
EMPTY_DATABASE_BYTES = 220_000
MAX_SAMPLE = 1000
# Chroma keeps each value, the document too, in a table and in an index, and the document once more for its trigrams.
# Whether a value spills into pages of its own changes their size threefold, so SQLite is asked.
TRIAL_TABLES = """
    CREATE TABLE fields (record INTEGER, key TEXT, value, PRIMARY KEY (record, key));
    CREATE INDEX by_value ON fields (key, value);
    CREATE TABLE documents (document TEXT);
"""


def footprint(manifest: Manifest, rows: int, contents: Sequence[Content], plain: bool) -> Footprint:
    """A collection of that many records, of which `contents` are a sample."""
    width = manifest.dim or 0 if plain else Layout.planned(manifest, "embedding").packer.width
    links = USUAL_NEIGHBOURS if plain else route_graph(manifest).get("max_neighbors", USUAL_NEIGHBOURS)
    sample = contents[:: len(contents) // MAX_SAMPLE + 1] or [(rows, None, {})]
    ids = ID_COPIES * fmean(len(Ids().to_text(id).encode()) for id, _, _ in sample)
    documents = fmean(len((document or "").encode()) for _, document, _ in sample)
    has_instants = not plain and manifest.index == "database"
    fields = [to_fields(metadata, mark_lists=not plain, mark_dates=has_instants) for _, _, metadata in sample]
    indexed = _table_bytes(fields, [document for _, document, _ in sample], rows)
    sent = 4 * width + ids + documents + fmean(len(str(each)) for each in fields)
    ram = rows * (4 * width + NODE_BYTES - (USUAL_NEIGHBOURS - links) * LINK_BYTES + ids)
    tables = rows * (ROW_BYTES + ids + TRIGRAM_COPIES * documents + indexed)
    log = min(LOG_OVERHEAD * rows * sent, USUAL_FREE_BYTES)
    if log > max(FREE_SHARE * (tables + log), MIN_FREE_PAGES * PAGE_BYTES):
        log = min(min(rows, LOGGED_RECORDS) * sent, log)
    return Footprint(round(ram), round(ram + tables + log + EMPTY_DATABASE_BYTES))


def _table_bytes(fields: Sequence[dict[str, Any]], documents: Sequence[str | None], rows: int) -> float:
    """The bytes of an average record's values. Each item of a list is a value."""
    values = [
        (rows + record, f"{key}{at or ''}", item)
        for record, (each, document) in enumerate(zip(fields, documents, strict=True))
        for key, value in (each | {"chroma:document": document}).items()
        for at, item in enumerate(value if isinstance(value, list) else [value])
        if item is not None
    ]
    with closing(sqlite3.connect(":memory:")) as trial:
        trial.executescript(TRIAL_TABLES)
        empty = len(trial.serialize())
        trial.executemany("INSERT OR IGNORE INTO fields VALUES (?, ?, ?)", values)
        trial.executemany("INSERT INTO documents VALUES (?)", [(document,) for document in documents if document])
        return (len(trial.serialize()) - empty) / len(documents)
