"""How a record's text and metadata lie in a Chroma record.

Chroma's metadata are flat. What it can hold stays under its own key, and nested values go under dotted keys, so
Chroma's filters see both. Whatever it would not give back as it was is also kept, as JSON text, under `EXACT`.
"""

import math
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import reduce
from typing import Any

import orjson

from vecpress.adapters.common.numbers import SLACK, stand_in, survives
from vecpress.records import Content, Id, Metadata
from vecpress.records.filters import as_instant

OURS = "vecpress:"
EXACT = f"{OURS}exact"
URI = "chroma:uri"  # the key under which a record's metadata hold what Chroma shows as its uri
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


def to_fields(metadata: Metadata, *, mark_lists: bool = False, mark_dates: bool = False) -> Fields:
    """A record's Chroma metadata. The marks are keys that only vecpress's filters need."""
    fields: Fields = {}
    for name, value in _flattened(metadata).items():
        if not is_field_name(name):
            continue
        if (native := _native(value)) is not None:
            fields[name] = native
        elif mark_lists and type(value) is list and value:
            fields.setdefault(MIXED_LISTS, []).append(name)
        if mark_dates and (instant := as_instant(value)):
            fields[INSTANT + name] = microseconds(instant)
    changed = {
        key: value
        for key, value in metadata.items()
        if value is None or fields.get(key) is not value or type(metadata.get(key.partition(".")[0])) is dict
    }
    if changed:
        fields[EXACT] = orjson.dumps(changed).decode()
    return fields


def plain_fields(metadata: Metadata, parses: int) -> Fields:
    """The same for an ordinary collection, whose readers should find no key of ours where that can be helped.

    Chroma reads the metadata from JSON `parses` times, and each time can change a float's last bit. So in place of a
    float it is sent the neighbour that it will turn into that float.
    """
    floats = {
        key: _sent_as(value, parses) for key, value in metadata.items() if type(value) is float and is_field_name(key)
    }
    direct: Fields = {key: value for key, value in floats.items() if value is not None}
    if type(uri := metadata.get(URI)) is str:
        direct[URI] = uri
    return to_fields({key: value for key, value in metadata.items() if key not in direct}) | direct


def to_content(id: Id, document: str | None, fields: Fields | None) -> Content:
    if not fields or OURS not in "".join(fields):
        return id, document, fields or {}
    metadata = {key: value for key, value in fields.items() if not key.startswith(OURS)}
    if EXACT in fields:
        metadata = _restored(metadata, orjson.loads(fields[EXACT]))
    return id, None if NO_DOCUMENT in fields and not document else document, metadata


def list_fields(metadata: Metadata) -> list[str]:
    """The names under which a filter finds a list."""
    return [name for name, value in _flattened(metadata).items() if type(value) is list]


def _restored(held: Fields, exact: Metadata) -> Metadata:
    """The exact values in place of what Chroma holds for them, unless its own client has edited that since."""
    edits = {}
    for name, value in _flattened(exact).items():
        if is_field_name(name) and not _is_near(now := held.pop(name, None), _native(value)):
            edits[name] = now
    for name, now in edits.items():
        *path, key = [name] if name in exact else name.split(".")
        parent: Any = exact
        for step in path:
            parent = parent.get(step) if type(parent) is dict else None
        if type(parent) is dict and now is None:
            parent.pop(key, None)
        elif type(parent) is dict:
            parent[key] = now
    return held | exact


def _sent_as(number: float, parses: int) -> float | None:
    near = [number]
    for _ in range(2 * parses):
        near = [*near, math.nextafter(min(near), -math.inf), math.nextafter(max(near), math.inf)]
    for sent in near if 1e-200 < abs(number) < 1e15 else ():
        if reduce(lambda value, _: _as_parsed(value), range(parses), sent) == number:
            return sent
    return None


def _as_parsed(number: float) -> float:
    """Chroma's JSON reader rounds the digits to a float, and then divides that by a power of ten."""
    _, digits, exponent = Decimal(repr(number)).as_tuple()
    return math.copysign(float("".join(map(str, digits))) / float(f"1e{-int(exponent)}"), number)


def _is_near(held: Any, written: Any) -> bool:
    if type(held) is list and type(written) is list:
        return len(held) == len(written) and all(map(_is_near, held, written))
    if type(written) is float and type(held) in (int, float):
        return math.isclose(held, written, rel_tol=SLACK / 100)
    return type(held) is type(written) and held == written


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
