"""What is particular to the local store: its snapshots, its filter columns and its size."""

import random
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

import vecpress
from vecpress.adapters.local import LocalBackend, adapter
from vecpress.errors import FormatError, InputError, StorageError, VecpressError
from vecpress.store import columns, memory, replica
from vecpress.testing.model import (
    CODECS,
    METRICS,
    Model,
    embeddings,
    exact_scores,
    fitted,
    ids_of,
    random_filter,
    random_metadata,
    recall,
)
from vecpress.testing.vectors import cases


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def location(folder):
    return f"faiss:{folder}"


def disk_bytes(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def snapshots(folder):
    return sorted((path.name, path.stat().st_mtime_ns) for path in folder.glob("index*"))


def test_handles_follow_each_other_through_snapshots(location, monkeypatch):
    monkeypatch.setattr(memory, "MIN_SAVED_ROWS", 60)
    monkeypatch.setattr(columns, "UNSORTED_VALUES", 3)
    monkeypatch.setattr(columns, "KEPT_COLUMNS", 3)
    monkeypatch.setattr(replica, "SELECTION_BYTES", 3 * replica.SELECTION_OVERHEAD)
    draw, pool = random.Random(0), embeddings(200, 16)
    stores = [vecpress.open(location, codec="float16", dim=16) for _ in range(3)]
    model, filters = Model(stores[0].codec), [random_filter(draw) for _ in range(60)]
    for _ in range(250):
        store, ids = draw.choice(stores), draw.sample(range(200), draw.randint(1, 20))
        if draw.random() < 0.7:
            vectors = [pool[draw.randrange(200)] if draw.random() < 0.9 else None for _ in ids]
            records = ids, vectors, [None] * len(ids), [random_metadata(draw) for _ in ids]
            store.upsert(*records)
            model.upsert(*records)
        else:
            assert store.delete(ids) == model.delete(ids)
        for where in filters[0], draw.choice(filters):
            store = draw.choice(stores)
            model.check_hits(store.search(pool[0], 8, where), pool[0], 8, where)
            assert store.count(where) == len(model.passing(where))


def test_ranges_over_many_distinct_values():
    store = vecpress.open()
    for start in range(0, 1000, 200):
        rows = range(start, start + 200)
        store.upsert(rows, None, metadata=[{"n": n * 7 % 1000 / 2} for n in rows])
        for test, passes in [
            ("$gt", np.greater),
            ("$gte", np.greater_equal),
            ("$lt", np.less),
            ("$lte", np.less_equal),
        ]:
            assert store.count({"n": {test: 35}}) == passes(np.arange(rows.stop) * 7 % 1000 / 2, 35).sum()


def test_a_store_keeps_its_choices_and_records_until_the_first_vector(location):
    with vecpress.open(location, codec="clark", metric="dot", model="m") as store:
        store.upsert(["text"], None, ["no vector"])
    with vecpress.open(location, create=False) as store:
        assert [(record.id, record.vector) for record in store] == [("text", None)]
        store.upsert(["vector"], embeddings(1, 8))
    with vecpress.open(location) as store:
        assert (store.codec.name, store.metric, store.model) == ("clark", "dot", "m")
        assert [(record.id, record.vector is None) for record in store] == [("text", True), ("vector", False)]


def test_rewriting_while_iterating_ends():
    store = vecpress.open()
    store.upsert(range(10), embeddings(10, 8))
    for record in store.iterate(batch_size=3):
        store.update([record.id], [{"seen": True}])
    assert store.count({"seen": True}) == 10


def test_codes_are_in_the_table_and_the_saved_index_and_the_size_stays_bounded(location, folder):
    vectors, taken = embeddings(3000, 128), []
    with vecpress.open(location, codec="float16") as store:
        store.upsert(range(3000), vectors)
        for round in range(20):
            ids = range(3000 + 500 * round, 3500 + 500 * round)
            store.upsert(ids, vectors[:500], ["text " * 20] * 500)
            store.delete(ids)
            taken.append(store.info()["disk_bytes"])
    codes = 3000 * 256
    assert max(taken) < 3.5 * codes
    assert 2 * codes < disk_bytes(folder) < 2.7 * codes
    with vecpress.open(location) as store:
        assert store.info()["disk_bytes"] == pytest.approx(disk_bytes(folder), rel=0.06)
        store.clear()
    assert disk_bytes(folder) < 0.25 * codes


def test_a_migration_takes_one_snapshot(location, folder):
    with vecpress.open(location, codec="float16", migration={}) as store:
        for first in range(0, 9000, 3000):
            store.upsert(range(first, first + 3000), embeddings(3000, 8))
        assert not snapshots(folder)
        store.optimize()
        assert len(snapshots(folder)) == 1


def test_small_writes_and_reads_leave_the_snapshot_alone(location, folder):
    vectors = embeddings(5000, 16)
    with vecpress.open(location, codec="float16") as store:
        store.upsert(range(5000), vectors)
    before = snapshots(folder)
    with vecpress.open(location) as store:
        store.upsert(["new"], -vectors[0])
        store.delete([1])
    with vecpress.open(location) as store:
        assert (store.search(-vectors[0])[0].id, store.get([1]), len(store)) == ("new", [], 5000)
    assert len(before) == 1
    assert snapshots(folder) == before


@pytest.mark.parametrize("share", [100, 2])
def test_a_filter_costs_no_recall_in_a_large_store(share):
    vectors, queries = embeddings(30_000, 48), embeddings(50, 48, seed=1)
    store = vecpress.open(codec="int8")
    store.load(range(30_000), vectors, metadata=[{"n": n % share} for n in range(30_000)])
    scores = np.where(np.arange(30_000) % share == 0, exact_scores(queries, vectors), -np.inf)
    assert recall(store.search(queries, where={"n": 0}), scores) > 0.95


@pytest.mark.parametrize(("spec", "metric", "shape"), cases(CODECS[:6], METRICS, ["wide", "long"]))
def test_shortcuts_agree_with_a_full_scan_on_uneven_vectors(spec, metric, shape):
    vectors = embeddings(10_050, 48)
    vectors *= [100] + [1] * 47 if shape == "wide" else np.random.default_rng(0).uniform(1, 6, (10_050, 1))
    store, queries = vecpress.open(codec=fitted(spec, vectors[:10_000], metric)), vectors[10_000:]
    store.load(range(10_000), vectors[:10_000])
    scores = store.codec.score(queries, store.codec.encode(vectors[:10_000]))
    found = np.take_along_axis(scores, np.array(list(map(ids_of, store.search(queries)))), axis=1)
    tenth = np.sort(scores)[:, [-10]]
    assert np.mean(found >= tenth - 1e-6 * np.abs(tenth)) > 0.96


def test_k_is_limited():
    store = vecpress.open()
    store.upsert([0], [1, 2])
    assert len(store.search([1, 2], k=1_000_000)) == 1
    with pytest.raises(InputError, match="1,000,000"):
        store.search([1, 2], k=1_000_001)


def test_saving_never_replaces_other_files(folder, location):
    store = vecpress.open()
    store.upsert([0], None)
    store.save(location)
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"notes\.txt"):
        store.save(location, replace=True)
    with vecpress.open(location) as saved:
        saved.save(location)
        assert len(saved) == 1
    assert list(folder.parent.iterdir()) == [folder]


