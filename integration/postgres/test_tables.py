"""The table as its users see it, its names and URLs, and its upkeep."""

import logging
import random
import socket
import traceback
import uuid

import numpy as np
import psycopg
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as some
from psycopg.conninfo import conninfo_to_dict

import vecpress
from integration.postgres.records import DIM, found, vectors
from vecpress.adapters.postgres.connections import Connections
from vecpress.adapters.postgres.urls import secrets_of
from vecpress.adapters.registry import backend_of, parse_location
from vecpress.adapters.rows import Rows
from vecpress.errors import InputError, MismatchError, StorageError, UnsupportedError, VecpressError
from vecpress.records import matches, parse_filter

TEXTS = some.text("a0\0\ufdd0#\\\"'{},%$.é", max_size=4)
NUMBERS = some.integers(-(2**63), 2**64 - 1) | some.floats(allow_nan=False, allow_infinity=False)
SCALARS = TEXTS | NUMBERS | some.sampled_from([None, True, False, 1, 1.0, -0.0, 1e16, 1e23, 5e-324, 0.1])
VALUES = some.recursive(
    SCALARS, lambda inner: some.lists(inner, max_size=3) | some.dictionaries(TEXTS, inner, max_size=2)
)
QUICK = settings(max_examples=150, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))


def spelled(value):
    """Tells 1 from 1.0 and True, and 0.0 from -0.0, but not one order of keys from another."""
    if isinstance(value, dict):
        return {key: spelled(item) for key, item in value.items()}
    return list(map(spelled, value)) if isinstance(value, list | tuple) else repr(value)


def test_any_record_comes_back_unchanged(location, open_at):
    adapter = open_at(location).adapter

    @QUICK
    @given(
        TEXTS.filter(bool) | some.integers(-(2**63), 2**64 - 1), some.none() | TEXTS, some.dictionaries(TEXTS, VALUES)
    )
    def check(id, document, metadata):
        adapter.write(Rows([(id, document, metadata)], [None]))
        assert spelled(adapter.read([id]).contents) == spelled([(id, document, metadata)])

    check()


def test_a_filter_in_sql_loses_no_record(location, open_at):
    adapter, keys = open_at(location).adapter, some.sampled_from(["a", "a.b", "\0", '"$'])

    @QUICK
    @given(keys, VALUES, SCALARS, some.sampled_from(["$eq", "$in", "$ne", "$gt", "$gte", "$lt", "$lte", "$contains"]))
    def check(key, value, other, operator):
        held = [{key: value}, {key: other}, {key: [other]}, {"a": {"b": other}}, {"a": [{"b": other}]}, {}]
        contents = [(id, str(other), metadata) for id, metadata in enumerate(held)]
        adapter.write(Rows(contents, [None] * len(held)))
        for where in {key: {operator: [value, other] if operator == "$in" else other}}, {"$id": {"$in": [other, 2]}}:
            if not (isinstance(other, bool) and operator[1] in "gl"):
                tree = parse_filter({"$or": [where, {"$document": {"$substring": "\0"}}]})
                assert sorted(adapter.matching(tree)) == [content[0] for content in contents if matches(tree, content)]

    check()


def test_the_server_applies_the_usual_filters(location, open_at):
    store = open_at(location)
    store.upsert(range(20), vectors(20), metadata=[{"n": id, "user": {"name": f"u{id}"}} for id in range(20)])
    for where in {"n": 3}, {"n": {"$gte": 3, "$lte": 3.5}}, {"user.name": {"$in": ["u3", "u"]}}, {"$id": 3}:
        assert [rows.ids for rows in store.adapter.scan(parse_filter(where), 100)] == [[3]]


def test_ids_that_a_key_cannot_tell_apart_or_hold(location, open_at):
    long = "".join(random.Random(0).choices([chr(code) for code in range(0x20000, 0x21000)], k=4095))
    ids = [7, "7", "07", -(2**63), 2**64 - 1, "a\0", "a\ufdd00", f"{long}a", f"{long}b"]
    store, other = open_at(location), open_at(location)
    store.upsert(ids, vectors(len(ids)), list(map(repr, ids)))
    assert found(other) == set(ids)
    assert {record.id: record.document for record in other.iterate(batch_size=1)} == {id: repr(id) for id in ids}
    assert store.delete([7, f"{long}a"]) == 2
    assert found(other) == set(ids) - {7, f"{long}a"}


