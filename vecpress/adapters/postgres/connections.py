"""Statements and transactions, on connections of our own or the user's.

Nothing is left in a server session: no prepared statement, setting, lock or cursor outlives its transaction. So a
pooler may give each transaction another session.
"""

import json
import logging
import math
import os
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from queue import SimpleQueue
from typing import Any, Protocol, Self, TypeVar
from urllib.parse import quote
from weakref import WeakKeyDictionary

import psycopg
import tenacity
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from vecpress.adapters.backend import Location
from vecpress.adapters.common.failures import Failures
from vecpress.adapters.common.servers import DEFAULT_TIMEOUT, checked_timeout
from vecpress.adapters.postgres.urls import secrets_of
from vecpress.adapters.protocol import StaleManifestError
from vecpress.errors import InputError, StorageError

Connection = psycopg.Connection[Any]
Row = tuple[Any, ...]
Result = TypeVar("Result")
MAX_CONNECTIONS = 8
MAX_ATTEMPTS = 10
WRITE_OUTCOME = " The write took place wholly or not at all. Repeating the call is safe."
_logger = logging.getLogger(__name__)


class Pool(Protocol):
    """The part of `psycopg_pool.ConnectionPool` that is used."""

    def getconn(self) -> Connection: ...

    def putconn(self, conn: Connection) -> None: ...


class ConflictError(StorageError):
    """The server undid a transaction because of another one."""


class _OwnPool:
    """Connects on demand. Unlike psycopg_pool it has no threads, survives a fork, and fails with the cause."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        self._forget()

    def _forget(self) -> None:
        self._process, self._idle, self._slots = os.getpid(), list[Connection](), SimpleQueue[None]()
        for _ in range(MAX_CONNECTIONS):  # a semaphore, at a tenth of the cost of `threading`'s
            self._slots.put(None)

    def getconn(self) -> Connection:
        if self._process != os.getpid():
            self._forget()
        self._slots.get()
        try:
            return self._live_connection() or self.connect()
        except BaseException:
            self._slots.put(None)
            raise

    def putconn(self, conn: Connection) -> None:
        if _is_idle(conn):
            self._idle.append(conn)
        else:
            conn.close()
        self._slots.put(None)

    def connect(self) -> Connection:
        connection = psycopg.connect(autocommit=True, prepare_threshold=None, **self._settings)
        connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
        return connection

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for connection in idle if self._process == os.getpid() else ():
            connection.close()

    def _live_connection(self) -> Connection | None:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return None
            try:  # a server that has hung up left a last message, and then the end of the stream
                connection.pgconn.consume_input()
                connection.pgconn.consume_input()
                return connection
            except psycopg.OperationalError:
                _logger.info("the server has closed an idle connection")
                connection.close()


_turns: "WeakKeyDictionary[Connection, threading.RLock]" = WeakKeyDictionary()


class _OneConnection:
    """The user's connection, on which the threads of all stores take turns."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._turn = connection, _turns.setdefault(connection, threading.RLock())

    def getconn(self) -> Connection:
        self._turn.acquire()
        return self._connection

    def putconn(self, conn: Connection) -> None:
        self._turn.release()


class _Held(threading.local):
    connection: Connection | None = None
    writes = False
    cursor: psycopg.RawCursor[Row] | None = None  # the last statement's: repeating it on the same cursor is faster


