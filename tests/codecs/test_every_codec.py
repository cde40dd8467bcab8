"""What holds for all codecs."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import vecpress
from tests.vectors import METRICS, SPECS, clustered, codec_recall, gaussian, ready, true_scores, wordnet
from vecpress import VecpressError

every_spec = pytest.mark.parametrize("spec", SPECS)
every_metric = pytest.mark.parametrize("metric", METRICS)
FITTED = ["ternary", "int4", "int8", "int4:scale=minmax", "int4:scale=rolling", "binary", "trellis"]


@every_spec
@every_metric
@pytest.mark.parametrize("dim", [1, 6, 7, 9, 100, 385])
def test_scores_are_those_of_the_decoded_vectors(spec, metric, dim):
    vectors, queries = clustered(300, dim), clustered(5, dim, seed=1)
    codec = ready(spec, vectors, metric)
    codes = codec.encode(vectors)
    decoded, scores = codec.decode(codes), codec.score(queries, codes)
    assert (codes.dtype, codes.shape) == (np.uint8, (300, codec.code_size))
    assert (decoded.dtype, decoded.shape, scores.dtype) == (np.float32, (300, dim), np.float32)
    expected = true_scores(queries, decoded, metric)
    if spec == "clark":  # its formula trusts the stored length, not the decoded one
        unit = queries / np.linalg.norm(queries, axis=1, keepdims=True)
        products = (unit if metric == "cosine" else queries) @ decoded.T
        expected = products if metric != "l2" else 2 * products - (vectors**2).sum(1) - (queries**2).sum(1)[:, None]
    elif metric == "cosine":
        expected *= (scores * expected).sum() / (expected**2).sum()  # one gain for all
    np.testing.assert_allclose(scores, expected, atol=(0.01 if spec == "trellis" else 0.001) * np.abs(expected).max())
    np.testing.assert_allclose(codec.score_candidates(queries, np.stack([codes[:7]] * 5)), scores[:, :7], 1e-4, 1e-4)


@every_spec
@every_metric
def test_codes_do_not_depend_on_batch_threads_or_copy(spec, metric):
    vectors = clustered(3000, 100)
    codec = ready(spec, vectors, metric)
    codes = codec.encode(vectors)
    assert all((codec.encode(vectors[row]) == codes[row]).all() for row in range(0, 3000, 97))
    for copy in (vecpress.load_codec(codec.to_bytes()), pickle.loads(pickle.dumps(codec))):
        assert copy == codec
        assert (copy.encode(vectors) == codes).all()
    vecpress.set_threads(3)
    try:
        assert (codec.encode(vectors) == codes).all()
    finally:
        vecpress.set_threads(None)


@every_spec
def test_inputs_may_be_lists_or_any_real_array(spec):
    vectors = np.round(8 * gaussian(40, 12)) + 0.0
    codec = ready(spec, vectors)
    frozen = vectors.copy()
    frozen.flags.writeable = False
    forms = [vectors.tolist(), frozen, np.asfortranarray(vectors), np.repeat(vectors, 2, axis=1)[:, ::2]]
    for form in [*forms, *(vectors.astype(dtype) for dtype in ("f2", ">f4", "f8", "i1", "i8"))]:
        assert (codec.encode(form) == codec.encode(vectors)).all()
    assert codec.encode([]).shape == (0, codec.code_size)
    assert codec.score(vectors[:2], codec.encode([])).shape == (2, 0)


@every_spec
@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (np.inf, "infinity"), (0, "zero"), (1e30, "limit")])
def test_a_bad_row_is_named(spec, value, cause):
    vectors = gaussian(9000, 16)
    codec = ready(spec, vectors)
    codes = codec.encode(vectors[:3])
    vectors[8765] = value
    for call in (codec.encode, codec.fit, lambda rows: codec.score(rows, codes)):
        with pytest.raises(VecpressError, match=f"row 8765 .*{cause}"):
            call(vectors)


@every_spec
def test_wrong_shapes_are_named(spec):
    codec = ready(spec, gaussian(50, 16))
    for vectors, cause in [(gaussian(2, 15), "15.*16"), ([[1.0], [1.0, 2.0]], "one length"), (["a"], "real numbers")]:
        with pytest.raises(VecpressError, match=cause):
            codec.encode(vectors)
    with pytest.raises(VecpressError, match="bytes each"):
        codec.decode(np.zeros((2, codec.code_size + 1), np.uint8))
    with pytest.raises(VecpressError, match="0 to 255"):
        codec.decode(np.zeros((2, codec.code_size), np.float32))


@every_spec
def test_a_vector_scores_near_one_against_itself_and_minus_one_against_its_negation(spec):
    vectors = wordnet()
    codec = ready(spec, vectors)
    codes = codec.encode(vectors[:100])
    assert np.diag(codec.score(vectors[:100], codes)).mean() == pytest.approx(1, abs=0.03)
    assert np.diag(codec.score(-vectors[:100], codes)).mean() == pytest.approx(-1, abs=0.03)


@every_spec
def test_lengths_do_not_matter_under_cosine(spec):
    vectors = wordnet()[:2000]
    stretched = vectors * np.random.default_rng(0).uniform(1, 6, (2000, 1))
    recalls = [codec_recall(ready(spec, rows), wordnet()[-200:], rows) for rows in (vectors, stretched)]
    assert recalls[1] == pytest.approx(recalls[0], abs=0.015)


@pytest.mark.parametrize(
    ("spec", "least"),
    [
        ("binary", 0.7),
        ("ternary", 0.79),
        ("int4", 0.945),
        ("int8", 0.99),
        ("trellis", 0.975),
        ("trellis:bytes=48", 0.8),
    ],
)
def test_recall_on_real_embeddings(spec, least):
    assert codec_recall(ready(spec, wordnet()[:3500]), wordnet()[3500:], wordnet()[:3500]) >= least


@pytest.mark.parametrize("spec", FITTED)
@every_metric
def test_a_poor_sample_is_refused_or_gives_a_safe_codec(spec, metric):
    vectors = gaussian(200, 24)
    constant_column = vectors.copy()
    constant_column[:, 3] = 0.5
    for sample in (vectors[:1], vectors[:2], vectors[[0] * 20], constant_column):
        try:
            codec = ready(spec, sample, metric)
        except VecpressError as error:
            assert "larger sample" in str(error) and len(np.unique(sample, axis=0)) == 1  # noqa: PT017, PT018
            continue
        codes = codec.encode(vectors)
        assert len(np.unique(codes, axis=0)) > 190
        assert np.isfinite(codec.score(vectors, codes)).all()


@pytest.mark.parametrize("spec", FITTED)
@every_metric
def test_the_negation_of_a_tight_cluster_ranks_last(spec, metric):
    cluster = gaussian(1, 64) + 0.01 * gaussian(300, 64, seed=1)
    codec = ready(spec, cluster, metric)
    scores = codec.score(cluster[:5], codec.encode(np.vstack([cluster, -cluster[:1]])))
    assert np.isfinite(scores).all()
    assert (scores.argmin(axis=1) == 300).all()


@pytest.mark.parametrize("spec", ["int4", "trellis"])
def test_a_sorted_sample_fits_as_well_as_a_shuffled_one(spec):
    rows = np.vstack([clustered(30_000, 16, world=world) for world in range(3)])
    shuffled = np.random.default_rng(0).permutation(rows)
    recalls = [codec_recall(ready(spec, sample), rows[-100:], shuffled[:3000]) for sample in (rows, shuffled)]
    assert recalls[0] == pytest.approx(recalls[1], abs=0.03)


@pytest.mark.parametrize("spec", ["int8", "trellis:bits=8"])
@pytest.mark.parametrize("metric", ["dot", "l2"])
def test_one_very_wide_column(spec, metric):
    vectors = gaussian(500, 32) * np.float32([100] + [1] * 31)
    codec = ready(spec, vectors, metric)
    codes = codec.encode(vectors)
    expected = true_scores(vectors[:9], codec.decode(codes), metric)
    np.testing.assert_allclose(codec.score(vectors[:9], codes), expected, atol=2e-3 * np.abs(expected).max())


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.sampled_from(SPECS[:6]), st.sampled_from(METRICS), st.integers(1, 70), st.integers(-9, 9), st.integers(0, 99))
def test_any_bytes_at_any_scale_give_finite_scores(spec, metric, dim, power, seed):
    vectors = gaussian(40, dim, seed) * np.float32(10.0 ** (abs(power) if spec == "clark" else power))
    codec = ready(spec, vectors, metric)
    codes = np.random.default_rng(seed).integers(256, size=(20, codec.code_size), dtype=np.uint8)
    assert np.isfinite(codec.score(vectors, np.vstack([codes, codec.encode(vectors)]))).all()
    form = codec.linear_form
    assert (form.from_planes(form.to_planes(codec.encode(vectors))) == codec.encode(vectors)).all()
