"""What our clients put beneath Chroma's `Client` and `Collection` classes, in the place of Chroma's server API.

Those classes validate, embed and shape results, and then make one of the calls here. The names that start with an
underscore are Chroma's own; a test pins them.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial, partialmethod
from typing import Any, Generic, NamedTuple, TypedDict, TypeVar, cast
from uuid import UUID

import httpx
from cachetools import LRUCache
from chromadb.api.collection_configuration import CreateCollectionConfiguration
from chromadb.api.types import CollectionMetadata, Schema
from chromadb.errors import ChromaError, InternalError, InvalidArgumentError, NotFoundError
from chromadb.types import Collection as CollectionModel
from numpy.typing import ArrayLike

from vecpress.adapters.chroma.settings import CARRIED_KEY
from vecpress.adapters.manifest import IndexKind
from vecpress.clients.chroma.records import Records, unsigned
from vecpress.clients.chroma.settings import CollectionSettings, check_name
from vecpress.codecs import Codec
from vecpress.errors import InputError, VecpressError
from vecpress.store import Options, Store
from vecpress.store.settings import Settings

T = TypeVar("T")
Key = TypeVar("Key")
RECORD_CALLS = ("_add", "_upsert", "_update", "_get", "_peek", "_query", "_delete", "_count")
# Only Chroma Cloud answers these. It would take what a compressed collection stores for embeddings.
CLOUD_CALLS = ("_fork", "_search", "attach_function")
OPEN_STORES = 128  # for each database. Each holds its index, and a local one three file descriptors
KNOWN_NAMES = 2**16  # by id. A name that was forgotten is found again by listing the collections


class ClientOptions(TypedDict, total=False):
    """The keywords that our clients take beside Chroma's. They mean what they mean in `vecpress.open`.

    `candidates` applies to the client's queries, and the others to the collections that it creates.
    """

    codec: Codec | str | None
    refine: Codec | str | None
    recall: float | None
    sample: ArrayLike | None
    index: IndexKind | None
    route_width: int | None
    expected_rows: int | None
    candidates: int | None


class Scope(NamedTuple):
    """One of Chroma's databases."""

    tenant: str
    database: str


class Recent(Generic[Key, T]):
    """An `LRUCache` that threads share."""

    def __init__(self, size: int) -> None:
        self._cache: LRUCache[Key, T] = LRUCache(size)
        self._lock = threading.Lock()

    def get(self, key: Key) -> T | None:
        with self._lock:
            return self._cache.get(key)

    def put(self, key: Key, value: T) -> T:
        with self._lock:
            self._cache[key] = value
        return value

    def pop(self, key: Key) -> T | None:
        with self._lock:
            return self._cache.pop(key, None)

    def drain(self) -> list[T]:
        with self._lock:
            return [self._cache.popitem()[1] for _ in range(len(self._cache))]


def checked_options(options: ClientOptions) -> ClientOptions:
    """Refuse `options` when the client is made, and not only when it first creates a collection."""
    if unknown := options.keys() - ClientOptions.__annotations__.keys():
        known = ", ".join(ClientOptions.__annotations__)
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}; vecpress adds {known}")
    Settings.of(cast(Options, options))
    return options


@contextmanager
def chroma_errors() -> Iterator[None]:
    """An application catches Chroma's exceptions, so ours become those. Also a decorator."""
    try:
        yield
    except VecpressError as error:
        if isinstance(error.__context__, ChromaError | httpx.HTTPError):
            raise error.__context__ from None
        raise (InvalidArgumentError if isinstance(error, InputError) else InternalError)(str(error)) from error


def missing(name: str | UUID) -> NotFoundError:
    """Chroma's error for a collection that does not exist."""
    return NotFoundError(f"Collection [{name}] does not exist")


