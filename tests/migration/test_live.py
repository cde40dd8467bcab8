"""Sources that are written to, `sync=True`, and whole databases. integration/migration does it on real databases."""

import json
import random
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import vecpress
from tests.migration.samples import Stop, by_id, make_rows, read, snapshot, stored_codes, unit_vectors, write_jsonl
from vecpress.errors import InputError, MismatchError, StorageError
from vecpress.migration import reading, stash, sync
from vecpress.migration.differences import DifferenceFinder
from vecpress.migration.sources import StoreSource
from vecpress.migration.writing import StoreWriter

LIVE, COPY = "faiss:live", "faiss:copy"
OTHER = unit_vectors(3000, 64, seed=1)


@pytest.fixture(autouse=True)
def live(monkeypatch, tmp_path):
    """A source of floats, which the application keeps open."""
    monkeypatch.setattr(reading, "BATCH_ROWS", 100)
    monkeypatch.setattr(reading, "MIN_CHUNK_ROWS", 16)
    monkeypatch.setattr(sync, "ANNOUNCED_ROWS", 500)
    monkeypatch.chdir(tmp_path)
    with vecpress.open(LIVE, codec="float32") as store:
        store.upsert(range(400), unit_vectors(400, 64), [f"text {id}" for id in range(400)])
        yield store


def change(store):
    """Five changes, one of each kind."""
    store.upsert(["new", 1, 2], [OTHER[0], OTHER[1], store.get([2])[0].vector], ["new", "text 1", "edited"])
    store.update([3], [{"n": 1}])
    store.delete([4])


def migrate(codec="int8", **options):
    return vecpress.migrate(LIVE, COPY, codec, **options)


def assert_level():
    assert vecpress.verify(LIVE, COPY).problems == []


@pytest.mark.parametrize("step", ["Fitting", "Indexing", "Verifying"])
def test_writes_during_the_run_are_carried(live, step):
    once = iter([True])
    report = migrate(progress=lambda now, *_: now == step and next(once, False) and change(live))
    assert (report.problems, report.passes, report.behind) == ([], 2, 0)
    assert_level()


def test_under_a_steady_writer_it_ends_and_says_how_far_behind_it_was(live):
    ids = iter(range(1000, 3000))

    def write(step, done, total):
        live.upsert([id := next(ids)], OTHER[[id]])
        live.delete([id - 1000])

    report = migrate(progress=write)
    assert report.problems == []
    assert report.behind > 0
    assert "--sync" in report.notes[-1]
    assert migrate(sync=True).behind > 0
    assert_level()


def test_an_interrupted_run_resumes_although_the_source_has_moved_on(live):
    def stop(step, *_):
        if step == "Indexing":
            raise Stop

    with pytest.raises(Stop):
        migrate(progress=stop)
    change(live)
    assert migrate().resumed == 396
    assert_level()


def test_a_file_is_written_from_one_state_of_a_live_source(live):
    before = by_id(read(LIVE)[0])
    report = vecpress.migrate(LIVE, "out.parquet", progress=lambda step, *_: step == "Indexing" and change(live))
    assert (report.ok, by_id(read("out.parquet")[0])) == (True, before)


@pytest.mark.parametrize(("free", "reads"), [(10**9, 2), (30_000, 3)])
def test_a_slow_source_is_read_twice_if_the_disk_can_keep_its_records(monkeypatch, free, reads):
    passes, batches = [], StoreSource.batches
    monkeypatch.setattr(stash, "shutil", SimpleNamespace(disk_usage=lambda _: SimpleNamespace(free=free)))
    monkeypatch.setattr(StoreSource, "batches", lambda *arguments: passes.append(1) or batches(*arguments))
    assert (migrate().ok, len(passes)) == (True, reads)


def test_without_room_for_that_a_file_refuses_a_source_that_changes(live, monkeypatch, tmp_path):
    monkeypatch.setattr(stash, "shutil", SimpleNamespace(disk_usage=lambda _: SimpleNamespace(free=0)))
    with pytest.raises(MismatchError, match="changed while"):
        vecpress.migrate(LIVE, "out.parquet", progress=lambda step, *_: step == "Indexing" and change(live))
    assert [path.name for path in tmp_path.iterdir()] == ["live"]


