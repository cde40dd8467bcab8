"""A store on the user's own connection or pool."""

import os
from typing import Unpack

from vecpress.extras import requires_extra
from vecpress.store import Options, Store

with requires_extra("postgres"):
    from vecpress.adapters.postgres.adapter import PostgresAdapter
    from vecpress.adapters.postgres.connections import Connection, Connections, Pool


class PostgresStore(Store):
    """A store in a table that is reached through the user's own psycopg connection or pool, which stays open.

    On a connection, a write is part of the user's transaction, as any other statement would be: unless the connection
    is in autocommit mode, it is the user's to commit. With a pool, each call borrows a connection and commits.

    Args:
        connection: A `psycopg.Connection` or a `psycopg_pool.ConnectionPool`.
        name: The table, or `schema.table`. It is created if need be.
        cache: A file in which the index is saved, so that the next process need not read every code.
        **options: Those of `vecpress.open`.

    Raises:
        InputError: `connection` is something else, or an option is unknown.
        MismatchError: The table is no store, or has another dimension, metric, codec or model.
        StorageError: The database failed.
    """

    def __init__(
        self,
        connection: Connection | Pool,
        name: str,
        *,
        cache: str | os.PathLike[str] | None = None,
        **options: Unpack[Options],
    ) -> None:
        read_only = bool(options.get("read_only"))
        super().__init__(PostgresAdapter(Connections.of(connection, name), read_only=read_only, cache=cache), **options)
