"""Small things to do with batches of records."""

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields
from itertools import compress
from typing import Any

import numpy as np

from vecpress.adapters.rows import Code
from vecpress.arrays import Mask
from vecpress.records import Batch, Content, Id


@dataclass(slots=True, eq=False)
class CodedBatch(Batch):
    """A store's records, with the codes that their vectors were decoded from."""

    codes: Sequence[Code] = ()


def take(batch: Batch, kept: Mask | slice) -> Batch:
    """The records of `batch` in a slice, or where a mask is true."""

    def part(column: Any) -> Any:
        if column is None:
            return None
        return column[kept] if isinstance(kept, slice) or isinstance(column, np.ndarray) else [*compress(column, kept)]

    return type(batch)(*(part(getattr(batch, field.name)) for field in fields(batch)))


def with_ids(batch: Batch, ids: Collection[Id]) -> Batch:
    """The records of `batch` that have one of `ids`."""
    return take(batch, np.array([id in ids for id in batch.ids], bool))


def with_vectors(batch: Batch) -> Batch:
    """The records of `batch` that have a vector."""
    return batch if batch.has_vector is None else take(batch, batch.has_vector)


def contents_of(batch: Batch) -> list[Content]:
    """Each record's id, text and metadata."""
    metadata = batch.metadata or [{} for _ in batch.ids]
    return list(zip(batch.ids, batch.documents or [None] * len(batch), metadata, strict=True))


def prefetched(batches: Iterator[Batch]) -> Iterator[Batch]:
    """The next batch is read while the caller works on this one."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = reader.submit(next, batches, None)
            yield batch
