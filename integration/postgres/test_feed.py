"""The feed against a model: a copy that follows it must equal what SQL shows on the same connection."""

import json
import random

import psycopg
import pytest

from vecpress.adapters.manifest import Manifest
from vecpress.adapters.postgres import feed
from vecpress.adapters.postgres.adapter import PostgresAdapter
from vecpress.adapters.postgres.connections import Connections
from vecpress.adapters.rows import Rows


class Copy:
    def __init__(self, connection, name):
        self.connection, self.name, self.cursor, self.builds, self.read = connection, name, None, 0, 0
        self.adapter = PostgresAdapter(Connections.of(connection, name))
        self.adapter.create(Manifest(), {})

    def write(self, *ids, code=b"code"):
        self.adapter.write(Rows([(id, None, {}) for id in ids], [code] * len(ids)))

    def check(self):
        """As a search does: it catches up only if `fetch` says so."""
        source = self.adapter.feed
        if self.cursor is None or source.fetch(self.adapter, [], self.cursor) is None:
            changes = self.cursor and source.since(json.loads(json.dumps(self.cursor)))
            if changes is None:
                self.cursor, self.codes, self.builds = source.cursor(), {}, self.builds + 1
                batches = list(self.adapter.scan_codes(7))
            else:
                self.cursor, batches, self.read = changes.cursor, [changes.written], self.read + len(changes.written)
                self.codes = {id: code for id, code in self.codes.items() if id not in changes.deleted}
            for rows in batches:
                self.codes.update(zip(rows.ids, rows.codes, strict=True))
        shown = self.adapter._connections.query(f"SELECT id, id_is_integer, code FROM {self.name}")
        assert self.codes == {int(id) if is_integer else id: code for id, is_integer, code in shown}
        return set(self.codes)


@pytest.mark.parametrize("seed", range(2))
def test_interleaved_writers_with_rollbacks(connect, name, seed):
    chance = random.Random(seed)
    *writers, reader = (Copy(connect(), name) for _ in range(4))
    for step in range(500):
        number = chance.randrange(3)
        copy, execute = writers[number], writers[number].connection.execute
        one, other = (chance.choice([int, str])(number + 3 * chance.randrange(8)) for _ in range(2))  # no two share one
        match chance.choice(["write"] * 4 + ["delete", "sql", "rename", "savepoint", "commit", "commit", "rollback"]):
            case "write":
                copy.write(*{one, other}, code=b"%d" % step)
            case "delete":
                copy.adapter.delete([one])
            case "sql":
                execute(f"UPDATE {name} SET code = %s WHERE id = %s", (b"sql %d" % step, str(one)))
            case "rename":
                execute(f"DELETE FROM {name} WHERE id = %s", (str(other),))
                execute(f"UPDATE {name} SET id = %s WHERE id = %s", (str(other), str(one)))
            case "savepoint":
                execute("SAVEPOINT s")
                copy.write(one, code=b"undone")
                copy.adapter.delete([other])
                copy.check()
                execute("ROLLBACK TO s")
            case ending:
                getattr(copy.connection, ending)()
        chance.choice([copy, reader, *writers]).check()
    assert [copy.builds for copy in (*writers, reader)] == [1] * 4
    assert reader.check()


def test_a_long_transaction_makes_nobody_read_rows_again(connect, name):
    slow, quick = Copy(connect(), name), Copy(connect(autocommit=True), name)
    quick.check()
    slow.write("late")
    for id in range(20):
        quick.write(id)
        quick.check()
    slow.connection.commit()
    assert "late" in quick.check()
    assert (quick.read, quick.builds) == (21, 1)


@pytest.mark.parametrize(
    "statement",
    [
        "TRUNCATE {0}",
        "BEGIN; TRUNCATE {0}; INSERT INTO {0} (id, code) VALUES ('new', 'x'); COMMIT",
        "INSERT INTO {0} (id, code, vecpress_stamp) VALUES ('forged', 'x', 1)",
        "UPDATE {0} SET id_is_integer = false WHERE id = '7'",
        "MERGE INTO {0} USING (VALUES ('a')) gone(id) ON {0}.id = gone.id WHEN MATCHED THEN DELETE",
        "ALTER TABLE {0} DISABLE TRIGGER USER; DELETE FROM {0} WHERE id = 'a'; ALTER TABLE {0} ENABLE TRIGGER USER",
        "DROP TRIGGER vecpress_written ON {0}; UPDATE {0} SET code = 'x'",
    ],
)
def test_plain_sql_is_seen(connect, sql, name, statement):
    copy = Copy(connect(autocommit=True), name)
    copy.write("a", "b", 7)
    copy.check()
    before = dict(copy.codes)
    sql(statement.format(name))
    copy.check()
    assert copy.codes != before
    sql(f"UPDATE {name} SET code = 'later'")  # whatever state the triggers were left in
    copy.check()
    copy.adapter.optimize()
    copy.check()
    assert copy.cursor[2] == feed.NO_ROWS  # they are at work again


def test_a_truncate_that_is_rolled_back(connect, name):
    copy = Copy(connect(), name)
    copy.write("a")
    copy.connection.commit()
    copy.connection.execute(f"TRUNCATE {name}")
    assert copy.check() == set()
    copy.connection.rollback()
    assert copy.check() == {"a"}


def test_replication_is_seen(connect, shared_database, name):
    copy = Copy(connect(autocommit=True), name)
    copy.write("a", "b")
    copy.check()
    with shared_database.as_superuser() as replica:
        replica.execute("SET session_replication_role = replica")
        replica.execute(f"DELETE FROM {name} WHERE id = 'a'; UPDATE {name} SET code = 'x'")
    assert copy.check() == {"b"}
    assert copy.builds == 1


def test_only_a_client_that_missed_pruned_tombstones_reloads(connect, own_server, name):
    behind, current = (Copy(connect(own_server.url, autocommit=True), name) for _ in range(2))
    current.write("a", "b", "c")
    behind.check()
    current.check()
    current.adapter.delete(["a"])
    current.check()
    current.adapter.optimize()
    current.adapter.optimize()
    assert current.connection.execute(f"SELECT count(id) FROM {name}_vecpress_deleted").fetchone() == (0,)
    assert behind.check() == current.check() == {"b", "c"}
    current.write("d")
    behind.check()
    assert (behind.builds, current.builds) == (2, 1)


def test_an_older_snapshot_than_the_cursor(connect, name):
    copy, writer = Copy(connect(), name), Copy(connect(autocommit=True), name)
    old = connect()
    old.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
    old.execute("SELECT")
    writer.write("a")
    copy.check()
    behind = Copy(old, name)
    behind.cursor, behind.codes = copy.cursor, copy.codes
    assert behind.check() == set()


def test_too_many_changes_are_read_by_a_scan(connect, name, monkeypatch):
    monkeypatch.setattr(feed, "MAX_CHANGES", 5)
    copy = Copy(connect(autocommit=True), name)
    copy.check()
    copy.write(*range(9))
    assert len(copy.check()) == 9
    assert copy.builds == 2
