"""Stores fit themselves, in any order of arrival."""

import logging
import threading

import numpy as np
import pytest

import vecpress
from tests.store.dict_adapter import DictAdapter
from tests.vectors import clustered, gaussian, wordnet
from vecpress import blobs
from vecpress.adapters import format_1
from vecpress.errors import StorageError
from vecpress.store import fitter, fitting
from vecpress.testing.model import exact_scores, recall


def grow(store, vectors, first=0, batch=100):
    for start in range(first, len(vectors), batch):
        store.upsert(range(start, min(start + batch, len(vectors))), vectors[start : start + batch])
    return store


def recall_of(store, queries, vectors):
    return recall(store.search(queries), exact_scores(queries, vectors, store.metric))


def worlds(count, rows=2200, dim=96):
    return np.vstack([clustered(rows, dim, world=world) for world in range(count)])


@pytest.mark.parametrize("index", ["memory", "database"])
def test_real_embeddings_from_empty_get_four_bits(index):
    vectors, queries = wordnet()[:3800].astype(np.float32), wordnet()[3800:]
    store = grow(vecpress.Store(DictAdapter(), index=index), vectors)
    info, found = store.info(), recall_of(store, queries, vectors)
    assert ([each["code_size"] for each in info["codecs"]], info["waiting"] < 5) == ([192], True)
    assert found > 0.96
    assert info["estimated_recall"] == pytest.approx(found, abs=0.02)
    assert index == "memory" or info["route_width"] < 200


@pytest.mark.parametrize(
    ("vectors", "metric"),
    [
        (1000 + 5 * gaussian(3100, 64), "l2"),
        (np.float32([52.5, 13.4] + 0.1 * gaussian(3100, 2)), "l2"),
        (gaussian(3100, 32), "cosine"),
        (clustered(3100, 48) * np.random.default_rng(0).uniform(1, 6, (3100, 1)), "dot"),
    ],
    ids=["far from the origin", "one city", "few dimensions", "varied lengths"],
)
@pytest.mark.parametrize("with_sample", [False, True])
def test_awkward_vectors_keep_their_recall(vectors, metric, with_sample):
    store = vecpress.open(metric=metric, sample=vectors[:1000] if with_sample else None)
    assert recall_of(grow(store, vectors[:3000]), vectors[3000:], vectors[:3000]) >= 0.95


@pytest.mark.parametrize("noise", [1e-4, 1e-3, 1e-2])
@pytest.mark.parametrize("copies_first", [True, False])
def test_near_copies_keep_no_other_rows_from_shrinking(noise, copies_first):
    real = wordnet().astype(np.float32)
    copies = real[np.arange(1000) % 10] + noise * gaussian(1000, 384)
    vectors, store = np.vstack([copies, real[10:3800]]), vecpress.open()
    store.load(range(first := 1000 if copies_first else len(vectors)), vectors[:first])
    codecs = grow(store, vectors, first).info()["codecs"]
    assert sum(each["rows"] for each in codecs if each["code_size"] <= 240) >= 3750
    best = exact_scores(real[3800:], vectors)
    found = np.take_along_axis(best, np.array([[hit.id for hit in hits] for hits in store.search(real[3800:])]), 1)
    assert np.mean(found >= np.sort(best)[:, [-10]] - 2 * noise) >= 0.95


def test_a_format_1_store_without_a_sample_shrinks_from_then_on():
    vectors, adapter = wordnet().astype(np.float32), DictAdapter()
    unfitted = np.frombuffer(vecpress.codec("trellis:bits=8", 384).to_bytes(), np.uint8)
    adapter.save(*format_1.convert(blobs.pack("store", {"model": None}, {"codec": unfitted}), None)[:2])
    codecs = grow(vecpress.Store(adapter), vectors[:2200]).info()["codecs"]
    assert [(each["code_size"], each["rows"] > 2190) for each in codecs] == [
        (384, False),
        (codecs[1]["code_size"], True),
    ]
    assert codecs[1]["code_size"] <= 216


def test_one_row_at_a_time_leaves_few_waiting():
    vectors = wordnet().astype(np.float32)
    store = grow(grow(vecpress.open(), vectors[:3000]), vectors, first=3000, batch=1)
    assert store.info()["waiting"] <= 3


@pytest.mark.parametrize("codec", [None, "int8"])
def test_each_new_topic_keeps_its_recall_with_a_bounded_number_of_codecs(codec, monkeypatch):
    monkeypatch.setattr(fitting, "MAX_CODECS", 3)
    vectors = worlds(5)
    store = grow(vecpress.open(codec=codec), vectors)
    assert len(store.info()["codecs"]) <= 3
    assert codec is None or {each["codec"] for each in store.info()["codecs"]} == {codec}
    for world in range(5):
        assert recall_of(store, clustered(50, 96, seed=1, world=world), vectors) >= 0.95


def test_a_vector_is_coded_only_once():
    vectors = worlds(2)
    store = grow(vecpress.open(), vectors[:2200])
    before = store.get(range(2200))
    grow(store, vectors, first=2200).optimize()
    assert len(store.info()["codecs"]) == 2
    assert (
        np.mean([np.array_equal(a.vector, b.vector) for a, b in zip(before, store.get(range(2200)), strict=True)])
        > 0.995
    )