def test_users_read_join_and_edit_the_table(location, open_at, sql, name):
    store, rows = open_at(location), vectors(2)
    store.upsert(["a", 7], rows, ["first", "second"], [{"year": 2020}, {"year": 2024}])
    joined = f"SELECT document FROM {name} JOIN (VALUES ('7')) mine(id) USING (id) WHERE (metadata->'year')::int > 2020"
    assert sql(joined).fetchall() == [("second",)]
    assert found(store, {"year": 2020}) == {"a"}
    sql(f"ALTER TABLE {name} ADD note text DEFAULT 'mine'")
    sql(f"""UPDATE {name} SET document = 'edited', metadata = '{{"year": 2020, "huge": 1e400}}' WHERE id = '7'""")
    sql(f"INSERT INTO {name} (id, document) VALUES ('bare', 'no vector')")
    sql(f"INSERT INTO {name} (id, code) SELECT 'copy', code FROM {name} WHERE id = 'a'")
    sql(f"UPDATE {name} SET code = 'junk' WHERE id = 'a'")
    assert [(hit.id, hit.document) for hit in store.search(rows[1], 5)] == [(7, "edited"), ("copy", None)]
    assert (found(store, {"year": 2020}), len(store), store.info()["damaged"]) == ({7}, 4, ["a"])
    store.upsert(["a"], rows[:1])
    assert sql(f"SELECT DISTINCT note FROM {name}").fetchall() == [("mine",)]
    for bad in "metadata = '[]'", "id = ''", "id_is_integer = true":
        with pytest.raises(psycopg.DatabaseError):
            sql(f"UPDATE {name} SET {bad} WHERE id = 'a'")


def test_a_quiet_search_is_one_statement(location, open_at, monkeypatch):
    store, statements, query = open_at(location), [], Connections.query
    store.upsert(range(20), vectors(20), metadata=[{"n": id % 2} for id in range(20)])
    found(store, {"n": 1})
    monkeypatch.setattr(Connections, "query", lambda *arguments: statements.append(arguments) or query(*arguments))
    assert (len(found(store)), len(found(store, {"n": 1})), len(statements)) == (20, 10, 2)


def test_a_saved_index_spares_the_scan_and_catches_up(own_server, name, open_at, tmp_path, caplog):
    location, rows = f"{own_server.url}#{name}", vectors(5000)
    with vecpress.open(location, codec="int4", sample=rows, cache=tmp_path / "index") as store:
        store.load(range(len(rows)), rows)
        store.search(rows[0])
    open_at(location).delete([0])
    caplog.set_level(logging.INFO, "vecpress")
    assert found(open_at(location, cache=tmp_path / "index")) == set(range(1, len(rows)))
    assert "built the index" not in caplog.text
    found(open_at(location))
    assert "built the index" in caplog.text


@pytest.mark.parametrize("table", ['x"; DROP TABLE keep; --', "it's %s {0} $1 $$ \\", "a.b", "é" * 31, "Mixed Case"])
def test_any_name_is_only_a_name(database, connect, table):
    sql = connect(database.url, autocommit=True).execute
    sql("CREATE TABLE keep ()")
    with vecpress.open(location := f"{database.url}#{table}") as store:
        store.upsert(["a", "b"], vectors(2))
        assert (store.update("a", {"n": 1}), store.delete("b"), found(store)) == (1, 1, {"a"})
        store.optimize()
    assert vecpress.collections(database.url) == [table]
    vecpress.drop(location)
    ours = """SELECT relname FROM pg_class WHERE relowner = user::regrole
        UNION SELECT proname FROM pg_proc WHERE proowner = user::regrole"""
    assert sql(ours).fetchall() == [("keep",)]


def test_schemas_and_tables_that_are_not_ours(database, connect, open_at):
    sql = connect(database.url, autocommit=True).execute
    sql("CREATE SCHEMA app; CREATE TABLE items (embedding vector(3)); CREATE TABLE taken_vecpress (n int)")
    open_at(f"{database.url}#app.docs").upsert(["a"], vectors(1))
    assert sql("SELECT id FROM app.docs").fetchall() == [("a",)]
    assert vecpress.collections(database.url) == ["app.docs", "items"]
    with pytest.raises(MismatchError, match="vecpress migrate"):
        vecpress.open(f"{database.url}#items")
    with pytest.raises(VecpressError):
        vecpress.drop(f"{database.url}#items")
    with pytest.raises(StorageError, match="already exists"):
        vecpress.open(f"{database.url}#taken")
    with pytest.raises(InputError, match="63 bytes"):
        vecpress.open(f"{database.url}#{'x' * 64}")
    with pytest.raises(UnsupportedError, match="index"):
        vecpress.open(f"{database.url}#new", index="database")
    sql("DROP TABLE app.docs; SELECT FROM items, taken_vecpress")
    assert len(open_at(f"{database.url}#app.docs", dim=3)) == 0


