import doctest
import json
import shutil
from types import SimpleNamespace

import faiss
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import vecpress
from tests.migration.samples import (
    AWKWARD_IDS,
    WORDNET,
    Stop,
    by_id,
    contents_of,
    make_rows,
    read,
    snapshot,
    stored_codes,
    unit_vectors,
    write_jsonl,
)
from tests.vectors import wordnet
from vecpress.errors import FormatError, InputError, MismatchError, StorageError, UnsupportedError, VecpressError
from vecpress.migration import migration, reading, scan


@pytest.fixture(autouse=True)
def small_batches_in_a_new_folder(monkeypatch, tmp_path):
    monkeypatch.setattr(reading, "BATCH_ROWS", 100)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def source(tmp_path):
    return write_jsonl(tmp_path / "rows.jsonl", make_rows(450))


def interrupt(source, target, *arguments, at=("Copying", 200), **options):
    def stop(step, done, total):
        if (step, done) == at:
            raise Stop

    with pytest.raises(Stop):
        vecpress.migrate(source, target, *arguments, progress=stop, **options)


def test_the_main_job():
    report = vecpress.migrate(WORDNET, "faiss:store")
    assert (report.ok, report.count, report.codec, report.metric) == (True, 4000, "trellis", "cosine")
    assert report.vector_bytes_before == pytest.approx(8 * report.vector_bytes_after, rel=0.01)
    assert report.bytes_after < report.bytes_before == WORDNET.stat().st_size
    contents, vectors = read(WORDNET, 4096)
    with vecpress.open("faiss:store") as store:
        assert store.codec.is_fitted
        found = store.search(vectors[:500], k=11)
    truth = np.argsort(-vectors[:500] @ vectors.T)[:, 1:11]
    shared = [
        len({hit.id for hit in hits} & {contents[row][0] for row in rows})
        for hits, rows in zip(found, truth, strict=True)
    ]
    assert report.recall == pytest.approx(np.mean(shared) / 10, abs=0.012)
    assert report.recall > 0.95


@pytest.mark.parametrize("target", ["faiss:store", "faiss:stock.faiss", "out.parquet"])
@pytest.mark.parametrize("ids", [AWKWARD_IDS, [9, 5, 2**40, 0], [3, -1, 4]], ids=["mixed", "unordered", "negative"])
def test_ids_text_and_metadata_come_back_as_given(tmp_path, target, ids):
    rows = make_rows(len(ids), ids=ids)
    report = vecpress.migrate(write_jsonl(tmp_path / "rows.jsonl", rows), target, "none")
    assert (report.ok, report.recall) == (True, 1)
    contents, vectors = read(target)
    assert contents == contents_of(rows)
    assert np.allclose(vectors, [row["embedding"] for row in rows], atol=1e-6)


@pytest.mark.parametrize("codec", ["binary", "ternary", "int4", "int8", "clark", "trellis:bytes=16", "float16"])
def test_a_codec_swap_is_a_migration_that_says_it_is_lossy(source, codec):
    assert vecpress.migrate(source, "faiss:first", "int8", model="minilm").recoded_from is None
    report = vecpress.migrate("faiss:first", "faiss:second", codec, min_recall=0)
    assert (report.ok, report.recoded_from) == (True, "int8")
    assert "lossy" in " ".join(report.notes)
    with vecpress.open("faiss:second") as store:
        assert (store.codec.spec, store.model) == (codec, "minilm")


def test_refine_and_saved_codecs(source, tmp_path):
    codec = vecpress.codec("binary", dim=16).fit(unit_vectors(50))
    (tmp_path / "saved.codec").write_bytes(codec.to_bytes())
    report = vecpress.migrate(source, "faiss:store", "saved.codec", refine="float16", min_recall=0)
    assert (report.refine, report.code_size) == ("float16", codec.code_size + 32)
    with vecpress.open("faiss:store") as store:
        assert store.codec == codec


