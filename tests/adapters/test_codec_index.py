"""CodecIndex beside a real flat FAISS index, and its export to stock indexes."""

import os
import pickle
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import faiss
import numpy as np
import pytest

from tests.vectors import METRICS, clustered, gaussian, overlap, ready, wordnet
from vecpress import VecpressError, blobs
from vecpress.adapters.faiss import CodecIndex

VECTORS, QUERIES = clustered(3000, 21), clustered(20, 21, seed=1)


def pair(metric="l2", spec="int8", ids=None):
    """Our index, and a stock one of the vectors that its codes stand for."""
    ours = CodecIndex(ready(spec, VECTORS, metric))
    stock, decoded = faiss.IndexFlat(21, ours.metric_type), ours.sa_decode(ours.sa_encode(VECTORS))
    if ids is None:
        ours.add(VECTORS)
        stock.add(decoded)
    else:
        stock = faiss.IndexIDMap2(stock)
        ours.add_with_ids(VECTORS, ids)
        stock.add_with_ids(decoded, ids)
    return ours, stock


def assert_alike(ours, stock, k=8, **options):
    (distances, labels), expected = ours.search(QUERIES, k, **options), stock.search(QUERIES, k, **options)
    assert (ours.ntotal, distances.dtype, labels.dtype) == (stock.ntotal, np.float32, np.int64)
    np.testing.assert_allclose(distances, expected[0], 1e-4, 1e-4)
    assert (labels == expected[1]).mean() > 0.98  # near ties may swap


@pytest.mark.parametrize("metric", ["l2", "dot"])
@pytest.mark.parametrize("spec", ["int8", "float32"])
@pytest.mark.parametrize("ids", [None, np.arange(3000) * 7 - 100])
def test_searching_and_removing_as_faiss_does(metric, spec, ids, tmp_path):
    ours, stock = pair(metric, spec, ids)
    for removal in (np.array([40, 5, 5, 10**9]), faiss.IDSelectorRange(100, 1500), np.arange(12, 30_000)):
        assert_alike(ours, stock)
        assert ours.remove_ids(removal) == stock.remove_ids(removal)
        ours.save(tmp_path / str(ours.ntotal))
        ours = pickle.loads(pickle.dumps(CodecIndex.load(tmp_path / str(ours.ntotal))))
        label = int(stock.search(QUERIES, 1)[1][0, 0])
        np.testing.assert_array_equal(ours.reconstruct(label), stock.reconstruct(label))
    assert_alike(ours, stock, k=30)


def test_positions_go_on_after_a_removal():
    ours, stock = pair()
    for index in (ours, stock):
        index.remove_ids(np.arange(0, 3000, 5))
        index.add(ours.sa_decode(ours.sa_encode(QUERIES)))
    assert_alike(ours, stock)
    np.testing.assert_array_equal(ours.reconstruct_n(), stock.reconstruct_n())
    with pytest.raises(VecpressError, match="no row 2420"):
        ours.reconstruct(2420)


def test_a_selector_is_evaluated_once():
    ours, _ = pair()
    selector = faiss.IDSelectorBatch(np.arange(9))
    for _ in range(3):
        ours.search(QUERIES, 1, params=faiss.SearchParameters(sel=selector))
    assert len(ours._selections) == 1


def test_every_kind_of_selector():
    ours, stock = pair()
    for index in (ours, stock):
        index.remove_ids(np.arange(50))
    some, bitmap = np.arange(0, 3000, 11), np.packbits(np.arange(3000) % 3 == 0, bitorder="little")
    span, batch = faiss.IDSelectorRange(5, 900), faiss.IDSelectorBatch(some)
    kinds = [span, batch, faiss.IDSelectorArray(some), faiss.IDSelectorBitmap(bitmap), faiss.IDSelectorNot(span)]
    for _ in range(2):
        for selector in [*kinds, faiss.IDSelectorAnd(span, batch), faiss.IDSelectorRange(0, 2)]:
            assert_alike(ours, stock, params=faiss.SearchParameters(sel=selector))
        some += 1
        bitmap ^= 255
    assert_alike(ours, stock, params=faiss.SearchParameters())


@pytest.mark.parametrize(("metric", "radius"), [("l2", 0.0), ("l2", 2.5), ("l2", 1e9), ("dot", 3.0)])
def test_range_search(metric, radius):
    ours, stock = pair(metric)
    (limits, distances, labels), expected = ours.range_search(QUERIES, radius), stock.range_search(QUERIES, radius)
    np.testing.assert_array_equal(limits, expected[0])
    for start, stop in pairwise(limits):
        assert set(labels[start:stop]) == set(expected[2][start:stop])
        np.testing.assert_allclose(np.sort(distances[start:stop]), np.sort(expected[1][start:stop]), 1e-4, 1e-4)


