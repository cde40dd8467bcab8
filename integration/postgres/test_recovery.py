"""Backups, crashes, standbys and poolers."""

import gzip
import os
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

import vecpress
from integration.postgres import server as servers
from integration.postgres.records import DIM, found, vectors
from integration.postgres.server import Database, PostgresServer
from vecpress.errors import FormatError, StorageError


def run(program, *arguments, **options):
    return subprocess.run([servers.programs() / program, *arguments], check=True, capture_output=True, **options).stdout


def restore(dump, url):
    run("psql", "--no-psqlrc", url, input=dump)


def test_a_restore_under_an_open_store(database, open_at):
    store = open_at(f"{database.url}#docs")
    store.upsert(["a", "b"], vectors(2))
    dump = run("pg_dump", "--clean", "--exclude-extension=vector", database.url)
    store.delete("a")
    store.upsert(["c"], vectors(1))
    assert found(store) == {"b", "c"}
    restore(dump, database.url)
    assert found(store) == {"a", "b"}
    store.delete("b")
    assert found(store) == {"a"}


@pytest.mark.parametrize("shift", [-1000, 5])
def test_a_dump_from_a_server_with_other_transaction_ids(database, postgres_server, connect, open_at, shift):
    """With `-t`, pg_dump also leaves out the functions. The restored stamps lie in the past, or are yet to come."""
    old = open_at(f"{database.url}#docs")
    old.upsert(["a", "b"], vectors(2))
    old.delete("a")
    old.upsert(["a"], vectors(1))
    with Database(postgres_server) as new:
        restore(run("pg_dump", "--no-owner", "-t", "docs*", database.url), new.url)
        sql = connect(new.url, autocommit=True).execute
        for table, later in ("docs_vecpress_deleted", 0), ("docs", 4):
            sql(f"UPDATE {table} SET vecpress_stamp = pg_current_xact_id()::text::bigint + {shift + later}")
        with pytest.raises(FormatError, match="lacks its functions"):
            vecpress.open(f"{new.url}#docs", read_only=True)
        with vecpress.open(f"{new.url}#docs") as store:
            for id in range(12):
                store.upsert([id], vectors(1))
                assert found(store) == {"a", "b", *range(id + 1)}


def test_a_renamed_store_says_what_else_to_rename(database, connect, open_at):
    open_at(f"{database.url}#docs").upsert(["a", "b"], vectors(2))
    sql = connect(database.url, autocommit=True).execute
    sql("ALTER TABLE docs RENAME TO texts")
    with pytest.raises(FormatError, match="texts_vecpress_deleted"):
        vecpress.open(f"{database.url}#texts")
    with pytest.raises(StorageError, match="depend"):
        vecpress.open(f"{database.url}#docs")  # which must not take the bookkeeping for a leftover
    sql("ALTER TABLE docs_vecpress RENAME TO texts_vecpress")
    sql("ALTER TABLE docs_vecpress_deleted RENAME TO texts_vecpress_deleted")
    store = open_at(f"{database.url}#texts")
    assert (store.delete("a"), found(store)) == (1, {"b"})


def test_a_server_killed_during_writes(own_server, name, open_at):
    store, rows = open_at(f"{own_server.url}#{name}", dim=DIM), vectors(10)
    acknowledged, busy = [], threading.Event()

    def write():
        for batch in count():
            store.upsert(range(10 * batch, 10 * batch + 10), rows)
            acknowledged.append(batch)
            if found(store) and batch == 5:
                busy.set()

    with ThreadPoolExecutor(1) as thread:
        writer = thread.submit(write)
        writer.add_done_callback(lambda _: busy.set())
        busy.wait()
        own_server.stop("immediate")
    own_server.start()
    assert isinstance(writer.exception(), StorageError)
    assert found(store) in (set(range(10 * len(acknowledged))), set(range(10 * len(acknowledged) + 10)))
    store.upsert(["after"], rows[:1])
    assert "after" in found(store)


@pytest.mark.skipif(os.name == "nt", reason="it sends a signal")
def test_commits_lost_when_one_backend_crashes(own_server, name, open_at, connect):
    """The postmaster lives on, and hands out the lost transactions' ids again."""
    store = open_at(f"{own_server.url}#{name}")
    store.upsert(["kept"], vectors(1))
    victim = connect(own_server.url, autocommit=True)
    [writer] = victim.execute("SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'").fetchone()
    os.kill(writer, signal.SIGSTOP)
    victim.execute("SET synchronous_commit = off")
    victim.execute(f"UPDATE {name} SET id = 'lost'")
    assert found(store) == {"lost"}
    os.kill(writer, signal.SIGKILL)
    with pytest.raises(psycopg.OperationalError):
        victim.execute("SELECT pg_sleep(60)")
    servers.wait_until_ready(own_server.url, own_server.process)
    for _ in range(5):
        connect(own_server.url, autocommit=True).execute("SELECT pg_current_xact_id()")
    assert found(store) == {record.id for record in store} == {"kept"}