@pytest.mark.parametrize("layout", ["flat", "ivf", "hnsw"])
@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
def test_stock_files_open_in_faiss(layout, metric):
    vectors = unit_vectors(1000)
    np.save("v.npy", vectors)
    report = vecpress.migrate("v.npy", "faiss:v.faiss", layout=layout, metric=metric, min_recall=0.75)
    assert (report.ok, report.codec) == (True, "int4")
    assert faiss.read_index("v.faiss").search(vectors[[5, 900]], 1)[1].tolist() == [[5], [900]]
    assert vecpress.verify("v.npy", "faiss:v.faiss", min_recall=0).recall == report.recall


def test_records_beside_a_stock_file_must_match_it(source, tmp_path):
    vecpress.migrate(source, "faiss:v.faiss", "int8")
    beside = tmp_path / "v.faiss.records.jsonl"
    whole = beside.read_bytes()
    beside.write_bytes(whole.replace(b'"format":1', b'"format":2'))
    with pytest.raises(FormatError, match="format 2"):
        read("v.faiss")
    beside.write_bytes(whole.replace(b"text 7", b"text 8"))
    with pytest.raises(FormatError, match="has changed"):
        read("v.faiss")


@pytest.mark.parametrize("count", [1, 2, 11])
@pytest.mark.parametrize("dim", [1, 7])
def test_tiny_sources_fix_no_calibration(count, dim):
    np.save("v.npy", unit_vectors(count, dim))
    assert vecpress.migrate("v.npy", "faiss:store").ok
    with vecpress.open("faiss:store") as store:
        assert (len(store), store.codec.is_fitted) == (count, False)


def test_vectors_too_wide_to_fit_to_are_carried():
    np.save("v.npy", unit_vectors(256, 8200))
    assert vecpress.migrate("v.npy", "faiss:store").ok


def test_a_recall_target_decides_the_code_size():
    report = vecpress.migrate(WORDNET, "faiss:store", recall=0.85)
    assert (report.ok, report.min_recall) == (True, 0.82)
    assert report.code_size < 384 / 2
    assert report.recall >= 0.85


def test_from_store_to_store_the_codes_stay_as_they_are():
    with vecpress.open("faiss:first", sample=wordnet()[:2000], model="minilm", carried={"app": [1]}) as store:
        store.upsert(range(2000), wordnet()[:2000])
        store.upsert(range(2000, 4100), unit_vectors(2100, 384))  # another kind of rows, for a second codec
        store.upsert(["waits", "bare"], [np.eye(384)[0], None])
        codes = stored_codes(store)
    assert len({code and code[:3] for code in codes.values()}) >= 3
    report = vecpress.migrate("faiss:first", "faiss:second", min_recall=0)
    assert (report.ok, report.codes_copied, report.recoded_from) == (True, True, None)
    assert vecpress.verify("faiss:first", "faiss:second", min_recall=0).recoded_from is None
    with vecpress.open("faiss:second") as store:
        assert stored_codes(store) == codes
        assert (store.model, store.carried["app"]) == ("minilm", [1])


@pytest.mark.parametrize("option", ["id_column", "text_column", "vector", "bytes_as"])
def test_an_option_that_a_store_cannot_use_is_refused(source, option):
    vecpress.migrate(source, "faiss:first", "int8")
    with pytest.raises(InputError, match=option.replace("_", "-")):
        vecpress.migrate("faiss:first", "faiss:second", **{option: "n"})


def test_the_sample_comes_from_the_whole_source(monkeypatch):
    monkeypatch.setattr(scan, "SAMPLE_ROWS", 300)
    by_topic = unit_vectors(2000) + 3 * np.repeat(np.eye(16, dtype=np.float32)[:4], 500, axis=0)
    np.save("sorted.npy", by_topic)
    np.save("shuffled.npy", np.random.default_rng(0).permutation(by_topic))
    ordered, shuffled = (
        vecpress.migrate(f"{it}.npy", f"faiss:{it}", "int8", metric="l2") for it in ("sorted", "shuffled")
    )
    assert ordered.recall >= shuffled.recall - 0.02 > 0.9


