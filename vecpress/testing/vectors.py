"""The awkward vectors that every codec must survive in every store. `RecordSuite` includes these tests.

Each codec meets some of the metrics and dimensions. With VECPRESS_TEST_ALL_CASES=1 it meets them all.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import cycle, islice, product
from typing import Any

import numpy as np
import pytest

from vecpress.arrays import Metric, unit_rows
from vecpress.errors import InputError
from vecpress.testing.model import CODECS, DIM, METRICS, Model, Opener, embeddings, exact_scores, fitted, ids_of, recall

ODD_DIMS = [1, 6, 7, 9, 100, 385]
WIDE_DIM, WIDE_CODECS = 48, [*CODECS, "routed"]  # which needs 36 dimensions


def cases(*choices: Sequence[Any]) -> list[tuple[Any, ...]]:
    """Every value of each of `choices` at least once."""
    if os.environ.get("VECPRESS_TEST_ALL_CASES"):
        return list(product(*choices))
    return list(islice(zip(*map(cycle, choices), strict=True), max(map(len, choices))))


class VectorSuite:
    @pytest.mark.parametrize(
        ("spec", "metric", "dim"), cases(CODECS, METRICS, ODD_DIMS) + cases(["routed"], METRICS, ODD_DIMS[-2:])
    )
    def test_odd_columns_and_few_rows_keep_the_codecs_scores(
        self, open_store: Opener, spec: str, metric: Metric, dim: int
    ) -> None:
        """One column is 100 times as wide as the rest, one is constant, and two rows lie far outside the sample."""
        vectors = np.random.default_rng(dim).uniform(-0.01, 0.01, (300, dim))
        vectors[:, -1] = 0.005
        vectors[:, 0] = np.linspace(-1, 1, 300)[np.random.default_rng(0).permutation(300)]
        store = open_store(codec=fitted(spec, vectors, metric), sample=vectors)
        model, rows = Model(store.codec), np.vstack([vectors[:8], np.full(dim, 5), np.full(dim, -5)])
        for start, stop in (0, 0), (0, 1), (1, 3), (3, 10):
            for each in store, model:
                each.upsert(range(start, stop), rows[start:stop], [None] * (stop - start), [{}] * (stop - start))
            model.check_hits(store.search(vectors[-1]), vectors[-1], 10, None)
        model.check_records(store.get(range(10)), list(range(10)))

    @pytest.mark.parametrize(("spec", "rows"), cases([None, "int8"], [1, 2, 30]))
    def test_a_tiny_sample_is_refused_or_safe(self, open_store: Opener, spec: str, rows: int) -> None:
        vectors, queries = embeddings(500, 64), embeddings(40, 64, seed=1)
        with suppress(InputError), open_store(codec=spec, sample=vectors[:rows]) as store:
            store.upsert(range(500), vectors)
            assert recall(store.search(queries), exact_scores(queries, vectors)) > 0.85

    @pytest.mark.parametrize(("spec", "metric"), cases(WIDE_CODECS, METRICS))
    def test_the_negation_of_a_tight_cluster_comes_last(self, open_store: Opener, spec: str, metric: Metric) -> None:
        cluster = 1 + 0.02 * np.random.default_rng(0).standard_normal((300, WIDE_DIM))
        store = open_store(codec=spec, metric=metric, sample=cluster)
        store.upsert([*range(8), "negation"], [*cluster[:8], -cluster[0]])
        hits = store.search(cluster[0])
        assert hits[-1].id == "negation"
        assert np.isfinite([hit.score for hit in hits]).all()

    @pytest.mark.parametrize(("spec", "metric"), cases(WIDE_CODECS, METRICS))
    def test_collinear_vectors(self, open_store: Opener, spec: str, metric: Metric) -> None:
        vectors = unit_rows(embeddings(400, WIDE_DIM))
        vectors[3] = 3 * vectors[1]
        store = open_store(codec=(codec := fitted(spec, vectors, metric)), sample=vectors)
        store.upsert(range(400), vectors)
        best = codec.score(vectors[1], codec.encode(vectors))[0]
        for exact in False, True:
            hits = store.search(vectors[1], k=2, exact=exact)
            assert best[hits[0].id] == pytest.approx(best.max(), abs=1e-4)
            if metric == "cosine":
                assert set(ids_of(hits)) == {1, 3}
            elif spec not in ("binary", "ternary"):  # whose levels cannot reach three times as far
                assert hits[0].id == (3 if metric == "dot" else 1)

    @pytest.mark.parametrize("spec", WIDE_CODECS)
    def test_cosine_is_blind_to_length_and_runs_from_one_to_minus_one(self, open_store: Opener, spec: str) -> None:
        vectors = np.random.default_rng(0).standard_normal((300, 100))
        stretched = vectors * np.random.default_rng(1).uniform(1, 6, (300, 1))
        store = open_store(codec=(codec := fitted(spec, stretched)), sample=stretched)
        store.upsert(range(20), stretched[:20])
        unit = unit_rows(vectors.astype(np.float32))
        expected = codec.score(unit[:20], codec.encode(unit[:20]))
        for sign in 1, -1:
            results = store.search(sign * 5 * vectors[:20], k=20)
            scores = np.array([[hit.score for hit in sorted(hits, key=lambda hit: hit.id)] for hits in results])
            assert scores == pytest.approx(sign * expected, abs=1e-3)
            assert scores.diagonal().mean() == pytest.approx(sign, abs=0.05)

    @pytest.mark.parametrize("metric", METRICS)
    @pytest.mark.parametrize("spec", CODECS)
    def test_scores_are_the_codecs(self, open_store: Opener, spec: str, metric: Metric) -> None:
        vectors, queries = embeddings(300, DIM), embeddings(3, DIM, seed=1)
        store = open_store(codec=spec, metric=metric, sample=vectors)
        model = Model(store.codec)
        for each in store, model:
            each.upsert(range(35), vectors[:35], [None] * 35, [{}] * 35)
        for hits, query in zip(store.search(queries, k=30), queries, strict=True):
            model.check_hits(hits, query, 30, None)
        model.check_records(store.get([3, 1]), [3, 1])

    @pytest.mark.parametrize("dim", ODD_DIMS)
    def test_a_vector_against_itself_and_its_negation(self, open_store: Opener, dim: int) -> None:
        store, vector = open_store(), np.random.default_rng(dim).standard_normal(dim)
        store.upsert(["same", "opposite"], [3 * vector, -vector])
        hits = store.search(vector)
        assert ids_of(hits) == ["same", "opposite"]
        assert [hit.score for hit in hits] == pytest.approx([1, -1], abs=0.02)

    def test_lengths_do_not_matter_under_cosine(self, open_store: Opener) -> None:
        vectors, queries = embeddings(600, DIM), embeddings(30, DIM, seed=1)
        stretched = vectors * np.random.default_rng(0).uniform(1, 6, (600, 1))
        store = open_store(codec="int8", sample=stretched)
        store.upsert(range(600), stretched)
        assert recall(store.search(5 * queries), exact_scores(queries, vectors)) > 0.95

    def test_a_tiny_first_batch_fixes_no_calibration(self, open_store: Opener) -> None:
        store, vectors, queries = open_store(), embeddings(2001, DIM), embeddings(30, DIM, seed=1)
        store.load([0], vectors[:1])
        store.upsert(range(1, 2001), vectors[1:])
        assert recall(store.search(queries), exact_scores(queries, vectors)) > 0.96

    def test_a_bulk_load_fits_on_all_of_its_rows(self, open_store: Opener) -> None:
        store, vectors, queries = open_store(), embeddings(1500, 64), embeddings(40, 64, seed=1)
        vectors = vectors[np.argsort(vectors[:, 0])]
        store.load(range(1500), vectors)
        info = store.info()
        assert (info["count"], info["fitted"]) == (1500, True)
        assert info["code_size"] <= 64
        assert recall(store.search(queries), exact_scores(queries, vectors)) > 0.95

    @pytest.mark.parametrize(("first", "metric"), [("binary", "cosine"), ("clark:m=32", "dot"), ("int4", "l2")])
    def test_refine_decides_the_order_and_the_scores(self, open_store: Opener, first: str, metric: Metric) -> None:
        vectors, queries = embeddings(400, DIM), embeddings(20, DIM, seed=1)
        store = open_store(codec=first, refine="float32", metric=metric, sample=vectors)
        store.upsert(range(400), vectors)
        results, exact = store.search(queries, vectors=True), exact_scores(queries, vectors, metric)
        coarse = fitted(first, vectors, metric)
        assert recall(results, exact) > 0.95 > recall(results, coarse.score(queries, coarse.encode(vectors)))
        for hits, scores in zip(results, exact, strict=True):
            assert [hit.score for hit in hits] == pytest.approx(scores[ids_of(hits)], abs=1e-4)
            assert np.array_equal([hit.vector for hit in hits], [record.vector for record in store.get(ids_of(hits))])