def test_a_standby_and_a_failover_that_loses_commits(open_at, connect):
    with PostgresServer() as primary, PostgresServer(copy_of=primary) as standby:
        hosts = primary.url.removesuffix("/postgres") + f",127.0.0.1:{standby.port}/postgres"
        store, slow = open_at(f"{hosts}#docs"), connect(primary.url)
        replay = connect(standby.url, autocommit=True).execute

        def catch_up():
            [position] = connect(primary.url, autocommit=True).execute("SELECT pg_current_wal_lsn()").fetchone()
            while replay("SELECT pg_last_wal_replay_lsn() < %s", (position,)).fetchone()[0]:
                pass

        store.upsert(["a", "b", "c"], vectors(3))
        catch_up()
        reader = open_at(f"{standby.url}#docs")
        assert found(reader) == {"a", "b", "c"}
        slow.execute("UPDATE docs SET id = 'slow' WHERE id = 'a'")
        store.upsert(["d"], vectors(1))
        store.delete("b")
        catch_up()
        assert found(reader) == {"a", "c", "d"}
        slow.commit()
        catch_up()
        assert found(reader) == {"slow", "c", "d"}

        replay("SELECT pg_promote()")
        store.upsert(["lost"], vectors(1))
        store.delete("c")
        assert found(store) == {"slow", "d", "lost"}
        primary.stop("immediate")
        for id in range(4):
            reader.upsert([id], vectors(1))
        assert found(store) == found(reader) == {"slow", "c", "d", *range(4)}


def exercise(store, other):
    store.upsert(range(50), vectors(50), metadata=[{"n": id % 2} for id in range(50)])
    for id in range(8):  # more often than psycopg needs to prepare a statement
        assert other.update([id], [{"n": 2}]) == store.delete([49 - id]) == 1
        assert found(store, {"n": 2}) == set(range(id + 1))
        assert found(other) == set(range(49 - id))
    store.optimize()
    assert len(list(other)) == store.info()["count"] == 42


def test_nothing_is_left_in_the_session(connect, name):
    """That is what a pooler in transaction mode needs."""
    connection = connect(autocommit=True)
    leftovers = """SELECT (SELECT count(*) FROM pg_prepared_statements),
        (SELECT count(*) FROM pg_cursors WHERE name <> ''),
        (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()),
        (SELECT count(*) FROM pg_settings WHERE source = 'session'), pg_my_temp_schema()::integer"""
    exercise(vecpress.PostgresStore(connection, name), vecpress.PostgresStore(connection, name))
    assert connection.execute(leftovers).fetchone() == (0,) * 5


@pytest.mark.skipif(not shutil.which("pgbouncer"), reason="pgbouncer is not on PATH, and conda-forge has none")
def test_behind_pgbouncer(database, open_at, closing):
    folder, port, target = servers.server_folder(), servers.free_port(), conninfo_to_dict(database.url)
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\npooled = {' '.join(f'{key}={value}' for key, value in target.items())}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
        # Each transaction gets a session that has forgotten everything.
        "pool_mode = transaction\nserver_reset_query_always = 1\nserver_round_robin = 1\n"
    )
    url = f"postgresql://anyone@127.0.0.1:{port}/pooled"
    with subprocess.Popen(["pgbouncer", "-q", "pgbouncer.ini"], cwd=folder, **servers.UNPRIVILEGED) as pooler:
        try:
            servers.wait_until_ready(url, pooler)
            exercise(
                open_at(f"{url}#docs"), vecpress.PostgresStore(closing(psycopg.connect(url, autocommit=True)), "docs")
            )
            vecpress.migrate(f"{url}#docs", f"{url}#floats", codec="none")
            assert vecpress.migrate(f"{url}#floats", f"{url}#again").intact
        finally:
            pooler.kill()
            shutil.rmtree(folder)


def test_a_dump_of_format_2_opens_and_takes_writes(database, open_at):
    """The dump is never made again: it stands for the tables and functions that users have."""
    restore(gzip.decompress((Path(__file__).parent / "format_2.sql.gz").read_bytes()), database.url)
    store, rows = open_at(f"{database.url}#docs", read_only=True), vectors(40)
    assert found(store) == {*range(1, 39), "a\0"}
    [hit] = store.search(rows[39], 1, {"big": 1e22})
    assert (hit.id, hit.document, hit.metadata, hit.score > 0.95) == ("a\0", "text\0", {"big": 1e22}, True)
    writer = open_at(f"{database.url}#docs")
    writer.upsert([0], rows[:1])
    writer.delete("a\0")
    assert found(store) == set(range(39))
