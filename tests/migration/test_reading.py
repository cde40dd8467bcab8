"""What is made of a source's records, and of its own search. The sources here are plug-ins, as a backend's are."""

import datetime
import decimal

import faiss
import numpy as np
import pytest

import vecpress
from tests.migration.samples import by_id, read, unit_vectors
from vecpress.errors import InputError, MismatchError
from vecpress.migration import migration, verification
from vecpress.records import Batch
from vecpress.sources.base import Source

UNEVEN = unit_vectors(600) * np.random.default_rng(1).uniform(0.5, 5, (600, 1)).astype(np.float32)


class Listed(Source):
    location = "listed"

    def __init__(self, batch, index=None, **facts):
        self._batch, self._index, self.dim = batch, index, batch.vectors.shape[1]
        vars(self).update(facts)

    def __len__(self):
        return len(self._batch)

    def batches(self, batch_size):
        return iter([self._batch])

    def own_top(self, queries, k):
        return self._index and [[id for id in ids if id >= 0] for ids in self._index.search(queries, k)[1].tolist()]


@pytest.fixture
def migrate(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def migrate(source, target="faiss:store", **options):
        for module in (migration, verification):
            monkeypatch.setattr(module, "open_source", lambda *_: source)
        return vecpress.migrate("listed", target, "float32", **options)

    return migrate


def searching(factory, metric, vectors=UNEVEN):
    index = faiss.index_factory(16, factory, faiss.METRIC_L2 if metric == "l2" else faiss.METRIC_INNER_PRODUCT)
    rows = vectors / np.linalg.norm(vectors, axis=1, keepdims=True) if metric == "cosine" else vectors
    index.train(rows)
    index.add(rows)
    return index


@pytest.mark.parametrize("truth", ["cosine", "dot", "l2"])
@pytest.mark.parametrize("read_as", ["cosine", "dot", "l2"])
@pytest.mark.parametrize("factory", ["Flat", "IVF15,Flat", "SQ4"])
def test_a_misread_metric_fails_the_run_and_an_approximate_search_does_not(migrate, truth, read_as, factory):
    report = migrate(Listed(Batch(range(600), UNEVEN), searching(factory, truth), metric=read_as))
    assert report.ok == vecpress.verify("listed", "faiss:store").ok == (truth == read_as)
    if truth != read_as:
        assert f"--metric {truth}" in report.problems[0]
        with pytest.raises(MismatchError, match="unfinished"):
            vecpress.open("faiss:store")


@pytest.mark.parametrize(("read_as", "asked"), [("l2", "cosine"), ("cosine", "l2")])
def test_the_user_may_correct_the_metric_or_choose_another(migrate, read_as, asked):
    assert migrate(Listed(Batch(range(600), UNEVEN), searching("Flat", "cosine"), metric=read_as), metric=asked).ok


@pytest.mark.parametrize("ids", [[*range(1, 600), 0], [str(id) for id in range(600)]], ids=["shifted", "text"])
def test_vectors_under_the_wrong_ids_fail_the_run(migrate, ids):
    report = migrate(Listed(Batch(ids, UNEVEN), searching("Flat", "l2"), metric="l2"))
    assert (report.intact, report.ok) == (True, False)
    assert "own search" in report.problems[0]


def test_unit_rows_of_a_framework_that_may_normalize_mean_cosine(migrate):
    unit = Batch(range(50), unit_vectors(50))
    report = migrate(Listed(unit, metric="l2", may_normalize=True))
    assert (report.metric, "--metric l2" in report.notes[0]) == ("cosine", True)
    assert migrate(Listed(unit, metric="l2", may_normalize=True), "faiss:asked", metric="l2").metric == "l2"
    assert migrate(Listed(unit, metric="l2"), "faiss:stated").metric == "l2"
    assert migrate(Listed(Batch(range(600), UNEVEN), metric="l2", may_normalize=True), "faiss:uneven").metric == "l2"


def test_what_the_source_says_of_itself_is_passed_on(migrate):
    facts = {"carried": {"db": {"ef": 400}}, "columns": {"text": "body"}, "metric": "dot"}
    assert migrate(Listed(Batch([1], unit_vectors(1)), **facts)).columns == {"text": "body"}
    with vecpress.open("faiss:store") as store:
        assert (store.carried["db"], store.carried["source"]) == ({"ef": 400}, {"kind": "file", "metric": "dot"})


@pytest.mark.parametrize("target", ["faiss:store", "out.parquet"])
def test_odd_values_are_converted_and_listed(migrate, target):
    odd = {"when": datetime.date(2024, 1, 2), "nan": np.nan, "big": 2**70, "set": {2, 1}, 5: decimal.Decimal("1.10")}
    batch = Batch(["a", "b", "c"], unit_vectors(3), ["half \ud835", "fine", None], [{}, {"t": (1, 2)}, odd])
    report = migrate(Listed(batch), target)
    assert (report.ok, report.converted_ids) == (True, ["a", "c"])
    assert by_id(read(target)[0]) == {
        "a": ["half \ufffd", {}],
        "b": ["fine", {"t": [1, 2]}],
        "c": [None, {"when": "2024-01-02", "nan": None, "big": str(2**70), "set": [1, 2], "5": "1.10"}],
    }


@pytest.mark.parametrize(
    ("id", "metadata"), [("b", {"raw": b"x"}), ("b", {1: 0, "1": 1}), ("", {}), ("\ud835", {}), (1.5, {})], ids=ascii
)
def test_a_record_that_no_store_can_hold_is_listed_and_left_behind(migrate, id, metadata):
    source = Listed(Batch(["a", id, "c"], unit_vectors(3), None, [{}, metadata, {}]))
    with pytest.raises(InputError, match="--leave-behind unreadable"):
        migrate(source)
    report = migrate(source, leave_behind=["unreadable"])
    assert (report.ok, report.count, report.unreadable_ids) == (True, 2, [id])
