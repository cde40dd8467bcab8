import pickle
from pathlib import Path

import numpy as np
import pytest

import vecpress
from tests.vectors import METRICS, clustered, codec_recall, ready, true_scores, wordnet
from vecpress.errors import FormatError, InputError
from vecpress.routing.choice import choose_route
from vecpress.routing.routes import load_route, on_byte_grid


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("dim", "scale"), [(36, 1), (101, 1e-6), (128, 1e6)])
def test_scores_are_those_of_the_decoded_vectors(metric, dim, scale):
    vectors, queries = clustered(300, dim) * np.float32(scale), clustered(5, dim, seed=1) * np.float32(scale)
    codec = ready("routed", vectors, metric)
    codes = codec.encode(np.vstack([vectors, -3 * vectors[:2]]))
    expected = true_scores(queries, codec.decode(codes), metric)
    np.testing.assert_allclose(codec.score(queries, codes), expected, atol=0.002 * np.abs(expected).max())
    noise = np.random.default_rng(0).integers(256, size=codes.shape, dtype=np.uint8)
    assert np.isfinite(codec.score(queries, noise)).all()


def test_codes_do_not_depend_on_batch_or_copy():
    vectors = clustered(1000, 100)
    codec = ready("routed", vectors)
    codes = codec.encode(vectors)
    assert all((codec.encode(vectors[row]) == codes[row]).all() for row in range(0, 1000, 37))
    for copy in vecpress.load_codec(codec.to_bytes()), pickle.loads(pickle.dumps(codec)):
        assert (copy.encode(vectors) == codes).all()


def test_the_code_is_its_route_and_ranks_better_than_int4():
    rows, queries = np.split(wordnet(), [3500])
    codec = ready("routed", rows)
    route = load_route(choose_route(codec, rows).to_bytes(), codec)
    assert (route.width, len(route.to_bytes()) < 200) == (codec.code_size, True)
    assert np.mean(codec.encode(rows) >> 4 == on_byte_grid(route.of_rows(rows)) >> 4) > 0.999
    assert codec_recall(codec, queries, rows) > codec_recall(ready("int4", rows), queries, rows) + 0.01


def test_the_committed_codec_of_format_1_gives_its_answers():
    with np.load(Path(__file__).parents[1] / "codecs" / "fixtures" / "routed-version-1.npz") as saved:
        codec = vecpress.load_codec(saved["codec"].tobytes())
        assert np.array_equal(codec.encode(saved["rows"]), saved["codes"])
        np.testing.assert_allclose(codec.score(saved["rows"][:3], saved["codes"]), saved["scores"], atol=1e-5)
        np.testing.assert_allclose(codec.decode(saved["codes"]), saved["decoded"], atol=1e-5)


def test_equal_rows_give_a_safe_codec():
    codec, vectors = ready("routed", np.ones((300, 40), np.float32), "l2"), clustered(50, 40)
    assert (codec.score(vectors, codec.encode(vectors)).argmax(axis=1) == range(50)).all()


@pytest.mark.parametrize(
    ("spec", "dim", "rows", "cause"),
    [("routed:bytes=37", 64, 300, "even"), ("routed", 20, 300, "dimension, 20"), ("routed", 64, 255, "256 vectors")],
)
def test_what_cannot_work_is_named(spec, dim, rows, cause):
    with pytest.raises(InputError, match=cause):
        vecpress.codec(spec, dim).fit(clustered(rows, dim))


@pytest.mark.parametrize("part", ["route", "inner"])
def test_parts_that_do_not_belong_together_are_refused(part):
    codec, other = (ready(f"routed:bytes={size}", clustered(300, 64)) for size in (36, 40))
    codec.state[part] = other.state[part]
    with pytest.raises(FormatError, match="impossible"):
        vecpress.load_codec(codec.to_bytes())