@pytest.mark.parametrize("codec", ["int8", None])
def test_sync_writes_only_the_differences(live, monkeypatch, tmp_path, codec):
    assert not migrate(codec, sync=True).synced
    before = snapshot(tmp_path / "copy")
    assert (migrate(codec, sync=True).behind, snapshot(tmp_path / "copy")) == (0, before)
    change(live)
    with pytest.raises(MismatchError, match="--sync"):
        migrate(codec)
    compared, find = [], DifferenceFinder.find
    monkeypatch.setattr(DifferenceFinder, "find", lambda self, batch: compared.extend(batch.ids) or find(self, batch))
    report = migrate(None, sync=True)
    assert (report.ok, report.synced, report.behind, report.deleted, report.count) == (True, True, 5, 1, 400)
    assert len(compared) < 200
    assert_level()


OWN_WRITES = {
    "add": lambda store: store.upsert(["own"], OTHER[[9]]),
    "delete": lambda store: store.delete([9]),
    "metadata": lambda store: store.update([9], [{"own": True}]),
    "vector": lambda store: store.upsert([9], OTHER[[9]], ["text 9"]),
}


@pytest.mark.parametrize("write", OWN_WRITES)
@pytest.mark.parametrize("source_changes", [False, True])
@pytest.mark.parametrize("codec", ["int8", None], ids=["coded", "floats"])
def test_a_target_with_writes_of_its_own_is_refused_and_keeps_them(live, write, source_changes, codec):
    migrate(codec)
    with vecpress.open(COPY) as store:
        OWN_WRITES[write](store)
        held = stored_codes(store), read(COPY)[0]
        if source_changes:
            change(live)
        with pytest.raises(MismatchError, match="writes of its own"):
            migrate(codec, sync=True)
        assert (stored_codes(store), read(COPY)[0]) == held


def test_a_write_of_its_own_during_the_pass_is_not_undone(live):
    migrate()
    change(live)
    with vecpress.open(COPY) as store:
        with pytest.raises(MismatchError, match=r"writes of its own \(id 2\)"):
            migrate(sync=True, progress=lambda step, *_: step == "Writing" and store.update([2], [{"own": 1}]))
        assert store.get([2])[0].metadata == {"own": 1}


def test_of_two_passes_at_once_one_gives_way(live):
    migrate()
    change(live)
    with pytest.raises(StorageError, match="another vecpress migrate"):
        migrate(sync=True, progress=lambda step, *_: step == "Writing" and migrate(sync=True))
    assert migrate(sync=True).behind == 0


def test_the_stores_own_encoding_of_waiting_rows_is_no_write(live):
    live.delete(range(100, 400))
    assert migrate("int8").waiting == 100
    for start, end in (0, 200), (200, 3000):
        live.upsert(range(1000 + start, 1000 + end), OTHER[start:end])
        assert migrate(sync=True).behind == end - start
        with vecpress.open(COPY) as store:
            store.optimize()
            assert store.info()["waiting"] < 100
        live.upsert([7], OTHER[[end - 1]], ["text 7"])
        assert migrate(sync=True).behind == 1
    assert_level()


def test_random_changes_and_interruptions_end_level(live, monkeypatch):
    monkeypatch.setattr(sync, "ANNOUNCED_ROWS", 3)
    migrate()
    chance, mend = random.Random(0), StoreWriter.mend

    def mend_or_stop(*arguments):
        faults = mend(*arguments)
        if chance.random() < 0.2:
            raise Stop
        return faults

    for _ in range(15):
        ids = chance.sample(range(420), 8)
        live.upsert(ids[:6], OTHER[chance.choices(range(3), k=6)], [chance.choice("ab") for _ in range(6)])
        live.delete(ids[6:])
        with monkeypatch.context() as patch:
            patch.setattr(StoreWriter, "mend", mend_or_stop)
            try:
                migrate(sync=True)
            except Stop:
                continue
        assert vecpress.verify(LIVE, COPY, min_recall=0).problems == []


