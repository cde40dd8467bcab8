import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import vecpress
from tests.vectors import INTEGER_SPECS, METRICS, SPECS, clustered, gaussian, overlap, ready, top
from vecpress import VecpressError, blobs
from vecpress.adapters.faiss import CodecIndex
from vecpress.index import VectorIndex


def filled(spec, vectors, metric="cosine", **options):
    codec = ready(spec, vectors, metric)
    index, codes = VectorIndex(codec, **options), codec.encode(vectors)
    index.add(np.arange(len(vectors)), codes)
    return index, codes


def assert_best(index, queries, codes, ids, k, **options):
    """The hits are the best by `codec.score`, ties aside, and each score belongs to its id."""
    scores, found = index.search(queries, k, **options)
    expected, hits = index.codec.score(queries, codes), min(k, len(ids))
    tolerance = 2e-5 * np.abs(expected).max(initial=0)
    assert (found[:, hits:] == -1).all()
    assert all(len(set(row)) == hits for row in found[:, :hits].tolist())
    np.testing.assert_allclose(scores[:, :hits], -np.sort(-expected)[:, :hits], atol=tolerance)
    column = {id_: place for place, id_ in enumerate(ids.tolist())}
    columns = np.array([[column[id_] for id_ in row] for row in found[:, :hits].tolist()], int)
    np.testing.assert_allclose(scores[:, :hits], np.take_along_axis(expected, columns, 1), atol=tolerance)


def shortcut_recall(index, queries, k=10, **options):
    return overlap(index.search(queries, k, **options)[1], index.search(queries, k, exact=True, **options)[1])


@pytest.mark.parametrize("spec", [*SPECS, "binary:query=quantized", "clark:m=50,b=3", "int4:scale=minmax"])
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dim", [1, 7, 100, 385])
def test_a_full_scan_finds_the_best_scores(spec, metric, dim):
    vectors = clustered(1501, dim) * np.random.default_rng(0).uniform(1, 3, (1501, 1))
    index, codes = filled(spec, vectors, metric)
    for count, k in ((1, 1), (70, 10), (2, 700), (1, 2000)):
        assert_best(index, clustered(count, dim, seed=1), codes, np.arange(1501), k)
    assert (index.codes([1500, 3, 3]) == codes[[1500, 3, 3]]).all()


@pytest.mark.parametrize("spec", ["trellis", "float16"])
@pytest.mark.parametrize("rows", [0, 1, 3, 15, 16, 17])
def test_fewer_rows_than_k(spec, rows):
    codec = vecpress.codec(spec, 20)
    index, codes = VectorIndex(codec), codec.encode(gaussian(rows, 20))
    index.add(np.arange(rows), codes)
    assert_best(index, gaussian(2, 20, seed=1), codes, np.arange(rows), 20)


@pytest.mark.parametrize("spec", ["int4", "float16"])
def test_random_operations_against_a_dictionary(spec, tmp_path):
    random, vectors = np.random.default_rng(0), clustered(40_000, 24)
    codec = ready(spec, vectors)
    index, codes, model = VectorIndex(codec), codec.encode(vectors), {}
    for step in range(40):
        rows = random.choice(40_000, random.choice([1, 20, 3000, 3000]), replace=False)
        ids = rows * (2**33 if step % 7 == 6 else 1) - (step % 11 == 10) * 2**40
        if random.random() < 0.2 and model:
            ids = np.append(random.permutation(list(model))[: len(rows)], -7)
        assert index.remove(ids) == sum(model.pop(id_, None) is not None for id_ in ids.tolist())
        if len(ids) == len(rows):
            index.add(ids, codes[rows])
            model.update(zip(ids.tolist(), rows, strict=True))
        if step % 9 == 8:
            index.save(tmp_path / str(step))
            index = VectorIndex.load(tmp_path / str(step)) if step % 2 else pickle.loads(pickle.dumps(index))
        held, held_codes = np.array(list(model), np.int64), codes[list(model.values())]
        assert sorted(index.ids()) == sorted(model)
        assert (index.codes(held) == held_codes).all()
        assert_best(index, vectors[:3], held_codes, held, 5, exact=True)
        assert_best(index, vectors[:3], held_codes[::9], held[::9], 5, exact=True, selection=index.select(held[::9]))
    assert len(index) > 10_000


