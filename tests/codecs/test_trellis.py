from pathlib import Path

import numpy as np
import pytest

import vecpress
from tests.vectors import METRICS, clustered, codec_recall, gaussian, ready, true_scores, wordnet
from vecpress.codecs import trellis, trellis_tables


@pytest.mark.parametrize("metric", METRICS)
def test_every_budget_is_met_exactly_and_used(metric):
    vectors = clustered(400, 100)
    for fitted in (False, True):
        errors = []
        for size in (16, 17, 23, 31, 50, 64, 77, 100):
            codec = vecpress.codec(f"trellis:bytes={size}", 100, metric)
            codec = codec.fit(vectors) if fitted else codec
            codes = codec.encode(vectors)
            assert codes.shape == (400, size)
            errors.append(np.std(codec.score(vectors[:20], codes) - true_scores(vectors[:20], vectors, metric)))
        assert errors == sorted(errors, reverse=True)


def test_sizes_and_their_limits():
    sizes = [
        vecpress.codec(spec, dim).code_size
        for spec, dim in [("trellis", 384), ("trellis", 6), ("trellis:bits=2.5", 384)]
    ]
    assert sizes == [192, 16, 120]
    for spec, cause in [
        ("bytes=15", "from 16"),
        ("bytes=385", "a byte a dimension"),
        ("bits=9", "to 8"),
        ("bits=2,bytes=96", "not both"),
    ]:
        with pytest.raises(vecpress.VecpressError, match=cause):
            vecpress.codec(f"trellis:{spec}", 384)


@pytest.mark.parametrize(("bits", "best_scalar_db"), [(1, 4.40), (2, 9.30), (4, 20.22), (8, 43.8)])
def test_it_beats_the_best_scalar_quantizer_on_gaussians(bits, best_scalar_db):
    vectors = gaussian(200, 512)
    codec = vecpress.codec(f"trellis:bits={bits}", 512)
    error = 1 - np.diag(true_scores(vectors, codec.decode(codec.encode(vectors)), "cosine")) ** 2
    assert -10 * np.log10(error.mean()) > best_scalar_db + 1
    assert error.mean() == pytest.approx(trellis_tables.DISTORTIONS[bits], rel=0.15)


def test_sparse_vectors_are_coded_as_well_as_dense_ones():
    codec = vecpress.codec("trellis", 200)
    assert np.diag(true_scores(np.eye(200), codec.decode(codec.encode(np.eye(200))), "cosine")).min() > 0.99


@pytest.mark.parametrize("rows", [1, 16, 60, 300, 1000])
@pytest.mark.parametrize("size", [48, 192])
def test_a_small_sample_does_no_harm(rows, size):
    unfitted, queries, documents = vecpress.codec(f"trellis:bytes={size}", 384), wordnet()[3000:], wordnet()[1000:3000]
    fitted = unfitted.fit(wordnet()[:rows])
    assert codec_recall(fitted, queries, documents) > codec_recall(unfitted, queries, documents) - 0.007


def test_rows_from_another_topic_still_rank():
    other = clustered(2200, 128, world=1)
    assert codec_recall(ready("trellis", clustered(3000, 128)), other[:200], other[200:]) > 0.8


def test_known_queries_get_the_bits():
    documents, queries = gaussian(3000, 128), gaussian(600, 128, seed=1) * np.float32([1] * 32 + [0.1] * 96)
    codec = vecpress.codec("trellis:bytes=32", 128)
    blind, informed = codec.fit(documents), codec.fit(documents, queries[:400])
    assert codec_recall(informed, queries[400:], documents) > codec_recall(blind, queries[400:], documents) + 0.05


def test_the_largest_dimension():
    vectors = gaussian(3, 8192)
    codec = vecpress.codec("trellis", 8192)
    assert np.diag(codec.score(vectors, codec.encode(vectors))) == pytest.approx(1, abs=0.002)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("with_queries", [False, True])
def test_the_leading_axes_of_wide_vectors_are_nearly_as_good_as_all(monkeypatch, metric, with_queries):
    vectors, queries = clustered(1500, 203), clustered(200, 203, seed=1)
    unfitted = vecpress.codec("trellis:bits=7", 203, metric)
    dense = unfitted.fit(vectors, queries if with_queries else None)
    monkeypatch.setattr(trellis, "LEADING_AXES", 48)
    codec = vecpress.load_codec(unfitted.fit(vectors, queries if with_queries else None).to_bytes())
    errors = [
        np.std(each.score(queries, each.encode(vectors)) - true_scores(queries, vectors, metric))
        for each in (dense, codec)
    ]
    assert errors[1] < 1.3 * errors[0]
    assert len(codec.to_bytes()) < 0.3 * len(dense.to_bytes())
    codes = codec.encode(vectors)
    assert np.diag(true_scores(vectors, codec.decode(codes), "cosine")).mean() > 0.9999
    assert (codec.encode(vectors[7]) == codes[7]).all()
    assert codec.nbytes == pytest.approx(unfitted.fitted_nbytes, rel=0.1)


@pytest.mark.parametrize("dim", [384, 1540])
@pytest.mark.parametrize("distinct", [2, 20, 100])
def test_a_few_rows_and_their_copies_give_a_small_state_that_serves_any_row(distinct, dim):
    sample, others = gaussian(distinct, dim).repeat(100 // distinct, axis=0), gaussian(20, dim, seed=1)
    codec = vecpress.codec("trellis", dim).fit(sample)
    assert len(codec.to_bytes()) < 400_000
    assert np.diag(true_scores(others, codec.decode(codec.encode(others)), "cosine")).min() > 0.99


def test_a_stored_reflection_gives_the_same_codes():
    stored = np.load(Path(__file__).parent / "fixtures" / "reflection-version-2.npz")
    codec = vecpress.load_codec(stored["codec"].tobytes())
    assert "reflector" in codec.state
    np.testing.assert_array_equal(codec.encode(stored["rows"]), stored["codes"])
    np.testing.assert_allclose(codec.decode(stored["codes"]), stored["decoded"], atol=2e-4)