def test_the_metric_is_asked_for_only_if_it_matters():
    np.save("unit.npy", 5 * unit_vectors(20).astype(np.float16))
    np.save("uneven.npy", unit_vectors(20) * np.arange(1, 21)[:, None])
    assert vecpress.migrate("unit.npy", "faiss:unit").metric == "cosine"
    with pytest.raises(InputError, match="--metric"):
        vecpress.migrate("uneven.npy", "faiss:uneven")
    assert vecpress.migrate("uneven.npy", "uneven.parquet", metric="dot").ok
    assert vecpress.migrate("uneven.parquet", "faiss:uneven").metric == "dot"


@pytest.mark.parametrize("bad", [None, [float("nan")] * 16, [0] * 16, [1, 2], "oops"], ids=repr)
def test_unreadable_rows_are_listed_and_stop_it(tmp_path, bad):
    rows = make_rows(450)
    rows[3]["embedding"] = rows[449]["embedding"] = bad
    source = write_jsonl(tmp_path / "rows.jsonl", rows)
    with pytest.raises(InputError, match=r"'doc-3', 'doc-449'.* --leave-behind unreadable"):
        vecpress.migrate(source, "faiss:store")
    assert not (tmp_path / "store").exists()
    report = vecpress.migrate(source, "faiss:store", "int8", leave_behind=["unreadable"])
    assert (report.ok, report.count, report.unreadable_ids) == (True, 448, ["doc-3", "doc-449"])


def test_what_cannot_be_carried_stops_it_by_name(tmp_path):
    columns = {"embedding": unit_vectors(5).tolist(), "title_vec": unit_vectors(5).tolist(), "image": [b"x"] * 5}
    pq.write_table(pa.table(columns), "t.parquet")
    with pytest.raises(InputError, match="--leave-behind title_vec"):
        vecpress.migrate("t.parquet", "faiss:store")
    with pytest.raises(InputError, match="--leave-behind image"):
        vecpress.migrate("t.parquet", "faiss:store", leave_behind=["title_vec"])
    assert not (tmp_path / "store").exists()
    report = vecpress.migrate("t.parquet", "faiss:store", leave_behind=["title_vec", "image"])
    assert (report.ok, report.left_behind) == (True, ["image", "title_vec"])


def test_repeated_ids_are_named(tmp_path):
    source = write_jsonl(tmp_path / "rows.jsonl", make_rows(300, ids=[*range(298), "7", 8]))
    with pytest.raises(InputError, match=r"repeats id 8$"):
        vecpress.migrate(source, "faiss:store")


def test_records_without_a_vector():
    with vecpress.open("faiss:first") as store:
        store.upsert(["a", "b", "c"], [[1, 0], None, [0, 1]], ["A", "B", "C"])
    assert vecpress.migrate("faiss:first", "out.parquet").ok
    assert vecpress.migrate("out.parquet", "faiss:second").ok
    with vecpress.open("faiss:second") as store:
        assert [(record.document, record.vector is None) for record in store] == [
            ("A", False),
            ("B", True),
            ("C", False),
        ]
    with pytest.raises(UnsupportedError, match="--leave-behind vectorless"):
        vecpress.migrate("faiss:first", "faiss:v.faiss")
    assert vecpress.migrate("faiss:first", "faiss:v.faiss", leave_behind=["vectorless"]).count == 2


