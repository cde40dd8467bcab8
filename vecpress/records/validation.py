"""What may be an id, a document or metadata. Whatever passes comes back unchanged from every store."""

import math
import reprlib
import struct
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import orjson

from vecpress.arrays import Floats, Mask, Metric, as_vectors
from vecpress.errors import InputError
from vecpress.records.types import Content, Id

INTEGERS = range(-(2**63), 2**64)
MAX_ID_LENGTH = 4096
MAX_METADATA_DEPTH = 32
MAX_RECORD_BYTES = 16 * 2**20  # id, document and metadata, as JSON


def checked_ids(ids: Any, *, ordered: bool = True) -> list[Id]:
    """`ids` as a list of str and int. A bare id counts as a list of one, and a set is refused if order matters."""
    if type(ids) is not list:
        ids = list(ids) if isinstance(ids, set | frozenset) and not ordered else ids
        ids = _column([ids] if isinstance(ids, str | int | np.integer) else ids, "ids")
    if ids and type(ids[0]) is int and set(map(type, ids)) == {int} and min(ids) in INTEGERS and max(ids) in INTEGERS:
        return list(ids)
    return [id if type(id) is str and 0 < len(id) <= MAX_ID_LENGTH and id.isascii() else _id(id) for id in ids]


def checked_contents(ids: list[Id], documents: Any = None, metadata: Any = None) -> list[Content]:
    """One (id, document, metadata) for each of the checked `ids`. The metadata are copies."""
    if documents is None and metadata is None:
        return [(id, None, {}) for id in ids]
    documents = _beside(ids, [documents] if isinstance(documents, str) else documents, "documents")
    metadata = _beside(ids, [metadata] if isinstance(metadata, Mapping) else metadata, "metadata")
    return list(map(_content, ids, documents, metadata))


def checked_vectors(
    vectors: Any, count: int, dim: int | None, metric: Metric, has_vector: Mask | None = None
) -> tuple[Floats | None, Mask]:
    """The vectors that are present [m, dim], or None if none is, and which of the `count` records have one.

    `vectors` is None, an array, or a list in which None stands for a record without a vector.
    """
    if vectors is None or (count == 0 and hasattr(vectors, "__len__") and len(vectors) == 0):
        return None, np.zeros(count, bool)
    if has_vector is None and isinstance(vectors, list | tuple) and any(vector is None for vector in vectors):
        has_vector = np.array([vector is not None for vector in vectors])
    if has_vector is None:
        present = as_vectors(vectors, dim, metric)
        has_vector = np.ones(len(present), bool)
    elif has_vector.any():
        # Another row stands in for each gap, so that an error names the row as the caller counts it.
        rows = np.where(has_vector, np.arange(len(has_vector)), has_vector.argmax())
        filled = vectors[rows] if isinstance(vectors, np.ndarray) else [vectors[row] for row in rows]
        present = as_vectors(filled, dim, metric)[has_vector]
    else:
        present = None
    if len(has_vector) != count:
        raise InputError(f"there are {count} ids but {len(has_vector)} vectors")
    return present, has_vector


def checked_value(value: Any, depth: int = 0) -> Any:
    """A copy of `value` made of JSON's types. NumPy values become Python's, and tuples become lists."""
    kind = type(value)
    if kind is str or kind is bool or value is None:
        return value
    if kind is int:
        if value not in INTEGERS:
            raise InputError(f"an integer of {value.bit_length()} bits does not fit in 64; pass it as a string")
        return value
    if kind is float:
        if not math.isfinite(value):
            raise InputError(f"{value} cannot be stored; use None for a missing number")
        return value
    if depth >= MAX_METADATA_DEPTH:
        raise InputError(f"it is nested more than {MAX_METADATA_DEPTH} deep")
    if kind is dict or isinstance(value, Mapping):
        return {
            key if type(key) is str else _key(key): item if type(item) is str else checked_value(item, depth + 1)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [checked_value(item, depth + 1) for item in value]
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufUO":
        return checked_value(value.tolist(), depth + 1)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | float):
        return checked_value(int(value) if isinstance(value, int) else float(value))
    advice = "pass its .isoformat()" if hasattr(value, "isoformat") else "use str, int, float, bool, None, list or dict"
    raise InputError(f"a value of type {kind.__name__} cannot be stored; {advice}")


