"""The few calls that vecpress makes to one Qdrant collection, through qdrant-client or on the embedded engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol
from uuid import UUID

import orjson

from vecpress.adapters.common.batches import JSON_BYTES_PER_NUMBER, by_count, by_size
from vecpress.adapters.common.failures import Failures
from vecpress.adapters.common.filter_translation import Clause
from vecpress.adapters.manifest import States

if TYPE_CHECKING:
    from vecpress.adapters.qdrant.feed import KnownRows, Writers

POINTS_PER_REQUEST = 1024
POINTS_PER_EDIT = 2**14  # of an embedded collection
# A filter breaks the graph up unless Qdrant searches past the points that fail it (ACORN). By default it does so only
# for filters that it knows to be selective, which those on fields without an index never are.
ACORN: dict[str, Any] = {"enable": True, "max_selectivity": 1.0}

PointId = int | str
Payload = dict[str, Any]
Json = dict[str, Any]  # an object of Qdrant's REST API
Selection = bool | list[str]  # of a point's payload keys or vectors: all, none, or these


class Point(Protocol):
    """A point as either library gives it."""

    @property
    def id(self) -> int | str | UUID: ...

    @property
    def vector(self) -> Any:
        """By name, or bare if the collection's only vector has none."""

    @property
    def payload(self) -> Payload | None: ...


class NewPoint(NamedTuple):
    id: PointId
    vector: dict[str, Any]  # by name: a list, a list of lists, or {"indices": ..., "values": ...}
    payload: Payload
    shard_key: Any = None


class PointEdit(NamedTuple):
    """What `Transport.edit` does with the points that it has read."""

    written: list[NewPoint]
    deleted: Sequence[Point] = ()
    known: "KnownRows | None" = None


PointChange = Callable[[list[PointId], list[Point]], PointEdit]


class Search(NamedTuple):
    """All of a search but its query."""

    using: str
    limit: int
    where: Clause | None = None
    payload: Selection = False
    vectors: Selection = False
    breadth: int | None = None  # Qdrant's hnsw_ef


@dataclass
class Schema:
    """What a collection is made of."""

    vectors: dict[str, Json] = field(default_factory=dict)  # "" is the vector without a name
    sparse_vectors: dict[str, Json] = field(default_factory=dict)
    metadata: Json = field(default_factory=dict)
    payload_indexes: dict[str, Json] = field(default_factory=dict)  # by path; each has at least a "type"
    settings: Json = field(default_factory=dict)  # the other arguments of `create_collection`

    @property
    def limits(self) -> Json:
        """Strict mode's rules, if it is on."""
        rules: Json = self.settings.get("strict_mode_config") or {}
        return rules if rules.get("enabled") else {}


