"""What a Chroma collection takes in RAM and on disk. The constants are measured."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from vecpress.adapters.chroma.carrier import carrier_width
from vecpress.adapters.chroma.fields import to_fields
from vecpress.adapters.chroma.ids import Ids
from vecpress.adapters.common.adapter import FULL_ROUTE_BREADTH
from vecpress.adapters.common.footprint import Footprint
from vecpress.adapters.description import Description
from vecpress.records import Content
from vecpress.routing.routes import Route

RECORDS_A_WRITE = 2000  # Chroma's file keeps the room that its log took for the largest batch
USUAL_NEIGHBOURS, LINK_BYTES = 16, 8
NODE_BYTES, ROW_BYTES = 172, 122  # a record: in the graph beside its floats, and in SQLite
ID_COPIES = 2  # in each of the two
FIELD_BYTES, FIELD_COPIES = 46, 2.3  # a metadata value is in a table and in an index, with its key
LONGEST_INDEXED, PAGE_BYTES = 1000, 4096  # a longer value's index entry spills into whole pages
DOCUMENT_COPIES = 8.2  # with its index of trigrams
EMPTY_DATABASE_BYTES = 220_000
MAX_SAMPLE = 500


def graph_settings(route: Route) -> dict[str, int]:
    """Where a store's graph differs from Chroma's default. In fewer dimensions, fewer links find as much."""
    if route.kind == "full":
        return {"ef_search": FULL_ROUTE_BREADTH}
    return {"max_neighbors": 14} if route.bounded else {}


def estimate(description: Description, rows: int, contents: Sequence[Content]) -> Footprint:
    """A store of that many records, of which `contents` are a sample."""
    assert description.route
    ram, disk = _footprint(carrier_width(description.route, description.code_size), rows, contents, for_filters=True)
    state = len(description.to_bytes())
    links = graph_settings(description.route).get("max_neighbors", USUAL_NEIGHBOURS)
    saved = rows * (USUAL_NEIGHBOURS - links) * LINK_BYTES
    return Footprint(ram - saved + state, disk - saved + state * 4 // 3)


def estimate_plain(dim: int, rows: int, contents: Sequence[Content]) -> Footprint:
    """The same records in an ordinary collection of float32."""
    return _footprint(dim, rows, contents, for_filters=False)


def _footprint(width: int, rows: int, contents: Sequence[Content], for_filters: bool) -> Footprint:
    sample = contents[:: len(contents) // MAX_SAMPLE + 1] or [(rows, None, {})]
    ids = ID_COPIES * fmean(len(Ids().to_text(id).encode()) for id, _, _ in sample)
    documents = fmean(len((document or "").encode()) for _, document, _ in sample)
    fields = [to_fields(metadata, for_filters=for_filters) for _, _, metadata in sample]
    indexed = fmean(sum(_field_bytes(key, value) for key, value in each.items()) for each in fields)
    logged = 1.3 * (4 * width + ids + documents + fmean(len(str(each)) for each in fields))
    ram = rows * (4 * width + NODE_BYTES + ids)
    tables = rows * (ROW_BYTES + ids + DOCUMENT_COPIES * documents + indexed)
    return Footprint(round(ram), round(ram + tables + min(rows, RECORDS_A_WRITE) * logged + EMPTY_DATABASE_BYTES))


def _field_bytes(key: str, value: Any) -> float:
    if isinstance(value, list):
        return sum(_field_bytes(key, item) for item in value)
    length = len(key.encode()) + (len(value.encode()) if isinstance(value, str) else 0)
    if length > LONGEST_INDEXED:
        return FIELD_BYTES + 1.4 * length + -(-(length - LONGEST_INDEXED) // PAGE_BYTES) * PAGE_BYTES
    return FIELD_BYTES + FIELD_COPIES * length
