"""What `Store` asks of a database. An adapter only speaks its database's API: it never encodes, ranks or validates.

A database's failure is raised as a `StorageError` that says what was written. Any method may be called from several
threads at once. docs/extending.md has a whole adapter.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

from vecpress.adapters.manifest import IndexKind, Manifest, States
from vecpress.adapters.rows import FLOAT_TAG, Code, Rows
from vecpress.arrays import Floats
from vecpress.errors import StorageError
from vecpress.records import Content, Filter, Id

SCAN_BATCH = 2048
Cursor = Any  # JSON values, which compare equal after a trip through JSON: one state of a collection


class StaleManifestError(StorageError):
    """Another client has changed the route. `Store` loads the manifest again, and repeats the call."""


class Edit(NamedTuple):
    """What `Adapter.edit` does with the records that it has read."""

    written: Rows
    deleted: Sequence[Id] = ()


class Adapter(ABC):
    """One collection of one database. Records are read and written only after `load` or `create` gave a manifest.

    It sets `feed`, `routes` or both, for the kinds of index that it can serve.
    """

    location: str  # for messages and commands; never holds a secret
    feed: "ChangeFeed | None" = None  # for index="memory"
    routes: "RouteSearch | None" = None  # for index="database"

    @abstractmethod
    def load(self) -> Manifest | None:
        """The manifest as it stands now, or None if the collection does not exist. It changes nothing.

        Raises `plain_collection(location)` for a collection that is not a store.
        """

    @abstractmethod
    def save(self, manifest: Manifest, states: States) -> None:
        """Keep new `states` and all earlier writes durably, and then replace the manifest."""

    @abstractmethod
    def read_state(self, name: str) -> bytes | None:
        """One of the states that `create` or `save` was given; None if there is none of that name."""

    @abstractmethod
    def write(self, rows: Rows) -> None:
        """Add any number of records, each in one step, wholly replacing those of the same ids."""

    @abstractmethod
    def read(self, ids: list[Id]) -> Rows:
        """Those of the distinct `ids` that exist, in any order, each as it was at one moment."""

    @abstractmethod
    def scan(self, where: Filter | None, batch_size: int) -> Iterator[Rows]:
        """Every record that passes, once, at most `batch_size` at a time.

        `Store` checks them, so others may come too. Only a `Native` filter must be applied here.
        """

    @abstractmethod
    def delete(self, ids: list[Id]) -> int:
        """Delete those of the distinct `ids` that exist, and say how many did."""

    @abstractmethod
    def transaction(self, *, write: bool) -> AbstractContextManager[Any]:
        """A context in which other vecpress writers wait or, without `write`, at least stay unseen. It may be nested.

        A database that has nothing of the kind gives `nullcontext()`, and overrides `edit`.
        """

    @property
    def default_index(self) -> IndexKind:
        """The kind of index that a new store gets."""
        return "memory" if self.feed else "database"

    def create(self, manifest: Manifest, states: States) -> Manifest | None:
        """Create the collection. Whatever interrupts this, it must never be seen without its manifest.

        Returns the manifest that stands, which is another's if they came first. Returns None, and creates nothing, if
        the database needs the dimension and the manifest has none yet.
        """
        with self.transaction(write=True):
            if self.load() is None:
                self.save(manifest, states)
            return self.load()

    def edit(self, ids: list[Id], change: Callable[[list[Id], Rows], Edit]) -> None:
        """Read those of the distinct `ids` that exist, and do what `change` makes of them, with no write in between.

        `change` gets some of the ids, and the records that those have. It may be called for one part after another,
        and again for an id that another client wrote first. What it writes may include ids that had no record.
        """
        with self.transaction(write=True):
            written, deleted = change(ids, self.read(ids))
            if written:
                self.write(written)
            if deleted:
                self.delete(list(deleted))

    def read_contents(self, ids: list[Id]) -> list[Content]:
        """`read` without the codes, where that is cheaper."""
        return self.read(ids).contents

    def scan_codes(self, batch_size: int) -> Iterator[Rows]:
        """Every record, to build the index from. Text and metadata may be left out, as (id, None, {})."""
        return self.scan(None, batch_size)

    def matching(self, where: Filter) -> list[Id]:
        """The ids of exactly the records that pass."""
        return [id for rows in self.scan(where, SCAN_BATCH) for id in rows.passing(where).ids]

    def count(self, where: Filter | None) -> int:
        """Exactly how many records pass, those without a vector included."""
        return sum(len(rows.passing(where)) for rows in self.scan(where, SCAN_BATCH))

    def waiting(self) -> list[Id]:
        """The ids of the records whose code begins with `FLOAT_TAG`."""
        pairs = (pair for rows in self.scan_codes(SCAN_BATCH) for pair in zip(rows.ids, rows.codes, strict=True))
        return [id for id, code in pairs if code and code.startswith(FLOAT_TAG)]

    def is_busy(self) -> bool:
        """Whether `save` would have to wait for another client, perhaps for long. Fitting is then put off."""
        return False

    def rounded(self, vectors: Floats) -> Floats:
        """What `vectors` [n, dim] come back as, from a plain collection that keeps narrower floats."""
        return vectors

    def details(self) -> dict[str, Any]:
        """JSON values to add to `Store.info()`; `disk_bytes`, with any saved index, where it is known."""
        return {}

    def optimize(self) -> None:  # noqa: B027
        """Give back the room of deleted records, and return once the database's own index is built."""

    def close(self) -> None:  # noqa: B027
        """Release what the adapter opened. A client that the user passed stays open."""