@pytest.mark.parametrize(
    ("target", "options", "cause"),
    [
        ("faiss:store", {"codec": "int4:nope=1"}, "nope"),
        ("faiss:store", {"codec": "trellis:bytes=96"}, "a byte a dimension"),
        ("faiss:store", {"metric": "manhattan"}, "metric"),
        ("faiss:store", {"min_recall": 90}, "from 0 to 1"),
        ("faiss:store", {"queries": np.ones((2, 5))}, "dimension 5"),
        ("faiss:store", {"layout": "ivf"}, "--layout"),
        ("faiss:store", {"index": "database"}, "index"),
        ("faiss:store", {"index": "disk"}, "memory or database"),
        ("faiss:store", {"route_width": 8}, "--route-width"),
        ("faiss:store", {"recall": 95}, "from 0 to 1"),
        ("faiss:store", {"codec": "none", "sync": True}, "--sync"),
        ("faiss:v.faiss", {"recall": 0.9}, "--recall"),
        ("out.parquet", {"index": "memory"}, "--index"),
        ("out.parquet", {"sync": True}, "--sync"),
        ("faiss:v.faiss", {"codec": "trellis"}, "trellis"),
        ("faiss:v.faiss", {"refine": "int8"}, "--refine"),
        ("out.parquet", {"codec": "int4"}, "plain floats"),
        ("out.txt", {}, "cannot tell what to write"),
        ("rows.jsonl", {}, "source itself"),
    ],
)
def test_bad_choices_are_refused_before_any_write(source, tmp_path, target, options, cause):
    with pytest.raises(VecpressError, match=cause):
        vecpress.migrate(source, target, **options)
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize("target", ["faiss:store", "faiss:v.faiss", "out.parquet"])
def test_a_target_that_holds_something_is_never_touched(source, tmp_path, target):
    vecpress.migrate(write_jsonl(tmp_path / "other.jsonl", make_rows(3)), target)
    before = snapshot(tmp_path)
    for restart in (False, True):
        with pytest.raises(MismatchError, match="not empty"):
            vecpress.migrate(source, target, restart=restart)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("target", "options", "others"),
    [
        ("faiss:store", {}, {"codec": "int4", "refine": "int8", "metric": "l2", "model": "other"}),
        ("faiss:store", {"codec": "int8", "refine": "float16"}, {"codec": "float32", "refine": "int8"}),
        ("faiss:v.faiss", {"codec": "int8", "layout": "hnsw"}, {"codec": "int4", "layout": "flat"}),
        ("out.parquet", {"codec": "none", "model": "minilm"}, {"metric": "dot", "model": "other"}),
    ],
)
def test_the_same_command_after_the_end_verifies_and_writes_nothing(source, tmp_path, target, options, others):
    first = vecpress.migrate(source, target, **options)
    before = snapshot(tmp_path)
    again = vecpress.migrate(source, target, **options, restart=True)
    assert (first.was_finished, again.was_finished, again.ok) == (False, True, True)
    same = ("codec", "refine", "code_size", "recall", "count", "files", "bytes_after")
    assert [getattr(again, name) for name in same] == [getattr(first, name) for name in same]
    for name, value in others.items():
        with pytest.raises(MismatchError, match=f"not empty .*--{name}"):
            vecpress.migrate(source, target, **options | {name: value})
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("target", ["faiss:store", "faiss:v.faiss", "out.parquet"])
@pytest.mark.parametrize("key", ["id", "text", "embedding"])
def test_a_finished_target_does_not_pass_for_that_of_a_changed_source(source, tmp_path, target, key):
    vecpress.migrate(source, target, "none")
    rows = make_rows(450)
    rows[7][key] = make_rows(451)[450][key]
    before = snapshot(write_jsonl(source, rows).parent)
    with pytest.raises(MismatchError, match=r"not empty .*differs from the source"):
        vecpress.migrate(source, target, "none")
    assert snapshot(tmp_path) == before


def test_a_misspelt_keyword_is_refused(source):
    with pytest.raises(TypeError, match="'id_col'"):
        vecpress.migrate(source, "faiss:store", id_col="key")


