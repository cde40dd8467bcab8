"""What a Qdrant collection takes in RAM and on disk, without its write-ahead log. The constants are measured."""

import math
import zlib
from collections.abc import Sequence
from statistics import fmean

import orjson

from vecpress.adapters.backend import Footprint
from vecpress.adapters.manifest import Manifest
from vecpress.adapters.qdrant import CARRIED_KEY
from vecpress.adapters.qdrant.catalog import BYTES_PER_NUMBER, DEFAULT_THRESHOLD_KB
from vecpress.adapters.qdrant.payloads import CODE, PayloadLayout
from vecpress.adapters.qdrant.placement import route_datatype
from vecpress.adapters.qdrant.transport import Payload
from vecpress.records import Content

GRAPH_BYTES, INTEGER_ID_BYTES, UUID_BYTES = 46, 21, 29  # per point
PAYLOAD_BLOCK, PAYLOAD_POINTER, LZ4_HEADER = 128, 16, 6
EMPTY_SHARD_BYTES = 100_000
LZ4_TO_DEFLATE = 1.1  # how much longer text is under Qdrant's LZ4 than under zlib with fixed codes
MAX_SAMPLE = 500


def footprint(manifest: Manifest, rows: int, contents: Sequence[Content], plain: bool) -> Footprint:
    """As in `Backend`, for the engine or a server, with the codes in the payloads."""
    dim = manifest.dim or 0
    layout = PayloadLayout.from_json(manifest.carried.get(CARRIED_KEY, {}).get("layout", {}))
    points = list(map(layout.point, contents[:: len(contents) // MAX_SAMPLE + 1] or [(0, None, {})]))
    vector_bytes: float = 4 * dim * plain
    if manifest.route and not plain:
        vector_bytes = manifest.route.width * BYTES_PER_NUMBER[route_datatype(manifest, "payload")]
    code_length = 0 if plain else len(f'"{CODE}":"",') + 4 * math.ceil(manifest.code_size / 3)
    indexed = vector_bytes and rows * 4 * dim > DEFAULT_THRESHOLD_KB * 1024  # which also drops empty payloads
    payload = fmean(
        _payload_bytes(fields, code_length) * bool(fields or code_length or not indexed) for _, fields in points
    )
    ids = fmean(INTEGER_ID_BYTES if isinstance(id, int) else UUID_BYTES for id, _ in points)
    ram = round(rows * (vector_bytes + GRAPH_BYTES * bool(indexed) + ids)) + EMPTY_SHARD_BYTES
    return Footprint(ram, ram + round(rows * payload))


def _payload_bytes(payload: Payload, code_length: int) -> int:
    """A payload is JSON, compressed with LZ4 and stored in whole blocks. A code does not compress."""
    text = orjson.dumps(payload)
    deflate = zlib.compressobj(level=1, wbits=-15, strategy=zlib.Z_FIXED)
    size = code_length + min(len(text), LZ4_TO_DEFLATE * len(deflate.compress(text) + deflate.flush())) + LZ4_HEADER
    return math.ceil(size / PAYLOAD_BLOCK) * PAYLOAD_BLOCK + PAYLOAD_POINTER