class Changes(NamedTuple):
    """What happened between two cursors. Deletions are applied first."""

    cursor: Cursor
    written: Rows  # as they are at `cursor`
    deleted: Sequence[Any]  # ids, or from a `NumberedFeed` numbers


class ChangeFeed(ABC):
    """Tells the index in this process of every write, its own handle's included.

    `vecpress.adapters.changelog.ChangeLog` is a ready one for a collection that one process writes.
    """

    cache: Path | None = None  # the file in which `Store` may save the index
    # Whether an old cursor goes on serving, in a later process too. If not, only an up-to-date saved index is of use.
    durable: bool = False
    # False if the database's own client can edit records unnoticed. Each filter is then put to `Adapter.matching`.
    sees_edits: bool = True

    @abstractmethod
    def cursor(self) -> Cursor:
        """The state now. `Store` takes it before a full scan, so the scan may show later writes too."""

    @abstractmethod
    def since(self, cursor: Cursor) -> Changes | None:
        """The writes after `cursor`; None if they cannot be told, so that the index must be built anew."""

    def fetch(self, adapter: Adapter, ids: list[Any], cursor: Cursor) -> Sequence[Content | None] | None:
        """A search's winners in order, with None for one that is gone; None if anything was written after `cursor`."""
        found = {content[0]: content for content in adapter.read_contents(ids)}
        return list(map(found.get, ids)) if self.cursor() == cursor else None

    def saved(self, cursor: Cursor) -> None:  # noqa: B027
        """The index has been saved as of `cursor`, so earlier changes can be forgotten."""


class NumberedFeed(ChangeFeed):
    """For a database that numbers each new record higher than any before, so that no ids are kept in memory.

    A record keeps its number when it is replaced. The adapter sets `Rows.numbers`, and `fetch` takes numbers in place
    of ids.
    """

    @abstractmethod
    def numbers_of(self, ids: list[Id]) -> list[int]:
        """The numbers of those `ids` that exist, in any order."""

    @abstractmethod
    def read_numbers(self, numbers: list[int]) -> Rows:
        """Those of the distinct `numbers` that exist, in any order."""


class Candidates(NamedTuple):
    """The records that a database found for one route, the nearest first."""

    ids: list[Id]
    codes: list[Code]


class FilterCost(NamedTuple):
    """The time that a database's own filter takes, in units of the time that one more hit takes."""

    per_call: float = 0
    per_call_if_all_pass: float = 0  # further, in proportion to the share that passes
    per_query_if_all_pass: float = 0
    per_query: float = 0


class RouteSearch(ABC):
    """The database's own index of the routes. `Store` reranks the candidates, reads the best, and checks the filter."""

    # What `reroute` can do: nothing, routes of the present width and space, or any.
    reroutes: str = "none"  # or "same_width", "any"
    unfinished: bool = False  # whether a kill has cut `reroute` short. `Store.optimize` then calls it again

    @abstractmethod
    def nearest(self, routes: Floats, count: int, where: Filter | None) -> list[Candidates]:
        """For each of `routes` [n_queries, width], the `count` nearest records that may pass, as in `Adapter.scan`."""

    @abstractmethod
    def rough_count(self) -> int:
        """About how many records there are, without a pass over them."""

    def filter_cost(self, where: Filter, rows: int) -> FilterCost:
        """What `where` adds to `nearest` among that many rows. A dear filter is first tried on unfiltered hits."""
        return FilterCost()

    def reroute(self, manifest: Manifest, states: States, routes_of: Callable[[Rows], Floats]) -> None:
        """Give every record its route for `manifest.route`, and save that manifest with its new `states`.

        Other clients get right answers or a `StaleManifestError` throughout, and a kill at any moment loses nothing.
        """
        raise NotImplementedError