@pytest.mark.parametrize(
    ("spec", "metric"),
    [*((spec, "cosine") for spec in INTEGER_SPECS), ("trellis", "dot"), ("trellis", "l2"), ("int4", "l2")],
)
def test_shortcuts_keep_recall_and_memory_stays_small(spec, metric):
    vectors = clustered(12_300, 384 if metric == "cosine" else 96)
    vectors *= np.random.default_rng(0).uniform(1, 1.3, (len(vectors), 1)).astype(np.float32)
    index, _ = filled(spec, vectors[300:], metric)
    assert shortcut_recall(index, vectors[:300]) >= 0.975
    assert index._state.shortcuts.share < 0.7
    assert index.nbytes <= 1.15 * 12_000 * (index.codec.code_size + 8)


@pytest.mark.parametrize("spec", ["int8", "ternary", "trellis"])
@pytest.mark.parametrize("metric", ["dot", "l2"])
@pytest.mark.parametrize("length", [1e-14, 1e14])
def test_the_shortest_and_longest_vectors_are_found_alike(spec, metric, length):
    vectors = clustered(8400, 48) * np.float32(length)
    index, codes = filled(spec, vectors[100:], metric)
    assert_best(index, vectors[:5], codes, np.arange(8300), 10, exact=True)
    assert shortcut_recall(index, vectors[:100]) >= 0.975


@pytest.fixture(scope="module")
def large():
    return filled("trellis", clustered(30_000, 96, topics=300))


@pytest.mark.parametrize("share", [0.5, 0.1, 0.01, 0.0005])
def test_filters_lose_no_recall(large, share):
    index, _ = large
    chosen = np.flatnonzero(np.random.default_rng(0).random(30_000) < share)
    assert shortcut_recall(index, clustered(300, 96, 1, 300), selection=index.select(chosen)) >= 0.975


def test_a_filter_that_passes_only_the_farthest_rows(large):
    index, codes = large
    queries = clustered(40, 96, 1, 300)
    farthest = top(-index.codec.score(queries, codes), 3000)
    assert_best(index, queries[:1], codes[farthest[0, :5]], farthest[0, :5], 5, selection=index.select(farthest[0, :5]))
    recalls = [
        shortcut_recall(index, q, selection=index.select(rows)) for q, rows in zip(queries, farthest, strict=True)
    ]
    assert np.mean(recalls) >= 0.95


def test_a_large_k_and_strange_queries_keep_recall(large):
    index, _ = large
    assert shortcut_recall(index, clustered(100, 96, 1, 300), k=300) >= 0.975
    for noise in (0.1, 0.3, 1):
        assert shortcut_recall(index, clustered(300, 96, 1, 300) + noise * gaussian(300, 96)) >= 0.975


def test_recall_holds_as_a_new_topic_arrives_and_old_rows_leave():
    index, _ = filled("trellis", clustered(12_000, 96))
    for round_ in range(8):
        index.add(12_000 + round_ * 1100 + np.arange(1100), index.codec.encode(clustered(1100, 96, round_, world=1)))
        index.remove(round_ * 1000 + np.arange(1000))
        for world in (0, 1):
            assert shortcut_recall(index, clustered(200, 96, 99, world=world)) >= 0.97
    assert index.nbytes < 1.5 * len(index) * (index.codec.code_size + 8)


@pytest.mark.parametrize("spec", ["int8", "trellis:bytes=200"])
def test_rows_past_a_short_head_are_read_whole(spec, tmp_path):
    vectors = clustered(9000, 203)
    index, codes = filled(spec, vectors)
    index.save(tmp_path / "index")
    for each in (index, VectorIndex.load(tmp_path / "index")):
        assert each._state.main.rows.first_transposed < 12
        assert (each.codes(np.arange(9000)) == codes).all()
        assert_best(each, vectors[:3], codes, np.arange(9000), 10, exact=True)


