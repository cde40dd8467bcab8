"""What a Chroma collection takes in RAM and on disk. The constants are measured."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from vecpress.adapters.backend import Footprint
from vecpress.adapters.chroma.fields import to_fields
from vecpress.adapters.chroma.ids import Ids
from vecpress.adapters.chroma.layouts import Layout
from vecpress.adapters.chroma.settings import route_graph
from vecpress.adapters.manifest import Manifest
from vecpress.records import Content

# Chroma's file keeps the room that its log took for the largest write.
RECORDS_PER_WRITE, BYTES_PER_WRITE = 5000, 2 * 2**20
USUAL_NEIGHBOURS, LINK_BYTES = 16, 8
NODE_BYTES, ROW_BYTES = 172, 122  # a record: in the graph beside its floats, and in SQLite
ID_COPIES = 2  # in each of the two
FIELD_BYTES, FIELD_COPIES = 46, 2.3  # a metadata value is in a table and in an index, with its key
LONGEST_INDEXED, PAGE_BYTES = 1000, 4096  # a longer value's index entry spills into whole pages
DOCUMENT_COPIES = 8.2  # with its index of trigrams
EMPTY_DATABASE_BYTES = 220_000
MAX_SAMPLE = 500


def footprint(manifest: Manifest, rows: int, contents: Sequence[Content], plain: bool) -> Footprint:
    """A collection of that many records, of which `contents` are a sample."""
    width = manifest.dim or 0 if plain else Layout.planned(manifest, "embedding").packer.width
    links = USUAL_NEIGHBOURS if plain else route_graph(manifest).get("max_neighbors", USUAL_NEIGHBOURS)
    sample = contents[:: len(contents) // MAX_SAMPLE + 1] or [(rows, None, {})]
    ids = ID_COPIES * fmean(len(Ids().to_text(id).encode()) for id, _, _ in sample)
    documents = fmean(len((document or "").encode()) for _, document, _ in sample)
    has_instants = not plain and manifest.index == "database"
    fields = [to_fields(metadata, mark_lists=not plain, mark_dates=has_instants) for _, _, metadata in sample]
    indexed = fmean(sum(_field_bytes(key, value) for key, value in each.items()) for each in fields)
    sent = 4 * width + ids + documents + fmean(len(str(each)) for each in fields)
    ram = rows * (4 * width + NODE_BYTES - (USUAL_NEIGHBOURS - links) * LINK_BYTES + ids)
    tables = rows * (ROW_BYTES + ids + DOCUMENT_COPIES * documents + indexed)
    log = 1.3 * min(min(rows, RECORDS_PER_WRITE) * sent, BYTES_PER_WRITE)
    return Footprint(round(ram), round(ram + tables + log + EMPTY_DATABASE_BYTES))


def _field_bytes(key: str, value: Any) -> float:
    if isinstance(value, list):
        return sum(_field_bytes(key, item) for item in value)
    length = len(key.encode()) + (len(value.encode()) if isinstance(value, str) else 0)
    if length > LONGEST_INDEXED:
        return FIELD_BYTES + 1.4 * length + -(-(length - LONGEST_INDEXED) // PAGE_BYTES) * PAGE_BYTES
    return FIELD_BYTES + FIELD_COPIES * length
