"""Collections and files of plain float vectors: what a migration reads, and what an export writes."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Self

from vecpress.arrays import Metric
from vecpress.records import Batch


class _Closing:
    def close(self) -> None:
        """Release what was opened."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Source(_Closing, ABC):
    """Plain records, which are only ever read."""

    location: str  # for messages; never holds a secret
    dim: int
    metric: Metric | None = None  # None if the source does not say

    @abstractmethod
    def __len__(self) -> int:
        """How many records `batches` gives."""

    @abstractmethod
    def batches(self, batch_size: int, start: int = 0) -> Iterator[Batch]:
        """The records from the `start`th on, in the same order on every call, at most `batch_size` at a time.

        A record that has no vector is marked in `has_vector`. One whose vector cannot be read has a row of NaN.
        """


class Sink(_Closing, ABC):
    """A new plain collection or file. It is complete once `close` has returned."""

    location: str

    @abstractmethod
    def write(self, batch: Batch) -> None:
        """Add records."""
