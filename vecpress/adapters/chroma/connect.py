"""From a location, or the user's client, to a connection."""

import os
import threading
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from vecpress.adapters.chroma.graph_files import DATABASE_FILE
from vecpress.adapters.common.failures import Failures
from vecpress.adapters.common.folders import stamp_of
from vecpress.adapters.common.leases import Lease
from vecpress.adapters.locations import Location
from vecpress.errors import InputError, StorageError
from vecpress.extras import requires_extra

with requires_extra("chroma"):
    import chromadb
    from chromadb.api import ClientAPI as ClientAPI
    from chromadb.api.shared_system_client import SharedSystemClient
    from chromadb.config import DEFAULT_DATABASE, DEFAULT_TENANT
    from chromadb.errors import NotFoundError as NotFoundError

API_KEY_VARIABLE, TENANT_VARIABLE, DATABASE_VARIABLE = "CHROMA_API_KEY", "CHROMA_TENANT", "CHROMA_DATABASE"
STAMP_SIZES = 4096


class Connection:
    """The user's own client, which is left open."""

    folder: Path | None = None  # where an embedded database lies

    def __init__(self, client: ClientAPI, name: str) -> None:
        if not isinstance(client, ClientAPI):
            raise InputError(f"ChromaStore takes a chromadb client, not {type(client).__name__}")
        settings = client.get_settings()
        host = settings.chroma_server_host
        if host and "://" in host:
            address = urlsplit(host)
            place = f"{address.scheme}://{address.netloc.rpartition('@')[2]}{address.path}"
        elif host:
            scheme = "https" if settings.chroma_server_ssl_enabled else "http"
            place = f"{scheme}://{host.rpartition('@')[2]}:{settings.chroma_server_http_port}"
        else:
            self.folder = Path(settings.persist_directory) if settings.is_persistent else None
            place = str(self.folder or ":memory:")
        headers = settings.chroma_server_headers or {}
        private = [value for header, value in headers.items() if header not in ("Content-Type", "User-Agent")]
        self.failures = Failures(f"chroma:{place}#{name}", [*private, settings.chroma_client_auth_credentials])
        self._client = client

    def exists(self) -> bool:
        """Whether there is a database to ask. If not, `client` would create one."""
        return True

    @property
    def client(self) -> ClientAPI:
        return self._client

    def check_fresh(self, collection_id: str) -> None:
        """Call before a collection's records are read."""

    def announce_write(self, collection_id: str) -> None:
        """Call before each change to a collection's records, while other writers are kept out."""

    def close(self) -> None:
        pass


class ServerConnection(Connection):
    def __init__(self, url: str, location: str) -> None:
        api_key = os.environ.get(API_KEY_VARIABLE, "").strip()
        self.failures = Failures(location, [api_key])
        with self.failures.during("open"):
            self._client = chromadb.HttpClient(
                url,
                headers={"X-Chroma-Token": api_key} if api_key else None,
                tenant=os.environ.get(TENANT_VARIABLE, DEFAULT_TENANT),
                database=os.environ.get(DATABASE_VARIABLE, DEFAULT_DATABASE),
            )

    def close(self) -> None:
        self._client.close()  # type: ignore[attr-defined]


class FolderConnection(Connection):
    """Chroma does not notice another process's writes to a folder, and would answer from a stale graph or save it.

    So each write leaves a new stamp on the collection, and a process that finds another's stamp stops.
    """

    folder: Path

    def __init__(self, folder: Path, location: str) -> None:
        self.folder, self.failures = folder.absolute(), Failures(location)
        self._lease: Lease[_Engine] | None = None

    def exists(self) -> bool:
        return (self.folder / DATABASE_FILE).exists()

    @property
    def client(self) -> ClientAPI:
        return self._engine.client

    @property
    def _engine(self) -> "_Engine":
        if self._lease is None:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._lease = Lease(self.folder / DATABASE_FILE, partial(_Engine, self.folder))
        return self._lease.engine

    def check_fresh(self, collection_id: str) -> None:
        engine = self._engine
        with engine.stamping:
            stamp = stamp_of(self._stamp_path(collection_id))
            if engine.stamps.setdefault(collection_id, stamp) != stamp:
                raise StorageError(
                    f"another process has written to {self.failures.location}, and Chroma cannot follow that in a "
                    "folder. Close every store in that folder and open it again, or share it through `chroma run`"
                )

    def announce_write(self, collection_id: str) -> None:
        engine, path = self._engine, self._stamp_path(collection_id)
        self.check_fresh(collection_id)
        with engine.stamping, Path(path).open("ab") as file:
            try:
                file.truncate((engine.stamps[collection_id][0] + 1) % STAMP_SIZES)
            finally:
                engine.stamps[collection_id] = stamp_of(path)

    def _stamp_path(self, collection_id: str) -> str:
        return f"{self.folder}/vecpress-{collection_id}"

    def close(self) -> None:
        if self._lease:
            self._lease.close()


class _Engine:
    """This process's client on one folder."""

    def __init__(self, folder: Path) -> None:
        # Chroma runs one engine for each spelling of a path, and refuses other settings for it. Join the user's own.
        running, place = SharedSystemClient._identifier_to_system, folder.resolve()
        persistent = [system.settings for system in running.values() if system.settings.is_persistent]
        settings = next((each for each in persistent if Path(each.persist_directory).resolve() == place), None)
        try:
            self.client = chromadb.PersistentClient(settings.persist_directory if settings else folder, settings)
        except BaseException:
            if settings is None:
                running.pop(str(folder), None)  # or Chroma would hand out the engine that failed to start, for ever
            raise
        self.stamps: dict[str, tuple[int, int]] = {}  # the last that this process saw or left, by collection
        self.stamping = threading.Lock()

    def close(self) -> None:
        self.client.close()  # type: ignore[attr-defined]


def connect(location: Location) -> Connection:
    if location.path:
        return FolderConnection(location.path, str(location))
    return ServerConnection(str(location.url), str(location))
