"""The collections of the clients that have Chroma's engine, embedded or on a server. Plain ones pass through to it."""

import copy
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any, TypeVar
from uuid import UUID

from chromadb.api import ServerAPI
from chromadb.api.client import Client
from chromadb.api.models.Collection import Collection
from chromadb.config import Component, System
from chromadb.errors import ChromaError, InvalidArgumentError, NotFoundError
from chromadb.types import Collection as CollectionModel
from overrides import override

from vecpress.adapters.chroma import bookkeeping
from vecpress.adapters.chroma.adapter import ChromaAdapter
from vecpress.adapters.chroma.connect import connection_of
from vecpress.adapters.chroma.store import ChromaStore
from vecpress.adapters.manifest import Manifest
from vecpress.clients.chroma.settings import collection_model
from vecpress.clients.chroma.store_api import (
    KNOWN_NAMES,
    OPEN_STORES,
    ClientOptions,
    Recent,
    Scope,
    StoreAPI,
    chroma_errors,
    missing,
)
from vecpress.errors import FormatError, InputError, VecpressError
from vecpress.store import Options, Store

T = TypeVar("T")


class _Shared(Component):
    """What the clients of one engine have in common. As a part of its `System`, it ends just before the engine does."""

    def __init__(self, system: System) -> None:
        super().__init__(system)
        self.require(ServerAPI)  # type: ignore[type-abstract]
        self.stores: Recent[UUID, Store] = Recent(OPEN_STORES)
        self.names: Recent[UUID, str] = Recent(KNOWN_NAMES)  # of compressed collections, as last seen
        self.plain: Recent[UUID, bool] = Recent(KNOWN_NAMES)

    @override
    def stop(self) -> None:
        for store in self.stores.drain():
            store.close()
        super().stop()


