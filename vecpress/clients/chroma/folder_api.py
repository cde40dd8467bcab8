"""The collections of `LocalClient`: a folder of local stores, which several processes may share."""

import os
import time
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar
from uuid import NAMESPACE_OID, UUID, uuid5

import chromadb
from chromadb.auth import UserIdentity
from chromadb.config import DEFAULT_DATABASE, DEFAULT_TENANT, Settings
from chromadb.errors import AuthorizationError, InternalError, InvalidArgumentError, NotFoundError
from chromadb.types import Collection as CollectionModel
from chromadb.types import Database, Tenant
from filelock import FileLock

import vecpress
from vecpress import blobs
from vecpress.adapters.backend import Location, migrate_command
from vecpress.adapters.local import folders
from vecpress.adapters.local.database import FILE_NAME
from vecpress.adapters.manifest import Manifest
from vecpress.adapters.registry import LOCAL, backend_of, connect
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
from vecpress.errors import InputError, StorageError
from vecpress.store import Options, Store

T = TypeVar("T")
MAX_BATCH_SIZE = 5461  # Chroma's
MAX_NAME_LENGTH = 255  # of a folder
LOCK_NAME = ".lock"


class _Opened:
    """An open collection. Its files are closed as soon as neither the cache nor a running call holds it."""

    def __init__(self, id: UUID, store: Store, file: Path) -> None:
        self.id, self.store, self._file, self._status = id, store, file, file.stat()
        weakref.finalize(self, store.close).atexit = False

    @property
    def is_in_place(self) -> bool:
        """False once any process has renamed or deleted the collection."""
        try:
            return os.path.samestat(self._status, self._file.stat())
        except FileNotFoundError:
            return False


class _Shared:
    """What the clients of one folder in this process have in common."""

    def __init__(self) -> None:
        self.stores: Recent[str, _Opened] = Recent(OPEN_STORES)
        self.names: Recent[UUID, str] = Recent(KNOWN_NAMES)  # as last seen
        self.users: weakref.WeakSet[FolderAPI] = weakref.WeakSet()


@cache
def _shared(path: Path) -> _Shared:
    return _Shared()


