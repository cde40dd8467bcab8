"""Ids, text and metadata in PostgreSQL's types, so that they come back unchanged.

Neither `text` nor `jsonb` holds a NUL, `jsonb` prints no exponent and has no negative zero, and a B-tree takes keys of
2,700 bytes at most. docs/layouts/postgres.md gives the rules.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

import orjson

from vecpress.records import Content, Id, Metadata

ESCAPE = "\ufdd0"  # a noncharacter, which Unicode keeps for a program's own use
MAX_KEY_LENGTH = 600  # characters, of up to four bytes each
ID_COLUMNS = "coalesce(long_id, id), id_is_integer"  # for `to_id`
CONTENT_COLUMNS = f"{ID_COLUMNS}, document, metadata::text"  # for `to_content`
_ESCAPED = re.compile(f"{ESCAPE}([0{ESCAPE}])")
_RESPELLED = re.compile(rb"[:,\[](-0\.0\b|-?\d[.\d]*e\+?\d)")  # numbers in JSON


def escaped(text: str) -> str:
    """Text without a NUL."""
    return text.replace(ESCAPE, ESCAPE * 2).replace("\0", f"{ESCAPE}0")


def unescaped(text: str) -> str:
    """The inverse of `escaped`."""
    return _ESCAPED.sub(lambda found: "\0" if found[1] == "0" else ESCAPE, text) if ESCAPE in text else text


def key_of(id: Id) -> str:
    """What the column `id` holds."""
    if not isinstance(id, str):
        return str(id)
    if len(text := escaped(id)) <= MAX_KEY_LENGTH:
        return text
    return f"{text[:100]}{ESCAPE}#{hashlib.sha256(text.encode()).hexdigest()}"


def text_array(texts: Sequence[str]) -> str:
    """A `text[]` parameter, in a tenth of the time that psycopg takes for a list."""
    joined = "\0".join(texts).replace("\\", "\\\\").replace('"', '\\"').replace("\0", '","')
    return f'{{"{joined}"}}' if texts else "{}"


def keys_by_type(ids: Iterable[Id]) -> tuple[str, str]:
    """The keys of the ids that are text, and of those that are integers, as two `text[]`."""
    keys: tuple[list[str], list[str]] = [], []
    for id in ids:
        keys[isinstance(id, int)].append(key_of(id))
    return text_array(keys[0]), text_array(keys[1])


def to_json(value: Any) -> bytes:
    """JSON that `jsonb` takes, and from which `from_json` makes `value` again, but for the order of keys."""
    text = orjson.dumps(value)
    needs_care = b"\\u0000" in text or b"\xef\xb7\x90" in text or _RESPELLED.search(text)
    return orjson.dumps(_storable(value)) if needs_care else text


def from_json(text: str) -> Any:
    """The value of a `jsonb`'s text."""
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError:  # SQL can write numbers that no float holds
        value = json.loads(text)
    return restored(value) if ESCAPE in text else value


def to_fields(content: Content) -> bytes:
    """A record as the JSON array [id, id_is_integer, long_id, document, metadata]."""
    id, document, metadata = content
    if not isinstance(id, str):
        return to_json((str(id), True, None, document, metadata))
    if len(escaped(id)) <= MAX_KEY_LENGTH:
        return to_json((id, False, None, document, metadata))
    return to_json((orjson.Fragment(orjson.dumps(key_of(id))), False, id, document, metadata))


def to_id(text: str, is_integer: bool) -> Id:
    """The id of a row that begins with `ID_COLUMNS`."""
    return int(text) if is_integer else unescaped(text)


def to_content(row: Sequence[Any]) -> Content:
    """The record of a row that begins with `CONTENT_COLUMNS`."""
    metadata: Metadata = {} if row[3] == "{}" else from_json(row[3])
    return to_id(row[0], row[1]), row[2] and unescaped(row[2]), metadata


def _storable(value: Any) -> Any:
    if isinstance(value, str):
        return escaped(value)
    if isinstance(value, dict):
        return {escaped(key): _storable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_storable, value))
    if isinstance(value, float) and repr(value) == "-0.0":
        return orjson.Fragment("-1e-330")  # which is read as -0.0 again
    if isinstance(value, float) and abs(value) >= 1e15:
        return orjson.Fragment(f"{value:.1f}")  # without its ".0" it would be read as an integer
    return value


def restored(value: Any) -> Any:
    """A JSON value with all of its text unescaped."""
    if isinstance(value, str):
        return unescaped(value)
    if isinstance(value, dict):
        return {unescaped(key): restored(item) for key, item in value.items()}
    return list(map(restored, value)) if isinstance(value, list) else value
