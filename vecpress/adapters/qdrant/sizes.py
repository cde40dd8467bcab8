"""What a Qdrant collection takes in RAM and on disk, without its write-ahead log. The constants are measured."""

import math
import zlib
from collections.abc import Sequence
from statistics import fmean

import orjson

from vecpress.adapters.common.footprint import Footprint
from vecpress.adapters.description import Description
from vecpress.adapters.qdrant.payloads import CODE, to_point
from vecpress.adapters.qdrant.transport import Payload
from vecpress.records import Content
from vecpress.routing.routes import CodeRoute

BYTES_A_NUMBER = {"float32": 4, "float16": 2, "uint8": 1, "turbo4": 0.5}
TURBO_SCALES = 8  # bytes that a turbo4 vector has beside its levels
UNSEARCHED_BYTES = 4  # that a vector has in the graph that is never built for it
TAG_BYTES = 3
DEFAULT_THRESHOLD_KB = 10_000  # of vectors: Qdrant builds no graph for less, and scans when a filter leaves less
GRAPH_BYTES, INTEGER_ID_BYTES, UUID_BYTES = 46, 21, 29  # a point
PAYLOAD_BLOCK, PAYLOAD_POINTER, LZ4_HEADER = 128, 16, 6
EMPTY_SHARD_BYTES = 100_000
LZ4_TO_DEFLATE = 1.1  # how much longer text is under Qdrant's LZ4 than under zlib with fixed codes
MAX_SAMPLE = 500


def code_is_route(description: Description, codes: str) -> bool:
    """Whether Qdrant can search the codes themselves, so that a point needs only one vector."""
    route = description.route
    return codes == "vector" and isinstance(route, CodeRoute) and route.space == "l2" and not description.refine


def route_datatype(description: Description, codes: str) -> str:
    route = description.route
    assert route
    if route.bounded and codes == "vector" and not code_is_route(description, codes):
        return "turbo4"
    if route.bounded:
        return "uint8" if route.space == "l2" else "float16"  # bytes have no sign, which an inner product needs
    return "float16" if route.codec.metric == "cosine" else "float32"  # other metrics' vectors have any length


def tagged_size(code_size: int) -> int:
    """The bytes behind a payload's code. They are a multiple of three, so that many codes decode as one text."""
    return TAG_BYTES + -(-code_size // 3) * 3


def estimate(description: Description, rows: int, contents: Sequence[Content], codes: str = "payload") -> Footprint:
    """A store of that many records, of which `contents` are a sample."""
    assert description.route
    datatype = route_datatype(description, codes)
    route_bytes = description.route.width * BYTES_A_NUMBER[datatype] + TURBO_SCALES * (datatype == "turbo4")
    in_payload = tagged_size(description.code_size) if codes == "payload" else 0
    ram, disk = _footprint(description.dim, route_bytes, rows, contents, in_payload)
    state = len(description.to_bytes())
    apart = 0 if in_payload or code_is_route(description, codes) else description.code_size + UNSEARCHED_BYTES
    return Footprint(ram + state, disk + state + rows * apart)


def estimate_plain(dim: int, rows: int, contents: Sequence[Content]) -> Footprint:
    """The same records in an ordinary collection of float32."""
    return _footprint(dim, 4 * dim, rows, contents, 0)


def _footprint(dim: int, vector_bytes: float, rows: int, contents: Sequence[Content], code_bytes: int) -> Footprint:
    points = list(map(to_point, contents[:: len(contents) // MAX_SAMPLE + 1] or [(0, None, {})]))
    code_length = len(f'"{CODE}":"",') + code_bytes * 4 // 3 if code_bytes else 0
    indexed = rows * 4 * dim > DEFAULT_THRESHOLD_KB * 1024  # indexing also drops empty payloads
    payload = fmean(
        _payload_bytes(fields, code_length) * bool(fields or code_length or not indexed) for _, fields in points
    )
    ids = fmean(INTEGER_ID_BYTES if isinstance(id, int) else UUID_BYTES for id, _ in points)
    ram = round(rows * (vector_bytes + GRAPH_BYTES * indexed + ids)) + EMPTY_SHARD_BYTES
    return Footprint(ram, ram + round(rows * payload))


def _payload_bytes(payload: Payload, code_length: int) -> int:
    """A payload is JSON, compressed with LZ4 and stored in whole blocks. A code does not compress."""
    text = orjson.dumps(payload)
    deflate = zlib.compressobj(level=1, wbits=-15, strategy=zlib.Z_FIXED)
    size = code_length + min(len(text), LZ4_TO_DEFLATE * len(deflate.compress(text) + deflate.flush())) + LZ4_HEADER
    return math.ceil(size / PAYLOAD_BLOCK) * PAYLOAD_BLOCK + PAYLOAD_POINTER
