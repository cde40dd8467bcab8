"""Small things to do with batches of records."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import compress
from typing import Any

import orjson

from vecpress.arrays import Mask
from vecpress.records import Batch


def take(batch: Batch, kept: Mask) -> Batch:
    """The records of `batch` where `kept` is true."""
    ids, documents, metadata = (it and list(compress(it, kept)) for it in (batch.ids, batch.documents, batch.metadata))
    has_vector = None if batch.has_vector is None else batch.has_vector[kept]
    return Batch(ids, batch.vectors[kept], documents, metadata, has_vector)  # type: ignore[arg-type]


def with_vectors(batch: Batch) -> Batch:
    return batch if batch.has_vector is None else take(batch, batch.has_vector)


def prefetched(batches: Iterator[Batch]) -> Iterator[Batch]:
    """The next batch is read while the caller works on this one."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = reader.submit(next, batches, None)
            yield batch


def canonical(value: Any) -> bytes:
    """JSON in which the order of keys does not count, while 1, 1.0 and true all differ."""
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS | orjson.OPT_SERIALIZE_NUMPY, default=repr)