class EngineAPI(StoreAPI):
    """Chroma's server API, in front of Chroma's own.

    Args:
        plain: Chroma's client.
        options: The checked keywords of ours.
    """

    def __init__(self, plain: Client, options: ClientOptions) -> None:
        super().__init__(options)
        self._plain, self._server, self._shared = plain, plain._server, plain._system.instance(_Shared)
        self._is_remote = bool(plain.get_settings().chroma_server_host)
        if self._is_remote:
            self.exists_error = self.unsupported_error = ChromaError

    def client_for(self, tenant: str, database: str) -> Client:
        """Chroma's client, fixed on a `tenant`'s `database`. Closing it does nothing."""
        client = copy.copy(self._plain)
        client.tenant, client.database, client._closed = tenant, database, True
        return client

    @chroma_errors()
    def get_collection(self, name: str, tenant: str, database: str) -> CollectionModel:
        """Chroma's call of this name."""
        return self._shown(self._stored(name, Scope(tenant, database)))

    @chroma_errors()
    def get_collection_by_id(self, collection_id: UUID, tenant: str, database: str) -> CollectionModel:
        """Chroma's call of this name."""
        return self._shown(self._server.get_collection_by_id(collection_id, tenant, database))

    @chroma_errors()
    def delete_collection(self, name: str, tenant: str, database: str) -> None:
        """Chroma's call of this name. It also deletes a damaged or unfinished store."""
        stored = self._stored(name, Scope(tenant, database))
        with suppress(FormatError):
            if self._manifest(stored) is None:
                return self._server.delete_collection(name, tenant, database)
        self._shared.stores.pop(stored.id)
        return bookkeeping.drop_collection(self.client_for(tenant, database), name)

    def reset(self) -> bool:
        """Chroma's call of this name, which would leave our files in a folder."""
        if not self._is_remote and self._server.get_settings().allow_reset:
            for stored in self._listed(scope := Scope(self._plain.tenant, self._plain.database)):
                self.delete_collection(stored.name, *scope)
        done = self._server.reset()
        self._shared.stores.drain()
        return done

    def get_max_batch_size(self) -> int:
        """How many records one call may write."""
        return self._server.get_max_batch_size()

    def __getattr__(self, name: str) -> Any:
        try:
            ours = super().__getattr__(name)
        except AttributeError:
            return getattr(self._server, name)

        def call(*, tenant: str, database: str, **arguments: Any) -> Any:
            id: UUID = arguments.get("collection_id") or arguments["input_collection_id"]
            answer = getattr(self._server, name) if self._is_plain(id, Scope(tenant, database)) else ours
            return answer(tenant=tenant, database=database, **arguments)

        return call

    def _modify(
        self, id: UUID, new_name: str | None, new_metadata: Any, new_configuration: Any, tenant: str, database: str
    ) -> None:
        if new_name is not None and bookkeeping.is_bookkeeping(new_name):
            raise InvalidArgumentError(f"The name {new_name} has the form that vecpress keeps for its bookkeeping")
        modify = self._server._modify if self._is_plain(id, Scope(tenant, database)) else super()._modify
        modify(id, new_name, new_metadata, new_configuration, tenant, database)

    def _check_batch(self, ids: list[str]) -> None:
        if self._is_remote and len(ids) > (most := self.get_max_batch_size()):
            raise ValueError(f"Batch size {len(ids)} exceeds maximum batch size {most}")
        super()._check_batch(ids)

    def _listed(self, scope: Scope) -> list[CollectionModel]:
        everything = self._server.list_collections(None, None, *scope)
        return [stored for stored in everything if not bookkeeping.is_bookkeeping(stored.name)]

    def _shown(self, stored: CollectionModel) -> CollectionModel:
        if bookkeeping.is_bookkeeping(stored.name):
            raise missing(stored.id)
        if (manifest := self._manifest(stored)) is None:
            return stored
        return collection_model(manifest, stored.id, stored.name, stored.tenant, stored.database)

    def _create(self, name: str, scope: Scope, options: Options) -> CollectionModel | None:
        client = self.client_for(*scope)
        with closing(connection := connection_of(client, name)):
            adapter = ChromaAdapter(connection, name)
            with adapter.transaction(write=True):
                if connection.find(name):
                    return None
                store = Store(adapter, **options)
                created = self.get_collection(name, *scope)
            store.close()
        return created

    def _with_store(self, id: UUID, scope: Scope, call: Callable[[Store], T]) -> T:
        try:
            return call(self._shared.stores.get(id) or self._open(id, scope))
        except VecpressError as error:
            if not isinstance(error, InputError):
                try:
                    self._server.get_collection_by_id(id, *scope)
                except NotFoundError:
                    self._shared.stores.pop(id)
                    raise
            raise

    def _rename(self, id: UUID, scope: Scope, name: str) -> None:
        def rename(store: Store) -> None:
            with store.adapter.transaction(write=True):
                _collection_of(store).modify(name)
            store.reload()

        self._with_store(id, scope, rename)
        self._shared.names.put(id, name)

    def _stored(self, name: str, scope: Scope) -> CollectionModel:
        """The collection as Chroma itself describes it."""
        if bookkeeping.is_bookkeeping(name):
            raise missing(name)
        return self._server.get_collection(name, *scope)

    def _manifest(self, stored: CollectionModel) -> Manifest | None:
        """None for a plain collection, which it stays."""
        if self._shared.plain.get(stored.id):
            return None
        client = self.client_for(stored.tenant, stored.database)
        if manifest := bookkeeping.manifest_of(client, Collection(self._server, stored, None)):
            self._shared.names.put(stored.id, stored.name)
        else:
            # A store that has just been deleted has lost its manifest too.
            if self._server.get_collection(stored.name, stored.tenant, stored.database).id != stored.id:
                raise missing(stored.name)
            self._shared.plain.put(stored.id, True)
        return manifest

    @chroma_errors()
    def _is_plain(self, id: UUID, scope: Scope) -> bool:
        if self._shared.names.get(id):
            return False
        return self._shared.plain.get(id) or self._manifest(self._server.get_collection_by_id(id, *scope)) is None

    def _open(self, id: UUID, scope: Scope) -> Store:
        """A store is opened by name, and the name that was last seen may be another collection's by now."""
        client, name = self.client_for(*scope), self._shared.names.get(id)
        while True:
            try:
                stored = self._server.get_collection(name, *scope) if name else None
            except NotFoundError:
                stored = None
            if stored and stored.id == id:
                manifest = self._manifest(stored)
                # The manifest keeps all options but this one, which counts at the first write.
                is_open = manifest and manifest.dim is None and manifest.index == "database"
                width = self._options.get("route_width") if is_open else None
                store = ChromaStore(client, stored.name, create=False, route_width=width)
                if _collection_of(store).id == id:
                    return self._shared.stores.put(id, store)
            name = self._server.get_collection_by_id(id, *scope).name


def _collection_of(store: Store) -> Any:
    assert isinstance(store.adapter, ChromaAdapter)
    return store.adapter.collection