def test_a_folder_of_other_files_or_inside_the_source_is_no_target(source, tmp_path):
    with pytest.raises(VecpressError):
        vecpress.migrate(source, f"faiss:{tmp_path}")
    vecpress.migrate(source, "parts/a.parquet")
    with pytest.raises(InputError, match="inside the source"):
        vecpress.migrate("parts", "parts/b.parquet")


def test_an_empty_store_keeps_its_own_codec(source):
    vecpress.open("faiss:store", codec="float16", dim=16).close()
    assert vecpress.migrate(source, "faiss:store").codec == "float16"


def test_a_store_is_unchanged_by_being_read(source, tmp_path):
    vecpress.migrate(source, "faiss:first", "int8")
    before = snapshot(tmp_path / "first")
    vecpress.migrate("faiss:first", "faiss:second", "int8")
    assert snapshot(tmp_path / "first") == before


def test_an_interrupted_run_resumes_and_never_passes_for_finished(source):
    vecpress.migrate(source, "faiss:whole", "int8")
    interrupt(source, "faiss:store", "int8")
    for use in (vecpress.open, vecpress.advise, lambda place: vecpress.migrate(place, "faiss:third")):
        with pytest.raises(MismatchError, match="unfinished"):
            use("faiss:store")
    with pytest.raises(MismatchError, match=r"other options \(codec int8"):
        vecpress.migrate(source, "faiss:store", "int4")
    interrupt(source, "faiss:store", "int8", at=("Verifying", 100))
    partial = vecpress.verify(source, "faiss:store")
    assert (partial.intact, partial.ok) == (True, False)
    assert vecpress.migrate(source, "faiss:store", "int8").resumed == 450
    (contents, vectors), (expected_contents, expected_vectors) = read("faiss:store"), read("faiss:whole")
    assert contents == expected_contents
    assert np.array_equal(vectors, expected_vectors)


def test_resuming_mends_records_that_were_written_wrongly(source):
    interrupt(source, "faiss:store", "int8")
    with vecpress.open("faiss:store", migration={}) as store:
        store.delete(["doc-5"])
        store.upsert(["doc-150"], unit_vectors(1), ["half written"])
    report = vecpress.migrate(source, "faiss:store", "int8")
    assert (report.ok, report.resumed) == (True, 198)


@pytest.mark.parametrize("key", ["text", "embedding"])
def test_a_source_that_changed_between_runs_is_noticed(source, key):
    interrupt(source, "faiss:store", "int8")
    rows = make_rows(450)
    rows[0][key] = rows[1][key]
    write_jsonl(source, rows)
    with pytest.raises(MismatchError, match=r"source has changed.*--restart"):
        vecpress.migrate(source, "faiss:store", "int8")
    assert vecpress.migrate(source, "faiss:store", "int8", restart=True).ok
    assert by_id(read("faiss:store")[0]) == by_id(contents_of(rows))


@pytest.mark.parametrize("target", ["faiss:v.faiss", "out.parquet"])
def test_an_interrupted_file_leaves_nothing(source, tmp_path, target):
    interrupt(source, target, at=("Verifying", 100))
    assert list(tmp_path.iterdir()) == [source]


def test_a_disk_that_is_too_small_is_seen_before_the_first_write(source, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(StorageError, match="1,000 free"):
        vecpress.migrate(source, "faiss:store")
    assert list(tmp_path.iterdir()) == [source]


def test_low_recall_names_a_codec_that_reaches_it():
    report = vecpress.migrate(WORDNET, "faiss:small", "clark")
    assert (report.ok, report.intact) == (False, True)
    assert f"--codec {report.better_codec}" in report.problems[0]
    assert vecpress.migrate(WORDNET, "faiss:better", report.better_codec).ok
    assert json.loads(json.dumps(report.to_dict()))["ok"] is False
    vecpress.open("faiss:small").close()


def test_the_docstrings_example_runs():
    assert doctest.testmod(migration) == (0, 3)