class FolderAPI(StoreAPI):
    """Chroma's server API on the stores in a folder, which is one database of one tenant.

    A lock file keeps processes from opening, creating, renaming and deleting at the same moment. Calls on records
    need no lock, as an open store stays whole when its folder moves.

    Args:
        path: The folder, which is created if need be.
        settings: Chroma's settings, of which `allow_reset` counts.
        options: The client's checked keywords.

    Raises:
        InputError: The folder is one of Chroma's own, whose collections would seem to be gone.
    """

    def __init__(self, path: Path, settings: Settings, options: ClientOptions) -> None:
        super().__init__(options)
        self._path, self._settings = path.resolve(), settings
        if (path / "chroma.sqlite3").exists():
            command = migrate_command(f"chroma:{path}", target=f"{LOCAL}:{path}-small")
            raise InputError(f"{path} is a Chroma folder. Copy it into a folder for LocalClient with: {command}")
        self._path.mkdir(parents=True, exist_ok=True)
        self._shared = _shared(self._path)
        self._shared.users.add(self)

    @chroma_errors()
    def get_collection(self, name: str, tenant: str, database: str) -> CollectionModel:
        """Chroma's call of this name."""
        if (opened := self._opened(name)) is None:
            raise missing(name)
        opened.store.reload()
        return collection_model(opened.store, opened.id, name, tenant, database)

    @chroma_errors()
    def get_collection_by_id(self, collection_id: UUID, tenant: str, database: str) -> CollectionModel:
        """Chroma's call of this name."""
        with self._lock():
            name = self._name_of(UUID(str(collection_id)))
        return self.get_collection(name, tenant, database)

    @chroma_errors()
    def delete_collection(self, name: str, tenant: str, database: str) -> None:
        """Chroma's call of this name. It also deletes a damaged or unfinished store."""
        with self._lock():
            if not self._is_store(name):
                raise missing(name)
            self._displace(name, lambda: backend_of(self._location(name)).drop(self._location(name)))

    def reset(self) -> bool:
        """Delete every collection, if the settings allow it."""
        if not self._settings.allow_reset:
            raise AuthorizationError("Reset is disabled by config")
        for name in self._names():
            self.delete_collection(name, DEFAULT_TENANT, DEFAULT_DATABASE)
        return True

    def close(self) -> None:
        """The folder's last client closes its stores."""
        self._shared.users.discard(self)
        if not self._shared.users:
            self._shared.stores.drain()

    def get_tenant(self, name: str) -> Tenant:
        """Only the default one exists."""
        if name != DEFAULT_TENANT:
            raise NotFoundError(f"Tenant [{name}] not found. With LocalClient, give each tenant its own path")
        return Tenant(name=name)

    def get_database(self, name: str, tenant: str) -> Database:
        """Only the default one exists."""
        if name != DEFAULT_DATABASE:
            raise NotFoundError(f"Database [{name}] not found. With LocalClient, give each database its own path")
        return Database(id=UUID(int=0), name=name, tenant=tenant)

    def get_user_identity(self) -> UserIdentity:
        """That of embedded Chroma."""
        return UserIdentity(user_id="", tenant=DEFAULT_TENANT, databases=[DEFAULT_DATABASE])

    def get_max_batch_size(self) -> int:
        """How many records one call may write."""
        return MAX_BATCH_SIZE

    def get_settings(self) -> Settings:
        """Those that the client was given."""
        return self._settings

    def get_version(self) -> str:
        """The version of Chroma whose API this is."""
        return chromadb.__version__

    def heartbeat(self) -> int:
        """The time in nanoseconds."""
        return time.time_ns()

    def __getattr__(self, name: str) -> Any:
        if name in ("_fork_count", "_get_indexing_status", "get_attached_function", "detach_function"):
            return partial(self._unsupported, name)
        return super().__getattr__(name)

    def _listed(self, scope: Scope) -> list[CollectionModel]:
        with self._lock():
            return [model for name in self._names() if (model := self._model(name, scope))]

    def _create(self, name: str, scope: Scope, options: Options) -> CollectionModel | None:
        _check_length(name)
        with self._lock():
            if self._described(name):
                return None
            vecpress.open(self._location(name), **options).close()
            return self._model(name, scope)

    def _with_store(self, id: UUID, scope: Scope, call: Callable[[Store], T]) -> T:
        while True:
            name = self._shared.names.get(id)
            opened = self._opened(name) if name else None
            if opened is None or opened.id != id:
                with self._lock():
                    self._name_of(id)
                continue
            try:
                return call(opened.store)
            except StorageError:  # a store whose folder has just moved refuses a write
                if opened.is_in_place:
                    raise

    def _rename(self, id: UUID, scope: Scope, name: str) -> None:
        _check_length(name)
        with self._lock():
            if (old := self._name_of(id)) == name:
                return
            if (self._path / name).exists():
                raise InternalError(f"Collection [{name}] already exists")
            self._displace(old, lambda: (self._path / old).rename(self._path / name))
            self._shared.names.put(id, name)

    def _opened(self, name: str) -> _Opened | None:
        if (opened := self._shared.stores.get(name)) and opened.is_in_place:
            return opened
        with self._lock():
            if (opened := self._shared.stores.get(name)) and opened.is_in_place:  # another thread came first
                return opened
            self._shared.stores.pop(name)
            if (found := self._described(name)) is None:
                return None
            store, file = vecpress.open(self._location(name), create=False), self._path / name / FILE_NAME
            return self._shared.stores.put(name, _Opened(found[0], store, file))

    def _described(self, name: str) -> tuple[UUID, Manifest] | None:
        """A collection's id and manifest. The id tells a copy of its folder from the original. Hold the lock."""
        if not self._is_store(name):
            return None
        with closing(connect(self._location(name), read_only=True)) as adapter:
            if (manifest := adapter.load()) is None:
                return None
        id = uuid5(NAMESPACE_OID, f"{manifest.uid} {(self._path / name / FILE_NAME).stat().st_ino}")
        self._shared.names.put(id, name)
        return id, manifest

    def _model(self, name: str, scope: Scope) -> CollectionModel | None:
        """Hold the lock."""
        found = self._described(name)
        return found and collection_model(found[1], found[0], name, *scope)

    def _name_of(self, id: UUID) -> str:
        """Hold the lock."""
        for name in sorted(self._names(), key=lambda name: name != self._shared.names.get(id)):
            if (found := self._described(name)) and found[0] == id:
                return name
        raise missing(id)

    def _displace(self, name: str, move: Callable[[], object]) -> None:
        """Rename or delete a folder.

        Our store stays open meanwhile, because SQLite's last connection deletes the write-ahead log by its path.
        """
        opened = self._shared.stores.pop(name)
        if opened and blobs.IS_WINDOWS:  # which moves no open file
            opened.store.close()
        try:
            move()
            blobs.sync_folder(self._path)
        except OSError as error:
            raise InternalError(f"Collection [{name}] cannot be renamed or deleted: {error}") from error

    def _names(self) -> list[str]:
        return backend_of(self._location("")).collections(self._location(""))

    def _is_store(self, name: str) -> bool:
        return Path(name).name == name and name[:1] not in ("", ".") and folders.is_store(self._path / name)

    def _location(self, name: str) -> Location:
        return Location(LOCAL, self._path / name)

    def _lock(self) -> AbstractContextManager[object]:
        """It cannot be nested. A folder that may only be read needs none."""
        if not os.access(self._path, os.W_OK):
            return nullcontext()
        return FileLock(self._path / LOCK_NAME).acquire(poll_interval=0.002)


def _check_length(name: str) -> None:
    if len(name) > MAX_NAME_LENGTH:
        raise InvalidArgumentError(f"With LocalClient a name is a folder's, of at most {MAX_NAME_LENGTH} characters")