def test_a_handle_on_a_removed_store_cannot_write_to_its_successor(folder, location):
    old = vecpress.open(location, dim=2)
    shutil.rmtree(folder)
    with vecpress.open(location) as new:
        new.upsert(["new"], [1, 2, 3])
        with pytest.raises(StorageError, match="replaced"):
            old.upsert(["old"], [1, 2])
        old.close()
        assert [record.id for record in vecpress.open(location)] == ["new"]


def test_a_record_that_the_table_has_lost_is_not_passed_over(folder, location):
    with vecpress.open(location) as store:
        store.upsert([0, 1], [[1, 2], [2, 1]])
    with closing(sqlite3.connect(folder / "store.sqlite", isolation_level=None)) as connection:
        connection.execute("DELETE FROM records WHERE id = 0")
    with pytest.raises(FormatError, match="disagree"), vecpress.open(location) as store:
        store.search([1, 2])


def test_a_search_is_right_when_recent_hits_overflow(monkeypatch):
    monkeypatch.setattr(adapter, "RECENT_BYTES", 2000)
    store, vectors = vecpress.open(codec="float32"), embeddings(50, 8)
    store.upsert(range(50), vectors, [str(n) for n in range(50)])
    for row in [*range(50), *range(50)]:
        hits = store.search(vectors[row], k=3)
        assert (hits[0].id, [hit.document for hit in hits]) == (row, [str(hit.id) for hit in hits])


