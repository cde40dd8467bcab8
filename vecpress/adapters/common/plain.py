"""A database's ordinary collections of floats. With `plain=True` an adapter treats one as a store of float32 codes."""

from collections.abc import Iterator

import numpy as np

from vecpress import codecs
from vecpress.adapters.common.adapter import DatabaseAdapter
from vecpress.adapters.description import Description, MigrationState
from vecpress.arrays import Bytes, Floats, Metric
from vecpress.errors import InputError
from vecpress.records import Batch
from vecpress.routing.routes import Route
from vecpress.sources.base import Source


def plain_description(dim: int, metric: Metric, migration: MigrationState | None) -> Description:
    codec = codecs.codec("float32", dim, metric)
    return Description(codec=codec, route=Route(codec), migration=migration)


def check_plain(description: Description) -> None:
    if description.codec.name != "float32" or description.refine:
        raise InputError('a plain collection holds floats: give codec="float32" and no refine')


def as_floats(codes: Bytes) -> Floats:
    """The vectors [n, dim] that float32 codes [n, 4 dim] are."""
    return np.ascontiguousarray(codes).view("<f4")


class DatabaseSource(Source):
    """The records of a plain collection. It closes `adapter`, which was opened with `plain=True`."""

    reads_slowly = True

    def __init__(self, adapter: DatabaseAdapter) -> None:
        self._adapter, self.location = adapter, adapter.location
        try:
            description = adapter.load()
            if description is None:
                raise InputError(f"there is no collection at {self.location}")
            self.extras, self.lossy, self.settings = adapter.survey()
        except BaseException:
            adapter.close()
            raise
        self.dim, self.metric, self.migration = description.dim, description.metric, description.migration

    def __len__(self) -> int:
        return self._adapter.count(None)

    def batches(self, batch_size: int) -> Iterator[Batch]:
        for contents, codes, has_vector in self._adapter.scan(None, batch_size):
            ids, documents, metadata = map(list, zip(*contents, strict=True))
            yield Batch(ids, as_floats(codes), documents, metadata, None if has_vector.all() else has_vector)

    def disk_bytes(self) -> int | None:
        return self._adapter.details().get("disk_bytes")

    def close(self) -> None:
        self._adapter.close()
