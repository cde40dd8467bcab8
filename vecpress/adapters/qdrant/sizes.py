"""What a Qdrant collection takes in RAM and on disk. The constants are measured."""

import math
import pickle
import sqlite3
import zlib
from collections.abc import Sequence
from contextlib import closing
from itertools import cycle, islice
from statistics import fmean

import orjson

from vecpress.adapters.backend import Footprint
from vecpress.adapters.manifest import Manifest
from vecpress.adapters.qdrant import CARRIED_KEY
from vecpress.adapters.qdrant.catalog import BYTES_PER_NUMBER, DEFAULT_THRESHOLD_KB
from vecpress.adapters.qdrant.payloads import CODE, PayloadLayout
from vecpress.adapters.qdrant.placement import route_datatype
from vecpress.adapters.qdrant.transport import Payload, PointId
from vecpress.records import Content

GRAPH_BYTES, INTEGER_ID_BYTES, UUID_BYTES = 46, 21, 29  # per point
PAYLOAD_BLOCK, PAYLOAD_POINTER, LZ4_HEADER = 128, 16, 6
EMPTY_SHARD_BYTES = 100_000
LZ4_TO_DEFLATE = 1.1  # how much longer text is under Qdrant's LZ4 than under zlib with fixed codes
MAX_SAMPLE = 500
LOG_FILE_BYTES = 32 * 2**20  # of the write-ahead log
LOGGED_FLOAT_BYTES, LOGGED_LEVEL_BYTES = 5, 3
PICKLED_ID_LENGTHS = {int: 24, str: 68}
LOCAL_POINT_BYTES = 600  # of Python objects, beside a payload's text


def footprint(manifest: Manifest, rows: int, contents: Sequence[Content], plain: bool) -> Footprint:
    """As in `Backend`, for one shard of the engine or of a server, with the codes in the payloads."""
    dim, points, numbers, number_bytes = manifest.dim or 0, _points(manifest, contents), 0, 4.0
    if plain:
        numbers = dim
    elif manifest.route:
        numbers, number_bytes = manifest.route.width, BYTES_PER_NUMBER[route_datatype(manifest, "payload")]
    code_length = 0 if plain else len(f'"{CODE}":"",') + 4 * math.ceil(manifest.code_size / 3)
    indexed = bool(numbers) and rows * 4 * dim > DEFAULT_THRESHOLD_KB * 1024  # which also drops empty payloads
    payload = fmean(
        _payload_bytes(fields, code_length) * bool(fields or code_length or not indexed) for _, fields in points
    )
    ids = fmean(INTEGER_ID_BYTES if isinstance(id, int) else UUID_BYTES for id, _ in points)
    ram = round(rows * (numbers * number_bytes + GRAPH_BYTES * indexed + ids)) + EMPTY_SHARD_BYTES
    logged = fmean(len(orjson.dumps(fields)) for _, fields in points) + code_length + ids
    logged = rows * (logged + numbers * (LOGGED_LEVEL_BYTES if number_bytes == 1 else LOGGED_FLOAT_BYTES))
    # The log keeps its last full file, and the one that it is filling.
    log = logged if logged < LOG_FILE_BYTES else LOG_FILE_BYTES + logged % LOG_FILE_BYTES
    return Footprint(ram, ram + round(rows * payload + log))


def local_mode_footprint(manifest: Manifest, rows: int, contents: Sequence[Content], plain: bool) -> Footprint:
    """The same for a folder of qdrant-client's, which pickles each point into SQLite and keeps all in memory."""
    from qdrant_client import models

    numbers = manifest.dim or 0 if plain else manifest.route.width if manifest.route else 0
    code = {} if plain else {CODE: "x" * 4 * math.ceil(manifest.code_size / 3)}
    sample = _points(manifest, contents)
    points = [
        models.PointStruct(id=id, vector=[0.5] * numbers or {}, payload=fields | code)
        for id, fields in islice(cycle(sample), MAX_SAMPLE)
    ]
    with closing(sqlite3.connect(":memory:")) as trial:
        trial.execute("CREATE TABLE points (id TEXT PRIMARY KEY, point BLOB)")
        pairs = ((f"{at:{PICKLED_ID_LENGTHS[type(point.id)]}}", pickle.dumps(point)) for at, point in enumerate(points))
        trial.executemany("INSERT INTO points VALUES (?, ?)", pairs)
        disk = len(trial.serialize()) / len(points)
    ram = 4 * numbers + fmean(len(orjson.dumps(point.payload)) for point in points) + LOCAL_POINT_BYTES
    return Footprint(round(rows * ram), round(rows * disk))


def _points(manifest: Manifest, contents: Sequence[Content]) -> list[tuple[PointId, Payload]]:
    layout = PayloadLayout.from_json(manifest.carried.get(CARRIED_KEY, {}).get("layout", {}))
    return list(map(layout.point, contents[:: len(contents) // MAX_SAMPLE + 1] or [(0, None, {})]))


def _payload_bytes(payload: Payload, code_length: int) -> int:
    """A payload is JSON, compressed with LZ4 and stored in whole blocks. A code does not compress."""
    text = orjson.dumps(payload)
    deflate = zlib.compressobj(level=1, wbits=-15, strategy=zlib.Z_FIXED)
    size = code_length + min(len(text), LZ4_TO_DEFLATE * len(deflate.compress(text) + deflate.flush())) + LZ4_HEADER
    return math.ceil(size / PAYLOAD_BLOCK) * PAYLOAD_BLOCK + PAYLOAD_POINTER
