"""The adapted and the shaped codec behave as any other."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import vecpress
from tests.training.data import DIM
from vecpress.arrays import unit_rows
from vecpress.codecs.adapted import Adapter, as_compared
from vecpress.codecs.shaped import ShapedCodec
from vecpress.errors import FormatError, InputError
from vecpress.evaluation import exact_scores
from vecpress.testing.model import embeddings
from vecpress.training.regression import adapted_codec, best_quantizer

ROWS, QUERIES = embeddings(200, DIM, seed=1), embeddings(7, DIM, seed=2)


def build(spec, metric, adapted, dim=DIM):
    sample = as_compared(embeddings(1500, dim), metric)
    codec = vecpress.codec(spec, dim, metric)
    if not adapted:
        return best_quantizer(codec, sample)
    weights = np.random.default_rng(0).normal(0, 0.02, (dim + 1, dim)).astype(np.float32)
    adapter = Adapter(metric, sample.mean(axis=0), weights)
    return adapted_codec(adapter, best_quantizer(codec, adapter(sample)), sample)


@pytest.fixture(
    scope="module",
    params=[
        (spec, metric, adapted)
        for spec, adapted in [
            ("binary:length=dropped", False),
            ("ternary:length=dropped", False),
            ("binary:length=dropped", True),
            ("int8", True),
            ("clark", True),
        ]
        for metric in ("cosine", "dot", "l2")
    ],
    ids=str,
)
def codec(request):
    codec = build(*request.param)
    assert codec.name == ("adapted" if request.param[2] else "shaped")
    return codec


def test_it_survives_saving_and_pickling_and_is_not_refitted(codec):
    for copy in vecpress.load_codec(codec.to_bytes()), pickle.loads(pickle.dumps(codec)), codec.fit(ROWS):
        assert copy == codec
        np.testing.assert_array_equal(copy.encode(ROWS), codec.encode(ROWS))


def test_a_row_encodes_the_same_alone_and_in_a_batch(codec):
    np.testing.assert_array_equal(np.vstack([codec.encode(row) for row in ROWS[:40]]), codec.encode(ROWS)[:40])
    assert codec.score(QUERIES[:0], codec.encode(ROWS[:0])).shape == (0, 0)


def test_scores_and_decoded_vectors_estimate_the_callers_vectors(codec):
    codes = codec.encode(ROWS)
    scores, exact = codec.score(ROWS, codes), exact_scores(ROWS, ROWS, codec.metric)
    assert np.abs(scores - exact).mean() < 0.5 * exact.std()
    assert np.vecdot(unit_rows(codec.decode(codes)), unit_rows(ROWS)).mean() > 0.9
    if codec.metric == "cosine":
        assert scores.diagonal().mean() == pytest.approx(1, abs=0.02)


def test_the_linear_form_gives_the_same_scores(codec):
    codes = codec.encode(ROWS)
    np.testing.assert_allclose(codec.linear_form.scorer(QUERIES)(codes), codec.score(QUERIES, codes), atol=1e-4)


def test_bad_vectors_are_named(codec):
    with pytest.raises(InputError, match=r"row 1 of the \w+ holds NaN"):
        codec.linear_form.query_terms(np.float32([QUERIES[0], QUERIES[1] * np.nan]))


def test_state_of_the_wrong_shape_is_refused(codec):
    for name, array in codec.state.items():
        header = {"name": codec.name, "dim": DIM, "metric": codec.metric, "options": {}}
        with pytest.raises(FormatError):
            vecpress.load_codec(vecpress.blobs.pack("codec", header, {**codec.state, name: array[:-1]}))


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    st.sampled_from([1, 6, 7, 9, 33]),
    st.sampled_from(["binary", "ternary", "int4:scale=rolling"]),
    st.sampled_from(["dot", "l2"]),
)
def test_a_score_is_the_metric_of_the_decoded_vector_in_any_dimension(dim, spec, metric):
    codec, rows = build(spec, metric, adapted=False, dim=dim), embeddings(50, dim, seed=1)
    codes = codec.encode(rows)
    np.testing.assert_allclose(codec.score(rows, codes), exact_scores(rows, codec.decode(codes), metric), atol=5e-3)


@pytest.mark.parametrize("rank", [2, 10])
def test_feedback_lowers_the_error_even_where_all_levels_overlap(rank):
    random = np.random.default_rng(0)
    rows = (random.standard_normal((2000, rank)) @ random.standard_normal((rank, 96))).astype(np.float32)
    codec = best_quantizer(vecpress.codec("binary", 96, "dot"), rows[:1500])
    assert isinstance(codec, ShapedCodec)
    fed_back, rounded = (
        np.square(codec.decode(c.encode(rows[1500:])) - rows[1500:]).sum() for c in (codec, codec.inner)
    )
    assert fed_back < 0.7 * rounded


def test_shaping_is_left_out_where_it_gains_nothing():
    noise = np.random.default_rng(0).standard_normal((1500, DIM), np.float32)
    assert best_quantizer(vecpress.codec("binary", DIM, "dot"), noise).name == "binary"