@pytest.mark.parametrize(
    ("url", "shown", "password"),
    [
        ("postgres://me:s3cret@host:1/db#docs", "postgres://me@host:1/db#docs", "s3cret"),
        ("postgresql://me:s3@c#r?e&t%2F@[::1],b:2/db", "postgresql://me@[::1],b:2/db", "s3@c#r?e&t/"),
        ("postgresql:///db?password=s3%26cret&user=a@b#x.y", "postgresql:///db?user=a@b#x.y", "s3&cret"),
        ("postgresql://#docs", "postgresql://#docs", None),
    ],
)
def test_a_location_shows_no_password(url, shown, password):
    location = parse_location(url)
    assert (str(location), secrets_of(location).get("password")) == (shown, password)
    assert "s3" not in repr(location)


@pytest.mark.parametrize(
    "rest", ["//me:s3/cret@host/db#docs", "//me:1/s3cret@host/db#docs", "//me:s3cret/db#docs", "s3cret"]
)
def test_a_malformed_url_is_not_repeated(rest):
    with pytest.raises(InputError) as error:
        parse_location(f"postgresql:{rest}")
    assert "cret" not in str(error.value)


def test_a_password_is_never_printed_or_stored(database, connect, open_at, caplog):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "vecpress")
    password, wrong = conninfo_to_dict(database.url)["password"], uuid.uuid4().hex
    with pytest.raises(StorageError, match="authentication") as error:
        vecpress.open(f"{database.url.replace(password, wrong)}#docs")
    assert wrong not in "".join(traceback.format_exception(error.value))
    store = open_at(f"{database.url}#docs")
    store.upsert(["a"], vectors(1))
    report = vecpress.migrate(f"{database.url}#docs", f"{database.url}#copy")
    stored = connect(database.url).execute("SELECT value FROM docs_vecpress UNION SELECT value FROM copy_vecpress")
    assert password not in f"{store!r} {store.info()} {report} {report!r} {stored.fetchall()} {caplog.text}"
    assert password not in repr(vecpress.PostgresStore(connect(database.url), "docs"))


def test_libpqs_environment(shared_database, name, open_at, monkeypatch):
    for key, value in conninfo_to_dict(shared_database.url).items():
        monkeypatch.setenv("PGDATABASE" if key == "dbname" else f"PG{key.upper()}", value)
    open_at(f"postgresql://#{name}").upsert(["a"], vectors(1))
    assert len(open_at(f"{shared_database.url}#{name}")) == 1


def test_a_server_that_never_answers():
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(StorageError, match="timeout"):
        vecpress.open(f"postgresql://127.0.0.1:{silent.getsockname()[1]}/db#docs", timeout=1)


def test_optimize_bounds_a_store_under_churn(own_server, name, open_at):
    store, sizes = open_at(f"{own_server.url}#{name}", dim=DIM, codec="float16"), []
    for round in range(12):
        store.upsert(range(500 * round, 500 * round + 1000), vectors(1000), ["text " * 40] * 1000)
        store.delete(range(500 * round, 500 * round + 500))
        store.optimize()
        sizes.append(store.info()["disk_bytes"])
    assert sizes[-1] <= 1.2 * sizes[2], sizes


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize(("dim", "words"), [(384, 0), (96, 60), (768, 170), (96, 700)])
def test_the_footprint_is_within_a_tenth(database, open_at, plain, dim, words):
    import pyarrow.parquet

    texts = pyarrow.parquet.read_table("examples/wordnet.parquet", columns=["text"])["text"].to_pylist()
    corpus, chance, count = " ".join(texts).split(), random.Random(0), 600 if plain else 3000
    starts = [chance.randrange(len(corpus) - 2 * words) for _ in range(count)]
    documents = [
        " ".join(corpus[start : start + chance.randint(words // 2, words * 3 // 2)]) or None for start in starts
    ]
    metadata = [{"source": f"file{start % 99}.pdf", "page": start % 400} if words else {} for start in starts]
    ids = [str(uuid.UUID(int=chance.getrandbits(128))) for _ in starts] if words else list(range(count))
    options = {"plain": True, "codec": "float32"} if plain else {"codec": "float16" if dim < 100 else "binary"}
    store = open_at(location := f"{database.url}#docs", **options)
    store.upsert(ids, np.tile(vectors(count, dim=8), dim // 8), documents, metadata)
    store.optimize()
    contents = list(zip(ids, documents, metadata, strict=True))
    predicted = backend_of(parse_location(location)).footprint(store.manifest, count, contents, plain)
    assert predicted.disk == pytest.approx(store.info()["disk_bytes"], rel=0.1)


def test_optimizing_costs_the_caller_no_reload(own_server, name, open_at, caplog):
    store = open_at(f"{own_server.url}#{name}")
    store.upsert(["a", "b"], vectors(2))
    found(store)
    caplog.set_level(logging.INFO, "vecpress")
    store.delete("a")
    store.optimize()
    assert (found(store), caplog.text) == ({"b"}, "")
