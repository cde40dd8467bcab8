"""Collections and files of plain float vectors: what a migration reads."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from vecpress.arrays import Floats, Metric
from vecpress.codecs import Codec
from vecpress.records import Batch, Id, MigrationState


@dataclass(frozen=True)
class Picks:
    """What the user says of a source that does not say it itself. One that a source cannot use is refused."""

    vector: str | None = None  # the column, array, index or named vector to read
    id_column: str | None = None
    text_column: str | None = None
    bytes_as: Literal["numbers", "bits"] | None = None  # whether a file's vectors of bytes are levels or packed bits


class Source(ABC):
    """Records with float vectors. Opening and reading them creates and changes nothing."""

    location: str  # for messages; never holds a secret
    dim: int  # 0 for a collection that has had no vector yet
    metric: Metric | None = None  # None if the source does not say
    model: str | None = None
    lossy: str | None = None  # the codes that the vectors are decoded from, if they are not the originals
    codec: Codec | None = None  # the codec of those codes, if it is one of ours
    extras: Sequence[str] = ()  # the names of what `batches` leaves out: sparse or further vectors, binary columns
    reads_slowly = False  # whether a copy of its batches on disk is several times faster to read
    notes: Sequence[str] = ()  # what the user should know of how it is read
    columns: Mapping[str, str] = {}  # which column or key became the "id", the "text" and the "vector"
    # Whether its framework may scale vectors to length 1 without saving that it does. Unit rows then mean cosine.
    may_normalize = False
    migration: MigrationState | None = None  # set while the migration that writes it is unfinished
    carried: Mapping[str, Any] = {}  # for the target's `Manifest.carried`: the collection's settings and layout

    @abstractmethod
    def __len__(self) -> int:
        """How many records `batches` gives."""

    @abstractmethod
    def batches(self, batch_size: int) -> Iterator[Batch]:
        """Every record, in the same order on every call, at most `batch_size` at a time. Any thread may iterate.

        A record that has no vector is marked in `has_vector`. One whose vector cannot be read has a row of NaN.
        While others write, a record that nobody touches must still come exactly once.
        """

    def own_top(self, queries: Floats, k: int) -> list[list[Id]] | None:
        """The ids that the source's own search gives for `queries` [n, dim], best first; None if it cannot search.

        It shares nothing with our reading of the source's metric and vectors, and so can expose a misreading.
        """
        return None

    def version(self) -> str | None:
        """Text that differs after any write, also in another process; None if that cannot be told without reading.

        It spares `migrate --sync` a pass over a source that has not changed.
        """
        return None

    def disk_bytes(self) -> int | None:
        """The room that it takes, or None where that cannot be seen, as on a server."""
        return None

    def close(self) -> None:  # noqa: B027
        """Release what was opened."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