def test_merging_moves_the_rows_and_refuses_another_codec():
    (ours, stock), (more, more_stock) = pair(), pair()
    more.remove_ids(np.arange(2900))
    more_stock.remove_ids(np.arange(2900))
    ours.merge_from(more)
    stock.merge_from(more_stock)
    np.testing.assert_array_equal(ours.reconstruct_n(), stock.reconstruct_n())
    other = CodecIndex(ready("int8", QUERIES, "l2"))
    other.add(QUERIES)
    with pytest.raises(VecpressError, match="cannot merge"):
        ours.merge_from(other)
    assert (ours.ntotal, more.ntotal, other.ntotal) == (3100, 0, 20)


def test_training_and_bad_input_change_nothing():
    index = CodecIndex("int4", 21)
    with pytest.raises(VecpressError, match="not fitted"):
        index.add(VECTORS)
    index.train(VECTORS)
    index.add(VECTORS[:10])
    codec = index.codec
    index.train(QUERIES)
    for call in (
        lambda: index.add([[np.nan] * 21]),
        lambda: index.add_with_ids(QUERIES, [1]),
        lambda: index.search(QUERIES, 0),
    ):
        with pytest.raises(VecpressError):
            call()
    assert (index.is_trained, index.ntotal, index.codec) == (True, 10, codec)
    index.reset()
    assert index.search(QUERIES, 1)[1].max() == -1


@pytest.mark.parametrize("spec", ["trellis", "binary", "int4"])
def test_the_usual_test_of_is_trained_trains(spec):
    index = CodecIndex(spec, 21)
    for _ in range(2):
        if not index.is_trained:
            index.train(VECTORS)
        index.add(VECTORS[:10])
    assert (index.codec.is_fitted, index.ntotal) == (True, 20)
    assert CodecIndex("float16", 21).is_trained
    assert CodecIndex("trellis", 10_000).is_trained  # too wide to be fitted


def test_settings_of_other_indexes_are_refused():
    index, _ = pair()
    for name in ("nprobe", "efSearch", "recall"):
        with pytest.raises(AttributeError, match=name):
            setattr(index, name, 1)
    with pytest.raises(VecpressError, match="SearchParametersIVF"):
        index.search(QUERIES, 1, params=faiss.SearchParametersIVF(nprobe=8))


def test_results_go_into_the_callers_arrays():
    (ours, stock), results = pair(), []
    for index in (ours, stock):
        one, some, residual = np.empty(21, "f"), np.empty((3, 21), "f"), np.empty(21, "f")
        found = {"D": np.empty((20, 1), "f"), "I": np.empty((20, 1), np.int64), "R": np.empty((20, 1, 21), "f")}
        assert index.reconstruct(7, one) is one
        index.reconstruct_n(4, 3, some)
        index.compute_residual(faiss.swig_ptr(QUERIES[0]), faiss.swig_ptr(residual), 7)
        index.search_and_reconstruct(QUERIES, 1, **found)
        results.append([one, some, residual, *found.values()])
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, 1e-4, 1e-4)
    codes = np.zeros((20, 21), np.uint8)
    assert (ours.sa_encode(QUERIES, codes=codes) == ours.sa_encode(QUERIES)).all()
    assert codes.any()
    residuals = ours.compute_residual_n(2, QUERIES[:2], None, np.array([7, 8]))
    np.testing.assert_array_equal(residuals, QUERIES[:2] - stock.reconstruct_n(7, 2))
    with pytest.raises(VecpressError, match=r"float32 of shape \[21\]"):
        ours.reconstruct(7, np.empty(21))


