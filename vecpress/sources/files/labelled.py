"""An index file as a source sees it: vectors under integer labels, whose records are kept elsewhere."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from vecpress.arrays import Floats, Ints, Metric
from vecpress.codecs import Codec
from vecpress.records import Batch, Content, Id
from vecpress.sources.files.base import chunks

NO_LABEL = -1  # no index has it, so a record given with it is reported as unreadable
NO_VECTOR = -(2**63)  # in the place of a label, for a record that was stored without a vector


class LabelledIndex(ABC):
    """`labels` [n] are what its searches return."""

    labels: Ints
    dim: int
    metric: Metric
    lossy: str | None = None
    codec: Codec | None = None  # if the file itself names one of ours

    @abstractmethod
    def read(self, labels: Ints) -> Floats:
        """The vectors [n, dim] with these labels [n]; NaN for a label that the index lacks."""

    @abstractmethod
    def search(self, queries: Floats, k: int, metric: Metric) -> tuple[Floats, Ints]:
        """The scores under `metric` and the labels [n, k] that the file gives `queries` [n, dim] as it was saved."""

    @abstractmethod
    def nearest(self, queries: Floats, k: int) -> Ints:
        """The labels [n, k] of a thorough search, which takes nothing from our reading of the file."""

    def top_ids(self, queries: Floats, k: int, ids: Mapping[int, Id]) -> list[list[Id]]:
        """`nearest`, as the `ids` of those labels that have one."""
        return [[ids[label] for label in labels if label in ids] for labels in self.nearest(queries, k).tolist()]

    def labelled(self, ids: dict[int, Any], contents: dict[Any, Content]) -> list[tuple[int, Content]]:
        """Each label with its record. A vector without an id, or an id without a record, cannot be read."""
        records = [(label, contents[id]) if id in contents else (NO_LABEL, (id, None, {})) for label, id in ids.items()]
        orphans = np.setdiff1d(self.labels, list(ids)).tolist()
        return records + [(NO_LABEL, (f"row {label} (no id)", None, {})) for label in orphans]

    def with_records(self, records: Iterable[tuple[int, Content]], batch_size: int) -> Iterator[Batch]:
        """Batches of records that are kept elsewhere, each given with the label of its vector."""
        for chunk in chunks(records, batch_size):
            labels, contents = zip(*chunk, strict=True)
            ids, documents, metadata = zip(*contents, strict=True)
            wanted = np.array(labels, np.int64)
            yield Batch(
                ids, self.read(wanted), documents, metadata, wanted != NO_VECTOR if NO_VECTOR in labels else None
            )
