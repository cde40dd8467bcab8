"""How a record's id, text and metadata lie in a Qdrant point. docs/layouts/qdrant.md has the table.

A payload stays as the application or its framework wrote it, so that Qdrant's filters and the framework's own class
see what they expect. vecpress only adds keys of its own.
"""

import hashlib
import math
import re
import uuid
from base64 import b64decode, b64encode
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import jiter
import orjson

from vecpress.adapters.common.numbers import SLACK, stand_in, survives
from vecpress.adapters.qdrant.transport import Json, Payload, Point, PointId, id_of
from vecpress.records import Content, Id, Metadata
from vecpress.records.filters import as_instant
from vecpress.sources.files.base import ATTACHMENTS

DOCUMENT = "document"
ID = "vecpress_id"  # the record's id, if it is not the point's
CODE = "vecpress_code"
EXACT = "vecpress_exact"  # JSON text of whatever Qdrant would not give back as it was
VERSION = "vecpress__version"  # on a server: changes with each write, so that an edit can be conditional
MARK = "vecpress__mark"  # on the few points that must be found without a scan
OTHER_KEYS = "vecpress_payload"  # in a record's metadata: the keys for which a nested layout has no place
WAITING = "waiting"  # a MARK
NODE, NODE_TYPE = "_node_content", "_node_type"  # LlamaIndex's

_OURS = (ID, CODE, EXACT, VERSION, MARK)
_DERIVED = "8c0d"  # the third group of the UUIDs that stand for other ids: version 8, which is for private use
UUID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-([0-9a-f]{4})-[0-9a-f]{4}-[0-9a-f]{12}")
_DATE_THAT_QDRANT_READS = re.compile(r"[\d-]{10}([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?(Z|[+-]\d\d:\d\d)?)?)?")
_HAYSTACK_IDS = uuid.UUID("3896d314-1e95-4a3a-b45a-945f9f0b541d")
_ATTACHED = ("blob", "sparse_embedding", "multivector_embedding")  # in Haystack's payloads
_ADDED_TEXT = ",\t"  # comes before the text that we add to a node's JSON. No encoder writes a tab there


def is_ours(key: str) -> bool:
    """Whether a payload's key is vecpress's own."""
    return key.startswith("vecpress_") and (key in _OURS or key.startswith(f"{CODE}__"))


def own_keys(payload: Payload) -> Payload:
    return {key: value for key, value in payload.items() if is_ours(key)}


def written_payload(stored: Payload, exact_key: str = EXACT) -> Payload:
    """The payload that the application wrote."""
    payload = stored.copy()
    payload.pop(CODE, None)
    payload.pop(ID, None)
    if "vecpress_" in "".join(payload):  # seldom, and this is on the way of every hit
        payload = {key: value for key, value in payload.items() if not is_ours(key)}
    if exact_key in stored:
        for key, value in _exact(stored, exact_key).get("metadata", {}).items():
            if is_ours(key) or (key in payload and _resembles(payload[key], value)):  # else it was edited since
                payload[key] = value
    return payload


