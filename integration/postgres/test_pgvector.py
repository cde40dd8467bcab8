"""pgvector's tables as sources and exports, and stores as the two ends of a live migration."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pytest

import vecpress
from integration.postgres.records import found, vectors
from vecpress.adapters.postgres.plain import vector_text
from vecpress.adapters.registry import backend_of, parse_location
from vecpress.errors import InputError, MismatchError, StorageError, VecpressError
from vecpress.sources.base import Picks

ROWS = vectors(300) * np.linspace(1, 3, 300, dtype=np.float32)[:, None]


@pytest.fixture
def sql(database, connect):
    return connect(database.url, autocommit=True).execute


@pytest.fixture
def at(database):
    return lambda name: f"{database.url}#{name}"


@pytest.fixture
def open_source(at, closing):
    def open_source(name, **picks):
        location = parse_location(at(name))
        return closing(backend_of(location).open_source(location, Picks(**picks)))

    return open_source


def fill(sql, kind="vector", rows=ROWS):
    sql(f"CREATE TABLE items (id bigserial PRIMARY KEY, content text, embedding {kind}({rows.shape[1]}))")
    given = "unnest(%s::text[]) WITH ORDINALITY given(v, n)"
    texts = list(map(vector_text, rows))
    sql(f"INSERT INTO items (content, embedding) SELECT 'row ' || n, v::{kind} FROM {given}", (texts,))


def records(source):
    return [record for batch in source.batches(64) for record in batch]


@pytest.mark.parametrize(("kind", "metric", "operators"), [("vector", "l2", "l2"), ("halfvec", "dot", "ip")])
def test_a_table_there_and_back(sql, at, open_at, kind, metric, operators):
    fill(sql, kind)
    sql(f"CREATE INDEX ON items USING hnsw (embedding {kind}_{operators}_ops) WITH (m = 8)")
    sql("""CREATE TYPE "Mood" AS ENUM ('ok');
        ALTER TABLE items ADD "Price %" numeric(6,2) DEFAULT 1.5, ADD tags text[] DEFAULT '{a}', ADD note varchar(9),
            ADD seen timestamptz DEFAULT '2024-01-02 05:00+02', ADD mood "Mood" DEFAULT 'ok', ADD cells boolean,
            ADD metadata jsonb DEFAULT '{"n": 1}', ADD words tsvector;
        UPDATE items SET embedding = NULL WHERE id = 2""")
    report = vecpress.migrate(at("items"), at("small"))
    store = open_at(at("small"))
    assert (report.intact, store.metric, len(store), len(found(store))) == (True, metric, 300, 299)
    assert (store.get(1)[0].document, store.get(1)[0].metadata) == (
        "row 1",
        {
            "n": 1,
            "Price %": 1.5,
            "tags": ["a"],
            "note": None,
            "seen": "2024-01-02T03:00:00+00:00",
            "mood": "ok",
            "cells": None,
        },
    )
    store.upsert([301], ROWS[:1], ["new"], [{"other": True}])

    sql("ALTER ROLE CURRENT_USER SET TimeZone = 'Asia/Tokyo'")
    assert vecpress.migrate(at("small"), at("back"), codec="none").intact
    columns = (
        "id, content, \"Price %\", tags, note, seen, mood::text, embedding IS NULL, pg_typeof(embedding), metadata->'n'"
    )
    assert sql(f"SELECT {columns} FROM items EXCEPT SELECT {columns} FROM back").fetchall() == []
    [index] = sql("SELECT indexdef FROM pg_indexes WHERE tablename = 'back' AND indexdef LIKE '%hnsw%'").fetchone()
    assert f"{kind}_{operators}_ops) WITH (m='8')" in index
    assert sql("INSERT INTO back (content) VALUES ('next') RETURNING id").fetchone() == (302,)


def test_chosen_columns_keep_their_parts_in_an_export(sql, at):
    fill(sql, rows=vectors(300))
    sql("ALTER TABLE items ADD title text, ADD slug text; UPDATE items SET title = 'T' || id, slug = 's' || id")
    assert vecpress.migrate(at("items"), at("back"), codec="none", id_column="slug", text_column="title").intact
    assert sql("SELECT id, content, title FROM back WHERE slug = 's2'").fetchall() == [(2, "row 2", "T2")]


def test_an_unfinished_export_is_dropped(database, at, open_at):
    open_at(at("back"), plain=True, codec="float32", dim=3, migration={"source": "any"})
    assert vecpress.collections(database.url) == ["back"]
    vecpress.drop(at("back"))
    assert vecpress.collections(database.url) == []


def test_any_store_is_exported(sql, at, open_at, tmp_path):
    ids = [7, "7", "a\0b", *range(10, 307)]
    with vecpress.open(local := f"faiss:{tmp_path}", metric="l2") as store:
        store.upsert(ids, ROWS, ["\0", None, *map(str, ids[2:])], [{"big": 1e22, "nul": "\0"}] * 300)
    assert vecpress.migrate(local, at("floats"), codec="none").intact
    nearest = sql("SELECT id FROM floats ORDER BY embedding <-> %s LIMIT 1", (vector_text(ROWS[5]),))
    assert nearest.fetchone() == ("12",)
    assert vecpress.migrate(at("floats"), at("small")).intact
    assert vecpress.verify(local, at("small")).intact
    assert sorted(
        map(repr, (record.id for record in open_at(at("floats"), plain=True).iterate(batch_size=1)))
    ) == sorted(map(repr, ids))


def test_an_export_needs_pgvector(location, tmp_path):
    with vecpress.open(local := f"faiss:{tmp_path}") as store:
        store.upsert(range(300), ROWS)
    with pytest.raises(VecpressError, match="CREATE EXTENSION"):
        vecpress.migrate(local, location, codec="none")


def test_a_table_that_is_not_ours_is_never_written(sql, at, open_at):
    fill(sql, rows=vectors(300))
    vecpress.migrate(at("items"), at("small"))
    for options in {}, {"codec": "none"}:
        with pytest.raises(VecpressError):
            vecpress.migrate(at("small"), at("items"), **options)
    with pytest.raises(VecpressError, match="only reads"):
        open_at(at("items"), plain=True).delete([1])
    with pytest.raises(MismatchError):
        open_at(at("small"), plain=True)
    assert sql("SELECT count(*), obj_description('items'::regclass) FROM items").fetchone() == (300, None)


def test_a_source_is_one_snapshot(sql, open_source):
    fill(sql)
    source = open_source("items")
    before = source.version()
    sql("DELETE FROM items WHERE id > 100; UPDATE items SET content = 'changed'")
    for _ in range(2):
        assert [(record.id, record.document) for record in records(source)] == [(n, f"row {n}") for n in range(1, 301)]
    assert np.array_equal([record.vector for record in records(source)], ROWS)
    assert (len(source), source.metric, source.version()) == (300, None, before)
    assert open_source("items").version() == open_source("items").version() != before


def test_the_columns_of_unusual_tables(sql, open_source):
    sql("""CREATE TABLE chunks (doc text, part int, title text, a vector, b vector(2), raw bytea, unused bytea,
               PRIMARY KEY (doc, part));
        INSERT INTO chunks VALUES ('d', 1, 'T', '[1,2]', '[3,4]', 'x'), ('d', 2, 'U', '[1,2]', NULL, NULL),
            ('d', 3, 'V', '[1,2,3]', NULL, NULL);
        CREATE VIEW bare AS SELECT b FROM chunks; CREATE TABLE empty (embedding vector); CREATE TABLE other (n int)""")
    for name, picks, cause in [
        ("chunks", {}, "'a', 'b'; choose one with --vector"),
        ("chunks", {"vector": "a", "id_column": "nope"}, "no column 'nope'"),
        ("other", {}, "no vector or halfvec column"),
        ("missing", {}, "no table or collection"),
    ]:
        with pytest.raises(InputError, match=cause):
            open_source(name, **picks)
    source = open_source("chunks", vector="a", text_column="title")
    first, _, odd = records(source)
    assert (first.id, first.document, first.metadata, source.extras) == (
        '["d", 1]',
        "T",
        {"doc": "d", "part": 1},
        ["b", "raw"],
    )
    assert (source.dim, np.isnan(odd.vector).all()) == (2, True)
    assert [record.id for record in records(open_source("chunks", vector="a", id_column="part"))] == [1, 2, 3]
    assert [(record.id, record.vector is None) for record in records(open_source("bare"))] == [
        (0, False),
        (1, True),
        (2, True),
    ]
    assert (open_source("empty").dim, records(open_source("empty"))) == (0, [])


def test_pgvector_off_the_search_path(sql, database, at, open_source):
    fill(sql)
    sql("CREATE INDEX ON items USING hnsw (embedding vector_l2_ops); CREATE SCHEMA extensions")
    with database.as_superuser() as superuser:
        superuser.execute("ALTER EXTENSION vector SET SCHEMA extensions")
    assert open_source("items").own_top(ROWS[4:5], 1) == [[5]]
    assert vecpress.migrate(at("items"), at("copy"), codec="none").intact


def test_a_whole_database(sql, database, postgres_server, open_at):
    fill(sql, rows=vectors(300))
    sql("CREATE TABLE unrelated (n int)")
    open_at(f"{database.url}#docs").upsert(["a"], ROWS[:1])
    with type(database)(postgres_server) as target:
        vecpress.migrate(database.url, target.url)
        assert vecpress.collections(target.url) == ["docs", "items"]


@pytest.mark.parametrize("source", ["items", "store"])
def test_a_migration_under_a_steady_writer(sql, at, open_at, source):
    fill(sql, rows=vectors(300))
    vecpress.migrate(at("items"), at("store"))
    stop, id = threading.Event(), "id" if source == "items" else "id::integer"
    vector = "embedding" if source == "items" else "code"

    def write():
        for n in count(1):
            last = f"(SELECT {vector} FROM {source} WHERE {id} = 300)"
            sql(f"UPDATE {source} SET {vector} = {last} WHERE {id} = {n % 300}")
            sql(f"DELETE FROM {source} WHERE {id} = {200 + n % 50}")
            if stop.wait(0.02):
                return

    with ThreadPoolExecutor(1) as thread:
        writer = thread.submit(write)
        try:
            vecpress.migrate(at(source), at("target"))
        finally:
            stop.set()
    writer.result()
    sql(f"DELETE FROM {source} WHERE {id} = 299")
    vecpress.migrate(at(source), at("target"), sync=True)
    assert vecpress.verify(at(source), at("target")).intact
    assert 299 not in open_at(at("target"))
    sql("UPDATE target SET document = 'its own' WHERE id = '1'")
    with pytest.raises(VecpressError):
        vecpress.migrate(at(source), at("target"), sync=True)
    assert open_at(at("target")).get(1)[0].document == "its own"


def test_a_failed_save_keeps_the_store_that_it_would_replace(at, open_at, monkeypatch):
    open_at(at("docs")).upsert(["old"], ROWS[:1])
    new = open_at(None)
    new.upsert(["new"], ROWS[:1])
    with monkeypatch.context() as patch:
        patch.setattr(new, "stored", lambda *_: (_ for _ in ()).throw(StorageError("the disk failed")))
        with pytest.raises(StorageError):
            new.save(at("docs"), replace=True)
    assert found(open_at(at("docs"))) == {"old"}
    new.save(at("docs"), replace=True)
    assert (found(open_at(at("docs"))), vecpress.collections(at("").rstrip("#"))) == ({"new"}, ["docs"])


def test_advice_shows_pgvectors_own_options_and_changes_nothing(sql, at):
    fill(sql, rows=vectors(1200, dim=128))
    objects = "SELECT count(*) FROM pg_class"
    before = sql(objects).fetchone()
    options = {option.name: option for option in vecpress.advise(at("items")).options}
    assert options["halfvec"].recall > 0.98
    assert options["binary index"].recall > 0.3
    assert sql(objects).fetchone() == before
    sql("""CREATE TABLE halves (id bigint PRIMARY KEY, content text, embedding halfvec(128));
        INSERT INTO halves SELECT * FROM items; CREATE INDEX ON halves USING hnsw (embedding halfvec_cosine_ops);
        CREATE INDEX ON items USING hnsw ((binary_quantize(embedding)::bit(128)) bit_hamming_ops)""")
    for option, table in ("halfvec", "halves"), ("binary index", "items"):
        [size] = sql("SELECT pg_total_relation_size(%s)", (table,)).fetchone()
        assert options[option].disk_bytes == pytest.approx(size, rel=0.1)
