"""What `Store` asks of a database. An adapter only speaks its database's API: it never encodes, ranks or validates.

A database's failure is raised as a `StorageError` that says what was written, and a filter that it cannot evaluate
as an `UnsupportedError` that names the operator. Any method may be called from several threads at once.
"""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, NamedTuple

from vecpress.adapters.description import Description, MigrationState
from vecpress.arrays import Bytes, Floats, Mask
from vecpress.errors import MismatchError
from vecpress.records import Content, Filter, Hit, Id

IN_MEMORY = "memory"  # stands for the location of a store that has none


class Rows(NamedTuple):
    """Records as they are stored. No id appears twice."""

    contents: list[Content]
    codes: Bytes  # [n, description.code_size]; zeros for a record without a vector
    has_vector: Mask  # [n]


class Candidates(NamedTuple):
    """What the database found for one query, in any order. Records without a vector are never among them."""

    keys: Sequence[Any]  # whatever `Adapter.contents` needs to give the records; they may hold them already
    codes: Bytes | None  # [len(keys), description.code_size], or only the refining codec's part of that
    # Only from an adapter that scans the codes itself: the first codec's scores, best first. Such an adapter may
    # leave `codes` out when they are not asked for.
    scores: Sequence[float] | None = None


class Adapter(ABC):
    """One collection of one database. Records are read and written only once it has a description or a plan."""

    uses_route: ClassVar[bool] = True  # False if it scans the codes itself; its routes then have width 0
    location: str  # for messages and commands; never holds a secret

    @abstractmethod
    def load(self) -> Description | None:
        """The collection's description, or None if it does not exist. Raises `plain_collection` if it is not ours."""

    @abstractmethod
    def create(self, description: Description) -> Description:
        """Create the collection. Returns the description that stands, which is another's if they came first.

        Whatever interrupts this, the collection must never be seen without `description.migration`.
        """

    @abstractmethod
    def save_migration(self, state: MigrationState | None) -> None:
        """Replace the description's `migration`, once all earlier writes are durable."""

    @abstractmethod
    def write(self, rows: Rows, routes: Floats) -> None:
        """Add any number of records, wholly replacing those of the same ids.

        `routes` is [n, route.width], with zeros for a record without a vector.
        """

    @abstractmethod
    def read(self, ids: list[Id]) -> Rows:
        """Those of the distinct `ids` that exist, in any order."""

    @abstractmethod
    def scan(self, where: Filter | None, batch_size: int) -> Iterator[Rows]:
        """Every record that passes, once, in batches of at most `batch_size`."""

    @abstractmethod
    def count(self, where: Filter | None) -> int:
        """How many records pass, those without a vector included."""

    @abstractmethod
    def delete(self, ids: list[Id]) -> int:
        """Delete those of the distinct `ids` that exist, and say how many did."""

    @abstractmethod
    def search(
        self, queries: Floats, routes: Floats, count: int, where: Filter | None, *, exact: bool, codes: bool
    ) -> list[Candidates]:
        """For each of `routes` [n_queries, route.width], the `count` nearest records among those that pass.

        `queries` [n_queries, dim] are the embeddings behind the routes, for an adapter that scores codes itself.
        `exact` asks for a search without shortcuts, where the database has one. `codes` is False only if `Store`
        could do with `Candidates.scores` alone.
        """

    @abstractmethod
    def contents(self, keys: list[Any]) -> Sequence[Content | None]:
        """The records of the candidates that won, in order; None for one that has gone since. Keys may repeat."""

    def hits(self, queries: Floats, k: int, where: Filter | None, exact: bool) -> list[list[Hit]] | None:
        """Each query's final answer by the first codec, from an adapter that scans the codes itself."""
        return None

    def read_contents(self, ids: list[Id]) -> list[Content]:
        """`read` without the codes, where that is cheaper."""
        return self.read(ids).contents

    def rough_count(self) -> int:
        """About how many records there are, where that is cheaper to tell."""
        return self.count(None)

    def delete_where(self, where: Filter) -> int:
        """Delete the records that pass, and say how many did."""
        return self.delete([content[0] for rows in self.scan(where, 4096) for content in rows.contents])

    def load_plan(self) -> dict[str, Any] | None:
        """What `save_plan` kept. An adapter that has a plan must take records without a vector."""
        return None

    def save_plan(self, plan: dict[str, Any]) -> None:  # noqa: B027
        """Keep the choices of a store whose dimension is still unknown, if the database can exist without one."""

    def paused_writes(self) -> AbstractContextManager[Any]:
        """A context in which this thread sees no change, where the database can offer one."""
        return nullcontext()

    def excluded_writers(self) -> AbstractContextManager[Any]:
        """A context whose reads and writes are one transaction, where the database can offer one."""
        return nullcontext()

    def details(self) -> dict[str, Any]:
        """JSON values to add to `Store.info()`; `disk_bytes` where it is known."""
        return {}

    def optimize(self) -> None:  # noqa: B027
        """Build or compact the database's index now, as after a bulk load."""

    def close(self) -> None:  # noqa: B027
        """Release what the adapter opened. A client that the user passed stays open."""


def migrate_command(source: str, *options: str, target: str | None = None) -> str:
    """The command that copies `source` into a new store, by default one beside it."""
    return shlex.join(["vecpress", "migrate", source, target or f"{source.rstrip('/')}-small", *options])


def plain_collection(location: str, target: str | None = None) -> MismatchError:
    """The refusal to open something that vecpress did not write."""
    command = migrate_command(location, target=target)
    return MismatchError(f"{location} holds plain vectors, not a vecpress store. To compress it, run: {command}")
