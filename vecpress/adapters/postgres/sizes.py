"""What a table takes, from the layout of PostgreSQL's pages. The shares and the graph's constants are measured."""

import math
import zlib
from collections.abc import Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Any

import orjson

from vecpress.adapters.backend import Footprint

if TYPE_CHECKING:
    from vecpress.adapters.manifest import Manifest
    from vecpress.records import Content

PAGE, PAGE_HEADER, POINTER, ROW_HEADER = 8192, 24, 4, 24
TOAST_THRESHOLD, TOAST_POINTER, TOAST_CHUNK, CHUNK_HEADER = 2032, 18, 1996, 36
# How much longer 1,000 bytes of text are under pglz than under zlib with fixed codes, and what each doubling takes off.
PGLZ_TO_DEFLATE, PER_DOUBLING = 1.14, 0.026
PGLZ_MAX_SHARE = 0.75  # text that does not shrink to this is kept as it is
KEY_FILL = 0.7  # of a B-tree's pages, when keys come in no order
STAMP_INDEX_BYTES, CHUNK_INDEX_BYTES = 7, 23
VECTOR_HEADER, ELEMENT_HEADER, NEIGHBOUR_BYTES = 8, 72, 208  # HNSW with m=16
EMPTY_STORE_BYTES, EMPTY_TABLE_BYTES = 180_000, 70_000
MAX_SAMPLE = 500


def footprint(manifest: "Manifest", rows: int, contents: "Sequence[Content]", plain: bool) -> Footprint:
    """A store, whose searches need only its key in the server's memory, or a `vector` column with HNSW."""
    sample = contents[:: len(contents) // MAX_SAMPLE + 1] or [(rows, None, {})]
    key = fmean(_aligned(10 + len(str(id).encode())) + POINTER for id, _, _ in sample) / KEY_FILL
    if plain:
        vector = 4 * (manifest.dim or 0)
        index = key + graph_bytes(vector)
        heap = _heap_bytes([(1, [*_values(content), (VECTOR_HEADER + vector,) * 2]) for content in sample])
        ram = graph_bytes(vector) + bare_row_bytes(vector)
        return Footprint(round(rows * ram), round(rows * (index + heap)) + EMPTY_TABLE_BYTES)
    code = 4 + manifest.code_size
    heap = _heap_bytes([(code + 12, _values(content)) for content in sample])
    return Footprint(round(rows * key), round(rows * (key + STAMP_INDEX_BYTES + heap)) + EMPTY_STORE_BYTES)


def graph_bytes(vector_bytes: int) -> float:
    """A row's part of an HNSW index of vectors that large. An element and its neighbours share a page if they can."""
    size = _aligned(ELEMENT_HEADER + VECTOR_HEADER + vector_bytes) + NEIGHBOUR_BYTES + 2 * POINTER
    return PAGE / max((PAGE - PAGE_HEADER - 8) // size, 1)


def bare_row_bytes(vector_bytes: int) -> float:
    """A row of an integer key and a vector, with the key's index."""
    return _heap_bytes([(8, [(VECTOR_HEADER + vector_bytes,) * 2])]) + (16 + POINTER) / KEY_FILL


def _values(content: "Content") -> list[tuple[int, int]]:
    """The bytes of the id, the text and the metadata, each as it is and compressed."""
    id, document, metadata = content
    text, fields, stored = (document or "").encode(), orjson.dumps(metadata), _jsonb_bytes(metadata)
    sizes = [(len(str(id).encode()), 1.0), (len(text), _compressed_share(text)), (stored, _compressed_share(fields))]
    return [(size + (1 if size < 127 else 4), round(size * share) + 8) for size, share in sizes if size]


def _compressed_share(data: bytes) -> float:
    deflate = zlib.compressobj(wbits=-12, strategy=zlib.Z_FIXED)
    ratio = max(PGLZ_TO_DEFLATE - PER_DOUBLING * math.log2(max(len(data), 1000) / 1000), 1)
    share = ratio * len(deflate.compress(data) + deflate.flush()) / max(len(data), 1)
    return share if share < PGLZ_MAX_SHARE else 1.0


def _jsonb_bytes(value: Any) -> int:
    if isinstance(value, dict):
        return 4 + sum(8 + len(key.encode()) + _jsonb_bytes(item) for key, item in value.items())
    if isinstance(value, list):
        return 4 + sum(4 + _jsonb_bytes(item) for item in value)
    if isinstance(value, str):
        return len(value.encode())
    return 0 if value is None or isinstance(value, bool) else 9 + len(repr(value)) // 2


def _heap_bytes(rows: Sequence[tuple[int, list[tuple[int, int]]]]) -> float:
    """The mean room of rows, each of fixed bytes and of values that are compressed or moved out if it is too long."""
    inline, chunks = [], []
    for fixed, values in rows:
        size = ROW_HEADER + fixed + sum(whole for whole, _ in values)
        for whole, compressed in sorted(values, reverse=True):
            if size <= TOAST_THRESHOLD or whole <= TOAST_POINTER:
                break
            size -= whole - (kept := min(whole, compressed))
            if size > TOAST_THRESHOLD:
                size -= kept - TOAST_POINTER
                chunks += [CHUNK_HEADER + min(kept - start, TOAST_CHUNK) for start in range(0, kept, TOAST_CHUNK)]
        inline.append(size)
    return (_paged(inline) + _paged(chunks) + CHUNK_INDEX_BYTES * len(chunks)) / len(rows)


def _paged(sizes: Sequence[int]) -> float:
    """The room of these tuples, where each page is filled until the next does not fit."""
    total = room = 0
    for size in [_aligned(size) + POINTER for size in sizes] * (copies := MAX_SAMPLE // max(len(sizes), 1) + 1):
        if size > room:
            total, room = total + PAGE, PAGE - PAGE_HEADER
        room -= size
    return (total - room) / copies


def _aligned(size: int) -> int:
    return -(-size // 8) * 8