def packed_floats(vectors: Any) -> Any:
    """A list of floats, or a list of such lists, as a float32 array, in a third of NumPy's time. All else as it is."""
    if type(vectors) is not list or not vectors:
        return vectors
    rows = [vectors] if type(vectors[0]) is float else vectors
    if set(map(type, rows)) != {list} or not rows[0] or type(rows[0][0]) is not float:
        return vectors
    packed, pack = bytearray(), struct.Struct(f"{len(rows[0])}f").pack
    try:
        for row in rows:
            packed += pack(*row)
    except (struct.error, OverflowError):  # the checks that follow name the cause
        return vectors
    values = np.frombuffer(packed, np.float32)
    return values.reshape(len(rows), -1) if rows is vectors else values


def _key(key: Any) -> str:
    if not isinstance(key, str):
        raise InputError(f"keys must be strings, not {type(key).__name__}")
    return str.__str__(key)


def _id(id: Any) -> Id:
    if isinstance(id, bool) or not isinstance(id, str | int | np.integer):
        raise InputError(f"an id must be a str or an int; got {type(id).__name__} {reprlib.repr(id)}")
    if not isinstance(id, str):
        if int(id) not in INTEGERS:
            raise InputError(f"an id of {int(id).bit_length()} bits does not fit in 64; pass it as a string")
        return int(id)
    if not 0 < len(id) <= MAX_ID_LENGTH:
        raise InputError(f"an id must have from 1 to {MAX_ID_LENGTH} characters; got {reprlib.repr(id)}")
    try:
        return id.encode().decode()
    except UnicodeEncodeError:
        raise InputError(f"the id {reprlib.repr(id)} is not valid Unicode") from None


def _content(id: Id, document: Any, metadata: Any) -> Content:
    if document is not None and type(document) is not str:
        if not isinstance(document, str):
            raise InputError(f"the document of id {id!r} must be a str or None, not {type(document).__name__}")
        document = str.__str__(document)
    if metadata is not None and type(metadata) is not dict and not isinstance(metadata, Mapping):
        raise InputError(f"the metadata of id {id!r} must be a dict or None, not {type(metadata).__name__}")
    is_measured = _check_size((id, document, metadata or {}))  # first, so that a huge record is not copied
    try:
        content = id, document, checked_value(metadata) if metadata else {}
    except InputError as error:
        raise InputError(f"the metadata of id {id!r}: {error}") from None
    if not is_measured and not _check_size(content):
        raise InputError(f"the document or metadata of id {id!r} is not valid Unicode")
    return content


def _check_size(content: tuple[Id, Any, Any]) -> bool:
    """Refuse a record that is too large. False if it cannot be measured, not being JSON as it stands."""
    try:
        size = len(orjson.dumps(content))
    except orjson.JSONEncodeError:
        return False
    if size > MAX_RECORD_BYTES:
        raise InputError(f"the record of id {content[0]!r} has {size:,} bytes; the limit is {MAX_RECORD_BYTES:,}")
    return True


def _beside(ids: list[Id], values: Any, name: str) -> list[Any]:
    column = [None] * len(ids) if values is None else _column(values, name)
    if len(column) != len(ids):
        raise InputError(f"there are {len(ids)} ids but {len(column)} {name}")
    return column


def _column(values: Any, name: str) -> list[Any]:
    if hasattr(values, "tolist"):
        values = values.tolist()
    if isinstance(values, str | bytes | Mapping | set | frozenset) or not isinstance(values, Iterable):
        raise InputError(f"{name} must be a list, not {type(values).__name__}")
    return list(values)