class StoreAPI(ABC):
    """The calls that are the same wherever the collections lie.

    Args:
        options: The client's checked keywords.
    """

    exists_error: type[Exception] = InternalError
    unsupported_error: type[Exception] = NotImplementedError

    def __init__(self, options: ClientOptions) -> None:
        self._options = options

    @abstractmethod
    def get_collection(self, name: str, tenant: str, database: str) -> CollectionModel:
        """The collection as it stands now. Raises `NotFoundError`."""

    @abstractmethod
    def get_max_batch_size(self) -> int:
        """How many records one call may write."""

    @abstractmethod
    def _listed(self, scope: Scope) -> list[CollectionModel]:
        """Every collection of a database, in a steady order, for `_shown` to complete."""

    def _shown(self, stored: CollectionModel) -> CollectionModel:
        """What the application sees of a listed collection."""
        return stored

    @abstractmethod
    def _create(self, name: str, scope: Scope, options: Options) -> CollectionModel | None:
        """Create a store with `options`. None if the name is taken."""

    @abstractmethod
    def _with_store(self, id: UUID, scope: Scope, call: Callable[[Store], T]) -> T:
        """Make `call` on a compressed collection, whatever its name is now. Raises `NotFoundError`."""

    @abstractmethod
    def _rename(self, id: UUID, scope: Scope, name: str) -> None:
        """Give a compressed collection another `name`, which Chroma would accept."""

    @chroma_errors()
    def create_collection(
        self,
        name: str,
        schema: Schema | None,
        configuration: CreateCollectionConfiguration | None,
        metadata: CollectionMetadata | None,
        get_or_create: bool,
        tenant: str,
        database: str,
    ) -> CollectionModel:
        """Chroma's call of this name, which here makes a compressed collection."""
        check_name(name)
        settings = CollectionSettings.new(schema, configuration, metadata)
        options = cast(Options, self._options) | {
            "metric": settings.metric,
            "carried": {CARRIED_KEY: settings.carried()},
        }
        while True:  # other clients may create and delete it in between
            if get_or_create:
                with suppress(NotFoundError):
                    return self.get_collection(name, tenant, database)
            if created := self._create(name, Scope(tenant, database), options):
                return created
            if not get_or_create:
                raise self.exists_error(f"Collection [{name}] already exists")

    get_or_create_collection = partialmethod(create_collection, get_or_create=True)

    @chroma_errors()
    def list_collections(
        self, limit: int | None, offset: int | None, tenant: str, database: str
    ) -> list[CollectionModel]:
        """Chroma's call of this name."""
        listed = self._listed(Scope(tenant, database))[unsigned(offset or 0) :]
        shown = []
        for stored in listed if limit is None else listed[: unsigned(limit)]:
            with suppress(NotFoundError):  # it has been deleted since
                shown.append(self._shown(stored))
        return shown

    @chroma_errors()
    def count_collections(self, tenant: str, database: str) -> int:
        """Chroma's call of this name."""
        return len(self._listed(Scope(tenant, database)))

    @chroma_errors()
    def _modify(
        self, id: UUID, new_name: str | None, new_metadata: Any, new_configuration: Any, tenant: str, database: str
    ) -> None:
        def changed(store: Store) -> dict[str, Any]:
            store.reload()
            settings = CollectionSettings.of(store).modified(new_metadata, new_configuration)
            return {**store.carried.get(CARRIED_KEY, {}), **settings.carried()}

        def save(store: Store) -> None:
            with store.adapter.transaction(write=True):
                store.set_carried(CARRIED_KEY, changed(store))

        scope = Scope(tenant, database)
        self._with_store(id, scope, changed)  # if anything is refused, nothing has changed
        if new_name is not None:
            check_name(new_name, "new_name")
            self._rename(id, scope, new_name)
        if new_metadata is not None or new_configuration:
            self._with_store(id, scope, save)

    @chroma_errors()
    def _call(self, name: str, collection_id: UUID, tenant: str, database: str, **arguments: Any) -> Any:
        """One of the calls of `Records`."""
        if name in ("add", "upsert", "update"):
            self._check_batch(arguments["ids"])

        def call(store: Store) -> Any:
            return getattr(Records(store, self._options.get("candidates")), name)(**arguments)

        return self._with_store(collection_id, Scope(tenant, database), call)

    def _check_batch(self, ids: list[str]) -> None:
        if len(ids) > (most := self.get_max_batch_size()):
            raise InternalError(f"ValueError: Batch size of {len(ids)} is greater than max batch size of {most}")

    def _unsupported(self, name: str, *args: Any, **arguments: Any) -> Any:
        """A call that only Chroma Cloud answers."""
        raise self.unsupported_error(f"{name.lstrip('_')} is not implemented for a compressed collection")

    def __getattr__(self, name: str) -> Any:
        if name in RECORD_CALLS:
            return partial(self._call, name.lstrip("_"))
        if name in CLOUD_CALLS:
            return partial(self._unsupported, name)
        raise AttributeError(name)
