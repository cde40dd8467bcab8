"""A store on the user's own connection or pool, and beside other clients."""

import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psycopg
import pytest
from psycopg.pq import TransactionStatus
from psycopg.rows import dict_row
from psycopg_pool import ConnectionPool

import vecpress
from integration.postgres.records import DIM, found, vectors
from vecpress import PostgresStore
from vecpress.errors import InputError, StorageError

FITTING_ROWS = 2500


def test_a_write_is_the_users_to_commit(connect, name, location, open_at):
    connection = connect()
    store, other = PostgresStore(connection, name, dim=DIM), open_at(location)
    store.upsert(["a", "b"], vectors(2))
    assert (found(store), found(other)) == ({"a", "b"}, set())
    connection.commit()
    assert found(other) == {"a", "b"}


def test_a_rollback_leaves_no_trace(connect, name):
    connection, rows = connect(), vectors(3)
    store = PostgresStore(connection, name)
    store.upsert(["a", "b"], rows[:2], metadata=[{"n": 1}, {"n": 2}])
    connection.commit()
    store.upsert(["a", "c"], rows[[2, 0]], metadata=[{"n": 5}, {"n": 1}])
    store.delete("b")
    assert (found(store), found(store, {"n": 1}), store.search(rows[2], 1)[0].id) == ({"a", "c"}, {"c"}, "a")
    connection.rollback()
    assert (found(store), found(store, {"n": 1}), len(store)) == ({"a", "b"}, {"a"}, 2)
    assert store.search(rows[0], 1)[0].score == pytest.approx(1, abs=1e-3)


def test_opening_and_reading_leave_the_connection_as_it_was(connect, name, location, open_at):
    open_at(location).upsert(["a"], vectors(1), metadata=[{"n": 1}])
    connection = connect(row_factory=dict_row, cursor_factory=psycopg.ClientCursor)
    with PostgresStore(connection, name) as store:
        assert found(store, {"n": 1}) == {record.id for record in store} == {"a"}
        assert store.info()["count"] == 1
        store.optimize()
    assert (connection.info.transaction_status, connection.autocommit) == (TransactionStatus.IDLE, False)


def test_a_failed_write_spares_the_users_transaction(connect, sql, name):
    connection = connect()
    store = PostgresStore(connection, name, dim=DIM)
    sql(f"ALTER TABLE {name} ADD CHECK (id <> 'bad')")
    store.upsert(["a"], vectors(1))
    with pytest.raises(StorageError, match="check constraint"):
        store.upsert(["b", "bad"], vectors(2))
    connection.commit()
    assert found(store) == {"a"}


@pytest.mark.parametrize("dim", [DIM, 24])
def test_a_dimension_that_is_rolled_back(connect, name, location, open_at, dim):
    connection = connect()
    store = PostgresStore(connection, name)
    store.upsert(["a"], vectors(1))
    assert found(store) == {"a"}
    connection.rollback()
    store.upsert(["b"], vectors(1, dim=dim))
    connection.commit()
    assert (found(store), found(open_at(location)), open_at(location).dim) == ({"b"}, {"b"}, dim)


def test_a_creation_that_is_rolled_back(connect, name, location, open_at):
    connection = connect()
    connection.execute("SELECT")
    store = PostgresStore(connection, name)
    store.upsert(["a"], vectors(1))
    connection.rollback()
    assert found(store) == set()
    store.upsert(["b"], vectors(1))
    connection.commit()
    assert found(open_at(location)) == {"b"}


def test_a_codec_that_is_rolled_back(connect, name, location, open_at):
    connection, rows = connect(), vectors(FITTING_ROWS, dim=32)
    store = PostgresStore(connection, name)
    store.upsert(range(50), rows[:50])
    connection.commit()
    store.upsert(range(50, FITTING_ROWS), rows[50:])
    assert store.info()["codecs"]
    connection.rollback()
    store.upsert(["new"], rows[-1:])
    connection.commit()
    for client in store, open_at(location):
        assert found(client) == {*range(50), "new"}
        assert np.allclose(client.get("new")[0].vector, rows[-1], atol=1e-6)
        assert (client.info()["codecs"], client.info()["damaged"]) == ([], [])
    store.upsert(range(50, FITTING_ROWS), rows[50:])
    connection.commit()
    assert open_at(location).info()["codecs"]


@pytest.mark.parametrize("fits_first", [False, True])
def test_an_open_transaction_holds_up_no_other_writer(connect, name, fits_first):
    """Not even if the other's write is due to recode a row that it has locked, or both are due to fit."""
    connection, rows = connect(), vectors(2 * FITTING_ROWS, dim=32)
    slow, quick = PostgresStore(connection, name), PostgresStore(connect(autocommit=True), name)
    quick.upsert(range(10), rows[:10])
    assert len(found(slow)) == len(found(quick)) == 10
    held = range(FITTING_ROWS if fits_first else 1)
    slow.upsert(held, rows[held])
    quick.upsert(range(FITTING_ROWS, len(rows)), rows[FITTING_ROWS:])
    quick.delete(where={"$id": len(rows) - 1})
    connection.commit()
    assert found(slow) == found(quick) == {*range(10), *held, *range(FITTING_ROWS, len(rows) - 1)}


