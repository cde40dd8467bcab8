import numpy as np
import pytest

import vecpress
from tests.vectors import codec_recall, gaussian, ready, true_scores, wordnet
from vecpress import VecpressError
from vecpress.index import VectorIndex

VECTORS = gaussian(500, 37) * 0.3 + 0.1


def levels_of(codec, vectors):
    return np.rint((codec.decode(codec.encode(vectors)) - codec.low) / codec.step).astype(int)


def test_sizes_at_2048_dimensions():
    sizes = [vecpress.codec(name, 2048).code_size for name in ("binary", "ternary", "int4", "int8")]
    assert sizes == [256, 410, 1024, 2048]


@pytest.mark.parametrize("scale", ["minmax", "rolling"])
def test_the_published_rules(scale):
    wide = VECTORS.astype(np.float64)
    low, high = (wide.min(), wide.max()) if scale == "minmax" else (wide.mean() - wide.std(), wide.mean() + wide.std())
    for name, count in (("int4", 16), ("int8", 256)):
        expected = np.clip(np.rint(count * (wide - low) / (high - low)), 0, count - 1)
        assert (levels_of(ready(f"{name}:scale={scale}", VECTORS, "dot"), VECTORS) == expected).mean() > 0.9995
    ternary = levels_of(ready(f"ternary:scale={scale}", VECTORS, "dot"), VECTORS) - 1
    assert (ternary == (wide >= high).astype(int) - (wide <= low)).all()
    assert (levels_of(ready(f"binary:scale={scale}", VECTORS, "dot"), VECTORS) == (VECTORS > 0)).all()


def test_packing():
    assert vecpress.codec("binary", 9, "dot").encode([1, 0, -1, 2, 0, 0, 0, 0, 3]).tolist() == [[0b1001, 1]]
    ends = np.float32([[-1] * 6, [1] * 6])
    assert ready("ternary:scale=minmax", ends, "dot").encode([1, 0, -1, -1, 1, 0]).tolist() == [[2 + 3 + 2 * 81, 1]]
    assert ready("int4:scale=minmax", ends, "dot").encode([5, -5, -5, 5, 0, 0]).tolist() == [[0x0F, 0xF0, 0x88]]


@pytest.mark.parametrize("name", ["ternary", "int4", "int8"])
def test_values_out_of_range_take_the_end_levels(name):
    codec = ready(name, np.random.default_rng(0).uniform(-1, 1, (500, 4)), "dot")
    assert levels_of(codec, [[5, -5, 1e12, -1e12]]).tolist() == [[codec.top, 0, codec.top, 0]]


def test_the_default_range_follows_the_shape_of_the_data():
    uniform = np.random.default_rng(0).uniform(-1, 1, (3000, 8))
    codec = ready("int8", uniform, "dot")
    assert np.abs(codec.decode(codec.encode(uniform)) - uniform).max() < 0.005


def test_statistics_can_be_fed_batch_by_batch():
    for scale, tolerance in (("minmax", 0), ("rolling", 0.02)):
        codec = first = vecpress.codec(f"int4:scale={scale}", 37, "dot")
        for batch in np.split(VECTORS, 10):
            codec = codec.partial_fit(batch)
        assert codec.range == pytest.approx(first.fit(VECTORS).range, abs=tolerance)
        assert not first.is_ready
    with pytest.raises(VecpressError, match="batch by batch"):
        vecpress.codec("int4", 37).partial_fit(VECTORS)


@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
def test_quantized_queries_are_coded_like_rows(metric):
    codec = ready("ternary:query=quantized", VECTORS, metric)
    codes = codec.encode(VECTORS)
    decoded = codec.decode(codes)
    np.testing.assert_allclose(codec.score(VECTORS[:5], codes), true_scores(decoded[:5], decoded, metric), atol=1e-4)


def test_an_unfitted_codec_says_so():
    with pytest.raises(VecpressError, match="int4 is not fitted"):
        vecpress.codec("int4", 37).encode(VECTORS)


def test_float16_rounds_as_numpy_does():
    values = np.concatenate([gaussian(1, 4000)[0] * 10.0**power for power in range(-9, 5)]).astype(np.float32)
    codec = vecpress.codec("float16", 100, "dot")
    codes = codec.encode(values.reshape(-1, 100))
    assert (codes.ravel() == values.astype("<f2").view(np.uint8)).all()
    assert (codec.decode(codes).ravel() == values.astype(np.float16)).all()
    with pytest.raises(VecpressError, match="use float32"):
        codec.encode(np.full(100, 1e6))


def stretched(vectors):
    return vectors * np.random.default_rng(0).uniform(0.5, 5, (len(vectors), 1)).astype(np.float32)


@pytest.mark.parametrize(
    ("spec", "metric", "least"),
    [("binary", "dot", 0.7), ("binary", "l2", 0.6), ("ternary", "dot", 0.8), ("ternary", "l2", 0.7)],
)
def test_coarse_codes_keep_lengths_that_vary(spec, metric, least):
    rows, queries = np.split(stretched(wordnet()[:2200]), [2000])
    codec, dropping = ready(spec, rows, metric), ready(f"{spec}:length=dropped", rows, metric)
    assert codec.code_size == dropping.code_size + 2 == ready(spec, wordnet()[:500], metric).code_size + 2
    assert codec_recall(codec, queries, rows) >= least > codec_recall(dropping, queries, rows) + 0.1
    codes = vecpress.load_codec(codec.to_bytes()).encode(np.vstack([rows, 0 * rows[:1]]))
    scores = codec.score(queries, codes)
    np.testing.assert_allclose(scores, true_scores(queries, codec.decode(codes), metric), atol=2e-3)
    index = VectorIndex(codec)
    index.add(np.arange(len(codes)), codes)
    np.testing.assert_allclose(index.search(queries, 5)[0], -np.sort(-scores)[:, :5], atol=2e-3)


def test_a_codec_that_cannot_keep_varied_lengths_refuses_them():
    rows, signs = stretched(wordnet()[:200]), vecpress.codec("binary", 384, "dot")
    with pytest.raises(VecpressError, match=r"differ in length.*fit the codec"):
        signs.encode(rows)
    with pytest.raises(VecpressError, match=r"differ in length.*scale="):
        ready("ternary:scale=rolling", rows, "l2")
    for accepting in (vecpress.load_codec(signs.to_bytes()), vecpress.codec("binary:length=dropped", 384, "dot")):
        assert (accepting.encode(rows) == np.packbits(rows > 0, axis=1, bitorder="little")).all()
