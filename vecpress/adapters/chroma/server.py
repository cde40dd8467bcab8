"""A Chroma server: the connection, and the lock that its writers take."""

import logging
import os
import random
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self
from urllib.parse import urlsplit

from vecpress.adapters.chroma.connection import ClientAPI, Collection, Connection, NotFoundError, Result, is_taken
from vecpress.adapters.common.failures import Failures
from vecpress.adapters.common.servers import checked_timeout, retry_while_busy
from vecpress.errors import StorageError
from vecpress.extras import requires_extra

with requires_extra("chroma"):
    import httpx
    from chromadb.api.client import Client
    from chromadb.config import DEFAULT_DATABASE, DEFAULT_TENANT, Settings
    from chromadb.errors import RateLimitError

API_KEY_VARIABLE, TENANT_VARIABLE, DATABASE_VARIABLE = "CHROMA_API_KEY", "CHROMA_TENANT", "CHROMA_DATABASE"
LEASE_SECONDS = 10.0  # a lock that is not renewed for so long was left by a killed client
MAX_POLL_SECONDS = 0.05
_logger = logging.getLogger(__name__)


class Server(Connection):
    """Chroma has no transactions, but a collection's name is unique. So a writer's lock is an empty collection."""

    parses = 2

    def __init__(self, client: ClientAPI, failures: Failures, *, owns_client: bool = False) -> None:
        super().__init__(failures)
        self._client, self._owns_client = client, owns_client
        self._turn = threading.RLock()
        self._lease: _Lease | None = None

    @classmethod
    def at(cls, url: str, location: str, timeout: float) -> Self:
        api_key, seconds = os.environ.get(API_KEY_VARIABLE, "").strip(), checked_timeout(timeout)
        failures = Failures(location, [api_key])
        with failures.during("open"):
            return cls(
                retry_while_busy(lambda: _Client(url, api_key, seconds), _retry_after), failures, owns_client=True
            )

    @classmethod
    def of(cls, client: ClientAPI, name: str) -> Self:
        settings = client.get_settings()
        host = str(settings.chroma_server_host)
        if "://" in host:
            address = urlsplit(host)
            place = f"{address.scheme}://{address.netloc.rpartition('@')[2]}{address.path}"
        else:
            scheme = "https" if settings.chroma_server_ssl_enabled else "http"
            place = f"{scheme}://{host.rpartition('@')[2]}:{settings.chroma_server_http_port}"
        headers = settings.chroma_server_headers or {}
        private = [value for header, value in headers.items() if header not in ("Content-Type", "User-Agent")]
        return cls(client, Failures(f"chroma:{place}#{name}", [*private, settings.chroma_client_auth_credentials]))

    @property
    def client(self) -> ClientAPI:
        return self._client

    def call(self, function: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
        return retry_while_busy(lambda: function(*arguments, **options), _retry_after)

    @contextmanager
    def exclusive(self, key: str) -> Iterator[None]:
        with self._turn:
            if self._lease:
                yield
                return
            with self.failures.during("write to", " Nothing was written."):
                self._lease = _Lease(self, f"vecpress-lock-{key}")
            try:
                yield
            finally:
                lease, self._lease = self._lease, None
                lease.release()

    def check_turn(self) -> None:
        if self._lease:
            self._lease.check()

    def close(self) -> None:
        if self._owns_client:
            self._client.close()  # type: ignore[attr-defined]


class _Lease:
    """The lock, from when it is taken. A thread renews it. No clocks are compared, only watched."""

    def __init__(self, server: Server, name: str) -> None:
        self._server, self._name = server, name
        self._lock = self._take()
        self._released = threading.Event()
        threading.Thread(target=self._keep, name="vecpress-chroma-lock", daemon=True).start()

    def check(self) -> None:
        """Raise if the lock may have passed to another client."""
        if not self._is_fresh() and not self._renew():
            raise StorageError(
                f"this client stood still for {LEASE_SECONDS:g} s in a write to {self._server.failures.location}, and "
                "another has taken its turn. Part of the write may be done. Repeating the call is safe"
            )

    def release(self) -> None:
        self._released.set()
        try:
            self._server.delete(self._lock) if self._is_fresh() else self._remove(self._lock)
        except Exception as error:  # the write itself is over, and the lock runs out
            _logger.warning("%s: a lock stays: %s", self._server.failures.location, self._server.failures.cause(error))

    def _take(self) -> Collection:
        seen, since, pause = None, 0.0, MAX_POLL_SECONDS / 16
        while True:
            self._renewed = time.monotonic()
            try:
                return self._server.create(self._name)
            except Exception as error:
                if not is_taken(error):
                    raise
            while held := self._server.find(self._name):
                if (held.id, held.metadata) != seen:
                    seen, since = (held.id, held.metadata), time.monotonic()
                elif time.monotonic() - since > LEASE_SECONDS:
                    _logger.warning(
                        "%s: removing the lock of a client that has stopped", self._server.failures.location
                    )
                    self._remove(held)
                time.sleep(random.uniform(0, pause := min(2 * pause, MAX_POLL_SECONDS)))

    def _keep(self) -> None:
        while not self._released.wait(LEASE_SECONDS / 5):
            with suppress(Exception):  # `check` tries again, and reports
                self._renew()

    def _is_fresh(self) -> bool:
        return time.monotonic() - self._renewed < LEASE_SECONDS / 2

    def _renew(self) -> bool:
        asked = time.monotonic()
        with suppress(NotFoundError):
            self._server.call(self._lock.modify, metadata={"renewal": uuid.uuid4().hex})
            if (held := self._server.find(self._name)) and held.id == self._lock.id:
                self._renewed = asked
                return True
        return False

    def _remove(self, lock: Collection) -> None:
        """Deleting goes by name, and could hit a later lock. Renaming goes by id."""
        with suppress(NotFoundError):
            self._server.call(lock.modify, f"vecpress-lock-{lock.id.hex}-ended")
            self._server.delete(lock)


class _Client(Client):
    """Chroma's client waits for ever and drops `Retry-After`, with no setting for either. This sets its session."""

    def __init__(self, url: str, api_key: str, timeout: float) -> None:
        self._timeout = timeout
        settings = Settings(
            chroma_api_impl="chromadb.api.fastapi.FastAPI",
            chroma_server_host=url,
            chroma_server_http_port=8000,
            chroma_server_headers={"X-Chroma-Token": api_key} if api_key else None,
        )
        tenant = os.environ.get(TENANT_VARIABLE, DEFAULT_TENANT)
        super().__init__(tenant, os.environ.get(DATABASE_VARIABLE, DEFAULT_DATABASE), settings)

    def get_user_identity(self) -> Any:
        """The first request that the constructor makes."""
        session: httpx.Client = self._server._session  # type: ignore[attr-defined]
        session.timeout, session.event_hooks = httpx.Timeout(self._timeout), {"response": [_raise_if_busy]}
        return self._server.get_user_identity()

    def _validate_tenant_database(self, tenant: str, database: str) -> None:
        self._server.get_database(database, tenant)


def _raise_if_busy(response: httpx.Response) -> None:
    if response.status_code == httpx.codes.TOO_MANY_REQUESTS:
        response.raise_for_status()


def _retry_after(error: BaseException) -> float | None:
    if isinstance(error, httpx.HTTPStatusError) and error.response.status_code == httpx.codes.TOO_MANY_REQUESTS:
        asked = error.response.headers.get("Retry-After", "")
        return float(asked) if asked.replace(".", "", 1).isdecimal() else 0
    return 0 if isinstance(error, RateLimitError) or "Rate limit exceeded" in str(error) else None
