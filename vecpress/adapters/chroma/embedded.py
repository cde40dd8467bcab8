"""Chroma's engine in this process, in memory or on a folder."""

import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock

from vecpress.adapters.changelog import ChangeLog
from vecpress.adapters.chroma import copies, graph_files, names
from vecpress.adapters.chroma.connection import ClientAPI, Collection, Connection, NotFoundError
from vecpress.adapters.chroma.database_file import DatabaseFile, has_database, position, process_lock, run_in_child
from vecpress.adapters.chroma.journal import Journal
from vecpress.adapters.common.failures import Failures
from vecpress.adapters.common.folders import stamp_of
from vecpress.errors import FormatError, StorageError, UnsupportedError
from vecpress.extras import requires_extra

with requires_extra("chroma"):
    import chromadb
    from chromadb.api import ServerAPI
    from chromadb.api.shared_system_client import SharedSystemClient

LOCK_FILE = "vecpress.lock"
STAMP_SIZES = 4096


@dataclass
class _Loaded:
    """A collection that the engine has in memory."""

    owner: str  # the id of the store's collection
    graph: Path
    journal: Journal
    stamp: tuple[int, int]  # the last that this engine saw or left


@dataclass
class _Engine:
    """What all connections to one running engine share."""

    lock: threading.RLock
    process: int = field(default_factory=os.getpid)
    logs: dict[str, ChangeLog] = field(default_factory=dict)  # by the collection's id
    loaded: dict[str, _Loaded] = field(default_factory=dict)
    file_lock: FileLock | None = None
    file: DatabaseFile | None = None
    users: int = 0  # of `file`


_engines: weakref.WeakKeyDictionary[Any, _Engine] = weakref.WeakKeyDictionary()
_starting = threading.RLock()


class Embedded(Connection):
    """The user's client on a database in memory. Subclasses have a folder."""

    def __init__(self, client: ClientAPI | None, failures: Failures) -> None:
        super().__init__(failures)
        self._client = client
        self._joined: _Engine | None = None

    @property
    def client(self) -> ClientAPI:
        self._engine  # noqa: B018 (which starts it)
        assert self._client
        return self._client

    @property
    def logs(self) -> dict[str, ChangeLog]:
        """This process's writes to those collections whose changes anyone follows, by id."""
        return self._engine.logs

    def exclusive(self, key: str) -> AbstractContextManager[Any]:
        return self._engine.lock

    def steady(self) -> AbstractContextManager[Any]:
        return self._engine.lock

    def delete(self, collection: Collection) -> None:
        super().delete(collection)
        if log := self.logs.pop(str(collection.id), None):
            log.reset()

    @property
    def _engine(self) -> _Engine:
        if self._joined is None:
            with _starting:
                self._joined = self._joined or self._join()
        return self._unforked(self._joined)

    def _unforked(self, engine: _Engine) -> _Engine:
        if engine.process != os.getpid():
            raise StorageError(
                f"{self.failures.location} was opened before this process was forked, and Chroma's threads are gone; "
                "start workers with spawn, or use a server"
            )
        return engine

    def _join(self) -> _Engine:
        lock = process_lock(self.folder) if self.folder else threading.RLock()
        return _engines.setdefault(self._client._server, _Engine(lock))  # type: ignore[union-attr]


