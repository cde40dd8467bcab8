"""What a store takes and gives back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from vecpress.arrays import Floats, Mask

Id = str | int  # 7 and "7" are different ids
Metadata = dict[str, Any]  # JSON values; a record without metadata has {}
Content = tuple[Id, str | None, Metadata]  # a record but for its vector: id, document, metadata
MigrationState = dict[str, Any]  # JSON values that only the migration reads


@dataclass(slots=True)
class Hit:
    """One search result. A higher score is closer."""

    id: Id
    score: float
    document: str | None
    metadata: Metadata
    vector: Floats | None = field(default=None, compare=False, repr=False)  # only if the search asked for vectors


@dataclass(slots=True, eq=False)
class Record:
    """One record. From a store, `vector` is decoded from its code, or None if it was written without one."""

    id: Id
    vector: Floats | None = field(repr=False)
    document: str | None
    metadata: Metadata


@dataclass(slots=True, eq=False)
class Batch:
    """Plain records, column by column."""

    ids: Sequence[Id]
    vectors: Floats  # [n, dim]
    documents: Sequence[str | None] | None = None
    metadata: Sequence[Metadata] | None = None
    has_vector: Mask | None = None  # [n]; None if all have one. Where it is False, that row of `vectors` means nothing

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[Record]:
        for row, id in enumerate(self.ids):
            yield Record(
                id,
                self.vectors[row] if self.has_vector is None or self.has_vector[row] else None,
                None if self.documents is None else self.documents[row],
                {} if self.metadata is None else self.metadata[row],
            )