def test_sync_remembers_how_the_source_was_read_and_refuses_a_stranger(tmp_path):
    rows = [row | {"title": f"title {row['id']}", "secret": 1} for row in make_rows(50)]
    vecpress.migrate(write_jsonl(tmp_path / "monday.jsonl", rows), COPY, text_column="title", leave_behind=["secret"])
    tuesday = write_jsonl(tmp_path / "tuesday.jsonl", [*rows[1:-1], rows[-1] | {"title": "new"}])
    report = vecpress.migrate(tuesday, COPY, sync=True)
    assert (report.behind, report.deleted, report.left_behind) == (2, 1, ["secret"])
    with pytest.raises(MismatchError, match="--text-column"):
        vecpress.migrate(tuesday, COPY, sync=True, text_column="text")
    stranger = write_jsonl(tmp_path / "other.jsonl", [row | {"id": f"x{row['id']}"} for row in rows])
    with pytest.raises(MismatchError, match="most of its ids"):
        vecpress.migrate(stranger, COPY, sync=True)
    assert len(read(COPY)[0]) == 49


def test_a_record_that_becomes_unreadable_stops_the_pass_until_it_is_left_behind(tmp_path):
    rows = make_rows(300)
    vecpress.migrate(source := write_jsonl(tmp_path / "rows.jsonl", rows), COPY, "int8")
    rows[7]["embedding"] = [0] * 16
    with pytest.raises(InputError, match="'doc-7'"):
        vecpress.migrate(write_jsonl(source, rows), COPY, sync=True)
    for deleted in (1, 0):
        report = vecpress.migrate(source, COPY, sync=True, leave_behind=["unreadable"])
        assert (report.ok, report.deleted, report.unreadable_ids) == (True, deleted, ["doc-7"])


def test_a_store_that_no_migration_made_is_taken_on_only_if_it_is_level(live):
    live.save(COPY)
    live.save("faiss:stale")
    assert migrate(None, sync=True).was_finished
    change(live)
    assert migrate(None, sync=True).behind == 5
    with pytest.raises(MismatchError, match="not empty"):
        vecpress.migrate(LIVE, "faiss:stale", sync=True)


def test_settings_follow_the_source_unless_the_target_has_its_own(live):
    live.set_carried("app", 1)
    migrate()
    live.set_carried("app", 2)
    migrate(sync=True)
    with vecpress.open(COPY) as store:
        assert store.carried["app"] == 2
        store.set_carried("app", "own")
        live.set_carried("app", 3)
        assert "The target's stay" in migrate(sync=True).notes[0]
        store.reload()
        assert store.carried["app"] == "own"


def whole_numbers(location):
    with vecpress.open(location, codec="float32", metric="dot") as store:
        store.upsert(range(100), np.arange(300).reshape(100, 3), ["é"] * 100, [{"b": 1.0, "a": [None]}] * 100)
    return location


def test_a_committed_baseline_of_format_1_still_vouches_for_its_records():
    baseline = json.loads(Path(__file__).with_name("baseline-1.json").read_text(encoding="utf-8"))
    source, target = whole_numbers("faiss:numbers"), whole_numbers(COPY)
    with vecpress.open(target) as store:
        store.set_carried("sync", baseline)
        report = vecpress.migrate(source, target, sync=True)
        store.reload()
        assert (report.synced, report.behind, store.carried["sync"]["chunks"]) == (True, 0, baseline["chunks"])


def test_a_folder_of_stores_migrates_whole_and_stays_current(live):
    live.save("faiss:all/docs")
    vecpress.open("faiss:all/empty", metric="dot").close()
    report = vecpress.migrate("faiss:all", "faiss:small", "int8")
    assert (report.ok, report.count, vecpress.collections("faiss:small")) == (True, 400, ["docs", "empty"])
    for name in ("empty", "later"):
        with vecpress.open(f"faiss:all/{name}") as store:
            store.upsert([1], np.ones((1, 3)))
    vecpress.drop("faiss:all/docs")
    report = vecpress.migrate("faiss:all", "faiss:small", sync=True)
    assert (report.ok, report.count, report.only_in_target) == (True, 2, ["docs"])
    assert vecpress.verify("faiss:all", "faiss:small").to_dict()["collections"]["empty"]["metric"] == "dot"
    with vecpress.open("faiss:small/empty") as store:
        store.delete([1])
    report = vecpress.migrate("faiss:all", "faiss:small", sync=True)
    assert (list(report.errors), list(report.collections), report.ok) == (["empty"], ["later"], False)
    for target in ("out.parquet", LIVE):
        with pytest.raises(InputError, match="faiss:all"):
            vecpress.migrate("faiss:all", target)
