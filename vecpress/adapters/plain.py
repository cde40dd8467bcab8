"""Collections and files of plain float vectors: what a migration reads, and what `--codec none` writes."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Self

from vecpress.adapters.description import MigrationState
from vecpress.arrays import Floats, Metric
from vecpress.records import Batch, Hit, Id, Record


class Source(ABC):
    """Records with float vectors. Opening and reading them creates and changes nothing."""

    location: str  # for messages; never holds a secret
    dim: int
    metric: Metric | None = None  # None if the source does not say
    model: str | None = None
    lossy: str | None = None  # the codes that the vectors are decoded from, if they are not the originals
    extras: Sequence[str] = ()  # the names of what `batches` leaves out: sparse or further vectors, binary columns
    migration: MigrationState | None = None  # set while the migration that writes it is unfinished

    @abstractmethod
    def __len__(self) -> int:
        """How many records `batches` gives."""

    @abstractmethod
    def batches(self, batch_size: int) -> Iterator[Batch]:
        """Every record, in the same order on every call, at most `batch_size` at a time. Any thread may iterate.

        A record that has no vector is marked in `has_vector`. One whose vector cannot be read has a row of NaN.
        """

    def disk_bytes(self) -> int | None:
        """The room that it takes, or None where that cannot be seen, as on a server."""
        return None

    def close(self) -> None:  # noqa: B027
        """Release what was opened."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class PlainCollection(Source):
    """A database's own collection of floats. These methods mean what `Store`'s do.

    A database's package offers `open_source(location, vector=None)`, which opens one that exists, and
    `open_sink(location, dim, metric, migration)`, which first creates it, marked as unfinished, if it does not.
    """

    @abstractmethod
    def get(self, ids: list[Id]) -> list[Record]:
        """Those of `ids` that exist, in any order."""

    @abstractmethod
    def search(self, queries: Floats, k: int) -> list[list[Hit]]:
        """The database's own answers to `queries` [n, dim], best first."""

    @abstractmethod
    def write(self, batch: Batch) -> None:
        """Add records, wholly replacing those of the same ids."""

    @abstractmethod
    def save_migration(self, state: MigrationState | None) -> None:
        """Replace `migration`, once all earlier writes are durable."""

    def optimize(self) -> None:
        """Build the database's index now, as after a bulk load."""
