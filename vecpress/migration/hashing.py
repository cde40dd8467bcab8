"""Hashes of ids and records. They are the same in every process, and some are stored."""

from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest as hash_bytes

from vecpress.migration.batches import contents_of
from vecpress.records import Batch, Id

Hashes = NDArray[np.uint64]
MODULUS = 1 << 64  # a set of records is hashed as the sum of their hashes, so their order does not count
_CANONICAL = orjson.OPT_SORT_KEYS | orjson.OPT_SERIALIZE_NUMPY


def canonical(value: Any) -> bytes:
    """JSON in which the order of keys does not count, while 1, 1.0 and true all differ."""
    try:
        return orjson.dumps(value, repr, _CANONICAL)
    except orjson.JSONEncodeError:  # such as a lone surrogate, before it has been converted
        return ascii(value).encode()


def value_hashes(values: Sequence[Any]) -> list[int]:
    """A hash of each of some JSON values."""
    try:
        return list(map(hash_bytes, map(orjson.dumps, values, repeat(repr), repeat(_CANONICAL))))
    except orjson.JSONEncodeError:
        return list(map(hash_bytes, map(canonical, values)))


def id_hashes(ids: Sequence[Id]) -> Hashes:
    """A hash [n] of each id."""
    return np.array(value_hashes(ids), np.uint64)


def record_hashes(batch: Batch) -> Hashes:
    """A hash [n] of each record's id, text, metadata and vector."""
    vectors = batch.vectors if batch.has_vector is None else np.where(batch.has_vector[:, None], batch.vectors, 0)
    rows: Iterable[Any] = np.ascontiguousarray(vectors)
    return np.fromiter(map(hash_bytes, rows, value_hashes(contents_of(batch))), np.uint64, len(batch))
