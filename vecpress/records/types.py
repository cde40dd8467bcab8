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
    """One search result.

    Attributes:
        id: The record's id, as it was given.
        score: An estimate of the cosine, the dot product, or minus the squared distance. Higher is closer.
        document: The record's text, or None.
        metadata: The record's metadata, which the caller may change freely.
        vector: The decoded vector, float32 [dim], if the search asked for vectors.
    """

    id: Id
    score: float
    document: str | None
    metadata: Metadata
    vector: Floats | None = field(default=None, compare=False, repr=False)


@dataclass(slots=True, eq=False)
class Record:
    """One record.

    Attributes:
        id: Its id, as it was given.
        vector: Decoded from its code, float32 [dim]. None if it has none, or if vectors were not asked for.
        document: Its text, or None.
        metadata: Its metadata; `{}` if it has none.
    """

    id: Id
    vector: Floats | None = field(repr=False)
    document: str | None
    metadata: Metadata


@dataclass(slots=True, eq=False)
class Batch:
    """Plain records, column by column. Iterating gives each as a `Record`.

    Attributes:
        ids: n ids.
        vectors: float32 [n, dim].
        documents: n texts, each of which may be None; or None for no text at all.
        metadata: n dicts, or None for no metadata at all.
        has_vector: bool [n], or None if all have one. Where it is false, that row of `vectors` means nothing.
    """

    ids: Sequence[Id]
    vectors: Floats
    documents: Sequence[str | None] | None = None
    metadata: Sequence[Metadata] | None = None
    has_vector: Mask | None = None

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
