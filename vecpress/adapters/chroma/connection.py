"""A Chroma client, with what vecpress must do around its calls. The kinds are in embedded.py and server.py."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, TypeVar
from uuid import UUID

from vecpress.adapters.common.failures import Failures
from vecpress.errors import InputError
from vecpress.extras import requires_extra

with requires_extra("chroma"):
    from chromadb.api import ClientAPI as ClientAPI
    from chromadb.errors import NotFoundError as NotFoundError

IDS_PER_PAGE = 100_000  # Chroma passes over all earlier records to find a page, so pages are large
USUAL_BATCH = 5461
# The quotas of Chroma Cloud that smaller requests stay within, by their names in its messages.
RECORDS, PAGE, QUERIES, RESULTS = "Number of records", "Limit value", "Number of query embeddings", "Number of results"
_QUOTA = re.compile(r"'([^']+)' exceeded quota limit for action .* exceeds limit of (\d+)")
_NAME = re.compile(r"(?!.*\.\.)[a-zA-Z0-9][a-zA-Z0-9._-]{1,510}[a-zA-Z0-9]")

Collection = Any  # chromadb's, whose annotations refuse the None that its calls take
Result = TypeVar("Result")


def checked_name(name: object) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InputError(
            "a Chroma collection's name has 3 to 512 letters, digits, dots, dashes and underscores, and begins "
            f"and ends with a letter or digit; got {name!r}"
        )
    return name


def is_taken(error: BaseException) -> bool:
    """Whether a collection could not be created or renamed because another has the name."""
    return "already exists" in str(error) or "UNIQUE constraint" in str(error)


class Connection(ABC):
    """One database. Threads may share it."""

    folder: Path | None = None  # where an embedded database lies
    parses = 1  # how often Chroma reads a record's metadata from JSON before it stores them

    def __init__(self, failures: Failures) -> None:
        self.failures = failures
        self._limits: dict[str, int] = {}

    @property
    @abstractmethod
    def client(self) -> ClientAPI:
        """The client. For a location, asking for it starts the engine, which may create the folder."""

    @abstractmethod
    def exclusive(self, key: str) -> AbstractContextManager[Any]:
        """A context that vecpress's writers under the same `key` enter in turn, in every process. It may be nested."""

    def steady(self) -> AbstractContextManager[Any]:
        """A context in which vecpress's writers in this process wait. On a server none does."""
        return nullcontext()

    def metadata_of(self, name: str) -> tuple[str, dict[str, Any]] | None:
        """A collection's id and metadata, or None. It never changes a folder."""
        found = self.find(name)
        return (str(found.id), dict(found.metadata or {})) if found else None

    def names(self) -> list[str]:
        """Of all collections. It never changes a folder."""
        return [collection.name for collection in self.collections()]

    def call(self, function: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
        """Make one call of the client's or a collection's."""
        return function(*arguments, **options)

    def before_reading(self, collection: Collection) -> None:  # noqa: B027
        """Call before a collection's records are read."""

    def writing(self, collection: Collection) -> AbstractContextManager[Any]:
        """Wrap each change to a collection's records, inside `exclusive`."""
        self.check_turn()
        return nullcontext()

    def check_turn(self) -> None:  # noqa: B027
        """Call before a change inside `exclusive`. It raises if another writer may have been let in."""

    def dead_nodes(self, collection: Collection) -> int:
        """At least so many nodes of the graph belong to deleted records. Only a folder tells."""
        return 0

    def delete(self, collection: Collection) -> None:
        """Delete a collection, and its files where they can be reached."""
        self.call(self.client.delete_collection, collection.name)

    def close(self) -> None:  # noqa: B027
        """Release what was opened. The user's own client stays open."""

    def find(self, name: str) -> Collection | None:
        try:
            return self.call(self.client.get_collection, name, embedding_function=None)
        except NotFoundError:
            return None

    def find_by_id(self, id: UUID) -> Collection | None:
        try:
            return self.call(self.client.get_collection_by_id, id, embedding_function=None)
        except NotFoundError:
            return None

    def create(self, name: str, **settings: Any) -> Collection:
        return self.call(self.client.create_collection, name, **{"embedding_function": None, **settings})

    def collections(self) -> list[Collection]:
        found: list[Collection] = []
        while page := self.within_limits(lambda: self.call(self.client.list_collections, self.limit(PAGE), len(found))):  # noqa: B023
            found += page
        return found

    def limit(self, quota: str) -> int:
        """The most that one request may hold, as far as the server has told."""
        if not self._limits:
            batch = self.call(self.client.get_max_batch_size)
            batches = dict.fromkeys((RECORDS, QUERIES), batch if batch > 0 else USUAL_BATCH)
            self._limits = {PAGE: IDS_PER_PAGE, RESULTS: IDS_PER_PAGE, **batches}
        return self._limits[quota]

    def within_limits(self, request: Callable[[], Result]) -> Result:
        """`request()`, which sizes itself by `limit`. A refusal that names a lower limit makes it do so again."""
        while True:
            try:
                return request()
            except Exception as error:
                named = _QUOTA.search(str(error))
                if not named or not 0 < int(named[2]) < self._limits.get(named[1], 0):
                    raise
                self._limits[named[1]] = int(named[2])