@pytest.mark.parametrize("metric", [faiss.METRIC_L2, faiss.METRIC_INNER_PRODUCT])
@pytest.mark.parametrize("factory", ["Flat", "IDMap,Flat", "IVF1,Flat"])
def test_taking_over_a_stock_index(factory, metric):
    stock = faiss.index_factory(21, factory, metric)
    stock.train(VECTORS)
    stock.add_with_ids(VECTORS, np.arange(3000)[::-1] // 2 * 3) if "IDMap" in factory else stock.add(VECTORS)
    before = faiss.serialize_index(stock)
    ours = CodecIndex.from_faiss(stock, "float32")
    assert (faiss.serialize_index(stock) == before).all()
    assert overlap(CodecIndex.from_faiss(stock).search(QUERIES, 1)[1], stock.search(QUERIES, 1)[1]) > 0.5
    assert ours.remove_ids(np.arange(90)) == stock.remove_ids(np.arange(90))
    assert_alike(ours, stock)


def test_taking_over_never_changes_what_distances_mean_unasked():
    stock = faiss.index_factory(21, "L2norm,Flat")
    stock.add(VECTORS[:50])
    with pytest.raises(VecpressError, match='metric="cosine"'):
        CodecIndex.from_faiss(stock)
    assert CodecIndex.from_faiss(stock, metric="cosine").search(VECTORS[:3], 1)[1].ravel().tolist() == [0, 1, 2]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("on_windows", [False, True])
def test_a_loaded_file_can_be_replaced_on_windows_since_it_is_not_mapped(tmp_path, monkeypatch, on_windows):
    monkeypatch.setattr(blobs, "IS_WINDOWS", on_windows)
    pair()[0].save(path := tmp_path / "index")
    loaded = CodecIndex.load(path)
    assert (str(path) in Path("/proc/self/maps").read_text()) != on_windows
    loaded.remove_ids([0])
    loaded.save(path)
    assert CodecIndex.load(path).ntotal == 2999


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot sync a folder")
def test_saving_syncs_the_file_and_then_its_new_name(tmp_path, monkeypatch):
    synced, path = [], tmp_path / "index"
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append((os.fstat(descriptor).st_ino, path.exists())))
    pair()[0].save(path)
    assert synced == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]


def innermost(index):
    while hasattr(index := faiss.downcast_index(index), "index"):
        index = index.index
    return index


@pytest.mark.parametrize(
    "spec", ["binary:length=dropped", "ternary:length=dropped", "int4", "int8:scale=minmax", "float16"]
)
@pytest.mark.parametrize("metric", METRICS)
def test_a_native_index_holds_the_same_codes(spec, metric):
    ours, _ = pair(metric, spec)
    native = faiss.deserialize_index(faiss.serialize_index(ours.to_native()))
    codes = ours.sa_encode(VECTORS)
    assert (faiss.vector_to_array(innermost(native).codes) == codes.ravel()).all()
    np.testing.assert_allclose(native.reconstruct_n(0, 3000), ours.sa_decode(codes), atol=1e-5)
    least = 0.999 if metric != "cosine" else 0.6 if "length" in spec else 0.85
    assert overlap(native.search(QUERIES * 1.0, 10)[1], ours.search(QUERIES, 10)[1]) >= least - 0.03 * (
        "binary" in spec
    )


@pytest.mark.parametrize("bits", [1, 3, 4, 8])
def test_native_clark_gives_the_published_scores(bits):
    ours, _ = pair("cosine", f"clark:m=40,b={bits}")
    np.testing.assert_allclose(ours.to_native().search(QUERIES, 5)[0], ours.search(QUERIES, 5)[0], atol=1e-4)


@pytest.mark.parametrize(
    ("spec", "layout"), [("int4", "flat"), ("int4", "ivf"), ("int4", "hnsw"), ("ternary", "ivf"), ("float32", "hnsw")]
)
def test_a_native_file_opens_without_vecpress(spec, layout, tmp_path):
    ours = CodecIndex(ready(spec, wordnet()))
    ours.add_with_ids(wordnet()[:1500] * 3, np.arange(1500) + 2**40)
    faiss.write_index(ours.to_native(layout), str(tmp_path / "stock"))
    np.save(tmp_path / "queries", wordnet()[:50])
    code = (
        "import faiss, numpy; print(*faiss.read_index('stock').search(numpy.load('queries.npy'), 1)[1].ravel() - 2**40)"
    )
    printed = subprocess.run([sys.executable, "-I", "-c", code], cwd=tmp_path, capture_output=True, check=True).stdout
    assert list(map(int, printed.split())) == list(range(50))


@pytest.mark.parametrize(
    ("spec", "metric", "layout", "cause"),
    [
        ("trellis", "cosine", "flat", "cannot read trellis"),
        ("clark", "dot", "flat", "lengths"),
        ("binary", "cosine", "hnsw", "graph"),
    ],
)
def test_what_stock_faiss_cannot_hold_is_refused(spec, metric, layout, cause):
    with pytest.raises(VecpressError, match=cause):
        CodecIndex(ready(spec, gaussian(50, 8), metric)).to_native(layout)