def test_clients_that_create_and_fit_at_once(location, open_at):
    rows, start = vectors(4 * 1200, dim=32), threading.Barrier(4)

    def client(number):
        start.wait()
        with vecpress.open(location) as store:
            for first in range(1200 * number, 1200 * (number + 1), 300):
                store.upsert(range(first, first + 300), rows[first : first + 300])
                assert store.search(rows[first], 1)[0].id == first

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(client, range(4)))
    store = open_at(location)
    store.optimize()
    info = store.info()
    assert (info["count"], info["damaged"]) == (len(rows), [])
    assert info["waiting"] < 500
    assert [hits[0].id for hits in store.search(rows[::50], 1)] == list(range(0, len(rows), 50))


@pytest.mark.parametrize("kind", ["pool", "connection", "location"])
def test_threads_lose_no_edit(kind, shared_database, connect, closing, name, location):
    if kind == "location":
        store = closing(vecpress.open(location, dim=DIM))
    else:
        given = (
            connect(autocommit=True)
            if kind == "connection"
            else closing(ConnectionPool(shared_database.url, open=True))
        )
        store = PostgresStore(given, name, dim=DIM)

    def count_up(number):
        for _ in range(10):
            ids = ["a", "b", "c"][:: 1 if number % 2 else -1]
            store.edit(ids, lambda _, old: (None, {"n": old[2]["n"] + 1 if old else 1}), vectors(3))
            assert found(store) == set(ids)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(count_up, range(4)))
    assert [record.metadata for record in vecpress.open(location)] == [{"n": 40}] * 3


def test_a_deadlock_is_retried(connect, name, location, open_at):
    store, user = open_at(location), connect()
    store.upsert(["a", "b"], vectors(2))
    user.execute(f"UPDATE {name} SET document = 'user' WHERE id = 'b'")
    with ThreadPoolExecutor(1) as thread:
        while_waiting = thread.submit(store.upsert, ["a", "b"], vectors(2), ["store"] * 2)
        blocked = "SELECT count(*) FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))"
        while user.execute(blocked).fetchone() == (0,) and not while_waiting.done():
            pass
        try:
            user.execute(f"UPDATE {name} SET document = 'user' WHERE id = 'a'")
        finally:
            user.commit()
    while_waiting.result()
    assert [record.document for record in store] == ["store"] * 2


def test_other_kinds_of_connection_are_refused(connect, shared_database, name):
    with pytest.raises(InputError, match="psycopg 3") as error:
        PostgresStore(shared_database.url, name)
    assert shared_database.url not in str(error.value)
    with pytest.raises(InputError, match="UTF8"):
        PostgresStore(connect(client_encoding="LATIN1"), name)


def test_what_a_writing_block_has_read_stays_as_it_was(connect, name, location, open_at):
    """`migrate --sync` relies on that, so as never to undo a write."""
    adapter, other = open_at(location).adapter, connect(autocommit=True)
    other.execute("SET lock_timeout = 20")
    with adapter.transaction(write=True):
        other.execute(f"INSERT INTO {name} (id) VALUES ('early')")
        assert adapter.read(["early", "late"]).ids == ["early"]
        with pytest.raises(psycopg.errors.LockNotAvailable):
            other.execute(f"INSERT INTO {name} (id) VALUES ('late')")


def test_keeping_figures_leaves_no_transaction_open(connect, name):
    connection, rows = connect(), vectors(300)
    store = PostgresStore(connection, name, codec=vecpress.codec("int4", DIM).fit(rows))
    store.upsert(range(100), rows[:100])
    connection.commit()
    store.info()
    assert PostgresStore(connection, name, model="named later").manifest.measures
    assert connection.info.transaction_status == TransactionStatus.IDLE


def test_a_role_with_the_manuals_grants_loads_fits_and_deletes(database, connect, open_at):
    open_at(f"{database.url}#docs")
    role, rows = database.add_role("app"), vectors(FITTING_ROWS, dim=32)
    connect(database.url, autocommit=True).execute(f"""
        GRANT SELECT ON docs, docs_vecpress, docs_vecpress_deleted TO {role};
        GRANT INSERT, UPDATE, DELETE ON docs, docs_vecpress TO {role}""")
    store = open_at(f"{database.url_of(role)}#docs")
    store.upsert([0], rows[:1])
    store.load(range(len(rows)), rows)
    assert (store.delete([1]), len(found(store)), len(store.info()["codecs"])) == (1, len(rows) - 1, 1)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the system cannot fork")
def test_a_forked_child_has_connections_of_its_own(location, open_at):
    store = open_at(location)
    store.upsert(["parent"], vectors(1))
    assert found(store) == {"parent"}

    def work():
        assert store.adapter._connections.query("SELECT pg_backend_pid()") != backend
        store.upsert(["child"], vectors(1))
        store.close()

    backend = store.adapter._connections.query("SELECT pg_backend_pid()")
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join()
    assert (child.exitcode, found(store)) == (0, {"parent", "child"})
    assert store.adapter._connections.query("SELECT pg_backend_pid()") == backend
