import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vecpress.evaluation import GroundTruth, RunningTopK, exact_scores


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    sizes=st.lists(st.integers(0, 300), min_size=1, max_size=8),
    k=st.integers(1, 12),
    levels=st.sampled_from([3, 10**6]),
)
def test_a_running_top_k_is_that_of_all_the_scores(sizes, k, levels):
    scores = np.random.default_rng(0).integers(levels, size=(5, sum(sizes))).astype(np.float32)
    best = RunningTopK(5, k)
    for block in np.split(scores, np.cumsum(sizes)[:-1], axis=1):
        best.push(block)
    assert np.array_equal(best.scores, np.sort(scores)[:, ::-1][:, :k])
    assert np.array_equal(np.take_along_axis(scores, best.rows, axis=1), best.scores)


def test_distances_keep_their_digits_far_from_the_origin():
    vectors = np.random.default_rng(0).standard_normal((20, 8), np.float32) + 10_000
    expected = -np.square(vectors[:5, None].astype(float) - vectors).sum(axis=2)
    assert exact_scores(vectors[:5], vectors, "l2") == pytest.approx(expected, abs=1e-3)


def test_ties_count_and_filler_and_repeats_do_not():
    documents = np.array([[3], [2], [2], [1]], np.float32)
    truth = GroundTruth(documents, np.ones((1, 1), np.float32), k=2, metric="dot")
    recalls = [truth.recall([found]) for found in ([0, 1], [0, 2], [0, 3], [0, 0], [0, -1], [])]
    assert recalls == [1, 1, 0.5, 0.5, 0.5, 0]