@pytest.mark.parametrize(("target", "most_bytes"), [(0.8, 120), (0.9, 168), (0.99, 384)])
def test_recall_chooses_the_size(target, most_bytes):
    vectors = wordnet().astype(np.float32)
    store = vecpress.open(recall=target)
    store.load(range(3800), vectors[:3800])
    assert store.info()["code_size"] <= most_bytes
    assert recall_of(store, vectors[3800:], vectors[:3800]) >= target


def test_a_codec_that_the_user_fitted_is_used_alone_and_watched(tmp_path):
    vectors = worlds(2)
    with vecpress.open(f"faiss:{tmp_path}", codec=vecpress.codec("trellis", 96).fit(vectors[:2200])) as store:
        assert grow(store, vectors[:2200]).info()["advice"] is None
        grow(store, vectors, first=2200)
    info = vecpress.open(f"faiss:{tmp_path}").info()
    assert (len(info["codecs"]), info["waiting"]) == (1, 0)
    assert "no longer suit" in info["advice"]


@pytest.mark.parametrize("spec", ["binary", "int4", "trellis:bits=2"])
def test_the_estimate_is_close_for_coarse_codecs(spec):
    vectors = wordnet().astype(np.float32)
    store = vecpress.open(codec=spec)
    store.load(range(3600), vectors[:3600])
    assert store.info()["estimated_recall"] == pytest.approx(recall_of(store, vectors[3600:], vectors[:3600]), abs=0.02)


@pytest.mark.parametrize("rows", [20, 300, 1000, 1500])
def test_a_small_wide_store_takes_no_more_than_its_floats(rows, tmp_path):
    vectors = gaussian(rows, 3072)
    with vecpress.open(f"faiss:{tmp_path}") as store:
        store.load(range(rows), vectors)
        assert vectors.nbytes * store.info()["waiting"] / rows <= store.info()["ram_bytes"] <= 1.1 * vectors.nbytes


def test_stores_share_equal_codecs(tmp_path):
    for name in "ab":
        vecpress.open(f"faiss:{tmp_path / name}", sample=clustered(1000, 64)).close()
    assert vecpress.open(f"faiss:{tmp_path / 'a'}").codec is vecpress.open(f"faiss:{tmp_path / 'b'}").codec


@pytest.mark.parametrize("step", ["save", "write"])
def test_a_fit_that_is_cut_short_loses_nothing_and_is_taken_up(step, monkeypatch):
    adapter, vectors = DictAdapter(), clustered(2300, 64)
    monkeypatch.setattr(fitter, "SCAN_BATCH", 500)
    store, real, calls = grow(vecpress.Store(adapter), vectors[:1900]), getattr(adapter, step), iter([step == "write"])

    def failing(*arguments):
        if not next(calls, False):
            raise StorageError("cut short")
        real(*arguments)

    setattr(adapter, step, failing)
    with pytest.raises(StorageError):
        grow(store, vectors, first=1900)
    setattr(adapter, step, real)
    store = grow(vecpress.Store(adapter), vectors, first=1900)
    assert recall_of(store, clustered(50, 64, seed=1), vectors) >= 0.95
    assert (len(store), len(store.info()["codecs"]), store.info()["waiting"] < 20) == (2300, 1, True)


def test_searches_and_writes_go_on_during_a_fit(monkeypatch):
    vectors, began, may_end, real = clustered(2100, 64), threading.Event(), threading.Event(), fitting.Plan.fit
    store = grow(vecpress.open(), vectors[:1900])
    monkeypatch.setattr(fitting.Plan, "fit", lambda *arguments: (began.set(), may_end.wait(60), real(*arguments))[2])
    (writer := threading.Thread(target=grow, args=(store, vectors[:2000], 1900))).start()
    assert began.wait(60)
    store.upsert([5], -vectors[5])
    store.delete([6])
    assert store.search(vectors[7])[0].id == 7
    may_end.set()
    writer.join()
    assert (store.search(-vectors[5])[0].id, 6 in store, store.info()["fitted"]) == (5, False, True)


SPECTRUM = np.repeat(np.float32([1, 0.02]), 128)


class TestRoutes:
    @pytest.fixture
    def vectors(self):
        """The later rows lie mostly along axes that the first hardly use."""
        return np.vstack(
            [clustered(1500, 256) * SPECTRUM, clustered(4100, 256, world=1, topics=3) * np.maximum(SPECTRUM[::-1], 0.3)]
        )

    @pytest.mark.parametrize("reroutes", ["same_width", "any"])
    def test_candidates_grow_when_the_route_no_longer_suits_and_optimize_renews_it(self, vectors, reroutes):
        store = vecpress.Store(DictAdapter(reroutes), index="database", sample=vectors[:1500])
        (vectors, queries), route = np.split(vectors, [5500]), store.manifest.route
        usual = grow(store, vectors, batch=500).info()["candidates"]
        assert recall(store.search(queries, candidates=60), exact_scores(queries, vectors)) < 0.9
        assert recall_of(store, queries, vectors) >= 0.95
        assert usual > 2 * 60
        store.optimize()
        assert store.manifest.route != route
        assert reroutes == "any" or store.manifest.route.width == route.width
        assert recall_of(store, queries, vectors) >= 0.95
        route = store.manifest.route
        store.optimize()
        assert store.manifest.route == route

    def test_a_route_that_cannot_shrink_is_reported_once(self, vectors, caplog):
        with caplog.at_level(logging.WARNING):
            store = grow(vecpress.Store(DictAdapter("same_width"), index="database"), vectors, batch=500)
        assert caplog.text.count("vecpress migrate") == 1
        assert "vecpress migrate" in store.info()["advice"]