@dataclass(frozen=True)
class PayloadLayout:
    """Turns a record into a payload and back, with nothing lost either way."""

    text: str = DOCUMENT
    nested: str | None = None  # the key under which the metadata lie, if not at the top
    beside: Sequence[str] = ()  # the metadata that lie at the top all the same
    blanks: Sequence[str] = ()  # the keys that are null where a record has nothing for them
    haystack: bool = False  # whether ids, blobs and sparse embeddings lie as in Haystack's store
    any_uuid: bool = False  # whether every UUID is its own point's id, as in a collection that Qdrant's client filled
    exact_key: str = field(default=EXACT, compare=False)

    @classmethod
    def from_json(cls, fields: Json) -> Self:
        return cls(**fields)

    def to_json(self) -> Json:
        """The fields that differ from the default."""
        usual = asdict(PayloadLayout())
        return {key: value for key, value in asdict(self).items() if value and value != usual[key]}

    def for_export(self) -> Self:
        """Haystack's own class refuses a payload with a key that it does not know, but never reads `score`."""
        return replace(self, exact_key="score") if self.haystack else self

    def point_id(self, id: Id) -> PointId:
        """The id itself, if Qdrant takes it and keeps its spelling, or else a UUID that no other id gets."""
        if isinstance(id, int):
            if id >= 0:
                return id
        elif self.haystack:
            return str(uuid.uuid5(_HAYSTACK_IDS, id))
        elif (found := UUID.fullmatch(id)) and (self.any_uuid or found[1] != _DERIVED):
            return id
        digits = hashlib.blake2b(f"{type(id).__name__}:{id}".encode(), digest_size=14).hexdigest()
        return f"{digits[:8]}-{digits[8:12]}-{_DERIVED}-8{digits[12:15]}-{digits[15:27]}"

    def keys_above(self, key: str) -> list[str] | None:
        """The payload's keys that lead to a key of the metadata; None if Qdrant does not see it as it is."""
        if self.nested is None:
            return None if is_ours(key) or key == NODE else []
        return None if key in (OTHER_KEYS, ATTACHMENTS) else [] if key in self.beside else [self.nested]

    def point(self, content: Content, unsigned: bool = True) -> tuple[PointId, Payload]:
        """A record's point id and payload. Without `unsigned`, integers from 2**63 get an exact copy."""
        id, document, metadata = content
        exact: Json = {}
        written = self._flat(document, metadata, exact) if self.nested is None else self._nest(content)
        payload = {key: each if type(each) is str else _native(each, unsigned) for key, each in written.items()}
        if "vecpress_" in "".join(payload):
            payload = {key: value for key, value in payload.items() if not is_ours(key)}
        if changed := {key: value for key, value in written.items() if payload.get(key, payload) is not value}:
            exact["metadata"] = changed
        if exact:
            payload[self.exact_key] = orjson.dumps(exact).decode()
        point = self.point_id(id)
        if point is not id and not (self.haystack and isinstance(id, str)):
            payload[ID] = id
        return point, payload

    def record_id(self, point: Point) -> Id:
        stored = point.payload or {}
        id = stored.get("id") if self.haystack and ID not in stored else stored.get(ID)
        return id if id and isinstance(id, str | int) else id_of(point)

    def content(self, point: Point, id: Id | None = None) -> Content:
        """A point's record. Giving its `id` saves time."""
        stored = point.payload or {}
        payload = written_payload(stored, self.exact_key)
        if id is None:
            id = self.record_id(point)
        if self.haystack and type(id) is str:
            payload.pop("id", None)
        if self.nested is not None:
            return id, *self._lift(payload, self.nested)
        if EXACT in stored and DOCUMENT in (exact := _exact(stored, EXACT)):
            return id, exact[DOCUMENT], payload
        if type(payload.get(self.text)) is str:
            return id, payload.pop(self.text), payload
        return id, _take_node_text(payload) if NODE in payload else None, payload

    def _flat(self, document: str | None, metadata: Metadata, exact: Json) -> Payload:
        """The text goes where `content` will find it, or else into `exact`."""
        if NODE in metadata and type(metadata.get(self.text)) is not str:
            if (node := _with_node_text(metadata, document)) is not None:
                return {**metadata, NODE: node}
            if document is None:
                exact[DOCUMENT] = None
        if document is not None and self.text not in metadata:
            return {**metadata, self.text: document}
        if document is not None or type(metadata.get(self.text)) is str:
            exact[DOCUMENT] = document
        return metadata

    def _nest(self, content: Content) -> Payload:
        id, document, metadata = content
        assert self.nested is not None
        inner, payload = dict(metadata), dict.fromkeys(self.blanks)
        others = dict(inner.pop(OTHER_KEYS)) if isinstance(inner.get(OTHER_KEYS), dict) else {}
        payload |= {key: inner.pop(key) for key in self.beside if key in inner}
        if isinstance(others.get(self.nested), dict):
            inner |= others.pop(self.nested)
        if self.haystack:
            attachments = inner.pop(ATTACHMENTS, {})
            payload |= attachments | ({"id": id} if isinstance(id, str) else {})
            if blob := attachments.get("blob"):
                payload["blob"] = blob | {"data": list(b64decode(blob["data"]))}
        if inner or self.nested not in payload:
            payload[self.nested] = inner
        return payload | others | ({} if document is None else {self.text: document})

    def _lift(self, payload: Payload, nested: str) -> tuple[str | None, Metadata]:
        document = payload.pop(self.text) if type(payload.get(self.text)) is str else None
        metadata = dict(payload.pop(nested)) if type(payload.get(nested)) is dict else {}
        if self.exact_key != EXACT and type(payload.get(self.exact_key)) is str:
            del payload[self.exact_key]
        others = {key: value for key, value in payload.items() if value is not None or key not in self.blanks}
        if clashing := {key: metadata.pop(key) for key in self.beside if key in metadata}:
            others[nested] = clashing
        metadata |= {key: others.pop(key) for key in self.beside if key in others}
        if self.haystack and (held := {key: others.pop(key) for key in _ATTACHED if others.get(key)}):
            if blob := held.get("blob"):
                held["blob"] = blob | {"data": b64encode(bytes(blob["data"])).decode()}
            metadata[ATTACHMENTS] = held
        return document, metadata | {OTHER_KEYS: others} if others else metadata


LANGCHAIN = PayloadLayout("page_content", "metadata")
HAYSTACK = PayloadLayout("content", "meta", blanks=("content", "blob", "score"), haystack=True)
NAMED_LAYOUTS = {"langchain": LANGCHAIN, "haystack": HAYSTACK}


