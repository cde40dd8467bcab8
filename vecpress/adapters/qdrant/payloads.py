"""How a record's id, text and metadata lie in a Qdrant point.

The metadata are the payload's own keys, so Qdrant's filters and dashboard see them. The text is beside them under
`document`. Whatever Qdrant would not give back as it was is also kept, as JSON text, under `EXACT`.
"""

import hashlib
import re
from typing import Any

import orjson

from vecpress.adapters.common.numbers import stand_in, survives
from vecpress.adapters.qdrant.transport import Payload, Point, PointId, id_of
from vecpress.records import Content, Id
from vecpress.records.filters import as_instant

DOCUMENT = "document"
ID, CODE, EXACT = "vecpress_id", "vecpress_code", "vecpress_exact"
RESERVED = frozenset({ID, CODE, EXACT})
_DERIVED = "8c0d"  # the third group of the UUIDs that stand for other ids: version 8, which is for private use
_OWN_UUID = re.compile(rf"[0-9a-f]{{8}}-[0-9a-f]{{4}}-(?!{_DERIVED})[0-9a-f]{{4}}-[0-9a-f]{{4}}-[0-9a-f]{{12}}")
_DATE_THAT_QDRANT_READS = re.compile(r"[\d-]{10}([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?(Z|[+-]\d\d:\d\d)?)?)?")


def point_id(id: Id) -> PointId:
    """The id itself, if Qdrant takes it and keeps its spelling, or else a UUID that no other id gets."""
    if id >= 0 if isinstance(id, int) else _OWN_UUID.fullmatch(id):
        return id
    digits = hashlib.blake2b(f"{type(id).__name__}:{id}".encode(), digest_size=14).hexdigest()
    return f"{digits[:8]}-{digits[8:12]}-{_DERIVED}-8{digits[12:15]}-{digits[15:27]}"


def to_point(content: Content) -> tuple[PointId, Payload]:
    id, document, metadata = content
    payload: Payload = {}
    exact: dict[str, Any] = {}
    for key, value in metadata.items():
        if key not in RESERVED:
            payload[key] = _native(value)
        if key in RESERVED or payload[key] is not value:
            exact.setdefault("metadata", {})[key] = value
    if DOCUMENT in metadata:
        exact[DOCUMENT] = document
    elif document is not None:
        payload[DOCUMENT] = document
    if exact:
        payload[EXACT] = orjson.dumps(exact).decode()
    point = point_id(id)
    if point is not id:
        payload[ID] = id
    return point, payload


def to_content(point: Point) -> Content:
    metadata = point.payload or {}
    metadata.pop(CODE, None)
    id = metadata.pop(ID, None) or id_of(point)
    exact = orjson.loads(metadata.pop(EXACT)) if EXACT in metadata else {}
    if DOCUMENT in exact:
        document = exact[DOCUMENT]
    else:
        document = metadata.pop(DOCUMENT) if type(metadata.get(DOCUMENT)) is str else None
    if exact:
        metadata.update(exact.get("metadata", ()))
    return id, document, metadata


def _native(value: Any) -> Any:
    """What Qdrant holds for a value: the very same object, unless it needs an exact copy."""
    kind = type(value)
    if kind is str:
        instant = None if _DATE_THAT_QDRANT_READS.fullmatch(value) else as_instant(value)
        return value if instant is None else [value, instant.isoformat()]
    if kind is int or kind is float:
        return value if survives(value) else stand_in(value)
    if kind is dict:
        fields = {key: _native(item) for key, item in value.items()}
        return value if all(fields[key] is item for key, item in value.items()) else fields
    if kind is list:
        # An empty list counts as changed: Qdrant's filters cannot tell it from a missing key, but can see `EXACT`.
        items = [item if type(item) is str else _native(item) for item in value]
        return value if items and all(new is old for new, old in zip(items, value, strict=True)) else items
    return value
