"""The few calls that vecpress makes to one Qdrant collection, through qdrant-client or on the embedded engine."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol
from uuid import UUID

import orjson

from vecpress.adapters.common.batches import JSON_BYTES_A_NUMBER, by_size
from vecpress.adapters.common.dialect import Native
from vecpress.adapters.common.failures import Failures
from vecpress.adapters.common.note import Note

POINTS_A_REQUEST = 1024
# A filter breaks the graph up unless Qdrant searches past the points that fail it (ACORN). By default it does so only
# for filters that it knows to be selective, which those on fields without an index never are.
ACORN: dict[str, Any] = {"enable": True, "max_selectivity": 1.0}

PointId = int | str
Payload = dict[str, Any]
NewPoint = tuple[PointId, dict[str, list[float]], Payload]  # id, vectors by name, payload
Settings = dict[str, Any]


class Point(Protocol):
    """A point as either library gives it."""

    id: int | str | UUID
    score: float  # only from a search
    payload: Payload
    vector: Any  # by name, or bare if the collection's vector has none


class VectorSpec(NamedTuple):
    size: int
    distance: str  # Qdrant's name for it
    datatype: str = "float32"
    searched: bool = True  # if not, it has no graph and stays on disk
    multiple: bool = False  # whether a point holds a list of such vectors


@dataclass
class Collection:
    """What a collection says of itself."""

    vectors: dict[str, VectorSpec]  # "" is the vector without a name
    sparse: list[str]
    note: Note | None
    state: bytes
    payload_indexes: dict[str, Any]  # schemas by path
    settings: Settings  # its shards and replicas, if it has several


class Transport(ABC):
    """Filters are in Qdrant's JSON. `payload` is True, False or a list of keys; `vectors` is a list of names."""

    embedded: bool  # whether a whole payload costs no more than a part of it
    failures: Failures

    @abstractmethod
    def describe(self) -> Collection | None:
        """None if the collection does not exist."""

    @abstractmethod
    def create(self, vectors: dict[str, VectorSpec], settings: Settings, note: Note, state: bytes) -> None:
        """Create the collection, unless another process has."""

    @abstractmethod
    def save_note(self, note: Note) -> None:
        """Replace the note, once all earlier writes are durable."""

    @abstractmethod
    def index_payload(self, key: str, schema: Any) -> None: ...

    @abstractmethod
    def upsert(self, points: list[NewPoint]) -> None: ...

    @abstractmethod
    def delete(self, ids: list[PointId]) -> None: ...

    @abstractmethod
    def retrieve(self, ids: Sequence[PointId], payload: bool, vectors: list[str]) -> list[Point]: ...

    @abstractmethod
    def scroll(self, where: Native | None, limit: int, offset: Any, vectors: list[str]) -> tuple[list[Point], Any]:
        """A page of points with their payloads, and the offset of the next, which is None after the last."""

    @abstractmethod
    def count(self, where: Native | None) -> int: ...

    @abstractmethod
    def rough_count(self) -> int:
        """About how many points there are, without a pass over them."""

    @abstractmethod
    def search(
        self,
        using: str,
        queries: list[list[float]],
        limit: int,
        where: Native | None,
        payload: bool | list[str],
        vectors: list[str],
        breadth: int | None,
    ) -> list[list[Point]]:
        """The nearest points of each query. `breadth` is Qdrant's `hnsw_ef`."""

    def optimize(self) -> None:  # noqa: B027
        """Build the graph now. A server does so by itself."""

    def disk_bytes(self) -> int | None:
        return None

    @abstractmethod
    def close(self) -> None: ...

    def write(self, points: list[NewPoint], numbers: int) -> None:
        """Upsert any number of points, each with at most that many `numbers` in its vectors."""
        sizes = (numbers * JSON_BYTES_A_NUMBER + len(orjson.dumps(payload)) for _, _, payload in points)
        self.failures.in_batches("write to", by_size(sizes, POINTS_A_REQUEST), lambda batch: self.upsert(points[batch]))

    def pages(self, where: Native | None, size: int, vectors: list[str]) -> Iterator[list[Point]]:
        """Every point that passes, in the order of their ids."""
        offset = None
        while True:
            with self.failures.during("read"):
                points, offset = self.scroll(where, size, offset, vectors)
            if points:
                yield points
            if offset is None:
                return


def as_data(value: Any) -> Any:
    """A model or an enum member of qdrant-client as JSON values; anything else as it is."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", exclude_none=True)
    return getattr(value, "value", value)


def id_of(point: Point) -> PointId:
    id = point.id
    return id if type(id) is int else str(id)


def vector_of(point: Point, name: str) -> list[float] | None:
    vector = point.vector
    return (vector.get(name) if isinstance(vector, dict) else vector) or None
