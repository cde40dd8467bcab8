import numpy as np
import pytest

import vecpress
from tests.migration.samples import make_rows, unit_vectors, write_jsonl
from vecpress.errors import MismatchError
from vecpress.migration import reading

ROWS = make_rows(400, dim=64)
CHANGES = {
    "text": {"text": "other"},
    "metadata": {"metadata": ROWS[77]["metadata"] | {"n": 77.0}},
    "vector": {"embedding": ROWS[78]["embedding"]},
}


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "BATCH_ROWS", 100)
    monkeypatch.chdir(tmp_path)
    return write_jsonl(tmp_path / "rows.jsonl", ROWS)


def verify_with(source, change, target="faiss:store", codec=None):
    changed = write_jsonl(source.with_name("changed.jsonl"), [*ROWS[:77], ROWS[77] | change, *ROWS[78:]])
    vecpress.migrate(changed, target, codec, min_recall=0)
    return vecpress.verify(source, target, min_recall=0)


@pytest.mark.parametrize("target", ["faiss:store", "faiss:v.faiss", "out.parquet"])
def test_one_changed_id_with_the_same_count_is_named(source, target):
    report = verify_with(source, {"id": "intruder"}, target)
    assert (report.ok, report.count, report.target_count) == (False, 400, 400)
    assert report.fault_ids == {"missing": ["doc-77"], "extra": ["intruder"]}
    assert "'doc-77'" in report.problems[0]


@pytest.mark.parametrize("target", ["faiss:store", "faiss:v.faiss", "out.parquet"])
@pytest.mark.parametrize("fault", CHANGES)
def test_a_changed_record_is_named(source, target, fault):
    report = verify_with(source, CHANGES[fault], target)
    assert (report.ok, report.fault_ids) == (False, {fault: ["doc-77"]})


@pytest.mark.parametrize("codec", ["binary", "clark", "float32"])
def test_a_changed_vector_shows_through_any_codec(source, codec):
    assert verify_with(source, CHANGES["vector"], codec=codec).fault_ids == {"vector": ["doc-77"]}


def test_a_file_in_another_order_is_the_same(source):
    report = vecpress.verify(source, write_jsonl(source.with_name("reversed.jsonl"), ROWS[::-1]))
    assert (report.ok, report.recall) == (True, 1)


def test_recall_with_given_queries_is_the_plain_overlap(source):
    vectors, queries = unit_vectors(400, 64), unit_vectors(50, 64, seed=1)
    vecpress.migrate(source, "faiss:store", "binary", min_recall=0)
    with vecpress.open("faiss:store") as store:
        found = store.search(queries)
    best = np.argsort(-queries @ vectors.T)[:, :10]
    shared = [{hit.id for hit in hits} & {f"doc-{row}" for row in rows} for hits, rows in zip(found, best, strict=True)]
    np.save("queries.npy", queries)
    report = vecpress.verify(source, "faiss:store", queries="queries.npy")
    assert (report.ok, report.queries) == (False, 50)
    assert report.recall == pytest.approx(sum(map(len, shared)) / 500)


def test_duplicate_vectors_cost_no_recall(source):
    np.save("v.npy", np.repeat(unit_vectors(20), 25, axis=0))
    assert vecpress.migrate("v.npy", "faiss:store", "int8").recall == 1


def test_another_dimension_is_refused(source):
    np.save("v.npy", unit_vectors(400, 8))
    with pytest.raises(MismatchError, match="dimension 64, and the target 8"):
        vecpress.verify(source, "v.npy")