def detect_layout(points: Sequence[Point], text_names: Sequence[str], text: str | None = None) -> PayloadLayout:
    """The layout of a collection, from some of its `points`.

    Unless the user names it, or a framework's layout does, the text is under the first of `text_names` that has any.
    """
    payloads = [written_payload(point.payload or {}) for point in points]
    keys = dict.fromkeys(key for payload in payloads for key in payload)
    texts = {key for payload in payloads for key, value in payload.items() if type(value) is str}
    ids = ((payload.get("id"), id_of(point)) for payload, point in zip(payloads, points, strict=True))
    if "meta" in keys and any(type(id) is str and HAYSTACK.point_id(id) == point for id, point in ids):
        layout = HAYSTACK
    elif LANGCHAIN.text in texts or (text and keys.keys() == {text, LANGCHAIN.nested}):
        layout = LANGCHAIN
    else:
        if NODE in texts:  # the text is in the node, so the key is only for later records without one
            found = [key for key in ("text", DOCUMENT) if key not in keys] or ["_text"]
        else:
            found = [key for name in (DOCUMENT, *text_names) for key in sorted(texts) if key.lower() == name]
        return PayloadLayout(text or next(iter(found), DOCUMENT), any_uuid=True)
    text = text or layout.text
    placed = {text, layout.nested, *(("id", "score", "embedding", *_ATTACHED) * layout.haystack)}
    blanks = [key for key in keys if key in placed and any(payload.get(key, 0) is None for payload in payloads)]
    return replace(layout, text=text, beside=[key for key in keys if key not in placed], blanks=blanks, any_uuid=True)


def _exact(stored: Payload, key: str) -> Json:
    """Empty if another tool has put something else there."""
    try:
        exact = orjson.loads(stored[key])
    except orjson.JSONDecodeError:
        return {}
    return exact if isinstance(exact, dict) and isinstance(exact.get("metadata", {}), dict) else {}


def _native(value: Any, unsigned: bool) -> Any:
    """What Qdrant holds for a value: the very same object, unless it needs an exact copy."""
    kind = type(value)
    if kind is int or kind is float:
        return value if survives(value) or (unsigned and kind is int) else stand_in(value)
    if kind is dict:
        fields = {key: _native(item, unsigned) for key, item in value.items()}
        return value if all(fields[key] is item for key, item in value.items()) else fields
    if kind is list:
        items = [item if type(item) is str else _native(item, unsigned) for item in value]
        if all(new is old for new, old in zip(items, value, strict=True)):
            items = value
        # A filter can look for values in which Qdrant finds no date, but not for lists in which it misses some.
        if len(value) > 1 and len(dates := [item for item in value if type(item) is str and as_instant(item)]) > 1:
            missed = [date for date in dates if not _DATE_THAT_QDRANT_READS.fullmatch(date)]
            return items + [str(as_instant(date)) for date in missed] if missed else items
        return items
    return value


def _resembles(stored: Any, value: Any) -> bool:
    """Whether `stored` is what Qdrant makes of `value`, as this format or the first one wrote it."""
    kind = type(value)
    if kind in (int, float):
        return type(stored) in (int, float) and math.isclose(stored, stand_in(value), rel_tol=SLACK)
    if kind is dict:
        return (
            type(stored) is dict
            and stored.keys() == value.keys()
            and all(_resembles(stored[k], value[k]) for k in value)
        )
    if type(stored) is list and kind in (list, str):
        items = value if kind is list else [value]
        added_dates = all(map(as_instant, stored[len(items) :]))
        return len(stored) >= len(items) and added_dates and all(map(_resembles, stored, items))
    return bool(stored == value)


def _node_text(node: Any) -> tuple[str | None, bool]:
    """The text in a node's JSON, and whether more fields can be added to that."""
    try:
        fields = jiter.from_json(node.encode())  # not orjson: LlamaIndex writes NaN
        text = fields["text"] if "text" in fields else (fields.get("text_resource") or {}).get("text")
    except (AttributeError, TypeError, ValueError):
        return None, False
    return text if isinstance(text, str) else None, bool(fields) and node.endswith("}")


def _with_node_text(metadata: Metadata, document: str | None) -> str | None:
    """The node's JSON with `document` in it, where LlamaIndex's own class looks; None if that cannot be done."""
    node = metadata[NODE]
    if type(node) is str and _ADDED_TEXT in node:
        return None
    text, extensible = _node_text(node)
    if text == document:
        return node if type(node) is str else None
    if document is None or not extensible:
        return None
    added = {"text_resource": {"text": document}} if metadata.get(NODE_TYPE) == "Node" else {"text": document}
    return f"{node[:-1]}{_ADDED_TEXT}{orjson.dumps(added).decode()[1:]}"


def _take_node_text(payload: Payload) -> str | None:
    """Undo `_with_node_text`."""
    node = payload[NODE]
    if type(node) is str and _ADDED_TEXT in node:
        head, _, added = node.rpartition(_ADDED_TEXT)
        if (text := _node_text("{" + added)[0]) is not None:
            payload[NODE] = head + "}"
            return text
    return _node_text(node)[0]
