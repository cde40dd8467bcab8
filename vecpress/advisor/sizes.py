"""What a store would take: its database's part, as that predicts it, and ours."""

from statistics import fmean
from typing import NamedTuple

import numpy as np

from vecpress import codecs
from vecpress.adapters.backend import Location
from vecpress.adapters.manifest import Manifest
from vecpress.adapters.registry import backend_of
from vecpress.adapters.rows import TAG_BYTES
from vecpress.codecs import Codec
from vecpress.index import VectorIndex
from vecpress.index.partitions import list_count
from vecpress.index.upkeep import MIN_PARTITIONED
from vecpress.migration.scan import Scan
from vecpress.routing.routes import Route
from vecpress.store.coder import Coder
from vecpress.store.fitter import route_spec
from vecpress.store.memory import MIN_SAVED_ROWS

# Resident memory, measured on Linux: Python with NumPy, and what vecpress adds with its kernels loaded.
PYTHON_BYTES, VECPRESS_BYTES = 25_000_000, 95_000_000
TRIAL_ROWS = 1024
CENTROID_TERM_BYTES = 28
KEY_BYTES = 16  # beside the text of an id, where the index keeps the ids in memory


class Size(NamedTuple):
    ram: int
    disk: int
    libraries: int  # what a process needs beside `ram`


def store_size(scan: Scan, place: Location, codec: Codec, route: Route | None) -> Size:
    """The scanned records in a store of that codec. Without a `route`, our own index searches them."""
    backend, coder = backend_of(place).at(place, scan.source.location), Coder.of(codec)
    manifest = Manifest(
        index="database" if route else "memory",
        metric=scan.metric,
        codec=codec.spec,
        dim=scan.dim,
        code_size=TAG_BYTES + codec.code_size,
        route=route_spec(route)[0] if route else None,
        codecs={coder.tag.hex(): coder.to_spec(None)},
    )
    ram, disk = backend.footprint(manifest, scan.count, scan.contents, False)
    disk += len(coder.to_state()) + (len(route.to_bytes()) if route else 0)
    if route is None:
        index = _index_bytes(codec, scan.vector_count)
        if backend.has_collections and backend.has_folders:
            index += round(scan.count * (KEY_BYTES + fmean(len(str(id)) for id, _, _ in scan.contents)))
        is_saved = place.path is not None and scan.vector_count >= MIN_SAVED_ROWS and codec.name != "float32"
        ram, disk = ram + index, disk + index * is_saved * backend.saves_index
    codec.decode(codec.encode(scan.sample[:1]))  # `nbytes` counts only the tables that it has made
    return Size(ram + codec.nbytes, disk, PYTHON_BYTES + VECPRESS_BYTES + backend.process_bytes)


def plain_size(scan: Scan, place: Location) -> Size:
    """The same records in one of the database's ordinary collections."""
    backend, route = (
        backend_of(place).at(place, scan.source.location),
        route_spec(Route(codecs.codec("float32", scan.dim, scan.metric)))[0],
    )
    size = TAG_BYTES + 4 * scan.dim
    manifest = Manifest(
        index="database", metric=scan.metric, codec="float32", dim=scan.dim, code_size=size, route=route
    )
    return Size(*backend.footprint(manifest, scan.count, scan.contents, True), PYTHON_BYTES + backend.process_bytes)


def _index_bytes(codec: Codec, rows: int) -> int:
    index = VectorIndex(codec)
    index.add(np.arange(TRIAL_ROWS), np.zeros((TRIAL_ROWS, codec.code_size), np.uint8))
    total = index.nbytes * rows // TRIAL_ROWS
    if codec.linear_form and rows >= MIN_PARTITIONED:
        width = len(codec.linear_form.grid.stretch)
        total += list_count(rows, width, codec.code_size) * (width + CENTROID_TERM_BYTES)
    return total
