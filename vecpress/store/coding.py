"""Between plain records and the rows that a store holds."""

from operator import itemgetter
from typing import Any, TypeVar

import numpy as np

from vecpress.adapters.description import Description
from vecpress.adapters.protocol import Rows
from vecpress.arrays import Bytes, Floats, Mask, Metric, as_vectors
from vecpress.errors import InputError
from vecpress.records import Batch, Id, Record

Array = TypeVar("Array", Bytes, Floats)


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


def last_of_each(ids: list[Id]) -> list[int] | None:
    """The positions of each id's last appearance, or None if no id repeats."""
    return None if len(set(ids)) == len(ids) else sorted({id: position for position, id in enumerate(ids)}.values())


def encode(description: Description | None, vectors: Floats | None, has_vector: Mask) -> tuple[Bytes, Floats]:
    """The codes [n, code_size] and routes [n, width] of n records, of which `vectors` holds those that have one."""
    if description is None:
        return np.zeros((len(has_vector), 0), np.uint8), np.zeros((len(has_vector), 0), np.float32)
    if vectors is None:
        vectors = np.zeros((0, description.dim), np.float32)
    codes = description.codec.encode(vectors)
    if description.refine:
        codes = np.hstack([codes, description.refine.encode(vectors)])
    return _spread(codes, has_vector), _routes(description, vectors, has_vector)


def decode(description: Description, codes: Bytes) -> Floats:
    """The best estimate [n, dim] of the vectors behind stored codes."""
    finest = description.refine or description.codec
    return finest.decode(codes[:, -finest.code_size :])


def routes_of(description: Description | None, rows: Rows) -> Floats:
    """Routes [n, width] for stored rows, whose embeddings are gone."""
    if description is None or description.route is None:
        return np.empty((len(rows.contents), 0), np.float32)
    return _routes(description, decode(description, rows.codes[rows.has_vector]), rows.has_vector)


def as_records(description: Description | None, rows: Rows, vectors: bool) -> list[Record]:
    """Stored rows as plain records. Without `vectors`, nothing is decoded and none has a vector."""
    present = rows.has_vector.tolist()
    if description is None or not vectors or not any(present):
        return [Record(id, None, document, metadata) for id, document, metadata in rows.contents]
    decoded = iter(decode(description, rows.codes if all(present) else rows.codes[rows.has_vector]))
    return [
        Record(id, next(decoded) if has_vector else None, document, metadata)
        for (id, document, metadata), has_vector in zip(rows.contents, present, strict=True)
    ]


def as_batch(description: Description | None, rows: Rows, vectors: bool) -> Batch:
    """The same, column by column."""
    ids, documents, metadata = (list(map(itemgetter(part), rows.contents)) for part in range(3))
    if description is None or not vectors:
        return Batch(ids, np.zeros((len(ids), 0), np.float32), documents, metadata, np.zeros(len(ids), bool))
    decoded = _spread(decode(description, rows.codes[rows.has_vector]), rows.has_vector)
    return Batch(ids, decoded, documents, metadata, None if rows.has_vector.all() else rows.has_vector)


def _routes(description: Description, vectors: Floats, has_vector: Mask) -> Floats:
    return _spread(description.route.of_rows(vectors) if description.route else vectors[:, :0], has_vector)


def _spread(present: Array, has_vector: Mask) -> Array:
    if len(present) == len(has_vector):
        return present
    spread = np.zeros((len(has_vector), present.shape[1]), present.dtype)
    spread[has_vector] = present
    return spread