class Folder(Embedded):
    """Chroma does not notice another process's writes to a folder, and would answer from a stale graph or save it.

    So each write leaves a new stamp on the collection, and a process that finds another's stamp stops.

    Args:
        path: The folder. Nothing there is touched before `client` is needed.
        location: For messages.
        client: The user's own, on that folder.
        copy_of: The only collection that is to be read. Unless Chroma already runs on the folder in this process, it is
            then given a temporary copy, as it changes every folder that it opens.
        may_upgrade: Whether the folder is itself such a copy, which may be an older Chroma's.
    """

    folder: Path

    def __init__(
        self,
        path: Path,
        location: str,
        client: ClientAPI | None = None,
        copy_of: str | None = None,
        may_upgrade: bool = False,
    ) -> None:
        super().__init__(client, Failures(location))
        self.folder = self.original = path.absolute()
        self._copy_of, self._may_upgrade, self._opened = copy_of, may_upgrade, ExitStack()
        self._closing = weakref.finalize(self, _close, self._opened, os.getpid())
        self._closing.atexit = False  # stores save their indexes at exit, and need the engine for that

    @property
    def file(self) -> DatabaseFile:
        file = self._engine.file
        if file is None or not self._closing.alive:
            raise StorageError(f"{self.failures.location} is closed")
        return file

    def metadata_of(self, name: str) -> tuple[str, dict[str, Any]] | None:
        if self._is_running():
            return super().metadata_of(name)
        with self._reading_file() as file:
            entry = file and file.entry(name)
        return (entry.id, entry.metadata) if entry else None

    def names(self) -> list[str]:
        if self._is_running():
            return super().names()
        with self._reading_file() as file:
            return file.names() if file else []

    @contextmanager
    def exclusive(self, key: str) -> Iterator[None]:
        with ExitStack() as locks:
            with self.failures.during("write to", " Nothing was written."):
                engine = self._engine
                assert engine.file_lock
                locks.enter_context(engine.lock)
                locks.enter_context(engine.file_lock)
            yield

    def before_reading(self, collection: Collection) -> None:
        id = str(collection.id)
        loaded = self._engine.loaded.get(id) or self._load(collection)
        if stamp_of(self._stamp_path(id)) != loaded.stamp:
            with self.steady():  # another thread may just be leaving it
                if id not in self._engine.loaded:
                    raise NotFoundError(f"Collection [{id}] does not exist")
                if stamp_of(self._stamp_path(id)) != loaded.stamp:
                    raise StorageError(
                        f"another process has written to {self.failures.location}, and Chroma cannot follow that in a "
                        "folder. Close every store and client on that folder and open it again, or share it through "
                        "`chroma run`"
                    )

    @contextmanager
    def writing(self, collection: Collection) -> Iterator[None]:
        self.before_reading(collection)
        loaded, path = self._engine.loaded[str(collection.id)], self._stamp_path(str(collection.id))
        try:
            with Path(path).open("ab") as file:
                file.truncate((loaded.stamp[0] + 1) % STAMP_SIZES)
        finally:
            loaded.stamp = stamp_of(path)
        with loaded.journal.writing():
            yield

    def dead_nodes(self, collection: Collection) -> int:
        self.before_reading(collection)
        return max(graph_files.node_count(self._engine.loaded[str(collection.id)].graph) - int(collection.count()), 0)

    def delete(self, collection: Collection) -> None:
        """Chroma leaves the graph's files behind."""
        graph = self.file.segments(str(collection.id)).get("VECTOR")
        super().delete(collection)
        self._engine.loaded.pop(str(collection.id), None)
        if graph:
            shutil.rmtree(self.folder / graph, ignore_errors=True)
        for path in [Path(self._stamp_path(str(collection.id))), *self.folder.glob(f"vecpress-{collection.id}.*")]:
            path.unlink(missing_ok=True)

    def discard_journals(self, collection_id: str) -> None:
        """Free the disk that only further writes to a collection and its bookkeeping would need."""
        if self._joined and self._joined.process == os.getpid():
            with self.steady():
                for loaded in self._engine.loaded.values():
                    if loaded.owner == collection_id:
                        loaded.journal.discard()

    def close(self) -> None:
        self._closing()

    def _is_running(self) -> bool:
        return bool(self._client or (has_database(self.folder) and _running_on(self.folder)))

    def _stamp_path(self, collection_id: str) -> str:
        return f"{self.folder}/vecpress-{collection_id}"

    @contextmanager
    def _reading_file(self) -> Iterator[DatabaseFile | None]:
        if not has_database(self.folder):
            yield None
            return
        with process_lock(self.folder), closing(open_file(self.folder, locks=True)) as file:
            yield file

    def _load(self, collection: Collection) -> _Loaded:
        """Undo a save that was cut short, and check the files, before Chroma first reads them."""
        id = str(collection.id)
        with self.steady():
            if loaded := self._engine.loaded.get(id):
                return loaded
            if not (segment := self.file.segments(id).get("VECTOR")):
                raise NotFoundError(f"Collection [{id}] does not exist")
            graph = self.folder / segment
            loaded = _Loaded(str(names.owner_of(collection.name) or id), graph, Journal(graph, id), (0, 0))
            with self.exclusive(id) if loaded.journal.is_open() else ExitStack():
                loaded.stamp = stamp_of(self._stamp_path(id))
                try:
                    loaded.journal.recover(collection.count)
                    graph_files.check_whole(graph, bool(self.file.read(lambda file: position(file, segment))))
                except FormatError as error:
                    cause = str(error).replace(str(self.folder), str(self.original))
                    raise FormatError(
                        f"{self.failures.location} is damaged: {cause}. Restore it from a backup"
                    ) from None
            self._engine.loaded[id] = loaded
            return loaded

    def _join(self) -> _Engine:
        if self._client is None:
            self._client = self._start()
            self._opened.callback(self._client.close)  # type: ignore[attr-defined]
        engine = super()._join()
        engine.file_lock = engine.file_lock or FileLock(self.folder / LOCK_FILE)
        engine.file, engine.users = engine.file or open_file(self.folder, locks=False), engine.users + 1
        self._opened.callback(_leave, engine)
        return engine

    def _start(self) -> ClientAPI:
        """Joins the user's engine: Chroma runs one for each spelling of a path, and refuses other settings for it."""
        running, system = SharedSystemClient._identifier_to_system, _running_on(self.folder)
        if system and not has_database(self.folder):  # it was deleted under that engine
            del running[system.settings.persist_directory]
        elif system:
            if engine := _engines.get(system.instance(ServerAPI)):
                self._unforked(engine)
            return chromadb.PersistentClient(system.settings.persist_directory, system.settings)
        with self._reading_file() as file:
            if file and self._copy_of:
                self.folder = Path(self._opened.enter_context(tempfile.TemporaryDirectory(prefix="vecpress-")))
                copies.copy_store(file, self._copy_of, self.folder)
            elif file and not self._may_upgrade and not file.is_current():
                raise UnsupportedError(
                    f"{self.folder} is a folder of an older Chroma, which could not open it once this one has. Give "
                    "the store a new folder, or first open this one with your application's upgraded chromadb"
                )
        try:
            with process_lock(self.folder):
                return chromadb.PersistentClient(self.folder)
        except BaseException:
            running.pop(str(self.folder), None)  # or Chroma would hand out the engine that failed to start, for ever
            raise


def open_file(folder: Path, *, locks: bool) -> DatabaseFile:
    """The SQLite file of a folder, on which Chroma may or may not be running in this process."""

    def settle() -> None:
        if system := _running_on(folder):
            system.instance(ServerAPI).count_collections()
        else:
            run_in_child(folder, "SELECT count(*) FROM sqlite_master")

    return DatabaseFile(folder, locks=locks, settle=settle)


def _running_on(folder: Path) -> Any:
    """Chroma's system on that folder in this process, or None."""
    systems = (each for each in list(SharedSystemClient._identifier_to_system.values()) if each.settings.is_persistent)
    return next((each for each in systems if Path(each.settings.persist_directory).resolve() == folder.resolve()), None)


def _leave(engine: _Engine) -> None:
    with _starting:
        engine.users -= 1
        file, engine.file = (None, engine.file) if engine.users else (engine.file, None)
    if file:
        file.close()


def _close(opened: ExitStack, process: int) -> None:
    if process == os.getpid():
        opened.close()