class Connections:
    """The way to one database. Every failure is raised as a `StorageError` without a password in it."""

    def __init__(self, pool: Pool, location: Location, passwords: Sequence[str | None]) -> None:
        self.location, self.failures = location, Failures(str(location), passwords)
        self._pool, self._held = pool, _Held()

    @classmethod
    def to(cls, location: Location, timeout: float | None = None) -> Self:
        """Connections of our own. `timeout` is how many seconds a server that does not answer is waited for."""
        seconds = math.ceil(DEFAULT_TIMEOUT if timeout is None else checked_timeout(timeout))
        secrets = secrets_of(location)
        try:
            given = conninfo_to_dict(location.url or "")
        except psycopg.ProgrammingError as error:
            raise InputError(f"{location} is no URL that libpq reads: {str(error).strip()}") from None
        settings: dict[str, Any] = {"fallback_application_name": "vecpress", "keepalives_idle": seconds}
        settings["tcp_user_timeout"] = seconds * 1000
        if timeout is not None or "PGCONNECT_TIMEOUT" not in os.environ:
            settings["connect_timeout"] = seconds
        pool = _OwnPool(settings | given | secrets | {"client_encoding": "UTF8"})
        return cls(pool, location, [*secrets.values(), os.environ.get("PGPASSWORD")])

    @classmethod
    def of(cls, given: Connection | Pool, name: str) -> Self:
        """The user's connection or pool, which stays open."""
        is_pool = hasattr(given, "getconn") and not hasattr(given, "__aenter__")
        pool: Any = _OneConnection(given) if isinstance(given, psycopg.Connection) else given if is_pool else None
        if pool is None:
            kind = f"{type(given).__module__}.{type(given).__name__}"
            raise InputError(f"expected a psycopg 3 Connection or ConnectionPool, not {kind}; vecpress.open takes URLs")
        with cls(pool, Location("postgresql", url="postgresql://", name=name), ()).session() as connection:
            info = connection.info
            if info.encoding != "utf-8":
                raise InputError(f"the connection's client_encoding must be UTF8, not {info.encoding}")
            host = f"[{info.host}]" if ":" in info.host else quote(info.host, safe="")
            url = f"postgresql://{quote(info.user, safe='')}@{host}:{info.port}/{quote(info.dbname, safe='')}"
            return cls(pool, Location("postgresql", url=url, name=name), [info.password])

    def query(self, statement: str, *parameters: Any) -> list[Row]:
        """The rows of one statement, whose parameters are written $1, $2 and so on."""
        with self.session() as connection:
            cursor = self._held.cursor
            if cursor is None or cursor.connection is not connection:
                cursor = self._held.cursor = psycopg.RawCursor(connection, row_factory=tuple_row)
            cursor.execute(statement, parameters, prepare=False, binary=True)
            return cursor.fetchall() if cursor.rownumber is not None else []

    def write(self, work: Callable[[], Result], *, one_statement: bool = False) -> Result:
        """Do `work` wholly or not at all. It is repeated after a deadlock, unless a transaction is open."""

        def attempt() -> Result:
            with self.transaction():
                return work()

        with self.session(joins=True, writes=True) as connection:
            if not (connection.autocommit and _is_idle(connection)):
                return attempt()
            return _RETRYING(work if one_statement else attempt)

    @contextmanager
    def transaction(self, *, joins: bool = False, writes: bool = False, keeps: bool = True) -> Iterator[None]:
        """A transaction, or a savepoint in an open one, as in `session`. Without `keeps` its locks go when it ends."""
        with self.session(joins=joins, writes=writes) as connection:
            if not connection.autocommit and _is_idle(connection):
                self.query("SELECT")  # psycopg begins the user's transaction
            with connection.transaction(force_rollback=not keeps):
                yield

    @contextmanager
    def session(self, *, joins: bool = False, writes: bool = False) -> Iterator[Connection]:
        """Keep this thread's statements on one connection. They are part of any transaction that is open on it.

        Args:
            joins: Whether, on a connection of the user's that is not in autocommit mode, they begin a transaction
                that is the user's to end. Otherwise the connection is left as it was found.
            writes: Whether a failure is reported as that of a write.
        """
        held = self._held
        outer, outer_writes, held.writes = held.connection, held.writes, held.writes or writes
        try:
            if outer is not None:
                yield outer
                return
            connection = held.connection = self._pool.getconn()
            is_manual = not connection.autocommit and _is_idle(connection)
            switched = is_manual and not (joins and isinstance(self._pool, _OneConnection))
            try:
                if switched:
                    connection.autocommit = True
                yield connection
            finally:
                held.connection = None
                if switched and _is_idle(connection):
                    connection.autocommit = False
                self._pool.putconn(connection)
        except psycopg.Error as error:
            raise self._reported(error, held.writes) from (error if self.failures.may_chain(error) else None)
        finally:
            held.writes = outer_writes

    def batches(self, statement: str, parameters: Sequence[Any], size: int) -> Iterator[list[Row]]:
        """The rows of a statement, from one snapshot, `size` at a time. It needs an open transaction."""
        cursor = f"vecpress_{uuid.uuid4().hex}"
        self.query(f"DECLARE {cursor} NO SCROLL CURSOR FOR {statement}", *parameters)
        while rows := self.query(f"FETCH {min(size, 2**31 - 1):d} FROM {cursor}"):
            yield rows
        self.query(f"CLOSE {cursor}")

    @contextmanager
    def snapshot(self, *, read_only: bool = True) -> Iterator["Connections"]:
        """One further connection, for any thread, that sees the database as it is now. What it does is undone."""
        assert isinstance(self._pool, _OwnPool)
        with self.failures.during("read"):
            connection = self._pool.connect()
        with closing(connection):
            frozen = Connections(_OneConnection(connection), self.location, ())
            frozen.failures = self.failures
            frozen.query(f"BEGIN ISOLATION LEVEL REPEATABLE READ{' READ ONLY' * read_only}")
            yield frozen

    def set_local(self, settings: Mapping[str, object]) -> None:
        """Change settings until the open transaction ends."""
        statement = "SELECT set_config(key, value, true) FROM json_each_text($1)"
        self.query(statement, json.dumps(settings))

    def in_transaction(self) -> bool:
        """Whether this thread's next statement would be part of an open transaction."""
        with self.session() as connection:
            return not _is_idle(connection)

    def close(self) -> None:
        """Close our own connections. The user's stay open."""
        if isinstance(self._pool, _OwnPool):
            self._pool.close()

    def _reported(self, error: psycopg.Error, writes: bool) -> StorageError:
        kind = StorageError
        if isinstance(error, errors.DeadlockDetected | errors.SerializationFailure):
            kind = ConflictError
        elif isinstance(error, errors.UndefinedTable | errors.UndefinedFunction):
            kind = StaleManifestError  # the store was dropped, or its creation was rolled back
        action, outcome = ("write to", WRITE_OUTCOME) if writes else ("read", "")
        return kind(f"cannot {action} {self.location}: {self.failures.cause(error)}.{outcome}")


def _is_idle(connection: Connection) -> bool:
    return connection.pgconn.transaction_status == TransactionStatus.IDLE


_RETRYING = tenacity.Retrying(
    retry=tenacity.retry_if_exception_type(ConflictError),
    wait=tenacity.wait_random_exponential(multiplier=0.02, max=1),
    stop=tenacity.stop_after_attempt(MAX_ATTEMPTS),
    before_sleep=tenacity.before_sleep_log(_logger, logging.INFO),
    reraise=True,
)