def test_centroids_are_read_in_part_unless_a_topic_needs_the_rest():
    falling = np.geomspace(1, 0.01, 128, dtype=np.float32)
    vectors, others = clustered(12_000, 128) * falling, clustered(400, 128, topics=4, world=1) * falling[::-1]
    index, _ = filled("int8:scale=minmax", vectors)
    index.optimize()
    assert index._state.lists.leading <= 96
    index.add(12_000 + np.arange(1200), index.codec.encode(np.vstack([vectors[:900], others[:300]])))
    assert shortcut_recall(index, others[300:]) >= 0.975
    assert index._state.lists.leading > 96


def test_a_recall_of_one_takes_no_shortcuts():
    index, codes = filled("int4", clustered(9000, 32), recall=1)
    assert_best(index, clustered(300, 32, seed=1), codes, np.arange(9000), 10)


@pytest.mark.parametrize("metric", METRICS)
def test_rows_that_are_all_alike(metric):
    codec = vecpress.codec("trellis", 16, metric)
    index, codes = VectorIndex(codec), codec.encode(gaussian(3, 16)).repeat(3000, axis=0)
    index.add(np.arange(9000), codes)
    assert_best(index, gaussian(4, 16), codes, np.arange(9000), 10)


@pytest.mark.parametrize("exact", [False, True])
def test_threads_share_one_query_and_a_batch(large, monkeypatch, exact):
    index, queries = large[0], clustered(100, 96, 1, 300)
    expected = index.search(queries, 10, exact=True)[1]
    monkeypatch.setattr("vecpress.index.scanner.SHARED_BYTES", 2)
    vecpress.set_threads(3)
    try:
        alone = np.vstack([index.search(query, 10, exact=exact)[1] for query in queries])
        for found in (alone, index.search(queries, 10, exact=exact)[1]):
            assert overlap(found, expected) >= (1 if exact else 0.97)
    finally:
        vecpress.set_threads(None)


def test_searches_during_writes_see_whole_rows():
    vectors = clustered(12_000, 32)
    index, _ = filled("int8", vectors[:6000])
    codes = index.codec.encode(vectors)

    def write():
        for start in range(6000, 12_000, 200):
            index.add(np.arange(start, start + 200), codes[start : start + 200])
            index.remove(np.arange(start - 1000, start - 900))

    with ThreadPoolExecutor(3) as pool:
        writer = pool.submit(write)
        while not writer.done():
            for scores, ids in pool.map(lambda row: index.search(vectors[row], 5), range(8)):
                assert (ids >= 0).all()
                assert scores[0, 0] > 0.99
        writer.result()


def test_a_file_with_a_wrong_array_or_count_is_refused(large, tmp_path):
    header, arrays = large[0].to_parts()
    shortened = [(header, {**arrays, name: array[:-1]}) for name, array in arrays.items() if len(array)]
    shuffled = [(header, {**arrays, name: arrays[name][::-1]}) for name in ("order", "starts")]
    for parts in [*shortened, *shuffled, ({**header, "main": 2**40}, arrays), ({**header, "main": 29_000}, arrays)]:
        blobs.write(tmp_path / "index", "index", *parts)
        with pytest.raises(VecpressError):
            VectorIndex.load(tmp_path / "index")


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (1e30, "longer")])
def test_one_unusable_query_is_refused(metric, value, cause):
    index, _ = filled("trellis", clustered(100, 20), metric)
    with pytest.raises(VecpressError, match=cause):
        index.search(np.full(20, value), 3)


@pytest.mark.parametrize("name", ["int8", "trellis-cosine"])
def test_a_format_1_index_is_saved_again_with_the_same_rows(name, tmp_path):
    old = CodecIndex.load(Path(__file__).parents[1] / "codecs" / "fixtures" / "version-1" / f"{name}.index")
    old.save(tmp_path / "index")
    queries = clustered(5, old.d)
    for before, after in zip(
        *(each.search(queries, 9) for each in (old, CodecIndex.load(tmp_path / "index"))), strict=True
    ):
        np.testing.assert_array_equal(before, after)