class Transport(ABC):
    """The abstract methods make one request each, and let the library's own errors through."""

    name: str
    failures: Failures
    lock: AbstractContextManager[Any] = nullcontext()  # keeps out this process's other writers, where there are no more
    limits: Mapping[str, Any] = {}  # strict mode's, as last described
    indexes_payloads = True
    embedded = True  # whether it runs in this process, so that no other can write
    takes_unsigned = True  # whether a payload can hold integers from 2**63
    is_plain = False  # whether the collection is an export, whose payloads must get no key that they can do without
    sees_edits = True  # as in `ChangeFeed`
    version: str | None = None  # as in `Source`, once the collection has been described
    folder: Path | None = None  # the collection's own, in which an index may be saved

    @abstractmethod
    def describe(self) -> Schema | None:
        """None if the collection does not exist."""

    @abstractmethod
    def create(self, schema: Schema, states_at: str, states: States) -> None:
        """Create the collection without its payload indexes, unless another process has. The states come first."""

    @abstractmethod
    def drop(self, states_at: str | None) -> None:
        """Delete the collection and its states."""

    @abstractmethod
    def set_metadata(self, changes: Json) -> None:
        """Set keys of the collection's metadata, once all earlier writes are durable. None removes a key."""

    @abstractmethod
    def save_states(self, states_at: str, states: States) -> None: ...

    @abstractmethod
    def read_state(self, states_at: str, name: str) -> bytes | None: ...

    @abstractmethod
    def format_1_description(self, metadata: Json, digest: str) -> bytes | None:
        """None if the collection's creation never finished."""

    @abstractmethod
    def add_vector(self, name: str, params: Json) -> None: ...

    @abstractmethod
    def drop_vector(self, name: str) -> None: ...

    @abstractmethod
    def index_payload(self, path: str, schema: Json) -> None: ...

    @abstractmethod
    def upsert(self, points: list[NewPoint], condition: Clause | None = None) -> None:
        """A point that exists is replaced only if it passes `condition`."""

    @abstractmethod
    def delete(self, ids: list[PointId]) -> None: ...

    @abstractmethod
    def retrieve(self, ids: Sequence[PointId], payload: Selection, vectors: Selection) -> list[Point]: ...

    @abstractmethod
    def scroll(
        self, where: Clause | None, limit: int, offset: Any, payload: Selection, vectors: Selection
    ) -> tuple[list[Point], Any]:
        """A page of points, and the offset of the next, which is None after the last."""

    @abstractmethod
    def count(self, where: Clause | None) -> int: ...

    @abstractmethod
    def rough_count(self) -> int:
        """About how many points there are, without a pass over them."""

    @abstractmethod
    def search(self, search: Search, queries: list[list[float]]) -> list[list[Point]]:
        """The nearest points of each query."""

    def check_settings(self, settings: Json) -> None:  # noqa: B027
        """Refuse those of the user's settings that `create` would not apply."""

    def writers(self, uid: str) -> "Writers | None":
        """What this process's writers to the collection share; None if other processes can write too."""
        return None

    def optimize(self) -> None:  # noqa: B027
        """Return once the graph is built."""

    def disk_bytes(self) -> int | None:
        return None

    @abstractmethod
    def close(self) -> None: ...

    def limit(self, rule: str, wanted: int) -> int:
        """`wanted`, or what one of strict mode's rules allows."""
        return min(wanted, self.limits.get(rule) or wanted)

    def read(self, ids: Sequence[PointId], payload: Selection = True, vectors: Selection = False) -> list[Point]:
        """Those of any number of points that exist."""
        batches = by_count(len(ids), self.limit("max_query_limit", POINTS_PER_REQUEST))
        with self.failures.during("read"):
            return [point for batch in batches for point in self.retrieve(ids[batch], payload, vectors)]

    def pages(
        self, where: Clause | None, size: int, payload: Selection = True, vectors: Selection = False
    ) -> Iterator[list[Point]]:
        """Every point that passes, in the order of their ids."""
        offset, size = None, self.limit("max_query_limit", size)
        while True:
            with self.failures.during("read"):
                points, offset = self.scroll(where, size, offset, payload, vectors)
            if points:
                yield points
            if offset is None:
                return

    def write(self, uid: str, edit: PointEdit, condition: Clause | None = None) -> None:
        """Upsert and delete any number of points, and tell this process's indexes."""
        writers, (points, deleted, _) = self.writers(uid), edit
        gone = list(map(id_of, deleted))
        with self.lock, writers.writing(None if condition else edit) if writers else nullcontext():
            self.failures.in_batches(
                "write to", self.batches(points), lambda part: self.upsert(points[part], condition)
            )
            parts = by_count(len(gone), POINTS_PER_REQUEST)
            self.failures.in_batches("delete from", parts, lambda part: self.delete(gone[part]))

    def edit(self, uid: str, ids: list[PointId], change: PointChange, condition: Clause | None = None) -> None:
        """`Adapter.edit` for whole points. One that fails `condition` is left as it is."""
        with self.lock:
            for part in by_count(len(ids), POINTS_PER_EDIT):
                self.write(uid, change(ids[part], self.read(ids[part], True, True)), condition)

    def batches(self, points: list[NewPoint]) -> list[slice]:
        """Parts that one upsert takes."""
        return by_size(map(_json_bytes, points), self.limit("upsert_max_batchsize", POINTS_PER_REQUEST))


def as_data(value: Any) -> Any:
    """A model or an enum member of qdrant-client as JSON values; anything else as it is."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", exclude_none=True, by_alias=True)
    return getattr(value, "value", value)


def id_of(point: Point) -> PointId:
    id = point.id
    return id if type(id) is int else str(id)


def vector_of(point: Point, name: str) -> Any:
    vector = point.vector
    return (vector.get(name) if isinstance(vector, dict) else vector) or None


def vectors_of(point: Point) -> dict[str, Any]:
    """As `NewPoint` holds them."""
    vector = point.vector
    named = vector if isinstance(vector, dict) else {"": vector} if vector else {}
    return {
        name: each if isinstance(each, list | dict) else {"indices": list(each.indices), "values": list(each.values)}
        for name, each in named.items()
    }


def editable(point: Point) -> NewPoint:
    """A copy of a point that was read whole."""
    return NewPoint(id_of(point), vectors_of(point), dict(point.payload or {}), getattr(point, "shard_key", None))


def _json_bytes(point: NewPoint) -> int:
    return JSON_BYTES_PER_NUMBER * sum(map(_numbers, point.vector.values())) + len(
        orjson.dumps(point.payload, str, orjson.OPT_NON_STR_KEYS)
    )


def _numbers(vector: Any) -> int:
    if not isinstance(vector, list):
        return 2 * len(as_data(vector).get("indices", ()))
    return len(vector) * (len(vector[0]) if vector and isinstance(vector[0], list) else 1)
