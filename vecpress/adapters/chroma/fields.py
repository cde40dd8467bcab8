"""How a record's text and metadata lie in a Chroma record.

Chroma's metadata are flat. What it can hold stays under its own key, and nested values go under dotted keys, so
Chroma's filters see both. Whatever it would not give back as it was is also kept, as JSON text, under `EXACT`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import orjson

from vecpress.adapters.chroma.ids import Ids
from vecpress.adapters.common.numbers import stand_in, survives
from vecpress.records import Content, Id, Metadata
from vecpress.records.filters import as_instant

OURS = "vecpress:"
EXACT, CODE = f"{OURS}exact", f"{OURS}code"
NO_DOCUMENT = f"{OURS}no-document"  # Chroma cannot take a document away, only empty it
MIXED_LISTS = f"{OURS}mixed"  # the fields whose lists Chroma cannot hold
INSTANT = f"{OURS}instant:"  # before a field's name: its date as a number, since Chroma cannot order text
_REFUSED_STARTS = ("#", "$", "chroma:", OURS)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

Fields = dict[str, Any]


def is_field_name(key: str) -> bool:
    """Whether Chroma can hold a value under `key`."""
    return bool(key) and not key.startswith(_REFUSED_STARTS)


def microseconds(instant: datetime) -> int:
    return (instant - _EPOCH) // timedelta(microseconds=1)


def to_fields(metadata: Metadata, *, for_filters: bool) -> Fields:
    """A record's Chroma metadata. `for_filters` adds the keys that only vecpress's filters need."""
    fields: Fields = {}
    for name, value in _flattened(metadata).items():
        native = _native(value) if is_field_name(name) else None
        if native is not None:
            fields[name] = native
        if for_filters and is_field_name(name):
            if instant := as_instant(value):
                fields[INSTANT + name] = microseconds(instant)
            elif native is None and type(value) is list and value:
                fields.setdefault(MIXED_LISTS, []).append(name)
    changed = {
        key: value for key, value in metadata.items() if value is None or "." in key or fields.get(key) is not value
    }
    if changed:
        fields[EXACT] = orjson.dumps(changed).decode()
    return fields


def to_content(id: Id, document: str | None, fields: Fields | None) -> Content:
    if not fields or OURS not in "".join(fields):
        return id, document, fields or {}
    exact = orjson.loads(fields[EXACT]) if EXACT in fields else {}
    metadata = {key: value for key, value in fields.items() if not (key.startswith(OURS) or (exact and "." in key))}
    return id, None if NO_DOCUMENT in fields else document, metadata | exact


@dataclass(slots=True)
class Contents(Sequence[Content]):
    """The records in one of Chroma's answers. Each is converted when it is asked for, as most candidates never are."""

    spelling: Ids
    ids: list[str]
    documents: list[str | None]
    fields: list[Fields | None]

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, row: int) -> Content:  # type: ignore[override]
        return to_content(self.spelling.from_text(self.ids[row]), self.documents[row], self.fields[row])

    def __iter__(self) -> Iterator[Content]:
        return map(to_content, map(self.spelling.from_text, self.ids), self.documents, self.fields)

    def has_bare(self) -> bool:
        """Whether any has neither text nor metadata, which is also how a query shows one that is being deleted."""
        return any(text is None and not fields for text, fields in zip(self.documents, self.fields, strict=True))

    def values(self) -> int:
        """How many texts and metadata values they hold."""
        return len(self.ids) - self.documents.count(None) + sum(map(len, filter(None, self.fields)))


def _flattened(metadata: Metadata) -> Fields:
    """The value that a filter finds under each name."""
    fields = dict(metadata)
    for key, value in metadata.items():
        if type(value) is dict and "." not in key:
            fields.update(_nested(key, value))
    return fields


def _nested(path: str, values: Metadata) -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if value is not None and "." not in key:
            yield f"{path}.{key}", value
            if type(value) is dict:
                yield from _nested(f"{path}.{key}", value)


def _native(value: Any) -> Any:
    """What Chroma holds for a value: the very same object if that comes back unchanged, and None if nothing."""
    kind = type(value)
    if kind is int or kind is float:
        return value if survives(value) else stand_in(value)
    if kind is list:
        items = [None if type(item) is list else _native(item) for item in value]
        if None in items or len(set(map(type, items))) != 1:
            return None
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    return None if kind is dict else value