class TestDamage:
    @pytest.fixture(autouse=True)
    def filled(self, location, monkeypatch):
        monkeypatch.setattr(memory, "MIN_SAVED_ROWS", 150)
        with vecpress.open(location, codec="float16", refine="float32") as store:
            store.upsert(range(200), embeddings(200, 8), [f"text {n}" for n in range(200)], [{"n": 1}] * 200)
        with vecpress.open(location) as store:
            store.upsert([200], embeddings(1, 8))
            store.upsert([201], embeddings(1, 8, seed=1))

    @staticmethod
    def everything(location):
        with vecpress.open(location) as store:
            records = [(each.id, each.vector.tolist(), each.document, each.metadata) for each in store]
            return records, store.search(np.ones(8), k=300), len(store)

    @staticmethod
    def cut_short(path, share):
        data = path.read_bytes()
        path.unlink()
        if share is not None:
            path.write_bytes(data[: int(share * len(data))])

    @pytest.mark.parametrize("share", [None, 0, 0.01, 0.5, 0.999])
    def test_a_missing_or_truncated_database_is_refused(self, folder, location, share):
        self.cut_short(folder / "store.sqlite", share)
        with pytest.raises(FormatError):
            vecpress.open(location)

    @pytest.mark.parametrize("share", [None, 0, 0.01, 0.5, 0.999])
    def test_a_missing_or_truncated_index_is_built_anew(self, folder, location, share):
        expected = self.everything(location)
        self.cut_short(folder / "index.vecpress", share)
        assert self.everything(location) == expected

    def test_an_index_from_another_history_is_not_used(self, folder, location):
        backup = (folder / "store.sqlite").read_bytes()
        with vecpress.open(location) as store:
            store.delete([3])
            store.optimize()
        lacking = (folder / "index.vecpress").read_bytes()
        (folder / "store.sqlite").write_bytes(backup)
        with vecpress.open(location) as store:
            store.delete([4])
        (folder / "index.vecpress").write_bytes(lacking)
        assert {hit.id for hit in self.everything(location)[1]} == set(range(202)) - {4}

    @pytest.mark.parametrize(
        ("statement", "cause"),
        [
            ("UPDATE records SET document = 'other' WHERE id = 5", "checksum"),
            ("UPDATE records SET id = '5' WHERE id = 5", "checksum"),
            ("UPDATE codes SET code = (SELECT code FROM codes WHERE row = 6) WHERE row = 5", "id 5"),
            ("DELETE FROM codes WHERE row = 5", "id 5"),
            ("DELETE FROM records WHERE id = 5", "damaged"),
            ("UPDATE changes SET records = 1000000000000", "checksum"),
            ("DELETE FROM changes", "damaged"),
            ("DELETE FROM notes", "damaged"),
            ("DELETE FROM notes WHERE name != 'manifest'", "damaged"),
            ("DROP TABLE records", "damaged"),
            ("PRAGMA user_version = 3", "format version 3"),
        ],
    )
    def test_a_changed_table(self, folder, location, statement, cause):
        with closing(sqlite3.connect(folder / "store.sqlite", isolation_level=None)) as connection:
            connection.execute(statement)
        with pytest.raises(FormatError, match=cause):
            self.everything(location)

    def test_a_flipped_bit_in_the_index_of_ids_hides_no_record(self, folder, location):
        path, refused = folder / "store.sqlite", 0
        with closing(sqlite3.connect(path)) as connection:
            (page,) = connection.execute(
                "SELECT rootpage FROM sqlite_master WHERE name LIKE '%autoindex_records%'"
            ).fetchone()
        data = path.read_bytes()
        for place in range(page * 4096 - 1200, page * 4096, 11):
            path.write_bytes(data[:place] + bytes([data[place] ^ 1 << place % 8]) + data[place + 1 :])
            try:
                with vecpress.open(location) as store:
                    assert ids_of(store.get(range(202), vectors=False)) == list(range(202))
            except FormatError:
                refused += 1
        assert refused > 50

    def test_a_flipped_bit_is_refused_or_harmless(self, folder, location):
        expected, draw, refused = self.everything(location), random.Random(0), 0
        path = folder / "store.sqlite"
        data = path.read_bytes()
        for _ in range(150):
            changed = bytearray(data)
            changed[draw.randrange(len(data))] ^= 1 << draw.randrange(8)
            path.write_bytes(changed)
            try:
                assert self.everything(location) == expected
            except VecpressError:
                refused += 1
        assert refused > 20


@pytest.mark.parametrize(
    ("rows", "options", "text"),
    [(1000, {"codec": "int8"}, None), (10_000, {}, "text " * 30), (3000, {"codec": "binary", "refine": "float16"}, "")],
    ids=["ids only", "text", "refine"],
)
def test_the_size_estimate_is_close(location, rows, options, text):
    contents = [(f"id-{n}", text, {"n": n}) if text else (n, None, {}) for n in range(rows)]
    ids, documents, metadata = zip(*contents, strict=True)
    with vecpress.open(location, **options) as store:
        store.load(ids, embeddings(rows, 64), documents, metadata)
        estimated = LocalBackend().footprint(store.manifest, rows, contents[:: rows // 1000], plain=False)
        assert estimated.disk == pytest.approx(store.adapter.size(), rel=0.1)


def test_the_next_save_removes_what_a_killed_one_left(folder, location):
    for name in ".store.saving", "store.0123abcd.saving":
        vecpress.open(f"faiss:{folder.with_name(name)}").upsert([0], None, ["private"])
    vecpress.open(dim=2).save(location)
    assert (list(folder.parent.iterdir()), len(vecpress.open(location))) == ([folder], 0)
